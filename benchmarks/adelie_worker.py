"""Runs adelie for `benchmarks.lasso`, in a separate environment because it needs NumPy 1.

The arguments are the paths of the problem and of the result. Each input line holds a method, a
thread count, a tolerance and a fold count, and each output line is the solve time in seconds.
"""

import sys
import time

import numpy as np


def solve_path(X, y, method, is_centred, options):
    """Return the coefficients [lams, p] and the intercepts."""
    import adelie

    x_mean = np.zeros(X.shape[1]) if is_centred else X.mean(axis=0)
    A = X if is_centred else np.subtract(X, x_mean, order="F")
    b = y - y.mean()
    if method == "covariance":
        state = adelie.gaussian_cov((A.T @ A).T / len(b), b @ A / len(b), **options)
    else:
        state = adelie.grpnet(A, adelie.glm.gaussian(b), intercept=False, **options)
    W = state.betas.toarray()
    return W, y.mean() - W @ x_mean


def main(problem_path, result_path):
    problem = dict(np.load(problem_path))
    X = problem["X"]
    y = problem["y"]
    for line in sys.stdin:
        method, thread_count, tol, fold_count = line.split()
        options = {
            "lmda_path": problem["alphas"],
            "alpha": float(problem["l1_ratio"]),
            "n_threads": int(thread_count),
            "tol": float(tol),
            "early_exit": False,
            "progress_bar": False,
        }
        start = time.perf_counter()
        for fold in range(int(fold_count)):
            is_test = problem["fold_indices"] == fold
            W, intercepts = solve_path(X[~is_test], y[~is_test], method, False, options)
            np.mean((y[is_test, None] - X[is_test] @ W.T - intercepts) ** 2, axis=0)
        W, _ = solve_path(X, y, method, bool(problem["is_centred"]), options)
        seconds = time.perf_counter() - start
        np.save(result_path, W)
        print(seconds, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
