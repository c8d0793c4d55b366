"""Figures of a profile likelihood: the Δχ² scan of one parameter, and the contours of two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from pmlfit import _typesetting
from pmlfit._formatting import format_asymmetric
from pmlfit._typing import Array
from pmlfit.plotting import style

MAX_COLUMNS = 3
PANEL_SIZE = (5.4, 4.4)  # inches
LEGEND_HEADROOM = 1.4  # the height of the axes, over that of their curves
TICK_INTERVALS = 4  # few enough for long labels


@dataclass(frozen=True)
class ProfileScan:
    """The `rises` in χ² at `values` of one parameter, to draw up to `height`."""

    name: str
    best: float
    error: float
    interval: tuple[float, float]
    threshold: float  # the rise at the ends of `interval`
    height: float
    values: Array
    rises: Array


@dataclass(frozen=True)
class ProfileContours:
    """The `rises` in χ² on a mesh `x`, `y` of two parameters, and the `levels` by label."""

    names: tuple[str, str]
    best: tuple[float, float]
    levels: dict[str, float]
    x: Array
    y: Array
    rises: Array


@style.use_style()
def plot_panels(
    panels: Sequence[ProfileScan | ProfileContours], statistic: str, ax: Axes | None
) -> Axes:
    """Draw one panel on `ax`, or all on a new figure. `statistic` names Δχ². Return the first."""
    axes = [ax] if ax is not None else _create_axes(len(panels))
    for panel_ax, panel in zip(axes, panels, strict=True):
        if isinstance(panel, ProfileScan):
            _plot_scan(panel_ax, panel, statistic)
        else:
            _plot_contours(panel_ax, panel)
        style.use_powers_of_ten(panel_ax)
        panel_ax.locator_params(axis="x", nbins=TICK_INTERVALS)
    return axes[0]


def _create_axes(count: int) -> list[Axes]:
    if count == 1:
        return [style.create_figure()[1]]
    columns = min(math.ceil(math.sqrt(count)) if count > MAX_COLUMNS else count, MAX_COLUMNS)
    rows = math.ceil(count / columns)
    size = (PANEL_SIZE[0] * columns, PANEL_SIZE[1] * rows)
    _, grid = style.create_figure(rows, columns, figsize=size)
    for unused in grid.flat[count:]:
        unused.remove()
    return list(grid.flat[:count])


def _plot_scan(ax: Axes, scan: ProfileScan, statistic: str) -> None:
    parabola = ((scan.values - scan.best) / scan.error) ** 2
    limit = 1.05 * scan.height  # keeps both curves below the legend
    ax.plot(scan.values, np.ma.masked_greater(scan.rises, limit), color=style.BLUE, label="profile")
    parabola = np.ma.masked_greater(parabola, limit)
    ax.plot(scan.values, parabola, "--", color=style.GREY, lw=1.5, label="parabola")
    ax.axhline(scan.threshold, color=style.RED, lw=1.2, label=f"rise of {scan.threshold:.3g}")
    ax.vlines([end for end in scan.interval if math.isfinite(end)], 0, scan.threshold, style.RED)
    name = _typeset_name(scan.name)
    value = _typesetting.format_mathtext_number(format_asymmetric(scan.best, *scan.interval))
    ax.set(xlabel=name, ylabel=statistic, ylim=(0, LEGEND_HEADROOM * scan.height))
    ax.legend(
        title=f"{name} = {value}", loc="upper center", ncols=3, columnspacing=1, handlelength=1.4
    )


def _plot_contours(ax: Axes, contours: ProfileContours) -> None:
    x, y, rises = contours.x, contours.y, contours.rises
    for (label, level), colour in zip(contours.levels.items(), style.COLOURS, strict=False):
        ax.contour(x, y, np.ma.masked_invalid(rises), [level], colors=colour)
        ax.plot([], [], color=colour, label=f"{label} ({level:.3g})")
    ax.plot(*contours.best, "+", color=style.RED, ms=10)
    ax.set(xlabel=_typeset_name(contours.names[0]), ylabel=_typeset_name(contours.names[1]))
    ax.set_ylim(y.min(), y.min() + LEGEND_HEADROOM * np.ptp(y))
    ax.legend(loc="upper center", fontsize=11)


def _typeset_name(name: str) -> str:
    return style.typeset_label(_typesetting.format_greek(name))
