"""The lessons in a real Jupyter kernel."""

import base64
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

import PracticalMachineLearning as pml
from pmlfit.course.handouts import find_lessons
from tests.support import ROOT

FIRST_LESSON = ROOT / "Example_LinearRegression.py"


@pytest.fixture(scope="module")
def execute(tmp_path_factory):
    """Run cells and return their outputs. One kernel serves every test, and is reset each time."""
    manager = KernelManager()
    manager.start_kernel(cwd=tmp_path_factory.mktemp("kernel"))

    def run(*sources):
        setup = f"%reset -f\nimport sys\nsys.path.insert(0, {str(ROOT)!r})"
        notebook = new_notebook(cells=[new_code_cell(source) for source in (setup, *sources)])
        client = NotebookClient(notebook, km=manager, timeout=120)
        try:
            client.execute()
        finally:
            client.kc.stop_channels()
        return [output for cell in notebook.cells for output in cell.outputs]

    yield run
    manager.shutdown_kernel(now=True)


@pytest.fixture
def notebooks(command):
    assert command("lessons", "mine", "--notebooks").status == 0
    return lambda name: nbformat.read(f"mine/Example_{name}.ipynb", as_version=4)


def get_code(notebook):
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def get_images(outputs):
    return [output.data["image/png"] for output in outputs if "image/png" in output.get("data", {})]


def get_text(outputs):
    return "".join(output.get("text", "") for output in outputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", find_lessons())
def test_each_notebook_runs_and_shows_its_figures(notebooks, execute, name):
    notebook = notebooks(name)
    nbformat.validate(notebook)
    prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    assert "## Settings" in prose and any("$$" in cell for cell in prose)

    outputs = execute(*get_code(notebook))
    saved = re.search(r"Saved in .*", get_text(outputs))[0]
    assert len(get_images(outputs)) == saved.count(".png") >= 2
    assert all(base64.b64decode(image).startswith(b"\x89PNG") for image in get_images(outputs))
    assert "Warning" not in get_text(outputs) and "Error" not in get_text(outputs)


def test_each_cell_may_run_twice(notebooks, execute):
    twice = [source for source in get_code(notebooks("LinearRegression")) for _ in range(2)]
    # Training goes on from where it was, so the second run ends where 20 epochs do.
    x, y = pml.line_data()
    X = np.column_stack([x, np.ones(100)])
    w = np.array([0.5, 0.06])
    for _ in range(20):
        w += 0.01 * X.T @ (y - X @ w)
    assert re.search(rf"descent +{w[0]:.3f} +{w[1]:.3f}", get_text(execute(*twice)))


@pytest.mark.parametrize(
    ("cell", "m"),
    [
        (FIRST_LESSON.read_text(encoding="utf-8"), "1.493"),
        (f'%run "{FIRST_LESSON}" --training_epochs 100', "1.993"),
        (f'%run "{FIRST_LESSON}" --training_epochs 100 --learning_rate 0.0081', "0.887"),
    ],
    ids=["pasted", "run", "diverged"],
)
def test_a_whole_lesson_in_one_cell_leaves_its_variables(execute, cell, m):
    outputs = execute(cell, cell, "print(f'left: {m.numpy():.3f}, {len(x)}')")
    assert f"left: {m}, 100" in get_text(outputs)
    assert len(get_images(outputs)) == 6


def test_an_edited_notebook_is_left_alone(command):
    Path("Example_Ising.ipynb").write_text("mine")
    assert "left as it is" in command("lessons", ".", "--notebooks").out
    assert Path("Example_Ising.ipynb").read_text() == "mine"
