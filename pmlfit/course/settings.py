"""Find a lesson's settings, the assignments above `course.Lesson(...)`, and make each a flag."""

import argparse
import ast
import linecache
import re
import textwrap
from numbers import Real
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from pmlfit._console import ArgumentParser

MAX_PRINTED_VALUES = 20  # of one list-valued setting
MAX_SYMBOL_LENGTH = 2  # a longer name in capitals is a constant; L and J2 are symbols
MAX_EXACT_INTEGER = 2**53  # in float64
LINE_WIDTH = 90


def read_source(frame: FrameType) -> str:
    """Return the source of the script or cell that `frame` runs. Empty at a plain prompt."""
    linecache.checkcache(frame.f_code.co_filename)  # the file may have changed since the last run
    return "".join(linecache.getlines(frame.f_code.co_filename))


def find_settings(source: str, end_line: int) -> dict[str, str]:
    """Return {name: trailing comment} for the top-level assignments above `end_line`."""
    lines = source.split("\n")
    comments = {}
    for statement in ast.parse(source).body:
        if (statement.end_lineno or end_line) >= end_line:
            break
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if not (name.isupper() and len(name) > MAX_SYMBOL_LENGTH):
                    comments[name] = lines[statement.lineno - 1].partition("#")[2].strip()
    return comments


def is_flag_value(value: Any) -> bool:
    """Return whether a flag can express `value`: a number, a string, None, or a list of them."""
    if isinstance(value, np.ndarray) and value.ndim != 1:
        return False
    items = value if _is_list(value) else [value]
    return all(isinstance(item, Real | str | None) for item in items)


def extract_introduction(source: str) -> str:
    """Return the text of the first Markdown cell."""
    cell = re.search(r"^# %% \[markdown]\n((?:#.*\n)+)", source, re.MULTILINE)
    return re.sub(r"(?m)^[# ]+", "", cell[1]) if cell else ""


def build_parser(
    description: str, defaults: dict[str, Any], comments: dict[str, str], output_directory: Path
) -> ArgumentParser:
    """Build a parser with a flag for each of `defaults`, and the three flags of every lesson."""
    parser = ArgumentParser(description=description, usage="%(prog)s [--setting VALUE ...]")
    for name, default in defaults.items():
        _add_flag(parser, name, default, comments.get(name, ""))
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--no_plots", action="store_true", help="skip the figures")
    parser.add_argument(
        "--output_dir", type=Path, default=output_directory, help="default: %(default)s"
    )
    return parser


def format_settings(settings: dict[str, Any]) -> str:
    """Return the wrapped line that lists `settings` at the top of a lesson's output."""
    pairs = [f"{name}={format_value(value).replace(' ', ',')}" for name, value in settings.items()]
    return textwrap.fill(f"Settings: {', '.join(pairs)}", LINE_WIDTH, subsequent_indent="  ")


def format_value(value: Any) -> str:
    """Return a setting as its flag's arguments. A list is cut after `MAX_PRINTED_VALUES`."""
    if _is_list(value):
        items = [format_value(item) for item in value[:MAX_PRINTED_VALUES]]
        return " ".join([*items, "..."] if len(value) > MAX_PRINTED_VALUES else items)
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _add_flag(parser: ArgumentParser, name: str, default: Any, comment: str) -> None:
    help_text = f"{comment} (default: {format_value(default)})".replace("%", "%%")
    options: dict[str, Any] = {"metavar": "WORD"}
    if not isinstance(default, str):
        nargs = "*" if isinstance(default, bool) else "+"
        options = {"action": _SettingAction, "nargs": nargs, "metavar": "VALUE"}
    parser.add_argument(f"--{name}", default=default, help=help_text, **options)


class _SettingAction(argparse.Action):
    """Parses a flag's arguments by their own syntax, so that ``max_x = 1`` can become 2.5."""

    def __call__(self, parser: Any, namespace: Any, arguments: Any, flag: Any = None) -> None:
        values = [_parse_literal(argument) for argument in arguments] or [True]  # a bare switch
        if isinstance(self.default, bool) and values not in ([True], [False]):
            parser.error(f"{flag} takes True, False or nothing, not {' '.join(arguments)}")
        is_list = len(values) > 1 or (_is_list(self.default) and values != [None])
        # The lessons index `start` by parameter, and would ignore an extra value.
        is_start = self.dest == "start" and isinstance(self.default, tuple)
        if is_start and is_list and len(values) != len(self.default):
            parser.error(f"{flag} takes {len(self.default)} values, not {len(values)}")
        setattr(namespace, self.dest, values if is_list else values[0])


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range | np.ndarray)


def _parse_literal(argument: str) -> Any:
    try:
        number = float(argument)
    except ValueError:
        return {"none": None, "true": True, "false": False}.get(argument.lower(), argument)
    return int(number) if number.is_integer() and abs(number) < MAX_EXACT_INTEGER else number
