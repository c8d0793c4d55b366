"""Double-double arithmetic: about 30 digits, as the unevaluated sum of two float64 arrays.

The error-free sum is Knuth's TwoSum, and the product is Dekker's (Numerische Mathematik 18, 1971).
Unlike `numpy.longdouble`, they give the same digits on every platform.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pmlfit._typing import Array

DEKKER_SPLITTER = 2.0**27 + 1  # splits 53 bits into two parts of 26, whose products are exact


@dataclass(slots=True)
class DoubleDouble:
    """The value `high` + `low`."""

    high: Array
    low: Array | float = 0.0

    def __add__(self, other: "DoubleDouble") -> "DoubleDouble":
        total = self.high + other.high
        virtual_addend = total - self.high
        rounding_error = (self.high - (total - virtual_addend)) + (other.high - virtual_addend)
        return DoubleDouble(total, rounding_error + (self.low + other.low))

    def __sub__(self, other: "DoubleDouble") -> "DoubleDouble":
        return self + DoubleDouble(-other.high, -other.low)

    def __mul__(self, other: "DoubleDouble") -> "DoubleDouble":
        product = self.high * other.high
        a, b = _split_dekker(self.high)
        c, d = _split_dekker(other.high)
        rounding_error = ((a * c - product) + a * d + b * c) + b * d
        cross_terms = self.high * other.low + self.low * other.high
        return DoubleDouble(product, rounding_error + cross_terms)

    def __getitem__(self, index: Any) -> "DoubleDouble":
        return DoubleDouble(self.high[index], np.broadcast_to(self.low, self.high.shape)[index])

    def sum(self, axis: int) -> "DoubleDouble":
        """Sum along `axis`, by the error-free extraction of Rump, Ogita and Oishi (2008)."""
        # Rounded to the spacing of floats near `pivot`, the high parts add without error. The low
        # parts are too small for the rounding of their sum to matter.
        largest = np.abs(self.high).max(axis, keepdims=True)
        pivot = np.ldexp(2.0, np.frexp(largest * self.high.shape[axis])[1])
        high_parts = (self.high + pivot) - pivot
        low_parts = (self.high - high_parts) + self.low
        return DoubleDouble(high_parts.sum(axis)) + DoubleDouble(low_parts.sum(axis))

    def normalise(self) -> "DoubleDouble":
        """Return the same value with `high` as its nearest float64, which cancellation undoes."""
        return DoubleDouble(self.high) + DoubleDouble(np.asarray(self.low))


def _split_dekker(value: Array) -> tuple[Array, Array]:
    scaled = value * DEKKER_SPLITTER
    high = scaled - (scaled - value)
    return high, value - high
