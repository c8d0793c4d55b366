"""The learning rate and the solver that follow a lesson's own loss and step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pmlfit.backend import tf
from pmlfit.course import refit


def test_learning_rate_uses_the_curvature_at_the_minimum():
    w = tf.Variable([7.0], dtype=tf.float64)
    rate = refit.estimate_learning_rate(lambda: tf.reduce_sum(tf.sqrt(1 + (w - 5) ** 2)), w)
    assert rate < 2  # the limit of stability at the minimum; the curvature at 0 would allow 260
    assert w.numpy() == 7


@pytest.mark.parametrize("operation", ["tensorflow", "numpy", "print"])
def test_solver_recovers_from_an_excessive_rate(operation):
    w = tf.Variable(np.zeros(2))
    namespace = {"target": np.zeros(2)}
    curvatures = np.array([1.0, 300.0])

    def step(rate, lam):
        target = np.abs(namespace["target"]) if operation == "numpy" else namespace["target"]
        if operation == "print":
            tf.print(end="")
        w.assign_sub(rate * (curvatures * (w - target) + lam * w))

    lams = np.array([0.0, 1e4, 5.0])
    path = refit.StepSolver(step, w, namespace).solve_path(lams, 1.0, {"target": np.ones(2)})
    assert_allclose(path, curvatures / (curvatures + lams[:, None]), rtol=1e-6)
    assert not w.numpy().any() and not namespace["target"].any()


def test_solver_warns_once_if_the_step_never_rests(capsys):
    w = tf.Variable(np.zeros(1))
    solver = refit.StepSolver(lambda rate, lam: w.assign_add(rate + 0 * w), w, {})
    for _ in range(2):
        solver.solve_path(np.ones(1), 1.0, {})
    assert capsys.readouterr().err.count("has not converged") == 1
