"""The style that all figures share. Matplotlib is imported by the first figure."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from pmlfit._typesetting import format_superscripts
from pmlfit._typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_DRAWN = 5_000  # points in one scatter plot; more only overlap
FONT_SIZE = 13  # legible on a projector

# Okabe and Ito's palette, distinguishable under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9",
)  # fmt: skip
GREY = "#707070"
DASHES = ("-", "--", "-.", ":")
STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 14,
    "font.size": FONT_SIZE,
    "legend.fontsize": 12,
    "legend.framealpha": 0.85,
    "legend.edgecolor": "none",
    "lines.linewidth": 2.2,
}


@contextmanager
def use_style() -> Iterator[None]:
    """Apply `STYLE` to the artists created in a ``with`` block or a decorated function.

    Only the keys of `STYLE` are restored on exit. `matplotlib.rc_context` restores every key, which
    would undo the settings of a notebook backend that is first loaded inside the block.
    """
    from matplotlib import rcParams

    original: Any = {key: rcParams[key] for key in STYLE}
    rcParams.update(STYLE)
    try:
        yield
    finally:
        rcParams.update(original)


def create_figure(rows: int = 1, columns: int = 1, **options: Any) -> tuple["Figure", Any]:
    """Create a figure in the shared style, without changing ``rcParams``.

    Parameters
    ----------
    rows, columns : int
        The shape of the grid of axes.
    **options
        Passed to `matplotlib.pyplot.subplots`.

    Returns
    -------
    figure : Figure
    axes : Axes or ndarray of Axes
        They keep the colour cycle, the spines and the font size of labels and ticks. Line widths,
        titles and legends follow the style if they are added under `use_style`.
    """
    from matplotlib import pyplot

    options.setdefault("figsize", (2.2 + 4.6 * columns, 1.6 + 3.4 * rows))
    with use_style():
        figure, axes = pyplot.subplots(rows, columns, layout="constrained", **options)
        for ax in figure.axes:
            # Ticks are created at draw time, when rcParams may already have been restored.
            ax.tick_params(which="both", labelsize=FONT_SIZE)
    return figure, axes


def escape_mathtext(text: str) -> str:
    """Escape ``$`` in a user's text, so that Matplotlib doesn't parse it as mathtext."""
    return text.replace("$", r"\$")


def typeset_label(text: str) -> str:
    """Escape a user's text, and write its integer powers as superscripts."""
    return escape_mathtext(format_superscripts(text))


def use_powers_of_ten(ax: "Axes") -> None:
    """Give the tick labels of small or large numbers a common factor, such as ×10⁻⁴."""
    ax.ticklabel_format(scilimits=(-3, 6), useMathText=True)


def subsample_indices(n: int) -> slice | Array:
    """Return the indices to draw of `n` points: all, or a seeded sample of `MAX_DRAWN`."""
    if n <= MAX_DRAWN:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n, MAX_DRAWN, replace=False))
