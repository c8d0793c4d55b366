"""Multi-start search for the lowest minima of χ², on a subsample of the rows.

Each round draws many parameter vectors, ranks them by variable projection, and descends from the
best (Rinnooy Kan and Timmer, Math. Program. 39, 27, 1987). Later rounds keep most of a good vector
and redraw one group of its parameters from the residuals, as in iterated local search.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pmlfit._typing import Array
from pmlfit.nonlinear.initial_values import InitialValueSampler
from pmlfit.nonlinear.model import ALIAS_PENALTY
from pmlfit.nonlinear.objective import ChiSquareObjective, OrthogonalDistanceObjective
from pmlfit.nonlinear.residual_tests import (
    CERTAIN_P_VALUE,
    STRUCTURE_P_VALUE,
    compute_scan_statistic,
    measure_structure,
)
from pmlfit.nonlinear.variable_projection import VariableProjection

# The sizes of a round. They solve every problem of tests/nonlinear/problems.py.
DRAW_COUNT = 600
DESCENT_COUNT = 24
MAX_DESCENT_STEPS = 40
MAX_FINAL_STEPS = 200
POOL_SIZE = 6
BEST_PARENT_PROBABILITY = 0.6  # the rank of a redrawn vector's parent is geometric
WHOLE_VECTOR_INTERVAL = 4  # one redrawn vector in this many keeps nothing of its parent
# The sizes of the single round that checks a given minimum.
SCREENING_CELLS = 24_000  # draws × rows, which take about as long as the round's fixed overhead
MIN_SCREENING_DRAW_COUNT = 100
SCREENING_DESCENT_COUNT = 8
MAX_SCREENING_STEPS = 6

MAX_ROUNDS = 50
MAX_WORK = 2.5e8  # array elements, or about a second
WORK_PARAMETER_COUNT = 12  # beyond this, MAX_WORK grows as the cube of the parameter count
MIN_RELATIVE_IMPROVEMENT = 1e-3  # a round that gains less has stalled
RESTART_INTERVAL = 3  # every third stalled round draws whole vectors, in case the pool is trapped
MAX_BASE_STALLED_ROUNDS = 5  # without residual structure: one for every three parameter groups
EXTRA_STALLED_ROUNDS = 4  # while the residuals have structure
EXTRA_STALLED_ROUNDS_FOR_WAVES = 24  # a wave has a minimum for every period within the range of x

# Differences of χ², in units of the residuals' variance.
MAX_DELTA_CHI2 = 20  # the subsample and its approximate weights can reorder minima within this
START_PREFERENCE = 0.01  # breaks the tie between exact aliases in favour of the start
START_TOLERANCE = 0.1  # relative; a wave this close to its start is what the user intended
MIN_SQUARED_DISTANCE = 0.1  # between the residuals of distinct curves, plus ...
MIN_RELATIVE_SQUARED_DISTANCE = 1e-3  # ... this fraction of the cost

TINY = 1e-300  # keeps the variance positive when y is all zeros

SMOOTHING_ROW_COUNT = 5  # rows averaged for an effective variance, which one row gives too noisily
MIN_FEATURE_RATIO = 10  # scan statistic over its median, above which a region gets finer bins
FEATURE_EXPONENT = 0.25  # flattens the statistic, so that a weak feature also gets bins


class MultiStartSearch:
    """A pool of the best distinct minima found so far.

    Parameters
    ----------
    objective : ChiSquareObjective
        The cost. The search minimises its plain χ², with its bounds and constraint.
    start : ndarray
        The user's initial values, with NaN where there is none.
    seeds : ndarray of shape (any, free parameters)
        Known minima, the best first.
    max_rows : int
        The size of the subsample.
    """

    def __init__(
        self, objective: ChiSquareObjective, start: Array, seeds: Array, max_rows: int
    ) -> None:
        self.objective = objective = _build_plain_objective(objective)
        self.model = objective.model
        self.start = start
        self.rng = np.random.default_rng(0)
        self.pool = seeds
        self.signal: Array = objective.y - np.median(objective.y)
        self.sampler = InitialValueSampler(objective, self.signal, self.rng)
        self.model.detect_structure(objective.columns, self.sampler.sample)
        self.sample = _subsample_rows(objective, self._compute_residuals(), max_rows, self.rng)
        self.ndf = max(len(self.sample.y) - len(start), 1)
        self.projection = VariableProjection(self.sample)
        self.pool, self.costs = self.projection.solve_linear(seeds)
        self.sorted_columns = objective.columns[:, np.argsort(objective.columns[0], kind="stable")]

    def find_minima(self) -> Array:
        """Search until the rounds stall, and return vectors near the lowest minima, best first."""
        draws = self._draw_vectors(DRAW_COUNT)
        if self.model.is_linear.all():
            return self.projection.solve_linear(draws[:1])[0]
        max_work = MAX_WORK * max(len(self.start) / WORK_PARAMETER_COUNT, 1) ** 3
        lowest_cost = np.inf
        stalled_rounds = 0
        for _ in range(MAX_ROUNDS):
            self._run_round(draws, DESCENT_COUNT, MAX_DESCENT_STEPS)
            if len(self.pool) > 0:
                threshold = (1 - MIN_RELATIVE_IMPROVEMENT) * lowest_cost - self.sample.cost_floor
                stalled_rounds = 0 if self.costs[0] < threshold else stalled_rounds + 1
                lowest_cost = self.costs[0]
                if stalled_rounds >= self._get_max_stalled_rounds():
                    break
            if self.projection.work > max_work:
                break
            if len(self.pool) == 0 or (stalled_rounds + 1) % RESTART_INTERVAL == 0:
                draws = self._draw_vectors(DRAW_COUNT)
            else:
                draws = self._resample_parameter_groups(DRAW_COUNT)
        self._update_pool(*self.projection.descend(self.pool, self.costs, MAX_FINAL_STEPS))
        return self._select_within(MAX_DELTA_CHI2)

    def screen_seed(self, max_delta_chi2: float) -> Array:
        """Run one small round, and return other minima within `max_delta_chi2` of the lowest."""
        if self.model.is_linear.all():
            return self.pool[:0]
        seed = self.pool[0]
        count = max(SCREENING_CELLS // len(self.sample.y), MIN_SCREENING_DRAW_COUNT)
        draws = self._resample_parameter_groups(min(count, DRAW_COUNT))
        self._run_round(draws, SCREENING_DESCENT_COUNT, MAX_SCREENING_STEPS)
        minima = self._select_within(max_delta_chi2)
        seed_residuals, *residuals = self.projection.compute_residuals(np.vstack([seed, minima]))
        return minima[[self._are_distinct(other, seed_residuals[None]) for other in residuals]]

    def _get_variance(self, cost: float) -> float:
        return cost / self.ndf + self.sample.cost_floor + TINY

    def _select_within(self, max_delta_chi2: float) -> Array:
        """Return the best vector, and those within `max_delta_chi2` that are not more aliased."""
        if len(self.pool) == 0:
            return self.pool
        delta_chi2 = (self.costs - self.costs[0]) / self._get_variance(self.costs[0])
        penalties = self._compute_alias_penalties(self.pool)
        is_selected = delta_chi2 <= max_delta_chi2
        is_selected &= penalties < penalties[0] + ALIAS_PENALTY / 2
        if penalties[0] > ALIAS_PENALTY / 2:  # errors on x can still rule the alias out
            is_selected[np.argmax(penalties < ALIAS_PENALTY / 2)] = True
        selected: Array = self.pool[is_selected]
        return selected

    def _get_max_stalled_rounds(self) -> int:
        rounds = min(len(self.model.parameter_groups) // 3 + 1, MAX_BASE_STALLED_ROUNDS)
        if self.costs[0] <= self.sample.cost_floor:
            return rounds
        residuals = self.sample.compute_pulls(self.pool[0])[self.sample.columns[0].argsort()]
        p_value = measure_structure(residuals).p_value
        if p_value < CERTAIN_P_VALUE and self.model.phases:
            return rounds + EXTRA_STALLED_ROUNDS_FOR_WAVES
        return rounds + EXTRA_STALLED_ROUNDS if p_value < STRUCTURE_P_VALUE else rounds

    def _compute_residuals(self) -> Array:
        """Return the pulls of the best vector on all rows, or without one the data."""
        if len(self.pool) == 0:
            return self.signal
        pulls = self.objective.compute_pulls(self.pool[0])
        return pulls if np.isfinite(pulls).all() else self.signal

    def _draw_vectors(self, count: int) -> Array:
        """Draw whole vectors, some with the given start and the means of the constraint."""
        draws = self.sampler.sample(count)
        if (constraint := self.objective.constraint) is not None:
            is_constrained = constraint.jacobian.any(axis=0)
            means = np.linalg.solve(constraint.jacobian[:, is_constrained], constraint.target)
            draws[: count // 2, is_constrained] = means
        draws[::2] = np.where(np.isnan(self.start), draws[::2], self.start)
        return draws

    def _resample_parameter_groups(self, count: int) -> Array:
        """Return copies of the pool's vectors, each with one parameter group drawn again."""
        residual_sampler = InitialValueSampler(self.objective, self._compute_residuals(), self.rng)
        draws = np.vstack([self.sampler.sample(count // 2), residual_sampler.sample(count // 2)])
        ranks = np.minimum(self.rng.geometric(BEST_PARENT_PROBABILITY, len(draws)), len(self.pool))
        groups = self.rng.choice(self.model.parameter_groups, len(draws))
        groups[::WHOLE_VECTOR_INTERVAL] = True
        return np.where(groups, draws, self.pool[ranks - 1])

    def _run_round(self, draws: Array, descent_count: int, max_steps: int) -> None:
        """Descend from the best draws, and from others of the best third for diversity."""
        P, costs = self.projection.solve_linear(draws)
        unique_costs, ranked = np.unique(costs, return_index=True)
        ranked = ranked[np.isfinite(unique_costs)]
        half = descent_count // 2
        others = self.rng.permutation(ranked[half : len(costs) // 3])
        selected = np.append(ranked[:half], others[:half])
        P = np.vstack([self.pool, P[selected]])
        costs = np.append(self.costs, costs[selected])
        self._update_pool(*self.projection.descend(P, costs, max_steps))

    def _update_pool(self, P: Array, costs: Array) -> None:
        """Keep the best rows of `P` whose curves are distinct."""
        P, costs = P[np.isfinite(costs)], costs[np.isfinite(costs)]
        selected: list[int] = []
        if len(P) > 0:
            residuals = self.projection.compute_residuals(P)
            # With the variance estimated from each cost, −2 log L is ndf × log(cost).
            scores = self.ndf * np.log(costs + self.sample.cost_floor + TINY)
            for index in np.argsort(scores + self._compute_alias_penalties(P), kind="stable"):
                if len(selected) == POOL_SIZE:
                    break
                if self._are_distinct(residuals[index], residuals[selected]):
                    selected.append(index)
        self.pool, self.costs = P[selected], costs[selected]

    def _are_distinct(self, residuals: Array, others: Array) -> bool:
        """Return whether the curve with `residuals` differs from that of each row of `others`."""
        cost = float(residuals @ residuals)
        threshold = MIN_SQUARED_DISTANCE * self._get_variance(cost)
        threshold += MIN_RELATIVE_SQUARED_DISTANCE * cost
        return bool(np.all(np.sum((others - residuals) ** 2, axis=1) > threshold))

    def _compute_alias_penalties(self, P: Array) -> Array:
        """Return the Δχ² added to each row of `P` for oscillating between the data's x."""
        penalties = self.model.compute_alias_penalties(self.sorted_columns, P) + START_PREFERENCE
        phase_names = {name for phase in self.model.phases for name in phase.names}
        has_start = np.isfinite(self.start) & [name in phase_names for name in self.model.free]
        if has_start.any():
            penalties[np.abs(P / self.start - 1)[:, has_start].max(axis=1) < START_TOLERANCE] = 0
        return penalties


def _build_plain_objective(objective: ChiSquareObjective) -> ChiSquareObjective:
    """Return the plain χ², with any error on x converted to one on y (Orear's effective variance).

    No curve is known yet, so the conversion uses the change of the data themselves across σₓ.
    """
    plain = objective.select_rows()
    if not isinstance(objective, OrthogonalDistanceObjective):
        return plain
    order = np.argsort(objective.columns[0], kind="stable")
    x, y, sigma_x = objective.columns[0, order], objective.y[order], objective.sigma_x[order]
    changes = np.interp([x - sigma_x, x + sigma_x], x, y) - y
    padded = np.pad(np.mean(changes**2, axis=0), SMOOTHING_ROW_COUNT // 2, mode="edge")
    variance = objective.weight**-2
    variance[order] += sliding_window_view(padded, SMOOTHING_ROW_COUNT).mean(axis=1)
    return replace(plain, weight=variance**-0.5)


def _subsample_rows(
    objective: ChiSquareObjective, signal: Array, max_rows: int, rng: np.random.Generator
) -> ChiSquareObjective:
    """Return the χ² of at most `max_rows` rows or bins, denser where `signal` has features."""
    row_count = len(objective.y)
    if row_count <= max_rows or not objective.model.is_row_wise:
        return objective
    half = max_rows // 2
    order = np.argsort(objective.columns[0], kind="stable")
    signal = signal[order]
    if len(objective.columns) > 1 or objective.model.phases:  # binning would average these away
        energy = np.cumsum(signal**2)
        strong_rows = energy.searchsorted(energy[-1] * rng.random(half))
        rows = np.union1d(rng.choice(row_count, half, replace=False), strong_rows)
        sample = objective.select_rows(order[rows])
        # Scaled up, so that the sample weighs as much against a constraint as all rows do.
        return replace(sample, weight=sample.weight * np.sqrt(row_count / len(rows)))

    edges = np.linspace(0, row_count, half, endpoint=False).astype(int)
    sizes = np.diff(edges, append=row_count)
    bin_means = np.repeat(np.add.reduceat(signal, edges) / sizes, sizes)
    statistic = compute_scan_statistic(signal - bin_means)
    excess = np.maximum(statistic - MIN_FEATURE_RATIO * np.median(statistic), 0)
    cumulative = np.cumsum(excess**FEATURE_EXPONENT)
    quantiles = np.linspace(0, cumulative[-1], half, endpoint=False)
    edges = np.union1d(edges, cumulative.searchsorted(quantiles))
    weights = objective.weight[order] ** 2
    totals = np.add.reduceat(weights, edges)
    x = np.add.reduceat(weights * objective.columns[0, order], edges) / totals
    y = np.add.reduceat(weights * objective.y[order], edges) / totals
    return replace(objective, columns=x[None], y=y, weight=np.sqrt(totals))
