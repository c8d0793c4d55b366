"""Ridge in closed form, against scikit-learn and rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import pmlfit
from tests.penalised.problems import convert_to_fractions, make_problem, solve_exactly


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_design_of_several_chunks_matches_scikit_learn(intercept):
    X, y = make_problem(200, 900)
    X[:, 850] = X[:, 0]
    sigma = np.linspace(0.5, 2, len(y))
    peer = Ridge(30, fit_intercept=intercept).fit(X, y, sample_weight=sigma**-2)
    for method in ("exact", "descent"):
        fit = pmlfit.ridge(X, y, 30, sigma, method=method, intercept=intercept, tol=1e-12)
        assert_allclose([fit.intercept, *fit.coef], [peer.intercept_, *peer.coef_], atol=1e-6)


@pytest.mark.parametrize("shape", [(40, 3), (40, 8), (5, 9)])
@pytest.mark.parametrize("scale_range", [1e3, 1e9])
def test_ridge_is_accurate_for_disparate_column_scales(shape, scale_range):
    X, y = make_problem(*shape)
    X *= np.random.default_rng(0).permutation(np.geomspace(1 / scale_range, scale_range, shape[1]))
    for lam in (10 / scale_range**2, 1, 100 * scale_range**2):
        A = convert_to_fractions(X)
        hessian = A.T @ A + np.diag([Fraction(lam)] * shape[1])
        expected = solve_exactly(hessian, convert_to_fractions(y) @ A)
        w = pmlfit.ridge(X, y, lam, intercept=False).coef
        assert_allclose(w, expected.astype(float), rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("has_duplicate_row", [False, True])
def test_wide_closed_forms_satisfy_the_normal_equations(intercept, has_duplicate_row):
    X, y = make_problem(60, 200)
    X, sigma = X - 3, np.linspace(0.5, 2, 60)
    X[0], X[:, 7] = X[int(has_duplicate_row)], 0
    centre = intercept * np.average(X, axis=0, weights=sigma**-2)
    A, units = (X - centre) / sigma[:, None], np.ones(200)
    ols_fit = pmlfit.least_squares(X, y, sigma, intercept=intercept)
    assert_allclose(ols_fit.coef, np.linalg.pinv(A, 1e-10) @ (y / sigma), atol=1e-11)
    assert np.isnan(ols_fit.coef_err).all() and np.isfinite(ols_fit.predict_err(X)).all()
    for standardise in (False, True):
        w = pmlfit.ridge(X, y, 3, sigma, intercept=intercept, standardise=standardise).coef
        if standardise:
            units = np.sum(A**2, axis=0) / np.sum(sigma**-2)
        assert_allclose(A.T @ (y / sigma - A @ w), 3 * units * w, atol=1e-10)


def test_effective_degrees_of_freedom_are_the_trace_of_the_hat_matrix():
    X, y = make_problem()
    hat = [pmlfit.ridge(X, unit, 20).predict(X) for unit in np.eye(len(y))]
    assert pmlfit.ridge(X, y, 20).dof == pytest.approx(np.trace(hat))


def test_ridge_path_of_one_column():
    fits = pmlfit.ridge_path([-1, 0, 1], [-2, 0, 2], [2, 6])
    assert_allclose([fit.coef[0] for fit in fits], [1, 0.5])


def test_singular_normal_equations_give_the_minimum_norm_solution():
    x = np.array([-1.0, 1, -1, 1])
    assert_allclose(pmlfit.ridge(np.column_stack([x, x]), 2 * x, 1e-30).coef, [1, 1])
