"""The figure of a fit: the data, the curve with its band, the pulls, and a legend."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVE_POINTS = 2_000  # enough for a narrow line, or a hundred oscillations
FIGURE_SIZE = (10.5, 6.5)  # inches, with the legend to the right of the axes
LEGEND_FONT_SIZE = 11
MAX_LARGE_MARKERS = 200
MAX_LABELLED_MARKS = 8  # more would not fit in the legend
MARK_LABEL_HEIGHT = 0.1  # as a fraction of the axes
MAX_LEGEND_HEIGHT = 0.7  # the fraction of the caller's axes that may be cleared for the legend
ONE_SIGMA_TAIL = math.erfc(math.sqrt(0.5)) / 2


@dataclass(frozen=True)
class Mark:
    """A point to mark, with the distances to the ends of its error bars, and its label."""

    x: float
    y: float
    x_errors: tuple[float, float]
    y_error: float
    label: str = ""

    @classmethod
    def from_pair(cls, x: Any, y: Any) -> "Mark":
        """Make an unlabelled mark from two numbers, either of which may have an error."""
        x_error, y_error = (getattr(number, "std_dev", 0.0) for number in (x, y))
        x, y = (getattr(number, "nominal_value", number) for number in (x, y))
        return cls(x, y, (x_error, x_error), y_error)


@dataclass(frozen=True)
class FitFigure:
    """The content of a fit's figure."""

    x: Array
    y: Array
    sigma: Array | None
    sigma_x: Array | None
    is_counts: bool
    residuals: Array
    pulls: Array | None  # drawn in place of `residuals`
    left_out: tuple[Array, Array] | None  # the x and y of rows that were not fitted
    curve: Callable[[Array], tuple[Array, Array | None]]  # returns the values and their errors
    curve_label: str
    marks: Sequence[Mark]
    summary: str  # the legend's title, already escaped


def plot_fit(
    content: FitFigure, ax: "Axes | None", xlabel: str, ylabel: str, logx: bool, logy: bool
) -> "Axes":
    """Draw `content` on `ax`, or on a new figure with a panel of pulls. Return the data's axes."""
    if (logx and content.x.max() <= 0) or (logy and content.y.max() <= 0):
        raise InputError("A logarithmic axis needs values above 0. Use a linear one.")
    rows = style.subsample_indices(len(content.x))
    with style.use_style() if ax is None else nullcontext():
        lower = None
        if ax is None:
            _, (ax, lower) = style.create_figure(
                2, 1, sharex=True, height_ratios=(3, 1), figsize=FIGURE_SIZE
            )
            _plot_pulls(lower, content, rows)
            style.use_powers_of_ten(ax)
            style.use_powers_of_ten(lower)
        if logx:
            ax.set_xscale("log", nonpositive="mask")
        elif lower is not None and not np.any(content.x[rows] % 1):
            ax.locator_params(axis="x", integer=True)
        if logy:
            ax.set_yscale("log")
        _plot_points(ax, content, rows)
        _plot_marks(ax, content.marks)
        if logy:  # a curve that falls towards 0 would otherwise compress the data
            ax.set_ylim(ax.get_ylim())
        _plot_curve(ax, content, logx)
        ax.set_ylabel(style.typeset_label(ylabel))
        (lower or ax).set_xlabel(style.typeset_label(xlabel))
        _label_marks(ax, content)
        _add_legend(ax, content.summary, is_outside=lower is not None)
    return ax


def _get_marker_options(count: int, colour: str = style.BLUE) -> dict[str, Any]:
    return {"marker": "o", "ls": "", "ms": 5 if count < MAX_LARGE_MARKERS else 2, "color": colour}


def _plot_points(ax: "Axes", content: FitFigure, rows: slice | Array) -> None:
    x, y = content.x[rows], content.y[rows]
    sigma = None if content.sigma is None else content.sigma[rows]
    sigma_x = None if content.sigma_x is None else content.sigma_x[rows]
    if content.is_counts:
        sigma = _compute_poisson_errors(y)
    row_count = len(content.x)
    label = "data" if len(x) == row_count else f"{len(x):,} of the {row_count:,} points"
    options = _get_marker_options(len(x))
    ax.errorbar(x, y, sigma, sigma_x, elinewidth=1, label=label, zorder=1.5, **options)
    if content.left_out is not None and len(content.left_out[0]) > 0:
        x, y = content.left_out
        rows = style.subsample_indices(len(x))
        options = _get_marker_options(row_count + len(x), style.GREY)
        ax.plot(x[rows], y[rows], alpha=0.6, label="left out", **options)


def _compute_poisson_errors(counts: Array) -> Array:
    """Return the distances [2, n] to the ends of Garwood's (1936) interval: 0 and 1.84 for 0."""
    from scipy.special import gammainccinv, gammaincinv

    lower = np.where(counts > 0, gammaincinv(np.maximum(counts, 1), ONE_SIGMA_TAIL), 0)
    return np.array([counts - lower, gammainccinv(counts + 1, ONE_SIGMA_TAIL) - counts])


def _plot_marks(ax: "Axes", marks: Sequence[Mark]) -> None:
    for mark in marks:
        x_errors = np.nan_to_num(mark.x_errors, posinf=0)[:, None]  # an open side has no bar
        ax.errorbar(mark.x, mark.y, mark.y_error, x_errors, marker="D", color=style.GREEN, zorder=3)


def _label_marks(ax: "Axes", content: FitFigure) -> None:
    """Label each mark on the side that faces the middle of the axes, clear of the curve.

    Several labels could overlap, so they go in the legend, and their marks are numbered.
    """
    marks = [mark for mark in content.marks if mark.label][:MAX_LABELLED_MARKS]
    ax.get_xlim()  # applies the pending autoscaling, which the transform below depends on
    to_fractions = ax.transData + ax.transAxes.inverted()
    step = 1e-3 * np.ptp(content.x)
    for number, mark in enumerate(marks, 1):
        text = mark.label
        if len(marks) > 1:
            text = f"({number})"
            label = f"{text} " + mark.label.replace("\n", " ")
            ax.plot([], [], "D", color=style.GREEN, label=label)
        y, next_y = content.curve(np.array([mark.x, mark.x + step]))[0]
        is_right = to_fractions.transform((mark.x, mark.y))[0] < 0.5
        is_above = is_right != (next_y > y)
        ax.annotate(
            text,
            (mark.x, mark.y),
            (8 if is_right else -8, 4 if is_above else -4),
            textcoords="offset points",
            ha="left" if is_right else "right",
            va="bottom" if is_above else "top",
            color=style.GREEN,
            fontsize=LEGEND_FONT_SIZE,
            in_layout=False,
        )
        ax.update_datalim([_offset_point(ax, mark, MARK_LABEL_HEIGHT * (1 if is_above else -1))])
    ax.autoscale_view()


def _offset_point(ax: "Axes", mark: Mark, fraction: float) -> Array:
    """Return the point above `mark` by a `fraction` of the axes' height."""
    pixels = ax.transData.transform((mark.x, mark.y)) + np.array([0, fraction * ax.bbox.height])
    return np.asarray(ax.transData.inverted().transform(pixels))


def _plot_curve(ax: "Axes", content: FitFigure, logx: bool) -> None:
    x = np.append(content.x, [mark.x for mark in content.marks])
    if logx:
        grid = np.geomspace(x[x > 0].min(), x.max(), CURVE_POINTS)
    else:
        grid = np.linspace(x.min(), x.max(), CURVE_POINTS)
    values, errors = content.curve(grid)
    ax.plot(grid, values, color=style.RED, label=content.curve_label)
    if errors is not None and np.isfinite(errors).any():
        options: dict[str, Any] = {"color": style.RED, "alpha": 0.2, "lw": 0}
        ax.fill_between(grid, values - errors, values + errors, label="±1σ on the fit", **options)


def _plot_pulls(ax: "Axes", content: FitFigure, rows: slice | Array) -> None:
    if content.pulls is not None:
        ax.axhspan(-1, 1, color=style.GREY, alpha=0.15, lw=0)
    ax.axhline(0, color=style.GREY, lw=1)
    values = (content.residuals if content.pulls is None else content.pulls)[rows]
    ax.plot(content.x[rows], values, **_get_marker_options(len(values)))
    ax.set_ylabel("residual" if content.pulls is None else "pull")


def _add_legend(ax: "Axes", title: str, is_outside: bool) -> None:
    """Put the legend to the right of the axes, or inside them with the data below it."""
    options: dict[str, Any] = {
        "title": title,
        "title_fontsize": LEGEND_FONT_SIZE,
        "fontsize": LEGEND_FONT_SIZE,
        "alignment": "left",
    }
    if is_outside:
        legend = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), **options)
        legend.get_title().set_linespacing(1.5)
        return
    legend = ax.legend(loc="upper left", **(options | {"title_fontsize": 9, "fontsize": 9}))
    clear_fraction = (legend.get_window_extent().y0 - ax.bbox.y0) / ax.bbox.height
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform([ax.get_ylim()[0], min(ax.get_ylim()[1], ax.dataLim.y1)])
    top = bottom + 1.05 * (top - bottom) / max(clear_fraction, 1 - MAX_LEGEND_HEIGHT)
    ax.set_ylim(top=max(scale.inverted().transform([top])[0], ax.get_ylim()[1]), auto=None)
