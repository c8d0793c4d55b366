"""A discriminant's performance on held-out events, from a test set or k-fold cross-validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._formatting import format_table
from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.plotting import discriminant as discriminant_plots
from pmlfit.plotting import style
from pmlfit.separation.events import WeightedSample
from pmlfit.separation.roc import RocCurve, check_yields, compute_significance
from pmlfit.validation import scalars
from pmlfit.validation.dataframes import ColumnNames

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_FOLDS = 1000  # each fold is a full training


@dataclass(frozen=True, eq=False, repr=False)
class ClassifierEvaluation:
    """The weighted performance of a discriminant. Each pair is for class A, then class B.

    Parameters
    ----------
    train, test : pair of WeightedSample
        The scores F of the training events and of the test events.
    passed : pair of ndarray of bool
        Whether each test event passes the cut.
    cut : float
        An event is classified as A if its F is above this.
    classes : pair of str
        The classes' names.
    is_cross_validated : bool
        Whether `train` and `test` are the same events, which invalidates the KS test.
    """

    train: tuple[WeightedSample, WeightedSample]
    test: tuple[WeightedSample, WeightedSample]
    passed: tuple[Array, Array]
    cut: float
    classes: ColumnNames
    is_cross_validated: bool = False

    @cached_property
    def roc(self) -> RocCurve:
        """The ROC curve of the test events."""
        return RocCurve.from_samples(*self.test)

    @property
    def auc(self) -> float:
        """The area under the ROC curve: 1 for a perfect separation, and 0.5 for none."""
        return self.roc.area

    @cached_property
    def _efficiencies_with_errors(self) -> list[tuple[float, float]]:
        return list(map(_compute_efficiency, self.test, self.passed))

    @property
    def efficiencies(self) -> tuple[float, ...]:
        """The fraction of each class's test events that pass the cut."""
        return tuple(value for value, _ in self._efficiencies_with_errors)

    @property
    def efficiency_errors(self) -> tuple[float, ...]:
        """The binomial errors of `efficiencies`."""
        return tuple(error for _, error in self._efficiencies_with_errors)

    @cached_property
    def ks_probabilities(self) -> tuple[float, ...]:
        """The Kolmogorov–Smirnov p-values of training against test F. Small means overtraining."""
        return tuple(map(_compute_ks_p_value, self.train, self.test))

    def compute_significance(self, yields: ArrayLike) -> tuple[float, float]:
        """Compute S / √(S + B) after the cut, from the test events.

        Parameters
        ----------
        yields : array-like of shape (2,)
            The numbers of A and of B that are expected before any cut.

        Returns
        -------
        value, error : float
            The error is from the finite test sample. It adds in quadrature the larger change for
            each efficiency moved by its error, as first order fails where few events pass.
        """
        expected = np.array(check_yields(yields))
        counts = expected * self.efficiencies
        value = float(compute_significance(*counts))
        changes = [
            max(abs(compute_significance(*(counts + sign * shift)) - value) for sign in (1, -1))
            for shift in np.diag(expected * self.efficiency_errors)
        ]
        return value, math.hypot(*changes)

    def format_rows(self) -> list[list[str]]:
        """Return the ROC area and the efficiencies as rows of [name, text]."""
        rows = [["ROC area, held out", f"{self.auc:.4f}"]]
        for letter, (value, error) in zip("AB", self._efficiencies_with_errors, strict=True):
            decimals = max(2, -1 - math.floor(math.log10(error)))  # two digits of the error
            text = f"{value:z.{decimals}%} ± {error:.{decimals}%}"
            rows.append([f"{letter} passing the cut, held out", text])
        return rows

    def __repr__(self) -> str:
        rows = self.format_rows()
        if not self.is_cross_validated:
            p_values = ", ".join(f"{p_value:.2g}" for p_value in self.ks_probabilities)
            rows.append(["KS probability of A and B", p_values])
        return format_table(rows)

    @style.use_style()
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the training and test F of both classes.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. Without it, a new figure also has the ROC curves.

        Returns
        -------
        Axes
            The axes with the distributions of F.
        """
        labels = discriminant_plots.format_class_labels(self.classes)
        if ax is None:
            _, (ax, roc_ax) = style.create_figure(1, 2, figsize=(13, 5.5))
            efficiency_A, efficiency_B = self.efficiencies
            roc_ax.plot(max(efficiency_B, 0), efficiency_A, "ko", zorder=3, label="cut")
            curves = {"train": RocCurve.from_samples(*self.train), "test": self.roc}
            discriminant_plots.plot_roc(roc_ax, curves, labels)
        p_values = None if self.is_cross_validated else self.ks_probabilities
        discriminant_plots.plot_overtraining(ax, self.train, self.test, p_values, self.cut, labels)
        return ax


def _compute_efficiency(sample: WeightedSample, passed: Array) -> tuple[float, float]:
    """Return the weighted fraction that passed, and its binomial error."""
    if passed.all() or not passed.any():
        # The binomial error would be 0, so use the length of Wilson's 68% interval.
        return float(passed.all()), 1 / (sample.effective_count + 1)
    weights = sample.normalised_weights
    efficiency = float(weights @ passed)
    return efficiency, float(np.linalg.norm(weights * (passed - efficiency)))


def _compute_ks_p_value(first: WeightedSample, second: WeightedSample) -> float:
    from scipy.special import kolmogorov  # imported here: it takes longer than most trainings

    cdfs = RocCurve.from_samples(first, second)
    distance = np.abs(cdfs.efficiency_A - cdfs.efficiency_B).max()
    sqrt_n = (1 / first.effective_count + 1 / second.effective_count) ** -0.5
    return float(kolmogorov((sqrt_n + 0.12 + 0.11 / sqrt_n) * distance))  # Stephens (1970)


class TrainedFisher(Protocol):
    """The attributes of a trained `Fisher` that cross-validation reads."""

    alpha: Array
    beta: float
    muA: Array
    muB: Array
    W: Array
    J: float
    classes: ColumnNames
    training_F: tuple[WeightedSample, WeightedSample]


def cross_validate(
    model: TrainedFisher,
    train: Callable[[WeightedSample, WeightedSample], TrainedFisher],
    A: WeightedSample,
    B: WeightedSample,
    folds: int,
    seed: int,
) -> ClassifierEvaluation:
    """Evaluate a discriminant by stratified k-fold cross-validation.

    Parameters
    ----------
    model : Fisher
        Trained on all of `A` and `B`. It sets the scale on which the folds' scores are pooled.
    train : callable
        Returns a discriminant, with its cut, for the two classes of a training fold.
    A, B : WeightedSample
    folds : int
    seed : int
        For the assignment of events to folds.

    Returns
    -------
    ClassifierEvaluation
    """
    folds = scalars.check_int(folds, "folds", 2, MAX_FOLDS)
    random = np.random.default_rng(scalars.check_seed(seed))
    fold_A = random.permutation(len(A)) % folds
    fold_B = random.permutation(len(B)) % folds
    scores = (np.empty(len(A)), np.empty(len(B)))
    passed = (np.empty(len(A), bool), np.empty(len(B), bool))
    for fold in range(folds):
        training_A = A[fold_A != fold]
        training_B = B[fold_B != fold]
        try:
            fold_model = train(training_A, training_B)
        except InputError as error:
            raise InputError(
                f"Training failed on fold {fold + 1} of folds={folds} ({len(training_A)} and "
                f"{len(training_B)} events): ",
                *error.parts,
            ) from None
        for k, (sample, assignment) in enumerate([(A, fold_A), (B, fold_B)]):
            test_rows = np.flatnonzero(assignment == fold)
            F = sample[test_rows].x @ fold_model.alpha
            passed[k][test_rows] = F + fold_model.beta > 0
            scores[k][test_rows] = _rescale_scores(F, fold_model, model)
    test = (WeightedSample(scores[0], A.weights), WeightedSample(scores[1], B.weights))
    return ClassifierEvaluation(
        model.training_F, test, passed, -model.beta, model.classes, is_cross_validated=True
    )


def _rescale_scores(F: Array, fold_model: TrainedFisher, model: TrainedFisher) -> Array:
    """Give a fold's F the midpoint and width that `model` has on that fold's training events.

    The norm of α differs between folds, greatly so for a heavy-tailed feature, and pooling the raw
    scores would put them out of order.
    """
    midpoint = (fold_model.muA + fold_model.muB) / 2
    width = np.sqrt(max(model.alpha @ fold_model.W @ model.alpha, 0))
    scale = width / np.sqrt(fold_model.J) if fold_model.J > 0 else 0.0
    return np.asarray(midpoint @ model.alpha + scale * (F - midpoint @ fold_model.alpha))
