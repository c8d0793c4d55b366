"""Pseudo-experiments: repeat a measurement in simulation, to test the coverage of its errors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.linalg.chunking import iter_row_slices
from pmlfit.linalg.dataset import build_dataset
from pmlfit.linear import ols
from pmlfit.validation import scalars
from pmlfit.validation.arrays import TableLike

MAX_EXPERIMENTS = 10_000_000  # limits the memory of the result
MAX_DRAWS = 2_000_000_000  # limits the run time to about a minute


@dataclass(frozen=True, eq=False)
class PseudoExperimentResult:
    """The fits to simulated data. Parameters are in the order of `Fit.cov`, the intercept first.

    Attributes
    ----------
    truth : ndarray of shape (parameters,)
        The fit to the data without noise.
    errors : ndarray of shape (parameters,)
        The same in every experiment, since they depend only on X and σ.
    estimates : ndarray of shape (experiments, parameters)
    chi2 : ndarray of shape (experiments,)
    """

    truth: Array
    errors: Array
    estimates: Array
    chi2: Array

    @property
    def pulls(self) -> Array:
        """(estimate − truth) / error, which should follow a Gaussian of width 1."""
        return np.asarray((self.estimates - self.truth) / self.errors)

    @property
    def coverage(self) -> Array:
        """The fraction of experiments whose error bar contains the truth. It should be 68.3%."""
        return np.asarray(np.mean(np.abs(self.pulls) <= 1, axis=0))


def pseudo_experiments(
    X: TableLike, y_true: ArrayLike, sigma: ArrayLike, count: int, *, degree: int = 1, seed: int = 0
) -> PseudoExperimentResult:
    """Add Gaussian noise to `y_true` and fit it, `count` times.

    Parameters
    ----------
    X, degree
        As for `least_squares`.
    y_true : array_like of shape (n,)
    sigma : float or array_like
        The standard deviation of the noise, and the error on y in each fit.
    count : int
        The number of experiments.
    seed : int, default 0

    Returns
    -------
    PseudoExperimentResult
        Every experiment's parameters and χ², with their pulls and coverage.
    """
    data = build_dataset(X, y_true, sigma, degree)
    max_count = min(MAX_EXPERIMENTS, MAX_DRAWS // data.n)
    count = scalars.check_int(count, "the number of experiments", 1, max_count)
    generator = np.random.default_rng(scalars.check_seed(seed))
    fit = ols.fit_ols(data)
    if fit.undetermined or not data.sigma.is_given:
        raise InputError("Pseudo-experiments need sigma, and data that determine every parameter.")

    # A least-squares fit is linear in y, so one matrix fits every experiment.
    Q = data.build_block(slice(None))[:, :-1] @ fit.curve.covariance_factor  # orthonormal columns
    to_parameters = fit.curve.compute_parameter_sensitivities().T
    bias = (data.y - fit.predict(data.X)) * np.sqrt(data.sigma.get_weights())
    truth = np.append(fit.intercept, fit.coef)
    estimates = np.empty((count, len(truth)))
    chi2 = np.empty(count)
    for rows in iter_row_slices(count, data.n):
        noise = generator.standard_normal((len(chi2[rows]), data.n))
        noise += bias
        projections = noise @ Q
        estimates[rows] = truth + projections @ to_parameters
        chi2[rows] = np.vecdot(noise, noise) - np.vecdot(projections, projections)
    return PseudoExperimentResult(truth, fit.errors, estimates, chi2)
