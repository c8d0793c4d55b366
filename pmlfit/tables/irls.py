"""Iteratively reweighted least squares (IRLS), for errors that depend on the value of y.

Errors such as 15% or sqrt(N) that are evaluated on the readings give low readings more weight,
which biases the fit. Evaluated on the fitted curve, they give the quasi-likelihood estimate, which
for sqrt(N) is the Poisson maximum-likelihood estimate (Wedderburn, Biometrika 61, 439, 1974).
The fixed-point iteration uses Aitken relaxation (Irons and Tuck, Int. J. Numer. Methods Eng. 1,
275, 1969).
"""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import FitError, InputError, MessagePart, Option
from pmlfit.results.fit import Fit
from pmlfit.results.fit_data import FitData
from pmlfit.tables.error_propagation import VarianceFunction

MAX_ITERATIONS = 200  # five to ten are typical
TOLERANCE = 1e-6  # relative change of each σ; moves a parameter by about 1e-6 of its error
RESTART_TOLERANCE = 10 * TOLERANCE  # so that a search which finds the same minimum has converged
MAX_COST_EXCESS = 1e-2  # of the same minimum found twice, in −2 log L
MAX_LOG_STEP = math.log(4)  # of σ in one iteration, so that no row suddenly dominates the fit
RELAXATION_RANGE = (0.02, 2.0)
# The floor on σ, relative to its initial value. It keeps weights finite where the curve reaches 0.
MIN_SIGMA_RATIO = 1e-6
MAX_FLOOR_INFLUENCE = 1e-2  # a row at the floor with a smaller pull and leverage has no effect


class WeightedFitFunction(Protocol):
    """A weighted fit with constant errors."""

    def __call__(self, data: FitData, previous: Fit | None = None, *, counts: bool = False) -> Fit:
        """Refine `previous`, or without it search globally. `counts` is as for `curve_fit`."""


def fit_reweighted(
    solve: WeightedFitFunction,
    data: FitData,
    variance_function: VarianceFunction,
    *,
    accepts_counts: bool = False,
) -> Fit:
    """Fit `data` with the error on y evaluated on the fitted curve.

    Parameters
    ----------
    solve : Solver
    data : FitData
        `data.sigma` is the initial estimate.
    variance_function : VarianceFunction
    accepts_counts : bool
        Whether `solve` can maximise the Poisson likelihood. For sqrt(N) that has the same solution,
        and with empty bins it has valid errors and a valid p-value, which χ² does not.

    Returns
    -------
    Fit
        The fixed point: its `points.sigma` equals the variance function on its own curve.

    Raises
    ------
    InputError
        If the error is 0 or undefined on the curve, in a row that affects the fit.
    FitError
        If the iteration does not converge.
    """
    errors = ", ".join(assignment.error.name for assignment in variance_function.assignments)
    remark = f"The error {errors} is evaluated on the fitted curve, not on the readings"
    has_empty_bins = not data.y.all() and variance_function.is_poisson(data.y)
    if accepts_counts and has_empty_bins and data.sigma_x is None:
        data = _replace_sigma(data, None)
        fit = solve(data, counts=True)
        return replace(
            fit, points=data, remarks=(f"{remark}: this is the Poisson fit.", *fit.remarks)
        )

    assert data.sigma is not None
    iteration = _FixedPointIteration(solve, variance_function, MIN_SIGMA_RATIO * data.sigma)
    fit, data = iteration.converge(solve(data), data, TOLERANCE)
    # The first search had the readings' weights. With the final ones it can find a better minimum,
    # or choose another λ, and its remarks on competing minima apply to the result.
    candidate = solve(data)
    excess = iteration.compute_cost(candidate, data) - iteration.compute_cost(fit, data)
    if candidate.penalised or excess < MAX_COST_EXCESS:
        fit, data = iteration.converge(candidate, data, RESTART_TOLERANCE)
    iteration.check_floor(fit, data)
    return replace(fit, points=data, remarks=(f"{remark}.", *fit.remarks))


@dataclass(frozen=True, eq=False)
class _FixedPointIteration:
    solve: WeightedFitFunction
    variance_function: VarianceFunction
    floor: Array  # the least σ of each row

    def converge(self, fit: Fit, data: FitData, tolerance: float) -> tuple[Fit, FitData]:
        """Iterate in log σ from `fit`, which is the solution for `data`."""
        relaxation = 1.0
        previous_residual = None
        for _ in range(MAX_ITERATIONS):
            assert data.sigma is not None
            ratio = self._compute_sigma(fit, data) / data.sigma
            residual = np.clip(np.log(ratio), -MAX_LOG_STEP, MAX_LOG_STEP)
            if np.abs(residual).max() < tolerance:
                return fit, data
            if previous_residual is not None and (change := residual - previous_residual).any():
                relaxation *= -(previous_residual @ change) / (change @ change)
                relaxation = np.clip(relaxation, *RELAXATION_RANGE) if relaxation > 0 else 1.0
            previous_residual = residual
            sigma = np.maximum(data.sigma * np.exp(relaxation * residual), self.floor)
            data = _replace_sigma(data, sigma)
            fit = self.solve(data, fit)
        raise FitError(
            f"The error on {data.y_name} did not converge on the fitted curve in {MAX_ITERATIONS} "
            "iterations. Check the model. ",
            *self._format_remedy(data),
        )

    def compute_cost(self, fit: Fit, data: FitData) -> float:
        """Return −2 log L for Gaussian errors on `fit`'s own curve. Unlike χ², it ranks curves."""
        sigma = self._compute_sigma(fit, data)
        if data.sigma_x is not None:
            sigma = np.hypot(sigma, data.sigma_x * fit.curve.compute_slopes(data.X[:, 0]))
        return float(
            np.sum(((data.y - fit.curve.predict(data.X)) / sigma) ** 2 + 2 * np.log(sigma))
        )

    def check_floor(self, fit: Fit, data: FitData) -> None:
        """Raise InputError if the result depends on the value of the floor."""
        assert data.lines is not None
        rows = np.flatnonzero(self._compute_sigma(fit, data) == self.floor)
        if len(rows) == 0:
            return
        influence = np.abs(data.y - _predict_true_y(fit, data))[rows]
        if not fit.penalised:
            influence = np.fmax(influence, fit.predict_err(data.X[rows]))
        influence /= self.floor[rows]
        if influence.max() > MAX_FLOOR_INFLUENCE:
            raise InputError(
                f"On line {data.lines[rows[influence.argmax()]]}, the error on {data.y_name} must "
                "be above 0, but on the fitted curve it is 0 or undefined. ",
                *self._format_remedy(data),
            )

    def _compute_sigma(self, fit: Fit, data: FitData) -> Array:
        """Return σ on the curve, or if undefined the floor, which pulls the curve to the row."""
        sigma = self.variance_function.compute_sigma(_predict_true_y(fit, data))
        return np.where(sigma > self.floor, sigma, self.floor)

    def _format_remedy(self, data: FitData) -> list[MessagePart]:
        if self.variance_function.is_poisson(data.y):
            return ["For counts, use ", Option("counts", True), " with ", Option("model"), "."]
        advice = "Add a constant to the error, as in 5%+0.01, or choose the rows with "
        return [advice, Option("where"), "."]


def _replace_sigma(data: FitData, sigma: Array | None) -> FitData:
    new_data = FitData.from_arrays(data.X, data.y, sigma, data.sigma_x, data.y_name)
    return replace(new_data, lines=data.lines)


def _predict_true_y(fit: Fit, data: FitData) -> Array:
    """Return the curve at each row's likeliest true x, which is uncorrelated with its residual."""
    y: Array = fit.curve.predict(data.X)
    if data.sigma_x is None:
        return y
    assert data.sigma is not None
    x = data.X[:, 0]
    slope = fit.curve.compute_slopes(x)
    shift = slope * data.sigma_x**2 * (data.y - y) / (data.sigma**2 + (slope * data.sigma_x) ** 2)
    shifted_y: Array = fit.curve.predict((x + shift)[:, None])
    return np.where(np.isfinite(shifted_y), shifted_y, y)
