"""Spins with the Hamiltonian H = −Σⱼₖ Jⱼₖ Sⱼ Sₖ, and samples of their states."""

from dataclasses import dataclass

import numpy as np

from ising.thermal import sample_thermal_states
from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.validation import arrays, scalars

MAX_L = 300
DISORDER_STREAM, NOISE_STREAM = 1, 2  # with the seed, these select independent random streams
GAUSSIAN_MAD = 0.6745  # the median absolute deviation, in standard deviations
MAD_TOLERANCE = 5  # over √states: four standard errors of that estimate
ENERGY_TOLERANCE = 1e-4  # relative; allows for energies that were rounded in a file


@dataclass(frozen=True, eq=False)
class Samples:
    """States and their energies. Indexing selects rows of both.

    Attributes
    ----------
    spins : ndarray
        [states, L], each −1 or 1.
    energies : ndarray
        [states].
    """

    spins: Array
    energies: Array

    def __post_init__(self) -> None:
        spins = arrays.check_real_array(self.spins, "spins")
        energies = arrays.check_real_array(self.energies, "energies").astype(float, copy=False)
        if spins.ndim != 2 or energies.shape != spins.shape[:1]:
            raise InputError(
                f"spins has shape {spins.shape} and energies {energies.shape}, "
                "but they must be [states, L] and [states]."
            )
        if not np.all(np.abs(spins) == 1):
            raise InputError("spins must all be −1 or 1. For 0 and 1, use 2 * spins - 1.")
        object.__setattr__(self, "spins", spins.astype(np.int8, copy=False))
        object.__setattr__(self, "energies", arrays.check_finite(energies, "energies"))

    def __len__(self) -> int:
        return len(self.energies)

    def __getitem__(self, rows: slice | Array) -> "Samples":
        return Samples(self.spins[rows], self.energies[rows])


@dataclass(frozen=True, eq=False)
class Chain:
    """Spins with any couplings: a ring, a lattice or another graph.

    Attributes
    ----------
    couplings : ndarray
        [L, L]. It is stored symmetric, so a bond of strength J is J/2 at both (j, k) and (k, j).
    is_ring : bool
        Whether the neighbours are the consecutive sites, and not every pair that has a bond.
    """

    couplings: Array
    is_ring: bool = False

    def __post_init__(self) -> None:
        couplings = arrays.check_matrix(self.couplings, "couplings")
        if couplings.shape[0] != couplings.shape[1]:
            raise InputError(f"couplings has shape {couplings.shape}, but must be square.")
        object.__setattr__(self, "couplings", (couplings + couplings.T) / 2)

    @classmethod
    def ring(
        cls, L: int = 40, J: float = 1.0, J2: float = 0.0, disorder: float = 0.0, seed: int = 12
    ) -> "Chain":
        """Return a periodic chain.

        Parameters
        ----------
        L : int
            The number of spins.
        J, J2 : float
            The couplings of nearest and next-nearest neighbours.
        disorder : float
            The standard deviation of a Gaussian term in each nearest-neighbour bond.
        seed : int
            Seeds that term.
        """
        L = scalars.check_int(L, "L", 5 if J2 else 3, MAX_L)
        random = np.random.default_rng([scalars.check_seed(seed), DISORDER_STREAM])
        deviations = scalars.check_float(disorder, "disorder", 0) * random.standard_normal(L)
        couplings = np.roll(np.diag(scalars.check_float(J, "J") + deviations), 1, axis=1)
        couplings += scalars.check_float(J2, "J2") * np.roll(np.eye(L), 2, axis=1)
        return cls(couplings, is_ring=True)

    @property
    def L(self) -> int:
        """The number of spins."""
        return len(self.couplings)

    def sample(
        self, n: int, noise: float = 0.0, seed: int = 12, temperature: float | None = None
    ) -> Samples:
        """Return random states and their energies. A longer sample starts with a shorter one.

        Parameters
        ----------
        n : int
            The number of states.
        noise : float
            The standard deviation of a Gaussian error on each energy.
        seed : int
            12 gives the states of Mehta et al.'s notebook, if `temperature` is None.
        temperature : float, optional
            States have a probability ∝ exp(−H / temperature). By default all are equally likely.
        """
        seed = scalars.check_seed(seed)
        noise = scalars.check_float(noise, "noise", 0)
        if temperature is None:
            spins = np.random.RandomState(seed).choice(np.array([-1, 1], np.int8), (n, self.L))
        else:
            temperature = scalars.check_positive(temperature, "temperature")
            spins = sample_thermal_states(self.couplings, temperature, n, seed)
        return add_noise(Samples(spins, energy(spins, self.couplings)), noise, seed)

    def matches(self, samples: Samples, noise: float) -> bool:
        """Return whether these couplings give the energies of `samples`, within their `noise`."""
        if samples.spins.shape[1] != self.L:
            return False
        residuals = samples.energies - energy(samples.spins, self.couplings)
        # Medians ignore the zero of energy, and any outliers that were planted in the data.
        scatter = np.median(np.abs(residuals - np.median(residuals))) / GAUSSIAN_MAD
        max_noise = noise * (1 + MAD_TOLERANCE / np.sqrt(len(samples)))
        return bool(scatter <= max_noise + ENERGY_TOLERANCE * np.abs(samples.energies).max())


def add_noise(samples: Samples, noise: float, seed: int) -> Samples:
    """Return `samples` with a Gaussian error of standard deviation `noise` on each energy."""
    errors = np.random.default_rng([seed, NOISE_STREAM]).standard_normal(len(samples))
    return Samples(samples.spins, samples.energies + noise * errors)


def energy(spins: Array, couplings: Array) -> Array:
    """Return −Σⱼₖ Jⱼₖ Sⱼ Sₖ for each state, or −Σⱼ hⱼ Sⱼ if `couplings` is a vector of fields."""
    fields = spins @ couplings
    energies: Array = -fields if couplings.ndim == 1 else -np.einsum("ij,ij->i", fields, spins)
    return energies


def neighbour_coupling(couplings: Array, chain: Chain | None = None) -> float | None:
    """Return the mean of Jⱼₖ + Jₖⱼ over neighbours, or None if `couplings` is not a matrix.

    Parameters
    ----------
    couplings : ndarray
        [L, L].
    chain : Chain, optional
        The neighbours are the pairs that have a bond in it: for a ring, only the nearest. By
        default they are the consecutive sites of a ring.
    """
    if couplings.ndim == 1:
        return None
    neighbours = np.roll(np.eye(len(couplings), dtype=bool), 1, axis=1)
    if chain is not None:
        candidates = neighbours if chain.is_ring else ~np.eye(chain.L, dtype=bool)
        bonds = candidates & (chain.couplings != 0)
        neighbours = bonds if bonds.any() else neighbours
    return float(np.mean((couplings + couplings.T)[neighbours]))
