"""Layouts and axis formats that are quick to draw."""

import math
from typing import TYPE_CHECKING, Any

from pmlfit.plotting.style import create_figure

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
MAX_TICK_INTERVALS = 5
MIN_RANGE_RATIO = 100  # a narrower axis may contain fewer than two powers of ten


def create_grid(
    shape: tuple[int, int],
    size: tuple[float, float],
    *,
    left: float = 1.2,
    right: float = 0.25,
    bottom: float = 0.7,
    top: float = 0.45,
    gaps: tuple[float, float] = (1.3, 1.1),
    **options: Any,
) -> tuple["Figure", Any]:
    """Create a grid of axes with fixed margins, which draws twice as fast as a measured layout.

    Parameters
    ----------
    shape : (int, int)
        The numbers of rows and columns.
    size : (float, float)
        The width and height of each axes. All lengths are in inches.
    left, right, bottom, top : float
        The margins around the grid.
    gaps : (float, float)
        The space between columns, and between rows.
    **options
        Passed to `create_figure`.

    Returns
    -------
    figure : Figure
    axes : ndarray of Axes
        Always two-dimensional.
    """
    width = left + shape[1] * (size[0] + gaps[0]) - gaps[0] + right
    height = bottom + shape[0] * (size[1] + gaps[1]) - gaps[1] + top
    layout = {
        "left": left / width,
        "right": 1 - right / width,
        "bottom": bottom / height,
        "top": 1 - top / height,
        "wspace": gaps[0] / size[0],
        "hspace": gaps[1] / size[1],
    }
    figure, axes = create_figure(
        *shape, squeeze=False, figsize=(width, height), gridspec_kw=layout, **options
    )
    figure.set_layout_engine(None)
    for ax in figure.axes:
        ax.locator_params(nbins=MAX_TICK_INTERVALS)
    return figure, axes


def format_log_axis(axis: "Axis") -> None:
    """Label a logarithmic axis in plain text, without minor ticks. Call it after plotting.

    Typesetting the default labels as mathtext and laying out the minor ticks take half of a
    figure's drawing time.
    """
    low, high = axis.get_view_interval()
    if high >= MIN_RANGE_RATIO * low:
        axis.set_major_formatter(_format_power_of_ten)
        axis.minorticks_off()


def _format_power_of_ten(value: float, _position: float) -> str:
    if value <= 0 or 0.1 <= value <= 100:
        return f"{value:g}"
    return "10" + str(round(math.log10(value))).translate(SUPERSCRIPTS)
