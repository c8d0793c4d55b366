"""The sufficient statistics of a linear fit, from one pass: a Gram matrix, or the R of a QR."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.linalg.chunking import BLOCK_CELLS, MIN_PARALLEL_CHUNKS, iter_row_slices, sum_chunks
from pmlfit.linalg.dataset import MIN_ROW_MAJOR_COLUMNS, CentredDataset

MIN_BLAS_COLUMNS = 250  # above this, BLAS parallelises one product better than chunks do
MIN_LONG_BLOCK_ROWS = 256  # above this, even two blocks are worth a thread each
OFFSET_SAMPLE_ROWS = 32
MAX_OFFSET_FRACTION = 0.9  # mean² over the mean square; above it, centring gains a digit
MIN_CANCELLATION_RATIO = 1e-6  # a smaller difference keeps under 10 digits of its terms


@dataclass(eq=False, slots=True)
class ColumnMoments:
    """Weighted moments of the p columns of the basis, then y. Without an intercept, `mean` is 0."""

    weight: float  # Σ 1/σ²
    mean: Array  # [p + 1], measured from the data's centre
    norm: Array  # [p + 1], each column's length about that centre
    spread: Array  # [p + 1], each column's root mean square about its mean

    @property
    def tss(self) -> float:
        """The total sum of squares: the χ² of a fit with no slopes."""
        return float(self.spread.item(-1) ** 2 * self.weight)


def compute_gram(data: CentredDataset) -> tuple[ColumnMoments, Array]:
    """Return AᵀA for the centred, weighted A = [columns, y]. It squares the condition number."""
    # Long blocks are faster, but none should need much more memory than the result does.
    row_count = min(3 * data.p, max(data.n // 16 + 1, data.p // 2))
    min_chunks = 2 if row_count > MIN_LONG_BLOCK_ROWS else MIN_PARALLEL_CHUNKS
    if is_usable_in_place(data):
        slices = data.iter_slices(data.n if data.p > MIN_BLAS_COLUMNS else 4 * row_count)
        gram = sum_chunks(partial(_compute_gram_in_place, data), slices, min_chunks)
        origin = data.basis.centre
    else:
        gram = data.sum_blocks(_compute_block_gram, row_count, min_chunks)
        origin = None
    moments = _compute_column_moments(data, gram[0], gram.diagonal(), origin)
    centred = gram[1:, 1:]
    if data.basis.intercept:
        sums = gram[0, 1:]
        _subtract_outer(centred, sums, moments.mean if origin is None else sums / moments.weight)
    return moments, centred


def _subtract_outer(matrix: Array, left: Array, right: Array) -> None:
    """Subtract the outer product of two vectors in place, without a temporary of a large matrix."""
    if matrix.size <= BLOCK_CELLS:
        matrix -= left[:, None] * right
        return
    for rows in iter_row_slices(*matrix.shape):
        matrix[rows] -= left[rows, None] * right


def _compute_block_gram(block: Array) -> Array:
    gram: Array = block.T.dot(block)
    return gram


def _compute_gram_in_place(data: CentredDataset, rows: slice) -> Array:
    """Return a block's Gram matrix with the columns measured from zero, without copying X."""
    X = data.X[rows]
    borders = np.empty((2, len(X)))  # the block's first and last columns
    borders[0] = data.basis.intercept
    borders[1] = data.y[rows] - np.float64(data.y_centre)
    gram = np.empty((data.p + 2, data.p + 2))
    ends = slice(None, None, data.p + 1)
    np.matmul(X.T, X, out=gram[1:-1, 1:-1])
    gram[0, 1:-1] = borders[0] @ X  # one at a time, since BLAS would copy X to multiply by both
    gram[-1, 1:-1] = borders[1] @ X
    gram[1:-1, ends] = gram[ends, 1:-1].T
    gram[ends, ends] = borders @ borders.T
    return gram


def is_usable_in_place(data: CentredDataset) -> bool:
    """Return whether X is large, in BLAS's layout, and so near zero that it needs no centring."""
    X = data.X
    if X.size <= BLOCK_CELLS or data.p < MIN_ROW_MAJOR_COLUMNS or not X.flags.forc:
        return False
    if X.dtype != np.float64 or data.basis.degree > 1 or data.sigma.is_given:
        return False
    if not data.basis.intercept:
        return True
    # Both moments come from the same rows. Otherwise one column in a thousand fails by chance.
    sample = X[:: data.n // OFFSET_SAMPLE_ROWS + 1]
    squares = np.einsum("ij,ij->j", sample, sample) / len(sample)
    return bool(np.all(sample.mean(axis=0) ** 2 <= MAX_OFFSET_FRACTION * squares))


def compute_moments_in_place(data: CentredDataset) -> ColumnMoments:
    """Return the moments alone, of data for which `is_usable_in_place` holds."""
    ones = np.full(data.n, float(data.basis.intercept))
    y = data.y - np.float64(data.y_centre)
    sums = np.concatenate([[ones.sum()], ones @ data.X, [ones @ y]])
    squares = np.concatenate([[ones.sum()], np.einsum("ij,ij->j", data.X, data.X), [y @ y]])
    return _compute_column_moments(data, sums, squares, data.basis.centre)


def compute_r_factor(data: CentredDataset) -> tuple[ColumnMoments, Array]:
    """Return the R of A = QR. It is several times slower than `compute_gram`, but stable."""
    R = np.empty((0, data.p + 2))
    first = 0 if data.basis.intercept else 1
    for rows in data.iter_slices(min_rows=4 * data.p):
        stacked = np.vstack([R, data.build_block(rows)])
        R = np.pad(np.linalg.qr(stacked[:, first:], mode="r"), (first, 0))
    return _compute_column_moments(data, R[0, 0] * R[0], np.einsum("ij,ij->j", R, R)), R[1:, 1:]


def compute_centred_columns(data: CentredDataset) -> tuple[ColumnMoments, Array]:
    """Return A itself, which is smaller than AᵀA when there are more columns than rows."""
    block = data.build_block(slice(None))
    ones = block[:, 0]
    moments = _compute_column_moments(data, ones @ block, np.einsum("ij,ij->j", block, block))
    A = block[:, 1:]
    if data.basis.intercept:
        _subtract_outer(A, ones, moments.mean)
    return moments, A


def _compute_column_moments(
    data: CentredDataset, sums: Array, squares: Array, origin: Array | None = None
) -> ColumnMoments:
    """Return the moments, from the products of a block's columns with its first and themselves.

    If the block's columns of X were measured from zero, `origin` is the data's centre.
    """
    if not squares[squares.argmax()] < np.inf:  # argmax stops at a NaN
        raise InputError(
            "A column's sum of squares overflows float64. Remove any outlier, or change the units."
        )
    weight = float(sums[0]) if data.basis.intercept else data.sigma.sum_weights()
    sums = sums[1:]
    squares = squares[1:]
    mean = sums / weight
    variance = np.maximum(squares - sums * mean, 0.0) / weight
    if origin is not None:
        mean[:-1] -= origin
        squares = weight * (variance + mean**2)
    return ColumnMoments(weight, mean, np.sqrt(squares), np.sqrt(variance))


def compute_penalty_units(moments: ColumnMoments, standardise: bool) -> Array:
    """Return the factors u for a penalty on w × u: 1, or with `standardise` each column's s.d."""
    if not standardise:
        return np.ones(len(moments.mean) - 1)
    spread = moments.spread[:-1]
    return np.where(spread > 0, spread, 1.0)


def mask_cancellation(chi2: Array | float, terms: Array | float) -> Array:
    """Return `chi2`, a difference of `terms` of that size, or NaN where it has too few digits."""
    return np.where(chi2 < MIN_CANCELLATION_RATIO * terms, np.nan, chi2)


def compute_chi2(data: CentredDataset, betas: Array) -> Array:
    """Return χ² for each row of `betas`: parameters in the data's basis, the constant first."""
    to_residuals = np.vstack([data.y_centre - betas[:, 0], -betas[:, 1:].T, np.ones(len(betas))])
    chi2 = np.zeros(len(betas))
    for rows in data.iter_slices():
        residuals = data.build_block(rows) @ to_residuals
        chi2 += np.einsum("ij,ij->j", residuals, residuals)
    return chi2
