"""The trust region of the Levenberg–Marquardt method: its subproblem and its radius update.

See J. J. Moré, "The Levenberg–Marquardt algorithm: implementation and theory" (1978), and
Nocedal and Wright, Numerical Optimization, 2nd edition, algorithm 4.1. Both functions work on one
problem or on a batch of problems, whose index is the leading axis.
"""

import numpy as np

from pmlfit._typing import Array

# The damping parameters tried, for a Jacobian whose columns have unit scale. Neighbours differ by a
# factor of 2.5, since a step needs only to be of the order of the radius.
DAMPINGS = np.append(0.0, np.geomspace(1e-28, 1e12, 100))
MIN_DENOMINATOR = 1e-30  # keeps a singular value of 0 from giving 0/0

# Actual over predicted reduction of the cost. Below the first ratio the linearised model has
# failed, and above the second it has held.
POOR_RATIO = 0.1
GOOD_RATIO = 0.5
SHRINK_FACTOR = 0.25
GROWTH_FACTOR = 3.0


def solve_subproblem(s: Array, z: Array, radius: Array | float) -> Array:
    """Return the least damped step that is no longer than `radius`, in the basis V.

    Parameters
    ----------
    s : array of shape (..., rank)
        The singular values of the scaled Jacobian, U diag(s) Vᵀ.
    z : array of shape (..., rank)
        Uᵀ times the residuals.
    radius : float or array of shape (...)
        The radius of the trust region, in scaled parameters.
    """
    numerator = s * z
    denominator = s * s + MIN_DENOMINATOR
    steps = numerator[..., None, :] / (denominator[..., None, :] + DAMPINGS[:, None])
    is_too_long = np.vecdot(steps, steps) > np.square(radius)[..., None]
    index = np.minimum(is_too_long.sum(axis=-1), len(DAMPINGS) - 1)
    step: Array = numerator / (denominator + DAMPINGS[index, None])
    return step


def update_radius[T: (float, Array)](
    step_length: T, actual_reduction: T, predicted_reduction: T
) -> T:
    """Return the radius for the next step: shorter than a poor step, longer than a good one.

    A rejected step has an `actual_reduction` of 0 or less, or NaN.
    """
    # Arithmetic on the comparisons serves floats and arrays alike, at a tenth of np.select's cost.
    is_fair = actual_reduction > POOR_RATIO * predicted_reduction
    is_good = actual_reduction > GOOD_RATIO * predicted_reduction
    factor = SHRINK_FACTOR + is_fair * (1 - SHRINK_FACTOR) + is_good * (GROWTH_FACTOR - 1)
    radius: T = factor * step_length
    return radius
