"""Open a lesson as a page, with a control for each setting. It runs again on every change or save.

Any other flags go to the lesson, as its first settings. Ctrl-C stops the server.
"""

from argparse import REMAINDER, ArgumentParser, Namespace

from pmlfit.course.live.controls import parse_overrides
from pmlfit.course.live.server import serve_lesson
from pmlfit.course.runner import require_script
from pmlfit.errors import InputError
from pmlfit.validation.scalars import check_int

MAX_PORT = 65_535


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("lesson", metavar="LESSON.py")
    parser.add_argument("--port", metavar="N", help="default: the first free one from 8501")
    parser.add_argument("lesson_arguments", nargs=REMAINDER, metavar="FLAGS")


def run_command(args: Namespace) -> None:
    script = require_script(args.lesson)
    overrides = parse_overrides(args.lesson_arguments)
    port_text = " ".join(overrides.pop("port")) if "port" in overrides else args.port
    port = None
    if port_text is not None:
        if not port_text.isdecimal():
            raise InputError(f"--port takes a whole number, not {port_text!r}.")
        port = check_int(int(port_text), "--port", 1, MAX_PORT)
    serve_lesson(script, overrides, port)
