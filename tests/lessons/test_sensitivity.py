"""Every figure and JSON value follows the lesson's data, model, loss and prior."""

import hashlib
import importlib
import pkgutil
from pathlib import Path

import pytest

from tests.lessons import sensitivity_cases

CASES = [
    case
    for module in pkgutil.iter_modules(sensitivity_cases.__path__, f"{sensitivity_cases.__name__}.")
    for case in importlib.import_module(module.name).CASES
]
BASELINES = {}


def flatten_json(value, path=""):
    """Return {dotted path: value} for every node of nested dicts."""
    nodes = {path: value}
    if isinstance(value, dict):
        for key, child in value.items():
            nodes |= flatten_json(child, f"{path}.{key}".lstrip("."))
    return nodes


def collect_outputs(lesson, case, edits):
    """Return the JSON values by path, and a hash of each figure by file name."""
    run = lesson(case.lesson, f"--json {case.flags}", *edits)
    assert run.status == 0, run.err
    outputs = flatten_json(run.json)
    for path in map(Path, run.json["figures"]):
        outputs[path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    return outputs


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.lesson}-{case.component}")
def test_outputs_follow_an_edit(lesson, case):
    key = (case.lesson, case.flags)
    if key not in BASELINES:
        BASELINES[key] = collect_outputs(lesson, case, ())
    baseline = BASELINES[key]
    edited = collect_outputs(lesson, case, case.edits)
    assert case.changed
    assert [name for name in case.changed.split() if edited[name] == baseline[name]] == []
    assert [name for name in case.unchanged.split() if edited[name] != baseline[name]] == []
