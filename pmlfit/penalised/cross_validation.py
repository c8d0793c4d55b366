"""Selection of λ by k-fold or leave-one-out cross-validation, and the default grid of λ."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Literal, NamedTuple, Unpack, get_args

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.errors import FitError, InputError, Option
from pmlfit.linalg.dataset import CentredDataset, build_dataset
from pmlfit.linalg.gram import (
    ColumnMoments,
    compute_chi2,
    compute_gram,
    compute_penalty_units,
    mask_cancellation,
)
from pmlfit.linear import ols
from pmlfit.penalised import dispatch
from pmlfit.penalised.api import PenaltyKind, build_lambda_pairs
from pmlfit.penalised.designs import GramDesign, build_design, is_gram_cheaper
from pmlfit.penalised.duality_gap import compute_max_lambda
from pmlfit.penalised.multiprecision import MultiprecisionPolynomial, needs_multiprecision
from pmlfit.penalised.path import Solution, SolverKwargs, SolverOptions
from pmlfit.penalised.ridge import RidgeSVD
from pmlfit.plotting import path as path_plots
from pmlfit.results.fit import Fit
from pmlfit.validation import arrays, scalars
from pmlfit.validation.arrays import TableLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_ROW_COUNT = 3  # so that every training set has two rows
MAX_POOLED_MEMORY_RATIO = 3  # of the folds' Gram matrices to X
MIN_CHUNK_ROW_COUNT = 512  # for leave-one-out; shorter chunks make slow matrix products
MIN_LEVERAGE_COMPLEMENT = 1e-10  # a leverage this near 1 equals 1 within rounding error

INITIAL_GRID_SIZE = 30
GRID_INCREMENT = 15
MAX_GRID_SIZE = 300
# Ridge's grid starts at this multiple of trace(AᵀA), where 1% of any direction remains.
MAX_RIDGE_LAMBDA_FACTOR = 100
# The initial grid ends at this fraction of the λ at which the smallest column matters.
TALL_GRID_DEPTH = 1e-4
WIDE_GRID_DEPTH = 1e-2  # for LASSO with p ≥ n, where a weak penalty only fits the noise
MAX_FALLING_RATIO = 0.999  # of the last two errors, below which the error is still falling
ROUNDING_VARIANCE_RATIO = 1e-22  # an error below this fraction of var(y) is rounding error
NEGLIGIBLE_SHIFT = 0.3  # of the least-squares fit, in standard errors


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The result of `cross_validate`.

    Attributes
    ----------
    lams : Array
        The penalties that were tried.
    error, error_se : Array
        For each λ, the mean of ((y − prediction) / σ)² over held-out rows, and its standard error.
    best_lam : float
        The λ with the smallest `error`.
    one_se_lam : float
        The largest λ whose `error` is within one standard error of the smallest.
    fit : Fit
        The fit to all the rows at `best_lam`.
    path : Array
        [len(lams), p], the coefficients from all the rows.
    """

    lams: Array
    error: Array
    error_se: Array
    best_lam: float
    one_se_lam: float
    fit: Fit
    path: Array

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out error against λ.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, a new figure also shows the coefficients' path.

        Returns
        -------
        Axes
            The axes of the error.
        """
        if ax is None:
            fit = self.fit
            X = fit.points.X if fit.standardised and fit.points else None
            ax = path_plots.plot_coefficients(
                self.lams, self.path, self.best_lam, fit.names, fit.method, X
            )
        path_plots.plot_validation_error(
            ax, self.lams, self.error, self.error_se, self.best_lam, self.one_se_lam
        )
        return ax


class _GridScores(NamedTuple):
    lams: Array
    error: Array
    error_se: Array
    fits: list[Fit]  # to all the rows

    def concatenate(self, other: "_GridScores") -> "_GridScores":
        return _GridScores(
            np.append(self.lams, other.lams),
            np.append(self.error, other.error),
            np.append(self.error_se, other.error_se),
            self.fits + other.fits,
        )


def cross_validate(
    X: TableLike,
    y: ArrayLike,
    lams: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    *,
    penalty: PenaltyKind = "lasso",
    folds: int | Literal["loo"] = 5,
    seed: int = 0,
    **options: Unpack[SolverKwargs],
) -> CrossValidation:
    """Find the λ that best predicts rows which were left out of the fit.

    Parameters
    ----------
    X, y, sigma, **options
        As for `lasso`. `progress` wraps the list of folds.
    lams : array_like, optional
        The penalties to try. The default grid follows the scale of the data, and extends
        downwards for as long as the error can still fall.
    penalty : {"lasso", "ridge"}, default "lasso"
        The kind of fit.
    folds : int or "loo", default 5
        The number of parts, each of which is left out in turn. For ridge without `standardise`,
        "loo" leaves out one row at a time.
    seed : int, default 0
        The seed that shuffles the rows into folds.

    Returns
    -------
    CrossValidation
        The error at each λ, the best λ, and the fit to all the rows.
    """
    scalars.check_choice(penalty, "penalty", get_args(PenaltyKind))
    solver_options = SolverOptions(**options)
    data = build_dataset(X, y, sigma, solver_options.degree, solver_options.intercept)
    if data.n < MIN_ROW_COUNT:
        raise InputError(
            f"Cross-validation needs at least {MIN_ROW_COUNT} rows, but X has {data.n}. "
            "Fit at a fixed lambda instead."
        )
    score_grid: Callable[[Array], _GridScores]
    if folds != "loo":
        fold_count = scalars.check_int(folds, "folds", 2, data.n)
        permutation = np.random.default_rng(scalars.check_seed(seed)).permutation(data.n)
        score_grid = _KFold(data, permutation % fold_count, penalty, solver_options).score_grid
    elif penalty == "ridge" and not solver_options.standardise:
        score_grid = partial(_score_leave_one_out, data, _factorise_ridge(data), solver_options)
    else:
        raise InputError(
            Option("folds", "loo"),
            " needs a ridge penalty on unstandardised columns. Give a number, such as ",
            Option("folds", 5),
            ".",
        )

    if lams is None:
        scores = _search_grid(data, penalty, solver_options.standardise, score_grid)
    else:
        scores = score_grid(arrays.check_lambdas(lams))
    best_index = scores.error.argmin()
    is_within_one_se = scores.error <= scores.error[best_index] + scores.error_se[best_index]
    return CrossValidation(
        lams=scores.lams,
        error=scores.error,
        error_se=scores.error_se,
        best_lam=float(scores.lams[best_index]),
        one_se_lam=float(scores.lams[is_within_one_se].max()),
        fit=scores.fits[best_index],
        path=np.array([fit.coef for fit in scores.fits]),
    )


class _FoldSummary(NamedTuple):
    data: CentredDataset
    moments: ColumnMoments
    gram: Array  # of [A, y], about the fold's own mean

    def compute_mean(self, reference: CentredDataset) -> Array:
        """Return the mean of [X, y], measured from the centre of `reference`."""
        shift = self.data.basis.centre - reference.basis.centre
        mean: Array = np.append(shift, self.data.y_centre - reference.y_centre) + self.moments.mean
        return mean


class _KFold:
    """K-fold cross-validation. Each training set has its own means and scales, so none leaks."""

    def __init__(
        self, data: CentredDataset, fold_indices: Array, kind: PenaltyKind, options: SolverOptions
    ) -> None:
        self.data = data
        self.fold_indices = fold_indices
        self.fold_sizes = np.bincount(fold_indices)
        self.kind = kind
        self.progress = options.progress or iter
        self.options = replace(options, progress=None)

    def score_grid(self, lams: Array) -> _GridScores:
        """Return each λ's mean χ² per held-out row, its standard error, and the full fits."""
        pairs = build_lambda_pairs(self.kind, lams)
        folds: Iterable[int] = self.progress(list(range(len(self.fold_sizes))))
        if self._can_pool(lams):
            order = np.argsort(-lams, kind="stable")
            ranks = np.argsort(order)
            moments, solutions = self._solve_pooled(self._summaries, self.data, pairs[order])
            fits = dispatch.build_fits(self.data, moments, pairs[order], self.options, solutions)
            fits = [fits[rank] for rank in ranks]
            chi2 = [self._score_pooled_fold(fold, pairs[order])[ranks] for fold in folds]
        else:
            fits = dispatch.fit_path(self.data, pairs, self.options)
            chi2 = [self._score_fold(fold, pairs) for fold in folds]
        fold_errors = np.array(chi2) / self.fold_sizes[:, None]
        error = np.average(fold_errors, axis=0, weights=self.fold_sizes)
        error_se = fold_errors.std(axis=0, ddof=1) / math.sqrt(len(fold_errors))
        return _GridScores(lams, error, error_se, fits)

    def _score_fold(self, fold: int, pairs: Array) -> Array:
        """Return the held-out χ² at each λ. Fits that share a basis share one matrix product."""
        training = self.data.select_rows(np.flatnonzero(self.fold_indices != fold))
        test = self.data.select_rows(np.flatnonzero(self.fold_indices == fold))
        curves = (fit.curve for fit in dispatch.fit_path(training, pairs, self.options))
        chi2 = []
        for basis, group in groupby(curves, lambda curve: curve.basis):
            betas = np.array([curve.beta for curve in group])
            chi2.append(compute_chi2(replace(test, basis=basis), betas))
        return np.concatenate(chi2)

    def _can_pool(self, lams: Array) -> bool:
        """Return True if each training set's AᵀA should be summed from those of its folds."""
        data = self.data
        return (
            self.kind == "lasso"
            and bool(lams.all())
            and data.basis.degree == 1
            and is_gram_cheaper(data.n - int(self.fold_sizes.max()), data.p, len(lams))
            and len(self.fold_sizes) * data.p <= MAX_POOLED_MEMORY_RATIO * data.n
            and len(self.fold_sizes) ** 2 <= data.n  # the sums cost folds² matrix additions
        )

    @cached_property
    def _summaries(self) -> list[_FoldSummary]:
        summaries = []
        for fold in range(len(self.fold_sizes)):
            fold_data = self.data.select_rows(np.flatnonzero(self.fold_indices == fold))
            summaries.append(_FoldSummary(fold_data, *compute_gram(fold_data)))
        return summaries

    def _score_pooled_fold(self, fold: int, pairs: Array) -> Array:
        """Return the held-out χ² at each λ, from the fold's Gram matrix unless that cancels."""
        training = self._summaries.copy()
        test = training.pop(fold)
        reference = training[0].data
        moments, solutions = self._solve_pooled(training, reference, pairs)
        betas = dispatch.compute_betas(reference, moments, solutions)
        to_residuals = np.column_stack([-betas[:, 1:], np.ones(len(betas))])
        mean_residuals = to_residuals @ (test.compute_mean(reference) - moments.mean)
        chi2: Array = np.vecdot(to_residuals @ test.gram, to_residuals)
        chi2 += test.moments.weight * mean_residuals**2
        if np.isnan(mask_cancellation(chi2, to_residuals**2 @ test.gram.diagonal())).any():
            return compute_chi2(replace(test.data, basis=reference.basis), betas)
        return chi2

    def _solve_pooled(
        self, summaries: list[_FoldSummary], reference: CentredDataset, pairs: Array
    ) -> tuple[ColumnMoments, list[Solution]]:
        moments, design = _pool_folds(summaries, reference)
        return moments, dispatch.solve_design(moments, design, pairs, self.options)


def _pool_folds(
    summaries: list[_FoldSummary], reference: CentredDataset
) -> tuple[ColumnMoments, GramDesign]:
    """Return the moments about the centre of `reference`, and the design, of a union of folds.

    The scatter within the folds and that between their means are added, so nothing cancels:
    Chan, Golub and LeVeque, The American Statistician 37 (1983) 242.
    """
    weights = np.array([summary.moments.weight for summary in summaries])
    means = np.array([summary.compute_mean(reference) for summary in summaries])
    weight = float(weights.sum())
    mean = weights @ means / weight
    deviations = (means - mean) * np.sqrt(weights)[:, None]
    gram = deviations.T @ deviations
    for summary in summaries:
        gram += summary.gram
    variance = np.maximum(gram.diagonal(), 0) / weight
    moments = ColumnMoments(weight, mean, np.sqrt(weight * (variance + mean**2)), np.sqrt(variance))
    row_count = sum(summary.data.n for summary in summaries)
    return moments, GramDesign.from_augmented_gram(row_count, moments, gram)


def _factorise_ridge(data: CentredDataset) -> RidgeSVD | MultiprecisionPolynomial:
    powers = dispatch.convert_to_raw_powers(data)
    if data.basis.degree > 1 and needs_multiprecision(powers):
        return MultiprecisionPolynomial(data, standardise=False)
    return RidgeSVD(powers)


def _score_leave_one_out(
    data: CentredDataset,
    model: RidgeSVD | MultiprecisionPolynomial,
    options: SolverOptions,
    lams: Array,
) -> _GridScores:
    """Score without refitting: a row's held-out residual is its residual over 1 − its leverage.

    Allen, Technometrics 16 (1974) 125.
    """
    interpolates = len(model.z) + data.basis.intercept == data.n
    error_sum = np.zeros(len(lams))
    squared_error_sum = np.zeros(len(lams))
    for rows in model.data.iter_slices(min_rows=MIN_CHUNK_ROW_COUNT):
        block = model.data.build_block(rows)
        centred = block[:, 1:] - block[:, :1] * model.moments.mean
        U = centred[:, :-1] @ model.covariance_factor
        # Adding the penalty's part to that of least squares avoids cancellation.
        residuals, leverage_complement = model.compute_penalty_effects(U, lams)
        if not interpolates:
            residuals += (centred[:, -1] - U @ model.z)[:, None]
            leverage = block[:, 0] ** 2 / model.moments.weight + np.vecdot(U, U)
            leverage_complement += (1 - leverage)[:, None]
        is_undefined = (leverage_complement[:, lams == 0] < MIN_LEVERAGE_COMPLEMENT).any(axis=1)
        if is_undefined.any():
            raise InputError(
                f"Leave-one-out is undefined at lam=0: row {rows.start + is_undefined.argmax()} "
                "(counting from 0) has leverage 1. Use lams > 0."
            )
        errors = (residuals / leverage_complement) ** 2
        error_sum += errors.sum(axis=0)
        squared_error_sum += (errors**2).sum(axis=0)
    error = error_sum / data.n
    variance = np.maximum(squared_error_sum / data.n - error**2, 0)
    pairs = build_lambda_pairs("ridge", lams)
    fits = dispatch.fit_path(data, pairs, replace(options, progress=None))
    return _GridScores(lams, error, np.sqrt(variance / (data.n - 1)), fits)


def _search_grid(
    data: CentredDataset,
    kind: PenaltyKind,
    standardise: bool,
    score_grid: Callable[[Array], _GridScores],
) -> _GridScores:
    """Score a decreasing geometric grid of λ, and extend it until it passes the best λ."""
    moments, design = build_design(dispatch.convert_to_raw_powers(data), lambda_count=1)
    units = compute_penalty_units(moments, standardise)
    norms = (design.norm / units)[design.norm > 0] if design.norm.any() else np.ones(1)
    if kind == "ridge":
        first_lam = MAX_RIDGE_LAMBDA_FACTOR * float(norms @ norms)
        last_lam = TALL_GRID_DEPTH * float(norms.min()) ** 2
    else:
        first_lam = compute_max_lambda(design.Aty, units) or 1.0
        tall_depth = TALL_GRID_DEPTH * norms.min() / norms.max()
        last_lam = first_lam * (tall_depth if data.n > data.p else WIDE_GRID_DEPTH)
    scores = score_grid(np.geomspace(first_lam, last_lam, INITIAL_GRID_SIZE))

    rounding_error = ROUNDING_VARIANCE_RATIO * moments.tss / data.n
    min_lam = _compute_min_lambda(data, kind, units)
    while len(scores.lams) < MAX_GRID_SIZE and scores.error.min() > rounding_error:
        lams, error, _, _ = scores
        is_falling = error.argmin() == len(lams) - 1 and error[-1] < MAX_FALLING_RATIO * error[-2]
        # The error can plateau, and fall again when a weak combination of columns enters.
        if not is_falling and lams[-1] <= min_lam:
            break
        extension = lams[-1] * (lams[1] / lams[0]) ** np.arange(1, GRID_INCREMENT + 1)
        try:
            scores = scores.concatenate(score_grid(extension))
        except FitError:  # these λ are below the rounding error of the correlations
            break
    return scores


def _compute_min_lambda(data: CentredDataset, kind: PenaltyKind, units: Array) -> float:
    """Return a λ that moves the least-squares fit by `NEGLIGIBLE_SHIFT`, or inf if n ≤ 2p."""
    if data.n > 2 * data.p:
        with suppress(FitError):
            fit = ols.fit_ols(data)
            assert fit.coef_err is not None and fit.ndf
            scatter = math.sqrt(fit.chi2 / fit.ndf)
            if scatter == 0:
                return 0.0
            sensitivity = fit.coef_err if fit.sigma_given else fit.coef_err / scatter
            penalty_gradient = units**2 * fit.coef if kind == "ridge" else units
            if shift_per_lambda := math.sqrt(np.nansum((penalty_gradient * sensitivity) ** 2)):
                return NEGLIGIBLE_SHIFT * scatter / shift_per_lambda
    return math.inf
