"""A model formula, with its parameters, its derivatives and its algebraic structure."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.formula.autodiff import differentiate, hoist_scalar_factors
from pmlfit.formula.expression import (
    CompiledExpression,
    Expression,
    list_names,
    sort_topologically,
)
from pmlfit.formula.parser import Formula
from pmlfit.validation.dataframes import ColumnNames

MAX_PARAMETERS = 50
CACHE_SIZE = 64  # formulas kept parsed and differentiated, for loops that refit one model
WAVES = ("sin", "cos", "tan", "j0", "j1")
PERIODIC_WAVES = ("sin", "cos", "tan")
CORNERS = ("absolute", "maximum", "minimum")
SUMS = ("add", "subtract", "negative")
PRODUCTS = ("multiply", "divide", "negative")
ALIAS_PENALTY = 20  # the Δχ² by which a wave above the Nyquist frequency must beat a slower one
MAX_ALIASING_ROWS = 2_000  # enough for the median advance of a phase between neighbouring x


class PhaseParameter(NamedTuple):
    """A parameter that only adds an offset to the argument of a wave or an exponential."""

    parameter: int  # its index in `Model.free`
    program: CompiledExpression  # the argument, and its derivative by each free parameter
    periodic: bool


class Model:
    """A model with a formula, and so with exact derivatives.

    Each compiled program takes one array for each of `variables`, then one value for each of
    `free`.

    Attributes
    ----------
    text : str
        The formula.
    variables, parameters, free : tuple of str
        The names of the columns, of all parameters, and of the parameters not in `fixed`.
    value, gradient : CompiledExpression
        Return f, and (f, ∂f/∂p for each free parameter).
    is_linear : ndarray of bool
        A maximal set of free parameters in which f is jointly linear.
    is_nonsmooth : ndarray of bool
        The free parameters that move a corner or a step.
    """

    precision = 1e-13  # relative error of the derivatives, with a safety margin
    has_exact_derivatives = True
    is_row_wise = True  # f at one row depends on no other row, so rows can be subsampled
    call_work = 0  # the overhead of evaluating one parameter vector of a batch, in array elements
    remarks: tuple[str, ...] = ()

    def __init__(
        self,
        text: str,
        expression: Expression,
        variables: ColumnNames,
        parameters: ColumnNames,
        fixed: Mapping[str, float],
    ) -> None:
        if len(parameters) > MAX_PARAMETERS:
            raise InputError(
                f"The model has {len(parameters)} parameters. The limit is {MAX_PARAMETERS}."
            )
        self.text = text
        self.expression = expression
        self.variables = variables
        self.parameters = parameters
        self.fixed = fixed
        self.free = tuple(name for name in parameters if name not in fixed)
        self.last_error: Exception | None = None  # raised by a black-box function
        self.derivatives = differentiate(expression, self.free)
        self.is_nonsmooth = self._find_nonsmooth_parameters()
        self.is_linear = self._find_linear_parameters()
        self.value = self.compile_outputs(expression)
        slopes = hoist_scalar_factors(self.derivatives, expression, variables)
        self.gradient = self.compile_outputs(expression, *slopes)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the formula, since the compiled programs contain lambdas."""
        arguments = (self.text, self.variables, self.parameters, (*self.fixed.items(),))
        return build_formula_model, arguments

    def get_formula(self) -> str:
        """Return the text from which `build_formula_model` rebuilds the model."""
        return self.text

    def compile_outputs(self, *outputs: Expression) -> CompiledExpression:
        """Compile `outputs` into a program with the model's inputs."""
        return CompiledExpression(outputs, self.variables + self.free)

    def evaluate(self, columns: Array, parameters: Array) -> Array:
        """Return f at each point of `columns`, which has shape (variables, rows)."""
        with np.errstate(all="ignore"):
            values: Array = self.value(*columns, *parameters)[0] + np.zeros(columns.shape[1])
        return values

    @cached_property
    def tangent(self) -> CompiledExpression:
        """The program for f and its derivative by the first variable."""
        slopes = differentiate(self.expression, self.variables[:1])
        return self.compile_outputs(self.expression, *slopes)

    @cached_property
    def basis(self) -> CompiledExpression:
        """The program for f and its derivative by each linear parameter."""
        slopes = (self.derivatives[index] for index in np.flatnonzero(self.is_linear))
        return self.compile_outputs(self.expression, *slopes)

    @cached_property
    def amplitudes(self) -> list[int]:
        """The indices of the linear parameters whose term depends on other free parameters."""
        indices = np.flatnonzero(self.is_linear).tolist()
        return [j for j in indices if not self.derivatives[j].names.isdisjoint(self.free)]

    @cached_property
    def phases(self) -> list[Expression]:
        """The arguments of the waves that depend on a free parameter."""
        waves = [node for node in sort_topologically(self.expression) if node.kind in WAVES]
        return [wave.arguments[0] for wave in waves if not wave.names.isdisjoint(self.free)]

    @cached_property
    def shifts(self) -> list[PhaseParameter]:
        """The parameters that only add an offset to the argument of a wave or an exponential."""
        shifts = {}
        for node in sort_topologically(self.expression):
            if node.kind not in (*WAVES, "exp"):
                continue
            slopes = differentiate(node.arguments[0], self.free)
            for j, slope in enumerate(slopes):
                is_constant = slope.names.isdisjoint({*self.variables, self.free[j]})
                if is_constant and not slope.is_number(0):
                    program = self.compile_outputs(*node.arguments, *slopes)
                    shifts[j] = PhaseParameter(j, program, node.kind in WAVES)
        return list(shifts.values())

    @cached_property
    def phase_periods(self) -> dict[int, float]:
        """The period of each parameter in which f is periodic with a constant period, by index."""
        aperiodic = {id(self.expression)}
        aperiodic_names = set()
        for node in reversed(sort_topologically(self.expression)):
            if id(node) in aperiodic and node.kind not in PERIODIC_WAVES:
                aperiodic.update(map(id, node.arguments))
                aperiodic_names.add(node.value)
        periods = {}
        for index, name in enumerate(self.free):
            slopes = [differentiate(u, [name])[0] for u in self.phases if name in u.names]
            if slopes and name not in aperiodic_names and not any(s.names for s in slopes):
                periods[index] = 2 * math.pi / (min(abs(float(s.value)) for s in slopes) or 1)
        return periods

    @cached_property
    def parameter_groups(self) -> Array:
        """Masks of shape (groups, free): the non-linear parameters of each subexpression."""
        nodes = list_subexpressions(self.expression)
        masks = np.array([[name in node.names for name in self.free] for node in nodes])
        groups = np.unique(masks & ~self.is_linear, axis=0)
        return groups[groups.any(axis=1)]

    @cached_property
    def interchangeable_groups(self) -> list[tuple[list[int], list[int]]]:
        """Pairs of lists of non-linear parameters that play the same roles in sibling terms."""
        indices = {name: j for j, name in enumerate(self.free) if not self.is_linear[j]}
        nodes = list_subexpressions(self.expression)
        roles: dict[int, set[str]] = {index: set() for index in indices.values()}
        for shift in self.shifts:
            roles.get(shift.parameter, set()).add("shift")
        for node in nodes:
            for name in node.names & indices.keys() if node.kind not in SUMS + PRODUCTS else ():
                roles[indices[name]].add("wave" if node.kind in WAVES else node.kind)
        pairs = []
        for node in nodes:
            kinds = next((kinds for kinds in (SUMS, PRODUCTS) if node.kind in kinds), None)
            siblings = _flatten_chain(node, kinds) if kinds else node.arguments
            for a, b in combinations(map(list_names, siblings), 2):
                first = [indices[name] for name in a if name in indices and name not in b]
                second = [indices[name] for name in b if name in indices and name not in a]
                is_alike = [roles[j] for j in first] == [roles[j] for j in second]
                if first and is_alike and (first, second) not in pairs:
                    pairs.append((first, second))
        return pairs

    def detect_structure(self, columns: Array, sample_vectors: Callable[[int], Array]) -> None:
        """Find the structure that is not known from a formula. Here that is none."""

    def compute_alias_penalties(self, sorted_columns: Array, P: Array) -> Array:
        """Return the Δχ² by which each row of `P` must beat a curve without aliased waves."""
        penalties = np.zeros(len(P))
        points = sorted_columns[:, :MAX_ALIASING_ROWS]
        if self.phases and (is_distinct := np.diff(points).any(axis=0)).any():
            for phase in self._phase_program(*points, *P.T[:, :, None]):
                advances = np.diff(np.broadcast_to(phase, (len(P), points.shape[1])))
                nyquist_ratios = np.median(np.abs(advances[:, is_distinct]), axis=1) / np.pi
                # The logarithm is the look-elsewhere effect of the frequencies up to this one.
                wave_penalties = ALIAS_PENALTY + 2 * np.log(nyquist_ratios)
                penalties = np.maximum(penalties, np.where(nyquist_ratios > 1, wave_penalties, 0))
        return penalties

    @cached_property
    def _phase_program(self) -> CompiledExpression:
        """The program for `phases`, each doubled if its wave is squared: cos² u is cos 2u."""
        squared = set()
        for node in sort_topologically(self.expression):
            if node.kind == "absolute" or (node.kind == "power" and node.arguments[1].is_number(2)):
                factors = 2 * _flatten_chain(node.arguments[0], PRODUCTS)
            else:
                factors = _flatten_chain(node, PRODUCTS)
            waves = [factor for factor in factors if factor.kind in PERIODIC_WAVES]
            for first, second in combinations(waves, 2):
                if (first.names, first.size) == (second.names, second.size):
                    squared.add(id(first.arguments[0]))
        return self.compile_outputs(*(2 * u if id(u) in squared else u for u in self.phases))

    def _find_nonsmooth_parameters(self) -> Array:
        names: set[str] = set()
        for node in sort_topologically(self.expression):
            if node.operation and (node.operation.partials is None or node.kind in CORNERS):
                names |= node.names
        return np.array([name in names for name in self.free], bool)

    def _find_linear_parameters(self) -> Array:
        linear: set[str] = set()
        for j, name in enumerate(self.free):
            if not self.is_nonsmooth[j] and self.derivatives[j].names.isdisjoint({name, *linear}):
                linear.add(name)
        return np.array([name in linear for name in self.free], bool)


def list_subexpressions(root: Expression) -> list[Expression]:
    """Return the nodes under `root`, the innermost first, without the partial sums of a sum."""
    nodes = sort_topologically(root)
    operands = {id(argument) for node in nodes if node.kind in SUMS for argument in node.arguments}
    return [node for node in nodes if node.kind not in SUMS or id(node) not in operands]


def _flatten_chain(node: Expression, kinds: tuple[str, ...]) -> list[Expression]:
    """Return the operands of a chain of operations of these `kinds`, however it is bracketed."""
    if node.kind not in kinds:
        return [node]
    return [operand for argument in node.arguments for operand in _flatten_chain(argument, kinds)]


def split_sum(node: Expression) -> list[Expression]:
    """Return the signed terms whose sum is `node`, however it is bracketed."""
    if node.kind == "negative":
        return [-term for term in split_sum(node.arguments[0])]
    if node.kind not in ("add", "subtract"):
        return [node]
    left, right = node.arguments
    return split_sum(left) + split_sum(right if node.kind == "add" else -right)


@lru_cache(maxsize=CACHE_SIZE)
def parse_formula(text: str, column_names: ColumnNames | None = None) -> Formula:
    """Return ``Formula(text, column_names=column_names)``, from a cache."""
    return Formula(text, column_names=column_names or ())


@lru_cache(maxsize=CACHE_SIZE)
def build_formula_model(
    text: str, variables: ColumnNames, parameters: ColumnNames, fixed: tuple[tuple[str, float], ...]
) -> Model:
    """Build the model for a formula, from a cache.

    Parameters
    ----------
    text : str
        The formula.
    variables, parameters : tuple of str
        The names in `text` that are columns, and those that are parameters.
    fixed : tuple of (str, float)
        The name and value of each fixed parameter.
    """
    formula = Formula(text, dict(fixed), column_names=variables)
    if formula.expression.kind == "equal":
        raise InputError(f"Write only the right-hand side of the model {formula.text!r}.")
    return Model(formula.text, formula.expression, variables, parameters, dict(fixed))
