"""Confidence intervals and derived values, against closed forms and by their coverage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from uncertainties import covariance_matrix, ufloat

import pmlfit
from pmlfit import InputError, average, curve_fit, least_squares
from tests.results.data import COOLING, SIGMA, TEMPERATURE, TIME, X, Y, solve_gls


def test_linear_intervals_are_gaussian_with_sigma_and_student_without():
    design = np.vander(X, 3, increasing=True)
    for sigma in (SIGMA, None):
        values, covariance, chi2 = solve_gls(
            design, np.diag(SIGMA**2 if sigma is not None else X**0)
        )
        factor = (
            stats.norm.isf(0.025)
            if sigma is not None
            else stats.t.isf(0.025, 3) * (chi2 / 3) ** 0.5
        )
        half_widths = factor * np.sqrt(covariance.diagonal())
        actual = least_squares(X, Y, sigma, degree=2).compute_intervals(0.95)
        assert list(actual) == ["intercept", "c1", "c2"]
        assert_allclose(list(actual.values()), np.c_[values - half_widths, values + half_widths])


def test_the_default_interval_is_exactly_one_error():
    assert average([1, 1, 1, 1], 2).compute_intervals() == {"mean": (0, 2)}


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_solution_and_a_ratio_have_fiellers_interval(offset):
    (c, m), V, _ = solve_gls(np.vander(X, 2, increasing=True), np.diag(100 * SIGMA**2))
    z2 = stats.norm.isf(0.025) ** 2
    quadratic = [m**2, 2 * m * (c - 4), (c - 4) ** 2] - z2 * np.array(
        [V[1, 1], 2 * V[0, 1], V[0, 0] + 1]
    )
    actual = least_squares(X + offset, Y, 10 * SIGMA).compute_intervals(
        0.95, derived={"ratio": "((4+-1) - intercept)/slope"}, x_at=[ufloat(4, 1)]
    )
    for name in ("ratio", "x at 4.0 ± 1.0"):
        assert_allclose(
            np.subtract(actual[name], offset),
            np.sort(np.roots(quadratic)),
            atol=1e-3 if offset else 1e-7,
        )


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1/mean", (1 / 3, np.inf)),
        ("1/mean^2", (1 / 9, np.inf)),
        ("log(mean)", (-np.inf, np.log(3))),
        ("sqrt(mean)", (0, np.sqrt(3))),
        ("mean^2", (0, 9)),
        ("exp(9*mean)", (np.exp(-9), np.exp(27))),
        ("cos(mean)", (np.cos(3), 1)),
    ],
)
def test_poles_domains_and_interior_extrema(formula, expected):
    actual = average([1], 2).compute_intervals(derived={"f": formula})["f"]  # of [-1, 3]
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-4)


def test_a_solution_is_open_where_the_slope_may_be_zero():
    assert least_squares([0, 1], [0, 1], 1).compute_intervals(x_at=[5])["x at 5"][1] == np.inf


def test_known_errors_are_not_widened_by_students_t():
    fit = average([9.8, 9.8001, 9.7999], systematic=0.1)
    actual = fit.compute_intervals(0.95, derived={"shifted": "mean + (0+-0.1)"})
    assert_allclose(np.diff(actual["mean"]), 2 * 1.959964 * 0.1, rtol=1e-5)
    assert_allclose(np.diff(actual["shifted"]), 2 * 1.959964 * 0.1 * 2**0.5, rtol=1e-5)


def test_non_linear_derived_values_match_a_reparametrised_fit():
    fit = curve_fit(COOLING, TIME, TEMPERATURE, 0.4)
    actual = fit.compute_intervals(derived={"half": "tau*log(2)"}, x_at=[50])

    def compute_chi2(design, y):
        return np.linalg.lstsq(design, y)[1][0] / 0.4**2

    def profile_half_life(half):
        return compute_chi2(np.c_[0.5 ** (TIME / half), np.ones(12)], TEMPERATURE)

    def profile_crossing(x):
        def hold_tau(tau):
            return compute_chi2(np.c_[np.exp(-TIME / tau) - np.exp(-x / tau)], TEMPERATURE - 50)

        return optimize.minimize_scalar(hold_tau, bounds=(5, 60)).fun

    for name, profile in [("half", profile_half_life), ("x at 50", profile_crossing)]:
        assert_allclose([profile(end) - fit.chi2 for end in actual[name]], 1, atol=5e-3)


def test_derive_propagates_known_errors_and_correlations():
    fit = least_squares(X, Y, SIGMA)
    slope, intercept = fit.parameters["slope"], fit.parameters["intercept"]
    for sign in ("+-", "+/-", " ± "):
        actual = fit.derive(f"(slope + intercept)/(10000{sign}500)")
        expected = (slope + intercept) / ufloat(10000, 500)
        assert_allclose(covariance_matrix([actual, slope]), covariance_matrix([expected, slope]))
        assert actual.nominal_value == pytest.approx(expected.nominal_value)


def test_a_derived_name_keeps_its_correlations():
    derived = {"R": "100+-5", "C": "slope/R", "zero": "C*R - slope"}
    results = least_squares(X, Y, SIGMA).build_report(derived=derived).to_dict()["derived"]
    assert_allclose(list(results["R"].values()), [100, 5, 95, 105])
    assert_allclose(list(results["zero"].values()), 0, atol=1e-12)


def test_undetermined_parameters_do_not_affect_the_others():
    fit = least_squares({"u": X, "v": 2 * X, "w": X**2}, Y, SIGMA)
    expected = least_squares(X, Y, SIGMA, degree=2).compute_intervals()["c2"]
    actual = fit.compute_intervals(derived={"copy": "w", "unknown": "u"})
    assert_allclose([actual["w"], actual["copy"]], [expected] * 2)
    assert actual["u"] == (-np.inf, np.inf) and np.isnan(actual["unknown"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence_level": 95}, "between 0 and"),
        ({"confidence_level": 0}, "between 0 and"),
        ({"derived": "1/slope"}, "dict of formulas"),
        ({"derived": {"slope": "2*slope"}}, "already in use"),
        ({"derived": {"g": "1/slop"}}, "intercept, slope"),
        ({"derived": {"g": "2*pi"}}, "no parameter"),
        ({"derived": {"g": "log(-slope)"}}, "is nan"),
        ({"derived": {"g": "slope+-0.1"}}, "between two numbers"),
        ({"x_at": 3}, "list of y"),
    ],
)
def test_invalid_requests(options, message):
    with pytest.raises(InputError, match=message):
        least_squares(X, Y).compute_intervals(**options)


def test_intervals_that_cannot_be_computed_are_refused():
    fit = least_squares(X, Y)
    with pytest.raises(InputError, match="depends on this fit"):
        fit.compute_intervals(x_at=[2 * fit.parameters["intercept"]])
    with pytest.raises(InputError, match="penalised"):
        pmlfit.lasso(X, Y, 1).compute_intervals()
    fit = curve_fit(COOLING, TIME, TEMPERATURE, 0.4)
    pmlfit.save(fit, "model.json")
    assert pmlfit.load("model.json").compute_intervals() == fit.compute_intervals()
    with pytest.raises(InputError, match="saved model"):
        pmlfit.load("model.json").compute_intervals(0.95)


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "has_sigma"), [(3, False), (6, False), (4, True)])
def test_coverage_of_linear_intervals(row_count, has_sigma):
    generator = np.random.default_rng(row_count)
    x = np.linspace(0, 5, row_count)
    truth = {"intercept": 1, "slope": 2, "g": 0.5, "x at 8": 3.5}
    hits = []
    for noise in generator.normal(0, 0.3, (1_500, row_count)):
        fit = least_squares(x, 1 + 2 * x + noise, 0.3 if has_sigma else None)
        actual = fit.compute_intervals(0.95, derived={"g": "1/slope"}, x_at=[8])
        hits.append([actual[name][0] <= value <= actual[name][1] for name, value in truth.items()])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.02)


def test_a_solution_is_determined_even_if_parameters_are_not():
    actual = curve_fit("a*b*x + c", X, Y, SIGMA).compute_intervals(x_at=[3])["x at 3"]
    assert_allclose(actual, least_squares(X, Y, SIGMA).compute_intervals(x_at=[3])["x at 3"], 1e-4)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_combination_of_undetermined_parameters_can_be_determined(intercept):
    expected = least_squares(X, Y, SIGMA, intercept=intercept)
    fits = {
        "u + 2*v": least_squares({"u": X, "v": 2 * X}, Y, SIGMA, intercept=intercept),
        "u*v": curve_fit("u*v*x + c", X, Y, SIGMA, fixed=None if intercept else {"c": 0}),
    }
    for formula, fit in fits.items():
        assert fit.derive(formula).std_dev == pytest.approx(expected.errors[-1])
        actual = fit.compute_intervals(derived={"slope": formula})["slope"]
        assert_allclose(actual, expected.compute_intervals()["slope"], rtol=1e-5)
        assert np.isnan(fit.derive("u - v").std_dev)


def test_an_intercept_can_be_determined_together_with_a_constant_column():
    fit = least_squares({"x": X, "k": np.full(6, 3.0)}, Y, SIGMA)
    assert fit.derive("intercept + 3*k").std_dev == pytest.approx(
        least_squares(X, Y, SIGMA).errors[0]
    )
    assert np.isnan(fit.derive("intercept").std_dev)
