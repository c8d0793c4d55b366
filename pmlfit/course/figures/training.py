"""Figures of a descent, for any parameters and any loss.

The first lesson's rerun is mostly drawing, so these figures avoid what is slow in Matplotlib:
constrained layout, automatic placement of labels and legends, minor ticks and mathtext.
"""

import itertools
import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pmlfit._typing import Array
from pmlfit.course.figures.axes import create_grid
from pmlfit.course.history import History
from pmlfit.course.minimum import Minimum, ensure_lowest
from pmlfit.plotting.style import BLUE, COLOURS, DASHES, GREY, RED, escape_mathtext

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In inches: room for a tick label of eight characters, an axis label, and a title with a legend.
LEFT_MARGIN, RIGHT_MARGIN, BOTTOM_MARGIN, TOP_MARGIN = 1.1, 0.25, 0.7, 0.85
X_LABEL_OFFSET = 0.36  # inches below the axes
MAX_TICK_INTERVALS = 6

MAX_PARAMETER_PANELS = 7
MAX_PATH_PARAMETERS = 3  # whose three pairs fill one row
MAX_DRAWN_EPOCHS = 400
EARLY_EPOCHS = 100  # always drawn, since the parameters change fastest there
MAX_MARKED_EPOCHS = 40  # more markers would merge
MAX_LINEAR_EPOCHS = 2000  # on a longer linear axis, the early epochs would be invisible
MAX_GROWTH = 1e6  # of a diverging path; more would flatten everything before it
MAX_DRAWN_VALUE = 1e250  # Matplotlib's margins and ticks overflow near the top of float64
MAX_DISTANCE_RATIO = 5  # to the start's distance from the minimum, for a path to stay in view
MIN_LOG_RATIO = 30  # a narrower range of losses has too few ticks on a logarithmic axis
MIN_EXCESS_LOSS = 1e-7  # the bottom of the optimisers' loss axis
CONTOUR_QUANTILES = np.linspace(0.13, 0.93, 7) ** 2  # evenly spaced rings, for a quadratic
CONTOUR_SECONDS = 20  # of eager evaluations; compiled, they take a few seconds at most
CONTOUR_GRID_SIZES = (23, 100)  # the smallest is just worth compiling


def create_panels(
    rows: int = 1, columns: int = 1, width: float = 6.8, height: float = 5.0
) -> tuple["Figure", list["Axes"]]:
    """Create a figure with fixed margins, which draws twice as fast as one that measures its text.

    Parameters
    ----------
    rows, columns : int
        The shape of the grid of panels.
    width, height : float
        The size of one panel with its margins, in inches.

    Returns
    -------
    figure : Figure
    axes : list of Axes
        Row by row.
    """
    axes_width = width - LEFT_MARGIN - RIGHT_MARGIN
    axes_height = height - BOTTOM_MARGIN - TOP_MARGIN
    figure, _ = create_grid(
        (rows, columns),
        (axes_width, axes_height),
        left=LEFT_MARGIN,
        right=RIGHT_MARGIN,
        bottom=BOTTOM_MARGIN,
        top=TOP_MARGIN,
        gaps=(width - axes_width, height - axes_height),
    )
    for ax in figure.axes:
        ax.set_title("", y=1)  # a given y turns off the automatic placement
        ax.xaxis.set_label_coords(0.5, -X_LABEL_OFFSET / axes_height)
        ax.locator_params(nbins=MAX_TICK_INTERVALS)
        ax.ticklabel_format(scilimits=(-3, 5))
    return figure, figure.axes


def add_heading(ax: "Axes", title: str) -> None:
    """Put `title` and the legend of `ax` in the top margin, where they cover no data."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    height = figure.get_figheight()
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=14)
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        anchor = (0.5, 1 - 0.3 / height)
        options = {"frameon": False, "ncols": len(handles), "columnspacing": 1.2}
        figure.legend(handles, labels, loc="upper center", bbox_to_anchor=anchor, **options)


def select_epochs(history: History) -> Array:
    """Return the epochs to draw: all early ones, a sample of the rest, and none that overflow."""
    magnitudes = np.maximum(history.path.max(axis=1), -history.path.min(axis=1))
    is_bounded = magnitudes / MAX_GROWTH < 1 + magnitudes[0]
    count = max(1, int(np.count_nonzero(np.logical_and.accumulate(is_bounded))))
    if count <= MAX_DRAWN_EPOCHS:
        return np.arange(count)
    # A fixed stride could land on the same side of an oscillation every time.
    fractions = np.random.default_rng(0).random((MAX_DRAWN_EPOCHS - EARLY_EPOCHS) // 2)
    sample = np.append(count * fractions, count**fractions).astype(int)
    return np.unique([*range(EARLY_EPOCHS), *sample, count - 1])


def plot_history(history: History, minimum: Minimum) -> "Figure":
    """Plot each parameter and the loss against the epoch.

    Parameters
    ----------
    history : History
        With more than seven parameters, they share one panel.
    minimum : Minimum
        Its values are dashed, if it was found.

    Returns
    -------
    Figure
    """
    epochs = select_epochs(history)
    path = history.path[epochs]
    losses = history.loss_function.evaluate_many(path)
    is_shared = len(history.names) > MAX_PARAMETER_PANELS
    panel_count = 2 if is_shared else len(history.names) + 1
    columns = min(panel_count, 4)
    figure, axes = create_panels(math.ceil(panel_count / columns), columns, 4.1, 4.0)

    if is_shared:
        shown = np.linspace(0, path.shape[1] - 1, min(path.shape[1], MAX_MARKED_EPOCHS)).astype(int)
        axes[0].plot(epochs, path[:, shown], lw=1)
        _label_epoch_axis(axes[0], epochs, f"{len(shown)} of {path.shape[1]:,} parameters")
    else:
        for index, name in enumerate(history.names):
            _plot_series(axes[index], epochs, path[:, index], name)
            if minimum.found:
                axes[index].axhline(minimum.point[index], color=GREY, ls="--")

    loss_ax = axes[panel_count - 1]
    _plot_series(loss_ax, epochs, losses, "loss")
    if minimum.found:
        loss_ax.axhline(minimum.loss, color=GREY, ls="--", label="at the minimum of the loss")
    lowest_loss = minimum.loss if minimum.found else losses.min()
    if 0 < MIN_LOG_RATIO * lowest_loss < losses.max() < MAX_DRAWN_VALUE:
        _use_log_axis(loss_ax)
    for ax in axes[panel_count:]:
        ax.remove()
    add_heading(loss_ax, "The descent, epoch by epoch")
    return figure


def _plot_series(ax: "Axes", epochs: Array, values: Array, name: str) -> None:
    values = np.where(np.abs(values) < MAX_DRAWN_VALUE, values, np.nan)
    changes = np.diff(values)
    visible_changes = changes[np.abs(changes) > 0.02 * np.ptp(values)]  # a few pixels
    reversal_count = np.count_nonzero(np.diff(np.sign(visible_changes)))
    if len(epochs) <= MAX_MARKED_EPOCHS:
        ax.plot(epochs, values, "o-")
    elif reversal_count > MAX_MARKED_EPOCHS:
        ax.plot(epochs, values, ".", ms=4)  # joined by lines, an oscillation is a solid band
    else:
        ax.plot(epochs, values)
    _label_epoch_axis(ax, epochs, name)


def _label_epoch_axis(ax: "Axes", epochs: Array, name: str) -> None:
    ax.set_xlabel("epoch")
    ax.set_ylabel(escape_mathtext(name))
    ax.locator_params(axis="x", integer=True)
    if epochs[-1] > MAX_LINEAR_EPOCHS:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        decades = math.floor(math.log10(epochs[-1]))
        ticks = 10 ** np.arange(decades, -1, -math.ceil(decades / 3))  # four labels at most
        ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        ax.set_xlim(left=0)


def _use_log_axis(ax: "Axes") -> None:
    from matplotlib.ticker import NullLocator

    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_locator(NullLocator())


def plot_path(history: History, minimum: Minimum) -> "Figure":
    """Plot a descent's path over the contours of its loss.

    Parameters
    ----------
    history : History
        Each pair among its first three parameters gets a panel.
    minimum : Minimum
        Gives the values of the parameters that a panel doesn't show.

    Returns
    -------
    Figure
    """
    path, leaves_view = _clip_path(history, minimum)
    label = "descent, until it runs off" if leaves_view else "descent"
    pairs = list(itertools.combinations(range(min(path.shape[1], MAX_PATH_PARAMETERS)), 2))
    figure, axes = create_panels(1, max(len(pairs), 1), 6.8 if len(pairs) < 2 else 5.2)
    if not pairs:
        _plot_loss_curve(axes[0], history, minimum, path, label)
        add_heading(axes[0], "The path over the loss")
        return figure

    for ax, pair in zip(axes, pairs, strict=True):
        grid = _compute_loss_grid(history, minimum, np.vstack([path, minimum.point]), pair)
        _plot_contours(ax, grid, [history.names[index] for index in pair], has_values=True)
        _plot_steps(ax, path[:, pair], RED, label)
        _mark_ends(ax, path[0, pair], minimum.point[list(pair)] if minimum.found else None)
    others = ", with the other parameters at their best" if len(pairs) > 1 else ""
    add_heading(axes[0], f"The path over the contours of the loss{others}")
    return figure


def _plot_loss_curve(
    ax: "Axes", history: History, minimum: Minimum, path: Array, label: str
) -> None:
    evaluate_many = history.loss_function.evaluate_many
    values = _build_window(np.vstack([path, minimum.point]), 200)
    ax.plot(values, evaluate_many(values), color=GREY)
    steps = np.column_stack([path, evaluate_many(path)])
    _plot_steps(ax, steps, RED, label)
    _mark_ends(ax, steps[0], np.append(minimum.point, minimum.loss) if minimum.found else None)
    ax.set(xlabel=escape_mathtext(history.names[0]), ylabel="loss")


def _plot_steps(ax: "Axes", points: Array, colour: str, label: str = "") -> None:
    line_width = 1.5 if len(points) <= MAX_MARKED_EPOCHS else 0.8
    ax.plot(*points.T, "o-", ms=2 + line_width, lw=line_width, color=colour, label=label)


def _mark_ends(ax: "Axes", start: Array, minimum: Array | None, colour: str = BLUE) -> None:
    ax.plot(*start, "s", ms=8, color="black", label="start")
    if minimum is not None:
        ax.plot(*minimum, "*", ms=16, color=colour, label="minimum", zorder=1.9)


def _clip_path(history: History, minimum: Minimum) -> tuple[Array, bool]:
    """Return the path while it stays near the minimum, and whether it then leaves for good."""
    path = history.path[select_epochs(history)]
    with np.errstate(all="ignore"):
        distances = np.linalg.norm(path - minimum.point, axis=1)
        last_distance = np.linalg.norm(history.last - minimum.point)
    is_near = distances <= MAX_DISTANCE_RATIO * (distances[0] or np.inf)
    is_near[:2] = True  # the first step shows the direction
    count = np.count_nonzero(np.logical_and.accumulate(is_near))
    if last_distance <= distances[:count].max():
        return path, False
    return path[:count], True


def _build_window(points: Array, count: int) -> Array:
    """Return `count` rows of evenly spaced values that reach a little past `points`."""
    finite = np.nan_to_num(points, posinf=0, neginf=0)
    low = finite.min(axis=0)
    high = finite.max(axis=0)
    margin = 0.25 * (high - low) + 0.05 * np.max(high - low) + 1e-6 * (1 + np.abs(high))
    return np.linspace(low - margin, high + margin, count)


def _compute_loss_grid(
    history: History, minimum: Minimum, points: Array, pair: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Return x, y and loss[y, x] for the parameters `pair`, in a window around `points`."""
    size = CONTOUR_GRID_SIZES[1]
    if minimum.kind != "quadratic":
        start_time = time.perf_counter()
        history.loss_function.evaluate(minimum.point)
        evaluation_count = CONTOUR_SECONDS / (time.perf_counter() - start_time)
        size = int(np.clip(np.sqrt(evaluation_count), *CONTOUR_GRID_SIZES))
    x, y = _build_window(points[:, pair], size).T
    return x, y, history.loss_function.evaluate_grid(minimum.point, {pair[0]: x, pair[1]: y}).T


def _plot_contours(
    ax: "Axes", grid: tuple[Array, Array, Array], names: list[str], *, has_values: bool
) -> None:
    x, y, losses = grid
    ax.set_xlim(x[0], x[-1])
    ax.set_ylim(y[0], y[-1])
    ax.set_xlabel(escape_mathtext(names[0]))
    ax.set_ylabel(escape_mathtext(names[1]))
    finite = losses[np.isfinite(losses)]
    if not len(finite) or np.ptp(finite) == 0:
        return
    # Quantiles spread the contours over the window, however steeply the loss rises.
    levels = _round_levels(np.unique(np.quantile(finite, CONTOUR_QUANTILES)))
    contours = ax.contour(
        x, y, losses, levels, colors=GREY, linewidths=0.6, linestyles="-", zorder=1
    )
    if has_values:
        contours.clabel(fmt="%.10g", fontsize=10)


def _round_levels(levels: Array) -> Array:
    """Round `levels` to the fewest significant digits, from two, that keep them distinct."""
    for digits in range(2, 11):
        rounded = np.unique([float(f"{level:.{digits}g}") for level in levels])
        if len(rounded) == len(levels):
            break
    return rounded


def race(title: str, histories: Mapping[str, History], minimum: Minimum) -> "Figure":
    """Compare several descents of one loss: a panel for each path, and one for all the losses.

    Parameters
    ----------
    title : str
    histories : mapping
        {optimiser's name: History}.
    minimum : Minimum

    Returns
    -------
    Figure
    """
    minimum = ensure_lowest(minimum, histories)
    first = next(iter(histories.values()))
    clipped = {name: _clip_path(history, minimum) for name, history in histories.items()}
    # Of a path that runs off, the first two steps show why.
    paths = {name: path[:3] if leaves else path for name, (path, leaves) in clipped.items()}
    settled_paths = [path for path, leaves in clipped.values() if not leaves]
    visible = np.vstack([minimum.point, first.path[0], *settled_paths])
    shared_grid = _compute_loss_grid(first, minimum, visible, (0, 1))

    columns = math.ceil(len(histories) / 2)
    figure, _ = create_panels(width=3.2 * columns + 7, height=7.4)
    (loss_ax,) = figure.axes
    layout = {"top": 0.86, "bottom": 0.095, "left": 0.055, "right": 0.99}
    split = 3.2 * columns / figure.get_figwidth()
    cells = figure.add_gridspec(2, columns, wspace=0.3, hspace=0.42, **layout | {"right": split})
    loss_ax.set_position((split + 0.075, 0.095, 0.9 - split, 0.765))

    for index, (name, history) in enumerate(histories.items()):
        style = _get_line_style(index)
        leaves_view = clipped[name][1]
        label = escape_mathtext(f"{name} (runs off)" if leaves_view else name)
        ax = figure.add_subplot(cells[index])
        grid = shared_grid
        if leaves_view:
            grid = _compute_loss_grid(first, minimum, np.vstack([visible, paths[name]]), (0, 1))
            _plot_arrows(ax, paths[name][:, :2], style["color"])
        else:
            _plot_steps(ax, paths[name][:, :2], style["color"])
        _plot_contours(ax, grid, first.names, has_values=False)
        _mark_ends(ax, history.path[0, :2], minimum.point[:2] if minimum.found else None, "black")
        ax.set_title(label, y=1)
        ax.yaxis.label.set_visible(index % columns == 0)
        ax.locator_params(nbins=MAX_TICK_INTERVALS - 1)

        epochs = select_epochs(history)
        excess = first.loss_function.evaluate_many(history.path[epochs]) - minimum.loss
        loss_ax.plot(epochs, np.maximum(excess, MIN_EXCESS_LOSS / 100), label=label, **style)

    _use_log_axis(loss_ax)
    start_excess = np.nan_to_num(first.loss_function.evaluate(first.path[0]) - minimum.loss)
    loss_ax.set_ylim(MIN_EXCESS_LOSS, 100 * start_excess + 1)
    reference = "its minimum" if minimum.found else "the lowest seen"
    loss_ax.set(xlabel="step", ylabel=f"loss above {reference}")
    loss_ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    add_heading(ax, title.capitalize())
    return figure


def _get_line_style(index: int) -> dict[str, Any]:
    """Return a style that repeats only after 28 lines, from 7 colours and 4 dash patterns."""
    colours = (*COLOURS, "black")
    return {"color": colours[index % len(colours)], "ls": DASHES[index % len(DASHES)], "lw": 1.8}


def _plot_arrows(ax: "Axes", path: Array, colour: str) -> None:
    """Draw numbered, curved arrows, since the steps of a diverging run overlap along one line."""
    arrow = {"arrowstyle": "->", "connectionstyle": "arc3,rad=0.25", "color": colour, "lw": 1.5}
    for step, (start, end) in enumerate(itertools.pairwise(path), start=1):
        ax.annotate("", end, start, arrowprops=arrow)
        ax.annotate(str(step), end, (4, 4), textcoords="offset points", color=colour)
