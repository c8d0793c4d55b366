"""Profile-likelihood intervals: the values at which the minimised cost has risen by a threshold.

An endpoint is found directly, by the iteration of Venzon and Moolgavkar, "A method for computing
profile-likelihood-based confidence intervals" (Applied Statistics 37, 1988), with the Gauss–Newton
Hessian. Where that does not converge, as on an open side, the profile is bracketed by one
constrained minimisation for each trial value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmlfit._typing import Array
from pmlfit.nonlinear.constraints import Bounds, GaussianConstraint
from pmlfit.nonlinear.factorisation import NO_EFFECT
from pmlfit.nonlinear.levenberg_marquardt import State, find_local_minimum, linearise_at
from pmlfit.nonlinear.model import Model
from pmlfit.nonlinear.objective import ChiSquareObjective
from pmlfit.nonlinear.predictor import FormulaPredictor
from pmlfit.results.profile import Interval, ParameterFunction

# Defines a quantity v by G(p, v) = 0. Takes (p, v), and returns (G, ∂G/∂p, ∂G/∂v).
type Relation = Callable[[Array, float], tuple[float, Array, float]]

MAX_COST_NOISE = 1e-3  # in Δχ²; with more rounding error than this, only the parabola is usable

# The Venzon–Moolgavkar iteration. Lengths are in units of √threshold standard errors.
MAX_ENDPOINT_STEPS = 30
ENDPOINT_TOLERANCE = 0.015  # the last step; the endpoint's error is about its square
MAX_ACTIVE_SET_CHANGES = 20
FEASIBILITY_TOLERANCE = 1e-6  # in standard errors
ACTIVE_SET_RIDGE = 1e-14  # keeps the system of two parallel constraints solvable

# Bracketing.
EXPANSION_FACTOR = 3
MAX_EXPANSIONS = 30  # a side is open if the threshold is not reached within 1e6 errors or more
MAX_FALSE_BRACKETS = 5  # a valley that can't be followed further counts as open
MAX_SOLVER_STEPS = 1_000  # so does a side that takes more steps than this; most take under 200
PLATEAU_FRACTION = 0.01  # of the rise still needed; a shrinking increment below it never gets there
ZERO_APPROACH_FACTOR = 0.1
MIN_ZERO_DISTANCE = 1e-6  # of the estimate; closer than this, zero is taken not to be a pole
MAX_ROOT_STEPS = 40
MAX_INTERPOLATED_EXCESS = 1  # of √(Δχ²/threshold) − 1; beside a higher wall, bisection is faster
PROFILE_TOLERANCE = 1e-4  # of each minimisation, in standard errors
ROOT_TOLERANCE = 1e-4  # of the distance from the estimate
MIN_SECANT_LENGTH = 0.01  # in standard errors; a shorter secant is mostly the solver's tolerance
PENALTY_WIDTHS = (0.1, 0.01, 0.001)  # of G at the minimum; the last bounds an endpoint's error


class _LocalCostModel(NamedTuple):
    """Δχ² ≈ ‖w − centre‖² + min_rise after the step factor @ w, subject to `inequalities`."""

    factor: Array
    centre: Array
    min_rise: float
    inequalities: Array | None


class _Step(NamedTuple):
    """The changes of p and of v, the step's length in standard errors, and v's local error."""

    p: Array
    value: float
    length: float
    error: float


class _StepLimitError(Exception):
    """The minimisations of one side have exceeded their limit of steps."""


@dataclass
class _Minimiser:
    """The local solver, with one limit on the steps of all its calls."""

    remaining_steps: float

    def minimise(self, objective: ChiSquareObjective, start: Array) -> State | None:
        if self.remaining_steps < 0:
            raise _StepLimitError
        state = find_local_minimum(objective, start, False, PROFILE_TOLERANCE)
        self.remaining_steps -= state.steps if state else 0
        return state


class _Sample(NamedTuple):
    """A value of v, and Δχ² there."""

    value: float
    rise: float


@dataclass(eq=False)
class ProfileLikelihood:
    """The profile of `objective` about its minimum. It implements `results.LikelihoodProfile`."""

    objective: ChiSquareObjective
    curve: FormulaPredictor  # at the minimum
    min_cost: float
    cost_tolerance: float
    variance: float  # the rise of the cost that counts as Δχ² = 1: χ²/ndf without σ, else 1

    def compute_interval(self, index: int, threshold: float) -> Interval:
        """Return the interval of the parameter ``model.parameters[index]``."""
        model = self.curve.model
        name = model.parameters[index]
        if name in model.fixed:
            return model.fixed[name], model.fixed[name]
        index = model.free.index(name)
        limits = float(self.bounds.lower[index]), float(self.bounds.upper[index])
        unit_vector = np.zeros(len(model.free))
        unit_vector[index] = 1.0
        if self.curve.is_undetermined(unit_vector[None])[0]:
            return limits

        def relation(p: Array, value: float) -> tuple[float, Array, float]:
            return p.item(index) - value, unit_vector, -1.0

        def bracket(step: float, limit: float) -> float:
            compute_rise = _ParameterProfile(self, [index], threshold).compute_rise
            return _bracket_endpoint(compute_rise, estimate, step, limit, threshold)

        estimate = self.curve.p.item(index)
        return self._find_interval(relation, estimate, threshold, bracket, limits)

    def compute_function_interval(
        self, function: ParameterFunction, threshold: float, external_count: int = 0
    ) -> Interval:
        """Return the interval of `function` of all parameters and of standard normal variables."""
        point = np.append(self.curve.get_parameter_values(), np.zeros(external_count))
        is_varied = np.append(~self.curve.find_fixed(), np.ones(external_count, bool))

        def relation(p: Array, value: float) -> tuple[float, Array, float]:
            point[is_varied] = p
            result, gradient = function(point.copy())
            return result - value, gradient[is_varied], -1.0

        with np.errstate(all="ignore"):
            estimate = function(point.copy())[0]
        return self._find_relation_interval(relation, estimate, threshold, external_count)

    def compute_crossing_interval(
        self, x: float, y: float, y_error: float, threshold: float
    ) -> Interval:
        """Return the interval of the solution `x` of curve(x) = `y` ± `y_error`."""
        model = self.curve.model
        count = len(model.free)

        def relation(p: Array, value: float) -> tuple[float, Array, float]:
            inputs = np.array([value]), *p[:count]
            height, *gradient = np.hstack(model.gradient(*inputs, replace_non_finite=True))
            slope = np.ravel(model.tangent(*inputs, replace_non_finite=True)[1])[0]
            return height - y - y_error * p[count], np.array([*gradient, -y_error]), slope

        return self._find_relation_interval(relation, x, threshold, external_count=1)

    def compute_scan(self, index: int, values: Array) -> Array:
        """Return Δχ² at each of the `values` of the parameter `index`."""
        return self._compute_rises([index], np.reshape(values, (-1, 1)))

    def compute_grid(
        self, index: int, other_index: int, values: Array, other_values: Array
    ) -> Array:
        """Return Δχ² of two parameters, with shape [len(other_values), len(values)]."""
        nodes = np.stack(np.meshgrid(values, other_values), axis=-1)
        rises = self._compute_rises([index, other_index], nodes.reshape(-1, 2))
        return rises.reshape(nodes.shape[:2])

    @cached_property
    def bounds(self) -> Bounds:
        """The bounds of the free parameters, with ±inf where there are none."""
        unlimited = np.full(len(self.curve.p), math.inf)
        return self.objective.bounds or Bounds(-unlimited, unlimited)

    @cached_property
    def _relaxed_objective(self) -> ChiSquareObjective:
        return self.objective.relax_inequalities()

    @cached_property
    def _model_at_minimum(self) -> _LocalCostModel:
        factor = self.curve.covariance_factor
        inequalities = self.objective.linearise_inequalities(self.curve.p)
        return _LocalCostModel(factor, np.zeros(factor.shape[1]), 0.0, inequalities)

    def _compute_rises(self, indices: list[int], nodes: Array) -> Array:
        """Return Δχ² at each row of `nodes`, solving outwards from the minimum."""
        model = self.curve.model
        free_indices = [model.free.index(model.parameters[index]) for index in indices]
        rises = np.empty(len(nodes))
        with np.errstate(all="ignore"):
            path = _ParameterProfile(self, free_indices)
            for node_index in np.argsort(path.compute_distances(nodes, self.curve.p[free_indices])):
                rises[node_index] = path.compute_rise(nodes[node_index])
        return rises

    def _add_external_variables(self, count: int) -> "ProfileLikelihood":
        """Return the problem with `count` more parameters, each constrained to 0 ± 1."""
        original = self.curve.model
        names = (*original.free, *(f"`{index}" for index in range(count)))
        model = Model(original.text, original.expression, original.variables, names, {})
        model.precision = original.precision
        model.is_row_wise = original.is_row_wise
        constraint = self.objective.constraint or GaussianConstraint(
            np.empty((0, len(original.free))), np.empty(0)
        )
        objective = replace(
            self.objective,
            model=model,
            bounds=self.objective.bounds
            and Bounds(
                np.append(self.bounds.lower, [-math.inf] * count),
                np.append(self.bounds.upper, [math.inf] * count),
            ),
            constraint=GaussianConstraint(
                _extend_diagonal(constraint.jacobian, count, math.sqrt(self.variance)),
                np.append(constraint.target, np.zeros(count)),
            ),
        )
        factor = _extend_diagonal(self.curve.covariance_factor, count, 1.0)
        curve = FormulaPredictor(model, np.append(self.curve.p, np.zeros(count)), factor)
        return replace(self, objective=objective, curve=curve)

    def _find_relation_interval(
        self, relation: Relation, estimate: float, threshold: float, external_count: int
    ) -> Interval:
        problem = self._add_external_variables(external_count) if external_count else self
        with np.errstate(all="ignore"):
            gradient = relation(problem.curve.p, estimate)[1]
            if self.curve.is_undetermined(gradient[None, : len(self.curve.p)])[0]:
                return -math.inf, math.inf

        def bracket(step: float, limit: float) -> float:
            profile = _RelationProfile(problem, relation, threshold)
            endpoint = _bracket_endpoint(profile.compute_rise, estimate, step, limit, threshold)
            # Report the v that the parameters attain, since the penalty can exceed v's range.
            is_attained = abs(profile.violation) < PENALTY_WIDTHS[-2] * abs(endpoint - estimate)
            return endpoint + profile.violation if is_attained else endpoint

        return problem._find_interval(relation, estimate, threshold, bracket)

    def _find_interval(
        self,
        relation: Relation,
        estimate: float,
        threshold: float,
        bracket: Callable[[float, float], float],
        limits: Interval = (-math.inf, math.inf),
    ) -> Interval:
        """Return the interval within `limits`. `bracket(step, limit)` is the fallback."""
        endpoints = []
        with np.errstate(all="ignore"):
            _, gradient, slope = relation(self.curve.p, estimate)
            error = math.hypot(*(gradient.dot(self.curve.covariance_factor) / slope).tolist())
            half_width = error * math.sqrt(threshold)
            is_resolved = self.cost_tolerance < MAX_COST_NOISE * self.variance and half_width != 0
            for sign, limit in zip((-1, 1), limits, strict=True):
                endpoint: float | None = estimate + sign * half_width
                if is_resolved:
                    endpoint = self._iterate_to_endpoint(relation, estimate, threshold, sign)
                if endpoint is None:
                    step = sign * (half_width if half_width < math.inf else abs(estimate) or 1.0)
                    try:
                        endpoint = bracket(step, limit)
                    except _StepLimitError:
                        endpoint = limit
                margin = FEASIBILITY_TOLERANCE * min(half_width, abs(endpoint - estimate))
                endpoints.append(limit if sign * (limit - endpoint) <= margin else float(endpoint))
        return endpoints[0], endpoints[1]

    def _iterate_to_endpoint(
        self, relation: Relation, estimate: float, threshold: float, sign: int
    ) -> float | None:
        """Return the extreme of `sign` × v on the contour Δχ² = `threshold`, or None on failure."""
        p = self.curve.p
        value = estimate
        radius = math.sqrt(threshold)
        step = _solve_endpoint_step(self._model_at_minimum, relation(p, value), threshold, sign)
        if step is None:
            return None
        fraction = 1.0
        for _ in range(MAX_ENDPOINT_STEPS):
            trial = self.objective.apply_step(p, step.p if fraction == 1 else fraction * step.p)
            trial_value = value + fraction * step.value
            next_step = None
            if model := self._build_quadratic_model(trial):
                next_step = _solve_endpoint_step(
                    model, relation(trial, trial_value), threshold, sign
                )
            # More progress than the first step's means that a pole or a symmetry axis was crossed.
            if next_step is None or not sign * next_step.value < radius * next_step.error:
                fraction /= 2
                continue
            p, value, step, fraction = trial, trial_value, next_step, 1.0
            max_change = ENDPOINT_TOLERANCE * sign * (value - estimate)
            max_change += FEASIBILITY_TOLERANCE * step.error
            if step.length < ENDPOINT_TOLERANCE * radius and abs(step.value) < max_change:
                return value + step.value
        return None

    def _build_quadratic_model(self, p: Array) -> _LocalCostModel | None:
        """Return the Gauss–Newton model at `p`, or None if it is undefined or has lost rank."""
        state = linearise_at(self._relaxed_objective, p)
        if state is None or state.rank != len(self._model_at_minimum.centre):
            return None
        factor = state.covariance_factor
        centre = state.factors.z
        if self.variance != 1:
            factor = factor * math.sqrt(self.variance)
            centre = centre / math.sqrt(self.variance)
        reduction = state.factors.distance * state.factors.distance
        min_rise = (state.cost - reduction - self.min_cost) / self.variance
        return _LocalCostModel(factor, centre, min_rise, self.objective.linearise_inequalities(p))


def _solve_endpoint_step(
    model: _LocalCostModel, relation: tuple[float, Array, float], threshold: float, sign: int
) -> _Step | None:
    """Return the step to the endpoint that `model` and the linearised `relation` predict."""
    residual, gradient, slope = relation
    if slope == 0:
        return None
    direction = gradient.dot(model.factor)
    norm = math.hypot(*direction.tolist())
    if not (threshold > model.min_rise and 0 < norm < math.inf):
        return None
    direction *= math.copysign(1 / norm, -sign * slope)
    radius_squared = threshold - model.min_rise
    w = model.centre + math.sqrt(radius_squared) * direction
    step = model.factor.dot(w)
    block = model.inequalities
    if block is not None and not (block[-1] + step.dot(block[:-1])).min() >= 0:
        solution = _maximise_with_inequalities(model, block, direction, radius_squared)
        if solution is None:
            return None
        w = solution
        step = model.factor.dot(w)
    change = float(residual + gradient.dot(step)) / -float(slope)
    return _Step(step, change, math.hypot(*w.tolist()), norm / abs(float(slope)))


def _extend_diagonal(matrix: Array, count: int, value: float) -> Array:
    """Return the block-diagonal matrix of `matrix` and `value` × the identity of size `count`."""
    extended = np.zeros(np.add(matrix.shape, count))
    extended[:-count, :-count] = matrix
    extended[-count:, -count:] = value * np.eye(count)
    return extended


def _maximise_with_inequalities(
    model: _LocalCostModel, inequalities: Array, direction: Array, radius_squared: float
) -> Array | None:
    """Maximise `direction` · w within a sphere about `model.centre`, by an active-set method."""
    centre = model.centre
    w: Array = centre + math.sqrt(radius_squared) * direction
    normals = inequalities[:-1].T.dot(model.factor)
    norms = np.maximum(np.linalg.norm(normals, axis=1), NO_EFFECT)
    normals /= norms[:, None]
    slacks = inequalities[-1] / norms
    tolerance = FEASIBILITY_TOLERANCE * math.sqrt(radius_squared)
    active: list[int] = []
    multipliers = np.zeros(0)
    for _ in range(MAX_ACTIVE_SET_CHANGES):
        margins = slacks + normals.dot(w)
        worst = int(margins.argmin())
        if active and multipliers.min() < 0:
            del active[multipliers.argmin()]
        elif margins[worst] < -tolerance:
            active.append(worst)
        else:
            return w
        rows = normals[active]
        inverse = np.linalg.inv(rows.dot(rows.T) + ACTIVE_SET_RIDGE * np.eye(len(active)))
        gaps = -slacks[active] - rows.dot(centre)
        offsets = inverse.dot(gaps)
        components = inverse.dot(rows.dot(direction))
        tangent = direction - components.dot(rows)
        length = math.sqrt(max(radius_squared - offsets.dot(gaps), 0.0))
        length /= math.sqrt(tangent.dot(tangent)) + FEASIBILITY_TOLERANCE
        w = centre + offsets.dot(rows) + length * tangent
        multipliers = offsets - length * components
    return None


def _bracket_endpoint(
    compute_rise: Callable[[float], float],
    estimate: float,
    step: float,
    limit: float,
    threshold: float,
) -> float:
    """Return where `compute_rise` first reaches `threshold` in the direction of `step`."""
    inner = _Sample(estimate, 0.0)
    previous_increment = 0.0
    false_bracket_count = 0
    for _ in range(MAX_EXPANSIONS):
        value = min(inner.value + step, limit) if step > 0 else max(inner.value + step, limit)
        # Many models have a pole at zero, as e^(−t/τ) has, which a step must not jump over.
        is_near_zero = abs(inner.value) < MIN_ZERO_DISTANCE * abs(estimate)
        is_shortened = inner.value * value < 0 and not is_near_zero
        if is_shortened:
            value = inner.value * ZERO_APPROACH_FACTOR
        outer = _Sample(value, compute_rise(value))
        if not outer.rise < threshold:
            outer, is_endpoint = _find_root(compute_rise, inner, outer, estimate, threshold)
            if is_endpoint:  # which is the pole itself, if it is only just beyond zero
                is_pole = is_near_zero and abs(outer.value) < ROOT_TOLERANCE * abs(estimate)
                return 0.0 if is_pole else outer.value
            false_bracket_count += 1
            if false_bracket_count == MAX_FALSE_BRACKETS:
                break
        elif value == limit:
            break
        elif not is_shortened:
            increment = abs(outer.rise - inner.rise)
            if increment < min(previous_increment, PLATEAU_FRACTION * (threshold - outer.rise)):
                break
            previous_increment = increment
            step *= EXPANSION_FACTOR
        inner = outer
    return limit


def _find_root(
    compute_rise: Callable[[float], float],
    inner: _Sample,
    outer: _Sample,
    estimate: float,
    threshold: float,
) -> tuple[_Sample, bool]:
    """Solve √Δχ² = √threshold between `inner` and `outer`, by the Illinois method.

    Returns the root and True. If `outer` proves to be below the threshold, as its first
    minimisation had ended in another valley, returns that sample and False.
    """

    def compute_excess(sample: _Sample) -> float:
        return math.sqrt(max(sample.rise, 0.0) / threshold) - 1

    weights = [1.0, 1.0]
    previous_side = None
    for _ in range(MAX_ROOT_STEPS):
        deficit = -compute_excess(inner) * weights[0]
        excess = compute_excess(outer) * weights[1]
        fraction = deficit / (deficit + excess) if excess < MAX_INTERPOLATED_EXCESS else 0.5
        value = inner.value + fraction * (outer.value - inner.value)
        sample = _Sample(value, compute_rise(value))
        is_narrow = abs(outer.value - inner.value) < ROOT_TOLERANCE * abs(value - estimate)
        if is_narrow or abs(compute_excess(sample)) < ROOT_TOLERANCE:
            break
        side = 0 if sample.rise < threshold else 1
        inner, outer = (sample, outer) if side == 0 else (inner, sample)
        weights[side] = 1.0
        if side == previous_side:
            weights[1 - side] /= 2
        if side == previous_side == 0:
            outer = _Sample(outer.value, compute_rise(outer.value))
            if outer.rise < threshold:
                return outer, False
        previous_side = side
    return sample, True


class _ParameterProfile:
    """Δχ² with the free parameters `indices` held, by continuation from the nearest solution.

    Only solutions with a rise below `max_rise` are continued from, since a long step can end in
    another valley.
    """

    def __init__(
        self, problem: ProfileLikelihood, indices: list[int], max_rise: float = math.inf
    ) -> None:
        self._problem = problem
        self._indices = indices
        self._minimiser = _Minimiser(math.inf if max_rise == math.inf else MAX_SOLVER_STEPS)
        self._max_rise = max_rise
        factor = np.nan_to_num(problem.curve.covariance_factor)
        errors = np.hypot.reduce(factor[indices], axis=1)[:, None]
        errors[errors == 0] = 1.0
        self._whitening = np.linalg.pinv(factor[indices] / errors).T / errors
        self._solutions = problem.curve.p[None]
        self._tangents = [factor.T]  # of each solution, by the whitened held values

    def compute_distances(self, nodes: Array, origin: Array | float) -> Array:
        """Return the Mahalanobis distance of each row of `nodes` from `origin`."""
        distances: Array = np.linalg.norm((nodes - origin) @ self._whitening, axis=1)
        return distances

    def compute_rise(self, values: Array | float) -> float:
        """Return Δχ² at these held `values`, or inf outside the bounds or the model's domain."""
        problem = self._problem
        lower = problem.bounds.lower.copy()
        upper = problem.bounds.upper.copy()
        if np.any(values < lower[self._indices]) or np.any(values > upper[self._indices]):
            return math.inf
        lower[self._indices] = upper[self._indices] = values
        bounds = Bounds(lower, upper)
        objective = replace(problem.objective, bounds=bounds)

        index = self.compute_distances(self._solutions[:, self._indices], values).argmin()
        nearest = self._solutions[index]
        tangent = self._tangents[index]
        change = (values - nearest[self._indices]) @ self._whitening
        starts = [objective.apply_step(nearest, change @ tangent), bounds.clip(nearest)]
        relaxed = objective.relax_inequalities()
        costs = np.array([relaxed.compute_gram(p)[1] for p in starts])
        start = starts[np.where(np.isnan(costs), math.inf, costs).argmin()]
        state = self._minimiser.minimise(objective, start)
        if state is None:
            return math.inf
        rise = (state.cost - problem.min_cost) / problem.variance
        if rise < self._max_rise:
            self._solutions = np.vstack([self._solutions, state.p])
            error = state.p - nearest - change @ tangent
            squared_length = change.dot(change) + MIN_SECANT_LENGTH**2
            self._tangents.append(tangent + np.outer(change, error) / squared_length)  # Broyden
        return rise


class _RelationProfile:
    """Δχ² subject to G(p, v) = 0, by the quadratic penalty method.

    Each minimisation starts from the nearest solution with a rise below `max_rise`.
    """

    def __init__(self, problem: ProfileLikelihood, relation: Relation, max_rise: float) -> None:
        self._problem = problem
        self._relation = relation
        self._minimiser = _Minimiser(MAX_SOLVER_STEPS)
        self._max_rise = max_rise
        self._solutions: dict[float, Array] = {}
        self.violation = 0.0  # the v of the last solution, minus the v requested

    def compute_rise(self, value: float) -> float:
        """Return Δχ² at v = `value`, which is large if no parameters give that value."""
        problem = self._problem
        p = problem.curve.p
        cost = math.inf
        scale = abs(self._relation(p, value)[0]) / math.sqrt(problem.variance)
        if scale == 0:  # the minimum satisfies the relation, as where a curve is flat at y
            return 0.0
        if self._solutions:
            p = self._solutions[min(self._solutions, key=lambda other: abs(other - value))]
        for width in PENALTY_WIDTHS:

            def linearise_penalty(p: Array, sigma: float = width * scale) -> Array:
                residual, gradient, _ = self._relation(p, value)
                block: Array = np.append(gradient, -residual)[:, None] / sigma
                return block

            objective = replace(problem.objective, penalty=linearise_penalty)
            state = self._minimiser.minimise(objective, p)
            if state is None:
                return math.inf
            p, cost = state.p, state.cost
        residual, _, slope = self._relation(p, value)
        self.violation = -residual / slope
        rise = (cost - problem.min_cost) / problem.variance
        if rise < self._max_rise:
            self._solutions[value] = p
        return rise
