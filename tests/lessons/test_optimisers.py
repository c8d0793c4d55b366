"""The Optimisers lesson, unedited, against NumPy and Keras."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import PracticalMachineLearning as pml
from tests.support import QUIET


def test_optimisers(lesson):
    valley = lesson("Optimisers", QUIET).json["badly_conditioned"]
    x, y = pml.line_data(100, 1.5, 2.5)
    assert_allclose([valley["exact"]["m"], valley["exact"]["c"]], np.polyfit(x, y, 1))
    assert valley["Newton"] == pytest.approx(valley["exact"])
    assert valley["momentum"]["loss"] < valley["GD"]["loss"]


@pytest.mark.slow
def test_divergence_is_a_result_and_compiling_changes_nothing(lesson):
    valley = lesson("Optimisers", QUIET + "--steps 20").json["badly_conditioned"]
    run = lesson("Optimisers", "--json --gd_rate 50 --compiled --steps 20")
    assert run.status == 0 and run.json["badly_conditioned"]["GD"]["diverged"]
    for name in ("SGD", "momentum", "Adam", "Newton"):
        assert run.json["badly_conditioned"][name] == pytest.approx(valley[name])


@pytest.mark.slow
def test_update_rules_match_keras(lesson):
    from pmlfit.backend import tf

    rates = "--gd_rate 0.03125 --momentum_rate 0.03125 --rmsprop_rate 0.03125 --adam_rate 0.03125"
    histories = lesson("Optimisers", f"{QUIET} --steps 30 {rates}").names["histories"]
    peers = {
        "GD": tf.keras.optimizers.SGD(0.03125),
        "momentum": tf.keras.optimizers.SGD(0.03125, momentum=0.9),
        "RMSProp": tf.keras.optimizers.RMSprop(0.03125),
        "Adam": tf.keras.optimizers.Adam(0.03125),
    }
    x, y = pml.line_data(100, 1.5, 2.5)
    for name, peer in peers.items():
        w = tf.Variable(np.array([-1.0, 3.0]))
        for point in histories[name].path:
            assert_allclose(point, w.numpy(), atol=2e-5)  # Keras keeps its constants in float32
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((y - w[0] * x - w[1]) ** 2)
            peer.apply_gradients([(tape.gradient(loss, w), w)])


def test_an_added_optimiser_starts_each_problem_afresh(lesson):
    definitions = """
keras_adam = tf.keras.optimizers.Adam(adam_rate)
own_velocity = tf.Variable(tf.zeros_like(w))

def own_step():
    w.assign_add(own_velocity.assign(gamma * own_velocity - momentum_rate * gradient(x, y)))

optimisers = {"own": own_step, "Keras": lambda: keras_adam.apply_gradients([(gradient(x, y), w)]),
"""
    run = lesson("Optimisers", QUIET + "--steps 5", ("optimisers = {\n", definitions))
    valley = run.json["badly_conditioned"]
    assert valley["own"] == pytest.approx(valley["momentum"])
    assert valley["Keras"] == pytest.approx(valley["Adam"], abs=1e-4)  # Keras uses float32


def test_sgd_sees_one_batch_a_step(lesson):
    actual = lesson("Optimisers", QUIET + "--steps 5").json["well_conditioned"]["SGD"]
    x, y = pml.line_data(100, -1.7, 1.7)
    w = np.array([-1.0, 3.0])
    for rows in np.random.default_rng(0).permutation(100).reshape(10, 10)[:5]:
        residual = y[rows] - w[0] * x[rows] - w[1]
        w += 0.05 * 2 * np.array([np.mean(residual * x[rows]), residual.mean()])
    assert_allclose([actual["m"], actual["c"]], w)
