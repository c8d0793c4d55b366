import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from pmlfit import FitError, least_squares

X4, Y4, SIGMA4 = np.arange(4.0), np.array([1.0, 3, 4, 8]), np.array([1.0, 1, 1, 2])
SEEDS = st.integers(0, 10**6)


def scan_minimum_chi2(x, y, sx, sy, intercept=True):
    magnitudes = np.geomspace(1e-8, 1e8, 20_000)
    m = np.append(-magnitudes, magnitudes)[:, None]
    weight = 1 / (np.square(sy) + m**2 * np.square(sx))
    residual = y - m * x
    if intercept:
        residual -= np.average(residual, 1, weight, keepdims=True)
    return np.sum(weight * residual**2, axis=1).min()


@pytest.mark.parametrize(
    ("x", "y", "sx", "sy"), [(1000, 12, 1000, 0.1), (6, -999, 0.1, 1000), (1e9, 12, 1e9, 0.1)]
)
def test_an_outlier_with_a_large_error_has_no_effect(x, y, sx, sy):
    x, y, sx, sy = [1, 2, 3, 4, 5, x], [2, 4, 6, 8, 10, y], [0.1] * 5 + [sx], [0.1] * 5 + [sy]
    fit = least_squares(x, y, sy, sigma_x=sx)
    assert fit.coef[0] == pytest.approx(2, abs=1e-3)
    assert fit.chi2 == pytest.approx(scan_minimum_chi2(x, y, sx, sy), abs=1e-3)


@settings(max_examples=120)
@given(SEEDS, st.booleans(), st.booleans(), st.booleans())
def test_no_slope_is_better_when_errors_span_six_decades(seed, intercept, some_exact, is_shuffled):
    generator = np.random.default_rng(seed)
    n = generator.integers(3, 12)
    true, (sx, sy) = generator.uniform(0, 10, n), 10 ** generator.uniform(-3, 3, (2, n))
    sx[: some_exact * n // 2] = 0
    x, y = generator.normal(true, sx), generator.normal(10 ** generator.uniform(-2, 2) * true, sy)
    y = generator.permutation(y) if is_shuffled else y
    fit = least_squares(x, y, sy, sigma_x=sx, intercept=intercept)
    assert fit.chi2 <= scan_minimum_chi2(x, y, sx, sy, intercept) * (1 + 1e-7)
    variance = sy**2 + fit.coef[0] ** 2 * sx**2
    assert fit.chi2 == pytest.approx(np.sum((y - fit.predict(x)) ** 2 / variance), rel=1e-6)


def test_a_vertical_line_is_refused():
    with pytest.raises(FitError, match="no minimum at a finite slope"):
        least_squares([-1, 1, -1, 1], [-5, -5, 5, 5], 0.1, sigma_x=1)


@given(SEEDS, st.booleans())
def test_york_finds_the_minimum_over_the_true_positions(seed, intercept):
    generator = np.random.default_rng(seed)
    true, (sx, sy) = np.linspace(1, 9, 12), generator.uniform(0.1, 0.8, (2, 12))
    x, y = generator.normal(true, sx), generator.normal(intercept - 2 * true, sy)

    def compute_pulls(v):
        return np.append((y - v[-1] * v[:12] - intercept * v[12]) / sy, (x - v[:12]) / sx)

    direct = optimize.least_squares(
        compute_pulls, [*true, *[1] * intercept, -2], ftol=1e-14, xtol=1e-14
    )
    fit = least_squares(x, y, sy, sigma_x=sx, intercept=intercept)
    assert_allclose([fit.coef[0], fit.chi2], [direct.x[-1], 2 * direct.cost], rtol=1e-6)
    assert_allclose(fit.cov, np.linalg.inv(direct.jac.T @ direct.jac)[12:, 12:], rtol=1e-4)


def test_york_with_timestamps_and_with_exact_x():
    near, far = (least_squares(X4 + t, Y4, SIGMA4, sigma_x=0.3) for t in (0, 1.7e9))
    assert_allclose(far.predict_err(X4 + 1.7e9), near.predict_err(X4), rtol=1e-10)
    assert_allclose(far.predict(X4 + 1.7e9), near.predict(X4), rtol=1e-10)
    assert_allclose(least_squares(X4, Y4, SIGMA4, sigma_x=0).coef, [71 / 38])


def minimise_chi2(x, y, sx, sy, line, systematic=0.0):
    """Return the lowest χ² of the lines (intercept, slope) = line(t), for t from 0.3 to 30."""

    def compute_chi2(t):
        intercept, slope = line(t)
        residuals = y - intercept - slope * x
        covariance = np.diag(sy**2 + slope**2 * sx**2) + systematic**2
        return residuals @ np.linalg.solve(covariance, residuals)

    return optimize.minimize_scalar(compute_chi2, bounds=(0.3, 30)).fun


@pytest.mark.parametrize("systematic", [0, 2])
def test_intervals_end_where_chi2_has_risen_by_one(systematic):
    sx = np.array([0.3, 0.6, 0.9, 0.5])
    fit = least_squares(X4, Y4, SIGMA4, sigma_x=sx, systematic=systematic)
    intervals = fit.compute_intervals(x_at=[9])
    lines = {
        "slope": lambda end: lambda t: (t - 15, end),
        "intercept": lambda end: lambda t: (end, t),
        "x at 9": lambda end: lambda t: (9 - t * end, t),
    }
    for name, make_line in lines.items():
        chi2 = [
            minimise_chi2(X4, Y4, sx, SIGMA4, make_line(end), systematic) for end in intervals[name]
        ]
        assert_allclose(chi2, fit.chi2 + 1, atol=2e-3)
    lower, upper = intervals["slope"]
    assert upper - fit.coef[0] > 1.2 * (fit.coef[0] - lower)
    assert_allclose(fit.profile.compute_scan(0, np.array(intervals["intercept"])), 1, atol=0.01)


def test_the_interval_of_a_line_through_the_origin():
    fit = least_squares(X4, Y4, SIGMA4, sigma_x=0.5, intercept=False)
    for m in fit.compute_intervals()["slope"]:
        chi2 = np.sum((Y4 - m * X4) ** 2 / (SIGMA4**2 + m**2 / 4))
        assert chi2 == pytest.approx(fit.chi2 + 1, abs=1e-3)


def test_the_slope_is_open_if_a_vertical_line_fits():
    fit = least_squares(X4, Y4, SIGMA4, sigma_x=3)  # a vertical line has χ² = 5/9
    intervals = fit.compute_intervals(derived={"inverse": "1/slope"})
    assert intervals["slope"][1] == np.inf and intervals["intercept"][0] == -np.inf
    assert 0 < intervals["slope"][0] < fit.coef[0]
    assert intervals["inverse"][0] == pytest.approx(0, abs=1e-4)


@given(SEEDS)
def test_slope_intervals_are_right_for_any_ratio_of_errors(seed):
    generator = np.random.default_rng(seed)
    sx, sy = 10 ** generator.uniform([[-3], [-6]], 0, (2, 1)) * generator.uniform(1, 2, (2, 6))
    x, y = generator.normal(np.arange(6), sx), generator.normal(2 * np.arange(6), sy)
    fit = least_squares(x, y, sy, sigma_x=sx)
    for m in filter(np.isfinite, fit.compute_intervals()["slope"]):
        weights = 1 / (sy**2 + m**2 * sx**2)
        residuals = y - m * x - np.average(y - m * x, weights=weights)
        assert weights @ residuals**2 == pytest.approx(fit.chi2 + 1, abs=5e-3)
