"""The singular value decomposition of a design whose columns are scaled to unit length.

This equilibration makes the numerical rank independent of the columns' units.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.linalg.dataset import CentredDataset
from pmlfit.linalg.gram import (
    ColumnMoments,
    compute_centred_columns,
    compute_gram,
    compute_r_factor,
)

MAX_GRAM_CONDITION = 200  # up to here, working from AᵀA keeps at least 11 of the 16 digits
MAX_DIRECT_ROWS = 50  # up to here, a direct SVD is as fast as one through AAᵀ
# The angle by which rounding can turn a row space: from a Gram matrix, and its range from a QR.
GRAM_TOLERANCE = 1e-10
MIN_TOLERANCE = 1e-12
MAX_TOLERANCE = 1e-3
MIN_OUTSIDE_DISTANCE = 1e-13  # in scaled columns; the rounding error of a point near the centre
MIN_NULL_FRACTION = 1e-4  # 1 − Σ V² is accurate enough to prove that a column is undetermined
NOISE_MARGIN = 4  # on the backward error of Householder QR, which is about √n ε
ROTATION_MARGIN = 10  # on Wedin's bound: the noise over the smallest singular value


@dataclass(eq=False, slots=True)
class RowSpace:
    """The directions in which the data vary, and so in which they determine the parameters."""

    scale: Array  # [p], the columns' lengths
    V: Array  # [p, rank], orthonormal
    tolerance: float

    @property
    def is_complete(self) -> bool:
        """Whether the rank is full."""
        return bool(self.V.shape[0] == self.V.shape[1])

    def project_out(self, points: Array) -> Array:
        """Return the component of each of `points` [rows, p] outside the space, after scaling."""
        scaled: Array = points / self.scale
        scaled -= (scaled @ self.V) @ self.V.T
        return scaled

    def is_outside(self, steps: Array, start: Array | float = 0.0) -> Array:
        """Return the mask of `steps` [rows, p] from `start` that exceed rounding outside it."""
        limits = self.tolerance * np.linalg.norm(steps / self.scale, axis=1)
        limits += 8 * EPS * np.linalg.norm(start / self.scale) + MIN_OUTSIDE_DISTANCE
        return np.asarray(np.linalg.norm(self.project_out(steps), axis=1) > limits)

    def find_undetermined(self) -> Array:
        """Return the mask of the coefficients that could change without changing the fit."""
        mask: Array = np.sum(self.V**2, axis=1) < 1 - MIN_NULL_FRACTION
        candidates = np.flatnonzero(~mask)
        unit_vectors = candidates[:, None] == np.arange(len(mask))
        mask[candidates] = self.is_outside(self.scale * unit_vectors)
        return mask


@dataclass(eq=False, slots=True)
class ScaledSVD:
    """A / scale = U diag(s) Vᵀ, truncated at the numerical rank."""

    s: Array
    row_space: RowSpace
    covariance_factor: Array = field(init=False)  # K Kᵀ is AᵀA's inverse, or a generalised one

    def __post_init__(self) -> None:
        self.covariance_factor = self.row_space.V / self.s
        self.covariance_factor /= self.row_space.scale[:, None]

    @property
    def condition(self) -> float:
        """The condition number, counting the constant column's singular value of 1."""
        values: list[float] = [1.0, *self.s.tolist()]
        return max(values) / min(values)

    def compute_min_norm_factor(self, units: Array | float = 1.0) -> Array:
        """Return the K whose solutions minimise ‖w × units‖, rather than the norm of scaled w."""
        space = self.row_space
        if space.is_complete or np.ptp(space.scale / units) == 0:
            return self.covariance_factor
        factor = self.covariance_factor.copy()
        # Only undetermined columns take part, or their rounding would swamp a column in tiny units.
        # Householder QR is row-wise stable if the rows are sorted by decreasing norm.
        free = np.flatnonzero(space.find_undetermined())
        row_norms = space.scale / units * np.linalg.norm(space.V, axis=1)
        free = free[np.argsort(-row_norms[free])]
        V = space.V[free]
        scale = space.scale[free, None]
        units = np.broadcast_to(units, len(factor))[free, None]
        if determined_count := len(factor) - len(free):
            V = np.linalg.svd(V, full_matrices=False)[0][:, : V.shape[1] - determined_count]
        # The data determine the combinations (V·scale)ᵀ w, and the minimum-norm w is in their span.
        Q, R = np.linalg.qr(V * (scale / units))
        factor[free] = Q @ np.linalg.solve(R.T, V.T @ (factor[free] * scale)) / units
        return factor


def factorise_dataset(data: CentredDataset) -> tuple[ColumnMoments, ScaledSVD, Array]:
    """Return the moments, the SVD of the centred design and Uᵀy, by the fastest accurate method."""
    if data.n > data.p:
        moments, gram = compute_gram(data)
        centre = data.basis.centre * math.sqrt(moments.weight)
        if svd := factorise_gram(gram[:-1, :-1], moments.norm[:-1], centre):
            return moments, svd, gram[-1, :-1].dot(svd.covariance_factor)
    elif data.n > MAX_DIRECT_ROWS:
        moments, A = compute_centred_columns(data)
        if result := _factorise_wide(A[:, :-1], moments.norm[:-1], data.n - data.basis.intercept):
            svd, U = result
            return moments, svd, A[:, -1] @ U
    moments, R = compute_r_factor(data)
    centre = data.basis.centre * math.sqrt(moments.weight)
    svd, U = factorise_r_factor(R[:, :-1], moments.norm[:-1], centre, data.n)
    return moments, svd, R[:, -1] @ U


def factorise_gram(gram: Array, norm: Array, centre: Array) -> ScaledSVD | None:
    """Return the SVD from AᵀA, or None if its condition exceeds `MAX_GRAM_CONDITION`.

    `norm` is each column's length, and `centre` the length that centring removed from it.
    """
    if np.count_nonzero(norm) == len(norm):
        scale = norm
        scaled = gram / norm / norm[:, None]
        squares, V = np.linalg.eigh(scaled) if len(norm) > 1 else (scaled[0], np.array([[1.0]]))
    else:
        scale = _compute_scale(norm, centre)
        varies = norm > 0
        squares, vectors = np.linalg.eigh((gram / scale / scale[:, None])[np.ix_(varies, varies)])
        V = np.zeros((len(norm), len(squares)))
        V[varies] = vectors
    if len(squares) and min(squares[0], 1) * MAX_GRAM_CONDITION**2 < max(squares[-1], 1):
        return None
    return ScaledSVD(np.sqrt(squares), RowSpace(scale, V, GRAM_TOLERANCE))


def factorise_r_factor(R: Array, norm: Array, centre: Array, n: int) -> tuple[ScaledSVD, Array]:
    """Return the SVD and its U from the R factor of `n` rows. See `factorise_gram`."""
    scale = _compute_scale(norm, centre)
    U, s, Vt = compute_wide_svd(R / scale)
    # Columns that differ only by the rounding of their values, like one temperature in °C and in
    # kelvin, are the same column. That rounding is proportional to the values before centring.
    input_noise = np.linalg.norm(Vt * (centre / scale), axis=1)
    noise = EPS * (input_noise + NOISE_MARGIN * max(np.sqrt(n), len(norm)) * s.max(initial=1))
    is_significant = s > noise
    rotation = ROTATION_MARGIN * noise.max(initial=0) / s[is_significant].min(initial=1)
    tolerance = min(max(rotation, MIN_TOLERANCE), MAX_TOLERANCE)
    row_space = RowSpace(scale, Vt[is_significant].T, tolerance)
    return ScaledSVD(s[is_significant], row_space), U[:, is_significant]


def compute_wide_svd(M: Array) -> tuple[Array, Array, Array]:
    """Return U, s and Vᵀ, with M = U diag(s) Vᵀ."""
    if MAX_DIRECT_ROWS < len(M) < M.shape[1] and (result := _compute_svd_by_gram(M, len(M))):
        return result
    return np.linalg.svd(M, full_matrices=False)


def _factorise_wide(A: Array, norm: Array, rank: int) -> tuple[ScaledSVD, Array] | None:
    """Return the SVD and its U from AAᵀ, with one scale for all the columns.

    The result is None if A is ill-conditioned, or if its columns' lengths need separate scales.
    """
    scale = norm.max()
    if scale > MAX_GRAM_CONDITION * norm[norm > 0].min(initial=np.inf):
        return None
    if not (result := _compute_svd_by_gram(A, rank)):
        return None
    U, s, Vt = result
    return ScaledSVD(s / scale, RowSpace(np.full(len(norm), scale), Vt.T, GRAM_TOLERANCE)), U


def _compute_svd_by_gram(M: Array, rank: int) -> tuple[Array, Array, Array] | None:
    """Return U, s and Vᵀ of a wide M from the eigenvectors of MMᵀ, or None if ill-conditioned."""
    squares, U = np.linalg.eigh(M @ M.T)
    squares = squares[-rank:]
    U = U[:, -rank:]
    if squares[0] * MAX_GRAM_CONDITION**2 <= squares[-1]:
        return None
    s = np.sqrt(squares)
    return U, s, (U / s).T @ M


def _compute_scale(norm: Array, centre: Array) -> Array:
    """Return each column's length, or for a constant column its length before centring, or 1."""
    return np.where(norm > 0, norm, np.where(centre != 0, np.abs(centre), 1.0))
