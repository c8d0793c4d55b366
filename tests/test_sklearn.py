import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from pmlfit_sklearn import (
    FISHER_EXPECTED_FAILURES,
    ElasticNet,
    FisherClassifier,
    Lasso,
    LeastSquares,
    Ridge,
)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator_class", [LeastSquares, Ridge, Lasso, ElasticNet, FisherClassifier]
)
def test_check_estimator_passes(estimator_class):
    expected = FISHER_EXPECTED_FAILURES if estimator_class is FisherClassifier else {}
    results = check_estimator(estimator_class(), expected_failed_checks=expected, on_fail=None)
    failed = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }
    assert failed == {} and len(results) > 40
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(
        expected
    )


def test_regressors_match_scikit_learn():
    X, y = load_diabetes(return_X_y=True)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    total, tolerances = weights.sum(), {"tol": 1e-12, "max_iter": 10**5}
    for estimator, reference in [
        (LeastSquares(), linear_model.LinearRegression()),
        (Ridge(2, intercept=False), linear_model.Ridge(2, fit_intercept=False)),
        (Lasso(50), linear_model.Lasso(50 / total, **tolerances)),
        (ElasticNet(30, 10), linear_model.ElasticNet(40 / total, l1_ratio=0.75, **tolerances)),
    ]:
        estimator.fit(X, y, weights), reference.fit(X, y, weights)
        assert_allclose(
            [estimator.intercept_, *estimator.coef_], [reference.intercept_, *reference.coef_], 1e-6
        )


def test_grid_search_over_a_pipeline_matches_scikit_learn():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    lams = [0.1, 30, 3000]
    estimator = GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__lam": lams}).fit(
        X, y
    )
    peer = make_pipeline(StandardScaler(), linear_model.Ridge())
    reference = GridSearchCV(peer, {"ridge__alpha": lams}).fit(X, y)
    assert_allclose(
        estimator.cv_results_["mean_test_score"], reference.cv_results_["mean_test_score"]
    )


def test_classifier_matches_the_fisher_formula_in_each_fold():
    (X, y), expected = load_breast_cancer(return_X_y=True), []
    for train, test in StratifiedKFold(5).split(X, y):
        A, B = X[train][y[train] == 1], X[train][y[train] == 0]
        alpha = np.linalg.solve(np.cov(A.T) + np.cov(B.T), A.mean(axis=0) - B.mean(axis=0))
        expected.append(roc_auc_score(y[test], X[test] @ alpha))
    assert_allclose(cross_val_score(FisherClassifier(), X, y, scoring="roc_auc"), expected)
    is_accepted = FisherClassifier(efficiency=0.5).fit(X, y).predict(X[y == 1])
    assert is_accepted.mean() == pytest.approx(0.5, abs=0.003)


@pytest.mark.parametrize("estimator_class", [LeastSquares, Ridge, Lasso, ElasticNet])
def test_fit_attribute_matches_reordered_columns_by_name(estimator_class):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    weights = np.arange(len(y)) % 3
    estimator = estimator_class().fit(X, y, weights)
    assert estimator.fit_.names == tuple(X.columns)
    expected = X.to_numpy() @ estimator.coef_ + estimator.intercept_
    assert_allclose(estimator.fit_.predict(X[X.columns[::-1]]), expected)
    assert estimator.fit(X.to_numpy(), y).fit_.columns is None
