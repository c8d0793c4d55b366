"""Reverse-mode derivatives of a loss, with its Variables treated as one flat vector."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pmlfit._typing import Array
from pmlfit.backend import tf

type Variables = Sequence[tf.Variable]
type Loss = Callable[[], tf.Tensor]


def flatten_tensors(tensors: Sequence[tf.Tensor], dtype: tf.DType = tf.float64) -> tf.Tensor:
    """Concatenate the elements of `tensors` into one vector of type `dtype`."""
    return tf.concat([tf.reshape(tf.cast(tensor, dtype), [-1]) for tensor in tensors], axis=0)


def assign_variables(variables: Variables, values: Array | tf.Tensor) -> None:
    """Assign `variables` from a vector in the order of `flatten_tensors`."""
    start = 0
    for variable in variables:
        end = start + math.prod(variable.shape)
        part = values[start:end]
        if isinstance(part, np.ndarray):  # NumPy is several times faster than eager operations
            part = part.reshape(variable.shape).astype(variable.dtype.as_numpy_dtype)
        else:
            part = tf.cast(tf.reshape(part, variable.shape), variable.dtype)
        variable.assign(part)
        start = end


def compute_gradient(loss: Loss, variables: Variables) -> tf.Tensor:
    """Return the gradient of ``loss()`` with respect to `variables`, as one vector."""
    with tf.GradientTape() as tape:
        value = loss()
    return _read_gradient(tape, value, variables)


def compute_hessian_product(loss: Loss, variables: Variables, vector: Array) -> tf.Tensor:
    """Return the Hessian of ``loss()`` times `vector`, without forming the Hessian."""
    with tf.GradientTape() as tape:
        gradient = compute_gradient(loss, variables)
        projection = tf.reduce_sum(gradient * tf.cast(vector, gradient.dtype))
    return _read_gradient(tape, projection, variables)


def derivatives(loss: Loss, variables: Variables) -> tuple[tf.Tensor, tf.Tensor]:
    """Compute the gradient and the Hessian of a loss, with two nested tapes.

    Parameters
    ----------
    loss : callable
        Takes no arguments, and computes a scalar from `variables`.
    variables : sequence of tf.Variable
        With p elements in all.

    Returns
    -------
    gradient : tf.Tensor, shape (p,)
    hessian : tf.Tensor, shape (p, p)
        Both have the dtype of the first variable.
    """
    # The outer tape records the inner tape's backward pass, and so can differentiate the gradient.
    with tf.GradientTape(persistent=True) as outer_tape:
        gradient = compute_gradient(loss, variables)
        components = tf.unstack(gradient)
    rows = [_read_gradient(outer_tape, component, variables) for component in components]
    return gradient, tf.stack(rows)


def _read_gradient(tape: tf.GradientTape, target: tf.Tensor, variables: Variables) -> tf.Tensor:
    parts = tape.gradient(target, list(variables), unconnected_gradients="zero")
    return flatten_tensors(parts, parts[0].dtype)
