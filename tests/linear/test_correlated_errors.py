"""Covariance matrices, systematic offsets, and values that carry their own errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from uncertainties import correlated_values, ufloat

import pmlfit
from pmlfit import InputError, average, least_squares
from tests.results.data import SIGMA, X, Y, solve_gls, split_ufloat


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("shared", ["cov", "systematic", "both"])
@pytest.mark.parametrize("intercept", [True, False])
def test_correlated_errors_match_textbook_gls(degree, shared, intercept):
    if degree == 0 and not intercept:
        return
    cov = np.outer(SIGMA, SIGMA) * 0.7 ** np.abs(X - X[:, None])
    options = {"sigma": SIGMA} if shared == "systematic" else {"cov": cov}
    systematic = 0 if shared == "cov" else 0.4
    total = options.get("cov", np.diag(SIGMA**2)) + systematic**2
    design = np.vander(X, degree + 1, increasing=True)[:, 0 if intercept else 1 :]
    values, covariance, chi2 = solve_gls(design, total)
    fit = least_squares(X, Y, degree=degree, intercept=intercept, systematic=systematic, **options)
    assert_allclose([*fit.values.values(), fit.chi2], [*values, chi2])
    assert_allclose(fit.cov, covariance)
    assert_allclose(fit.predict(X), design @ values, atol=1e-12)


@pytest.mark.parametrize(
    ("cov", "message"),
    [(np.eye(5), "shape"), (np.ones((6, 6)), "positive definite"), (np.tri(6), "symmetric")],
)
def test_invalid_covariances(cov, message):
    with pytest.raises(InputError, match=message):
        least_squares(X, Y, cov=cov)


def test_an_average_without_sigma():
    fit = average(Y, systematic=0.5)
    assert_allclose(split_ufloat(fit.parameters["mean"]), [Y.mean(), np.hypot(stats.sem(Y), 0.5)])


def test_an_average_and_a_line_use_the_whole_covariance():
    x, y = np.arange(4.0), np.array([1.0, 2.5, 2.0, 4.5])
    cov = 0.6 ** np.abs(x - x[:, None]) * np.outer(1 + x, 1 + x)
    inverse = np.linalg.inv(cov)
    mean = inverse.sum(axis=0) @ y / inverse.sum()
    actual = pmlfit.average(y, cov=cov).parameters["mean"]
    assert (actual.n, actual.s) == pytest.approx((mean, inverse.sum() ** -0.5))
    line = pmlfit.least_squares(x, y, cov=cov)
    assert line.r2 == pytest.approx(1 - line.chi2 / ((y - mean) @ inverse @ (y - mean)))


@pytest.mark.parametrize("convert", [list, tuple, np.array, pd.Series])
def test_ufloats_bring_their_errors_and_correlations(convert):
    cov = np.outer(SIGMA, SIGMA) * 0.7 ** np.abs(X - X[:, None])
    independent = [2 * ufloat(y / 2, sigma / 2) for y, sigma in zip(Y, SIGMA, strict=True)]
    for values, total in [(correlated_values(Y, cov), cov), (independent, np.diag(SIGMA**2))]:
        for degree, fit in enumerate([average(convert(values)), least_squares(X, convert(values))]):
            expected, covariance, chi2 = solve_gls(np.vander(X, degree + 1, increasing=True), total)
            assert_allclose([*fit.values.values(), fit.chi2], [*expected, chi2])
            assert_allclose(fit.cov, covariance)


def test_an_average_of_fits_keeps_their_shared_error():
    offset = ufloat(0, 0.5)
    slopes = [least_squares(X, Y * k, 0.1).parameters["slope"] + offset for k in (1, 1.02)]
    slope_error = 0.1 / np.sqrt(17.5)
    assert average(slopes).errors[0] == pytest.approx(np.hypot(slope_error / np.sqrt(2), 0.5))


def test_many_independent_ufloats_need_no_covariance_matrix():
    values = [ufloat(k % 2, 1) for k in range(6_400)]
    assert_allclose(split_ufloat(average(values).parameters["mean"]), [0.5, 1 / 80])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda values: average(values, 0.1), "Leave out sigma"),
        (lambda values: average([values[0]] * 2), "not positive definite"),
        (lambda values: average([1.0, *values]), "values with errors"),
        (lambda values: least_squares(values, Y), "values with errors"),
        (lambda values: least_squares(X, Y, values), "values with errors"),
        (lambda values: least_squares(X, Y).predict(values[0]), "values with errors"),
        (lambda values: pmlfit.ridge(X, values, 1), "values with errors"),
        (lambda values: average(Y, systematic=values[0]), "without an error"),
    ],
)
def test_an_error_is_never_dropped(call, message):
    with pytest.raises(InputError, match=message):
        call([ufloat(y, 0.1) for y in Y])
