"""Terminal input and output for the lessons and the command: arguments, JSON and exit codes."""

import argparse
import difflib
import io
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from pmlfit._io import convert_to_json_types
from pmlfit.errors import FitError, InputError, PmlfitError

INTERRUPTED_EXIT_CODE = 130  # what a shell reports after Ctrl-C


class ArgumentParser(argparse.ArgumentParser):
    """An argument parser that raises InputError, with a suggestion for a misspelt flag."""

    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # or -1e3 is taken for a flag

    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        known, unknown = super().parse_known_args(*args, **options)
        if unknown:
            matches = difflib.get_close_matches(unknown[0], self._option_string_actions, n=1)
            hint = f" Did you mean {matches[0]}?" if matches else ""
            self.error(f"{unknown[0]} is not an option.{hint}")
        return known, unknown

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}{'' if message[-1] == '?' else '.'} See --help.")


def print_json(value: dict[str, Any]) -> None:
    """Print `value` as one line of JSON, with null for NaN and infinity."""
    print(json.dumps(convert_to_json_types(value), allow_nan=False))


def get_ipython() -> Any:
    """Return the running IPython shell, or None."""
    module = sys.modules.get("IPython")
    return module.get_ipython() if module else None


def is_notebook() -> bool:
    """Return whether the code runs in a Jupyter kernel."""
    return hasattr(get_ipython(), "kernel")


def show_progress(items: Iterable[Any] | None, label: str = "", total: int | None = None) -> Any:
    """Wrap `items` in a progress bar, which a terminal or a notebook shows after one second."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # the default lock starts multiprocessing's resource tracker
    is_disabled = False if is_notebook() else None  # None: unless stderr is a terminal
    return tqdm(items, label, total, disable=is_disabled, delay=1, leave=False)


def run_with_exit_code(job: Callable[[], None]) -> int:
    """Call `job`, and return its exit code: 0 on success, 1 for a failed fit, 2 for bad input."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows' default for a pipe has no χ or σ
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        job()
        sys.stdout.flush()
    except BrokenPipeError:  # the reader of stdout, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except PmlfitError as error:
        print(f"Error: {error.format_for_shell()}", file=sys.stderr)
        return 1 if isinstance(error, FitError) else 2
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("Error: out of memory. Use fewer rows or columns.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED_EXIT_CODE
    return 0
