"""How a lesson is running: as a script, at a prompt, or in a notebook."""

import sys
from functools import cache
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from pmlfit._console import get_ipython, run_with_exit_code
from pmlfit.course.mistakes import explain_error
from pmlfit.errors import PmlfitError


def get_script_path(frame: FrameType) -> Path | None:
    """Return the file that `frame` runs as a program. None for a cell or an imported module."""
    namespace = frame.f_globals
    if namespace.get("__name__") != "__main__" or "__file__" not in namespace:
        return None
    script = Path(namespace["__file__"])
    # Some editors define __file__ in their cells too, where sys.argv is still the kernel's.
    is_running = script.resolve() == Path(frame.f_code.co_filename).resolve()
    return script if is_running else None


def is_interactive() -> bool:
    """Return whether the interpreter stays open after the lesson."""
    return get_ipython() is not None or bool(sys.flags.interactive) or hasattr(sys, "ps1")


def display_image(path: Path) -> None:
    """Display an image file below the current notebook cell."""
    display = sys.modules["IPython.display"]
    display.display(display.Image(filename=str(path)))


def install_excepthook(*error_types: type[BaseException]) -> None:
    """Report known mistakes and `error_types` without a traceback, and set the exit status."""
    if shell := get_ipython():
        _install_ipython_hooks(shell)
        return
    if is_interactive():
        return
    previous_hook = sys.excepthook

    def handle_error(
        error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        explanation = explain_error(error)

        def raise_error() -> None:
            raise explanation or error

        if explanation or isinstance(error, error_types):
            sys.exit(run_with_exit_code(raise_error))
        previous_hook(error_type, error, traceback)

    sys.excepthook = handle_error


@cache  # once for each shell
def _install_ipython_hooks(shell: Any) -> None:
    if not shell.custom_exceptions:  # IPython has one handler, and a user's own is kept
        shell.set_custom_exc((Exception,), _show_cell_error)
    previous_error = getattr(sys, "last_value", None)

    def explain_last_error(result: Any) -> None:
        """Follow a traceback that bypassed the handler, as those of ``%run`` do."""
        nonlocal previous_error
        error = getattr(sys, "last_value", None)
        if error is not None and error is not previous_error:
            previous_error = error
            if explanation := explain_error(error):
                print(f"Error: {explanation}", file=sys.stderr)

    shell.events.register("post_run_cell", explain_last_error)


def _show_cell_error(
    shell: Any,
    error_type: type[BaseException],
    error: BaseException,
    traceback: TracebackType | None,
    tb_offset: int | None = None,
) -> None:
    """Show a cell's exception. The signature is that of IPython's `set_custom_exc`."""
    explanation = error if isinstance(error, PmlfitError) else explain_error(error)
    if explanation:
        shell.showtraceback((type(explanation), explanation, traceback), exception_only=True)
    else:
        shell.showtraceback((error_type, error, traceback), tb_offset=tb_offset)
