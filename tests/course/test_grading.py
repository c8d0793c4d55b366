"""Homework: `pmlfit lessons --homework` and `pmlfit check`."""

import ast
from pathlib import Path

import nbformat
import pytest

from pmlfit.course.grading import find_failures
from pmlfit.course.handouts import find_key_functions, find_lessons, remove_solutions
from tests.support import write_edited_lesson

MODEL = "return m * x + c"
LOSS = "return tf.reduce_sum(((y - model(x)) / sigma) ** 2)"
UPDATE = "parameter.assign_sub(learning_rate * slope)"


@pytest.mark.parametrize("name", find_lessons())
def test_homework_keeps_the_formulas_and_nothing_else_changes(name):
    source = find_lessons()[name].read_text(encoding="utf-8")
    original, homework = ast.parse(source), ast.parse(remove_solutions(source))
    functions = find_key_functions(original)
    assert functions
    for before, after in zip(original.body, homework.body, strict=True):
        if before in functions:
            assert ast.get_docstring(after) == ast.get_docstring(before)
            assert [type(node) for node in after.body[1:]] == [ast.Raise]
        else:
            assert ast.dump(after) == ast.dump(before)


@pytest.mark.slow
@pytest.mark.parametrize("name", find_lessons())
def test_every_key_function_is_compared_and_the_original_passes(name):
    path = find_lessons()[name]
    Path("blank.py").write_text(remove_solutions(path.read_text(encoding="utf-8")), "utf-8")
    assert set(find_failures(Path("blank.py")).values()) == {
        "is not written yet. Replace its TODO."
    }
    assert set(find_failures(path).values()) == {None}


@pytest.mark.parametrize(
    "edits",
    [
        [(MODEL, "return tf.add(c, tf.multiply(x, m))"), ("Ngen = 100 ", "Ngen = 7 ")],
        [
            (LOSS, "return square_norm(model(x) / sigma - y / sigma)"),
            ("def loss", "def square_norm(r):\n    return tf.tensordot(r, r, 1)\n\n\ndef loss"),
        ],
        [
            (UPDATE, "sgd[id(parameter)].apply_gradients([(slope, parameter)])"),
            (
                "# %% Training\n",
                "sgd = {id(p): tf.keras.optimizers.SGD(learning_rate) for p in parameters}\n",
            ),
        ],
    ],
    ids=["own settings", "helper", "keras"],
)
def test_another_right_answer_passes(command, edits):
    run = command("check", write_edited_lesson("LinearRegression", *edits))
    assert (run.status, run.out) == (0, "All right: model, loss, train_step.\n")


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([(MODEL, "return m * x - c"), (UPDATE, "pass")], "`model` returns a wrong value"),
        ([(MODEL, "return (m * x + c)[:, None]")], "`model` returns the shape"),
        ([(MODEL, "return m.numpy() * x + c")], "`model` has no gradient"),
        ([(MODEL, "return m * x + d")], "`model` raises an error. NameError"),
        ([(LOSS, "return tf.reduce_sum((y - model(x)) ** 2)")], "`loss` returns a wrong value"),
        ([(LOSS, LOSS.removeprefix("return "))], "`loss` returns nothing"),
        ([(UPDATE, "parameter.assign_sub(0.005 * slope)")], "`train_step` leaves a Variable"),
        ([(UPDATE, f"{UPDATE}; slope.numpy()")], "`train_step` fails inside the lesson"),
        ([("def loss", "def cost")], "`loss` is missing"),
        ([("def loss()", "def loss(")], "syntax error"),
    ],
)
def test_the_first_wrong_function_is_named_without_its_answer(command, edits, message):
    run = command("check", write_edited_lesson("LinearRegression", *edits))
    assert (run.status, run.out) == (1, "") and message in run.err
    assert "reduce_sum" not in run.err and "assign_sub" not in run.err


def test_a_threshold_is_checked_on_both_signs_and_sigma_is_float64():
    threshold = "tf.sign(w) * tf.maximum(tf.abs(w) - t, 0)", "tf.maximum(w - t, 0)"
    variance = "tf.convert_to_tensor(sigma, tf.float64) ** 2", "sigma**2"
    failures = find_failures(write_edited_lesson("Bayesian", threshold, variance))
    assert [name for name, failure in failures.items() if failure] == ["soft_threshold"]


@pytest.mark.slow
def test_each_branch_of_a_formula_is_checked():
    failures = find_failures(write_edited_lesson("Ising", ('ansatz == "one-body"', "False")))
    assert [name for name, failure in failures.items() if failure] == ["design"]


def test_no_line_number_of_the_generated_program_is_shown():
    edit = MODEL, "return m * tf.log(x) + c"
    failure = find_failures(write_edited_lesson("LinearRegression", edit))["model"]
    assert failure == "raises an error. tf.log is TensorFlow 1. Use tf.math.log."


def test_a_notebook_is_checked_as_it_is_filled_in(command):
    command("lessons", ".", "--homework", "--notebooks")
    path = Path("Example_LinearRegression.ipynb")
    assert "`model` is not written yet" in command("check", path).err
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%pip list"))
    for cell in notebook.cells:
        cell.source = cell.source.replace('raise NotImplementedError("TODO: write model")', MODEL)
    nbformat.write(notebook, path)
    assert "`loss` is not written yet" in command("check", path).err


@pytest.mark.parametrize(
    ("name", "text"), [("a.py", "print(1)"), ("a.ipynb", "no"), ("b.py", None)]
)
def test_a_file_that_is_no_lesson_is_bad_input(command, name, text):
    if text:
        Path(name).write_text(text)
    run = command("check", name)
    assert run.status == 2 and name in run.err
