"""Convert dates, times and durations to numbers.

A duration is its length in seconds. An instant is counted in days or seconds from an origin.
"""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from pmlfit._typing import Array, TimeOrigin
from pmlfit.errors import InputError, Option
from pmlfit.tables.cell_types import TIME_ZONE
from pmlfit.tables.converters import AmbiguousCellError, ParsedColumn
from pmlfit.tables.options import DATE_DIRECTIVE, ReadOptions

TIMESTAMP = (
    r"^([0-9]{4}[-/][0-9]{2}[-/][0-9]{2})?"
    r"(?:(?:^|[T ])([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9]))?([.,][0-9]+)?"
    rf"(?: ?(?:([AaPp])[Mm]|{TIME_ZONE}))?)?$"
)
MINUTE = 60
HOUR = 3600
DAY = 86_400
MAX_WRAP_GAP = 0.25  # of a clock's period; after a longer gap, the rows may only be out of order

# The first pattern that a heading matches, in lower case, gives the format of its times.
HEADING_FORMATS = {
    r"\[hh?\]:m": "[%H]:%M:%S",
    r"\b(?:hh?|hrs?|hours?|std):m|\b(?:h|hrs?|hours?|hhmm|clock|uhrzeit|time of day)\b": "%H:%M",
    r"\b(?:mm?|min):s+[:.]": "%M:%S.%f",
    r"\b(?:mm?|min):s|\b(?:mins?|minutes?|minuten|mmss|s|secs?|seconds?)\b": "%M:%S",
}
HEADING_DATE = re.compile(r"(?:dd|mm|yyyy)([-/.])(?:dd|mmm?)\1(?:dd|yyyy|yy)")
DATE_FIELDS = {"dd": "%d", "mm": "%m", "mmm": "%b", "yy": "%y", "yyyy": "%Y"}
DURATION_HEADING = re.compile(r"elapsed|duration|stopwatch|\blap\b|period|dauer|durée|duraci")


@dataclass(frozen=True)
class TimeContext:
    """What is known about a column of times, apart from its cells."""

    heading: str  # with its unit, in lower case
    options: ReadOptions
    clock: TimeOrigin | None  # a saved model's origin, which overrides the first row
    is_duration: bool  # whether the file stores it as durations
    has_date_column: bool  # whether the table has dates, beside which 09:30 is a time of day


class _Timestamps:
    """Days and seconds are separate, so that a nanosecond isn't lost beside fifty years."""

    def __init__(self, cells: pl.Series) -> None:
        date, *clock, meridiem, sign, zone_h, zone_m = (
            cells.str.extract_groups(TIMESTAMP).struct.unnest().get_columns()
        )
        self.hours, self.minutes, self.seconds, self.fraction, zone_hours, zone_minutes = (
            each.str.replace(",", ".", literal=True).cast(pl.Float64).to_numpy()
            for each in (*clock, zone_h, zone_m)
        )
        days = date.str.replace_all("/", "-").str.to_date("%Y-%m-%d", strict=False)
        self.days = days.cast(pl.Int32).cast(pl.Float64).to_numpy()  # since 1970; NaN if absent
        # A date, a time zone, or AM or PM shows that a time starts with the hour of a clock.
        self.is_instant = cells.str.contains("[-/+A-Za-z]").fill_null(False).to_numpy()
        is_pm = (meridiem.str.to_lowercase() == "p").cast(pl.Float64).to_numpy()
        hours = np.where(np.isnan(is_pm), self.hours, self.hours % 12 + 12 * is_pm)
        offset = np.nan_to_num(zone_hours) * HOUR + np.nan_to_num(zone_minutes) * MINUTE
        offset[(sign == "-").fill_null(False).to_numpy()] *= -1
        seconds = np.nan_to_num(self.seconds) + np.nan_to_num(self.fraction)
        self.time = hours * HOUR + self.minutes * MINUTE - offset + seconds  # NaN if absent
        self.time[(date.is_not_null() & days.is_null()).to_numpy()] = np.nan  # 30 February


def convert_dates(cells: pl.Series, context: TimeContext) -> pl.Series:
    """Rewrite as ISO 8601 the cells that match the date format of the options or the heading."""
    date_format = context.options.time_format or ""
    if not DATE_DIRECTIVE.search(date_format):
        if (match := HEADING_DATE.search(context.heading)) is None:
            return cells
        date_format = match[1].join(DATE_FIELDS[field] for field in match[0].split(match[1]))
        dates = cells.str.extract(r"^([^ T]+)").str.to_date(date_format, strict=False)
        return (dates.cast(pl.String) + cells.str.replace("^[^ T]+", "")).fill_null(cells)
    pattern = re.sub(r"%S(?:\.%f)?", "%S%.f", date_format).replace("%dT", "%d ")
    spaced = cells.str.replace(r"([0-9])T([0-9])", "${1} ${2}")
    try:
        instants = spaced.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(Option("time_format", date_format), f" is invalid: {cause}") from None
    iso_format = "%FT%T%.f" if re.search("%[HIT]", date_format) else "%F"
    return instants.dt.to_string(iso_format).fill_null(cells)


def parse_times(cells: pl.Series, context: TimeContext) -> ParsedColumn:
    """Parse ISO dates, times and durations. Other cells are NaN.

    Raises AmbiguousCellError for a time with two readings that `context` doesn't resolve.
    """
    implied = (
        each for pattern, each in HEADING_FORMATS.items() if re.search(pattern, context.heading)
    )
    chosen = context.options.time_format or ""
    time_format = chosen if chosen and not DATE_DIRECTIVE.search(chosen) else next(implied, "")
    if time_format.startswith("%M") and time_format.endswith("%f"):  # 01:30:25 has hundredths
        cells = cells.str.replace(r"^([0-9]+:[0-9]+):", "${1}.")
    stamps = _Timestamps(cells)
    is_dated = np.isfinite(stamps.days)
    in_minutes = _find_minute_times(stamps, time_format, context)
    as_minutes = stamps.hours * MINUTE + stamps.minutes + np.nan_to_num(stamps.fraction)
    time = np.where(in_minutes, as_minutes, stamps.time)
    is_valid = is_dated if is_dated.any() else np.isfinite(time)
    if not is_valid.any():
        return ParsedColumn(time)

    hours = stamps.hours[is_valid]
    is_bare = not stamps.is_instant[is_valid].any()
    is_duration = is_bare and bool(
        context.is_duration
        or in_minutes.any()
        or "[" in time_format
        or DURATION_HEADING.search(context.heading)
        or hours.max() >= 24
        or (hours.min() == 0 and not (np.diff(hours) < -12).any())  # unless it passes midnight
    )
    # A spreadsheet's mm:ss.0 omits the hours, so that sorted times wrap from 59:50 to 00:10.
    steps = np.nan_to_num(np.diff(time, prepend=np.nan))
    if (
        in_minutes[is_valid].all()
        and np.nanmax(time) < HOUR
        and (steps < 0).any()
        and (steps % HOUR <= MAX_WRAP_GAP * HOUR).all()
        and not context.options.as_written
    ):
        raise AmbiguousCellError(
            int(steps.argmin()),
            "could be a short duration, or in the next hour. Write the hours too, or for a short "
            "duration add ",
            *(Option("as_written", True), "."),
        )
    if is_duration and context.clock is None:
        return ParsedColumn(time, unit="s")

    unit = "seconds" if np.isfinite(time[is_valid]).any() else "days"
    clock = context.clock or TimeOrigin(_format_iso(cells[int(is_valid.argmax())]), unit)
    origin = _Timestamps(pl.Series([clock.origin]))
    seconds = np.nan_to_num(time) - np.nan_to_num(origin.time)
    if np.isfinite(origin.days[0]):
        seconds += (stamps.days - origin.days) * DAY
    else:
        seconds[is_dated | np.isnan(time)] = np.nan
        is_twelve_hour = 1 <= hours.min() <= hours.max() <= 12 and is_bare
        period = DAY // 2 if is_twelve_hour and "%H" not in chosen else DAY
        if not (is_duration or context.options.as_written):
            _unwrap_clock(seconds, period, is_forced=period < DAY and "%I" in chosen)
    return ParsedColumn(seconds / DAY if clock.unit == "days" else seconds, clock=clock)


def _find_minute_times(stamps: _Timestamps, time_format: str, context: TimeContext) -> Array:
    """Return which cells start with minutes, as 01:30 may."""
    is_bare: Array = np.isfinite(stamps.time) & ~stamps.is_instant
    is_short: Array = is_bare & np.isnan(stamps.seconds)
    hours = stamps.hours[is_bare]
    if time_format.startswith("%M"):
        # A spreadsheet stores a typed 01:30 as 01:30:00, whatever the heading says.
        is_padded = (stamps.seconds[is_bare] == 0).all() and hours.any()
        if not is_padded or time_format == context.options.time_format:
            return is_bare if is_padded else is_short
        is_short = is_bare
    elif not time_format and np.isfinite(stamps.fraction[is_short]).any():
        return is_short
    elif (
        time_format
        or not is_short.any()
        or context.clock
        or context.has_date_column
        or ((hours[:-1] == 23) & (hours[1:] == 0)).any()
    ):
        return np.zeros_like(is_short)
    raise AmbiguousCellError(
        int(is_short.argmax()),
        *("could start with minutes or with hours. Add ", Option("time_format", "%M:%S")),
        *(" or ", Option("time_format", "%H:%M"), "."),
    )


def _format_iso(cell: str) -> str:
    cell = re.sub("^(?=[0-9]:)", "0", re.sub("^([0-9/-]{10}) ", r"\1T", cell))
    return cell.replace("/", "-").replace(",", ".").replace("UTC", "Z").replace(" ", "")


def _unwrap_clock(seconds: Array, period: int, is_forced: bool) -> None:
    """Add `period` in place wherever the clock wraps, as from 23:59 to 00:01 or 12:50 to 01:00."""
    rows = np.flatnonzero(np.isfinite(seconds))
    steps = np.diff(seconds[rows], prepend=0)
    wraps = steps < (0 if is_forced else -period / 2)
    gaps = steps + period * wraps
    is_clear = (gaps >= 0).all() and (gaps[wraps] <= MAX_WRAP_GAP * period).all()
    if wraps.any() and not (is_clear or is_forced):
        raise AmbiguousCellError(
            int(rows[wraps.argmax()]),
            *(
                ["could be out of order, or on the next day. Write the dates too"]
                if period == DAY
                else [
                    "could be out of order, or on a 12-hour clock. Add ",
                    Option("time_format", "%I:%M:%S"),
                ]
            ),
            *(", or for rows out of order add ", Option("as_written", True), "."),
        )
    seconds[rows] += period * wraps.cumsum()
