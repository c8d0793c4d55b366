"""Boltzmann-distributed states, by Markov chain Monte Carlo.

Each state ends its own Markov chain, so the states are independent. A round is one cluster update
(Swendsen and Wang 1987), which equilibrates an unfrustrated model at any temperature, and one
heat-bath sweep, which moves single spins where frustration joins all of them into one cluster.
"""

import numpy as np

from pmlfit._console import show_progress
from pmlfit._typing import Array

ROUND_COUNT = 40  # a cluster update halves the excess domain walls of a ring
BATCH_SIZE = 512  # states; each batch has its own seed, so a longer sample extends a shorter one
THERMAL_STREAM = 3  # distinct from the streams of `ising.chain`


def sample_thermal_states(couplings: Array, temperature: float, count: int, seed: int) -> Array:
    """Return [count, L] spins with probability ∝ exp(Σⱼₖ Jⱼₖ Sⱼ Sₖ / temperature)."""
    bonds = (couplings + couplings.T) / temperature
    np.fill_diagonal(bonds, 0)
    states = np.empty((count, len(bonds)), np.int8)
    for start in show_progress(range(0, count, BATCH_SIZE), "States"):
        random = np.random.default_rng([seed, THERMAL_STREAM, start])
        spins = random.choice([-1.0, 1.0], (len(bonds), BATCH_SIZE))
        for _ in range(ROUND_COUNT):
            _flip_clusters(spins, bonds, random)
            _sweep_heat_bath(spins, bonds, random)
        states[start : start + BATCH_SIZE] = spins.T[: count - start]
    return states


def _flip_clusters(spins: Array, bonds: Array, random: np.random.Generator) -> None:
    """Link each satisfied bond with probability 1 − exp(−2|bond|), and flip half the clusters."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    j, k = np.nonzero(np.triu(bonds))
    alignments = bonds[j, k, None] * spins[j] * spins[k]
    bond, state = np.nonzero(random.exponential(size=alignments.shape) < 2 * alignments)
    nodes = np.arange(spins.size).reshape(spins.shape)
    links = nodes[j[bond], state], nodes[k[bond], state]
    graph = coo_array((np.ones(len(bond)), links), shape=(spins.size, spins.size))
    cluster_count, labels = connected_components(graph, directed=False)
    spins *= random.choice([-1, 1], cluster_count)[labels].reshape(spins.shape)


def _sweep_heat_bath(spins: Array, bonds: Array, random: np.random.Generator) -> None:
    """Set each spin in turn to +1 with probability 1 / (1 + exp(−2 · its local field))."""
    thresholds = random.logistic(size=spins.shape)
    for site, row in enumerate(bonds):
        neighbours = np.flatnonzero(row)
        spins[site] = np.where(2 * row[neighbours] @ spins[neighbours] > thresholds[site], 1, -1)
