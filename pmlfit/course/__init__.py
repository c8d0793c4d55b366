"""The lessons' support code: settings, training history, convergence diagnosis and output."""

from pmlfit._console import show_progress as progress
from pmlfit.course.convergence import Verdict, judge
from pmlfit.course.environment import install_excepthook
from pmlfit.course.history import History, check_loss
from pmlfit.course.lesson import Lesson
from pmlfit.course.loss_function import scan
from pmlfit.course.minimum import Minimum, find_minimum
from pmlfit.course.tracing import preserve_state

__all__ = [
    "History",
    "Lesson",
    "Minimum",
    "Verdict",
    "check_loss",
    "find_minimum",
    "judge",
    "preserve_state",
    "progress",
    "scan",
]

# Installed on import, to cover Ctrl-C during TensorFlow's import and mistakes above `Lesson(...)`.
install_excepthook(KeyboardInterrupt)
