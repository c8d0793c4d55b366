"""Confidence intervals of parameters, derived values and solutions, from a likelihood profile."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import InputError, Option
from pmlfit.results.profile import Interval, LikelihoodProfile
from pmlfit.results.stats import compute_critical_value
from pmlfit.validation import scalars

if TYPE_CHECKING:
    from pmlfit.results.derived import DerivedFormulas

type EstimateState = Literal["", "fixed", "constrained", "at bound", "undetermined", "extrapolated"]

UNKNOWN_INTERVAL = (math.nan, math.nan)
MAX_CONFIDENCE_LEVEL = 1 - 1e-12  # about 7σ; closer to 1, Student's series has no digits left


@dataclass(frozen=True)
class Estimate:
    """A parameter, a derived value or a solution for x, with its error and its interval."""

    kind: Literal["parameter", "derived", "solution"]
    name: str  # its key in `Fit.compute_intervals`
    label: str  # its name in a report
    value: float  # NaN if there is no solution
    error: float  # NaN if it is unknown
    interval: Interval
    state: EstimateState = ""
    y: tuple[float, float] = (math.nan, math.nan)  # for a solution, the y and the error asked for


def check_request(confidence_level: Any, derived: Any, x_at: Any) -> tuple[float, list[Any]]:
    """Validate the arguments of `Fit.compute_intervals`. Return the level, and `x_at` as a list."""
    if not isinstance(derived, Mapping | None) or not isinstance(x_at, Iterable):
        raise InputError("derived must be a dict of formulas by name, and x_at a list of y.")
    level = scalars.check_float(confidence_level, "confidence_level")
    if not 0 < level <= MAX_CONFIDENCE_LEVEL:
        raise InputError(
            f"The confidence level is {level:.15g}, but must be a fraction between 0 and "
            f"{MAX_CONFIDENCE_LEVEL}, as in ",
            Option("confidence_level", 0.95),
        )
    return level, list(x_at)


def compute_gaussian_scale(confidence_level: float, ndf: int | None) -> float:
    """Return z/t, the factor for an error that is known, where the threshold is Student's t².

    The half-width of a sum is then √(t² s² + z² σ²), which is Banerjee's (1961) interval.
    """
    return compute_critical_value(confidence_level) / compute_critical_value(confidence_level, ndf)


@dataclass(frozen=True)
class ConfidenceRegion:
    """The parameters whose Δχ² is within the `threshold` of a confidence level."""

    profile: LikelihoodProfile
    confidence_level: float
    ndf: int | None  # of the scatter, if the errors come from it

    @property
    def threshold(self) -> float:
        """The Δχ² at an interval's end: z², or without σ the quantile of F(1, ndf)."""
        return compute_critical_value(self.confidence_level, self.ndf) ** 2

    def compute_parameter_interval(self, index: int) -> Interval:
        """Return the interval of the parameter at `index`."""
        return _convert_to_floats(self.profile.compute_interval(index, self.threshold))

    def compute_derived_interval(self, formulas: "DerivedFormulas", index: int) -> Interval:
        """Return the interval of the formula at `index`."""
        scales = np.ones(formulas.gradients.shape[1])
        first_external = len(scales) - formulas.external_count
        scales[first_external:] = compute_gaussian_scale(self.confidence_level, self.ndf)

        def evaluate(vector: Array) -> tuple[float, Array]:
            values, gradients = formulas.evaluate(vector * scales)
            return float(values[index]), gradients[index] * scales

        return _convert_to_floats(
            self.profile.compute_function_interval(
                evaluate, self.threshold, formulas.external_count
            )
        )

    def compute_solution_interval(self, x: float, y: float, y_error: float) -> Interval:
        """Return the interval about the solution `x` of curve(x) = `y` ± `y_error`."""
        y_error *= compute_gaussian_scale(self.confidence_level, self.ndf)
        return _convert_to_floats(
            self.profile.compute_crossing_interval(x, y, y_error, self.threshold)
        )


def _convert_to_floats(interval: Interval) -> Interval:
    return float(interval[0]), float(interval[1])
