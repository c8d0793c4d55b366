"""Regression of a Hamiltonian's couplings on its energies, by least squares, ridge or LASSO."""

from dataclasses import dataclass

import numpy as np

import pmlfit
from ising.chain import Samples, energy, neighbour_coupling
from ising.pairs import PairDesign, convert_to_couplings, pair_count, pair_features
from pmlfit._typing import Array
from pmlfit.errors import InputError, Option
from pmlfit.penalised.duality_gap import Penalty
from pmlfit.penalised.path import ProgressCallback, SolverKwargs, SolverOptions, solve_path
from pmlfit.results.stats import compute_r_squared
from pmlfit.validation import arrays, scalars

METHODS = {"ols": "OLS", "ridge": "Ridge", "lasso": "LASSO"}
ANSATZE = ("pairwise", "one-body")
MAX_DENSE_CELL_COUNT = 50_000_000  # 400 MB in float64
MAX_DENSE_SIDE = 2_500  # OLS and ridge factorise a square matrix of the shorter side, in seconds


@dataclass(frozen=True, eq=False)
class FittedHamiltonian:
    """The result of `learn` at one λ.

    Attributes
    ----------
    couplings : Array
        [L, L], with the lecture's sign. For the one-body ansatz, the fields [L].
    offset : float
        The fitted zero of energy.
    """

    couplings: Array
    offset: float

    @property
    def neighbour_coupling(self) -> float | None:
        """The mean of Jⱼₖ + Jₖⱼ over neighbours, or None for the one-body ansatz."""
        return neighbour_coupling(self.couplings)

    def mean_squared_error(self, samples: Samples) -> float:
        """Return the mean squared error of the predicted energies of `samples`."""
        predicted = energy(samples.spins, self.couplings) + self.offset
        return float(np.mean((samples.energies - predicted) ** 2))

    def r2(self, samples: Samples) -> float:
        """Return R² on `samples`, about the mean of their true energies."""
        return compute_r_squared(self.mean_squared_error(samples), float(samples.energies.var()))


def check_request(train: Samples, method: str, ansatz: str) -> None:
    """Raise `InputError` if `method` or `ansatz` is unknown, or `train` is too large for them."""
    scalars.check_choice(ansatz, "ansatz", ANSATZE)
    scalars.check_choice(method, "methods", METHODS)
    n, L = train.spins.shape
    if method != "lasso" and ansatz == "pairwise" and not _can_store_products(n, L):
        raise InputError(
            f"{METHODS[method]} needs all {n:,} × {pair_count(L):,} products of spins. The limits "
            f"are {MAX_DENSE_CELL_COUNT:,} of them, and {MAX_DENSE_SIDE:,} on the shorter side. "
            "Use ",
            Option("methods", "lasso"),
            ", or lower L or n_train.",
        )


def learn(
    train: Samples,
    method: str,
    lams: Array,
    ansatz: str = "pairwise",
    device: str = "auto",
    *,
    closed_form: bool = False,
    progress: ProgressCallback | None = None,
) -> list[FittedHamiltonian]:
    """Fit a Hamiltonian to the energies of `train`, at each λ.

    Parameters
    ----------
    train : Samples
        The states and their energies.
    method : {"ols", "ridge", "lasso"}
        The kind of fit. "ols" ignores the values of `lams`.
    lams : Array
        The penalties λ.
    ansatz : {"pairwise", "one-body"}, default "pairwise"
        The model: H = −Σ Jⱼₖ Sⱼ Sₖ, or H = −Σ hⱼ Sⱼ.
    device : str, default "auto"
        Where a descent runs.
    closed_form : bool, default False
        Solve ridge and LASSO by the exact route, instead of by descent.
    progress : callable, optional
        Wraps the list of λ, as `tqdm` does.

    Returns
    -------
    list of FittedHamiltonian
        One for each of `lams`, in their order.
    """
    check_request(train, method, ansatz)
    n, L = train.spins.shape
    is_pairwise = ansatz == "pairwise"
    options: SolverKwargs = {
        "method": "exact" if closed_form else "descent",
        "device": device,
        "progress": progress,
    }
    if is_pairwise and not _can_store_products(n, L):
        return _fit_matrix_free_lasso(train, lams, SolverOptions(**options))
    X = pair_features(train.spins) if is_pairwise else train.spins
    if method == "ols":
        fits = [pmlfit.least_squares(X, train.energies)] * len(lams)
    elif method == "lasso":
        fits = pmlfit.lasso_path(X, train.energies, lams, **options)
    elif is_pairwise:  # the lecture penalises Jⱼₖ² + Jₖⱼ², which is u²/2 for their sum u
        fits = pmlfit.ridge_path(X, train.energies, lams / 2, **options)
    else:
        fits = pmlfit.ridge_path(X, train.energies, lams, **options)
    if is_pairwise:
        return [FittedHamiltonian(convert_to_couplings(fit.coef, L), fit.intercept) for fit in fits]
    return [FittedHamiltonian(-fit.coef, fit.intercept) for fit in fits]


def _can_store_products(n: int, L: int) -> bool:
    return n * pair_count(L) <= MAX_DENSE_CELL_COUNT and min(n, pair_count(L)) <= MAX_DENSE_SIDE


def _fit_matrix_free_lasso(
    train: Samples, lams: Array, options: SolverOptions
) -> list[FittedHamiltonian]:
    lams = arrays.check_lambdas(lams)
    if not lams.all():
        n, L = train.spins.shape
        raise InputError(
            f"λ = 0 is least squares, which needs all {n:,} × {pair_count(L):,} products of spins. "
            "Use λ > 0, or lower L or n_train."
        )
    design = PairDesign(train)
    decreasing_lams = np.unique(lams)[::-1]
    units = np.ones(len(design.norm))
    penalty = Penalty(decreasing_lams, 0 * decreasing_lams, units, units)
    model_by_lam = {}
    for lam, solution in zip(decreasing_lams, solve_path(design, penalty, options), strict=True):
        couplings = convert_to_couplings(solution.w, design.L)
        offset = float(train.energies.mean() - design.mean @ solution.w)
        model_by_lam[lam] = FittedHamiltonian(couplings, offset)
    return [model_by_lam[lam] for lam in lams]
