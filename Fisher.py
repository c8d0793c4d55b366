"""The Fisher discriminant, from Adrian Bevan's lecture.

    F = αᵀx + β,    α = W⁻¹(μ_A − μ_B),    W = C_A + C_B

Of all directions, α gives the largest separation J = (αᵀ(μ_A − μ_B))² / αᵀWα.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmlfit import InputError, separation
from pmlfit.separation import ClassifierEvaluation, RocCurve, WeightedSample


class Fisher(separation.Discriminant):
    """Train with `CalcCoefficients`. Then `ProcessData` and `CalcVal` give F, and `Classify` cuts.

    A class of events is [examples, features]: an array, a DataFrame, or a dict of columns.

    Parameters
    ----------
    name : str
        The title of the printed summary.
    """

    def __init__(self, name: str = "Fisher") -> None:
        self.name = name

    def CalcCoefficients(
        self,
        classA: Any,
        classB: Any,
        columns: Sequence[str] | None = None,
        *,
        weightsA: ArrayLike | None = None,
        weightsB: ArrayLike | None = None,
    ) -> None:
        """Compute α, and put the cut halfway between the classes.

        This sets `alpha`, `beta`, `muA`, `muB`, `deltaMu`, `W`, `Winv` and `J`.

        Parameters
        ----------
        classA, classB : array-like, DataFrame or dict of columns
            The signal and the background.
        columns : sequence of str, optional
            Names the features, or selects them from a table.
        weightsA, weightsB : array-like, optional
            One weight for each event, which may be negative.
        """
        A, B, inputs, names = separation.check_training_samples(
            classA, classB, columns, weightsA, weightsB
        )

        muA, CA = separation.compute_mean_and_covariance(A)
        muB, CB = separation.compute_mean_and_covariance(B)
        W = CA + CB
        Winv = separation.invert_covariance(W, A, B, muA, muB)
        separation.check_finite_separation(Winv, muA, muB, names)
        deltaMu = muA - muB
        alpha = Winv @ deltaMu

        self.columns = names
        self.inputs = inputs
        self.muA = muA.value
        self.muB = muB.value
        self.deltaMu = deltaMu
        self.W = W
        self.Winv = Winv.matrix
        self._inverse = Winv
        self.alpha = alpha
        self.J = float(alpha @ deltaMu)  # the value of J's formula at its maximum
        self.training_F = (A.project(alpha), B.project(alpha))
        self.ChooseCut()

    def ProcessData(self, data: Any) -> NDArray[Any]:
        """Return F = xα for each row of `data`, without β, as on the slide."""
        x = self.check_features(data)
        return np.asarray(x @ self.alpha)

    def ChooseCut(
        self, *, efficiency: float | None = None, yields: ArrayLike | None = None
    ) -> None:
        """Set β from the training events, so that the cut is F + β > 0.

        With no argument, the cut is halfway between the two means.

        Parameters
        ----------
        efficiency : float, optional
            The fraction of A to keep.
        yields : array-like of shape (2,), optional
            The numbers (S, B) of A and B that are expected before any cut. The cut then has the
            largest S / √(S + B), among those that enough background events support.
        """
        self.require_training()
        if efficiency is not None and yields is not None:
            raise InputError("efficiency and yields each decide the cut. Give only one.")
        if efficiency is not None:
            cut = RocCurve.from_samples(*self.training_F).find_efficiency_cut(efficiency)
        elif yields is not None:
            cut = RocCurve.from_samples(*self.training_F).find_significance_cut(yields)
        else:
            cut = float(self.alpha @ (self.muA + self.muB) / 2)
        self.beta = -cut
        self._cut_options: dict[str, Any] = {"efficiency": efficiency, "yields": yields}

    def Evaluate(
        self,
        classA: Any,
        classB: Any,
        *,
        weightsA: ArrayLike | None = None,
        weightsB: ArrayLike | None = None,
    ) -> ClassifierEvaluation:
        """Test the discriminant on events that were not used in training.

        Parameters
        ----------
        classA, classB : array-like, DataFrame or dict of columns
        weightsA, weightsB : array-like, optional

        Returns
        -------
        ClassifierEvaluation
            The `roc`, its area `auc`, the cut's `efficiencies` with their errors, and `plot`.
        """
        A = self.check_sample("A", classA, weightsA).project(self.alpha)
        B = self.check_sample("B", classB, weightsB).project(self.alpha)
        passed = (A.x + self.beta > 0, B.x + self.beta > 0)
        return ClassifierEvaluation(self.training_F, (A, B), passed, -self.beta, self.classes)

    def CrossValidate(
        self,
        classA: Any,
        classB: Any,
        *,
        weightsA: ArrayLike | None = None,
        weightsB: ArrayLike | None = None,
        folds: int = 5,
        seed: int = 0,
    ) -> ClassifierEvaluation:
        """Test on the training events themselves, each fold with an α and a cut from the others.

        Parameters
        ----------
        classA, classB : array-like, DataFrame or dict of columns
        weightsA, weightsB : array-like, optional
        folds : int
            The number of parts that the events are shuffled into.
        seed : int
            For the shuffle.

        Returns
        -------
        ClassifierEvaluation
        """
        A = self.check_sample("A", classA, weightsA)
        B = self.check_sample("B", classB, weightsB)
        return separation.cross_validate(self, self._train_fold, A, B, folds, seed)

    def _train_fold(self, A: WeightedSample, B: WeightedSample) -> "Fisher":
        fisher = type(self)()  # so that a subclass's own formula is the one that is tested
        fisher.CalcCoefficients(A.x, B.x, weightsA=A.weights, weightsB=B.weights)
        fisher.ChooseCut(**self._cut_options)
        return fisher

    def Ranking(self) -> list[tuple[str, float, float]]:
        """Return each feature's name, the J lost without it and its J alone, by decreasing loss."""
        self.require_training()
        J_lost, J_alone = separation.compute_feature_importance(self._inverse, self.W, self.deltaMu)
        order = np.lexsort((-J_alone, -J_lost))
        return [(self.columns[j], float(J_lost[j]), float(J_alone[j])) for j in order]

    def Print(self) -> None:
        """Print J and β, and for each feature Δμ, α and its row of W⁻¹."""
        print(self)

    def __str__(self) -> str:
        if not hasattr(self, "alpha"):
            return f"{self.name}: not trained yet"
        table = separation.format_coefficients(self.columns, self.deltaMu, self.alpha, self.Winv)
        return f"{self.name}: J = {self.J:.6f}, beta = {self.beta:.6g}\n{table}"
