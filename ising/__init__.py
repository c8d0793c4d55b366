"""The 1D Ising chain of Gary Shiu's lecture, after notebook 4 of Mehta et al., arXiv:1803.08823."""

from ising.chain import Chain, Samples, neighbour_coupling
from ising.regression import METHODS, FittedHamiltonian, learn

__all__ = ["METHODS", "Chain", "FittedHamiltonian", "Samples", "learn", "neighbour_coupling"]
