"""The Fisher and neural network lessons."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import roc_auc_score

from pmlfit import FitError
from pmlfit.course.overtraining import describe_training
from tests.support import QUIET, ROOT

COVARIANCE = "W = np.cov(A.T) + np.cov(B.T)"
CLASS_B = 'B = pml.gaussian_class("B", n_B, mean_B, width_B, correlation, random)'


def compute_auc(A, B, alpha):
    return roc_auc_score([1] * len(A) + [0] * len(B), np.vstack([A, B]) @ alpha)


def test_fisher(lesson):
    run = lesson("Fisher", QUIET)
    assert_allclose(run.json["alpha"], [3.279, 4.146], rtol=0.1)
    assert_allclose(run.json["alpha_descent"], run.json["alpha"])
    assert run.json["J"] == pytest.approx(np.dot(run.json["alpha"], run.json["deltaMu"]))
    iris = lesson("Fisher", QUIET + "--iris").json
    ratios = np.divide(iris["alpha_descent"], iris["alpha"][0])
    assert_allclose(ratios, [1, 5.9037, -7.1299, -10.1036], atol=2e-4)


def test_three_correlated_features(lesson):
    flags = "--mean_A 1 2 0 --mean_B 0 0 0 --width_A 1 1 2 --width_B 1 1 2 --correlation 0.8"
    run = lesson("Fisher", f"--no_plots {flags} --n_A 20000 --n_B 20000")
    W = 2 * np.outer([1, 1, 2], [1, 1, 2]) * (0.8 + 0.2 * np.eye(3))
    assert_allclose(run.names["W"], W, rtol=0.03)
    assert f"{np.linalg.solve(W, [1, 2, 0])[2]:.4f}" in run.out.partition("infinite data")[2]
    assert "The ascent: converged" in run.out


def test_a_diagonal_w_is_the_one_that_is_scored(lesson):
    edit = (COVARIANCE, "W = np.diag(A.var(axis=0, ddof=1) + B.var(axis=0, ddof=1))")
    run = lesson("Fisher", QUIET + "--correlation 0.9 --mean_B 0 0.7", edit)
    A, B = run.names["A"], run.names["B"]
    alpha = (A.mean(axis=0) - B.mean(axis=0)) / (A.var(axis=0, ddof=1) + B.var(axis=0, ddof=1))
    assert_allclose(run.json["alpha"], alpha)
    assert run.json["auc"] == pytest.approx(compute_auc(A, B, alpha))
    assert run.json["auc"] < compute_auc(A, B, run.names["fisher"].alpha) - 0.05


def test_a_students_own_events_have_no_truth(lesson):
    np.savetxt("own.csv", np.random.default_rng(0).normal(size=(50, 3)) * [1, 1, 1e-9])
    edit = (CLASS_B, 'A, B = np.split(np.loadtxt("own.csv"), 2)')
    run = lesson("Fisher", "--no_plots", edit)
    assert run.status == 0 and "infinite data" not in run.out
    assert_allclose(run.names["alpha_formula"], run.names["fisher"].alpha)


def test_only_the_network_separates_the_rings(lesson):
    result = lesson("NeuralNetwork", QUIET).json
    best = stats.norm.cdf(1 / (0.4 * np.sqrt(2)))  # from the radii alone
    assert_allclose([result["auc"]["network"], result["auc_keras"]], best, atol=0.01)
    assert_allclose([result["auc"]["fisher"], result["auc"]["logistic"]], 0.5, atol=0.04)


@pytest.mark.slow
def test_all_three_tie_on_gaussians(lesson):
    areas = lesson("NeuralNetwork", QUIET + "--dataset gaussians").json["auc"]
    separation = np.sqrt(np.linalg.solve([[1, 0.5], [0.5, 1]], [1.5, 0]) @ [1.5, 0])
    assert_allclose(list(areas.values()), stats.norm.cdf(separation / np.sqrt(2)), atol=0.012)
    assert np.ptp(list(areas.values())) < 0.005


@pytest.mark.slow
def test_the_networks_worked_answers(lesson):
    answers = (ROOT / "docs" / "answers.md").read_text(encoding="utf-8").partition("### B10.")[2]
    linear = lesson("NeuralNetwork", QUIET, ("tf.tanh(", "tf.identity(")).json
    narrow = [lesson("NeuralNetwork", f"{QUIET}--hidden_units {count}").json for count in (2, 3)]
    for result in (linear, *narrow):
        assert f"{result['auc']['network']:.2f}" in answers
    run = lesson("NeuralNetwork", "--train_fraction 0.005")
    best_epoch = np.argmin(run.names["losses"]["network"], axis=0)[1]
    assert f"network: overtrained. Since epoch {best_epoch}," in run.out
    assert f"epoch {best_epoch}" in answers and Path("output/NeuralNetwork/losses.png").exists()


def test_a_network_that_returns_a_column_is_named(lesson):
    edit = "tf.linalg.matvec(hidden, w2)", "tf.matmul(hidden, w2[:, None])"
    run = lesson("NeuralNetwork", QUIET + "--training_epochs 1", edit)
    assert run.status == 2 and "broadcast to [2400, 2400]" in run.err


def test_unstable_and_non_finite_losses_are_not_called_overtraining():
    assert "a: unstable" in describe_training({"a": [[1, 1], [0.5, 0.5], [3, 3]]})
    assert "no overtraining" in describe_training({"a": [[1, 1], [0.5, 0.6]]})
    with pytest.raises(FitError, match="Lower learning_rate"):
        describe_training({"a": [[1, 1], [np.nan, np.nan]]})
