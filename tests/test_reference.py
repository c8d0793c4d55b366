"""Certified results, on data outside the repository, in the directory PMLFIT_REFERENCE."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pmlfit import curve_fit, least_squares

HAS_REFERENCE = "PMLFIT_REFERENCE" in os.environ
DATA_DIRECTORY = Path(os.environ.get("PMLFIT_REFERENCE", "")).resolve()
NIST_LINEAR = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST_LINEAR += [f"Wampler{number}" for number in range(1, 6)]

pytestmark = pytest.mark.skipif(not HAS_REFERENCE, reason="PMLFIT_REFERENCE is not set")


def load_certified_results(collection):
    path = DATA_DIRECTORY / collection / "certified.json"
    return json.loads(path.read_text()) if HAS_REFERENCE else {}


def count_correct_digits(actual, certified):
    """Return NIST's log relative error, which is absolute where the certified value is 0."""
    certified = np.array(certified, float)
    error = np.abs(actual - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-15))


@pytest.mark.parametrize("name", NIST_LINEAR)
def test_nist_linear(command, name):
    certified = load_certified_results("nist")[name]
    first = 0 if certified["intercept"] else 1
    flags = ["--y", "y", "--degree", certified["degree"] or 1, *["--no-intercept"] * first]
    fit = command("fit", DATA_DIRECTORY / "nist" / f"{name}.csv", *flags, "--json").json
    values = [fit["intercept"], *fit["coef"]][first:]
    errors = [fit["intercept_err"], *fit["coef_err"]][first:]
    assert count_correct_digits(values, certified["coef"]) >= 12
    assert count_correct_digits(errors, certified["stderr"]) >= 10
    assert count_correct_digits(fit["r2"], certified["r2"]) >= 10


@pytest.mark.parametrize("name", load_certified_results("nist-nonlinear"))
def test_nist_nonlinear(name):
    certified = load_certified_results("nist-nonlinear")[name]
    data = pd.read_csv(DATA_DIRECTORY / "nist-nonlinear" / f"{name}.csv")
    y = np.log(data.pop("y")) if name == "Nelson" else data.pop("y")
    for start in certified["starts"]:
        fit = curve_fit(certified["model"], data, y, start=start)
        assert_allclose(fit.coef, [certified["values"][key] for key in fit.names], rtol=1e-8)
        if name != "Lanczos1":  # its residuals are only rounding error
            assert_allclose(fit.errors, [certified["errors"][key] for key in fit.names], rtol=1e-6)
    fit = curve_fit(certified["model"], data, y)
    assert fit.chi2 == pytest.approx(certified["rss"], rel=1e-8, abs=1e-26)


def test_pearson_york():
    x, y, wx, wy = np.loadtxt(DATA_DIRECTORY / "pearson_york.csv", delimiter=",", skiprows=1).T
    fit = least_squares(x, y, wy**-0.5, sigma_x=wx**-0.5)
    actual = [fit.intercept, *fit.coef, *fit.errors, fit.chi2]
    assert_allclose(actual, [5.479910, -0.480533, 0.294971, 0.057985, 11.86635], atol=4e-6)


def test_pulsars(command):
    path = DATA_DIRECTORY / "pulsar_stars.csv"
    result = command("fisher", path, "--label", "target_class", "--json").json
    assert_allclose([result["J"], result["auc_train"]], [5.228427, 0.974388], atol=1e-6)
    assert result["auc"] == pytest.approx(0.974388, abs=2e-3)
    assert result["counts"] == [1639, 16259]
