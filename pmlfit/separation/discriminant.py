"""The interface that a trained linear discriminant and a loaded one share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._formatting import format_table
from pmlfit._typing import Array, TimeOrigin
from pmlfit.errors import InputError
from pmlfit.separation.events import WeightedSample, check_weighted_sample
from pmlfit.validation import arrays, dataframes
from pmlfit.validation.arrays import TableLike
from pmlfit.validation.dataframes import ColumnNames


class Discriminant(ABC):
    """F = xα, with the cut F + β > 0 for class A."""

    alpha: Array
    beta: float
    inputs: ColumnNames | None  # the names by which new data are matched, if there are any
    classes: ColumnNames = ("A", "B")
    clocks: Mapping[str, TimeOrigin] = MappingProxyType({})  # for features that are dates or times
    units: Mapping[str, str] = MappingProxyType({})  # by the name of a column that has one

    @abstractmethod
    def ProcessData(self, data: TableLike) -> Array:
        """Return F for each row of `data`."""

    def CalcVal(self, example: TableLike) -> float:
        """Return F for one example: a list of its features, or a Series or dict of them by name."""
        F = self.ProcessData(example)
        if len(F) != 1:
            raise InputError(f"CalcVal takes one example, not {len(F)}. Use ProcessData.")
        return float(F[0])

    def Classify(self, data: TableLike) -> Array:
        """Return True for each row of `data` with F + β > 0, which is class A."""
        return self.ProcessData(data) + self.beta > 0

    def require_training(self) -> None:
        """Raise InputError if there are no coefficients yet."""
        if not hasattr(self, "alpha"):
            raise InputError("There are no coefficients yet. Call CalcCoefficients first.")

    def check_features(self, data: TableLike) -> Array:
        """Return `data` as [examples, features], with the features in the order of training."""
        self.require_training()
        return arrays.check_predict_input(data, self.inputs, len(self.alpha))

    def check_sample(
        self, letter: str, data: TableLike, weights: ArrayLike | None
    ) -> WeightedSample:
        """Return `data` and `weights` as the sample of class `letter`."""
        x = self.check_features(data)
        if len(x) == 0:
            raise InputError(f"class{letter} is empty. Pass some events.")
        return check_weighted_sample(letter, data, x, weights)


@dataclass(eq=False)
class Cut(Discriminant):
    """A discriminant loaded from a file, without its training events."""

    columns: ColumnNames
    alpha: Array
    beta: float
    classes: ColumnNames = ("A", "B")
    clocks: Mapping[str, TimeOrigin] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        has_default_names = self.columns == dataframes.make_default_names(len(self.alpha))
        self.inputs = None if has_default_names else self.columns

    def ProcessData(self, data: TableLike) -> Array:
        """Return F = xα for each row of `data`, without β."""
        return np.asarray(self.check_features(data) @ self.alpha)


def format_coefficients(names: ColumnNames, deltaMu: Array, alpha: Array, Winv: Array) -> str:
    """Return a table with each feature's Δμ, α and row of W⁻¹."""
    rows = [["feature", "deltaMu", "alpha", "Winv"] + [""] * (len(alpha) - 1)]
    for j, name in enumerate(names):
        rows.append([name] + [f"{value: .6g}" for value in (deltaMu[j], alpha[j], *Winv[j])])
    return format_table(rows)
