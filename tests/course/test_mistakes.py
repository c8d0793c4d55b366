"""Beginners' mistakes get a short message with the remedy, and correct code gets none."""

import numpy as np
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook
from numpy.testing import assert_allclose

import PracticalMachineLearning as pml
from pmlfit import FitError, course, descent
from pmlfit.backend import tf
from pmlfit.course.mistakes import explain_error
from tests.course.support import read_lesson, write_copy
from tests.support import QUIET, ROOT, run_python

MODEL = "return m * x + c"
STEP = "        chi2 = loss()\n"
CALL = "    train_step()\n"
RECORD = "    history.record()\n"
BATCH_LOSS = "        chi2 = tf.reduce_sum((y[rows] - model(x[rows])) ** 2)\n"
EAGER = "@tf.function", ""


def add_setup(code):
    return "lesson.use_device", f"{code}\nlesson.use_device"


def add_to_loop(code):
    return RECORD, f"{RECORD}    {code}\n"


def draw_in_step(expression):
    return STEP, f"        rows = {expression}\n{BATCH_LOSS}"


def draw_in_loop(statement):
    return (STEP, BATCH_LOSS), (CALL, f"    {statement}\n{CALL}")


MISTAKES = {
    "decayed rate": ("learning_rate a tf.Variable", add_to_loop("learning_rate *= 0.5")),
    "late change": ("froze", add_to_loop("learning_rate = 0.001 if epoch > 8 else 0.005")),
    "epoch in step": ("epoch has changed", ("* slope", "* slope / (1 + epoch)")),
    "rate in a dict": (
        "rates has changed",
        add_setup("rates = {'m': 0.005}"),
        ("(learning_rate * slope", "(rates['m'] * slope"),
        add_to_loop("rates['m'] /= 2"),
    ),
    "counter in step": (
        "updates learning_rate only once",
        ("    with tf.G", "    global learning_rate\n    learning_rate *= 0.9\n    with tf.G"),
    ),
    "batch in step": ("mini-batch", draw_in_step("np.random.choice(100, 10)")),
    "new generator": ("mini-batch", draw_in_step("np.random.default_rng().choice(100, 10)")),
    "generator": (
        "`rng` only once",
        add_setup("rng = np.random.default_rng(0)"),
        draw_in_step("rng.choice(100, 10)"),
    ),
    "iterator": (
        "`batches` only once",
        add_setup("batches = iter(np.arange(100).reshape(10, 10))"),
        draw_in_step("next(batches)"),
    ),
    "batch in loop": ("rows has changed", *draw_in_loop("rows = np.random.choice(100, 10)")),
    "shuffle in place": (
        "rows has changed",
        add_setup("rows = np.arange(100)"),
        *draw_in_loop("np.random.shuffle(rows)"),
    ),
    "column y": ("[100, 1] and [100]", add_setup("y = y.reshape(-1, 1)")),
    "column x": ("[100, 100]", add_setup("x = x.reshape(-1, 1)"), EAGER),
    "column sigma": ("[100, 100]", add_setup("sigma = np.ones((100, 1))")),
    "column model": ("[100, 100]", (MODEL, "return tf.reshape(m * x + c, [-1, 1])")),
    "column in step": (
        "[100, 100]",
        (STEP, "        chi2 = tf.reduce_mean((y[:, None] - model(x)) ** 2)\n"),
    ),
    "unused": ("c has no gradient", (MODEL, "return m * x")),
    "numpy method": ("m has no gradient", (MODEL, "return m.numpy() * x + c")),
    "numpy function": ("c has no gradient", (MODEL, "return m * np.exp(-c * x)")),
    "numpy loss": ("m has no gradient", ("tf.reduce_sum", "np.sum")),
    "float32": ("dtype=tf.float64", ('name="c", dtype=tf.float64', 'name="c"')),
    "tf.log": ("Use tf.math.log", (MODEL, "return m * tf.log(x) + c")),
    "no return": ("returns None", ("return tf.reduce_sum", "tf.reduce_sum")),
    "tensor": ("must be a tf.Variable", ("= [m, c]", "= [m, c + 1]")),
}
RELEASED_MISTAKES = ["decayed rate", "batch in step", "column y", "column in step", "unused"]


@pytest.mark.parametrize(
    ("version", "mistake"),
    [("current", name) for name in MISTAKES] + [("released", name) for name in RELEASED_MISTAKES],
)
def test_history_names_a_mistake(lesson, version, mistake):
    message, *edits = MISTAKES[mistake]
    run = lesson(write_copy(version, "LinearRegression", *edits), QUIET)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert message in run.err and len(run.err) < 220


def test_broadcasting_is_named_before_it_fills_the_memory(lesson):
    run = lesson("LinearRegression", QUIET + "--Ngen 1e6", add_setup("y = y[:, None]"))
    assert run.status == 2 and "[1000000, 1000000]" in run.err


@pytest.mark.parametrize(
    "edits",
    [
        [EAGER, add_to_loop("learning_rate *= 0.5")],
        [
            add_setup("learning_rate = tf.Variable(learning_rate, dtype=tf.float64)"),
            add_to_loop("learning_rate.assign(0.5 * learning_rate)"),
        ],
        [
            ("def train_step()", "def train_step(learning_rate)"),
            (CALL, "    train_step(tf.constant(0.005 / 2**epoch, tf.float64))\n"),
        ],
    ],
    ids=["eager", "variable", "argument"],
)
def test_each_remedy_decays_the_rate(lesson, edits):
    result = lesson("LinearRegression", QUIET, *edits).json
    x, y = pml.line_data()
    X = np.vander(x, 2)
    w = np.array([0.5, 0.06])
    for epoch in range(10):
        w += 0.005 / 2**epoch * 2 * X.T @ (y - X @ w)
    assert_allclose([result["m"], result["c"]], w)
    assert result["max_learning_rate"] is None


@pytest.mark.parametrize(
    "edits",
    [
        [(STEP, STEP + "    tf.print(epoch, chi2)\n")],
        [("history.close()\n", "history.close()\nlearning_rate = 0.001\n")],
        [
            add_setup("batches = iter(tf.data.Dataset.from_tensor_slices((x, y)).batch(10))"),
            (STEP, "        a, b = next(batches)\n        chi2 = tf.norm(b - model(a))\n"),
        ],
        [
            ("def train_step()", "def train_step(rows)"),
            (
                STEP,
                "        chi2 = (lambda: tf.reduce_sum(tf.gather(y - model(x), rows) ** 2))()\n",
            ),
            (CALL, "    rows = np.arange(epoch, epoch + 10)\n    train_step(rows)\n"),
        ],
        [  # a hidden layer with as many units as there are points
            ("= [m, c]", "= [m, c, w := tf.Variable(np.ones(100))]"),
            (MODEL, "return m * tf.reduce_mean(tf.tanh(x[:, None] * w), axis=1) + c"),
        ],
    ],
    ids=["print", "after the loop", "tf.data", "argument", "hidden layer"],
)
def test_correct_code_is_accepted(lesson, edits):
    run = lesson("LinearRegression", QUIET, *edits)
    assert (run.status, run.json["status"]) == (0, "stopped")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tf.placeholder(tf.float32, [None, 1])", "tf.placeholder is TensorFlow 1. Use the NumPy"),
        ("tf.Session()", "Call train_step()"),
        ("sess.run(1)", "Call train_step()"),
        ("tf.random_uniform([1])", "Use tf.random.uniform"),
        ("tf.matrix_inverse", "Use tf.linalg.inv"),
        ("tf.global_variables_initializer()", "Remove it"),
        ("tf.train.GradientDescentOptimizer(0.1)", "tf.keras.optimizers.SGD"),
        ("tf.layers", "docs/bevan.md"),
        ("chi2.numpy()", "no value yet"),
        ("print(f'{chi2:.3f}')", "no value yet"),
        ("tf.Variable(1.0)", "Create it once"),
        ("2 * tape.gradient(chi2, tf.constant(1.0))", "no gradient"),
        ("tf.nonexistent", None),
        ("undefined_name", None),
    ],
)
def test_an_exception_in_the_step_is_explained_with_its_line(lesson, line, message):
    path = write_copy("current", "LinearRegression", (STEP, f"{STEP}    {line}\n"))
    with pytest.raises((AttributeError, NameError, RuntimeError, TypeError, ValueError)) as caught:
        lesson(path, QUIET)
    explanation = explain_error(caught.value)
    if message is None:
        assert explanation is None
        return
    line_number = path.read_text(encoding="utf-8").splitlines().index(f"    {line}") + 1
    assert str(explanation).startswith(f"Line {line_number}: ") and message in str(explanation)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (tf.errors.ResourceExhaustedError(None, None, "OOM when allocating"), "out of memory"),
        (tf.errors.UnknownError(None, None, "libdevice not found at ./libdevice.10.bc"), "CUDA"),
        (tf.errors.InternalError(None, None, "Failed to launch kernel"), "Failed to launch"),
    ],
)
def test_a_device_error_is_not_blamed_on_the_step(monkeypatch, error, message):
    def raise_error(*arguments):
        raise error

    monkeypatch.setattr(descent, "compile_loop", raise_error)
    w = tf.Variable(1.0)
    with pytest.raises(FitError, match=message):
        course.History([w], lambda: w**2, 5).finish_compiled(lambda: None)
    assert message in str(explain_error(error))


def test_a_script_prints_only_the_explanation():
    edit = "# %% Settings\n", "x_ = tf.placeholder(tf.float32, [None, 1])\n"
    run = run_python(write_copy("released", "LinearRegression", edit))
    assert (run.status, run.err.count("\n")) == (2, 1) and "TensorFlow 1" in run.err


def execute_cells(*sources):
    """Run `sources` in a fresh kernel, and return each one's outputs."""
    setup = f"import sys\nsys.path.insert(0, {str(ROOT)!r})"
    notebook = new_notebook(cells=[new_code_cell(source) for source in (setup, *sources)])
    NotebookClient(notebook, timeout=120, allow_errors=True).execute()
    return [cell.outputs for cell in notebook.cells[1:]]


def get_cell(source, title):
    return next(cell for cell in source.split("# %% ") if cell.startswith(title))[len(title) :]


@pytest.mark.slow
def test_a_notebook_shows_only_the_explanation():
    tf1_script = write_copy("current", "LinearRegression", add_setup("tf.Session()"))
    outputs = execute_cells(
        read_lesson("current", "LinearRegression", add_to_loop("learning_rate *= 0.5")),
        "tf.placeholder(tf.float32)",
        f'%run "{tf1_script}"',
        "1 / 0",
        read_lesson("current", "LinearRegression", ("Ngen = 100", "Ngen = 200")),
    )
    for cell_outputs, message in zip(outputs, ["froze", "NumPy array"], strict=False):
        error = cell_outputs[-1]
        assert error.ename == "InputError" and message in error.evalue
        assert "train_step" not in "".join(error.traceback[:-1]) and len(error.traceback) <= 2
    assert "tf.Session is TensorFlow 1" in outputs[2][-1].text
    assert outputs[3][-1].ename == "ZeroDivisionError" and len(outputs[3][-1].traceback) > 1
    assert "creates the Variables again" in outputs[4][-1].text


@pytest.mark.slow
def test_a_notebook_uses_a_changed_setting_or_names_the_stale_trace():
    cells = []
    for version in ("current", "released"):
        source = read_lesson(version, "Optimisers", ("steps = 200", "steps = 5"))
        settings = get_cell(source, "Settings").replace("gd_rate = 0.1 ", "gd_rate = 0.02 ")
        cells += ["%reset -f", source, settings.replace("batch_size = 10", "batch_size = 100")]
        cells += [get_cell(source, "Training"), "print(*histories['GD'].path[1], len(batches[0]))"]
    outputs = execute_cells(*cells)

    x, y = pml.line_data(100, 1.5, 2.5)
    X = np.vander(x, 2)
    expected = [-1, 3] + 0.02 * 2 * X.T @ (y - X @ [-1, 3]) / 100
    assert_allclose(np.array(outputs[4][0].text.split(), float), [*expected, 100])
    assert "gd_rate has changed" in outputs[8][-1].evalue
    assert "defines gd_step again" in outputs[8][-1].evalue
