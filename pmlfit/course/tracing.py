"""Detect Python values that are frozen in the trace of a tf.function.

A tf.function runs its Python once, and keeps every number and array that it read as a constant.
This module lists those values from the bytecode of a step and of the functions that it calls.
"""

import dis
import io
import random
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from numbers import Real
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pmlfit.errors import InputError

MAX_FINGERPRINT_SIZE = 10_000  # elements sampled from an array, which bounds the cost of a check
NAME_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
NAME_STORES = ("STORE_GLOBAL", "STORE_DEREF")
ASSIGN_METHODS = ("assign", "assign_add", "assign_sub")
RANDOM_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

type DottedName = tuple[str, ...]


class Snapshot(NamedTuple):
    """The values that a step read, when it had been traced `trace_count` times."""

    trace_count: int
    fingerprints: dict[str, Any]


# Snapshots outlive a History, because a notebook can rerun the loop with the same tf.function.
_snapshots: WeakKeyDictionary[Any, Snapshot] = WeakKeyDictionary()


def find_traced_steps(frame: FrameType) -> list[Any]:
    """Return the tf.functions that the loop being executed by `frame` calls, directly or not."""
    from pmlfit.backend import tf

    namespace = ChainMap(dict(frame.f_locals), frame.f_globals)
    values = [namespace.get(name) for name in _list_loop_names(frame)]
    functions = [value for value in values if _get_python_function(value, frame.f_globals)]
    for function in functions:
        values += _collect_references(_get_python_function(function, frame.f_globals)).values()
    traced = [v for v in values if isinstance(v, tf.types.experimental.PolymorphicFunction)]
    return [step for step in traced if isinstance(step.python_function, FunctionType)]


def check_trace(step: Any, *, is_first_epoch: bool) -> None:
    """Raise InputError if the trace of the tf.function `step` differs from its Python code."""
    trace_count = step.experimental_get_tracing_count()
    if trace_count == 0:  # not called yet, or run eagerly
        return
    step_name = step.python_function.__name__
    references = _collect_references(step.python_function)
    fingerprints = {name: _compute_fingerprint(value) for name, value in references.items()}
    snapshot = _snapshots.get(step)
    if snapshot is None or snapshot.trace_count != trace_count:
        _snapshots[step] = Snapshot(trace_count, fingerprints)
        return

    _check_python_state(step.python_function, references)
    for name, fingerprint in snapshot.fingerprints.items():
        if fingerprints.get(name, fingerprint) == fingerprint:
            continue
        if is_first_epoch:
            remedy = f"Run the code that defines {step_name} again, and then the loop."
        else:
            remedy = (
                f"Make {name} a tf.Variable and change it with .assign, or remove @tf.function."
            )
        raise InputError(
            f"{name} has changed, but @tf.function froze its first value in {step_name}. {remedy}"
        )


def reads_number(step: Any, number: float) -> bool:
    """Return whether the tf.function `step` reads a Python number or Variable equal to `number`."""
    from pmlfit.backend import tf

    values = _collect_references(step.python_function).values()
    return any(
        np.array_equal(value, number)
        for value in values
        if isinstance(value, (float, int, tf.Variable))
    )


def assigns_variable(step: Any) -> bool:
    """Return whether the tf.function `step` calls a Variable's assign, assign_add or assign_sub."""
    instructions = _list_instructions(step.python_function.__code__)
    return any(
        item.opname == "LOAD_ATTR" and item.argval in ASSIGN_METHODS for item in instructions
    )


@contextmanager
def preserve_state(step: Any, parameters: Sequence[Any]) -> Iterator[None]:
    """Restore an optimiser's state after a ``with`` block, so that it can't affect the next run.

    Parameters
    ----------
    step : callable
        Its state is each tf.Variable and Keras optimiser that it, or a function it calls, names.
    parameters : sequence of tf.Variable
        The Variables that `step` trains, which keep their new values.
    """
    from pmlfit.backend import tf

    function = getattr(step, "python_function", step)
    references = _collect_references(function) if isinstance(function, FunctionType) else {}
    variables = []
    for value in references.values():
        if isinstance(value, tf.Variable) and not any(value is other for other in parameters):
            variables.append(value)
        elif hasattr(type(value), "apply_gradients"):  # isinstance would import Keras
            if not value.built:
                value.build(parameters)
            variables += value.variables
    initial_values = [variable.numpy() for variable in variables]
    try:
        yield
    finally:
        for variable, initial_value in zip(variables, initial_values, strict=True):
            variable.assign(initial_value)


def _check_python_state(function: FunctionType, references: dict[str, Any]) -> None:
    """Raise InputError if `function` advances Python state, which happens only while tracing."""
    from pmlfit.backend import tf

    if any(value is tf.numpy_function or value is tf.py_function for value in references.values()):
        return  # these run Python at every call
    for name, value in references.items():
        is_iterator = isinstance(value, Iterator) and not isinstance(value, tf.data.Iterator)
        if _is_random_source(value) or (is_iterator and not isinstance(value, io.IOBase)):
            raise InputError(
                f"@tf.function draws from `{name}` only once, so {function.__name__} is frozen on "
                "one mini-batch or random value. Use tf.random and tf.gather, or draw in the loop "
                "and pass the result as an argument."
            )
    for name in _find_updated_names(function.__code__):
        if isinstance(references.get(name), Real):
            raise InputError(
                f"@tf.function updates {name} only once, and freezes it in {function.__name__}. "
                f"Make {name} a tf.Variable and change it with .assign."
            )


def _is_random_source(value: Any) -> bool:
    owner = getattr(value, "__self__", value)  # np.random.choice is a RandomState's method
    is_factory = value is np.random.default_rng or value is np.random.RandomState
    return is_factory or isinstance(owner, RANDOM_GENERATORS)


def _compute_fingerprint(value: Any) -> Any:
    """Return a comparable summary of what a trace captures of `value`. None if that is unknown."""
    from pmlfit.backend import tf

    match value:
        case Real() | str():
            return str(value)  # NaN then equals NaN
        case tf.Variable():
            return id(value)  # a trace reads its current value, but never another Variable's
        case FunctionType():
            return value.__code__
        case list() | tuple():
            return tuple(filter(None, map(_compute_fingerprint, value[:MAX_FINGERPRINT_SIZE])))
        case dict():
            return _compute_fingerprint(list(value.values()))
        case np.ndarray() | tf.Tensor() if not tf.is_symbolic_tensor(value):
            array = np.asarray(value)
            return array.shape, hash(
                array.flat[:: 1 + array.size // MAX_FINGERPRINT_SIZE].tobytes()
            )
    return None


def _get_python_function(value: Any, script_globals: dict[str, Any]) -> FunctionType | None:
    """Return the function that `value` is or wraps, if the script itself defines it."""
    from pmlfit.backend import tf

    if isinstance(value, tf.types.experimental.PolymorphicFunction):
        value = value.python_function
    is_own = isinstance(value, FunctionType) and value.__globals__ is script_globals
    return value if is_own else None


def _collect_references(function: Any) -> dict[str, Any]:
    """Return {dotted name: value} for the non-local names of `function` and of its callees."""
    references = {}
    functions = [function]
    for current in functions:  # grows as callees are found
        namespace = ChainMap(_read_closure(current), current.__globals__)
        for dotted_name in _list_loaded_names(current.__code__):
            if dotted_name[0] not in namespace:
                continue
            name, value = _resolve_name(dotted_name, namespace)
            references[name] = value
            callee = _get_python_function(value, function.__globals__)
            if callee and callee not in functions:
                functions.append(callee)
    return references


def _read_closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def _resolve_name(dotted_name: DottedName, namespace: Mapping[str, Any]) -> tuple[str, Any]:
    """Follow stored attributes only, since a property or a lazy import could have side effects."""
    name, *attributes = dotted_name
    value = namespace[name]
    for attribute in attributes:
        if attribute not in getattr(value, "__dict__", ()):
            break
        name = f"{name}.{attribute}"
        value = vars(value)[attribute]
    return name, value


@lru_cache
def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    """List the instructions of `code` and its nested functions, except on lines that print."""
    instructions = list(dis.get_instructions(code))
    print_lines = {item.line_number for item in instructions if item.argval == "print"}
    instructions = [item for item in instructions if item.line_number not in print_lines]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            instructions += _list_instructions(constant)
    return instructions


def _list_loaded_names(code: CodeType) -> list[DottedName]:
    """List the non-local names that `code` loads, each with the attributes that follow it."""
    names: list[DottedName] = []
    is_in_name = False
    for instruction in _list_instructions(code):
        # A nested function also loads the locals of `code` with LOAD_DEREF.
        is_local = instruction.opname == "LOAD_DEREF" and instruction.argval not in code.co_freevars
        if instruction.opname in NAME_LOADS and not is_local:
            names.append((instruction.argval,))
            is_in_name = True
        elif is_in_name and instruction.opname == "LOAD_ATTR":
            names[-1] += (instruction.argval,)
        else:
            is_in_name = False
    return names


def _find_updated_names(code: CodeType) -> list[str]:
    """Find the non-local names that `code` updates from their own value, and uses elsewhere."""
    instructions = _list_instructions(code)
    loads = {(item.argval, item.line_number) for item in instructions if item.opname in NAME_LOADS}
    stores = {
        (item.argval, item.line_number) for item in instructions if item.opname in NAME_STORES
    }
    used_names = {name for name, _ in loads - stores}
    return [name for name, _ in loads & stores if name in used_names]


def _list_loop_names(frame: FrameType) -> list[str]:
    """List the names in the innermost loop that `frame` is executing, or else in all its code."""
    instructions = list(dis.get_instructions(frame.f_code))
    loops = [
        (item.argval, item.offset)
        for item in instructions
        if item.opname == "JUMP_BACKWARD" and item.argval <= frame.f_lasti <= item.offset
    ]
    start, end = max(loops, default=(0, instructions[-1].offset))
    loads = [item for item in instructions if start <= item.offset <= end and "LOAD" in item.opname]
    # A fused instruction, such as LOAD_FAST_LOAD_FAST, has a tuple of names.
    arguments = [
        item.argval if isinstance(item.argval, tuple) else (item.argval,) for item in loads
    ]
    return [name for names in arguments for name in names if isinstance(name, str)]
