"""The matrix of all products Sⱼ Sₖ as a TensorFlow operator, where it is too large to store."""

from typing import Any

from pmlfit._typing import Array
from pmlfit.backend import tf


class ProductMatrix(tf.linalg.LinearOperator):  # type: ignore[misc]  # TensorFlow is untyped
    """The matrix [states, L²] of the products of spins, for `tf.linalg.matvec`.

    It uses Σⱼₖ wⱼₖ Sⱼ Sₖ = Σₖ (Σⱼ Sⱼ wⱼₖ) Sₖ, which needs no more memory than the spins do.

    Parameters
    ----------
    spins : Array
        [states, L], each −1 or 1.
    """

    def __init__(self, spins: Array) -> None:
        self.spins = tf.constant(spins, tf.float64)
        super().__init__(tf.float64, parameters={"spins": spins})

    # A subclass of LinearOperator must implement `_shape` and `_matmul`.
    def _shape(self) -> tf.TensorShape:
        state_count, L = self.spins.shape
        return tf.TensorShape([state_count, L * L])

    def _matmul(self, w: tf.Tensor, **_: Any) -> tf.Tensor:
        L = self.spins.shape[1]
        fields = self.spins @ tf.reshape(w, [L, L])
        return tf.reduce_sum(fields * self.spins, axis=1, keepdims=True)
