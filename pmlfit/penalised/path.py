"""Minimise χ² + λ_ridge ‖w‖² + 2 λ_lasso ‖w‖₁ along a decreasing path of λ, with warm starts.

A solver minimises over a working set of columns. The duality gap then checks its result on all
the columns, and any that violate the KKT conditions join the working set.

The exact route follows closely spaced λ by LARS. It reaches a distant λ by FISTA, which locates
the support without visiting the knots, and then solves exactly on that support. Where FISTA fails,
LARS continues through intermediate λ.

Working sets: Massias, Gramfort and Salmon, Proceedings of Machine Learning Research 80 (2018) 3315.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, get_args

import numpy as np

from pmlfit._typing import Array, FitStatus
from pmlfit.errors import FitError, Option
from pmlfit.linalg.gram import mask_cancellation
from pmlfit.penalised.designs import Design, GramDesign
from pmlfit.penalised.duality_gap import (
    PathState,
    Penalty,
    compute_curvature_gaps,
    compute_max_lambda,
    compute_relative_gaps,
    estimate_rounding,
)
from pmlfit.penalised.fista import FistaSolver, run_fista
from pmlfit.penalised.lars import LarsSolver
from pmlfit.penalised.semismooth_newton import SemismoothNewtonSolver
from pmlfit.validation import scalars

MAX_LAMBDA_RATIO = 2.0  # between successive `lam_lasso`; bounds working-set growth
MAX_CONTINUATION_STEPS = 60  # 2⁶⁰ exceeds the precision of float64
MAX_DIRECT_COLUMN_COUNT = 40  # with no more columns, LARS reaches any λ directly
MIN_WORKING_SET_SIZE = 96  # below this, the overhead of NumPy's calls dominates
MAX_SPARE_COLUMN_COUNT = 1000  # in a working set; bounds the memory of its Gram matrix
# A column whose correlation is this multiple of the next λ joins the working set in advance.
SCREENING_MARGIN = 1.3
# FISTA factorises the support again at each λ. Below this min(n, p), that pays only at the first.
MIN_WARM_FISTA_RANK = 1000
FIRST_FISTA_SIZE = 48  # small, as the correlations at w = 0 predict the support poorly
FISTA_GROWTH_FACTOR = 3  # FISTA's working set is at most this multiple of the last support
# FISTA's λ is at least this fraction of the largest correlation. Far below that, a working set that
# lacks a needed column fills with spurious ones.
CONTINUATION_FRACTION = 0.02
MAX_FISTA_ROUNDS = 32  # enough to reach any permitted working set, and any λ above rounding error
CANDIDATE_MARGIN = 0.95  # a column whose correlation is below this fraction of λ rarely enters
MAX_POLISH_VIOLATOR_COUNT = 24  # with more KKT violators, FISTA is cheaper than block pivots
POLISH_GAP = 1e-10  # a larger relative gap after an exact solve calls for iterative refinement
MAX_POLISH_PASSES = 2  # one step of refinement reaches the rounding error
# An elastic net is solved in the dual if its working set exceeds both of these.
MIN_DUAL_COLUMN_COUNT = 1000
MIN_DUAL_COLUMNS_PER_ROW = 4

SolverMethod = Literal["exact", "descent"]
type ProgressCallback = Callable[[list[Any]], Iterable[Any]]


class SolverKwargs(TypedDict, total=False):
    """The keywords of `SolverOptions`, for type checkers."""

    method: SolverMethod | None
    degree: int
    intercept: bool
    standardise: bool
    device: str
    tol: float
    progress: ProgressCallback | None


@dataclass(frozen=True)
class SolverOptions:
    """The keywords that every penalised fit accepts. `api.lasso` documents them."""

    method: SolverMethod | None = None
    degree: int = 1
    intercept: bool = True
    standardise: bool = False
    device: str = "auto"
    tol: float = 1e-6
    progress: ProgressCallback | None = None

    def __post_init__(self) -> None:
        scalars.check_positive(self.tol, "tol", high=1)
        if self.method is not None:
            scalars.check_choice(self.method, "method", get_args(SolverMethod))

    @property
    def uses_descent(self) -> bool:
        """True if `method` is "descent", or is omitted while `device` is given."""
        if self.method is None:
            return self.device != "auto"
        return self.method == "descent"


class Solution(NamedTuple):
    """The result at one λ."""

    w: Array
    chi2: float  # NaN if it cancelled, and must be summed over the rows
    gap: float | None = None
    dof: float | None = None  # without the intercept's
    status: FitStatus = "exact"
    iterations: int | None = None

    def is_certified(self, tol: float) -> bool:
        """Return True if the relative duality gap is at most `tol`."""
        return self.gap is not None and self.gap <= tol


class Solver(Protocol):
    """Minimises over a working set of m columns, from the state that it was built with."""

    iteration_count: int  # TensorFlow steps in the latest `solve`

    def solve(self, penalty: Penalty) -> Array:
        """Return the coefficients [k, m] at the first k ≥ 1 values of λ in `penalty`."""

    def prepare_retry(self, failed: PathState, retry_count: int) -> bool:
        """Prepare to solve again at a λ whose gap is too large. Return False to give up."""


class ExactSolver(Solver, Protocol):
    """A solver that can also start from an approximate solution."""

    def polish(self, penalty: Penalty) -> Array | None:
        """Return the coefficients [1, m] at the λ of the initial state, or None on failure."""


type SolverFactory = Callable[[Design, Penalty, Array, PathState], Solver]
type ClosedFormRidge = Callable[[float], Solution]


def solve_path(
    design: Design,
    penalty: Penalty,
    options: SolverOptions,
    solve_ridge: ClosedFormRidge | None = None,
) -> Iterator[Solution]:
    """Return a certified solution for each λ of `penalty`, which must be in decreasing order.

    Where a descent stalls, the exact route finishes it, or `solve_ridge` if λ_lasso = 0.

    Raises
    ------
    FitError
        If the duality gap at some λ stays above `options.tol`.
    """
    exact_path = ExactPathSolver(design, penalty, options.tol)
    if options.uses_descent:
        descent_path = DescentPathSolver(design, penalty, options.tol, options.device)
        solutions = descent_path.solve(penalty, exact_path, solve_ridge)
    else:
        solutions = exact_path.solve(penalty)
    if options.progress is None:
        return solutions
    ticks = options.progress(np.maximum(penalty.lam_lasso, penalty.lam_ridge).tolist())
    return (solution for _, solution in zip(ticks, solutions, strict=True))


class PathSolver:
    """Advances a `Solver` along the path, and keeps the last certified `state`."""

    max_column_count = math.inf

    def __init__(
        self, design: Design, penalty: Penalty, tol: float, build_solver: SolverFactory
    ) -> None:
        self.design = design
        self.tol = tol
        self.build_solver = build_solver
        self.lam_max = compute_max_lambda(design.Aty, penalty.unit_lasso)
        self.restart_from(PathState(self.lam_max, np.zeros(len(design.norm)), design.Aty))

    def restart_from(self, state: PathState) -> None:
        """Discard the working set and its solver, and continue from `state`."""
        self.state = state
        self.columns = np.arange(0)
        self.solver: Solver | None = None

    @np.errstate(over="ignore", invalid="ignore")  # a diverged solver fails its gap check
    def advance(self, penalty: Penalty) -> list[Solution]:
        """Return solutions at the first k ≥ 1 values of λ, or an uncertified one on a stall."""
        if zero_count := np.count_nonzero(penalty.lam_lasso >= self.lam_max):
            zeros = np.zeros((zero_count, len(self.design.norm)))
            chi2 = np.full(zero_count, self.design.tss)
            return self.build_solutions(penalty, zeros, chi2, np.zeros(zero_count))
        lasso = penalty.lam_lasso[0] * penalty.unit_lasso
        is_required = self.state.w != 0
        if len(self.columns) == 0:
            self.columns = _select_initial_columns(self.design, is_required, self.state, lasso)
        self._grow_working_set(self.state, lasso, is_required, SCREENING_MARGIN)
        iteration_count = 0
        retry_count = 0
        while len(self.columns) <= self.max_column_count:
            if self.solver is None:
                self.solver = self.build_solver(self.design, penalty, self.columns, self.state)
            W = self.expand_coefficients(self.solver.solve(penalty), self.columns)
            iteration_count += self.solver.iteration_count
            correlations, chi2, gaps = self.evaluate(penalty, W, is_retry=retry_count > 0)
            if count := _count_leading_true(gaps <= self.tol):
                lam = min(penalty.lam_lasso[count - 1], self.state.lam)
                self.state = PathState(lam, W[count - 1], correlations[count - 1])
                if count < len(W):  # the solver has advanced beyond the certified state
                    self.solver = None
                return self.build_solutions(penalty, W[:count], chi2, gaps, iteration_count)
            failed = PathState(penalty.lam_lasso[0], W[0], correlations[0])
            is_required |= failed.w != 0
            if not self._grow_working_set(failed, lasso, is_required):
                retry_count += 1
                if not self.solver.prepare_retry(failed, retry_count):
                    return self.build_solutions(penalty, W[:1], chi2, gaps, iteration_count)
        return [Solution(self.state.w, math.nan, iterations=iteration_count)]

    def evaluate(
        self, penalty: Penalty, W: Array, is_retry: bool = False
    ) -> tuple[Array, Array, Array]:
        """Return the correlations, χ² and relative gap of each row of `W` at its λ."""
        correlations, chi2 = self.design.compute_correlations(W)
        rounding = estimate_rounding(self.design, W)
        gaps = compute_relative_gaps(penalty.select(slice(len(W))), W, correlations, chi2, rounding)
        return correlations, chi2, gaps

    def expand_coefficients(self, coefficients: Array, columns: Array) -> Array:
        """Return [k, p], with `coefficients` [k, m] in `columns` and zeros elsewhere."""
        if len(columns) == len(self.design.norm):
            return coefficients
        W = np.zeros((len(coefficients), len(self.design.norm)))
        W[:, columns] = coefficients
        return W

    def build_solutions(
        self, penalty: Penalty, W: Array, chi2: Array, gaps: Array, iteration_count: int = 0
    ) -> list[Solution]:
        """Return a `Solution` for each row of `W`."""
        if self.design.is_chi2_difference:
            chi2 = mask_cancellation(chi2[: len(W)], self.design.tss + W**2 @ self.design.norm**2)
        # LASSO has one degree of freedom for each non-zero coefficient.
        dofs = [None] * len(W) if penalty.lam_ridge[0] else (W != 0).sum(1, float).tolist()
        rows = zip(W, chi2.tolist(), gaps.tolist(), dofs, strict=False)
        return [Solution(*row, iterations=iteration_count or None) for row in rows]

    def insert_continuation_lambdas(self, penalty: Penalty) -> tuple[Penalty, list[bool]]:
        """Return `penalty` with steps of at most `MAX_LAMBDA_RATIO`, and which λ were requested."""
        if len(self.design.norm) <= MAX_DIRECT_COLUMN_COUNT or not penalty.lam_lasso[0]:
            return penalty, [True] * len(penalty.lam_lasso)
        lams = []
        is_requested = []
        previous = self.state.lam
        for lam in penalty.lam_lasso.tolist():
            if previous > MAX_LAMBDA_RATIO * lam:
                step_count = math.ceil(math.log(previous / lam, MAX_LAMBDA_RATIO))
                step_count = min(step_count, MAX_CONTINUATION_STEPS)
                for step_index in range(1, step_count):
                    lams.append(previous * (lam / previous) ** (step_index / step_count))
                    is_requested.append(False)
            lams.append(lam)
            is_requested.append(True)
            previous = min(previous, lam)
        lam_ridge = np.full(len(lams), penalty.lam_ridge[0])
        return penalty._replace(lam_lasso=np.array(lams), lam_ridge=lam_ridge), is_requested

    def _grow_working_set(
        self, state: PathState, lasso: Array, is_required: Array, margin: float = 1
    ) -> bool:
        """Add the worst KKT violators to `is_required` and to the working set, if there are any."""
        violators = _find_kkt_violators(state, margin * lasso, self.columns)
        if len(violators) == 0:
            return False
        # Once the worst violators are active, few of the others still violate.
        excess = np.abs(state.correlations[violators]) - lasso[violators]
        count = max(MIN_WORKING_SET_SIZE // 3, np.count_nonzero(is_required) // 2)
        is_required[violators[np.argsort(-excess / self.design.norm[violators])[:count]]] = True
        self.columns = _select_working_set(self.design, is_required, state, lasso)
        self.solver = None
        return True


class ExactPathSolver(PathSolver):
    """The NumPy route."""

    def __init__(self, design: Design, penalty: Penalty, tol: float) -> None:
        super().__init__(design, penalty, tol, _build_exact_solver)
        self.uses_fista = len(design.norm) > MAX_DIRECT_COLUMN_COUNT

    def solve(self, penalty: Penalty) -> Iterator[Solution]:
        """Yield a certified solution for each λ of `penalty`."""
        while self.uses_fista and len(penalty.lam_lasso):
            lams = penalty.lam_lasso
            previous = np.minimum(np.append(np.inf, lams[:-1]), self.state.lam)
            if count := _count_leading_true(previous <= MAX_LAMBDA_RATIO * lams):
                yield from self._solve_by_continuation(penalty.select(slice(count)))
            elif solution := self._solve_by_fista(penalty.select(slice(1))):
                count = 1
                yield solution
            else:  # a smaller λ suits FISTA even less
                self.uses_fista = False
            penalty = penalty.select(slice(count, None))
        if len(penalty.lam_lasso):
            yield from self._solve_by_continuation(penalty)

    def evaluate(
        self, penalty: Penalty, W: Array, is_retry: bool = False
    ) -> tuple[Array, Array, Array]:
        correlations, chi2, gaps = super().evaluate(penalty, W)
        if is_retry:  # the gap that remains after refinement may be rounding error
            first = penalty.select(slice(1)), W[:1], correlations[:1], chi2[:1]
            gaps[0] = min(gaps[0], compute_curvature_gaps(self.design, *first)[0])
        return correlations, chi2, gaps

    def _solve_by_continuation(self, penalty: Penalty) -> Iterator[Solution]:
        penalty, is_requested = self.insert_continuation_lambdas(penalty)
        index = 0
        while index < len(is_requested):
            for solution in self.advance(penalty.select(slice(index, None))):
                if not solution.is_certified(self.tol):
                    raise FitError(
                        f"No certified minimum at lambda = {penalty.lam_lasso[index]:g}: the "
                        f"relative duality gap stays at {solution.gap:.1e}, above tol = "
                        f"{self.tol:g}. Raise lambda, use 0 for a negligible lambda, or add ",
                        Option("standardise", True),
                        ".",
                    )
                if is_requested[index]:
                    yield solution
                index += 1

    @np.errstate(over="ignore", invalid="ignore")  # a diverged solver fails its gap check
    def _solve_by_fista(self, penalty: Penalty) -> Solution | None:
        """Return the certified solution at the one λ of `penalty`, or None on failure."""
        state = self.state
        if state.w.any() and min(self.design.n, len(state.w)) < MIN_WARM_FISTA_RANK:
            return None
        for _ in range(MAX_FISTA_ROUNDS):
            lam = max(penalty.lam_lasso[0], _compute_continuation_lambda(state, penalty))
            is_target = lam == penalty.lam_lasso[0]
            stage = penalty._replace(lam_lasso=np.array([lam]))
            lasso = lam * penalty.unit_lasso
            columns = _select_fista_columns(self.design, state, lasso)
            w, has_converged = run_fista(self.design, stage, columns, state.w[columns])
            W = self.expand_coefficients(w[None], columns)
            state = PathState(lam, W[0], self.design.compute_correlations(W)[0][0])
            if has_converged:
                violator_count = len(_find_kkt_violators(state, lasso, columns))
                if not is_target or violator_count > MAX_POLISH_VIOLATOR_COUNT:
                    continue
                columns = _find_candidates(state, lasso)
            polished = self._polish(stage, columns, state)
            if polished is None:
                break
            state, solution = polished
            if is_target and len(_find_kkt_violators(state, lasso, columns)) == 0:
                if not solution.is_certified(self.tol):
                    break
                self.restart_from(state)
                return solution
        return None

    def _polish(
        self, penalty: Penalty, columns: Array, state: PathState
    ) -> tuple[PathState, Solution] | None:
        """Solve exactly over `columns`, from the approximate `state`. Return None on failure."""
        if np.count_nonzero(state.w) >= self.design.n and not penalty.lam_ridge[0]:
            return None  # the support is linearly dependent
        lasso = state.lam * penalty.unit_lasso
        for _ in range(MAX_POLISH_PASSES):
            coefficients = _build_exact_solver(self.design, penalty, columns, state).polish(penalty)
            if coefficients is None:
                return None
            W = self.expand_coefficients(coefficients, columns)
            correlations, chi2, gaps = self.evaluate(penalty, W)
            state = PathState(state.lam, W[0], correlations[0])
            if gaps[0] <= POLISH_GAP or len(_find_kkt_violators(state, lasso, columns)):
                break
        return state, self.build_solutions(penalty, W, chi2, gaps)[0]


class DescentPathSolver(PathSolver):
    """The TensorFlow route."""

    def __init__(self, design: Design, penalty: Penalty, tol: float, device: str) -> None:
        super().__init__(design, penalty, tol, partial(FistaSolver, device=device))
        self.max_column_count = design.max_descent_column_count

    def solve(
        self, penalty: Penalty, exact_path: ExactPathSolver, solve_ridge: ClosedFormRidge | None
    ) -> Iterator[Solution]:
        """Yield a solution for each λ. After a stall, `exact_path` or `solve_ridge` supplies it."""
        for index in range(len(penalty.lam_lasso)):
            target = penalty.select(slice(index, index + 1))
            steps, _ = self.insert_continuation_lambdas(target)
            iteration_count = 0
            for step_index in range(len(steps.lam_lasso)):
                (solution,) = self.advance(steps.select(slice(step_index, step_index + 1)))
                iteration_count += solution.iterations or 0
                if not solution.is_certified(self.tol):
                    solution = self._finish_exactly(target, exact_path, solve_ridge)
                    break
            else:
                solution = solution._replace(status="converged")
            yield solution._replace(iterations=iteration_count)

    def _finish_exactly(
        self, penalty: Penalty, exact_path: ExactPathSolver, solve_ridge: ClosedFormRidge | None
    ) -> Solution:
        if solve_ridge and not penalty.lam_lasso[0]:
            solution = solve_ridge(penalty.lam_ridge[0])
        else:
            (solution,) = exact_path.solve(penalty)
        correlations, _, gaps = self.evaluate(penalty, solution.w[None])
        self.restart_from(PathState(penalty.lam_lasso[0], solution.w, correlations[0]))
        return solution._replace(status="finished exactly", gap=solution.gap or float(gaps[0]))


def _build_exact_solver(
    design: Design, penalty: Penalty, columns: Array, start: PathState
) -> ExactSolver:
    is_wide = len(columns) > max(MIN_DUAL_COLUMNS_PER_ROW * design.n, MIN_DUAL_COLUMN_COUNT)
    if is_wide and penalty.lam_ridge[0]:
        return SemismoothNewtonSolver(design, penalty, columns, start)
    return LarsSolver(design, penalty, columns, start)


def _select_initial_columns(
    design: Design, is_required: Array, state: PathState, lasso: Array
) -> Array:
    """Return every column if AᵀA is already stored or the penalty is ridge, else a working set."""
    if isinstance(design, GramDesign) or not lasso.any():
        return np.arange(len(lasso))
    return _select_working_set(design, is_required, state, lasso)


def _select_working_set(
    design: Design, is_required: Array, state: PathState, lasso: Array
) -> Array:
    """Return the required columns, and up to as many more that are nearest to their KKT bound."""
    required_count = int(np.count_nonzero(is_required))
    spare_count = min(required_count, max(MAX_SPARE_COLUMN_COUNT, required_count // 4))
    size = max(MIN_WORKING_SET_SIZE, required_count + spare_count)
    return _select_nearest_columns(design, is_required, state, lasso, size)


def _compute_continuation_lambda(state: PathState, penalty: Penalty) -> float:
    """Return the smallest λ that FISTA should attempt from `state`.

    Wright, Nowak and Figueiredo, IEEE Transactions on Signal Processing 57 (2009) 2479.
    """
    entry_lams = np.abs(state.correlations) / penalty.unit_lasso
    return CONTINUATION_FRACTION * float(entry_lams.max(where=state.w == 0, initial=state.lam))


def _select_fista_columns(design: Design, state: PathState, lasso: Array) -> Array:
    """Return the support, and a bounded number of the columns that are likeliest to enter."""
    is_active = state.w != 0
    max_size = max(FIRST_FISTA_SIZE, FISTA_GROWTH_FACTOR * int(np.count_nonzero(is_active)))
    size = min(len(_find_candidates(state, lasso)), max_size)
    return _select_nearest_columns(design, is_active, state, lasso, size)


def _select_nearest_columns(
    design: Design, is_required: Array, state: PathState, lasso: Array, size: int
) -> Array:
    """Return `size` sorted indices by KKT slack, or every index if that is under twice as many."""
    if 2 * size > len(lasso):
        return np.arange(len(lasso))
    slack = (lasso - np.abs(state.correlations)) / design.nonzero_norm
    slack[design.norm == 0] = np.inf
    slack[is_required] = -np.inf
    return np.sort(np.argpartition(slack, size)[:size])


def _find_candidates(state: PathState, lasso: Array) -> Array:
    """Return the indices of the support, and of the columns near or above their KKT bound."""
    return np.flatnonzero((state.w != 0) | (np.abs(state.correlations) > CANDIDATE_MARGIN * lasso))


def _find_kkt_violators(state: PathState, bound: Array, columns: Array) -> Array:
    """Return the indices outside `columns` whose correlation exceeds `bound`."""
    is_violated = np.abs(state.correlations) > bound
    is_violated[columns] = False
    violators: Array = is_violated.nonzero()[0]
    return violators


def _count_leading_true(flags: Array) -> int:
    return len(flags) if flags.all() else int(flags.argmin())
