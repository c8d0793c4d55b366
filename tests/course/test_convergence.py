"""The verdict and the minimum, on losses whose minima are known by construction or from peers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import root
from scipy.special import expit
from sklearn.linear_model import Lasso

import PracticalMachineLearning as pml
from pmlfit import course
from pmlfit.backend import tf

x, y = pml.line_data()
BEST_LINE = np.polyfit(x, y, 1)


def make_history(loss_of, *points):
    """Return the History of a run that visits `points`, for the loss ``loss_of(w)``."""
    w = tf.Variable(np.array(points[0], float))
    history = course.History([w], lambda: loss_of(w), len(points) - 1)
    for point in points[1:]:
        w.assign(np.array(point, float))
        history.record()
    return history


def get_status(loss_of, *points):
    return course.judge(make_history(loss_of, *points)).status


def compute_chi2(w):
    return tf.reduce_sum((y - w[0] * x - w[1]) ** 2)


@pytest.mark.parametrize("start", [BEST_LINE, (0, 0), (1e8, -1e8), (1e140, 1e140)])
def test_the_verdict_and_the_minimum_ignore_the_start(start):
    assert get_status(compute_chi2, start, BEST_LINE * (1 + 1e-7)) == "converged"
    assert get_status(compute_chi2, start, BEST_LINE * (1 + 1e-5)) == "stopped"
    assert_allclose(course.find_minimum(make_history(compute_chi2, start)).point, BEST_LINE)


@pytest.mark.parametrize("units", [(1e-19, 1e-19), (1e12, 1e-9), (1e-9, 1e12)])
def test_the_verdict_ignores_the_parameters_units(units):
    def compute_loss(w):
        return compute_chi2(w / units)

    assert get_status(compute_loss, BEST_LINE * units * (1 + 1e-7)) == "converged"
    assert get_status(compute_loss, BEST_LINE * units * [1, 1.001]) == "stopped"
    assert get_status(compute_loss, BEST_LINE * units * [1.001, 1]) == "stopped"


@pytest.mark.parametrize("offset", [1e4, 1e6])
def test_the_floor_of_a_narrow_valley_is_not_a_minimum(offset):
    def compute_loss(w):
        return tf.reduce_sum((y - w[0] * (x + offset) - w[1]) ** 2)

    on_floor = y @ (x + offset) / np.sum((x + offset) ** 2), 0
    assert get_status(compute_loss, on_floor) == "stopped"
    minimum = course.find_minimum(make_history(compute_loss, on_floor))
    assert_allclose(minimum.point, BEST_LINE - [0, offset * BEST_LINE[0]], rtol=1e-5)


@pytest.mark.parametrize(
    ("loss_of", "point", "status"),
    [
        (lambda w: tf.reduce_sum(w**2), (1e-20, 1e-20), "converged"),
        (lambda w: (w[0] - 1) ** 2 + w[1] ** 2, (1, 1e-12), "converged"),
        (lambda w: (w[0] + w[1] - 1) ** 2, (3, -2), "converged"),
        (lambda w: w[0] ** 2 - w[1] ** 2, (0, 0), "stopped"),
        (lambda w: -tf.reduce_sum(w**2), (0, 0), "stopped"),
        (lambda w: (w[0] - 1) ** 2 + 1e-3 * w[1], (1, 0), "stopped"),
        (lambda w: tf.reduce_sum(tf.nn.relu(w) - 1) ** 2, (-1, -1), "stopped"),
        (lambda w: (w[0] - 1) ** 2 + 3 * tf.abs(w[0] - 2) + w[1] ** 2, (2, 0), "converged"),
        (lambda w: (w[0] - 1) ** 2 + tf.abs(w[0] - 2) + w[1] ** 2, (2, 0), "stopped"),
    ],
    ids=["origin", "zero", "flat", "saddle", "maximum", "slope", "plateau", "kink", "weak kink"],
)
def test_degenerate_points(loss_of, point, status):
    assert get_status(loss_of, point) == status


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9, 0.99, -0.95])
def test_a_scale_invariant_loss_converges(correlation):
    W = np.array([[1, correlation], [correlation, 1]])
    difference = np.array([2, 1.7])

    def compute_loss(w):
        variance = tf.reduce_sum(w * tf.linalg.matvec(W, w))
        return -tf.math.log(tf.reduce_sum(w * difference) ** 2 / variance)

    best = np.linalg.solve(W, difference)
    assert {get_status(compute_loss, scale * best) for scale in (0.3, 1, 7)} == {"converged"}
    assert get_status(compute_loss, best * [1, 1.001]) == "stopped"


@pytest.mark.parametrize("column_count", [10, 200])
def test_lasso_is_judged_with_its_kinks(column_count):
    random = np.random.default_rng(0)
    X = random.normal(size=(60, column_count))
    target = X[:, :3] @ [3, -2, 1] + random.normal(size=60)
    best = Lasso(20 / 60, fit_intercept=False, tol=1e-14).fit(X, target).coef_

    def compute_smooth_loss(w):
        return tf.reduce_sum((target - tf.linalg.matvec(X, w)) ** 2)

    def compute_loss(w):
        return compute_smooth_loss(w) + 40 * tf.reduce_sum(tf.abs(w))

    assert get_status(compute_loss, best) == "converged"
    assert get_status(compute_loss, best * 1.001) == "stopped"
    assert get_status(compute_loss, best * (np.arange(column_count) != 2)) == "stopped"
    verdict = course.judge(make_history(compute_smooth_loss, best, best))
    assert verdict.status == "converged" and "40 Σ|w|" in verdict.advice


def test_many_parameters_are_judged_along_their_weakest_direction():
    curvatures = np.append(np.ones(99), 1e-6)

    def compute_loss(w):
        return tf.reduce_sum(curvatures * (w - 1) ** 2)

    assert get_status(compute_loss, np.full(100, 1 + 1e-8)) == "converged"
    assert get_status(compute_loss, np.append(np.full(99, 1 + 1e-8), 1.5)) == "stopped"


def test_a_local_minimum_is_called_local():
    def compute_loss(w):
        return tf.reduce_sum(3 * w**4 - 4 * w**3 - 12 * w**2)  # minima at −1 and 2

    local, other = make_history(compute_loss, [-1]), make_history(compute_loss, [0.5])
    minimum = course.find_minimum(local, other)
    assert (minimum.point[0], minimum.loss) == pytest.approx((2, -32))
    assert str(course.judge(local, minimum=minimum)).startswith("converged. This minimum is local")


def compute_stable_entropy(labels, logits):
    return tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)


def compute_naive_entropy(labels, logits):
    p = tf.sigmoid(logits)
    return -labels * tf.math.log(p) - (1 - labels) * tf.math.log(1 - p)


@pytest.mark.parametrize("entropy", [compute_stable_entropy, compute_naive_entropy])
def test_logistic_regression_has_a_minimum_only_if_the_classes_overlap(entropy):
    def make_run(labels):
        return make_history(
            lambda w: tf.reduce_sum(entropy(labels * 1.0, w[0] * x + w[1])), (0, 0), (1, -0.5)
        )

    X = np.vander(x, 2)
    expected = root(lambda w: X.T @ (expit(X @ w) - (y > 1.5)), [20, -10], tol=1e-12).x
    assert_allclose(course.find_minimum(make_run(y > 1.5)).point, expected, rtol=1e-5)

    separable = make_run(x > 0.5)
    minimum = course.find_minimum(separable)
    verdict = course.judge(separable, 0.1, minimum)
    assert (minimum.found, verdict.status) == (False, "stopped") and "no minimum" in verdict.advice


def test_classes_that_touch_have_no_minimum():
    rounded = np.round(2 * x) / 2
    labels = (y > 1.5) * 1.0

    def compute_loss(w):
        return tf.reduce_sum(compute_stable_entropy(labels, w[0] * rounded + w[1]))

    assert course.find_minimum(make_history(compute_loss, (1, -0.5))).kind == "asymptotic"


def test_a_separating_network_is_told_so_without_a_search():
    X = np.random.default_rng(0).normal(size=(20, 50))
    labels = (X[:, 0] > 0) * 1.0

    def compute_loss(w):
        return tf.reduce_sum(compute_stable_entropy(labels, tf.linalg.matvec(X, w)))

    history = make_history(compute_loss, np.zeros(50), np.eye(50)[0])
    assert "no minimum" in course.judge(history).advice
    assert course.find_minimum(history).kind == "asymptotic"


def test_a_step_that_assigns_nothing_is_named():
    assert "assign_sub" in course.judge(make_history(compute_chi2, (1, 1), (1, 1))).advice
