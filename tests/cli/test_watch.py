import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support import write_edited_lesson


def test_each_save_runs_the_lesson_again_whatever_went_wrong_before():
    script = write_edited_lesson("LinearRegression")
    source = script.read_text(encoding="utf-8")
    command = [sys.executable, "-m", "pmlfit", "watch", script.name, "--json", "--no_plots"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as watch:
        timeout = threading.Timer(120, watch.kill)
        timeout.start()

        def read_output():
            lines = []
            for line in watch.stdout:
                if line.startswith("--- Ran in"):
                    break
                lines.append(line)
            return "".join(lines).strip()

        def save_file(path, text):
            """As many editors do, by replacing the file."""
            Path("draft").write_text(text, encoding="utf-8")
            Path("draft").replace(path)
            return read_output()

        def save_edit(old, new):
            return save_file(script, source.replace(old, new))

        try:
            assert json.loads(read_output())["m"] == pytest.approx(1.49310, abs=1e-5)
            assert "SyntaxError" in save_edit("def loss()", "def loss(")
            mistake = save_edit("return m * x + c", "return m * x + d")
            assert "NameError" in mistake and "runpy" not in mistake
            assert save_edit("Ngen = 100 ", "Ngen = -1 ").startswith("Error: Ngen")
            assert "diverges" in save_edit("Ngen = 100 ", "Ngen = 200 ")

            Path("mine.py").write_text("epochs = 100")
            longer = save_edit(
                "training_epochs = 10 ", "import mine\ntraining_epochs = mine.epochs "
            )
            assert json.loads(longer)["m"] == pytest.approx(1.99272, abs=1e-5)
            assert json.loads(save_file("mine.py", "epochs = 0"))["m"] == 0.5
        finally:
            timeout.cancel()
            watch.kill()


def test_a_missing_file_is_named(command):
    run = command("watch", "Example_Missing.py")
    assert run.status == 2 and "Example_Missing.py" in run.err
