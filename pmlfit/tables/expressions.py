"""Column expressions: a column of a table, or a formula of its columns.

Every array here has one entry for each row of the table's body, like those of a `RowFilter`.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pmlfit._headings import split_heading
from pmlfit._typing import Array
from pmlfit.errors import InputError, MessagePart, Option
from pmlfit.formula.autodiff import differentiate
from pmlfit.formula.expression import CompiledExpression, Expression, sort_topologically
from pmlfit.formula.parser import NAME, OWN_VALUE, Formula
from pmlfit.tables import RowFilter, Table

type ColumnValues = Mapping[int, Array]  # by column index

ROW_INDEX_NAME = "row_index"
ROW_INDEX = -1  # the column index that stands for `row_index`
OUTSIDE_CONDITION = "Rows outside --where"  # a key of `RowFilter.left_out`
QUOTED_TEXT = r"`[^`]*`|'[^']*'|\"[^\"]*\""  # a name in backticks, or a string literal
MAX_QUOTED_LENGTH = 100  # of user input that a message repeats

TRIGONOMETRIC_FUNCTIONS = ("sin", "cos", "tan")
DEGREE_UNIT = r"[°º˚度]|deg\.?|degs|degrees?|degrés?|grad|gradi|grados|graus|graden|град\.?"
# A pattern for each unit of angle, and the formula that converts it to radians.
ANGLE_CONVERSIONS = {
    DEGREE_UNIT: "radians({})",
    r"arc ?min(?:ute)?s?|′": "radians({}/60)",
    r"arc ?sec(?:ond)?s?|″": "radians({}/3600)",
    r"mrad": "({}/1000)",
}
# An angle's factor in a physical law (2, 1/2, 3/4) is a multiple of 1/60. No conversion's is.
ANGLE_FACTOR_DENOMINATOR = 60
GENERIC_PARAMETER_VALUE = math.e  # transcendental, so that no factor containing it is rational


@dataclass(frozen=True, eq=False)
class ColumnExpression:
    """A column, or a formula of columns.

    Attributes
    ----------
    name : str
        The column's heading, or the formula's text.
    indices : dict of str to int
        The column index of each name that the expression uses.
    formula : Formula or None
        None for a single column.
    """

    name: str
    indices: dict[str, int]
    formula: Formula | None = None

    @classmethod
    def from_column(cls, table: Table, column: int) -> Self:
        """Return the expression for the column with this index, which may be ROW_INDEX."""
        if column == ROW_INDEX:
            return cls(ROW_INDEX_NAME, {ROW_INDEX_NAME: ROW_INDEX}, Formula(ROW_INDEX_NAME))
        return cls(table.get_name(column), {table.get_name(column): column})

    @classmethod
    def from_formula(cls, table: Table, formula: Formula) -> Self:
        """Return the expression for `formula`, each of whose names must be a column."""
        check_slash_units(table, formula)
        indices = {}
        for name in get_variable_names(formula):
            if (column := find_column(table, name)) is None:
                raise InputError(
                    f"There is no column {name!r}, which {formula.text!r} needs. ",
                    *table.get_column_hint(name),
                )
            indices[name] = column
        return cls(formula.text, indices, formula)

    @classmethod
    def parse(cls, table: Table, text: str) -> Self:
        """Return the expression for a heading, a position or a formula, in that precedence."""
        is_single_name = re.fullmatch(rf"{NAME}|[\d.]+|`[^`]*`", text) and text != ROW_INDEX_NAME
        if is_single_name or table.get_column(text) is not None:
            return cls.from_column(table, table.require_column(text))
        try:
            formula = parse_formula(text)
        except InputError as error:
            raise InputError(
                f"There is no column {text[:MAX_QUOTED_LENGTH]!r}. ",
                *table.get_column_hint(text),
                " ",
                *error.parts,
            ) from None
        if not formula.names:
            raise InputError(f"{text!r} uses no column. ", *table.get_column_hint(text))
        return cls.from_formula(table, formula)

    @property
    def columns(self) -> list[int]:
        """The indices of the table's columns that it reads."""
        return [column for column in dict.fromkeys(self.indices.values()) if column != ROW_INDEX]

    def get_inputs(self, rows: RowFilter) -> dict[int, Array]:
        """Return the values of the columns that it reads, with NaN for an invalid cell."""
        return {column: get_column_values(rows, column) for column in self.indices.values()}

    def compute_values(
        self, inputs: ColumnValues, row_count: int, own_value: Array | None = None
    ) -> Array:
        """Return its values, unchecked. A percentage in it is a fraction of `own_value`."""
        if self.formula is None:
            return inputs[self.columns[0]]
        variables = {name: inputs[column] for name, column in self.indices.items()}
        if own_value is not None:
            variables[OWN_VALUE] = own_value
        values: Array = self.formula.evaluate(variables, row_count)[0]
        return values

    def compute_gradient(
        self, inputs: ColumnValues, row_count: int, columns: Collection[int]
    ) -> dict[int, Array]:
        """Return its derivative by each of `columns` that it reads."""
        names = [name for name, column in self.indices.items() if column in columns]
        if self.formula is None:
            return {self.indices[name]: np.ones(row_count) for name in names}
        variables = {name: inputs[column] for name, column in self.indices.items()}
        derivatives = self.formula.evaluate(variables, row_count, names)[1:]
        gradient: dict[int, Array] = {}
        for name, derivative in zip(names, derivatives, strict=True):
            column = self.indices[name]  # `T` and `T (s)` can name the same column
            gradient[column] = gradient.get(column, 0) + derivative
        return gradient

    def evaluate(self, rows: RowFilter, own_value: Array | None = None) -> Array:
        """Return its values, and reject each row in `rows.keep` whose value is not finite."""
        rows.check_columns(self.columns)
        values = self.compute_values(self.get_inputs(rows), len(rows.keep), own_value)
        if self.formula is not None:
            check_angle_units(rows, self.formula, self.indices)
            require_values(rows, self.name, values, np.isfinite(values), "a finite number")
        return values

    def format_label(self, rows: RowFilter) -> str:
        """Return an axis label: a column with its unit, or a formula with its columns' units."""
        if self.formula is None:
            return rows.format_label(self.columns[0])
        units = {name: get_unit(rows, column) for name, column in self.indices.items()}
        listed = ", ".join(f"{name} in {unit}" for name, unit in units.items() if unit)
        return f"{self.name}  ({listed})" if listed else self.name


class RowPredicate:
    """A condition that selects rows, such as ``x < 12 and kind == 'a'``.

    Include its `numeric_columns` in the `RowFilter`, and call `filter_rows` before other checks.

    Parameters
    ----------
    table : Table
    text : str or None
        The condition. None selects every row.
    """

    def __init__(self, table: Table, text: str | None) -> None:
        self.expression: ColumnExpression | None = None
        self.columns: list[int] = []
        self.numeric_columns: list[int] = []  # those not compared with a string literal
        if text is not None:
            formula = parse_formula(text, texts=True)
            self.expression = ColumnExpression.from_formula(table, formula)
            self.columns = self.expression.columns
            self.numeric_columns = [
                column
                for name, column in self.expression.indices.items()
                if name not in formula.labels and column != ROW_INDEX
            ]

    def filter_rows(self, rows: RowFilter) -> None:
        """Exclude the rows where the condition is false, under the key OUTSIDE_CONDITION."""
        if self.expression is None or (formula := self.expression.formula) is None:
            return
        indices = self.expression.indices
        if re.search(r"\d{4}-\d\d-\d\d", formula.text) and not formula.texts:
            raise InputError(
                Option("where"), " can't compare dates. Give the time since the first row."
            )
        rows.check_columns(self.numeric_columns)
        check_angle_units(rows, formula, indices)
        is_true = formula.evaluate(self._get_variables(rows, formula, indices), len(rows.keep))[0]
        option = Option("where", formula.text)
        if np.any((is_true != 0) & (is_true != 1) & rows.keep):
            raise InputError(option, " must be true or false, as 'x < 12' is.")
        if not is_true[rows.keep].any():
            raise InputError(option, " is false in every row. Change the condition.")
        rows.exclude_rows(is_true == 0, OUTSIDE_CONDITION)

    @staticmethod
    def _get_variables(
        rows: RowFilter, formula: Formula, indices: Mapping[str, int]
    ) -> dict[str, Array]:
        """Return the formula's inputs, with string literals and text cells as category codes."""
        codes = {literal: float(code) for code, literal in enumerate(formula.texts)}
        variables = {name: np.broadcast_to(code, len(rows.keep)) for name, code in codes.items()}
        unquoted_codes = {literal[1:-1]: code for literal, code in codes.items()}
        for name, column in indices.items():
            if name in formula.labels and column != ROW_INDEX:
                cells = rows.table.get_text(column).fill_null("").str.strip_chars()
                variables[name] = cells.replace_strict(unquoted_codes, default=-1.0).to_numpy()
            else:
                variables[name] = get_column_values(rows, column)
        return variables


def parse_formula(text: str, *, percentages: bool = False, texts: bool = False) -> Formula:
    """Parse a formula of columns, in which ``T+-0.1`` would be misread as a subtraction."""
    if re.search(r"\+/?[-−]|±", re.sub(QUOTED_TEXT, "", text)):
        raise InputError(
            f"{text[:MAX_QUOTED_LENGTH]!r} has a value with an error, which a formula of columns "
            "can't use. For the error of a column, add ",
            Option("error", "COL=ERROR"),
            ". For a subtraction, write - without the +.",
        )
    return Formula(text, percentages=percentages, texts=texts)


def get_variable_names(formula: Formula) -> list[str]:
    """Return the names in `formula`, without its string literals and percentages."""
    return [name for name in formula.names if name != OWN_VALUE and name not in formula.texts]


def find_column(table: Table, name: str, *, any_case: bool = True) -> int | None:
    """Return the column index for a name in a formula: a heading, `column 2` or `row_index`."""
    if re.fullmatch(r"column \d+", name):
        return table.get_column(name)
    column = table.get_column_by_name(name, any_case=any_case)
    return ROW_INDEX if column is None and name == ROW_INDEX_NAME else column


def get_column_values(rows: RowFilter, column: int) -> Array:
    """Return a column's values. ROW_INDEX counts the data rows, excluded ones too, from 0."""
    if column == ROW_INDEX:
        return np.cumsum(rows.data, dtype=np.float64) - 1
    return rows.columns[column].numbers


def get_unit(rows: RowFilter, column: int) -> str:
    """Return a column's unit, or an empty string. That of a date or time includes its origin."""
    if column not in rows.columns:
        return ""
    if clock := rows.columns[column].clock:
        return f"{clock.unit} from {clock.origin}"
    return rows.table.get_heading(column).unit


def get_column_indices(expressions: Iterable[ColumnExpression]) -> list[int]:
    """Return the indices of the columns that `expressions` read, without duplicates."""
    return list(dict.fromkeys(j for expression in expressions for j in expression.columns))


def evaluate_matrix(rows: RowFilter, expressions: Sequence[ColumnExpression]) -> Array:
    """Return the checked values of `expressions`, with shape [rows, expressions]."""
    rows.check_columns(get_column_indices(expressions))
    matrix = np.empty((len(rows.keep), len(expressions)), order="F")
    for index, expression in enumerate(expressions):
        matrix[:, index] = expression.evaluate(rows)
    return matrix


def require_values(
    rows: RowFilter, name: str, values: Array, is_valid: Array, expected: str
) -> None:
    """Reject each row in `rows.keep` where the computed `values` are not `is_valid`."""

    def describe_row(row: int) -> list[MessagePart]:
        return [
            f"On line {rows.table.lines[row]}, {name} is {values[row]:g}, but must be {expected}. "
            "Correct that, or choose the rows with ",
            Option("where"),
        ]

    rows.reject_rows(~is_valid, describe_row)


def check_distinct_columns(table: Table, expressions: Iterable[ColumnExpression]) -> None:
    """Raise InputError if two of `expressions` are the same single column."""
    seen = set()
    for column in (each.columns[0] for each in expressions if each.formula is None):
        if column in seen:
            raise InputError(
                f"Column {table.get_name(column)!r} is chosen twice. Give it one role."
            )
        seen.add(column)


def check_slash_units(table: Table, formula: Formula, *, has_parameters: bool = False) -> None:
    """Raise InputError if `formula` contains a heading such as ``t/s``, which parses as a ratio.

    Parameters
    ----------
    table : Table
    formula : Formula
    has_parameters : bool
        If True, a name that is not a column is a parameter, and dividing by it is valid.
    """
    unquoted_text = re.sub(QUOTED_TEXT, "`", formula.text)
    for name, divisor in re.findall(rf"(?<!\w)({NAME}) ?/ ?(?=({NAME}))", unquoted_text):
        column = find_column(table, name, any_case=not has_parameters)
        if column is None or column == ROW_INDEX:
            continue
        heading = table.get_name(column)
        unit_suffix = heading.removeprefix(split_heading(heading).name)
        if not re.match(rf"\s*/\s*{divisor}(?!\w)", unit_suffix):
            continue
        divisor_column = find_column(table, divisor, any_case=not has_parameters)
        if divisor_column is None and has_parameters:
            continue
        message = (
            f"In {formula.text!r}, {name}/{divisor} is a division, but {heading!r} is also a "
            f"heading. For that column, write {name} without its unit."
        )
        if divisor_column is not None:
            message += f" To divide by column {divisor}, write {name}/({divisor})."
        raise InputError(message)


def check_angle_units(rows: RowFilter, formula: Formula, indices: Mapping[str, int]) -> None:
    """Raise InputError if sin, cos or tan in `formula` takes an angle that is not in radians.

    Parameters
    ----------
    rows : RowFilter
    formula : Formula
    indices : mapping of str to int
        The column index of each name in `formula` that is not a parameter.
    """
    for node in sort_topologically(formula.expression):
        if node.kind not in TRIGONOMETRIC_FUNCTIONS:
            continue
        argument = node.arguments[0]
        for name in sorted(argument.names & indices.keys()):
            conversion = get_angle_conversion(rows, indices[name])
            if conversion and is_unconverted(argument, name, indices):
                variable = name if name.isidentifier() else f"`{name}`"
                raise InputError(
                    f"In {formula.text!r}, {node.kind} takes radians, which is not the unit of "
                    f"column {rows.format_label(indices[name])!r}. Write "
                    f"{conversion.format(variable)} in place of {variable}."
                )


def get_angle_conversion(rows: RowFilter, column: int) -> str | None:
    """Return the template that converts a column to radians, or None if it needs none."""
    if column not in rows.columns:
        return None
    # A heading such as theta_deg has its unit as a suffix.
    unit = get_unit(rows, column) or re.split(r"[_ ]|(?=°)", rows.table.get_name(column))[-1]
    for pattern, conversion in ANGLE_CONVERSIONS.items():
        if re.fullmatch(pattern, unit, re.IGNORECASE):
            return conversion
    return None


def is_unconverted(expression: Expression, name: str, variables: Collection[str]) -> bool:
    """Return whether `expression` changes with `name` by a simple fraction, and so keeps its unit.

    A name that is not in `variables` is a free parameter, which can absorb a conversion factor.
    """
    names = sorted(expression.names)
    point = [np.float64(1 if each in variables else GENERIC_PARAMETER_VALUE) for each in names]
    with np.errstate(all="ignore"):
        (slope,) = CompiledExpression(differentiate(expression, [name]), names)(*point)
    multiple = abs(float(slope)) * ANGLE_FACTOR_DENOMINATOR
    return 0 < multiple < math.inf and math.isclose(multiple, round(multiple))
