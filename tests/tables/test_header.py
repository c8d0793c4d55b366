"""Headers and units rows, as instruments and people write them."""

import pytest

from pmlfit import InputError
from pmlfit._headings import Heading
from pmlfit.tables import read_table
from tests.tables.support import XY, X, Y, format_rows, get_hints, read_content, read_lists

NAMED = {
    "settings above": "Model,DPO\nScale,0.001,\nLength,5,\nLabel,,\nx,y\n" + XY,
    "more settings than rows": "".join(f"Key {k}: {k}\n" for k in range(30)) + "x,y\n" + XY,
    "long comment": "# line 1\n" * 3000 + "x,y\n" + XY,
    "small table above": "Gain,Offset\n2,0.5\n3,0.5\n\nx,y\n" + XY,
    "three rows of headings": "Run\nTime\tForce\nx\ty\ns\tN\n\n" + format_rows("{x}\t{y}"),
    "logger": '"TOA5","St","12"\n"T","x","y"\n"TS","nm","Deg C"\n'
    + format_rows('"2024-01-0{n}",{x},{y}'),
    "markdown": "| x | y |\n|---|---|\n" + format_rows("| {x} | {y} |"),
    "latex": "\\hline\nx & y \\\\\n\\hline\n" + format_rows("{x} & {y} \\\\") + "\\hline\n",
    "aligned words": "town       x     y\nNew York   400   1.1\n"
    + format_rows("Oslo       {x}   {y}").partition("\n")[2],
    "row names from R": '"x" "y" "kind"\n' + format_rows('"{n}" {x} {y} "a"'),
    "notes without a heading": "x,y\n" + format_rows("{x},{y},steel"),
    "printed by pandas": "    x   y\n" + format_rows("{n} {x} {y}"),
    "names in an earlier comment": "# x  y  unc\n# more words in here\n"
    + format_rows("{x} {y} 0.1"),
    "side calculation": "x,y\n" + XY.replace("2.9\n", "2.9,,slope,2.02\n") + ",,sum,25.2\n",
    "gap in another column": "a,x,y,z\n"
    + format_rows("{n},{x},{y},1").replace("1,400,1.1,1", ",400,1.1"),
    "a note that says average": "x,y,note\n"
    + format_rows("{x},{y},").replace("9.2,", "9.2,average"),
    "two ditto marks a line": "a,x,b,y\ns,400,t,1.1\n"
    + format_rows('",{x},",{y}').partition("\n")[2],
    "ditto marks in the middle": "x;a;y\n" + format_rows('{x};";{y}'),
    "unclosed quotation": "x,y,n\n" + format_rows("{x},{y},a").replace("2.9,a", '2.9,"a'),
    "inches": "n,x,y\n" + format_rows('{n}" pipe,{x},{y}'),
    "numbered with hashes": "id x y\n" + format_rows("#{n} {x} {y}"),
    "colours": "c,x,y\n" + format_rows("#ff000{n},{x},{y}"),
    "units in the cells": "x,y\n" + format_rows("{x} nm,{y}V"),
    "powers of ten": "x,y\n" + format_rows("{x},{y}×10^0"),
    "labels": "Sensor 1 ready\n" + format_rows("10:00:0{n}.1 -> x: {x}, y={y}"),
    "joined files": "x,y\ns,m\n" + XY.replace("402", "x,y\ns,m\n402") + "END,END\n",
    "a note between rows": "x y\n" + format_rows("{x} {y}").replace("402", "lamp changed\n402"),
    "double tabs": "x\ty\n" + format_rows("{x}\t\t{y}"),
    "a comma in a unit": "x (nm, rough),y\n" + XY,
}
UNNAMED = {
    "settings on both sides": "NPOINTS,5\nXYDATA\n" + XY + "\n[Measurement]\nCycles,1\n",
    "settings beside": "Length,2500,,400,1.1\n" + format_rows(",,,{x},{y}").partition("\n")[2],
    "decimal commas and spaces": format_rows("{x} {c}"),
    "a title with numbers": "Run 3 of 5\n" + format_rows("{x} {y}"),
    "a setting": "Detector: QX200\n" + format_rows("{x} {y}"),
    "a setting with a tab": "Detector:\tQX200\n" + format_rows("{x}\t{y}"),
    "a setting with a comma": "Operator: Smith, John\n" + XY,
    "a sentence": "# Readings by\tthe gauge\n# Pendulum data\n" + format_rows("{x} {y}"),
}


@pytest.mark.parametrize("name", NAMED)
def test_named_columns_are_found(name):
    assert read_lists(NAMED[name], "x", "y") == [X, Y]


@pytest.mark.parametrize("name", UNNAMED)
def test_no_names_are_invented(name):
    positions = (4, 5) if name == "settings beside" else (1, 2)
    table = read_content(UNNAMED[name], *positions)
    assert list(table) == [f"column {position}" for position in positions]
    assert [column.tolist() for column in table.values()] == [X, Y]


@pytest.mark.parametrize(
    ("text", "columns", "options"),
    [
        ("0,1\n" + XY, (1, 2), {"header_line": 1}),
        ("25,30\n" + XY, (1, 2), {"header_line": 1}),
        (",10,20\n" + format_rows("1,{x},{y}"), (2, 3), {"header_line": 1}),
        ("Run 3\n" + format_rows("{x} {y}"), (1, 2), {"lines": "2:"}),
        ("x,y\n" + format_rows("{x},{y},7"), "xy", {"header_line": 1}),
        ("x,y\n" + format_rows("{x}.0,{y},7.5"), "xy", {"header_line": 1}),
        ("n,x,y\n" + format_rows("A,{x},{y},7"), "xy", {"header_line": 1}),
        ("x,y\n" + format_rows("{x},{y},7,8.5"), "xy", {"header_line": 1}),
    ],
)
def test_suggested_option_resolves_the_header(text, columns, options):
    with pytest.raises(InputError, match="Line 1") as refusal:
        read_content(text, *columns)
    assert options in get_hints(refusal.value)
    assert read_lists(text, *columns, **options) == [X, Y]


def test_line_range_keeps_the_header():
    text = "t,U\n" + "".join(f"{k},{k % 7}.5\n" for k in range(5000))
    assert read_content(text, 1, lines="4002:4004")["t"].tolist() == [4000, 4001, 4002]


def test_digits_that_are_both_a_name_and_a_position():
    text = "2,1,400\n1.5,2.5,3.5\n2.5,3.5,4.5\n"
    with pytest.raises(InputError, match=r"'column 2' for the first.*'column 1' for the second"):
        read_content(text, "1", header_line=1)
    actual = read_lists(text, "column 1", "`1`", "400", header_line=1)
    assert actual == [[1.5, 2.5], [2.5, 3.5], [3.5, 4.5]]


@pytest.mark.parametrize(
    "text",
    [
        "x (nm),y/V\n" + XY,
        "x（nm）,y【V】\n" + XY,
        "x,y\n[nm],V\n" + XY,
        "x y\n（nm） （V）\n" + format_rows("{x} {y}"),
        "x,y\n" + format_rows("{x} nm,{y}V"),
    ],
)
def test_unit_from_any_source(text):
    read_content(text)
    table = read_table("data")
    assert [table.get_heading(j) for j in range(2)] == [Heading("x", "nm"), Heading("y", "V")]


@pytest.mark.parametrize("piece", ["(", "( ", "a ", "[a", "/", " in ", "1", "=", "Ab, "])
def test_heading_of_100_kb(piece):
    heading = "y" + piece * (100_000 // len(piece))
    assert read_lists(f'x\t"{heading}z"\n' + format_rows("{x}\t{y}"), "x", 2) == [X, Y]


def test_message_above_labelled_values_is_no_header():
    text = "Booting v1.2\nSensor OK at 0x76\n" + format_rows("t={x} V={y}")
    assert read_lists(text, "t", "V") == [X, Y]
