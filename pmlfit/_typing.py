"""Types and constants that every package shares."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
EPS = float(np.finfo(np.float64).eps)

# Plain aliases, so that `typing.get_args` lists their values.
FitMethod = Literal[
    "constant",
    "least squares",
    "York",
    "non-linear least squares",
    "Poisson likelihood",
    "ridge",
    "LASSO",
    "elastic net",
]
# "finished exactly": a descent stalled, and the exact solver completed it.
FitStatus = Literal["exact", "converged", "finished exactly"]


@dataclass(frozen=True)
class TimeOrigin:
    """The origin and unit of a date or time column, which a model keeps to convert new rows.

    Attributes
    ----------
    origin : str
        The first row's value in ISO 8601: 2024-01-31, 2024-01-31T09:30:00 or 09:30:00.
    unit : str
        "days" or "seconds".
    """

    origin: str
    unit: str
