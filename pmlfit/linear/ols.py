"""Weighted least squares: minimise χ² = Σ ((y − Xw − c) / σ)², with the covariance."""

import math

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import FitError
from pmlfit.linalg.dataset import CentredDataset
from pmlfit.linalg.gram import ColumnMoments
from pmlfit.linalg.iterative_refinement import refine_solution
from pmlfit.linalg.svd import factorise_dataset
from pmlfit.results.fit import Fit
from pmlfit.results.fit_data import FitData
from pmlfit.results.predictor import LinearPredictor
from pmlfit.results.stats import compute_r_squared


def fit_ols(data: CentredDataset, points: FitData | None = None) -> Fit:
    """Return the minimum-norm least-squares fit to `data`. It keeps `points`, or those rows."""
    points = points or FitData.from_arrays(data.X, data.y, data.sigma.values)
    fit = _solve_dataset(data, points)
    if data.basis.degree == 1 or fit.dof == data.p + data.basis.intercept:
        return fit
    # The norm is that of the coefficients of x itself, so solve again in those powers.
    fit = _solve_dataset(data.select_rows(np.arange(data.n), raw_powers=True), points)
    x = np.unique(data.X)
    if fit.dof != (len(x) if data.basis.intercept else np.count_nonzero(x)):
        raise FitError(
            f"The {len(x)} distinct values of x can't determine a polynomial of degree "
            f"{data.basis.degree}. Lower the degree."
        )
    return fit


def _solve_dataset(data: CentredDataset, points: FitData) -> Fit:
    moments, svd, z = factorise_dataset(data)
    factor = _prepend_constant(svd.compute_min_norm_factor(), moments, data.basis.intercept)
    beta = factor[:, 1:].dot(z)
    beta[0] += moments.mean[-1]
    tss = moments.tss
    beta, raw, chi2 = refine_solution(data, beta, tss - float(z.dot(z)), factor, tss, svd.condition)

    dof = len(z) + data.basis.intercept
    if not data.sigma.is_given:
        factor *= math.sqrt(chi2 / (data.n - dof)) if data.n > dof else math.nan
    curve = LinearPredictor(data.basis, beta, factor)
    if not svd.row_space.is_complete:
        curve.row_space = svd.row_space
        curve.mean = moments.mean[:-1]
    return Fit(
        method="least squares",
        curve=curve,
        columns=data.names,
        coef=raw[1:],
        intercept=raw.item(0),
        n=data.n,
        chi2=chi2,
        r2=compute_r_squared(chi2, tss),
        sigma_given=data.sigma.is_given,
        dof=dof,
        points=points,
    )


def _prepend_constant(slope_factor: Array, moments: ColumnMoments, intercept: bool) -> Array:
    """Extend the slopes' covariance factor by the constant, which is independent at the mean."""
    row_count, rank = slope_factor.shape
    factor = np.zeros((row_count + 1, rank + 1))
    factor[0, 0] = intercept / math.sqrt(moments.weight)
    factor[0, 1:] = -moments.mean[:-1].dot(slope_factor)
    factor[1:, 1:] = slope_factor
    return factor
