import numpy as np
import pytest

from pmlfit.nonlinear.residual_tests import find_periodogram_peaks, measure_structure


@pytest.mark.parametrize("row_count", [20, 200, 2000])
def test_p_value_is_calibrated_on_noise(row_count):
    samples = np.random.default_rng(0).normal(size=(2000, row_count))
    p_values = np.array([measure_structure(sample).p_value for sample in samples])
    assert 0.01 < np.mean(p_values < 0.05) < 0.1


@pytest.mark.parametrize(
    "rows", [slice(0, 1), slice(999, 1000), slice(400, 410), slice(700, 1000), slice(0, 1000, 2)]
)
def test_feature_with_a_chi2_of_150_is_detected(rows):
    residuals = np.random.default_rng(0).normal(size=1000)
    residuals[rows] += np.sqrt(150 / len(residuals[rows]))
    assert measure_structure(residuals).p_value < 1e-4


def test_periodogram_of_uneven_data():
    x = np.sort(np.random.default_rng(0).uniform(0, 50, 200))
    omega, _ = find_periodogram_peaks(x, 2 * np.sin(7 * x) + np.cos(3 * x) + x)
    assert omega[:2] == pytest.approx([7, 3], abs=0.02)
