"""Seeded regression problems."""

import numpy as np

from ising import Chain
from ising.pairs import pair_features
from pmlfit._typing import Array

SIGNAL_TO_NOISE_RATIO = 3


def make_ising_problem(L: int, n: int, noise: float = 0.0) -> tuple[Array, Array]:
    """Return X with one column for each pair of spins, in C-ordered float64, and the energies."""
    samples = Chain.ring(L).sample(n, noise)
    return np.ascontiguousarray(pair_features(samples.spins), np.float64), samples.energies


def make_correlated_problem(
    n: int, p: int, rho: float = 0.0, signal_count: int | None = None
) -> tuple[Array, Array]:
    """Return X, whose adjacent columns correlate by `rho`, and y from `signal_count` of them."""
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, p))
    for j in range(1, p if rho else 0):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    signal_count = signal_count or p
    w = np.zeros(p)
    w[rng.choice(p, signal_count, replace=False)] = rng.standard_normal(signal_count)
    signal = X @ w
    return X, 1 + signal + signal.std() / SIGNAL_TO_NOISE_RATIO * rng.standard_normal(n)
