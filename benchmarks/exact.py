"""The fits with a closed form, each against its fastest peer."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

import pmlfit
import PracticalMachineLearning as pml
from benchmarks.problems import make_correlated_problem
from benchmarks.timing import BenchmarkResult, compare_with_peers
from Fisher import Fisher
from pmlfit._typing import Array
from pmlfit.linear.pseudo_experiments import PseudoExperimentResult


def time_weighted_line(n: int) -> BenchmarkResult:
    """Both sides return the parameters and their covariance."""
    generator = np.random.default_rng(0)
    x = np.linspace(0, 10, n)
    sigma = generator.uniform(0.1, 0.3, n)
    y = generator.normal(2 * x + 0.5, sigma)

    def fit_line() -> tuple[list[float], Array | None]:
        fit = pmlfit.least_squares(x, y, sigma)
        return [fit.intercept, fit.coef[0]], fit.cov

    def fit_with_polyfit() -> tuple[Array, Array]:
        return np.polyfit(x, y, 1, w=1 / sigma, cov="unscaled")

    def check_result(result: tuple[list[float], Array]) -> None:
        values, covariance = fit_with_polyfit()
        assert_allclose(result[0], values[::-1], rtol=1e-11)
        assert_allclose(result[1], covariance[::-1, ::-1], rtol=1e-11)

    return compare_with_peers(
        fit_line, {"np.polyfit": fit_with_polyfit}, check_result, 3 * x.nbytes
    )


def time_least_squares(n: int, p: int) -> BenchmarkResult:
    """We also compute the errors, and the peers don't."""
    from sklearn.linear_model import LinearRegression

    X, y = make_correlated_problem(n, p)

    def fit_with_errors() -> tuple[Array, Array | None]:
        fit = pmlfit.least_squares(X, y)
        return fit.coef, fit.coef_err

    def fit_with_lstsq() -> Array:
        return np.linalg.lstsq(np.column_stack([np.ones(n), X]), y)[0][1:]

    def check_result(result: tuple[Array, Array]) -> None:
        assert_allclose(result[0], fit_with_lstsq(), atol=1e-10)

    peers = {
        "scikit-learn, without errors": partial(LinearRegression().fit, X, y),
        "np.linalg.lstsq, without errors": fit_with_lstsq,
    }
    return compare_with_peers(fit_with_errors, peers, check_result, X.nbytes)


def time_polynomial(n: int, degree: int) -> BenchmarkResult:
    x, y = pml.line_data(n, 1, 3)
    peer = partial(np.polynomial.Polynomial.fit, x, y, degree)

    def check_result(fit: pmlfit.Fit) -> None:
        assert_allclose(fit.predict(x), peer()(x), atol=1e-10)

    fit_polynomial = partial(pmlfit.least_squares, x, y, degree=degree)
    return compare_with_peers(
        fit_polynomial, {"NumPy, without errors": peer}, check_result, 2 * x.nbytes
    )


def time_ridge(n: int, p: int) -> BenchmarkResult:
    from sklearn.linear_model import Ridge

    X, y = make_correlated_problem(n, p, 0.5)
    peer = partial(Ridge(alpha=3.0).fit, X, y)

    def check_result(fit: pmlfit.Fit) -> None:
        assert_allclose(fit.coef, peer().coef_, atol=1e-9)

    return compare_with_peers(
        partial(pmlfit.ridge, X, y, 3.0), {"scikit-learn": peer}, check_result, X.nbytes
    )


def time_leave_one_out(n: int, p: int) -> BenchmarkResult:
    from sklearn.linear_model import RidgeCV

    X, y = make_correlated_problem(n, p, 0.9)
    lams = np.geomspace(1e-2, 1e5, 50)
    peer = partial(RidgeCV(lams).fit, X, y)

    def check_result(result: pmlfit.CrossValidation) -> None:
        expected = peer()
        assert_allclose(result.best_lam, expected.alpha_)
        assert_allclose(result.error.min(), -expected.best_score_)
        assert_allclose(result.fit.coef, expected.coef_, atol=1e-8)

    validate = partial(pmlfit.cross_validate, X, y, lams, penalty="ridge", folds="loo")
    return compare_with_peers(validate, {"RidgeCV": peer}, check_result, X.nbytes)


def time_fisher(n: int, p: int) -> BenchmarkResult:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    X, _ = make_correlated_problem(n, p)
    A, B = np.split(X, 2)
    A += 0.3
    is_A = np.arange(n) < len(A)
    peer = partial(LinearDiscriminantAnalysis("lsqr", priors=[0.5, 0.5]).fit, X, is_A)

    def train_fisher() -> Fisher:
        fisher = Fisher()
        fisher.CalcCoefficients(A, B)
        return fisher

    def check_result(fisher: Fisher) -> None:
        expected = peer().coef_[0]
        assert_allclose(fisher.alpha / fisher.alpha[0], expected / expected[0], atol=1e-9)

    return compare_with_peers(train_fisher, {"scikit-learn lsqr": peer}, check_result, X.nbytes)


def time_pseudo_experiments(count: int) -> BenchmarkResult:
    x = pml.line_data()[0]
    truth = 2 * x + 0.5

    def simulate_with_numpy() -> Array:
        A = np.column_stack([np.ones(len(x)), x])
        Y = truth + 0.1 * np.random.default_rng(0).standard_normal((count, len(x)))
        estimates = Y @ np.linalg.pinv(A).T
        chi2 = np.sum((Y - estimates @ A.T) ** 2, axis=1) / 0.1**2
        return np.column_stack([estimates, chi2])

    def check_result(result: PseudoExperimentResult) -> None:
        assert_allclose(np.column_stack([result.estimates, result.chi2]), simulate_with_numpy())

    simulate = partial(pmlfit.pseudo_experiments, x, truth, 0.1, count)
    return compare_with_peers(simulate, {"vectorised NumPy": simulate_with_numpy}, check_result, 0)


JOBS = {
    "Line with errors, 10 points": partial(time_weighted_line, 10),
    "Line with errors, 1,000 points": partial(time_weighted_line, 1_000),
    "Line with errors, 10,000 points": partial(time_weighted_line, 10_000),
    "Line with errors, 1,000,000 points": partial(time_weighted_line, 1_000_000),
    "Least squares, 100 × 20": partial(time_least_squares, 100, 20),
    "Least squares, 5,000 × 30": partial(time_least_squares, 5_000, 30),
    "Least squares, 1,000,000 × 20": partial(time_least_squares, 1_000_000, 20),
    "Polynomial of degree 5, 1,000,000 points": partial(time_polynomial, 1_000_000, 5),
    "Ridge, 100 × 5": partial(time_ridge, 100, 5),
    "Ridge, 50,000 × 100": partial(time_ridge, 50_000, 100),
    "Ridge, 300 × 3,000": partial(time_ridge, 300, 3_000),
    "Ridge, leave-one-out, 20,000 × 300": partial(time_leave_one_out, 20_000, 300),
    "Fisher, 100 × 4": partial(time_fisher, 100, 4),
    "Fisher, 1,000,000 × 20": partial(time_fisher, 1_000_000, 20),
    "100,000 pseudo-experiments": partial(time_pseudo_experiments, 100_000),
}
