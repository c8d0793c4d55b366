"""The first lesson's training loop, and the wait from an edit to its figures."""

import io
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import BenchmarkResult, compare_with_peers, measure_interleaved
from pmlfit import course
from pmlfit._typing import Array

LESSON = Path(__file__).parent.parent / "Example_LinearRegression.py"
START = np.array([0.5, 0.06])


def descend_with_numpy(lesson: dict[str, Any], epochs: int) -> Array:
    """Return the path of the lesson's descent, from gradients derived by hand."""
    x, y, rate = lesson["x"], lesson["y"], lesson["learning_rate"]
    m, c = START
    path = np.empty((epochs + 1, 2))
    for epoch in range(epochs + 1):
        path[epoch] = m, c
        residuals = y - (m * x + c)
        m += 2 * rate * (residuals @ x)
        c += 2 * rate * residuals.sum()
    return path


def descend_with_tensorflow(lesson: dict[str, Any], epochs: int) -> Array:
    """Return the path from the lesson's step, recorded as a plain script would."""
    train_step = reset_training(lesson)
    path = [START]
    for _ in range(epochs):
        train_step()
        path.append(np.array([parameter.numpy() for parameter in lesson["parameters"]]))
    return np.array(path)


def descend_with_history(lesson: dict[str, Any], epochs: int, is_compiled: bool) -> Array:
    """Return the path from the lesson's own loop."""
    train_step = reset_training(lesson)
    history = course.History(lesson["parameters"], lesson["loss"], epochs)
    for _ in range(epochs):
        train_step()
        history.record()
        if is_compiled:
            history.finish_compiled(train_step)
            break
    return history.path


def reset_training(lesson: dict[str, Any]) -> Any:
    """Reset the parameters, and return an untraced step, as every run of the lesson has."""
    from pmlfit.backend import tf

    for parameter, value in zip(lesson["parameters"], START, strict=True):
        parameter.assign(value)
    return tf.function(lesson["train_step"].python_function)


def load_lesson(point_count: int) -> dict[str, Any]:
    """Run the lesson with `point_count` points, and return its variables."""
    flags = f"--no_plots --Ngen {point_count} --learning_rate {0.5 / point_count}"
    sys.argv = [str(LESSON), *flags.split()]
    with redirect_stdout(io.StringIO()):
        return runpy.run_path(str(LESSON), run_name="__main__")


PEERS = {"NumPy loop": descend_with_numpy, "plain tf.function loop": descend_with_tensorflow}


def time_descent(
    point_count: int, epochs: int, peer: str, is_compiled: bool = True
) -> BenchmarkResult:
    """Race the lesson's loop, with its tracing and compiling, against one of `PEERS`."""
    lesson = load_lesson(point_count)

    def check_path(path: Array) -> None:
        np.testing.assert_allclose(path, descend_with_numpy(lesson, epochs))

    ours = partial(descend_with_history, lesson, epochs, is_compiled)
    peers = {peer: partial(PEERS[peer], lesson, epochs)}
    return compare_with_peers(ours, peers, check_path, 2 * lesson["x"].nbytes)


def time_watch() -> BenchmarkResult:
    """Time `pmlfit watch` from saving the lesson until its three figures are saved."""
    with tempfile.TemporaryDirectory() as directory:
        script = Path(shutil.copy(LESSON, directory))
        flags = ["--output_dir", str(Path(directory, "figures"))]
        command = [sys.executable, "-m", "pmlfit", "watch", str(script), *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch:

            def wait_for_figures() -> None:
                assert watch.stdout is not None
                assert any(line.startswith(b"Saved in") for line in watch.stdout)

            def edit_lesson() -> None:
                script.write_bytes(script.read_bytes() + b"# edited\n")
                wait_for_figures()

            def run_cold() -> None:
                cold_command = [sys.executable, str(LESSON), *flags]
                subprocess.run(cold_command, capture_output=True, check=True)

            try:
                wait_for_figures()
                times = measure_interleaved({"ours": edit_lesson, "cold": run_cold}, rounds=5)
            finally:
                watch.terminate()
    return BenchmarkResult(times["ours"], None, "a cold run", times["cold"], "")


JOBS = {
    "`pmlfit watch`, from saving the first lesson to its figures": time_watch,
    "Line descent, 5,000 recorded epochs": partial(
        time_descent, 100, 5000, "plain tf.function loop", is_compiled=False
    ),
    "Line descent, `compiled`, 100,000 epochs": partial(time_descent, 100, 100_000, "NumPy loop"),
    "Line descent, `compiled`, 1,000,000 points, 1,000 epochs": partial(
        time_descent, 1_000_000, 1000, "NumPy loop"
    ),
}
