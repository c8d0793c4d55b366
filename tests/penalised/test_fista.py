"""The TensorFlow route, against the exact route and the duality gap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import pmlfit
from pmlfit.descent import proximal
from tests.penalised.problems import (
    compute_max_gap,
    compute_objective,
    make_ising_problem,
    make_problem,
)
from tests.support import run_python


@pytest.mark.parametrize("shape", [(40, 8), (20, 50), (30, 1500)])
@pytest.mark.parametrize("scale_range", [1, 1e3])
def test_ridge_descent_is_within_its_gap_of_the_closed_form(shape, scale_range):
    X, y = make_problem(*shape)
    X *= np.geomspace(1 / scale_range, scale_range, shape[1])
    lams = [1e-2, 1e3, 1]
    descents = pmlfit.ridge_path(X, y, lams, method="descent")
    for fit, exact in zip(descents, pmlfit.ridge_path(X, y, lams), strict=True):
        excess = 1 - compute_objective(exact, X, y) / compute_objective(fit, X, y)
        assert -1e-9 <= excess <= fit.gap + 1e-9 <= 1.001e-6


@pytest.mark.parametrize("problem", ["ising", "diabetes"])
def test_descent_certifies_the_lesson_paths(problem):
    if problem == "ising":
        (X, y), lams = make_ising_problem(), [0.01, 0.1, 1, 10, 100, 1e3, 1e4, 1e5]
    else:
        (X, y), lams = load_diabetes(return_X_y=True), np.geomspace(1200, 0.5, 200)
    fits = pmlfit.lasso_path(X, y, lams, method="descent")
    assert {fit.status for fit in fits} == {"converged"}
    assert all(fit.iterations > 0 for fit in fits if fit.coef.any())
    assert compute_max_gap(X, y, fits) <= 1e-6
    for fit, exact in zip(fits, pmlfit.lasso_path(X, y, lams), strict=True):
        assert_allclose(fit.coef, exact.coef, atol=1e-3 * np.abs(exact.coef).max())


def test_stalled_descent_reports_finished_exactly():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 1)) + 1e-4 * rng.normal(size=(50, 4))
    y = 1e4 * (X[:, 0] - X[:, 1]) + rng.normal(size=50)
    for solver in (pmlfit.lasso, pmlfit.ridge):
        fit = solver(X, y, 1e-9, method="descent")
        assert fit.status == "finished exactly" and fit.iterations > 0
        assert "exact" in str(fit)
        assert_allclose(fit.coef, solver(X, y, 1e-9).coef, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "exact"),
        ({"device": "cpu"}, "converged"),
        ({"method": "exact", "device": "cpu"}, "exact"),
    ],
)
def test_device_selects_the_descent(options, status):
    fit = pmlfit.lasso([-1, 0, 1], [-2, 0, 2], 1, **options)
    assert (fit.status, fit.coef[0]) == (status, pytest.approx(1.5))


def test_small_problems_share_one_compiled_shape(monkeypatch):
    kernel, shapes = proximal.take_fista_steps, set()

    def record_call(X, *arguments):
        shapes.add(tuple(X.shape))
        return kernel(X, *arguments)

    monkeypatch.setattr(proximal, "take_fista_steps", record_call)
    X, y = load_diabetes(return_X_y=True)
    pmlfit.lasso(X, y, 1, method="descent")
    assert pmlfit.lasso_path(X[:55, :7], y[:55], [9, 0.1], method="descent")[0].iterations > 0
    assert len(shapes) == 1


def test_new_shape_is_not_retraced():  # TensorFlow would print a warning
    rng = np.random.default_rng(0)
    pmlfit.ridge(rng.normal(size=(5, 3)), rng.normal(size=5), 1, method="descent")
    trace_count = proximal.take_fista_steps.experimental_get_tracing_count()
    pmlfit.ridge(rng.normal(size=(5, 1900)), rng.normal(size=5), 1, method="descent")
    assert proximal.take_fista_steps.experimental_get_tracing_count() == trace_count


def test_lanczos_learning_rate_is_stable():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1010, 1100)), rng.normal(size=1010)
    fit = pmlfit.ridge(X, y, 500, intercept=False, method="descent", tol=1e-12)
    assert fit.status == "converged"
    assert_allclose(fit.coef, np.linalg.solve(X.T @ X + 500 * np.eye(1100), X.T @ y), atol=1e-6)


DEVICE_PLACEMENT_SCRIPT = """
import sys, numpy, pmlfit
x, y = [0, 1, 2, 3, 4], [1, 3, 4, 8, 9]
pmlfit.lasso(x, y, 1), pmlfit.elastic_net(x, y, 1, 1), pmlfit.cross_validate(x, y)
X = numpy.random.default_rng(0).normal(size=(200, 60))
pmlfit.lasso(X, X[:, 0], 10)  # by FISTA
print(sorted({"tensorflow", "matplotlib", "scipy"} & set(sys.modules)))

from pmlfit.backend import tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from pmlfit.descent import proximal
kernel, devices = proximal.take_fista_steps, set()
def record_call(*arguments):
    result = kernel(*arguments)
    devices.add(result.device[-5:])
    return result
proximal.take_fista_steps = record_call
pmlfit.lasso(x, y, 1, device="cpu:1")
print(devices)
"""


@pytest.mark.slow
def test_only_the_descent_imports_tensorflow_and_it_uses_the_device():
    assert run_python("-c", DEVICE_PLACEMENT_SCRIPT).out == "[]\n{'CPU:1'}\n"


def test_stalled_ridge_descent_with_duplicate_columns_equals_the_closed_form():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 1)) + 1e-4 * rng.normal(size=(50, 4))
    y = 1e4 * (X[:, 0] - X[:, 1]) + rng.normal(size=50)
    X = np.column_stack([X, X[:, 0]])
    fit = pmlfit.ridge(X, y, 1e-9, method="descent")
    assert fit.status == "finished exactly"
    assert_allclose(fit.coef, pmlfit.ridge(X, y, 1e-9).coef, rtol=1e-4)
