"""Figures against the penalty λ: the coefficients' path, and the cross-validation curve."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from pmlfit._typing import Array
from pmlfit.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_NAMED_PATHS = 12  # two dash patterns for each colour
MAX_DRAWN_PATHS = 200
MAX_NAME_LENGTH = 24
MAX_LINEAR_RANGE = 20  # an error that varies by a larger factor gets a logarithmic axis


@style.use_style()
def plot_coefficients(
    lams: Array, path: Array, best_lam: float, names: Sequence[str], method: str, X: Array | None
) -> "Axes":
    """Create a figure with the coefficients `path` [lams, p] on top. Return the empty axes below.

    With the training data `X`, each coefficient is standardised, as the penalty saw it.
    """
    figure, (top, bottom) = style.create_figure(2, 1, sharex=True, figsize=(9, 7.5))
    label = "coefficient"
    if X is not None:
        X = X.astype(np.float64)
        columns = X if X.shape[1] == path.shape[1] else X ** np.arange(1, path.shape[1] + 1)
        path = path * columns.std(axis=0)
        label = "coefficient × its column's s.d."
    order = np.argsort(lams)
    by_magnitude = np.argsort(-np.abs(path).max(axis=0), kind="stable")
    for j in by_magnitude[MAX_NAMED_PATHS:MAX_DRAWN_PATHS]:
        top.plot(lams[order], path[order, j], color=style.GREY, lw=0.6)
    named = np.sort(by_magnitude[:MAX_NAMED_PATHS])
    lines = []
    for rank, j in enumerate(named):
        lines += top.plot(lams[order], path[order, j], style.DASHES[rank // len(style.COLOURS)])
    top.axvline(best_lam, color=style.RED, ls="--", lw=1.2)
    top.set(ylabel=label, title=f"The {method} path")
    labels = [style.escape_mathtext(names[j][:MAX_NAME_LENGTH]) for j in named]
    figure.legend(lines, labels, loc="outside right upper")
    return cast("Axes", bottom)


@style.use_style()
def plot_validation_error(
    ax: "Axes", lams: Array, error: Array, error_se: Array, best_lam: float, one_se_lam: float
) -> None:
    """Draw the held-out `error` against `lams`, on a scale that resolves its minimum."""
    order = np.argsort(lams)
    low = (error - error_se)[order]
    high = (error + error_se)[order]
    ax.fill_between(lams[order], low, high, color=style.BLUE, alpha=0.15, lw=0)
    ax.plot(lams[order], error[order], ".-", color=style.BLUE, label="cross-validation ± s.e.")
    best = error.argmin()
    ax.plot(best_lam, error[best], "o", ms=9, color=style.RED)
    ax.axvline(best_lam, color=style.RED, ls="--", lw=1.2, label=f"best λ = {best_lam:.3g}")
    ax.axvline(one_se_lam, color=style.GREY, ls=":", label=f"within 1 s.e.: {one_se_lam:.3g}")
    ax.set(xscale="log", xlabel="λ", ylabel="held-out mean squared error")
    if error.max() > MAX_LINEAR_RANGE * error[best] > 0:
        ax.set(yscale="log")
    elif error_se[best] > 0:
        # The error of the largest λ would otherwise set the scale, and flatten the minimum.
        ax.set_ylim(error[best] - 1.2 * error_se[best], error[best] + 4 * error_se[best])
    ax.legend(loc="upper left")
