"""Separators, quotation marks, decimal separators and encodings."""

import contextlib
import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pmlfit import InputError
from pmlfit.tables import decoding
from tests.support import run_python
from tests.tables.support import X, Y, format_rows, read_content, read_lists

ROWS = [[0.5, -1.25], [1.5, 3.0], [2.5, 1234.5]]


def read_rows(content, columns=("x", "y"), **options):
    return np.transpose(read_lists(content, *columns, **options)).tolist()


@settings(max_examples=100)
@given(
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|"]),
    comma=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    title=st.sampled_from(["", "Spring, second run", "# 21 °C", "Run 3 of 5", "% note"]),
    header=st.sampled_from([None, ["x", "y"], ["X ", "Y"], ["#x", "y"], ["x (µs)", "y (V)"]]),
    units=st.sampled_from([None, ["(kg)", "[mm]"], ["kg", "m/s"]]),
)
def test_any_combination_of_conventions(separator, comma, encoding, ending, title, header, units):
    def format_number(value):
        text = str(value).replace(".", "," if comma else ".")
        return f'"{text}"' if comma and "," in separator else text

    above = [[title], header, units or []] if header else []
    lines = [separator.join(row) for row in [*above, *(map(format_number, row) for row in ROWS)]]
    assert read_rows(ending.join(lines).encode(encoding), "xy" if header else "12") == ROWS


@pytest.mark.parametrize(
    "text",
    [
        'x,y\n0.5,−1.25\n1.5,3.0D0\n2.5,"1,234.5"',
        "x;y\n0,5;-1,25\n;\n1,5;3\n2,5;1.234,5",
        "x;y\n0,5;-1,250\n1,5;3\n2,5;1 234,5",
        'note,x,y\n"two\nlines, here",0.5,-1.25\n5" disk,1.5,3\n,2.5,1234.5',
        '"x\n(s)",y\n0.5,-1.25\n# a pause\n1.5,3 # again\n2.5,1234.5',
        "operator,Ada\ntemperature,21\n\ny,x\n-1.25,0.5\n3,1.5\n1234.5,2.5",
        ",x,y\n0,0.5,-1.25\n1,1.5,3\n2,2.5,1234.5",
        "x y\n0.5\t-1.25\n1.5  3\n 2.5 \t 1234.5\n",
        "x,y,notes\n0.5,-1.25\n1.5,3,hot\n2.5,1234.5",
    ],
)
def test_other_conventions(text):
    assert read_rows(text) == ROWS


@pytest.mark.parametrize(
    "template",
    [
        "[2026-04-11 09:15:1{n}.250] x:{x};   {y} ",
        "09:15:1{n}.250 -> x = {x}, y = {y}",
        "n={n}|x={x}|y={y}",
        "n:{n},x:{x},y:{y}",
        "{n}\tx: {x}\t{c}",
    ],
)
def test_labels_name_their_values(template):
    assert read_lists(format_rows(template), "x", 3) == [X, Y]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n0,5,1,25\n1,5,3,0", "line 2.*more cells"),
        ('x,y,n\n1,2,a\n2,3,"b\n3,4,a"', "Line 3.*quotation"),
        ("x\ty\n1\t1,234\n2\t2,345", "line 2.*decimal=','"),
        ("x;y\n0,5;1.234\n1,5;2.345", "line 2.*decimal='.'"),
        ("x;y\n1;800\n2;1.200\n", "'1.200' could be 1.2 or 1200"),
        ("1 101,2\n2 103,1\n", "'1 101', '2'.*'1', '101,2'.*separator"),
        ("x:y\n400:1.1\n401:2.9\n", "Line 2.*separator"),
        ("x,y,y\n1,2,3", "both match"),
        ("x,y\n", "No rows"),
        ("", "No rows"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0", "neither text"),
        (b"PK\x03\x04broken", "workbook"),
    ],
)
def test_refusal_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_rows(text)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x\ty\n1\t1,234", {"decimal": ","}, [[1], [1.234]]),
        ("x\ty\n1\t1,234", {"decimal": "."}, [[1], [1234]]),
        ("x;y\n1;800\n2;1.200\n", {"decimal": ","}, [[1, 2], [800, 1200]]),
        ("x;y\n1;1\n2;1.125\n", {}, [[1, 2], [1, 1.125]]),
        ("g\n9,79\n9,8\n", {"decimal": ","}, [[9.79, 9.8]]),
        ("1 101,2\n2 103,1\n", {"separator": "space"}, [[1, 2], [101.2, 103.1]]),
        ("x:y\n400:1.1\n", {"separator": ":"}, [[400], [1.1]]),
        ("L\n25 cm\n36 cm\n", {}, [[25, 36]]),
        ("x,y\n1,2\n2,lost\n", {"missing": "lost"}, [[1], [2]]),
    ],
)
def test_option_resolves_the_dialect(text, options, expected):
    assert read_lists(text, **options) == expected


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"lines": "5"}, {"header_line": -1}, {"separator": "ab"}, {"sheet": "a"}],
)
def test_invalid_option_is_named(options):
    with pytest.raises(InputError, match=f"{next(iter(options))}="):
        read_content("1,2\n", **options)


def test_wrong_encoding_garbles_only_the_headings():
    content = "время;y\n1,5;2\n2,5;3\n".encode("cp1251")
    assert read_lists(content, 1) == read_lists(content, "время", encoding="cp1251") == [[1.5, 2.5]]
    with pytest.raises(InputError, match=r"no column 'время'.*encoding="):
        read_content(content, "время")
    with pytest.raises(InputError, match="utf-9"):
        read_content(content, encoding="utf-9")


def test_standard_input():
    run = run_python("-m", "pmlfit", "fit", "-", "--json", input="0 1\n1 3\n2 5\n")
    assert (run.json["coef"], run.err) == ([2], "")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_file_over_the_limit_is_refused(monkeypatch, compress):
    monkeypatch.setattr(decoding, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="limit"):
        read_content(compress(b"1,2\n" * 50))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_reading_reserves_little_memory(compress):
    Path("data").write_bytes(compress(b"1,2\n"))
    tracemalloc.start()
    decoding.read_bytes("data")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*',;\t "#%.-\n\r|xy(\xa0', "1", "23", "4.5", "\n1,2\n", "sep="])))
def test_garbage_gives_numbers_or_a_message(pieces):
    with contextlib.suppress(InputError):
        for column in read_content("".join(pieces), 1, 2).values():
            assert column.dtype.kind == "U" or np.isfinite(column).all()
