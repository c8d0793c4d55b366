"""Penalised polynomials whose powers of x are too nearly collinear for float64.

Least squares can change to a well-conditioned basis, but a penalty acts on the coefficients of
the powers of x. So the data are reduced to a small matrix in the well-conditioned basis, and only
that matrix is converted to powers of x, in `decimal` arithmetic.
"""

import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from typing import Any

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.errors import FitError, Option
from pmlfit.linalg.dataset import CentredDataset
from pmlfit.linalg.svd import factorise_dataset
from pmlfit.penalised.duality_gap import Penalty, compute_relative_gaps
from pmlfit.penalised.lars import SweepTableau, trace_path
from pmlfit.penalised.path import Solution

convert_to_decimals: Callable[[Any], Array] = np.frompyfunc(Decimal, 1, 1)

# The largest change in the fitted values from rounding the powers, relative to the spread of y.
MAX_ROUNDING_ERROR = 1e-9
MAX_GAP = 1e-9  # far above the working precision, so only a failed solve exceeds it
BASE_DIGIT_COUNT = 60
# AᵀA doubles the digits that cancel, and half of the precision is reserved to detect zero pivots.
DIGITS_PER_CANCELLED_DIGIT = 4


def needs_multiprecision(powers: CentredDataset) -> bool:
    """Return True if rounding the raw `powers` of x to float64 could change a fit to them."""
    moments, svd, _ = factorise_dataset(powers)
    if not svd.row_space.is_complete:
        return True
    spread = moments.spread[:-1]
    cancellation = np.max(np.hypot(powers.basis.centre, spread) / spread)
    return bool(EPS * cancellation * svd.condition > MAX_ROUNDING_ERROR)


class MultiprecisionPolynomial:
    """χ² = min_chi2 + ‖z − M w‖², for the coefficients w of x, x², ... in the penalty's units."""

    def __init__(self, data: CentredDataset, standardise: bool) -> None:
        self.data = data
        self.moments, svd, self.z = factorise_dataset(data)
        self.covariance_factor = svd.covariance_factor
        basis = data.basis
        R = (svd.row_space.V * svd.s * svd.row_space.scale[:, None]).T
        offset_digits = math.log10(2 + abs(basis.origin) / basis.unit)
        cancelled_digits = data.p * (1 + offset_digits + abs(math.log10(basis.unit)))
        self.precision = BASE_DIGIT_COUNT + math.ceil(DIGITS_PER_CANCELLED_DIGIT * cancelled_digits)
        with localcontext(prec=self.precision):
            # xᵏ = unitᵏ (t + shift)ᵏ, and without an intercept (x / unit) unitᵏ (t + shift)ᵏ⁻¹.
            unit = Decimal(basis.unit)
            shift = Decimal(basis.origin) / unit
            first_row = 1 if basis.intercept else 0
            expansions = np.zeros((data.p + 1, data.p), object)
            binomial_terms = convert_to_decimals(np.eye(data.p + 1)[0])
            for k in range(data.p):
                if k or basis.intercept:
                    binomial_terms = binomial_terms * shift + np.roll(binomial_terms, 1)
                expansions[:, k] = binomial_terms * unit ** (k + 1)
            self.constant_terms = expansions[0] * first_row
            self.to_basis = expansions[first_row : first_row + data.p]
            M = convert_to_decimals(R) @ self.to_basis
            spread = np.sqrt((M * M).sum(axis=0) / Decimal(self.moments.weight))
            self.units = np.where((spread > 0) & standardise, spread, convert_to_decimals(1))
            self.M = M / self.units
            self.gram = self.M.T @ self.M

    def solve(self, lams: Array) -> tuple[list[Solution], Array, Array]:
        """Solve at each of the decreasing rows (λ_lasso, λ_ridge) of `lams`.

        Returns
        -------
        solutions : list of Solution
            In the basis of `data`.
        intercepts, coef : Array
            [k] and [k, p], for the powers of x.
        """
        with localcontext(prec=self.precision):
            decimal_lams = convert_to_decimals(lams)
            if lams[0, 0]:
                W, gaps = self._solve_lasso(decimal_lams)
                dofs = [None if lams[0, 1] else float(np.count_nonzero(w)) for w in W]
            else:
                operators = [self._compute_ridge_operator(lam) for lam in decimal_lams[:, 1]]
                W = np.array([operator @ convert_to_decimals(self.z) for operator in operators])
                gaps = [None] * len(W)
                dofs = [float((self.M.T * operator).sum()) for operator in operators]
            coef = W / self.units
            slopes = coef @ self.to_basis.T
            mean = convert_to_decimals(self.moments.mean)
            constants = Decimal(self.data.y_centre) + mean[-1] - slopes @ mean[:-1]
            intercepts = constants - coef @ self.constant_terms
        rows = zip(slopes.astype(float), gaps, dofs, strict=True)
        solutions = [Solution(w, math.nan, gap, dof) for w, gap, dof in rows]
        return solutions, intercepts.astype(float), coef.astype(float)

    def compute_penalty_effects(self, U: Array, lams: Array) -> tuple[Array, Array]:
        """As `RidgeSVD.compute_penalty_effects`."""
        with localcontext(prec=self.precision):
            identity = np.eye(len(self.z), dtype=object)
            operators = map(self._compute_ridge_operator, convert_to_decimals(lams))
            removed_fractions = np.array([identity - self.M @ operator for operator in operators])
        removed = U @ removed_fractions.astype(float)
        return (removed @ self.z).T, np.vecdot(removed, U).T

    def _build_tableau(self, lam_ridge: Decimal) -> tuple[SweepTableau, Array]:
        """Return the tableau of MᵀM + `lam_ridge`, and the scale that gives it a unit diagonal."""
        gram = self.gram + np.eye(self.data.p, dtype=object) * lam_ridge
        length = np.sqrt(convert_to_decimals(gram.diagonal()))
        scale = 1 / np.where(length > 0, length, convert_to_decimals(1))
        correlations = convert_to_decimals(self.z) @ self.M * scale
        min_pivot = Decimal(10) ** (-self.precision // 2)
        return SweepTableau(gram * scale * scale[:, None], correlations, scale, min_pivot), scale

    def _compute_ridge_operator(self, lam: Decimal) -> Array:
        """Return (MᵀM + λ)⁻¹ Mᵀ."""
        tableau, scale = self._build_tableau(lam)
        for j in range(self.data.p):
            tableau.sweep(j)
        operator: Array = (tableau.compute_inverse() * scale * scale[:, None]) @ self.M.T
        return operator

    def _solve_lasso(self, lams: Array) -> tuple[Array, list[float | None]]:
        tableau, scale = self._build_tableau(lams[0, 1])
        W = trace_path(tableau, lams[:, 0].tolist()) * scale
        residuals = convert_to_decimals(self.z) - W @ self.M.T
        min_chi2 = Decimal(max(self.moments.tss - float(self.z @ self.z), 0))
        chi2 = min_chi2 + (residuals * residuals).sum(axis=1)
        ones = np.ones(self.data.p, object)
        penalty = Penalty(lams[:, 0], lams[:, 1], ones, ones)
        gaps = compute_relative_gaps(penalty, W, residuals @ self.M, chi2, rounding=0 * W)
        if gaps.max() > MAX_GAP:
            raise FitError(
                f"No certified minimum for a polynomial of degree {self.data.basis.degree}: the "
                f"relative duality gap is {gaps.max():.1e}. Lower ",
                Option("degree"),
                ".",
            )
        return W, gaps.astype(float).tolist()
