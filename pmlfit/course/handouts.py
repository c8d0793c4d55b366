"""The files that `pmlfit lessons` writes: scripts or notebooks, whole or as homework."""

import ast
import re
from pathlib import Path

from pmlfit.course.cells import split_cells

PACKAGE_DIRECTORY = Path(__file__).parents[1]
LESSON_DIRECTORY = PACKAGE_DIRECTORY.parent
HELPER_SCRIPTS = ("Fisher.py", "PracticalMachineLearning.py")
EXERCISE_PAGES = ("bevan.md", "shiu.md")
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def find_lessons() -> dict[str, Path]:
    """Return the path of each lesson by its name, such as ``"Fisher"``."""
    paths = sorted(LESSON_DIRECTORY.glob("Example_*.py"))
    return {path.stem.removeprefix("Example_"): path for path in paths}


def build_handouts(*, as_notebooks: bool, as_homework: bool) -> dict[str, str]:
    """Return the text of each lesson and helper script, by file name.

    Parameters
    ----------
    as_notebooks : bool
        Convert the lessons to Jupyter notebooks, which end with their exercises.
    as_homework : bool
        Replace the body of each key function with its formula and a TODO.
    """
    handouts = {}
    for path in find_lessons().values():
        text = path.read_text(encoding="utf-8")
        if as_homework:
            text = remove_solutions(text)
        if as_notebooks:
            handouts[f"{path.stem}.ipynb"] = _convert_to_notebook(text, find_exercises(path.name))
        else:
            handouts[path.name] = text
    for name in HELPER_SCRIPTS:
        handouts[name] = (LESSON_DIRECTORY / name).read_text(encoding="utf-8")
    return handouts


def find_key_functions(module: ast.Module) -> list[ast.FunctionDef]:
    """Return a lesson's top-level functions whose docstring is a formula, not a sentence."""
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    return [node for node in functions if not (ast.get_docstring(node) or ".").endswith(".")]


def remove_solutions(source: str) -> str:
    """Replace all that follows the docstring of each key function with a TODO."""
    lines = source.split("\n")
    for function in reversed(find_key_functions(ast.parse(source))):
        lines[function.body[0].end_lineno : function.end_lineno] = [
            "    # TODO: implement the formula above. Then run `pmlfit check` on this file.",
            f'    raise NotImplementedError("TODO: write {function.name}")',
        ]
    return "\n".join(lines)


def find_exercises(script_name: str) -> list[str]:
    """Return a lesson's exercises from the manual, as Markdown list items.

    An exercise belongs to the script that was last named, in it or above it.
    """
    directory = PACKAGE_DIRECTORY / "manual"  # where the wheel puts these pages
    if not directory.is_dir():
        directory = LESSON_DIRECTORY / "docs"
    exercises = []
    for page in EXERCISE_PAGES:
        section = (directory / page).read_text(encoding="utf-8").partition("\n## Exercises\n")[2]
        current_script = None
        for line in section.split("\n"):
            if match := re.search(r"Example_\w+\.py", line):
                current_script = match[0]
            if line.startswith("- ") and current_script == script_name:
                exercises.append(line)
    return exercises


def _convert_to_notebook(source: str, exercises: list[str]) -> str:
    """Return the script's cells as a notebook, with each cell's title as a heading."""
    from nbformat import NotebookNode, v4

    cells: list[NotebookNode] = []
    for cell in split_cells(source):
        if cell.title:
            # The prose above a cell belongs under that cell's heading, but for the introduction.
            has_prose = len(cells) > 1 and cells[-1].cell_type == "markdown"
            prose = cells.pop().source if has_prose else ""
            cells.append(v4.new_markdown_cell(f"## {cell.title}\n\n{prose}".strip()))
        if cell.is_markdown:
            cells.append(v4.new_markdown_cell(cell.text))
        else:
            cells.append(v4.new_code_cell(cell.text))
    cells.append(v4.new_markdown_cell("\n".join(["## Exercises", "", *exercises])))
    return str(v4.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": KERNEL})))
