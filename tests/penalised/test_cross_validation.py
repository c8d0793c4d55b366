"""Cross-validation and its default grid, against explicit refits and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pmlfit
from pmlfit import InputError
from tests.penalised.problems import TIGHT_TOLERANCES, make_problem


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_k_fold_standardises_within_each_training_set(penalty):
    (X, y), lams = make_problem(), [0.1, 3, 30]
    result = pmlfit.cross_validate(X, y, lams, penalty=penalty, folds=4, seed=7, standardise=True)
    split = PredefinedSplit(np.random.default_rng(7).permutation(40) % 4)
    for lam, error, se in zip(lams, result.error, result.error_se, strict=True):
        peer = Ridge(lam) if penalty == "ridge" else Lasso(lam / 30, **TIGHT_TOLERANCES)
        pipeline = make_pipeline(StandardScaler(), peer)
        scores = -cross_val_score(pipeline, X, y, cv=split, scoring="neg_mean_squared_error")
        assert_allclose([error, se], [scores.mean(), scores.std(ddof=1) / 2], rtol=1e-5)
    assert result.best_lam == lams[result.error.argmin()] <= result.one_se_lam
    assert result.fit.lam_ridge + result.fit.lam_lasso == result.best_lam


@pytest.mark.parametrize("shape", [(25, 4), (12, 30), (55, 120)])
def test_leave_one_out_equals_refitting(shape):
    (X, y), sigma, lams = make_problem(*shape), np.linspace(1, 2, shape[0]), [1e-9, 1, 50]
    errors = []
    for row in np.eye(len(y), dtype=bool):
        fits = pmlfit.ridge_path(X[~row], y[~row], lams, sigma[~row])
        errors.append([((y - fit.predict(X)) / sigma)[row][0] ** 2 for fit in fits])
    result = pmlfit.cross_validate(X, y, lams, sigma, penalty="ridge", folds="loo")
    assert_allclose(result.error, np.mean(errors, axis=0), rtol=1e-8)
    unweighted = pmlfit.cross_validate(X, y, penalty="ridge", folds="loo")
    assert unweighted.best_lam == pytest.approx(RidgeCV(unweighted.lams).fit(X, y).alpha_)


def test_one_se_lam_is_the_largest_within_one_standard_error():
    (X, y), lams = make_problem(), np.geomspace(100, 0.1, 25)
    split = PredefinedSplit(np.random.default_rng(0).permutation(40) % 5)
    scoring = {"cv": split, "scoring": "neg_mean_squared_error"}
    errors = np.array([-cross_val_score(Ridge(lam), X, y, **scoring) for lam in lams])
    best = errors.mean(axis=1).argmin()
    is_within_one_se = errors.mean(axis=1) <= errors[best].mean() + errors[best].std(
        ddof=1
    ) / np.sqrt(5)
    result = pmlfit.cross_validate(X, y, lams, penalty="ridge")
    assert result.one_se_lam == lams[is_within_one_se].max() > result.best_lam == lams[best]


@pytest.mark.parametrize("standardise", [False, True])
def test_grid_starts_at_max_lambda(standardise):
    X, y = make_problem()
    X *= np.geomspace(0.01, 0.5, 8)
    lam_max = np.max(np.abs((y - y.mean()) @ X) / X.std(axis=0) ** standardise)
    assert pmlfit.cross_validate(X, y, standardise=standardise).lams[0] == pytest.approx(lam_max)
    assert np.count_nonzero(pmlfit.lasso(X, y, 0.99 * lam_max, standardise=standardise).coef) == 1


def test_grid_reaches_a_column_in_small_units():
    X, y = make_problem(200, 3)
    X *= [1e-6, 1, 1]
    assert pmlfit.cross_validate(X, y).fit.coef[0] == pytest.approx(1e6, rel=0.2)


@pytest.mark.parametrize(("penalty", "folds"), [("lasso", 5), ("ridge", 5), ("ridge", "loo")])
@pytest.mark.parametrize("noise", [1e-3, 1e-6])
def test_grid_reaches_a_small_coefficient(penalty, folds, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = X @ [1000, 0.05] + noise * rng.normal(size=200)
    result = pmlfit.cross_validate(X, y, penalty=penalty, folds=folds)
    assert_allclose(result.fit.coef, [1000, 0.05], atol=noise / 2, rtol=0)
    assert result.error.min() < 1.3 * noise**2


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_grid_extends_past_an_error_plateau(penalty):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
    X = np.column_stack([a, a + 1e-5 * b])  # only their difference contains b
    result = pmlfit.cross_validate(X, 10 * a + b + 0.01 * noise, penalty=penalty)
    assert result.error.min() < 1.3e-4


@pytest.mark.parametrize("sigma", [1e-6, 1e6])
def test_grid_extends_past_a_plateau_for_any_sigma(sigma):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
    X = 1e4 * np.column_stack([a, a + 1e-5 * b])
    options = {"sigma": sigma, "penalty": "ridge", "standardise": True}
    result = pmlfit.cross_validate(X, 10 * a + b + 0.01 * noise, **options)
    assert result.error.min() * sigma**2 < 1.3e-4
    assert_allclose(np.diff(np.log(result.lams), 2), 0, atol=1e-9)


def test_grid_extends_for_a_wide_design():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 100))
    y = 1000 * X[:, 0] + 0.05 * X[:, 1] + 0.001 * rng.normal(size=60)
    assert pmlfit.cross_validate(X, y).fit.coef[1] == pytest.approx(0.05, abs=1e-3)


def test_grid_stops_at_rounding_error_for_noiseless_data():
    X = np.random.default_rng(0).normal(size=(40, 80))
    fit = pmlfit.cross_validate(X, 2 * X[:, 0] - X[:, 1]).fit
    assert_allclose(fit.coef[:3], [2, -1, 0], atol=1e-5)


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
@pytest.mark.parametrize(("start", "standardise"), [(0, False), (0, True), (2000, False)])
def test_polynomial_is_cross_validated(penalty, start, standardise):
    x = np.linspace(0, 10, 100)
    y = np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=100)
    options = {"penalty": penalty, "degree": 8, "standardise": standardise}
    fit = pmlfit.cross_validate(start + x, y, **options).fit
    assert np.std(fit.predict(start + x) - np.sin(x)) < 0.05


def test_plot_shows_the_path_and_the_minimum():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 20))
    result = pmlfit.cross_validate(X, 2 * X[:, 0] + rng.normal(size=60))
    ax = result.plot()
    low, high = ax.get_ylim()
    assert low < result.error.min() < high < result.error.max()
    assert len(ax.figure.axes[0].lines) == 21


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardise", [True, False])
def test_pooled_gram_matrices_equal_refitting(intercept, standardise):
    X, y = make_problem(103, 6)
    X[:, 1] += 1e3 if intercept else 0
    X[:, 2] = 0.1
    X[7, 2] = 3  # so this column is constant in one training set
    X[:, 3] = X[:, 0]
    sigma = np.linspace(0.5, 2, len(y))
    lams = [3, 100, 0.1]
    options = {"intercept": intercept, "standardise": standardise}
    fold_indices = np.random.default_rng(0).permutation(len(y)) % 5
    expected = np.zeros(len(lams))
    for fold in range(5):
        is_test = fold_indices == fold
        fits = pmlfit.lasso_path(X[~is_test], y[~is_test], lams, sigma[~is_test], **options)
        expected += [np.sum(((y - fit.predict(X)) / sigma)[is_test] ** 2) for fit in fits]
    result = pmlfit.cross_validate(X, y, lams, sigma, **options)
    assert_allclose(result.error, expected / len(y), rtol=1e-9)
    fits = pmlfit.lasso_path(X, y, lams, sigma, **options)
    assert_allclose(result.path, [fit.coef for fit in fits], atol=1e-9)
    assert_allclose(result.fit.predict(X), fits[expected.argmin()].predict(X), atol=1e-9)


@pytest.mark.parametrize("noise", [1e-2, 1e-5, 1e-8])
def test_held_out_error_keeps_its_digits_at_low_noise(noise):
    X, _ = make_problem(100, 4)
    y = X @ [1, -2, 3, 4] + noise * np.random.default_rng(1).normal(size=100)
    split = PredefinedSplit(np.random.default_rng(0).permutation(100) % 5)
    scores = cross_val_score(LinearRegression(), X, y, cv=split, scoring="neg_mean_squared_error")
    result = pmlfit.cross_validate(X, y, [1e-6 * noise])  # a negligible penalty
    assert_allclose(result.error, -scores.mean(), rtol=1e-5)


@pytest.mark.parametrize(("penalty", "folds"), [("lasso", 5), ("ridge", 5), ("ridge", "loo")])
@pytest.mark.parametrize("shape", [(60, 8), (20, 45)])
@pytest.mark.parametrize(
    ("x_scale", "y_scale", "sigma"), [(1e-15, 1, None), (1e9, 1e-12, None), (1, 1e12, 1e4)]
)
def test_grid_follows_the_scale_of_the_data(penalty, folds, shape, x_scale, y_scale, sigma):
    X, y = make_problem(*shape)
    options = {"penalty": penalty, "folds": folds}
    expected = pmlfit.cross_validate(X, y, **options)
    result = pmlfit.cross_validate(x_scale * X, y_scale * y, sigma=sigma, **options)
    lam_scale = x_scale * (y_scale if penalty == "lasso" else x_scale) / (sigma or 1) ** 2
    assert_allclose(result.lams, lam_scale * expected.lams, rtol=1e-9)
    assert_allclose(result.best_lam, lam_scale * expected.best_lam, rtol=1e-9)
    assert_allclose(result.fit.coef * x_scale / y_scale, expected.fit.coef, atol=1e-8)


def test_leave_one_out_names_a_row_of_leverage_one():
    X, y = make_problem(12, 2)
    X[:, 1] = np.arange(12) == 5
    with pytest.raises(InputError, match=r"row 5 .* has leverage 1"):
        pmlfit.cross_validate(X, y, [0, 1], penalty="ridge", folds="loo")


@pytest.mark.parametrize("options", [{}, {"penalty": "ridge", "standardise": True}])
def test_leave_one_out_needs_unstandardised_ridge(options):
    with pytest.raises(InputError, match="folds=5"):
        pmlfit.cross_validate(*make_problem(), folds="loo", **options)


def test_two_rows_are_too_few():
    with pytest.raises(InputError, match="at least 3 rows"):
        pmlfit.cross_validate([0, 1], [1, 3])
