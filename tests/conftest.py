import os
import runpy
import sys
from pathlib import Path

import hypothesis
import matplotlib
import pytest

from pmlfit._console import run_with_exit_code
from pmlfit.cli.main import main
from tests.support import ROOT, make_result, write_edited_lesson

# Parallel test workers inherit this. With a BLAS thread for each core, they would spin against each
# other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
matplotlib.use("agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def command(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return make_result(status, *capsys.readouterr())

    return run


@pytest.fixture
def lesson(capsys, monkeypatch):
    """Run a lesson in this process, which saves importing TensorFlow each time.

    `name` is a lesson's name, or a script's path. Each edit, (old text, new text), changes a copy.
    """

    def run(name, flags="", *edits):
        path = name if isinstance(name, Path) else ROOT / f"Example_{name}.py"
        if edits:
            path = write_edited_lesson(name, *edits)
        monkeypatch.setattr(sys, "argv", [str(path), *flags.split()])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        names = {}
        try:
            status = run_with_exit_code(
                lambda: names.update(runpy.run_path(str(path), run_name="__main__"))
            )
        except SystemExit as stop:
            status = stop.code
        result = make_result(status, *capsys.readouterr())
        result.names = names
        return result

    return run
