"""Select a table's data rows. A row that holds a number is never excluded without a report."""

import json
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import polars as pl

from pmlfit._typing import Array, TimeOrigin
from pmlfit.errors import InputError, MessagePart, Option
from pmlfit.tables import row_validation
from pmlfit.tables.cell_types import VALUE_TYPES, CellType, classify_cell
from pmlfit.tables.converters import parse_numbers
from pmlfit.tables.sentinels import find_sentinels
from pmlfit.tables.summary_rows import find_summary_rows
from pmlfit.tables.table import Table
from pmlfit.tables.workbook import UNCALCULATED

# Reasons for excluding a row.
BAD = "bad"
MISSING = "missing"

MALFORMED_NUMBER = r"^[^#=]*\d"  # (330.5) or 3 in, but not #DIV/0!
MAX_LABEL_COLUMNS = 10  # the unused columns that are searched for a summary's label
MAX_SUMMARY_COLUMNS = 20  # more columns add no evidence of a summary
SKIP_BAD_ROWS = Option("skip_bad_rows", True)
AS_WRITTEN = Option("as_written", True)


class RowFilter:
    """The data rows of a table, as judged by the used columns only.

    Each array has one entry for each row of the table's body, and is indexed with `keep` after
    all the checks. A faulty row is an InputError, or with `skip_bad_rows` is excluded and listed.

    Parameters
    ----------
    table : Table
    used : sequence of int
        All the columns whose numbers will be requested.
    clocks : mapping of int to TimeOrigin, optional
        By column, the origin that a saved model counts its times from.
    """

    def __init__(
        self, table: Table, used: Sequence[int], clocks: Mapping[int, TimeOrigin] | None = None
    ) -> None:
        self.table = table
        self.used = list(dict.fromkeys(used))
        self.columns = table.parse_columns(self.used, clocks or {})
        self.data = ~row_validation.find_text_rows(table, self.columns)
        self.keep = self.data.copy()
        self.left_out: dict[str, Array] = {}  # row indices, by the reason
        self._checked: set[int] = set()

    @property
    def clocks(self) -> dict[str, TimeOrigin]:
        """By heading, the origins of the used columns that hold instants."""
        return {self.table.get_name(j): c.clock for j, c in self.columns.items() if c.clock}

    @property
    def kept(self) -> Array | slice:
        """`keep` as an index that makes no copy if every row is kept."""
        return slice(None) if self.keep.all() else self.keep

    def format_label(self, column: int) -> str:
        """Return the axis label of a used column."""
        clock = self.columns[column].clock
        unit = f"{clock.unit} from {clock.origin}" if clock else self.columns[column].unit
        return self.table.format_label(column, unit)

    def get_errors(self, column: int) -> Array | None:
        """Return the σ of a column written as 3.1 ± 0.1, or None for any other column."""
        errors = self.columns[column].errors
        if errors is not None:
            self.require_cells(column, errors > 0, "a value ± an error above 0")
        return errors

    def get_labels(self, column: int) -> pl.Series:
        """Return any column as text, and require a label in each kept row."""
        labels = normalise_labels(self.table.get_text(column))
        self._exclude_missing(column)
        self.require_cells(column, labels.is_not_null().to_numpy(), "a label")
        return labels

    def check_columns(self, columns: Sequence[int]) -> None:
        """Reject the kept rows that lack a valid number in one of `columns`."""
        columns = [j for j in dict.fromkeys(columns) if j not in self._checked]
        if not columns:
            return
        if not self._checked:
            self._reject_malformed_rows()
        self._checked.update(columns)
        for column in columns:
            self._exclude_missing(column)
        for column in columns:
            self._require_numbers(column)
        # Summaries come first, because a total is also far outside its column.
        if self._checked >= set(self.used):
            self._reject_summaries()
        for column in columns:
            self._reject_sentinels(column)

    def check_rows(self) -> None:
        """Reject what is wrong with whole rows, and leave single cells to `select_column`."""
        self._reject_malformed_rows()
        self._reject_summaries()

    def select_column(self, column: int) -> "RowFilter":
        """Return a filter in which `column` is checked. The kept rows can no longer change."""
        selected = copy(self)
        selected.table = replace(
            self.table, options=replace(self.table.options, skip_bad_rows=False)
        )
        if column not in self.columns:
            selected.columns = self.table.parse_columns([column], {})
        selected._require_numbers(column)
        selected._reject_sentinels(column)
        return selected

    def _require_numbers(self, column: int) -> None:
        is_finite = np.isfinite(self.columns[column].numbers)
        rows = np.flatnonzero(self.keep & ~is_finite)
        self.require_cells(
            column, is_finite, "a number", self._get_remedy(rows, column) if len(rows) else []
        )

    def _get_remedy(self, rows: Array, column: int) -> list[MessagePart]:
        """Return the advice for cells that are readings in another notation, and not to skip."""
        cells = self.table.body.select_rows(rows).get_text([column])
        cell_type = classify_cell(cells[0] or "")
        if cells[0] == UNCALCULATED:
            return [
                "Open the file in a spreadsheet and save it, or select rows with ",
                Option("lines"),
            ]
        if cell_type == CellType.DATETIME:
            return [
                "Write dates as 2024-01-31 in every row, or give their format, as in ",
                Option("time_format", "%d/%m/%Y"),
            ]
        if cell_type in VALUE_TYPES or cells.str.contains(MALFORMED_NUMBER).sum() > 1:
            return ["Write each such cell as a plain number, in the column's unit"]
        return []

    def require_cells(
        self, column: int, is_valid: Array, expected: str, remedy: Sequence[MessagePart] = ()
    ) -> None:
        """Reject the kept rows where `is_valid` is False, because `column` lacks `expected`."""
        table = self.table
        if not (is_valid & self.keep).any() and self.keep.sum() != 1:
            row = int(self.keep.argmax())
            raise InputError(
                f"Column {table.get_name(column)!r} doesn't have {expected} in any row: line "
                f"{table.lines[row]} has {table.format_cell(row, column)}. ",
                *(remedy or ["Correct it"]),
                ", or choose other columns.",
            )

        self.reject_rows(
            ~is_valid,
            lambda row: [
                f"{table.format_location(row, column)}: expected {expected}, but found "
                f"{table.format_cell(row, column)}. ",
                *(remedy or ["Correct it"]),
            ],
            advise=not remedy,
        )

    def reject_rows(
        self,
        is_bad: Array,
        describe: Callable[[int], str | Sequence[MessagePart]],
        advise: bool = True,
    ) -> None:
        """Raise InputError for the first kept row in `is_bad`, or with `skip_bad_rows` exclude all.

        Parameters
        ----------
        is_bad : ndarray of bool
        describe : callable
            Returns the message for a row index, with its remedy and without a full stop.
        advise : bool
            If True, the message suggests `skip_bad_rows`.
        """
        is_bad = is_bad & self.keep
        count = np.count_nonzero(is_bad)
        can_skip = count < np.count_nonzero(self.keep)
        if not count or (self.table.options.skip_bad_rows and can_skip):
            return self.exclude_rows(is_bad, BAD)
        message = describe(int(is_bad.argmax()))
        parts: list[MessagePart] = [message] if isinstance(message, str) else list(message)
        if advise and can_skip:
            rows = "the row" if count == 1 else f"all {count:,} such rows"
            parts += [f", or leave out {rows} with ", SKIP_BAD_ROWS]
        raise InputError(*parts, ".")

    def exclude_rows(self, is_excluded: Array, reason: str) -> None:
        """Remove rows from `keep`, and list them in `left_out` under `reason`."""
        if len(indices := np.flatnonzero(is_excluded & self.keep)):
            self.keep[indices] = False
            self.left_out[reason] = np.union1d(self.left_out.get(reason, indices), indices)

    def _exclude_missing(self, column: int) -> None:
        if not (values := self.table.options.get_missing_values()):
            return
        is_missing = self.table.get_text(column).fill_null("").is_in(values).to_numpy()
        if column in self.columns and not self.columns[column].clock:
            texts = pl.Series(values)
            numbers = parse_numbers(texts, ".").fill_null(parse_numbers(texts, ",")).to_numpy()
            is_missing = is_missing | np.isin(self.columns[column].numbers, numbers)
        self.exclude_rows(is_missing, MISSING)

    def _reject_malformed_rows(self) -> None:
        """Reject misaligned rows, and those that are hidden in a spreadsheet."""
        table = self.table
        if self.used:
            self.reject_rows(
                row_validation.find_misaligned_rows(table, self.used),
                partial(row_validation.describe_misaligned_row, table),
                advise=False,
            )
        if table.body.hidden_lines and not table.options.as_written:
            self.reject_rows(
                np.isin(table.lines, table.body.hidden_lines),
                lambda row: [
                    f"The row on line {table.lines[row]} is hidden. To exclude hidden rows, add ",
                    *(SKIP_BAD_ROWS, ". To use them, add ", AS_WRITTEN),
                ],
                advise=False,
            )

    def _reject_sentinels(self, column: int) -> None:
        parsed = self.columns[column]
        if parsed.clock or self.table.options.as_written:
            return
        values = parsed.numbers[self.kept]
        if (is_sentinel := find_sentinels(values)) is None:
            return
        others = values[~is_sentinel]

        def describe_row(row: int) -> list[MessagePart]:
            return [
                f"{self.table.format_location(row, column)}: {self.table.format_cell(row, column)} "
                f"could be a reading, or a code for a missing one, as the others go from "
                f"{others.min():g} to {others.max():g}. For a code, add ",
                # As JSON, an integer is suggested without ".0".
                Option("missing", json.loads(f"{parsed.numbers[row]:.15g}")),
                ". For a reading, add ",
                AS_WRITTEN,
            ]

        self.reject_rows(np.isin(parsed.numbers, values[is_sentinel]), describe_row, advise=False)

    def _reject_summaries(self) -> None:
        table = self.table
        # A total also covers the rows that a condition has excluded.
        is_finite = (np.isfinite(column.numbers) for column in self.columns.values())
        is_complete = reduce(np.logical_and, is_finite, self.data.copy())
        for reason in self.left_out.keys() & {BAD, MISSING}:
            is_complete[self.left_out[reason]] = False
        if table.options.as_written or not self.used or not is_complete.any():
            return
        rows = slice(None) if is_complete.all() else is_complete
        unused = [j for j in range(table.column_count) if j not in self.columns]
        labels = {
            j: table.get_text(j).filter(is_complete)
            for j in unused[:MAX_LABEL_COLUMNS]
            if np.isnan(table.body.numbers.get(j, np.nan)).any()
        }
        numbers = [self.columns[j].numbers[rows] for j in self.used[:MAX_SUMMARY_COLUMNS]]
        follows_blank = table.body.follows_blank[rows]
        if not (summaries := find_summary_rows(numbers, labels, follows_blank)):
            return
        indices = np.flatnonzero(is_complete)[summaries]
        lines = table.lines[indices]
        remedy: list[MessagePart] = [SKIP_BAD_ROWS]
        if indices[0] and summaries == list(range(summaries[0], len(follows_blank))):
            remedy += [" or ", Option("lines", f"{table.lines[0]}:{table.lines[indices[0] - 1]}")]

        self.reject_rows(
            np.isin(table.lines, lines),
            lambda row: [
                f"The row on line {table.lines[row]}, {table.body.get_row(row).cells[:8]}, could "
                "be data, or a summary such as a total, a mean or a slope. To leave out "
                f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:10]))}, add ",
                *(*remedy, ". For data, add ", AS_WRITTEN),
            ],
            advise=False,
        )


def normalise_labels(cells: pl.Series) -> pl.Series:
    """Return labels in Unicode NFC, with a spreadsheet's 1.0 as 1."""
    distinct = cells.drop_nulls().unique()
    normalised = distinct.str.strip_chars().str.normalize("NFC")
    normalised = normalised.str.replace(r"^(-?[0-9]+)[.,]0+$", "${1}")
    return cells if normalised.equals(distinct) else cells.replace(distinct, normalised)
