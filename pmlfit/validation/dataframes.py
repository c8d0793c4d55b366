"""Column and row labels of DataFrames, Series and dicts. Labelled data are matched by label.

Attributes are looked up on an object's type, since pandas also exposes each label as an attribute.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pmlfit.errors import InputError

type ColumnNames = tuple[str, ...]

# Tested first, since the attribute lookups below take longer than a small fit's arithmetic.
UNLABELLED_TYPES = frozenset({np.ndarray, list, tuple, float, int, type(None)})


def make_default_names(column_count: int) -> ColumnNames:
    """Return the names of unlabelled columns: x, or x1, x2, ..."""
    if column_count == 1:
        return ("x",)
    return tuple(f"x{j + 1}" for j in range(column_count))


def is_table(X: Any) -> bool:
    """Return whether `X` is a DataFrame or a dict of columns."""
    if type(X) in UNLABELLED_TYPES:
        return False
    return isinstance(X, Mapping) or hasattr(type(X), "columns")


def get_column_names(X: Any) -> ColumnNames | None:
    """Return the column names of a DataFrame or a dict, a Series' name, or None for an array."""
    if type(X) in UNLABELLED_TYPES:
        return None
    if is_table(X):
        return _convert_to_names(_get_column_labels(X))
    if _is_series(X):
        return _convert_to_names([X.name])
    return None


def find_temporal_columns(X: Any) -> dict[Any, Any]:
    """Return {label: dtype} of a pandas or polars DataFrame's date, time and duration columns.

    Beside a numeric column, polars would convert one to its storage unit without an error.
    """
    if not (is_table(X) and hasattr(type(X), "dtypes")):
        return {}
    dtypes = zip(X.columns, X.dtypes, strict=True)
    return {label: dtype for label, dtype in dtypes if _is_temporal(dtype)}


def select_columns(X: Any, names: Sequence[str], subject: str = "The data") -> Any:
    """Return the columns `names` of `X` in that order, or `X` itself if it has no labels.

    A pandas Series such as ``frame.iloc[0]`` is one row, whose index holds the column names.
    `subject` names `X` in the error.
    """
    if is_table(X):
        labels = _get_column_labels(X)
    elif _is_row(X, names):
        labels = list(X.index)
    else:
        return X
    given = _convert_to_names(labels)
    if given is None or given == tuple(names):
        return X
    labels_by_name = dict(zip(given, labels, strict=True))
    has_duplicates = len(labels_by_name) < len(given)
    for name in names:
        if name not in labels_by_name or (has_duplicates and given.count(name) > 1):
            raise InputError(
                f"{subject} must have one column named {name!r}, but there are {given}."
            )
    selected = [labels_by_name[name] for name in names]
    if isinstance(X, Mapping):
        return {label: X[label] for label in selected}
    return X[selected]


def require_same_rows(**data: Any) -> None:
    """Reject pandas objects whose indexes differ. Each keyword names its object in the error.

    Only the user knows whether such rows pair by label or by position.
    """
    if UNLABELLED_TYPES.issuperset(map(type, data.values())):
        return
    indexed: list[tuple[str, Any]] = []
    for name, values in data.items():
        if isinstance(values, dict):
            indexed += [
                (f"{name}[{key!r}]", column.index)
                for key, column in values.items()
                if _has_index(column)
            ]
        elif _has_index(values):
            indexed.append((name, values.index))
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if len(index) == len(first) and not index.equals(first):
            raise InputError(
                f"{first_name} and {name} have different pandas indexes, so their rows may not "
                f"belong together. To pair them by label, pass {name}.loc[{first_name}.index]. "
                f"To pair them by position, pass {name}.to_numpy()."
            )


def _get_column_labels(table: Any) -> list[Any]:
    return list(table if isinstance(table, Mapping) else table.columns)


def _convert_to_names(labels: Sequence[Any]) -> ColumnNames | None:
    if not any(isinstance(label, str) and label for label in labels):
        return None  # integer labels are only positions
    return tuple(str(label) for label in labels)


def _is_temporal(dtype: Any) -> bool:
    if hasattr(dtype, "is_temporal"):  # polars
        return bool(dtype.is_temporal())
    return getattr(dtype, "kind", None) in ("m", "M")


def _is_series(values: Any) -> bool:
    return hasattr(type(values), "to_frame")  # a tensor has a `name` too, but not a column's


def _has_index(values: Any) -> bool:
    return hasattr(type(values), "iloc")


def _is_row(values: Any, names: Sequence[str]) -> bool:
    """For a model of one column, a Series is that column, unless its index holds that name."""
    if not (_has_index(values) and _is_series(values)):
        return False
    return len(names) > 1 or names[0] in values.index
