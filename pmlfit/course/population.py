"""Test sets that represent the whole population of the Generalisation lesson's simulation."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from pmlfit._typing import Array

SAMPLE_ROW_COUNT = 20_000  # estimates a mean square to 1%, below the scatter of 200 trials
MAX_SAMPLE_CELLS = 20_000_000  # 160 MB
NOISE_DRAW_COUNT = 20  # at the training X; the mean over trials averages them further
PROBE_ROW_COUNT = 200  # enough for an edit that affects only rare values to show
SEED = 1

type Simulator = Callable[[int, Array, np.random.Generator], tuple[Array, Array]]
type Response = Callable[[Array, Array, np.random.Generator], Array]


class Population:
    """The distribution that a lesson's own functions define.

    If they give standard normal X, Gaussian noise and a mean squared error, the test sets are
    small and have exactly the population's second moments. Otherwise they are large random samples.

    Parameters
    ----------
    simulate : callable
        ``simulate(rows, w_true, random)`` returns X and y.
    measure : callable
        ``measure(X, w_true, random)`` returns y.
    error : callable
        ``error(residuals)`` returns one number.
    sigma : float
        The standard deviation of the noise in the unedited simulation.
    """

    def __init__(
        self, simulate: Simulator, measure: Response, error: Callable[[Array], float], sigma: float
    ) -> None:
        self._simulate = simulate
        self._measure = measure
        self._error = error
        self._sigma = sigma
        self._random = np.random.default_rng(SEED)
        self._w_true: Array | None = None
        self._is_gaussian = False

    def is_gaussian(self, w_true: Array) -> bool:
        """Return whether X is standard normal, the noise Gaussian, and the error a mean square."""
        if self._w_true is None or not np.array_equal(w_true, self._w_true):
            self._w_true = w_true.copy()
            self._is_gaussian = self._matches_gaussian_reference(w_true)
            self._test_set = self._build_test_set(w_true)
        return self._is_gaussian

    def sample_new_rows(self, w_true: Array) -> tuple[Array, Array]:
        """Return X and y on which any weights have the error of an infinite test set."""
        self.is_gaussian(w_true)
        return self._test_set

    def sample_new_noise(self, X: Array, w_true: Array) -> tuple[Array, Array]:
        """Return copies of `X`, with y on which the error is its expectation over new noise."""
        if self.is_gaussian(w_true):
            draws = [X @ w_true + self._sigma, X @ w_true - self._sigma]
        else:
            draws = [self._measure(X, w_true, self._random) for _ in range(NOISE_DRAW_COUNT)]
        return np.vstack([X] * len(draws)), np.concatenate(draws)

    def predict_error(
        self, fit: Callable[[Array, Array], Array], row_count: int, w_true: Array
    ) -> float:
        """Return the exact mean error on new rows of least squares on `row_count` rows.

        The formula follows from the mean of an inverse Wishart matrix. The result is infinite for
        |n − p| ≤ 1, and NaN unless the population is Gaussian and ``fit(X, y)`` is minimum-norm
        least squares.
        """
        n, p = row_count, len(w_true)
        if not (self.is_gaussian(w_true) and _is_least_squares(fit, n, p)):
            return np.nan
        if abs(n - p) <= 1:
            return np.inf
        if p < n:
            return self._sigma**2 * (1 + p / (n - p - 1))
        return self._sigma**2 * (1 + n / (p - n - 1)) + float(w_true @ w_true) * (1 - n / p)

    def _matches_gaussian_reference(self, w_true: Array) -> bool:
        """Compare draws from equal seeds, which detects edits too small for a statistical test."""
        X, y = self._simulate(PROBE_ROW_COUNT, w_true, np.random.default_rng(SEED))
        random = np.random.default_rng(SEED)
        X_reference = random.standard_normal((PROBE_ROW_COUNT, len(w_true)))
        noise = self._sigma * random.standard_normal(PROBE_ROW_COUNT)
        return bool(
            np.array_equal(X, X_reference)
            and np.allclose(y, X @ w_true + noise, rtol=0, atol=1e-12 * np.abs(y).max())
            and np.isclose(self._error(noise), np.mean(noise**2), rtol=1e-12, atol=0)
        )

    def _build_test_set(self, w_true: Array) -> tuple[Array, Array]:
        weight_count = len(w_true)
        if not self._is_gaussian:
            row_count = min(SAMPLE_ROW_COUNT, MAX_SAMPLE_CELLS // weight_count)
            return self._simulate(row_count, w_true, self._random)
        # One row for each weight and one for the noise: the mean square is σ² + ‖w − w_true‖².
        scale = np.sqrt(weight_count + 1)
        X = scale * np.eye(weight_count + 1, weight_count)
        return X, scale * np.append(w_true, self._sigma)


@lru_cache(maxsize=1)  # each trial of one p repeats the question
def _is_least_squares(
    fit: Callable[[Array, Array], Array], row_count: int, column_count: int
) -> bool:
    random = np.random.default_rng(SEED)
    X = random.standard_normal((row_count, column_count))
    y = random.standard_normal(row_count)
    return np.allclose(fit(X, y), np.linalg.lstsq(X, y)[0], rtol=1e-5)
