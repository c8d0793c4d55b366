"""Call a lesson's functions with other data or settings than the script's.

A lesson's model, loss and step read the script's global variables, which keeps them as short as
the formulas on the slides. They are reused by replacing those variables temporarily.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from pmlfit._typing import Array


def get_globals(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the global variables of the script or notebook that defined `function`."""
    namespace: dict[str, Any] = inspect.unwrap(function).__globals__
    return namespace


@contextmanager
def override_globals(namespace: dict[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    """Replace existing entries of `namespace` with `values` inside a ``with`` block."""
    original = {name: namespace[name] for name in values}
    namespace.update(values)
    try:
        yield
    finally:
        namespace.update(original)


def select_rows(namespace: Mapping[str, Any], row_count: int, rows: Array) -> dict[str, Array]:
    """Return `rows` of each numeric array in `namespace` that has `row_count` rows.

    Besides X and y, this covers any error or weight for each row that an edited loss reads.
    """
    from pmlfit.backend import tf

    return {
        name: np.asarray(value)[rows]
        for name, value in namespace.items()
        if isinstance(value, np.ndarray | tf.Tensor)
        and tuple(value.shape[:1]) == (row_count,)
        and np.asarray(value).dtype.kind in "biuf"
    }
