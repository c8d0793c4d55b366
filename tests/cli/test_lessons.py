"""`pmlfit lessons`."""

import re
from itertools import chain
from pathlib import Path

import nbformat

from tests.support import ROOT, run_python


def test_an_edited_lesson_is_never_overwritten(command):
    command("lessons", "mine")
    Path("mine/Example_Fisher.py").write_text("edited")
    Path("mine/Example_Ising.py").unlink()
    command("lessons", "mine")
    assert Path("mine/Example_Fisher.py").read_text() == "edited"
    copied = {path.name for path in Path("mine").glob("Example_*.py")}
    assert copied == {path.name for path in ROOT.glob("Example_*.py")}


def test_the_copies_of_the_helper_scripts_are_the_ones_used(command):
    command("lessons", "mine")
    for name in ("Fisher", "PracticalMachineLearning"):
        with open(f"mine/{name}.py", "a", encoding="utf-8") as file:
            file.write(f"print('my {name}')\n")
    run = run_python("mine/Example_Fisher.py", "--no_plots")
    assert run.status == 0 and "my PracticalMachineLearning\nmy Fisher\n" in run.out


def test_each_exercise_is_in_one_notebook(command):
    command("lessons", ".", "--notebooks")
    labels = {
        path.stem: re.findall(r"\*\*(\w+)\.", nbformat.read(path, as_version=4).cells[-1].source)
        for path in Path().glob("*.ipynb")
    }
    answers = (ROOT / "docs" / "answers.md").read_text(encoding="utf-8")
    assert sorted(chain(*labels.values())) == sorted(re.findall(r"^### (\w+)\.", answers, re.M))
    assert all(labels.values()) and labels["Example_Fisher"] == ["B9"]
