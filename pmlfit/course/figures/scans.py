"""Figures of χ² scans."""

from typing import TYPE_CHECKING

import numpy as np

from pmlfit._formatting import format_plus_minus
from pmlfit._typing import Array
from pmlfit.course.figures.training import add_heading, create_panels
from pmlfit.course.history import History
from pmlfit.plotting.style import BLUE, GREY, ORANGE, RED, create_figure, escape_mathtext

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_DRAWN_STEPS = 200
MAX_VIEW_RATIO = 1.5  # to the scan's width; a wider view would flatten the minimum
JOINT_DELTA_CHI2 = 2.30  # encloses 68.3% for two parameters
MAX_DELTA_CHI2 = 20  # the top of the colour scale
MAX_PULL = 4
MAX_ASYMMETRY = 0.05  # of an interval's width; less is quoted as one error


def plot_measurements(
    values: Array, errors: Array, mean: float, interval: tuple[float, float]
) -> "Figure":
    """Plot measurements of one quantity with their error bars, over their average.

    Parameters
    ----------
    values, errors : ndarray
    mean : float
    interval : tuple of float
        The ends of the band around `mean`.

    Returns
    -------
    Figure
    """
    figure, (ax,) = create_panels()
    numbers = np.arange(1, len(values) + 1)
    ax.errorbar(values, numbers, xerr=errors, fmt="o", color=BLUE, capsize=4, label="measurements")
    ax.axvline(mean, color=RED, label="average")
    title = _shade_interval(ax, mean, interval, "S")
    ax.set(xlabel="S = sin 2β", ylabel="measurement", ylim=(len(values) + 0.7, 0.3))
    ax.locator_params(axis="y", integer=True, nbins=10)
    add_heading(ax, title)
    return figure


def scan(values: Array, chi2: Array, interval: tuple[float, float], history: History) -> "Figure":
    """Plot the scan of one parameter, with the steps of a descent.

    Parameters
    ----------
    values, chi2 : ndarray
        The parameter's values, and the loss at each.
    interval : tuple of float
        Where Δχ² = 1.
    history : History
        The descent of that parameter, whose loss gives the curve.

    Returns
    -------
    Figure
    """
    best = values[chi2.argmin()]
    steps = history.path[:MAX_DRAWN_STEPS, 0]
    max_distance = max(MAX_VIEW_RATIO * np.ptp(values), abs(steps[0] - best))
    visible = steps[np.logical_and.accumulate(np.abs(steps - best) <= max_distance)]
    label = "descent" if len(visible) == len(steps) else "descent, until it runs off"
    curve = np.linspace(visible.min(initial=values[0]), visible.max(initial=values[-1]), 400)
    losses = history.loss_function.evaluate_many(history.path[: len(visible)])

    figure, (ax,) = create_panels(width=7.6)
    ax.plot(curve, history.loss_function.evaluate_grid(history.last, {0: curve}), label="scan")
    ax.plot(visible, losses, "o--", color=RED, lw=1.2, label=label)
    ax.plot(visible[:1], losses[:1], "s", color="black", label="start")
    ax.axhline(chi2.min() + 1, color=GREY, ls=":")
    name = escape_mathtext(history.names[0])
    ax.set(xlabel=name, ylabel="χ²")
    add_heading(ax, _shade_interval(ax, best, interval, name))
    return figure


def _shade_interval(ax: "Axes", best: float, interval: tuple[float, float], name: str) -> str:
    """Shade `interval` if both its ends were found, and return the result as a title."""
    if np.isfinite(interval).all():
        ax.axvspan(*interval, color=RED, alpha=0.12, lw=0, label="Δχ² ≤ 1")
    below, above = best - interval[0], interval[1] - best
    if abs(above - below) > MAX_ASYMMETRY * (above + below):
        return f"{name} = {best:.4g} + {above:.2g} − {below:.2g}"
    return f"{name} = {format_plus_minus(best, (above + below) / 2)}"


def line_scan(
    m: Array, c: Array, chi2: Array, interval: tuple[float, float], pulls: Array | None
) -> "Figure":
    """Plot a scan over m and c, beside the pulls of pseudo-experiments.

    Parameters
    ----------
    m, c : ndarray
        The values of the grid.
    chi2 : ndarray, shape (len(m), len(c))
    interval : tuple of float
        The values of m where the profile has Δχ² = 1.
    pulls : ndarray or None
        None omits their panel.

    Returns
    -------
    Figure
    """
    figure, _ = create_figure(1, 1 if pulls is None else 2)
    ax = figure.axes[0]
    if pulls is not None:
        _plot_pulls(figure.axes[1], pulls)
    delta_chi2 = chi2.T - np.nanmin(chi2)
    mesh = ax.pcolormesh(m, c, delta_chi2, cmap="Blues_r", vmin=0, vmax=MAX_DELTA_CHI2)
    figure.colorbar(mesh, label="Δχ²")
    levels = [1, JOINT_DELTA_CHI2]
    ax.contour(m, c, delta_chi2, levels, colors=["white", ORANGE], linestyles=["-", "--"])
    for end in interval:
        ax.axvline(end, color=RED, ls=":")
    coverage = "is dashed" if pulls is None else "holds 68.3%"  # only for a Gaussian χ²
    ax.set(xlabel="m", ylabel="c", title=f"Δχ² = 1 (solid) spans m ± its error;\n2.30 {coverage}")
    return figure


def _plot_pulls(ax: "Axes", pulls: Array) -> None:
    ax.hist(pulls, 50, range=(-MAX_PULL, MAX_PULL), density=True, alpha=0.5, label="experiments")
    z = np.linspace(-MAX_PULL, MAX_PULL, 200)
    ax.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), color=RED, label="unit Gaussian")
    ax.set(xlabel="pull = (fitted m − true m) / error", ylabel="density")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
