"""Rows that aren't measurements: bad cells, summaries, missing-value codes and hidden rows."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pmlfit
from pmlfit import InputError
from pmlfit.tables.sentinels import find_sentinels
from pmlfit.tables.summary_rows import find_summary_rows
from tests.support import INPUTS
from tests.tables.support import (
    XY,
    X,
    Y,
    format_rows,
    get_hints,
    make_workbook,
    read_content,
    read_lists,
)

NXY = "n,x,y\n" + format_rows("{n},{x},{y}")
G = [9.84, 9.73, 9.75, 9.8, 9.8]
READINGS = "".join(f"{g}\n" for g in G)
TRIALS = "trial,g\n" + "".join(f"{k},{g}\n" for k, g in enumerate(G, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n\n1,2\n2,\n3,4", "line 4, column 'y'.*empty"),
        ("x,y\nn/a,n/a\n2,3\n3,4", "line 2, column 'x'.*'n/a'"),
        ("x,y\n2,3\n3,4\nn/a,n/a", "line 4, column 'x'.*'n/a'"),
        ("x,y\n1.O,2.O\n2,3\n3,4", "line 2, column 'x'.*'1.O'"),
        ("x,y\n1,2\n#N/A,3\n3,4", "line 3, column 'x'.*#N/A"),
        ("x,y\n1,2\n2,--missing\n3,4", "found '--missing'.*skip_bad_rows=True"),
        ("x,y\n1,2\n2,1e999", "line 3"),
        ("x,y\n1,2\n2,3,4\n3,4", "line 3.*more cells"),
        ("x y z\n1 2 3\n2 4\n3 4 5", "line 3.*missing"),
        ("x,y,z\n1,2.5,3\n2,3.5,4\n3,4", "line 4.*truncated"),
        ("x: 1, y: 2\nx: 2, y: 3\nx: 3, z: 4\nx: 4, y: 6\n", "line 3.*labels differ"),
        ("x,y\n1,3.O\n2,4.O", "'y' doesn't have a number in any row"),
    ],
)
def test_bad_row_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read_content(text, "x", "y")


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2 V\n2,3 mV\n3,4 V\n",
        "x,y\n1,2%\n2,0.03\n3,4%\n",
        "x,y\n1,2\n2,(3)\n3,(4)\n4,5\n",
        "x,y\n1,2\n2,3,5\n3,4\n",
        "n x y\na 1 2\nb c d 2 3\ne 3 5\n",
    ],
)
def test_skipping_is_not_advised_for_valid_readings(text):
    with pytest.raises(InputError, match=r"line [34]") as refusal:
        read_content(text, "x", "y")
    assert "skip" not in str(refusal.value)


def test_excluded_lines_with_numbers_are_listed():
    Path("data").write_text("Gain,5\nx,y\n#399,0.2\n# a note\n" + XY + "END\n")
    with pytest.warns(UserWarning, match="left out: 1, 3$"):
        table = pmlfit.read("data", "x", "y")
    assert (table.left_out, table.lines.tolist()) == ([1, 3], [5, 6, 7, 8, 9])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (NXY + "Yhteensä,2010,25.2\n", 7),
        (NXY + "Hajonta,1.58,3.2\n", 7),
        (NXY + ",402,5.04\n,1.58,3.2\n", 7),
        (NXY.replace("y\n", "y\nRazem,2010,25.2\n"), 2),
        (NXY.replace("4,403", "Μερικό,1203,9.1\n4,403"), 5),
        ("x,y\n" + XY + "2010,25.2\n", 7),
        ("x,y\n" + XY + "402,5.04\n", 7),
        ("x,y\n" + XY + "2010,25.2\n402,5.04\n1.58,3.2\n", 7),
        ("x,y\n" + XY.replace("403,", "1203,9.1\n403,"), 5),
        ("x,y,note\n" + format_rows("{x},{y},") + "2010,25.2,Σύνολο\n", 7),
        ("n,x,y\n" + format_rows("s{n},{x},{y}") + "Keskiarvo,402,5.0\nHajonta,1.58,3.2\n", 7),
    ],
)
def test_summary_in_any_language_and_position(text, line):
    with pytest.raises(InputError, match=f"line {line}, .*skip_bad_rows=True.*as_written=True"):
        read_content(text, "x", "y")
    assert read_lists(text, "x", "y", skip_bad_rows=True) == [X, Y]
    assert len(read_content(text, "x", "y", as_written=True).lines) == len(text.split()) - 1


@pytest.mark.parametrize(
    "text",
    [
        "g\n" + READINGS + "9.784\n",
        "g\n" + READINGS + "\n9.78\n0.04\n",
        "g\n" + READINGS + "9.78\n0.04\n",
        "g\n" + READINGS + "48.92\n9.784\n0.0439\n0.0196\n",
        "g\n" + READINGS + "\n0.0439\n9.784\n",
        "g,note\n" + READINGS + "9.78,mean\n0.04,deviation\n",
        TRIALS + ",9.78\n,0.04\n",
        TRIALS + "Mittelwert,9.78\ns,0.04\nn,5\n",
    ],
)
def test_deviation_is_excluded_with_its_mean(text):
    with pytest.raises(InputError, match="summary") as refusal:
        read_content(text, "g")
    for hint in get_hints(refusal.value)[:2]:
        assert read_lists(text, "g", **hint) == [G]


@pytest.mark.parametrize("rows", ["100,12 200,14 300,16 400,18 1000,60", "1,2 2,4 3,6 4,8 10,20"])
def test_total_below_an_exact_line(rows):
    with pytest.raises(InputError, match=r"line 6.*summary"):
        read_content("x,y\n" + rows.replace(" ", "\n"), "x", "y")


def test_more_statistics_than_readings():
    text = "n,g\n1,9.84\n2,9.73\n3,9.77\nMean,9.78\nSD,0.056\nSEM,0.032\ncount,3\n"
    assert read_lists(text, "g", skip_bad_rows=True) == [[9.84, 9.73, 9.77]]


def test_skipping_subtotals_keeps_the_following_rows():
    with pytest.warns(UserWarning, match="left out: 8, 15$"):
        pmlfit.read(INPUTS / "as-saved" / "subtotals.csv", "x", "y", skip_bad_rows=True)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n0,1\n1,3\n2,4\n3,8\n",
        "x,y\n1,2\n2,4\n3,6\n6,12\n",
        "x,y\n100,20\n200,40\n300,60\n600,120\n",
        "x,y,note\n1,2,\n2,4,check\n3,6,\n",
        "x,y,note\n13,2.2,\n9,1.7,\n11,1.9,redone\n7,1.1,\n",
        "state,x,y\nNY,1,7\nSD,2,3\nCA,3,9\nTX,5,4\nOH,6,1\nWA,7,2\n",
        "x,y\n90,1\n95,2\n99,3\n",
        "x,y\n1,-120\n2,-99\n3,-80\n",
        "x,y\n" + "".join(f"{k},1e{2 * k}\n" for k in range(8)),
    ],
)
def test_data_that_resemble_a_summary_or_a_code(text):
    assert len(read_content(text, "x", "y").lines) == text.count("\n") - 1


@pytest.mark.parametrize(
    "code", ["-99.99", "-9999", "999.9", "9.9e+37", "-32768", "655.35", "4095"]
)
def test_missing_value_code(code):
    text = f"x,y\n{XY}405,{code}\n"
    with pytest.raises(InputError, match="line 7") as refusal:
        read_content(text, "x", "y")
    assert get_hints(refusal.value) == [{"missing": float(code)}, {"as_written": True}]
    assert read_lists(text, missing=float(code)) == [X, Y]
    assert read_lists(text, as_written=True)[1] == [*Y, float(code)]


@pytest.mark.parametrize("row_count", [40, 5000])
def test_overflow_of_both_signs(row_count):
    numbers = np.random.default_rng(0).uniform(-10, 10, row_count)
    numbers[[3, 7, 20]] = [655.35, -655.36, 655.35]
    assert np.flatnonzero(find_sentinels(numbers)).tolist() == [3, 7, 20]


def make_clean_table(rng):
    """Return the columns and the labels of 4 to 13 measurements, as a student records them."""
    row_count = rng.integers(4, 14)
    x = [
        np.arange(1, row_count + 1) * rng.choice([0.1, 1, 5, 50]),
        np.sort(rng.uniform(0, 20, row_count)).round(rng.integers(3)),
        rng.integers(1, 20, row_count).astype(float),
    ][rng.integers(3)]
    slope = rng.choice([0, 0.2, 2, -3, 10])
    y = slope * x + rng.choice([0, 1, 10]) + rng.normal(0, rng.choice([0.05, 0.3, 2]), row_count)
    columns = [x.round(6), y.round(rng.integers(4))][rng.choice([0, 0, 0, 1]) :]
    remarks = pl.Series([None] * row_count, dtype=pl.String).scatter(
        rng.integers(row_count), "redo"
    )
    return columns, [{}, {2: remarks}, {0: pl.Series([*map(str, range(row_count))])}][
        rng.integers(3)
    ]


@pytest.mark.parametrize("count", [3000, pytest.param(15_000, marks=pytest.mark.slow)])
def test_false_refusal_rate(count):
    rng = np.random.default_rng(count)
    refusal_count = 0
    for _ in range(count):
        columns, labels = make_clean_table(rng)
        has_summary = find_summary_rows(columns, labels, np.zeros(len(columns[0]), bool))
        refusal_count += bool(has_summary) or any(find_sentinels(c) is not None for c in columns)
    assert refusal_count / count < 0.002


def test_hidden_rows_in_xlsx():
    book = make_workbook(["x", "y"], *zip(X, Y, strict=True))
    book.active.row_dimensions[4].hidden = True
    with pytest.raises(InputError, match="line 4 is hidden"):
        read_content(book)
    assert read_content(book, skip_bad_rows=True).left_out == [4]
    assert read_lists(book, as_written=True) == [X, Y]


def test_hidden_rows_in_ods():
    pytest.importorskip("odf")
    pd.DataFrame({"x": X, "y": Y}).to_excel("raw.ods", index=False)
    row = b"<table:table-row"
    with zipfile.ZipFile("raw.ods") as raw, zipfile.ZipFile("book.ods", "w") as book:
        for name in raw.namelist():
            before, found, after = raw.read(name).rpartition(row)
            book.writestr(name, before + (found and row + b' table:visibility="filter"') + after)
    with pytest.raises(InputError, match="line 6 is hidden"):
        pmlfit.read("book.ods")


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n" + XY + "\n2.02,-807\n0.04,16.2\n0.9988,0.13\n2550,3\n40.8,0.048\n",
        "x,y\n" + XY + ",\n2.02,-807\n",
        NXY + ",2.02,-807\n,0.04,16.2\n",
        "n,x,y\n" + format_rows("s{n},{x},{y}") + "Minimum,400,1.1\nMaximum,404,9.2\n",
    ],
)
def test_results_that_are_set_apart_below_the_data(text):
    with pytest.raises(InputError, match="summary"):
        read_content(text, "x", "y")
    assert read_lists(text, "x", "y", skip_bad_rows=True) == [X, Y]


@pytest.mark.parametrize("rows", ["405,11.0", "450,101.2", "401.5,4.1", "400,1.3\n401,30.2"])
def test_more_readings_below_a_blank_line(rows):
    assert len(read_content(f"x,y\n{XY}\n{rows}\n", "x", "y").lines) == len(X) + len(rows.split())


@pytest.mark.parametrize("rows", ["2.01\n0.04", "0.0351\n2.0133", "\n2.0\n0.0", "\n0.03512"])
def test_unlabelled_statistics_below_three_readings(rows):
    text = f"T\n2.01\n1.98\n2.05\n{rows}\n"
    assert read_lists(text, "T", skip_bad_rows=True) == [[2.01, 1.98, 2.05]]


def test_settings_beside_the_first_samples():
    settings = ["Record Length,5", "Source,CH1", ",", ",", ","]
    rows = zip(settings, XY.split(), strict=True)
    assert read_lists("".join(f"{left},,{right},\n" for left, right in rows), 4, 5) == [X, Y]


@pytest.mark.parametrize("code", ["655.35", "-327.68", "-127"])
def test_frequent_missing_value_code(code):
    with pytest.raises(InputError, match=f"missing={code}"):
        read_content(f"x,y\n{XY}405,{code}\n406,{code}\n", "x", "y")


@pytest.mark.parametrize("gap_index", range(1, 8))
def test_blank_line_within_an_exact_line(gap_index):
    rows = [f"{x},{3 * x}" for x in range(1, 9)]
    rows.insert(gap_index, "")
    assert len(read_content("x,y\n" + "\n".join(rows), "x", "y").lines) == 8
