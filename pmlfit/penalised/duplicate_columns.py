"""Detection of equal columns, such as SⱼSₖ and SₖSⱼ.

The data determine only the sum of their coefficients. Solving for that sum is less work, and
dividing it evenly makes the result independent of the column order.
"""

from functools import lru_cache

import numpy as np

from pmlfit._typing import Array
from pmlfit.penalised.designs import DenseDesign, GramDesign

# The rounding error of a column's projection on a unit vector, relative to the column's norm.
PROJECTION_TOLERANCE = 1e-12


def group_duplicates(design: GramDesign | DenseDesign) -> tuple[Array, Array] | None:
    """Group the columns whose projections on two random directions are equal.

    Returns
    -------
    tuple of Array, or None
        The first column of each group, and each column's group. None if all columns differ.
    """
    # Aᵀy is a projection that is already computed, and it usually separates all the columns.
    if _sort_projections(design, design.Aty / (np.sqrt(design.tss) or 1))[1].all():
        return None
    order, differs = _sort_projections(design, _compute_fingerprint(design, seed=0))
    if differs.all():
        return None
    second_fingerprint = _compute_fingerprint(design, seed=1)[order]
    differs |= np.abs(np.diff(second_fingerprint)) > PROJECTION_TOLERANCE * design.norm[order[1:]]
    starts_group = np.append(True, differs)
    first_in_group = np.minimum.reduceat(order, np.flatnonzero(starts_group))
    representatives = np.empty_like(order)
    representatives[order] = first_in_group[np.cumsum(starts_group) - 1]
    return np.unique(representatives, return_inverse=True)


def _sort_projections(design: GramDesign | DenseDesign, projections: Array) -> tuple[Array, Array]:
    """Return the sorting order, and whether each projection differs from its predecessor."""
    order = projections.argsort()
    ordered = projections[order]
    return order, ordered[1:] - ordered[:-1] > PROJECTION_TOLERANCE * design.norm[order[1:]]


def _compute_fingerprint(design: GramDesign | DenseDesign, seed: int) -> Array:
    if isinstance(design, DenseDesign):
        return design.project(_draw_direction(design.n, seed))
    weights = _draw_direction(len(design.norm), seed) / design.nonzero_norm
    fingerprint: Array = weights @ design.AtA
    return fingerprint


@lru_cache(maxsize=16)
def _draw_direction(length: int, seed: int) -> Array:
    direction = np.random.default_rng(seed).standard_normal(length)
    direction /= np.linalg.norm(direction)
    return direction
