import dataclasses
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pmlfit import FitError, InputError, least_squares, pseudo_experiments
from pmlfit.backend import tf

X4, Y4, SIGMA4 = np.arange(4.0), np.array([1.0, 3, 4, 8]), np.array([1.0, 1, 1, 2])
SEEDS = st.integers(0, 10**6)


def solve_in_rationals(rows, y, sigma=None):
    """Return the parameters and their errors, from the normal equations in exact arithmetic."""
    A, b = np.array(rows, object), np.array([Fraction(v) for v in y])
    weight = np.array([1 / Fraction(s) ** 2 for s in (np.ones(len(y)) if sigma is None else sigma)])
    p = A.shape[1]
    M = np.hstack([(A.T * weight) @ A, np.eye(p, dtype=int).astype(object)])
    for j in range(p):
        M[j] /= M[j, j]
        for i in set(range(p)) - {j}:
            M[i] -= M[i, j] * M[j]
    beta = M[:, p:] @ (A.T * weight) @ b
    scale = 1 if sigma is not None else sum((b - A @ beta) ** 2) / (len(y) - p)
    return beta.astype(float), np.sqrt((scale * M[:, p:].diagonal()).astype(float))


@given(SEEDS, st.integers(1, 8), st.sampled_from([0, 7, 1e3, 1.7e9]), st.booleans(), st.booleans())
def test_polynomials_match_exact_arithmetic(seed, degree, offset, weighted, intercept):
    generator = np.random.default_rng(seed)
    x = offset + np.linspace(0, 20, 25) + generator.random(25)
    y = np.polyval(np.ones(degree + 1), x - offset) + 10 ** generator.uniform(
        -3, 7
    ) * generator.normal(size=25)
    sigma = generator.uniform(0.5, 2, 25) if weighted else None
    rows = [[Fraction(v) ** k for k in range(1 - intercept, degree + 1)] for v in x]
    beta, errors = solve_in_rationals(rows, y, sigma)
    fit = least_squares(x, y, sigma, degree=degree, intercept=intercept)
    assert_allclose([fit.intercept, *fit.coef][1 - intercept :], beta, rtol=1e-12)
    assert_allclose(fit.errors, errors, rtol=1e-10)


@given(SEEDS, st.integers(0, 9))
def test_nearly_collinear_badly_scaled_columns_match_exact_arithmetic(seed, digits):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(30, 1)) + 10.0**-digits * generator.normal(size=(30, 4))
    X, y = (X + 100) * 10 ** generator.uniform(-9, 9, 4), generator.normal(size=30)
    beta, errors = solve_in_rationals([[Fraction(1), *map(Fraction, row)] for row in X], y)
    fit = least_squares(X, y)
    assert_allclose([fit.intercept, *fit.coef], beta, rtol=1e-12)
    assert_allclose(fit.errors, errors, rtol=max(1e-10, 10.0 ** (digits - 14)))


def test_given_errors_are_absolute_and_others_come_from_the_scatter():
    fit, tenfold, unweighted = (least_squares(X4, Y4, s) for s in (SIGMA4, 10 * SIGMA4, None))
    assert_allclose([*fit.errors, fit.cov[0, 1]], [0.873589, 0.584898, -0.394737], atol=1e-6)
    assert fit.p_value == pytest.approx(np.exp(-fit.chi2 / 2))  # the formula for ndf = 2
    assert_allclose(tenfold.errors, 10 * fit.errors)
    assert unweighted.p_value is None
    assert_allclose([*unweighted.coef, *unweighted.coef_err], [2.2, 0.424264], atol=1e-6)


@pytest.mark.parametrize("shape", [(8, 20), (30, 6), (70, 200)])
@pytest.mark.parametrize("intercept", [True, False])
def test_rank_deficient_gives_the_minimum_norm_solution(shape, intercept):
    generator = np.random.default_rng(0)
    X, y = (
        generator.normal(size=shape) * generator.uniform(1, 50, shape[1]),
        generator.normal(size=shape[0]),
    )
    X[:, 1], X[:, 2] = 3 * X[:, 0], 0.1
    expected = np.linalg.pinv(X - intercept * X.mean(axis=0), 1e-12) @ y
    assert_allclose(least_squares(X, y, intercept=intercept).coef, expected, atol=1e-11)


def test_only_undetermined_parameters_lose_their_errors():
    celsius, tiny, y = np.random.default_rng(1).normal(size=(3, 20))
    X = pd.DataFrame({"C": celsius, "K": celsius + 273.15, "tiny": 1e-12 * tiny})
    fit, reduced = least_squares(X, y), least_squares(X[["C", "tiny"]], y)
    assert fit.undetermined == ("intercept", "C", "K")
    assert_allclose(fit.coef, [*[reduced.coef[0] / 2] * 2, reduced.coef[1]])
    assert_allclose(fit.coef_err, [np.nan, np.nan, reduced.coef_err[1]])
    assert_allclose(fit.predict_err(X), reduced.predict_err(X))
    assert np.isnan(fit.predict_err([0, 0, 0])).all()
    assert fit.ndf == 17


def test_a_polynomial_with_too_few_points():
    fit = least_squares(X4, Y4, degree=5)
    assert_allclose(fit.predict(X4), Y4)
    assert np.isnan(fit.coef_err).all()
    with pytest.raises(FitError, match="Lower the degree"):
        least_squares(X4 + 1.7e9, Y4, degree=5)


@pytest.mark.parametrize("convert", [list, np.float32, np.int8, pd.Series, tf.constant, np.vstack])
def test_every_kind_of_column_gives_the_same_fit(convert):
    fit = least_squares(convert(X4), convert(Y4), convert(SIGMA4))
    assert_allclose(fit.coef, [71 / 38], rtol=1e-14)
    assert fit.names == ("x",)


def test_predictions_match_columns_by_name():
    X = pd.DataFrame({"a": X4, "b": X4**2})
    fit = least_squares(X, Y4)
    assert_allclose(fit.predict(X[["b", "a"]]), fit.predict(X.to_numpy()))
    with pytest.raises(InputError, match="'b'"):
        fit.predict(X.rename(columns={"b": "c"}))


def test_a_fit_is_immutable():
    fit = least_squares(X4, Y4)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.intercept = 0
    for array in (fit.coef, fit.coef_err, fit.cov):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_fit_matches_lstsq_without_a_copy(dtype):
    generator = np.random.default_rng(2)
    X = (50 + generator.normal(size=(300_000, 20))).astype(dtype)
    y = X.sum(axis=1) + generator.normal(size=len(X))
    tracemalloc.start()
    fit = least_squares(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    centred = X - X.mean(axis=0, dtype=float)
    expected, chi2, *_ = np.linalg.lstsq(centred, y - y.mean())
    assert_allclose([*fit.coef, fit.chi2], [*expected, *chi2], rtol=1e-11)
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1, 2, np.nan, 4]}, "nan at row 2"),
        ({"X": [1, np.inf, np.nan, 4]}, "row [12], column 0"),
        ({"y": [1, 2, 3]}, "3 values where 4"),
        ({"y": np.ones((4, 2))}, "one column"),
        ({"X": [], "y": []}, "empty"),
        ({"X": list("abcd")}, "real numbers"),
        ({"X": X4 * 1j}, "complex"),
        ({"X": [[1], [2, 3], [4], [5]]}, "equal length"),
        ({"X": np.ma.masked_equal(X4, 1)}, "masked"),
        ({"X": X4 * 1e-200}, "Change the units"),
        ({"X": np.broadcast_to(1.0, (6000, 6000))}, "limits"),
        ({"sigma": [1, 1, 0, 1]}, "row 2"),
        ({"sigma": [1]}, "1 values where 4"),
        ({"degree": 1.5}, "whole"),
        ({"degree": 2, "X": np.ones((4, 2))}, "one x column"),
        ({"sigma_x": 1}, "errors on y"),
        ({"sigma_x": 1, "sigma": 1, "degree": 2}, "straight line"),
    ],
)
def test_invalid_input(change, message):
    with pytest.raises(InputError, match=message):
        least_squares(**{"X": X4, "y": Y4} | change)


def test_each_pseudo_experiment_is_an_ordinary_fit():
    experiments = pseudo_experiments(X4, Y4, SIGMA4, 20_000, seed=3)
    fit = least_squares(X4, Y4 + SIGMA4 * np.random.default_rng(3).standard_normal(4), SIGMA4)
    assert_allclose(
        [*experiments.estimates[0], experiments.chi2[0]], [fit.intercept, *fit.coef, fit.chi2]
    )
    assert_allclose(experiments.coverage, 0.683, atol=0.01)
