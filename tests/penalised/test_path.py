"""The exact route: FISTA, LARS and the semismooth Newton method, on working sets."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet, lars_path

import pmlfit
from ising import Chain
from ising.pairs import pair_features
from pmlfit.penalised import designs, path
from pmlfit.penalised.fista import run_fista
from pmlfit.penalised.lars import LarsSolver
from tests.penalised.problems import (
    TIGHT_TOLERANCES,
    compute_max_gap,
    compute_max_lambda,
    make_autoregressive_problem,
)


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(30, 12), (25, 60), (150, 90), (80, 900), (400, 250)]),
    st.sampled_from([0, 0.9, 0.999]),
    st.sampled_from(["gaussian", "spins", "offset"]),
    st.sampled_from([1, 4, 40]),
)
def test_every_exact_path_is_optimal(seed, shape, rho, kind, lambda_count):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.normal(size=shape) + np.sqrt(rho) * rng.normal(size=(shape[0], 1))
    y = X[:, :5].sum(axis=1) + rng.normal(size=shape[0])
    if kind == "spins":  # integers give exact ties, and equal and opposite columns
        X, y = np.sign(X) * rng.choice([-1, 1], shape[1]), y.round()
    X += 100 * (kind == "offset")
    lams = np.abs((y - y.mean()) @ X).max() * np.geomspace(1e-4, 1, lambda_count)
    assert compute_max_gap(X, y, pmlfit.lasso_path(X, y, lams)) <= 1e-6


def test_diabetes_path_matches_lars_path():
    X, y = load_diabetes(return_X_y=True)
    alphas, _, coefs = lars_path(X, y - y.mean(), method="lasso")
    fits = pmlfit.lasso_path(X, y, alphas[:-1] * len(y))
    assert_allclose([fit.coef for fit in fits], coefs.T[:-1], atol=1e-8)


def test_negligible_lambda_gives_least_squares():
    X, y = load_diabetes(return_X_y=True)
    expected = np.linalg.lstsq(X, y - y.mean())[0]
    assert_allclose(pmlfit.lasso(X, y, 1e-14).coef, expected, rtol=1e-9)


@pytest.mark.parametrize("lam_ridge", [1e-5, 0.1, 1000])
def test_elastic_net_with_far_more_non_zeros_than_rows(lam_ridge):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 6000)), rng.normal(size=30)
    fit = pmlfit.elastic_net(X, y, 1e-4 * lam_ridge, lam_ridge)
    assert np.count_nonzero(fit.coef) > 1000 and compute_max_gap(X, y, [fit]) <= 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_nearly_dependent_gaussian_basis_is_certified(seed):
    rng = np.random.default_rng(seed)
    X = np.exp(-((rng.random((80, 1)) - np.linspace(0, 1, 300)) ** 2) / 0.02)
    y = X[:, :5].sum(axis=1) + rng.normal(size=80)
    lams = np.abs((y - y.mean()) @ X).max() * np.geomspace(1e-6, 1, 4)
    assert (
        compute_max_gap(X, y, pmlfit.lasso_path(X, y, lams)) <= 1e-5
    )  # this check has rounding error


@pytest.mark.parametrize("seed", range(3))
def test_sparse_fit_does_not_form_the_full_gram_matrix(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 2500))
    y = X[:, :5].sum(axis=1) + rng.normal(size=3000)
    tracemalloc.start()
    fit = pmlfit.lasso(X, y, 500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert compute_max_gap(X, y, [fit]) <= 1e-6 and np.count_nonzero(fit.coef) == 5
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("lam_ridge", [0, 30])
@pytest.mark.parametrize(
    ("n", "p", "rho", "signal_count", "depth"),
    [(900, 50, 0.5, 8, 30), (700, 260, 0.3, 20, 20), (650, 600, 0, 300, 25), (150, 900, 0.5, 9, 9)],
)
def test_fista_reaches_the_exact_solution_without_tracing_knots(
    monkeypatch, n, p, rho, signal_count, depth, lam_ridge
):
    monkeypatch.setattr(LarsSolver, "solve", lambda *_: pytest.fail("LARS traced the path"))
    X, y = make_autoregressive_problem(n, p, rho, signal_count)
    lam = compute_max_lambda(X, y) / depth
    fit = pmlfit.elastic_net(X, y, lam, lam_ridge)
    total = lam + lam_ridge
    peer = ElasticNet(total / n, l1_ratio=lam / total, **TIGHT_TOLERANCES).fit(X, y)
    assert_allclose(fit.coef, peer.coef_, atol=1e-10)
    assert_array_equal(fit.coef == 0, peer.coef_ == 0)
    assert (fit.status, fit.iterations) == ("exact", None)
    assert fit.gap < 1e-11


@pytest.mark.parametrize(("n", "p", "rho"), [(300, 300, 0.95), (500, 400, 0.99), (90, 500, 0.9)])
@pytest.mark.parametrize("lambda_count", [1, 30])
def test_block_pivots_stay_accurate_on_correlated_columns(n, p, rho, lambda_count):
    X, y = make_autoregressive_problem(n, p, rho, signal_count=30)
    lams = compute_max_lambda(X, y) * np.geomspace(1e-3, 1, lambda_count)
    assert compute_max_gap(X, y, pmlfit.lasso_path(X, y, lams)) < 1e-9


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_float32_products_accept_any_units(scale):
    X, y = make_autoregressive_problem(450, 450, 0, signal_count=300)
    fit = pmlfit.lasso(scale * X, y, scale * compute_max_lambda(X, y) / 20)
    assert compute_max_gap(scale * X, y, [fit]) < 1e-10


def test_large_path_of_distant_lambdas_is_optimal():
    X, y = make_autoregressive_problem(1100, 1000, 0.3, signal_count=40)
    lams = compute_max_lambda(X, y) * np.array([2, 0.3, 0.25, 0.03, 0.02])
    assert compute_max_gap(X, y, pmlfit.lasso_path(X, y, lams)) < 1e-10


def test_diabetes_knots_are_those_of_efron_et_al():
    X, y = load_diabetes(return_X_y=True)
    knots = [949.4353, 889.3138, 452.8957, 316.0734, 130.1295, 88.7843, 68.9648, 19.9812]
    knots += [5.4775, 5.0882, 2.1823, 1.3104]
    for knot, variable in zip(knots, [3, 9, 4, 7, 2, 10, 5, 8, 6, 1, 7, 7], strict=True):
        above, below = pmlfit.lasso_path(X, y, [knot + 1e-4, knot - 1e-4])
        assert np.flatnonzero((above.coef == 0) != (below.coef == 0)).tolist() == [variable - 1]


def test_tall_design_above_the_copy_limit_is_reduced_to_its_gram_matrix(monkeypatch):
    monkeypatch.setattr(designs, "MAX_COPIED_CELL_COUNT", 10**6)
    X, y = make_autoregressive_problem(10_000, 200, 0.5, signal_count=10)
    X += 50  # so X cannot be read in place
    lam = compute_max_lambda(X, y) / 10
    tracemalloc.start()
    fit = pmlfit.lasso(X, y, lam)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes / 2
    assert compute_max_gap(X, y, [fit]) < 1e-10


def test_noiseless_wide_problem_at_a_tiny_lambda_keeps_a_small_working_set(monkeypatch):
    sizes = []

    def record_size(design, penalty, columns, start):
        sizes.append(len(columns))
        return run_fista(design, penalty, columns, start)

    monkeypatch.setattr(path, "run_fista", record_size)
    chain = Chain.ring(70, J2=-0.4, disorder=0.5)
    samples = chain.sample(1500)
    fit = pmlfit.lasso(pair_features(samples.spins), samples.energies, 1e-3)
    assert_allclose(fit.coef, -2 * chain.couplings[np.triu_indices(70, 1)], atol=1e-5)
    assert max(sizes) < 4 * np.count_nonzero(fit.coef)
