"""Penalised polynomials in ill-conditioned powers, against rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pmlfit
from tests.penalised.problems import convert_to_fractions, solve_exactly

T = np.linspace(0, 1, 25)


def build_exact_powers(x, y, degree, intercept=True):
    A, b = (
        convert_to_fractions(x)[:, None] ** np.arange(1, degree + 1).astype(object),
        convert_to_fractions(y),
    )
    return (A - A.sum(axis=0) / len(b), b - b.sum() / len(b)) if intercept else (A, b)


def test_ridge_cubic_in_timestamps():
    fit = pmlfit.ridge(1.7e9 + 60 * T, np.sin(5 * T), 1e-6, degree=3)
    assert fit.chi2 == pytest.approx(1.545, abs=1e-3)


@given(
    st.sampled_from([0, 3, 2000, 1.7e9]),
    st.integers(2, 7),
    st.floats(-30, 10),
    st.booleans(),
    st.sampled_from([4, 25]),
)
def test_ridge_polynomials_match_exact_arithmetic(offset, degree, log_lambda, intercept, n):
    x, y, lam = offset + 60 * T[-n:], np.sin(5 * T[-n:]), 10**log_lambda
    A, b = build_exact_powers(x, y, degree, intercept)
    w = solve_exactly(A.T @ A + np.diag([Fraction(lam)] * degree), b @ A)
    residual = (b - A @ w).astype(float)
    fit = pmlfit.ridge(x, y, lam, degree=degree, intercept=intercept)
    assert_allclose(y - fit.predict(x), residual, atol=1e-8)
    assert fit.chi2 == pytest.approx(residual @ residual, abs=1e-8)
    assert_allclose(fit.coef, w.astype(float), rtol=1e-5, atol=1e-8 * float(np.abs(w).max()))


@given(st.sampled_from([0, 3, 2000, 1.7e9]), st.integers(2, 9), st.floats(-12, 2), st.booleans())
def test_lasso_polynomials_are_optimal_in_exact_arithmetic(offset, degree, log_lambda, standardise):
    x, y = offset + 60 * T, np.sin(5 * T) + 0.1 * np.cos(90 * T)
    fit = pmlfit.lasso(x, y, 10**log_lambda, degree=degree, standardise=standardise)
    A, b = build_exact_powers(x, y, degree)
    lam = convert_to_fractions(
        10**log_lambda * (np.sqrt((A**2).mean(axis=0).astype(float)) ** standardise)
    )
    is_active, signs = fit.coef != 0, convert_to_fractions(np.sign(fit.coef))
    w = solve_exactly(A[:, is_active].T @ A[:, is_active], (b @ A - lam * signs)[is_active])
    residual = b - A[:, is_active] @ w
    assert np.all(w * signs[is_active] > 0) and np.all(
        np.abs(residual @ A) <= lam * Fraction(1.001)
    )
    assert_allclose(y - fit.predict(x), residual.astype(float), atol=1e-4)


def test_leave_one_out_of_a_polynomial_in_timestamps():
    x, y, lams = 1.7e9 + 60 * T[::3], np.sin(5 * T[::3]), [1e-40, 1e-6, 1e30]
    errors = np.zeros(3)
    for row in np.eye(len(y), dtype=bool):
        fits = pmlfit.ridge_path(x[~row], y[~row], lams, degree=3)
        errors += [(y[row] - fit.predict(x[row]))[0] ** 2 / len(y) for fit in fits]
    result = pmlfit.cross_validate(x, y, lams, penalty="ridge", folds="loo", degree=3)
    assert_allclose(result.error, errors, rtol=1e-7)


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1e6])
def test_polynomials_in_any_units_of_x(scale):
    x, y, lam = scale * (1e7 + 60 * T), np.sin(5 * T), 1e-70
    A, b = build_exact_powers(x, y, 2)
    residual = b - A @ solve_exactly(A.T @ A + np.diag([Fraction(lam)] * 2), b @ A)
    fit = pmlfit.ridge(x, y, lam, degree=2)
    assert_allclose(y - fit.predict(x), residual.astype(float), atol=1e-8)
