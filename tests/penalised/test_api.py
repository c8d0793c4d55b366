"""The public penalised fits, against the KKT conditions and scikit-learn."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet, Lasso, Ridge

import pmlfit
from pmlfit import FitError, InputError
from tests.penalised.problems import (
    TIGHT_TOLERANCES,
    compute_objective,
    convert_to_fractions,
    make_ising_problem,
    make_problem,
)


@given(
    st.integers(0, 10**6),
    st.sampled_from([(5, 30), (40, 8), (40, 60), (200, 30), (60, 400)]),
    st.floats(-5, 0.2),
    st.sampled_from([0, 0.01, 30]),
    st.booleans(),
)
@pytest.mark.parametrize("method", ["exact", "descent"])
def test_kkt_conditions_hold_with_duplicate_constant_and_dependent_columns(
    method, seed, shape, log_lambda, lam_ridge, rescale
):
    X, y = make_problem(*shape, seed)
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 7.7, X[:, 4] - X[:, 5]
    X[:, 6] *= 1e6**rescale
    A = X - X.mean(axis=0)
    lam = 10**log_lambda * np.abs(A[:, :6].T @ y).max()
    fit = pmlfit.elastic_net(X, y, lam, lam_ridge, tol=1e-9, method=method)
    residual = y - fit.predict(X)
    correlations, is_active = A.T @ residual - lam_ridge * fit.coef, fit.coef != 0
    slack = 1e-3 * lam + 1e-12 * np.linalg.norm(A, axis=0) * np.linalg.norm(y)
    if method == "descent":  # the KKT residual that a gap of `tol` permits
        slack += np.sqrt(1e-9 * compute_objective(fit, X, y) * (np.sum(A**2, axis=0) + lam_ridge))
    assert np.all(np.abs(correlations) <= lam + slack)
    assert np.all(np.abs(correlations - lam * np.sign(fit.coef))[is_active] <= slack[is_active])
    assert fit.coef[0] == fit.coef[1] and fit.coef[2] == 0
    assert fit.chi2 == pytest.approx(residual @ residual, rel=1e-6, abs=1e-9)
    assert fit.gap <= 1e-9 and (fit.status == "exact") == (method == "exact")


@pytest.mark.parametrize("shape", [(40, 8), (30, 60)])
@pytest.mark.parametrize("intercept", [True, False])
def test_fits_match_scikit_learn(shape, intercept):
    X, y = make_problem(*shape)
    sigma = np.linspace(0.5, 2, len(y))
    total, options, peer_options = (
        np.sum(sigma**-2),
        {"intercept": intercept},
        {"fit_intercept": intercept},
    )
    tight_options = options | {"tol": 1e-12}
    for fit, peer in [
        (pmlfit.ridge(X, y, 3, sigma, **options), Ridge(3, **peer_options)),
        (pmlfit.ridge(X, y, 3, sigma, method="descent", **tight_options), Ridge(3, **peer_options)),
        (
            pmlfit.lasso(X, y, 3, sigma, **options),
            Lasso(3 / total, **peer_options, **TIGHT_TOLERANCES),
        ),
        (
            pmlfit.elastic_net(X, y, 3, 1, sigma, **tight_options),
            ElasticNet(4 / total, l1_ratio=0.75, **peer_options, **TIGHT_TOLERANCES),
        ),
    ]:
        peer.fit(X, y, sample_weight=sigma**-2)
        assert_allclose([fit.intercept, *fit.coef], [peer.intercept_, *peer.coef_], atol=2e-5)
        assert np.array_equal(fit.coef == 0, peer.coef_ == 0)


def test_path_accepts_unordered_zero_and_repeated_lambdas():
    X, y = make_problem()
    middle, zero, strong, repeated = pmlfit.lasso_path(X, y, [5, 0, 1e9, 5])
    assert_allclose(zero.coef_err, pmlfit.least_squares(X, y).coef_err)
    assert not strong.coef.any() and strong.intercept == pytest.approx(y.mean())
    assert_allclose(middle.coef, repeated.coef)
    assert middle.coef_err is middle.cov is middle.p_value is None


@pytest.mark.parametrize("shape", [(10, 2), (3, 5)])
def test_constant_data_give_zero_coefficients(shape):
    X, y = make_problem(*shape)
    for data in [(np.ones(shape), y), (X, np.full(len(y), 0.1))]:
        for fit in (
            pmlfit.lasso(*data, 1),
            pmlfit.ridge(*data, 1),
            pmlfit.elastic_net(*data, 0, 1),
        ):
            assert not fit.coef.any() and fit.intercept == pytest.approx(data[1].mean())


@pytest.mark.parametrize("solver", [pmlfit.ridge, pmlfit.lasso])
@pytest.mark.parametrize("n", [4, 40])
def test_standardise_applies_to_each_power(solver, n):
    X, y = make_problem(n)
    x = X[:, 0]
    powers = x[:, None] ** np.arange(1, 6)
    fit = solver(x, y, 0.5, degree=5, standardise=True)
    expected = solver(powers / powers.std(axis=0), y, 0.5)
    assert_allclose(fit.coef * powers.std(axis=0), expected.coef, atol=1e-7)
    assert_allclose(fit.predict(x), fit.intercept + powers @ fit.coef)


def test_uncertified_minimum_raises_fit_error():
    with pytest.raises(FitError, match="duality gap"):
        pmlfit.lasso(*make_problem(), 1, tol=1e-30)


@pytest.mark.parametrize(
    "options", [{"lam": -1}, {"lam": np.nan}, {"tol": 0}, {"method": "fast"}, {"device": "tpu"}]
)
def test_invalid_options_raise_input_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        pmlfit.ridge(*make_problem(), **{"lam": 1, "method": "descent"} | options)


@pytest.mark.parametrize("solver", [pmlfit.ridge, pmlfit.lasso, pmlfit.ridge_path])
def test_negative_lambda_raises_input_error(solver):
    with pytest.raises(pmlfit.InputError, match="lam"):
        solver([0, 1, 2], [1, 3, 4], -1)


def test_progress_receives_every_lambda():
    reported_lams = []

    def progress(items):
        for item in items:
            reported_lams.append(item)
            yield item

    for path in (pmlfit.lasso_path, pmlfit.ridge_path):
        path(*make_ising_problem(50), [1, 30, 5], progress=progress)
    assert reported_lams == [30, 5, 1] * 2


def test_lasso_dof_is_the_support_size():
    X, y = load_diabetes(return_X_y=True)
    assert [fit.dof for fit in pmlfit.lasso_path(X, y, [1000, 900, 400, 1])] == [1, 2, 4, 11]


@pytest.mark.parametrize("solver", [pmlfit.ridge_path, pmlfit.lasso_path])
@pytest.mark.parametrize("lams", [[1e-9], [1e-9, 1e-10]])
def test_chi2_does_not_cancel_on_very_precise_data(solver, lams):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 3))
    y = X @ [100, 200, 300] + 1e-8 * rng.normal(size=50)
    fit = solver(X, y, lams)[0]
    residual = (
        convert_to_fractions(y)
        - convert_to_fractions(X) @ convert_to_fractions(fit.coef)
        - Fraction(fit.intercept)
    ).astype(float)
    assert fit.chi2 == pytest.approx(residual @ residual, rel=1e-4, abs=0)
