"""Prior knowledge of the free parameters: box bounds and Gaussian constraints."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import InputError, Option
from pmlfit.validation import scalars
from pmlfit.validation.dataframes import ColumnNames

if TYPE_CHECKING:
    from uncertainties import UFloat

# Below this eigenvalue of a correlation matrix, its inverse keeps fewer than four digits.
MIN_CORRELATION_EIGENVALUE = 1e-12


@dataclass(frozen=True, eq=False)
class Bounds:
    """The limits `lower` ≤ p ≤ `upper` of each free parameter, which are ±inf where it has none."""

    lower: Array
    upper: Array

    def clip(self, p: Array) -> Array:
        """Return the nearest point within the bounds, for one p or for each row."""
        clipped: Array = np.minimum(np.maximum(p, self.lower), self.upper)
        return clipped

    def find_active(self, p: Array, direction: Array | float = 0.0) -> Array:
        """Return the mask of the parameters at a bound that `direction` does not lead away from."""
        is_active: Array = (p <= self.lower) & (direction <= 0)
        return is_active | (p >= self.upper) & (direction >= 0)

    def linearise(self, p: Array) -> Array:
        """Return [∂c/∂p, c] for c = p − lower and c = upper − p, one column per finite bound."""
        identity = np.eye(len(p))
        slacks = np.concatenate([p - self.lower, self.upper - p])
        block = np.concatenate([np.concatenate([identity, -identity], axis=1), slacks[None]])
        return block[:, slacks < math.inf]

    def compute_step_fraction(self, p: Array, step: Array) -> float:
        """Return the fraction of `step` that first takes a parameter onto a bound, at most 1.

        A parameter that is at that bound already is ignored, since `clip` keeps it there.
        """
        fractions = (np.where(step > 0, self.upper, self.lower) - p) / step
        # The margin makes the step overshoot its rounding, so that `clip` lands on the bound.
        return min(1.0, float(fractions[fractions > 0].min(initial=1.0)) * (1 + 1e-9))


@dataclass(frozen=True, eq=False)
class GaussianConstraint:
    """The term ‖target − jacobian @ p‖² of the cost: a Gaussian prior on some of the parameters."""

    jacobian: Array  # [constrained parameters, free parameters]
    target: Array
    deviations: tuple["UFloat", ...] = ()  # the random part of `target`: independent 0 ± 1

    def compute_residuals(self, p: Array) -> Array:
        """Return the whitened residuals, for one p or for each row."""
        residuals: Array = self.target - p @ self.jacobian.T
        return residuals

    def linearise(self, p: Array) -> Array:
        """Return [Jacobian, residuals], of shape [free parameters + 1, constrained parameters]."""
        return np.vstack([self.jacobian.T, self.compute_residuals(p)])

    def build_error_sources(self, covariance_factor: Array) -> tuple["UFloat", ...]:
        """Return an independent 0 ± 1 for each column, correlated with the constraining values.

        Each is the sum of the response to `deviations`, and of a new variable for the data's share.
        """
        from uncertainties import ufloat

        responses = (self.jacobian @ covariance_factor).T
        variances, directions = np.linalg.eigh(np.eye(len(responses)) - responses @ responses.T)
        data_responses = directions * np.sqrt(np.maximum(variances, 0))
        variables = [*self.deviations, *(ufloat(0, 1) for _ in variances)]
        return tuple(np.hstack([responses, data_responses]) @ variables)


def build_gaussian_constraint(
    values: Mapping[str, "UFloat"], free: ColumnNames
) -> GaussianConstraint:
    """Return the constraint that holds each named parameter to its value, with correlations."""
    from uncertainties import correlation_matrix

    errors = np.array([value.std_dev for value in values.values()])
    eigenvalues, eigenvectors = np.linalg.eigh(correlation_matrix(list(values.values())))
    if eigenvalues[0] < MIN_CORRELATION_EIGENVALUE:
        raise InputError(
            f"The values of {', '.join(values)} in ",
            Option("fixed"),
            " are fully correlated, so their covariance matrix is singular. Constrain one of "
            "them, and write the others in terms of it in the model.",
        )
    whitening = (eigenvectors / np.sqrt(eigenvalues)).T / errors
    jacobian = np.zeros((len(values), len(free)))
    jacobian[:, [free.index(name) for name in values]] = whitening
    means = np.array([value.nominal_value for value in values.values()])
    deviations = whitening @ (np.array(list(values.values())) - means)
    return GaussianConstraint(jacobian, whitening @ means, tuple(deviations))


def check_limits(limits: Any, name: str) -> tuple[float, float]:
    """Return the (lower, upper) of parameter `name`, with ±inf in place of None."""
    try:
        lower, upper = limits
    except (TypeError, ValueError):
        raise InputError(
            f"bounds[{name!r}] must be a pair (lower, upper), such as (0, None), got {limits!r}."
        ) from None
    lower = _check_limit(lower, -math.inf, f"The lower bound of {name}")
    upper = _check_limit(upper, math.inf, f"The upper bound of {name}")
    if lower >= upper:
        raise InputError(
            f"The lower bound of {name} ({lower:g}) must be below its upper bound ({upper:g}). "
            "To hold it at one value, use ",
            Option("fixed"),
            ".",
        )
    return lower, upper


def _check_limit(limit: Any, default: float, description: str) -> float:
    if limit is None or (isinstance(limit, float | np.floating) and limit == default):
        return default
    return scalars.check_float(limit, description)


def build_bounds(limits: Mapping[str, tuple[float, float]], free: ColumnNames) -> Bounds | None:
    """Return the bounds of the `free` parameters, or None if none of their `limits` is finite."""
    lower, upper = np.array([limits.get(name, (-math.inf, math.inf)) for name in free]).T
    return Bounds(lower, upper) if np.isfinite([lower, upper]).any() else None
