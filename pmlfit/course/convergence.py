"""Diagnose a descent from its history alone, since the student may have changed any part of it."""

import textwrap
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.course.environment import is_interactive
from pmlfit.course.history import History
from pmlfit.course.minimum import (
    ROUNDING_ULPS,
    Minimum,
    decays_along_ray,
    get_relative_tolerance,
    has_kink,
    is_close,
    is_local_minimum,
)
from pmlfit.course.tracing import assigns_variable, reads_number

type Status = Literal["converged", "stopped", "oscillating", "diverged"]

LINE_WIDTH = 85
SUGGESTED_RATE_FRACTION = 0.6  # of the stability limit: fast, and still stable after rounding
STEP_TOLERANCE = 1e-3  # relative difference between a step and a multiple of the gradient
OVERFLOW_EXPONENT = 0.4  # of the largest float; a longer step's square could overflow
MIN_GROWTH_FACTOR = 1.1  # of a diverging loss over each third of the run
EXPLOSION_FACTOR = 1e6  # a loss this far above its start has diverged, whatever its trend
PEAK_WINDOW = 4  # successive epochs, since a diverging run may swing while it grows
MAX_NET_DISPLACEMENT = 0.4  # of the path length; an oscillation cancels the rest
MIN_STEP_RATIO = 0.5  # between successive quarters of a run whose oscillation isn't decaying

CONVERGED_ADVICE = "More epochs would change nothing."
NO_MINIMUM_ADVICE = (
    "This loss has no minimum: it keeps falling as the parameters grow, as it does for separable "
    "classes. A penalty on their size gives it one."
)


@dataclass(frozen=True)
class Verdict:
    """The result of `judge`.

    Attributes
    ----------
    status : {"converged", "stopped", "oscillating", "diverged"}
    advice : str
        The reason for `status`, and any remedy.
    max_learning_rate : float or None
        The stability limit, which is known for plain descent to a smooth minimum.
    """

    status: Status
    advice: str
    max_learning_rate: float | None = None

    def __str__(self) -> str:
        text = textwrap.fill(f"{self.status}. {self.advice}", LINE_WIDTH)
        if self.max_learning_rate is None:
            return text
        limit = f"{self.max_learning_rate:.4g}"
        return f"{text}\nNear the minimum, descent converges for learning rates below {limit}."


def judge(
    history: History, learning_rate: float | None = None, minimum: Minimum | None = None
) -> Verdict:
    """Diagnose whether a descent converged, stopped short, oscillates, or diverged.

    It has converged if the Newton step from its last point is negligible.

    Parameters
    ----------
    history : History
    learning_rate : float, optional
        With `minimum`, gives the stability limit if the steps were those of plain descent.
    minimum : Minimum, optional
        From `find_minimum`. It tells a kink, a local minimum, and a loss without a minimum.

    Returns
    -------
    Verdict
    """
    given_rate = _convert_rate(learning_rate)
    with np.errstate(all="ignore"):
        rate, max_rate = _compute_rates(history, given_rate, minimum)
        # On a quadratic, each plain step multiplies the error along an eigenvector of the Hessian
        # by 1 − rate × curvature. Just past the limit the loss takes many epochs to rise.
        is_predictable = bool(max_rate and minimum and minimum.kind == "quadratic")
        is_unstable = bool(rate and max_rate and rate >= max_rate and history.epochs)
        status, advice = _diagnose(history, minimum, is_predictable)

    if max_rate and is_unstable and (is_predictable or status != "converged"):
        status = "diverged" if is_predictable else status
        fault = "diverges" if status == "diverged" else "can't settle"
        suggestion = SUGGESTED_RATE_FRACTION * max_rate
        advice = f"A learning_rate of {rate:g} {fault} on these data. Try {suggestion:.2g}."
    if rate != given_rate:
        advice += (
            f" The steps used a rate of {rate:g}, not the learning_rate of {given_rate:g}. "
            "To change a Keras optimiser's, assign optimiser.learning_rate."
        )
    if status == "diverged" and is_interactive():
        advice += " Run the cell that creates the Variables again too, to reset them."
    return Verdict(status, advice, max_rate)


def _diagnose(
    history: History, minimum: Minimum | None, is_predictable: bool
) -> tuple[Status, str]:
    """Return the status and advice. `is_predictable` means plain descent on a quadratic."""
    loss_function = history.loss_function
    kind = minimum.kind if minimum else None
    if kind == "unbounded":
        return "diverged", (
            "This loss has no minimum: it falls without end. Check its signs and squares."
        )
    start_loss = loss_function.evaluate(history.path[0])
    end_loss = loss_function.evaluate(history.last)
    is_finite = np.isfinite(end_loss) and np.isfinite(history.last).all()
    if not (is_finite or np.isfinite(start_loss)):
        return "diverged", (
            "The loss is not a finite number even at the start. Check it, or start elsewhere."
        )
    if kind == "asymptotic" or (kind is None and decays_along_ray(loss_function, history.last)):
        if not is_finite:
            return "diverged", f"The loss has stopped being a number. {NO_MINIMUM_ADVICE}"
        if end_loss <= start_loss:
            return "stopped", NO_MINIMUM_ADVICE
    elif is_finite and (advice := _explain_convergence(history, minimum, end_loss)):
        return "converged", advice

    if is_finite and is_predictable:
        return "stopped", "The epochs ran out before the minimum."
    if not is_finite or _is_diverging(history, start_loss, end_loss):
        return "diverged", (
            "The loss runs away instead of falling. Lower the learning rate, or check the step."
        )
    is_unchanged = history.epochs and np.all(history.path == history.last)
    has_gradient = loss_function.compute_gradient(history.last).any()
    if is_unchanged and has_gradient and not any(map(assigns_variable, history.traced_steps)):
        return "stopped", (
            "The steps never changed the parameters. Update a Variable with .assign_sub, since "
            "`m = m - step` only makes a new tensor."
        )
    if _is_stationary(history):
        cause = "The loss is flat there, so start elsewhere."
        if has_gradient:
            cause = (
                "Unless the rate or the slope is tiny, the step follows another loss. After "
                "editing the loss or the step, edit the other to match."
            )
        return "stopped", f"The steps have come to rest away from the minimum of the loss. {cause}"
    if _is_oscillating(history.path):
        cause = "The steps go back and forth without settling."
        if kind == "kink":
            cause = "The loss has a kink at its minimum, so the steps keep crossing it."
        return "oscillating", f"{cause} A lower learning rate stays closer."
    if kind == "kink":
        return "stopped", (
            "The epochs ran out before the minimum. The loss has a kink there, where plain "
            "descent at a fixed learning rate ends up oscillating."
        )
    return "stopped", "The epochs ran out before the minimum."


def _explain_convergence(history: History, minimum: Minimum | None, end_loss: float) -> str | None:
    """Return the advice for a descent that ended at a minimum, or else None."""
    loss_function = history.loss_function
    epsilon = loss_function.epsilon
    if minimum and minimum.kind == "kink" and is_close(history.last, minimum.point, epsilon):
        return CONVERGED_ADVICE
    if is_local_minimum(loss_function, history.last):
        if minimum and minimum.kind != "quadratic":
            # Two points at one minimum with a loss of 0 can differ by any factor in their loss.
            is_elsewhere = not is_close(history.last, minimum.point, epsilon**0.5)
            if is_elsewhere and minimum.loss < end_loss - epsilon**0.5 * abs(end_loss):
                return f"This minimum is local: its loss is {end_loss:.4g}, not {minimum.loss:.4g}."
        return CONVERGED_ADVICE
    if minimum is None and _is_stationary(history) and (penalty := _infer_l1_penalty(history)):
        return f"This is the minimum of the loss plus the step's penalty, {penalty:.4g} Σ|w|."
    return None


def _infer_l1_penalty(history: History) -> float | None:
    """Return the t for which the last point meets the KKT conditions of loss + t Σ|w|, if any.

    A loss with its own kink at 0 is meant to include the step's penalty, so it gets None.
    """
    signs = np.sign(history.last)
    if signs.all() or not signs.any() or has_kink(history.loss_function, history.last):
        return None
    gradient = history.loss_function.compute_gradient(history.last)
    penalty = np.abs(gradient).max()
    is_optimal = np.allclose(-(gradient * signs)[signs != 0], penalty, STEP_TOLERANCE, atol=0)
    return float(penalty) if is_optimal else None


def _convert_rate(learning_rate: Any) -> float | None:
    """Return a number or a Variable as a float. None for anything else, such as a schedule."""
    try:
        return float(learning_rate)
    except (TypeError, ValueError):
        return None


def _compute_rates(
    history: History, rate: float | None, minimum: Minimum | None
) -> tuple[float | None, float | None]:
    """Return the rate that the steps used, and its stability limit if they were plain descent."""
    if not rate or minimum is None or minimum.hessian is None:
        return rate, None
    step_size = _infer_step_size(history, rate)
    if step_size is None:
        return rate, None
    # A step that reads `rate` may scale it. One that doesn't has a rate of its own.
    steps = history.traced_steps
    if steps and not any(reads_number(step, rate) for step in steps):
        rate = step_size
    return rate, float(2 / np.linalg.eigvalsh(minimum.hessian)[-1] * rate / step_size)


def _infer_step_size(history: History, rate: float) -> float | None:
    """Return the η in step = −η × gradient, if one η fits the first steps and two later ones."""
    path = history.path
    epsilon = history.loss_function.epsilon
    max_value = np.finfo(np.float64 if epsilon == EPS else np.float32).max ** OVERFLOW_EXPONENT
    is_usable = np.abs(path[1:]).max(axis=1) < max_value
    step_count = int(np.count_nonzero(np.logical_and.accumulate(is_usable)))
    if step_count == 0:
        return rate
    epochs = np.unique(np.minimum([0, 1, 2, step_count // 2, step_count], step_count - 1))
    steps = path[epochs] - path[epochs + 1]
    gradients = np.array([history.loss_function.compute_gradient(path[epoch]) for epoch in epochs])
    rounding_errors = ROUNDING_ULPS * epsilon * np.abs(path[epochs]).max(axis=1)
    tolerances = STEP_TOLERANCE * np.linalg.norm(steps, axis=1) + rounding_errors

    def fits(step_size: float) -> bool:
        return bool(np.all(np.linalg.norm(steps - step_size * gradients, axis=1) <= tolerances))

    if fits(rate):
        return rate
    step_size = float(steps[0] @ gradients[0] / (gradients[0] @ gradients[0]))
    return step_size if step_count > 1 and step_size > 0 and fits(step_size) else None


def _is_stationary(history: History) -> bool:
    """Return whether the last tenth of the epochs stayed within the tolerance of the last."""
    recent = history.path[-2 - history.epochs // 10 :]
    tolerance = get_relative_tolerance(history.loss_function.epsilon) * np.abs(history.last).max()
    return history.epochs > 0 and bool(np.ptp(recent, axis=0).max() <= tolerance)


def _is_diverging(history: History, start_loss: float, end_loss: float) -> bool:
    """Return whether the loss is far above its start, and either still rising or huge."""
    if end_loss <= start_loss + abs(start_loss):
        return False
    windows = [
        history.path[: history.epochs * third // 3 + 1][-PEAK_WINDOW:] for third in (1, 2, 3)
    ]
    peaks = np.array([history.loss_function.evaluate_many(window).max() for window in windows])
    is_rising = np.all(peaks[1:] > MIN_GROWTH_FACTOR * peaks[:-1])
    return bool(is_rising or not peaks[-1] < EXPLOSION_FACTOR * abs(start_loss))


def _is_oscillating(path: Array) -> bool:
    """Return whether the second half of `path` reverses direction in steps that hardly shrink."""
    second_half = path[len(path) // 2 :]
    lengths = np.linalg.norm(np.diff(second_half, axis=0), axis=1)
    if len(lengths) < PEAK_WINDOW:
        return False
    earlier, later = np.array_split(lengths, 2)
    net_displacement = np.linalg.norm(second_half[-1] - second_half[0])
    is_cancelling = net_displacement < MAX_NET_DISPLACEMENT * lengths.sum()
    return bool(is_cancelling and later.mean() > MIN_STEP_RATIO * earlier.mean())
