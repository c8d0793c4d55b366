"""The public non-linear fit: it checks the arguments, runs the solver and builds the `Fit`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._headings import match_heading
from pmlfit._typing import Array
from pmlfit.errors import InputError, Option
from pmlfit.linalg.svd import RowSpace
from pmlfit.nonlinear import constraints, function_model
from pmlfit.nonlinear import model as models
from pmlfit.nonlinear.factorisation import NO_EFFECT
from pmlfit.nonlinear.global_search import find_global_minimum
from pmlfit.nonlinear.levenberg_marquardt import (
    LevenbergMarquardtState,
    estimate_hessian,
    linearise_at,
)
from pmlfit.nonlinear.model import Model
from pmlfit.nonlinear.objective import (
    ChiSquareObjective,
    OrthogonalDistanceObjective,
    PoissonDevianceObjective,
)
from pmlfit.nonlinear.predictor import FormulaPredictor
from pmlfit.nonlinear.profile_likelihood import ProfileLikelihood
from pmlfit.results.fit import Fit
from pmlfit.results.fit_data import FitData
from pmlfit.results.stats import compute_deviance_p_value, compute_r_squared
from pmlfit.validation import arrays, dataframes, scalars, uncertainties
from pmlfit.validation.arrays import TableLike
from pmlfit.validation.dataframes import ColumnNames
from pmlfit.validation.uncertainties import WhiteningTransform

if TYPE_CHECKING:
    from uncertainties import UFloat

MAX_TARGET_NORM = 1e140  # ‖y/σ‖ beyond this, or below its inverse, would overflow when squared
ROW_SPACE_TOLERANCE = 1e-6  # the relative accuracy of a null direction of the Jacobian
FRAME_PEDESTAL = 0.1  # counts; keeps an empty bin with μ = 0 from having infinite weight
MIN_HESSIAN_EIGENVALUE = 1e-6  # relative to Gauss–Newton's; below it, the Hessian is singular
MAX_INTERIOR_GRADIENT = 1e-3  # per standard error; a larger one at a minimum means that μ ≥ 0 binds
MAX_ZERO_EXPECTATION = 1e-6  # counts; the barrier leaves a binding bin below this


class _Priors(NamedTuple):
    """The checked `start`, `fixed` and `bounds`, by parameter name."""

    start: dict[str, float]
    exact: dict[str, float]
    uncertain: dict[str, "UFloat"]
    limits: dict[str, tuple[float, float]]


def curve_fit(
    model: str | Callable[..., Any],
    X: TableLike,
    y: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, "float | UFloat"] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    counts: bool = False,
    sigma_x: ArrayLike | None = None,
    cov: ArrayLike | None = None,
    systematic: float = 0,
    multistart: bool = True,
) -> Fit:
    """Fit a non-linear model to y. No starting values are needed.

    Parameters
    ----------
    model : str or callable
        A formula such as ``"A*exp(-t/tau)"``, or a NumPy function ``f(x, a, b, ...)``. A formula's
        names are columns if `X` has them, and otherwise parameters.
    X : DataFrame, dict of columns, or array
        The independent variables. A formula calls an array x or t, or x1, x2, ...
    y : array_like
        The measured values.
    sigma : float or array_like, optional
        The error on y. By default it is estimated from the residuals.
    start : dict of float, optional
        Starting values for any of the parameters.
    fixed : dict of float or ufloat, optional
        A number holds its parameter. A value of the `uncertainties` package is a Gaussian
        constraint, with its correlations, and needs `sigma`, `cov` or `counts`.
    bounds : dict of (lower, upper), optional
        Limits for any of the parameters. None or ±inf leaves a side unlimited.
    counts : bool, default False
        Treat y as counts, and maximise their Poisson likelihood.
    sigma_x : float or array_like, optional
        The error on x, for a model of one column.
    cov : array_like, optional
        The covariance matrix of y, in place of `sigma`.
    systematic : float, default 0
        The error of an offset that all y share.
    multistart : bool, default True
        If False, return the minimum that `start` leads to, without searching for a lower one.
        `start` must then give every non-linear parameter.

    Returns
    -------
    Fit

    Raises
    ------
    InputError
        If the data or the arguments are invalid.
    FitError
        If no minimum is reached.
    """
    dataframes.require_same_rows(X=X, y=y, sigma=sigma, sigma_x=sigma_x)
    y_names = dataframes.get_column_names(y)
    y, sigma, cov = uncertainties.split_uncertain_values(y, sigma, cov)
    priors = _check_priors(start, fixed, bounds)
    built_model, X, column_names = _build_model(model, X, priors)
    _check_parameter_names(built_model, priors)
    y = arrays.check_vector(y, "y", len(X)).astype(np.float64, copy=False)
    sigma, whiten = uncertainties.build_whitening_transform(len(y), sigma, cov, systematic)
    if sigma_x is not None:
        sigma_x = uncertainties.check_sigma(sigma_x, "sigma_x", len(y), zero=True)
    points = FitData.from_arrays(X, y, sigma, sigma_x, y_names[0] if y_names else None)
    has_errors = counts or sigma is not None

    with np.errstate(all="ignore"):  # trial parameters that overflow are rejected by their cost
        objective = _build_objective(built_model, points, counts, whiten)
        _apply_priors(objective, priors, has_errors)
        start = _complete_start(built_model, priors, multistart)
        state, remarks = find_global_minimum(objective, start, has_errors, multistart=multistart)
        return _build_fit(objective, state, points, column_names, priors, remarks)


def _check_priors(start: Any, fixed: Any, bounds: Any) -> _Priors:
    priors = _Priors({}, {}, {}, {})
    for name, value in _get_items(start, "start", "2.5"):
        priors.start[name] = _check_number(value, "start", name)
    for name, value in _get_items(fixed, "fixed", "2.5"):
        number = _check_number(value, "fixed", name)
        if scalars.check_float(getattr(value, "std_dev", 0), f"The error of fixed[{name!r}]") > 0:
            priors.uncertain[name] = value
        else:
            priors.exact[name] = number
    for name, limits in _get_items(bounds, "bounds", "(0, None)"):
        lower, upper = priors.limits[name] = constraints.check_limits(limits, name)
        for option, values in (("start", priors.start), ("fixed", priors.exact)):
            if not lower <= values.get(name, lower) <= upper:
                raise InputError(
                    f"The {option} value {name} = {values[name]:g} is outside its bounds, "
                    f"{lower:g} to {upper:g}. Change that value, or ",
                    Option("bounds"),
                    ".",
                )
    return priors


def _get_items(values: Any, option: str, example: str) -> Any:
    if values is None:
        return ()
    if not isinstance(values, dict | Mapping):
        raise InputError(
            f"{option} must be a dict by parameter name, such as {{'tau': {example}}}, "
            f"got {type(values).__name__}."
        )
    return values.items()


def _check_number(value: Any, option: str, name: str) -> float:
    return scalars.check_float(getattr(value, "nominal_value", value), f"{option}[{name!r}]")


def _build_model(
    model: str | Callable[..., Any], X: TableLike, priors: _Priors
) -> tuple[Model, Array, ColumnNames]:
    """Return the model, the columns of `X` that it uses, and their names."""
    headings = dataframes.get_column_names(X)
    if callable(model):
        matrix = arrays.check_matrix(X)
        names = headings or dataframes.make_default_names(matrix.shape[1])
        parameters = function_model.get_parameter_names(model)
        by_name = dataframes.is_table(X)
        built_model = function_model.build_function_model(
            model, names, parameters, priors.exact, by_name
        )
        return built_model, matrix, names
    if not isinstance(model, str):
        raise InputError(
            f"model must be a formula or a function f(x, a, b, ...), got {type(model).__name__}. "
            "It is the first argument."
        )

    formula_names = models.parse_formula(model, headings).names
    heading_by_variable = {
        name: heading
        for name in formula_names
        if headings and name not in priors.exact and name not in priors.uncertain
        if (heading := match_heading(name, headings))
    }
    if headings and heading_by_variable:
        pairs = sorted(heading_by_variable.items(), key=lambda pair: headings.index(pair[1]))
        variables, names = zip(*pairs, strict=True)
        selected = dataframes.select_columns(X, names) if dataframes.is_table(X) else X
        matrix = arrays.check_matrix(selected)
    else:
        matrix = arrays.check_matrix(X)
        variables = default_names = dataframes.make_default_names(matrix.shape[1])
        if variables == ("x",) and "x" not in formula_names:
            variables = ("t",)
        if set(variables).isdisjoint(formula_names):
            raise InputError(
                f"The model {model!r} uses no column of the data, which has "
                f"{', '.join(headings or default_names)}. Write it in terms of that, or give the "
                "columns the model's names, as in {'E': energies}."
            )
        names = headings or variables
    parameters = tuple([name for name in formula_names if name not in variables])
    fixed = (*priors.exact.items(),)
    return models.build_formula_model(model, variables, parameters, fixed), matrix, names


def _check_parameter_names(model: Model, priors: _Priors) -> None:
    for values in priors:
        for name in values:
            if name not in model.parameters:
                raise InputError(
                    f"{name!r} is not a parameter of the model. Its parameters are "
                    f"{', '.join(model.parameters)}, and its columns are "
                    f"{', '.join(model.variables)}."
                )
    if not model.free:
        raise InputError("The model has no free parameter. Add one, or fix fewer.")


def _build_objective(
    model: Model, points: FitData, counts: bool, whiten: WhiteningTransform | None
) -> ChiSquareObjective:
    columns = np.ascontiguousarray(points.X.T, np.float64)
    y = points.y
    if counts:
        if points.sigma is not None or points.sigma_x is not None:
            raise InputError("Counts carry their own errors, so leave out the errors given.")
        arrays.check_counts(y, "y")
        return PoissonDevianceObjective(model, columns, y, (y + 1) ** -0.5)

    weight = np.broadcast_to(1.0, len(y)) if points.sigma is None else 1 / points.sigma
    if points.sigma_x is None:
        objective = ChiSquareObjective(model, columns, y, weight, whiten)
    elif points.sigma is None:
        raise InputError("Errors on x need errors on y too. Give ", Option("sigma"), " as well.")
    elif len(columns) > 1 or whiten:
        raise InputError("Errors on x need one x column, and uncorrelated errors on y.")
    else:
        objective = OrthogonalDistanceObjective(model, columns, y, weight, sigma_x=points.sigma_x)
    if not 1 / MAX_TARGET_NORM < objective.target_norm < MAX_TARGET_NORM and y.any():
        raise InputError("The sum of (y/sigma)² is outside float64's range. Change the units of y.")
    return objective


def _apply_priors(objective: ChiSquareObjective, priors: _Priors, has_errors: bool) -> None:
    free = objective.model.free
    if priors.limits:
        objective.bounds = constraints.build_bounds(priors.limits, free)
    if priors.uncertain and not has_errors:
        raise InputError(
            f"The fixed value of {', '.join(priors.uncertain)} has an error, which can only be "
            "weighed against errors on y. Give ",
            Option("sigma"),
            ", or fix the value without an error.",
        )
    if priors.uncertain:
        objective.constraint = constraints.build_gaussian_constraint(priors.uncertain, free)


def _complete_start(model: Model, priors: _Priors, multistart: bool) -> dict[str, float]:
    """Return the start of the free parameters, with what a single descent needs filled in."""
    start = priors.start
    if priors.exact:
        start = {name: value for name, value in start.items() if name not in priors.exact}
    if len(start) == len(model.free):
        return start
    completed = {name: value.nominal_value for name, value in priors.uncertain.items()} | start
    if multistart:
        return completed if len(completed) == len(model.free) else start
    pairs = zip(model.free, model.is_linear, strict=True)
    completed = {name: 1.0 for name, is_linear in pairs if is_linear} | completed
    if missing := [name for name in model.free if name not in completed]:
        raise InputError(
            Option("multistart", False), f" needs a value for {', '.join(missing)} in ",
            Option("start"), ".",
        )  # fmt: skip
    return completed


def _build_fit(
    objective: ChiSquareObjective,
    state: LevenbergMarquardtState,
    points: FitData,
    column_names: ColumnNames,
    priors: _Priors,
    remarks: list[str],
) -> Fit:
    model = objective.model
    constraint = objective.constraint
    row_count = len(objective.y)
    is_poisson = isinstance(objective, PoissonDevianceObjective)
    p = state.p
    if not is_poisson:  # `_has_converged` counts on this step, which is too small to need a check
        p = objective.apply_step(p, state.factors.step)
    at_bounds: ColumnNames = ()
    if objective.bounds is not None:
        at_bounds = tuple(np.array(model.free)[objective.bounds.find_active(p)].tolist())

    frame = _linearise_for_errors(objective, state) if is_poisson or at_bounds else state
    dof = frame.rank - len(priors.uncertain)
    factor = frame.covariance_factor
    variance = 1.0
    p_value = None
    if isinstance(objective, PoissonDevianceObjective):
        factor = _compute_poisson_covariance_factor(objective, frame)
        expected = model.evaluate(objective.columns, p)
        p_value = compute_deviance_p_value(state.cost, expected, dof)
        if expected.min() < MAX_ZERO_EXPECTATION and _is_on_boundary(objective, state):
            remarks.append(
                "The curve touches 0 in an empty bin, and would go lower if it could. So the "
                "errors are only rough. Fix the background at 0 if there is none."
            )
    elif points.sigma is None:
        variance = state.cost / (row_count - dof) if row_count > dof else math.nan
        factor = factor * math.sqrt(variance)

    row_space = None
    if frame.rank < len(p):
        row_space = RowSpace(frame.scale, frame.V, ROW_SPACE_TOLERANCE)
    curve = FormulaPredictor(model, p, factor if factor.size else np.zeros((len(p), 1)), row_space)
    r2 = math.nan
    if not is_poisson and points.sigma_x is None:
        r2 = compute_r_squared(state.cost, objective.total_sum_of_squares)
    return Fit(
        method="Poisson likelihood" if is_poisson else "non-linear least squares",
        curve=curve,
        columns=column_names,
        coef=curve.get_parameter_values(),
        intercept=0.0,
        n=row_count,
        chi2=state.cost,
        r2=r2,
        sigma_given=is_poisson or points.sigma is not None,
        dof=dof,
        status="converged",
        iterations=state.steps,
        points=points,
        counts_p_value=p_value,
        remarks=(*remarks, *model.remarks),
        profile=ProfileLikelihood(objective, curve, state.cost, state.cost_tolerance, variance),
        at_bounds=at_bounds,
        constrained=tuple(priors.uncertain),
        error_sources=constraint.build_error_sources(factor) if constraint else (),
    )


def _linearise_for_errors(
    objective: ChiSquareObjective, state: LevenbergMarquardtState
) -> LevenbergMarquardtState:
    """Return the state without the bounds, and with a finite weight in every empty bin."""
    is_ineffective = (state.scale == NO_EFFECT) & ~objective.model.is_linear
    if objective.bounds is not None:
        is_ineffective &= ~objective.bounds.find_active(state.p)
    if isinstance(objective, PoissonDevianceObjective):
        objective = replace(objective, pedestal=FRAME_PEDESTAL)
    return linearise_at(replace(objective, bounds=None), state.p, is_ineffective) or state


def _compute_poisson_covariance_factor(
    objective: PoissonDevianceObjective, frame: LevenbergMarquardtState
) -> Array:
    """Return the factor from the likelihood's Hessian, or that of `frame` if it is singular."""
    if frame.rank == 0:
        return frame.covariance_factor
    eigenvalues, directions = estimate_hessian(objective, replace(frame, scatter=1.0))
    if eigenvalues.min() <= MIN_HESSIAN_EIGENVALUE:
        return frame.covariance_factor
    factor: Array = directions / np.sqrt(eigenvalues)
    return factor


def _is_on_boundary(objective: PoissonDevianceObjective, state: LevenbergMarquardtState) -> bool:
    """Return whether the deviance still falls in a parameter that no bound holds."""
    held_mask = None if objective.bounds is None else objective.bounds.find_active(state.p)
    relaxed = replace(objective, bounds=None, pedestal=FRAME_PEDESTAL)
    frame = linearise_at(relaxed, state.p, held_mask) or state
    gradient = objective.compute_negative_gradient(state.p) @ frame.covariance_factor
    return bool(np.abs(gradient).max(initial=0) > MAX_INTERIOR_GRADIENT)
