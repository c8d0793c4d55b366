"""The penalty, and the duality gap that bounds a point's distance from the minimum.

The dual point is the residual vector, rescaled to be feasible: Kim, Koh, Lustig, Boyd and
Gorinevsky, IEEE Journal of Selected Topics in Signal Processing 1 (2007) 606.
"""

from typing import NamedTuple

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.penalised.designs import Design


class Penalty(NamedTuple):
    """Σ ridge w² + 2 Σ lasso |w| at each of k values of λ. Column j has λ times its own unit."""

    lam_lasso: Array  # [k], all zero or all positive
    lam_ridge: Array  # [k], all zero or all positive
    unit_lasso: Array  # [p]
    unit_ridge: Array  # [p]

    def select(self, indices: slice) -> "Penalty":
        """Return the penalty at a range of its λ."""
        lam_lasso = self.lam_lasso[indices]
        return Penalty(lam_lasso, self.lam_ridge[indices], self.unit_lasso, self.unit_ridge)

    def compute_weights(self, columns: Array) -> tuple[Array, Array]:
        """Return the LASSO and ridge weights of `columns` at the first λ."""
        lasso = self.lam_lasso[0] * self.unit_lasso[columns]
        return lasso, self.lam_ridge[0] * self.unit_ridge[columns]

    @property
    def lasso(self) -> Array:
        """[k, p], each column's LASSO weight at each λ."""
        return self.lam_lasso[:, None] * self.unit_lasso

    @property
    def ridge(self) -> Array:
        """[k, p], each column's ridge weight at each λ."""
        return self.lam_ridge[:, None] * self.unit_ridge


class PathState(NamedTuple):
    """Coefficients at one λ_lasso, with the correlations that the KKT conditions test.

    At the minimum, correlations − ridge w = lasso sign(w) on the support, and
    |correlations| ≤ lasso elsewhere.
    """

    lam: float
    w: Array  # [p]
    correlations: Array  # [p], Aᵀ(y − Aw)


def compute_max_lambda(Aty: Array, unit_lasso: Array) -> float:
    """Return λ_max, the smallest λ_lasso at which every coefficient is zero."""
    return float((np.abs(Aty) / unit_lasso).max())


def estimate_rounding(design: Design, W: Array) -> Array:
    """Return [k, p], the rounding error of the correlations at each row of `W`."""
    contributions = W * design.norm
    magnitude = np.sqrt(design.tss) + np.sqrt(np.vecdot(contributions, contributions))
    rounding: Array = (2 * EPS * magnitude)[:, None] * design.norm
    return rounding


def compute_relative_gaps(
    penalty: Penalty, W: Array, correlations: Array, chi2: Array, rounding: Array
) -> Array:
    """Return an upper bound on (objective − minimum) / objective for each row of `W`.

    The terms are arranged so that the primal and dual objectives are never subtracted.

    Parameters
    ----------
    penalty : Penalty
        One λ for each row of `W`.
    W, correlations, rounding : Array
        [k, p]: the coefficients, Aᵀr, and the rounding error of Aᵀr.
    chi2 : Array
        [k], rᵀr.
    """
    descent_direction, smooth_loss = _add_ridge(penalty, W, correlations, chi2)
    if not penalty.lam_lasso[0]:
        gaps = ((np.abs(descent_direction) + rounding) ** 2 / penalty.ridge).sum(axis=1)
        return _normalise_gaps(gaps, smooth_loss)

    # Shrink the residuals until no correlation exceeds its bound. The bound includes `rounding`,
    # which is charged to the gap through `l1_term`.
    bound = penalty.lasso + rounding
    max_ratio = (np.abs(descent_direction) / bound).max(axis=1)
    shrinkage = np.divide(1, max_ratio, out=np.ones_like(max_ratio), where=max_ratio > 1)
    magnitude = np.abs(W)
    l1_term = 2 * np.vecdot(bound, magnitude)
    gaps = (1 - shrinkage) ** 2 * smooth_loss + l1_term
    gaps -= 2 * shrinkage * np.vecdot(W, descent_direction)
    if penalty.lam_ridge[0]:  # the elastic net also has an unconstrained dual
        excess = np.maximum(np.abs(correlations) - bound, 0)
        conjugate = (excess**2 / penalty.ridge).sum(axis=1)
        unconstrained_gaps = l1_term + conjugate - np.vecdot(W, correlations + descent_direction)
        gaps = np.minimum(gaps, unconstrained_gaps)
    objective = smooth_loss + 2 * penalty.lam_lasso * (magnitude @ penalty.unit_lasso)
    return _normalise_gaps(gaps, objective)


def compute_curvature_gaps(
    design: Design, penalty: Penalty, W: Array, correlations: Array, chi2: Array
) -> Array:
    """Return the strong-convexity bound, ‖subgradient‖² / smallest eigenvalue, over the objective.

    It still holds where λ is below the rounding error of `correlations`.
    """
    if design.min_eigenvalue == 0:
        return np.full(len(W), np.inf)
    descent_direction, smooth_loss = _add_ridge(penalty, W, correlations, chi2)
    lasso = penalty.lasso
    subgradient = np.where(
        W == 0,
        np.maximum(np.abs(descent_direction) - lasso, 0),
        np.abs(descent_direction - lasso * np.sign(W)),
    )
    subgradient = (subgradient + estimate_rounding(design, W)) / design.nonzero_norm
    gaps = np.vecdot(subgradient, subgradient) / design.min_eigenvalue
    return _normalise_gaps(gaps, smooth_loss + 2 * np.vecdot(lasso, np.abs(W))) + EPS


def _add_ridge(penalty: Penalty, W: Array, correlations: Array, chi2: Array) -> tuple[Array, Array]:
    """Return −½ ∇f and f, for the smooth part f = χ² + Σ ridge w² of the objective."""
    if not penalty.lam_ridge[0]:
        return correlations, chi2
    ridge_gradient = penalty.ridge * W
    return correlations - ridge_gradient, chi2 + np.vecdot(ridge_gradient, W)


def _normalise_gaps(gaps: Array, objective: Array) -> Array:
    relative_gaps: Array = np.maximum(gaps, 0) / np.where(objective > 0, objective, 1)
    return relative_gaps
