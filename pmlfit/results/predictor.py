"""A fitted curve and its uncertainty."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pmlfit._typing import Array
from pmlfit.linalg.basis import CentredBasis
from pmlfit.linalg.chunking import iter_row_slices
from pmlfit.linalg.svd import RowSpace
from pmlfit.validation.dataframes import ColumnNames


class Predictor(Protocol):
    """The operations that `Fit` needs of its curve, linear or not.

    An error is stored as sensitivities: derivatives by independent standard normal variables. A
    covariance matrix holds the same information, but loses digits when x is far from zero.
    """

    @property
    def covariance_factor(self) -> Array | None:
        """K, where K Kᵀ is the covariance of the internal parameters. None if penalised."""

    @property
    def row_space(self) -> RowSpace | None:
        """The directions that the data determine, or None if they determine every parameter."""

    @property
    def column_count(self) -> int:
        """The number of columns of X."""

    @property
    def has_intercept(self) -> bool:
        """Whether the parameters start with an intercept, before those in `Fit.coef`."""

    @property
    def formula(self) -> str | None:
        """The model as the user wrote it, or None for a linear fit."""

    def get_names(self, columns: ColumnNames) -> ColumnNames:
        """Return the name of each of `Fit.coef`, given the names of the `columns` of X."""

    def get_keys(self, columns: ColumnNames) -> ColumnNames:
        """Return the keys of `Fit.parameters`."""

    def predict(self, X: Array) -> Array:
        """Return the curve at each row of `X`."""

    def compute_sensitivities(self, X: Array) -> Array:
        """Return the curve's sensitivities [rows, variables], with NaN where undetermined."""

    def compute_parameter_sensitivities(self) -> Array:
        """Return the parameters' sensitivities [parameters, variables]."""

    def find_undetermined(self) -> Array:
        """Return the mask of the parameters that the data don't determine."""

    def is_undetermined(self, gradients: Array) -> Array:
        """Return the mask of undetermined functions, from their gradients by free parameters."""

    def find_fixed(self) -> Array:
        """Return the mask of the parameters that the user fixed."""

    def compute_slopes(self, x: Array) -> Array:
        """Return dy/dx, for a curve of one column."""

    def find_crossings(self, y: float, low: float, high: float) -> Array:
        """Return the sorted x at which the curve equals `y`. The data span `low` to `high`."""


@dataclass(eq=False, slots=True)
class LinearPredictor:
    """A `Predictor` that is linear in its parameters, stored in the centred basis."""

    basis: CentredBasis
    beta: Array  # [p + 1], the constant first
    covariance_factor: Array | None = None
    row_space: RowSpace | None = None
    mean: Array | None = None  # the origin of `row_space`, in the basis

    @property
    def column_count(self) -> int:
        return len(self.basis.centre) // self.basis.degree

    @property
    def has_intercept(self) -> bool:
        return self.basis.intercept

    @property
    def formula(self) -> None:
        return None

    def get_names(self, columns: ColumnNames) -> ColumnNames:
        powers = range(2, self.basis.degree + 1)
        return columns + tuple(f"{columns[0]}^{power}" for power in powers)

    def get_keys(self, columns: ColumnNames) -> ColumnNames:
        coef_count = len(self.basis.centre)
        if coef_count == 0:
            return ("mean",)
        if coef_count == 1:
            keys: ColumnNames = ("slope",)
        elif len(set(columns) - {"intercept"}) == coef_count:
            keys = columns
        else:  # a polynomial, or columns whose names are not unique
            keys = tuple(f"c{j + 1}" for j in range(coef_count))
        return ("intercept", *keys) if self.has_intercept else keys

    def predict(self, X: Array) -> Array:
        result = np.empty(len(X))
        for rows in iter_row_slices(len(X), len(self.beta)):
            result[rows] = self.beta[0] + self.basis.transform(X[rows]) @ self.beta[1:]
        return result

    def compute_sensitivities(self, X: Array) -> Array:
        factor = self.covariance_factor
        assert factor is not None
        sensitivities: Array = factor[0] + self.basis.transform(X) @ factor[1:]
        sensitivities[self._find_undetermined_rows(X)] = np.nan
        return sensitivities

    def compute_parameter_sensitivities(self) -> Array:
        assert self.covariance_factor is not None
        sensitivities = self.basis.convert_to_raw(self.covariance_factor)
        return sensitivities if self.basis.intercept else sensitivities[1:]

    def find_undetermined(self) -> Array:
        mask = np.zeros(len(self.beta), bool)
        if self.row_space is not None:
            mask[:1] = self._find_undetermined_rows(np.zeros((1, self.column_count)))
            mask[1:] = self.row_space.find_undetermined()
        return mask if self.has_intercept else mask[1:]

    def is_undetermined(self, gradients: Array) -> Array:
        if self.row_space is None or self.mean is None:
            return np.zeros(len(gradients), bool)
        jacobian = self.basis.convert_to_raw(np.eye(len(self.beta)))
        by_beta = gradients @ (jacobian if self.has_intercept else jacobian[1:])
        by_constant = by_beta[:, :1] * self.has_intercept
        origin = np.abs(by_constant).max() * (self.basis.centre + self.mean)
        return self.row_space.is_outside(by_beta[:, 1:] - by_constant * self.mean, origin)

    def find_fixed(self) -> Array:
        return np.zeros(len(self.basis.centre) + self.has_intercept, bool)

    def compute_slopes(self, x: Array) -> Array:
        polynomial, origin, unit = self._build_polynomial()
        return np.asarray(polynomial.deriv()((x - origin) / unit) / unit)

    def find_crossings(self, y: float, low: float, high: float) -> Array:
        polynomial, origin, unit = self._build_polynomial()
        roots = (polynomial - y).roots()
        return np.asarray(origin + unit * np.unique(roots[roots.imag == 0].real))

    def _find_undetermined_rows(self, X: Array) -> Array:
        if self.row_space is None or self.mean is None:
            return np.zeros(len(X), bool)
        offsets = self.basis.transform(X) - self.mean
        return self.row_space.is_outside(offsets, self.basis.centre + self.mean)

    def _build_polynomial(self) -> tuple["np.polynomial.Polynomial", float, float]:
        """Return the curve as a polynomial in t = (x − origin) / unit, the origin and the unit."""
        basis = self.basis
        if basis.degree == 1:
            return np.polynomial.Polynomial(self.beta), float(basis.centre[0]), 1.0
        # The first column is t, or x / unit without an intercept. The others are it times tᵏ.
        shift = 0.0 if basis.intercept else basis.origin / basis.unit
        varying = np.polynomial.Polynomial(self.beta[1:]) * [shift, 1.0]
        return varying + (self.beta[0] - basis.centre @ self.beta[1:]), basis.origin, basis.unit
