import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from pmlfit import FitError, curve_fit
from tests.nonlinear.problems import FUNCTIONS, generate_problem

X = np.linspace(1, 10, 30)


def test_function_is_traced_again_when_its_closure_changes():
    def compute_power(x, a):
        return a * x**exponent

    for exponent in (1, 2):
        assert curve_fit(compute_power, X, 3 * X**exponent).coef == pytest.approx([3])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, e: a * e**x,
        lambda x, a, b: np.where(x > 5, a, b * special.gammaln(x)),
        functools.partial(lambda x, a, b, *, offset: a * np.exp(-x / b) + offset, offset=2),
    ],
)
def test_traced_function_has_exact_derivatives(function):
    fit = curve_fit(function, X, function(X, 3, 1.5))
    assert_allclose(fit.coef, [3, 1.5])
    assert fit.remarks == ()


@pytest.mark.parametrize("name", ["decay in SI", "Arrhenius", "sine"])
def test_black_box_needs_no_start(name):
    problem = generate_problem(name, 1, row_count=50)
    source = f"lambda x, {', '.join(problem.truth)}: np.asarray({problem.formula})"
    fit = curve_fit(eval(source, FUNCTIONS | {"np": np}), problem.x, problem.y, problem.sigma)
    assert fit.chi2 < problem.min_chi2 + 0.01
    assert "numerical" in fit.remarks[-1]


def test_exception_of_a_black_box_is_reported():
    def raise_error(x, a):
        raise ValueError("out of range")

    with pytest.raises(FitError, match="out of range"):
        curve_fit(raise_error, X, X)
