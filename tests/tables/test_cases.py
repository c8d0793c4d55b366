"""The files in tests/inputs, each with its flags and the expected results in cases.json."""

import json
import re
from functools import reduce
from operator import getitem

import pytest
from numpy.testing import assert_allclose

from tests.support import INPUTS

AS_SAVED_CASES = json.loads((INPUTS / "as-saved" / "cases.json").read_text(encoding="utf-8"))
TABLE_CASES = json.loads((INPUTS / "tables" / "cases.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "arguments",
    [
        "clean.csv",
        "title-units-semicolons.txt",
        "header-in-comment-latin1.dat",
        "trailing-comma.csv",
        "quoted-decimal-commas.csv",
        "timestamps.csv",
        "aligned-no-header.txt --x 1 --y 2 --sigma 3",
    ],
)
def test_same_data_in_different_dialects(command, arguments):
    name, *flags = arguments.split()
    fit = command("fit", INPUTS / name, "--json", *flags).json
    actual = [*fit["coef"], *fit["coef_err"], fit["chi2"], fit["n"]]
    assert_allclose(actual, [1.868421, 0.584898, 1.026316, 4], atol=1e-6)


@pytest.mark.parametrize("name", AS_SAVED_CASES)
def test_as_saved_case(command, name):
    case = AS_SAVED_CASES[name]
    run = command("fit", INPUTS / "as-saved" / name, "--json", *case["flags"])
    if case["must"] == "ask" and run.status == 2:
        assert re.search(r"(?i)line \d.*--[a-z]", run.err)
    else:
        assert run.err == ""
        assert_allclose([*run.json["coef"], run.json["n"]], [case["slope"], case["n"]], rtol=1e-6)


@pytest.mark.parametrize("name", TABLE_CASES)
def test_table_case(command, name):
    case = TABLE_CASES[name]
    arguments = ["fit", INPUTS / "tables" / name, "--json", *case["flags"]]
    run = command(*arguments)
    if case["must"] == "ask" and run.status == 2:
        if "resolve" not in case:
            assert re.search(r"--[a-z]|radians|also a heading", run.err)
            return
        assert case["resolve"][0] in run.err
        run = command(*arguments, *case["resolve"])
    assert run.status == 0, run.err
    for path, expected in case["expected"].items():
        assert_allclose(reduce(getitem, path.split("."), run.json), expected, rtol=1e-5)
    assert not any(word in json.dumps(run.json) for word in case.get("not_names", []))
