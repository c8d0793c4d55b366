"""The local solver without the search, on one problem for each of its safeguards."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from pmlfit import curve_fit
from pmlfit.nonlinear import trust_region
from pmlfit.nonlinear.factorisation import SvdFactors, factorise_gram
from pmlfit.nonlinear.levenberg_marquardt import find_local_minimum
from pmlfit.nonlinear.model import build_formula_model
from pmlfit.nonlinear.objective import ChiSquareObjective, PoissonDevianceObjective
from tests.nonlinear.support import DECAY, X, draw_noise, evaluate_decay, evaluate_peak


def minimise(formula, x, y, objective_type=ChiSquareObjective, **start):
    model = build_formula_model(formula, ("x",), tuple(start), ())
    objective = objective_type(model, np.array([x], float), np.array(y, float), np.ones(len(y)))
    with np.errstate(all="ignore"):
        return find_local_minimum(objective, np.array(list(start.values()), float))


@pytest.mark.parametrize("held", [None, [False, True, False, False]])
def test_both_factorisations_solve_the_least_squares_problem(held):
    rows = np.random.default_rng(0).normal(size=(20, 5)) * [1e-9, 1, 1e12, 3, 1]
    held_mask = held and np.array(held)
    is_varied = ~np.array(held or [False] * 4)
    jacobian = rows[:, :-1][:, is_varied]
    scale = np.linalg.norm(jacobian, axis=0)
    inverse = np.linalg.pinv(jacobian / scale) / scale[:, None]
    cholesky = factorise_gram(rows.T @ rows, held_mask)
    for factors in cholesky, cholesky.svd, SvdFactors(np.linalg.qr(rows, "r"), held_mask, 1e-13):
        factor = factors.covariance_factor[is_varied]
        assert_allclose(factor @ factor.T, inverse @ inverse.T)
        assert_allclose(factors.step[is_varied], inverse @ rows[:, -1])
        assert_allclose(factor @ factors.z, inverse @ rows[:, -1])
        assert_allclose(factors.step_length, np.linalg.norm(scale * (inverse @ rows[:, -1])))
        assert not factors.step[~is_varied].any()


def test_cholesky_declines_an_ill_conditioned_matrix_whose_pivots_are_large():
    upper = np.eye(21) - np.triu(np.ones((21, 21)), 1)
    assert np.linalg.cond(upper[:-1, :-1]) > 1e6
    assert factorise_gram(upper.T @ upper, None) is None


def test_the_damped_step_is_close_to_the_radius():
    s = np.array([[1, 1e-3], [1, 0.5]])
    steps = trust_region.solve_subproblem(s, np.ones((2, 2)), np.array([10.0, 10.0]))
    assert 10 / 2.6 < np.linalg.norm(steps[0]) <= 10
    assert_allclose(steps[1], [1, 2])
    assert_allclose(trust_region.solve_subproblem(s[0], np.ones(2), 10.0), steps[0])


def test_large_residuals_need_newton_steps():
    # Gauss–Newton alone multiplies the distance to the minimum at a = 0 by −0.99 in each step.
    state = minimise("a - 0.99*x*a^2", [0, 1], [-1, 1], a=0.1)
    assert state.converged
    assert abs(state.p[0]) < 1e-8


def test_a_curved_valley_needs_the_linear_parameters_solved():
    x = np.linspace(50, 125, 16)
    state = minimise("A*exp(b/(x+c))", x, 0.005 * np.exp(6000 / (x + 345)), A=0.02, b=4000, c=250)
    assert state.converged
    assert state.steps < 30
    assert_allclose(state.p, [0.005, 6000, 345], rtol=1e-8)


def test_a_start_on_a_ridge_escapes_the_saddle_point():
    x = np.linspace(-5, 5, 41)
    y = evaluate_peak(x, 1, -1, 0.5) + evaluate_peak(x, 1, 1, 0.5)
    state = minimise("A*exp(-2*(x-m)^2)", x, y, A=1, m=0)
    grid = np.linspace(0, 2, 2001)[:, None]
    shapes = evaluate_peak(x, 1, grid, 0.5)
    expected = grid[np.argmax((shapes @ y) ** 2 / np.sum(shapes**2, axis=1)), 0]
    assert state.converged
    assert abs(state.p[1]) == pytest.approx(expected, abs=1e-3)


def test_a_step_moves_although_its_derivative_is_zero():
    state = minimise("a + b*(x > x0)", X, (X > 6) + draw_noise(0.01), a=0, b=1, x0=4.5)
    assert np.array_equal(state.p[2] < X, X > 6)


def test_a_minimum_at_a_corner_converges():
    x = np.arange(11.0)
    y = np.abs(x - 5) - (x == 5) + draw_noise(0.01, 11)
    state = minimise("a + b*abs(x - x0)", x, y, a=0, b=1, x0=4.3)
    assert state.converged
    assert_allclose(state.p, [*np.polyfit(np.abs(x - 5), y, 1)[::-1], 5], rtol=1e-6)


def test_a_descent_to_infinity_does_not_converge():
    assert not minimise(DECAY, X, 1 - 2 * X, A=1, tau=5, B=0).converged


@pytest.mark.parametrize("origin", [0, 100])
def test_a_wave_read_at_its_turning_points(origin):
    x = 0.62 * np.arange(1, 13)
    y = [-7.97, 6.9, -6.09, 5.31, -4.65, 4.06, -3.61, 3.2, -2.73, 2.49, -2.14, 1.89]
    formula = f"A*exp(-g*x)*cos((w - {origin})*x)"
    start = {"A": 9, "g": 0.2, "w": origin + 5.05}
    fit = curve_fit(formula, x, y, 0.05, start=start, multistart=False)
    values, cov = optimize.curve_fit(
        lambda x, A, g: A * np.exp(-g * x), x, np.abs(y), [9, 0.2], np.full(12, 0.05), True
    )
    envelope = values[0] * np.exp(-values[1] * x)
    curvature = np.sum((np.abs(y) - envelope) * envelope * x**2) / 0.05**2
    assert_allclose(fit.coef, [*values, origin + np.pi / 0.62], rtol=1e-6)
    assert_allclose(fit.errors, np.sqrt([*cov.diagonal(), 1 / curvature]), rtol=0.01)


def test_counts_from_a_start_whose_expectation_is_negative():
    counts = np.random.default_rng(1).poisson(evaluate_decay(X, 20, 2, 0.7))
    feasible = minimise(DECAY, X, counts, PoissonDevianceObjective, A=20, tau=2, B=1)
    infeasible = minimise(DECAY, X, counts, PoissonDevianceObjective, A=20, tau=2, B=-3)
    assert infeasible.converged
    assert_allclose(infeasible.p, feasible.p, rtol=1e-6)
