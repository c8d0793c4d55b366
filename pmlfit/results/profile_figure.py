"""Choose the ranges of a fit's Δχ² scans and contours, and compute them for `plotting.profile`."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.plotting import profile as plotting
from pmlfit.results.intervals import ConfidenceRegion, Estimate

SCAN_POINTS = 61
SECTION_COUNT = 33  # cross-sections of the valley in χ², from which its contours are drawn
SECTION_SAMPLES = 13  # on a cross-section, in each round of zooming; every one is a minimisation
BISECTION_ROUNDS = 5
MAX_ZOOM_ROUNDS = 20  # by a factor of up to 6 each, which resolves a line through timestamps
SECTION_POINTS = 301  # interpolated between the samples
MAX_PANELS = 30
SCAN_HEIGHT = 9  # in units of the threshold, so that a scan spans ±3σ
CONTOUR_MARGIN = 1.25  # the Δχ² at the edges of a grid, over that of its outer contour
MAX_STRETCH = 3  # a flat profile is drawn to this multiple of the range that a parabola would take
JOINT_LEVELS = (0.683, 0.954)


def plot_profiles(
    region: ConfidenceRegion,
    estimates: Sequence[Estimate],
    names: Sequence[str],
    is_poisson: bool,
    ax: Axes | None,
) -> Axes:
    """Draw the scan of one of `names`, the contours of two, or without any, every scan."""
    free = {
        estimate.name: index
        for index, estimate in enumerate(estimates)
        if estimate.state not in ("fixed", "undetermined") and estimate.error > 0
    }
    if not free:
        raise InputError("No parameter of this fit has an error above 0, so there is no profile.")
    if not set(names) <= free.keys() or len(set(names)) < len(names):
        raise InputError(
            f"Can't profile {' and '.join(map(repr, names))}. Choose one or two of the free, "
            f"determined parameters: {', '.join(free)}."
        )
    if names:
        panels = [[free[name] for name in names]]
    elif len(free) > MAX_PANELS or (ax is not None and len(free) > 1):
        raise InputError(
            f"This fit has {len(free)} profiles. Axes hold one, and a figure {MAX_PANELS}. "
            "Pass a parameter's name to plot_profile."
        )
    else:
        panels = [[index] for index in free.values()] + [list(free.values())] * (len(free) == 2)

    statistic = "Δ deviance" if is_poisson else "Δχ² / (χ²/ndf)" if region.ndf else "Δχ²"
    contents = [
        _compute_scan(region, estimates, *indices)
        if len(indices) == 1
        else _compute_contours(region, estimates, *indices)
        for indices in panels
    ]
    return plotting.plot_panels(contents, statistic, ax)


def _compute_scan(
    region: ConfidenceRegion, estimates: Sequence[Estimate], index: int
) -> plotting.ProfileScan:
    estimate = estimates[index]
    height = SCAN_HEIGHT * region.threshold
    values = _make_grid(region, estimate, index, height, SCAN_POINTS)
    return plotting.ProfileScan(
        name=estimate.name,
        best=estimate.value,
        error=estimate.error,
        interval=region.compute_parameter_interval(index),
        threshold=region.threshold,
        height=height,
        values=values,
        rises=region.profile.compute_scan(index, values),
    )


def _compute_contours(
    region: ConfidenceRegion, estimates: Sequence[Estimate], index: int, other_index: int
) -> plotting.ProfileContours:
    levels = {"each ±1σ": region.threshold}
    for level in JOINT_LEVELS:
        levels[f"{level:.1%} joint"] = _compute_joint_threshold(level, region.ndf)
    height = CONTOUR_MARGIN * max(levels.values())
    first, second = estimates[index], estimates[other_index]
    x = _make_grid(region, first, index, height, SECTION_COUNT)
    y_range = _make_grid(region, second, other_index, height, 2, MAX_STRETCH**2)
    # Correlated parameters have a valley too narrow for a rectangular grid, so the mesh follows it.
    sections = [
        _compute_section(
            partial(region.profile.compute_grid, index, other_index, value), y_range, height
        )
        for value in x[:, None]
    ]
    y, rises = np.transpose(sections, (1, 2, 0))
    return plotting.ProfileContours(
        names=(first.name, second.name),
        best=(first.value, second.value),
        levels=levels,
        x=np.broadcast_to(x, y.shape),
        y=y,
        rises=rises,
    )


def _compute_section(
    compute_rises: Callable[[Array], Array], limits: Array, height: float
) -> tuple[Array, Array]:
    """Zoom in on the values within `limits` whose Δχ² is within `height` of its minimum there."""
    from scipy.interpolate import PchipInterpolator

    def compute_at(fractions: Array) -> Array:
        rises = compute_rises(np.interp(fractions, (0, 1), limits)).ravel()
        return np.where(np.isnan(rises), np.inf, rises)

    fractions = np.linspace(0, 1, SECTION_SAMPLES)
    rises = compute_at(fractions)
    for _ in range(MAX_ZOOM_ROUNDS):
        first, last = _find_valley(rises, height)
        if last - first > SECTION_SAMPLES // 2:
            break
        limits = np.interp(fractions[[first, last]], (0, 1), limits)
        rises = compute_at(fractions)
    # Bisect around the minimum, which for counts may lie against a wall at an expectation of 0.
    for _ in range(BISECTION_ROUNDS):
        best = int(rises.argmin())
        nearby = fractions[max(best - 1, 0) : best + 2]
        midpoints = (nearby[1:] + nearby[:-1]) / 2
        indices = fractions.searchsorted(midpoints)
        rises = np.insert(rises, indices, compute_at(midpoints))
        fractions = np.insert(fractions, indices, midpoints)

    is_finite = np.isfinite(rises)
    if is_finite.sum() < 2:
        return np.linspace(limits[0], limits[1], SECTION_POINTS), np.full(SECTION_POINTS, np.nan)
    spline = PchipInterpolator(fractions[is_finite], rises[is_finite])  # it doesn't ring at a wall
    fine = np.linspace(spline.x[0], spline.x[-1], SECTION_POINTS)
    first, last = _find_valley(spline(fine), height)
    fine = np.linspace(fine[first], fine[last], SECTION_POINTS)
    return np.interp(fine, (0, 1), limits), spline(fine)


def _find_valley(rises: Array, height: float) -> tuple[int, int]:
    """Return the indices that bracket the `rises` within `height` of their minimum."""
    inside = np.flatnonzero(rises <= rises.min() + height)
    return max(int(inside[0]) - 1, 0), min(int(inside[-1]) + 1, len(rises) - 1)


def _compute_joint_threshold(confidence_level: float, ndf: int | None) -> float:
    """Return the Δχ² of a region in two parameters: the quantile of χ²(2), or of 2 F(2, ndf)."""
    threshold = -2 * math.log1p(-confidence_level)
    return threshold if ndf is None else ndf * math.expm1(threshold / ndf)


def _make_grid(
    region: ConfidenceRegion,
    estimate: Estimate,
    index: int,
    height: float,
    count: int,
    stretch: float = MAX_STRETCH,
) -> Array:
    """Return `count` values of a parameter, over the range in which Δχ² is below `height`.

    Each side of the interval gets the same share, however asymmetric the interval is.
    """
    lower, upper = region.profile.compute_interval(index, height)
    sides = np.abs(np.subtract(region.compute_parameter_interval(index), estimate.value))
    sides = np.where(np.isfinite(sides), sides, estimate.error * math.sqrt(region.threshold))
    below, above = stretch * math.sqrt(height / region.threshold) * sides
    lower = np.fmax(lower, estimate.value - below)
    upper = np.fmin(upper, estimate.value + above)
    inner = np.clip(estimate.value + np.array([-sides[0], 0, sides[1]]), lower, upper)
    knots = np.unique([lower, *inner, upper])
    positions = np.linspace(0, len(knots) - 1, count)
    return np.asarray(np.interp(positions, np.arange(len(knots)), knots))
