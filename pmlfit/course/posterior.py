"""Properties of the Bayesian lesson's densities, measured from its own log densities."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pmlfit._typing import Array
from pmlfit.course.loss_function import LossFunction
from pmlfit.course.overrides import get_globals, override_globals, select_rows

MIN_PRECISION = 1e-60  # of a direction that nothing constrains; its band then fills the figure
SAMPLE_COUNT = 4_000  # in each round of importance sampling; gives moments to about 2%
ROUND_COUNT = 4
PROPOSAL_DEGREES_OF_FREEDOM = 4  # tails heavier than those of a Laplace density
MODE_TOLERANCE = 1e-5  # in the log density: 0.5% of σ for a Gaussian
TRIAL_WIDTHS = np.geomspace(1e-12, 1e10, 12)  # a power law between them interpolates exactly
FAR_WEIGHT = 2.0**20  # beyond the kink of any prior, and a power of 2 so that 0 comes out exactly
KINK_OFFSET = 2.0**-26  # above the centre's first rounding error, about FAR_WEIGHT × 1e-16
NOISE_TOLERANCE = 1e-6  # of σ, for a residual that equals the generator's noise


class Posterior:
    """The distribution of the weights that a log density defines, given the first rows of the data.

    Parameters
    ----------
    w : tf.Variable
        The weights, which are left unchanged.
    log_density : callable
        The log posterior, up to a constant. It reads the data from global variables.
    model : callable
        ``model(X)`` returns the predictions.
    row_count : int
        The number of rows in the data.
    """

    def __init__(
        self, w: Any, log_density: Callable[[], Any], model: Callable[[Any], Any], row_count: int
    ) -> None:
        self._w = w
        self._function = LossFunction([w], log_density)
        self._namespace = get_globals(log_density)
        self._model = model
        self._row_count = row_count

    def compute_moments(self, X: Array, y: Array) -> tuple[Array, Array]:
        """Return the mean and covariance of w given `X` and `y`, the first rows of the data.

        They are exact for a Gaussian, and otherwise estimated by adaptive importance sampling.
        """
        data = select_rows(self._namespace, self._row_count, np.arange(len(y)))
        with override_globals(self._namespace, data), np.errstate(all="ignore"):
            return self._compute_gaussian_moments() or self._sample_moments()

    def predict(self, X: Array, weights: Array) -> Array:
        """Return the model's predictions for `X` at `weights`."""
        with self._function.assign_temporarily(weights):
            return np.asarray(self._model(X))

    def _compute_gaussian_moments(self) -> tuple[Array, Array] | None:
        function = self._function
        model = function.build_quadratic_model(np.zeros(self._w.shape))
        if not np.isfinite(model.hessian).all():
            return None
        # In units of each weight's own curvature, rounding affects all eigenvalues equally.
        scales = np.sqrt(np.abs(model.hessian.diagonal()).clip(min=MIN_PRECISION))
        precisions, axes = np.linalg.eigh(-model.hessian / np.outer(scales, scales))
        factor = axes / np.sqrt(precisions.clip(min=function.epsilon)) / scales[:, None]
        mean = factor @ (factor.T @ model.gradient)
        probes = mean + 3 * np.vstack([factor.T, -factor.T])
        if model.matches(probes, function.evaluate_many(probes), function.epsilon):
            return mean, factor @ factor.T
        return None

    def _sample_moments(self) -> tuple[Array, Array]:
        """Fit a Student's t proposal to the weighted samples of each round."""
        mean = find_mode(self._function, np.zeros(self._w.shape))
        covariance = np.diag(measure_widths(self._function.evaluate_many, mean) ** 2)
        random = np.random.default_rng(0)
        dof = PROPOSAL_DEGREES_OF_FREEDOM
        for _ in range(ROUND_COUNT):
            draws = random.standard_normal((SAMPLE_COUNT, len(mean)))
            draws /= np.sqrt(random.chisquare(dof, (SAMPLE_COUNT, 1)) / dof)
            variances, axes = np.linalg.eigh(covariance)
            points = mean + draws * np.sqrt(np.abs(variances)) @ axes.T
            log_proposal = -(dof + len(mean)) / 2 * np.log1p(np.vecdot(draws, draws) / dof)
            log_weights = self._function.evaluate_many(points) - log_proposal
            log_weights[np.isnan(log_weights)] = -np.inf
            weights = np.exp(log_weights - log_weights.max())
            weights /= weights.sum()
            mean = weights @ points
            covariance = (points - mean).T * weights @ (points - mean)
            if not np.isfinite(covariance).all():
                break
        return mean, covariance


def wrap_log_prior(log_prior: Callable[[], Any], w: Any) -> LossFunction:
    """Return `log_prior` as a function of the weights. A flat prior may return a plain number."""
    from pmlfit.backend import tf

    return LossFunction([w], lambda: tf.cast(log_prior(), w.dtype))


def find_mode(log_density: LossFunction, start: Array) -> Array:
    """Return the peak of `log_density` near `start`, by Nelder–Mead, which tolerates kinks."""
    if not log_density.compute_gradient(start).any():
        return start
    from scipy.optimize import minimize

    simplex = start + np.eye(len(start) + 1, len(start), -1)
    options: Any = {"initial_simplex": simplex, "xatol": np.inf, "fatol": MODE_TOLERANCE}

    def compute_loss(point: Array) -> float:
        return -log_density.evaluate(point)

    result = minimize(compute_loss, start, method="Nelder-Mead", options=options)
    return np.asarray(result.x)


def measure_widths(log_density: Callable[[Array], Array], peak: Array) -> Array:
    """Return the distance from `peak`, along each weight, at which the log density falls by 1/2.

    For a Gaussian that is σ. `log_density` takes [points, weights].
    """
    steps = (np.eye(len(peak))[:, None] * TRIAL_WIDTHS[:, None]).reshape(-1, len(peak))
    values = log_density(np.vstack([peak, peak + steps, peak - steps]))
    # The mean of both sides is insensitive to a `peak` that is slightly off.
    drops = values[0] - values[1:].reshape(2, len(peak), -1).mean(axis=0)
    drops = np.maximum.accumulate(np.nan_to_num(drops, nan=1e30).clip(1e-30, 1e30), axis=1)
    log_widths = [np.interp(np.log(0.5), np.log(row), np.log(TRIAL_WIDTHS)) for row in drops]
    return np.asarray(np.exp(log_widths))


def measure_kink(log_prior: Callable[[], Any], w: Any) -> tuple[Array, Array]:
    """Return the centre and the slope, for each weight, of a prior −Σⱼ slopeⱼ |wⱼ − centreⱼ|.

    The slope is half the jump in the gradient at the centre, so it excludes any smooth term. Such
    a term gets a warning, since a soft threshold can't stand for it.
    """
    function = wrap_log_prior(log_prior, w)
    far_slope = function.compute_gradient(np.full(w.shape, -FAR_WEIGHT))
    centre = _locate_kink(function, np.zeros(w.shape), far_slope, FAR_WEIGHT)
    left, right = (function.compute_gradient(centre + sign * KINK_OFFSET) for sign in (-1, 1))
    slope = (left - right) / 2
    if np.allclose(slope, far_slope, atol=0):
        centre = _locate_kink(function, centre, slope, KINK_OFFSET)  # to the last digit
    else:
        print(
            f"Warning: {log_prior.__name__} is not of the form −Σ slope |w − centre|, and a soft "
            "threshold stands only for that. Add its other terms to the value on the step's tape.",
            file=sys.stderr,
        )
    return centre, slope


def _locate_kink(log_prior: LossFunction, point: Array, slope: Array, distance: float) -> Array:
    """Return the centre of a Laplace prior with this `slope`, if within `distance` of `point`."""
    offsets = distance * np.eye(len(point))
    difference = log_prior.evaluate_many(point + offsets) - log_prior.evaluate_many(point - offsets)
    shift: Array = np.divide(difference, 2 * slope, out=np.zeros(len(point)), where=slope != 0)
    return point + shift


def find_truth(
    x: Array,
    y: Array,
    sigma: Any,
    w_true: Sequence[float],
    seed: int,
    design: Callable[[Array], Array],
    predict: Callable[[Array, Array], Array],
) -> Array | None:
    """Return the weights at which the model equals the line that generated y, if there are any.

    y counts as generated if most of its residuals from the line `w_true` are the noise that
    `pml.line_data` draws for `seed`. Data from a file therefore have no truth.
    """
    random = np.random.RandomState(seed)
    random.uniform(size=len(x))
    line = w_true[0] + w_true[1] * x
    mismatch = np.abs((y - line) / sigma - random.standard_normal(len(x)))
    X = design(x)
    weights = np.linalg.lstsq(X, line)[0]
    is_generated = np.median(mismatch) < NOISE_TOLERANCE
    return weights if is_generated and np.allclose(predict(X, weights), line) else None
