"""Bounds and Gaussian constraints, against SciPy's `least_squares`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from uncertainties import correlated_values, covariance_matrix, ufloat

from pmlfit import InputError, curve_fit
from tests.nonlinear.support import DECAY, PEAK, X, Y, draw_noise, evaluate_decay, evaluate_peak

NAMES = ("A", "tau", "B")
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14, "jac": "3-point"}
SHARED = ufloat(1, 0.1)


def compute_pulls(p):
    return (Y - evaluate_decay(X, *p)) / 0.1


@pytest.mark.parametrize("has_start", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_bounded_fits_match_scipy(seed, has_start):
    rng = np.random.default_rng(seed)
    lower = np.array([5, 2, 1]) * rng.uniform(0.5, 1.2, 3)
    upper = lower * rng.uniform(1.05, 1.8, 3)
    start = rng.uniform(lower, upper)
    expected = optimize.least_squares(compute_pulls, start, bounds=(lower, upper), **TIGHT)
    options = {"start": dict(zip(NAMES, start, strict=True)), "multistart": False}
    bounds = dict(zip(NAMES, zip(lower, upper, strict=True), strict=True))
    fit = curve_fit(DECAY, X, Y, 0.1, bounds=bounds, **(options if has_start else {}))
    assert_allclose([*fit.coef, fit.chi2], [*expected.x, 2 * expected.cost], rtol=1e-6)
    assert fit.at_bounds == tuple(np.array(NAMES)[expected.active_mask != 0])
    assert_allclose(fit.cov, np.linalg.inv(expected.jac.T @ expected.jac), rtol=1e-5)


def test_bounds_select_the_smaller_of_two_peaks():
    y = evaluate_peak(X, 1, 3, 0.5) + evaluate_peak(X, 5, 7, 0.5) + draw_noise(0.01)
    fit = curve_fit(PEAK, X, y, 0.01, bounds={"m": (0, 4), "w": (0, 0.8)})
    assert_allclose(fit.coef, [1, 3, 0.5], atol=0.02)
    assert fit.at_bounds == ()


def test_counts_with_the_background_at_its_bound():
    counts = np.random.default_rng(0).poisson(evaluate_decay(X, 20, 1, 0))
    fit = curve_fit(DECAY, X, counts, counts=True, bounds={"B": (0, None)})
    expected = optimize.minimize(
        lambda p: -stats.poisson.logpmf(counts, evaluate_decay(X, *p, 0)).sum(),
        [20, 1],
        method="Nelder-Mead",
        tol=1e-11,
    )
    assert_allclose(fit.coef, [*expected.x, 0], rtol=1e-6)
    assert fit.at_bounds == ("B",)
    assert not any("touches 0" in remark for remark in fit.remarks)


@pytest.mark.parametrize("correlation", [0, 0.9])
@pytest.mark.parametrize("start", [None, {"A": 4}])
def test_constraints_are_extra_measurements(correlation, start):
    covariance = np.array([[0.02**2, 0], [0, 0.03**2]]) + 0.0006 * correlation * (1 - np.eye(2))
    B, tau = correlated_values([0.9, 2.1], covariance)
    whitening = linalg.cholesky(np.linalg.inv(covariance))
    expected = optimize.least_squares(
        lambda p: np.append(compute_pulls(p), whitening @ (p[[2, 1]] - [0.9, 2.1])),
        [5, 2, 1],
        **TIGHT,
    )
    fit = curve_fit(DECAY, X, Y, 0.1, fixed={"B": B, "tau": tau}, start=start)
    assert_allclose([*fit.coef, fit.chi2], [*expected.x, 2 * expected.cost], rtol=1e-6)
    assert_allclose(fit.cov, np.linalg.inv(expected.jac.T @ expected.jac), rtol=1e-5)
    assert (fit.ndf, fit.constrained) == (49, ("B", "tau"))


def test_a_constraint_determines_a_redundant_parameter():
    fit = curve_fit("A*C*exp(-x/tau) + B", X, Y, 0.1, fixed={"C": ufloat(2, 0.1)})
    values, cov = optimize.curve_fit(evaluate_decay, X, Y, [5, 2, 1], np.full(50, 0.1), True)
    expected = ufloat(values[0], math.sqrt(cov[0, 0])) / ufloat(2, 0.1)
    assert_allclose([fit.coef[0], fit.errors[0]], [expected.n, expected.s], rtol=1e-5)
    assert fit.undetermined == ()


def test_parameters_stay_correlated_with_the_constraining_value():
    background = ufloat(1, 0.02)
    fit = curve_fit(DECAY, X, Y, 0.1, fixed={"B": background})
    shifted = curve_fit(DECAY, X, Y, 0.1, fixed={"B": ufloat(1.001, 0.02)})
    covariance = np.array(covariance_matrix([*fit.parameters.values(), background]))
    assert_allclose(covariance[:3, :3], fit.cov)
    assert_allclose(covariance[3, :3], (shifted.coef - fit.coef) / 0.001 * 0.02**2, atol=1e-5)


def test_a_constraint_on_counts():
    counts = np.random.default_rng(1).poisson(evaluate_decay(X, 20, 2, 0.7))

    def compute_cost(p):
        likelihood = stats.poisson.logpmf(counts, evaluate_decay(X, *p)).sum()
        return -likelihood - stats.norm.logpdf(p[2], 1, 0.1)

    expected = optimize.minimize(compute_cost, [20, 2, 1], method="Nelder-Mead", tol=1e-11)
    fit = curve_fit(DECAY, X, counts, counts=True, fixed={"B": ufloat(1, 0.1)})
    assert_allclose(fit.coef, expected.x, rtol=1e-6)
    assert 0.08 < fit.errors[2] < 0.1


@pytest.mark.filterwarnings("ignore:Using UFloat objects with std_dev==0")
def test_a_value_whose_error_is_zero_is_fixed():
    fit = curve_fit(DECAY, X, Y, fixed={"B": ufloat(1, 0)})
    assert (fit.values["B"], fit.errors[2], fit.constrained) == (1, 0, ())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [(0, 1)]}, "bounds must be a dict"),
        ({"bounds": {"A": 1}}, r"bounds\['A'\] must be a pair"),
        ({"bounds": {"A": (2, 1)}}, "must be below its upper bound"),
        ({"bounds": {"A": (math.nan, 1)}}, "The lower bound of A"),
        ({"bounds": {"A": (math.inf, None)}}, "The lower bound of A"),
        ({"bounds": {"a": (0, 1)}}, "'a' is not a parameter"),
        ({"bounds": {"A": (0, 1)}, "start": {"A": 2}}, "start value A = 2 is outside"),
        ({"bounds": {"A": (0, 1)}, "fixed": {"A": 2}}, "fixed value A = 2 is outside"),
        ({"fixed": {"B": SHARED}, "sigma": None}, "weighed against errors on y"),
        ({"fixed": {"B": SHARED, "tau": 2 * SHARED}}, "fully correlated"),
        ({"fixed": {"B": ufloat(1, math.nan)}}, r"The error of fixed\['B'\]"),
    ],
)
def test_invalid_bounds_and_constraints_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        curve_fit(DECAY, X, Y, **{"sigma": 0.1} | options)
