import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from pmlfit.formula.autodiff import differentiate, hoist_scalar_factors
from pmlfit.formula.expression import OPERATIONS, CompiledExpression, sort_topologically
from pmlfit.formula.parser import Formula

BINARY = ["add", "subtract", "multiply", "divide", "power", "arctan2", "hypot"]
BINARY += ["maximum", "minimum"]
UNARY = ["factorial"] + [
    name
    for name, operation in OPERATIONS.items()
    if operation.partials and name not in (*BINARY, "where", "polygamma")
]


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_derivatives_match_finite_differences(name):
    function = getattr(np, name, None) or getattr(scipy.special, name)
    u = np.array([0.3, 0.7]) + (name == "arccosh")
    arguments = [u, np.array([0.9, 0.4])][: 1 + (name in BINARY)]
    names = "uv"[: len(arguments)]
    formula = Formula(f"{name}({', '.join(names)})")
    result, *slopes = formula.evaluate(dict(zip(names, arguments, strict=True)), 2, names)
    assert_allclose(result, function(*arguments))
    for slope, step in zip(slopes, 1e-6 * np.eye(len(arguments))[:, :, None], strict=True):
        change = function(*(arguments + step)) - function(*(arguments - step))
        assert_allclose(slope, change / 2e-6, rtol=1e-7, atol=1e-9)


def test_digamma_derivative_at_one():
    result = Formula("polygamma(0, u)").evaluate({"u": np.ones(1)}, 1, ["u"])
    assert_allclose(result[:, 0], [-np.euler_gamma, np.pi**2 / 6])


def test_hoisting_keeps_the_derivatives_and_saves_array_operations():
    formula = Formula("A*exp(-(x-m)^2/(2*s^2))/s - x/(A*m)")
    derivatives = differentiate(formula.expression, ["A", "m", "s"])
    hoisted = hoist_scalar_factors(derivatives, formula.expression, ["x"])
    inputs = np.linspace(1, 4, 7), 1.5, 2.2, 0.7
    original, reordered = (CompiledExpression(nodes, "xAms") for nodes in (derivatives, hoisted))
    assert_allclose(reordered(*inputs), original(*inputs), atol=1e-13)

    def count_array_nodes(nodes):
        return sum("x" in node.names for node in sort_topologically(formula.expression, *nodes))

    assert count_array_nodes(hoisted) < count_array_nodes(derivatives)
