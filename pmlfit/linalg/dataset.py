"""A validated data set, which is centred and weighted one block of rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.linalg.basis import CentredBasis
from pmlfit.linalg.chunking import BLOCK_CELLS, MIN_PARALLEL_CHUNKS, iter_row_slices, sum_chunks
from pmlfit.validation import arrays, dataframes, scalars
from pmlfit.validation.arrays import TableLike
from pmlfit.validation.dataframes import ColumnNames
from pmlfit.validation.uncertainties import RowUncertainties, check_sigma

# A centre only has to be near the mean, since the column of ones takes up the difference.
SAMPLE_ROWS = 256
MIN_SAMPLE_ROWS = 16
MAX_SAMPLE_CELLS = BLOCK_CELLS // 4
MAX_DEGREE = 30
MAX_VALUE = 1e70  # a product of four such numbers still fits in a float64
MIN_ROW_MAJOR_COLUMNS = 8  # NumPy's loops along shorter rows are dominated by their overhead


@dataclass(eq=False, slots=True)
class CentredDataset:
    """`n` rows, and a basis of `p` columns for them."""

    X: Array  # [n, columns], as the user gave it
    y: Array
    sigma: RowUncertainties
    names: ColumnNames | None
    basis: CentredBasis
    y_centre: float
    n: int = field(init=False)
    p: int = field(init=False)
    _only_block: Array | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.n = len(self.y)
        self.p = len(self.basis.centre)

    def build_block(self, rows: slice) -> Array:
        """Return [1, columns, y − y_centre] / σ for `rows`. Without an intercept, the 1 is 0."""
        X = self.X[rows]
        is_column_major = self.p < MIN_ROW_MAJOR_COLUMNS or X.strides[0] < X.strides[1]
        block = np.empty((len(X), self.p + 2), order="F" if is_column_major else "C")
        block[:, 0] = self.basis.intercept
        self.basis.transform(X, block[:, 1:-1])
        np.subtract(self.y[rows], self.y_centre, block[:, -1], dtype=np.float64)
        self.sigma.divide_rows(block, rows)
        return block

    def iter_slices(self, min_rows: int = 1) -> Iterator[slice]:
        """Yield the rows of each block."""
        return iter_row_slices(self.n, self.p + 2, min_rows)

    def sum_blocks(
        self,
        term: Callable[[Array], Array],
        min_rows: int = 1,
        min_chunks: int = MIN_PARALLEL_CHUNKS,
    ) -> Array:
        """Return Σ term(block), where `term` must not modify its block. See `sum_chunks`."""
        if self.n * (self.p + 2) > BLOCK_CELLS:
            slices = self.iter_slices(min_rows)
            total: Array = sum_chunks(lambda rows: term(self.build_block(rows)), slices, min_chunks)
            return total
        with np.errstate(over="ignore", invalid="ignore"):
            if self._only_block is None:
                self._only_block = self.build_block(slice(None))
            return term(self._only_block)

    def select_rows(self, rows: Array, *, raw_powers: bool = False) -> "CentredDataset":
        """Return the rows with these indices, about their own centre.

        With `raw_powers`, a polynomial uses the powers of x itself, which a penalty acts on.
        """
        sigma = self.sigma.select_rows(rows)
        degree = self.basis.degree
        intercept = self.basis.intercept
        return _centre_dataset(
            self.X[rows], self.y[rows], sigma, self.names, degree, intercept, raw_powers
        )


def build_dataset(
    X: TableLike,
    y: ArrayLike,
    sigma: ArrayLike | None = None,
    degree: int = 1,
    intercept: bool = True,
) -> CentredDataset:
    """Validate a user's input, and choose the centred basis to fit it in."""
    dataframes.require_same_rows(X=X, y=y, sigma=sigma)
    names = dataframes.get_column_names(X)
    X = arrays.check_matrix(X)
    y = arrays.check_vector(y, "y", len(X))
    if sigma is not None:
        sigma = check_sigma(sigma, "sigma", len(X))
        _check_magnitudes([sigma.item(sigma.argmin()), sigma.item(sigma.argmax())], "sigma")
    degree = scalars.check_int(degree, "degree", 1, MAX_DEGREE)
    if degree > 1 and X.shape[1] > 1:
        raise InputError(
            f"A polynomial needs one x column, but there are {X.shape[1]}. "
            "Choose one, or leave the degree at 1."
        )
    return _centre_dataset(X, y, RowUncertainties(len(y), sigma), names, degree, bool(intercept))


def build_feature_dataset(X: Array, sigma: Array | None = None) -> CentredDataset:
    """Return validated rows without a y, for their means and covariances."""
    y = np.broadcast_to(0.0, len(X))
    return _centre_dataset(X, y, RowUncertainties(len(X), sigma), None, 1, True)


def _centre_dataset(
    X: Array,
    y: Array,
    sigma: RowUncertainties,
    names: ColumnNames | None,
    degree: int,
    intercept: bool,
    raw_powers: bool = False,
) -> CentredDataset:
    column_count = X.shape[1]
    sample_size = max(MIN_SAMPLE_ROWS, min(SAMPLE_ROWS, MAX_SAMPLE_CELLS // column_count))
    rows, weights = sigma.sample_rows(sample_size)
    sample = np.empty((column_count + 1, len(weights)))  # each column of X, then y
    sample[:-1] = X[rows].T
    sample[-1] = y[rows]
    *x_sizes, y_size = np.abs(sample).max(axis=1).tolist()
    _check_magnitudes(x_sizes, "X", degree)
    _check_magnitudes([y_size], "y")

    means = _compute_shifted_mean(sample, weights)
    basis = CentredBasis(np.zeros(column_count * degree), intercept, degree)
    if degree > 1 and not raw_powers:
        basis.origin = means.item(0)
        radius = max(float(X.max()) - basis.origin, basis.origin - float(X.min()))
        basis.unit = 2.0 ** math.frexp(radius)[1]
    elif degree > 1 and intercept:
        basis.centre = _compute_shifted_mean(basis.transform(sample[:-1].T).T, weights)
    elif intercept:
        basis.centre = means[:-1]
    return CentredDataset(X, y, sigma, names, basis, means.item(-1) if intercept else 0.0)


def _compute_shifted_mean(sample: Array, weights: Array) -> Array:
    """Return the weighted mean of each row of `sample`. That of a constant row is exact."""
    shift = sample[:, weights.argmax()]
    mean: Array = shift + (sample - shift[:, None]).dot(weights) / weights.sum()
    return mean


def _check_magnitudes(sizes: list[float], name: str, degree: int = 1) -> None:
    limit = MAX_VALUE if degree <= 2 else MAX_VALUE ** (2 / degree)
    for size in sizes:
        if size > limit or 0 < size < 1 / limit:
            raise InputError(
                f"{name} has values of size {size:.3g}, outside the range {1 / limit:.0e} to "
                f"{limit:.0e} that this fit can hold in float64. Change the units."
            )
