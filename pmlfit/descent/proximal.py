"""FISTA with adaptive restart, compiled by XLA. `penalised.fista` has the references.

A step follows the taped gradient of the smooth part of the objective, and then soft-thresholds.
That is the proximal operator of the LASSO penalty, and it sets coefficients to exactly zero.
"""

import numpy as np

from pmlfit._typing import Array
from pmlfit.backend import choose_device, tf

# XLA takes about 0.2 s to compile each shape, so sizes are padded with zeros to a few buckets.
MIN_BUCKET_SIZE = 128
MAX_DOUBLED_BUCKET_SIZE = 1024  # larger buckets grow by a quarter, which bounds the wasted work
# With the sizes unspecified, TensorFlow traces `take_fista_steps` once.
INPUT_SIGNATURE = (
    tf.TensorSpec([None, None], tf.float64),
    tf.TensorSpec([None], tf.float64),
    tf.TensorSpec([4, None], tf.float64),
    tf.TensorSpec([], tf.int32),
)


def soft_threshold(w: tf.Tensor, threshold: tf.Tensor) -> tf.Tensor:
    """Return sign(w) (|w| − threshold)₊."""
    return tf.sign(w) * tf.maximum(tf.abs(w) - threshold, 0)


def _take_fista_steps(
    X: tf.Tensor, y: tf.Tensor, vectors: tf.Tensor, step_count: tf.Tensor
) -> tf.Tensor:
    """Return the coefficients after `step_count` steps.

    The rows of `vectors` [4, p] are the arguments of `FistaKernel.run`, in one transfer.
    """
    start, lasso, ridge, learning_rate = tf.unstack(vectors)

    def compute_smooth_loss(w: tf.Tensor) -> tf.Tensor:
        residuals = y - tf.linalg.matvec(X, w)
        return tf.reduce_sum(tf.square(residuals)) + tf.reduce_sum(ridge * tf.square(w))

    def take_step(
        index: tf.Tensor, w: tf.Tensor, lookahead: tf.Tensor, momentum_count: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        with tf.GradientTape() as tape:
            tape.watch(lookahead)
            loss = compute_smooth_loss(lookahead)
        gradient = tape.gradient(loss, lookahead)
        new_w = soft_threshold(lookahead - learning_rate * gradient, 2 * learning_rate * lasso)
        # Restart the momentum when the step opposes it.
        is_aligned = tf.reduce_sum((new_w - lookahead) * (new_w - w) / learning_rate) >= 0
        momentum_count = tf.where(is_aligned, momentum_count + 1, 0)
        momentum = momentum_count / (momentum_count + 3)
        return index + 1, new_w, new_w + momentum * (new_w - w), momentum_count

    initial_state = (0, start, start, tf.constant(0, tf.float64))
    _, w, _, _ = tf.while_loop(lambda index, *_: index < step_count, take_step, initial_state)
    return w


take_fista_steps = tf.function(
    _take_fista_steps, input_signature=INPUT_SIGNATURE, jit_compile=True, autograph=False
)


class FistaKernel:
    """Descends ‖y − Xw‖² + Σ ridge w² + 2 Σ lasso |w|, with `X` and `y` kept on `device`."""

    def __init__(self, X: Array, y: Array, device: str) -> None:
        self.device = choose_device(device, X.size)
        row_count, column_count = X.shape
        self.padded_column_count = _round_up_to_bucket(column_count)
        row_padding = (0, _round_up_to_bucket(row_count) - row_count)
        column_padding = (0, self.padded_column_count - column_count)
        with tf.device(self.device):
            self.X = tf.constant(np.pad(X, [row_padding, column_padding]))
            self.y = tf.constant(np.pad(y, row_padding))

    def run(
        self, start: Array, lasso: Array, ridge: Array, learning_rate: Array, step_count: int
    ) -> Array:
        """Return the coefficients after `step_count` steps. Each array has one entry per column."""
        vectors = np.ones((4, self.padded_column_count))
        vectors[0] = 0  # the padding's coefficients start and stay at zero
        vectors[:, : len(start)] = [start, lasso, ridge, learning_rate]
        with tf.device(self.device):
            w = take_fista_steps(self.X, self.y, tf.constant(vectors), tf.constant(step_count))
        return np.asarray(w)[: len(start)]


def _round_up_to_bucket(size: int) -> int:
    bucket_size = MIN_BUCKET_SIZE
    while bucket_size < size:
        bucket_size += bucket_size if bucket_size < MAX_DOUBLED_BUCKET_SIZE else bucket_size // 4
    return bucket_size
