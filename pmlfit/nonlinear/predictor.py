"""The predictor of a non-linear fit: the fitted curve, its sensitivities and its crossings."""

from dataclasses import dataclass

import numpy as np

from pmlfit._typing import Array
from pmlfit.linalg.svd import RowSpace
from pmlfit.nonlinear.factorisation import NO_EFFECT
from pmlfit.nonlinear.model import Model
from pmlfit.validation.dataframes import ColumnNames

GRID_SIZE = 20_001  # resolves crossings that are 1e-4 of the range apart
EXTRAPOLATION_RANGE = (1e-6, 1e6)  # distances searched beyond the data, over the data's range
ORIGIN_GRID = np.geomspace(1e-30, 1, 1_000)  # approaches x = 0, where many models' domains end
BISECTION_STEPS = 80  # reduces a cell to below the rounding of x
MAX_REMAINDER_FRACTION = 0.01  # of a cell's rise; more is left at a pole or a step


@dataclass(eq=False, slots=True)
class FormulaPredictor:
    """A model at the values `p` of its free parameters. It implements `results.Predictor`."""

    model: Model
    p: Array
    covariance_factor: Array  # times its transpose, this is the covariance of p
    row_space: RowSpace | None = None  # only where the data leave some parameters undetermined

    @property
    def has_intercept(self) -> bool:
        """False, since a constant term is a parameter like any other."""
        return False

    @property
    def column_count(self) -> int:
        """The number of columns of X."""
        return len(self.model.variables)

    @property
    def formula(self) -> str:
        """The model's text."""
        return self.model.text

    def get_names(self, columns: ColumnNames) -> ColumnNames:
        """Return the names of all parameters, which do not depend on `columns`."""
        return self.model.parameters

    get_keys = get_names

    def get_parameter_values(self) -> Array:
        """Return the values of all parameters, the fixed ones included."""
        if not self.model.fixed:
            return self.p.copy()
        values = dict(zip(self.model.free, self.p, strict=True)) | dict(self.model.fixed)
        return np.array([values[name] for name in self.model.parameters])

    def find_fixed(self) -> Array:
        """Return the mask of the fixed parameters."""
        return np.array([name in self.model.fixed for name in self.model.parameters])

    def find_undetermined(self) -> Array:
        """Return the mask of the parameters that could change without changing the fit."""
        is_undetermined = np.zeros(len(self.model.parameters), bool)
        if self.row_space is not None:
            is_undetermined[~self.find_fixed()] = self.row_space.find_undetermined()
        return is_undetermined

    def is_undetermined(self, gradients: Array) -> Array:
        """Return which of the quantities with these `gradients` by p the data leave free."""
        if self.row_space is None:
            return np.zeros(len(gradients), bool)
        has_effect = self.row_space.scale > NO_EFFECT
        is_outside = self.row_space.is_outside(np.where(has_effect, gradients, 0))
        return is_outside | (gradients[:, ~has_effect] != 0).any(axis=1)  # type: ignore[no-any-return]

    def predict(self, X: Array) -> Array:
        """Return the curve at each row of `X`."""
        return self.model.evaluate(X.T.astype(np.float64, copy=False), self.p)

    def compute_sensitivities(self, X: Array) -> Array:
        """Return ∂f/∂p @ covariance_factor at each row of `X`, with NaN where f is undetermined."""
        with np.errstate(all="ignore"):
            columns = X.T.astype(np.float64)
            values, *derivatives = self.model.gradient(*columns, *self.p, replace_non_finite=True)
            jacobian = np.column_stack(np.broadcast_arrays(X[:, 0], *derivatives)[1:])
            sensitivities = jacobian @ self.covariance_factor
            if self.row_space is not None:
                # A parameter without effect on the data is taken to have none between its rows.
                jacobian = np.where(self.row_space.scale > NO_EFFECT, jacobian, 0)
                sensitivities[self.is_undetermined(jacobian)] = np.nan
        return np.where(np.isfinite(values + X[:, 0])[:, None], sensitivities, np.nan)

    def compute_parameter_sensitivities(self) -> Array:
        """Return `covariance_factor`, with a row of zeros for each fixed parameter."""
        sensitivities = np.zeros((len(self.model.parameters), self.covariance_factor.shape[1]))
        sensitivities[~self.find_fixed()] = self.covariance_factor
        return sensitivities

    def compute_slopes(self, x: Array) -> Array:
        """Return dy/dx at each `x`, for a curve of one column."""
        if len(x) == 0:
            return x
        with np.errstate(all="ignore"):
            slopes = self.model.tangent(x.astype(np.float64), *self.p, replace_non_finite=True)[1]
        return np.zeros(len(x)) + slopes  # type: ignore[no-any-return]

    def find_crossings(self, y: float, low: float, high: float) -> Array:
        """Return every x in [low, high] with f(x) = `y`, or else the nearest beyond each end."""
        grid = np.linspace(low, high, GRID_SIZE)
        if low > 0:  # the data may span decades
            grid = np.union1d(grid, np.geomspace(low, high, GRID_SIZE))
        crossings = self._bisect_cells(y, grid)
        if len(crossings) > 0:
            return crossings
        distances = np.append(0, (high - low) * np.geomspace(*EXTRAPOLATION_RANGE, GRID_SIZE))
        lower_grid = np.union1d(low - distances, low - abs(low) + abs(low) * ORIGIN_GRID)
        return np.append(
            self._bisect_cells(y, lower_grid)[-1:], self._bisect_cells(y, high + distances)[:1]
        )

    def _bisect_cells(self, y: float, grid: Array) -> Array:
        """Return the roots of f(x) − `y` in the cells of `grid` where it changes sign."""
        excess = self.predict(grid[:, None]) - y
        end_roots = [
            x for x in grid[[0, -1]][excess[[0, -1]] == 0] if self.compute_slopes(x[None])[0]
        ]
        is_signed = np.isfinite(excess) & (excess != 0)  # a tail that underflows is not a root
        grid = grid[is_signed]
        excess = excess[is_signed]
        cells = np.flatnonzero(np.sign(excess[:-1]) != np.sign(excess[1:]))
        if len(cells) == 0:
            return np.array(end_roots)
        left = grid[cells]
        right = grid[cells + 1]
        for _ in range(BISECTION_STEPS):
            middle = (left + right) / 2
            remainder = self.predict(middle[:, None]) - y
            is_past_root = np.sign(remainder) != np.sign(excess[cells])
            left = np.where(is_past_root, left, middle)
            right = np.where(is_past_root, middle, right)
        rise = np.abs(excess[cells] - excess[cells + 1])
        return np.union1d(right[np.abs(remainder) <= MAX_REMAINDER_FRACTION * rise], end_roots)
