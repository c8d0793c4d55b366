"""Factorisations of a linearised problem, min ‖r − J step‖, where J is the weighted Jacobian.

The Cholesky factorisation of the normal equations is the fast one. It loses twice as many digits
as the SVD of J's R factor, which takes over where J is ill-conditioned or rank-deficient.
"""

import math
from functools import cached_property
from operator import mul

import numpy as np

from pmlfit._typing import Array

NO_EFFECT = 1e-290  # the scale of a parameter that is held, or whose derivatives are all 0
MAX_GRAM_ENTRY = 1e280  # beyond this or its inverse, products of entries can leave float64's range
MIN_GRAM_EIGENVALUE = 1e-7  # of the scaled Gram matrix; below it, Cholesky keeps under 9 digits


class SvdFactors:
    """J / scale = U diag(s) Vᵀ, without the directions that are held or have no effect.

    Parameters
    ----------
    R : array of shape (rows, parameters + 1)
        The R factor of [J, r].
    held_mask : array of bool, or None
        The parameters to leave out.
    precision : float
        The relative error of J, below which a singular value counts as 0.

    Attributes
    ----------
    scale : array
        The norm of each column of J.
    covariance_factor : array of shape (parameters, rank)
        F, for which J F has orthonormal columns. F Fᵀ is the covariance of the parameters.
    z : array of shape (rank,)
        (J F)ᵀ r.
    step : array
        The Gauss–Newton step F z. It is predicted to reduce the cost by `distance`² = ‖z‖².
    step_length : float
        ‖scale × step‖.
    determinant : float
        The product of s², which is 1 for uncorrelated parameters.
    """

    def __init__(self, R: Array, held_mask: Array | None, precision: float) -> None:
        scale = np.hypot.reduce(R[:, :-1], axis=0)
        is_idle = scale < NO_EFFECT
        if held_mask is not None:
            is_idle |= held_mask
        scale[is_idle] = NO_EFFECT
        U, s, Vt = np.linalg.svd(np.where(is_idle, 0.0, R[:, :-1] / scale), full_matrices=False)
        is_significant = s > precision * s[0]
        self.scale: Array = scale
        self.norms: list[float] = scale.tolist()
        self.s: Array = s[is_significant]
        self.V: Array = np.where(is_idle[:, None], 0.0, Vt[is_significant].T)
        self.rank = len(self.s)
        self.determinant = float(np.prod(self.s**2))
        self.covariance_factor: Array = self.V / self.s / scale[:, None]
        self.z: Array = R[:, -1] @ U[:, is_significant]
        self.step: Array = self.covariance_factor @ self.z
        self.step_length = math.hypot(*(self.z / self.s).tolist())
        self.distance = math.hypot(*self.z.tolist())

    @property
    def svd(self) -> "SvdFactors":
        """This object."""
        return self


class CholeskyFactors:
    """Jᵀ J = L Lᵀ, with the attributes of `SvdFactors`. Only the step is computed eagerly.

    The triangular algebra is on Python floats: for a few parameters, that takes a fifth of the
    time of one call of `numpy.linalg`.
    """

    def __init__(
        self,
        lower: list[list[float]],
        norms: list[float],
        determinant: float,
        varied: list[int] | None,
    ) -> None:
        self._lower = lower  # the rows of L, each up to its diagonal, and then z
        self._varied = varied  # the indices of the parameters that are not held, if any is
        self.norms = norms
        self.determinant = determinant
        self.rank = len(lower) - 1
        self.distance = math.hypot(*lower[-1])
        step = lower[-1].copy()
        for index in reversed(range(self.rank)):
            row = lower[index]
            value = step[index] = step[index] / row[index]
            for other in range(index):
                step[other] -= row[other] * value
        self.step = self._expand_rows(np.array(step))
        self.step_length = math.hypot(*map(mul, norms, self.step.tolist() if varied else step))

    @cached_property
    def scale(self) -> Array:
        """The norm of each column of J."""
        return np.array(self.norms)

    @property
    def z(self) -> Array:
        """L⁻¹ Jᵀ r."""
        return np.array(self._lower[-1])

    @cached_property
    def covariance_factor(self) -> Array:
        """The inverse of Lᵀ."""
        rows = []
        for index in range(self.rank):
            row = [0.0] * index
            row.append(1 / self._lower[index][-1])
            for later in self._lower[index + 1 : -1]:
                row.append(-sum(map(mul, row, later)) / later[-1])
            rows.append(row)
        return self._expand_rows(np.array(rows))

    @cached_property
    def svd(self) -> SvdFactors:
        """The same problem in the basis of its singular vectors."""
        lower = np.array([row + [0.0] * (self.rank - len(row)) for row in self._lower])
        return SvdFactors(np.vstack([self._expand_rows(lower[:-1]), lower[-1]]).T, None, 0.0)

    def _expand_rows(self, rows: Array) -> Array:
        """Return `rows` with a row of zeros for each held parameter."""
        if self._varied is None:
            return rows
        expanded = np.zeros((len(self.norms), *rows.shape[1:]))
        expanded[self._varied] = rows
        return expanded


def factorise_gram(gram: Array, held_mask: Array | None) -> CholeskyFactors | None:
    """Factorise `gram` = [J, r]ᵀ [J, r], or return None if J is too ill-conditioned for that."""
    rows = gram.tolist()
    parameter_count = len(rows) - 1
    varied = None
    if held_mask is not None:
        varied = [index for index, is_held in enumerate(held_mask.tolist()) if not is_held]
        if not varied:
            return None
        rows = [[rows[index][other] for other in varied] for index in (*varied, -1)]

    lower: list[list[float]] = []
    norms = []
    determinant = 1.0  # of the scaled Gram matrix
    for index, row in enumerate(rows):
        solved: list[float] = []
        for entry, previous in zip(row, lower, strict=False):
            solved.append((entry - sum(map(mul, solved, previous))) / previous[-1])
        lower.append(solved)
        if len(lower) == len(rows):
            break
        square = row[index]
        pivot = square - math.sumprod(solved, solved)
        if not 1 / MAX_GRAM_ENTRY < square * MIN_GRAM_EIGENVALUE < pivot < MAX_GRAM_ENTRY:
            return None
        determinant *= pivot / square
        solved.append(math.sqrt(pivot))
        norms.append(math.sqrt(square))

    if varied:
        norm_by_index = dict(zip(varied, norms, strict=True))
        norms = [norm_by_index.get(index, NO_EFFECT) for index in range(parameter_count)]
    factors = CholeskyFactors(lower, norms, determinant, varied)
    # The least eigenvalue exceeds both determinant/e and 1/trace of the inverse, which costs more.
    if determinant < math.e * MIN_GRAM_EIGENVALUE:
        trace = np.sum((factors.covariance_factor * factors.scale[:, None]) ** 2)
        if not trace * MIN_GRAM_EIGENVALUE < 1:
            return None
    return factors
