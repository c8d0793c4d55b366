"""Select one of the parameter vectors that give the same curve: ±w, φ + 2πn, permuted peaks.

The canonical vector is the one nearest the start. Without a start it has positive widths and
amplitudes, phases close to 0, and interchangeable terms in ascending order.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from pmlfit._typing import Array
from pmlfit.nonlinear.levenberg_marquardt import LevenbergMarquardtState
from pmlfit.nonlinear.model import Model
from pmlfit.nonlinear.objective import ChiSquareObjective
from pmlfit.nonlinear.variable_projection import VariableProjection

COMPARISON_ROW_COUNT = 300  # curves are compared on this many even rows, and as many steep ones
# Two curves are the same if their distance is within the sum of these three terms.
SCATTER_TOLERANCE = 1e-6
NORM_TOLERANCE = 1e-11
ROUNDING_TOLERANCE = 10
KEY_DECIMALS = 6  # sort keys are rounded, so that rounding error cannot break a tie
MAX_MOVES_PER_PARAMETER = 4
TINY = 1e-300  # keeps 0/0 out of a relative distance


def is_nearest_to_start(model: Model, p: Array, start: Array) -> bool:
    """Return whether `p` has the signs, the phases and the order of terms of `start`."""
    values, targets = p.tolist(), start.tolist()
    periods = _compute_periods(model, p)
    for index, is_linear in enumerate(model.is_linear.tolist()):
        if index in periods:  # sin² repeats after half of the period
            if not abs(values[index] - targets[index]) < periods[index] / 4:
                return False
        elif (periods or not is_linear) and not values[index] * targets[index] >= 0:
            return False
    return all(
        (values[first[0]] - values[second[0]]) * (targets[first[0]] - targets[second[0]]) > 0
        for first, second in model.interchangeable_groups
    )


def select_canonical(
    objective: ChiSquareObjective, state: LevenbergMarquardtState, start: Array
) -> Array:
    """Return the canonical equivalent of ``state.p``, which is that same object if it is canonical.

    `start` has NaN for each parameter without an initial value.
    """
    model = objective.model
    p = state.p
    values = model.evaluate(objective.columns, p)
    rows: slice | Array = slice(None)
    if len(values) > 2 * COMPARISON_ROW_COUNT and model.is_row_wise:
        steepest = np.argpartition(np.abs(np.diff(values)), -COMPARISON_ROW_COUNT)
        evenly_spaced = np.linspace(0, len(values) - 1, COMPARISON_ROW_COUNT).astype(int)
        rows = np.union1d(steepest[-COMPARISON_ROW_COUNT:], evenly_spaced)
    curve = replace(objective.select_rows(rows), y=values[rows])
    if curve.constraint is not None:  # centred on p, it rejects any move of a constrained parameter
        centred = replace(curve.constraint, target=curve.constraint.jacobian @ p)
        curve = replace(curve, constraint=centred)
    projection = VariableProjection(curve)
    tolerance = SCATTER_TOLERANCE * state.scatter + NORM_TOLERANCE * curve.target_norm
    tolerance += ROUNDING_TOLERANCE * state.rounding

    for _ in range(MAX_MOVES_PER_PARAMETER * len(p)):
        moves = list(_generate_moves(model, p, start))
        if not moves:
            break
        P, costs = projection.solve_linear(np.array(moves))
        P = np.vstack([p, P[costs < tolerance**2]])
        best_index = np.lexsort(_compute_sort_keys(model, P, start)[::-1])[0]
        if best_index == 0:
            break
        p = P[best_index]
    return p


def _compute_periods(model: Model, p: Array) -> dict[int, float]:
    """Return the period of each parameter that only shifts a wave."""
    periods = dict(model.phase_periods)
    for shift in model.shifts:
        if shift.periodic and shift.parameter not in periods:
            slope = shift.program(*np.zeros(len(model.variables)), *p)[1 + shift.parameter]
            periods[shift.parameter] = abs(2 * math.pi / slope)
    return periods


def _compute_sort_keys(model: Model, P: Array, start: Array) -> Array:
    """Return [criteria, rows of `P`], the most important criterion first. Lower is preferred."""
    scale = np.abs(P) + np.abs(start) + TINY
    is_negative = P < 0
    turns = np.zeros(len(P))
    for row, p in enumerate(P):
        for index, period in _compute_periods(model, p).items():
            scale[row, index] = period
            is_negative[row, index] = False
            turns[row] += abs(p[index] / period)
    inversions = np.zeros(len(P))
    for first, second in model.interchangeable_groups:
        inversions += P[:, first[0]] > P[:, second[0]]
    distances = np.nansum(((P - start) / scale)[:, np.isfinite(start)] ** 2, axis=1)
    negative_widths = np.sum(is_negative & ~model.is_linear, axis=1)
    negative_amplitudes = np.sum(is_negative & model.is_linear, axis=1)
    keys = [distances, negative_widths, negative_amplitudes, turns, inversions]
    return np.round(keys, KEY_DECIMALS)


def _generate_moves(model: Model, p: Array, start: Array) -> Iterator[Array]:
    """Yield changes of `p` that may leave the curve unchanged: flips, phase shifts and swaps."""
    target = np.nan_to_num(start)
    periods = _compute_periods(model, p)
    flippable = [
        index
        for index in np.flatnonzero(~model.is_linear).tolist()
        if index not in periods and (p[index] < 0) != (target[index] < 0)
    ]
    pairs = map(list, combinations(flippable, 2))
    for indices in [[], *([index] for index in flippable), *pairs, flippable]:
        flipped = p.copy()
        flipped[indices] *= -1
        if indices:
            yield flipped
        for index, period in periods.items():
            for phase in (p[index], -p[index]):
                # Half a turn negates the amplitude of sin, and a quarter does so for sin².
                quarters = np.round(4 * (target[index] - phase) / period) + np.arange(-2, 3)
                for shifted in phase + quarters * period / 4:
                    yield np.where(np.arange(len(p)) == index, shifted, flipped)
    for first, second in model.interchangeable_groups:
        swapped = p.copy()
        swapped[first + second] = p[second + first]
        yield swapped
