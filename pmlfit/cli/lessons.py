"""Copy the lessons into a directory, to edit. A file that is already there is left alone."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pmlfit import InputError
from pmlfit.course.handouts import build_handouts


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path)
    parser.add_argument("--notebooks", action="store_true", help="write them as Jupyter notebooks")
    parser.add_argument("--homework", action="store_true", help="leave the key functions to write")


def run_command(args: Namespace) -> None:
    handouts = build_handouts(as_notebooks=args.notebooks, as_homework=args.homework)
    try:
        args.directory.mkdir(parents=True, exist_ok=True)
        for name, text in handouts.items():
            path = args.directory / name
            is_new = _write_new_file(path, text)
            print(f"{path}: {'copied' if is_new else 'already there, and left as it is'}")
    except OSError as error:
        raise InputError(
            f"Can't write in {args.directory}: {error.strerror}. Choose another directory."
        ) from None


def _write_new_file(path: Path, text: str) -> bool:
    """Write `text` unless `path` exists, and return whether it was written."""
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
