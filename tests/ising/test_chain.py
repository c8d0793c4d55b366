"""Chains, and their thermal states against exact enumeration and the transfer matrix."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ising import Chain, Samples, neighbour_coupling
from pmlfit import InputError


@pytest.mark.parametrize(("J", "J2", "temperature"), [(1, 0, 0.7), (1, -0.5, 1), (-1, 0.3, 2)])
def test_thermal_correlations_match_enumeration(J, J2, temperature):
    chain = Chain.ring(7, J, J2, disorder=0.3)
    states = np.array(list(itertools.product([-1, 1], repeat=7)))
    weights = np.exp(np.einsum("ij,jk,ik->i", states, chain.couplings, states) / temperature)
    spins = chain.sample(4096, temperature=temperature).spins.astype(float)
    expected = states.T * weights @ states / weights.sum()
    assert_allclose(spins.T @ spins / len(spins), expected, atol=0.06)


@pytest.mark.parametrize("temperature", [0.4, 0.7, 2])
def test_long_ring_has_the_transfer_matrix_energy(temperature):
    energies = Chain.ring(100).sample(512, temperature=temperature).energies
    t = np.tanh(1 / temperature)
    expected = -100 * (t + t**99) / (1 + t**100)
    assert abs(energies.mean() - expected) < 4 * energies.std() / np.sqrt(512)


def test_longer_thermal_sample_extends_a_shorter_one():
    short, long = (Chain.ring(5).sample(count, 1, temperature=2) for count in (10, 600))
    assert np.array_equal(short.energies, long[:10].energies)


def test_neighbours_are_the_nearest_bonds():
    ring = Chain.ring(8, J=2, J2=1)
    ring.couplings[0, 1] = ring.couplings[1, 0] = 0
    assert neighbour_coupling(ring.couplings, ring) == 2
    graph = Chain(3 * np.eye(8, k=4))
    assert neighbour_coupling(graph.couplings, graph) == 3


@pytest.mark.parametrize(("J", "noise", "expected"), [(1, 0, True), (1, 2, True), (2, 2, False)])
def test_chain_recognises_its_energies(J, noise, expected):
    assert Chain.ring().matches(Chain.ring(J=J).sample(600, noise), noise) == expected


@pytest.mark.parametrize(
    ("spins", "energies", "message"),
    [
        ([[0, 1]], [1], "2 \\* spins - 1"),
        ([[1, 1]], [1, 2], "shape"),
        ([[1, 1]], [np.nan], "energies"),
    ],
)
def test_invalid_samples_are_refused(spins, energies, message):
    with pytest.raises(InputError, match=message):
        Samples(spins, energies)
