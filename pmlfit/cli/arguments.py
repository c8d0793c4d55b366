"""The arguments that the subcommands share: reading options, output paths and NAME=VALUE pairs."""

import math
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmlfit._io import replace_atomically
from pmlfit.errors import InputError, Option
from pmlfit.formula.parser import NAME, UncertainNumber, parse_uncertain_number
from pmlfit.tables import ReadOptions, Table, read_table

if TYPE_CHECKING:
    from uncertainties import UFloat

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
FIGURE_OPTIONS = ("plot", "plot_profile")
FIGURE_DPI = 150  # sharp at the width of a report's column


def add_output_arguments(parser: ArgumentParser) -> None:
    """Add --plot, --save and --json."""
    parser.add_argument("--plot", metavar="OUT", help="save a figure: .png, .pdf or .svg")
    parser.add_argument("--save", metavar="MODEL", help="save the model, as JSON")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_reading_arguments(parser: ArgumentParser) -> None:
    """Add one flag for each field of `ReadOptions`."""
    add = parser.add_argument_group(
        "reading the file (`pmlfit show` shows the result)"
    ).add_argument
    add("--separator", metavar="MARK", help="one character, or tab, space, comma or semicolon")
    add("--decimal", choices=".,", metavar=".|,", help="where 1,234 is ambiguous")
    add("--header-line", metavar="N", type=int, help="the line of names; 0 if there is none")
    add("--lines", metavar="FIRST:LAST", help="take data from these lines only")
    add("--missing", metavar="VALUE", action="append", default=[], help="leave out rows with it")
    add("--sheet", metavar="NAME", help="where a workbook has several")
    add("--encoding", metavar="NAME", help="where the names are garbled, such as cp1251")
    add("--transpose", action="store_true", help="each row of the file is a column of data")
    add("--time-format", metavar="FORMAT", help="where 01:30 is ambiguous, such as %%M:%%S")
    add("--skip-bad-rows", action="store_true", help="leave out invalid rows, and list them")
    add("--as-written", action="store_true", help="what looks like a total or a code is data")


def check_outputs(args: Namespace, input_paths: Sequence[str]) -> None:
    """Raise InputError, before any work, if an output can't be written or would replace a file."""
    sources = [sys.stdin.fileno() if path == "-" else path for path in input_paths]
    sources = [source for source in sources if os.path.exists(source)]
    options_by_path: dict[Path, Option] = {}
    for name in (*FIGURE_OPTIONS, "save"):
        if (argument := getattr(args, name, None)) is None:
            continue
        path = Path(argument)
        if path.exists() and any(os.path.samefile(path, source) for source in sources):
            raise InputError(f"{path} is the input, and would be overwritten. Choose another name.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise InputError(f"Can't write {path}. Name a file in a directory that exists.")
        if other := options_by_path.get(path.resolve()):
            raise InputError(other, " and ", Option(name), " name the same file. Change one.")
        if name in FIGURE_OPTIONS and path.suffix.lower() not in FIGURE_SUFFIXES:
            suffixes = ", ".join(FIGURE_SUFFIXES)
            raise InputError(Option(name, argument), f" must end in one of {suffixes}.")
        options_by_path[path.resolve()] = Option(name)


def save_figure(ax: Any, path: str) -> None:
    """Save the figure that contains the axes `ax`, atomically."""
    with replace_atomically(path) as temporary_path:
        ax.figure.savefig(temporary_path, dpi=FIGURE_DPI)


def open_table(path: str, args: Namespace, expressions: Iterable[str | None] = ()) -> Table:
    """Read the table in `path` with the reading options in `args`.

    Of several candidate header rows, the one with the most names from `expressions` is chosen.
    """
    options = ReadOptions(**{item.name: getattr(args, item.name) for item in fields(ReadOptions)})
    requested_names = {text for text in expressions if text is not None}
    requested_names |= {name for text in requested_names for name in re.findall(NAME, text)}
    return read_table(path, options, requested_names)


def parse_assignment(argument: str, flag: str) -> tuple[str, str]:
    """Return the two sides of NAME=VALUE, which is an argument of `flag`."""
    match = re.fullmatch(r"((?:`[^`]*`|[^=`])+)=(.*\S.*)", argument, re.DOTALL)
    if match is None or not match[1].strip():
        raise InputError(f"{flag} takes a name, an = and a value, not {argument!r}. See --help.")
    return match[1].strip(), match[2].strip()


def parse_number(argument: str, flag: str) -> float:
    """Return the value of a formula of numbers, such as 2*pi, which must have no error."""
    value, error = _parse_value_and_error(argument, flag)
    if error:
        raise InputError(f"{flag} can't use the error in {argument!r}. Give the value alone.")
    return value


def parse_measurement(argument: str, flag: str) -> "float | UFloat":
    """Return the value of VALUE or VALUE+-ERROR, where each part is a formula of numbers."""
    value, error = _parse_value_and_error(argument, flag)
    if not error:
        return value
    from uncertainties import ufloat

    return ufloat(value, error)


def parse_range(argument: str, flag: str) -> tuple[float, float]:
    """Return the ends of LOWER:UPPER. An end that is omitted, or is ±inf, is infinite."""
    ends = [end.strip() for end in argument.split(":")]
    if len(ends) != 2:
        raise InputError(f"{flag} takes LOWER:UPPER, such as 0:5, 0: or :5, not {argument!r}.")
    lower = -math.inf if ends[0] in ("", "-inf") else parse_number(ends[0], flag)
    upper = math.inf if ends[1] in ("", "inf", "+inf") else parse_number(ends[1], flag)
    return lower, upper


def _parse_value_and_error(argument: str, flag: str) -> UncertainNumber:
    try:
        return parse_uncertain_number(argument)
    except InputError as error:
        raise InputError(f"{flag} needs a number. ", *error.parts) from None
