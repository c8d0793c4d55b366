"""Two studies of the pairwise ansatz: recovery against the sample size, and the choice of λ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import pmlfit
from ising.chain import Chain, Samples, add_noise, energy
from ising.pairs import pair_count, pair_features
from ising.regression import learn
from pmlfit._console import show_progress
from pmlfit._typing import Array

MAX_L = 50  # each study takes tens of seconds at these limits
MAX_SAMPLE_COUNT = 20_000
# Of the number of unknowns: closely spaced where LASSO recovers a ring, and where OLS does.
SAMPLE_FRACTIONS = np.array([0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.6, 0.9, 1, 1.15])
TUNING_GRID_SIZE = 16
TUNING_DECADES = (2, 4)  # the wider grid is used if the narrower has its best λ at the edge
FOLD_COUNT = 5


@dataclass(frozen=True, eq=False)
class Recovery:
    """The result of `recovery`."""

    lam: float
    sizes: Array
    errors: dict[str, Array]  # for each method, ‖learnt J − true J‖ / ‖true J‖ at each size
    unknown_count: int  # one for each pair, and one for the offset


@dataclass(frozen=True, eq=False)
class Tuning:
    """The result of `tune`."""

    description: str  # of the energies
    validation: pmlfit.CrossValidation
    test_error: Array  # the mean squared error for each λ
    test_r2: Array


def recovery(
    chain: Chain,
    lam: float,
    noise: float,
    seed: int,
    samples: Samples | None = None,
    sampler: Callable[[int], Samples] | None = None,
) -> Recovery:
    """Measure the error of OLS's and LASSO's couplings against the number of samples.

    Parameters
    ----------
    chain : Chain
        The true couplings.
    lam : float
        LASSO's λ.
    noise, seed
        Passed to `chain.sample`, if `samples` is None.
    samples : Samples, optional
        The lesson's data. Their number limits the study, unless they came from `sampler`.
    sampler : callable, optional
        ``sampler(count)`` returns samples.
    """
    unknown_count = pair_count(chain.L) + 1
    sizes = np.round(unknown_count * SAMPLE_FRACTIONS).clip(min=2).astype(int)
    if samples is None:
        samples = chain.sample(sizes[-1], noise, seed)
    elif len(samples) < sizes[-1] and sampler and _are_equal(sampler(len(samples)), samples):
        samples = sampler(sizes[-1])
    sizes = np.unique(sizes.clip(max=len(samples)))

    true_couplings = chain.couplings - np.diag(chain.couplings.diagonal())  # Sⱼ² is a constant
    true_norm = np.linalg.norm(true_couplings) or 1.0
    errors = {"ols": np.empty(len(sizes)), "lasso": np.empty(len(sizes))}
    for index, size in enumerate(show_progress(sizes, "Recovery")):
        for method in errors:
            (fit,) = learn(samples[:size], method, np.array([lam]), closed_form=True)
            errors[method][index] = np.linalg.norm(fit.couplings - true_couplings) / true_norm
    return Recovery(lam, sizes, errors, unknown_count)


def _are_equal(first: Samples, second: Samples) -> bool:
    same_spins = np.array_equal(first.spins, second.spins)
    return same_spins and np.array_equal(first.energies, second.energies)


def tune(
    chain: Chain | None,
    n_train: int,
    n_test: int,
    noise: float,
    seed: int,
    samples: Samples | None = None,
    r_squared: Callable[[Array, Array], float] | None = None,
) -> Tuning:
    """Choose LASSO's λ by cross-validation on the training samples, and score it on the others.

    Parameters
    ----------
    chain : Chain or None
        Provides the samples, if `samples` is None.
    n_train, n_test : int
        The numbers of training and test samples.
    noise : float
        The standard deviation of the noise to add to the energies.
    seed : int
        Seeds that noise, and the folds.
    samples : Samples, optional
        The lesson's data.
    r_squared : callable, optional
        ``r_squared(y, predicted)`` returns the score. The default is the standard R².
    """
    if samples is None:
        assert chain is not None
        samples = chain.sample(n_train + n_test, 0, seed)
    samples = add_noise(samples, noise, seed)
    train, test = samples[:n_train], samples[n_train : n_train + n_test]
    X, y = pair_features(train.spins), train.energies
    lam_max = np.abs((y - y.mean()) @ X).max() or 1.0  # from here up, every coupling is zero
    for decades in TUNING_DECADES:
        lams = lam_max * np.geomspace(1, 10.0**-decades, TUNING_GRID_SIZE)
        validation = pmlfit.cross_validate(
            X, y, lams, folds=min(FOLD_COUNT, n_train), seed=seed, progress=show_progress
        )
        if validation.best_lam > lams[-1]:
            break

    fits = learn(train, "lasso", lams, closed_form=True)
    errors = np.array([fit.mean_squared_error(test) for fit in fits])
    if r_squared is None:
        scores = [fit.r2(test) for fit in fits]
    else:
        scores = [
            r_squared(test.energies, energy(test.spins, f.couplings) + f.offset) for f in fits
        ]
    description = f"energies with added noise {noise:g}" if noise else "the lesson's energies"
    return Tuning(description, validation, errors, np.array(scores))
