"""Validate one scalar argument, or raise an InputError that names it."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any, cast

import numpy as np

from pmlfit.errors import InputError

MAX_MAGNITUDE = 1e300  # below float64's limit, so that a huge int is rejected before it overflows
MAX_SEED = 2**32 - 1  # the range that NumPy's, TensorFlow's and scikit-learn's generators accept


def check_float(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a finite float between `low` and `high`, inclusive."""
    is_real = type(value) in (float, int)  # isinstance of an ABC takes ten times as long
    if not is_real:
        if getattr(value, "shape", None) == ():
            value = np.asarray(value).item()
        is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_real and abs(value) < MAX_MAGNITUDE):
        expected = "a number without an error" if hasattr(value, "std_dev") else "a finite number"
        raise InputError(f"{name} must be {expected}, not {value!r}.")
    result = float(value)
    if result < low:
        raise InputError(f"{name} is {result:,.12g}, but must be at least {low:,.12g}. Raise it.")
    if result > high:
        raise InputError(f"{name} is {result:,.12g}, but the limit is {high:,.12g}. Lower it.")
    return result


def check_positive(value: Any, name: str, high: float = math.inf) -> float:
    """Return `value` as a float above 0 and at most `high`."""
    if check_float(value, name, high=high) <= 0:
        raise InputError(f"{name} is {value}, but must be above 0.")
    return float(value)


def check_int(value: Any, name: str, low: float, high: float = math.inf) -> int:
    """Return `value` as an int between `low` and `high`, inclusive."""
    if not check_float(value, name, low, high).is_integer():
        raise InputError(f"{name} must be a whole number, not {value}.")
    return int(value)


def check_seed(value: Any) -> int:
    """Return `value` as a seed for a random generator."""
    return check_int(value, "seed", 0, MAX_SEED)


def check_choice[Choice: str](value: Any, name: str, options: Collection[Choice]) -> Choice:
    """Return `value` if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} is {value!r}. Choose from: {', '.join(options)}.")
    return cast("Choice", value)
