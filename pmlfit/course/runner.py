"""Run a lesson repeatedly in one process, so that TensorFlow is imported only once."""

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from pmlfit._console import run_with_exit_code
from pmlfit.course.mistakes import explain_error
from pmlfit.errors import InputError


def require_script(path: str) -> Path:
    """Return the absolute path of a lesson's script, or raise InputError if there is none."""
    script = Path(path).resolve()
    if not script.is_file():
        raise InputError(f"There is no file {path}. `pmlfit lessons DIR` copies the lessons out.")
    if script.suffix != ".py":
        raise InputError(f"{path} is not a Python script. Name a lesson's .py file.")
    return script


class LessonRunner:
    """Runs one script as ``python SCRIPT`` would, and survives its errors.

    Parameters
    ----------
    script : Path
        An absolute path.

    Attributes
    ----------
    source_files : set of Path
        The script, and the modules beside it that its runs have imported.
    """

    def __init__(self, script: Path) -> None:
        import matplotlib

        self.script = script
        self.source_files = {script}
        matplotlib.use("agg")  # a window would block the next run until it was closed
        sys.path.insert(0, str(script.parent))  # as Python does for a script
        sys.dont_write_bytecode = True  # a cached module would hide a quick edit of equal length

    def run(self, arguments: Sequence[str]) -> object:
        """Run the script with these command-line arguments, and return its exit code."""
        from matplotlib import pyplot

        sys.argv = [str(self.script), *arguments]
        excepthook = sys.excepthook
        earlier_modules = set(sys.modules)
        try:
            return run_with_exit_code(self._execute)
        except SystemExit as stop:
            return stop.code
        except Exception as error:
            self._print_traceback(error)
            return 1
        finally:
            sys.excepthook = excepthook
            sys.stdout.flush()
            pyplot.close("all")
            self._unload_sibling_modules(set(sys.modules) - earlier_modules)

    def _execute(self) -> None:
        try:
            runpy.run_path(str(self.script), run_name="__main__")
        except Exception as error:
            if explained := explain_error(error):
                raise explained from None
            raise

    def _print_traceback(self, error: Exception) -> None:
        """Print the traceback from the script's own frame on."""
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != str(self.script):
            trace = trace.tb_next
        traceback.print_exception(type(error), error, trace)

    def _unload_sibling_modules(self, names: set[str]) -> None:
        """Unload those of these modules that are beside the script, as they may be edited too."""
        for name in names:
            spec = getattr(sys.modules[name], "__spec__", None) if "." not in name else None
            if spec and spec.origin and Path(spec.origin).parent == self.script.parent:
                self.source_files.add(Path(spec.origin))
                del sys.modules[name]
