"""Loops compiled whole by XLA, which avoids the 0.1 ms that each call from Python costs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmlfit._typing import Array
from pmlfit.backend import tf
from pmlfit.descent.tapes import Loss, Variables, assign_variables, flatten_tensors
from pmlfit.validation import scalars

MAX_EPOCHS = 1_000_000  # bounds the memory of the trace


@dataclass(frozen=True, eq=False)
class TrainingTrace:
    """The states of a compiled loop. Row 0 is the start, and row k the state after k epochs.

    Attributes
    ----------
    parameters : ndarray, shape (epochs + 1, parameter_count)
    loss : ndarray, shape (epochs + 1,)
    device : str
        The device that ran the loop.
    """

    parameters: Array
    loss: Array
    device: str


def compile_loop(step: Loss, variables: Variables, epochs: int) -> Callable[[], TrainingTrace]:
    """Compile a training loop with XLA.

    Parameters
    ----------
    step : callable
        Takes no arguments, updates `variables`, and returns the loss from before the update.
        It is traced once, so a ``print`` inside it prints once.
    variables : sequence of tf.Variable
        The parameters to record.
    epochs : int
        The number of steps.

    Returns
    -------
    callable
        Takes `epochs` steps from the current values of `variables`, and returns a `TrainingTrace`.
    """
    epochs = scalars.check_int(epochs, "epochs", 0, MAX_EPOCHS)

    def run_epoch(epoch: tf.Tensor, rows: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        values = [tf.identity(variable) for variable in variables]
        loss = step()
        return epoch + 1, rows.write(epoch, flatten_tensors([*values, loss]))

    def run_epochs() -> tf.Tensor:
        # One extra step yields the final loss. `run_loop` reverts its update.
        rows = tf.TensorArray(tf.float64, size=epochs + 1)
        _, rows = tf.while_loop(lambda epoch, _: epoch <= epochs, run_epoch, (0, rows))
        return rows.stack()

    compiled = tf.function(run_epochs, jit_compile=True, autograph=False).get_concrete_function()

    def run_loop() -> TrainingTrace:
        with tf.device(_get_device(variables)):
            result = compiled()
            rows = result.numpy()
            assign_variables(variables, result[-1, :-1])
        return TrainingTrace(parameters=rows[:, :-1], loss=rows[:, -1], device=result.device)

    return run_loop


def evaluate_loss(loss: Loss, variables: Variables, points: Array) -> Array:
    """Return the loss at each row of `points`, leaving `variables` at the last row."""

    def evaluate_row(point: tf.Tensor) -> tf.Tensor:
        assign_variables(variables, point)
        return tf.cast(loss(), tf.float64)

    def evaluate_rows(rows: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(evaluate_row, rows, parallel_iterations=1)

    compiled = tf.function(evaluate_rows, jit_compile=True, autograph=False)
    with tf.device(_get_device(variables)):
        return np.ravel(compiled(points))


def _get_device(variables: Variables) -> str:
    """Return the device of `variables`. XLA rejects a Variable on another device than the loop."""
    return str(tf.convert_to_tensor(variables[0]).device)
