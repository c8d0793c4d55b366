"""A small data set, and independent calculations on it."""

import numpy as np

X = np.array([0.0, 1, 2, 3, 4, 5])
Y = np.array([1.1, 2.9, 5.2, 6.8, 9.1, 11.2])
SIGMA = np.array([0.1, 0.2, 0.1, 0.3, 0.2, 0.1])
# A cooling curve, too short for the parabola to describe χ².
TIME = np.arange(12.0)
TEMPERATURE = 25 + 55 * np.exp(-TIME / 16) + 0.4 * np.random.default_rng(3).normal(size=12)
COOLING = "A*exp(-t/tau) + B"


def solve_gls(design, cov):
    """Return the values, covariance and χ² of the generalised least-squares fit to Y."""
    weight = np.linalg.inv(cov)
    covariance = np.linalg.inv(design.T @ weight @ design)
    values = covariance @ design.T @ weight @ Y
    residuals = Y - design @ values
    return values, covariance, residuals @ weight @ residuals


def split_ufloat(number):
    return [number.nominal_value, number.std_dev]
