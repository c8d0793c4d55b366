"""The profile likelihood: Δχ² minimised over the parameters that are not held.

This module has the interface, and its implementation for linear fits, whose χ² is quadratic.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from pmlfit._typing import Array
from pmlfit.results.predictor import Predictor

type Interval = tuple[float, float]
type ParameterFunction = Callable[[Array], tuple[float, Array]]  # returns (value, gradient)

MAX_ASCENT_STEPS = 500
MIN_ASCENT_STEP = 1e-10  # in units of the confidence region's radius
# At a regular maximum, a step of MIN_ASCENT_STEP gains at most about its square root, as a fraction
# of the ascent so far. At a pole or a logarithmic singularity, it gains more than this.
MIN_SINGULAR_GAIN = 1e-3
CROSSING_RANGE = (1e-3, 1e9)  # the distances searched for an interval's end, in standard errors
CROSSING_GRID_POINTS = 500
CROSSING_REFINEMENTS = 4  # each divides the bracket by CROSSING_GRID_POINTS


class LikelihoodProfile(Protocol):
    """The operations that `Fit` needs for its intervals and its Δχ² figures.

    An `index` refers to the order of `Fit.values`. An interval ends where Δχ² reaches `threshold`,
    at a bound, or at ±inf if it is open. Without σ, Δχ² is divided by χ²/ndf.
    """

    def compute_interval(self, index: int, threshold: float) -> Interval:
        """Return the interval of one parameter."""

    def compute_function_interval(
        self, function: ParameterFunction, threshold: float, external_count: int = 0
    ) -> Interval:
        """Return the interval of a function of the parameters and of external variables.

        `function` takes one vector: the parameters, then `external_count` N(0, 1) variables.
        """

    def compute_crossing_interval(
        self, x: float, y: float, y_error: float, threshold: float
    ) -> Interval:
        """Return the interval about the solution `x` of curve(x) = `y` ± `y_error`."""

    def compute_scan(self, index: int, values: Array) -> Array:
        """Return Δχ² with one parameter held at each of `values`."""

    def compute_grid(
        self, index: int, other_index: int, values: Array, other_values: Array
    ) -> Array:
        """Return Δχ² [len(other_values), len(values)] with two parameters held."""


@dataclass(frozen=True, eq=False)
class QuadraticProfile:
    """The `LikelihoodProfile` of a linear fit.

    The parameters are `values` + S u, for the sensitivities S of `curve`, and Δχ² = ‖u‖².
    """

    curve: Predictor
    values: Array

    @cached_property
    def _errors(self) -> Array:
        return np.asarray(np.hypot.reduce(self.curve.compute_parameter_sensitivities(), axis=1))

    def compute_interval(self, index: int, threshold: float) -> Interval:
        half_width = math.sqrt(threshold) * self._errors[index]
        return self.values[index] - half_width, self.values[index] + half_width

    def compute_function_interval(
        self, function: ParameterFunction, threshold: float, external_count: int = 0
    ) -> Interval:
        sensitivities = self.curve.compute_parameter_sensitivities()

        def transform(u: Array) -> tuple[Array, Array]:
            return self.values + sensitivities @ u, sensitivities

        return find_function_range(
            function, transform, sensitivities.shape[1], external_count, math.sqrt(threshold)
        )

    def compute_crossing_interval(
        self, x: float, y: float, y_error: float, threshold: float
    ) -> Interval:
        """Return Fieller's (1954) interval: the x at which curve(x) − y is compatible with 0."""

        def compute_variances(points: Array) -> Array:
            sensitivities = self.curve.compute_sensitivities(points[:, None])
            return np.asarray(np.vecdot(sensitivities, sensitivities) + y_error**2)

        def is_rejected(points: Array) -> Array:
            differences = self.curve.predict(points[:, None]) - y
            return np.asarray(differences**2 > threshold * compute_variances(points))

        solution = np.array([x])
        error = math.sqrt(compute_variances(solution)[0]) / self.curve.compute_slopes(solution)[0]
        return find_accepted_range(is_rejected, x, abs(error))

    def compute_scan(self, index: int, values: Array) -> Array:
        return np.asarray(((values - self.values[index]) / self._errors[index]) ** 2)

    def compute_grid(
        self, index: int, other_index: int, values: Array, other_values: Array
    ) -> Array:
        # A triangular factor keeps its digits where the correlation is within rounding of ±1.
        pair = self.curve.compute_parameter_sensitivities()[[index, other_index]]
        R = np.linalg.qr(pair.T, mode="r")
        first = (values - self.values[index]) / R[0, 0]
        second = (other_values[:, None] - self.values[other_index] - R[0, 1] * first) / R[1, 1]
        return np.asarray(first**2 + second**2)


def find_function_range(
    function: ParameterFunction,
    transform: Callable[[Array], tuple[Array, Array]],
    variable_count: int,
    external_count: int,
    radius: float,
) -> Interval:
    """Return the range of `function` over a confidence region that is a ball of `radius`.

    `transform` maps the ball's first `variable_count` coordinates to the parameters and their
    Jacobian. The other `external_count` coordinates are passed to `function` unchanged.
    """

    def evaluate(point: Array) -> tuple[float, Array]:
        variables, externals = np.split(radius * point, [variable_count])
        parameters, jacobian = transform(variables)
        value, gradient = function(np.append(parameters, externals))
        by_parameter, by_external = np.split(gradient, [len(parameters)])
        return value, radius * np.append(by_parameter @ jacobian, by_external)

    origin = np.zeros(variable_count + external_count)
    with np.errstate(all="ignore"):  # a trial point may be outside the function's domain
        return _find_extremum(evaluate, origin, -1), _find_extremum(evaluate, origin, 1)


def _find_extremum(function: ParameterFunction, point: Array, sign: int) -> float:
    """Maximise `sign` × `function` on the unit ball, by projected gradient ascent from `point`."""
    value, gradient = function(point)
    initial_value = value
    slope = initial_slope = math.hypot(*gradient)
    step = 1.0
    for _ in range(MAX_ASCENT_STEPS):
        if not 0 < slope < math.inf:
            return value
        trial = point + sign * step / slope * gradient
        trial /= max(1, math.hypot(*trial))
        if math.dist(trial, point) < MIN_ASCENT_STEP:
            break
        trial_value, trial_gradient = function(trial)
        if sign * trial_value > sign * value:
            point, value, gradient = trial, trial_value, trial_gradient
            slope = math.hypot(*gradient)
            step = min(2 * step, 1)
        else:
            step /= 4
    ascent = abs(value - initial_value) + initial_slope
    return sign * math.inf if slope * MIN_ASCENT_STEP > MIN_SINGULAR_GAIN * ascent else value


def find_accepted_range(
    is_rejected: Callable[[Array], Array], value: float, error: float
) -> Interval:
    """Return the connected range about `value` in which the vectorised `is_rejected` is False."""
    if error == 0:
        return value, value
    ends = []
    for sign in (-1, 1):
        grid = value + sign * error * np.geomspace(*CROSSING_RANGE, CROSSING_GRID_POINTS)
        accepted, rejected = value, sign * math.inf
        for _ in range(1 + CROSSING_REFINEMENTS):
            with np.errstate(all="ignore"):  # a high power overflows far from the data
                indices = np.flatnonzero(is_rejected(grid))
            if len(indices) == 0:
                break
            rejected = grid[indices[0]]
            accepted = grid[indices[0] - 1] if indices[0] else accepted
            grid = np.linspace(accepted, rejected, CROSSING_GRID_POINTS)
        ends.append(float(rejected))
    return ends[0], ends[1]
