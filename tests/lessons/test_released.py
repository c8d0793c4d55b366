"""Students hold copies of the released lessons, which must run against today's package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import PracticalMachineLearning as pml
from tests.support import ROOT

# For each lesson: its number of figures, a path into its JSON, and a value known independently.
EXPECTED = {
    "LinearRegression": (3, "m", 1.49310),
    "Chi2Scan": (2, "mean", 0.69014),
    "Fisher": (3, "alpha", [3.279, 4.146]),
    "Optimisers": (2, "well_conditioned.exact.m", np.polyfit(*pml.line_data(100, -1.7, 1.7), 1)[0]),
    "Generalisation": (2, "settings.n", 20),
    "Regularisation": (4, "order", [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]),
    "Bayesian": (2, "settings.n", 20),
    "Ising": (7, "ols.test_r2", 0.595377),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_lesson_runs(lesson, name):
    figure_count, path, expected = EXPECTED[name]
    run = lesson(ROOT / "tests" / "lessons" / "released" / f"Example_{name}.py", "--json")
    assert (run.status, run.err, len(run.json["figures"])) == (0, "", figure_count)
    value = run.json
    for key in path.split("."):
        value = value[key]
    assert_allclose(value, expected, rtol=0.1 if name == "Fisher" else 1e-5)  # a finite sample
