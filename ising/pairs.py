"""The pairwise ansatz as a regression, with one column Sⱼ Sₖ for each pair j < k.

The lecture's design has all L² products. Sⱼ Sⱼ is constant and Sₖ Sⱼ repeats Sⱼ Sₖ, so the data
determine only u = −(Jⱼₖ + Jₖⱼ). The minus sign is that of H = −Σ J S S.
"""

import numpy as np

from ising.chain import Samples
from pmlfit._typing import Array
from pmlfit.linalg.chunking import iter_row_slices
from pmlfit.penalised.designs import ColumnDesign, GramOperator

# The Gram matrix of m columns costs (m / 2L)² matrix-free products, and FISTA needs a few dozen.
MAX_GRAM_OPERATOR_COLUMNS_PER_SPIN = 10
MIN_CHUNK_ROW_COUNT = 2048  # shorter chunks make slow matrix products


def pair_count(L: int) -> int:
    """Return the number of pairs j < k among `L` spins."""
    return L * (L - 1) // 2


def pair_features(spins: Array) -> Array:
    """Return the products [n, pairs] of `spins` [n, L], in the same dtype."""
    j, k = np.triu_indices(spins.shape[1], 1)
    products: Array = spins[:, j] * spins[:, k]
    return products


def convert_to_couplings(u: Array, L: int) -> Array:
    """Return the couplings [L, L] for the weights `u`, divided evenly between Jⱼₖ and Jₖⱼ."""
    couplings = np.zeros((L, L))
    couplings[np.triu_indices(L, 1)] = -u / 2
    return couplings + couplings.T


class PairDesign(ColumnDesign):
    """The centred pair products as a matrix-free design, computed from the spins on request."""

    # The descent stores its working set densely. Beyond this size the exact route, whose FISTA is
    # matrix-free, finishes in a fraction of the time and memory.
    max_descent_column_count = 1024

    def __init__(self, samples: Samples) -> None:
        self.n, self.L = samples.spins.shape
        self.spins = samples.spins.astype(np.float64)
        self.spins_by_site = np.ascontiguousarray(samples.spins.T)
        self.j, self.k = np.triu_indices(self.L, 1)
        self.mean = _sum_products(self.spins, np.ones(self.n), self.j, self.k) / self.n
        self.norm = np.sqrt(self.n * (1 - self.mean**2))
        self.y = samples.energies - samples.energies.mean()
        self.tss = float(self.y @ self.y)
        self.Aty = _sum_products(self.spins, self.y, self.j, self.k)

    def compute_correlations(self, W: Array) -> tuple[Array, Array]:
        residuals = np.array([self.y - _predict(self.spins, w, self.j, self.k) for w in W])
        correlations = [_sum_products(self.spins, row, self.j, self.k) for row in residuals]
        return np.array(correlations), np.vecdot(residuals, residuals)

    def compute_gram(self, columns: Array) -> Array:
        # Sums of ±1 are exact in float32 up to 2²⁴ rows, and take half the time of float64.
        counts = np.zeros((len(columns), len(columns)), np.float32)
        for rows in iter_row_slices(self.n, len(columns), MIN_CHUNK_ROW_COUNT):
            products = self._multiply_spins(columns, rows).astype(np.float32)
            counts += products @ products.T
        gram = np.outer(-self.n * self.mean[columns], self.mean[columns])
        gram += counts
        return gram

    def build_gram_operator(self, columns: Array, scale: Array) -> GramOperator:
        if len(columns) <= MAX_GRAM_OPERATOR_COLUMNS_PER_SPIN * self.L:
            return super().build_gram_operator(columns, scale)
        spins = self.spins.astype(np.float32)
        j = self.j[columns]
        k = self.k[columns]
        return lambda v: scale * _sum_products(spins, _predict(spins, scale * v, j, k), j, k)

    def get_columns(self, columns: Array) -> Array:
        A: Array = self._multiply_spins(columns, slice(None)).T - self.mean[columns]
        return A

    def _multiply_spins(self, columns: Array, rows: slice) -> Array:
        spins = self.spins_by_site[:, rows]
        products: Array = spins[self.j[columns]] * spins[self.k[columns]]
        return products


def _predict(spins: Array, u: Array, j: Array, k: Array) -> Array:
    """Return Σ u Sⱼ Sₖ over the pairs (`j`, `k`) for each sample, less its mean."""
    weights = np.zeros((spins.shape[1], spins.shape[1]), spins.dtype)
    weights[j, k] = u
    predictions: Array = np.vecdot(spins @ weights, spins)
    predictions -= predictions.mean()
    return predictions


def _sum_products(spins: Array, values: Array, j: Array, k: Array) -> Array:
    """Return Σ values Sⱼ Sₖ over the samples, for each of the pairs (`j`, `k`)."""
    sums: Array = spins.T @ (values[:, None] * spins)
    return sums[j, k]
