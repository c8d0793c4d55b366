"""The figures of single lessons. Each function takes the data to draw, and returns a Figure."""

from pmlfit.course.figures.bayesian import densities, predictive
from pmlfit.course.figures.classes import (
    fisher_axis,
    histograms,
    plot_boundaries,
    plot_learning_curves,
    roc_curves,
)
from pmlfit.course.figures.generalisation import errors, polynomials
from pmlfit.course.figures.regularisation import (
    constraints,
    paths,
    plot_test_errors,
    plot_unit_balls,
    shrinkage,
    weights,
)
from pmlfit.course.figures.scans import line_scan, plot_measurements, scan
from pmlfit.course.figures.training import race

__all__ = [
    "constraints",
    "densities",
    "errors",
    "fisher_axis",
    "histograms",
    "line_scan",
    "paths",
    "plot_boundaries",
    "plot_learning_curves",
    "plot_measurements",
    "plot_test_errors",
    "plot_unit_balls",
    "polynomials",
    "predictive",
    "race",
    "roc_curves",
    "scan",
    "shrinkage",
    "weights",
]
