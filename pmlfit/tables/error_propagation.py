"""Build the data of a fit, propagating the columns' errors through formulas to first order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import InputError, Option
from pmlfit.formula.parser import OWN_VALUE
from pmlfit.results.fit_data import FitData
from pmlfit.tables import RowFilter
from pmlfit.tables.column_selection import ErrorAssignment, FitColumns
from pmlfit.tables.expressions import (
    OUTSIDE_CONDITION,
    ColumnExpression,
    ColumnValues,
    check_angle_units,
    evaluate_matrix,
    get_column_indices,
    require_values,
)
from pmlfit.validation.arrays import is_count

MAX_INVERSION_STEPS = 60  # Newton's method needs under ten; the rest allow for step halving
INVERSION_TOLERANCE = 1e-11  # relative to y: above rounding, and far below any error bar
EQUALITY_TOLERANCE = 1e-10  # relative; two formulas that agree to this differ only by rounding
PERTURBATION_FACTOR = 1.01  # tests dependence on a column without leaving a formula's domain


@dataclass(frozen=True, eq=False)
class VarianceFunction:
    """The error on y as a function of the true value of y, for errors such as 5% or sqrt(N).

    Attributes
    ----------
    y : ColumnExpression
    assignments : sequence of ErrorAssignment
        The errors that depend on y, which are evaluated again for each curve.
    constant_errors : mapping of int to ndarray
        By column index, the other errors on the columns of y.
    measured_columns : sequence of int
        The columns of y whose readings scatter about the curve.
    readings : mapping of int to ndarray
        By column index, the values of the fitted rows.
    """

    y: ColumnExpression
    assignments: Sequence[ErrorAssignment]
    constant_errors: ColumnValues
    measured_columns: Sequence[int]
    readings: ColumnValues

    def compute_sigma(self, y_values: Array) -> Array:
        """Return the error that y has at `y_values`. It is NaN where the formulas are undefined."""
        with np.errstate(all="ignore"):
            inputs = self._invert_formula(y_values)
            errors = self._compute_errors(inputs, y_values)
            if self.assignments[0].target.name == self.y.name:
                return errors[self.y.columns[0]]
            return propagate_errors(self.y, inputs, errors)

    def is_poisson(self, y_values: Array) -> bool:
        """Return whether `y_values` are counts, and the variance equals the expected count."""
        if self.y.formula is not None or not is_count(y_values).all():
            return False
        expected_counts = y_values + 0.5  # at 0 and 1, other powers of N equal sqrt(N)
        return np.allclose(
            self.compute_sigma(expected_counts) ** 2, expected_counts, EQUALITY_TOLERANCE, 0
        )

    def _compute_errors(self, inputs: ColumnValues, y_values: Array) -> dict[int, Array]:
        """Return the errors by column index. The error of y's whole formula has its first's."""
        errors = dict(self.constant_errors)
        for assignment in self.assignments:
            column = assignment.target.columns[0]
            own_value = y_values if assignment.target.name == self.y.name else inputs[column]
            error = assignment.error.compute_values(inputs, len(y_values), own_value)
            errors[column] = np.where(error >= 0, error, np.nan)
        return errors

    @cached_property
    def _variances(self) -> dict[int, Array]:
        """The relative variances of the measured columns, which share a shift of y among them."""
        row_count = len(self.readings[self.y.columns[0]])
        if len(self.measured_columns) == 1:
            return {self.measured_columns[0]: np.ones(row_count)}
        errors = self._compute_errors(self.readings, np.zeros(row_count))
        return {column: fill_invalid(errors[column]) ** 2 for column in self.measured_columns}

    def _invert_formula(self, y_values: Array) -> dict[int, Array]:
        """Return the column values nearest to the readings at which y equals `y_values`.

        This is a damped Newton iteration in every row at once. A row without a solution is NaN.
        """
        inputs = dict(self.readings)
        if self.y.formula is None:
            return inputs | {self.y.columns[0]: y_values}
        if not self.measured_columns:
            return inputs
        row_count = len(y_values)
        residual = y_values - self.y.compute_values(inputs, row_count)
        tolerance = INVERSION_TOLERANCE * (np.abs(y_values) + np.abs(residual))
        step_size = np.ones(row_count)
        for _ in range(MAX_INVERSION_STEPS):
            if not np.any(np.abs(residual) > tolerance):
                break
            gradient = self.y.compute_gradient(inputs, row_count, self.measured_columns)
            directions = {j: self._variances[j] * slope for j, slope in gradient.items()}
            multiplier = step_size * residual / sum(directions[j] * gradient[j] for j in gradient)
            trial = {j: inputs[j] + multiplier * direction for j, direction in directions.items()}
            trial_residual = y_values - self.y.compute_values(inputs | trial, row_count)
            is_closer = np.abs(trial_residual) < np.abs(residual)
            inputs |= {j: np.where(is_closer, values, inputs[j]) for j, values in trial.items()}
            residual = np.where(is_closer, trial_residual, residual)
            step_size = np.where(is_closer, np.minimum(2 * step_size, 1), step_size / 2)
        # Rounding inside the formula, as in T - 273.15, can stall a row just above `tolerance`.
        is_solved = np.abs(residual) <= tolerance / np.sqrt(INVERSION_TOLERANCE)
        return inputs | {j: np.where(is_solved, inputs[j], np.nan) for j in self.measured_columns}


def build_fit_data(
    rows: RowFilter, columns: FitColumns, *, counts: bool = False
) -> tuple[FitData, VarianceFunction | None]:
    """Evaluate x, y and their errors on the valid rows.

    Parameters
    ----------
    rows : RowFilter
        Invalid rows raise InputError, or with `skip_bad_rows` are excluded from `rows.keep`.
    columns : FitColumns
    counts : bool
        Whether y must be counts.

    Returns
    -------
    data : FitData
    variance_function : VarianceFunction or None
        Not None if the error on y depends on y. Then `data.sigma` is only an initial estimate.
    """
    columns.where.filter_rows(rows)
    rows.check_columns(rows.used)
    X = evaluate_matrix(rows, columns.x)
    y = columns.y.evaluate(rows)
    if counts:
        require_values(rows, columns.y.name, y, is_count(y), "a count (0, 1, 2, ...)")

    cell_errors = {
        column: values
        for column in columns.find_cell_errors(rows)
        if (values := rows.get_errors(column)) is not None
    }
    _check_assignments(rows, columns, cell_errors)
    measured_columns = _find_measured_columns(rows, columns, cell_errors)
    dependent = [each for each in columns.errors if _depends_on_y(each, columns, measured_columns)]
    errors = _evaluate_errors(rows, columns, dependent)
    column_errors = cell_errors | {
        assignment.target.columns[0]: values
        for assignment, values in errors.items()
        if assignment.target.formula is None
    }
    sigma = None if dependent else _compute_axis_error(rows, columns.y, errors, column_errors)
    if sigma is not None and columns.y.formula:
        is_positive = np.isfinite(sigma) & (sigma > 0)
        require_values(rows, f"the error on {columns.y.name}", sigma, is_positive, "above 0")
    sigma_x = None
    if len(columns.x) == 1:
        sigma_x = _compute_axis_error(rows, columns.x[0], errors, column_errors)
    if sigma_x is not None and columns.x[0].formula:
        name = f"the error on {columns.x[0].name}"
        require_values(rows, name, sigma_x, np.isfinite(sigma_x), "finite")

    kept = rows.kept
    variance_function = None
    if dependent:
        expressions = [columns.y, *(assignment.error for assignment in dependent)]
        variance_function = VarianceFunction(
            columns.y,
            dependent,
            {j: values[kept] for j, values in column_errors.items() if j in measured_columns},
            measured_columns,
            {j: each[kept] for item in expressions for j, each in item.get_inputs(rows).items()},
        )
        sigma = fill_invalid(variance_function.compute_sigma(y[kept]))
    elif sigma is not None:
        sigma = sigma[kept]
    sigma_x = None if sigma_x is None else sigma_x[kept]
    data = FitData.from_arrays(X[kept], y[kept], sigma, sigma_x, columns.y.name)
    return replace(data, lines=rows.table.lines[kept]), variance_function


def evaluate_excluded_rows(rows: RowFilter, columns: FitColumns) -> tuple[Array, Array]:
    """Return X and y of the finite rows that the condition excluded, for a figure."""
    excluded = rows.left_out.get(OUTSIDE_CONDITION, np.zeros(0, int))
    values = np.column_stack(
        [
            expression.compute_values(expression.get_inputs(rows), len(rows.keep))[excluded]
            for expression in [*columns.x, columns.y]
        ]
    )
    values = values[np.isfinite(values).all(axis=1)]
    return values[:, :-1], values[:, -1]


def propagate_errors(
    expression: ColumnExpression, inputs: ColumnValues, errors: ColumnValues
) -> Array:
    """Return the first-order error of `expression`, given independent `errors` by column index."""
    if expression.formula is None:
        return errors[expression.columns[0]]
    row_count = len(inputs[expression.columns[0]])
    sigma = np.zeros(row_count)
    with np.errstate(all="ignore"):
        for column, slope in expression.compute_gradient(inputs, row_count, errors).items():
            sigma = np.hypot(sigma, slope * errors[column])
    return sigma


def fill_invalid(errors: Array) -> Array:
    """Replace each error that is not positive and finite with the smallest one that is."""
    is_valid = np.isfinite(errors) & (errors > 0)
    return np.where(is_valid, errors, errors[is_valid].min() if is_valid.any() else 1.0)


def _check_assignments(rows: RowFilter, columns: FitColumns, cell_errors: ColumnValues) -> None:
    """Raise InputError unless each error is given once, and those on x and y are independent."""
    uncertain_columns = set(cell_errors)
    uncertain_formulas: set[str] = set()
    for target in (assignment.target for assignment in columns.errors):
        if target.formula is None and target.columns[0] not in uncertain_columns:
            uncertain_columns.add(target.columns[0])
        elif target.formula is not None and target.name not in uncertain_formulas:
            uncertain_formulas.add(target.name)
        else:
            raise InputError(f"{target.name} is given two errors. Give it one, or a formula.")

    uncertain_in_x = uncertain_columns & set(get_column_indices(columns.x))
    if shared := uncertain_in_x & set(columns.y.columns):
        raise InputError(
            f"Column {rows.table.get_name(shared.pop())!r} has an error and is in both x and y, so "
            "their errors are correlated. Keep it on one side, and put the relation in ",
            Option("model"),
            ".",
        )
    if len(columns.x) > 1 and (uncertain_in_x or uncertain_formulas - {columns.y.name}):
        raise InputError(f"Errors on x need one x column, but there are {len(columns.x)}.")
    for axis in [columns.y, *columns.x]:
        if axis.name in uncertain_formulas and not uncertain_columns.isdisjoint(axis.columns):
            raise InputError(f"{axis.name} has an error, and so does a column in it. Give one.")


def _find_measured_columns(
    rows: RowFilter, columns: FitColumns, cell_errors: ColumnValues
) -> list[int]:
    """Return the columns of y to which its scatter is attributed."""
    uncertain = set(cell_errors)
    for assignment in columns.errors:
        if assignment.target.formula is None:
            uncertain.update(assignment.target.columns)
        elif assignment.target.name == columns.y.name:
            return _find_source_column(rows, columns, assignment.error)
    return [column for column in columns.y.columns if column in uncertain]


def _find_source_column(rows: RowFilter, columns: FitColumns, error: ColumnExpression) -> list[int]:
    """Return the column, if there is one, from which the `error` of y's formula was propagated.

    The error that it implies on that column is independent of y's other columns. For y = N/t with
    the error sqrt(N)/t, it implies sqrt(N) on N, but t/sqrt(N) on t.
    """
    y = columns.y
    row_count = len(rows.keep)
    readings = y.get_inputs(rows) | error.get_inputs(rows)

    def compute_implied_error(column: int, inputs: ColumnValues) -> Array:
        values = error.compute_values(inputs, row_count, y.compute_values(inputs, row_count))
        with np.errstate(all="ignore"):
            implied: Array = values / y.compute_gradient(inputs, row_count, [column])[column]
        return implied[rows.keep]

    candidates = [column for column in y.columns if column not in get_column_indices(columns.x)]
    for column in candidates:
        # Each column gets another factor, so that no ratio of two cancels.
        others = enumerate((j for j in candidates if j != column), start=1)
        perturbed = readings | {j: readings[j] * PERTURBATION_FACTOR**power for power, j in others}
        implied_errors = [compute_implied_error(column, inputs) for inputs in (readings, perturbed)]
        if np.allclose(implied_errors[0], implied_errors[1], EQUALITY_TOLERANCE, 0, equal_nan=True):
            return [column]
    return []


def _depends_on_y(
    assignment: ErrorAssignment, columns: FitColumns, measured_columns: Sequence[int]
) -> bool:
    """Return whether `assignment` is an error on y that is a formula of y's own column."""
    target, error = assignment.target, assignment.error
    is_on_column = target.formula is None and target.columns[0] in measured_columns
    if not (is_on_column or (target.name == columns.y.name and target.columns)):
        return False
    has_percentage = error.formula is not None and OWN_VALUE in error.formula.names
    return has_percentage or not set(error.columns).isdisjoint(measured_columns)


def _evaluate_errors(
    rows: RowFilter, columns: FitColumns, dependent: Sequence[ErrorAssignment]
) -> dict[ErrorAssignment, Array]:
    """Return the checked values of the errors that are not `dependent` on y."""
    errors = {}
    for assignment in columns.errors:
        target, error = assignment.target, assignment.error
        if assignment in dependent:
            if error.formula is not None:
                check_angle_units(rows, error.formula, error.indices)
            continue
        own_value = target.compute_values(target.get_inputs(rows), len(rows.keep))
        errors[assignment] = values = error.evaluate(rows, own_value)
        allows_zero = target.name != columns.y.name
        is_valid = values >= 0 if allows_zero else values > 0
        expected = "of 0 or more" if allows_zero else "above 0"
        if error.formula is None:
            rows.require_cells(error.columns[0], is_valid, f"an error {expected}")
        else:
            name = f"the error on {target.name}"
            require_values(rows, name, values, is_valid, f"a number {expected}")
    return errors


def _compute_axis_error(
    rows: RowFilter,
    axis: ColumnExpression,
    errors: Mapping[ErrorAssignment, Array],
    column_errors: ColumnValues,
) -> Array | None:
    """Return the error on x or y, or None if it has none."""
    for assignment, values in errors.items():
        if assignment.target.name == axis.name:
            return values
    if column_errors.keys().isdisjoint(axis.columns):
        return None
    return propagate_errors(axis, axis.get_inputs(rows), column_errors)
