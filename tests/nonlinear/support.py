"""Models and data shared by the tests of the local solver."""

import numpy as np

DECAY = "A*exp(-x/tau) + B"
PEAK = "A*exp(-(x-m)^2/(2*w^2))"


def draw_noise(sigma=0.1, row_count=50, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, row_count)


def evaluate_decay(x, A, tau, B):
    return A * np.exp(-x / tau) + B


def evaluate_peak(x, A, m, w):
    return A * np.exp(-((x - m) ** 2) / (2 * w**2))


X = np.linspace(0, 10, 50)
Y = evaluate_decay(X, 5, 2, 1) + draw_noise()
