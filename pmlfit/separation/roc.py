"""The receiver operating characteristic (ROC) of a score, and the choice of a cut on it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.separation.events import WeightedSample
from pmlfit.validation import arrays, scalars

EFFICIENCY_TOLERANCE = 1e-12  # the rounding error of a cumulative sum of weights
# A cut qualifies only if the background sample fixes S + B to this relative error. Where B
# dominates, that takes about 25 passing events; with fewer, a downward fluctuation wins the scan.
MAX_RELATIVE_YIELD_ERROR = 0.2


@dataclass(frozen=True, eq=False)
class RocCurve:
    """The weighted fraction of each class above a cut, for decreasing cuts.

    Attributes
    ----------
    cuts : ndarray
        The highest score, the midpoints of neighbouring scores, and a value below the lowest.
    efficiency_A, efficiency_B : ndarray
        The fraction of each class above each cut.
    variance_B : ndarray
        The Poisson variance of `efficiency_B`, with one typical event added so that it is never 0.
    """

    cuts: Array
    efficiency_A: Array
    efficiency_B: Array
    variance_B: Array

    @classmethod
    def from_samples(cls, A: WeightedSample, B: WeightedSample) -> "RocCurve":
        """Build the curve of two classes that hold one score for each event."""
        scores = np.concatenate([A.x, B.x])
        order = np.argsort(-scores)
        scores = scores[order]
        weights = np.concatenate([A.normalised_weights, B.normalised_weights])[order]
        weights_A = weights * (order < len(A))
        weights_B = weights - weights_A
        # No cut separates equal scores, so keep only the last index of each run of them.
        run_ends = np.append(np.flatnonzero(np.diff(scores)), len(scores) - 1)

        def accumulate(values: Array) -> Array:
            return np.append(0, np.cumsum(values)[run_ends])

        passed_A = accumulate(weights_A)
        passed_B = accumulate(weights_B)
        variance_B = accumulate(weights_B**2) + B.effective_count**-2
        levels = scores[run_ends]
        lowest_cut = levels[-1] - (np.ptp(levels) or 1)
        cuts = np.concatenate([levels[:1], (levels[:-1] + levels[1:]) / 2, [lowest_cut]])
        return cls(cuts, passed_A / passed_A[-1], passed_B / passed_B[-1], variance_B)

    @property
    def area(self) -> float:
        """The probability that a random A scores above a random B. A tie counts as a half."""
        return float(np.trapezoid(self.efficiency_A, self.efficiency_B))

    def find_efficiency_cut(self, efficiency: float) -> float:
        """Return the highest cut that keeps at least the fraction `efficiency` of A."""
        if not 0 < scalars.check_float(efficiency, "efficiency") <= 1:
            raise InputError(f"efficiency is {efficiency}. Give a fraction above 0, up to 1.")
        return float(self.cuts[np.argmax(self.efficiency_A >= efficiency - EFFICIENCY_TOLERANCE)])

    def find_significance_cut(self, yields: ArrayLike) -> float:
        """Return the cut with the largest S / √(S + B), among those that B's events support.

        Parameters
        ----------
        yields : array-like of shape (2,)
            The numbers of A and of B that are expected before any cut.
        """
        signal_yield, background_yield = check_yields(yields)
        S = signal_yield * self.efficiency_A
        B = background_yield * self.efficiency_B
        B_error = background_yield * np.sqrt(self.variance_B)
        is_supported = B_error <= MAX_RELATIVE_YIELD_ERROR * (S + B)
        is_supported[-1] = True  # every event passes, so B is the given yield exactly
        return float(self.cuts[np.where(is_supported, compute_significance(S, B), -1).argmax()])


def check_yields(yields: ArrayLike) -> tuple[float, float]:
    """Return `yields` as two positive numbers, the signal's and the background's."""
    signal_yield, background_yield = arrays.check_vector(yields, "yields", 2)
    return (
        scalars.check_positive(signal_yield, "the signal's yield"),
        scalars.check_positive(background_yield, "the background's yield"),
    )


def compute_significance(S: ArrayLike, B: ArrayLike) -> Array:
    """Return S / √(S + B). A count that negative weights have made negative is taken as 0."""
    signal = np.maximum(S, 0)
    total = signal + np.maximum(B, 0)
    return np.asarray(signal / np.sqrt(np.where(total > 0, total, 1)))


def roc(scores_A: ArrayLike, scores_B: ArrayLike) -> RocCurve:
    """Compute the ROC curve of a score that is larger for class A.

    Parameters
    ----------
    scores_A, scores_B : array-like of shape (n,)
        The score of each event of A, and of B.

    Returns
    -------
    RocCurve
        It has `cuts`, `efficiency_A`, `efficiency_B` and `area`.
    """
    A = arrays.check_vector(scores_A, "scores_A").astype(np.float64)
    B = arrays.check_vector(scores_B, "scores_B").astype(np.float64)
    return RocCurve.from_samples(WeightedSample(A), WeightedSample(B))
