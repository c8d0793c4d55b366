"""The weighted events of a class, and their validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import EPS, Array
from pmlfit.errors import InputError
from pmlfit.linalg.chunking import BLOCK_CELLS, limit_blas_threads
from pmlfit.validation import arrays, dataframes
from pmlfit.validation.arrays import TableLike
from pmlfit.validation.dataframes import ColumnNames

MIN_EFFECTIVE_COUNT = 1 + 1e-9  # a covariance divides by N_eff − 1, which must exceed rounding


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """The events of one class.

    Parameters
    ----------
    x : ndarray of shape (n, p) or (n,)
        Each event's features, or its score.
    weights : ndarray of shape (n,), optional
        Non-zero weights. None counts each event once.
    """

    x: Array
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array) -> "WeightedSample":
        """Select events by an array of indices or a boolean mask."""
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        # Along the array's own memory order, `take` is several times faster than indexing.
        if self.x.flags.f_contiguous:
            x = self.x.T.take(indices, axis=-1).T
        else:
            x = self.x.take(indices, axis=0)
        return WeightedSample(x, None if self.weights is None else self.weights[indices])

    @property
    def normalised_weights(self) -> Array:
        """The weights, scaled to sum to 1."""
        if self.weights is None:
            return np.full(len(self), 1 / len(self))
        return np.asarray(self.weights / self.weights.sum())

    @cached_property
    def effective_count(self) -> float:
        """Kish's effective sample size, (Σw)² / Σw²."""
        if self.weights is None:
            return len(self)
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())

    def project(self, alpha: Array) -> "WeightedSample":
        """Return the same events as their scores F = xα."""
        if self.x.size <= BLOCK_CELLS:
            return WeightedSample(self.x @ alpha, self.weights)
        with limit_blas_threads():  # BLAS's spinning threads would slow the next training
            return WeightedSample(self.x @ alpha, self.weights)


def check_weighted_sample(
    letter: str, table: TableLike, x: Array, weights: ArrayLike | None
) -> WeightedSample:
    """Validate the weights of class `letter`, and drop the events whose weight is 0.

    `x` is the validated array of `table`, whose index must match that of the weights.
    """
    if weights is None:
        return WeightedSample(x)
    name = f"weights{letter}"
    dataframes.require_same_rows(**{f"class{letter}": table, name: weights})
    w = arrays.broadcast_to_rows(weights, name, len(x))
    max_weight = max(w.max(), -w.min())
    if w.sum() <= EPS * len(w) * max_weight:
        raise InputError(
            f"The weights of class {letter} sum to {w.sum():.3g}, but their sum must be above 0. "
            "Check their signs, or use more events."
        )
    sample = WeightedSample(x, w / max_weight)
    return sample if w.all() else sample[w != 0]


def check_training_samples(
    classA: TableLike,
    classB: TableLike,
    columns: Sequence[str] | None,
    weightsA: ArrayLike | None,
    weightsB: ArrayLike | None,
) -> tuple[WeightedSample, WeightedSample, ColumnNames | None, ColumnNames]:
    """Validate the arguments of `Fisher.CalcCoefficients`.

    Parameters
    ----------
    classA, classB : array-like, DataFrame or dict of columns
    columns : sequence of str or None
        Selects and orders a table's columns. If it holds none of their names, it renames them.
    weightsA, weightsB : array-like or None

    Returns
    -------
    A, B : WeightedSample
    input_names : tuple of str or None
        The names by which later data are matched, or None to match by position.
    display_names : tuple of str
        The names to print.
    """
    table_names = dataframes.get_column_names(classA) or dataframes.get_column_names(classB)
    requested_names = None if columns is None else tuple(map(str, columns))
    is_renaming = table_names and requested_names and set(table_names).isdisjoint(requested_names)
    input_names = table_names if is_renaming else requested_names or table_names
    xA = _check_features(classA, input_names, "classA")
    xB = _check_features(classB, input_names, "classB")
    p = xA.shape[1]
    if xB.shape[1] != p:
        raise InputError(f"classA has {p} features and classB {xB.shape[1]}. Give both the same.")
    if p > arrays.MAX_SHORT_SIDE:
        raise InputError(f"There are {p} features. The limit is {arrays.MAX_SHORT_SIDE:,}.")
    if requested_names is not None and len(requested_names) != p:
        raise InputError(
            f"columns has {len(requested_names)} names for {p} features. Give one for each."
        )

    A = check_weighted_sample("A", classA, xA, weightsA)
    B = check_weighted_sample("B", classB, xB, weightsB)
    if min(len(A), len(B)) < 2:
        raise InputError(f"The classes have {len(A)} and {len(B)} examples. Each needs at least 2.")
    for letter, sample in (("A", A), ("B", B)):
        if sample.effective_count <= MIN_EFFECTIVE_COUNT:
            raise InputError(
                f"The weights of class {letter} leave {sample.effective_count:.3g} effective "
                "events, (Σw)² / Σw², but a covariance needs more than 1. Use more events."
            )
    return A, B, input_names, requested_names or input_names or dataframes.make_default_names(p)


def _check_features(table: TableLike, names: ColumnNames | None, argument_name: str) -> Array:
    if names and dataframes.is_table(table):
        table = dataframes.select_columns(table, names, argument_name)
    return arrays.check_matrix(table, argument_name)
