"""A table's columns, with the line number of each row for error messages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from pmlfit._headings import (
    ALIAS_COUNT,
    Heading,
    fold_name,
    get_heading_aliases,
    normalise_name,
    normalise_unit,
    split_heading,
)
from pmlfit._typing import Array, TimeOrigin
from pmlfit.errors import InputError, MessagePart, Option
from pmlfit.tables import converters, datetimes
from pmlfit.tables.blocks import Block
from pmlfit.tables.cell_types import DATE, QUANTITY, VALUE_CELL, CellType
from pmlfit.tables.converters import DecimalSeparatorEvidence, ParsedColumn
from pmlfit.tables.grid import CellGrid, Row, RowSchema
from pmlfit.tables.header import SENTENCE, count_names
from pmlfit.tables.options import ReadOptions

MAX_LISTED_COLUMNS = 30
MAX_SEARCHED_ROWS = 300  # for a missing name, in the body and in the other rows
MAX_SEARCHED_CELLS = 100  # in each of those rows
MOJIBAKE = re.compile("[\x80-\xff\ufffd]{2}")  # text of another code page, as Windows-1252


@dataclass(frozen=True, eq=False)
class Table:
    """One block of a file. Columns are indexed from 0, and `RowFilter` selects the rows."""

    schema: RowSchema
    header: Row | None  # on line 0 if the names are the labels of the values
    units_row: Row | None
    body: CellGrid  # the block's rows below the header and the units, without comments
    other_rows: CellGrid
    options: ReadOptions
    other_blocks: Sequence[Block] = ()
    ambiguity: InputError | None = None  # why this block may not be the table
    lacks_final_newline: bool = False  # after the body's last row

    @property
    def lines(self) -> Array:
        """Each row's line in the file."""
        return self.body.lines

    @property
    def column_count(self) -> int:
        """The number of columns."""
        return max(self.schema.cell_count, self.header.width if self.header else 0)

    @cached_property
    def headings(self) -> list[str]:
        """Each column's cell in the header, which may be empty."""
        return [
            normalise_name(self.header.get_cell(j)) if self.header else ""
            for j in range(self.column_count)
        ]

    @cached_property
    def filled_columns(self) -> list[int]:
        """The columns that aren't entirely empty."""
        others = [j for j in range(self.column_count) if j not in self.schema.types]
        is_filled = self.body.match_cells(others, "").any(axis=0) if others else np.zeros(0, bool)
        return sorted({*self.schema.types, *np.array(others, int)[is_filled].tolist()})

    @cached_property
    def decimal_evidence(self) -> DecimalSeparatorEvidence:
        """What the options and the sampled rows show about the decimal separator."""
        # The text of a stored number says nothing about the text cells of its sheet.
        rows = self.schema.rows if self.body.separator else []
        cells = pl.Series(
            [row.cells[j] for row in rows for j in row.value_columns], dtype=pl.String
        )
        observed = converters.find_decimal_separators(cells.str.extract(QUANTITY))
        return DecimalSeparatorEvidence(self.options.decimal, observed, self.body.separator == ";")

    def holds_text(self, column: int) -> bool:
        """Return whether most of a column's filled cells are text."""
        if column in self.schema.types:
            return False
        cells = self.get_text(column)
        return 2 * cells.str.contains(rf"{VALUE_CELL}|^[-+.<(]?[0-9]").sum() < cells.count()

    def holds_times(self, column: int) -> bool:
        """Return whether most of a column's cells are written as dates or times."""
        return self.schema.types.get(column) == CellType.DATETIME

    def get_sample_cells(self, column: int) -> list[str]:
        """Return the text of a column's values in the sampled rows."""
        return [row.cells[column] for row in self.schema.rows if column in row.value_columns]

    def get_name(self, column: int) -> str:
        """Return a column's whole heading, or else ``column 3``."""
        return self.headings[column] or f"column {column + 1}"

    def get_units_cell(self, column: int) -> str:
        """Return a column's cell in the units row, which may be empty."""
        return normalise_name(self.units_row.get_cell(column)) if self.units_row else ""

    def get_heading(self, column: int) -> Heading:
        """Return a column's name, and its unit from the cells, the units row or the heading."""
        name, unit = split_heading(self.get_name(column))
        if self.holds_times(column) or column in self.body.duration_columns:
            return Heading(name, "s")
        unit = normalise_unit(self.get_units_cell(column)) or unit
        if self.schema.types.get(column) == CellType.QUANTITY:
            unit = self.parse_columns([column], {})[column].unit or unit
        return Heading(name, unit)

    def format_label(self, column: int, unit: str = "") -> str:
        """Return an axis label. `unit` is the unit of the parsed values, if they have one."""
        heading = self.get_name(column)
        unit = unit or normalise_unit(self.get_units_cell(column))
        if unit in ("", split_heading(heading).unit):
            return heading
        return f"{split_heading(heading).name if self.holds_times(column) else heading} ({unit})"

    def format_columns(self) -> str:
        """Return the columns' positions and headings, for a message."""
        columns = self.filled_columns
        listed = [f"{j + 1}: {self.get_name(j)[:100]!r}" for j in columns[:MAX_LISTED_COLUMNS]]
        return ", ".join(listed) + (", ..." if len(columns) > MAX_LISTED_COLUMNS else "")

    @cached_property
    def _columns_by_alias(self) -> dict[tuple[bool, int, str], list[int]]:
        """The columns by whether the alias is case-folded, its rank, and the alias."""
        columns: dict[tuple[bool, int, str], list[int]] = {}
        for column in range(self.column_count):
            for rank, alias in enumerate(get_heading_aliases(self.get_name(column))):
                columns.setdefault((False, rank, alias), []).append(column)
                columns.setdefault((True, rank, fold_name(alias)), []).append(column)
        return columns

    def get_column_by_name(self, name: str, *, any_case: bool = True) -> int | None:
        """Return the column with this heading, or else with this name, or else None.

        With `any_case`, both are then tried without regard to letter case.
        """
        queries = [(False, normalise_name(name)), (True, fold_name(name))][: 1 + any_case]
        keys = [
            (is_folded, rank, query) for is_folded, query in queries for rank in range(ALIAS_COUNT)
        ]
        columns: list[int] = next(filter(None, map(self._columns_by_alias.get, keys)), [])
        if len(columns) > 1:
            raise InputError(
                f"Columns {columns[0] + 1} and {columns[1] + 1} both match {name!r}. "
                "Give the whole heading, or choose by position."
            )
        return columns[0] if columns else None

    def get_column(self, argument: str) -> int | None:
        """Return the column for a name or a position from 1, or None.

        ``column 2`` is always a position, and digits between backticks are always a name.
        """
        if match := re.fullmatch("`(.+)`", argument):
            return self.get_column_by_name(match[1])
        named = self.get_column_by_name(argument)
        digits = argument.removeprefix("column ")
        if not (digits.isdecimal() and len(digits) < 9 and 1 <= int(digits) <= self.column_count):
            return named
        index = int(digits) - 1
        if digits == argument and named is not None and named != index:
            raise InputError(
                f"{digits} could be the column headed {digits!r}, or the one at position {digits}, "
                f"headed {self.get_name(index)!r}. Write 'column {named + 1}' for the first, or "
                f"'column {digits}' for the second."
            )
        return index if named is None else named

    def require_column(self, argument: str) -> int:
        """Like `get_column`, but raise InputError if there is no such column."""
        column = self.get_column(argument)
        if column is None:
            raise InputError(f"There is no column {argument!r}. ", *self.get_column_hint(argument))
        return column

    def get_column_hint(self, name: str) -> tuple[MessagePart, ...]:
        """Return message parts that list the columns, and say how to reach a missing `name`."""
        listed = f"The columns are {self.format_columns()}."
        rows = [
            row
            for grid in (self.other_rows, self.body)
            for row in grid.get_rows(range(min(len(grid), MAX_SEARCHED_ROWS)))
            if row.line != (self.header and self.header.line)
        ]
        for row in sorted(rows, key=lambda row: abs(row.line - int(self.lines[0]))):
            cells = row.cells[:MAX_SEARCHED_CELLS]
            if count_names([name], cells) and not SENTENCE.search(" ".join(cells)):
                return f"{listed} Line {row.line}", *self._get_row_hint(row, name)
        text = " ".join([*self.headings, *(row.text for row in rows[:MAX_LISTED_COLUMNS])])
        is_garbled = MOJIBAKE.search(text) or not (name.isascii() or text.isascii())
        if is_garbled and self.body.separator and self.options.encoding is None:
            return f"{listed} If the names are garbled, give the file's encoding, as in ", Option(
                "encoding", "cp1251"
            )
        first = self.schema.rows[0]
        unnamed = f" No names were found, and line {first.line} is {first.cells[:8]}."
        return (listed if any(self.headings) else f"{listed}{unnamed} Choose by position.",)

    def _get_row_hint(self, row: Row, name: str) -> tuple[MessagePart, ...]:
        """Return the advice for a `row` that holds `name` but isn't the header."""
        header_line = Option("header_line", row.line)
        if (
            row.line in self.lines
            and len(row.value_columns) > 1
            and count_names([name], row.cells[:2])
        ):
            return " starts with that name. If each row is a variable, add ", Option(
                "transpose", True
            )
        if row.line >= self.lines[0] or row.width >= self.schema.min_cell_count:
            return " has that name: add ", header_line
        problem = f", {row.cells[:8]}, has too few names for them."
        if row.width == 1 and self.body.separator == "," and self.column_count == 2:
            return f"{problem} If the commas are decimal marks, add ", Option("decimal", ",")
        return (
            f"{problem} Choose by position. Or, if the last columns lack a name, add ",
            header_line,
        )

    def get_text(self, column: int) -> pl.Series:
        """Return a column's cells as text, with null for empty ones."""
        return self.body.get_text([column])

    def format_cell(self, row: int, column: int) -> str:
        """Return a cell in quotes, for a message."""
        cell = self.body.select_rows(slice(row, row + 1)).get_text([column])[0]
        return repr(cell[:60]) if cell else "an empty cell"

    def format_location(self, row: int, column: int) -> str:
        """Return a cell's line and column, to start a message."""
        return f"On line {self.lines[row]}, column {self.get_name(column)[:100]!r}"

    def parse_columns(
        self, columns: Sequence[int], clocks: Mapping[int, TimeOrigin]
    ) -> dict[int, ParsedColumn]:
        """Return the values of `columns`. One in `clocks` is counted from that origin."""
        # A date format may match plain numbers, such as 20240131.
        plain = [j for j in columns if j not in clocks and not self.options.time_format]
        parsed = self._parse_plain_columns(plain)
        parsed = {j: parsed.get(j) or self._parse_column(j, clocks.get(j)) for j in columns}
        durations = self.body.duration_columns & parsed.keys()
        return parsed | {j: replace(parsed[j], unit="s") for j in durations}

    def _parse_plain_columns(self, columns: list[int]) -> dict[int, ParsedColumn]:
        """Parse at once those of `columns` that hold only unambiguous floats."""
        stored = {j: self.body.numbers[j] for j in columns if j in self.body.numbers}
        numbers = {j: values for j, values in stored.items() if not np.isnan(values).any()}
        if unparsed := [j for j in columns if j not in stored]:
            cells = self.body.get_text(unparsed)
            values = converters.cast_floats(cells, self.decimal_evidence.certain)
            is_plain = self.body.reshape_cells(values.is_null() == cells.is_null()).all(axis=0)
            matrix = self.body.reshape_cells(values)
            numbers |= {unparsed[k]: matrix[:, k] for k in np.flatnonzero(is_plain)}
        return {j: ParsedColumn(values) for j, values in numbers.items()}

    def _parse_column(self, column: int, clock: TimeOrigin | None) -> ParsedColumn:
        """Parse a column as the type of most of its cells. The other cells are NaN."""
        context = datetimes.TimeContext(
            heading=f"{self.headings[column]} {self.get_units_cell(column)}".lower(),
            options=self.options,
            clock=clock,
            is_duration=column in self.body.duration_columns,
            has_date_column=any(re.fullmatch(DATE, cell) for cell in self.schema.rows[0].cells),
        )
        text = self.get_text(column)
        cells = datetimes.convert_dates(text, context)
        # A stored number is used as it is, unless it has just been converted to a date.
        stored = np.where(cells.eq_missing(text), self.body.numbers.get(column, np.nan), np.nan)
        try:
            parsed = converters.parse_quantities(cells, stored, self.decimal_evidence)
            if clock is None and 2 * parsed.count_values() >= text.count():
                return parsed
            times = datetimes.parse_times(cells, context)
        except converters.AmbiguousCellError as error:
            row = error.row % len(cells)  # a column's errors are parsed after its values
            location = f"{self.format_location(row, column)}: {self.format_cell(row, column)} "
            raise InputError(location, *error.parts) from None
        booleans = cells.str.to_lowercase().replace_strict({"true": 1, "false": 0}, default=None)
        readings = [parsed, ParsedColumn(booleans.cast(pl.Float64).to_numpy()), times]
        return times if clock else max(readings, key=ParsedColumn.count_values)
