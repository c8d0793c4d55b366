"""Saved models. The files in tests/models were written by past releases: never regenerate one."""

import io
import json
import math
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from uncertainties import ufloat

import pmlfit
from tests.support import INPUTS, ROOT

MODELS = ROOT / "tests" / "models"
CLEAN = INPUTS / "clean.csv"
IRIS = ROOT / "pmlfit" / "datasets" / "iris.csv"
DIABETES = IRIS.with_name("diabetes.csv")
PENDULUM = ROOT / "docs" / "pendulum.csv"
DISCHARGE = "fit --y U --sigma-value 0.03 --model U0*exp(-t/tau)"


def write_edited_model(name, **changes):
    document = json.loads((MODELS / f"{name}.json").read_text())
    Path("model.json").write_text(json.dumps(document | changes))
    return document


@pytest.mark.parametrize(
    ("name", "data", "arguments"),
    [
        ("line", INPUTS / "timestamps.csv", "fit"),
        ("polynomial", CLEAN, "fit --degree 2"),
        ("york", CLEAN, "fit --sigma sigma --sigma-x sigma"),
        ("undetermined", INPUTS / "mixed-units.csv", "fit --x a --y y --degree 6"),
        ("ridge", DIABETES, "fit --y 11 --ridge 5"),
        ("lasso", DIABETES, "fit --y 11 --lasso 500 --standardise"),
        ("fisher", IRIS, "fisher --label 5 --classes versicolor virginica"),
        ("units-3", PENDULUM, "fit --x sqrt(L) --y T --sigma dT"),
        ("bounds-3", INPUTS / "fits" / "bounds.csv", DISCHARGE + " --bounds U0=0:4.9"),
        ("constraint-3", INPUTS / "fits" / "bounds.csv", DISCHARGE + " --fix U0=5.05+-0.02"),
        ("cut-3", IRIS, "fisher --label 5 --classes versicolor virginica --x 1 'log(`column 3`)'"),
    ],
)
def test_stored_models_predict_like_new_ones(command, name, data, arguments):
    subcommand, *flags = shlex.split(arguments)
    assert command(subcommand, data, *flags, "--save", "model.json").status == 0
    stored, new = (
        pd.read_csv(io.StringIO(command("predict", path, data).out))
        for path in (MODELS / f"{name}.json", "model.json")
    )
    pd.testing.assert_frame_equal(stored, new, rtol=1e-5)


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.json")), ids=lambda path: path.stem)
def test_every_key_survives_loading_and_saving(path):
    pmlfit.save(pmlfit.load(path), "model.json")
    stored, saved = (json.loads(each.read_text()) for each in (path, Path("model.json")))
    assert saved["version"] == 3
    assert {key: saved[key] for key in stored} == stored | {"version": 3}


def test_version_3_keeps_units_bounds_and_constraints():
    assert pmlfit.load(MODELS / "units-3.json").units == {"L": "m"}
    bounded = pmlfit.load(MODELS / "bounds-3.json")
    assert "upper bound" in str(bounded) and bounded.compute_intervals()["U0"][1] == 4.9
    constrained = pmlfit.load(MODELS / "constraint-3.json")
    assert "(constrained)" in str(constrained) and constrained.ndf == constrained.n - 1


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": 0.3},
        {"sigma": 3},
        {"sigma": 0.3, "bounds": {"tau": (0, 2)}},
        {"sigma": 0.3, "fixed": {"A": ufloat(5, 0.1)}},
        {"fixed": {"A": 5}},
    ],
)
def test_a_loaded_fit_has_the_same_report(options):
    fit = pmlfit.curve_fit("A*exp(-x/tau)", [0, 1, 2, 3], [5.1, 3.3, 2.1, 1.6], **options)
    pmlfit.save(fit, "model.json")
    loaded = pmlfit.load("model.json")
    assert loaded.compute_intervals() == fit.compute_intervals()
    assert str(loaded) == str(fit)
    with pytest.raises(pmlfit.InputError):
        loaded.compute_intervals(0.95)


def test_a_loaded_york_fit_has_the_same_intervals():
    fit = pmlfit.least_squares([0, 1, 2, 3], [1, 3, 4, 8], 0.5, sigma_x=0.6)
    pmlfit.save(fit, "model.json")
    loaded = pmlfit.load("model.json")
    assert loaded.compute_intervals() == fit.compute_intervals()
    assert str(loaded) == str(fit)


def test_open_and_unknown_interval_ends():
    write_edited_model("bounds-3", intervals={"U0": ["-inf", 4.9], "tau": [None, "inf"]})
    pmlfit.save(pmlfit.load("model.json"), "model.json")
    intervals = pmlfit.load("model.json").compute_intervals()
    assert_allclose(list(intervals.values()), [[-math.inf, 4.9], [math.nan, math.inf]])


def test_a_descent_keeps_its_iterations_and_gap():
    fit = pmlfit.lasso([0, 1, 2], [1, 3, 4], 0.5, method="descent")
    pmlfit.save(fit, "model.json")
    loaded = pmlfit.load("model.json")
    assert (loaded.iterations, loaded.gap) == (fit.iterations, fit.gap) != (None, None)
    assert loaded.coef[0] == pytest.approx(1.25)


def test_plus_minus_in_version_2_is_a_subtraction(command):
    document = write_edited_model("formula-2")
    curve = document["curve"] | {"formula": "a*k*t^b + c*(3+-1)"}
    write_edited_model("formula-2", curve=curve, columns=["u*(5+-2)"])
    Path("new.csv").write_text("u\n1\n2\n")
    a, k, b, c = document["coef"]
    output = pd.read_csv(io.StringIO(command("predict", "model.json", "new.csv").out))
    assert_allclose(output["prediction"], a * k * np.array([3, 6]) ** b + 2 * c)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("line", {"version": 4}, "Upgrade"),
        ("line", {"coef": [1, 2]}, "damaged"),
        ("line", {"format": "x"}, "not a pmlfit"),
        ("line", {"kind": "tree"}, "damaged"),
        ("bounds-3", {"at_bounds": ["V"]}, "damaged"),
        ("bounds-3", {"intervals": {"U0": [1, 2]}}, "damaged"),
        ("bounds-3", {"units": ["m"]}, "damaged"),
    ],
)
def test_invalid_files(command, name, changes, message):
    write_edited_model(name, **changes)
    run = command("predict", "model.json", CLEAN)
    assert run.status == 2 and message in run.err


def test_a_failed_save_keeps_the_previous_file(monkeypatch):
    def write_to_full_disk(path, text):
        path.write_bytes(b"{")
        raise OSError(28, "No space left on device")

    Path("model.json").write_text("previous")
    monkeypatch.setattr(Path, "write_text", write_to_full_disk)
    with pytest.raises(pmlfit.InputError, match="No space"):
        pmlfit.save(pmlfit.least_squares([1, 2], [1, 2]), "model.json")
    assert [path.read_text() for path in Path().iterdir()] == ["previous"]
