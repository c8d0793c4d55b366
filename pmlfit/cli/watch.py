"""Run a lesson again each time that it is saved. TensorFlow stays loaded, so answers come quickly.

Flags after the file's name go to the lesson. Ctrl-C stops watching.
"""

import sys
import time
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from pmlfit._console import INTERRUPTED_EXIT_CODE
from pmlfit.course.runner import LessonRunner, require_script

DEBOUNCE_MILLISECONDS = 20  # an editor's save is several file events in quick succession
FIRST_RUN_DELAY_MILLISECONDS = 100  # lets the watch begin, so no save during that run is missed


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("lesson", metavar="LESSON.py")
    parser.add_argument("lesson_arguments", nargs=REMAINDER, metavar="FLAGS")


def run_command(args: Namespace) -> None:
    runner = LessonRunner(require_script(args.lesson))
    with suppress(KeyboardInterrupt):
        _run_on_each_save(runner, args.lesson_arguments)


def _run_on_each_save(runner: LessonRunner, arguments: list[str]) -> None:
    from watchfiles import watch

    script = runner.script
    # Watch the directory, as many editors save by replacing the file.
    events = watch(
        script.parent,
        recursive=False,
        step=DEBOUNCE_MILLISECONDS,
        rust_timeout=FIRST_RUN_DELAY_MILLISECONDS,
        yield_on_timeout=True,
    )
    has_run = False
    for changes in events:
        saved_files = {Path(name) for _, name in changes}
        if (has_run and not saved_files & runner.source_files) or not script.exists():
            continue
        start_time = time.perf_counter()
        if runner.run(arguments) == INTERRUPTED_EXIT_CODE:
            return
        has_run = True
        seconds = time.perf_counter() - start_time
        message = f"Ran in {seconds:.1f} s. Save {script.name} to run it again; Ctrl-C stops."
        print(f"\n--- {message} ---\n", file=sys.stderr, flush=True)
