"""Errors that are formulas of y's own column, checked against independent estimators."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize

import pmlfit
from pmlfit.tables import irls
from tests.support import ROOT

X = np.arange(1.0, 13)
NOISE = np.random.default_rng(0).normal(size=(2, len(X)))


@pytest.fixture
def fit_columns(command):
    def run_fit(flags, **columns):
        values = np.column_stack(list(columns.values()))
        np.savetxt("data.csv", values, "%.17g", ",", header=",".join(columns), comments="")
        return command("fit", "data.csv", "--json", "--as-written", *shlex.split(flags))

    return run_fit


def get_line(run):
    return [run.json["parameters"][name]["value"] for name in ("slope", "intercept")]


def iterate_polyfit(y, compute_sigma):
    """Return the slope, the intercept and their errors, by plain fixed-point iteration."""
    curve = y
    for _ in range(200):
        line, cov = np.polyfit(X, y, 1, w=1 / compute_sigma(curve), cov="unscaled")
        curve = np.polyval(line, X)
    return line, np.sqrt(cov.diagonal())


@pytest.mark.parametrize(
    ("flags", "transform", "compute_sigma"),
    [
        ("--y U --error U=10%", lambda U: U, lambda f: 0.1 * f),
        ("--y U --error U=10% --model slope*x+intercept", lambda U: U, lambda f: 0.1 * f),
        ("--y U --sigma 0.1*U+0.2", lambda U: U, lambda f: 0.1 * f + 0.2),
        ("--y U^2 --error U=10%+0.3", np.square, lambda f: 0.2 * f + 0.6 * np.sqrt(f)),
        ("--y U^2 --error U^2=5%", np.square, lambda f: 0.05 * f),
        ("--y U^2 --error U^2=0.5*U", np.square, lambda f: 0.5 * np.sqrt(f)),
        ("--y log(U) --error U=sqrt(U)", np.log, lambda f: np.exp(-f / 2)),
        ("--y 1/U --error U=10%", np.reciprocal, lambda f: 0.1 * f),
        ("--y U/x --error U=sqrt(U)", lambda U: U / X, lambda f: np.sqrt(f / X)),
    ],
)
def test_error_is_evaluated_on_the_curve(fit_columns, flags, transform, compute_sigma):
    U = (X + 9) * (1 + 0.1 * NOISE[0])
    run = fit_columns(f"--x x {flags}", x=X, U=U)
    line, errors = iterate_polyfit(transform(U), compute_sigma)
    assert_allclose(get_line(run), line, rtol=1e-5)
    assert run.json["parameters"]["slope"]["error"] == pytest.approx(errors[0], rel=1e-4)
    assert any("evaluated on the fitted curve" in note for note in run.json["notes"])


@pytest.mark.parametrize(
    ("errors", "compute_sigma"),
    [
        ("N=3% t=4%", lambda f, t: 0.05 * f),
        ("N=sqrt(N)", lambda f, t: np.sqrt(f / t)),
        ("N/t=sqrt(N)/t", lambda f, t: np.sqrt(f / t)),
        ("N/t=0.05*N/t", lambda f, t: 0.05 * f),
    ],
)
def test_y_is_a_formula_of_two_columns(fit_columns, errors, compute_sigma):
    t = 5 + NOISE[1]
    N = t * (X + 9) * (1 + 0.1 * NOISE[0])
    run = fit_columns(f"--x x --y N/t --error {errors}", x=X, N=N, t=t)
    line, _ = iterate_polyfit(N / t, lambda f: compute_sigma(f, t))
    assert_allclose(get_line(run), line, rtol=1e-5)


@pytest.mark.parametrize("errors", ["y=dy", "y=0.1*x", "y=dy+0*x"])
def test_other_errors_are_evaluated_on_the_readings(fit_columns, errors):
    y = X * (1 + 0.1 * NOISE[0])
    run = fit_columns(f"--x x --y y --error {errors}", x=X, y=y, dy=0.1 * y)
    assert_allclose(get_line(run), np.polyfit(X, y, 1, w=1 / (y if "dy" in errors else X)))
    assert not any("fitted curve" in note for note in run.json["notes"])


def test_errors_on_x_use_the_likeliest_true_x(fit_columns):
    x = X + 3 + 0.7 * NOISE[1]
    y = (X + 3) * (1 + 0.1 * NOISE[0])
    sigma = 0.1 * y
    for _ in range(30):
        line = minimize(
            lambda p, sigma=sigma: np.sum(
                (y - np.polyval(p, x)) ** 2 / (sigma**2 + 0.49 * p[0] ** 2)
            ),
            [1, 0],
            tol=1e-10,
        ).x
        residual = y - np.polyval(line, x)
        sigma = 0.1 * (y - residual * sigma**2 / (sigma**2 + 0.49 * line[0] ** 2))
    assert_allclose(get_line(fit_columns("--error y=10% x=0.7", x=x, y=y)), line, rtol=1e-4)


def test_ridge_is_reweighted(fit_columns):
    y = X * (1 + 0.1 * NOISE[0])

    def compute_normal_equation(slope):
        return np.sum(X * (y - slope * X) / (0.1 * slope * X) ** 2) - 300 * slope

    run = fit_columns("--error y=10% --ridge 300 --no-intercept", x=X, y=y)
    assert run.json["coef"] == [pytest.approx(brentq(compute_normal_equation, 0.5, 2), rel=1e-5)]
    run = fit_columns("--error y=10% --ridge cv --plot cv.png", x=X, y=y)
    assert run.json["lam_ridge"] == run.json["cross_validation"]["best_lam"]


def test_sqrt_with_empty_bins_is_the_poisson_fit(command):
    flags = ["--y", "N", "--model", "A*exp(-t/tau)+B", "--json"]
    run = command("fit", ROOT / "docs" / "decay.csv", *flags, "--error", "N=sqrt(N)")
    assert_allclose(run.json["coef"], [59.090, 60.725, 1.2839], rtol=1e-4)  # from iminuit
    assert run.json["method"] == "Poisson likelihood"


def test_sqrt_with_empty_bins_in_a_linear_fit(fit_columns):
    N = np.array([1, 0, 2, 1, 3, 0, 4, 2, 5, 3, 7, 4])
    assert fit_columns("--y N --degree 0 --error N=sqrt(N)", N=N).json["parameters"]["mean"] == {
        "value": pytest.approx(N.mean()),
        "error": pytest.approx(np.sqrt(N.sum()) / len(N), rel=1e-5),
        "lower": pytest.approx(2.195, abs=1e-3),
        "upper": pytest.approx(3.138, abs=1e-3),
    }
    curve = np.polyval(get_line(fit_columns("--x x --y N --error N=sqrt(N)", x=X, N=N)), X)
    poisson_score = np.array([X, X**0]) @ (N / curve - 1)
    assert_allclose(poisson_score, 0, atol=1e-3)


def test_a_tail_that_underflows_is_fitted(fit_columns):
    """A Gaussian's Poisson estimates are the moments of the histogram."""
    x = np.arange(-60.0, 61)
    N = np.round(50 * np.exp(-(x**2) / 8)) + (x == 9)
    flags = "--y N/2 --error N=sqrt(N) --model A*exp(-(x-mean)^2/(2*variance))"
    mean = np.average(x, weights=N)
    expected = [mean, np.average((x - mean) ** 2, weights=N)]
    assert_allclose(fit_columns(flags, x=x, N=N).json["coef"][1:], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("flags", "y", "remedy"),
    [
        ("--error y=sqrt(y) --systematic 0.1", [0, 0, 0, 1, 4, 9], "--counts with --model"),
        ("--error y=5% --no-intercept", [0.1, 1.1, 1.9, 3.2, 3.9, 5.1], "5%+0.01"),
        ("--error y=5%", [0, 1.1, 1.9, 3.2, 3.9, 5.1], "5%+0.01"),
    ],
)
def test_an_error_that_vanishes_on_the_curve_is_rejected(fit_columns, flags, y, remedy):
    run = fit_columns(flags, x=np.arange(6), y=y)
    assert run.status == 2 and "line 2" in run.err and remedy in run.err


def test_no_convergence_is_a_fit_error(fit_columns, monkeypatch):
    monkeypatch.setattr(irls, "MAX_ITERATIONS", 2)
    run = fit_columns("--error y=10% --save model.json", x=X, y=X * (1 + 0.1 * NOISE[0]))
    assert run.status == 1 and "did not converge" in run.err
    assert not Path("model.json").exists()


@pytest.mark.slow
def test_percentage_errors_are_unbiased_and_cover(fit_columns):
    rng = np.random.default_rng(1)
    x = np.arange(1.0, 31)
    pulls, reading_pulls = [], []
    for _ in range(600):
        y = x * (1 + 0.15 * rng.normal(size=len(x)))
        slope = fit_columns("--error y=15%", x=x, y=y).json["parameters"]["slope"]
        pulls.append((slope["value"] - 1) / slope["error"])
        biased = pmlfit.least_squares(x, y, 0.15 * y)
        reading_pulls.append((biased.coef[0] - 1) / biased.coef_err[0])
    assert 0.93 <= np.mean(np.abs(pulls) < 1.96) <= 0.97
    assert abs(np.mean(pulls)) < 0.15 and np.mean(reading_pulls) < -1


@pytest.mark.parametrize("counts", [[0, 0, 0, 1, 4, 9], [0, 0, 1, 2, 5, 2, 3, 9, 4, 2]])
def test_line_that_reaches_zero_in_an_empty_bin_is_the_poisson_fit(fit_columns, counts):
    x = np.arange(len(counts))
    run = fit_columns("--x x --y N --error N=sqrt(N)", x=x, N=counts)
    # The Poisson estimate of a line through the origin is the ratio of the sums.
    assert_allclose(get_line(run), [sum(counts) / x.sum(), 0], atol=1e-4)
