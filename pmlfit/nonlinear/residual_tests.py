"""Tests for structure in residuals: serial correlation, the scan statistic and the periodogram.

See von Neumann, Ann. Math. Statist. 12, 367 (1941); Glaz, Naus and Wallenstein, Scan Statistics,
Springer (2001); and Fisher, Proc. R. Soc. A 125, 54 (1929).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pmlfit._typing import Array

STRUCTURE_P_VALUE = 0.006  # 2.5σ: worth a remark and a longer search
CERTAIN_P_VALUE = 1e-4  # 3.7σ: too rare in noise to lengthen a loop of simulated fits

WINDOW_RATIO = 3  # between successive window lengths; a feature between two loses 40% of its χ²
MIN_WINDOWS_PER_SIGNAL = 3  # a longer window measures the signal's mean, not a feature
# The scan and the periodogram use the conservative bound p ≤ TRIALS_PER_ROW × rows × exp(−χ²/2).
TRIALS_PER_ROW = 2

OVERSAMPLING = 8  # of the periodogram's frequencies, and of the grid for unevenly spaced x
MAX_FFT_LENGTH = 2**22  # 32 MB
MIN_GRID_PADDING = 4  # frequencies per peak width, when MAX_FFT_LENGTH limits the grid
EVEN_GAP_TOLERANCE = 0.02  # a gap this close to the median differs only by rounding
MIN_EVEN_FRACTION = 0.3  # with this fraction of such gaps, x is a grid with rows missing
PEAK_COUNT = 10


class ResidualStructure(NamedTuple):
    """The strongest evidence that residuals are more than noise."""

    p_value: float  # the smallest among the tests, each corrected for its number of trials
    feature_chi2: float  # the χ² of the strongest bump or wave, in units of the mean square


def measure_structure(
    residuals: Array, include_waves: bool = True, min_variance: float = 0.0
) -> ResidualStructure:
    """Test `residuals`, which are sorted by x, for runs, for a bump and optionally for a wave.

    The noise has the residuals' own mean square as its variance, but at least `min_variance`.
    """
    row_count = len(residuals)
    total = max(float(residuals.dot(residuals)), min_variance * row_count)
    if not total > 0:
        return ResidualStructure(1.0, 0.0)
    autocorrelation = float(residuals[1:].dot(residuals[:-1])) / total
    p_value = math.erfc(autocorrelation * math.sqrt(row_count / 2)) / 2

    starts, stops, weights = _make_windows(row_count)
    cumulative = residuals.cumsum()
    sums = cumulative[stops] - cumulative[starts]
    sums[0] = cumulative[0]
    sums *= sums
    sums *= weights
    feature_chi2 = sums.item(sums.argmax()) * row_count / total

    if include_waves:
        amplitudes = np.abs(np.fft.rfft(residuals))
        wave_chi2 = 2 * amplitudes.item(amplitudes.argmax()) ** 2 / total
        feature_chi2 = max(feature_chi2, wave_chi2)
    feature_p_value = TRIALS_PER_ROW * row_count * math.exp(-feature_chi2 / 2)
    return ResidualStructure(min(p_value, feature_p_value), feature_chi2)


def _list_window_lengths(row_count: int) -> list[int]:
    lengths = [1]
    while lengths[-1] * WINDOW_RATIO * MIN_WINDOWS_PER_SIGNAL <= row_count:
        lengths.append(lengths[-1] * WINDOW_RATIO)
    return lengths


@lru_cache(maxsize=8)
def _make_windows(row_count: int) -> tuple[Array, Array, Array]:
    """Return the windows (start, stop] of the scan, and 1/length. The first is row 0 alone."""
    starts, lengths = [np.array([0])], [np.array([1])]
    for length in _list_window_lengths(row_count):
        starts.append(np.arange(0, row_count - length, math.ceil(length / WINDOW_RATIO)))
        lengths.append(np.full(len(starts[-1]), length))
    stops = np.concatenate(starts) + np.concatenate(lengths)
    stops[0] = 0
    return np.concatenate(starts), stops, 1 / np.concatenate(lengths)


def compute_scan_statistic(signal: Array) -> Array:
    """Return for each row the largest (Σ signal)² / length of the windows centred on it.

    A weak peak that is ten rows wide stands out in this, although none of its rows does.
    """
    cumulative = np.cumsum(np.append(0.0, signal))
    statistic: Array = signal**2
    for length in _list_window_lengths(len(signal) // WINDOW_RATIO)[1:]:
        window_chi2 = (cumulative[length:] - cumulative[:-length]) ** 2 / length
        centres = statistic[length // 2 :][: len(window_chi2)]
        np.maximum(centres, window_chi2, out=centres)
    return statistic


def find_periodogram_peaks(x: Array, signal: Array) -> tuple[Array, Array]:
    """Return the angular frequencies and amplitudes of the periodogram's highest peaks.

    `x` is sorted, not constant, and can be unevenly spaced. The highest peak comes first.
    """
    span = x[-1] - x[0]
    gaps = np.diff(x)
    gaps = gaps[gaps > 0]
    median_gap = np.median(gaps)
    is_even = np.mean(np.abs(gaps / median_gap - 1) < EVEN_GAP_TOLERANCE) > MIN_EVEN_FRACTION
    step = median_gap if is_even else median_gap / OVERSAMPLING
    step = max(step, MIN_GRID_PADDING * span / MAX_FFT_LENGTH)

    centred_x = (x - x.mean()) / span
    detrended = signal - signal.mean() - centred_x * (centred_x @ signal) / (centred_x @ centred_x)
    gridded = np.bincount(np.rint((x - x[0]) / step).astype(int), detrended)
    length = min(2 ** (OVERSAMPLING * len(gridded)).bit_length(), MAX_FFT_LENGTH)
    omega = 2 * np.pi * np.fft.rfftfreq(length, step)
    # Uneven sampling resolves frequencies above the Nyquist frequency, so keep twice that.
    amplitudes = np.abs(np.fft.rfft(gridded, length)[omega <= 2 * np.pi / median_gap])
    padded = np.append(amplitudes, 0.0)  # an alternating signal peaks at the last frequency
    peaks = 1 + np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:]))
    peaks = peaks[np.argsort(-amplitudes[peaks])[:PEAK_COUNT]]
    return omega[peaks], amplitudes[peaks]
