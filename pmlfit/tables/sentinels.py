"""Detect values that a logger may have written in place of a reading, such as −9999."""

import re
from itertools import takewhile

import numpy as np

from pmlfit._typing import Array

# Runs of nines, the limits of 16- and 32-bit integers (16-bit ones also scaled, as 655.35), a
# disconnected thermometer's −127, well logs' −999.25, and overflow.
KNOWN_SENTINEL = re.compile(
    r"-127|-?(?:99+(?:\.9+)?|327\.?6\.?[78]|655\.?3\.?5|214748364[78]|999\.25|[0-9.]+e\+3[0-8])"
)
MIN_POSITIVE_SENTINEL_GAP = 3  # in ranges of the other values; a reading of 99 is common
# Any other value must be this many ranges away, by the number of other distinct values. A small
# sample needs a larger ratio, because its range is more often small by chance.
MIN_GAP_RATIOS = {3: 300, 4: 50}
MIN_GAP_RATIO = 20
MIN_GAP_GROWTH = 10  # relative to the next gap ratio, so that a geometric series is accepted
MAX_REPEATED_FRACTION = 0.2  # a value that more rows share is no isolated one
SCREENING_SAMPLE_SIZE = 1000


def find_sentinels(numbers: Array) -> Array | None:
    """Return which of `numbers` are isolated far outside the others, or None if none is."""
    if len(numbers) < 3:
        return None
    extremes = [numbers.min(), numbers.max()]
    with np.errstate(all="ignore"):
        # A long column is sorted only if a sample shows that it may have a sentinel.
        if len(numbers) > SCREENING_SAMPLE_SIZE and not any(map(_is_known, extremes)):
            quartiles = np.quantile(numbers[:: len(numbers) // SCREENING_SAMPLE_SIZE], [0.25, 0.75])
            if np.ptp(extremes) < MIN_GAP_RATIO * np.ptp(quartiles):
                return None
        distinct, counts = np.unique(numbers, return_counts=True)
        is_rare = counts <= max(1, MAX_REPEATED_FRACTION * len(numbers))
        sentinels = _find_known(distinct) or [
            sign * ordered[-1]
            for sign in (1, -1)
            if is_rare[::sign][-1] and _is_maximum_isolated(ordered := sign * distinct[::sign])
        ]
    return np.isin(numbers, sentinels) if sentinels else None


def _find_known(distinct: Array) -> list[float]:
    """Return the known sentinels at either end of `distinct` that are implausible as readings."""
    known = np.array([*takewhile(_is_known, distinct[:-1]), *takewhile(_is_known, distinct[:0:-1])])
    others = np.setdiff1d(distinct, known, assume_unique=True)
    low, high = others[[0, -1]] if len(others) else distinct[[-1, -1]]
    gaps = np.maximum(low - known, known - high)
    min_gaps = (high - low) * np.where(known < 0, 1, MIN_POSITIVE_SENTINEL_GAP)
    return list(known[((known < 0) & (low >= 0)) | (gaps > np.maximum(min_gaps, abs(known) / 2))])


def _is_maximum_isolated(distinct: Array) -> bool:
    # An overflow may occur with both signs.
    others = distinct[1:-1] if np.isclose(distinct[0], -distinct[-1], 1e-3, 0) else distinct[:-1]
    if len(others) < min(MIN_GAP_RATIOS):
        return False
    next_ratio = (others[-1] - others[-2]) / (others[-2] - others[0])
    min_ratio = max(MIN_GAP_RATIOS.get(len(others), MIN_GAP_RATIO), MIN_GAP_GROWTH * next_ratio)
    return bool(distinct[-1] - others[-1] > min_ratio * (others[-1] - others[0]))


def _is_known(number: float) -> bool:
    return KNOWN_SENTINEL.fullmatch(f"{number:.12g}") is not None
