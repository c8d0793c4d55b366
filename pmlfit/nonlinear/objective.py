"""The costs that a fit minimises: χ², χ² with errors on x too, and the Poisson deviance.

Each is −2 log L up to a constant, and each is linearised into a least-squares problem: a block of
shape [free parameters + 1, rows] that holds the weighted Jacobian and then the weighted residuals.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from pmlfit._typing import Array
from pmlfit.linalg.chunking import BLOCK_CELLS, iter_row_slices, sum_chunks
from pmlfit.nonlinear.constraints import Bounds, GaussianConstraint
from pmlfit.nonlinear.model import Model
from pmlfit.results.stats import compute_deviances
from pmlfit.validation.uncertainties import WhiteningTransform

ALL_ROWS = slice(None)
CELLS_PER_ROW = 4  # the arrays that a typical model holds at once; sets the rows per chunk
MIN_THREADED_DOT_LENGTH = 10_000  # OpenBLAS's threshold
MAX_HEAP_ROW_COUNT = 1_000  # the temporaries of more rows exceed glibc's default of 128 KiB
HEAP_RESERVE_BYTES = 2**23  # the temporaries of one chunk of a large model
ROUNDING_FRACTION = 1e-12  # residuals below this fraction of ‖y/σ‖ are little more than rounding
FAR_FROM_ZERO_RATIO = 5  # |x| over its range, above which a phase and a frequency are entangled

EMPTY_BIN_INFORMATION = 0.25  # in place of its true 0, which can leave the Hessian singular

MAX_PROJECTION_STEPS = 60  # Newton steps for each row's true x; most rows need five
PROJECTION_TOLERANCE = 1e-22  # relative reduction of a row's χ²: the square of 11 digits
PROJECTION_SLACK = 1e-9  # a relative rise of a row's χ² that can be rounding
MAX_BEND = 0.1  # a curve this close to its tangent, relative to the distance, has one nearest point
MIN_PROJECTION_DISTANCE = 1e-3  # a smaller one leaves at most 1e-6 of χ² to gain
PROJECTION_NODES = np.linspace(-1, 1, 33)  # resolves up to four periods within the distance
MAX_QUADRATURE_ROWS = 2_000  # the normalisation is a smooth sum, which a sample estimates
QUADRATURE_NODES = np.linspace(-6, 6, 241)  # (true x − x)/σₓ; the tails beyond hold 2e-9


def _sum_products(a: Array, b: Array) -> np.float64:
    """Return a · b, without waking the BLAS threads, which then spin and slow what follows."""
    return a.dot(b) if len(a) < MIN_THREADED_DOT_LENGTH else np.einsum("i,i", a, b)  # type: ignore[no-any-return]


@cache
def _raise_heap_thresholds() -> None:
    """Free one large untouched array, after which glibc keeps freed memory of that size.

    Otherwise it returns the temporaries of each evaluation to the system (see M_MMAP_THRESHOLD in
    mallopt(3)), and the page faults take several times as long as the arithmetic.
    """
    np.empty(HEAP_RESERVE_BYTES, np.uint8)


@dataclass(eq=False)
class ChiSquareObjective:
    """χ² = Σ ((y − f(x)) / σ)², plus the terms of `constraint` and `penalty`, within `bounds`."""

    model: Model
    columns: Array  # [variables, rows]
    y: Array
    weight: Array  # 1/σ
    whiten: WhiteningTransform | None = None  # for correlated errors
    bounds: Bounds | None = None
    constraint: GaussianConstraint | None = None
    penalty: Callable[[Array], Array] | None = None  # returns a linearised block of extra rows
    target_norm: float = field(init=False)  # ‖y/σ‖, which sets the residuals' rounding error
    chunks: list[slice] = field(init=False)

    def __post_init__(self) -> None:
        scaled = self.y * self.weight
        self.target_norm = math.sqrt(_sum_products(scaled, scaled))
        self.chunks = [ALL_ROWS]
        if len(scaled) > MAX_HEAP_ROW_COUNT:
            _raise_heap_thresholds()
        is_large = len(scaled) * CELLS_PER_ROW > BLOCK_CELLS
        if is_large and self.model.is_row_wise and not self.whiten:
            self.chunks = list(iter_row_slices(len(scaled), CELLS_PER_ROW))

    @property
    def cost_floor(self) -> float:
        """A χ² that is little more than rounding error."""
        return (ROUNDING_FRACTION * self.target_norm) ** 2

    @cached_property
    def far_from_zero(self) -> bool:
        """Whether a column's offset is several times its range, as for timestamps."""
        for column in self.columns:
            offset = abs(column[0]) / FAR_FROM_ZERO_RATIO
            if offset > abs(column[-1] - column[0]) and offset > np.ptp(column):
                return True
        return False

    @cached_property
    def total_sum_of_squares(self) -> float:
        """The cost of the best constant."""
        ones = self.weight
        pulls = (self.y - self.y[0]) * ones
        if self.whiten:
            ones, pulls = self.whiten(np.array([ones, pulls]))
        pulls -= ones * (_sum_products(ones, pulls) / _sum_products(ones, ones))
        return float(_sum_products(pulls, pulls))

    def select_rows(self, rows: slice | Array = ALL_ROWS) -> "ChiSquareObjective":
        """Return the plain χ² of these `rows`, with their σ on y, the bounds and the constraint."""
        return ChiSquareObjective(
            self.model,
            self.columns[:, rows],
            self.y[rows],
            self.weight[rows],
            bounds=self.bounds,
            constraint=self.constraint,
        )

    def apply_step(self, p: Array, step: Array) -> Array:
        """Return p + step within the bounds, for one p or for each row.

        In sin(2πt/T + φ) with t far from zero, a small change of T adds many turns to the phase,
        which the step's change of φ cancels only to first order. So φ is corrected for the rest.
        """
        trial: Array = p + step
        if self.model.shifts and self.far_from_zero:
            x = self.columns[:, len(self.y) // 2]
            for shift in self.model.shifts:
                phase, *slopes = shift.program(*x, *p.T)
                intended_phase = phase + sum(map(np.multiply, slopes, step.T))
                phase, *slopes = shift.program(*x, *trial.T)
                trial[..., shift.parameter] += (intended_phase - phase) / slopes[shift.parameter]
        return trial if self.bounds is None else self.bounds.clip(trial)

    def compute_pulls(self, p: Array) -> Array:
        """Return (y − f(x)) / σ, with each row's own σ on y."""
        pulls: Array = (self.y - self.model.evaluate(self.columns, p)) * self.weight
        return pulls

    def compute_normalisation(self, p: Array) -> float:
        """Return the part of −2 log L that depends on `p` but is not in the cost."""
        return 0.0

    def linearise(
        self, p: Array, rows: slice, replace_non_finite: bool
    ) -> tuple[Array, float | None]:
        """Return the block of these `rows`, and their cost unless it is the residuals' χ²."""
        block = self._evaluate_jacobian(self.columns[:, rows], p, replace_non_finite)
        residuals = block[-1]
        np.subtract(self.y[rows], residuals, residuals)
        block *= self.weight[rows]
        return self.whiten(block) if self.whiten else block, None

    def compute_gram(self, p: Array) -> tuple[Array, float, Array | None]:
        """Return the block times its transpose, the cost, and the residuals of a single chunk."""
        residuals = None
        if len(self.chunks) == 1:
            gram, residuals = self._compute_chunk_gram(p, ALL_ROWS)
        else:

            def compute_in_thread(rows: slice) -> Array:
                with np.errstate(all="ignore"):  # NumPy's error state is per thread
                    return self._compute_chunk_gram(p, rows)[0]

            gram = sum_chunks(compute_in_thread, self.chunks)
        if self.constraint or self.penalty:
            block = self._linearise_extra_rows(p)
            gram += block.dot(block.T)
        return gram, gram.item(-1), residuals

    def compute_r_factor(self, p: Array) -> Array:
        """Return R of the block's QR factorisation, which loses half as many digits as the Gram."""
        R = np.vstack([np.zeros((len(p) + 1, len(p) + 1)), self._linearise_extra_rows(p).T])
        for rows in self.chunks:
            block = self.linearise(p, rows, replace_non_finite=True)[0]
            R = np.linalg.qr(np.hstack([R.T, block]).T, mode="r")
        return R

    def compute_negative_gradient(self, p: Array) -> Array:
        """Return minus half the gradient of the cost."""
        return self.compute_gram(p)[0][-1, :-1]

    def linearise_inequalities(self, p: Array) -> Array | None:
        """Return [∂c/∂p, c] for the constraints c(p) ≥ 0, or None if there are none."""
        return None if self.bounds is None else self.bounds.linearise(p)

    def relax_inequalities(self) -> "ChiSquareObjective":
        """Return the objective for a caller that enforces `linearise_inequalities` itself."""
        return replace(self, bounds=None)

    def _evaluate_jacobian(self, columns: Array, p: Array, replace_non_finite: bool) -> Array:
        """Return [∂f/∂p, f]."""
        block = np.empty((len(p) + 1, columns.shape[1]))
        outputs = self.model.gradient(*columns, *p, replace_non_finite=replace_non_finite)
        for index, values in enumerate(outputs, -1):
            block[index] = values
        return block

    def _compute_chunk_gram(
        self, p: Array, rows: slice, replace_non_finite: bool = False
    ) -> tuple[Array, Array]:
        block, cost = self.linearise(p, rows, replace_non_finite)
        gram = block.dot(block.T)
        if cost is not None:
            gram[-1, -1] = cost
        squares = gram.diagonal().tolist()
        if not (math.isfinite(sum(squares)) or replace_non_finite) and math.isfinite(squares[-1]):
            # Only a derivative is not finite: it is 0 × ∞, as for x^b at x = 0.
            return self._compute_chunk_gram(p, rows, replace_non_finite=True)
        return gram, block[-1]

    def _linearise_extra_rows(self, p: Array) -> Array:
        blocks = [np.empty((len(p) + 1, 0))]
        if self.constraint:
            blocks.append(self.constraint.linearise(p))
        if self.penalty:
            blocks.append(self.penalty(p))
        return np.concatenate(blocks, axis=1)


@dataclass(eq=False, kw_only=True)
class OrthogonalDistanceObjective(ChiSquareObjective):
    """χ² = Σ ((y − f(x + δ)) / σ)² + (δ / σₓ)², minimised over each row's δ.

    This is orthogonal distance regression (Boggs, Byrd and Schnabel 1987). For a straight line, it
    is York's χ².
    """

    sigma_x: Array

    def linearise(
        self, p: Array, rows: slice, replace_non_finite: bool
    ) -> tuple[Array, float | None]:
        """Return the block for the curve's tangent at each row's most likely true x."""
        shift, pull, slope = self._project_onto_curve(p, rows)
        true_x = self.columns[:, rows] + shift * self.sigma_x[rows]
        block = self._evaluate_jacobian(true_x, p, replace_non_finite)
        block *= self.weight[rows]
        block[-1] = pull + slope * shift
        block /= np.sqrt(1 + slope**2)
        return block, None

    def compute_normalisation(self, p: Array) -> float:
        """Return −2 log of the likelihood integrated over each true x, minus the cost.

        A curve that oscillates fast passes through every error bar, so its χ² is small. But it
        does so for a small fraction of the true x, which the integral accounts for.
        """
        stride = len(self.y) // MAX_QUADRATURE_ROWS + 1 if self.model.is_row_wise else 1
        rows = slice(None, None, stride)
        pulls = self._compute_shifted_pulls(p, rows, QUADRATURE_NODES[:, None])

        # Midpoint rule. Each cell's variance includes the curve's rise across it, so that a steep
        # curve cannot cross y between two nodes unnoticed.
        nodes = (QUADRATURE_NODES[1:] + QUADRATURE_NODES[:-1])[:, None] / 2
        variance = 1 + np.diff(pulls, axis=0) ** 2 / 2
        exponents = nodes**2 + (pulls[1:] + pulls[:-1]) ** 2 / 4 / variance + np.log(variance)
        log_terms = np.where(np.isnan(exponents), -np.inf, -exponents / 2)
        log_likelihoods = np.logaddexp.reduce(log_terms) - np.logaddexp.reduce(-(nodes**2) / 2)
        shift, pull, _ = self._project_onto_curve(p, rows)
        return float(np.mean(-2 * log_likelihoods - shift**2 - pull**2)) * len(self.y)

    def _compute_shifted_pulls(self, p: Array, rows: slice | Array, shifts: Array) -> Array:
        """Return the pulls in y of these `rows`, with each row of `shifts` as their δ/σₓ."""
        true_x = self.columns[0, rows] + shifts * self.sigma_x[rows]
        if self.model.is_row_wise:
            values = self.model.evaluate(true_x.reshape(1, -1), p).reshape(true_x.shape)
        else:
            values = np.array([self.model.evaluate(x[None], p) for x in true_x])
        pulls: Array = (self.y[rows] - values) * self.weight[rows]
        return pulls

    def _project_onto_curve(self, p: Array, rows: slice) -> tuple[Array, Array, Array]:
        """Return each row's δ/σₓ at the nearest point of the curve, with its pull and slope."""
        shift, pull, slope = self._refine_projection(p, rows, np.zeros(len(self.y[rows])))

        # A nearer point must have |δ/σₓ| below this distance, where the curve can't be straight.
        distance = np.hypot(shift, pull)
        ends = np.array([-distance, distance])
        bends = self._compute_shifted_pulls(p, rows, ends) - pull + slope * (ends - shift)
        is_straight = np.abs(bends).max(axis=0) <= MAX_BEND * distance * np.hypot(1, slope)
        is_straight |= distance < MIN_PROJECTION_DISTANCE
        if is_straight.all():
            return shift, pull, slope
        curved = np.flatnonzero(~is_straight | (not self.model.is_row_wise))
        nodes = PROJECTION_NODES[:, None] * distance[curved]
        pulls = self._compute_shifted_pulls(p, np.arange(*rows.indices(len(self.y)))[curved], nodes)
        nearest, min_distance = _find_nearest_on_polyline(nodes, pulls)
        is_nearer = min_distance < distance[curved]
        start = shift.copy()
        start[curved[is_nearer]] = nearest[is_nearer]
        refined = self._refine_projection(p, rows, start)
        is_improved = np.hypot(refined[0], refined[1]) < distance
        shift, pull, slope = np.where(is_improved, refined, (shift, pull, slope))
        return shift, pull, slope

    def _refine_projection(self, p: Array, rows: slice, shift: Array) -> tuple[Array, Array, Array]:
        """Descend from `shift` to each row's locally nearest point, by a damped secant method."""
        x = self.columns[0, rows]
        sigma_x = self.sigma_x[rows]
        weight = self.weight[rows]

        def evaluate_at(shift: Array) -> tuple[Array, Array, Array]:
            """Return the pull in y, the curve's slope in pulls, and half the gradient of χ²."""
            value, slope = self.model.tangent(x + shift * sigma_x, *p, replace_non_finite=True)
            pull = (self.y[rows] - value) * weight
            slope = slope * sigma_x * weight
            return pull, slope, shift - pull * slope

        pull, slope, gradient = evaluate_at(shift)
        curvature = 1 + slope**2
        for _ in range(MAX_PROJECTION_STEPS):
            step = -gradient / curvature
            cost = pull**2 + shift**2
            if not np.any(np.abs(gradient * step) > PROJECTION_TOLERANCE * (1 + cost)):
                break
            trial_pull, trial_slope, trial_gradient = evaluate_at(shift + step)
            trial_cost = trial_pull**2 + (shift + step) ** 2
            is_accepted = trial_cost <= cost * (1 + PROJECTION_SLACK) + ROUNDING_FRACTION
            secant = (trial_gradient - gradient) / step
            secant = np.where(secant > 0, secant, curvature)
            curvature = np.where(is_accepted, secant, 4 * curvature)  # quarters a rejected step
            shift = np.where(is_accepted, shift + step, shift)
            pull = np.where(is_accepted, trial_pull, pull)
            slope = np.where(is_accepted, trial_slope, slope)
            gradient = np.where(is_accepted, trial_gradient, gradient)
        return shift, pull, slope


def _find_nearest_on_polyline(u: Array, v: Array) -> tuple[Array, Array]:
    """Return, for each column's polyline (u, v), the u nearest the origin and its distance."""
    du = np.diff(u, axis=0)
    dv = np.diff(v, axis=0)
    fractions = np.clip(-(u[:-1] * du + v[:-1] * dv) / (du**2 + dv**2), 0, 1)
    nearest = u[:-1] + fractions * du
    distances = np.nan_to_num(np.hypot(nearest, v[:-1] + fractions * dv), nan=np.inf)
    indices = distances.argmin(axis=0), np.arange(u.shape[1])
    return nearest[indices], distances[indices]


@dataclass(eq=False, kw_only=True)
class PoissonDevianceObjective(ChiSquareObjective):
    """The deviance of the counts y from μ = f(x), which must not be negative.

    `weight` only approximates 1/σ, for the search.
    """

    barrier: float = 0.0  # counts added to every bin: a logarithmic barrier that keeps μ above 0
    pedestal: float = 0.0  # added to both the counts and μ, so that μ may be as low as −pedestal

    @cached_property
    def total_sum_of_squares(self) -> float:
        """The deviance of the best constant."""
        return float(compute_deviances(self.y, self.y.mean()).sum())

    def linearise(
        self, p: Array, rows: slice, replace_non_finite: bool
    ) -> tuple[Array, float | None]:
        """Return the block of iteratively reweighted least squares, and the deviance."""
        block = self._evaluate_jacobian(self.columns[:, rows], p, replace_non_finite)
        counts = self.y[rows] + (self.barrier + self.pedestal)
        mu = block[-1] + self.pedestal
        cost = compute_deviances(counts, mu).sum() if mu.min() >= 0 else math.inf
        block[-1] = counts - mu
        if self.barrier > 0:  # observed information, which is steep where μ is nearly 0
            block[:-1] *= np.sqrt(counts) / mu
            block[-1] /= np.sqrt(counts)
        else:  # expected information, which an empty bin has too
            block *= np.where(mu > 0, mu**-0.5, 0.0)
        return block, cost

    def compute_negative_gradient(self, p: Array) -> Array:
        """Return minus half the gradient, which exists even where an empty bin has μ < 0."""
        block = self._linearise_extra_rows(p)
        total: Array = block[:-1] @ block[-1]
        for rows in self.chunks:
            block = self._evaluate_jacobian(self.columns[:, rows], p, replace_non_finite=True)
            counts = self.y[rows] + (self.barrier + self.pedestal)
            ratio = np.where(counts > 0, counts / (block[-1] + self.pedestal), 0.0)
            total += block[:-1] @ (ratio - 1)
        return total

    def relax_inequalities(self) -> "ChiSquareObjective":
        """Return the objective for a caller that enforces `linearise_inequalities` itself."""
        return _RelaxedPoissonObjective(
            self.model,
            self.columns,
            self.y,
            np.sqrt(np.maximum(self.y, EMPTY_BIN_INFORMATION)),
            constraint=self.constraint,
        )

    def linearise_inequalities(self, p: Array) -> Array | None:
        """Return [∂c/∂p, c] for the bounds, and for μ ≥ 0 in each empty bin."""
        bounds_block = super().linearise_inequalities(p)
        if len(self._empty_rows) == 0:
            return bounds_block
        block = self._evaluate_jacobian(self.columns, p, replace_non_finite=False)
        block = block.take(self._empty_rows, axis=1)
        block[np.isnan(block)] = 0.0
        return block if bounds_block is None else np.concatenate([bounds_block, block], axis=1)

    @cached_property
    def _empty_rows(self) -> Array:
        return np.flatnonzero(self.y == 0)


class _RelaxedPoissonObjective(ChiSquareObjective):
    """The deviance, continued to μ < 0 in empty bins, with the observed information.

    `weight` is √counts, and √EMPTY_BIN_INFORMATION in an empty bin.
    """

    def linearise(
        self, p: Array, rows: slice, replace_non_finite: bool
    ) -> tuple[Array, float | None]:
        """Return the block of Newton's method for a linear model, and the deviance."""
        block = self._evaluate_jacobian(self.columns[:, rows], p, replace_non_finite)
        counts = self.y[rows]
        mu = np.where(counts, block[-1], 1.0)
        ratio = counts / mu
        cost = 2 * ((block[-1] - counts).sum() + counts.dot(np.log(np.where(counts, ratio, 1.0))))
        weight = self.weight[rows] / mu
        block *= weight
        block[-1] = (ratio - 1) / weight
        return block, cost
