"""Selection of the solver for a checked data set, and assembly of its solutions into `Fit`s."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial

import numpy as np

from pmlfit._typing import Array, FitMethod
from pmlfit.errors import FitError
from pmlfit.linalg.dataset import CentredDataset
from pmlfit.linalg.gram import ColumnMoments, compute_chi2, compute_penalty_units
from pmlfit.linear import ols
from pmlfit.penalised.designs import DenseDesign, GramDesign, build_design
from pmlfit.penalised.duality_gap import Penalty
from pmlfit.penalised.duplicate_columns import group_duplicates
from pmlfit.penalised.multiprecision import MultiprecisionPolynomial, needs_multiprecision
from pmlfit.penalised.path import ClosedFormRidge, Solution, SolverOptions, solve_path
from pmlfit.penalised.ridge import RidgeSVD, solve_ridge_by_inverse
from pmlfit.results.fit import Fit
from pmlfit.results.fit_data import FitData
from pmlfit.results.predictor import LinearPredictor
from pmlfit.results.stats import compute_r_squared


def fit_path(data: CentredDataset, lams: Array, options: SolverOptions) -> list[Fit]:
    """Return a `Fit` for each row (λ_lasso, λ_ridge) of `lams`. Only one column may vary."""
    totals = lams.sum(axis=1)
    order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    fits = _fit_decreasing_path(data, lams[order], options) if len(order) else []
    fit_by_index = dict(zip(order.tolist(), fits, strict=True))
    if len(order) < len(lams):  # λ = 0 is least squares, with its errors
        unpenalised_fit = ols.fit_ols(data)
        return [fit_by_index.get(index, unpenalised_fit) for index in range(len(lams))]
    return [fit_by_index[index] for index in range(len(lams))]


def convert_to_raw_powers(data: CentredDataset) -> CentredDataset:
    """Return `data` in the columns that a penalty acts on: for a polynomial, the powers of x."""
    if data.basis.degree == 1:
        return data
    return data.select_rows(np.arange(data.n), raw_powers=True)


def _fit_decreasing_path(data: CentredDataset, lams: Array, options: SolverOptions) -> list[Fit]:
    if data.basis.degree == 1:
        return _fit_in_float64(data, lams, options)
    powers = convert_to_raw_powers(data)
    if not needs_multiprecision(powers):
        with suppress(FitError):
            return _fit_in_float64(powers, lams, options)
    polynomial = MultiprecisionPolynomial(data, options.standardise)
    solutions, intercepts, coef = polynomial.solve(lams)
    return build_fits(data, polynomial.moments, lams, options, solutions, (intercepts, coef))


def _fit_in_float64(data: CentredDataset, lams: Array, options: SolverOptions) -> list[Fit]:
    get_svd = cache(partial(RidgeSVD, data, options.standardise))  # a descent may never need it

    def solve_ridge(lam: float) -> Solution:
        return get_svd().solve(lam)

    solutions: Iterable[Solution]
    if lams[0, 0] or options.uses_descent:
        moments, design = build_design(data, len(lams))
        solutions = solve_design(moments, design, lams, options, solve_ridge)
    elif len(lams) == 1 and (
        result := solve_ridge_by_inverse(data, lams[0, 1], options.standardise)
    ):
        moments, solution = result
        solutions = [solution]
    else:
        moments = get_svd().moments
        solutions = map(solve_ridge, (options.progress or iter)(lams[:, 1].tolist()))
    return build_fits(data, moments, lams, options, list(solutions))


def solve_design(
    moments: ColumnMoments,
    design: GramDesign | DenseDesign,
    lams: Array,
    options: SolverOptions,
    solve_ridge: ClosedFormRidge | None = None,
) -> list[Solution]:
    """Solve at each of the decreasing, positive `lams`, with duplicate columns merged."""
    units = compute_penalty_units(moments, options.standardise)
    duplicates = group_duplicates(design)
    if duplicates is None:
        penalty = Penalty(lams[:, 0], lams[:, 1], units, units**2)
        return list(solve_path(design, penalty, options, solve_ridge))

    # Equal columns share a coefficient u evenly, so their ridge penalty is u² / copy_count.
    representatives, groups = duplicates
    copy_counts = np.bincount(groups)
    units = units[representatives]
    penalty = Penalty(lams[:, 0], lams[:, 1], units, units**2 / copy_counts)

    def solve_merged_ridge(lam: float) -> Solution:
        assert solve_ridge is not None
        solution = solve_ridge(lam)
        return solution._replace(w=solution.w[representatives] * copy_counts)

    merged_design = design.select_columns(representatives)
    solutions = solve_path(merged_design, penalty, options, solve_merged_ridge)
    return [solution._replace(w=(solution.w / copy_counts)[groups]) for solution in solutions]


def compute_betas(data: CentredDataset, moments: ColumnMoments, solutions: list[Solution]) -> Array:
    """Return [k, p + 1]: each solution's constant in the basis of `data`, then its slopes."""
    betas = np.empty((len(solutions), data.p + 1))
    betas[:, 1:] = [solution.w for solution in solutions]
    betas[:, 0] = data.y_centre + moments.mean[-1] - betas[:, 1:] @ moments.mean[:-1]
    return betas


def build_fits(
    data: CentredDataset,
    moments: ColumnMoments,
    lams: Array,
    options: SolverOptions,
    solutions: list[Solution],
    raw_parameters: tuple[Array, Array] | None = None,
) -> list[Fit]:
    """Return a `Fit` for each solution.

    `raw_parameters` holds the intercepts and coefficients, if the basis of `data` is not that of
    the penalised columns.
    """
    betas = compute_betas(data, moments, solutions)
    W = betas[:, 1:].copy()
    intercepts, coef = raw_parameters or (betas[:, 0] - W @ data.basis.centre, W)
    chi2_values = np.array([solution.chi2 for solution in solutions])
    has_cancelled = np.isnan(chi2_values)
    if has_cancelled.any():
        chi2_values[has_cancelled] = compute_chi2(data, betas[has_cancelled])

    method: FitMethod = "elastic net" if lams[0].all() else "LASSO" if lams[0, 0] else "ridge"
    fit_data = FitData.from_arrays(data.X, data.y, data.sigma.values)
    tss = moments.tss
    fits = []
    rows = zip(solutions, lams.tolist(), intercepts.tolist(), chi2_values.tolist(), strict=True)
    for index, (solution, (lam_lasso, lam_ridge), intercept, chi2) in enumerate(rows):
        fit = Fit(
            method=method,
            curve=LinearPredictor(data.basis, betas[index]),
            columns=data.names,
            coef=coef[index],
            intercept=intercept,
            n=data.n,
            chi2=chi2,
            r2=compute_r_squared(chi2, tss),
            sigma_given=data.sigma.is_given,
            dof=None if solution.dof is None else float(solution.dof + data.basis.intercept),
            lam_lasso=lam_lasso,
            lam_ridge=lam_ridge,
            standardised=bool(options.standardise),
            status=solution.status,
            iterations=solution.iterations,
            gap=solution.gap,
            points=fit_data,
        )
        fits.append(fit)
    return fits
