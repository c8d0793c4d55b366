"""Figures of errors in and out of sample."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pmlfit._typing import Array
from pmlfit.plotting.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    create_figure,
    subsample_indices,
    use_style,
)
from pmlfit.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Curve = Callable[[Array], Array]

MAX_ERROR_RATIO = 100  # to the lowest held-out error; larger errors would flatten its minimum


@use_style()
def errors(ratio: Array, found: Mapping[str, Array], slide: Mapping[str, Array]) -> "Figure":
    """Plot the simulated errors against p/n, with the slide's formulas.

    Parameters
    ----------
    ratio : ndarray
        The values of p/n.
    found : mapping of str to ndarray
        The simulated errors, by their keys in the lesson's JSON.
    slide : mapping of str to ndarray
        The slide's ``E_in`` and ``E_out``.
    """
    figure, (left, right) = create_figure(1, 2)
    in_range = ratio <= 1
    left.plot(ratio, slide["E_in"], color=GREY, label="slide: σ²(1 ± p/n)")
    left.plot(ratio, slide["E_out"], color=GREY)
    left.plot(ratio[in_range], found["E_in"][in_range], "s", color=ORANGE, label="in sample")
    left.plot(ratio[in_range], found["E_out_same_X"][in_range], "o", label="new noise")
    left.set(xlabel="p / n", ylabel="error", title="At the same X")
    left.legend()

    right.fill_between(ratio, *found["E_out_quantiles"], alpha=0.2, lw=0, label="central 68%")
    right.plot(ratio, found["E_out_median"], color=BLUE, label="median")
    right.plot(ratio, found["E_out_test"], "o", color=BLUE, label="mean on test sets")
    if np.isfinite(found["E_out_exact"]).any():
        right.plot(ratio, found["E_out_exact"], "--", color="black", lw=1.5, label="exact mean")
    right.plot(ratio, slide["E_out"], color=GREY, label="slide")
    right.plot(ratio, found["E_out_ridge"], "^-", color=GREEN, label="ridge")
    right.set(xlabel="p / n", yscale="log", title="At new X")
    right.legend()
    return figure


@use_style()
def polynomials(
    x: Array,
    y: Array,
    truth: Curve | None,
    fits: Mapping[int, Fit | Curve],
    E_in: Sequence[float],
    E_out: Sequence[float] | None,
    by_degree: Mapping[str, Sequence[float]] | None = None,
) -> "Figure":
    """Plot the lowest, best and highest degree through the data, and the errors of every degree.

    Parameters
    ----------
    x, y : ndarray
        The data.
    truth : callable or None
        The curve that generated them, if it is known.
    fits : mapping of int to Fit or callable
        The fitted curve of each degree.
    E_in, E_out : sequence of float
        The errors of each degree. `E_out` can be None if `by_degree` has ``E_cv``.
    by_degree : mapping of str to sequence of float, optional
        ``E_cv`` adds a line, and ``bias2`` with ``variance`` adds a panel.
    """
    by_degree = by_degree or {}
    figure, axes = create_figure(1, 3 if "variance" in by_degree else 2)
    degrees = list(fits)
    held_out_errors = by_degree["E_cv"] if E_out is None else E_out
    _plot_curves(axes[0], x, y, truth, fits, degrees[int(np.argmin(held_out_errors))])

    axes[1].semilogy(degrees, E_in, "s--", color=ORANGE, label="in sample")
    if E_out is not None:
        axes[1].semilogy(degrees, E_out, "o-", color=BLUE, label="out of sample")
    if "E_cv" in by_degree:
        axes[1].semilogy(degrees, by_degree["E_cv"], "^:", color=GREEN, label="cross-validation")
    top = max(MAX_ERROR_RATIO * min(held_out_errors), 2 * max(E_in))
    axes[1].set_ylim(top=min(axes[1].get_ylim()[1], top))
    axes[1].set(ylabel="error", title="From underfit to overfit")

    if "variance" in by_degree:
        bias2, variance = by_degree["bias2"], by_degree["variance"]
        axes[2].semilogy(degrees, np.add(bias2, variance), color="black", lw=1.2, label="sum")
        axes[2].semilogy(degrees, bias2, "v--", color=RED, label="bias²")
        axes[2].semilogy(degrees, variance, "D--", color=PURPLE, label="variance")
        # Far below the variance, bias² is only the sampling error of the mean curve.
        axes[2].set_ylim(bottom=min(variance) / 10)
        axes[2].set(title="Over repeated data sets")
        axes[2].legend()
    for ax in axes[1:]:
        ax.set(xlabel="degree")
        ax.locator_params(axis="x", integer=True)
    axes[1].legend(loc="lower left")
    return figure


def _plot_curves(
    ax: "Axes",
    x: Array,
    y: Array,
    truth: Curve | None,
    fits: Mapping[int, Fit | Curve],
    best_degree: int,
) -> None:
    grid = np.linspace(x.min(), x.max(), 400)
    rows = subsample_indices(len(x))
    ax.plot(x[rows], y[rows], "o", ms=4, alpha=0.7, color="black")
    if truth is not None:
        ax.plot(grid, truth(grid), ":", color=GREY, label="truth")
    for degree in sorted({min(fits), best_degree, max(fits)}):
        fit = fits[degree]
        curve = fit.predict(grid) if isinstance(fit, Fit) else fit(grid)
        ax.plot(grid, curve, "-" if degree == best_degree else "--", label=f"degree {degree}")
    margin = 0.3 * np.ptp(y)
    ax.set(xlabel="x", ylabel="y", ylim=(y.min() - margin, y.max() + margin))
    ax.legend()
