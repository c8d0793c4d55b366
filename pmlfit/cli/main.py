"""Fit your own data, separate two classes, or work on the lessons."""

import importlib
import sys
from collections.abc import Sequence

from pmlfit import __version__
from pmlfit._console import ArgumentParser, run_with_exit_code

# Each has a module of the same name, with `add_arguments(parser)` and `run_command(args)`.
COMMANDS = {
    "fit": "fit a line, a polynomial, several columns or a formula",
    "fisher": "separate two classes",
    "predict": "apply a saved model, and print CSV",
    "show": "show how a file is read",
    "lessons": "copy out the lessons, as scripts, notebooks or homework",
    "check": "check a lesson's homework",
    "watch": "run a lesson again each time that it is saved",
    "serve": "open a lesson as a page, with a control for each setting",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, or with those of the process, and return its exit code."""
    argv = sys.argv[1:] if arguments is None else list(arguments)
    return run_with_exit_code(lambda: _dispatch_command(argv))


def _dispatch_command(argv: list[str]) -> None:
    parser = ArgumentParser(prog="pmlfit", description=__doc__)
    parser.add_argument("--version", action="version", version=f"pmlfit {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary)
        if argv[:1] == [name]:  # the others would only add their imports to the start-up
            module = importlib.import_module(f"pmlfit.cli.{name}")
            subparser.description = module.__doc__
            module.add_arguments(subparser)
    args = parser.parse_args(argv)
    module.run_command(args)
