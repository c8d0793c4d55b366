"""A lesson's loss as a function of one parameter vector, whatever the student has written.

TensorFlow is imported inside the methods, because the Generalisation lesson runs without it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pmlfit._console import show_progress
from pmlfit._typing import Array
from pmlfit.errors import InputError

MAX_EAGER_POINTS = 30  # fewer evaluations cost less than testing whether the loss is quadratic
MIN_COMPILED_POINTS = 500  # more eager evaluations cost more than compiling the loss
MAX_HESSIAN_SIZE = 30  # each row of a Hessian takes one pass over the data
QUADRATIC_SAMPLE_COUNT = 8  # interior points at which a quadratic model is verified


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """The second-order Taylor expansion of a loss about `centre`. It is exact for a line's χ²."""

    centre: Array
    loss: float
    gradient: Array
    hessian: Array

    def evaluate_many(self, points: Array) -> Array:
        """Return the model's value at each row of `points`."""
        steps = points - self.centre
        with np.errstate(all="ignore"):
            curvature_terms = np.sum(steps @ self.hessian * steps, axis=1) / 2
            return np.asarray(self.loss + steps @ self.gradient + curvature_terms)

    def compute_gradient(self, point: Array) -> Array:
        """Return the model's gradient at `point`."""
        return np.asarray(self.gradient + self.hessian @ (point - self.centre))

    def matches(self, points: Array, losses: Array, epsilon: float) -> bool:
        """Return whether the model gives `losses` at `points`, within the rounding of its terms."""
        origin = np.zeros_like(self.centre)
        bound = QuadraticModel(origin, abs(self.loss), abs(self.gradient), abs(self.hessian))
        # The exponent leaves a third of the digits for rounding in the sum over the data.
        tolerance = epsilon ** (2 / 3) * bound.evaluate_many(np.abs(points - self.centre))
        is_finite = np.isfinite(losses).all()
        return bool(is_finite and np.all(np.abs(self.evaluate_many(points) - losses) <= tolerance))


class LossFunction:
    """A loss and its derivatives at any point. Every method restores the parameters' values.

    Parameters
    ----------
    parameters : sequence of tf.Variable or keras.Variable
        A point has one element for each of their elements, in order.
    loss : callable
        Takes no arguments, and computes a scalar from `parameters`.

    Attributes
    ----------
    epsilon : float
        The machine epsilon of the least precise dtype among the parameters and the loss.
    exact_model : QuadraticModel or None
        Set by `find_minimum` if the loss is quadratic, which saves further passes over the data.
    """

    def __init__(self, parameters: Sequence[Any], loss: Callable[[], Any]) -> None:
        from pmlfit.backend import tf

        self.parameters = [_get_variable(parameter) for parameter in parameters]
        # Every epoch reads the parameters, and the raw operation is five times as fast as `numpy`.
        self._readers = [
            partial(tf.raw_ops.ReadVariableOp, resource=parameter.handle, dtype=parameter.dtype)
            for parameter in self.parameters
        ]
        self.loss = loss
        self.epsilon = max(_get_epsilon(parameter.numpy()) for parameter in self.parameters)
        self.exact_model: QuadraticModel | None = None

    def get_point(self) -> Array:
        """Return the parameters' current values."""
        return np.concatenate([read().numpy().ravel() for read in self._readers], dtype=np.float64)

    @contextmanager
    def assign_temporarily(self, point: Array) -> Iterator[None]:
        """Set the parameters to `point` inside a ``with`` block."""
        from pmlfit.descent.tapes import assign_variables

        with self._restore_on_exit():
            assign_variables(self.parameters, point)
            yield

    @contextmanager
    def _restore_on_exit(self) -> Iterator[None]:
        original_values = [parameter.value() for parameter in self.parameters]
        try:
            with np.errstate(all="ignore"):  # overflow is expected far from the minimum
                yield
        finally:
            for parameter, value in zip(self.parameters, original_values, strict=True):
                parameter.assign(value, read_value=False)

    def evaluate(self, point: Array) -> float:
        """Return the loss at `point`, always from the lesson's own function."""
        return float(self._evaluate_eagerly(point[None])[0])

    def is_deterministic(self, point: Array) -> bool:
        """Return whether two evaluations at `point` agree, as a random mini-batch's don't."""
        first, second = self._evaluate_eagerly(np.array([point, point]))
        # A GPU's sums differ in their last digits between runs.
        return bool(np.isclose(first, second, rtol=100 * self.epsilon, atol=0, equal_nan=True))

    def compute_gradient(self, point: Array) -> Array:
        """Return the gradient at `point`."""
        from pmlfit.descent.tapes import compute_gradient

        if self.exact_model:
            return self.exact_model.compute_gradient(point)
        with self.assign_temporarily(point):
            return np.array(compute_gradient(self.loss, self.parameters), float)

    def compute_hessian_product(self, point: Array, vector: Array) -> Array:
        """Return the Hessian at `point` times `vector`."""
        from pmlfit.descent.tapes import compute_hessian_product

        with self.assign_temporarily(point):
            return np.array(compute_hessian_product(self.loss, self.parameters, vector), float)

    def build_quadratic_model(self, point: Array) -> QuadraticModel:
        """Return the second-order Taylor expansion about `point`."""
        from pmlfit.descent.tapes import derivatives

        loss = self.evaluate(point)
        if model := self.exact_model:
            return QuadraticModel(point, loss, model.compute_gradient(point), model.hessian)
        with self.assign_temporarily(point):
            gradient, hessian = derivatives(self.loss, self.parameters)
        return QuadraticModel(point, loss, np.array(gradient, float), np.array(hessian, float))

    def evaluate_many(self, points: Array) -> Array:
        """Return the loss at each row of `points`, by the fastest method that this loss allows."""
        from pmlfit.descent.loop import evaluate_loss

        if self.exact_model:
            return self.exact_model.evaluate_many(points)
        if len(points) > MAX_EAGER_POINTS and (model := self._fit_quadratic_model(points)):
            return model.evaluate_many(points)
        if len(points) >= MIN_COMPILED_POINTS:
            # The loss may use any Python, so tracing or compiling it can raise any exception.
            with suppress(Exception), self._restore_on_exit():
                return evaluate_loss(self.loss, self.parameters, points)
        return self._evaluate_eagerly(points)

    def evaluate_grid(self, centre: Array, axes: dict[int, Array]) -> Array:
        """Return the loss on the grid {parameter index: values}, with the others at `centre`."""
        mesh = np.meshgrid(*axes.values(), indexing="ij")
        points = np.tile(centre, (mesh[0].size, 1))
        for index, values in zip(axes, mesh, strict=True):
            points[:, index] = values.ravel()
        return self.evaluate_many(points).reshape(mesh[0].shape)

    def _fit_quadratic_model(self, points: Array) -> QuadraticModel | None:
        """Return a model that matches the loss at the extremes of `points` and between, if any."""
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points) or points.shape[1] > MAX_HESSIAN_SIZE:
            return None
        interior = np.linspace(0, len(points) - 1, QUADRATIC_SAMPLE_COUNT).astype(int)
        samples = points[np.unique([*interior, *points.argmin(axis=0), *points.argmax(axis=0)])]
        losses = self._evaluate_eagerly(samples)
        # Expanded about any other sample, the model would lose the small losses to cancellation.
        model = self.build_quadratic_model(samples[np.abs(losses).argmin()])
        return model if model.matches(samples, losses, self.epsilon) else None

    def _evaluate_eagerly(self, points: Array) -> Array:
        from pmlfit.descent.tapes import assign_variables

        losses = []
        is_slow = len(points) > MAX_EAGER_POINTS
        with self._restore_on_exit():
            for point in show_progress(points, "Loss") if is_slow else points:
                assign_variables(self.parameters, point)
                losses.append(self.check_value(self.loss()))
        return np.array(losses)

    def check_value(self, value: Any) -> float:
        """Return a value of the loss as a float, and lower the precision to that of its dtype."""
        if value is None:
            raise InputError("The loss function returns None. End it with a return statement.")
        array = np.asarray(value)
        if array.size != 1:
            raise InputError(
                f"The loss has shape {array.shape}, but must be one number. "
                "Add its terms up with tf.reduce_sum."
            )
        self.epsilon = max(self.epsilon, _get_epsilon(array))
        return float(array.item())


def _get_variable(parameter: Any) -> Any:
    """Return the tf.Variable of `parameter`, which a keras.Variable wraps."""
    from pmlfit.backend import tf

    variable = parameter if isinstance(parameter, tf.Variable) else getattr(parameter, "value", 0)
    if not isinstance(variable, tf.Variable):
        raise InputError(
            f"A parameter has type {type(parameter).__name__}, but must be a tf.Variable. "
            "Update a Variable with .assign_sub, as `m = m - step` replaces it with a tensor."
        )
    if not variable.dtype.is_floating:
        raise InputError(
            f"A parameter has dtype {variable.dtype.name}, which has no gradient. "
            "Create it with dtype=tf.float64."
        )
    return variable


def _get_epsilon(array: Array) -> float:
    return float(np.finfo(array.dtype if array.dtype.kind == "f" else float).eps)


def scan(loss: Callable[[], Any], parameters: Sequence[Any], *values: Array) -> Array:
    """Evaluate a loss on a grid, and leave the parameters unchanged.

    Parameters
    ----------
    loss : callable
        Takes no arguments, and computes a scalar from `parameters`.
    parameters : sequence of tf.Variable
    *values : ndarray
        The grid along each element of `parameters`, in order. Elements without one stay fixed.

    Returns
    -------
    ndarray
        With two arrays, element [i, j] is the loss at ``values[0][i]`` and ``values[1][j]``.
    """
    loss_function = LossFunction(parameters, loss)
    return loss_function.evaluate_grid(loss_function.get_point(), dict(enumerate(values)))
