"""Match a model's inputs to the columns of another table, and compare their units."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pmlfit._headings import get_heading_aliases, split_heading
from pmlfit._typing import TimeOrigin
from pmlfit.errors import InputError, Option
from pmlfit.formula.parser import Formula
from pmlfit.tables import RowFilter, Table
from pmlfit.tables.expressions import (
    DEGREE_UNIT,
    ROW_INDEX,
    ROW_INDEX_NAME,
    ColumnExpression,
    check_distinct_columns,
    get_column_indices,
)
from pmlfit.validation.dataframes import ColumnNames

DURATION_UNIT = "h:mm:ss"  # seconds that were written as times, so that 01:30:00 is no instant
# Substitutions that give the common spellings of one unit the same key.
UNIT_SYNONYMS = {
    rf"^(?i:{DEGREE_UNIT})$": "°",
    r"^(?i:deg ?c|celsius)$": "°C",
    rf"^(?i:secs?|seconds?|{DURATION_UNIT})$": "s",
    r"(?i:ohms?)$": "Ω",
    r"^u(?=[a-zA-ZΩ]$)": "μ",
    r"\bM(?=[^\W\d])": "mega",  # so that MV and mV still differ in lower case
    r"[\s^*·⋅]": "",
    "−": "-",
}


@dataclass(frozen=True)
class InputSchema:
    """The inputs of a model, as its training table defined them.

    Attributes
    ----------
    names : tuple of str
        Each input's heading or formula.
    units : mapping of str to str
        The unit, possibly empty, of each heading in `names` and each name in a formula. A model
        of format version 2 has no entries.
    clocks : mapping of str to TimeOrigin
        By heading, the origin of each column of dates or times.
    """

    names: ColumnNames
    units: Mapping[str, str]
    clocks: Mapping[str, TimeOrigin]

    @classmethod
    def from_expressions(cls, rows: RowFilter, expressions: Sequence[ColumnExpression]) -> Self:
        """Return the schema of `expressions`, whose columns `rows` has parsed."""
        units = {
            name: _get_saved_unit(rows, column)
            for expression in expressions
            for name, column in expression.indices.items()
        }
        return cls(tuple(expression.name for expression in expressions), units, rows.clocks)

    def match_columns(self, table: Table) -> list[ColumnExpression]:
        """Return the expression in `table` for each input.

        Raises
        ------
        InputError
            If a column is missing, or its unit differs from the model's.
        """
        expressions = self._match_headerless_list(table)
        if expressions is None:
            expressions = [self._match_input(table, name) for name in self.names]
            check_distinct_columns(table, expressions)
        self.check_units(table, expressions)
        return expressions

    def check_units(self, table: Table, expressions: Sequence[ColumnExpression]) -> None:
        """Raise InputError if `table` and the model give a column of `expressions` two units."""
        for expression in expressions:
            for name, column in expression.indices.items():
                if column != ROW_INDEX:
                    self._check_unit(table, name, column)

    def build_row_filter(
        self,
        table: Table,
        expressions: Sequence[ColumnExpression],
        other_columns: Sequence[int] = (),
    ) -> RowFilter:
        """Parse the columns of `expressions` and `other_columns`, with the model's time origins."""
        columns = [*get_column_indices(expressions), *other_columns]
        clocks: dict[int, TimeOrigin] = {}
        for heading, clock in self.clocks.items():
            aliases = {alias.casefold() for alias in get_heading_aliases(heading)}
            matches = [
                column
                for expression in expressions
                for name, column in expression.indices.items()
                if name.casefold() in aliases
            ]
            if not matches and (column := table.get_column(heading)) is not None:
                matches = [column]  # a column of the condition, or one given by position
            clocks |= {j: clock for j in matches if j in columns}
        durations = table.body.duration_columns | {
            column
            for expression in expressions
            for name, column in expression.indices.items()
            if self.units.get(name) == DURATION_UNIT and table.holds_times(column)
        }
        if durations:
            table = replace(table, body=replace(table.body, duration_columns=durations))
        rows = RowFilter(table, columns, clocks)
        for column, parsed in rows.columns.items():
            if column in clocks:
                expected = f"a date or time like {clocks[column].origin}"
                rows.require_cells(column, np.isfinite(parsed.numbers), expected)
            elif parsed.clock:
                raise InputError(
                    f"Column {table.get_name(column)!r} holds dates or times, but the model is "
                    "for plain numbers. Write those instead, or for durations in seconds add ",
                    Option("time_format", "[%H]:%M:%S"),
                    ".",
                )
        return rows

    def _parse_formula(self, name: str) -> Formula | None:
        """Return the formula that an input is, or None if it is a heading."""
        # Version 2 doesn't record which, but `gamma (deg)` is spaced like a heading.
        is_heading = name in self.units if self.units else re.fullmatch(r"\w+ \(\w+\)", name)
        return None if is_heading and name != ROW_INDEX_NAME else _try_parse_formula(name)

    def _match_headerless_list(self, table: Table) -> list[ColumnExpression] | None:
        """Take a single column without a header for the model's only column, if it has one."""
        if any(table.headings) or len(table.filled_columns) != 1:
            return None
        expressions = []
        for name in self.names:
            formula = self._parse_formula(name)
            if formula and not self.units and len(formula.names) > 1:
                formula = None  # version 2 with a heading such as t/s
            indices = {
                variable: ROW_INDEX if variable == ROW_INDEX_NAME else table.filled_columns[0]
                for variable in (formula.names if formula else [name])
            }
            expressions.append(ColumnExpression(name, indices, formula))
        variables = {variable for expression in expressions for variable in expression.indices}
        # The L of a formula and the heading `L (m)` are the same column.
        short_names = {heading.name for heading in map(split_heading, variables) if heading.unit}
        return expressions if len(variables - short_names - {ROW_INDEX_NAME}) <= 1 else None

    def _match_input(self, table: Table, name: str) -> ColumnExpression:
        """Match by heading, or else as a formula, or else by the name without its unit."""
        if (column := table.get_column_by_name(name)) is not None:
            return ColumnExpression(name, {name: column})
        # A heading such as T^2 can be computed from T. One with a unit, such as t/s, is no formula.
        has_unit = name in self.units and split_heading(name).unit
        formula = None if has_unit else _try_parse_formula(name)
        if formula is not None:
            try:
                return ColumnExpression.from_formula(table, formula)
            except InputError:
                if self.units and name not in self.units:
                    raise
        column = table.get_column_by_name(split_heading(name).name, any_case=False)
        if column is not None and table.get_heading(column).unit:
            return ColumnExpression(name, {name: column})
        raise InputError(
            f"The model needs a column named {name!r}. Put that name in the file's header. ",
            *table.get_column_hint(name),
        )

    def _check_unit(self, table: Table, name: str, column: int) -> None:
        actual = table.get_heading(column)
        expected_unit = self.units.get(name, "")
        saved = split_heading(name)
        is_same_name = saved.name.casefold() == actual.name.casefold()
        if not expected_unit and is_same_name and name != table.get_name(column):
            expected_unit = saved.unit
        if (
            expected_unit
            and actual.unit
            and _get_unit_key(expected_unit) != _get_unit_key(actual.unit)
        ):
            raise InputError(
                f"Column {table.get_name(column)!r} is in {actual.unit}, but the model needs "
                f"{saved.name} in {expected_unit}. Convert the column, or if the units are the "
                f"same, write {expected_unit} in this file too."
            )


def _get_saved_unit(rows: RowFilter, column: int) -> str:
    """Return the unit of a used column. An instant has an origin instead."""
    table = rows.table
    if column == ROW_INDEX or rows.columns[column].clock:
        return ""
    is_duration = table.holds_times(column) or column in table.body.duration_columns
    return DURATION_UNIT if is_duration else table.get_heading(column).unit


def _try_parse_formula(text: str) -> Formula | None:
    with suppress(InputError):
        if (formula := Formula(text)).names:
            return formula
    return None


def _get_unit_key(unit: str) -> str:
    """Return a key that is equal for two spellings of a unit."""
    key = unicodedata.normalize("NFKC", unit.replace("º", "°").replace("˚", "°"))
    for pattern, replacement in UNIT_SYNONYMS.items():
        key = re.sub(pattern, replacement, key)
    return key.casefold()
