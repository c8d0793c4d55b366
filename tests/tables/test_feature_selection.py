"""The default features of `pmlfit fit` and `pmlfit fisher`."""

import numpy as np
import polars as pl
import pytest

ROW_COUNT = 200
ERRORS = np.linspace(0.5, 2, ROW_COUNT)


def write_noise(name, values):
    """Write noise sorted by class, so that any monotonic column would separate the classes."""
    x, T = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    kind = np.repeat([1, 0], ROW_COUNT // 2)
    pl.DataFrame({name: values, "x": x, "T": T, "kind": kind}).write_csv("data.csv")


@pytest.mark.parametrize(
    "name",
    [
        *["", "Unnamed: 0", "index", "eventID", "#"],
        *["T_err", "sigma", "ex", "sx", "e_x", "sx (mm)", "sdx", "T_sd", "std T", "T SEM"],
    ],
)
def test_ids_and_errors_are_not_features(command, name):
    write_noise(name, 3 * np.arange(ROW_COUNT) + 1)
    result = command("fisher", "data.csv", "--label", "kind", "--json").json
    assert result["names"] == ["x", "T"] and result["auc"] < 0.65
    assert command("fit", "data.csv", "--y", "kind", "--json").json["names"] == ["x", "T"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lfd", np.arange(ROW_COUNT) + 1001),
        ("event", 7 * np.arange(ROW_COUNT)),
        ("when", np.datetime64("2024-01-01") + np.arange(ROW_COUNT)),
        *[(name, ERRORS) for name in ("weight", "dT", "eT", "sT", "ux", "Ex", "xe", "Terr", "ΔT")],
    ],
)
def test_ambiguous_columns_are_rejected(command, name, values):
    write_noise(name, values)
    for subcommand, flag in [("fisher", "--label"), ("fit", "--y")]:
        run = command(subcommand, "data.csv", flag, "kind")
        assert run.status == 2 and f"'{name}'" in run.err and "--x 2 3" in run.err


@pytest.mark.parametrize("name", ["ey", "sex", "size", "weight (kg)"])
def test_similar_names_are_features(command, name):
    write_noise(name, ERRORS)
    assert command("fit", "data.csv", "--y", "kind", "--json").json["names"] == [name, "x", "T"]
