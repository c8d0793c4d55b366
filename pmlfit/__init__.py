"""Linear, penalised and non-linear fits. Only ``method="descent"`` imports TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from pmlfit.errors import FitError, InputError
from pmlfit.linear.least_squares import average, least_squares
from pmlfit.results.fit import Fit

if TYPE_CHECKING:
    from pmlfit.linear.pseudo_experiments import pseudo_experiments
    from pmlfit.nonlinear.curve_fit import curve_fit
    from pmlfit.penalised.api import elastic_net, lasso, lasso_path, ridge, ridge_path
    from pmlfit.penalised.cross_validation import CrossValidation, cross_validate
    from pmlfit.serialization import load, save
    from pmlfit.tables import read

__version__ = "0.3.0"

__all__ = [
    "CrossValidation",
    "Fit",
    "FitError",
    "InputError",
    "average",
    "cross_validate",
    "curve_fit",
    "elastic_net",
    "lasso",
    "lasso_path",
    "least_squares",
    "load",
    "pseudo_experiments",
    "read",
    "ridge",
    "ridge_path",
    "save",
]

# These are imported on first use, so that a plain fit doesn't wait for them.
_LAZY_EXPORTS = {
    "linear.pseudo_experiments": ["pseudo_experiments"],
    "nonlinear.curve_fit": ["curve_fit"],
    "penalised.cross_validation": ["CrossValidation", "cross_validate"],
    "penalised.api": ["elastic_net", "lasso", "lasso_path", "ridge", "ridge_path"],
    "serialization": ["load", "save"],
    "tables": ["read"],
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY_EXPORTS.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"pmlfit.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'pmlfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
