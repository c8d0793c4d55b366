"""The errors on the data: σ for each row, a covariance matrix, or a shared systematic offset."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.errors import InputError, Option
from pmlfit.validation import arrays, scalars
from pmlfit.validation.arrays import MAX_SHORT_SIDE

type WhiteningTransform = Callable[[Array], Array]

INDEPENDENCE_TOLERANCE = 1e-12  # in a variance; above the rounding error of its sum
MAX_UNSAMPLED_RATIO = 8  # weighted sampling costs as much as reading this many times the rows
MAX_ASYMMETRY = 1e-6  # in a correlation; allows a covariance matrix rounded to single precision
MIN_CHOLESKY_PIVOT = 1e-7  # of the correlation matrix; its square is within 50 ε of singular


def check_sigma(values: ArrayLike, name: str, length: int, *, zero: bool = False) -> Array:
    """Return a positive σ for each of `length` rows. With `zero`, σ may also be 0."""
    sigma = arrays.broadcast_to_rows(values, name, length)
    smallest = sigma.item(sigma.argmin())
    if smallest < 0 or (smallest == 0 and not zero):
        raise InputError(
            f"{name} is {smallest} at row {sigma.argmin()} (counting from 0). "
            "An uncertainty must be positive: correct or remove that row."
        )
    return sigma


def split_uncertain_values(
    y: Any, sigma: ArrayLike | None, cov: ArrayLike | None
) -> tuple[ArrayLike, ArrayLike | None, ArrayLike | None]:
    """Return `y`, `sigma` and `cov`, taking the errors from `y` if it holds `uncertainties` values.

    Independent values give `sigma`, and correlated ones give `cov`.
    """
    holds_objects = getattr(getattr(y, "dtype", None), "kind", None) == "O" and np.ndim(y) == 1
    if not (holds_objects or isinstance(y, (list, tuple))):
        return y, sigma, cov
    if len(y) == 0 or not all(hasattr(value, "std_dev") for value in y):
        return y, sigma, cov
    values = list(y)
    if sigma is not None or cov is not None:
        raise InputError("y holds values with their own errors. Leave out sigma and cov.")

    nominal = [value.nominal_value for value in values]
    errors = check_sigma([value.std_dev for value in values], "The error of y", len(values))
    if _are_independent(values, errors):
        return nominal, errors, None
    from uncertainties import covariance_matrix

    _check_covariance_size(len(values))
    return nominal, None, covariance_matrix(values)


def _are_independent(values: list[Any], errors: Array) -> bool:
    """Test in linear time: any correlation changes the variance of a generic combination."""
    weights = np.random.default_rng(0).uniform(1, 2, len(values))
    terms = zip((weights / errors).tolist(), values, strict=True)
    combination: Any = sum(factor * value for factor, value in terms)
    return math.isclose(combination.std_dev**2, weights @ weights, rel_tol=INDEPENDENCE_TOLERANCE)


@dataclass(eq=False, slots=True)
class RowUncertainties:
    """The error on y in each of `n` rows. Where `values` is None, every row has σ = 1."""

    n: int
    values: Array | None = None

    @property
    def is_given(self) -> bool:
        """Whether the user gave σ."""
        return self.values is not None

    def divide_rows(self, block: Array, rows: slice = slice(None)) -> None:
        """Divide `block`, which holds the given `rows`, by their σ in place."""
        if self.values is not None:
            block /= self.values[rows, None]

    def get_weights(self, rows: slice | Array = slice(None)) -> Array:
        """Return 1/σ² of the given `rows`."""
        if self.values is None:
            return np.broadcast_to(1.0, self.n)[rows]
        return np.reciprocal(np.square(self.values[rows]))

    def sum_weights(self) -> float:
        """Return Σ 1/σ²."""
        return float(self.n if self.values is None else self.get_weights().sum())

    def select_rows(self, rows: Array) -> "RowUncertainties":
        """Return the uncertainties of the rows with these indices."""
        return RowUncertainties(len(rows), None if self.values is None else self.values[rows])

    def sample_rows(self, count: int) -> tuple[slice | Array, Array]:
        """Return about `count` rows or more, and weights with which they represent all the rows."""
        if self.values is None:
            step = self.n // count + 1
            return slice(None, None, step), np.ones(len(range(0, self.n, step)))
        weights = self.get_weights()
        if self.n <= MAX_UNSAMPLED_RATIO * count:
            return slice(None), weights
        cumulative = np.cumsum(weights, out=weights)  # systematic sampling, in proportion to 1/σ²
        targets = cumulative[-1] / count * (np.arange(count) + 0.5)
        return cumulative.searchsorted(targets), np.ones(count)


def build_whitening_transform(
    n: int, sigma: ArrayLike | None, cov: ArrayLike | None, systematic: float
) -> tuple[Array | None, WhiteningTransform | None]:
    """Return σ for each of `n` rows and, if their errors are correlated, the whitening transform.

    The transform takes [any, n] values already divided by σ, and gives independent unit errors.
    """
    systematic = scalars.check_float(systematic, "systematic", 0)
    if cov is not None:
        if sigma is not None:
            raise InputError("cov already holds each point's own error. Leave out sigma.")
        return _build_cholesky_transform(_check_covariance(cov, n) + systematic**2)
    if sigma is None:
        if systematic > 0:
            raise InputError("In this fit, ", Option("systematic"), " needs errors on y too.")
        return None, None
    row_sigma = check_sigma(sigma, "sigma", n)
    if systematic == 0:
        return row_sigma, None

    # A shared offset is a rank-one update of the covariance, so it needs no n × n matrix.
    length = np.linalg.norm(1 / row_sigma)
    direction = 1 / row_sigma / length
    shrinkage = 1 - 1 / np.hypot(1, systematic * length)
    return row_sigma, _RankOneWhitening(direction, shrinkage)


@dataclass(frozen=True, eq=False)
class _RankOneWhitening:
    direction: Array  # a unit vector
    shrinkage: float  # the fraction removed from the component along `direction`

    def __call__(self, values: Array) -> Array:
        components: Array = np.outer(values @ self.direction, self.direction)
        return values - self.shrinkage * components


@dataclass(frozen=True, eq=False)
class _CholeskyWhitening:
    lower: Array  # the Cholesky factor of the correlation matrix

    def __call__(self, values: Array) -> Array:
        from scipy.linalg import solve_triangular  # deferred: the import outlasts most fits

        return solve_triangular(self.lower, values.T, lower=True, check_finite=False).T


def _check_covariance_size(n: int) -> None:
    if n > MAX_SHORT_SIDE:
        raise InputError(f"cov is limited to {MAX_SHORT_SIDE:,} rows. Use sigma and systematic.")


def _check_covariance(cov: ArrayLike, n: int) -> Array:
    _check_covariance_size(n)
    matrix = arrays.check_matrix(cov, "cov").astype(np.float64)
    if matrix.shape != (n, n):
        raise InputError(f"cov has shape {matrix.shape}. For {n} points it must be ({n}, {n}).")
    if matrix.diagonal().min() <= 0:
        raise InputError("cov must have each point's variance, above 0, on its diagonal.")
    sigma = np.sqrt(matrix.diagonal())
    if np.abs((matrix - matrix.T) / sigma / sigma[:, None]).max() > MAX_ASYMMETRY:
        raise InputError("cov is not symmetric, so it is not a covariance matrix. Check it.")
    return matrix


def _build_cholesky_transform(cov: Array) -> tuple[Array, WhiteningTransform]:
    sigma = np.sqrt(cov.diagonal())
    try:
        lower = np.linalg.cholesky(cov / sigma / sigma[:, None])
    except np.linalg.LinAlgError:
        lower = None
    if lower is None or lower.diagonal().min() < MIN_CHOLESKY_PIVOT:
        raise InputError(
            "The covariance of y is not positive definite: some combination of the points would "
            "have no error. Remove repeated values, or add each point's own variance to cov."
        )
    return sigma, _CholeskyWhitening(lower)
