"""Class means, covariances and W⁻¹, accurate for any units and offsets of the features."""

from dataclasses import dataclass

import numpy as np

from pmlfit._typing import EPS, Array
from pmlfit.errors import InputError
from pmlfit.linalg.chunking import iter_row_slices, sum_chunks
from pmlfit.linalg.dataset import SAMPLE_ROWS, CentredDataset, build_feature_dataset
from pmlfit.linalg.gram import compute_gram, compute_r_factor
from pmlfit.linalg.svd import RowSpace, ScaledSVD, factorise_gram, factorise_r_factor
from pmlfit.separation.events import WeightedSample
from pmlfit.validation.dataframes import ColumnNames

INDEFINITE_MESSAGE = (
    "W is not positive definite: along some direction the negative weights outweigh the others, "
    "which makes a variance negative. Use more events, or fewer features."
)
MAX_CHUNK_COUNT = 32  # enough to share among threads; each further chunk adds a p × p sum
MIN_WHITENED_VARIANCE = 1e-10  # of 1 without negative weights; anything less is rounding error
MEAN_ROUNDING = 4 * EPS  # the relative rounding error of a difference of two means
MIN_RELATIVE_LOADING = 1e-3  # a smaller component of a null vector is rounding error
MAX_LISTED_FEATURES = 10  # keeps a message to a line or two


@dataclass(frozen=True, eq=False)
class CompensatedMean:
    """A mean as `centre` + `offset`, so that μ_A − μ_B keeps its digits when both are large."""

    centre: Array
    offset: Array

    def __sub__(self, other: "CompensatedMean") -> Array:
        difference: Array = (self.centre - other.centre) + (self.offset - other.offset)
        return difference

    @property
    def value(self) -> Array:
        """The mean, rounded to float64."""
        return np.asarray(self.centre + self.offset)


def compute_mean_and_covariance(sample: WeightedSample) -> tuple[CompensatedMean, Array]:
    """Compute one class's weighted mean and covariance matrix.

    Parameters
    ----------
    sample : WeightedSample
        The class's events.

    Returns
    -------
    mean : CompensatedMean
        μ = Σwx / Σw.
    covariance : ndarray of shape (p, p)
        C = Σw (x − μ)(x − μ)ᵀ / (Σw − Σw²/Σw). For equal weights the divisor is N − 1.
    """
    if sample.weights is None:
        dataset = build_feature_dataset(sample.x)
        moments, gram = compute_gram(dataset)
        mean = CompensatedMean(dataset.basis.centre, moments.mean[:-1])
        return mean, gram[:-1, :-1] / (len(sample) - 1)

    x = sample.x
    w = sample.weights
    centre_rows = np.append(np.arange(0, len(x), len(x) // SAMPLE_ROWS + 1), w.argmax())
    centre = _build_dataset(sample[centre_rows]).basis.centre

    def sum_moments(rows: slice) -> Array:
        centred = x[rows] - centre
        weighted = np.einsum("ij,i->ij", centred, w[rows])
        return np.vstack([w[rows] @ centred, weighted.T @ centred])

    min_rows = max(len(centre), len(x) // MAX_CHUNK_COUNT)
    averages = sum_chunks(sum_moments, iter_row_slices(len(x), len(centre), min_rows)) / w.sum()
    if not np.isfinite(averages).all():
        raise InputError(
            f"The features' squares overflow float64 (max abs value {np.abs(x).max():g}). "
            "Rescale them."
        )
    offset = averages[0]
    biased_covariance = (averages[1:] + averages[1:].T) / 2 - np.outer(offset, offset)
    return CompensatedMean(centre, offset), biased_covariance / (1 - 1 / sample.effective_count)


def _build_dataset(sample: WeightedSample) -> CentredDataset:
    """Build a dataset whose rows are weighted by the absolute values of the weights."""
    if sample.weights is None:
        return build_feature_dataset(sample.x)
    return build_feature_dataset(sample.x, sigma=1 / np.sqrt(np.abs(sample.weights)))


@dataclass(frozen=True, eq=False)
class FactoredInverse:
    """W⁻¹ = K Kᵀ for K = `factor`, or a generalised inverse. ``@`` avoids forming it."""

    factor: Array
    row_space: RowSpace  # the directions in which the classes have a non-zero variance

    def __matmul__(self, vector: Array) -> Array:
        return np.asarray(self.factor @ (vector @ self.factor))

    @property
    def matrix(self) -> Array:
        """W⁻¹ as an array."""
        return np.asarray(self.factor @ self.factor.T)


def invert_covariance(
    W: Array, A: WeightedSample, B: WeightedSample, muA: CompensatedMean, muB: CompensatedMean
) -> FactoredInverse:
    """Invert W = C_A + C_B. Redundant features are allowed, and don't change the discriminant.

    Parameters
    ----------
    W : ndarray of shape (p, p)
        The sum of the two covariance matrices.
    A, B : WeightedSample
        The classes, which are factorised directly if W is ill-conditioned.
    muA, muB : CompensatedMean
        Their means.

    Returns
    -------
    FactoredInverse
    """
    if W.diagonal().min() < 0:
        raise InputError(INDEFINITE_MESSAGE)
    scale = np.sqrt(W.diagonal())
    centre = np.hypot(muA.centre, muB.centre)
    if svd := factorise_gram(W, scale, centre):
        return FactoredInverse(svd.covariance_factor, svd.row_space)

    # Forming W squared the condition number, so use the QR factorisation of the events.
    R = np.vstack([_compute_covariance_factor(A), _compute_covariance_factor(B)])
    svd, _ = factorise_r_factor(R, scale, centre, len(A) + len(B))
    if all(sample.normalised_weights.min() > 0 for sample in (A, B)):
        return FactoredInverse(svd.covariance_factor, svd.row_space)
    return _invert_with_signed_weights(svd, [(A, muA), (B, muB)])


def _compute_covariance_factor(sample: WeightedSample) -> Array:
    """Return R, where RᵀR is the covariance for the absolute values of the weights."""
    _, R = compute_r_factor(_build_dataset(sample))
    weight_sum = len(sample) if sample.weights is None else sample.weights.sum()
    return np.asarray(R[:, :-1] / np.sqrt(weight_sum - weight_sum / sample.effective_count))


def _invert_with_signed_weights(
    svd: ScaledSVD, classes: list[tuple[WeightedSample, CompensatedMean]]
) -> FactoredInverse:
    """Recompute W in the coordinates that `svd` whitens. QR can't take negative weights."""
    whitening = svd.covariance_factor
    W = np.zeros((whitening.shape[1],) * 2)
    for sample, mean in classes:
        factors = sample.normalised_weights / (1 - 1 / sample.effective_count)
        for rows in iter_row_slices(*sample.x.shape):
            z = (sample.x[rows] - mean.centre - mean.offset) @ whitening
            W += z.T @ (factors[rows, None] * z)
    variances, eigenvectors = np.linalg.eigh(W)
    if variances.min(initial=1) <= MIN_WHITENED_VARIANCE:
        raise InputError(INDEFINITE_MESSAGE)
    return FactoredInverse(whitening @ eigenvectors / np.sqrt(variances), svd.row_space)


def check_finite_separation(
    Winv: FactoredInverse, muA: CompensatedMean, muB: CompensatedMean, names: ColumnNames
) -> None:
    """Check that the means are equal along every direction in which W is singular.

    Otherwise J is infinite, and a generalised inverse would discard the separating feature.

    Parameters
    ----------
    Winv : FactoredInverse
    muA, muB : CompensatedMean
    names : tuple of str
        The features' names, for the message.

    Raises
    ------
    InputError
        If a feature, or a combination of features, separates the classes perfectly.
    """
    row_space = Winv.row_space
    if row_space.is_complete:
        return
    deltaMu = muA - muB
    is_constant = ~row_space.V.any(axis=1)
    is_separating = is_constant & (np.abs(deltaMu) > MEAN_ROUNDING * np.abs(muA.centre))
    if is_separating.any():
        raise InputError(
            f"{_format_features(names, is_separating)}: constant within each class but different "
            "between them, which separates the classes perfectly and makes W singular. Cut on it "
            "directly, or leave it out."
        )
    if row_space.is_outside(deltaMu[None], muA.centre)[0]:
        loadings = np.abs(row_space.project_out(deltaMu[None])[0])
        features = _format_features(names, loadings > MIN_RELATIVE_LOADING * loadings.max())
        raise InputError(
            f"{features}: a combination of these is constant within each class but different "
            "between them, so W is singular. Leave one out, or use more examples."
        )


def _format_features(names: ColumnNames, mask: Array) -> str:
    selected = [repr(names[j]) for j in np.flatnonzero(mask)]
    if len(selected) == 1:
        return f"Feature {selected[0]}"
    if len(selected) > MAX_LISTED_FEATURES:
        selected[MAX_LISTED_FEATURES:] = ["..."]
    return f"Features {', '.join(selected)}"


def compute_feature_importance(
    Winv: FactoredInverse, W: Array, deltaMu: Array
) -> tuple[Array, Array]:
    """Compute each feature's contribution to the separation J.

    Parameters
    ----------
    Winv : FactoredInverse
    W : ndarray of shape (p, p)
    deltaMu : ndarray of shape (p,)

    Returns
    -------
    J_lost : ndarray of shape (p,)
        The decrease of J without the feature, which is 0 for a redundant one.
    J_alone : ndarray of shape (p,)
        J for the feature alone.
    """
    is_independent = ~Winv.row_space.find_undetermined()
    alpha = Winv @ deltaMu
    J_lost = np.zeros(len(W))
    J_lost[is_independent] = alpha[is_independent] ** 2 / Winv.matrix.diagonal()[is_independent]
    J_alone = deltaMu**2 / np.where(W.diagonal() > 0, W.diagonal(), np.inf)
    return J_lost, J_alone
