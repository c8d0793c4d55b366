import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from uncertainties import ufloat

from pmlfit import curve_fit
from tests.nonlinear.problems import PROBLEMS, SPELLINGS, generate_problem
from tests.support import run_python

QUICK_AND_SLOW_SEEDS = [0, pytest.param(1, marks=pytest.mark.slow)]
PEAK = "A*exp(-((x-m)/s)^2)"


def compute_peak(x, A, m, s):
    return A * np.exp(-(((x - m) / s) ** 2))


@pytest.mark.parametrize("seed", QUICK_AND_SLOW_SEEDS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_search_matches_a_start_at_the_true_values(name, seed):
    problem = generate_problem(name, seed)
    fit = curve_fit(problem.formula, problem.x, problem.y, problem.sigma)
    assert fit.chi2 < problem.min_chi2 + 0.01


@pytest.mark.parametrize(
    "seeds", [[2], pytest.param([3, 4, 5], marks=pytest.mark.slow)], ids=["quick", "slow"]
)
@pytest.mark.parametrize(
    ("name", "formula"), [(name, formula) for name in SPELLINGS for formula in SPELLINGS[name]]
)
def test_minimum_is_independent_of_the_spelling(name, formula, seeds):
    for seed in seeds:
        problem = generate_problem(name, seed, row_count=100)
        fit = curve_fit(formula, problem.x, problem.y, problem.sigma)
        assert fit.chi2 < problem.min_chi2 + 0.01


@pytest.mark.parametrize("name", ["narrow line", "damped", "two decays", "sharp step"])
def test_more_rows_than_the_subsample(name):
    problem = generate_problem(name, 0, row_count=20_000)
    fit = curve_fit(problem.formula, problem.x, problem.y, problem.sigma)
    assert fit.chi2 < problem.min_chi2 + 0.01


def test_weak_narrow_line_among_many_rows():
    x = np.linspace(0, 100, 50_000)
    y = np.random.default_rng(0).normal(
        compute_peak(x, 0.3, 61.3, 0.014) + 10 * np.exp(-x / 40), 0.1
    )
    fit = curve_fit(PEAK + " + B*exp(-x/l)", x, y, 0.1)
    assert_allclose(fit.coef[1:3], [61.3, 0.014], atol=0.005)


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_noiseless_data(origin):
    x = origin + np.linspace(0, 600, 50)
    fit = curve_fit("A*sin(w*x + p)", x, 2 * np.sin(0.18 * x + 1))
    assert fit.coef[:2] == pytest.approx([2, 0.18])


@pytest.mark.parametrize("peak_count", [10, pytest.param(16, marks=pytest.mark.slow)])
def test_many_separate_peaks(peak_count):
    rng = np.random.default_rng(peak_count)
    centres = 10 * np.arange(peak_count) + rng.uniform(3, 7, peak_count)
    truth = np.array([rng.uniform(0.5, 2, peak_count), centres, rng.uniform(0.8, 1.5, peak_count)])
    x = np.linspace(0, 10 * peak_count, 40 * peak_count)
    y = rng.normal(compute_peak(x[:, None], *truth).sum(axis=1), 0.03)
    formula = "+".join(f"A{k}*exp(-((x-m{k})/s{k})^2)" for k in range(peak_count))
    fit = curve_fit(formula, x, y, 0.03)
    assert np.all(np.abs(fit.coef - truth.T.ravel()) < 5 * fit.errors)


def test_oscillation_sampled_at_its_turning_points():
    t = 0.62 * np.arange(1, 13)
    y = np.random.default_rng(0).normal(9 * np.exp(-0.2 * t) * np.cos(np.pi / 0.62 * t), 0.03)
    fit = curve_fit("A*exp(-g*t)*cos(w*t)", t, y)
    assert_allclose(fit.coef, [9, 0.2, np.pi / 0.62], rtol=0.03)


@pytest.mark.parametrize(
    ("options", "expected_centre"),
    [
        ({}, 3),
        ({"bounds": {"m": (5, None)}}, 7),
        ({"bounds": {"m": (6.9, 7.1), "s": (0.1, 1)}}, 7),
        ({"bounds": {"A": (0, None)}}, 7),
        ({"bounds": {"A": (-0.1, 0.9)}}, 7),
        ({"fixed": {"m": ufloat(6.5, 0.05)}}, 7),
        ({"fixed": {"A": ufloat(1, 0.01)}}, 7),
    ],
)
def test_bounds_and_constraints_select_the_minimum(options, expected_centre):
    x = np.linspace(0, 10, 200)
    y = compute_peak(x, -2, 3, 0.3) + compute_peak(x, 1, 7, 0.3)
    fit = curve_fit(PEAK, x, y, 0.1, **options)
    assert fit.values["m"] == pytest.approx(expected_centre, abs=0.1)


def test_active_bound_on_a_linear_parameter_matches_scipy():
    problem = generate_problem("damped", 1)
    upper = 0.8 * problem.truth["A"]

    def compute_pulls(p):
        A, tau, w, phi, c = p
        curve = A * np.exp(-problem.x / tau) * np.cos(w * problem.x + phi) + c
        return (problem.y - curve) / problem.sigma

    start = [0.9 * upper, *list(problem.truth.values())[1:]]
    expected = least_squares(compute_pulls, start, bounds=(-np.inf, [upper, *[np.inf] * 4]))
    fit = curve_fit(problem.formula, problem.x, problem.y, problem.sigma, bounds={"A": (0, upper)})
    assert fit.chi2 == pytest.approx(2 * expected.cost, rel=1e-6)


def test_search_is_reproducible_and_imports_only_numpy():
    script = """
import sys, numpy as np, pmlfit
x = np.arange(40.0)
print(pmlfit.curve_fit("a*sin(w*x+p)+b*cos(v*x)", x, np.sin(x) + np.cos(x**2)).coef.tolist())
assert not {"tensorflow", "matplotlib", "scipy", "polars"} & set(sys.modules)
"""
    runs = [run_python("-c", script, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"]
    assert (runs[0].status, runs[0].out) == (0, runs[1].out)
