"""FISTA, the accelerated proximal gradient method, on a working set of columns.

`run_fista` is in NumPy, and locates the support for the exact route. `FistaSolver` drives the
TensorFlow kernel of `descent.proximal`, for ``method="descent"``.

Beck and Teboulle, SIAM Journal on Imaging Sciences 2 (2009) 183. The momentum is restarted as in
O'Donoghue and Candès, Foundations of Computational Mathematics 15 (2015) 715.
"""

import numpy as np

from pmlfit._typing import Array
from pmlfit.penalised.designs import Design
from pmlfit.penalised.duality_gap import PathState, Penalty

# `run_fista` stops at this KKT residual, relative to λ. Block pivots correct the few wrong signs.
KKT_TOLERANCE = 0.02
# LARS on m columns costs as much as about m iterations, so a longer run cannot pay.
BASE_ITERATION_COUNT = 30
ITERATIONS_PER_COLUMN = 0.5
BACKTRACKING_FACTOR = 0.8  # a rejected step size becomes this fraction of 1 / curvature

FIRST_STEP_COUNT = 100  # TensorFlow steps before the first check of the duality gap
MAX_DOUBLINGS = 4  # after 100 + 200 + ... + 1,600 steps, the descent has stalled
MAX_EIGVALSH_SIDE = 1000  # above this, all the eigenvalues would cost more than the descent
LANCZOS_TOLERANCE = 0.1
LANCZOS_SAFETY_FACTOR = 1.03  # Lanczos iteration approaches the eigenvalue from below
MAX_RIDGE_SCALE_RATIO = 10  # see `_bound_curvature`


def run_fista(design: Design, penalty: Penalty, columns: Array, start: Array) -> tuple[Array, bool]:
    """Approximate the minimum over `columns` at the first λ, with a backtracking step size.

    Parameters
    ----------
    start : Array
        The initial coefficients of `columns`.

    Returns
    -------
    w : Array
        The coefficients of `columns`.
    has_converged : bool
        True if `KKT_TOLERANCE` was reached within the iteration limit.
    """
    lasso, ridge = penalty.compute_weights(columns)
    # Jacobi preconditioning: in these units the Hessian has a unit diagonal.
    scale = compute_jacobi_scale(design.norm[columns], ridge)
    multiply_gram = design.build_gram_operator(columns, scale)
    Aty = design.Aty[columns] * scale
    lasso *= scale
    ridge *= scale**2
    has_ridge = bool(penalty.lam_ridge[0])

    def compute_direction(w: Array) -> Array:
        """Return −½ the gradient of the smooth loss."""
        direction: Array = Aty - multiply_gram(w)
        if has_ridge:
            direction -= ridge * w
        return direction

    w = lookahead = start / scale
    direction = lookahead_direction = compute_direction(w)
    step_size = 1.0
    threshold = lasso
    momentum_count = 0
    rank_bound = min(len(columns), design.n)
    for _ in range(BASE_ITERATION_COUNT + int(ITERATIONS_PER_COLUMN * rank_bound)):
        new_w = lookahead + step_size * lookahead_direction
        new_w -= np.minimum(np.maximum(new_w, -threshold), threshold)  # the soft threshold
        new_direction = compute_direction(new_w)
        step = new_w - lookahead
        if not np.count_nonzero(np.abs(step) > KKT_TOLERANCE * threshold):
            return new_w * scale, True
        curvature = step.dot(lookahead_direction - new_direction) / step.dot(step)
        if curvature * step_size > 1:
            step_size = BACKTRACKING_FACTOR / curvature
            threshold = step_size * lasso
            continue
        displacement = new_w - w
        momentum_count = momentum_count + 1 if step.dot(displacement) >= 0 else 0
        momentum = momentum_count / (momentum_count + 3)
        lookahead = new_w + momentum * displacement
        # The direction is affine in w, so it extrapolates without another product.
        lookahead_direction = new_direction + momentum * (new_direction - direction)
        w = new_w
        direction = new_direction
    return w * scale, False


def compute_jacobi_scale(norm: Array, ridge: Array) -> Array:
    """Return the column scale that gives AᵀA + diag(ridge) a unit diagonal."""
    length = np.sqrt(norm**2 + ridge)
    scale: Array = 1 / np.where(length > 0, length, 1)
    return scale


class FistaSolver:
    """A `path.Solver` that runs compiled steps on the taped loss. It imports TensorFlow."""

    def __init__(
        self, design: Design, penalty: Penalty, columns: Array, start: PathState, device: str
    ) -> None:
        from pmlfit.descent.proximal import FistaKernel

        self.columns = columns
        self.w = start.w[columns]
        self.iteration_count = 0
        self.next_step_count = FIRST_STEP_COUNT
        X, y = design.reduce_rows(columns)
        is_sparse = bool(penalty.lam_lasso[0])
        self.curvature = _bound_curvature(X, penalty.unit_ridge[columns], is_sparse)
        self.kernel = FistaKernel(X, y, device)

    def solve(self, penalty: Penalty) -> Array:
        lasso, ridge = penalty.compute_weights(self.columns)
        learning_rate = 1 / (2 * (self.curvature + ridge))
        self.iteration_count = self.next_step_count
        self.next_step_count = FIRST_STEP_COUNT
        self.w = self.kernel.run(self.w, lasso, ridge, learning_rate, self.iteration_count)
        return self.w[None]

    def prepare_retry(self, failed: PathState, retry_count: int) -> bool:
        self.next_step_count = FIRST_STEP_COUNT * 2**retry_count
        return retry_count <= MAX_DOUBLINGS


def _bound_curvature(X: Array, unit_ridge: Array, is_sparse: bool) -> Array:
    """Return a diagonal D with D − XᵀX positive semidefinite, so that steps of 1 / D are stable.

    D is proportional to the squared column norms, which makes the descent independent of units.
    """
    diagonal: Array = np.einsum("ij,ij->j", X, X)
    diagonal[diagonal == 0] = diagonal.max() or 1
    ratio = diagonal / unit_ridge
    if not is_sparse and ratio.max() < MAX_RIDGE_SCALE_RATIO * ratio.min():
        # Steps proportional to 1 / ridge stay out of the null space of X, where only the penalty
        # curves the loss and convergence is slow. That outweighs the poorer preconditioning.
        diagonal = unit_ridge
    return diagonal * _bound_largest_eigenvalue(X / np.sqrt(diagonal))


def _bound_largest_eigenvalue(X: Array) -> float:
    """Return the largest eigenvalue of XᵀX, or up to a few percent more."""
    if min(X.shape) <= MAX_EIGVALSH_SIDE:
        gram = X @ X.T if len(X) <= X.shape[1] else X.T @ X  # both have that eigenvalue
        return float(np.linalg.eigvalsh(gram).max(initial=np.finfo(float).tiny))
    from scipy.sparse.linalg import svds

    singular_values = svds(X, k=1, tol=LANCZOS_TOLERANCE, return_singular_vectors=False, rng=0)
    return LANCZOS_SAFETY_FACTOR * float(singular_values[0]) ** 2
