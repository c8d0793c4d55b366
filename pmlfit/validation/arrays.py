"""Convert users' data to arrays, or raise an InputError that names the invalid value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.validation import dataframes
from pmlfit.validation.dataframes import ColumnNames

type TableLike = ArrayLike | Mapping[str, ArrayLike]  # an array, a DataFrame, or a dict of columns

MAX_CELLS = 2_000_000_000  # 16 GB of float64
MAX_SHORT_SIDE = 5_000  # the solvers factorise a square matrix of this side
MAX_MASK_CELLS = 2**19  # above this size, finiteness is tested without a boolean temporary
REAL_KINDS = "biuf"  # NumPy's dtype kinds: boolean, signed, unsigned and floating-point
TEMPORAL_TYPES = (np.datetime64, np.timedelta64)
TEMPORAL_HINT = "Convert it to real numbers in a unit of your choice, such as seconds."


def check_real_array(values: TableLike, name: str) -> Array:
    """Return `values` as a real array in its own dtype, since a float64 copy doubles the memory."""
    if type(values) is np.ndarray and values.dtype.kind in REAL_KINDS:
        return values
    if isinstance(values, Mapping):
        return _stack_columns(values, name)
    if hasattr(type(values), "toarray"):
        raise InputError(f"{name} is a sparse matrix, but must be dense. Pass {name}.toarray().")
    if isinstance(values, np.ndarray) and np.ma.is_masked(values):
        raise InputError(f"{name} has masked values. Remove those rows first.")
    for column, dtype in dataframes.find_temporal_columns(values).items():
        raise InputError(f"{name}[{column!r}] has dtype {dtype}. {TEMPORAL_HINT}")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            _check_element_types(array, name)
            array = array.astype(np.float64)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, in rows of equal length: {error}") from None
    if issubclass(array.dtype.type, TEMPORAL_TYPES):
        raise InputError(f"{name} has dtype {array.dtype.name}. {TEMPORAL_HINT}")
    if array.dtype.kind not in REAL_KINDS:
        raise InputError(f"{name} holds {array.dtype.name} values. Convert them to real numbers.")
    return array


def _check_element_types(objects: Array, name: str) -> None:
    """Reject the elements of an object array that would lose a unit or an error as floats."""
    for element_type in set(map(type, objects.flat)):
        if issubclass(element_type, TEMPORAL_TYPES):
            raise InputError(f"{name} holds a {element_type.__name__}. {TEMPORAL_HINT}")
        if hasattr(element_type, "std_dev"):
            raise InputError(
                f"{name} holds values with errors, which are not propagated here. Pass "
                f"unumpy.nominal_values({name}), and any errors as a separate argument."
            )


def _stack_columns(columns: Mapping[str, Any], name: str) -> Array:
    """Return a dict of columns as an array [rows, columns]."""
    dataframes.require_same_rows(**{name: columns})
    vectors: list[Array] = []
    for key, column in columns.items():
        vector = np.atleast_1d(check_real_array(column, f"{name}[{key!r}]"))
        row_count = len(vectors[0] if vectors else vector)
        if vector.shape != (row_count,):
            raise InputError(
                f"{name}[{key!r}] has shape {vector.shape}. Give each column {row_count} numbers, "
                "one for each row."
            )
        vectors.append(vector)
    return np.array(vectors).T


def check_finite(array: Array, name: str, names: ColumnNames | None = None) -> Array:
    """Return `array` if it holds no NaN or infinity. `names` label its columns in the error."""
    # A sum is finite only if every term is.
    if array.size > MAX_MASK_CELLS and math.isfinite(np.einsum(array, range(array.ndim), [])):
        return array
    is_finite = np.isfinite(array)
    if np.count_nonzero(is_finite) == array.size:
        return array
    index = np.unravel_index(is_finite.argmin(), array.shape)
    location = f"row {index[0]}"
    if array.ndim == 2:
        location += f", column {names[index[1]] if names else index[1]}"
    raise InputError(
        f"{name} holds {array[index]} at {location} (counting from 0). Correct or remove that row."
    )


def check_matrix(X: TableLike, name: str = "X") -> Array:
    """Return `X` as a finite array [rows, columns]. A one-dimensional input is one column."""
    array = check_real_array(X, name)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2:
        raise InputError(f"{name} has shape {array.shape}. Pass it as [rows, columns].")
    if array.size == 0:
        raise InputError(f"{name} is empty, with shape {array.shape}. Pass some data.")
    if array.size > MAX_CELLS or min(array.shape) > MAX_SHORT_SIDE:
        raise InputError(
            f"{name} has shape {array.shape}. The limits are {MAX_CELLS:,} values, and "
            f"{MAX_SHORT_SIDE:,} for the lesser of rows and columns. Use fewer of either."
        )
    return check_finite(array, name, dataframes.get_column_names(X))


def check_vector(values: ArrayLike, name: str, length: int | None = None) -> Array:
    """Return `values` as a finite vector. Shape (N, 1) is flattened, so that it can't broadcast."""
    array = check_real_array(values, name)
    if array.ndim == 0 or array.shape[1:] == (1,):
        array = array.reshape(-1)
    if array.ndim != 1 or array.size == 0:
        raise InputError(f"{name} has shape {array.shape}. Pass one column of numbers.")
    if length is not None and len(array) != length:
        raise InputError(f"{name} has {len(array)} values where {length} are needed. Match them.")
    return check_finite(array, name)


def broadcast_to_rows(values: ArrayLike, name: str, length: int) -> Array:
    """Return a read-only float64 vector of `length`, from as many values or from a scalar."""
    array = check_real_array(values, name)
    is_scalar = array.ndim == 0
    vector = check_vector(array, name, 1 if is_scalar else length).astype(np.float64, copy=False)
    # A stride of 0 repeats a scalar. np.broadcast_to does the same, in five times as long.
    view = np.ndarray(length, np.float64, vector, strides=(0,)) if is_scalar else vector.view()
    view.setflags(write=False)
    return view


def is_count(values: Array) -> Array:
    """Return the mask of the `values` that are non-negative integers."""
    return np.asarray((values >= 0) & (values == np.round(values)))


def check_counts(values: Array, name: str) -> Array:
    """Return `values` if all are non-negative integers, as the Poisson likelihood requires."""
    is_valid = is_count(values)
    if not is_valid.all():
        row = is_valid.argmin()
        raise InputError(
            f"{name} is {values[row]:g} at row {row} (counting from 0), which is not a count. "
            "Fit the raw counts, not rates or differences, or give errors instead."
        )
    return values


def check_lambdas(lams: ArrayLike, name: str = "lams") -> Array:
    """Return the penalties `lams` as a float64 vector, if none is negative."""
    values = check_vector(lams, name).astype(np.float64)
    if values.min() < 0:
        raise InputError(f"{name} holds {values.min():g}, but a penalty must be 0 or more.")
    return values


def check_predict_input(X: TableLike, names: Sequence[str] | None, column_count: int) -> Array:
    """Return `X` as [rows, column_count] for a trained model, selecting its `names` by label."""
    if names:
        X = dataframes.select_columns(X, names)
    array = np.atleast_1d(check_real_array(X, "X"))
    if array.ndim == 1:
        array = array[:, None] if column_count == 1 else array[None, :]
    if array.ndim != 2 or array.shape[1] != column_count:
        raise InputError(
            f"X has shape {array.shape}. Pass it as [rows, {column_count}], as in training."
        )
    return check_finite(array, "X")
