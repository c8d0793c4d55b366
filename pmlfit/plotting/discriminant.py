"""Figures of how well a score separates two classes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pmlfit._typing import Array
from pmlfit.plotting.style import BLUE, COLOURS, DASHES, GREY, RED, escape_mathtext

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TAIL_IQR_COUNT = 3  # Tukey's outer fence: values this far beyond the quartiles are a tail
MIN_BIN_COUNT = 8  # fewer show no shape
MAX_BIN_COUNT = 50  # more can't be told apart on a slide
MAX_LABEL_LENGTH = 24  # a longer class name overflows the legend
MAX_ROC_POINTS = 4000  # several for each pixel
LINEAR_ROC_RANGE = 1e-3  # the axis is logarithmic above this, as good curves differ only near 0
LOG_AXIS_LENGTH = 8  # about arcsinh(1 / LINEAR_ROC_RANGE), which scales that axis to length 1
MIN_HIGH_AREA = 0.85  # curves above this leave the lower right corner free for the legend


class Scores(Protocol):
    """The weighted scores of one class."""

    @property
    def x(self) -> Array: ...
    @property
    def normalised_weights(self) -> Array: ...
    @property
    def effective_count(self) -> float: ...


class Efficiencies(Protocol):
    """A ROC curve."""

    @property
    def efficiency_A(self) -> Array: ...
    @property
    def efficiency_B(self) -> Array: ...
    @property
    def area(self) -> float: ...


def format_class_labels(classes: Sequence[str]) -> list[str]:
    """Return the labels A and B, each followed by the user's name for that class."""
    return [
        letter if name == letter else f"{letter} ({escape_mathtext(name[:MAX_LABEL_LENGTH])})"
        for letter, name in zip("AB", classes, strict=True)
    ]


def _compute_bin_edges(samples: Sequence[Scores], event_count: float) -> Array:
    """Return √`event_count` bins that cover each sample, apart from its tails."""
    lows = []
    highs = []
    for sample in samples:
        weights = np.abs(sample.normalised_weights)
        lower, upper = np.quantile(sample.x, [0.25, 0.75], method="inverted_cdf", weights=weights)
        margin = TAIL_IQR_COUNT * (upper - lower) or np.inf
        lows.append(max(sample.x.min(), lower - margin))
        highs.append(min(sample.x.max(), upper + margin))
    bin_count = int(np.clip(np.sqrt(event_count), MIN_BIN_COUNT, MAX_BIN_COUNT))
    return np.histogram_bin_edges([min(lows), max(highs)], bin_count)


def _compute_density(sample: Scores, edges: Array) -> tuple[Array, Array]:
    """Return each bin's density and its error. The end bins include underflow and overflow."""
    bins = np.searchsorted(edges[1:-1], sample.x, side="right")
    widths = np.diff(edges)
    weights = sample.normalised_weights
    sums = np.bincount(bins, weights, len(widths))
    squares = np.bincount(bins, weights**2, len(widths))
    return sums / widths, np.sqrt(squares) / widths


def plot_histograms(
    ax: "Axes", A: Scores, B: Scores, labels: Sequence[str], edges: Array | None = None
) -> None:
    """Draw the histograms of two classes, each with an area of 1."""
    if edges is None:
        edges = _compute_bin_edges([A, B], A.effective_count + B.effective_count)
    for sample, label, colour, hatch in zip((A, B), labels, COLOURS, ("", "//"), strict=False):
        heights, _ = _compute_density(sample, edges)
        ax.stairs(heights, edges, fill=True, alpha=0.45, color=colour, hatch=hatch, label=label)


def plot_overtraining(
    ax: "Axes",
    train: Sequence[Scores],
    test: Sequence[Scores],
    ks_p_values: Sequence[float] | None,
    cut: float,
    labels: Sequence[str],
) -> None:
    """Draw the training scores as histograms, and the test scores as points with error bars."""
    samples = [*train, *test]
    edges = _compute_bin_edges(samples, sum(sample.effective_count for sample in test))
    plot_histograms(ax, train[0], train[1], [f"{label}, train" for label in labels], edges)
    centres = (edges[1:] + edges[:-1]) / 2
    for k, colour in enumerate((BLUE, RED)):
        heights, errors = _compute_density(test[k], edges)
        is_filled = errors > 0
        label = f"{labels[k]}, test"
        if ks_p_values is not None:
            label += f": KS p = {ks_p_values[k]:.2g}"
        options: dict[str, Any] = {"fmt": "o", "ms": 4, "elinewidth": 1.2, "color": colour}
        ax.errorbar(
            centres[is_filled], heights[is_filled], errors[is_filled], label=label, **options
        )
    ax.axvline(cut, color=GREY, ls="--", label="cut")
    has_tails = any(sample.x.min() < edges[0] or sample.x.max() > edges[-1] for sample in samples)
    ax.set(xlabel="F, with the tails in the end bins" if has_tails else "F", ylabel="density")
    ax.locator_params(axis="x", nbins=6)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize=11)


def plot_roc(ax: "Axes", curves: Mapping[str, Efficiencies], labels: Sequence[str]) -> None:
    """Draw each of {name: curve}, with its area in the legend."""
    for k, (name, curve) in enumerate(curves.items()):
        indices = _subsample_curve(curve)
        ax.plot(
            curve.efficiency_B[indices],
            curve.efficiency_A[indices],
            DASHES[k % len(DASHES)],
            label=f"{escape_mathtext(name)}: area {curve.area:.4f}",
        )
    ax.set(xlabel=f"fraction of {labels[1]} accepted", ylabel=f"fraction of {labels[0]} accepted")
    ax.set_xscale("symlog", linthresh=LINEAR_ROC_RANGE, linscale=0.4)
    ax.set_xticks([0, 0.001, 0.01, 0.1, 1], ["0", "0.001", "0.01", "0.1", "1"])
    ax.set_xlim(-LINEAR_ROC_RANGE / 10, 1)
    are_all_high = min(curve.area for curve in curves.values()) > MIN_HIGH_AREA
    ax.legend(loc="lower right" if are_all_high else "best")


def _subsample_curve(curve: Efficiencies) -> Array:
    """Return the indices of points that are evenly spaced in arc length on the axes."""
    scaled_B = np.arcsinh(curve.efficiency_B / LINEAR_ROC_RANGE) / LOG_AXIS_LENGTH
    arc_length = np.append(0, np.cumsum(np.hypot(np.diff(scaled_B), np.diff(curve.efficiency_A))))
    return np.unique(arc_length.searchsorted(np.linspace(0, arc_length[-1], MAX_ROC_POINTS)))
