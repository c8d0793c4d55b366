"""Iterative refinement of a least-squares solution, by the corrected seminormal equations.

At the minimum, the residuals r are orthogonal to the columns A. So Aᵀr, computed more precisely
than the solution was, gives its correction (Björck 1987).
"""

import math

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.errors import FitError
from pmlfit.linalg.chunking import iter_row_slices
from pmlfit.linalg.dataset import CentredDataset
from pmlfit.linalg.double_double import DoubleDouble

MAX_RELATIVE_ERROR = 1e-13  # in a coefficient, and in a large fit's χ² from the Gram matrix
MAX_RESIDUAL_ERROR = 1e-11  # the relative rounding error of the residuals, and so of χ²
MIN_LARGE_CELLS = 20_000  # above this, double-double arithmetic would dominate the run time
MAX_STATISTICAL_ERROR = 1e-8  # in a large fit: the rounding error over the statistical error
MAX_BENIGN_CONDITION = 10  # below this, a large fit loses at most two digits
MAX_STEPS = 20
DOUBLE_DOUBLE_TOLERANCE = 1e-26  # the remaining error of the fitted values, over their norm
MAX_FINAL_STEP = 1e-6  # in the same unit; a larger last step means that refinement diverged
LIVE_ARRAY_COUNT = 4  # double-double temporaries for each cell, which set the chunk length


def refine_solution(
    data: CentredDataset, beta: Array, chi2: float, factor: Array, tss: float, condition: float
) -> tuple[Array, Array, float]:
    """Refine a solution in float64 and, if that isn't accurate enough, in double-double.

    Parameters
    ----------
    data : CentredDataset
    beta : ndarray
        The fit to y − y_centre in the data's basis, constant first. It may be overwritten.
    chi2, tss : float
        Its χ² from the factorisation, and the total sum of squares.
    factor : ndarray
        K, where K Kᵀ inverts the normal equations.
    condition : float
        The condition number of the scaled design.

    Returns
    -------
    beta, raw : ndarray
        The fit to y in the basis, and as the intercept and coefficients.
    chi2 : float
    """
    is_large = data.n * data.p > MIN_LARGE_CELLS
    # A line with errors is well-conditioned. More digits than its χ² needs could only be the
    # leading digits of an intercept or a slope that is 0 within its error.
    is_weighted_line = data.p == 1 and data.sigma.is_given
    tolerance = MAX_RESIDUAL_ERROR if is_weighted_line else MAX_RELATIVE_ERROR * is_large
    if EPS * condition**2 * tss >= tolerance * chi2:
        correlations, chi2 = _compute_correlations(data, beta)
        step = correlations.dot(factor)
        beta += factor.dot(step)
        chi2 = max(chi2 - float(step.dot(step)), 0.0)
    beta[0] += data.y_centre
    raw = data.basis.convert_to_raw(beta)

    rounding_error = EPS * condition * math.sqrt(tss)  # of the fitted values
    if is_large:
        scatter = math.sqrt(chi2 / data.n)
        is_accurate = (
            condition < MAX_BENIGN_CONDITION or rounding_error <= MAX_STATISTICAL_ERROR * scatter
        )
    else:
        is_accurate = rounding_error <= MAX_RESIDUAL_ERROR * math.sqrt(chi2)
        if is_accurate and not is_weighted_line:
            bounds = rounding_error * np.hypot.reduce(data.basis.convert_to_raw(factor), axis=1)
            bounds[0] += EPS * abs(data.y_centre)
            is_accurate = bool((bounds <= MAX_RELATIVE_ERROR * np.abs(raw)).all())
    return (beta, raw, chi2) if is_accurate else _refine_exactly(data, beta, factor, tss, condition)


def _refine_exactly(
    data: CentredDataset, beta: Array, factor: Array, tss: float, condition: float
) -> tuple[Array, Array, float]:
    exact = DoubleDouble(beta)
    previous_size = math.inf
    contraction = min(EPS * condition**2, 1)  # the relative error of a step
    for _ in range(MAX_STEPS):
        correlations, chi2 = _compute_exact_correlations(data, exact)
        step = correlations @ factor
        exact = (exact + DoubleDouble(factor @ step)).normalise()
        size = float(np.linalg.norm(step))
        has_converged = size * contraction <= DOUBLE_DOUBLE_TOLERANCE * math.sqrt(tss)
        if has_converged or size > previous_size / 2:
            break
        previous_size = size
    if np.linalg.norm(step[1:]) > MAX_FINAL_STEP * math.sqrt(tss):
        raise FitError(
            f"Iterative refinement did not converge: the columns are nearly dependent, with a "
            f"condition number of {condition:.0e}. Remove one of them, or lower the degree."
        )
    return exact.high, data.basis.convert_to_raw_exactly(exact), max(chi2 - size**2, 0.0)


def _compute_correlations(data: CentredDataset, beta: Array) -> tuple[Array, float]:
    """Return Aᵀr and rᵀr, for the weighted residuals r."""

    def compute_products(block: Array) -> Array:
        residuals = block[:, -1] - block[:, :-1] @ beta
        products: Array = residuals.dot(block)
        products[-1] = residuals.dot(residuals)
        return products

    total = data.sum_blocks(compute_products)
    return total[:-1], total.item(-1)


def _compute_exact_correlations(data: CentredDataset, beta: DoubleDouble) -> tuple[Array, float]:
    """Return Aᵀr and rᵀr in double-double arithmetic, for a `beta` that includes y_centre."""
    constant = DoubleDouble(np.zeros(1))
    slopes = DoubleDouble(np.zeros(data.p))
    chi2 = 0.0
    for rows in iter_row_slices(data.n, LIVE_ARRAY_COUNT * data.p):
        A = data.basis.transform_exactly(data.X[rows])
        y = DoubleDouble(data.y[rows].astype(np.float64))
        residuals = (y - beta[0] - (A * beta[1:, None]).sum(0)).normalise()
        weighted = residuals * DoubleDouble(data.sigma.get_weights(rows))
        constant += weighted.sum(0)
        slopes += (A * weighted).sum(1)
        chi2 += float(residuals.high @ weighted.high)
    return np.append(constant.normalise().high, slopes.normalise().high), chi2
