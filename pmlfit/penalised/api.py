"""Ridge, LASSO and the elastic net, which all minimise

    Σ ((y − Xw − c) / σ)²  +  λ_ridge ‖w‖²  +  2 λ_lasso ‖w‖₁

Ridge: Hoerl and Kennard, Technometrics 12 (1970) 55.
LASSO: Tibshirani, Journal of the Royal Statistical Society B 58 (1996) 267.
Elastic net: Zou and Hastie, Journal of the Royal Statistical Society B 67 (2005) 301.
"""

from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.linalg.dataset import build_dataset
from pmlfit.penalised.dispatch import fit_path
from pmlfit.penalised.path import SolverKwargs, SolverOptions
from pmlfit.results.fit import Fit
from pmlfit.validation import arrays, scalars
from pmlfit.validation.arrays import TableLike

PenaltyKind = Literal["lasso", "ridge"]


def lasso(
    X: TableLike,
    y: ArrayLike,
    lam: float,
    sigma: ArrayLike | None = None,
    **options: Unpack[SolverKwargs],
) -> Fit:
    """Minimise χ² + 2λ ‖w‖₁, which sets the weaker coefficients to exactly zero.

    Parameters
    ----------
    X : array_like, DataFrame or dict of columns
        The features, [n] or [n, p].
    y : array_like
        The target, [n].
    lam : float
        The penalty λ ≥ 0. λ = 0 is `least_squares`.
    sigma : float or array_like, optional
        The error on `y`, for all rows or for each. The default is 1.
    **options
        method : {"exact", "descent"}
            "exact" solves in NumPy, and "descent" trains on TensorFlow's gradient tape. The
            default is "exact", unless `device` is given.
        degree : int, default 1
            The degree of a polynomial in one column.
        intercept : bool, default True
            Whether to fit an intercept, which is never penalised.
        standardise : bool, default False
            Penalise as if each column had a standard deviation of 1.
        device : str, default "auto"
            Where a descent runs: "auto", "cpu" or "gpu".
        tol : float, default 1e-6
            The largest duality gap, relative to the objective.
        progress : callable, optional
            Wraps the list of λ, as `tqdm` does.

    Returns
    -------
    Fit
        It has no errors, since a penalty biases it. `gap` bounds the objective's relative
        distance from its minimum.

    Raises
    ------
    InputError
        If the data or an option is invalid.
    FitError
        If the duality gap cannot be brought below `tol`.
    """
    lams = np.array([[scalars.check_float(lam, "lam", 0), 0]])
    return _fit_penalised(X, y, sigma, lams, options)[0]


def ridge(
    X: TableLike,
    y: ArrayLike,
    lam: float,
    sigma: ArrayLike | None = None,
    **options: Unpack[SolverKwargs],
) -> Fit:
    """Minimise χ² + λ ‖w‖², which shrinks every coefficient.

    Parameters
    ----------
    X, y, lam, sigma, **options
        As for `lasso`.

    Returns
    -------
    Fit
        It has no errors, since a penalty biases it. With ``method="exact"``, `dof` is the
        effective number of parameters.
    """
    lams = np.array([[0, scalars.check_float(lam, "lam", 0)]])
    return _fit_penalised(X, y, sigma, lams, options)[0]


def elastic_net(
    X: TableLike,
    y: ArrayLike,
    lam_lasso: float,
    lam_ridge: float,
    sigma: ArrayLike | None = None,
    **options: Unpack[SolverKwargs],
) -> Fit:
    """Minimise χ² + λ_ridge ‖w‖² + 2 λ_lasso ‖w‖₁.

    The result is sparse, but keeps correlated columns together where LASSO selects one of them.

    Parameters
    ----------
    lam_lasso, lam_ridge : float
        The two penalties, each ≥ 0.
    X, y, sigma, **options
        As for `lasso`.

    Returns
    -------
    Fit
        As for `lasso`.
    """
    lam_lasso = scalars.check_float(lam_lasso, "lam_lasso", 0)
    lam_ridge = scalars.check_float(lam_ridge, "lam_ridge", 0)
    return _fit_penalised(X, y, sigma, np.array([[lam_lasso, lam_ridge]]), options)[0]


def lasso_path(
    X: TableLike,
    y: ArrayLike,
    lams: ArrayLike,
    sigma: ArrayLike | None = None,
    **options: Unpack[SolverKwargs],
) -> list[Fit]:
    """Fit `lasso` at several λ, each warm-started from the next larger one.

    Parameters
    ----------
    lams : array_like
        The penalties, each ≥ 0, in any order.
    X, y, sigma, **options
        As for `lasso`.

    Returns
    -------
    list of Fit
        One for each of `lams`, in their order.
    """
    return _fit_penalised(X, y, sigma, build_lambda_pairs("lasso", lams), options)


def ridge_path(
    X: TableLike,
    y: ArrayLike,
    lams: ArrayLike,
    sigma: ArrayLike | None = None,
    **options: Unpack[SolverKwargs],
) -> list[Fit]:
    """Fit `ridge` at several λ, from one singular value decomposition.

    Parameters
    ----------
    lams : array_like
        The penalties, each ≥ 0, in any order.
    X, y, sigma, **options
        As for `lasso`.

    Returns
    -------
    list of Fit
        One for each of `lams`, in their order.
    """
    return _fit_penalised(X, y, sigma, build_lambda_pairs("ridge", lams), options)


def build_lambda_pairs(penalty: PenaltyKind, lams: ArrayLike) -> Array:
    """Return [len(lams), 2], with the rows (λ_lasso, λ_ridge)."""
    return np.outer(arrays.check_lambdas(lams), [1, 0] if penalty == "lasso" else [0, 1])


def _fit_penalised(
    X: TableLike, y: ArrayLike, sigma: ArrayLike | None, lams: Array, keywords: SolverKwargs
) -> list[Fit]:
    options = SolverOptions(**keywords)
    return fit_path(build_dataset(X, y, sigma, options.degree, options.intercept), lams, options)
