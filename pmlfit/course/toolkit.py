"""The documented import path of what PracticalMachineLearning.py needs from the library.

Students keep edited copies of that file, so these names are stable while their modules are not.
"""

from pmlfit._formatting import format_plus_minus as plus_minus
from pmlfit.course.figures.training import add_heading, create_panels, plot_history, plot_path
from pmlfit.course.minimum import ensure_lowest
from pmlfit.plotting.style import BLUE, GREY, RED, subsample_indices
from pmlfit.plotting.style import create_figure as figure
from pmlfit.validation.arrays import check_matrix, check_vector
from pmlfit.validation.scalars import check_float, check_int
from pmlfit.validation.uncertainties import check_sigma

__all__ = [
    "BLUE",
    "GREY",
    "RED",
    "add_heading",
    "check_float",
    "check_int",
    "check_matrix",
    "check_sigma",
    "check_vector",
    "create_panels",
    "ensure_lowest",
    "figure",
    "plot_history",
    "plot_path",
    "plus_minus",
    "subsample_indices",
]
