"""The Ising lesson's figures. `learnt` maps each method to its fits, one for each of `lams`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ising.chain import Chain, Samples, neighbour_coupling
from ising.regression import METHODS, FittedHamiltonian
from ising.studies import Recovery, Tuning
from pmlfit._typing import Array
from pmlfit.course import History
from pmlfit.course.figures.axes import create_grid, format_log_axis
from pmlfit.course.figures.training import add_heading, create_panels, select_epochs
from pmlfit.plotting.style import BLUE, DASHES, GREEN, GREY, ORANGE, RED, use_style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type FitsByMethod = Mapping[str, Sequence[FittedHamiltonian]]

MAX_MAPS_PER_ROW = 8
SNAPSHOT_COUNT = 4
MAX_LINEAR_ERROR = 3  # OLS's peak on noisy energies exceeds this, and needs a logarithmic axis
MAP_GAP, COLOUR_BAR_MARGIN = 0.15, 1.5  # inches
METHOD_STYLES: dict[str, dict[str, Any]] = {
    "ols": {"color": ORANGE, "marker": "s", "ms": 9},
    "ridge": {"color": BLUE, "marker": "o"},
    "lasso": {"color": GREEN, "marker": "^"},
}


def _plot_maps(
    maps: Sequence[Sequence[Array]],
    titles: Sequence[str],
    size: float,
    extra_size: tuple[float, float] = (0, 0),
    has_ticks: bool = True,
) -> tuple["Figure", Any]:
    """Plot rows of couplings in panels of `size` inches, leaving `extra_size` right and below.

    All share one colour scale, or OLS's faint diagonal would look as strong as LASSO's.
    """
    figure, axes = create_grid(
        (len(maps), len(titles)),
        (size, size),
        left=0.9,
        right=COLOUR_BAR_MARGIN + extra_size[0],
        bottom=(0.7 if has_ticks else 0.2) + extra_size[1],
        gaps=(MAP_GAP, MAP_GAP),
    )
    finite_maps: Array = np.nan_to_num(np.array(maps), posinf=0, neginf=0)
    limit = float(np.abs(finite_maps).max()) or 1.0
    is_matrix = finite_maps[0, 0].ndim == 2
    for (row, column), ax in np.ndenumerate(axes):
        if is_matrix:
            scale = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "interpolation": "nearest"}
            image = ax.imshow(finite_maps[row, column], **scale)
        else:
            ax.stairs(finite_maps[row, column], fill=True)
            ax.set(ylim=(-1.05 * limit, 1.05 * limit))
        ax.set_title(titles[column] if row == 0 else "", y=1)
        ax.set_xlabel("site k" if is_matrix else "index")
        ax.xaxis.set_visible(has_ticks)
        ax.yaxis.set_visible(column == 0)
    axes[0, 0].set(ylabel="site j" if is_matrix else "weight")
    if is_matrix:
        top, bottom = axes[0, -1].get_position(), axes[-1, -1].get_position()
        inch = 1 / figure.get_figwidth()
        box = top.x1 + MAP_GAP * inch, bottom.y0, 0.2 * inch, top.y1 - bottom.y0
        figure.colorbar(image, figure.add_axes(box), label="coupling J(j, k)")
    return figure, axes


@use_style()
def emerging(
    history: History, truth: Array | None, shape: tuple[int, ...] | None = None
) -> "Figure":
    """Plot the couplings at four epochs of a descent, and their size against the epoch.

    Parameters
    ----------
    history : History
    truth : ndarray or None
        The true couplings, if they are known.
    shape : tuple of int, optional
        That of the learnt couplings. The default is that of `truth`, if it has as many elements.
    """
    epochs = select_epochs(history)
    snapshots = np.geomspace(1, max(epochs[-1], 1), SNAPSHOT_COUNT).round().astype(int)
    snapshots = np.unique(snapshots.clip(max=epochs[-1]))
    true_couplings = truth if truth is not None and truth.size == len(history.last) else None
    shape = shape or ((-1,) if true_couplings is None else true_couplings.shape)
    maps = [history.path[epoch].reshape(shape) for epoch in snapshots]
    titles = [f"After epoch {epoch}" for epoch in snapshots]
    figure, axes = _plot_maps([maps], titles, size=2.8, extra_size=(4.4, 0))

    groups: dict[str, tuple[Array, Any]] = {
        "largest weight": (np.ones(len(history.last), bool), np.max)
    }
    if true_couplings is not None:
        is_bond = true_couplings.ravel() != 0
        groups = {"mean true bond": (is_bond, np.mean), "largest false weight": (~is_bond, np.max)}
    width, box = figure.get_figwidth(), axes[0, 0].get_position()
    ax = figure.add_axes((1 - 3.6 / width, box.y0, 3.4 / width, box.height))
    for label, (mask, summarise) in groups.items():
        if mask.any():
            sizes = [summarise(np.abs(history.path[epoch, mask])) for epoch in epochs]
            ax.plot(epochs, sizes, label=label)
    ax.set(xlabel="epoch", ylabel="size of the weight")
    ax.legend()
    return figure


@use_style()
def scores(lams: Array, by_method: Mapping[str, Any]) -> "Figure":
    """Plot each method's `train_r2` and `test_r2` against λ."""
    figure, axes = create_panels(1, 2, width=5.7)
    axes[1].sharey(axes[0])
    order = np.argsort(lams)
    for ax, part in zip(axes, ("train", "test"), strict=True):
        for method, results in by_method.items():
            r2 = np.array(results[f"{part}_r2"])[order]
            ax.semilogx(np.sort(lams), r2, label=METHODS[method], **METHOD_STYLES[method])
        # Explicit limits, since R² is NaN everywhere if all the energies are equal.
        ax.set(xlabel="λ", ylabel=f"{part} R²", xlim=(lams.min() / 2, 2 * lams.max()))
        format_log_axis(ax.xaxis)
    add_heading(axes[0], "R² on the training states, and on new ones")
    return figure


@use_style()
def best_maps(
    lams: Array, learnt: FitsByMethod, test: Samples, truth: Chain | None = None
) -> "Figure":
    """Plot each method's couplings at the λ with its best score on `test`, beside the `truth`."""
    maps = _select_best(lams, learnt, test)
    is_matrix = next(iter(maps.values())).ndim == 2
    caption = "Each bond is shared between J(j, k) and J(k, j)"
    if truth is not None and is_matrix:
        maps = {"Truth": truth.couplings} | maps
        J = neighbour_coupling(truth.couplings, truth) or 0.0
        caption += f",\nso J = {J:.3g} shows as {J / 2:.3g} twice"
    figure, _ = _plot_maps([list(maps.values())], list(maps), size=3.6, extra_size=(0, 0.6))
    if is_matrix:
        figure.supxlabel(caption, fontsize=13)
    return figure


@use_style()
def maps_across(lams: Array, learnt: FitsByMethod) -> "Figure":
    """Plot a row of couplings for each penalised method, from the weakest λ to the strongest."""
    methods = [method for method in learnt if method != "ols"] or list(learnt)
    ranks = np.unique(np.linspace(0, len(lams) - 1, MAX_MAPS_PER_ROW).round().astype(int))
    indices = np.argsort(lams)[ranks]
    maps = [[learnt[method][index].couplings for index in indices] for method in methods]
    titles = [f"λ = {lams[index]:g}" for index in indices]
    figure, axes = _plot_maps(maps, titles, size=1.8, has_ticks=False)
    for ax, method in zip(axes[:, 0], methods, strict=True):
        ax.set(ylabel=METHODS[method], yticks=[])
    return figure


@use_style()
def histogram(lams: Array, learnt: FitsByMethod, test: Samples) -> "Figure":
    """Plot the distribution of the couplings in `best_maps`."""
    maps = {title: np.nan_to_num(J) for title, J in _select_best(lams, learnt, test).items()}
    figure, (ax,) = create_panels(width=7.5)
    edges = np.histogram_bin_edges(list(maps.values()), 50)
    for method, (title, couplings), dashes in zip(learnt, maps.items(), DASHES, strict=False):
        counts = np.histogram(couplings, edges)[0]
        colour = METHOD_STYLES[method]["color"]
        ax.stairs(counts, edges, color=colour, ls=dashes, lw=2.2, label=title)
    ax.set(xlabel="J(j, k)" if couplings.ndim == 2 else "weight", ylabel="count", yscale="log")
    format_log_axis(ax.yaxis)
    add_heading(ax, "The learnt couplings")
    return figure


def _select_best(lams: Array, learnt: FitsByMethod, test: Samples) -> dict[str, Array]:
    """Return {title: couplings} for each method, at the λ with its lowest error on `test`."""
    maps = {}
    for method, fits in learnt.items():
        errors = np.nan_to_num([fit.mean_squared_error(test) for fit in fits], nan=np.inf)
        index = int(errors.argmin())
        title = "OLS" if method == "ols" else f"{METHODS[method]}, λ = {lams[index]:g}"
        maps[title] = fits[index].couplings
    return maps


@use_style()
def recovery(study: Recovery) -> "Figure":
    """Plot the error of the couplings against the number of samples."""
    figure, (ax,) = create_panels()
    for method, errors in study.errors.items():
        ax.plot(study.sizes, errors, label=METHODS[method], **METHOD_STYLES[method])
    ax.axvline(study.unknown_count, color=GREY, ls=":", label=f"{study.unknown_count} unknowns")
    ax.set(xlabel="training samples", ylabel="relative error of the couplings")
    if max(errors.max() for errors in study.errors.values()) > MAX_LINEAR_ERROR:
        ax.set(yscale="log")
    add_heading(ax, "How many samples recover the couplings")
    return figure


@use_style()
def tuning(study: Tuning) -> "Figure":
    """Plot the cross-validated error and the test error against λ."""
    figure, (ax,) = create_panels(width=7.5)
    validation = study.validation
    lams, error, error_se = validation.lams, validation.error, validation.error_se
    ax.fill_between(lams, error - error_se, error + error_se, color=BLUE, alpha=0.15, lw=0)
    ax.plot(lams, error, ".-", color=BLUE, label="cross-validation ± s.e.")
    ax.plot(lams, study.test_error, "^-", color=GREEN, label="test set")
    best_lam = validation.best_lam
    ax.axvline(best_lam, color=RED, ls="--", lw=1.2, label=f"chosen λ = {best_lam:.3g}")
    ax.set(xscale="log", xlabel="λ", ylabel="mean squared error")
    format_log_axis(ax.xaxis)
    minima = [study.test_error.min(), error.min()]
    if min(minima) > 0:  # the error of the largest λ would flatten both minima
        ax.set_ylim(0.85 * min(minima), 2 * max(minima))
    add_heading(ax, f"LASSO on {study.description}")
    return figure
