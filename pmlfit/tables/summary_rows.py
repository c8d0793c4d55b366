"""Detect summary rows, which have numbers in the used columns but aren't measurements.

A row is a summary if its label says so, or if it equals the sum or the mean of other rows too
closely for chance. The rows that trail a summary, such as a standard deviation, belong to it. A
few last rows that are set apart and unlike the data, such as LINEST's output, are summaries too.
"""

import math
from collections.abc import Iterator, Mapping, Set
from decimal import Decimal

import numpy as np
import polars as pl

from pmlfit._typing import Array
from pmlfit.tables.blocks import MIN_TABLE_ROWS, get_direction
from pmlfit.tables.cell_types import NON_TEXT_CELL, PLACEHOLDER, VALUE_CELL

SUMMARY_WORD = (
    r"(?i)^(?:(?:grand |sub-?)?totals?|totale|sum|summe|summa|suma|soma|somme|somma|gesamt|totaal"
    r"|mean|average|avg|mittel(?:wert)?|durchschnitt|moyenne|promedio|m[eé]dia|gemiddelde|median"
    r"|std\.? ?(?:dev)?|stdev|sd|min(?:imum)?|maximum|slope|intercept"
    r"|итого|всего|среднее|合计|合計|总计|平均|Σ)\W*$"
)
WORD = r"^\P{N}*\p{L}\P{N}*$"
MAX_SUMMARY_ROWS = 6  # in one trailing block: a total, a mean, a deviation, and so on
MAX_CANDIDATES = 200  # of each kind, within the table
MAX_SEARCHED_ROWS = 100_000  # for unlabelled subtotals; bounds the time for a long table
MAX_PRECISION_ROWS = 20  # the rows that show a column's resolution
MIN_PEAK_RATIO = 1.5  # a subtotal exceeds both of its neighbours by this factor
# A row is a summary if the probability that a data row would agree as well is below this. With
# all the candidates together, under 0.2% of clean tables are refused; the tests measure it.
MAX_P_VALUE = 5e-4
# Independent evidence multiplies the probability by its frequency among data rows.
LABEL_FREQUENCY = 1e-3  # a word such as Mean, or a first cell unlike those above it
BLANK_LINE_FREQUENCY = 0.005
OUT_OF_ORDER_FREQUENCY = 0.05  # it breaks the order of a sorted column
EXTRA_DIGIT_FREQUENCY = 0.1  # for each row with fewer decimals, up to MIN_TABLE_ROWS
OUTLIER_FREQUENCY = 1e-3  # an adjacent row is far outside the data, as a deviation is
MIN_EXTRA_DECIMALS = 3  # a value with this many more decimals than any reading is calculated
MAX_STEP_VARIATION = 0.1  # of an evenly spaced column, relative to its step; allows for rounding
# Distances, in ranges of the summarised rows.
MIN_OUTLIER_DISTANCE = 10
MAX_DATA_DISTANCE = 2


def find_summary_rows(
    numbers: list[Array], labels: Mapping[int, pl.Series], follows_blank: Array
) -> list[int]:
    """Return the indices of the summary rows.

    Parameters
    ----------
    numbers : list of ndarray
        The finite values of the used columns.
    labels : mapping of int to polars.Series
        By column index, the cells of the unused columns that aren't all numbers.
    follows_blank : ndarray of bool
        Whether each row has a blank line above it.
    """
    row_count = len(follows_blank)
    tail = range(max(row_count - MAX_SUMMARY_ROWS, 1), row_count)
    first = labels.get(0, pl.Series(dtype=pl.String))
    words = _find_rare(first.str.contains(WORD) & ~first.str.contains(f"^(?:{PLACEHOLDER})$"))
    # In a column of numbers or times, a word below the data labels no reading.
    has_values = 2 * first.str.contains(VALUE_CELL).sum() >= row_count
    named = _find_rare(first.str.contains(SUMMARY_WORD)) + (words if has_values else [])
    summaries = {row for row in named if row in tail and 2 * row >= row_count}
    # Nor do several labels above the data, such as X0 and Delta_X, if no other row has one. An
    # oscilloscope writes its settings beside the first samples, which are evenly spaced.
    labelled = _find_rare(~first.str.contains(NON_TEXT_CELL))
    if (
        words
        and len(labelled) > 1
        and labelled[-1] == len(labelled) - 1
        and not any(_is_evenly_spaced(each[: len(labelled) + MIN_TABLE_ROWS]) for each in numbers)
    ):
        summaries |= set(labelled)

    marked = [
        row for each in labels.values() for row in _find_rare(each.str.contains(SUMMARY_WORD))
    ]
    detached = [*_find_rare(pl.Series(follows_blank)), *_find_rare(first.is_null())]
    frequencies = dict.fromkeys(detached, BLANK_LINE_FREQUENCY)
    frequencies |= dict.fromkeys([*marked, *words, *_find_rare(first.is_null())], LABEL_FREQUENCY)
    with np.errstate(all="ignore"):  # a sum that overflows matches nothing
        for row in sorted({0, *tail, *frequencies, *_find_peaks(numbers[0])} - summaries):
            for group in _iter_groups(row, summaries, frequencies.keys(), row_count):
                frequency = frequencies.get(min(row, group.stop), 1)
                if _compute_p_value(numbers, row, group, frequency) < MAX_P_VALUE:
                    summaries |= {row, *range(group.stop, row)}
                    break
        # Only the first gap counts: one among the data shows that gaps don't end this table.
        start = min(detached, default=0)
        if (
            start in tail
            and start >= max(MIN_TABLE_ROWS, row_count / 2)
            and _is_unlike_data(numbers, start)
        ):
            summaries |= set(range(start, row_count))
        last = max(summaries, default=0)
        if (
            last in tail[:-1]
            and last > len(summaries)  # at least two data rows precede it
            and not first.slice(last + 1, 1).str.contains(VALUE_CELL).any()  # a numbered row
            and (last + 1 in frequencies or not _data_resume(numbers, last, summaries))
        ):
            summaries |= set(range(last, row_count))
    return sorted(summaries)


def _is_unlike_data(numbers: list[Array], start: int) -> bool:
    """Return whether the rows from `start` are implausible as more readings like those above."""
    x, new_x = np.split(numbers[0], [start])
    direction = get_direction(x[-MAX_CANDIDATES:]) if start > MIN_TABLE_ROWS and numbers[1:] else 0
    for data, tail in (np.split(values, [start]) for values in numbers):
        # Against a sorted x, a reading is within one step of its neighbours' interpolation.
        residuals = np.abs(tail - np.interp(new_x, x[:: direction or 1], data[:: direction or 1]))
        if (
            _count_decimals(*tail)
            >= _count_decimals(*data[-MAX_PRECISION_ROWS:]) + MIN_EXTRA_DECIMALS
            or 0 < MIN_OUTLIER_DISTANCE * np.ptp(data) < np.abs(tail - np.median(data)).max()
            or (direction and residuals.max() > np.abs(np.diff(data)).max() > 0)
        ):
            is_repeat = len(numbers) > 1 and np.isin(new_x, x).all()
            return not (is_repeat or any(get_direction(each[-MAX_CANDIDATES:]) for each in numbers))
    return False


def _is_evenly_spaced(values: Array) -> bool:
    return len(steps := np.diff(values)) > 2 and np.ptp(steps) < MAX_STEP_VARIATION * abs(steps[0])


def _find_rare(flags: pl.Series) -> list[int]:
    """Return the flagged rows, or none if they aren't a small minority."""
    return flags.arg_true().to_list() if flags.sum() <= min(MAX_CANDIDATES, len(flags) / 2) else []


def _find_peaks(values: Array) -> list[int]:
    sizes = np.abs(values[:MAX_SEARCHED_ROWS])
    rows = np.flatnonzero(sizes[1:-1] > MIN_PEAK_RATIO * np.maximum(sizes[:-2], sizes[2:])) + 1
    return list(map(int, rows[np.argsort(-sizes[rows])[:MAX_CANDIDATES]]))


def _iter_groups(
    row: int, summaries: Set[int], marked: Set[int], row_count: int
) -> Iterator[range]:
    """Yield the ranges of rows that `row` could summarise."""
    stop = next(k for k in range(row, -1, -1) if k - 1 not in summaries)
    start = max((k + 1 for k in summaries if k < stop), default=0)
    yield range(start, stop)
    # Other statistics may precede the mean in a block that a label or a blank line starts.
    # Without either, a deviation may precede a mean in the last row.
    yield from (
        range(start, k)
        for k in range(max(row_count - MAX_SUMMARY_ROWS, 0), stop)
        if k in marked or k == row_count - 2
    )
    if row == 0 or row in marked:  # a summary above its rows
        next_marked = min((k for k in marked | summaries if k > row), default=row_count)
        yield from {range(row + 1, next_marked), range(row + 1, row_count)}


def _compute_p_value(numbers: list[Array], row: int, group: range, frequency: float) -> float:
    """Return the probability that a data row would match the sum or the mean of `group`."""
    # A row that continues an even sequence of x is data, although 1 + 2 + 3 = 6.
    if len(group) < (2 if frequency < 1 else MIN_TABLE_ROWS) or _is_evenly_spaced(
        numbers[0][max(row - MIN_TABLE_ROWS, 0) : max(row, MIN_TABLE_ROWS) + 1]
    ):
        return 1
    # A reading is often near the mean, so an unmarked mean must be at an end of the table.
    may_be_mean = frequency < 1 or row == 0 or row >= len(numbers[0]) - MAX_SUMMARY_ROWS
    p_values = []
    for values in numbers:
        p_values.append(_compare_statistics(values, row, group, may_be_mean))
        if p_values[-1] is None:
            return 1
    return frequency * math.prod(filter(None, p_values)) if any(p_values) else 1


def _data_resume(numbers: list[Array], row: int, summaries: Set[int]) -> bool:
    """Return whether the summary at `row` is a subtotal, and is followed by more data."""
    data = [k for k in range(max(row - 2 * MAX_SUMMARY_ROWS, 0), row) if k not in summaries]
    return (
        len(data) > 0
        and any(abs(values[row]) > np.abs(values[data]).max() for values in numbers)
        and all(
            abs(values[row + 1] - np.median(values[data]))
            <= MAX_DATA_DISTANCE * np.ptp(values[data])
            and get_direction(values[data]) in (0, get_direction(values[[*data, row + 1]]))
            for values in numbers
        )
    )


def _compare_statistics(values: Array, row: int, rows: range, may_be_mean: bool) -> float | None:
    """Return the probability of one column's agreement: None if it disagrees, 0 if constant."""
    value = values[row]
    group = values[rows.start : rows.stop]
    decimals = _count_decimals(*group[:MAX_PRECISION_ROWS])
    step = 10.0 ** -max(decimals, _count_decimals(value))
    tolerance = max(0.5001 * step, 1e-9 * abs(value))  # of rounding to `step`, and of summation
    total = group.sum()
    if abs(total - value) <= tolerance and value != 0:
        # Round settings, such as 100, 200 and 300, agree by chance at their own resolution.
        scaled = np.nan_to_num(np.rint(np.append(group[:MAX_PRECISION_ROWS], value) / step))
        resolution = step * math.gcd(*map(int, scaled))
        return float(min(1, resolution / abs(value) * (np.abs(group).max() / value) ** 2))
    if not (may_be_mean and abs(total / len(group) - value) <= tolerance):
        return None
    spread = np.ptp(group)
    p_value = min(1, 2 * tolerance / group.std()) if spread else 0
    if _count_decimals(value) > decimals:
        p_value *= EXTRA_DIGIT_FREQUENCY ** min(len(group), MIN_TABLE_ROWS)
    if len(group) > MIN_TABLE_ROWS and get_direction(group[:MAX_CANDIDATES]):
        p_value *= OUT_OF_ORDER_FREQUENCY
    # A deviation beside the mean is outside the data, and no larger than its range.
    neighbour = values[rows.stop : row] if rows.stop < row else values[row + 1 : row + 2]
    distance = abs(neighbour - value) / spread
    is_outlier = ((distance > MIN_OUTLIER_DISTANCE) & (len(group) > MIN_TABLE_ROWS)) | (
        (distance > MAX_DATA_DISTANCE) & (neighbour > 0) & (neighbour < spread)
    )
    return float(p_value * (OUTLIER_FREQUENCY if is_outlier.any() else 1))


def _count_decimals(*numbers: float) -> int:
    return max(0, *(-int(Decimal(f"{number:.12g}").as_tuple().exponent) for number in numbers))
