"""Ridge regression in closed form.

One singular value decomposition, A = U diag(d) Vᵀ, serves every λ:

    w = V diag(d / (d² + λ)) Uᵀy
"""

from functools import cached_property

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import FitError, Option
from pmlfit.linalg.dataset import CentredDataset
from pmlfit.linalg.gram import (
    ColumnMoments,
    compute_centred_columns,
    compute_gram,
    compute_penalty_units,
    mask_cancellation,
)
from pmlfit.linalg.svd import MAX_GRAM_CONDITION, ScaledSVD, compute_wide_svd, factorise_dataset
from pmlfit.penalised.path import Solution

# The largest entry in the inverse of a matrix with a unit diagonal. It costs up to three digits.
MAX_VARIANCE_INFLATION = 1e3
# The standard SVD is accurate relative to the largest singular value, so this costs three digits.
MAX_SINGULAR_VALUE_RATIO = 1e3


class RidgeSVD:
    """The SVD of the centred, weighted columns, in the units that the penalty acts on.

    Attributes
    ----------
    V, d, z : Array
        The right singular vectors, the singular values, and Uᵀy.
    min_chi2 : float
        The χ² of least squares.
    """

    def __init__(self, data: CentredDataset, standardise: bool = False) -> None:
        self.data = data
        self.moments, svd, z = factorise_dataset(data)
        units = compute_penalty_units(self.moments, standardise)
        V, self.d, self.z = _convert_to_penalty_units(svd, z, units)
        self.V = V / units[:, None] if standardise else V
        self.min_chi2 = max(self.moments.tss - float(z @ z), 0.0)
        self.cancellation_scale = self.moments.tss * min(svd.condition, MAX_GRAM_CONDITION) ** 2

    def solve(self, lam: float) -> Solution:
        """Return the solution at `lam`, with the effective number of slopes as its `dof`."""
        denominator = self.d**2 + lam
        w = self.V @ (self.d / denominator * self.z)
        removed = lam / denominator * self.z
        chi2 = mask_cancellation(self.min_chi2 + removed @ removed, self.cancellation_scale)
        return Solution(w, float(chi2), dof=float(np.sum(self.d**2 / denominator)))

    @cached_property
    def covariance_factor(self) -> Array:
        """K with U = AK."""
        factor: Array = self.V / self.d
        return factor

    def compute_penalty_effects(self, U: Array, lams: Array) -> tuple[Array, Array]:
        """Return [rows, lams] twice: each residual's increase, and each leverage's decrease."""
        removed_fraction = lams / (self.d[:, None] ** 2 + lams)
        return U @ (removed_fraction * self.z[:, None]), U**2 @ removed_fraction


def solve_ridge_by_inverse(
    data: CentredDataset, lam: float, standardise: bool
) -> tuple[ColumnMoments, Solution] | None:
    """Solve at one λ by a matrix inverse, which is several times faster than the SVD.

    Returns None if the matrix is too ill-conditioned for that.
    """
    if data.n > data.p:
        moments, gram = compute_gram(data)
        AtA = gram[:-1, :-1]
        Aty = gram[-1, :-1]
        ridge = lam * compute_penalty_units(moments, standardise) ** 2
        inverse = _invert_if_well_conditioned(AtA + np.diag(ridge))
        if inverse is None:
            return None
        w = inverse @ Aty
        cancellation_scale = moments.tss + w**2 @ moments.norm[:-1] ** 2
        chi2 = mask_cancellation(moments.tss - w @ Aty - ridge @ w**2, cancellation_scale)
        return moments, Solution(w, float(chi2), dof=float(np.vdot(inverse, AtA)))

    # For p ≥ n, use the dual form w = Aᵀ (AAᵀ + λ)⁻¹ y.
    moments, centred = compute_centred_columns(data)
    units = compute_penalty_units(moments, standardise)
    A = centred[:, :-1]
    if standardise:
        A /= units
    kernel = A @ A.T
    # Centring makes the constant vector a null vector of `kernel`. y is orthogonal to it, so
    # raising that eigenvalue improves the conditioning and leaves the solution unchanged.
    constant = np.sqrt(data.sigma.get_weights() / moments.weight) * data.basis.intercept
    deflation = np.outer(constant, constant) * kernel.trace() / data.n
    inverse = _invert_if_well_conditioned(kernel + deflation + lam * np.eye(data.n))
    if inverse is None:
        return None
    dual = inverse @ centred[:, -1]
    dof = float(np.vdot(inverse, kernel))
    return moments, Solution(dual @ A / units, lam**2 * float(dual @ dual), dof=dof)


def _invert_if_well_conditioned(matrix: Array) -> Array | None:
    """Return the inverse of a positive definite `matrix`, or None if it is ill-conditioned."""
    scale = np.sqrt(matrix.diagonal())
    outer_scale = scale * scale[:, None]
    try:
        inverse = np.linalg.inv(matrix / outer_scale)
    except np.linalg.LinAlgError:
        return None
    return inverse / outer_scale if np.abs(inverse).max() < MAX_VARIANCE_INFLATION else None


def _convert_to_penalty_units(svd: ScaledSVD, z: Array, units: Array) -> tuple[Array, Array, Array]:
    """Return V, d and Uᵀy for the columns A / units, from the SVD of the unit-norm columns.

    This needs a second factorisation, B = V diag(d) Wᵀ, where the rows of B can differ in size by
    many orders of magnitude.
    """
    scale = svd.row_space.scale / units
    if np.ptp(scale) == 0:
        return svd.row_space.V, svd.s * scale[0], z
    B = svd.row_space.V * svd.s * scale[:, None]
    W, d, _ = compute_wide_svd(B.T)
    if len(d) == 0 or d.max() < MAX_SINGULAR_VALUE_RATIO * d.min():
        return B @ (W / d), d, z @ W
    # The Jacobi SVD has a small relative error in every singular value, so it keeps a column in
    # tiny units: Drmač and Veselić, SIAM Journal on Matrix Analysis 29 (2008) 1322.
    from scipy.linalg.lapack import dgejsv

    d, _, W, work, _, error_code = dgejsv(B, joba=2, jobu=3, jobr=0, jobp=1)
    if error_code:
        raise FitError(
            f"The Jacobi SVD of X did not converge (LAPACK info = {error_code}). Add ",
            Option("standardise", True),
            ".",
        )
    d *= work[0] / work[1]
    # V equals both B W / d and K W d, where K inverts Bᵀ. Use the one with less rounding error.
    K = svd.compute_min_norm_factor(units) * units[:, None]
    use_direct = np.linalg.norm(B, axis=1)[:, None] / d < np.linalg.norm(K, axis=1)[:, None] * d
    return np.where(use_direct, B @ W / d, K @ W * d), d, z @ W
