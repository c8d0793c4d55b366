"""Choose a learning rate for a lesson's own loss, and run its own step to convergence.

The solver wraps the lesson's step in the momentum of FISTA (Beck and Teboulle 2009), with the
gradient restart of O'Donoghue and Candès (2015). It never evaluates a loss, so it follows any step.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from pmlfit._console import show_progress
from pmlfit._typing import Array
from pmlfit.backend import tf
from pmlfit.course.loss_function import LossFunction
from pmlfit.course.overrides import override_globals

MAX_POWER_ITERATION_COUNT = 30
CURVATURE_TOLERANCE = 0.02  # per iteration, which leaves about 15%; descent tolerates 50%
TRIAL_RATES = 4.0 ** np.arange(-8, 9)  # in units of 1 / curvature
MIN_SMOOTH_STEP = 0.2  # in those units; a smooth loss has its lowest point at 1 or beyond
KINK_RATE_FRACTION = 0.01  # steps don't shrink at a kink, so this is also their final precision
STEP_TOLERANCE = 1e-11  # of the largest weight; leaves 8 digits at a condition number of 1,000
MAX_FINAL_STEP = 1e-6  # of the largest weight; above this, the error can show in a figure
MAX_STEP_COUNT = 5_000  # for each λ; momentum needs about 25 √(condition number)
PROBE_SCALES = (0.1, 1.0, 30.0)  # of typical weights, so that a cap or a cut-off takes effect
PROBE_TOLERANCE = 1e-9  # relative; far above rounding, and far below the effect of an edit
COMPILATION_ERRORS = (tf.errors.OpError, AttributeError, TypeError, NotImplementedError, ValueError)

type Step = Callable[[Any, Any], Any]  # step(rate, lam) updates the weights


@contextmanager
def assign_weights(w: tf.Variable, values: Any) -> Iterator[None]:
    """Set `w` to `values` inside a ``with`` block, and restore it afterwards."""
    original = w.numpy()
    w.assign(values)
    try:
        yield
    finally:
        w.assign(original)


def estimate_learning_rate(loss: Callable[[], Any], w: tf.Variable) -> float:
    """Return 1 / (the largest curvature of `loss`), which is half the limit of stable descent.

    The curvature is measured by power iteration on Hessian-vector products, at w = 0 and at the
    lowest point along the gradient from there.

    Parameters
    ----------
    loss : callable
        A function of `w` with no arguments.
    w : tf.Variable
        The weights, which are left unchanged.

    Returns
    -------
    float
        The learning rate. For a loss with a kink, it is a small fraction of the rate that reaches
        that lowest point in one step.
    """
    function = LossFunction([w], loss)
    origin = np.zeros(w.shape)
    vector = np.random.default_rng(0).standard_normal(w.shape)
    curvature, vector = _measure_curvature(function, origin, vector)

    rates = TRIAL_RATES / (curvature or 1.0)
    points = -rates[:, None] * function.compute_gradient(origin)
    losses = np.nan_to_num(function.evaluate_many(points), nan=np.inf)
    best = len(rates) - 1 - int(losses[::-1].argmin())  # the last of equals, for a zero gradient
    curvature = max(curvature, _measure_curvature(function, points[best], vector)[0])
    if rates[best] * curvature < MIN_SMOOTH_STEP:
        return float(KINK_RATE_FRACTION * rates[best])
    return 1 / curvature


def _measure_curvature(function: LossFunction, point: Array, vector: Array) -> tuple[float, Array]:
    """Return the Hessian's largest absolute eigenvalue, or 0 if not finite, and its eigenvector."""
    curvature = 0.0
    for _ in range(MAX_POWER_ITERATION_COUNT):
        product = function.compute_hessian_product(point, vector / np.linalg.norm(vector))
        previous, curvature = curvature, float(np.linalg.norm(product))
        if not 0 < curvature < np.inf:
            return 0.0, vector
        vector = product
        if curvature < (1 + CURVATURE_TOLERANCE) * previous:
            break
    return curvature, vector


def is_same_function(
    function: Callable[[], Any], reference: Callable[[Array], Array], w: tf.Variable, scale: float
) -> bool:
    """Return whether `function()` equals ``reference(weights)`` at random weights near `scale`."""
    random = np.random.default_rng(0)
    for factor in PROBE_SCALES:
        weights = factor * scale * random.standard_normal(w.shape)
        with assign_weights(w, weights):
            actual = np.asarray(function())
        expected = reference(weights)
        tolerance = PROBE_TOLERANCE * max(np.abs(expected).max(), np.abs(actual).max())
        if actual.shape != np.shape(expected) or not np.abs(actual - expected).max() <= tolerance:
            return False
    return True


def apply_soft_threshold(values: Array, threshold: float) -> Array:
    """Return sign(values) · max(|values| − threshold, 0)."""
    return values - np.clip(values, -threshold, threshold)


class StepSolver:
    """Find where a lesson's step stops changing the weights, for each of several λ.

    Parameters
    ----------
    step : callable
        ``step(rate, lam)`` updates `w` by one step of plain or proximal descent.
    w : tf.Variable
        The weights, which are left unchanged.
    namespace : dict
        The global variables that `step` reads.
    """

    def __init__(self, step: Step, w: tf.Variable, namespace: dict[str, Any]) -> None:
        self._step = step
        self._w = w
        self._namespace = namespace
        # The data are arguments, so that folds of equal size share one compilation.
        self._compiled = tf.function(self._iterate, jit_compile=True)
        self._accepts_tensors = True
        self._has_warned = False

    def solve_path(self, lams: Array, rate: float, data: Mapping[str, Array]) -> Array:
        """Return the weights for each λ, as [lams, weights].

        Parameters
        ----------
        lams : ndarray
            In any order. Each starts from the solution of the next larger, and the largest from 0.
        rate : float
            The initial learning rate, which is halved wherever it overshoots.
        data : mapping of str to ndarray
            Replacements for global variables.
        """
        if self._accepts_tensors:
            tensors = {name: tf.constant(value) for name, value in data.items()}
            with suppress(*COMPILATION_ERRORS):
                return self._run(self._compiled, lams, rate, tensors)
            self._accepts_tensors = False
        with override_globals(self._namespace, data):
            with suppress(*COMPILATION_ERRORS):  # the step applies NumPy to the data
                return self._run(tf.function(self._iterate, jit_compile=True), lams, rate, {})
            return self._run(tf.function(self._iterate), lams, rate, {})  # XLA lacks an operation

    def _run(
        self, iterate: Callable[..., Any], lams: Array, rate: float, data: Mapping[str, Any]
    ) -> Array:
        path = np.empty((len(lams), self._w.shape[0]))
        last_steps = np.empty(len(lams))
        dtype = self._w.dtype
        with assign_weights(self._w, tf.zeros_like(self._w)):
            for index in show_progress(np.argsort(-lams), "λ"):
                arguments = tf.constant(rate, dtype), tf.constant(lams[index], dtype)
                last_steps[index] = iterate(*arguments, data)
                path[index] = self._w.numpy()
        is_inaccurate = ~(last_steps <= MAX_FINAL_STEP * np.abs(path).max(axis=1))
        if is_inaccurate.any() and not self._has_warned:
            self._has_warned = True
            print(
                f"Warning: the step has not converged after {MAX_STEP_COUNT:,} iterations at "
                f"λ = {lams[is_inaccurate].max():.3g}. Results for such λ are approximate.",
                file=sys.stderr,
            )
        return path

    def _iterate(self, rate: tf.Tensor, lam: tf.Tensor, data: Mapping[str, Any]) -> tf.Tensor:
        """Iterate from the current weights, and return the size of the last move."""
        w = self._w
        point = tf.identity(w)
        velocity = tf.zeros_like(point)
        age = tf.zeros_like(rate)  # steps since the last restart
        for _ in tf.range(MAX_STEP_COUNT):
            start = point + tf.maximum(age - 1, 0) / (age + 2) * velocity
            w.assign(start)
            with override_globals(self._namespace, data):
                self._step(rate, lam)
            end = tf.identity(w)
            change = tf.reduce_max(tf.abs(end - start))
            if change <= STEP_TOLERANCE * tf.reduce_max(tf.abs(end)):
                point = end
                break
            is_reversed = ~(tf.reduce_sum((end - point) * velocity) >= 0)  # true for NaN too
            if is_reversed & (age <= 1):
                # Two steps without momentum oppose each other only if the rate overshoots.
                rate /= 2
                point -= velocity
            else:
                velocity = end - point
                point = end
            if is_reversed | (tf.reduce_sum((end - start) * velocity) < 0):
                velocity = tf.zeros_like(point)
                age = tf.zeros_like(rate)
            else:
                age += 1
        w.assign(point)
        return tf.reduce_max(tf.abs(velocity))
