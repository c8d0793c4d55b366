"""The parameters of a training run, epoch by epoch."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pmlfit._console import show_progress
from pmlfit._typing import Array
from pmlfit.course import mistakes, tracing
from pmlfit.course.loss_function import LossFunction
from pmlfit.errors import InputError
from pmlfit.validation import scalars

MAX_RECORDED_VALUES = 50_000_000  # parameters × epochs: 400 MB
SETTLED_ULPS = 20  # a fixed point of the step still moves by a few units in the last place
PROGRESS_DELAY_SECONDS = 0.25  # shorter runs skip the import of tqdm
MIN_COMPILED_EPOCHS = 1000  # fewer steps take less time than compiling the loop


class History:
    """The parameters at the start of a run, and after each epoch. Create it just before the loop.

    Parameters
    ----------
    parameters : sequence of tf.Variable
    loss : callable
        Takes no arguments, and computes the loss from `parameters`.
    epochs : int
        The expected number of epochs.
    names : sequence of str, optional
        Names for the first elements of `parameters`, in place of the Variables' own.

    Attributes
    ----------
    epochs : int
        The number of epochs recorded.
    names : list of str
        One name for each element of `parameters`.
    traced_steps : list
        The tf.functions that the loop calls.

    Raises
    ------
    InputError
        If a parameter has no gradient, or the loss broadcasts [N, 1] against [N].
    """

    def __init__(
        self,
        parameters: Sequence[Any],
        loss: Callable[[], Any],
        epochs: int,
        names: Sequence[str] = (),
    ) -> None:
        self.loss_function = LossFunction(parameters, loss)
        self._parameter_epsilon = self.loss_function.epsilon  # before the loss's dtype can raise it
        variable_names = _name_variables(parameters, loss)
        mistakes.check_loss_function(self.loss_function, variable_names)

        start = self.loss_function.get_point()
        max_epochs = MAX_RECORDED_VALUES // len(start)
        self._expected_epochs = scalars.check_int(epochs, "training_epochs", 0, max_epochs)
        self._rows = np.empty((self._expected_epochs + 1, len(start)))
        self._rows[0] = start
        self.epochs = 0
        element_names = _name_elements(parameters, variable_names)
        self.names = [*names, *element_names[len(names) :]][: len(start)]

        self.traced_steps: list[Any] = []
        self._progress_bar: Any = None
        self._progress_start_time = time.perf_counter() + PROGRESS_DELAY_SECONDS

    @property
    def path(self) -> Array:
        """The parameters, with shape (epochs + 1, parameter_count). Row 0 is the start."""
        return self._rows[: self.epochs + 1]

    @property
    def last(self) -> Array:
        """The parameters after the last epoch."""
        return self._rows[self.epochs, :]

    @property
    def losses(self) -> Array:
        """The loss at each row of `path`."""
        return self.loss_function.evaluate_many(self.path)

    def label_values(self, values: Array) -> dict[str, float]:
        """Return {name: value}, from one value for each of `names`."""
        return dict(zip(self.names, values.tolist(), strict=True))

    def record(self) -> None:
        """Append the parameters' current values as the next epoch.

        Raises
        ------
        InputError
            If the calling loop runs a tf.function whose trace holds an outdated Python value,
            or broadcasts [N, 1] against [N].
        """
        self._append(self.loss_function.get_point()[None])
        if self.epochs == 1:
            self.traced_steps = tracing.find_traced_steps(sys._getframe(1))
            for step in self.traced_steps:
                mistakes.check_step(step, self.loss_function.parameters)
        # Checking at powers of two keeps the cost logarithmic in the number of epochs.
        if self.epochs.bit_count() == 1 or self.epochs == self._expected_epochs:
            self._check_traces()

    def finish_compiled(self, step: Callable[[], Any]) -> None:
        """Run `step` for the remaining epochs in one loop that XLA compiles, and record them.

        Raises
        ------
        InputError
            If XLA can't compile `step`.
        FitError
            If the device fails, such as by running out of memory.
        """
        from pmlfit.backend import tf
        from pmlfit.descent import compile_loop

        def step_without_loss() -> float:
            step()
            return 0.0  # losses are computed later, for the epochs that need them

        remaining_epochs = max(self._expected_epochs - self.epochs, 0)
        parameters = self.loss_function.parameters
        try:
            trace = compile_loop(step_without_loss, parameters, remaining_epochs)()
        except (tf.errors.OpError, AttributeError, TypeError, NotImplementedError) as error:
            raise mistakes.explain_device_error(error) or InputError(
                "This step can't be compiled. It needs @tf.function, and can't use tf.print or "
                ".numpy(). Change it, or set compiled = False."
            ) from None
        self._append(trace.parameters[1:])

    def settled(self) -> bool:
        """Return whether the last two epochs changed only the rounding, so the loop may stop."""
        recent = self.path[-3:]
        if len(recent) < 3 or not np.isfinite(recent).all():
            return False
        tolerance = SETTLED_ULPS * self._parameter_epsilon * np.abs(recent).max()
        if np.any(np.ptp(recent, axis=0) > tolerance):
            return False
        self.close()
        return True

    def close(self) -> None:
        """End the run, and record the last step if the loop didn't."""
        point = self.loss_function.get_point()
        if not np.array_equal(point, self.last, equal_nan=True):
            self._append(point[None])
        self._close_progress_bar()
        self._check_traces()

    def _check_traces(self) -> None:
        for step in self.traced_steps:
            tracing.check_trace(step, is_first_epoch=self.epochs == 1)

    def _append(self, rows: Array) -> None:
        start = self.epochs + 1
        while start + len(rows) > len(self._rows):  # the loop exceeds the expected epochs
            self._rows = np.vstack([self._rows, self._rows])
        self._rows[start : start + len(rows)] = rows
        self.epochs += len(rows)

        if self.epochs >= self._expected_epochs:
            self._close_progress_bar()
        elif self._progress_bar is not None:
            self._progress_bar.update(len(rows))
        elif time.perf_counter() > self._progress_start_time:
            self._open_progress_bar()

    def _open_progress_bar(self) -> None:
        has_switch = _get_globals(self.loss_function.loss).get("compiled") is False
        is_long = self._expected_epochs >= MIN_COMPILED_EPOCHS
        label = "Epochs (compiled = True is faster)" if has_switch and is_long else "Epochs"
        self._progress_bar = show_progress(None, label, total=self._expected_epochs)
        self._progress_bar.update(self.epochs)

    def _close_progress_bar(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()


def check_loss(parameters: Sequence[Any], loss: Callable[[], Any]) -> None:
    """Apply the checks of `History` to a loss that is trained without one.

    Parameters
    ----------
    parameters : sequence of tf.Variable
    loss : callable
        Takes no arguments, and computes the loss from `parameters`.

    Raises
    ------
    InputError
        If a parameter has no gradient, or the loss broadcasts [N, 1] against [N].
    """
    mistakes.check_loss_function(LossFunction(parameters, loss), _name_variables(parameters, loss))


def _get_globals(function: Callable[[], Any]) -> dict[str, Any]:
    return getattr(getattr(function, "python_function", function), "__globals__", {})


def _name_variables(parameters: Sequence[Any], loss: Callable[[], Any]) -> list[str]:
    """Name each Variable. One without a unique name of its own takes that of its global."""
    global_names = {id(value): name for name, value in reversed(_get_globals(loss).items())}
    own_names = [parameter.name.removesuffix(":0") for parameter in parameters]
    names = []
    for index, (parameter, name) in enumerate(zip(parameters, own_names, strict=True)):
        is_unique = name != "Variable" and own_names.count(name) == 1
        names.append(name if is_unique else global_names.get(id(parameter), f"{name} {index + 1}"))
    return names


def _name_elements(parameters: Sequence[Any], variable_names: list[str]) -> list[str]:
    names = []
    for parameter, name in zip(parameters, variable_names, strict=True):
        size = parameter.numpy().size
        names += [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]
    return names
