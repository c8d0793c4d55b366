"""Values with errors, solutions for x, pulls, and the round trip of a Fit through a file."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from uncertainties import covariance_matrix, ufloat

import pmlfit
from pmlfit import FitError, InputError, average, curve_fit, least_squares
from pmlfit._typing import TimeOrigin
from tests.results.data import SIGMA, X, Y, solve_gls, split_ufloat
from tests.support import ROOT


def test_parameters_are_correlated_even_with_timestamps():
    values, cov, _ = solve_gls(np.vander(X, 2, increasing=True), np.diag(SIGMA**2))
    assert_allclose(covariance_matrix([*least_squares(X, Y, SIGMA).parameters.values()]), cov)
    shifted = least_squares(X + 1.7e9, Y, SIGMA)
    at_start = shifted.parameters["intercept"] + shifted.parameters["slope"] * 1.7e9
    assert_allclose(split_ufloat(at_start), [values[0], cov[0, 0] ** 0.5], rtol=1e-5)
    gradient = np.array([-1, values[0] / values[1]]) / values[1]
    crossing = [-values[0] / values[1], np.sqrt(gradient @ cov @ gradient)]
    assert_allclose(split_ufloat(shifted.solve(0) - 1.7e9), crossing, rtol=1e-6)


def test_parameter_keys():
    assert list(least_squares(X, Y, intercept=False).parameters) == ["slope"]
    assert list(least_squares(X, Y, degree=2).parameters) == ["intercept", "c1", "c2"]
    assert list(least_squares({"u": X, "v": X**2}, Y).parameters) == ["intercept", "u", "v"]


def test_penalised_values_have_nan_errors():
    fit = pmlfit.ridge(X, Y, 1)
    assert_allclose(split_ufloat(fit.parameters["slope"]), [fit.coef[0], np.nan])
    assert_allclose(split_ufloat(fit.solve(0)), [-fit.intercept / fit.coef[0], np.nan])


@pytest.mark.parametrize("intercept", [True, False])
def test_solving_a_parabola(intercept):
    y = X * (5 - X) + Y / 100
    line = least_squares(X, y, SIGMA, degree=2, intercept=intercept)
    formula = curve_fit("c + b*x + a*x^2", X, y, SIGMA, fixed=None if intercept else {"c": 0})
    for fit in (line, formula):
        *c, b, a = fit.parameters.values()
        level = ufloat(4, 0.1)
        root = (b**2 - 4 * a * (sum(c) - level)) ** 0.5
        expected = [(-b + root) / (2 * a), (-b - root) / (2 * a)]
        assert_allclose(
            list(map(split_ufloat, fit.solutions(level))), list(map(split_ufloat, expected))
        )
        assert (fit.solve(level, near=5) - expected[1]).std_dev < 1e-12
        with pytest.raises(InputError, match="2 solutions"):
            fit.solve(4)
        with pytest.raises(FitError, match="never reaches"):
            fit.solve(10)


def test_solving_beyond_the_data_but_not_at_a_pole_or_an_asymptote():
    decay = curve_fit("A*exp(-x/tau)", X, 8 * 0.5**X, 0.1)
    assert_allclose([decay.solve(y).nominal_value for y in (2**-10, 64)], [13, -3])
    assert decay.solutions(0) == []
    assert curve_fit("a/(x - b)", X, 1 / (X - 2.5), 0.1).solutions(0) == []


def test_pulls_and_the_worst_rows():
    y = Y + 3 * (X == 2)
    fit = least_squares(X, y, SIGMA, sigma_x=0.05)
    residuals = y - fit.intercept - fit.coef[0] * X
    y[:] = 0  # the fit has its own copy
    assert_allclose(fit.residuals, residuals)
    assert_allclose(fit.pulls, residuals / np.hypot(SIGMA, 0.05 * fit.coef[0]))
    assert "Worst rows, counting from 0: row 2" in repr(fit)


def test_a_large_fit_detects_overwritten_data():
    y = np.arange(100_000.0)
    fit = least_squares(np.arange(100_000), y)
    y += 1
    with pytest.raises(InputError, match="changed"):
        fit.plot()


def make_fit(name):
    if name == "average":
        return average(Y, SIGMA, systematic=0.1)
    if name == "clock":
        return replace(
            least_squares({"day": X}, Y), clocks={"day": TimeOrigin("2024-01-31", "days")}
        )
    if name == "counts":
        return curve_fit(lambda x, a, b: a * np.exp(b * x), X, np.round(Y), counts=True)
    return curve_fit("a*k*t^b + c", {"t (s)": X}, Y, SIGMA, fixed={"c": 1})


# Saved with format version 2. These files must never be regenerated.
@pytest.mark.parametrize("name", ["average", "clock", "counts", "formula"])
def test_saved_models_round_trip(name):
    fit = make_fit(name)
    pmlfit.save(fit, "m.json")
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    assert repr(pmlfit.load("m.json")) == repr(replace(fit, points=None))
    for loaded in map(pmlfit.load, ["m.json", ROOT / "tests" / "models" / f"{name}-2.json"]):
        assert (loaded.inputs, loaded.clocks, loaded.pulls) == (fit.inputs, fit.clocks, None)
        assert loaded.undetermined == fit.undetermined
        assert loaded.p_value == pytest.approx(fit.p_value)
        assert_allclose(loaded.predict(X), fit.predict(X))
        assert_allclose(loaded.predict_err(X), fit.predict_err(X), rtol=1e-6)
        if fit.inputs:
            assert_allclose(split_ufloat(loaded.solve(5)), split_ufloat(fit.solve(5)), rtol=1e-6)


def test_a_function_without_a_formula_is_not_saved():
    fit = curve_fit(lambda x, a: a * np.interp(x, [0, 5], [1, 11]), X, Y)
    with pytest.raises(InputError, match="formula"):
        pmlfit.save(fit, "m.json")
    assert list(Path().iterdir()) == []


def test_a_solution_far_beyond_the_data():
    t = np.linspace(0, 1, 20)
    fit = pmlfit.curve_fit("A*exp(-t/tau)", t, 3 * np.exp(-t / 50), 1e-6)
    assert fit.solve(1.5).n == pytest.approx(50 * np.log(2))


def test_prediction_error_is_nan_outside_the_row_space():
    data = {"u": np.arange(1.0, 7), "v": 2 * np.arange(1.0, 7)}
    fit = pmlfit.curve_fit("a*u + b*v", data, 3 * data["u"], 0.1)
    on_the_line, off_it = fit.predict_err({"u": [1, 1], "v": [2, 0]})
    assert on_the_line == pytest.approx(0.1 / np.sqrt(91)) and np.isnan(off_it)


def test_start_selects_among_equivalent_minima(command):
    Path("d.csv").write_text("x,y\n1,4.1\n2,7.9\n3,12.0\n")
    for start in (-3, 3):
        fit = command("fit", "d.csv", "--model", "a^2*x", "--start", f"a={start}", "--json").json
        assert fit["parameters"]["a"]["value"] == pytest.approx(start / 3 * np.sqrt(55.9 / 14))
