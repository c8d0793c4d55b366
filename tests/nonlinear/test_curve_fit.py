"""The public `curve_fit`, against SciPy's optimisers and closed forms."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from uncertainties import ufloat

import pmlfit
from pmlfit import FitError, InputError, curve_fit
from tests.nonlinear.support import DECAY, PEAK, X, Y, draw_noise, evaluate_decay, evaluate_peak


def fit_with_scipy(sigma, absolute=True):
    options = {"xtol": 1e-14, "ftol": 1e-14, "method": "trf", "jac": "3-point"}
    return optimize.curve_fit(evaluate_decay, X, Y, [5, 2, 1], sigma, absolute, **options)


@pytest.mark.parametrize(
    "model",
    [DECAY, evaluate_decay, lambda x, A, tau, B: evaluate_decay(np.asarray(x), A, tau, B)],
    ids=["formula", "function", "black box"],
)
@pytest.mark.parametrize("start", [None, {"tau": 3}, {"A": 4, "tau": 3, "B": 0}])
@pytest.mark.parametrize("sigma", [None, 0.1 + X / 50])
def test_values_and_errors_match_scipy(model, start, sigma):
    values, cov = fit_with_scipy(sigma, absolute=sigma is not None)
    fit = curve_fit(model, X, Y, sigma, start=start)
    assert fit.names == ("A", "tau", "B")
    assert_allclose(fit.coef, values, rtol=1e-7)
    assert_allclose(fit.cov, cov, rtol=1e-6)
    gradient = np.array([math.exp(-3 / values[1]), 0, 1])
    gradient[1] = values[0] * gradient[0] * 3 / values[1] ** 2
    assert_allclose(fit.predict_err([3]) ** 2, gradient @ cov @ gradient, rtol=1e-6)


def test_a_million_rows_from_a_start():
    x = np.linspace(0, 10, 10**6)
    y = evaluate_decay(x, 5, 2, 1) + draw_noise(row_count=10**6)
    values, cov = optimize.curve_fit(evaluate_decay, x, y, [5, 2, 1])
    fit = curve_fit(evaluate_decay, x, y, start={"A": 4, "tau": 3, "B": 0})
    assert_allclose(fit.coef, values, rtol=1e-7)
    assert_allclose(fit.cov, cov, rtol=1e-4)


def test_columns_are_found_by_name():
    frame = pd.DataFrame({"note": "a", "u": np.cos(X), "t (s)": X})
    fit = curve_fit("A*exp(-t/tau) + B*u", frame, evaluate_decay(X, 5, 2, 0) + 3 * np.cos(X))
    assert fit.inputs == ("u", "t (s)")
    assert fit.names == ("A", "tau", "B")
    assert_allclose(fit.predict({"t (s)": [0], "u": [2]}), 11)
    for model, data in [
        (lambda d, a, b: a * d["u"] + b * d["t (s)"], frame.iloc[:, 1:]),
        (lambda X, a, b: a * X[:, 0] + b * X[:, 1], frame.iloc[:, 1:].to_numpy()),
    ]:
        assert_allclose(curve_fit(model, data, 2 * np.cos(X) + 3 * X).coef, [2, 3])


def test_a_fixed_parameter():
    fit = curve_fit(DECAY, X, Y, 0.1, fixed={"tau": 2})
    line = pmlfit.least_squares(np.exp(-X / 2), Y, 0.1)
    assert_allclose(fit.coef, [line.coef[0], 2, line.intercept])
    assert_allclose(fit.errors, [line.coef_err[0], 0, line.intercept_err])
    assert fit.ndf == 48


@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (DECAY, X, 2 * X + 1),  # the best tau is infinite
        (DECAY, X + 1.7e9, Y),  # the best A is beyond float64
        ("A*exp(-x/tau)", X + 1.7e9, Y),
        ("a*log(x)", X, Y),
        (lambda x, w, p: np.sin(w * np.asarray(x) + p), X + 1.7e9, np.sin(X) + draw_noise()),
    ],
)
def test_it_raises_where_there_is_no_minimum(model, x, y):
    with pytest.raises(FitError):
        curve_fit(model, x, y, 0.1)


def test_undetermined_parameters():
    fit = curve_fit("A*C*exp(-x/tau) + B", X, Y, 0.1)
    _, cov = fit_with_scipy(np.full(50, 0.1))
    assert (fit.undetermined, fit.ndf) == (("A", "C"), 47)
    assert_allclose(fit.errors, [np.nan, np.nan, *np.sqrt(cov.diagonal()[1:])], rtol=1e-6)
    assert_allclose(fit.predict_err([0]) ** 2, cov[0, 0] + 2 * cov[0, 2] + cov[2, 2], rtol=1e-6)
    assert "not determined" in repr(fit)


def test_derivatives_where_the_formula_has_zero_times_infinity():
    y = 2 * np.sqrt(X) + draw_noise()
    _, cov = optimize.curve_fit(lambda x, a, b: a * x**b, X, y, [2, 0.5])
    assert_allclose(curve_fit("a*x^b", X, y).cov, cov, rtol=1e-4)


def test_counts_maximise_the_likelihood():
    counts = np.random.default_rng(1).poisson(evaluate_decay(X, 20, 2, 0.7))
    assert 0 in counts

    def compute_cost(p):
        return -stats.poisson.logpmf(counts, evaluate_decay(X, *p)).sum()

    expected = optimize.minimize(compute_cost, [20, 2, 0.7], method="Nelder-Mead", tol=1e-11)
    steps = np.diag(1e-4 * expected.x)
    hessian = [
        [
            compute_cost(expected.x + u + v)
            - compute_cost(expected.x + u - v)
            - compute_cost(expected.x - u + v)
            + compute_cost(expected.x - u - v)
            for u in steps
        ]
        for v in steps
    ] / (4e-8 * np.outer(expected.x, expected.x))
    fit = curve_fit(DECAY, X, counts, counts=True)
    assert_allclose(fit.coef, expected.x, rtol=1e-6)
    assert_allclose(fit.cov, np.linalg.inv(hessian), rtol=1e-4)
    deviance = 2 * (expected.fun + stats.poisson.logpmf(counts, counts).sum())
    assert_allclose([fit.chi2, fit.pulls @ fit.pulls, fit.to_dict()["deviance"]], deviance)


def test_counts_whose_best_curve_touches_zero():
    counts = np.random.default_rng(0).poisson(evaluate_decay(X, 20, 1, 0))
    fit = curve_fit(DECAY, X, counts, counts=True)

    def compute_cost(p):  # with the background that makes the last bin's expectation 0
        mu = evaluate_decay(X, *p, 0) - evaluate_decay(10, *p, 0)
        return -stats.poisson.logpmf(counts, mu).sum()

    expected = optimize.minimize(compute_cost, [20, 1], method="Nelder-Mead", tol=1e-11)
    assert_allclose(fit.coef[:2], expected.x, rtol=1e-5)
    assert "touches 0" in fit.remarks[0]


def test_the_p_value_of_small_counts_is_uniform():
    x = np.linspace(0, 1, 2000)
    samples = np.random.default_rng(0).poisson(1 + x, (40, 2000))
    start = {"a": 1, "b": 1}
    fits = [curve_fit("a + b*x", x, y, counts=True, start=start) for y in samples]
    assert stats.kstest([fit.p_value for fit in fits], "uniform").pvalue > 0.01


def test_errors_on_x_move_each_point_to_its_most_likely_x():
    x = X + draw_noise(0.15, seed=1)
    y = evaluate_peak(X, 5, 5, 1) + draw_noise()

    def compute_pulls(unknowns):
        true_x = unknowns[3:]
        return np.append((y - evaluate_peak(true_x, *unknowns[:3])) / 0.1, (x - true_x) / 0.15)

    expected = optimize.least_squares(
        compute_pulls, [5, 5, 1, *X], xtol=1e-14, ftol=1e-14, gtol=1e-14
    )
    fit = curve_fit(PEAK, x, y, 0.1, sigma_x=0.15)
    assert_allclose([*fit.coef, fit.chi2], [*expected.x[:3], 2 * expected.cost], rtol=1e-6)
    assert_allclose(fit.cov, np.linalg.inv(expected.jac.T @ expected.jac)[:3, :3], rtol=1e-4)


def test_correlated_errors():
    cov = 0.01 * 0.6 ** np.abs(np.subtract.outer(np.arange(50), np.arange(50)))
    for options, matrix in [
        ({"cov": cov}, cov),
        ({"sigma": 0.1, "systematic": 0.3}, 0.01 * np.eye(50) + 0.09),
    ]:
        values, expected = fit_with_scipy(matrix)
        fit = curve_fit(DECAY, X, Y, **options)
        assert_allclose(fit.coef, values, rtol=1e-6)
        assert_allclose(fit.cov, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "A*exp(-E/tau)"}, "uses no column"),
        ({"model": "y = A*x"}, "right-hand side"),
        ({"model": "2*x"}, "no free parameter"),
        ({"model": lambda x, *p: p[0] * x}, "Name each one"),
        ({"model": lambda x, a: a * np.ones(3)}, "each of the 50 rows"),
        ({"start": {"Tau": 1}}, "'Tau' is not a parameter"),
        ({"fixed": {"x": 1}}, "'x' is not a parameter"),
        ({"start": [1, 2, 3]}, "dict"),
        ({"model": X}, "model must be a formula or a function"),
        ({"start": {"A": 1}, "multistart": False}, "needs a value for tau in start"),
        ({"y": Y * 1e200}, "outside float64's range"),
        ({"counts": True}, "not a count"),
        ({"counts": True, "sigma": 1}, "own errors"),
        ({"sigma_x": 1}, "errors on y too"),
        ({"y": pd.Series(Y)[::-1], "X": pd.Series(X)}, "different pandas indexes"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        curve_fit(**{"model": DECAY, "X": X, "y": Y} | options)


def test_a_column_named_e_is_not_eulers_number():
    e = np.linspace(1, 4, 8)
    assert curve_fit("k*e^n", {"e": e}, 3 * e**1.2).values == pytest.approx({"k": 3, "n": 1.2})


def test_values_with_errors_give_sigma():
    fit = curve_fit(DECAY, X, [ufloat(value, 0.1) for value in Y])
    assert_allclose(fit.cov, fit_with_scipy(np.full(50, 0.1))[1], rtol=1e-6)


def test_without_multistart_the_start_selects_the_minimum():
    y = evaluate_peak(X, 1, 3, 0.5) + evaluate_peak(X, 5, 7, 0.5) + draw_noise(0.01)
    start = {"m": 3.2, "w": 0.4}
    assert curve_fit(PEAK, X, y, 0.01, start=start).values["m"] == pytest.approx(7, abs=0.01)
    fit = curve_fit(PEAK, X, y, 0.01, start=start, multistart=False)
    expected, _ = optimize.curve_fit(evaluate_peak, X, y, [1, 3, 0.5], ftol=1e-14)
    assert_allclose(fit.coef, expected, rtol=1e-5)


def test_a_pickled_fit_keeps_its_intervals():
    fit = curve_fit(DECAY, X, Y, 0.1, systematic=0.1, bounds={"B": (0, 1)})
    assert pickle.loads(pickle.dumps(fit)).compute_intervals() == fit.compute_intervals()


@pytest.mark.parametrize("frequency", [0.5, 5, 60])
def test_the_normalisation_integrates_over_the_true_x(frequency):
    x = X[::5]
    y = np.sin(x / 2) + draw_noise(row_count=10)
    objective = curve_fit("sin(w*x)", x, y, 0.1, sigma_x=0.2, start={"w": 0.5}).profile.objective
    true_x = x + np.linspace(-2, 2, 20_001)[:, None]
    density = np.exp(-(((y - np.sin(frequency * true_x)) / 0.1) ** 2) / 2)
    likelihoods = integrate.trapezoid(density * stats.norm.pdf(true_x, x, 0.2), true_x, axis=0)
    p = np.array([frequency], float)
    with np.errstate(all="ignore"):
        actual = objective.compute_gram(p)[1] + objective.compute_normalisation(p)
    assert actual == pytest.approx(-2 * np.log(likelihoods).sum(), rel=0.05)


@pytest.mark.parametrize("is_black_box", [False, True])
def test_errors_on_x_move_each_point_to_the_nearest_of_several_fringes(is_black_box):
    def evaluate_wave(x, w):
        return np.sin(w * (np.asarray(x) if is_black_box else x))

    x = X + draw_noise(0.25, seed=2)
    y = np.sin(4 * X) + draw_noise(0.05)
    fit = curve_fit(evaluate_wave, x, y, 0.05, sigma_x=0.25, start={"w": 4}, multistart=False)
    shifts = np.linspace(-6, 6, 60_001)[:, None]
    terms = shifts**2 + ((y - np.sin(fit.coef[0] * (x + 0.25 * shifts))) / 0.05) ** 2
    assert fit.chi2 == pytest.approx(terms.min(axis=0).sum(), rel=1e-5)
