"""The numerical parts of Fisher's linear discriminant (Fisher 1936), which Fisher.py assembles."""

from pmlfit.separation.covariance import (
    check_finite_separation,
    compute_feature_importance,
    compute_mean_and_covariance,
    invert_covariance,
)
from pmlfit.separation.discriminant import Discriminant, format_coefficients
from pmlfit.separation.evaluation import ClassifierEvaluation, cross_validate
from pmlfit.separation.events import WeightedSample, check_training_samples
from pmlfit.separation.roc import RocCurve

__all__ = [
    "ClassifierEvaluation",
    "Discriminant",
    "RocCurve",
    "WeightedSample",
    "check_finite_separation",
    "check_training_samples",
    "compute_feature_importance",
    "compute_mean_and_covariance",
    "cross_validate",
    "format_coefficients",
    "invert_covariance",
]
