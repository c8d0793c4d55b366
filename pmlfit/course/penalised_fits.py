"""Results that the Regularisation lesson shares with its figures, which don't load TensorFlow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import pmlfit
from pmlfit._typing import Array


@dataclass(frozen=True, eq=False)
class Validation:
    """The result of cross-validation, with the attribute names of `pmlfit.CrossValidation`."""

    lams: Array
    error: Array  # for each λ, the mean squared error on held-out rows
    error_se: Array  # its standard error
    path: Array  # [lams, weights], from all the rows

    @property
    def best_index(self) -> int:
        return int(np.nanargmin(self.error))

    @property
    def best_lam(self) -> float:
        return float(self.lams[self.best_index])

    @property
    def best_error(self) -> float:
        return float(self.error[self.best_index])

    @property
    def best_weights(self) -> Array:
        return np.asarray(self.path[self.best_index])

    @property
    def one_se_lam(self) -> float:
        """The largest λ whose error is within one standard error of the best."""
        threshold = self.best_error + self.error_se[self.best_index]
        return float(self.lams[self.error <= threshold].max())


@dataclass(frozen=True, eq=False)
class Constraint:
    """A penalised fit of two weights at `lam`, seen as a fit with a bound on the penalty."""

    lam: float
    solve: Callable[[float], Array]  # from λ to the two weights
    compute_chi2: Callable[[Array], Array]  # of [points, 2]
    compute_penalty: Callable[[Array], Array]  # of [points, 2], without its factor of λ or 2λ

    @cached_property
    def solution(self) -> Array:
        return self.solve(self.lam)

    @cached_property
    def t(self) -> float:
        """The bound on the penalty that gives the same solution as `lam`."""
        return float(self.compute_penalty(self.solution[None])[0])


def build_standard_constraint(X: Array, y: Array, lam: float, power: int) -> Constraint:
    """Return the `Constraint` of ‖y − Xw‖² with LASSO (`power` 1) or ridge (`power` 2)."""
    fit = pmlfit.lasso if power == 1 else pmlfit.ridge
    gram, correlations = X.T @ X, X.T @ y
    return Constraint(
        lam,
        lambda trial_lam: fit(X, y, trial_lam, intercept=False, method="exact").coef,
        lambda points: y @ y + np.vecdot(points @ gram - 2 * correlations, points),
        lambda points: np.sum(np.abs(points) ** power, axis=1),
    )
