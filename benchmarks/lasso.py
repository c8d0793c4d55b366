"""LASSO and elastic net against scikit-learn, celer, skglm and adelie, at equal duality gap.

Each peer runs at its loosest tolerance that reaches `MAX_GAP`, as computed here. For one fit and
for cross-validation, every solver starts from the same arrays. For a path, the peers are given
centred columns in Fortran order, which their path functions require.
"""

import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import pmlfit
from benchmarks.problems import make_correlated_problem, make_ising_problem
from benchmarks.timing import BenchmarkResult, SelfTimed, compare_with_peers, time_call
from pmlfit._typing import Array

MAX_GAP = 1e-6
TOLERANCES = 10.0 ** np.arange(-3, -19.5, -0.5)
MAX_ITERATIONS = 100_000
FOLD_COUNT = 5
# A peer that is this much slower than the best one in a single run cannot be the fastest.
MAX_SLOWDOWN = 1.5
TIMING_NOISE_SECONDS = 0.001
DIRECTORY = Path(__file__).parent
DEFAULT_ADELIE_PYTHON = DIRECTORY.parent / ".venv-adelie" / "bin" / "python"  # from `make bench`

type Solvers = dict[str, Callable[..., Any]]  # each maps a tolerance to coefficients [lams, p]


@dataclass(frozen=True)
class Problem:
    X: Array
    y: Array
    lams: Array
    lam_ridge: float = 0.0  # only with a single λ
    is_centred: bool = False

    @cached_property
    def centred(self) -> "Problem":
        A = np.asfortranarray(self.X - self.X.mean(axis=0))
        return replace(self, X=A, y=self.y - self.y.mean(), is_centred=True)

    @property
    def alphas(self) -> Array:
        """The peers' penalties, for a loss that is a mean over the rows."""
        return (self.lams + self.lam_ridge) / len(self.y)

    @property
    def l1_ratio(self) -> float:
        return float(self.lams[0] / (self.lams[0] + self.lam_ridge))

    @property
    def fold_indices(self) -> Array:
        """The folds of `pmlfit.cross_validate` with its default seed."""
        return np.random.default_rng(0).permutation(len(self.y)) % FOLD_COUNT

    def compute_max_gap(self, W: Array) -> float:
        """Return the largest (primal − dual) / primal of the coefficients `W` [lams, p]."""
        if len(W) < len(self.lams):  # the solver stopped early
            return np.inf
        A = self.centred.X
        b = self.centred.y
        residuals = b - W @ A.T
        smooth_loss = np.sum(residuals**2, axis=1) + self.lam_ridge * np.sum(W**2, axis=1)
        primal = smooth_loss + 2 * self.lams * np.abs(W).sum(axis=1)
        max_correlation = np.abs(residuals @ A - self.lam_ridge * W).max(axis=1)
        shrinkage = np.minimum(1, self.lams / max_correlation)
        dual = 2 * shrinkage * (residuals @ b) - shrinkage**2 * smooth_loss
        return float(np.max(1 - dual / primal))

    def check_fits(self, fits: list[pmlfit.Fit]) -> None:
        assert self.compute_max_gap(np.array([fit.coef for fit in fits])) <= MAX_GAP


def compute_max_lambda(X: Array, y: Array) -> float:
    return float(np.abs((y - y.mean()) @ X).max())


def build_estimator_solvers(problem: Problem) -> Solvers:
    import celer
    import skglm
    from sklearn import linear_model

    def fit_estimator(library: Any, tol: float, **options: Any) -> Array:
        options |= {"alpha": problem.alphas[0], "tol": tol, "max_iter": MAX_ITERATIONS}
        if problem.lam_ridge:
            estimator = library.ElasticNet(l1_ratio=problem.l1_ratio, **options)
        else:
            estimator = library.Lasso(**options)
        return estimator.fit(problem.X, problem.y).coef_[None]

    fit_estimator(skglm, 1.0)  # Numba compiles on the first call
    return {
        "scikit-learn": partial(fit_estimator, linear_model),
        "scikit-learn, from XᵀX": partial(fit_estimator, linear_model, precompute=True),
        "celer": partial(fit_estimator, celer),
        "skglm": partial(fit_estimator, skglm),
    }


def build_path_solvers(problem: Problem) -> Solvers:
    import celer
    import skglm
    from sklearn.linear_model import lasso_path

    A = problem.centred.X
    b = problem.centred.y
    alphas = problem.alphas

    def solve_by_sklearn(tol: float) -> Array:
        return lasso_path(A, b, alphas=alphas, tol=tol, max_iter=MAX_ITERATIONS)[1].T

    def solve_by_celer(tol: float) -> Array:
        return celer.celer_path(A, b, "lasso", alphas=alphas, tol=tol, max_iter=200, prune=1)[1].T

    def solve_by_skglm(tol: float) -> Array:
        return skglm.Lasso(tol=tol, fit_intercept=False, max_iter=200).path(A, b, alphas)[1].T

    solve_by_skglm(1.0)  # Numba compiles on the first call
    solvers = {"scikit-learn": solve_by_sklearn, "celer": solve_by_celer, "skglm": solve_by_skglm}
    # The likeliest winner goes first, so that slow peers are eliminated early.
    return solvers if A.shape[0] > A.shape[1] else dict(reversed(solvers.items()))


@contextmanager
def start_adelie_solvers(problem: Problem) -> Iterator[Solvers]:
    """Yield adelie on one thread and on two, and from XᵀX for a tall X. It times itself."""
    with tempfile.TemporaryDirectory() as directory:
        problem_path = Path(directory, "problem.npz")
        result_path = Path(directory, "result.npy")
        names = ("X", "y", "alphas", "l1_ratio", "is_centred", "fold_indices")
        np.savez(problem_path, **{name: getattr(problem, name) for name in names})
        python = os.environ.get("ADELIE_PYTHON", DEFAULT_ADELIE_PYTHON)
        command = [python, DIRECTORY / "adelie_worker.py", problem_path, result_path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, text=True, **pipes) as worker:

            def solve(method: str, thread_count: int, tol: float, fold_count: int = 0) -> SelfTimed:
                print(method, thread_count, tol, fold_count, file=worker.stdin, flush=True)
                return SelfTimed(float(worker.stdout.readline()), np.load(result_path))

            solve("naive", 1, 1e-2)  # the first call includes the import
            solvers: Solvers = {
                "adelie": partial(solve, "naive", 1),
                "adelie, two threads": partial(solve, "naive", 2),
            }
            if problem.X.shape[0] > problem.X.shape[1]:
                solvers["adelie, from XᵀX"] = partial(solve, "covariance", 1)
            yield solvers


def select_tolerances(solvers: Solvers, problem: Problem) -> dict[str, float]:
    """Return the loosest tolerance that reaches `MAX_GAP`, for each peer that can be fastest."""
    warnings.simplefilter("ignore")  # the peers warn at tolerances that are then rejected
    trials = {}
    max_seconds = np.inf
    for name, solve in solvers.items():
        for tol in TOLERANCES:
            seconds, W = time_call(partial(solve, tol))
            if seconds > max_seconds:  # a second run excludes the cost of a cold start
                seconds, W = time_call(partial(solve, tol))
            if seconds > max_seconds:
                break
            if problem.compute_max_gap(W) <= MAX_GAP:
                trials[name] = (tol, seconds)
                max_seconds = min(max_seconds, MAX_SLOWDOWN * seconds + TIMING_NOISE_SECONDS)
                break
    return {name: tol for name, (tol, seconds) in trials.items() if seconds <= max_seconds}


def race_at_equal_gap(
    fit: Callable[[], list[pmlfit.Fit]], problem: Problem, solvers: Solvers
) -> BenchmarkResult:
    with start_adelie_solvers(problem) as adelie_solvers:
        solvers = solvers | adelie_solvers
        tolerances = select_tolerances(solvers, problem)
        peers = {name: partial(solvers[name], tol) for name, tol in tolerances.items()}
        return compare_with_peers(fit, peers, problem.check_fits, problem.X.nbytes)


def race_single_fit(
    n: int, p: int, rho: float, signal_count: int, depth: float, lam_ridge: float = 0.0
) -> BenchmarkResult:
    X, y = make_correlated_problem(n, p, rho, signal_count)
    lam = compute_max_lambda(X, y) / depth
    problem = Problem(X, y, np.array([lam]), lam_ridge)
    solvers = build_estimator_solvers(problem)
    return race_at_equal_gap(lambda: [pmlfit.elastic_net(X, y, lam, lam_ridge)], problem, solvers)


def race_path(X: Array, y: Array, lams: Array, method: str = "exact") -> BenchmarkResult:
    problem = Problem(X, y, lams).centred
    fit = partial(pmlfit.lasso_path, X, y, lams, method=method)
    return race_at_equal_gap(fit, problem, build_path_solvers(problem))


def race_ising_path(L: int, n: int, method: str = "exact") -> BenchmarkResult:
    return race_path(*make_ising_problem(L, n), n * np.geomspace(3, 1e-4, 20), method)


def race_gaussian_path(n: int, p: int, rho: float, depth: float) -> BenchmarkResult:
    X, y = make_correlated_problem(n, p, rho, signal_count=min(50, p // 10))
    return race_path(X, y, compute_max_lambda(X, y) * np.geomspace(1, 1 / depth, 50))


def race_cross_validation(n: int, p: int) -> BenchmarkResult:
    """Race LassoCV, and each other peer whose path can be the fastest."""
    import celer
    import skglm
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    X, y = make_correlated_problem(n, p, 0.5, signal_count=p // 10)
    lams = compute_max_lambda(X, y) * np.geomspace(1, 0.01, 30)
    problem = Problem(X, y, lams)
    split = PredefinedSplit(problem.fold_indices)
    alphas = problem.alphas * FOLD_COUNT / (FOLD_COUNT - 1)  # a training set has fewer rows

    def validate_estimator(estimator_class: Any, tol: float) -> Array:
        estimator = estimator_class(alphas=alphas, cv=split, tol=tol, max_iter=MAX_ITERATIONS)
        return estimator.fit(X, y).mse_path_.mean(axis=1)

    def validate_skglm(tol: float) -> None:
        for rows in [*(training for training, _ in split.split()), slice(None)]:
            skglm.Lasso(tol=tol).path(np.asfortranarray(X[rows]), y[rows], alphas)

    def check_errors(result: pmlfit.CrossValidation) -> None:
        np.testing.assert_allclose(result.error, validate_estimator(LassoCV, 1e-10), rtol=1e-6)

    with start_adelie_solvers(problem) as adelie_solvers:
        path_solvers = build_path_solvers(problem)
        tolerances = select_tolerances(path_solvers | adelie_solvers, problem)
        tolerances |= select_tolerances({"scikit-learn": path_solvers["scikit-learn"]}, problem)
        validators: Solvers = {
            "scikit-learn": partial(validate_estimator, LassoCV),
            "celer": partial(validate_estimator, celer.LassoCV),
            "skglm": validate_skglm,
        }
        for name, solve in adelie_solvers.items():
            validators[name] = partial(solve, fold_count=FOLD_COUNT)
        peers = {name: partial(validators[name], tol) for name, tol in tolerances.items()}
        return compare_with_peers(
            partial(pmlfit.cross_validate, X, y, lams), peers, check_errors, X.nbytes
        )


JOBS = {
    "LASSO, 100 × 5": partial(race_single_fit, 100, 5, 0.5, 5, 30),
    "LASSO, 2,000 × 300, 50 non-zero": partial(race_single_fit, 2000, 300, 0.5, 30, 30),
    "LASSO with ridge, 10,000 × 1,000, 50 non-zero": partial(
        race_single_fit, 10_000, 1000, 0.5, 50, 20, lam_ridge=500
    ),
    "LASSO, 2,000 × 2,000, 1,200 non-zero": partial(race_single_fit, 2000, 2000, 0, 1000, 30),
    "LASSO path, 100 × 20": partial(race_gaussian_path, 100, 20, 0.5, 1000),
    "LASSO path, 1,500 × 700": partial(race_gaussian_path, 1500, 700, 0.5, 300),
    "LASSO path, 100 × 3,000": partial(race_gaussian_path, 100, 3000, 0, 100),
    "LASSO path, Ising L = 40": partial(race_ising_path, 40, 400),
    "LASSO path by descent, Ising L = 40": partial(race_ising_path, 40, 400, "descent"),
    "LASSO 5-fold cross-validation, 2,000 × 300": partial(race_cross_validation, 2000, 300),
}
