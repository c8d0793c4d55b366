"""The Levenberg–Marquardt method: from one start to a verified local minimum.

The iteration is that of J. J. Moré, "The Levenberg–Marquardt algorithm: implementation and theory"
(1978). Bounds are handled by an active set, and the Poisson likelihood's μ ≥ 0 by a logarithmic
barrier (Nocedal and Wright, Numerical Optimization, 2nd edition, sections 16.7 and 19.6).

Distances are measured in standard errors: in units of `scatter`, along `covariance_factor`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import mul

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.nonlinear import trust_region
from pmlfit.nonlinear.factorisation import CholeskyFactors, SvdFactors, factorise_gram
from pmlfit.nonlinear.objective import ChiSquareObjective, PoissonDevianceObjective

# Convergence.
EXACT_FIT_ROUNDINGS = 30  # residuals within this many rounding errors are an exact fit
MAX_STEPS = 200
MAX_STEP_TRIALS = 40  # shrinks the trust region by 1e-24
TOLERANCE = 2e-9  # the final distance to the minimum
MIN_ASSUMED_RATE = 0.02  # one observed ratio of distances can be small by chance
MIN_STABLE_DETERMINANT = 1e-3  # below it, even the last step changes the covariance
STALL_TOLERANCE = 1e-4  # the distance at which rounding in the derivatives can stop progress
ROUNDING_TOLERANCE = 0.01  # the distance accepted where float64 can't resolve a smaller one
MAX_EXACT_ROUNDING = 1e-5  # of ‖y/σ‖; an "exact" fit with more rounding is cancellation
MIN_PROGRESS_RATIO = 0.99  # a step that reduces neither the cost nor the distance by this stalls
NEWTON_MIN_RATE = 0.3  # Gauss–Newton slower than this pays for a Hessian, ...
NEWTON_MAX_DISTANCE = 0.5  # ... once it is close enough for a quadratic model

# Verification of a stationary point.
MAX_RESTARTS = 10  # escapes from saddle points
MIN_PARAMETER_EFFECT = 1e-4  # |p| ‖∂f/∂p‖ in scatters, below which a parameter is ineffective
MIN_ESCAPE_REDUCTION = 1e-6  # in scatter², so that a flat valley is not taken for a descent
NEGATIVE_CURVATURE = -1e-3  # below the error of `estimate_hessian`, whose unit is Gauss–Newton's
PROBE_LENGTHS = 3.0 ** -np.arange(24)  # from a whole step down to 1e-11 of it
CURVATURE_PROBE_RISE = 0.01  # in scatter²: small enough to be quadratic, and far above rounding
MIN_CURVATURE_RATIO = 10  # true over Gauss–Newton curvature, at which a derivative has vanished
MAX_MAGNITUDE = 1e270  # a parameter or a derivative beyond this is about to overflow
MAX_CANCELLATION = 1e4  # terms this many times larger than y can only be cancelling
MIN_NUMERICAL_SINGULAR_VALUE = 1e-6  # the narrowest valley that differences can follow
DIFFERENCE_AMPLIFICATION = 1e5  # by which finite differences magnify the rounding of f

# The logarithmic barrier, in counts per bin.
MAX_BARRIER_STAGES = 30
MAX_BARRIER_STEPS = 3 * MAX_STEPS  # in all stages; a minimum on the boundary takes about 60
BARRIER_REDUCTION = 20
BARRIER_GROWTH = 2  # while some μ is negative
INITIAL_BARRIER = 0.1
STAGE_TOLERANCE = 0.01  # times √barrier, which is about a binding bin's distance to μ = 0
PEDESTAL_MARGIN = 1.5  # times the most negative μ


@dataclass(eq=False, slots=True)
class LevenbergMarquardtState:
    """The parameters `p`, with the problem linearised there. `SvdFactors` defines the factors."""

    p: Array
    cost: float
    factors: CholeskyFactors | SvdFactors
    scatter: float  # the root mean square residual
    rounding: float  # the norm of the residuals' rounding errors
    residuals: Array | None  # weighted; None if the rows are processed in several chunks
    active_count: int  # the number of parameters held at a bound
    converged: bool = False
    steps: int = 0

    def mark_finished(self, converged: bool, steps: int) -> "LevenbergMarquardtState":
        """Record that a descent ended at this state, and return it."""
        self.converged = converged
        self.steps = steps
        return self

    @property
    def scale(self) -> Array:
        """The norm of each column of the Jacobian."""
        return self.factors.scale

    @property
    def s(self) -> Array:
        """The significant singular values of the scaled Jacobian."""
        return self.factors.svd.s

    @property
    def V(self) -> Array:
        """The right singular vectors of the scaled Jacobian, as columns."""
        return self.factors.svd.V

    @property
    def rank(self) -> int:
        """The number of directions that the data determine, without those that are held."""
        return self.factors.rank

    @property
    def covariance_factor(self) -> Array:
        """A matrix that, times its transpose, is the covariance of p."""
        return self.factors.covariance_factor

    @property
    def cost_tolerance(self) -> float:
        """The rounding error of `cost`, from that of the residuals and that of their sum."""
        return self.rounding * (4 * math.sqrt(self.cost) + self.rounding) + 16 * EPS * self.cost

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding error."""
        return math.sqrt(self.cost) <= EXACT_FIT_ROUNDINGS * self.rounding

    @property
    def is_full_rank(self) -> bool:
        """Whether the data or a bound determine every parameter."""
        return self.factors.rank + self.active_count == len(self.p)


type State = LevenbergMarquardtState


def linearise_at(
    objective: ChiSquareObjective,
    p: Array,
    held_mask: Array | None = None,
    max_cost: float = math.inf,
) -> State | None:
    """Return the state at `p`, or None unless its cost is finite and below `max_cost`.

    The parameters in `held_mask`, and those that the gradient pushes against a bound, are held.
    """
    gram, cost, residuals = objective.compute_gram(p)
    if not cost < max_cost:
        return None
    active_count = 0
    if objective.bounds is not None:
        is_active = objective.bounds.find_active(p, gram[-1, :-1])
        if active_count := int(np.count_nonzero(is_active)):
            held_mask = is_active if held_mask is None else held_mask | is_active
    factors: CholeskyFactors | SvdFactors | None = factorise_gram(gram, held_mask)
    if factors is None:
        R = objective.compute_r_factor(p)
        if not np.isfinite(R).all():
            return None
        factors = SvdFactors(R, held_mask, objective.model.precision)
    cost = max(cost, 0.0)
    scatter = math.sqrt(cost / len(objective.y))
    rounding = EPS * sum(map(abs, map(mul, factors.norms, p.tolist())), objective.target_norm)
    return LevenbergMarquardtState(p, cost, factors, scatter, rounding, residuals, active_count)


def estimate_hessian(objective: ChiSquareObjective, state: State) -> tuple[Array, Array]:
    """Return the eigenvalues of half the cost's Hessian, and its eigenvectors as steps in p.

    Central differences of the gradient are taken along the columns of `covariance_factor`. In that
    basis, every eigenvalue of the Gauss–Newton approximation is 1.
    """
    factor = state.covariance_factor
    noise = state.rounding / state.scatter + EPS * math.sqrt(len(objective.y)) / state.s.min()
    step = state.scatter * math.sqrt(noise + objective.model.precision)
    differences = [
        objective.compute_negative_gradient(state.p - step * direction)
        - objective.compute_negative_gradient(state.p + step * direction)
        for direction in factor.T
    ]
    hessian = np.array(differences) @ factor / (2 * step)
    hessian[~np.isfinite(hessian)] = 0.0  # at the edge of the model's domain
    eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return eigenvalues, factor @ eigenvectors


def find_local_minimum(
    objective: ChiSquareObjective,
    start: Array,
    check_curvature: bool = True,
    tolerance: float = TOLERANCE,
) -> State | None:
    """Return the lowest state reached from `start`, or None if the cost is not finite there.

    The state is `converged` if the gradient vanishes and, with `check_curvature`, the cost rises
    in every direction. Without that check, a start exactly on a ridge can end at a saddle point.
    `tolerance` is the distance to the minimum that may remain.
    """
    if objective.bounds is not None:
        start = objective.bounds.clip(start)
    if isinstance(objective, PoissonDevianceObjective):
        return _minimise_deviance(objective, start, check_curvature, tolerance)
    return _minimise(objective, start, check_curvature, tolerance)


def _minimise(
    objective: ChiSquareObjective, start: Array, check_curvature: bool, tolerance: float
) -> State | None:
    state = linearise_at(objective, start)
    if state is None:
        return None
    model = objective.model
    step_count = 0
    for _ in range(MAX_RESTARTS):
        state = _descend(objective, state, None, tolerance)
        step_count += state.steps
        if not (state.converged and state.is_full_rank):
            state = _descend_with_measured_curvature(objective, state)
        if not model.has_exact_derivatives and _is_ill_conditioned(objective, state):
            return state.mark_finished(False, step_count)
        if state.converged and state.is_full_rank and not check_curvature:
            break

        # First derivatives mislead for a parameter that has lost its effect, or is at a corner.
        is_ineffective = np.abs(state.p) * state.scale < MIN_PARAMETER_EFFECT * state.scatter
        is_ineffective &= ~model.is_linear
        if objective.bounds is not None:
            is_ineffective &= ~objective.bounds.find_active(state.p)
        is_suspect = is_ineffective
        if model.has_exact_derivatives or not state.converged:  # a black box may have no corners
            is_suspect = is_ineffective | model.is_nonsmooth
        if not state.converged and is_suspect.any():
            state = _descend_with_held_parameters(objective, state, is_suspect, is_ineffective)
        lower = _escape_saddle_point(objective, state, is_suspect) if state.converged else None
        if lower is None:
            break
        state = lower
    return state.mark_finished(state.converged and not _has_diverged(objective, state), step_count)


def _descend(
    objective: ChiSquareObjective,
    state: State,
    held_mask: Array | None,
    tolerance: float = TOLERANCE,
) -> State:
    """Iterate from `state` until it converges, stalls or has taken MAX_STEPS."""
    radius = math.inf
    previous_distance = math.inf
    for step_count in range(1, MAX_STEPS + 1):
        distance = state.factors.distance
        rate = distance / previous_distance
        if _has_converged(objective, state, rate, tolerance):
            return state.mark_finished(True, step_count)
        previous_distance = distance
        cost_tolerance = state.cost_tolerance
        max_cost = state.cost + cost_tolerance
        trial = None
        if rate > NEWTON_MIN_RATE and distance < NEWTON_MAX_DISTANCE * state.scatter:
            trial = _take_newton_step(objective, state, held_mask, max_cost)
        if trial is None:
            trial, radius = _take_trust_region_step(objective, state, held_mask, radius, max_cost)
        # Near the minimum, the distance shows progress that is below the rounding of the cost.
        if trial is None or not (
            trial.factors.distance < MIN_PROGRESS_RATIO * distance
            or trial.cost < state.cost - cost_tolerance
            or trial.active_count > state.active_count
        ):
            return state.mark_finished(distance < STALL_TOLERANCE * state.scatter, step_count)
        state = trial
    return state.mark_finished(False, MAX_STEPS)


def _has_converged(
    objective: ChiSquareObjective, state: State, rate: float, tolerance: float
) -> bool:
    """Return whether one more Gauss–Newton step, which scales the distance by `rate`, suffices."""
    distance = state.factors.distance
    if distance <= state.rounding:
        if state.is_exact and state.rounding <= MAX_EXACT_ROUNDING * objective.target_norm:
            return True
        return distance <= ROUNDING_TOLERANCE * state.scatter
    remaining_distance = distance * min(max(rate, MIN_ASSUMED_RATE), 1)
    if state.factors.determinant < MIN_STABLE_DETERMINANT:
        remaining_distance = distance
    return rate > 0 and remaining_distance <= tolerance * state.scatter


def _take_trust_region_step(
    objective: ChiSquareObjective,
    state: State,
    held_mask: Array | None,
    radius: float,
    max_cost: float,
) -> tuple[State | None, float]:
    """Return the next state, or None if no step reduces the cost, and the next radius."""
    factors = state.factors
    for _ in range(MAX_STEP_TRIALS):
        step = factors.step
        step_length = factors.step_length
        predicted_reduction = factors.distance * factors.distance
        if step_length > radius:
            svd = factors.svd
            scaled_step = trust_region.solve_subproblem(svd.s, svd.z, radius)
            change = svd.s * scaled_step  # of the residuals, in the basis U
            step = svd.covariance_factor.dot(change)
            step_length = math.hypot(*scaled_step.tolist())
            predicted_reduction = float(change.dot(2 * svd.z - change))
        if objective.bounds is not None:
            fraction = objective.bounds.compute_step_fraction(state.p, step)
            step = fraction * step
            predicted_reduction *= fraction  # a lower bound, since the reduction is concave
        p = objective.apply_step(state.p, step)
        trial = linearise_at(objective, p, held_mask, max_cost)
        if trial is None and held_mask is None:
            trial = _solve_linear_parameters(objective, p, max_cost)

        actual_reduction = 0.0 if trial is None else max_cost - trial.cost
        radius = trust_region.update_radius(step_length, actual_reduction, predicted_reduction)
        if trial is not None or radius < state.rounding:
            break
    return trial, radius


def _solve_linear_parameters(
    objective: ChiSquareObjective, p: Array, max_cost: float
) -> State | None:
    """Re-solve the linear parameters at the rejected point `p`, as variable projection does.

    A straight step leaves a curved valley, and this returns to it.
    """
    is_linear = objective.model.is_linear
    if not is_linear.any() or (state := linearise_at(objective, p, ~is_linear)) is None:
        return None
    p = objective.apply_step(p, state.factors.step)
    return linearise_at(objective, p, None, max_cost)


def _take_newton_step(
    objective: ChiSquareObjective, state: State, held_mask: Array | None, max_cost: float
) -> State | None:
    """Step with the full Hessian, for large residuals that make Gauss–Newton slow or unstable."""
    eigenvalues, directions = estimate_hessian(objective, state)
    if eigenvalues.min() <= 0:
        return None
    step = directions @ (objective.compute_negative_gradient(state.p) @ directions / eigenvalues)
    return linearise_at(objective, objective.apply_step(state.p, step), held_mask, max_cost)


def _descend_with_measured_curvature(objective: ChiSquareObjective, state: State) -> State:
    """Converge where ∂f/∂p vanishes in every row, so that only f'' determines that parameter.

    An example is the frequency of a wave that is sampled at its turning points. The curvature that
    Gauss–Newton omits is measured, and added as rows without residuals. It then enters the
    covariance too. Returns `state` itself if there is no such parameter.
    """
    if objective.penalty or state.is_exact:
        return state
    min_curvatures = MIN_CURVATURE_RATIO * state.scale**2
    # The curvature depends on the residuals, so it is measured again once they have converged.
    for _ in range(2):
        curvatures = np.zeros(len(state.p))
        for index in np.flatnonzero(~objective.model.is_linear).tolist():
            curvatures[index] = _measure_curvature(objective, state, index)
        curvatures[curvatures < min_curvatures] = 0.0
        if not curvatures.any():
            break
        augmented = replace(objective, penalty=partial(_linearise_curvatures, curvatures))
        start = linearise_at(augmented, state.p)
        if start is None or not (end := _descend(augmented, start, None)).converged:
            break
        state = end
    return state


def _linearise_curvatures(curvatures: Array, p: Array) -> Array:
    return np.vstack([np.diag(np.sqrt(curvatures)), np.zeros(len(p))])


def _measure_curvature(objective: ChiSquareObjective, state: State, index: int) -> float:
    """Return half of ∂²cost/∂p[index]², or 0 unless the cost rises alike on both sides."""
    if objective.bounds is not None and objective.bounds.find_active(state.p)[index]:
        return 0.0
    step = np.zeros(len(state.p))
    for length in (abs(state.p[index]) or 1.0) * PROBE_LENGTHS:
        step[index] = length
        costs = [objective.compute_gram(state.p + sign * step)[1] for sign in (1, -1)]
        smaller, larger = np.sort(costs) - state.cost
        if larger < CURVATURE_PROBE_RISE * state.scatter**2:
            is_parabola = smaller > larger / 2 + state.cost_tolerance
            return float((smaller + larger) / 2 / length**2) if is_parabola else 0.0
    return 0.0


def _descend_with_held_parameters(
    objective: ChiSquareObjective, state: State, held_mask: Array, is_ineffective: Array
) -> State:
    """Descend with `held_mask`. Afterwards, only the ineffective parameters are undetermined."""
    start = linearise_at(objective, state.p, held_mask)
    if start is None or not (end := _descend(objective, start, held_mask)).converged:
        return state
    released = linearise_at(objective, end.p, is_ineffective) or state
    released.factors.step = np.zeros(len(end.p))  # the gradient at a corner is meaningless
    return released.mark_finished(True, end.steps)


def _escape_saddle_point(
    objective: ChiSquareObjective, state: State, is_suspect: Array
) -> State | None:
    """Return the lowest probe whose cost is below that of the stationary `state`, if any."""
    if state.is_exact:
        return None
    max_cost = state.cost - state.cost_tolerance - MIN_ESCAPE_REDUCTION * state.scatter**2
    lowest = None
    for direction in _iter_probe_directions(objective, state, is_suspect):
        for length in np.append(PROBE_LENGTHS, -PROBE_LENGTHS):
            p = objective.apply_step(state.p, length * direction)
            if probe := linearise_at(objective, p, None, max_cost):
                lowest = probe
                max_cost = probe.cost
    return lowest


def _iter_probe_directions(
    objective: ChiSquareObjective, state: State, is_suspect: Array
) -> Iterator[Array]:
    """Yield the directions of negative curvature, and those of each suspect parameter."""
    if state.rank > 0:
        eigenvalues, directions = estimate_hessian(objective, state)
        yield from state.scatter * directions.T[eigenvalues < NEGATIVE_CURVATURE]
    for index in np.flatnonzero(is_suspect):
        direction = np.zeros(len(state.p))
        direction[index] = state.p[index] or 1.0
        yield direction
        row = state.covariance_factor[index]
        if row.any():  # one standard error, with the correlated parameters following
            yield state.scatter * state.covariance_factor @ row / np.hypot.reduce(row)


def _is_ill_conditioned(objective: ChiSquareObjective, state: State) -> bool:
    """Return whether the valley is too narrow for numerical derivatives to follow or detect."""
    if objective.far_from_zero and not state.is_full_rank:
        return True
    noise = DIFFERENCE_AMPLIFICATION * state.rounding / (objective.target_norm or 1.0)
    return bool(state.s.min(initial=1) < MIN_NUMERICAL_SINGULAR_VALUE + noise)


def _has_diverged(objective: ChiSquareObjective, state: State) -> bool:
    """Return whether a descent towards infinity stopped only because float64 can't follow it."""
    if max(map(abs, state.p.tolist() + state.factors.norms)) > MAX_MAGNITUDE:
        return True
    is_linear = objective.model.is_linear
    if state.is_full_rank or not is_linear.any():
        return False
    # Terms that cancel, as in A e^(−t/τ) + B on its way to a straight line, are rank-deficient.
    # Unlike terms that are redundant, they are large even in the minimum-norm solution.
    unbounded = replace(objective.select_rows(), bounds=None)
    origin = linearise_at(unbounded, np.where(is_linear, 0.0, state.p), ~is_linear)
    if origin is None:
        return False
    amplitudes = origin.factors.step
    return bool(np.abs(amplitudes) @ origin.scale > MAX_CANCELLATION * objective.target_norm)


def _minimise_deviance(
    objective: PoissonDevianceObjective, start: Array, check_curvature: bool, tolerance: float
) -> State | None:
    """Minimise directly or, where μ ≥ 0 is violated or binding, along the central path."""
    direct = _minimise(objective, start, check_curvature, tolerance)
    if direct is not None and direct.converged:
        return direct
    p = start
    step_count = direct.steps if direct else 0
    barrier = INITIAL_BARRIER * min(float(objective.y.mean()), 1.0)
    for _ in range(MAX_BARRIER_STAGES):
        violation = max(-float(objective.model.evaluate(objective.columns, p).min()), 0.0)
        is_last = violation == 0 and barrier < tolerance
        stage = replace(objective, barrier=barrier, pedestal=PEDESTAL_MARGIN * violation)
        stage_tolerance = tolerance if is_last else STAGE_TOLERANCE * math.sqrt(barrier)
        state = _minimise(stage, p, False, stage_tolerance)
        if state is None:
            break
        p = state.p
        step_count += state.steps
        if is_last or step_count > MAX_BARRIER_STEPS:
            if final := linearise_at(objective, p):
                return final.mark_finished(is_last and state.converged, step_count)
            break
        if violation > 0:
            barrier *= BARRIER_GROWTH
        else:
            # This stage's curvature predicts the next minimum; the next stage's would overshoot.
            barrier /= BARRIER_REDUCTION
            stage = replace(stage, barrier=barrier)
            z = stage.compute_negative_gradient(p) @ state.covariance_factor
            predicted = objective.apply_step(p, state.covariance_factor @ z)
            if stage.compute_gram(predicted)[1] < stage.compute_gram(p)[1]:
                p = predicted
    return direct
