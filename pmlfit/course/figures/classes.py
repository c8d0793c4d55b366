"""The figures of the lessons that separate two classes: Fisher's, and the neural network's."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.plotting.discriminant import plot_histograms, plot_roc
from pmlfit.plotting.style import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    create_figure,
    escape_mathtext,
    subsample_indices,
)
from pmlfit.separation.events import WeightedSample
from pmlfit.separation.roc import RocCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ANGLE_COUNT = 721  # a quarter of a degree apart
GRID_SIZE = 120  # points along each feature, for a smooth decision boundary
MAX_HISTOGRAM_FEATURES = 4  # more panels are too narrow to read
MAX_ROC_CURVES = 6  # as many as the palette has colours
AXIS_STYLES: tuple[dict[str, Any], ...] = (
    {"color": "black", "ls": "-"},
    {"color": RED, "ls": (0, (4, 4))},
    {"color": GREEN, "ls": ":"},
    {"color": PURPLE, "ls": "-."},
)


def _plot_events(ax: "Axes", A: Array, B: Array, classes: Sequence[str], size: float = 3) -> None:
    for events, name, marker in zip((A, B), classes, "os", strict=True):
        shown = events[subsample_indices(len(events))]
        ax.plot(shown[:, 0], shown[:, 1], marker, ms=size, alpha=0.7, label=escape_mathtext(name))


def fisher_axis(
    A: Array,
    B: Array,
    fisher: Any,
    classes: Sequence[str],
    *,
    alphas: Mapping[str, Array] | None = None,
) -> "Figure":
    """Plot the events in their first two features, and J for each direction in that plane.

    Parameters
    ----------
    A, B : ndarray of shape (n, p)
    fisher : Fisher
        Gives the features' names, and α if `alphas` is None.
    classes : pair of str
    alphas : mapping of str to ndarray, optional
        The directions to show, by name. The cut is that of the first.
    """
    figure, (left, right) = create_figure(1, 2)
    _plot_events(left, A, B, classes)
    deltaMu = A[:, :2].mean(axis=0) - B[:, :2].mean(axis=0)
    W = np.cov(A[:, :2].T) + np.cov(B[:, :2].T)
    midpoint = B[:, :2].mean(axis=0) + deltaMu / 2

    def compute_separation(angles: Array) -> Array:
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        variances = np.sum((directions @ W) * directions, axis=1)
        return np.asarray((directions @ deltaMu) ** 2 / np.where(variances > 0, variances, np.nan))

    alphas = alphas or {"Fisher": fisher.alpha}
    marked_angles = np.array([np.arctan2(a[1], a[0]) % np.pi for a in alphas.values()])
    angles = np.union1d(np.linspace(0, np.pi, ANGLE_COUNT), marked_angles)
    right.plot(np.degrees(angles), compute_separation(angles))
    marked = zip(
        alphas, marked_angles, compute_separation(marked_angles), AXIS_STYLES, strict=False
    )
    for index, (name, angle, J, line_style) in enumerate(marked):
        label = f"{escape_mathtext(name)}: {np.degrees(angle):.1f}°, J = {J:.3g}"
        left.axline(midpoint, slope=np.tan(angle), label=label, **line_style)
        right.axvline(np.degrees(angle), **line_style)
        if index == 0:
            left.axline(midpoint, slope=np.tan(angle + np.pi / 2), color=GREY, lw=1, label="cut")

    left.set(xlabel=escape_mathtext(fisher.columns[0]), ylabel=escape_mathtext(fisher.columns[1]))
    left.set_aspect("equal", "datalim")
    right.set(xlabel="angle of the projection (degrees)", ylabel="J")
    figure.legend(loc="outside lower center", ncols=5, markerscale=2, columnspacing=1.2)
    if A.shape[1] > 2:
        figure.suptitle(f"Only the first two of the {A.shape[1]} features, and of α's components")
    return figure


def histograms(
    A: Array,
    B: Array,
    fisher: Any,
    classes: Sequence[str],
    *,
    alphas: Mapping[str, Array] | None = None,
) -> "Figure":
    """Plot both classes along the first features, and along each F with its cut.

    The parameters are those of `fisher_axis`. A cut is halfway between the classes' mean F.
    """
    feature_names = fisher.columns[:MAX_HISTOGRAM_FEATURES]
    panels = [(name, A[:, j], B[:, j]) for j, name in enumerate(feature_names)]
    directions = {f"F, by {name}": alpha for name, alpha in (alphas or {}).items()}
    panels += [(name, A @ a, B @ a) for name, a in (directions or {"F": fisher.alpha}).items()]

    figure, axes = create_figure(1, len(panels), figsize=(3.2 * len(panels), 4))
    labels = [escape_mathtext(label) for label in classes]
    for index, (ax, (name, values_A, values_B)) in enumerate(zip(axes, panels, strict=True)):
        plot_histograms(ax, WeightedSample(values_A), WeightedSample(values_B), labels)
        ax.set(xlabel=escape_mathtext(name))
        if index >= len(feature_names):
            ax.axvline((values_A.mean() + values_B.mean()) / 2, color=GREY, ls="--", label="cut")
    axes[0].set(ylabel="density")
    figure.legend(*axes[-1].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def roc_curves(
    curves: Mapping[str, RocCurve], classes: Sequence[str], *, title: str = "ROC on held-out events"
) -> "Figure":
    """Plot the first few of {name: curve}, for the two `classes`."""
    figure, ax = create_figure()
    shown = dict(list(curves.items())[:MAX_ROC_CURVES])
    plot_roc(ax, shown, [escape_mathtext(label) for label in classes])
    ax.set(title=title)
    return figure


def plot_boundaries(
    X: Array, y: Array, models: Mapping[str, Callable[[Array], Any]], features: Sequence[str]
) -> "Figure":
    """Plot each model's decision boundary over the events, in the first two features.

    Parameters
    ----------
    X : ndarray of shape (n, p)
        Standardised events. Further features are held at their means.
    y : ndarray of shape (n,)
        1 for class A, and 0 for B.
    models : mapping of str to callable
        Each returns a score for every row of its argument, which is positive for A.
    features : sequence of str
    """
    figure, axes = create_figure(
        1, len(models), figsize=(4 * len(models), 4.8), sharey=True, squeeze=False
    )
    margin = 0.05 * np.ptp(X, axis=0)
    ranges = np.linspace(X.min(axis=0) - margin, X.max(axis=0) + margin, GRID_SIZE)
    first, second = np.meshgrid(ranges[:, 0], ranges[:, 1])
    grid = np.tile(X.mean(axis=0), (first.size, 1))
    grid[:, 0] = first.ravel()
    grid[:, 1] = second.ravel()
    for ax, (name, model) in zip(axes[0], models.items(), strict=True):
        scores = np.reshape(model(grid), first.shape)
        ax.contourf(first, second, scores, [-np.inf, 0, np.inf], colors=[ORANGE, BLUE], alpha=0.15)
        _plot_events(ax, X[y == 1], X[y == 0], "AB", size=np.clip(60 / len(X) ** 0.5, 1.5, 6))
        if scores.min() < 0 < scores.max():
            ax.contour(first, second, scores, [0], colors="black", zorder=3)
        ax.set(title=escape_mathtext(name), xlabel=f"{escape_mathtext(features[0])}, standardised")
    axes[0, 0].set(ylabel=f"{escape_mathtext(features[1])}, standardised")
    title = "Training events, and where each model's score is 0"
    if X.shape[1] > 2:
        title += " with the other features at their means"
    handles, labels = axes[0, 0].get_legend_handles_labels()
    legend = figure.legend(handles, labels, loc="outside upper center", ncols=2, title=title)
    for handle in legend.get_lines():
        handle.set_markersize(7)
    return figure


def plot_learning_curves(losses: Mapping[str, ArrayLike]) -> "Figure":
    """Plot {model: [training loss, validation loss] for each epoch}."""
    figure, ax = create_figure(figsize=(7.5, 5.5))
    for (name, values), colour in zip(losses.items(), COLOURS, strict=False):
        training, validation = np.asarray(values).T
        ax.plot(training, color=colour, label=f"{escape_mathtext(name)}, training")
        ax.plot(validation, "--", color=colour, label=f"{escape_mathtext(name)}, validation")
    ax.set(xlabel="epoch", ylabel="loss")
    figure.legend(loc="outside upper center", ncols=len(losses))
    return figure
