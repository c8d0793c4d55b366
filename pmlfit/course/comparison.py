"""Compare a student's function with a reference, at the calls that a running lesson makes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from pmlfit._typing import Array
from pmlfit.backend import tf
from pmlfit.course.mistakes import explain_error

type Function = Callable[..., Any]

COMPARED_CALLS = frozenset({1, 2, 3, 5, 8, 13, 21})  # later ones have a non-zero optimiser state
RELATIVE_TOLERANCE = 1e-5  # allows another order of operations, or a constant in float32
STATE_ROUNDING_FACTOR = 1e3  # times a Variable's epsilon: the noise in a step near convergence
PERTURBATION_DECADES = 3  # enough to move a vector's elements to both sides of a threshold


class CallResult(NamedTuple):
    """What one call returned, what it left in the Variables, and which it had gradients for."""

    value: Any
    state: list[Array]
    has_gradients: list[bool]


class FunctionComparator:
    """Collects in `failures`, by name, how each student's function differs from its reference."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        self._call_counts: Counter[str] = Counter()
        self._is_comparing = False
        self._random = np.random.default_rng(0)

    def wrap(self, candidate: Function) -> Callable[[Function], Function]:
        """Return a decorator for the reference, which also compares `candidate` with it.

        The lesson always gets the reference's result, so a wrong function implicates no other.
        """

        def decorate(reference: Function) -> Function:
            name = reference.__name__
            namespace = getattr(reference, "python_function", reference).__globals__

            @wraps(reference, updated=())
            def call(*args: Any, **kwargs: Any) -> Any:
                if tf.executing_eagerly() and not self._is_comparing and name not in self.failures:
                    self._call_counts[name] += 1
                    if self._call_counts[name] in COMPARED_CALLS:
                        variables = _find_variables([*namespace.values(), *args, *kwargs.values()])
                        for arguments in self._vary_arguments(args):
                            self._compare(candidate, reference, arguments, kwargs, variables)
                return reference(*args, **kwargs)

            return call

        return decorate

    def _vary_arguments(self, args: Sequence[Any]) -> Iterator[Sequence[Any]]:
        """Yield `args`, and then versions with rescaled vectors, for the cases that data miss."""
        yield args
        if not any(map(_is_float_vector, args)):
            return
        first, *others = map(self._perturb_vector, args)
        yield [first, *others]
        if _is_float_vector(first):  # a later argument, such as a threshold, may need its sign
            yield [-first, *others]

    def _perturb_vector(self, value: Any) -> Any:
        """Rescale each element of a vector of floats, keeping its sign so that it stays valid."""
        if not _is_float_vector(value):
            return value
        factors = 10 ** self._random.uniform(-PERTURBATION_DECADES, 0, len(value))
        return value * factors.astype(np.asarray(value).dtype)

    def _compare(
        self,
        candidate: Function,
        reference: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        variables: list[tf.Variable],
    ) -> None:
        self._is_comparing = True
        initial_state = [variable.numpy() for variable in variables]
        expected = _record_call(reference, args, kwargs, variables)
        try:
            actual = _record_call(candidate, args, kwargs, variables)
            failure = _find_difference(actual, expected, initial_state)
        except NotImplementedError:
            failure = "is not written yet. Replace its TODO."
        except Exception as error:
            failure = f"raises an error. {describe_error(error)}"
        self._is_comparing = False
        if failure:
            self.failures.setdefault(reference.__name__, failure)


def _is_float_vector(value: Any) -> bool:
    is_vector = isinstance(value, np.ndarray | tf.Tensor) and len(value.shape) == 1
    return is_vector and np.asarray(value).dtype.kind == "f"


def _find_variables(values: list[Any]) -> list[tf.Variable]:
    """Return the distinct Variables among `values`, and in the lists and tuples among them."""
    items = [item for value in values if isinstance(value, list | tuple) for item in value]
    return list({id(v): v for v in [*values, *items] if isinstance(v, tf.Variable)}.values())


def _record_call(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], variables: list[tf.Variable]
) -> CallResult:
    """Call `function` on copies of its arrays, and restore the Variables afterwards."""
    initial_state = [variable.numpy() for variable in variables]
    copies = [value.copy() if isinstance(value, np.ndarray) else value for value in args]
    try:
        with tf.GradientTape() as tape:
            value = function(*copies, **kwargs)
        has_gradients = [False] * len(variables)
        if isinstance(value, tf.Tensor) and value.dtype.is_floating and variables:
            has_gradients = [gradient is not None for gradient in tape.gradient(value, variables)]
        return CallResult(value, [variable.numpy() for variable in variables], has_gradients)
    finally:
        for variable, initial_value in zip(variables, initial_state, strict=True):
            variable.assign(initial_value)


def _find_difference(
    actual: CallResult, expected: CallResult, initial_state: list[Array]
) -> str | None:
    """Return how `actual` differs from `expected`, in words that don't reveal the answer."""
    if expected.value is not None:
        if actual.value is None:
            return "returns nothing. Add a return statement."
        has_parts = isinstance(expected.value, tuple)
        if has_parts and len(tf.nest.flatten(actual.value)) != len(expected.value):
            return f"must return {len(expected.value)} values."
        values = (actual.value, expected.value)
        for value, target in zip(*values, strict=True) if has_parts else [values]:
            if np.shape(value) != np.shape(target):
                return f"returns the shape {np.shape(value)}, where {np.shape(target)} is expected."
            if not _is_close(value, target):
                return "returns a wrong value on other data. Compare it with its formula."
    if any(np.greater(expected.has_gradients, actual.has_gradients)):
        return (
            "has no gradient for a Variable in its formula. Use each one, and only through "
            "TensorFlow's functions, not NumPy's."
        )
    for value, target, initial in zip(actual.state, expected.state, initial_state, strict=True):
        rounding = STATE_ROUNDING_FACTOR * np.spacing(np.abs(initial).max(initial=0))
        if not _is_close(value - initial, target - initial, float(rounding)):
            return "leaves a Variable with a wrong value. Compare it with its formula."
    return None


def _is_close(value: Any, target: Any, absolute_tolerance: float = 0.0) -> bool:
    value = np.asarray(value, np.float64)
    target = np.asarray(target, np.float64)
    scale = np.abs(target[np.isfinite(target)]).max(initial=0)
    tolerance = RELATIVE_TOLERANCE * scale + absolute_tolerance
    return bool(np.allclose(value, target, rtol=0, atol=tolerance, equal_nan=True))


def describe_error(error: Exception) -> str:
    """Return an exception in one line, with the remedy if it is a common mistake."""
    last_line = str(error).strip().rpartition("\n")[2].strip()
    description = str(explain_error(error) or f"{type(error).__name__}: {last_line}")
    return re.sub(r"^Line \d+: ", "", description)  # a line of the generated program
