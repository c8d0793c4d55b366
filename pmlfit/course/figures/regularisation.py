"""Figures of ridge and LASSO."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pmlfit._typing import Array
from pmlfit.course.figures.axes import create_grid, format_log_axis
from pmlfit.course.figures.training import select_epochs
from pmlfit.course.history import History
from pmlfit.course.penalised_fits import Constraint, Validation, build_standard_constraint
from pmlfit.plotting.style import (
    BLUE,
    COLOURS,
    DASHES,
    GREEN,
    GREY,
    ORANGE,
    RED,
    escape_mathtext,
    use_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pmlfit import CrossValidation

MAX_LABELLED_WEIGHTS = 12  # more don't fit in a legend
DIVERGING_EPOCH_COUNT = 15  # more epochs of a growing oscillation form a solid band
ZIGZAG_EPOCH_COUNT = 40
MAX_HALVING_COUNT = 100  # of λ, in search of a diamond that isn't a point
NORM_NAMES: dict[float, str] = {1: ", LASSO", 2: ", ridge"}
LEGEND_WIDTH = 1.9  # inches
MAX_NAME_LENGTH = 10  # characters that fit in that width
GRID_SIZE = 151  # points along each side of a contour plot


def _plot_weights(ax: "Axes", x: Array, path: Array, names: Sequence[str]) -> None:
    for index, name in enumerate(names):
        dashes = DASHES[index // len(COLOURS) % len(DASHES)]
        label = f"{index + 1} {escape_mathtext(name[:MAX_NAME_LENGTH])}"
        ax.plot(x, path[:, index], dashes, label=label if index < MAX_LABELLED_WEIGHTS else None)


@use_style()
def weights(ridge: History, lasso: History, plain: History, names: Sequence[str]) -> "Figure":
    """Plot the weights against the epoch, and one of them with and without the soft threshold.

    Parameters
    ----------
    ridge, lasso, plain : History
        The runs of ridge, of LASSO with the threshold, and of LASSO without it.
    names : sequence of str
        The name of each weight.
    """
    figure, (axes,) = create_grid((1, 3), (3.6, 3.7), left=1.2 + LEGEND_WIDTH, top=0.65)
    for ax, history, method in zip(axes, (ridge, lasso), ("Ridge", "LASSO"), strict=False):
        epochs = select_epochs(history)
        if epochs[-1] < history.epochs:
            epochs = epochs[:DIVERGING_EPOCH_COUNT]
            ax.set(title=f"{method}, until it diverges")
        else:
            zero_count = np.count_nonzero(history.last == 0)
            ax.set(title=f"{method}: {zero_count} weights end at exactly 0")
            ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        _plot_weights(ax, epochs, history.path[epochs], names)
        ax.set(xlabel="epoch", ylabel="w", xlim=(0, None))
        ax.xaxis.set_major_formatter("{x:g}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="center left")

    index = int(np.argmin(np.abs(lasso.last)))
    ax = axes[2]
    for history, colour, label in ((plain, RED, "plain descent"), (lasso, GREEN, "soft threshold")):
        epochs = select_epochs(history)[:ZIGZAG_EPOCH_COUNT]
        ax.plot(epochs, history.path[epochs, index], "o-", ms=4, lw=1, color=colour, label=label)
    title = "With and without the threshold"
    if lasso.last[index] == 0 != plain.last[index]:
        title = "The slope of |w| never shrinks,\nso plain descent jumps over zero"
    ax.set(xlabel="epoch", ylabel=f"w of {escape_mathtext(names[index])}", title=title)
    ax.margins(y=0.25)  # for the legend
    ax.legend(loc="upper center", ncols=2, columnspacing=0.8)
    return figure


@use_style()
def paths(
    weights: Mapping[str, Array],
    validations: Mapping[str, "Validation | CrossValidation"],
    names: Sequence[str],
) -> "Figure":
    """Plot each method's weights against λ, above its cross-validated error.

    Parameters
    ----------
    weights : mapping of str to ndarray
        For each method, [lams, weights].
    validations : mapping of str to Validation or CrossValidation
        For each method, the errors at the same λ.
    names : sequence of str
        The name of each weight.
    """
    figure, axes = create_grid(
        (2, len(weights)), (4.4, 3), right=LEGEND_WIDTH, bottom=1.1, gaps=(1.2, 0.55), sharex="col"
    )
    for (top, bottom), (method, validation) in zip(axes.T, validations.items(), strict=True):
        _plot_weights(top, validation.lams, weights[method], names)
        top.set(title=method, ylabel="w", xscale="log")
        format_log_axis(top.xaxis)
        _plot_validation(bottom, validation)
    figure.legend(*top.get_legend_handles_labels(), loc="upper right")
    figure.legend(*bottom.get_legend_handles_labels(), loc="lower center", ncols=3)
    return figure


def _plot_validation(ax: "Axes", validation: "Validation | CrossValidation") -> None:
    lams, error, error_se = validation.lams, validation.error, validation.error_se
    best = np.nanargmin(error)
    ax.fill_between(lams, error - error_se, error + error_se, color=BLUE, alpha=0.15, lw=0)
    ax.plot(lams, error, color=BLUE, label="cross-validation ± s.e.")
    ax.plot(lams[best], error[best], "o", ms=9, color=RED, label="best λ")
    ax.axvline(validation.one_se_lam, color=GREY, ls=":", label="largest λ within 1 s.e.")
    gain = 1 - error[best] / (error[lams.argmin()] or 1.0)
    title = f"λ = {lams[best]:.3g} is best: {gain:.1%} below the weakest λ"
    ax.set(xlabel="λ", ylabel="held-out mean squared error", title=title)
    if error_se[best] > 0:  # the error of the largest λ would flatten the minimum
        ax.set_ylim(error[best] - 1.2 * error_se[best], error[best] + 4 * error_se[best])


@use_style()
def plot_test_errors(
    validations: Mapping[str, Validation],
    E_in: Mapping[str, Array],
    E_out: Mapping[str, Array],
    row_count: int,
) -> "Figure":
    """Plot the errors of ridge and LASSO against λ, beside the test error of OLS.

    Parameters
    ----------
    validations : mapping of str to Validation
        For "ols", "ridge" and "lasso".
    E_in, E_out : mapping of str to ndarray
        For the same keys, the error at each λ on the training rows, and on the other rows.
    row_count : int
        The number of training rows.
    """
    figure, (axes,) = create_grid((1, 2), (4.8, 3.6), bottom=1.1, gaps=(0.3, 0), sharey=True)
    for ax, (method, title) in zip(axes, {"ridge": "Ridge", "lasso": "LASSO"}.items(), strict=True):
        validation = validations[method]
        chosen = validation.best_lam, E_out[method][validation.best_index]
        ax.axhline(E_out["ols"][0], color="black", ls=":", label="OLS's test error")
        ax.plot(validation.lams, E_out[method], color=BLUE, label="test error")
        ax.plot(validation.lams, E_in[method], "--", color=ORANGE, label="training error")
        ax.plot(*chosen, "o", ms=9, color=RED, label="cross-validation's λ")
        ax.set(xscale="log", xlabel="λ", title=f"{title}, trained on {row_count} patients")
        format_log_axis(ax.xaxis)
    axes[0].set(ylabel="mean squared error", ylim=(0, None))
    figure.legend(*ax.get_legend_handles_labels(), loc="lower center", ncols=4)
    return figure


@use_style()
def shrinkage(
    d: Array | None,
    lam_ridge: float,
    lam_lasso: float,
    soft_threshold: Callable[[Any, float], Any] | None = None,
) -> "Figure":
    """Plot what each penalty does to the weight of one unit column, and ridge's shrinkage factors.

    Parameters
    ----------
    d : ndarray or None
        The singular values of X. None omits ridge, for a loss to which its formulas don't apply.
    lam_ridge, lam_lasso : float
    soft_threshold : callable, optional
        The lesson's ``soft_threshold(w, t)``. The default is the slide's.
    """
    figure, axes = create_grid((1, 1 if d is None else 2), (4.4, 3.8))
    left, right = axes[0, 0], axes[0, -1]
    w = np.linspace(-3, 3, 121) * lam_lasso
    thresholded = w - w.clip(-lam_lasso, lam_lasso)
    if soft_threshold is not None:
        thresholded = soft_threshold(w, lam_lasso)
    right.plot(w, w, ":", color=GREY, label="least squares")
    right.plot(w, thresholded, color=GREEN, label="soft threshold at λ")
    right.set(xlabel="least-squares w", ylabel="penalised w", title="LASSO's threshold")
    if d is not None:
        right.plot(w, w / (1 + lam_ridge), "--", label="w / (1 + λ)")
        right.set(title="Ridge scales, LASSO subtracts")
        grid = np.linspace(0, 1.05 * d.max(), 200)
        left.plot(grid, grid**2 / (grid**2 + lam_ridge), color=GREY, lw=1)
        left.plot(d, d**2 / (d**2 + lam_ridge), "o", ms=9)
        left.set(xlabel="singular value d", ylabel="d² / (d² + λ)", ylim=(0, 1.05))
        left.set(title="Ridge shrinks weak directions most")
    right.legend(loc="upper left")
    return figure


@use_style()
def plot_unit_balls(norm: Callable[[Array, float], float], orders: Sequence[float]) -> "Figure":
    """Plot the curve ``norm(w, k) = 1`` in two dimensions, for each k of `orders`."""
    figure, ((ax,),) = create_grid((1, 1), (4.3, 4.3), left=0.9, right=2.1)
    angles = np.linspace(0, 2 * np.pi, 361)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    for k in orders:
        lengths = np.array([norm(direction, k) for direction in directions])
        label = f"k = {k:g}" + NORM_NAMES.get(k, "")
        ax.plot(*directions.T / lengths, label=label)
    ax.set(aspect="equal", xlabel="w₁", ylabel="w₂", title="Unit balls of the Lᵏ norms")
    ax.locator_params(nbins=4)
    figure.legend(loc="upper right")
    return figure


@use_style()
def constraints(
    X: Array,
    y: Array,
    lam_ridge: float,
    lam_lasso: float,
    names: Sequence[str],
    fits: tuple[Constraint, Constraint] | None = None,
) -> "Figure":
    """Plot where the contours of χ² touch ridge's disc and LASSO's diamond, for two columns.

    Parameters
    ----------
    X, y : ndarray
        The two columns, and the response.
    lam_ridge, lam_lasso : float
    names : sequence of str
        The names of the two columns.
    fits : (Constraint, Constraint), optional
        The lesson's own ridge and LASSO. The default is those of ‖y − Xw‖².
    """
    disc, diamond = fits or (
        build_standard_constraint(X, y, lam_ridge, power=2),
        build_standard_constraint(X, y, lam_lasso, power=1),
    )
    figure, (axes,) = create_grid((1, 2), (4.3, 4.3), top=1.1)
    if not diamond.solution.any():
        for _ in range(MAX_HALVING_COUNT):
            diamond = replace(diamond, lam=diamond.lam / 2)
            if diamond.solution.any():
                break
        figure.suptitle(
            f"At λ = {lam_lasso:g}, LASSO zeroes both weights, and its diamond is a point.\n"
            f"So it is drawn for λ = {diamond.lam:.4g}."
        )
    for ax, constraint, method in zip(axes, (disc, diamond), ("ridge", "LASSO"), strict=True):
        _plot_constraint(ax, constraint, method)
        ax.set_xlabel(f"w of {escape_mathtext(names[0])}")
        ax.set_ylabel(f"w of {escape_mathtext(names[1])}")
    return figure


def _plot_constraint(ax: "Axes", constraint: Constraint, method: str) -> None:
    solution, unpenalised = constraint.solution, constraint.solve(0.0)
    ax.set(aspect="equal", title=f"{method}: penalty ≤ t = {constraint.t:.4g}")
    if not np.isfinite([solution, unpenalised]).all():
        return
    radius = np.linalg.norm(solution, 1 if method == "LASSO" else 2)
    low, high = np.minimum(unpenalised, -radius), np.maximum(unpenalised, radius)
    half_width = 0.8 * (np.max(high - low) or 1.0)
    # Each axis includes 0, so that the contours keep the diamond's corners.
    spacing = 2 * half_width / GRID_SIZE
    offsets = np.arange(GRID_SIZE) - GRID_SIZE // 2
    mesh = np.meshgrid(*[spacing * (round(mid / spacing) + offsets) for mid in (low + high) / 2])
    points = np.stack(mesh, axis=-1).reshape(-1, 2)

    minimum, touching = constraint.compute_chi2(np.array([unpenalised, solution]))
    excess = (constraint.compute_chi2(points) - minimum).reshape(mesh[0].shape)
    levels = max(touching - minimum, 1e-6 * excess.max(), 1e-300) * np.array([0.2, 1, 2.5])
    ax.contour(*mesh, excess, levels, colors=GREY, linewidths=[0.8, 2, 0.8])
    penalty = constraint.compute_penalty(points).reshape(mesh[0].shape)
    if penalty.min() < constraint.t:
        ax.contourf(*mesh, penalty, [-np.inf, constraint.t], colors=BLUE, alpha=0.4)
    ax.plot(*unpenalised, "*", ms=14, color="black", label="no penalty")
    ax.plot(*solution, "o", ms=7, color=RED, label=f"λ = {constraint.lam:.4g}")
    ax.axhline(0, color="black", lw=0.5)
    ax.axvline(0, color="black", lw=0.5)
    ax.legend(loc="lower left")
