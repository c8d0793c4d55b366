"""Workbooks, Parquet, long and wide files, and cells that hold more than a plain number."""

import datetime as dt
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import pmlfit
from pmlfit import InputError
from tests.tables.support import make_workbook, read_content, read_lists

X = [0.1 + 0.2, 1.109, 2.207]
Y = [1e-300, -3.0, 1234.5]


def test_decimal_applies_only_to_text_cells():
    book = make_workbook(
        ["Spring"], [], [None, "x", "y"], [None, 1.109, "2,5"], [None, 800, "1.200"]
    )
    assert read_lists(book, decimal=",") == [[1.109, 800], [2.5, 1200]]


def test_only_visible_sheets_with_numbers_count():
    book = make_workbook(["x", "y"], [1, 2], [3, 4])
    book.create_sheet("Read me").append(["Measured by Ada"])
    book.create_sheet("second").append([5, 6])
    with pytest.raises(InputError, match=r"'Sheet', 'second'.*sheet"):
        read_lists(book)
    book["second"].sheet_state = "hidden"
    assert read_lists(book) == [[1, 3], [2, 4]]
    assert read_lists(book, sheet="second") == [[5], [6]]


@pytest.mark.parametrize(
    ("row", "message"), [(["#N/A", "#DIV/0!"], "#N/A"), (["=A3+1", "=B3+1"], "formula.*save it")]
)
def test_row_of_errors_or_formulas_is_not_blank(row, message):
    with pytest.raises(InputError, match=f"line 4, column 'x'.*{message}"):
        read_lists(make_workbook(["x", "y"], [1, 2], [3, 4], row), "x", "y")


@pytest.mark.parametrize("stored", [b"7", b"0"])
def test_stored_formula_value_is_used_unless_stale(stored):
    make_workbook(["x", "y"], [1, 2], [3, 4], [5, "=A4+2"]).save("raw.xlsx")
    with zipfile.ZipFile("raw.xlsx") as raw, zipfile.ZipFile("book.xlsx", "w") as book:
        assert b'fullCalcOnLoad="1"' in raw.read("xl/workbook.xml")
        for name in raw.namelist():
            part = raw.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            book.writestr(name, part.replace(b"<v></v>", b"<v>" + stored + b"</v>"))
    if stored == b"0":
        with pytest.raises(InputError, match=r"line 4.*formula"):
            pmlfit.read("book.xlsx", "x", "y")
    else:
        assert pmlfit.read("book.xlsx")["y"].tolist() == [2, 4, 7]


def test_booleans():
    assert read_lists(make_workbook(["x", "ok"], [1, True], [2, False])) == [[1, 2], [1, 0]]


def test_csv_lines_in_single_cells():
    assert read_lists(make_workbook(["x;y"], ["1;2,5"], ["2;3,5"])) == [[1, 2], [2.5, 3.5]]


def test_ods():
    pytest.importorskip("odf")
    pd.DataFrame({"x": X, "y": Y}).to_excel("book.ods", index=False)
    assert pmlfit.read("book.ods", decimal=",")["x"].tolist() == X


def test_xls():
    book = pytest.importorskip("xlwt").Workbook()
    sheet = book.add_sheet("data")
    for k, x in enumerate(["x", *X]):
        sheet.write(k, 0, x)
    book.save("book.xls")
    assert pmlfit.read("book.xls")["x"].tolist() == X


def test_parquet():
    days = [dt.date(2024, 2, 28), dt.date(2024, 3, 1), dt.date(2024, 3, 2)]
    columns = {"x": X, "y": Y, "day": days, "kind": ["a", "b", "a"], "gap": [1, None, 3]}
    pl.DataFrame(columns | {"hits": [[1], [], [2, 3]]}).write_parquet("data.parquet")
    table = pmlfit.read("data.parquet")
    actual = [table[name].tolist() for name in ("x", "y", "day", "kind")]
    assert actual == [X, Y, [0, 2, 3], ["a", "b", "a"]]
    with pytest.raises(InputError, match="line 3, column 'gap'"):
        table["gap"]


def test_value_with_error(command):
    table = read_content("x y\n0 1 ± 1\n1 3+-1\n2 4 +/- 1\n3 8±2\n")
    assert (table["y"].tolist(), table.sigma("y").tolist()) == ([1, 3, 4, 8], [1, 1, 1, 2])
    fit = command("fit", "data", "--json").json
    assert_allclose([*fit["coef"], *fit["coef_err"]], [1.868421, 0.584898], atol=1e-6)


def test_read_returns_a_mapping_for_fits():
    table = read_content("a (s),b,y,kind,gap\n1,0,3,p,1\n2,1,8,q,\n4,1,12,p,2\n5,3,20,q,3\n")
    assert list(table) == ["a (s)", "b", "y", "kind", "gap"]
    assert "A" in table and "c" not in table
    assert table["kind"].tolist() == ["p", "q", "p", "q"]
    fit = pmlfit.least_squares(pmlfit.read("data", "a", "b"), table["y"])
    assert fit.names == ("a (s)", "b")
    assert_allclose([fit.intercept, *fit.coef], [1, 2, 3])
    with pytest.raises(InputError, match="line 3, column 'gap'"):
        table["gap"]


def test_ten_thousand_columns():
    numbers = np.random.default_rng(0).normal(size=(8, 10_000)).round(4)
    pl.DataFrame(numbers).write_csv("wide.csv", separator=";", decimal_comma=True)
    names = [f"column_{j}" for j in range(10_000)]
    table = pmlfit.read("wide.csv", *names)
    assert (np.column_stack(list(table.values())) == numbers).all()


def test_long_file_reports_faults_at_its_end():
    text = "kind,x,y\n" + "".join(f"a,{k}.5,{k % 7}\n" for k in range(60_000))
    assert read_content(text)["x"].sum() == 60_000**2 / 2
    with pytest.raises(InputError, match="line 60002, column 'y'"):
        read_content(text + "a,1.5,oops\n", "x", "y")
    with pytest.raises(InputError, match=r"line 60002.*-999"):
        read_content(text + "a,1.5,-999\n", "x", "y")
    with pytest.raises(InputError, match="lines='2:60001'"):
        read_content(text + text, "x", "y")
