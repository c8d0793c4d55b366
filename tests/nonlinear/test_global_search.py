import numpy as np
import pytest
from numpy.testing import assert_allclose

from pmlfit import FitError, curve_fit
from pmlfit.nonlinear.multistart import MultiStartSearch

X = np.linspace(0, 10, 50)
PEAK = "A*exp(-(x-m)^2/(2*w^2))"
WAVE = "A*sin(w*x + p)"


def add_noise(y, sigma, seed=0):
    return np.random.default_rng(seed).normal(y, sigma)


def compute_peak(x, A, m, w):
    return A * np.exp(-((x - m) ** 2) / (2 * w**2))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (None, [1, 5, 1]),
        ({"A": -1, "w": 5.1, "p": 10}, [-1, 5, 1 + 3 * np.pi]),
        ({"A": 1, "w": -5.1, "p": 2}, [1, -5, np.pi - 1]),
        ({"w": 36}, [1, 5 + 2 * np.pi / X[1], 1]),
    ],
)
def test_equivalent_wave_is_canonical_or_nearest_the_start(start, expected):
    fit = curve_fit(WAVE, X, add_noise(np.sin(5 * X + 1), 0.01), 0.01, start=start)
    assert_allclose(fit.coef, expected, atol=0.02)


def test_black_box_wave_is_canonical():
    def compute_wave(x, A, w, p):
        x = np.asarray(x, float)
        x *= w  # must not modify the data
        return A * np.sin(x + p)

    fit = curve_fit(compute_wave, X, add_noise(np.sin(5 * X + 1), 0.01), 0.01)
    assert_allclose(fit.coef, [1, 5, 1], atol=0.02)


def test_widths_are_positive_and_terms_ascend():
    y = compute_peak(X, 2, 7, 0.5) + compute_peak(X, 1, 3, 0.8)
    fit = curve_fit(PEAK + " + B*exp(-(x-n)^2/(2*v^2))", X, y)
    assert_allclose(fit.coef, [1, 3, 0.8, 2, 7, 0.5])


@pytest.mark.parametrize("start", [None, {"A": 1, "m": 5}], ids=["no start", "on the saddle"])
def test_competing_minimum_is_reported(start):
    y = compute_peak(X, 1, 3, 0.5) + compute_peak(X, 1, 7, 0.5)
    fit = curve_fit(PEAK, X, y, 0.1, fixed={"w": 0.5}, start=start)
    assert abs(fit.values["m"] - 5) == pytest.approx(2, abs=1e-3)
    assert f"m = {10 - round(fit.values['m'])}" in fit.remarks[0]
    assert "A different minimum" in repr(fit)
    unequal = repr(curve_fit(PEAK, X, y + compute_peak(X, 0.1, 3, 0.5)))
    assert "A different" not in unequal and "The residuals show a pattern" in unequal


@pytest.mark.parametrize("sigma", [None, 0.1])
def test_start_in_a_poor_minimum_is_overruled(sigma):
    start = {"A": 1, "w": 1, "p": 0}
    fit = curve_fit(WAVE, X, add_noise(np.sin(5 * X), 0.1), sigma, start=start)
    assert fit.values["w"] == pytest.approx(5, abs=0.05)
    assert "far poorer minimum" in fit.remarks[0]


def test_start_that_misses_a_weak_wave_in_uneven_data():
    x = np.random.default_rng(0).uniform(0, 100, 100)
    y = add_noise(5 * np.sin(0.3 * x) + 0.3 * np.sin(2.9 * x), 0.1)
    fit = curve_fit("A*sin(w*x) + B*sin(v*x)", x, y, start={"A": 5, "w": 0.3, "B": 0.3, "v": 1.5})
    assert fit.values["v"] == pytest.approx(2.9, abs=0.01)


@pytest.mark.parametrize("seed", [0, 1, pytest.param(5, marks=pytest.mark.slow)])
def test_errors_on_x_do_not_favour_a_fast_oscillation(seed):
    rng = np.random.default_rng(seed)
    x = np.linspace(-0.045, 0.045, 21)
    u = np.sin(rng.normal(x, 0.0012)) / 633e-9
    intensity = np.sinc(1.3e-5 * u) ** 2 * np.cos(np.pi * 5e-5 * u) ** 2
    sigma = 0.02 + 0.03 * intensity
    formula = "I0*sinc(b*sin(x)/633e-9)^2*cos(pi*g*sin(x)/633e-9)^2"
    fit = curve_fit(formula, x, rng.normal(intensity, sigma), sigma, sigma_x=0.0012)
    assert_allclose(fit.coef, [1, 1.3e-5, 5e-5], rtol=0.2)


@pytest.mark.parametrize(
    "formula", ["c+A*cos(2*w*x)", "c+A*cos(w*x)^2", "c+A*cos(w*x)*cos(x*w)", "c+(A*cos(w*x))^2"]
)
def test_near_alias_loses_in_every_spelling(formula):
    for seed in range(4):
        x = np.random.default_rng(seed).normal(np.arange(40.0), 0.01)
        fit = curve_fit(formula, x, add_noise(np.cos(1.1 * x) ** 2, 0.1, seed + 10), 0.1)
        assert fit.values["w"] == pytest.approx(1.1, abs=0.01)


def test_without_multistart_the_local_minimum_is_returned():
    y = add_noise(compute_peak(X, 2, 7, 0.5) + compute_peak(X, 1, 3, 0.5), 0.02)
    start = {"A": 1, "m": 3.2, "w": 0.6}
    assert curve_fit(PEAK, X, y, 0.02, start=start).values["m"] == pytest.approx(7, abs=0.05)
    fit = curve_fit(PEAK, X, y, 0.02, start=start, multistart=False)
    assert (fit.values["m"], fit.remarks) == (pytest.approx(3, abs=0.05), ())
    with pytest.raises(FitError, match="leave out multistart=False"):
        curve_fit("log(x + a)", X, y, start={"a": -1}, multistart=False)


@pytest.mark.parametrize(
    ("amplitude", "row_count", "fit_count"), [(30, 1000, 500), (1, 1000, 20), (1.5, 100, 20)]
)
def test_good_start_needs_no_full_search(amplitude, row_count, fit_count, monkeypatch):
    monkeypatch.delattr(MultiStartSearch, "find_minima")
    x = np.linspace(0, 10, row_count)
    for seed in range(fit_count):
        y = add_noise(amplitude * np.sin(3 * x + 1), 1, seed)
        fit = curve_fit(WAVE, x, y, start={"A": amplitude, "w": 3, "p": 1})
        assert fit.values["w"] == pytest.approx(3, abs=0.2)


def test_screening_finds_a_weak_peak_that_the_start_misses():
    x = np.linspace(0, 10, 100)
    y = add_noise(compute_peak(x, 0.8, 2, 0.4) + compute_peak(x, 2.2, 7, 0.4), 1, seed=3)
    fit = curve_fit(PEAK, x, y, 1, start={"A": 1, "m": 2, "w": 0.4})
    assert fit.values["m"] == pytest.approx(7, abs=0.3)


def test_warm_start_does_not_lose_a_line_between_its_rows():
    x = np.linspace(0, 100, 50_000)
    y = add_noise(compute_peak(x, 1, 61.3, 0.01) + 9 * np.exp(-x / 40), 0.1)
    start = {"A": 0.8, "m": 61.305, "w": 0.012, "B": 8, "t": 30}
    fit = curve_fit(PEAK + " + B*exp(-x/t)", x, y, 0.1, start=start, multistart=False)
    assert_allclose(fit.coef, [1, 61.3, 0.01, 9, 40], rtol=0.15)


def test_sparse_counts_are_not_taken_for_structure(monkeypatch):
    monkeypatch.delattr(MultiStartSearch, "find_minima")
    x = np.linspace(0, 10, 1000)
    start = {"A": 50, "m": 5, "w": 1, "c": 0.2}
    for counts in np.random.default_rng(0).poisson(compute_peak(x, 50, 5, 1) + 0.2, (20, 1000)):
        assert curve_fit(PEAK + " + c", x, counts, counts=True, start=start).remarks == ()


@pytest.mark.parametrize("formula", ["A*exp(-x/t) + B + C", "A*C*exp(-x/t) + B", "A*x + B*x + C"])
def test_redundant_parameters_stay_of_moderate_size(formula):
    for seed in range(4):
        fit = curve_fit(formula, X, add_noise(5 * np.exp(-X / 2) + 1, 0.1, seed), 0.1)
        assert len(fit.undetermined) == 2
        assert np.abs(fit.curve.p).max() < 1e4


def test_redundant_offset_in_an_exponential_does_not_overflow():
    for seed in range(5):
        y = add_noise(5 * np.exp(-X / 2) + 1, 0.1, seed)
        fit = curve_fit("A*exp(-(x-x0)/t) + B", X, y, 0.1)
        assert fit.undetermined == ("A", "x0")
        assert fit.values["t"] == pytest.approx(2, abs=0.2)
