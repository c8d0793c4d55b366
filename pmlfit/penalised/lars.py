"""The LARS-lasso homotopy, implemented with the sweep operator.

Between two knots the support is constant, and each column has one quantity that is linear in λ:
its coefficient if it is active, and its correlation with the residuals if it is inactive. A column
enters when its correlation reaches its λ, and leaves when its coefficient reaches zero. Either
event is one Gauss–Jordan pivot, or sweep, on AᵀA. Single sweeps also accept arrays of `Decimal`.

LARS: Efron, Hastie, Johnstone and Tibshirani, Annals of Statistics 32 (2004) 407.
Sweep operator: Goodnight, The American Statistician 33 (1979) 149.
Block principal pivoting: Júdice and Pires, Computers & Operations Research 21 (1994) 587.
"""

from typing import Any

import numpy as np

from pmlfit._typing import Array
from pmlfit.penalised.designs import Design
from pmlfit.penalised.duality_gap import PathState, Penalty
from pmlfit.penalised.fista import compute_jacobi_scale

# With fewer columns in the tableau, or in a block, single sweeps are faster than block pivots.
MIN_BLOCK_PIVOT_COLUMN_COUNT = 40
MIN_BLOCK_SIZE = 6
MAX_BLOCK_PIVOT_ROUNDS = 16  # block pivoting can cycle; when it converges, it takes a few rounds
MAX_BLOCK_INVERSE = 1e4  # a pivot block with a larger entry in its inverse loses too many digits
BLOCK_SIZE = 64  # columns that enter at once; inverting a larger block is slower than two
MAX_SWEEP_COUNT = 10_000  # for one λ; only cycling from rounding error needs more
# Slack on an inactive column's bound, as a divisor so that it also applies to `Decimal`. It keeps
# out a linear combination of active columns, whose correlation equals its bound at every λ.
BOUND_SLACK_DIVISOR = 10**10
MIN_PIVOT = 1e-10  # on the first attempt, a column with a smaller pivot is treated as dependent
# Retries add these to the diagonal of AᵀA, so that a dependent column can replace an active one.
DIAGONAL_JITTERS = (1e-13, 1e-15, 1e-11)
MIN_PIVOT_PER_JITTER = 0.1  # every true pivot is at least the jitter


class SweepTableau:
    """The swept Gram matrix of m columns, and their lines in λ. All columns start inactive.

    Parameters
    ----------
    gram : Array
        [m, m], AᵀA with a unit diagonal. It is overwritten.
    correlations : Array
        [m], the initial correlations.
    unit : Array
        [m], each column's LASSO weight at λ = 1.
    min_pivot : float or Decimal
        A column with a smaller pivot is linearly dependent on the active ones, and stays inactive.

    Attributes
    ----------
    lines : Array
        [2, m], each line's intercept at λ = 0 and its slope.
    signs : Array
        [m], each active coefficient's sign, and 0 for an inactive column.
    bound : Array
        [m]. An inactive line must stay within ±λ × bound. It is 0 for an active column.
    """

    def __init__(self, gram: Array, correlations: Array, unit: Array, min_pivot: Any) -> None:
        m = len(gram)
        self.unit = unit
        self.min_pivot = min_pivot
        self.lines = np.array([correlations, 0 * correlations])
        self.signs = np.zeros(m, gram.dtype)
        self.inactive_bound = unit + unit / BOUND_SLACK_DIVISOR
        self.bound = self.inactive_bound.copy()
        # The swept matrix is kept as base − UᵀV, and a sweep appends one row to U and to V, which
        # avoids rewriting m² entries. The diagonal is stored without its ±1, so that entering and
        # leaving are the same arithmetic.
        self.base = gram
        self.base.flat[:: m + 1] -= 1
        self.U, self.V = np.empty((2, 2 * m, m), gram.dtype)  # one allocation has fewer page faults
        self.update_count = 0

    def compute_knots(self, lam: float) -> Array:
        """Return the λ at which each column enters or leaves on the way to `lam`, or 0 for none."""
        intercepts = self.lines[0]
        closing_rate = np.where(intercepts > 0, self.bound, -self.bound) - self.lines[1]
        closing_rate[closing_rate == 0] = -1
        knots: Array = intercepts / closing_rate
        knots[self.signs * intercepts > 0] = 0  # this coefficient keeps its sign down to λ = 0
        return knots

    def compute_rows(self, indices: int | Array) -> Array:
        """Return rows of the swept matrix, without the diagonal's ±1."""
        count = self.update_count
        rows: Array = self.base[indices] - self.U[:count].take(indices, axis=1).T @ self.V[:count]
        return rows

    def compute_inverse(self) -> Array:
        """Return (AᵀA)⁻¹. Every column must be active."""
        m = len(self.base)
        return np.eye(m, dtype=int) - self.compute_rows(np.arange(m))

    def sweep(self, j: int, sign: int = 0) -> Any:
        """Deactivate column `j`, or activate it with `sign`, by default that of its correlation.

        Return the pivot.
        """
        if self.update_count == len(self.U):
            self._flush_updates()
        row = self.compute_rows(j)
        old_sign = self.signs[j]
        if old_sign:
            new_sign = 0
            pivot = row[j] - 1
        else:
            new_sign = sign or (1 if self.lines[0, j] > 0 else -1)
            pivot = row[j] + 1
            if pivot < self.min_pivot:
                self.lines[0, j] = 0  # a dependent column is uncorrelated with the fit at λ = 0
                return pivot
            self.lines[1, j] -= new_sign * self.unit[j]
        self.U[self.update_count] = row
        self.lines -= self.lines[:, j, None] * np.divide(row, pivot, out=self.V[self.update_count])
        self.update_count += 1
        if old_sign:
            self.lines[1, j] += old_sign * self.unit[j]
        self.signs[j] = new_sign
        self.bound[j] = self.inactive_bound[j] if old_sign else 0
        return pivot

    def activate(self, columns: Array, signs: Array) -> None:
        """Activate the inactive `columns` with `signs`."""
        for start in range(0, len(columns), BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            if not self._sweep_block(columns[block], signs[block]):
                for j, sign in zip(columns[block], signs[block], strict=True):
                    self.sweep(j, sign)

    def apply_block_pivots(self, lam: float) -> bool:
        """Sweep all the KKT violators at `lam` at once, until there are none.

        This passes many knots in a few matrix products. If it does not converge, the tableau is
        left unchanged and the result is False.
        """
        if len(self.U) - self.update_count < len(self.base) / 2:
            self._flush_updates()
        saved = (self.lines.copy(), self.signs.copy(), self.bound.copy(), self.update_count)
        for _ in range(MAX_BLOCK_PIVOT_ROUNDS):
            values = self.lines[0] + lam * self.lines[1]
            (violators,) = self._find_kkt_violations(values, lam).nonzero()
            if len(violators) == 0:
                return True
            if self.update_count + len(violators) > len(self.U):
                break
            # A violator that is active leaves, and one that is inactive enters with this sign.
            signs = np.sign(values[violators])
            if len(violators) < MIN_BLOCK_SIZE:
                pivots = list(map(self.sweep, violators.tolist(), signs.tolist()))
                is_stable = all(abs(pivot) * MAX_BLOCK_INVERSE > 1 for pivot in pivots)
            else:
                is_stable = self._sweep_block(violators, signs * (self.signs[violators] == 0))
            if not is_stable:
                break
        self.lines, self.signs, self.bound, self.update_count = saved
        return False

    def _find_kkt_violations(self, values: Array, lam: float) -> Array:
        """Return the mask of correlations above their bound and coefficients of the wrong sign."""
        is_violated: Array = (np.abs(values) > lam * self.bound) & (self.signs * values <= 0)
        return is_violated

    def _sweep_block(self, columns: Array, signs: Array) -> bool:
        """Sweep `columns` to their new `signs`. Return False if they are nearly dependent."""
        updates = slice(self.update_count, self.update_count + len(columns))
        rows = self.compute_rows(columns)
        is_entering = np.abs(signs)
        pivots = rows.take(columns, axis=1)
        pivots.ravel()[:: len(columns) + 1] += 2 * is_entering - 1
        try:
            inverse = np.linalg.inv(pivots)
        except np.linalg.LinAlgError:
            return False
        if not np.abs(inverse).max() < MAX_BLOCK_INVERSE:
            return False
        # An asymmetric rounding error would grow exponentially from one block to the next.
        inverse = (inverse + inverse.T) / 2
        self.U[updates] = rows
        multipliers = np.matmul(inverse, rows, out=self.V[updates])
        unit = self.unit[columns]
        slopes = self.lines[1]
        slopes[columns] -= signs * unit
        self.lines -= self.lines.take(columns, axis=1).dot(multipliers)
        slopes[columns] += self.signs[columns] * unit
        self.signs[columns] = signs
        self.bound[columns] = self.inactive_bound[columns] * (1 - is_entering)
        self.update_count = updates.stop
        return True

    def _flush_updates(self) -> None:
        self.base -= self.U[: self.update_count].T @ self.V[: self.update_count]
        self.update_count = 0


class RefactorisingSweepTableau(SweepTableau):
    """A tableau for nearly dependent columns, as accurate as a Cholesky factorisation.

    A reverse sweep cancels large entries and keeps their rounding error. So whenever a column
    leaves, this tableau sweeps the remaining ones again from `Aty`, which is slow.
    """

    def __init__(
        self, gram: Array, correlations: Array, unit: Array, min_pivot: float, Aty: Array
    ) -> None:
        super().__init__(gram, correlations, unit, min_pivot)
        self.Aty = Aty

    def sweep(self, j: int, sign: int = 0) -> None:
        if not self.signs[j]:
            super().sweep(j, sign or np.sign(self.values[j]))
            return
        signs = self.signs.copy()
        signs[j] = 0
        self.lines[0] = self.Aty
        self.lines[1] = 0
        self.signs[:] = 0
        self.bound[:] = self.inactive_bound
        self.update_count = 0
        support = np.flatnonzero(signs)
        self.activate(support, signs[support])

    def compute_knots(self, lam: float) -> Array:
        # Where knots coincide, rounding can leave a KKT violation that has no knot above `lam`.
        knots = super().compute_knots(lam)
        self.values = self.lines[0] + lam * self.lines[1]
        is_violated = self._find_kkt_violations(self.values, lam)
        return np.where(is_violated, np.maximum(knots, np.nextafter(lam, np.inf)), 0)

    def apply_block_pivots(self, lam: float) -> bool:
        return False


def trace_path(tableau: SweepTableau, lams: list[float], stop_at_knot: bool = False) -> Array:
    """Return the coefficients [len(lams), m] at each of the decreasing `lams`.

    With `stop_at_knot`, return only the rows of the first λ and of those on the same segment.
    """
    use_blocks = len(tableau.signs) > MIN_BLOCK_PIVOT_COLUMN_COUNT
    segments: list[Array] = []
    segment_indices = []
    knots = tableau.compute_knots(lams[0])
    j = int(knots.argmax())
    for lam in lams:
        has_knot = knots[j] > lam
        if has_knot and stop_at_knot and segments:
            break
        if has_knot and use_blocks and np.count_nonzero(knots > lam) >= MIN_BLOCK_SIZE:
            tableau.apply_block_pivots(lam)
            knots = tableau.compute_knots(lam)
            j = int(knots.argmax())
        for _ in range(MAX_SWEEP_COUNT):
            if not knots[j] > lam:
                break
            tableau.sweep(j)
            knots = tableau.compute_knots(lam)
            j = int(knots.argmax())
        if has_knot or not segments:
            segments.append(np.concatenate([tableau.lines, tableau.signs[None]]))
        segment_indices.append(len(segments) - 1)

    intercepts, slopes, signs = np.array(segments)[segment_indices].transpose(1, 0, 2)
    W = intercepts + np.array(lams[: len(segment_indices)])[:, None] * slopes
    return np.where(signs * W > 0, W, 0)


class LarsSolver:
    """A `path.ExactSolver` for LASSO, and for an elastic net with a constant λ_ridge."""

    iteration_count = 0

    def __init__(self, design: Design, penalty: Penalty, columns: Array, start: PathState) -> None:
        self.design = design
        self.columns = columns
        self.ridge = penalty.lam_ridge[0] * penalty.unit_ridge[columns]
        self.scale = compute_jacobi_scale(design.norm[columns], self.ridge)
        self.unit = penalty.unit_lasso[columns] * self.scale
        self.start = start
        self.jitter = 0.0
        self.tableau = self._build_tableau(start)

    def _build_tableau(self, start: PathState) -> SweepTableau:
        """Solve for the change from `start`, which is one step of iterative refinement."""
        gram = self.design.compute_gram(self.columns)
        gram *= self.scale
        gram *= self.scale[:, None]
        gram.flat[:: len(gram) + 1] += self.ridge * self.scale**2 + self.jitter
        w = start.w[self.columns]
        signs = np.sign(w)
        correlations = (start.correlations[self.columns] - self.ridge * w) * self.scale
        correlations -= start.lam * signs * self.unit  # on the support, the KKT residual
        tableau: SweepTableau
        if self.jitter:
            Aty = self.design.Aty[self.columns] * self.scale + self.jitter * w / self.scale
            min_pivot = MIN_PIVOT_PER_JITTER * self.jitter
            tableau = RefactorisingSweepTableau(gram, correlations, self.unit, min_pivot, Aty)
        else:
            tableau = SweepTableau(gram, correlations, self.unit, MIN_PIVOT)
        (support,) = w.nonzero()
        if len(support):
            tableau.activate(support, signs[support])
            # Convert the change at `start.lam` to an intercept at λ = 0.
            tableau.lines[0] += w / self.scale - start.lam * tableau.lines[1]
        return tableau

    def solve(self, penalty: Penalty) -> Array:
        # A column outside the working set can enter at any knot, so stop there for a KKT check.
        stop_at_knot = len(self.columns) < len(self.design.norm)
        lams = penalty.lam_lasso[:1] if self.jitter else penalty.lam_lasso
        W: Array = trace_path(self.tableau, lams.tolist(), stop_at_knot) * self.scale
        return W

    def polish(self, penalty: Penalty) -> Array | None:
        lam = penalty.lam_lasso[0]
        if not self.tableau.apply_block_pivots(lam):
            return None
        w = (self.tableau.lines[0] + lam * self.tableau.lines[1]) * self.scale
        return np.where(self.tableau.signs * w > 0, w, 0)[None]

    def prepare_retry(self, failed: PathState, retry_count: int) -> bool:
        # Odd retries refine `failed`. Even ones trace the path again with the next jitter.
        jitter_count, is_refinement = divmod(retry_count, 2)
        if jitter_count > len(DIAGONAL_JITTERS):
            return False
        if jitter_count:
            self.jitter = DIAGONAL_JITTERS[jitter_count - 1]
        self.tableau = self._build_tableau(failed if is_refinement else self.start)
        return True
