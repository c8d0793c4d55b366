"""The data of PracticalMachineLearning.py, and the history's and lesson's output."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import lars_path

import pmlfit
import PracticalMachineLearning as pml
from pmlfit import InputError, course
from pmlfit.backend import tf
from pmlfit.course import history


@pytest.mark.parametrize(("count", "correlation"), [(2, 0.8), (2, -1), (3, -0.5), (4, 0.3), (3, 1)])
def test_gaussian_class_has_the_requested_moments(count, correlation):
    widths = np.arange(1, count + 1)
    events = pml.gaussian_class("A", 50_000, -widths, widths, correlation, np.random.default_rng(0))
    assert_allclose([-events.mean(axis=0), events.std(axis=0)], [widths, widths], rtol=0.02)
    assert_allclose(np.corrcoef(events.T), np.where(np.eye(count), 1, correlation), atol=0.02)


@pytest.mark.parametrize(
    ("width", "correlation", "message"),
    [((1, 1), 0, "width_A has 2"), ((1, 0, 1), 0, "above 0"), ((1, 1, 1), -0.6, "at least -0.5")],
)
def test_gaussian_class_names_a_bad_setting(width, correlation, message):
    with pytest.raises(InputError, match=message):
        pml.gaussian_class("A", 10, (0, 0, 0), width, correlation, np.random.default_rng(0))


def test_entry_order_is_exact_when_the_grid_starts_below_the_first_knots():
    X, y, _ = pml.dataset("diabetes")
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    alphas, columns, _ = lars_path(X, y)
    lams = np.geomspace(1200, 0.5, 200)
    path = np.array([fit.coef for fit in pmlfit.lasso_path(X, y, lams, method="exact")])
    order, knots = pml.entry_order(X, lams, path)
    assert order.tolist() == columns
    assert_allclose(knots, len(y) * alphas[:-1], rtol=1e-6)


def test_ring_class_has_the_requested_radius():
    events = pml.ring_class(50_000, 2, 0.3, np.random.default_rng(0))
    distances = np.hypot(*events.T)
    assert_allclose(
        [distances.mean(), distances.std(), *events.mean(axis=0)], [2, 0.3, 0, 0], atol=0.02
    )


def test_checked_classes_matches_columns_by_name():
    frame = pd.DataFrame({"mass": [1, 2, 4], "pt": [3, 5, 9]})
    A, B, features = pml.checked_classes(frame, frame[["pt", "mass"]], ("x", "y"))
    assert features == ("mass", "pt") and A.dtype == float and np.array_equal(A, B)
    assert pml.checked_classes(np.eye(4), np.eye(4), ("x", "y"))[2] == ("x1", "x2", "x3", "x4")


@pytest.mark.parametrize(
    ("B", "message"),
    [([[1, 2, 3], [4, 5, 6]], "shape"), ([[1, np.nan], [2, 3]], "nan"), ([[1, 7], [2, 7]], "y is")],
)
def test_checked_classes_names_the_fault(B, message):
    with pytest.raises(InputError, match=message):
        pml.checked_classes([[1, 5], [3, 5]], B)


def test_true_direction_exists_only_for_generated_events():
    settings = {"n_A": 9, "mean_A": (1, 0.7), "width_A": (0.6, 0.5), "correlation": 0, "seed": 3}
    settings |= {"n_B": 9, "mean_B": (-1, -1), "width_B": (0.5, 0.4)}
    random = np.random.default_rng(3)
    A = pml.gaussian_class("A", 9, (1, 0.7), (0.6, 0.5), 0, random)
    B = pml.gaussian_class("B", 9, (-1, -1), (0.5, 0.4), 0, random)
    lesson = SimpleNamespace(settings=settings)
    assert_allclose(pml.true_direction(lesson, A, B), [2 / 0.61, 1.7 / 0.41])
    assert pml.true_direction(lesson, A, B + 1) is None
    assert pml.true_direction(SimpleNamespace(settings={}), A, B) is None


def test_history_records_keras_variables():
    layer = tf.keras.layers.Dense(1, dtype="float64")
    layer.build((None, 2))
    run = course.History(layer.weights, lambda: tf.reduce_sum(layer(np.eye(2)) ** 2), 1)
    layer.bias.assign([3.0])
    run.record()
    assert run.names == ["kernel[0]", "kernel[1]", "bias"] and run.path[:, 2].tolist() == [0, 3]


@pytest.mark.parametrize(("flags", "is_named"), [("1000", True), ("20", False)])
def test_the_progress_bar_names_compiled_for_long_runs(lesson, monkeypatch, flags, is_named):
    bars = []

    def create_bar(items, label, total):
        bars.append(SimpleNamespace(label=label, counts=[], close=lambda: None))
        bars[-1].update = bars[-1].counts.append
        return bars[-1]

    monkeypatch.setattr(history, "PROGRESS_DELAY_SECONDS", -1)
    monkeypatch.setattr(history, "show_progress", create_bar)
    lesson("LinearRegression", f"--no_plots --training_epochs {flags}")
    (bar,) = bars
    assert ("compiled = True" in bar.label) == is_named and sum(bar.counts) == int(flags) - 1


def test_a_wide_table_is_abbreviated(lesson):
    table = "lesson.table('wide', list(map(str, range(100))), {'row': range(100)})\n"
    run = lesson("LinearRegression", "--no_plots", ("# %% Data\n", table))
    assert "5   and 94 more\n  row   0   1   2   3   4   5\n" in run.out
