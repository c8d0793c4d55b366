import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pmlfit.results.stats import compute_chi2_p_value, compute_critical_value


@pytest.mark.parametrize("ndf", [1, 2, 3, 10, 101, 9_999, 20_000])
def test_p_values(ndf):
    chi2 = ndf * np.array([0, 0.01, 0.9, 1, 1.1, 1.3]) + [0, 0, 0, 0, 0, 100]
    assert_allclose(
        [compute_chi2_p_value(c, ndf) for c in chi2], stats.chi2.sf(chi2, ndf), rtol=1e-9
    )


@pytest.mark.parametrize("ndf", [None, 1, 2, 3, 4, 11, 200, 1_000, 1_001, 10**7])
@pytest.mark.parametrize("level", [1e-3, 0.5, 0.95, 0.9973, 1 - 1e-6])
def test_critical_values_match_scipy(level, ndf):
    distribution = stats.norm() if ndf is None else stats.t(ndf)
    expected = distribution.isf((1 - level) / 2)
    assert compute_critical_value(level, ndf) == pytest.approx(expected, rel=1e-8)
