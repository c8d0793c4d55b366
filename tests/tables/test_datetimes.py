"""Instants count from an origin, and durations keep their value."""

import datetime as dt

import polars as pl
import pytest
from numpy.testing import assert_allclose

import pmlfit
from pmlfit import InputError
from pmlfit._typing import TimeOrigin
from tests.tables.support import get_hints, make_workbook, read_content, read_lists


def read_times(cells, heading="t", **options):
    rows = "".join(f"{cell};1.5\n" for cell in cells.split(", "))
    return read_content(f"{heading};y\n{rows}", 1, 2, **options)


@pytest.mark.parametrize(
    ("cells", "expected", "origin", "unit"),
    [
        ("2024-02-28, 2024-03-01, 2023-02-28", [0, 2, -365], "2024-02-28", "days"),
        ("9:30:00, 09:30:01.5, 10:30:00", [0, 1.5, 3600], "09:30:00", "seconds"),
        ("23:59, 00:01, 00:30", [0, 120, 1860], "23:59", "seconds"),
        ("12:40:00, 12:50:00, 01:00:00", [0, 600, 1200], "12:40:00", "seconds"),
        ("11:59:00 AM, 12:01:00 PM, 1:00:00 PM", [0, 120, 3660], "11:59:00AM", "seconds"),
        ("11:59 pm, 12:01 am, 1:00 am", [0, 120, 3660], "11:59pm", "seconds"),
        (
            "2024-03-31T01:30:00+01:00, 2024-03-31T03:30:00+02:00, 2024-03-31T01:30:00.000001Z",
            [0, 3600, 3600.000001],
            "2024-03-31T01:30:00+01:00",
            "seconds",
        ),
        (
            "2024-01-31 12:00Z, 2024-01-31 17:30+05:30, 2024-01-31 09:30-0330",
            [0, 0, 3600],
            "2024-01-31T12:00Z",
            "seconds",
        ),
    ],
)
def test_instants_count_from_the_first_row(cells, expected, origin, unit):
    table = read_times(cells)
    assert_allclose(table["t"], expected, rtol=0, atol=1e-9)
    assert table.clocks == {"t": TimeOrigin(origin, unit)}


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("t", "0:00:25.35, 0:01:02, 1:00:00", [25.35, 62, 3600]),
        ("t", "0:30:00, 14:00:00", [1800, 50_400]),
        ("t", "01:30.5, 02:00.0, 02:10", [90.5, 120, 130]),
        ("t", "23:00:00, 25:30:00", [82_800, 91_800]),
        ("t (mm:ss)", "01:00, 01:30, 1:00:10", [60, 90, 3610]),
        ("t [min:sec]", "1:00, 75:30", [60, 4530]),
        ("t / min", "1:00, 1:30", [60, 90]),
        ("t (mm:ss:hh)", "01:00:25, 01:30:75", [60.25, 90.75]),
        ("t (h:mm)", "0:30, 1:30", [1800, 5400]),
        ("Elapsed time", "1:02:03, 2:00:00", [3723, 7200]),
        ("t;y\n(m:s)", "01:00, 01:30", [60, 90]),
    ],
)
def test_durations_keep_their_value(heading, cells, expected):
    table = read_times(cells, heading)
    assert_allclose(table[1], expected)
    assert table.clocks == {}


@pytest.mark.parametrize(
    ("heading", "cells", "time_format", "expected"),
    [
        ("t", "01:00, 01:30", "%M:%S", [60, 90]),
        ("t", "09:00, 09:30", "%H:%M", [0, 1800]),
        ("t", "1:00:00, 1:30:00", "[%H]:%M:%S", [3600, 5400]),
        ("t", "08:00:00, 12:00:00, 04:00:00", "%I:%M:%S", [0, 14_400, 28_800]),
        ("t (mm:ss)", "01:00:00, 01:30:00", "%M:%S", [60, 90]),
        ("t", "01/02/2024, 01/03/2024", "%d/%m/%Y", [0, 29]),
        ("t", "01/02/2024, 01/03/2024", "%m/%d/%Y", [0, 1]),
        ("t", "31.01.24 09:30:00, 31.01.24 09:31:00.5", "%d.%m.%y %H:%M:%S", [0, 60.5]),
        ("t", "20240131, 20240201", "%Y%m%d", [0, 1]),
        ("t (hh:mm)", "09:00, 09:30", None, [0, 1800]),
        ("t (dd.mm.yyyy)", "31.01.2024 09:00, 01.02.2024 09:30", None, [0, 88_200]),
    ],
)
def test_format_or_heading_resolves_a_time(heading, cells, time_format, expected):
    assert_allclose(read_times(cells, heading, time_format=time_format)[1], expected)


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("t", "01/02/2024, 02/02/2024", "2024-01-31.*time_format"),
        ("t", "1:30, 1:45", "line 2.*'%M:%S'.*'%H:%M'"),
        ("t", "09:30, 09:45", "line 2.*'%M:%S'.*'%H:%M'"),
        ("t (mm:ss)", "01:00:00, 01:30:00", "line 2.*minutes or with hours"),
        ("t", "2024-02-28, 2024-02-30, 2024-03-01", "line 3"),
        ("t", "08:00:00, 21:00:00, 08:00:00", "line 4.*next day"),
        ("t", "08:00:00, 12:00:00, 04:00:00", "line 4.*12-hour"),
    ],
)
def test_ambiguous_time_is_refused(heading, cells, message):
    with pytest.raises(InputError, match=message):
        read_times(cells, heading)


@pytest.mark.parametrize("time_format", ["mm:ss", "%Y-%Q"])
def test_invalid_time_format(time_format):
    with pytest.raises(InputError) as refusal:
        read_times("01/02/2024, 02/02/2024", time_format=time_format)
    assert "time_format" in get_hints(refusal.value)[0]


def test_time_beside_a_date_is_a_time_of_day():
    text = "day,t\n2024-01-31,09:30\n2024-01-31,09:45\n"
    assert read_lists(text, "t") == [[0, 900]]


@pytest.mark.parametrize("header", ["", "when\n", "Date Time\n"])
def test_one_column_of_timestamps_is_not_split(header):
    assert read_lists(header + "2024-01-31 09:30:00\n2024-02-01 09:30:01\n") == [[0, 86_401]]


def test_timestamps_between_spaces_follow_the_header():
    rows = "2024-01-31 09:30:00 1.5\n2024-02-01 09:30:01 2.5\n"
    assert read_lists("when U\n" + rows) == [[0, 86_401], [1.5, 2.5]]
    assert read_lists("day time U\n" + rows) == [[0, 1], [0, 1], [1.5, 2.5]]


def test_workbook_times():
    book = make_workbook(
        ["when", "clock", "long", "short"],
        [
            dt.datetime(2024, 1, 1),
            dt.time(9, 30),
            dt.timedelta(hours=1),
            dt.time(0, 0, 25, 350_000),
        ],
        [dt.datetime(2024, 1, 2, 0, 0, 30), dt.time(9, 31), dt.timedelta(hours=3), dt.time(0, 1)],
    )
    assert read_lists(book) == [[0, 86_430], [0, 60], [3600, 10_800], [25.35, 60]]


@pytest.mark.parametrize(("unit", "scale"), [("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)])
@pytest.mark.parametrize("options", [{}, {"decimal": ",", "time_format": "%M:%S"}])
def test_parquet_durations_are_in_seconds(unit, scale, options):
    pl.DataFrame({"t": pl.Series([250, -900, 1501]).cast(pl.Duration(unit))}).write_parquet("data")
    assert_allclose(pmlfit.read("data", **options)["t"], [250 * scale, -900 * scale, 1501 * scale])


def test_parquet_instants_keep_nanoseconds():
    instants = pl.Series([250, 1501, 10**9]) + 1_700_000_000 * 10**9
    pl.DataFrame({"t": instants.cast(pl.Datetime("ns"))}).write_parquet("data")
    assert_allclose(pmlfit.read("data")["t"], [0, 1251e-9, 1 - 250e-9], rtol=0, atol=1e-10)


def test_minutes_that_wrap_at_the_hour_are_ambiguous():
    text = "t\n58:00.0\n59:30.0\n01:00.0\n"
    with pytest.raises(InputError, match=r"line 4.*next hour"):
        read_content(text, "t")
    assert read_lists(text, "t", as_written=True) == [[3480, 3570, 60]]
    assert read_lists("t\n20:00.0\n03:00.0\n", "t") == [[1200, 180]]
