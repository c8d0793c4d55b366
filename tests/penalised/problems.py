"""Seeded problems, and reference calculations that are independent of the package."""

from fractions import Fraction

import numpy as np

from ising import Chain
from ising.pairs import pair_features

TIGHT_TOLERANCES = {"tol": 1e-13, "max_iter": 10**6}


convert_to_fractions = np.vectorize(Fraction, [object])


def make_problem(n=40, p=8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 3
    return X, X[:, 0] - 2 * X[:, -1] + rng.normal(size=n)


def make_ising_problem(n=400, noise=0.0):
    samples = Chain.ring().sample(n, noise)
    return pair_features(samples.spins), samples.energies


def compute_objective(fit, X, y):
    w, residual = fit.coef, y - fit.predict(X)
    return residual @ residual + fit.lam_ridge * w @ w + 2 * fit.lam_lasso * np.abs(w).sum()


def compute_max_gap(X, y, fits):
    """Return the largest (primal − dual) / primal, from their definitions."""
    A, b, gaps = X - X.mean(axis=0), y - y.mean(), []
    for fit in fits:
        w, r = fit.coef, b - A @ fit.coef
        r, stacked = np.append(r, -np.sqrt(fit.lam_ridge) * w), np.append(b, 0 * w)
        correlations = r[: len(b)] @ A - fit.lam_ridge * w
        feasible = r * min(1, fit.lam_lasso / np.abs(correlations).max())
        primal = r @ r + 2 * fit.lam_lasso * np.abs(w).sum()
        gaps.append(1 - feasible @ (2 * stacked - feasible) / primal)
    return max(gaps)


def solve_exactly(matrix, vector):
    system = np.column_stack([matrix, vector])
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot)
        system[j] = pivot
    return system[:, -1]


def make_autoregressive_problem(n, p, rho, signal_count, seed=0):
    """Return X, whose adjacent columns correlate by `rho`, and y from `signal_count` of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    signal = X[:, rng.choice(p, signal_count, replace=False)] @ rng.normal(size=signal_count)
    return X, signal + signal.std() / 3 * rng.normal(size=n)


def compute_max_lambda(X, y):
    return np.abs((y - y.mean()) @ X).max()
