"""Paths and process helpers that the tests share."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "tests" / "inputs"
# TensorFlow 2.20 logs these two lines at its first compilation, whatever its log level.
XLA_LOG_LINES = re.compile(
    r"WARNING: All log messages before absl.*\n.*Compiled cluster using XLA.*\n"
)
QUIET = "--json --no_plots "  # for a lesson


def make_result(status, out, err):
    result = json.loads(out) if out.startswith("{") else None
    return SimpleNamespace(status=status, out=out, err=err, json=result)


def run_python(*arguments, **options):
    """Run in a fresh process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, encoding="utf-8", **options
    )
    return make_result(done.returncode, done.stdout, XLA_LOG_LINES.sub("", done.stderr))


def write_edited_lesson(name, *edits):
    """A copy of a lesson in the working directory, with each (old text, new text) replaced."""
    source = (ROOT / f"Example_{name}.py").read_text(encoding="utf-8")
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    path = Path(f"Example_{name}.py").resolve()
    path.write_text(source, encoding="utf-8")
    return path
