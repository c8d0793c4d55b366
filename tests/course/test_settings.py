"""Settings, flags and exit statuses."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import QUIET, ROOT, run_python, write_edited_lesson


def test_a_new_setting_becomes_a_flag_and_types_can_widen(lesson):
    edit = "seed = 0 ", "extra = np.ones(2)\nseed = 0 "
    flags = QUIET + "--extra 3 4.5 --max_x 1.5 --min_x -1e-1 --start None"
    settings = lesson("LinearRegression", flags, edit).json["settings"]
    expected = {"extra": [3, 4.5], "max_x": 1.5, "min_x": -0.1, "start": None}
    assert {name: settings[name] for name in expected} == expected


def test_a_count_may_be_written_as_a_float(lesson):
    edit = "training_epochs = 10 ", "training_epochs = 1e2 "
    assert lesson("LinearRegression", QUIET, edit).json["m"] == pytest.approx(1.99272, abs=1e-5)


def test_help_has_the_introduction_and_each_settings_comment(lesson):
    run = lesson("LinearRegression", "--help")
    assert run.status == 0
    assert "Adrian Bevan's lecture" in run.out and "how many steps to take" in run.out


@pytest.mark.parametrize(
    ("name", "flags", "named"),
    [
        ("LinearRegression", "--Ngen 1", "Ngen"),
        ("LinearRegression", "--Ngen 2.5", "whole"),
        ("LinearRegression", "--Ngen 1e12", "limit"),
        ("LinearRegression", "--training_epochs 1e9", "limit"),
        ("LinearRegression", "--training_epochs 1e6 --Ngen 1e6", "limit"),
        ("LinearRegression", "--min_x 1", "max_x"),
        ("LinearRegression", "--noise -1", "noise"),
        ("LinearRegression", "--gradient nan", "gradient"),
        ("LinearRegression", "--learning_rate -1", "learning_rate"),
        ("LinearRegression", "--learning_rat 1", "Did you mean --learning_rate"),
        ("LinearRegression", "--start 1", "start"),
        ("LinearRegression", "--start 1 2 3", "start"),
        ("LinearRegression", "--device gpu:9", "GPUs"),
        ("LinearRegression", "--output_dir file/inside", "--output_dir"),
        ("Chi2Scan", "--S 1 2", "sigma_S"),
        ("Optimisers", "--batch_size 101", "batch_size"),
    ],
)
def test_a_bad_setting_gets_one_message(lesson, name, flags, named):
    Path("file").touch()
    run = lesson(name, f"--json {flags}")
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert named in run.err


@pytest.mark.parametrize(
    ("line", "status", "ending"),
    [
        ("pmlfit.ridge([1, 2], [1, 2], -1)", 2, "Raise it.\n"),
        ("1 / 0", 1, "ZeroDivisionError: division by zero\n"),
    ],
)
def test_only_the_students_own_errors_get_a_traceback(line, status, ending):
    run = run_python(write_edited_lesson("Generalisation", ("# %% Data\n", f"{line}\n")))
    assert run.status == status and run.err.endswith(ending)
    assert ("Traceback" in run.err) == (status == 1)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows can't send Ctrl-C to one process")
def test_ctrl_c_gets_one_line():
    command = [sys.executable, ROOT / "Example_Generalisation.py", "--trials", "1e5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert run.communicate()[1] == b"Interrupted.\n"
    assert run.returncode == 130
