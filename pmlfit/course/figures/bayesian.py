"""Figures of priors, likelihoods and posteriors."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from pmlfit._typing import Array
from pmlfit.course.figures.axes import create_grid
from pmlfit.course.loss_function import LossFunction
from pmlfit.course.posterior import find_mode, measure_widths, wrap_log_prior
from pmlfit.plotting.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    subsample_indices,
    use_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type LogDensity = Callable[[], Any]
type Frame = tuple[tuple[float, float], ...]  # the lower and upper limit of each axis

GRID_SIZE = 101
SIGMA_LEVELS = np.arange(7)  # of √(−2 Δ log p), which is the distance in σ for a Gaussian
FRAME_MARGIN = 3  # in widths, about a peak
MIN_FILLED_FRACTION = 0.2  # of the shared frame's area; a smaller density gets its own frame
MIN_PRIOR_FRACTION = 0.01  # lower, as a Laplace prior's tails reach far beyond its width
MAX_SIZE_RATIO = 8  # to the shared frame; a wider density would look uniform in it
MAX_ASPECT_RATIO = 4  # up to this, both axes get one scale, so that a circle looks round
MAX_WEIGHT = 1e30  # a peak beyond this is from an ascent that diverged
MAX_LARGE_MARKER_COUNT = 50  # more points of that size would hide the band


class _Density:
    """A product of factors, with its peak and its width along each of the first two weights."""

    def __init__(self, factors: Sequence[LossFunction], peak: Array) -> None:
        self.factors = factors
        self.peak = peak if np.all(np.abs(peak) < MAX_WEIGHT) else np.zeros(len(peak))
        self.widths = measure_widths(self._evaluate, self.peak)[:2]

    def get_limits(self, margin: float = FRAME_MARGIN) -> Array:
        """Return [2, axes]: the lower and upper limits at `margin` widths from the peak."""
        return np.asarray(self.peak[:2] + np.outer([-margin, margin], self.widths))

    def _evaluate(self, points: Array) -> Array:
        return np.asarray(sum(factor.evaluate_many(points) for factor in self.factors))


@use_style()
def densities(
    w: Any,
    log_likelihood: LogDensity,
    log_priors: Mapping[str, LogDensity],
    peaks: Mapping[str, Array],
    truth: Sequence[float] | Array | None,
) -> "Figure":
    """Plot a row of prior, likelihood and posterior for each prior, over the first two weights.

    Parameters
    ----------
    w : tf.Variable
        The weights. Any beyond the second are held at each density's peak.
    log_likelihood : callable
    log_priors : mapping of str to callable
    peaks : mapping of str to ndarray
        The most probable weights under each prior, and under "none".
    truth : sequence of float or None
        The weights that generated the data, if they are known.
    """
    figure, axes = create_grid((len(log_priors), 3), (3.2, 3.2), top=1.15)
    likelihood = _Density([LossFunction([w], log_likelihood)], peaks["none"])

    @cache
    def evaluate_grid(factor: LossFunction, frame: Frame, fixed: tuple[float, ...]) -> Array:
        grid = {axis: np.linspace(*limits, GRID_SIZE) for axis, limits in enumerate(frame)}
        return factor.evaluate_grid(np.append(np.zeros(len(frame)), fixed), grid)

    def compute_sigmas(density: _Density, frame: Frame) -> Array:
        fixed = tuple(density.peak[2:])
        with np.errstate(all="ignore"):
            values = sum(evaluate_grid(factor, frame, fixed) for factor in density.factors)
            top = max(sum(f.evaluate(density.peak) for f in density.factors), np.nanmax(values))
            return np.nan_to_num(np.sqrt(2 * (top - values)), nan=1e6, posinf=1e6).T

    for row, (name, log_prior) in zip(axes, log_priors.items(), strict=True):
        factor = wrap_log_prior(log_prior, w)
        prior = _Density([factor], find_mode(factor, np.zeros(w.shape)))
        posterior = _Density([factor, *likelihood.factors], peaks[name])
        shared = _build_shared_limits(prior, likelihood, posterior)

        panels = {f"{name} prior": prior, "× likelihood": likelihood, "∝ posterior": posterior}
        for ax, (title, density) in zip(row, panels.items(), strict=True):
            frame, note = _choose_frame(density, shared, is_prior=density is prior)
            _plot_density(ax, compute_sigmas(density, frame), frame)
            ax.set(title=title + note)
            if density is not prior:
                _plot_marker(ax, density.peak, "+", ORANGE, "end of the ascent")
            if truth is not None:
                _plot_marker(ax, np.asarray(truth), "x", RED, "truth")
        if len(frame) == 2:  # show the two pulls on the posterior
            for density, colour, label in (
                (prior, GREY, "prior"),
                (likelihood, GREEN, "likelihood"),
            ):
                sigmas = compute_sigmas(density, frame)
                ax.contour(*_build_axes(frame), sigmas, [1, 2], colors=colour, linewidths=1.2)
                ax.plot([], [], color=colour, lw=1.2, label=label)
    legend_title = (
        "Shades change where −2Δlog p is 1, 4, 9, …: at 1σ, 2σ, 3σ, … for a Gaussian"
        if len(frame) == 2
        else None
    )
    handles = ax.get_legend_handles_labels()
    figure.legend(*handles, loc="upper center", ncols=4, title=legend_title)
    return figure


def _build_shared_limits(prior: _Density, likelihood: _Density, posterior: _Density) -> Array:
    """Return [2, axes] limits that hold the likelihood, the posterior and the prior's peak."""
    corners = np.vstack([likelihood.get_limits(), posterior.get_limits(), prior.peak[:2]])
    margins = np.ptp(corners, axis=0) / 3  # enough to show the prior's shape about its peak
    corners = np.vstack([corners, prior.peak[:2] - margins, prior.peak[:2] + margins])
    spans = np.ptp(corners, axis=0)
    if spans.max() < MAX_ASPECT_RATIO * spans.min():
        spans[:] = spans.max()
    middle = (corners.min(axis=0) + corners.max(axis=0)) / 2
    return np.asarray(middle + np.outer([-0.5, 0.5], spans))


def _choose_frame(density: _Density, shared: Array, is_prior: bool) -> tuple[Frame, str]:
    """Return the `shared` frame, unless the density would be a dot or uniform in it."""
    own = density.get_limits(2 * FRAME_MARGIN)
    ratios = np.ptp(own, axis=0) / np.ptp(shared, axis=0)
    limits, note = shared, ""
    if ratios.prod() < (MIN_PRIOR_FRACTION if is_prior else MIN_FILLED_FRACTION):
        limits, note = own, " (zoomed in)"
    elif ratios.min() > MAX_SIZE_RATIO:
        limits, note = own, " (zoomed out)"
    return tuple((low, high) for low, high in limits.T), note


def _build_axes(frame: Frame) -> list[Array]:
    return [np.linspace(*limits, GRID_SIZE) for limits in frame]


def _plot_density(ax: "Axes", sigmas: Array, frame: Frame) -> None:
    if len(frame) == 1:
        ax.fill_between(_build_axes(frame)[0], np.exp(-(sigmas**2) / 2), color=BLUE, alpha=0.6)
        ax.set(ylabel="relative density")
    else:
        ax.contourf(*_build_axes(frame), sigmas, SIGMA_LEVELS, cmap="Blues_r", vmin=-1, vmax=6)
        ax.set(ylabel="w₁", ylim=frame[1])
    ax.set(xlabel="w₀", xlim=frame[0])
    ax.locator_params(nbins=3)
    ax.ticklabel_format(useOffset=False)


def _plot_marker(ax: "Axes", point: Array, marker: str, colour: str, label: str) -> None:
    ax.plot(*np.append(point, 0)[:2], marker, ms=11, mew=2.5, color=colour, label=label)


@use_style()
def predictive(
    x: Array,
    y: Array,
    sigma: float | Array,
    design: Callable[[Array], Array],
    posterior: Callable[[Array, Array], tuple[Array, Array]],
    truth: Sequence[float] | Array | None,
    predict: Callable[[Array, Array], Array] = np.matmul,
) -> "Figure":
    """Plot the posterior's band on the curve, for four numbers of points.

    Parameters
    ----------
    x, y : ndarray
        The data.
    sigma : float or ndarray
        The noise on y. For an array, a new point has its root mean square.
    design : callable
        ``design(x)`` returns X.
    posterior : callable
        ``posterior(X, y)`` returns the mean and covariance of the weights, given the first rows.
    truth : sequence of float or None
        The weights that generated the data, if they are known.
    predict : callable, optional
        ``predict(X, weights)`` returns the model's curve.
    """
    counts = sorted({0, min(2, len(x)), len(x) // 3, len(x)})
    figure, (axes,) = create_grid((1, len(counts)), (2.7, 3.2), top=0.9, gaps=(0.3, 0), sharey=True)
    grid = np.linspace(x.min(), x.max(), 100)
    X = design(grid)
    noise = np.sqrt(np.mean(np.square(sigma)))
    limits = [y.min(), y.max()]
    for ax, count in zip(axes, counts, strict=True):
        curve, spread = _propagate(X, *posterior(design(x)[:count], y[:count]), predict)
        limits += list(curve[spread < MAX_SIZE_RATIO * (np.ptp(y) + noise)])
        bands = {"a new point": (np.hypot(spread, noise), 0.15), "the line": (spread, 0.5)}
        for name, (band, alpha) in bands.items():
            label = f"±1σ for {name}"
            ax.fill_between(grid, curve - band, curve + band, alpha=alpha, fc=BLUE, label=label)
        if truth is not None:
            true_weights = np.pad(truth, (0, max(X.shape[1] - len(truth), 0)))
            ax.plot(grid, predict(X, true_weights), "--", color=RED, label="truth")
        rows = subsample_indices(count)
        size = 4 if count <= MAX_LARGE_MARKER_COUNT else 1.5
        ax.plot(x[:count][rows], y[:count][rows], "o", ms=size, alpha=0.7, color="black")
        ax.set(xlabel="x", title=f"{count} points")
    # The limits exclude the bands, since that of a wide prior would flatten the data.
    margin = 0.15 * np.ptp(y) + noise
    axes[0].set(ylabel="y", ylim=(min(limits) - margin, max(limits) + margin))
    figure.legend(*ax.get_legend_handles_labels(), loc="upper center", ncols=3)
    return figure


def _propagate(
    X: Array, mean: Array, covariance: Array, predict: Callable[[Array, Array], Array]
) -> tuple[Array, Array]:
    """Return the curve's mean and standard deviation, by the spherical cubature rule.

    The rule (Arasaratnam and Haykin 2009) is exact for a model that is linear in the weights.
    """
    if not np.isfinite(covariance).all():
        return np.full(len(X), np.nan), np.full(len(X), np.nan)
    variances, axes = np.linalg.eigh(covariance)
    offsets = (axes * np.sqrt(len(mean) * np.abs(variances))).T
    curves = np.array([predict(X, mean + offset) for offset in (*offsets, *-offsets)])
    with np.errstate(all="ignore"):
        return curves.mean(axis=0), curves.std(axis=0)
