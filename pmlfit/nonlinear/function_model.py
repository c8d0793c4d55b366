"""Models from Python functions: traced to a formula where possible, and otherwise black boxes."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pmlfit._typing import EPS, Array
from pmlfit.errors import InputError
from pmlfit.formula.autodiff import differentiate
from pmlfit.formula.expression import (
    Expression,
    Operation,
    apply_operation,
    convert_to_expression,
    make_symbol,
)
from pmlfit.formula.parser import format_expression
from pmlfit.nonlinear.model import (
    ALIAS_PENALTY,
    CACHE_SIZE,
    Model,
    PhaseParameter,
    build_formula_model,
    parse_formula,
)
from pmlfit.validation.dataframes import ColumnNames

# An operation's name, then each operand: a number, or a 1-tuple with the index of an earlier value.
type Instruction = tuple[Any, ...]

# Richardson extrapolation of central differences has a truncation error of order step⁴.
INITIAL_RELATIVE_STEP = 2e-4
STEP_FACTOR = 100
MAX_STEP_TRIALS = 5
DERIVATIVE_TOLERANCE = 1e-10

# Detection of a black box's structure. Most sampled vectors overflow or have no effect.
TRIAL_COUNT = 100
PHASE_TRIAL_COUNT = 20
MIN_RELATIVE_EFFECT = 1e-3  # a parameter with less effect in every trial proves nothing
LINEARITY_TOLERANCE = 1e-12  # relative rounding error of f
UNDERFLOW_TOLERANCE = 1e-300  # subnormal numbers have fewer digits
PERIODICITY_TOLERANCE = 1e-4  # allows for the rounding of a large phase
INTERPOLATION_FRACTION = 0.37  # far from simple fractions, at which an alias equals its wave


def get_parameter_names(function: Callable[..., Any]) -> ColumnNames:
    """Return the names a, b, ... from the signature f(x, a, b, ...)."""
    if inspect.isfunction(function) and not vars(function):  # undecorated; 20 times as fast
        code = function.__code__
        names = code.co_varnames[: code.co_argcount]
        is_variadic = bool(code.co_flags & inspect.CO_VARARGS)
    else:
        arguments = inspect.signature(function).parameters.values()
        names = tuple(a.name for a in arguments if a.kind not in (a.KEYWORD_ONLY, a.VAR_KEYWORD))
        is_variadic = any(argument.kind is argument.VAR_POSITIONAL for argument in arguments)
    if is_variadic:
        raise InputError("The model takes *parameters. Name each one, as in f(x, a, b).")
    return names[1:]


def build_function_model(
    function: Callable[..., Any],
    variables: ColumnNames,
    parameters: ColumnNames,
    fixed: Mapping[str, float],
    by_name: bool,
) -> Model:
    """Build the model for a function, by tracing it to a formula where that is possible.

    The function is traced at every call, because its globals and its closure can change.

    Parameters
    ----------
    function : callable
        f(x, a, b, ...).
    variables, parameters : tuple of str
        The names of the columns, and of a, b, ...
    fixed : mapping of str to float
        The value of each fixed parameter.
    by_name : bool
        Pass several columns as a dict, and not as an array of shape (rows, columns).
    """
    headings = variables
    if not set(variables).isdisjoint(parameters):
        variables = tuple(f"{name}_" for name in variables)

    def pack_columns(columns: Any, stack: Callable[[Any], Any]) -> Any:
        if len(columns) == 1:
            return columns[0]
        return dict(zip(headings, columns, strict=True)) if by_name else stack(columns)

    tape: list[Instruction] = []
    tracers = [_Tracer(tape, ("name", name)) for name in variables + parameters]
    try:
        x = pack_columns(tracers[: len(variables)], _TracerMatrix)
        tracers[0].record("positive", [function(x, *tracers[len(variables) :])])
        text = _convert_tape(tuple(tape), variables)
    except Exception:  # any failure on tracers means that the function needs numeric arguments
        return BlackBoxModel(function, pack_columns, variables, parameters, fixed)
    return build_formula_model(text, variables, parameters, (*fixed.items(),))


class _Tracer(NDArrayOperatorsMixin):
    """A symbolic argument that appends each NumPy operation on it to `tape`."""

    __slots__ = ("reference", "tape")

    def __init__(self, tape: list[Instruction], instruction: Instruction) -> None:
        self.tape = tape
        self.reference = (len(tape),)
        tape.append(instruction)

    def record(self, kind: str, inputs: Any) -> "_Tracer":
        """Return the tracer for the result of an operation."""
        operands = [item.reference if type(item) is _Tracer else float(item) for item in inputs]
        return _Tracer(self.tape, (kind, *operands))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        target = options.pop("out", (self,))[0]  # `y += u` passes out=(y,)
        if method != "__call__" or options or type(target) is not _Tracer:
            return NotImplemented
        return self.record(ufunc.__name__, inputs)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return NotImplemented if options else self.record(function.__name__, inputs)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("a tracer cannot be converted to an array")

    def __bool__(self) -> bool:
        raise TypeError("a tracer has no truth value")


class _TracerMatrix:
    """A matrix of tracers, which supports X[:, j] and X.T."""

    def __init__(self, columns: list[_Tracer]) -> None:
        self.T = columns

    def __getitem__(self, index: tuple[slice, int]) -> _Tracer:
        if index[0] != slice(None):
            raise TypeError("a tracer matrix can only be indexed by whole columns")
        return self.T[index[1]]


@lru_cache(maxsize=CACHE_SIZE)
def _convert_tape(tape: tuple[Instruction, ...], variables: ColumnNames) -> str:
    """Return the formula for the last value of `tape`. Raises if the language cannot express it."""
    nodes: list[Expression] = []
    for kind, *operands in tape:
        inputs = [nodes[item[0]] if isinstance(item, tuple) else item for item in operands]
        nodes.append(make_symbol(operands[0]) if kind == "name" else apply_operation(kind, *inputs))
    return parse_formula(format_expression(nodes[-1]), variables).text


class BlackBoxModel(Model):
    """A function that cannot be traced to a formula, and so has numerical derivatives."""

    precision = 1e-9
    has_exact_derivatives = False
    is_row_wise = False  # the function may convolve or normalise over its rows
    call_work = 4_000
    remarks = ("The function can't be read as a formula, so its derivatives are numerical.",)

    def __init__(
        self,
        function: Callable[..., Any],
        pack_columns: Callable[[Any, Callable[[Any], Any]], Any],
        variables: ColumnNames,
        parameters: ColumnNames,
        fixed: Mapping[str, float],
    ) -> None:
        self._function = function
        self._pack_columns = pack_columns
        names = variables + parameters
        arguments = [
            convert_to_expression(fixed[name]) if name in fixed else make_symbol(name)
            for name in names
        ]
        text = f"{getattr(function, '__name__', 'f')}({', '.join(names)})"
        expression = _make_call_node(self._call_function, *arguments)
        super().__init__(text, expression, variables, parameters, fixed)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"{self.text} has no formula, so its fit can't be pickled or copied")

    def get_formula(self) -> str:
        """Raise InputError, since a black-box function has no formula."""
        raise InputError(
            f"The function {self.text} can't be read as a formula, and a saved model holds no "
            "code. Write the model as a formula, or keep the numbers from to_dict()."
        )

    @cached_property
    def parameter_groups(self) -> Array:
        """Each non-linear parameter, each two that are adjacent in the signature, and all."""
        ranks = np.where(self.is_linear, np.nan, np.cumsum(~self.is_linear))
        singles = [ranks == rank for rank in ranks[~self.is_linear]]
        pairs = [first | second for first, second in pairwise(singles)]
        return np.unique([*singles, *pairs, ~self.is_linear], axis=0)

    def detect_structure(self, columns: Array, sample_vectors: Callable[[int], Array]) -> None:
        """Find the linear parameters and the phases, by evaluating f at sampled vectors."""
        P = sample_vectors(TRIAL_COUNT)
        self.is_linear = self._detect_linear_parameters(columns, P)
        self.shifts = []
        self.phase_periods = {}
        self.__dict__.pop("interchangeable_groups", None)
        for index in np.flatnonzero(~self.is_linear).tolist():
            if self._is_phase(_interpolate_rows(columns), P[:PHASE_TRIAL_COUNT], index):
                symbol = make_symbol(self.free[index])
                program = self.compile_outputs(symbol, *differentiate(symbol, self.free))
                self.shifts.append(PhaseParameter(index, program, periodic=True))
                self.phase_periods[index] = 2 * math.pi

    def compute_alias_penalties(self, sorted_columns: Array, P: Array) -> Array:
        """Return a Δχ² that grows as each curve departs from its linear interpolation."""
        curves = self._evaluate_batch(sorted_columns, P)
        between = self._evaluate_batch(_interpolate_rows(sorted_columns), P)
        ratio = (between - _interpolate_rows(curves)).std(axis=1) / curves.std(axis=1)
        return ALIAS_PENALTY * np.where(np.isfinite(ratio), ratio / (1 + ratio), 1.0)

    def _evaluate_batch(self, columns: Array, P: Array) -> Array:
        curves: Array = self.value(*columns, *P.T[:, :, None])[0]
        return curves

    def _detect_linear_parameters(self, columns: Array, P: Array) -> Array:
        """Add each parameter that leaves f's second difference zero as the whole set is scaled."""
        middle = self._evaluate_batch(columns, P)
        is_linear = np.zeros(len(self.free), bool)
        for index, unit_vector in enumerate(np.eye(len(self.free))):
            is_linear[index] = True
            low = self._evaluate_batch(columns, np.where(is_linear, 0.0, P))
            high = self._evaluate_batch(columns, np.where(is_linear, 1.5 * P, P))
            doubled = self._evaluate_batch(columns, P * (1 + unit_vector))
            magnitude = (np.abs(low) + np.abs(middle) + np.abs(high)).max(axis=1)
            curvature = np.abs(low - 3 * middle + 2 * high).max(axis=1)
            is_linear[index] = (
                np.any(np.abs(doubled - middle).max(axis=1) > MIN_RELATIVE_EFFECT * magnitude)
                and not np.any(curvature > LINEARITY_TOLERANCE * magnitude + UNDERFLOW_TOLERANCE)
                and np.isfinite(low).sum() >= np.isfinite(middle).sum()
            )
        return is_linear

    def _is_phase(self, columns: Array, P: Array, index: int) -> bool:
        """Return whether adding 1 to the parameter mostly changes f, but adding 2π does not."""
        mask = np.arange(len(self.free)) == index
        base, shifted, turned = (
            self._evaluate_batch(columns, np.where(mask, phase, P))
            for phase in (1, 2, 1 + 2 * math.pi)
        )
        effect = np.abs(shifted - base).max(axis=1)
        is_periodic = np.abs(turned - base).max(axis=1) < PERIODICITY_TOLERANCE * effect
        return bool(2 * is_periodic.sum() > np.count_nonzero(effect > 0))

    def _find_nonsmooth_parameters(self) -> Array:
        return np.ones(len(self.free), bool)

    def _call_function(self, *inputs: Any) -> Array:
        column_count = len(self.variables)
        row_count = len(inputs[0])
        copies = [column.copy() for column in inputs[:column_count]]  # it may modify them in place
        x = self._pack_columns(copies, np.column_stack)
        try:
            result = np.asarray(self._function(x, *inputs[column_count:]))
        except (ArithmeticError, ValueError) as error:  # trial parameters can leave its domain
            self.last_error = error
            return np.full(row_count, np.nan)
        if result.dtype.kind not in "biuf" or result.shape not in ((), (row_count,)):
            raise InputError(
                f"The model returned {result.dtype.name} values of shape {result.shape}. It must "
                f"return one real number for each of the {row_count} rows."
            )
        values: Array = result + np.zeros(row_count)
        return values


def _interpolate_rows(values: Array) -> Array:
    """Return the points between neighbours along the last axis, with the last point repeated."""
    return values + INTERPOLATION_FRACTION * np.diff(values, append=values[:, -1:])


def _make_call_node(function: Callable[..., Array], *arguments: Expression) -> Expression:
    """Return a node that calls `function` once for each parameter vector of a batch."""

    def call_for_batch(*inputs: Any) -> Array:
        batch_size = max(len(value) if np.ndim(value) == 2 else 0 for value in inputs)
        if batch_size == 0:
            return function(*inputs)
        batches = [value[:, 0] if np.ndim(value) == 2 else [value] * batch_size for value in inputs]
        return np.array(list(map(function, *batches)))

    def make_partials(result: Expression, *inputs: Expression) -> tuple[Expression, ...]:
        return tuple(
            _make_call_node(partial(_differentiate_richardson, function, index), *inputs)
            for index in range(len(inputs))
        )

    return Expression("call", arguments, operation=Operation(call_for_batch, make_partials))


def _differentiate_richardson(function: Callable[..., Array], index: int, *inputs: Any) -> Array:
    """Differentiate by ``inputs[index]``: Richardson extrapolation with an adaptive step."""

    def compute_central_difference(step: float) -> tuple[Array, float]:
        """Return the difference quotient and its rounding error."""
        upper = inputs[index] + step
        lower = inputs[index] - step
        upper_values = function(*inputs[:index], upper, *inputs[index + 1 :])
        lower_values = function(*inputs[:index], lower, *inputs[index + 1 :])
        rounding_error = EPS * np.abs(upper_values).max() / step
        return (upper_values - lower_values) / (upper - lower), rounding_error

    step = INITIAL_RELATIVE_STEP * (np.abs(inputs[index]).max() or 1.0)
    min_error = math.inf
    derivative = np.zeros(len(inputs[0]))
    for _ in range(MAX_STEP_TRIALS):
        coarse, _ = compute_central_difference(step)
        fine, rounding_error = compute_central_difference(step / 2)
        magnitude = np.abs(fine).max()
        truncation_error = (np.abs(fine - coarse).max() / magnitude) ** 2
        error = np.nan_to_num(truncation_error + rounding_error / magnitude, nan=1.0)
        if error < min_error:
            min_error = error
            derivative = fine + (fine - coarse) / 3
        if error < DERIVATIVE_TOLERANCE:
            break
        is_rounding_dominant = magnitude > 0 and rounding_error / magnitude > truncation_error
        step *= STEP_FACTOR if is_rounding_dominant else 1 / STEP_FACTOR
    return derivative
