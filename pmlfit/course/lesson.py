"""One run of a lesson: its flags, its tables or JSON, and its saved figures."""

import importlib
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pmlfit._console import is_notebook, print_json, run_with_exit_code
from pmlfit._formatting import format_table
from pmlfit.course import environment, setting_validators, settings
from pmlfit.course.convergence import Verdict
from pmlfit.errors import FitError, InputError
from pmlfit.plotting.style import use_style

if TYPE_CHECKING:
    from matplotlib.animation import Animation
    from matplotlib.figure import Figure

MAX_TABLE_COLUMNS = 16  # a wider table would wrap several times in a terminal
ABBREVIATED_COLUMN_COUNT = 6  # the columns that are kept of a wider table
MIN_FIXED_POINT = 0.01  # a column of smaller numbers would show mostly zeros
MAX_FIXED_POINT = 1e7  # a larger number is printed with an exponent
PNG_COMPRESSION_LEVEL = 1  # zlib's fastest; the default of 6 doubles the time to save a figure

# A flat script has no `with` block to hold a device or a style. These hold them until the lesson
# finishes or, after an error, until the next one starts.
_device_scope = ExitStack()
_style_scope = ExitStack()


class LessonObserver(Protocol):
    """A front end that follows a running lesson, such as the live page."""

    def on_settings(self, lesson: "Lesson") -> None:
        """Receive the lesson once `defaults` and `comments` are set, before flags are parsed."""

    def on_figure(self, path: Path) -> None:
        """Receive the path of a figure or a film, once it is completely written."""


observers: list[LessonObserver] = []


class Lesson:
    """Replace the settings above this call with any flags, check them, and collect the output.

    Parameters
    ----------
    name : str
        Selects the limits of the settings. In a notebook it also names the output directory.

    Attributes
    ----------
    settings : dict
        The settings by name, after the flags. `defaults` has them as the script assigns them.
    comments : dict
        The trailing comment of each setting.
    plots : bool
        False under ``--no_plots``.
    output_directory : Path
    """

    def __init__(self, name: str) -> None:
        caller = sys._getframe(1)
        self.name = name
        self._results: dict[str, Any] = {}
        self._saved_paths: dict[str, Path] = {}
        self._failures: dict[str, str] = {}
        _device_scope.close()
        _style_scope.close()
        environment.install_excepthook(InputError, FitError, OSError, MemoryError)
        if environment.is_interactive():
            self._apply_settings(caller)
        elif status := run_with_exit_code(lambda: self._apply_settings(caller)):
            sys.exit(status)

    def _apply_settings(self, caller: FrameType) -> None:
        namespace = caller.f_globals
        source = settings.read_source(caller)
        self.comments = settings.find_settings(source, caller.f_lineno)
        # At a prompt, or if the settings are in another cell, use the names that have rules.
        names = self.comments or setting_validators.get_rules(self.name)
        self.defaults = {
            name: namespace[name]
            for name in names
            if name in namespace and settings.is_flag_value(namespace[name])
        }
        for observer in observers:
            observer.on_settings(self)

        script = environment.get_script_path(caller)
        directory = Path("output", script.stem.removeprefix("Example_") if script else self.name)
        introduction = settings.extract_introduction(source)
        parser = settings.build_parser(introduction, self.defaults, self.comments, directory)
        arguments = parser.parse_args(sys.argv[1:] if script else [])
        self.settings = {name: getattr(arguments, name) for name in self.defaults}
        namespace.update(setting_validators.check_settings(self.name, self.settings))

        self._is_json: bool = arguments.json
        self.output_directory: Path = arguments.output_dir
        self.plots = not arguments.no_plots
        if self.plots:
            _check_writable(self.output_directory)
            _style_scope.enter_context(use_style())
        self.say(settings.format_settings(self.settings))

    def use_device(self, device: str, size: int = 0) -> None:
        """Place TensorFlow's work on `device` until the lesson finishes.

        Parameters
        ----------
        device : str
            ``"auto"``, ``"cpu"``, ``"gpu"``, or one GPU such as ``"gpu:1"``.
        size : int
            The number of values that one step reads, from which ``"auto"`` selects the device.
        """
        from pmlfit.backend import choose_device, freeze_import, tf

        tf.get_logger().setLevel("ERROR")  # rerunning a lesson triggers its retracing warning
        _device_scope.close()
        _device_scope.enter_context(tf.device(choose_device(device, size)))
        if self.plots and "matplotlib.pyplot" not in sys.modules:
            # TensorFlow's first operation registers all the others, for 0.1 s without the GIL.
            with freeze_import("matplotlib.pyplot"), ThreadPoolExecutor() as executor:
                executor.submit(tf.raw_ops.NoOp)
                importlib.import_module("matplotlib.pyplot")

    def say(self, text: object) -> None:
        """Print `text`, except under ``--json``."""
        if not self._is_json:
            print(text, flush=True)

    def table(
        self,
        title: str,
        heads: Sequence[str],
        rows: Mapping[str, Iterable[Any]],
        digits: str = ".6g",
    ) -> None:
        """Print a table by rows.

        Parameters
        ----------
        title : str
        heads : sequence of str
            The column headings. Of more than `MAX_TABLE_COLUMNS`, only the first few are printed.
        rows : mapping
            {label: values}. A short row is padded with blanks.
        digits : str
            The format specification of floats.
        """
        lines = [["", *heads], *([label, *row] for label, row in rows.items())]
        if len(heads) > MAX_TABLE_COLUMNS:
            lines = [line[: 1 + ABBREVIATED_COLUMN_COUNT] for line in lines]
            lines[0].append(f"and {len(heads) - ABBREVIATED_COLUMN_COUNT:,} more")
        self._print_table(title, lines, digits)

    def columns(
        self, title: str, columns: Mapping[str, Iterable[Any]], digits: str = ".6g"
    ) -> None:
        """Print a table from {heading: values}, with floats in the format `digits`."""
        self._print_table(title, [list(columns), *zip(*columns.values(), strict=True)], digits)

    def _print_table(self, title: str, lines: Sequence[Sequence[Any]], digits: str) -> None:
        columns = [_format_column(column, digits) for column in zip_longest(*lines)]
        self.say(f"\n{title}\n" + format_table(list(zip(*columns, strict=True))))

    def record(self, **results: Any) -> None:
        """Add `results` to the object that ``--json`` prints."""
        self._results.update(results)

    def report(self, verdict: Verdict, name: str = "Status") -> None:
        """Print `verdict` under the label `name`. A divergence makes `finish` exit with 1."""
        self.say(f"{name}: {verdict}")
        self._failures.pop(name, None)  # from an earlier run of the same cell
        if verdict.status == "diverged":
            self._failures[name] = verdict.advice

    def save(self, name: str, figure: "Figure") -> None:
        """Save `figure` as ``name.png`` in the output directory. A notebook also displays it."""
        path = self.output_directory / f"{name}.png"
        figure.savefig(path, pil_kwargs={"compress_level": PNG_COMPRESSION_LEVEL})
        self._register_file(path, figure)

    def save_film(self, name: str, film: "Animation") -> None:
        """Save `film` as ``name.gif`` in the output directory. A notebook also displays it."""
        path = self.output_directory / f"{name}.gif"
        film.save(path, writer="pillow", fps=5, dpi=70)
        self._register_file(path)

    def _register_file(self, path: Path, figure: "Figure | None" = None) -> None:
        from matplotlib import pyplot

        self._saved_paths[path.name] = path
        for observer in observers:
            observer.on_figure(path)
        if is_notebook():
            environment.display_image(path)
        if is_notebook() or not self._can_open_windows():
            pyplot.close(figure)  # None closes the current figure

    def _can_open_windows(self) -> bool:
        from matplotlib import pyplot

        if self._is_json or not os.isatty(1):
            return False
        return pyplot.gcf().canvas.required_interactive_framework is not None

    def finish(self) -> None:
        """Print the JSON or open the figures. A script exits with 1 if a descent diverged."""
        _device_scope.close()
        with _style_scope:
            status = run_with_exit_code(self._present_results)
        if status and not environment.is_interactive():
            sys.exit(status)

    def _present_results(self) -> None:
        if self._is_json:
            figures = [str(path) for path in self._saved_paths.values()]
            print_json(self._results | {"settings": self.settings, "figures": figures})
        if self._saved_paths:
            from matplotlib import pyplot

            self.say(f"\nSaved in {self.output_directory}: {', '.join(self._saved_paths)}")
            if pyplot.get_fignums() and self._can_open_windows():
                pyplot.show()
        if self._failures:
            raise FitError(next(iter(self._failures.values())))


def _check_writable(output_directory: Path) -> None:
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_directory).close()
    except OSError as error:
        raise InputError(
            f"Can't save figures in {output_directory} ({error.strerror}). "
            "Choose another --output_dir, or use --no_plots."
        ) from None


def _format_column(column: Sequence[Any], digits: str) -> list[str]:
    # `item` converts a NumPy or TensorFlow scalar to a Python number.
    values = [np.asarray(value).item() if hasattr(value, "shape") else value for value in column]
    magnitudes = [abs(value) for value in values if isinstance(value, float) and np.isfinite(value)]
    if digits.endswith("f") and 0 < max(magnitudes, default=0) < MIN_FIXED_POINT:
        digits = ".3e"
    return [_format_cell(value, digits) for value in values]


def _format_cell(value: Any, digits: str) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if np.isnan(value):
        return "-"
    return format(value, ".3e" if abs(value) > MAX_FIXED_POINT else "z" + digits)
