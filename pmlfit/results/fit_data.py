"""The data that a fit keeps, for its residuals, profiles and figure."""

from dataclasses import dataclass

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.linalg.chunking import BLOCK_CELLS

FINGERPRINT_ROWS = 16  # enough to detect that an array has been refilled with other data


@dataclass(eq=False, slots=True)
class FitData:
    """The rows of a fit. `from_arrays` constructs it."""

    X: Array  # [n, columns]
    y: Array
    sigma: Array | None
    sigma_x: Array | None
    y_name: str | None
    fingerprint: bytes  # empty if the arrays are copies
    lines: Array | None = None  # each row's line number in its file

    @classmethod
    def from_arrays(
        cls,
        X: Array,
        y: Array,
        sigma: Array | None = None,
        sigma_x: Array | None = None,
        y_name: str | None = None,
    ) -> "FitData":
        """Copy small arrays. Keep references to large ones, with a fingerprint of their rows."""
        if max(X.size, len(y)) > BLOCK_CELLS:
            return cls(X, y, sigma, sigma_x, y_name, _compute_fingerprint(X, y, sigma))
        if sigma is not None:
            sigma = sigma.copy()
        if sigma_x is not None:
            sigma_x = sigma_x.copy()
        return cls(X.copy(), y.copy(), sigma, sigma_x, y_name, b"")

    def check_unchanged(self) -> None:
        """Raise InputError if the caller has overwritten arrays that were not copied."""
        if not self.fingerprint:
            return
        if self.fingerprint != _compute_fingerprint(self.X, self.y, self.sigma):
            raise InputError("The data's arrays have changed since this fit was made. Fit again.")


def _compute_fingerprint(X: Array, y: Array, sigma: Array | None) -> bytes:
    rows = slice(None, None, len(y) // FINGERPRINT_ROWS + 1)
    return b"".join(array[rows].tobytes() for array in (X, y, sigma) if array is not None)
