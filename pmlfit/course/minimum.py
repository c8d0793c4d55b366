"""Minimise a lesson's loss independently of its descent, and test a point for convergence.

The methods are Newton's with backtracking, BFGS, Nelder–Mead and truncated conjugate gradients:
Nocedal and Wright, Numerical Optimization, 2nd edition (2006), chapters 3, 6, 9 and 7.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.course.history import History
from pmlfit.course.loss_function import MAX_HESSIAN_SIZE, LossFunction, QuadraticModel

type MinimumKind = Literal["quadratic", "smooth", "kink", "asymptotic", "unbounded", "unknown"]

RELATIVE_TOLERANCE = 1e-6  # of each parameter, in float64
ROUNDING_ULPS = 1000  # the rounding error of a sum over the data, in units of epsilon
SAFETY_FACTOR = 10  # on an estimate of rounding error that is only an order of magnitude
ZERO_SCALE_FRACTION = 1e-3  # a parameter near 0 is measured against this much of the others
MAX_NEWTON_STEPS = 50  # each gains 15 digits on a quadratic, and a factor of e on a logistic loss
MAX_STEP_HALVINGS = 8  # a Newton step that needs more is crossing a kink
MAX_DRIFT_STEPS = 3  # successive steps of constant length that no longer lower the loss
DRIFT_TOLERANCE = 0.1  # relative change in length between such steps
MAX_BFGS_ITERATIONS = 100
MAX_SIMPLEX_EVALUATIONS = 1000  # enough for a few parameters, in under a second
MAX_CG_ITERATIONS = 50  # each takes one pass over the data
CG_RESIDUAL_FRACTION = 1e-3  # three digits of the Newton step decide the comparison
UNBOUNDED_FACTOR = 1e9  # a loss that falls by this multiple of its own size has no lower bound
RAY_SCALES = 4.0 ** np.arange(11)  # multiples of a point, up to a million
SATURATION_SCALES = (0, 0.5, 0.9, 1, 1.1)  # multiples of a point at the edge of the loss's domain
ASYMPTOTE_FRACTION = 1e-3  # of the loss at the origin; Keras's clipped probabilities leave 1e-7
KINK_PROBE_ULPS = 16  # reaches past a kink that a parameter sits on, despite rounding
KINK_PROBE_RATIO = 100  # between the long and the short probe of the gradient
SEGMENT_SAMPLE_COUNT = 12  # points at which the loss is tested for convexity
VISITED_SAMPLE_COUNT = 4  # epochs among which a search takes its starting point


@dataclass(frozen=True, eq=False)
class Minimum:
    """The result of `find_minimum`.

    Attributes
    ----------
    kind : str
        ``"quadratic"``: the loss is a quadratic, as is the χ² of a linear model.
        ``"smooth"``: any other minimum that has a Hessian.
        ``"kink"``: the gradient is discontinuous at the minimum, as with tf.abs.
        ``"asymptotic"``: the loss approaches its lower bound only as the parameters grow.
        ``"unbounded"``: the loss has no lower bound.
        ``"unknown"``: the search failed, the loss is random, or there are too many parameters.
    point : ndarray
        The minimum if it was `found`, and otherwise the best point of the descent.
    loss : float
        The loss at `point`.
    hessian : ndarray or None
        For the first two kinds.
    """

    kind: MinimumKind
    point: Array
    loss: float
    hessian: Array | None = None

    @property
    def found(self) -> bool:
        """Whether `point` is a minimum."""
        return self.kind in ("quadratic", "smooth", "kink")


class _UnboundedError(Exception):
    """Ends a search of a loss that has no lower bound."""


def find_minimum(history: History, *other_histories: History) -> Minimum:
    """Find the minimum of a loss, starting from the best point of a descent.

    Parameters
    ----------
    history : History
    *other_histories : History
        Other descents of the same loss. Each starts a search, and the lowest result is returned.

    Returns
    -------
    Minimum
    """
    loss_function = history.loss_function
    histories = (history, *other_histories)
    for run in histories:
        run.loss_function.exact_model = None  # the data may have changed since it was set
    visited = [_sample_path(run) for run in histories]
    with np.errstate(all="ignore"):
        minima = [_minimise_from_best(loss_function, visited[0])]
        if model := _verify_quadratic(loss_function, minima[0], np.vstack(visited)):
            for run in histories:
                run.loss_function.exact_model = model
            return Minimum("quadratic", model.centre, model.loss, model.hessian)
        for points in visited[1:]:
            # A search for a kink takes hundreds of evaluations, so it is not repeated in one basin.
            kinks = [minimum.point for minimum in minima if minimum.kind == "kink"]
            if not any(_is_convex_between(loss_function, points[-1], kink) for kink in kinks):
                minima.append(_minimise_from_best(loss_function, points))
    return _select_lowest(minima, histories)


def _is_convex_between(loss_function: LossFunction, start: Array, end: Array) -> bool:
    """Return whether the loss is convex and decreasing along the segment from `start` to `end`."""
    changes = np.diff(loss_function.evaluate_many(np.linspace(start, end, SEGMENT_SAMPLE_COUNT)))
    rounding_error = ROUNDING_ULPS * loss_function.epsilon * np.abs(changes).max()
    return bool(np.all(changes <= 0) and np.all(np.diff(changes) >= -rounding_error))


def _select_lowest(minima: list[Minimum], histories: Sequence[History]) -> Minimum:
    """Return the lowest of `minima`. Of equal ones, prefer one that a descent ended near."""
    for minimum in minima:
        if minimum.kind == "unbounded":
            return minimum
    lowest_loss = min(minimum.loss for minimum in minima)
    margin = get_relative_tolerance(histories[0].loss_function.epsilon) * abs(lowest_loss)
    ends = np.nan_to_num([history.last for history in histories], nan=np.inf)
    return min(
        (minimum for minimum in minima if not minimum.loss > lowest_loss + margin),
        key=lambda minimum: (not minimum.found, np.abs(ends - minimum.point).max(axis=1).min()),
    )


def ensure_lowest(minimum: Minimum, histories: Mapping[str, History]) -> Minimum:
    """Return `minimum`, unless one of `histories` ends below it and so leads to a lower one."""
    if minimum.kind == "quadratic":
        return minimum
    losses = [history.loss_function.evaluate(history.last) for history in histories.values()]
    is_lowest = not any(
        loss < minimum.loss and not np.isclose(loss, minimum.loss) for loss in losses
    )
    return minimum if is_lowest else find_minimum(*histories.values())


def _sample_path(history: History) -> Array:
    epochs = np.linspace(0, history.epochs, VISITED_SAMPLE_COUNT).astype(int)
    return history.path.take(np.unique(epochs), axis=0)


def _minimise_from_best(loss_function: LossFunction, visited: Array) -> Minimum:
    losses = np.nan_to_num(loss_function.evaluate_many(visited), nan=np.inf, posinf=np.inf)
    start = visited[losses.argmin()]
    result: Minimum | MinimumKind = "unknown"
    if np.isfinite(losses.min()) and loss_function.is_deterministic(start):
        if len(start) <= MAX_HESSIAN_SIZE:
            result = _minimise_newton(loss_function, start) or _search(loss_function, start)
        elif decays_along_ray(loss_function, start):
            result = "asymptotic"
    return result if isinstance(result, Minimum) else Minimum(result, start, float(losses.min()))


def _verify_quadratic(
    loss_function: LossFunction, minimum: Minimum, visited: Array
) -> QuadraticModel | None:
    """Return the model at `minimum`, if it gives the loss at `visited` and far around."""
    if minimum.hessian is None:
        return None
    point = minimum.point
    model = QuadraticModel(point, minimum.loss, np.zeros_like(point), minimum.hessian)
    distant = point + (1 + np.abs(point)) * np.random.default_rng(0).normal(0, 3, (3, len(point)))
    points = np.vstack([distant, visited])
    points = points[np.isfinite(model.evaluate_many(points))]  # a diverged run overflows
    losses = loss_function.evaluate_many(points)
    # A visited point can be so near the minimum that its loss is only rounding error.
    rounding_error = _estimate_loss_rounding(model, loss_function.epsilon)
    is_resolved = ~(np.abs(losses - minimum.loss) * loss_function.epsilon**0.5 < rounding_error)
    is_resolved[: len(distant)] = True
    is_exact = model.matches(points[is_resolved], losses[is_resolved], loss_function.epsilon)
    return model if is_exact else None


def _estimate_loss_rounding(model: QuadraticModel, epsilon: float) -> float:
    """Estimate how much the loss at a minimum changes through the rounding of its residuals."""
    rounding = epsilon * np.abs(model.centre)
    residual_error = np.sqrt(rounding @ np.abs(model.hessian) @ rounding)
    first_order = epsilon * abs(model.loss) + residual_error * np.sqrt(abs(model.loss))
    return float(SAFETY_FACTOR * first_order + ROUNDING_ULPS * residual_error**2)


def _minimise_newton(loss_function: LossFunction, point: Array) -> Minimum | MinimumKind | None:
    """Run Newton's method with backtracking. Return None if it stalls."""
    epsilon = loss_function.epsilon
    previous_length = np.inf
    drift_count = 0
    for _ in range(MAX_NEWTON_STEPS):
        if decays_along_ray(loss_function, point):
            return "asymptotic"
        model = loss_function.build_quadratic_model(point)
        step = _solve_newton_step(model, epsilon)
        if step is None:
            return None

        if _is_negligible(step, model, epsilon):
            point = point - step
            return Minimum("smooth", point, loss_function.evaluate(point), model.hessian)

        # Newton's steps shrink near a minimum, and keep their length along an exponential tail.
        length = float(np.linalg.norm(step))
        is_flat = model.gradient @ step < epsilon**0.5 * abs(model.loss)
        drift_count = (
            drift_count + 1
            if is_flat and abs(length / previous_length - 1) < DRIFT_TOLERANCE
            else 0
        )
        if drift_count == MAX_DRIFT_STEPS:
            return "asymptotic"
        previous_length = length

        trials = (point - step / 2**halvings for halvings in range(MAX_STEP_HALVINGS))
        trial = next(
            (trial for trial in trials if loss_function.evaluate(trial) < model.loss), None
        )
        if trial is None:
            return None
        point = trial
    return None


def _search(loss_function: LossFunction, start: Array) -> Minimum | MinimumKind:
    """Run BFGS and then, unless Newton's method can finish, Nelder–Mead."""
    from scipy.optimize import minimize

    start_loss = loss_function.evaluate(start)

    def evaluate(point: Array) -> float:
        loss = loss_function.evaluate(point)
        if loss < start_loss - UNBOUNDED_FACTOR * (1 + abs(start_loss)):
            raise _UnboundedError
        return np.inf if np.isnan(loss) else loss

    try:
        gradient = loss_function.compute_gradient
        bfgs = minimize(
            evaluate, start, jac=gradient, method="BFGS", options={"maxiter": MAX_BFGS_ITERATIONS}
        )
        point = bfgs.x if bfgs.fun < start_loss else start
        if result := _minimise_newton(loss_function, point):
            return result
        xatol = RELATIVE_TOLERANCE * ZERO_SCALE_FRACTION * (1 + np.abs(point).max())
        simplex = minimize(
            evaluate,
            point,
            method="Nelder-Mead",
            options={"xatol": xatol, "fatol": np.inf, "maxfev": MAX_SIMPLEX_EVALUATIONS},
        )
    except _UnboundedError:
        return "unbounded"
    if _falls_until_undefined(loss_function, simplex.x):
        return "asymptotic"
    if simplex.success and has_kink(loss_function, simplex.x):
        return Minimum("kink", simplex.x, float(simplex.fun))
    return _minimise_newton(loss_function, simplex.x) or "unknown"


def _falls_until_undefined(loss_function: LossFunction, point: Array) -> bool:
    """Return whether scaling up `point` lowers the loss until it is NaN, as 0 × log(0) is."""
    losses = loss_function.evaluate_many(np.outer(SATURATION_SCALES, point))
    return bool(np.all(np.diff(losses[:-1]) < 0) and np.isnan(losses[-1]))


def has_kink(loss_function: LossFunction, point: Array) -> bool:
    """Return whether the gradient jumps at `point`, where a smooth one would change linearly."""
    direction = np.random.default_rng(0).uniform(0.5, 1, len(point))
    offset = get_relative_tolerance(loss_function.epsilon) * (1 + np.abs(point).max()) * direction
    gradient = loss_function.compute_gradient
    short_change, long_change = (
        np.linalg.norm(gradient(point + scale * offset) - gradient(point - scale * offset))
        for scale in (1, KINK_PROBE_RATIO)
    )
    return bool(short_change > long_change / KINK_PROBE_RATIO**0.5)


def decays_along_ray(loss_function: LossFunction, point: Array) -> bool:
    """Return whether the loss falls towards 0 as `point` is scaled up, as for separable classes."""
    losses: list[float] = []
    for scale in RAY_SCALES:
        loss = loss_function.evaluate(scale * point)
        if np.isnan(loss):  # a saturated probability gives 0 × log(0)
            break
        if loss < 0 or (losses and loss > losses[-1]):
            return False
        losses.append(loss)
    return len(losses) > 1 and losses[-1] < ASYMPTOTE_FRACTION * loss_function.evaluate(0 * point)


def get_relative_tolerance(epsilon: float) -> float:
    """Return the relative distance from a minimum that counts as converged in this precision."""
    return max(RELATIVE_TOLERANCE, ROUNDING_ULPS * epsilon)


def is_close(point: Array, reference: Array, epsilon: float) -> bool:
    """Return whether each element of `point` is within the relative tolerance of `reference`."""
    scales = np.abs(reference) + ZERO_SCALE_FRACTION * np.abs(reference).max()
    return bool(np.all(np.abs(point - reference) <= get_relative_tolerance(epsilon) * scales))


def is_local_minimum(loss_function: LossFunction, point: Array) -> bool:
    """Return whether the Newton step from `point` is negligible, with no negative curvature.

    A parameter that sits on a kink, as LASSO's zeros do, is held fixed if the loss rises on both
    sides of it. The test uses nothing but the derivatives at `point`.
    """
    is_free = ~_find_kink_parameters(loss_function, point)
    if not is_free.any():
        return True
    if len(point) > MAX_HESSIAN_SIZE:
        return _is_cg_step_negligible(loss_function, point, is_free)
    full = loss_function.build_quadratic_model(point)
    hessian = full.hessian[np.ix_(is_free, is_free)]
    model = QuadraticModel(point[is_free], full.loss, full.gradient[is_free], hessian)
    step = _solve_newton_step(model, loss_function.epsilon)
    return step is not None and _is_negligible(step, model, loss_function.epsilon)


def _find_kink_parameters(loss_function: LossFunction, point: Array) -> Array:
    """Return the mask of parameters whose gradient jumps to the other sign just downhill."""
    gradient = loss_function.compute_gradient(point)
    ulps = loss_function.epsilon * np.abs(point) + float(np.finfo(np.float32).tiny) ** 0.5
    uphill = np.where(gradient < 0, -1, 1)  # tf.abs has a gradient of exactly 0 on its kink
    offset = KINK_PROBE_ULPS * ulps * uphill
    near = loss_function.compute_gradient(point - offset)
    far = loss_function.compute_gradient(point - KINK_PROBE_RATIO * offset)
    return np.asarray((near * uphill < 0) & (np.abs(near - gradient) > np.abs(far - near)))


def _compute_scales(model: QuadraticModel) -> tuple[Array, float]:
    """Return √Hᵢᵢ, which makes the parameters' units irrelevant, and the size in those units."""
    scales = np.sqrt(np.abs(model.hessian.diagonal()))
    scales[scales == 0] = 1
    return scales, max(float(np.abs(scales * model.centre).max()), abs(model.loss) ** 0.5)


def _solve_newton_step(model: QuadraticModel, epsilon: float) -> Array | None:
    """Return H⁺g, or None if the model has no minimum or no curvature at all."""
    is_finite = np.isfinite(model.hessian).all() and np.isfinite(model.gradient).all()
    if not (is_finite and model.hessian.any()):
        return None
    scales, size = _compute_scales(model)
    curvatures, directions = np.linalg.eigh(model.hessian / scales / scales[:, None])
    slopes = directions.T @ (model.gradient / scales)
    is_curved = curvatures > SAFETY_FACTOR * epsilon  # the scaled diagonal is 1
    # Along a symmetry of the loss, the slope is of second order in the distance to the minimum.
    max_flat_slope = max(ROUNDING_ULPS * epsilon, SAFETY_FACTOR * RELATIVE_TOLERANCE**2) * size
    has_negative_curvature = curvatures[0] < -SAFETY_FACTOR * get_relative_tolerance(epsilon)
    if has_negative_curvature or np.any(np.abs(slopes[~is_curved]) > max_flat_slope):
        return None
    step: Array = directions[:, is_curved] @ (slopes[is_curved] / curvatures[is_curved])
    return step / scales


def _is_negligible(step: Array, model: QuadraticModel, epsilon: float) -> bool:
    """Return whether the Newton `step` is within the tolerance, or gains only rounding error."""
    if model.gradient @ step / 2 <= _estimate_loss_rounding(model, epsilon):
        return True
    scales, size = _compute_scales(model)
    sizes = np.abs(model.centre) + ZERO_SCALE_FRACTION * size / scales
    # A loss of zero at the origin offers no scale, so only there is the tolerance absolute.
    is_at_origin = np.abs(model.centre).max() < EPS and is_close(step, model.centre, epsilon)
    return bool(is_at_origin or np.all(np.abs(step) <= get_relative_tolerance(epsilon) * sizes))


def _is_cg_step_negligible(loss_function: LossFunction, point: Array, is_free: Array) -> bool:
    """Test the Newton step by conjugate gradients, whose iterates only grow in length."""
    epsilon = loss_function.epsilon
    max_length = get_relative_tolerance(epsilon) * np.linalg.norm(point)
    residual = direction = gradient = is_free * loss_function.compute_gradient(point)
    step = np.zeros_like(point)
    max_curvature = 0.0
    for _ in range(MAX_CG_ITERATIONS):
        if np.linalg.norm(residual) <= CG_RESIDUAL_FRACTION * np.linalg.norm(gradient):
            break
        product = is_free * loss_function.compute_hessian_product(point, direction)
        curvature = direction @ product / (direction @ direction)
        if abs(curvature) < epsilon**0.5 * max_curvature:  # the null space holds only rounding
            break
        max_curvature = max(max_curvature, curvature)
        step_size = residual @ residual / (direction @ product)
        step = step + step_size * direction
        if not (curvature > 0 and np.linalg.norm(step) <= max_length):
            return False
        previous_norm = residual @ residual
        residual = residual - step_size * product
        direction = residual + residual @ residual / previous_norm * direction
    return max_curvature > 0  # with no gradient at all, the point is on a plateau or a saddle
