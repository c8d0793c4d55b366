"""pmlfit's fits as scikit-learn estimators, for `Pipeline`, `GridSearchCV` and `cross_val_score`.

λ is that of pmlfit, whose loss is a sum over the rows. A regressor's `sample_weight` is 1/σ².
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'pmlfit_sklearn needs scikit-learn 1.6 or later. Run: pip install "scikit-learn>=1.6"'
    ) from error

import pmlfit
from Fisher import Fisher
from pmlfit._typing import Array
from pmlfit.penalised.path import SolverMethod
from pmlfit.validation import arrays

__all__ = ["ElasticNet", "FisherClassifier", "Lasso", "LeastSquares", "Ridge"]

_SINGULAR_REASON = "One feature separates this check's classes perfectly, so W is singular."
# For `check_estimator(..., expected_failed_checks=...)`. The regressors pass every check.
FISHER_EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "An event weight is not a count of copies: C divides by Σw − Σw²/Σw, not by Σw − 1."
    ),
    "check_sample_weights_not_overwritten": _SINGULAR_REASON,
    "check_sample_weights_shape": _SINGULAR_REASON,
}


def _check_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = arrays.broadcast_to_rows(sample_weight, "sample_weight", row_count)
    if not weights.any():
        raise pmlfit.InputError("Every sample_weight is zero. At least one must be non-zero.")
    return weights


class _Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]  # scikit-learn is untyped
    def _fit_arrays(self, X: Array, y: Array, sigma: Array | None) -> pmlfit.Fit:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and set `coef_`, `intercept_` and `fit_`, which is the `pmlfit.Fit`.

        Parameters
        ----------
        X : array_like or DataFrame
            The features, [n, p]. `fit_` keeps a DataFrame's column names.
        y : array_like
            The target, [n].
        sample_weight : array_like, optional
            1/σ² for each row. Rows with a weight of 0 are left out.

        Returns
        -------
        self
        """
        features, target = validate_data(self, X, y, y_numeric=True)
        weights = _check_sample_weight(sample_weight, len(target))
        if weights is None:
            fit = self._fit_arrays(features, target, None)
        elif weights.min() < 0:
            raise pmlfit.InputError(
                f"sample_weight is {weights.min():g} at row {weights.argmin()} (counting from 0), "
                "but must be 1/σ² or 0."
            )
        else:
            is_used = weights > 0
            fit = self._fit_arrays(features[is_used], target[is_used], weights[is_used] ** -0.5)
        if hasattr(self, "feature_names_in_"):
            fit = replace(fit, columns=tuple(self.feature_names_in_))
        self.fit_ = fit
        self.coef_ = fit.coef.copy()
        self.intercept_ = fit.intercept
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the fitted value for each row of `X`."""
        check_is_fitted(self)
        return self.fit_.predict(validate_data(self, X, reset=False))


class LeastSquares(_Regressor):
    """`pmlfit.least_squares`, with its keywords. The errors are in ``fit_.coef_err``."""

    def __init__(self, *, degree: int = 1, intercept: bool = True) -> None:
        self.degree = degree
        self.intercept = intercept

    def _fit_arrays(self, X: Array, y: Array, sigma: Array | None) -> pmlfit.Fit:
        return pmlfit.least_squares(X, y, sigma, **self.get_params())


class _SinglePenaltyRegressor(_Regressor):
    def __init__(
        self,
        lam: float = 1.0,
        *,
        degree: int = 1,
        intercept: bool = True,
        standardise: bool = False,
        method: SolverMethod | None = None,
        device: str = "auto",
        tol: float = 1e-6,
    ) -> None:
        self.lam = lam
        self.degree = degree
        self.intercept = intercept
        self.standardise = standardise
        self.method = method
        self.device = device
        self.tol = tol


class Ridge(_SinglePenaltyRegressor):
    """`pmlfit.ridge`, with its keywords: minimise χ² + lam ‖w‖²."""

    def _fit_arrays(self, X: Array, y: Array, sigma: Array | None) -> pmlfit.Fit:
        return pmlfit.ridge(X, y, sigma=sigma, **self.get_params())


class Lasso(_SinglePenaltyRegressor):
    """`pmlfit.lasso`, with its keywords: minimise χ² + 2 lam ‖w‖₁. `alpha` is lam / n."""

    def _fit_arrays(self, X: Array, y: Array, sigma: Array | None) -> pmlfit.Fit:
        return pmlfit.lasso(X, y, sigma=sigma, **self.get_params())


class ElasticNet(_Regressor):
    """`pmlfit.elastic_net`, with its keywords: minimise χ² + lam_ridge ‖w‖² + 2 lam_lasso ‖w‖₁."""

    def __init__(
        self,
        lam_lasso: float = 1.0,
        lam_ridge: float = 1.0,
        *,
        degree: int = 1,
        intercept: bool = True,
        standardise: bool = False,
        method: SolverMethod | None = None,
        device: str = "auto",
        tol: float = 1e-6,
    ) -> None:
        self.lam_lasso = lam_lasso
        self.lam_ridge = lam_ridge
        self.degree = degree
        self.intercept = intercept
        self.standardise = standardise
        self.method = method
        self.device = device
        self.tol = tol

    def _fit_arrays(self, X: Array, y: Array, sigma: Array | None) -> pmlfit.Fit:
        return pmlfit.elastic_net(X, y, sigma=sigma, **self.get_params())


class FisherClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The Fisher discriminant of two classes. The signal A is ``classes_[1]``, such as 1 or True.

    Parameters
    ----------
    efficiency, yields : optional
        The choice of cut, as in `Fisher.ChooseCut`.
    """

    def __init__(self, *, efficiency: float | None = None, yields: ArrayLike | None = None) -> None:
        self.efficiency = efficiency
        self.yields = yields

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train, and set `classes_`, `coef_`, `intercept_` and `fisher_`, which is the `Fisher`.

        Parameters
        ----------
        X : array_like or DataFrame
            The events, [n, p].
        y : array_like
            The labels, [n], with two distinct values.
        sample_weight : array_like, optional
            The event weights, which may be negative.

        Returns
        -------
        self
        """
        events, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        classes = np.unique(labels)
        if len(classes) != 2:
            raise pmlfit.InputError(
                f"Only binary classification is supported, but y has {len(classes)} class(es). "
                "Select the rows of two classes."
            )
        is_A = labels == classes[1]
        weights = _check_sample_weight(sample_weight, len(labels))
        fisher = Fisher()
        fisher.CalcCoefficients(
            events[is_A],
            events[~is_A],
            getattr(self, "feature_names_in_", None),
            weightsA=None if weights is None else weights[is_A],
            weightsB=None if weights is None else weights[~is_A],
        )
        fisher.ChooseCut(efficiency=self.efficiency, yields=self.yields)
        fisher.classes = (str(classes[1]), str(classes[0]))
        self.classes_ = classes
        self.fisher_ = fisher
        self.coef_ = fisher.alpha[None]
        self.intercept_ = np.array([fisher.beta])
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Return F + β for each row of `X`, which is positive on the side of ``classes_[1]``."""
        check_is_fitted(self)
        scores: Array = self.fisher_.ProcessData(validate_data(self, X, reset=False))
        return scores + float(self.fisher_.beta)

    def predict(self, X: ArrayLike) -> Array:
        """Return the class of each row of `X`."""
        is_A = self.decision_function(X) > 0
        labels: Array = self.classes_[is_A.astype(int)]
        return labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
