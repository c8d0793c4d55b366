"""Profile-likelihood intervals, against MINOS, closed forms and simulated coverage."""

import math

import numpy as np
import pytest
from iminuit import Minuit
from numpy.testing import assert_allclose
from scipy import optimize, stats
from uncertainties import ufloat

from pmlfit import FitError, curve_fit
from pmlfit.nonlinear import profile_likelihood
from pmlfit.nonlinear.profile_likelihood import ProfileLikelihood
from tests.nonlinear.support import DECAY, PEAK, X, Y, draw_noise, evaluate_decay, evaluate_peak

NAMES = ("A", "tau", "B")
TIMES = np.arange(12.0)
TEMPERATURES = np.array([80.4, 76.7, 73.2, 70.7, 68.1, 65.6, 62.6, 60.2, 58.6, 56.2, 54.5, 52.9])
BIN_CENTRES = np.arange(0.25, 10, 0.5)
COUNTS = np.array([23, 12, 5, 3, 2, 6, 3, 2, 0, 2, 0, 1, 2, 3, 1, 0, 1, 1, 6, 1])


@pytest.fixture(params=["iteration", "bracketing"])
def method(request, monkeypatch):
    """Run a test as users do, and again with the iteration failing."""
    if request.param == "bracketing":
        monkeypatch.setattr(ProfileLikelihood, "_iterate_to_endpoint", lambda *arguments: None)


def compute_cooling_chi2(p):
    return np.sum(((TEMPERATURES - evaluate_decay(TIMES, *p)) / 0.4) ** 2)


def compute_deviance(p, counts=COUNTS):
    mu = evaluate_decay(BIN_CENTRES, *p)
    return 2 * np.sum(mu - counts * np.log(np.maximum(mu, 1e-300)))


def run_minos(compute_cost, start, sigma_count=1):
    minuit = Minuit(compute_cost, start)
    minuit.errordef = 1
    minuit.tol = 1e-4
    minuit.migrad().hesse().minos(cl=sigma_count)
    return np.array([(error.lower, error.upper) for error in minuit.merrors.values()])


def compute_offsets(fit, sigma_count=1):
    intervals = fit.compute_intervals(math.erf(sigma_count / math.sqrt(2)))
    return np.array(list(intervals.values())) - fit.coef[:, None]


def compute_separable_chi2(x, y, sigma, tau):
    """Return χ² of a decay at `tau`, with A and B from linear least squares."""
    return np.polyfit(np.expm1(-x / tau), y, 1, full=True)[1][0] / sigma**2


@pytest.mark.parametrize("sigma_count", [1, 2, 3])
def test_chi2_intervals_match_minos(method, sigma_count):
    fit = curve_fit(DECAY, TIMES, TEMPERATURES, 0.4)
    expected = run_minos(compute_cooling_chi2, fit.coef, sigma_count)
    assert_allclose(compute_offsets(fit, sigma_count), expected, rtol=2e-3)


@pytest.mark.parametrize("sigma_count", [1, 2])
def test_poisson_intervals_match_minos(method, sigma_count):
    fit = curve_fit(DECAY, BIN_CENTRES, COUNTS, counts=True)
    expected = run_minos(lambda p: compute_deviance(p), fit.coef, sigma_count)
    assert_allclose(compute_offsets(fit, sigma_count), expected, rtol=2e-3)


def test_without_sigma_the_threshold_is_f(method):
    fit = curve_fit(DECAY, TIMES, TEMPERATURES)
    chi2 = [
        compute_separable_chi2(TIMES, TEMPERATURES, 1, tau)
        for tau in (fit.values["tau"], *fit.compute_intervals(0.95)["tau"])
    ]
    assert_allclose(9 * (np.array(chi2[1:]) / chi2[0] - 1), stats.f.ppf(0.95, 1, 9), rtol=2e-3)


def test_errors_on_x(method):
    x = X[::3] + draw_noise(0.15, 17, seed=1)
    y = evaluate_peak(X[::3], 5, 5, 1.5) + draw_noise(0.3, 17)

    def compute_chi2(p):
        true_x = x + np.linspace(-0.8, 0.8, 4001)[:, None]
        terms = ((y - evaluate_peak(true_x, *p)) / 0.3) ** 2 + ((true_x - x) / 0.15) ** 2
        return terms.min(axis=0).sum()

    fit = curve_fit(PEAK, x, y, 0.3, sigma_x=0.15)
    for width in fit.compute_intervals()["w"]:
        result = optimize.minimize(
            lambda p, width=width: compute_chi2([*p, width]), fit.coef[:2], method="Nelder-Mead"
        )
        assert result.fun - fit.chi2 == pytest.approx(1, abs=0.005)


def test_a_gaussian_constraint_is_part_of_the_profile(method):
    fit = curve_fit(DECAY, TIMES, TEMPERATURES, 0.4, fixed={"B": ufloat(20, 5)})
    expected = run_minos(lambda p: compute_cooling_chi2(p) + ((p[2] - 20) / 5) ** 2, fit.coef)
    assert_allclose(compute_offsets(fit), expected, rtol=2e-3)


@pytest.mark.parametrize("bound", [26, 30], ids=["inside the interval", "active"])
def test_an_interval_ends_at_a_bound(method, bound):
    fit = curve_fit(DECAY, TIMES, TEMPERATURES, 0.4, bounds={"B": (bound, None)})
    intervals = fit.compute_intervals()
    assert intervals["B"][0] == bound
    for index, name in enumerate(NAMES):
        for endpoint in set(intervals[name]) - {bound}:
            limits = [(None, None), (1, None), (bound, None)]
            limits[index] = (endpoint, endpoint)
            result = optimize.minimize(compute_cooling_chi2, fit.coef, bounds=limits, tol=1e-13)
            assert result.fun - fit.chi2 == pytest.approx(1, abs=0.005)


def test_empty_bins_keep_a_non_negative_expectation(method):
    counts = np.array([11, 7, 8, 3, 2, 3, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0])
    fit = curve_fit(DECAY, BIN_CENTRES, counts, counts=True)
    min_deviance = compute_deviance(fit.coef, counts)
    intervals = fit.compute_intervals()
    for index, name in enumerate(NAMES):
        for endpoint in intervals[name]:
            limits = [(1, None), (0.1, None), (None, None)]
            limits[index] = (endpoint, endpoint)
            result = optimize.minimize(
                compute_deviance,
                [12, 2, 0.1],
                args=counts,
                bounds=limits,
                constraints={"type": "ineq", "fun": lambda p: evaluate_decay(9.75, *p)},
                tol=1e-10,
            )
            assert result.fun - min_deviance == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("sigma", [2, 6])
def test_a_side_is_open_if_a_straight_line_fits(sigma):
    fit = curve_fit(DECAY, TIMES, TEMPERATURES, sigma)
    intervals = fit.compute_intervals(0.95, derived={"half_life": "tau*log(2)"})
    rise = compute_separable_chi2(TIMES, TEMPERATURES, sigma, intervals["tau"][0]) - fit.chi2
    assert intervals["tau"][0] > 0
    assert rise == pytest.approx(3.8415, rel=2e-3)
    assert_allclose(intervals["half_life"], np.log(2) * np.array(intervals["tau"]), rtol=5e-3)
    assert (intervals["tau"][1], intervals["A"][1]) == (math.inf, math.inf)
    assert intervals["B"][0] == -math.inf


@pytest.mark.parametrize("bounds", [None, {"A": (0, None)}])
def test_no_counts_give_an_upper_limit(bounds):
    fit = curve_fit("A*exp(-x/2)", BIN_CENTRES, 0 * COUNTS, counts=True, bounds=bounds)
    expected = 1 / (2 * np.exp(-BIN_CENTRES / 2).sum())
    assert_allclose(fit.compute_intervals()["A"], [0, expected], rtol=2e-3, atol=1e-6)


def test_a_side_that_exceeds_the_step_limit_is_open(monkeypatch):
    monkeypatch.setattr(ProfileLikelihood, "_iterate_to_endpoint", lambda *arguments: None)
    monkeypatch.setattr(profile_likelihood, "MAX_SOLVER_STEPS", 1)
    fit = curve_fit(DECAY, TIMES, TEMPERATURES, 0.4, bounds={"tau": (0, None)})
    assert fit.compute_intervals()["tau"] == (0, math.inf)


def test_an_interval_ends_at_a_pole():
    fit = curve_fit(DECAY, X[::30], Y[::30], 0.1, fixed={"B": ufloat(1, 0.1)})
    assert fit.compute_intervals()["tau"][0] == 0


def test_a_long_step_does_not_end_an_interval_in_another_valley():
    counts = np.array([3, 5, 3, 2, 2, 3, 6, 0, 1, 1, 0, 1, 0, 0, 1, 1, 2, 3, 2, 0])
    fit = curve_fit(DECAY, BIN_CENTRES, counts, counts=True, start={"A": 4, "tau": 2, "B": 1})
    lower = fit.compute_intervals(0.95)["A"][0]
    result = optimize.minimize(lambda p: compute_deviance([lower, *p], counts), [3, 1])
    assert result.fun - compute_deviance(fit.coef, counts) == pytest.approx(3.8415, rel=2e-3)


def test_derived_values_match_minos_on_the_reparameterised_model(method):
    fit = curve_fit(DECAY, TIMES, TEMPERATURES, 0.4)
    A, tau, B = fit.coef
    intervals = fit.compute_intervals(derived={"rate": "A/tau", "C": "tau/(10+-2)"})
    expected = run_minos(lambda p: compute_cooling_chi2([p[0] * p[1], *p[1:]]), [A / tau, tau, B])
    assert_allclose(np.array(intervals["rate"]) - A / tau, expected[0], rtol=2e-3)
    expected = run_minos(
        lambda p: compute_cooling_chi2([p[1], p[0] * p[3], p[2]]) + ((p[3] - 10) / 2) ** 2,
        [tau / 10, A, B, 10],
    )
    assert_allclose(np.array(intervals["C"]) - tau / 10, expected[0], rtol=2e-3)


def test_a_derived_value_ends_where_its_range_does():
    fit = curve_fit("a + b*x", X, 1 + draw_noise() + 0.001 * X, 1.0)
    slope, error = fit.coef[1], fit.errors[1]
    lower, upper = fit.compute_intervals(derived={"square": "b^2"})["square"]
    assert upper == pytest.approx((abs(slope) + error) ** 2, rel=2e-3)
    assert 0 <= lower < 1e-4 * upper


@pytest.mark.parametrize("y_error", [0, 0.5])
def test_a_crossing_matches_fiellers_interval(method, y_error):
    x = np.arange(5.0)
    y = np.array([0.1, 1.3, 1.8, 3.4, 3.9])
    (slope, intercept), cov = np.polyfit(x, y, 1, w=np.ones(5), cov="unscaled")
    gap = np.polynomial.Polynomial([intercept - 7, slope])
    variance = np.polynomial.Polynomial([cov[1, 1] + y_error**2, 2 * cov[0, 1], cov[0, 0]])
    level = ufloat(7, y_error) if y_error else 7
    *_, actual = curve_fit("a + b*x", x, y, 1.0).compute_intervals(x_at=[level]).values()
    assert_allclose(actual, (gap**2 - variance).roots(), rtol=1e-3)


def test_a_crossing_on_a_plateau_is_open():
    fit = curve_fit("a*min(x, 5) + b", X, np.minimum(X, 5), 0.1)
    level = fit.predict([7])[0]
    assert fit.profile.compute_crossing_interval(7, level, 0, 1)[1] == math.inf


def test_a_black_box_has_the_intervals_of_its_formula():
    def evaluate_black_box(x, A, tau, B):
        return evaluate_decay(np.asarray(x), A, tau, B)

    start = {"A": 50, "tau": 15, "B": 28}
    actual, expected = (
        curve_fit(model, TIMES, TEMPERATURES, 0.4, start=start, multistart=False)
        .compute_intervals(x_at=[45])
        .values()
        for model in (evaluate_black_box, DECAY)
    )
    assert_allclose(list(actual), list(expected), rtol=1e-5)


def test_fixed_undetermined_and_exact_parameters():
    fit = curve_fit("A*C*exp(-x/tau) + B", X, Y, 0.1, fixed={"B": 1})
    intervals = fit.compute_intervals()
    expected = run_minos(lambda p: np.sum((Y - evaluate_decay(X, *p, 1)) ** 2) / 0.01, [5, 2])
    assert (intervals["A"], intervals["B"]) == ((-math.inf, math.inf), (1, 1))
    assert_allclose(np.array(intervals["tau"]) - fit.values["tau"], expected[1], rtol=2e-3)
    product = fit.values["A"] * fit.values["C"]
    interval = fit.profile.compute_function_interval(
        lambda p: (p[0] * p[1], np.array([p[1], p[0], 0, 0])), 1.0
    )
    assert_allclose(np.array(interval) - product, expected[0], rtol=2e-3)
    exact = curve_fit(DECAY, X, evaluate_decay(X, 5, 2, 1))
    assert_allclose(exact.compute_intervals()["tau"], [2, 2], rtol=1e-12)


def test_a_scan_minimises_over_the_other_parameters():
    fit = curve_fit(DECAY, TIMES, TEMPERATURES, 0.4, bounds={"tau": (None, 99)})
    values = np.array([5, 10, 15, 30, 90, 100])
    chi2 = [compute_separable_chi2(TIMES, TEMPERATURES, 0.4, tau) for tau in values[:-1]]
    expected = np.append(chi2, math.inf) - fit.chi2
    assert_allclose(fit.profile.compute_scan(1, values), expected, rtol=1e-5)


def test_a_grid_holds_two_parameters():
    fit = curve_fit(DECAY, TIMES, TEMPERATURES, 0.4)
    amplitudes = np.linspace(45, 60, 4)
    taus = np.linspace(12, 18, 5)
    residuals = TEMPERATURES - evaluate_decay(TIMES, amplitudes[:, None], taus[:, None, None], 0)
    expected = 12 * residuals.var(axis=-1) / 0.4**2 - fit.chi2
    assert_allclose(fit.profile.compute_grid(0, 1, amplitudes, taus), expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["counts", "sigma", "scatter"])
def test_95_percent_intervals_cover_the_truth(kind):
    rng = np.random.default_rng(0)
    x, truth = (BIN_CENTRES, (12, 1.2, 0.4)) if kind == "counts" else (TIMES, (52, 15, 28))
    options = {"counts": kind == "counts", "sigma": 0.7 if kind == "sigma" else None}
    start = dict(zip(NAMES, truth, strict=True))
    covered = []
    for _ in range(600):
        mean = evaluate_decay(x, *truth)
        y = rng.poisson(mean) if kind == "counts" else rng.normal(mean, 0.7)
        try:
            fit = curve_fit(DECAY, x, y, start=start, multistart=False, **options)
        except FitError:  # the best tau is infinite
            continue
        lower, upper = np.transpose(list(fit.compute_intervals(0.95).values()))
        covered.append((lower <= truth) & (truth <= upper))
    assert len(covered) > 590
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.02)
