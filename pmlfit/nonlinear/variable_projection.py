"""Variable projection: Levenberg–Marquardt on many parameter vectors at once, to a rough tolerance.

The linear parameters are eliminated by least squares at every step (Golub and Pereyra, SIAM J.
Numer. Anal. 10, 413, 1973), with the Jacobian of Kaufman, BIT 15, 49 (1975).
"""

import numpy as np

from pmlfit._typing import Array
from pmlfit.formula.expression import CompiledExpression
from pmlfit.linalg.chunking import iter_row_slices
from pmlfit.nonlinear import trust_region
from pmlfit.nonlinear.objective import ChiSquareObjective

MIN_COLUMN_SCALE = 1e-280  # dividing by less could overflow, so such a column counts as 0
RIDGE = 1e-12  # keeps the solution finite when scaled columns coincide
RANK_TOLERANCE = 1e-11  # a scaled column with less outside the others' span is redundant
BOUND_WEIGHT = 1e8  # of the row that holds a scaled linear parameter at its bound
MAX_ACTIVE_SET_PASSES = 3
RELATIVE_TOLERANCE = 1e-8  # a vector has converged if a step predicts less of its cost than this
# After MIN_STEPS, a vector is abandoned if LOOKAHEAD_STEPS more at its predicted rate would leave
# its cost above MAX_COST_RATIO times the lowest.
MIN_STEPS = 10
LOOKAHEAD_STEPS = 30
MAX_COST_RATIO = 1.5


class VariableProjection:
    """The χ² of `sample` for a batch of parameter vectors, which are the rows of a matrix P.

    Attributes
    ----------
    work : float
        An estimate of the array elements computed so far. Unlike a time, it is reproducible.
    """

    def __init__(self, sample: ChiSquareObjective) -> None:
        self.sample = sample
        self.model = sample.model
        self.is_linear = sample.model.is_linear
        self.work = 0.0

    def compute_residuals(self, P: Array) -> Array:
        """Return the weighted residuals of each row of `P`."""
        return self._linearise(self.model.value, P, np.zeros_like(self.is_linear))[:, 0]

    def solve_linear(self, P: Array) -> tuple[Array, Array]:
        """Return `P` with its optimal linear parameters, and each cost, inf if it is undefined."""
        bounds = self.sample.bounds
        P = np.where(self.is_linear, 0.0, P if bounds is None else bounds.clip(P))
        costs = np.full(len(P), np.inf)
        for rows in iter_row_slices(len(P), 2 * len(self.sample.y)):
            block = self._linearise(self.model.basis, P[rows], self.is_linear)
            is_finite = np.isfinite(block.sum(axis=(1, 2)))
            block[~is_finite] = 0.0
            R, scale = _factorise_block(block)
            coefficients = _solve_triangular(R) / scale
            # With redundant columns, rounding would give huge coefficients that cancel.
            pivots = np.abs(R.diagonal(axis1=1, axis2=2)[:, :-1])
            is_singular = np.any((pivots < RANK_TOLERANCE) & (scale < np.inf), axis=1)
            if is_singular.any():
                inverses = np.linalg.pinv(R[is_singular, :, :-1], RIDGE)
                solutions = np.vecdot(inverses, R[is_singular, None, :, -1])
                coefficients[is_singular] = solutions / scale[is_singular]
            chunk_costs = R[:, -1, -1] ** 2
            if bounds is not None:
                limits = bounds.lower[self.is_linear], bounds.upper[self.is_linear]
                coefficients, chunk_costs = _enforce_bounds(R, scale, coefficients, *limits)
            P[rows, self.is_linear] = coefficients
            is_finite &= np.isfinite(P[rows].sum(axis=1) + chunk_costs)
            costs[rows] = np.where(is_finite, chunk_costs, np.inf)
        return P, costs

    def descend(self, P: Array, costs: Array, max_steps: int) -> tuple[Array, Array]:
        """Return `P` and `costs` after at most `max_steps` steps in the non-linear parameters."""
        P = P.copy()
        costs = costs.copy()
        radii = np.full(len(P), np.inf)
        # Scale each parameter by the running maximum of its Jacobian column (Moré 1978).
        scales = np.full((len(P), np.count_nonzero(~self.is_linear)), MIN_COLUMN_SCALE)
        active = np.flatnonzero(np.isfinite(costs))
        for step_count in range(max_steps):
            if len(active) == 0:
                break
            jacobian, residuals = self._project_jacobian(P[active])
            scales[active] = np.maximum(scales[active], np.abs(jacobian).max(axis=1))
            U, s, Vt = np.linalg.svd(jacobian / scales[active, None])
            z = np.einsum("ij,ijk->ik", residuals, U)
            step = trust_region.solve_subproblem(s, z, radii[active])
            change = np.zeros((len(active), len(self.is_linear)))
            change[:, ~self.is_linear] = np.einsum("ij,ijk->ik", step, Vt) / scales[active]
            trials, trial_costs = self.solve_linear(self.sample.apply_step(P[active], change))

            actual_reduction = costs[active] - trial_costs
            predicted_reduction = np.vecdot(s * step, 2 * z - s * step)
            step_lengths = np.sqrt(np.vecdot(step, step))
            radii[active] = trust_region.update_radius(
                step_lengths, actual_reduction, predicted_reduction
            )
            is_accepted = actual_reduction > 0
            P[active[is_accepted]] = trials[is_accepted]
            costs[active[is_accepted]] = trial_costs[is_accepted]
            is_active = predicted_reduction > RELATIVE_TOLERANCE * costs[active]
            if step_count >= MIN_STEPS:
                attainable_costs = costs[active] - LOOKAHEAD_STEPS * predicted_reduction
                is_active &= attainable_costs < MAX_COST_RATIO * costs.min()
            active = active[is_active]
        return P, costs

    def _linearise(self, program: CompiledExpression, P: Array, mask: Array) -> Array:
        """Return [vectors, derivatives + 1, rows]: the weighted Jacobian, then the residuals.

        `program` returns f, and its derivative by each parameter in `mask`.
        """
        sample = self.sample
        outputs = program(*sample.columns, *P.T[:, :, None])
        block = np.empty((len(P), len(outputs), len(sample.y)))
        for index, values in enumerate(outputs, -1):
            block[:, index] = values
        block[:, -1] = sample.y - block[:, -1]
        block *= sample.weight
        row_work = len(program.steps) + len(outputs) ** 2
        self.work += len(P) * (len(sample.y) * row_work + self.model.call_work * len(outputs))
        if sample.constraint is None:
            return block
        prior = np.empty((len(P), len(outputs), len(sample.constraint.target)))
        prior[:, :-1] = sample.constraint.jacobian.T[mask]
        prior[:, -1] = sample.constraint.compute_residuals(P)
        return np.concatenate([block, prior], axis=2)

    def _project_jacobian(self, P: Array) -> tuple[Array, Array]:
        """Return the non-linear Jacobian and the residuals, with the linear columns projected out.

        Both are in an orthonormal basis with one vector for each non-linear parameter.
        """
        block = self._linearise(self.model.gradient, P, np.ones_like(self.is_linear))
        block[~np.isfinite(block)] = 0.0
        if self.sample.bounds is not None:
            descent_direction = np.vecdot(block[:, :-1], block[:, -1:])
            block[:, :-1][self.sample.bounds.find_active(P, descent_direction)] = 0.0
        linear_first = np.append(np.argsort(~self.is_linear, kind="stable"), -1)
        R, scale = _factorise_block(block[:, linear_first])
        nonlinear = slice(np.count_nonzero(self.is_linear), len(self.is_linear))
        jacobian = R[:, nonlinear, nonlinear] * scale[:, None, nonlinear]
        # A parameter that the linear ones make redundant must not follow its rounding errors.
        norms = np.abs(R[:, nonlinear, nonlinear]).max(axis=1, keepdims=True)
        jacobian[~np.isfinite(jacobian) | (norms < RANK_TOLERANCE)] = 0.0
        return jacobian, R[:, nonlinear, -1]


def _factorise_block(block: Array) -> tuple[Array, Array]:
    """Return R of each QR factorisation with scaled columns, and the scales, inf for a zero one."""
    vector_count, column_count, row_count = block.shape
    scale = np.abs(block).max(axis=2)
    scale[:, -1] = 1.0
    scale[scale < MIN_COLUMN_SCALE] = np.inf
    augmented = np.zeros((vector_count, column_count, row_count + column_count))
    np.divide(block, scale[:, :, None], out=augmented[:, :, :row_count])
    augmented[:, :-1, row_count:] = RIDGE * np.eye(column_count)[:-1]
    return np.linalg.qr(augmented.transpose(0, 2, 1), mode="r"), scale[:, :-1]


def _solve_triangular(R: Array) -> Array:
    """Return the least-squares solutions, from the R factors of [matrix, right-hand side]."""
    return np.linalg.solve(R[:, :-1, :-1], R[:, :-1, -1:])[:, :, 0]


def _enforce_bounds(
    R: Array, scale: Array, coefficients: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """Return coefficients within the bounds and their costs, by holding violators at a bound."""
    scale = np.where(scale < np.inf, scale, 0.0)
    is_held = np.zeros(coefficients.shape, bool)
    clipped = np.clip(coefficients, lower, upper)
    for _ in range(MAX_ACTIVE_SET_PASSES):
        if np.array_equal(is_held, is_held := is_held | (clipped != coefficients)):
            break
        penalty_rows = np.zeros_like(R[:, :-1])
        penalty_rows[:, :, :-1] = np.eye(len(lower))
        penalty_rows[:, :, -1] = clipped * scale
        penalty_rows *= BOUND_WEIGHT * is_held[:, :, None]
        penalised_R = np.linalg.qr(np.concatenate([penalty_rows, R], axis=1), mode="r")
        solution = _solve_triangular(penalised_R) / scale
        coefficients = np.where(is_held | (scale == 0), clipped, solution)
        clipped = np.clip(coefficients, lower, upper)
    residuals = R[:, :, -1] - np.vecdot(R[:, :, :-1], (clipped * scale)[:, None])
    return clipped, np.vecdot(residuals, residuals)
