"""The public unpenalised linear fits: `least_squares` and `average`."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from pmlfit.errors import InputError
from pmlfit.linalg.basis import CentredBasis
from pmlfit.linalg.dataset import MAX_DEGREE, build_dataset
from pmlfit.linear import ols, york
from pmlfit.linear.york import YorkProfile
from pmlfit.results.fit import Fit
from pmlfit.results.fit_data import FitData
from pmlfit.results.predictor import LinearPredictor
from pmlfit.results.stats import compute_r_squared
from pmlfit.validation import arrays, dataframes, scalars
from pmlfit.validation.arrays import TableLike
from pmlfit.validation.uncertainties import (
    WhiteningTransform,
    build_whitening_transform,
    check_sigma,
    split_uncertain_values,
)


def least_squares(
    X: TableLike,
    y: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    sigma_x: ArrayLike | None = None,
    degree: int = 1,
    intercept: bool = True,
    cov: ArrayLike | None = None,
    systematic: float = 0,
) -> Fit:
    """Fit `y` to a line, a polynomial, or a linear combination of several columns.

    Parameters
    ----------
    X : array_like, DataFrame or dict of shape (n,) or (n, p)
    y : array_like of shape (n,)
        Values of the `uncertainties` package bring their own errors and correlations.
    sigma : float or array_like, optional
        The error on y. Without it, the errors of the fit come from the scatter.
    sigma_x : float or array_like, optional
        The error on x, for a straight line, which is then fitted by York's method.
    degree : int, default 1
        The degree of a polynomial in one column. Degree 0 is the weighted mean.
    intercept : bool, default True
    cov : array_like of shape (n, n), optional
        The covariance matrix of y, in place of `sigma`.
    systematic : float, default 0
        The error of an offset that all the y share.

    Returns
    -------
    Fit
        If several solutions fit equally well, the one with the smallest ‖w‖.
    """
    dataframes.require_same_rows(X=X, y=y, sigma=sigma, sigma_x=sigma_x)
    y_name = (dataframes.get_column_names(y) or (None,))[0]
    y, sigma, cov = split_uncertain_values(y, sigma, cov)
    degree = scalars.check_int(degree, "degree", 0, MAX_DEGREE)
    systematic = scalars.check_float(systematic, "systematic", 0)
    whiten = None
    if cov is not None or (systematic > 0 and not intercept):
        n = len(arrays.check_vector(y, "y"))
        sigma, whiten = build_whitening_transform(n, sigma, cov, 0 if intercept else systematic)
    if sigma_x is not None and (whiten or degree == 0):
        raise InputError("Errors on x need a straight line, and independent errors on y.")
    if degree == 0 and not intercept:
        raise InputError("Degree 0 without an intercept leaves nothing to fit. Keep the intercept.")

    if degree == 0:
        X = arrays.check_matrix(X)
        y = arrays.check_vector(y, "y", len(X))
        sigma = None if sigma is None else check_sigma(sigma, "sigma", len(y))
        points = FitData.from_arrays(X, y, sigma, None, y_name)
        fit = _fit_constant(points)
    else:
        data = build_dataset(X, y, sigma, degree, intercept)
        if sigma_x is not None:
            sigma_x = check_sigma(sigma_x, "sigma_x", data.n, zero=True)
        points = FitData.from_arrays(data.X, data.y, data.sigma.values, sigma_x, y_name)
        fit = ols.fit_ols(data, points) if sigma_x is None else york.fit_line(data, points)
    if whiten:
        fit = _apply_correlations(fit, points, whiten)
    if systematic > 0:
        remark = f"The errors include an offset of ± {systematic:g} that all the points share."
        fit = replace(_add_offset_error(fit, systematic) if intercept else fit, remarks=(remark,))
    return fit


def average(
    y: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    systematic: float = 0,
    cov: ArrayLike | None = None,
) -> Fit:
    """Compute the weighted mean of `y`.

    Parameters
    ----------
    y : array_like of shape (n,)
        Numbers, or values of the `uncertainties` package such as `Fit.parameters`, whose errors and
        correlations are used.
    sigma, systematic, cov
        As for `least_squares`.

    Returns
    -------
    Fit
        Its one parameter is ``mean``, and its χ² tests whether the measurements agree.
    """
    dataframes.require_same_rows(y=y, sigma=sigma)
    y, sigma, cov = split_uncertain_values(y, sigma, cov)
    row_numbers = np.arange(1, len(arrays.check_vector(y, "y")) + 1)
    return least_squares(row_numbers, y, sigma, degree=0, cov=cov, systematic=systematic)


def _fit_constant(points: FitData) -> Fit:
    n = len(points.y)
    sigma = np.ones(n) if points.sigma is None else points.sigma
    # Measuring from the most precise row, in units of its σ, avoids cancellation and overflow.
    reference = sigma.argmin()
    weights = (sigma[reference] / sigma) ** 2
    offsets = points.y - np.float64(points.y[reference])
    shift = np.average(offsets, weights=weights)
    mean = float(points.y[reference] + shift)
    chi2 = float(np.sum(((offsets - shift) / sigma) ** 2))
    error = sigma[reference] / math.sqrt(weights.sum())
    if points.sigma is None:
        error *= math.sqrt(chi2 / (n - 1)) if n > 1 else math.nan
    return Fit(
        method="constant",
        curve=LinearPredictor(CentredBasis(np.empty(0)), np.array([mean]), np.array([[error]])),
        columns=None,
        coef=np.empty(0),
        intercept=mean,
        n=n,
        chi2=chi2,
        r2=math.nan,
        sigma_given=points.sigma is not None,
        dof=1,
        points=points,
    )


def _add_offset_error(fit: Fit, systematic: float) -> Fit:
    """Add a shared offset, which the intercept absorbs, as a last column of the factor."""
    column = np.zeros((len(fit.curve.covariance_factor), 1))
    column[0] = systematic
    factor = np.hstack([fit.curve.covariance_factor, column])
    profile = fit.profile
    if isinstance(profile, YorkProfile):
        profile = replace(profile, systematic=systematic)
    return replace(fit, curve=replace(fit.curve, covariance_factor=factor), profile=profile)


def _apply_correlations(fit: Fit, points: FitData, whiten: WhiteningTransform) -> Fit:
    """Correct a fit with independent errors to generalised least squares.

    The curves that the columns of its covariance factor describe are orthonormal, so fitting them
    to its residuals is well-conditioned for any X.
    """
    assert points.sigma is not None and fit.pulls is not None
    curve = fit.curve
    factor = curve.covariance_factor[:, curve.covariance_factor.any(axis=0)]
    design = factor[0] + curve.basis.transform(points.X[:, : curve.column_count]) @ factor[1:]
    whitened = whiten(np.vstack([design.T / points.sigma, fit.pulls]))
    pulls = whitened[-1]
    Q, R = np.linalg.qr(whitened[:-1].T)
    factor = factor @ np.linalg.inv(R)
    step = factor @ (pulls @ Q)
    raw = np.append(fit.intercept, fit.coef) + curve.basis.convert_to_raw(step)
    chi2 = float(np.sum((pulls - Q @ (pulls @ Q)) ** 2))

    ones, y = whiten(np.array([np.ones(fit.n), points.y]) / points.sigma)
    if curve.has_intercept:
        y = y - ones * (ones @ y) / (ones @ ones)
    if factor.size == 0:  # the rank is 0
        factor = curve.covariance_factor
    return replace(
        fit,
        curve=replace(curve, beta=curve.beta + step, covariance_factor=factor),
        coef=raw[1:],
        intercept=float(raw[0]),
        chi2=chi2,
        r2=compute_r_squared(chi2, float(y @ y)) if curve.column_count > 0 else math.nan,
    )
