"""A straight line with errors on both axes: York et al., American Journal of Physics 72 (2004).

χ² = Σ (y − mx − c)² / (σ_y² + m² σ_x²)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.errors import FitError, InputError, Option
from pmlfit.linalg.chunking import iter_row_slices
from pmlfit.linalg.dataset import CentredDataset, build_dataset
from pmlfit.linear import ols
from pmlfit.results.fit import Fit
from pmlfit.results.fit_data import FitData
from pmlfit.results.profile import Interval, ParameterFunction, find_function_range
from pmlfit.results.stats import compute_r_squared

MAX_SLOPE_RATIO = 1e8  # a slope of this many times the data's own scale counts as vertical
TRANSITION_WIDTH = 10  # a weight is constant or ∝ 1/m² beyond this factor from |m| = σ_y / σ_x
FINE_SLOPES_PER_DECADE = 8
COARSE_SLOPES_PER_DECADE = 2
MIN_RELATIVE_DEPTH = 1e-13  # of a minimum below the χ² of a vertical line; less is rounding
MAX_BRENT_STEPS = 200
LIVE_ARRAY_COUNT = 4  # temporaries for each row and slope, which set the chunk length


@dataclass(frozen=True, eq=False)
class YorkProblem:
    """The points and their variances."""

    x: Array
    y: Array
    x_variance: Array
    y_variance: Array
    intercept: bool

    def compute_weights(self, m: float | Array, rows: slice = slice(None)) -> Array:
        """Return the inverse effective variances of `rows` at the slope `m`."""
        weights: Array = 1 / (self.y_variance[rows] + m**2 * self.x_variance[rows])
        return weights

    def subtract_mean(self, values: Array, weights: Array) -> Array:
        """Return `values` about their weighted mean, or unchanged without an intercept."""
        return values - np.average(values, weights=weights) if self.intercept else values

    def compute_profile(self, slopes: ArrayLike) -> tuple[Array, Array, Array]:
        """Minimise χ² over the intercept, for each of `slopes`.

        Returns χ², half its derivative by the slope, and [3, slopes] of the line's pivot: the
        weighted means of x and y, and the variance of the latter. Without an intercept, they are 0.
        """
        m = np.reshape(slopes, (-1, 1))
        chunks = list(iter_row_slices(len(self.x), LIVE_ARRAY_COUNT * len(m)))
        pivot = np.zeros((3, len(m)))
        if self.intercept:
            weight, *sums = np.sum([self._compute_sums(m, rows) for rows in chunks], axis=0)
            pivot = np.array([*sums, np.ones(len(m))]) / weight
        mean_x, mean_y, _ = pivot[:, :, None]
        chi2 = np.zeros(len(m))
        derivative = np.zeros(len(m))
        for rows in chunks:
            x = self.x[rows] - mean_x
            residuals = self.y[rows] - mean_y - m * x
            weighted = self.compute_weights(m, rows) * residuals
            chi2 += np.vecdot(weighted, residuals)
            derivative -= np.vecdot(weighted, x) + m[:, 0] * (weighted**2 @ self.x_variance[rows])
        return chi2, derivative, pivot

    def _compute_sums(self, m: Array, rows: slice) -> Array:
        """Return the weighted sums of 1, x and y, as [3, slopes]."""
        weights = self.compute_weights(m, rows)
        return np.array([weights.sum(axis=1), weights @ self.x[rows], weights @ self.y[rows]])


def fit_line(data: CentredDataset, points: FitData) -> Fit:
    """Return the line at the global minimum of χ². `points` holds the errors of `data` on x."""
    if data.p != 1:
        raise InputError("Errors on x need a straight line: one x column, and degree 1.")
    if points.sigma is None or points.sigma_x is None:
        raise InputError("Errors on x need errors on y too. Give ", Option("sigma"), " as well.")
    x = data.X[:, 0].astype(np.float64)
    y = data.y.astype(np.float64)
    # The origin is at the most precise values, since an outlier with a large error moves a mean.
    x0 = x[points.sigma_x.argmin()] if data.basis.intercept else 0.0
    y0 = y[points.sigma.argmin()] if data.basis.intercept else 0.0
    problem = YorkProblem(x - x0, y - y0, points.sigma_x**2, points.sigma**2, data.basis.intercept)
    if not (problem.x.any() and problem.y.any() and problem.x_variance.any()):
        return ols.fit_ols(data, points)
    m = _find_best_slope(problem)

    # York's adjusted points lie at their most probable true x. Their weighted least-squares fit
    # has the same line and χ², and York's errors.
    weights = problem.compute_weights(m)
    residuals = problem.subtract_mean(problem.y - m * problem.x, weights)
    shifts = m * problem.x_variance * weights * residuals
    adjusted = build_dataset(
        problem.x + shifts, problem.y + m * shifts, weights**-0.5, 1, problem.intercept
    )
    fit = ols.fit_ols(adjusted, points)

    basis = replace(adjusted.basis, centre=np.array([x0]))
    translation = np.array([[1, -adjusted.basis.centre[0]], [0, 1]])
    beta = translation @ fit.curve.beta + [y0, 0]
    factor = translation @ fit.curve.covariance_factor
    tss = float(weights @ problem.subtract_mean(problem.y, weights) ** 2)
    return replace(
        fit,
        method="York",
        curve=replace(fit.curve, basis=basis, beta=beta, covariance_factor=factor),
        columns=data.names,
        intercept=float(basis.convert_to_raw(beta)[0]),
        r2=compute_r_squared(fit.chi2, tss),
        profile=YorkProfile(
            problem.compute_profile, (x0, y0), m, float(fit.errors[-1]), problem.intercept
        ),
    )


def _find_best_slope(problem: YorkProblem) -> float:
    """Bracket every local minimum of χ², solve each by Brent's method, and return the lowest."""
    from scipy.optimize import brentq  # deferred: the import outlasts most fits

    def compute_derivative(m: float) -> float:
        return float(problem.compute_profile(m)[1][0])

    slopes = _make_trial_slopes(problem)
    chi2, derivatives, _ = problem.compute_profile(slopes)
    minima: list[float] = []
    for k in np.flatnonzero((derivatives[:-1] < 0) & (derivatives[1:] >= 0)):
        left, right = slopes[k : k + 2].tolist()
        if compute_derivative(left) * compute_derivative(right) < 0:
            minima.append(
                brentq(
                    compute_derivative,
                    left,
                    right,
                    xtol=math.ulp(0),
                    maxiter=MAX_BRENT_STEPS,
                    disp=False,
                )
            )
        else:  # the minimum is within rounding of one end
            minima += [left, right]
    if minima:
        minimum_chi2 = problem.compute_profile(minima)[0]
        if minimum_chi2.min() < (1 - MIN_RELATIVE_DEPTH) * min(chi2[0], chi2[-1]):
            return minima[minimum_chi2.argmin()]
    raise FitError(
        "chi2 has no minimum at a finite slope: sigma_x (median "
        f"{math.sqrt(np.median(problem.x_variance)):.3g}) is too large for the range of x "
        f"({np.ptp(problem.x):.3g}). Check sigma_x."
    )


def _make_trial_slopes(problem: YorkProblem) -> Array:
    """Return increasing slopes, with at most one minimum of χ² between neighbours.

    With fixed weights, χ² would be a parabola. A point's weight changes only as |m| passes its
    σ_y / σ_x, and smoothly in log |m|. So the grid is uniform in log |m|, and finest there.
    """
    has_error = problem.x_variance > 0
    ratios = np.sqrt(problem.y_variance[has_error] / problem.x_variance[has_error])
    low = ratios.min() / TRANSITION_WIDTH
    high = ratios.max() * TRANSITION_WIDTH
    aspect_ratio = np.linalg.norm(problem.y) / np.linalg.norm(problem.x)
    vertical = MAX_SLOPE_RATIO * max(ratios.max(), aspect_ratio)
    fine = _make_log_grid(low, high, FINE_SLOPES_PER_DECADE)
    magnitudes = np.append(fine, _make_log_grid(high, vertical, COARSE_SLOPES_PER_DECADE)[1:])
    return np.concatenate([-magnitudes[::-1], [0.0], magnitudes])


def _make_log_grid(low: float, high: float, points_per_decade: int) -> Array:
    return np.geomspace(low, high, 1 + math.ceil(points_per_decade * math.log10(high / low)))


# The table has the slopes `slope` + `slope_error` × sinh(t), which reach 10⁷ errors.
MAX_TABLE_ARGUMENT = 17
KNOT_COUNT = 171  # each costs a pass over the data; between them, a spline is good to 10⁻³
TABLE_LENGTH = 3_401
MIN_OPEN_RATIO = 1e4  # an end this many parabolic half-widths away belongs to a vertical line
MAX_SCAN_RADIUS = 5
SCAN_RADIUS_COUNT = 25


@dataclass(frozen=True, eq=False)
class YorkProfile:
    """The `LikelihoodProfile` of York's line."""

    evaluate: Callable[[Array], tuple[Array, Array, Array]]  # `YorkProblem.compute_profile`
    origin: tuple[float, float]  # of its x and y
    slope: float
    slope_error: float
    has_intercept: bool
    systematic: float = 0.0

    @cached_property
    def _table(self) -> Array:
        """The rows √P with the sign of m − `slope`, m, ĉ and s."""
        from scipy.interpolate import PchipInterpolator

        knots = np.linspace(-MAX_TABLE_ARGUMENT, MAX_TABLE_ARGUMENT, KNOT_COUNT)
        chi2, _, pivot = self.evaluate(self.slope + self.slope_error * np.sinh(knots))
        centre = KNOT_COUNT // 2
        # A running maximum bridges any further minimum, so that the root increases with the slope.
        left, right = (np.maximum.accumulate(chi2[centre::step]) for step in (-1, 1))
        roots = np.sign(knots) * np.sqrt(np.append(left[:0:-1], right) - chi2[centre])
        t = np.linspace(-MAX_TABLE_ARGUMENT, MAX_TABLE_ARGUMENT, TABLE_LENGTH)
        # A piecewise-monotone spline can't overshoot at the spike that χ² may have near m = 0.
        spline = PchipInterpolator(knots, [np.arcsinh(roots), *pivot], axis=1)
        compressed_roots, mean_x, mean_y, variance = spline(t)
        slopes = self.slope + self.slope_error * np.sinh(t)
        intercepts = self.origin[1] + mean_y - slopes * (self.origin[0] + mean_x)
        intercept_errors = np.sqrt(variance + self.systematic**2)
        return np.array([np.sinh(compressed_roots), slopes, intercepts, intercept_errors])

    def _transform(self, u: Array) -> tuple[Array, Array]:
        """Return the parameters at the point `u` of the disc, and their Jacobian."""
        roots = self._table[0]
        index = min(max(int(roots.searchsorted(u[0])), 1), len(roots) - 1)
        below, above = self._table[:, index - 1], self._table[:, index]
        derivatives = (above - below) / max(above[0] - below[0], math.ulp(above[0]))
        _, m, c, s = below + derivatives * (np.clip(u[0], below[0], above[0]) - below[0])
        _, dm, dc, ds = derivatives
        first = 0 if self.has_intercept else 1
        return np.array([c + s * u[1], m])[first:], np.array([[dc + ds * u[1], s], [dm, 0]])[first:]

    def compute_interval(self, index: int, threshold: float) -> Interval:
        gradient = np.eye(1 + self.has_intercept)[index]
        return self.compute_function_interval(lambda p: (p[index], gradient), threshold)

    def compute_function_interval(
        self, function: ParameterFunction, threshold: float, external_count: int = 0
    ) -> Interval:
        radius = math.sqrt(threshold)
        lower, upper = find_function_range(function, self._transform, 2, external_count, radius)
        if self._table[0, 0] < -radius and radius < self._table[0, -1]:
            return lower, upper
        # The region reaches the ends of the table, where the line is vertical.
        parameters, jacobian = self._transform(np.zeros(2))
        value, gradient = function(np.append(parameters, np.zeros(external_count)))
        error = math.hypot(*(gradient[: len(parameters)] @ jacobian), *gradient[len(parameters) :])
        limit = MIN_OPEN_RATIO * radius * error
        return (
            -math.inf if value - lower > limit else lower,
            math.inf if upper - value > limit else upper,
        )

    def compute_crossing_interval(
        self, x: float, y: float, y_error: float, threshold: float
    ) -> Interval:
        def solve_line(vector: Array) -> tuple[float, Array]:
            *intercept, slope, external = vector
            solution = (y + y_error * external - sum(intercept)) / slope
            return solution, np.array([-1.0] * len(intercept) + [-solution, y_error]) / slope

        return self.compute_function_interval(solve_line, threshold, external_count=1)

    def compute_scan(self, index: int, values: Array) -> Array:
        """Invert the intervals of increasing radii."""
        radii = np.linspace(0, MAX_SCAN_RADIUS, SCAN_RADIUS_COUNT)
        lower, upper = np.transpose([self.compute_interval(index, radius**2) for radius in radii])
        ends = np.append(lower[::-1], upper)
        is_finite = np.isfinite(ends)
        signed_radii = np.append(-radii[::-1], radii)[is_finite]
        return np.square(np.interp(values, ends[is_finite], signed_radii))

    def compute_grid(
        self, index: int, other_index: int, values: Array, other_values: Array
    ) -> Array:
        nodes = np.meshgrid(values, other_values)
        intercepts, slopes = nodes if index < other_index else nodes[::-1]
        roots, _, c, s = (np.interp(slopes, self._table[1], row) for row in self._table)
        return np.asarray(roots**2 + ((intercepts - c) / s) ** 2)
