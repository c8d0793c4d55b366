"""The expression tree, its operations with their partial derivatives, and its evaluation."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Operation(NamedTuple):
    """A function, and the rule for its partial derivatives.

    Attributes
    ----------
    function : callable
        Evaluates the operation on NumPy arrays or scalars.
    partials : callable or None
        ``partials(result, *arguments)`` returns one derivative for each argument. None marks a
        piecewise-constant function.
    """

    function: Callable[..., Any]
    partials: Callable[..., tuple[Any, ...]] | None


def _make_predicate(ufunc: Callable[..., Any]) -> Operation:
    """Return `ufunc` with True as 1.0 and False as 0.0, so that it can multiply a term."""
    return Operation(lambda *values: ufunc(*values).astype(np.float64), None)


def _wrap_special_function(name: str) -> Callable[..., Any]:
    def call_special_function(*arguments: Any) -> Any:
        import scipy.special  # imported on first use: the import is slower than most fits

        return getattr(scipy.special, name)(*arguments)

    return call_special_function


ERF_SLOPE = 2 / math.sqrt(math.pi)  # erf′(0)

# The keys are the names of the NumPy and SciPy functions.
OPERATIONS = {
    "add": Operation(operator.add, lambda f, u, v: (1, 1)),
    "subtract": Operation(operator.sub, lambda f, u, v: (1, -1)),
    "multiply": Operation(operator.mul, lambda f, u, v: (v, u)),
    "divide": Operation(operator.truediv, lambda f, u, v: (1 / v, f * (-1 / v))),
    "power": Operation(operator.pow, lambda f, u, v: (v * u ** (v - 1), f * np.log(u))),
    "negative": Operation(operator.neg, lambda f, u: (-1,)),
    "sqrt": Operation(np.sqrt, lambda f, u: (0.5 / f,)),
    "cbrt": Operation(np.cbrt, lambda f, u: (f / (3 * u),)),
    "exp": Operation(np.exp, lambda f, u: (f,)),
    "expm1": Operation(np.expm1, lambda f, u: (np.exp(u),)),
    "log": Operation(np.log, lambda f, u: (1 / u,)),
    "log1p": Operation(np.log1p, lambda f, u: (1 / (1 + u),)),
    "log2": Operation(np.log2, lambda f, u: (1 / math.log(2) / u,)),
    "log10": Operation(np.log10, lambda f, u: (1 / math.log(10) / u,)),
    "sin": Operation(np.sin, lambda f, u: (np.cos(u),)),
    "cos": Operation(np.cos, lambda f, u: (-np.sin(u),)),
    "tan": Operation(np.tan, lambda f, u: (1 + f**2,)),
    "arcsin": Operation(np.arcsin, lambda f, u: (1 / np.sqrt(1 - u**2),)),
    "arccos": Operation(np.arccos, lambda f, u: (-1 / np.sqrt(1 - u**2),)),
    "arctan": Operation(np.arctan, lambda f, u: (1 / (1 + u**2),)),
    "arctan2": Operation(np.arctan2, lambda f, u, v: (v / (u**2 + v**2), -u / (u**2 + v**2))),
    "sinh": Operation(np.sinh, lambda f, u: (np.cosh(u),)),
    "cosh": Operation(np.cosh, lambda f, u: (np.sinh(u),)),
    "tanh": Operation(np.tanh, lambda f, u: (np.cosh(u) ** -2,)),
    "arcsinh": Operation(np.arcsinh, lambda f, u: (1 / np.sqrt(u**2 + 1),)),
    "arccosh": Operation(np.arccosh, lambda f, u: (1 / np.sqrt(u**2 - 1),)),
    "arctanh": Operation(np.arctanh, lambda f, u: (1 / (1 - u**2),)),
    "sinc": Operation(np.sinc, lambda f, u: ((np.cos(math.pi * u) - f) / u,)),
    "erf": Operation(_wrap_special_function("erf"), lambda f, u: (ERF_SLOPE * np.exp(-(u**2)),)),
    "erfc": Operation(_wrap_special_function("erfc"), lambda f, u: (-ERF_SLOPE * np.exp(-(u**2)),)),
    "j0": Operation(_wrap_special_function("j0"), lambda f, u: (-apply_operation("j1", u),)),
    "j1": Operation(_wrap_special_function("j1"), lambda f, u: (apply_operation("j0", u) - f / u,)),
    "gamma": Operation(
        _wrap_special_function("gamma"), lambda f, u: (f * apply_operation("polygamma", 0, u),)
    ),
    "gammaln": Operation(
        _wrap_special_function("gammaln"), lambda f, u: (apply_operation("polygamma", 0, u),)
    ),
    "polygamma": Operation(  # the order n is an integer, and so has no derivative
        _wrap_special_function("polygamma"),
        lambda f, n, u: (math.nan, apply_operation("polygamma", n + 1, u)),
    ),
    "hypot": Operation(np.hypot, lambda f, u, v: (u / f, v / f)),
    "absolute": Operation(np.absolute, lambda f, u: (np.sign(u),)),
    "maximum": Operation(np.maximum, lambda f, u, v: (u >= v, u < v)),
    "minimum": Operation(np.minimum, lambda f, u, v: (u <= v, u > v)),
    "where": Operation(np.where, lambda f, test, u, v: (0, test != 0, test == 0)),
    "sign": Operation(np.sign, None),
    "floor": Operation(np.floor, None),
    "less": _make_predicate(np.less),
    "less_equal": _make_predicate(np.less_equal),
    "greater": _make_predicate(np.greater),
    "greater_equal": _make_predicate(np.greater_equal),
    "equal": _make_predicate(np.equal),
    "not_equal": _make_predicate(np.not_equal),
    "logical_and": _make_predicate(np.logical_and),
    "logical_or": _make_predicate(np.logical_or),
    "logical_not": _make_predicate(np.logical_not),
}
# Functions that expand to a composition of OPERATIONS.
MACROS: dict[str, Callable[..., "Expression"]] = {
    "abs": lambda u: np.absolute(u),
    "ln": lambda u: np.log(u),
    "asin": lambda u: np.arcsin(u),
    "acos": lambda u: np.arccos(u),
    "atan": lambda u: np.arctan(u),
    "atan2": lambda u, v: np.arctan2(u, v),
    "max": lambda u, v: np.maximum(u, v),
    "min": lambda u, v: np.minimum(u, v),
    "positive": lambda u: u,
    "square": lambda u: u**2,
    "radians": lambda u: u * (math.pi / 180),
    "deg2rad": lambda u: u * (math.pi / 180),
    "degrees": lambda u: u * (180 / math.pi),
    "expit": lambda u: 1 / (1 + np.exp(-u)),
    "factorial": lambda u: apply_operation("gamma", u + 1),
    "heaviside": lambda u, at_zero=1: (u > 0) + at_zero * (u == 0),
    "clip": lambda u, low, high: np.minimum(np.maximum(u, low), high),
    "bitwise_and": lambda u, v: np.logical_and(u, v),
    "bitwise_or": lambda u, v: np.logical_or(u, v),
}


class Expression(NDArrayOperatorsMixin):
    """A node of an expression tree: a number, a name, or an operation on other nodes.

    Arithmetic operators and NumPy ufuncs on nodes build new nodes.

    Attributes
    ----------
    kind : str
        "number", "name", or a key of `OPERATIONS`.
    value : numpy.float64 or str or None
        The number or the name of a leaf.
    names : frozenset of str
        The names that occur in the subtree.
    size : int
        The node count of the subtree, with shared nodes counted at each occurrence.
    """

    def __init__(
        self,
        kind: str,
        arguments: tuple["Expression", ...] = (),
        value: Any = None,
        operation: Operation | None = None,
    ) -> None:
        self.kind = kind
        self.arguments = arguments
        self.value = value
        self.operation = operation
        self.names: frozenset[str] = frozenset([value] if kind == "name" else [])
        self.size = 1
        for argument in arguments:
            self.names |= argument.names
            self.size += argument.size

    @property
    def key(self) -> int | str:
        """A dictionary key for the node. Leaves with the same name share one."""
        return str(self.value) if self.kind == "name" else id(self)

    def is_number(self, value: float) -> bool:
        """Return whether the node is the constant `value`."""
        return self.kind == "number" and bool(self.value == value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return apply_operation(ufunc.__name__, *inputs)

    def __bool__(self) -> bool:
        raise TypeError("an Expression has no truth value")


def make_symbol(name: str) -> Expression:
    """Return the leaf for `name`."""
    return Expression("name", value=name)


def convert_to_expression(value: Any) -> Expression:
    """Return `value` if it is an Expression, and otherwise the leaf for ``float(value)``."""
    if isinstance(value, Expression):
        return value
    return Expression("number", value=np.float64(float(value)))


def apply_operation(kind: str, *inputs: Any) -> Expression:
    """Return the node for an operation, with constants folded and unit factors removed.

    Parameters
    ----------
    kind : str
        A key of `OPERATIONS` or `MACROS`.
    *inputs : Expression or float
        The arguments.
    """
    arguments = tuple(map(convert_to_expression, inputs))
    if kind in MACROS:
        return MACROS[kind](*arguments)
    operation = OPERATIONS[kind]
    node = Expression(kind, arguments, operation=operation)
    if not node.names:
        with np.errstate(all="ignore"):
            value = operation.function(*(argument.value for argument in arguments))
        return convert_to_expression(value)
    if kind in ("multiply", "divide", "power") and arguments[1].is_number(1):
        return arguments[0]
    if kind == "multiply" and arguments[0].is_number(1):
        return arguments[1]
    return node


def sort_topologically(*roots: Expression) -> list[Expression]:
    """Return each node under `roots` once, after its arguments."""
    visited: dict[int, Expression] = {}
    stack = list(reversed(roots))
    while stack:
        pending = [argument for argument in stack[-1].arguments if id(argument) not in visited]
        if pending:
            stack += reversed(pending)
        else:
            node = stack.pop()
            visited[id(node)] = node
    return list(visited.values())


def list_names(root: Expression) -> tuple[str, ...]:
    """Return the names under `root`, in order of first occurrence."""
    leaves = (node for node in sort_topologically(root) if node.kind == "name")
    return tuple(dict.fromkeys(leaf.value for leaf in leaves))


def substitute_names(root: Expression, replacements: Mapping[str, Any]) -> Expression:
    """Return `root` with each name in `replacements` replaced by its number or Expression."""
    rebuilt: dict[int, Expression] = {}
    for node in sort_topologically(root):
        if node.names.isdisjoint(replacements):
            rebuilt[id(node)] = node
        elif node.kind == "name":
            rebuilt[id(node)] = convert_to_expression(replacements[node.value])
        else:
            arguments = (rebuilt[id(argument)] for argument in node.arguments)
            rebuilt[id(node)] = apply_operation(node.kind, *arguments)
    return rebuilt[id(root)]


class CompiledExpression:
    """A flat sequence of NumPy calls that evaluates `outputs`, without common subexpressions.

    Parameters
    ----------
    outputs : sequence of Expression
        The nodes to evaluate.
    inputs : iterable of str
        The names, in the order in which a call passes their values.
    """

    def __init__(self, outputs: Sequence[Expression], inputs: Iterable[str]) -> None:
        nodes = sort_topologically(*outputs)
        slot_indices: dict[int | str, int] = {name: index for index, name in enumerate(inputs)}
        input_count = len(slot_indices)
        # Keyed by the exact representation, so that 0.0 and -0.0 stay distinct.
        constants = {node.value.hex(): node.value for node in nodes if node.kind == "number"}
        self._constants = list(constants.values())
        shared: dict[Any, int] = {key: index for index, key in enumerate(constants, input_count)}
        self.steps: list[tuple[Callable[..., Any], Callable[..., Any]]] = []
        for node in nodes:
            if node.kind == "number":
                slot_indices[node.key] = shared[node.value.hex()]
            elif node.operation is not None:
                operands = [slot_indices[argument.key] for argument in node.arguments]
                instruction = (node.operation.function, *operands)
                if instruction not in shared:
                    shared[instruction] = input_count + len(shared)
                    self.steps.append((node.operation.function, _make_getter(operands)))
                slot_indices[node.key] = shared[instruction]
        self._get_outputs = _make_getter([slot_indices[node.key] for node in outputs])
        self._first_output_slot = slot_indices[outputs[0].key]

    def __call__(self, *inputs: Any, replace_non_finite: bool = False) -> Sequence[Any]:
        """Return the outputs for `inputs`, which are NumPy arrays or scalars.

        With `replace_non_finite`, every step after the first output gives 0 in place of NaN or
        ±inf. That is the limit of a derivative of the form 0 × ∞, such as ∂(x^b)/∂b at x = 0.
        """
        slots = [*inputs, *self._constants]
        for function, get_operands in self.steps:
            result = function(*get_operands(slots))
            if replace_non_finite and len(slots) > self._first_output_slot:
                result = np.where(np.isfinite(result), result, 0.0)
            slots.append(result)
        return self._get_outputs(slots)


def _make_getter(indices: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """Return an itemgetter that yields a sequence even for a single index."""
    if len(indices) == 1:
        return operator.itemgetter(slice(indices[0], indices[0] + 1))
    return operator.itemgetter(*indices)
