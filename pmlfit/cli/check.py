"""Check the functions that you wrote in a lesson's homework, on data that you haven't seen.

The exit status is 0 if all are right, and 1 if not.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pmlfit.course.grading import check_homework


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="a script or a notebook")


def run_command(args: Namespace) -> None:
    names = check_homework(args.file)
    print(f"All right: {', '.join(names)}.")
