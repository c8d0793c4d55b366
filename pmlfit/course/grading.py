"""Check homework by differential testing: each of a student's functions against the lesson's own.

The original lesson runs on other data. When it calls a key function, the student's version gets
the same arguments and Variables, and must give the same value and leave the same Variables.
"""

import ast
import copy
import io
import re
import runpy
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

from pmlfit.course.comparison import FunctionComparator, describe_error
from pmlfit.course.handouts import find_key_functions, find_lessons
from pmlfit.errors import FitError, InputError

SEED = 271_828  # of the data; no lesson or exercise uses it
SETTING_FACTORS = (0.8, 0.95)  # scaling down keeps rates stable, and turns σ = 1 into another value
# The comparison runs eagerly, and the early steps are those that differ the most.
MAX_SETTINGS = {"training_epochs": 20, "steps": 20, "steps_per_epoch": 2, "trials": 5, "L": 8}
ALTERNATIVE_SETTINGS = {"ansatz": "one-body"}  # each selects another branch of a key function


def check_homework(path: Path) -> list[str]:
    """Check the key functions in a student's script or notebook.

    Parameters
    ----------
    path : Path
        A copy of a lesson, under any file name.

    Returns
    -------
    list of str
        The names of the functions, which are all right.

    Raises
    ------
    FitError
        Naming the first function that is wrong, without showing the answer.
    InputError
        If the file is not a lesson.
    """
    failures = find_failures(path)
    for name, failure in failures.items():
        if failure:
            raise FitError(f"`{name}` {failure}")
    return list(failures)


def find_failures(path: Path) -> dict[str, str | None]:
    """Return what is wrong with each key function in the file, or None, in the lesson's order."""
    submission = _parse_submission(path)
    lesson = ast.parse(_find_original(submission, path).read_text(encoding="utf-8"))
    names = [function.name for function in find_key_functions(lesson)]
    definitions = _collect_definitions(submission, lesson, names)
    failures = dict.fromkeys(names)
    try:
        with _execute_eagerly():
            for variant in _list_variants(lesson):
                comparator = FunctionComparator()
                _run_program(_build_program(variant, definitions, is_compared=True), comparator)
                failures |= comparator.failures
        if not any(failures.values()):  # code that is right eagerly may still fail in tf.function
            _run_program(_build_program(lesson, definitions, is_compared=False), comparator)
    except Exception as error:
        frames = re.findall(r", in (?:tf__)?(\w+)", "".join(traceback.format_exception(error)))
        name = next((name for name in reversed(frames) if name in names), None)
        if name is None:
            raise FitError(f"The lesson fails with your code. {describe_error(error)}") from None
        failures[name] = f"fails inside the lesson. {describe_error(error)}"
    return failures


def _list_variants(lesson: ast.Module) -> list[ast.Module]:
    """Return the lesson, and a copy for each of the `ALTERNATIVE_SETTINGS` that it has."""
    variants = [lesson]
    for index, statement in enumerate(lesson.body):
        match statement:
            case ast.Assign([ast.Name(name)]) if name in ALTERNATIVE_SETTINGS:
                variant = copy.deepcopy(lesson)
                variant.body[index] = ast.parse(f"{name} = {ALTERNATIVE_SETTINGS[name]!r}").body[0]
                variants.append(variant)
    return variants


def _parse_submission(path: Path) -> ast.Module:
    source: str | bytes = path.read_bytes()
    if path.suffix == ".ipynb":
        import nbformat

        try:
            cells = nbformat.read(path, as_version=4).cells
        except (ValueError, nbformat.ValidationError) as error:
            raise InputError(f"{path} is not a valid notebook: {error}") from None
        code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
        source = re.sub(r"(?m)^[%!].*", "", code)  # IPython's magics and shell commands
    try:
        return ast.parse(source)
    except SyntaxError as error:
        line = (error.text or "").strip()
        raise FitError(f"{path} has a syntax error ({error.msg}) at: {line}") from None


def _find_original(submission: ast.Module, path: Path) -> Path:
    lessons = find_lessons()
    for node in ast.walk(submission):
        match node:
            case ast.Call(ast.Attribute(attr="Lesson"), [ast.Constant(str(name))]) if (
                name in lessons
            ):
                return lessons[name]
    raise InputError(
        f'{path} has no line `course.Lesson("...")` that names one of {", ".join(lessons)}. '
        "Start from a file of `pmlfit lessons DIR --homework`."
    )


def _find_bound_names(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {alias.asname or alias.name.partition(".")[0] for alias in aliases}
    nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return {node.id for node in nodes if isinstance(node.ctx, ast.Store)}


def _find_used_names(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _truncate_after_last_use(body: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    """Drop the statements after the last that can call one of these functions."""
    callers = set(names)
    end = 0
    for index, statement in enumerate(body):
        if _find_used_names(statement) & callers:
            end = index + 1
            if isinstance(statement, ast.FunctionDef):
                callers.add(statement.name)
    return body[:end]


def _collect_definitions(
    submission: ast.Module, lesson: ast.Module, names: list[str]
) -> dict[str, list[ast.stmt]]:
    """Return the student's definition of each function, after the additions that it depends on."""
    lesson_names = set().union(*map(_find_bound_names, lesson.body))
    functions = {node.name: node for node in submission.body if isinstance(node, ast.FunctionDef)}
    # `import scipy.linalg` binds a name that the lesson may have too, and is still an addition.
    additions = [
        node
        for node in submission.body
        if isinstance(node, ast.Import) or not _find_bound_names(node) & lesson_names
    ]
    definitions = {}
    for name in names:
        if name not in functions:
            raise FitError(f"`{name}` is missing. Define it at the top level, with that name.")
        needed: list[ast.stmt] = [functions[name]]
        for statement in needed:  # grows, as each dependency may have its own
            used = _find_used_names(statement)
            needed += [
                node for node in additions if node not in needed and _find_bound_names(node) & used
            ]
        definitions[name] = [*sorted(needed[1:], key=lambda node: node.lineno), needed[0]]
    return definitions


def _build_program(
    lesson: ast.Module, definitions: dict[str, list[ast.stmt]], *, is_compared: bool
) -> str:
    """Return the lesson's source with other data, and with the student's functions."""
    random = np.random.default_rng(SEED)
    body: list[ast.stmt] = []
    for statement in copy.deepcopy(_truncate_after_last_use(lesson.body, set(definitions))):
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value) as constant):
                if name == "seed":
                    constant.value = SEED
                elif name in MAX_SETTINGS and isinstance(value, int):
                    constant.value = min(value, MAX_SETTINGS[name])
                elif isinstance(value, float):
                    constant.value = value * random.uniform(*SETTING_FACTORS)
            case ast.FunctionDef(name=name) if name in definitions:
                body += definitions[name]
                if is_compared:
                    statement.decorator_list.insert(
                        0, _parse_expression(f"comparator.wrap({name})")
                    )
                    body.append(statement)
                continue
        body.append(statement)
    return ast.unparse(ast.Module(body, []))


def _parse_expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


@contextmanager
def _execute_eagerly() -> Iterator[None]:
    from pmlfit.backend import tf

    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


def _run_program(source: str, comparator: FunctionComparator) -> None:
    """Run a lesson silently. It needs a file, as tf.function and the settings read the source."""
    argv = sys.argv
    excepthook = sys.excepthook
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "homework.py")
        script.write_text(source, encoding="utf-8")
        sys.argv = [str(script), "--no_plots"]
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
                runpy.run_path(str(script), {"comparator": comparator}, "__main__")
        except SystemExit:
            raise FitError(errors.getvalue().strip()) from None
        finally:
            sys.argv = argv
            sys.excepthook = excepthook
