"""The design matrix as the solvers query it: through its Gram matrix, or through its columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.linalg.dataset import CentredDataset
from pmlfit.linalg.gram import (
    ColumnMoments,
    compute_centred_columns,
    compute_gram,
    compute_moments_in_place,
    is_usable_in_place,
)

# The full AᵀA is cheaper than working sets up to this many columns, plus this many for each λ.
GRAM_COLUMN_COUNT = 150
GRAM_COLUMN_COUNT_PER_LAMBDA = 30
# A larger tall X is reduced to AᵀA instead of being copied to float64 (400 MB).
MAX_COPIED_CELL_COUNT = 50_000_000
# AᵀA of m columns costs about m / 16 products Aᵀ(Av), and FISTA needs a few dozen of those.
MAX_GRAM_OPERATOR_COLUMN_COUNT = 400
EIGENVALUE_ROUNDING = 10 * EPS  # error bound of `eigvalsh`, relative to the largest eigenvalue
COLLINEAR_ROUNDING = 4 * EPS  # residuals this near a line, relative to ‖y‖, lie on it

type GramOperator = Callable[[Array], Array]


class Design(ABC):
    """A centred, weighted matrix A [n, p] and its centred, weighted target y.

    Attributes
    ----------
    n : int
        The number of rows.
    norm : Array
        [p], the Euclidean norm of each column.
    Aty : Array
        [p], Aᵀy.
    tss : float
        ‖y‖², the total sum of squares.
    is_chi2_difference : bool
        True if χ² is computed as a difference, which can cancel, and not as a sum over rows.
    max_descent_column_count : float
        The largest working set that the TensorFlow route may store as a dense matrix.
    """

    n: int
    norm: Array
    Aty: Array
    tss: float
    is_chi2_difference = False
    max_descent_column_count = np.inf

    @abstractmethod
    def compute_correlations(self, W: Array) -> tuple[Array, Array]:
        """Return Aᵀr [k, p] and χ² = rᵀr [k], with r = y − Aw for each row w of `W` [k, p]."""

    @abstractmethod
    def compute_gram(self, columns: Array) -> Array:
        """Return a new array with AᵀA for the sorted indices `columns`."""

    def build_gram_operator(self, columns: Array, scale: Array) -> GramOperator:
        """Return the map v → BᵀBv for B = A[:, columns] × scale, accurate to float32 or better."""
        gram = self.compute_gram(columns)
        gram *= scale
        gram *= scale[:, None]
        return gram.dot

    def reduce_rows(self, columns: Array) -> tuple[Array, Array]:
        """Return (X, y) with few rows, whose χ² differs from that of `columns` by a constant."""
        scale = self.nonzero_norm[columns]
        eigenvalues, V = np.linalg.eigh(self.compute_gram(columns) / scale / scale[:, None])
        is_significant = eigenvalues > EPS * eigenvalues[-1]
        d = np.sqrt(eigenvalues[is_significant])
        Vt = V[:, is_significant].T
        return d[:, None] * Vt * scale, Vt @ (self.Aty[columns] / scale) / d

    @cached_property
    def nonzero_norm(self) -> Array:
        """`norm` with 1 for each zero column, for use as a divisor."""
        return np.where(self.norm > 0, self.norm, 1)

    @cached_property
    def min_eigenvalue(self) -> float:
        """A lower bound on the eigenvalues of AᵀA, with the columns scaled to unit norm."""
        columns = np.flatnonzero(self.norm)
        if not 0 < len(columns) <= self.n:
            return 0.0
        scale = self.norm[columns]
        eigenvalues = np.linalg.eigvalsh(self.compute_gram(columns) / scale / scale[:, None])
        return max(float(eigenvalues[0] - EIGENVALUE_ROUNDING * eigenvalues[-1]), 0.0)


class GramDesign(Design):
    """A design held as AᵀA and Aᵀy, which are smaller than A when n > p."""

    is_chi2_difference = True

    def __init__(self, n: int, AtA: Array, Aty: Array, tss: float) -> None:
        self.n = n
        self.AtA = AtA
        self.Aty = Aty
        self.tss = tss
        self.norm = np.sqrt(np.maximum(AtA.diagonal(), 0))

    @classmethod
    def from_augmented_gram(cls, n: int, moments: ColumnMoments, gram: Array) -> "GramDesign":
        """Build the design from the Gram matrix of [A, y]."""
        return cls(n, gram[:-1, :-1], gram[-1, :-1], moments.tss)

    def compute_correlations(self, W: Array) -> tuple[Array, Array]:
        correlations = self.Aty - W @ self.AtA
        return correlations, np.maximum(self.tss - np.vecdot(W, self.Aty + correlations), 0)

    def compute_gram(self, columns: Array) -> Array:
        if len(columns) == len(self.AtA):
            return self.AtA.copy()
        return _take_submatrix(self.AtA, columns)

    def select_columns(self, columns: Array) -> "GramDesign":
        """Return the design of `columns` alone."""
        return GramDesign(self.n, self.compute_gram(columns), self.Aty[columns], self.tss)


class ColumnDesign(Design):
    """A design that produces columns on request. A sparse fit reads few of them."""

    y: Array

    @abstractmethod
    def get_columns(self, columns: Array) -> Array:
        """Return a new array with A[:, columns]."""

    def reduce_rows(self, columns: Array) -> tuple[Array, Array]:
        if 2 * len(columns) < self.n:  # a smaller reduction would not repay its factorisation
            return super().reduce_rows(columns)
        return self.get_columns(columns), self.y


class DenseDesign(ColumnDesign):
    """A = X − mean, with the subtraction deferred so that X is not copied.

    Successive working sets overlap, so their columns and Gram matrix are cached and extended.
    """

    def __init__(self, X: Array, mean: Array, norm: Array, y: Array) -> None:
        self.X = X
        self.mean = mean
        self.norm = norm
        self.y = y
        self.n = len(y)
        self.tss = float(y @ y)
        self.Aty = self.project(y)
        self._clear_cache()

    def project(self, vectors: Array) -> Array:
        """Return Aᵀv for each row v of `vectors`."""
        projections: Array = vectors @ self.X
        projections -= vectors.sum(axis=-1, keepdims=True) * self.mean
        return projections

    def compute_correlations(self, W: Array) -> tuple[Array, Array]:
        if np.count_nonzero(W[:, self._cache_positions >= 0]) == np.count_nonzero(W):
            residuals = np.tile(self.y, (len(W), 1))
            for columns, A in self._cached_blocks:
                residuals -= W[:, columns] @ A.T
        else:
            residuals = self.y - W @ self.X.T + (W @ self.mean)[:, None]
        return self._project_residuals(residuals), np.vecdot(residuals, residuals)

    def _project_residuals(self, residuals: Array) -> Array:
        """Between two knots the residuals are collinear, so two passes over X serve all rows."""
        last = residuals[-1]
        direction = residuals[0] - last
        if len(residuals) > 1 and direction.any():
            position = (residuals - last) @ direction[:, None] / (direction @ direction)
            deviation = residuals - last - position * direction
            if np.vecdot(deviation, deviation).max() < COLLINEAR_ROUNDING**2 * self.tss:
                projections: Array = self.project(last) + position * self.project(direction)
                return projections
        return self.project(residuals)

    def get_columns(self, columns: Array) -> Array:
        # `take` is several times faster than indexing, unless it has to copy X to C order first.
        A = self.X.take(columns, axis=1) if self.X.flags.c_contiguous else self.X[:, columns]
        A -= self.mean[columns]
        return A

    def compute_gram(self, columns: Array) -> Array:
        missing = columns[self._cache_positions[columns] < 0]
        if len(missing):
            # Extending pays while the cache is mostly requested columns.
            if len(self._cached_gram) + len(missing) > 2 * len(columns):
                self._clear_cache()
                missing = columns
            self._extend_cache(missing)
        return _take_submatrix(self._cached_gram, self._cache_positions[columns])

    def build_gram_operator(self, columns: Array, scale: Array) -> GramOperator:
        if len(columns) <= min(MAX_GRAM_OPERATOR_COLUMN_COUNT, 2 * self.n):
            return super().build_gram_operator(columns, scale)
        # The products are limited by memory bandwidth, so float32 halves their time.
        B = np.empty((self.n, len(columns)), np.float32)
        np.multiply(self.get_columns(columns), scale, out=B, casting="same_kind")
        return lambda v: B.dot(v.astype(np.float32)).dot(B)

    def select_columns(self, columns: Array) -> "DenseDesign":
        """Return the design of `columns` alone."""
        return DenseDesign(self.X[:, columns], self.mean[columns], self.norm[columns], self.y)

    def _clear_cache(self) -> None:
        self._cached_blocks: list[tuple[Array, Array]] = []  # (columns, A[:, columns])
        self._cached_gram = np.empty((0, 0))
        self._cache_positions = np.full(len(self.norm), -1)  # in `_cached_gram`; -1 if absent

    def _extend_cache(self, columns: Array) -> None:
        A = self.get_columns(columns)
        self._cached_blocks.append((columns, A))
        old_count = len(self._cached_gram)
        gram = np.empty((old_count + len(columns), old_count + len(columns)))
        gram[:old_count, :old_count] = self._cached_gram
        start = 0
        for _, block in self._cached_blocks:
            np.matmul(A.T, block, out=gram[old_count:, start : start + block.shape[1]])
            start += block.shape[1]
        gram[:old_count, old_count:] = gram[old_count:, :old_count].T
        self._cached_gram = gram
        self._cache_positions[columns] = np.arange(old_count, len(gram))


def _take_submatrix(matrix: Array, indices: Array) -> Array:
    """Return matrix[indices][:, indices], twice as fast as `np.ix_` does."""
    return matrix[indices].take(indices, axis=1)


def is_gram_cheaper(row_count: int, column_count: int, lambda_count: int) -> bool:
    """Return True if a path of `lambda_count` values is solved fastest from the full AᵀA."""
    max_column_count = GRAM_COLUMN_COUNT + GRAM_COLUMN_COUNT_PER_LAMBDA * lambda_count
    return row_count > column_count and column_count <= max_column_count


def build_design(
    data: CentredDataset, lambda_count: int
) -> tuple[ColumnMoments, GramDesign | DenseDesign]:
    """Return the moments of `data`, and its cheapest design for `lambda_count` values of λ."""
    use_gram = is_gram_cheaper(data.n, data.p, lambda_count)
    if not use_gram and is_usable_in_place(data):
        moments = compute_moments_in_place(data)
        X = data.X
        mean = data.basis.centre + moments.mean[:-1]
        y = data.y - np.float64(data.y_centre) - moments.mean[-1]
    elif use_gram or (data.n > data.p and data.n * data.p > MAX_COPIED_CELL_COUNT):
        moments, gram = compute_gram(data)
        return moments, GramDesign.from_augmented_gram(data.n, moments, gram)
    else:
        moments, A = compute_centred_columns(data)
        X = A[:, :-1]
        mean = np.zeros(data.p)
        y = A[:, -1].copy()
    return moments, DenseDesign(X, mean, moments.spread[:-1] * np.sqrt(moments.weight), y)
