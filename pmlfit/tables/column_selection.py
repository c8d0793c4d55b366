"""Resolve the x, y and error expressions of a fit, with defaults for those not specified."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pmlfit._headings import split_heading
from pmlfit.errors import InputError, MessagePart, Option
from pmlfit.formula.parser import Formula
from pmlfit.tables import RowFilter, Table, choose_features
from pmlfit.tables.expressions import (
    ROW_INDEX_NAME,
    ColumnExpression,
    RowPredicate,
    check_angle_units,
    check_distinct_columns,
    check_slash_units,
    find_column,
    get_column_indices,
    is_unconverted,
    parse_formula,
)
from pmlfit.validation.dataframes import make_default_names

RESERVED_PARAMETER_NAMES = ("sigma", "σ")  # a peak's width, even beside a column of that name


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    """The user's choice of columns. Each string is a heading, a position or a formula.

    Attributes
    ----------
    x, y, sigma, sigma_x
        The variables and their errors. A missing x or y is chosen from the remaining columns.
    sigma_value : float or None
        One error for every y.
    errors : sequence of (str, str)
        Pairs of a column (or the formula of x or y) and its error.
    where : str or None
        The condition that selects the rows.
    model : str or None
        The model's formula. Those of its names that are headings are the default x.
    parameters : collection of str
        Names in `model` that are parameters, even if a column has the name.
    fixed : mapping of str to float
        The values of the fixed parameters.
    counts : bool
        Whether y holds Poisson counts.
    is_average : bool
        Whether the model is a constant, which needs no x.
    """

    x: Sequence[str] = ()
    y: str | None = None
    sigma: str | None = None
    sigma_x: str | None = None
    sigma_value: float | None = None
    errors: Sequence[tuple[str, str]] = ()
    where: str | None = None
    model: str | None = None
    parameters: Collection[str] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)
    counts: bool = False
    is_average: bool = False


@dataclass(frozen=True, eq=False)
class ErrorAssignment:
    """The `error` of a `target`, which is a column of x or y, or the whole formula of either."""

    target: ColumnExpression
    error: ColumnExpression


@dataclass(frozen=True, eq=False)
class FitColumns:
    """The expressions of a fit, resolved against a table."""

    x: list[ColumnExpression]
    y: ColumnExpression
    errors: list[ErrorAssignment]
    where: RowPredicate
    variables: list[str]  # the model's name for each of x
    exclusion_reasons: dict[int, str]  # by column index, why a column is not a default x

    @property
    def numeric_columns(self) -> list[int]:
        """The indices of the columns that are parsed as numbers."""
        errors = [assignment.error for assignment in self.errors]
        return get_column_indices([*self.x, self.y, *errors]) + self.where.numeric_columns

    def find_cell_errors(self, rows: RowFilter) -> list[int]:
        """Return the columns of x and y whose errors come from cells such as 3.1 ± 0.1."""
        targets = [assignment.target for assignment in self.errors]
        target_names = {target.name for target in targets}
        axes = [self.y, *self.x] if len(self.x) == 1 else [self.y]
        overridden = get_column_indices(target for target in targets if target.formula is None)
        return [
            column
            for column in get_column_indices(axis for axis in axes if axis.name not in target_names)
            if column not in overridden and rows.columns[column].errors is not None
        ]

    def get_roles(self, rows: RowFilter) -> dict[str, list[int]]:
        """Return the indices of the columns used as x, y, sigma, sigma_x and where."""
        roles = {"x": get_column_indices(self.x), "y": self.y.columns}
        for role, axis in (("sigma", set(roles["y"])), ("sigma_x", set(roles["x"]))):
            errors = [item.error for item in self.errors if axis.intersection(item.target.columns)]
            cell_columns = [column for column in self.find_cell_errors(rows) if column in axis]
            roles[role] = get_column_indices(errors) + cell_columns
        return roles | {"where": self.where.columns}


class AmbiguousColumnsError(InputError):
    """The columns of x and y have no default. `suggestion` holds the options of a valid choice."""

    suggestion: Sequence[MessagePart] = ()


def select_fit_columns(table: Table, request: FitRequest) -> FitColumns:
    """Resolve `request` against `table`.

    Parameters
    ----------
    table : Table
    request : FitRequest

    Returns
    -------
    FitColumns

    Raises
    ------
    InputError
        If a name is not a column, or the choice is ambiguous.
    """
    x = [ColumnExpression.parse(table, text) for text in request.x]
    y, sigma, sigma_x = (
        None if text is None else ColumnExpression.parse(table, text)
        for text in (request.y, request.sigma, request.sigma_x)
    )
    where = RowPredicate(table, request.where)
    errors = [_parse_error(table, text) for _, text in request.errors]
    # A column that has an error is a variable, even if the error's formula reads it.
    targets = {table.get_column(target) for target, _ in request.errors}
    reserved = set(get_column_indices([*errors, *filter(None, [sigma, sigma_x])])) - targets

    y = y or _find_column_by_name(table, "y", reserved | set(get_column_indices(x)))
    model = None
    if request.model is not None:
        # In a model, the name of y or of an error is a parameter.
        excluded = reserved | set(y.columns if y and len(y.columns) == 1 else [])
        headings = [heading for j, heading in enumerate(table.headings) if j not in excluded]
        model = Formula(request.model, column_names=headings)
        check_slash_units(table, model, has_parameters=True)
        x = x or _find_model_columns(table, model, request.parameters, excluded)
    exclusion_reasons: dict[int, str] = {}
    if not (request.x and request.y):
        x, y, default_sigma, exclusion_reasons = _choose_defaults(
            table, request, x, y, reserved | set(where.columns)
        )
        if not (sigma or request.sigma_value is not None or request.errors or request.counts):
            sigma = default_sigma
    assert y is not None
    variables = [] if model is None else _name_variables(table, model, x)
    check_distinct_columns(table, filter(None, [*x, y, sigma]))

    assignments = [
        ErrorAssignment(_resolve_target(table, target, x, y), error)
        for (target, _), error in zip(request.errors, errors, strict=True)
    ]
    if request.sigma_value is not None:
        sigma = ColumnExpression.from_formula(table, Formula(repr(request.sigma_value)))
    if sigma is not None:
        assignments.append(_assign_sigma("y", y, sigma))
    if sigma_x is not None:
        if len(x) != 1:
            raise InputError(f"Errors on x need one x column, but there are {len(x)}.")
        assignments.append(_assign_sigma("x", x[0], sigma_x))
    return FitColumns(x, y, assignments, where, variables, exclusion_reasons)


def check_model_angles(rows: RowFilter, request: FitRequest, columns: FitColumns) -> None:
    """Raise InputError if the model applies sin, cos or tan to an x that is not in radians."""
    if request.model is None:
        return
    indices = {
        variable: column
        for variable, x in zip(columns.variables, columns.x, strict=True)
        for name, column in x.indices.items()
        if x.formula is None or is_unconverted(x.formula.expression, name, x.indices)
    }
    model = Formula(request.model, request.fixed, column_names=columns.variables)
    check_angle_units(rows, model, indices)


def _find_column_by_name(table: Table, name: str, reserved: set[int]) -> ColumnExpression | None:
    column = table.get_column_by_name(name)
    if column is None or column in reserved:
        return None
    return ColumnExpression.from_column(table, column)


def _parse_error(table: Table, text: str) -> ColumnExpression:
    """Parse an error, in which 3 is the number and not the third column."""
    column = table.get_column_by_name(text) if text.isdecimal() else table.get_column(text)
    if column is not None:
        return ColumnExpression.from_column(table, column)
    return ColumnExpression.from_formula(table, parse_formula(text, percentages=True))


def _resolve_target(
    table: Table, text: str, x: list[ColumnExpression], y: ColumnExpression
) -> ColumnExpression:
    """Return what an error is assigned to: a column of x or y, or the formula of either."""
    if table.get_column(text) is None:
        for expression in [y, *x]:
            if "".join(text.split()) == "".join(expression.name.split()):
                return expression
        if text == "y" or (text == "x" and len(x) == 1):
            return y if text == "y" else x[0]
    column = table.require_column(text)
    if column not in get_column_indices([*x, y]):
        raise InputError(
            Option("error"), f" {text} is for a column that isn't in x or y. Leave it out."
        )
    return ColumnExpression.from_column(table, column)


def _assign_sigma(axis: str, target: ColumnExpression, sigma: ColumnExpression) -> ErrorAssignment:
    """Assign `sigma` to an axis. For a formula, it could also be the error on a column in it."""
    if target.formula is None or target.name == ROW_INDEX_NAME:
        return ErrorAssignment(target, sigma)
    name = next(iter(target.indices))
    raise InputError(
        f"{axis} is a formula, so {sigma.name} could be the error on {name} or on {target.name}. "
        "In place of the sigma, say which:\n  ",
        Option("error", f"{name}={sigma.name}"),
        f"   for an error on {name}, propagated through the formula\n  ",
        Option("error", f"{target.name}={sigma.name}"),
        f"   for an error on {target.name} itself",
    )


def _find_model_columns(
    table: Table, model: Formula, parameters: Collection[str], excluded: set[int]
) -> list[ColumnExpression]:
    """Return the columns that `model` names, other than `parameters` and `excluded` indices."""
    names = [name for name in model.names if name not in (*parameters, *RESERVED_PARAMETER_NAMES)]
    columns = dict.fromkeys(find_column(table, name, any_case=False) for name in names)
    return [
        ColumnExpression.from_column(table, column)
        for column in columns
        if column is not None and column not in excluded
    ]


def _name_variables(table: Table, model: Formula, x: list[ColumnExpression]) -> list[str]:
    """Return the model's name for each x: the column's name, or else x or t, or x1, x2, ..."""
    variables = []
    for expression, default in zip(x, make_default_names(len(x)), strict=True):
        column_names = [
            name
            for name in model.names
            if find_column(table, name, any_case=False) in expression.indices.values()
        ]
        if column_names and expression.formula and expression.name != ROW_INDEX_NAME:
            raise InputError(
                "With ", Option("x", expression.name), f", call that {default} in the model."
            )
        if len(column_names) > 1:
            first, second = column_names[:2]
            raise InputError(f"The model has both {first} and {second} for one column. Use one.")
        candidates = [*column_names, default, *(["t"] if len(x) == 1 else [])]
        variable = next((name for name in candidates if name in model.names), None)
        if variable is None:
            name = split_heading(expression.name).name
            alternative = "" if expression.formula else f", or `{name}`"
            raise InputError(
                f"The model {model.text!r} doesn't use {expression.name!r}. Call that {default} in "
                f"it{alternative}. Names are case-sensitive."
            )
        variables.append(variable)
    return variables


def _choose_defaults(
    table: Table,
    request: FitRequest,
    x: list[ColumnExpression],
    y: ColumnExpression | None,
    reserved: set[int],
) -> tuple[list[ColumnExpression], ColumnExpression, ColumnExpression | None, dict[int, str]]:
    """Return x, y, the column headed sigma, and the reasons for excluding other columns."""
    if not (x or request.is_average or request.y):
        x = list(filter(None, [_find_column_by_name(table, "x", set())]))
    needs_x = not x and not request.is_average
    missing_count = needs_x + (y is None)
    takes_all_features = needs_x and request.y is not None
    chosen = set(get_column_indices([*x, y] if y else x))
    selection = choose_features(table, chosen | reserved, reject_ambiguous=takes_all_features)
    if len(selection.columns) < missing_count:  # a column of the condition or an error may serve
        selection = choose_features(table, chosen, reject_ambiguous=takes_all_features)
    candidates = [ColumnExpression.from_column(table, j) for j in selection.columns]
    sigma = None
    if selection.sigma is not None:
        sigma = ColumnExpression.from_column(table, selection.sigma)

    if takes_all_features and candidates and request.model is None:
        x = candidates
    elif missing_count > 0 and len(candidates) != missing_count:
        raise _build_ambiguity_error(table, request, x, y, sigma, candidates)
    elif needs_x:
        x = candidates[:1]
    return x, y or candidates[-1], sigma, selection.exclusion_reasons


def _build_ambiguity_error(
    table: Table,
    request: FitRequest,
    x: list[ColumnExpression],
    y: ColumnExpression | None,
    sigma: ColumnExpression | None,
    candidates: list[ColumnExpression],
) -> InputError:
    columns = table.format_columns()
    if not x and candidates and (y or len(candidates) > 1) and not request.is_average:
        x, candidates = candidates[:1], candidates[1:]
    if y is None and not candidates:
        return InputError(
            "No column is left to be y. Choose one with ", Option("y"), f" from {columns}."
        )

    options = [Option("x", _format_reference(table, expression)) for expression in x]
    options.append(Option("y", _format_reference(table, y or candidates[0])))
    if sigma_text := request.sigma or (sigma and _format_reference(table, sigma)):
        options.append(Option("sigma", sigma_text))
    advice: list[MessagePart] = []
    if not sigma_text:
        advice = ["Add ", Option("sigma"), " if a column holds the errors on y. "]
    if x or request.is_average:
        error = AmbiguousColumnsError(
            f"Say which columns to fit. They are {columns}. ", *advice, "For example:"
        )
    else:
        error = AmbiguousColumnsError(
            f"No column is left to be x, among {columns}. To fit y against the row number, add ",
            Option("x", ROW_INDEX_NAME),
            ". ",
            *advice,
            "For the mean of y:",
        )
    if not x:
        options.append(Option("degree", 0))
    error.suggestion = [part for option in options for part in (" ", option)]
    return error


def _format_reference(table: Table, expression: ColumnExpression) -> str:
    """Return the simplest text that parses to `expression`, and can't be taken for an option."""
    if expression.formula is not None:
        return f"({expression.name})" if expression.name.startswith("-") else expression.name
    column = expression.columns[0]
    heading = table.headings[column]
    is_literal = heading[:1] not in "-0123456789" and set(heading).isdisjoint('"$%`!')
    if is_literal and table.headings.count(heading) == 1:
        return heading
    position = str(column + 1)
    return f"column {position}" if position in table.headings else position
