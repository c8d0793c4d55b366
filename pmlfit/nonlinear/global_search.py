"""Select the global minimum among the start's and the search's, and describe its competitors."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import FitError, Option
from pmlfit.nonlinear.canonicalisation import is_nearest_to_start, select_canonical
from pmlfit.nonlinear.levenberg_marquardt import LevenbergMarquardtState, find_local_minimum
from pmlfit.nonlinear.multistart import MultiStartSearch
from pmlfit.nonlinear.objective import ChiSquareObjective, PoissonDevianceObjective
from pmlfit.nonlinear.residual_tests import (
    CERTAIN_P_VALUE,
    STRUCTURE_P_VALUE,
    ResidualStructure,
    measure_structure,
)

type State = LevenbergMarquardtState

SUBSAMPLE_SIZES = (400, 2_000)  # rows in the first attempt of the search, and in the second
MAX_TEST_ROWS = 2**14  # beyond this, the residual tests take every k-th row

WARM_START_ROWS = 500  # or one row in WARM_START_RATIO, if that is more
WARM_START_RATIO = 200
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
MIN_WARM_START_ROWS = 5_000  # with fewer, a warm start saves no time
WARM_START_TOLERANCE = 0.1  # in the subsample's errors, by which its minimum is off in any case
MIN_WARM_START_SIGMAS = 10  # amplitudes this significant in the subsample need no check

# Differences of χ², in units of the variance.
OVERRULE_DELTA_CHI2 = 16  # 4σ: a fluctuation seldom improves on the start's minimum by as much
COMPETITOR_DELTA_CHI2 = 1  # within the printed errors, if it were the same minimum
SCREENING_DELTA_CHI2 = 2  # a competitor, with a margin for the screening's unconverged descents
TIE_DELTA_CHI2 = 1e-3  # 3% of an error
MIN_COMPETITOR_DISTANCE = 0.05  # squared, between the pulls of two curves that count as different
MIN_TERM_CHI2 = 25  # 5σ: a weaker term may be fitting a fluctuation
FEATURE_EFFICIENCY = 0.6  # the fraction of a feature's χ² that the residual tests recover at worst
MIN_TESTABLE_NDF = 25  # fewer residuals cannot show structure at STRUCTURE_P_VALUE
# Without σ, a missed signal can pass for noise. These χ² explained leave little room for one.
MIN_WAVE_SIGNAL_CHI2 = 200
MIN_UNTESTED_SIGNAL_CHI2 = 2_000  # with fewer than MIN_TESTABLE_NDF
MAX_SCREENED_PARAMETERS = 2  # non-linear ones; the screening covers a position and a width

# In more rows than this, structure above this p-value is a small part of χ², and is only screened.
MAX_SMALL_ROW_COUNT = 200
MIN_SCREENED_P_VALUE = 1e-6
HIGH_CHI2_SIGMAS = 3  # a χ² this far above its expectation is doubtful, ...
CERTAINLY_HIGH_CHI2_SIGMAS = 5  # ... and one this far is no fluctuation
MIN_DRIFT_COMPONENT = 0.2  # of the weakest singular vector, for a parameter to be named
TINY = 1e-300  # keeps the variance of an exact fit positive


class StartAssessment(Enum):
    """Whether a local minimum can be taken as global, and so how much search it needs."""

    ACCEPTED = auto()  # no search
    DOUBTFUL = auto()  # one screening round
    REJECTED = auto()  # the full search


class Candidate(NamedTuple):
    """The end of a descent, and its −2 log L, which is comparable between different curves."""

    state: State
    score: float


def find_global_minimum(
    objective: ChiSquareObjective,
    start: Mapping[str, float],
    absolute: bool,
    *,
    multistart: bool = True,
) -> tuple[State, list[str]]:
    """Find the lowest minimum of `objective`.

    Parameters
    ----------
    objective : ChiSquareObjective
        The cost to minimise.
    start : mapping of str to float
        Initial values for any of the free parameters.
    absolute : bool
        Whether the weights are true inverse errors, and not only relative.
    multistart : bool, optional
        If False, only descend from `start`, which must then be complete.

    Returns
    -------
    state : LevenbergMarquardtState
        The minimum, with canonical parameters.
    remarks : list of str
        Notes on competing minima and on structure in the residuals.

    Raises
    ------
    FitError
        If the lowest point found is not a minimum.
    """
    initial = np.array([start.get(name, math.nan) for name in objective.model.free])
    local = None
    verdict = StartAssessment.REJECTED
    if len(start) == len(initial):
        local = find_local_minimum(
            objective, _warm_start(objective, initial), check_curvature=False
        )
    if not multistart:
        if local is None or not local.converged:
            raise _make_convergence_error(objective, local, multistart)
        return _canonicalise_state(objective, local, initial), []
    if local is not None:
        verdict = _assess_minimum(objective, local, absolute)
        if verdict is StartAssessment.ACCEPTED:
            return _canonicalise_state(objective, local, initial), []
        if verdict is StartAssessment.REJECTED:
            local = find_local_minimum(objective, local.p)

    own = None if local is None else _make_candidate(objective, local)
    candidates = _search_minima(objective, initial, own, verdict, absolute)
    variance = _get_variance(objective, candidates[0].state, absolute)
    if own is not None and not (own.state.converged and own.state.is_full_rank):
        own = None
    best = _select_minimum(objective, candidates, own, variance)

    remarks = _report_competing_minimum(objective, best, candidates, variance)
    if own is not None and best is not own:
        description = _describe_candidate(objective, own, best, variance)
        remarks.append(
            f"The start leads to a far poorer minimum ({description}), so this is the best that a "
            "search found. To fit one feature alone, leave out the other rows."
        )
    is_chi2_plausible = absolute and _count_excess_sigmas(objective, best.state) < HIGH_CHI2_SIGMAS
    structure = _measure_residuals(objective, best.state, include_waves=True)
    if structure.p_value < STRUCTURE_P_VALUE and not is_chi2_plausible:
        remarks.append(
            "The residuals show a pattern. The model may be wrong, or the search may have missed "
            "a lower minimum: look at the figure, and if so give a start."
        )
    return _canonicalise_state(objective, best.state, initial), remarks


def _warm_start(objective: ChiSquareObjective, initial: Array) -> Array:
    """Return the minimum for a subsample, which saves the first steps on a large data set."""
    row_count = len(objective.y)
    if row_count < MIN_WARM_START_ROWS or not objective.model.is_row_wise:
        return initial
    # Multiples of the golden ratio are spread evenly, but unlike every k-th row alias no wave.
    sample_size = max(WARM_START_ROWS, row_count // WARM_START_RATIO)
    rows = (np.arange(sample_size) * GOLDEN_RATIO % 1 * row_count).astype(int)
    sample = objective.select_rows(rows)
    state = find_local_minimum(sample, initial, False, WARM_START_TOLERANCE)
    if state is None or not (state.converged and state.is_full_rank):
        return initial
    # A narrow line can fall between the subsample's rows, and leave its term to fit their noise.
    errors = state.scatter * np.hypot.reduce(state.covariance_factor, axis=1)
    is_significant = np.abs(state.p) > MIN_WARM_START_SIGMAS * errors
    if is_significant[objective.model.amplitudes or slice(None)].all():
        return state.p
    is_better = objective.compute_gram(state.p)[1] < objective.compute_gram(initial)[1]
    return state.p if is_better else initial


def _get_ndf(objective: ChiSquareObjective, state: State) -> int:
    return max(len(objective.y) - state.rank, 1)


def _get_variance(objective: ChiSquareObjective, state: State, absolute: bool = False) -> float:
    """Return the variance of a weighted residual: 1 if `absolute`, and otherwise its estimate."""
    if absolute:
        return 1.0
    return state.cost / _get_ndf(objective, state) + state.cost_tolerance + TINY


def _count_excess_sigmas(objective: ChiSquareObjective, state: State) -> float:
    """Return the normal deviate of χ², by the approximation of Wilson and Hilferty (1931)."""
    ndf = _get_ndf(objective, state)
    variance = 2 / (9 * ndf)
    return (math.cbrt(state.cost / ndf) - 1 + variance) / math.sqrt(variance)


def _measure_residuals(
    objective: ChiSquareObjective, state: State, include_waves: bool
) -> ResidualStructure:
    if state.is_exact:  # rounding errors can have any structure
        return ResidualStructure(1.0, 0.0)
    is_poisson = isinstance(objective, PoissonDevianceObjective)
    residuals = state.residuals
    if residuals is None or is_poisson:
        if objective.model.is_row_wise and len(objective.y) > MAX_TEST_ROWS:
            stride = math.ceil(len(objective.y) / MAX_TEST_ROWS)
            objective = objective.select_rows(slice(None, None, stride))
        curve = objective.model.evaluate(objective.columns, state.p)
        # Dividing by √μ alone would make a few counts in an almost empty bin look like a peak.
        weight = (np.abs(curve) + 1) ** -0.5 if is_poisson else objective.weight
        residuals = (objective.y - curve) * weight
    order = objective.columns[0].argsort()
    return measure_structure(residuals[order], include_waves, min_variance=float(is_poisson))


def _compute_weakest_chi2(objective: ChiSquareObjective, state: State) -> float:
    """Return the least rise in χ² from zeroing one amplitude, or from fitting only a constant."""
    values, norms = state.p.tolist(), state.factors.norms
    effects = [abs(values[index]) * norms[index] for index in objective.model.amplitudes]
    weakest_effect = min(effects, default=math.inf)
    return min(weakest_effect * weakest_effect, objective.total_sum_of_squares - state.cost)


def _assess_minimum(objective: ChiSquareObjective, state: State, absolute: bool) -> StartAssessment:
    """Judge whether another minimum could match `state`, without a search.

    Another minimum must give up a term of this one, and gain as much from a feature of the
    residuals. So this one is accepted if its weakest term is stronger than every such feature.
    """
    if not (state.converged and state.is_full_rank):
        return StartAssessment.REJECTED
    model = objective.model
    may_oscillate = bool(model.phases) or not model.has_exact_derivatives
    structure = _measure_residuals(objective, state, include_waves=may_oscillate)
    is_testable = _get_ndf(objective, state) >= MIN_TESTABLE_NDF
    # Without structure, a high χ² only means that σ is too small. But a few residuals show no
    # structure, and a missed wave can look like noise.
    excess_sigmas = 0.0
    if absolute and (may_oscillate or not is_testable):
        excess_sigmas = _count_excess_sigmas(objective, state)
    if excess_sigmas > CERTAINLY_HIGH_CHI2_SIGMAS:
        return StartAssessment.REJECTED
    is_noise = structure.p_value > STRUCTURE_P_VALUE and excess_sigmas < HIGH_CHI2_SIGMAS

    variance = _get_variance(objective, state)
    min_term_chi2 = max(MIN_TERM_CHI2, structure.feature_chi2 / FEATURE_EFFICIENCY)
    min_signal_chi2 = 0
    if not absolute and not is_testable:
        min_signal_chi2 = MIN_UNTESTED_SIGNAL_CHI2
    elif not absolute and may_oscillate:
        min_signal_chi2 = MIN_WAVE_SIGNAL_CHI2
    is_strong = (
        _compute_weakest_chi2(objective, state) > min_term_chi2 * variance
        and objective.total_sum_of_squares - state.cost > min_signal_chi2 * variance
    )
    if is_strong and is_noise:
        return StartAssessment.ACCEPTED
    if is_strong and len(objective.y) > MAX_SMALL_ROW_COUNT:
        return (
            StartAssessment.DOUBTFUL
            if structure.p_value > MIN_SCREENED_P_VALUE
            else StartAssessment.REJECTED
        )
    if structure.p_value < CERTAIN_P_VALUE:
        return StartAssessment.REJECTED
    is_screenable = np.count_nonzero(~model.is_linear) <= MAX_SCREENED_PARAMETERS
    is_screenable &= absolute or is_testable or not may_oscillate
    return StartAssessment.DOUBTFUL if is_screenable else StartAssessment.REJECTED


def _make_candidate(objective: ChiSquareObjective, state: State) -> Candidate:
    return Candidate(state, state.cost + objective.compute_normalisation(state.p))


def _search_minima(
    objective: ChiSquareObjective,
    initial: Array,
    own: Candidate | None,
    verdict: StartAssessment,
    absolute: bool,
) -> list[Candidate]:
    """Return the start's minimum `own` and those of the search, ranked."""
    candidates = [] if own is None else [own]

    def make_search(max_rows: int) -> MultiStartSearch:
        seeds = np.reshape([candidate.state.p for candidate in candidates], (-1, len(initial)))
        return MultiStartSearch(objective, initial, seeds, max_rows)

    def descend_from(starts: Array) -> list[Candidate]:
        states = (find_local_minimum(objective, p) for p in starts)
        return [_make_candidate(objective, state) for state in states if state is not None]

    if own is not None and verdict is StartAssessment.DOUBTFUL:
        starts = make_search(SUBSAMPLE_SIZES[0]).screen_seed(SCREENING_DELTA_CHI2)
        candidates = _rank_candidates(candidates + descend_from(starts))
        variance = _get_variance(objective, candidates[0].state, absolute)
        # If one round gets halfway to overruling the start, the full search may go further.
        if own.score - candidates[0].score < OVERRULE_DELTA_CHI2 / 2 * variance:
            return candidates
    for max_rows in SUBSAMPLE_SIZES:
        starts = make_search(max_rows).find_minima()
        candidates = _rank_candidates(candidates + descend_from(starts))
        if len(objective.y) <= max_rows or not objective.model.is_row_wise:
            break
        if candidates:
            verdict = _assess_minimum(objective, candidates[0].state, absolute)
        if verdict is StartAssessment.ACCEPTED:
            break
    if not candidates:
        raise _make_convergence_error(objective, None, multistart=True)
    return candidates


def _get_tie_tolerance(state: State) -> float:
    return state.cost_tolerance + TIE_DELTA_CHI2 * state.scatter**2


def _rank_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """Sort by score. Among those tied for the lowest, converged and earlier ones come first."""
    if not candidates:
        return []
    lowest = min(candidates, key=lambda candidate: candidate.score)
    tie_score = lowest.score + _get_tie_tolerance(lowest.state)
    return sorted(candidates, key=lambda c: (max(c.score, tie_score), not c.state.converged))


def _select_minimum(
    objective: ChiSquareObjective,
    candidates: list[Candidate],
    own: Candidate | None,
    variance: float,
) -> Candidate:
    """Return the start's minimum `own` unless it is overruled, and otherwise the lowest one."""
    lowest = candidates[0]
    if own is not None and own.score - lowest.score < OVERRULE_DELTA_CHI2 * variance:
        return own
    best = next((candidate for candidate in candidates if candidate.state.converged), None)
    if best is None or best.score - lowest.score > COMPETITOR_DELTA_CHI2 * variance:
        raise _make_convergence_error(objective, lowest.state, multistart=True)
    return best


def _report_competing_minimum(
    objective: ChiSquareObjective, best: Candidate, candidates: list[Candidate], variance: float
) -> list[str]:
    """Return a remark on the lowest different curve within COMPETITOR_DELTA_CHI2, if any."""
    for other in candidates:
        delta_chi2 = (other.score - best.score) / variance
        if other is best or delta_chi2 > COMPETITOR_DELTA_CHI2:
            continue
        difference = objective.compute_pulls(other.state.p) - objective.compute_pulls(best.state.p)
        # Within one quadratic minimum, Δχ² would equal the squared distance between the pulls.
        if difference @ difference / variance > MIN_COMPETITOR_DISTANCE + 2 * max(delta_chi2, 0):
            subject = "A different minimum" if other.state.converged else "A different curve"
            is_tied = delta_chi2 > -COMPETITOR_DELTA_CHI2
            comparison = "fits about as well" if is_tied else "fits better than the start's"
            description = _describe_candidate(objective, other, best, variance)
            return [f"{subject} {comparison} ({description}). The errors here don't cover it."]
    return []


def _describe_candidate(
    objective: ChiSquareObjective, candidate: Candidate, best: Candidate, variance: float
) -> str:
    delta_chi2 = (candidate.score - best.score) / variance
    return f"Δχ² = {delta_chi2:+z.2f} at {_format_parameters(objective, candidate.state.p)}"


def _format_parameters(objective: ChiSquareObjective, p: Array) -> str:
    pairs = zip(objective.model.free, p, strict=True)
    return ", ".join(f"{name} = {value:.6g}" for name, value in pairs)


def _make_convergence_error(
    objective: ChiSquareObjective, state: State | None, multistart: bool
) -> FitError:
    """Return the error for a descent that ended at `state`, or that could not begin."""
    model = objective.model
    if state is None and model.last_error is not None:
        error = FitError(f"The model's function fails: {model.last_error!r}")
        error.__cause__ = model.last_error
        return error
    remedy = (
        ("give ", Option("start"))
        if multistart
        else ("change ", Option("start"), " or leave out ", Option("multistart", False))
    )
    if state is None:
        tried = "any of the parameters tried" if multistart else "the parameters of the start"
        return FitError(
            f"The model isn't finite at every row, or for counts isn't positive, with {tried}. "
            "Look for a division by 0 or a logarithm of 0, or ",
            *remedy,
            ".",
        )
    weakest = np.abs(state.V[:, state.s.argmin()]) if len(state.s) else np.ones(len(state.p))
    drifting = [model.free[index] for index in np.flatnonzero(weakest > MIN_DRIFT_COMPONENT)]
    return FitError(
        "The fit did not converge: it was still improving at "
        f"{_format_parameters(objective, state.p)}. These data may not determine "
        f"{', '.join(drifting or model.free)}. Fix a parameter, simplify the model, or ",
        *remedy,
        ". If x is far from zero, subtract its first value.",
    )


def _canonicalise_state(objective: ChiSquareObjective, state: State, initial: Array) -> State:
    """Return the state at the canonical parameters for the curve of `state`."""
    if is_nearest_to_start(objective.model, state.p, initial):
        return state
    p = select_canonical(objective, state, initial)
    if p is state.p:
        return state
    moved = find_local_minimum(objective, p, check_curvature=False)
    if moved is None or not moved.converged or moved.cost > state.cost + _get_tie_tolerance(state):
        return state
    return moved.mark_finished(True, state.steps)
