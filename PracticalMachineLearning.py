"""The lessons' data, tables and plots. A copy beside a lesson is used in place of this file.

TensorFlow and Matplotlib are imported inside the functions that need them, which keeps runs
without them fast.
"""

from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import pmlfit
from pmlfit import InputError
from pmlfit.course import History, Lesson, Minimum, judge
from pmlfit.course.toolkit import (
    BLUE,
    GREY,
    RED,
    add_heading,
    check_float,
    check_int,
    check_matrix,
    check_sigma,
    check_vector,
    create_panels,
    ensure_lowest,
    subsample_indices,
)
from pmlfit.course.toolkit import figure as figure
from pmlfit.course.toolkit import plot_history as plot_history
from pmlfit.course.toolkit import plot_path as plot_path
from pmlfit.course.toolkit import plus_minus as plus_minus

if TYPE_CHECKING:
    from matplotlib.animation import Animation
    from matplotlib.figure import Figure

type Array = NDArray[Any]
type Model = Callable[[Any], Any]

MAX_EVENTS = 10_000_000
MAX_MAGNITUDE = 1e30  # of a setting, so that sums of squares stay finite
PATH_EXTENSION_SIZE = 500  # values of λ, so that one column enters at a time
MAX_LISTED_PARAMETERS = 8  # more than this are summarised in a table
LINE_SETTINGS = ("Ngen", "min_x", "max_x", "gradient", "intercept", "noise", "seed")

# Bevan's four slides of output, by number of epochs: the m and c shown, and a start that leads
# there. The lecture's starts were random, so these are inferred from the results.
SLIDE_RESULTS = {1: (0.963, 1.087), 2: (0.985, 1.016), 10: (1.493, 0.776), 100: (1.993, 0.523)}
SLIDE_STARTS = {1: (0.8, 0.9525), 2: (0.7175, 0.8575), 10: (0.5, 0.06), 100: (0.5, 0.06)}
SLIDE_RATE = 0.005


# Data


def line_data(
    Ngen: int = 100,
    min_x: float = 0,
    max_x: float = 1,
    gradient: float = 2.0,
    intercept: float = 0.5,
    noise: float = 0.1,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Generate points about a straight line. The defaults give the slides' data.

    Parameters
    ----------
    Ngen : int
        The number of points.
    min_x, max_x : float
        x is uniform between these.
    gradient, intercept, noise : float
        y = gradient·x + intercept, plus Gaussian noise of standard deviation `noise`.
    seed : int

    Returns
    -------
    x, y : ndarray, shape (Ngen,)
    """
    point_count = check_int(Ngen, "Ngen", 2, MAX_EVENTS)
    numbers = {"min_x": min_x, "max_x": max_x, "gradient": gradient, "intercept": intercept}
    for name, value in numbers.items():
        check_float(value, name, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    check_float(noise, "noise", 0, MAX_MAGNITUDE)
    if min_x >= max_x:
        raise InputError(f"min_x is {min_x}, but must be below max_x, which is {max_x}.")

    random = np.random.RandomState(check_int(seed, "seed", 0, 2**32 - 1))  # as the slides did
    x = random.uniform(min_x, max_x, point_count)
    return x, gradient * x + intercept + noise * random.standard_normal(point_count)


def gaussian_class(
    name: str,
    n: int,
    mean: Sequence[float],
    width: Sequence[float],
    correlation: float,
    random: np.random.Generator,
) -> Array:
    """Generate one class of events from a multivariate Gaussian.

    Parameters
    ----------
    name : str
        The class's letter, for messages about its settings.
    n : int
        The number of events.
    mean, width : sequence of float
        The mean and the standard deviation of each of the p features.
    correlation : float
        Between every pair of features, from −1/(p − 1) to 1.
    random : numpy.random.Generator

    Returns
    -------
    ndarray, shape (n, p)
    """
    event_count = check_int(n, f"n_{name}", 5, MAX_EVENTS)
    means = check_vector(mean, f"mean_{name}")
    widths = check_vector(width, f"width_{name}")
    feature_count = len(means)
    if feature_count < 2 or len(widths) != feature_count:
        raise InputError(
            f"mean_{name} has {feature_count} values and width_{name} has {len(widths)}. "
            "Give both one value for each feature, and at least two."
        )
    if widths.min() <= 0:
        raise InputError(f"width_{name} is {width}, but every width must be above 0.")
    rho = check_float(correlation, "correlation", -1 / (feature_count - 1), 1)

    # The Cholesky factor of the correlations, by a recurrence that also holds if they are singular.
    factor = np.zeros((feature_count, feature_count))
    explained_variance = 0.0
    for row in range(feature_count):
        diagonal = np.sqrt(max(1 - explained_variance, 0))
        off_diagonal = (rho - explained_variance) / diagonal if diagonal else 0.0
        factor[row, row] = diagonal
        factor[row, row + 1 :] = off_diagonal
        explained_variance += off_diagonal**2
    return np.asarray(
        means + random.standard_normal((event_count, feature_count)) @ factor * widths
    )


def ring_class(n: int, radius: float, width: float, random: np.random.Generator) -> Array:
    """Generate one class of events on a ring about the origin.

    Parameters
    ----------
    n : int
        The number of events.
    radius, width : float
        The mean and the standard deviation of the distance from the origin.
    random : numpy.random.Generator

    Returns
    -------
    ndarray, shape (n, 2)
    """
    event_count = check_int(n, "n", 1, MAX_EVENTS)
    angles = random.uniform(0, 2 * np.pi, event_count)
    distances = random.normal(radius, check_float(width, "width", 0), event_count)
    return np.column_stack([distances * np.cos(angles), distances * np.sin(angles)])


def dataset(name: str) -> tuple[Array, Array, tuple[str, ...]]:
    """Load a bundled data set.

    Parameters
    ----------
    name : {"iris", "diabetes"}

    Returns
    -------
    X : ndarray
    y : ndarray
        Each flower's species, or the progression of each patient's disease after a year.
    names : tuple of str
        The columns of X.
    """
    if name not in ("iris", "diabetes"):
        raise InputError(f"name is {name!r}. Choose from: iris, diabetes.")
    with (files("pmlfit") / "datasets" / f"{name}.csv").open() as file:
        cells = np.loadtxt(file, str, delimiter=",")
    names = tuple(cells[0, :-1].tolist())
    X = cells[1:, :-1].astype(float)
    y = cells[1:, -1]
    return X, y.astype(float) if name == "diabetes" else y, names


def draw_batches(point_count: int, batch_size: int, batch_count: int, seed: int) -> Array:
    """Return `batch_count` rows of `batch_size` indices, from repeated shuffles of the points."""
    random = np.random.default_rng(seed)
    shuffle_count = batch_count * batch_size // point_count + 1
    shuffles = [random.permutation(point_count) for _ in range(shuffle_count)]
    return np.resize(shuffles, (batch_count, batch_size))


def checked_data(x: Any, y: Any, sigma: Any) -> tuple[Array, Array, Any]:
    """Convert data from lists, pandas or tensors to flat arrays of floats.

    Returns
    -------
    x, y : ndarray
    sigma : float or ndarray
        One σ for all points stays a number.

    Raises
    ------
    InputError
        For a missing value, unequal lengths, or a σ that isn't positive.
    """
    x = _convert_to_floats(check_vector(x, "x"))
    y = _convert_to_floats(check_vector(y, "y", len(x)))
    errors = check_sigma(sigma, "sigma", len(x))
    # tf.math.log and the like would turn a Python float into float32.
    return x, y, np.float64(errors[0]) if np.ndim(sigma) == 0 else errors.astype(y.dtype)


def _convert_to_floats(values: Array) -> Array:
    """TensorFlow doesn't mix integers with floats. A choice of float32 is kept."""
    return values if values.dtype.kind == "f" else values.astype(float)


def checked_classes(
    A: Any, B: Any, features: Sequence[str] = ()
) -> tuple[Array, Array, tuple[str, ...]]:
    """Convert two classes of events from arrays or DataFrames to arrays of floats.

    Returns
    -------
    A, B : ndarray, shape (event_count, p)
    features : tuple of str
        A DataFrame's column names, or else `features` if there are p, or else default names.

    Raises
    ------
    InputError
        For a missing value, different features in the classes, fewer than two rows or columns,
        or a feature that is constant within each class.
    """
    names_A, names_B = (list(getattr(events, "columns", ())) for events in (A, B))
    if names_A and names_B:
        if set(names_A) != set(names_B):
            raise InputError(f"A has the columns {names_A}, but B has {names_B}.")
        B = B[names_A]
    A = check_matrix(A, "A").astype(float)
    B = check_matrix(B, "B").astype(float)
    feature_count = A.shape[1]
    if B.shape[1] != feature_count or min(*A.shape, len(B)) < 2:
        raise InputError(
            f"A has shape {A.shape} and B has {B.shape}. Give both a row for each event and the "
            "same columns of features, with at least two of each."
        )
    numbered = [f"x{index + 1}" for index in range(feature_count)]
    candidates = [names_A, names_B, features, "xyz"[:feature_count], numbered]
    names = next(names for names in candidates if len(names) == feature_count)
    for name, column_A, column_B in zip(names, A.T, B.T, strict=True):
        if np.ptp(column_A) == np.ptp(column_B) == 0:
            raise InputError(f"The feature {name} is constant within each class. Leave it out.")
    return A, B, tuple(map(str, names))


def true_direction(lesson: Lesson, A: Array, B: Array) -> Array | None:
    """Return W⁻¹(μ_A − μ_B) for infinite data, or None unless the settings generated A and B."""
    settings = lesson.settings
    try:
        rho = settings["correlation"]
        random = np.random.default_rng(settings["seed"])
        for name, events in (("A", A), ("B", B)):
            n, mean, width = (settings[f"{key}_{name}"] for key in ("n", "mean", "width"))
            if not _is_same_data(events, gaussian_class(name, n, mean, width, rho, random)):
                return None
    except (KeyError, InputError):
        return None
    correlations = np.where(np.eye(A.shape[1]), 1, rho)
    W = correlations * sum(np.outer(settings[key], settings[key]) for key in ("width_A", "width_B"))
    return np.asarray(np.linalg.pinv(W) @ np.subtract(settings["mean_A"], settings["mean_B"]))


def _is_same_data(first: Array, second: Array) -> bool:
    """Return whether two arrays are equal to the precision of float32."""
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-6, atol=0)


# Errors and scans


def error_scale(lesson: Lesson, y: Array, sigma: Any, chi2: float) -> float:
    """Return the factor on a straight line's errors, and print where they come from.

    A real σ needs no factor. The slide's σ = 1 only says that all errors are equal. Their size is
    then the setting `noise` if y was generated with it, and otherwise √(χ²/(N − 2)).
    """
    if _has_errors(sigma):
        lesson.say("\nThe errors come from sigma.")
        return 1.0
    settings = {name: lesson.settings[name] for name in LINE_SETTINGS if name in lesson.settings}
    if "noise" in settings and _is_same_data(np.ravel(y), line_data(**settings)[1]):
        lesson.say("\nThe errors come from the noise that y was generated with.")
        return float(settings["noise"])
    lesson.say("\nThe errors come from the scatter about the line, as sigma was left at 1.")
    return float(np.sqrt(chi2 / (len(y) - 2))) if len(y) > 2 else np.nan


def _has_errors(sigma: Any) -> bool:
    """Return whether `sigma` is a measured error, and not the slide's 1 for all points."""
    return bool(np.ndim(sigma) > 0 or sigma != 1)


def estimate_widths(history: History, minimum: Minimum) -> Array:
    """Estimate how far each parameter can move before χ² rises by 1, to set the range of a scan."""
    if minimum.hessian is not None:
        return np.asarray(np.sqrt(2 * np.linalg.pinv(minimum.hessian, hermitian=True).diagonal()))
    # A loss with a kink has no Hessian, so try distances in factors of 2.
    distances = 2.0 ** np.arange(-40, 41)
    widths = []
    for index, value in enumerate(minimum.point):
        losses = history.loss_function.evaluate_grid(minimum.point, {index: value + distances})
        is_outside = losses > minimum.loss + 1
        widths.append(distances[is_outside.argmax()] if is_outside.any() else 1.0)
    return np.array(widths)


def is_same_fit(minimum: Minimum, point: Sequence[float], chi2: float) -> bool:
    """Return whether a loss is quadratic, with its minimum of `chi2` at `point`."""
    if minimum.kind != "quadratic" or len(minimum.point) != len(point):
        return False
    return bool(np.allclose([*minimum.point, minimum.loss], [*point, chi2], rtol=1e-4))


def interval(values: Array, chi2: Array) -> tuple[float, float]:
    """Return the two `values` at which a scan's χ² is 1 above its minimum. NaN if out of range."""
    best = chi2.argmin()
    sigmas = np.sqrt(chi2 - chi2.min())  # the root of a parabola is linear, so it interpolates
    low = np.interp(1, sigmas[best::-1], values[best::-1], right=np.nan)
    high = np.interp(1, sigmas[best:], values[best:], right=np.nan)
    return float(low), float(high)


def entry_order(X: Array, lams: Array, path: Array) -> tuple[Array, Array]:
    """Find the order in which the columns of X enter a LASSO path.

    Parameters
    ----------
    X : ndarray
    lams : ndarray
        Decreasing, and fine enough that one column enters at a time.
    path : ndarray
        A row of weights for each of `lams`.

    Returns
    -------
    order : ndarray
        The column indices, from 0.
    knots : ndarray
        The exact λ at which each enters.
    """
    if path[0].any():
        lams, path = _extend_path(X, lams, path)
    knots = {}
    for column in np.flatnonzero(path.any(axis=0)):
        first_row = np.flatnonzero(path[:, column])[0]
        w = path[first_row]
        # Between knots, w is linear in λ. Extrapolate back to where this weight is 0.
        active = X[:, w != 0]
        slope = np.zeros(len(w))
        slope[w != 0] = np.linalg.lstsq(active.T @ active, np.sign(w[w != 0]))[0]
        knots[column] = lams[first_row] + w[column] / slope[column]
    order = sorted(knots, key=lambda column: -knots[column])
    return np.array(order, int), np.array([knots[column] for column in order])


def _extend_path(X: Array, lams: Array, path: Array) -> tuple[Array, Array]:
    """Prepend the part of a LASSO path from where every weight is 0 down to `lams[0]`."""
    is_active = path[0] != 0
    active, w = X[:, is_active], path[0, is_active]
    # The optimality condition Xᵀ(y − Xw) = λ sign(w) gives the part of y that these columns see.
    y = active @ w + np.linalg.lstsq(active.T, lams[0] * np.sign(w))[0]
    larger_lams = np.geomspace(np.abs(y @ active).max(), lams[0], PATH_EXTENSION_SIZE)
    fits = pmlfit.lasso_path(active, y, larger_lams, intercept=False, method="exact")
    extension = np.zeros((PATH_EXTENSION_SIZE, X.shape[1]))
    extension[:, is_active] = [fit.coef for fit in fits]
    return np.append(larger_lams, lams), np.vstack([extension, path])


# Tables


def print_descent(lesson: Lesson, history: History, minimum: Minimum) -> None:
    """Print and record where a descent ended, beside the minimum and any slide that applies."""
    rows: dict[str, Any] = {"start": history.path[0], "descent": history.last}
    slide_start = SLIDE_STARTS.get(history.epochs) if _is_slide_problem(lesson, history) else None
    has_slide_start = slide_start is not None and np.allclose(history.path[0], slide_start)
    if has_slide_start:
        rows["slide"] = SLIDE_RESULTS[history.epochs]
    if minimum.found:
        rows["minimum"] = minimum.point

    title = f"After epoch {history.epochs}"
    if len(history.names) > MAX_LISTED_PARAMETERS:
        rows = {
            label: [history.loss_function.evaluate(point), point.min(), point.max()]
            for label, point in rows.items()
        }
        heads = ["loss", "lowest parameter", "highest"]
        lesson.table(f"{title}, with {len(history.names):,} parameters", heads, rows, ".4g")
    else:
        if minimum.found:
            rows["descent − minimum"] = history.last - minimum.point
        # The slides have three decimals, which would hide an answer in small units.
        sizes = np.abs(minimum.point)
        has_small_value = np.any((1e-8 * sizes.max() < sizes) & (sizes < 0.01))
        lesson.table(title, history.names, rows, ".4g" if has_small_value else ".3f")
    if slide_start and not has_slide_start:
        flag = "--start {} {}".format(*slide_start)
        lesson.say(f"The slide began elsewhere. To match it, set start = {slide_start}, or {flag}")
    lesson.say("")

    parameters = history.label_values(history.last)
    lesson.record(**{name: parameters[name] for name in ("m", "c") if name in parameters})
    lesson.record(parameters=parameters)
    lesson.record(minimum=history.label_values(minimum.point) if minimum.found else None)


def _is_slide_problem(lesson: Lesson, history: History) -> bool:
    """Return whether the rate is the slides', and the data, model and loss give the slides' χ²."""
    rate = lesson.settings.get("learning_rate", 0)
    if not np.array_equal(rate, SLIDE_RATE) or history.names != ["m", "c"]:
        return False
    x, y = line_data()
    point = np.array([0.7, 0.3])  # any m and c would do
    slide_chi2 = np.sum((y - np.polyval(point, x)) ** 2)
    return bool(np.isclose(history.loss_function.evaluate(point), slide_chi2))


def replay_slides(lesson: Lesson) -> None:
    """Print and record all four slides of output, from the lecture's own data, loss and rate."""
    from pmlfit.backend import tf

    x, y = line_data()
    rows = {}
    results = []
    for epochs, start in SLIDE_STARTS.items():
        line = tf.Variable(start, dtype=tf.float64)
        for _ in range(epochs):
            with tf.GradientTape() as tape:
                chi2 = tf.reduce_sum((y - (line[0] * x + line[1])) ** 2)
            line.assign_sub(SLIDE_RATE * tape.gradient(chi2, line))
        m, c = line.numpy()
        rows[f"epoch {epochs}"] = [start, m, c, *SLIDE_RESULTS[epochs]]
        results.append({"epochs": epochs, "m": m, "c": c})
    title = "The four slides. The lecture's starts were random; these are inferred."
    lesson.table(title, ["start", "m", "c", "slide's m", "slide's c"], rows, ".3f")
    lesson.record(slides=results)


def print_race(
    lesson: Lesson, title: str, histories: dict[str, History], minimum: Minimum
) -> dict[str, dict[str, Any]]:
    """Print where several descents of one loss ended, beside its minimum.

    Parameters
    ----------
    lesson : Lesson
    title : str
    histories : dict
        {optimiser's name: History}.
    minimum : Minimum

    Returns
    -------
    dict
        For ``"exact"`` and each optimiser: its parameters by name, `loss` and `diverged`.
    """
    minimum = ensure_lowest(minimum, histories)
    first = next(iter(histories.values()))
    ends = {"exact": (minimum.point, "")} if minimum.found else {}
    for name, history in histories.items():
        ends[name] = history.last, judge(history, minimum=minimum).status

    names = first.names if len(first.names) <= MAX_LISTED_PARAMETERS else []
    rows = {}
    results = {}
    for name, (point, status) in ends.items():
        loss = first.loss_function.evaluate(point)
        is_lowest_found = name == "exact" and minimum.kind != "quadratic"  # a lower one may exist
        rows["lowest found" if is_lowest_found else name] = [*point[: len(names)], loss, status]
        results[name] = first.label_values(point) | {"loss": loss, "diverged": status == "diverged"}

    title = title.capitalize()
    if minimum.hessian is not None:
        title += f": the Hessian's eigenvalues differ {np.linalg.cond(minimum.hessian):.3g}×"
    lesson.table(title, [*names, "loss", ""], rows, ".5f")
    return results


# Figures


def plot_fit(
    x: Array, y: Array, sigma: Any, model: Model, history: History, minimum: Minimum
) -> "Figure":
    """Plot the data, with the model at the end of the descent and at the minimum of the loss.

    Parameters
    ----------
    x, y : ndarray
    sigma : float or ndarray
        Drawn as error bars, unless it is the slide's 1.
    model : callable
        ``model(x)`` predicts y from the Variables of `history`.
    history : History
    minimum : Minimum

    Returns
    -------
    Figure
    """
    fit_figure, (ax,) = create_panels()
    rows = subsample_indices(len(x))
    points = (np.ravel(x)[rows], np.ravel(y)[rows])
    ax.plot(*points, "o", ms=4, alpha=0.7, color=BLUE, label="data")
    if _has_errors(sigma):
        errors = np.broadcast_to(np.ravel(sigma), len(x))[rows]
        ax.errorbar(*points, errors, ls="", lw=1, alpha=0.5, color=BLUE)

    # The view is at most three times the data's height, so that a divergence can't flatten them.
    bottom, top = ax.get_ylim()
    min_y = bottom - (top - bottom)
    max_y = top + (top - bottom)
    if minimum.found:
        curve = _compute_curve(x, model, history, minimum.point)
        ax.plot(*curve, "--", color=GREY, label="minimum")
    curve_x, curve_y = _compute_curve(x, model, history, history.last)
    is_visible = np.any((min_y < curve_y) & (curve_y < max_y))
    ax.plot(
        curve_x, curve_y, color=RED, label="descent" if is_visible else "descent, off the scale"
    )
    ax.set_ylim(*np.clip(ax.get_ylim(), min_y, max_y))
    ax.set_xlabel("x")
    ax.set_ylabel("y")
    add_heading(ax, f"After epoch {history.epochs}")
    return fit_figure


def film_fit(
    x: Array, y: Array, sigma: Any, model: Model, history: History, minimum: Minimum
) -> "Animation":
    """Animate `plot_fit` over up to 40 epochs, most of them early ones."""
    from matplotlib.animation import FuncAnimation

    fit_figure = plot_fit(x, y, sigma, model, history, minimum)
    descent_line = fit_figure.axes[0].lines[-1]
    (title,) = fit_figure.texts

    def draw_epoch(epoch: int) -> list[Any]:
        descent_line.set_data(*_compute_curve(x, model, history, history.path[epoch]))
        title.set_text(f"After epoch {epoch}")
        return [descent_line, title]

    epochs = np.geomspace(1, history.epochs + 1, 40).round().astype(int) - 1
    return FuncAnimation(fit_figure, draw_epoch, np.unique(epochs), repeat=False)


def _compute_curve(x: Array, model: Model, history: History, point: Array) -> tuple[Array, Array]:
    """Return the x and y of the model's curve, with its parameters at `point`."""
    from pmlfit.backend import tf

    data = np.asarray(x)
    # A grid as long as the data would hide a model that reads one of their other columns.
    grid = np.linspace(data.min(), data.max(), 301 if len(data) == 300 else 300)
    inputs = grid.astype(data.dtype).reshape(-1, *data.shape[1:])
    with history.loss_function.assign_temporarily(point):
        try:
            predictions = model(tf.constant(inputs) if tf.is_tensor(x) else inputs)
            curve = np.broadcast_to(np.ravel(predictions), grid.shape)
        except (ValueError, tf.errors.InvalidArgumentError):
            # The model reads another column too, so it is defined only at the data's points.
            order = np.argsort(data.ravel())[subsample_indices(len(data))]
            grid = data.ravel()[order]
            curve = np.ravel(model(x))[order]
    return grid, np.where(np.abs(curve) < MAX_MAGNITUDE, curve, np.nan)
