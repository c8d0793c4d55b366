"""Goodness-of-fit statistics, and the quantiles of confidence intervals.

The distributions are summed as finite series, since importing SciPy's takes a third of the
command's run time. The series are those of Abramowitz and Stegun (1964), sections 26.4 and 26.7.
"""

import math
from functools import cache, lru_cache

import numpy as np

from pmlfit._typing import EPS, Array

POOR = 1e-3  # a fit whose p-value is below this is reported as poor
ONE_SIGMA = 0.6827  # the confidence level of ±1σ, as it is conventionally rounded
MAX_SERIES_NDF = 10_000  # above this, a series has too many terms
MAX_T_SERIES_NDF = 1_000  # above this, the expansion of Student's t in 1/ndf is exact in float64
MAX_NEWTON_STEPS = 100
MAX_TABULATED_MEAN = 50  # above this Poisson mean, the deviance's moments approach χ²'s as 1/μ
MIN_DEVIANCE_MEAN = 0.5  # below this expected deviance, there are too few counts for a p-value


def compute_r_squared(chi2: float, tss: float) -> float:
    """Return R² from the total sum of squares `tss`, or NaN if y is constant."""
    return 1 - chi2 / tss if tss > 0 else math.nan


def compute_deviances(counts: Array, expected: Array | float) -> Array:
    """Return each bin's Poisson deviance, 2 (μ − n + n ln(n/μ)), the analogue of a term of χ²."""
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = (expected - counts) / counts
        # log1p avoids cancellation where μ is close to n.
        logarithm = np.where(excess > -0.5, np.log1p(excess), np.log(expected / counts))
        return 2 * np.where(counts > 0, counts * (excess - logarithm), expected)


def compute_chi2_p_value(chi2: float, ndf: int) -> float:
    """Return the probability of a χ² of at least `chi2` on `ndf` degrees of freedom."""
    if ndf > MAX_SERIES_NDF:
        from scipy.special import chdtrc

        return float(chdtrc(ndf, chi2))
    # Σ e⁻ᵗ tᵃ / a! over a = ndf/2 − 1, ndf/2 − 2, ... down to 0 or ½, with t = χ²/2.
    t = chi2 / 2
    if t <= 0:
        return 1.0
    powers = [ndf / 2 - k for k in range(1, ndf // 2 + 1)]
    total = math.fsum(math.exp(a * math.log(t) - t - math.lgamma(a + 1)) for a in powers)
    if ndf % 2 == 1:
        total += math.erfc(math.sqrt(t))
    return min(total, 1.0)


def compute_deviance_p_value(deviance: float, expected: Array, parameters: int) -> float | None:
    """Return the probability of a Poisson deviance of at least `deviance`.

    A bin with a small `expected` count adds neither 1 to the mean nor 2 to the variance, as a term
    of χ² does. So the reference is the χ² distribution with the deviance's true mean and variance,
    after `parameters` were fitted. The result is None if there are too few counts.
    """
    mu, means, variances = _tabulate_deviance_moments()
    expected = np.maximum(expected, 0)
    decay = MAX_TABULATED_MEAN / np.maximum(expected, MAX_TABULATED_MEAN)
    bin_count = len(expected)
    mean = bin_count + float(decay @ (np.interp(expected, mu, means, left=0) - 1)) - parameters
    variance = 2 * bin_count + float(decay @ (np.interp(expected, mu, variances, left=0) - 2))
    variance *= 1 - parameters / bin_count
    if mean < MIN_DEVIANCE_MEAN or variance <= 0:
        return None
    ndf = max(round(2 * mean**2 / variance), 1)
    return compute_chi2_p_value(ndf + (deviance - mean) * math.sqrt(2 * ndf / variance), ndf)


@cache
def _tabulate_deviance_moments() -> tuple[Array, Array, Array]:
    """Return a grid of Poisson means, and the mean and variance of one bin's deviance at each."""
    mu = np.geomspace(1e-4, MAX_TABULATED_MEAN, 200)[:, None]
    counts = np.arange(3.0 * MAX_TABULATED_MEAN)
    log_factorials = np.cumsum(np.log(np.maximum(counts, 1)))
    probabilities = np.exp(counts * np.log(mu) - mu - log_factorials)
    deviances = compute_deviances(counts, mu)
    means = np.vecdot(probabilities, deviances)
    return mu[:, 0], means, np.vecdot(probabilities, deviances**2) - means**2


@lru_cache
def compute_critical_value(confidence_level: float, ndf: int | None = None) -> float:
    """Return the half-width, in standard errors, of a central interval of `confidence_level`.

    It is a quantile of Student's t on `ndf` degrees of freedom, or of the Gaussian if `ndf` is
    None. The level `ONE_SIGMA` stands for the exact ±1σ, so that its Δχ² is 1.
    """
    if confidence_level == ONE_SIGMA:
        z = 1.0
        confidence_level = math.erf(math.sqrt(0.5))
    else:
        from statistics import NormalDist

        z = -NormalDist().inv_cdf((1 - confidence_level) / 2)
    if ndf is None:
        return z
    if ndf > MAX_T_SERIES_NDF:
        terms = (
            (z**3 + z) / 4,
            (5 * z**5 + 16 * z**3 + 3 * z) / 96,
            (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        )
        return z + sum(term / ndf**power for power, term in enumerate(terms, 1))

    # With t = √ndf tan θ, the coverage is concave in θ, so Newton's method converges from below.
    peak_slope = (
        2 * math.exp(math.lgamma((ndf + 1) / 2) - math.lgamma(ndf / 2)) / math.sqrt(math.pi)
    )
    angle = math.atan(z / math.sqrt(ndf))
    for _ in range(MAX_NEWTON_STEPS):
        shortfall = confidence_level - _compute_t_coverage(angle, ndf)
        if shortfall <= EPS * confidence_level:
            break
        angle += shortfall / (peak_slope * math.cos(angle) ** (ndf - 1))
    return math.sqrt(ndf) * math.tan(angle)


def _compute_t_coverage(angle: float, ndf: int) -> float:
    """Return the probability that Student's |t| is below √ndf tan(`angle`)."""
    cosine = math.cos(angle)
    is_odd = ndf % 2
    term = cosine**is_odd
    series = 0.0
    for k in range(1 + is_odd, ndf, 2):
        series += term
        term *= cosine**2 * k / (k + 1)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if is_odd else series
