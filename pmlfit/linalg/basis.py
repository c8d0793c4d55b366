"""The centred basis: the user's columns, translated to near the origin.

With timestamps as x, or with high powers, the raw columns are nearly collinear. So every solver and
prediction works in this basis, and converts to raw coefficients only to report them.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from pmlfit._typing import Array
from pmlfit.linalg.double_double import DoubleDouble

convert_to_fractions: Any = np.frompyfunc(Fraction, 1, 1)


@dataclass(eq=False, slots=True)
class CentredBasis:
    """The columns X − centre; for a polynomial, tᵏ − centre with t = (x − origin) / unit.

    A polynomial without an intercept must vanish at x = 0, so it uses (x / unit) tᵏ⁻¹.
    """

    centre: Array
    intercept: bool = True
    degree: int = 1
    origin: float = 0.0
    unit: float = 1.0  # a power of two, so that division by it is exact

    def transform(self, X: Array, out: Array | None = None) -> Array:
        """Return the rows of `X` in this basis, as float64 [rows, p]."""
        if self.degree > 1:
            x = X[:, 0].astype(np.float64)
            t = (x - self.origin) / self.unit
            powers = np.empty((self.degree, len(x)))
            powers[0] = t if self.intercept else x / self.unit
            for k in range(1, self.degree):
                powers[k] = powers[k - 1] * t
            X = powers.T
        columns: Array = np.subtract(X, self.centre, out)
        return columns

    def transform_exactly(self, X: Array) -> DoubleDouble:
        """Return the transpose of `transform`, [p, rows], in double-double precision."""
        x = DoubleDouble(np.array(X.T, np.float64, order="C"))
        if self.degree > 1:
            inverse_unit = DoubleDouble(np.array(1 / self.unit))
            t = (x - DoubleDouble(np.array(self.origin))) * inverse_unit
            powers = [t if self.intercept else x * inverse_unit]
            while len(powers) < self.degree:
                powers.append(powers[-1] * t)
            high = np.vstack([power.high for power in powers])
            x = DoubleDouble(high, np.vstack([power.low for power in powers]))
        return x - DoubleDouble(self.centre[:, None])

    def convert_to_raw(self, beta: Array) -> Array:
        """Convert parameters in this basis, constant first, to the intercept and coefficients.

        `beta` is [p + 1] or [p + 1, any]. An array of Fractions is converted without rounding.
        """
        convert = convert_to_fractions if beta.dtype.kind == "O" else np.asarray
        raw = beta.copy()
        raw[0] -= convert(self.centre).dot(beta[1:])
        if self.degree > 1:
            unit = convert(self.unit)
            origin = convert(self.origin)
            for k in range(1, self.degree + 1):
                raw[k:] /= unit
            # A Taylor shift by Horner's scheme expands the powers of (x − origin).
            for lowest in range(0 if self.intercept else 1, self.degree):
                for k in range(self.degree - 1, lowest - 1, -1):
                    raw[k] -= origin * raw[k + 1]
        return raw

    def convert_to_raw_exactly(self, beta: DoubleDouble) -> Array:
        """Return `convert_to_raw` of `beta`, rounded only at the end."""
        if self.degree > 1:  # powers can cancel by more digits than double-double has
            fractions = convert_to_fractions(beta.high) + convert_to_fractions(beta.low)
            return self.convert_to_raw(fractions).astype(np.float64)
        constant = beta[0] - (beta[1:] * DoubleDouble(self.centre)).sum(0)
        return np.append(constant.normalise().high, beta.high[1:])
