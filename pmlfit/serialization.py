"""Save and load models as JSON. docs/saved-models.md specifies the format.

Every key is written out here, so that a change to a class cannot change the format.
"""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np

from pmlfit._io import convert_to_json_types, replace_atomically
from pmlfit._typing import Array, FitMethod, FitStatus, TimeOrigin
from pmlfit.errors import InputError
from pmlfit.formula.parser import upgrade_formula
from pmlfit.linalg.basis import CentredBasis
from pmlfit.linalg.dataset import MAX_DEGREE
from pmlfit.linalg.svd import RowSpace
from pmlfit.results.fit import Fit
from pmlfit.results.predictor import LinearPredictor, Predictor
from pmlfit.separation.discriminant import Cut, Discriminant
from pmlfit.validation import arrays, dataframes, scalars
from pmlfit.validation.dataframes import ColumnNames

if TYPE_CHECKING:
    from pmlfit.nonlinear.predictor import FormulaPredictor

type JsonObject = dict[str, Any]

FORMAT_NAME = "pmlfit model"
FORMAT_VERSION = 3
MAX_FILE_BYTES = 10**9  # bounds the memory used on a file that is not a model
# The keys that each version added, with the value that they have in earlier files.
ADDED_KEYS: dict[int, JsonObject] = {
    2: {"clocks": {}, "x_range": None, "counts_p_value": None, "remarks": []},
    3: {"units": {}, "at_bounds": [], "constrained": [], "intervals": None},
}


def save(model: Fit | Discriminant, path: str | Path) -> None:
    """Write a model to a JSON file, atomically. The training data are not saved.

    Parameters
    ----------
    model : Fit or Fisher
        A fit or a trained discriminant. A profiled fit is saved with its intervals.
    path : str or Path

    Raises
    ------
    InputError
        If the model is a function that has no formula, or `path` can't be written.
    """
    document: JsonObject = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
    if isinstance(model, Fit):
        document |= {"kind": "fit", **_encode_fit(model)}
    elif isinstance(model, Discriminant):
        document |= {"kind": "cut", **_encode_cut(model)}
    else:
        raise InputError(f"model must be a Fit or a Fisher, got {type(model).__name__}.")
    text = json.dumps(convert_to_json_types(document), indent=1) + "\n"
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def load(path: str | Path) -> Fit | Cut:
    """Read a model that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    Fit or Cut
        The model, without its training data.

    Raises
    ------
    InputError
        If the file is missing or damaged, or has a newer format version.
    """
    try:
        with open(path, "rb") as file:
            document = json.loads(file.read(MAX_FILE_BYTES))
        if document["format"] != FORMAT_NAME:
            raise ValueError(f"format is not {FORMAT_NAME!r}")
        version = scalars.check_int(document["version"], "version", 1)
        if version <= FORMAT_VERSION:
            kind = scalars.check_choice(document["kind"], "kind", ("fit", "cut"))
            document = _upgrade_document(document, version)
            return _decode_fit(document) if kind == "fit" else _decode_cut(document)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a pmlfit model, or is damaged ({type(error).__name__}: {error}). "
            "Save the model again."
        ) from None
    raise InputError(
        f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade pmlfit."
    )


def _upgrade_document(document: JsonObject, version: int) -> JsonObject:
    """Return a document of this format `version` in the current format."""
    for later_version in range(version + 1, FORMAT_VERSION + 1):
        document |= ADDED_KEYS[later_version]
    if version == 1:  # which has no formulas, so every column is a heading
        document["units"] = dict.fromkeys(document["columns"] or (), "")
    if version == 2:  # in whose formulas 1+-2 is a subtraction, and e^n an exponential
        for index, name in enumerate(document["columns"] or ()):
            with suppress(InputError):  # a heading need not be a valid formula
                document["columns"][index] = upgrade_formula(name) if "+" in name else name
        if "formula" in (curve := document.get("curve", {})):
            curve["formula"] = upgrade_formula(curve["formula"], curve["variables"])
    return document


def _encode_cut(cut: Discriminant) -> JsonObject:
    cut.require_training()
    columns = cut.inputs or dataframes.make_default_names(len(cut.alpha))
    return {
        "columns": columns,
        "units": _encode_units(cut.units, columns, is_loaded=isinstance(cut, Cut)),
        "classes": cut.classes,
        "alpha": cut.alpha,
        "beta": cut.beta,
        "clocks": _encode_clocks(cut.clocks),
    }


def _decode_cut(document: JsonObject) -> Cut:
    alpha = arrays.check_vector(document["alpha"], "alpha")
    return Cut(
        columns=_decode_names(document["columns"], len(alpha)),
        units=_decode_units(document["units"]),
        classes=_decode_names(document["classes"], 2),
        alpha=alpha,
        beta=scalars.check_float(document["beta"], "beta"),
        clocks=_decode_clocks(document["clocks"]),
    )


def _encode_fit(fit: Fit) -> JsonObject:
    return {
        "method": fit.method,
        "curve": _encode_formula(fit.curve) if fit.curve.formula else _encode_linear(fit.curve),
        "columns": fit.columns,
        "units": _encode_units(fit.units, fit.inputs, is_loaded=fit.points is None),
        "clocks": _encode_clocks(fit.clocks),
        "x_range": fit.x_range,
        "coef": fit.coef,
        "intercept": fit.intercept,
        "intervals": _encode_intervals(fit),
        "at_bounds": fit.at_bounds,
        "constrained": fit.constrained,
        "n": fit.n,
        "chi2": fit.chi2,
        "r2": fit.r2,
        "sigma_given": fit.sigma_given,
        "counts_p_value": fit.counts_p_value,
        "dof": fit.dof,
        "lam_ridge": fit.lam_ridge,
        "lam_lasso": fit.lam_lasso,
        "standardised": fit.standardised,
        "status": fit.status,
        "iterations": fit.iterations,
        "gap": fit.gap,
        "remarks": fit.remarks,
    }


def _decode_fit(document: JsonObject) -> Fit:
    coef = _decode_vector(document["coef"], len(document["coef"]))
    curve: Predictor
    if "formula" in document["curve"]:
        curve = _decode_formula(document["curve"], coef)
    else:
        curve = _decode_linear(document["curve"], len(coef))
    columns = None
    if document["columns"] is not None:
        columns = _decode_names(document["columns"], curve.column_count)
    x_range = None
    if document["x_range"] is not None:
        lower, upper = _decode_vector(document["x_range"], 2).tolist()
        x_range = (lower, upper)
    parameters = curve.get_keys(columns or dataframes.make_default_names(curve.column_count))
    method = scalars.check_choice(document["method"], "method", get_args(FitMethod))
    status = scalars.check_choice(document["status"], "status", get_args(FitStatus))
    r2 = _decode_optional_number(document, "r2")
    return Fit(
        method=cast(FitMethod, method),
        curve=curve,
        columns=columns,
        units=_decode_units(document["units"]),
        clocks=_decode_clocks(document["clocks"]),
        saved_range=x_range,
        coef=coef,
        intercept=scalars.check_float(document["intercept"], "intercept"),
        saved_intervals=_decode_intervals(document["intervals"], parameters),
        at_bounds=_decode_parameter_names(document, "at_bounds", parameters),
        constrained=_decode_parameter_names(document, "constrained", parameters),
        n=scalars.check_int(document["n"], "n", 1),
        chi2=scalars.check_float(document["chi2"], "chi2"),
        r2=math.nan if r2 is None else r2,
        sigma_given=bool(document["sigma_given"]),
        counts_p_value=_decode_optional_number(document, "counts_p_value"),
        dof=_decode_optional_number(document, "dof"),
        lam_ridge=scalars.check_float(document["lam_ridge"], "lam_ridge"),
        lam_lasso=scalars.check_float(document["lam_lasso"], "lam_lasso"),
        standardised=bool(document["standardised"]),
        status=cast(FitStatus, status),
        iterations=document["iterations"],
        gap=_decode_optional_number(document, "gap"),
        remarks=tuple(map(str, document["remarks"])),
    )


def _encode_linear(curve: LinearPredictor) -> JsonObject:
    return {
        "basis": {
            "centre": curve.basis.centre,
            "intercept": curve.basis.intercept,
            "degree": curve.basis.degree,
            "origin": curve.basis.origin,
            "unit": curve.basis.unit,
        },
        "beta": curve.beta,
        "root": curve.covariance_factor,
        "span": _encode_row_space(curve.row_space),
        "mean": curve.mean,
    }


def _decode_linear(curve: JsonObject, coef_count: int) -> LinearPredictor:
    degree = scalars.check_int(curve["basis"]["degree"], "degree", 1, MAX_DEGREE)
    if degree not in (1, coef_count):
        raise ValueError(f"degree is {degree}, but coef has {coef_count} entries")
    basis = CentredBasis(
        centre=_decode_vector(curve["basis"]["centre"], coef_count),
        intercept=bool(curve["basis"]["intercept"]),
        degree=degree,
        origin=scalars.check_float(curve["basis"]["origin"], "origin"),
        unit=scalars.check_positive(curve["basis"]["unit"], "unit"),
    )
    beta = _decode_vector(curve["beta"], coef_count + 1)
    factor = None if curve["root"] is None else _decode_matrix(curve["root"], coef_count + 1)
    row_space = _decode_row_space(curve["span"], coef_count)
    mean = None if row_space is None else _decode_vector(curve["mean"], coef_count)
    return LinearPredictor(basis, beta, factor, row_space, mean)


def _encode_formula(curve: "FormulaPredictor") -> JsonObject:
    return {
        "formula": curve.model.get_formula(),
        "variables": curve.model.variables,
        "parameters": curve.model.parameters,
        "fixed": list(curve.model.fixed),
        "root": curve.covariance_factor,
        "span": _encode_row_space(curve.row_space),
    }


def _decode_formula(curve: JsonObject, coef: Array) -> "FormulaPredictor":
    # Imported here, so that loading a linear model doesn't import the non-linear solver.
    from pmlfit.nonlinear.model import build_formula_model
    from pmlfit.nonlinear.predictor import FormulaPredictor

    variables = _decode_names(curve["variables"], len(curve["variables"]))
    parameters = _decode_names(curve["parameters"], len(coef))
    values = dict(zip(parameters, coef.tolist(), strict=True))
    fixed = tuple((name, values[name]) for name in curve["fixed"])
    model = build_formula_model(curve["formula"], variables, parameters, fixed)
    free_values = np.array([values[name] for name in model.free])
    factor = _decode_matrix(curve["root"], len(free_values))
    row_space = _decode_row_space(curve["span"], len(free_values))
    return FormulaPredictor(model, free_values, factor, row_space)


def _encode_row_space(row_space: RowSpace | None) -> JsonObject | None:
    if row_space is None:
        return None
    return {"scale": row_space.scale, "V": row_space.V, "tolerance": row_space.tolerance}


def _decode_row_space(span: JsonObject | None, dimension: int) -> RowSpace | None:
    if span is None:
        return None
    return RowSpace(
        scale=_decode_vector(span["scale"], dimension),
        V=_decode_matrix(span["V"], dimension),
        tolerance=scalars.check_float(span["tolerance"], "tolerance"),
    )


def _encode_intervals(fit: Fit) -> JsonObject | None:
    """Return the profile-likelihood intervals, which can't be computed again without the data."""
    intervals = fit.saved_intervals if fit.profile is None else fit.compute_intervals()
    if intervals is None:
        return None
    # JSON has no infinity, and null stands for NaN.
    return {
        name: [str(end) if math.isinf(end) else end for end in interval]
        for name, interval in intervals.items()
    }


def _decode_intervals(
    intervals: JsonObject | None, parameters: Sequence[str]
) -> dict[str, tuple[float, float]] | None:
    if intervals is None:
        return None
    ends = np.array([intervals[name] for name in parameters], np.float64).tolist()
    return {name: (lower, upper) for name, (lower, upper) in zip(parameters, ends, strict=True)}


def _encode_units(units: Mapping[str, str], inputs: ColumnNames, *, is_loaded: bool) -> JsonObject:
    """Return the `units` key. The inputs of a model trained in Python are all headings."""
    return dict(units) if units or is_loaded else dict.fromkeys(inputs, "")


def _decode_units(units: JsonObject) -> dict[str, str]:
    return {name: str(unit) for name, unit in units.items()}


def _encode_clocks(clocks: Mapping[str, TimeOrigin]) -> JsonObject:
    return {name: {"origin": clock.origin, "unit": clock.unit} for name, clock in clocks.items()}


def _decode_clocks(clocks: JsonObject) -> dict[str, TimeOrigin]:
    return {
        name: TimeOrigin(
            str(clock["origin"]), scalars.check_choice(clock["unit"], "unit", ("days", "seconds"))
        )
        for name, clock in clocks.items()
    }


def _decode_parameter_names(
    document: JsonObject, key: str, parameters: Sequence[str]
) -> ColumnNames:
    return tuple(scalars.check_choice(name, key, parameters) for name in document[key])


def _decode_names(names: list[str], count: int) -> ColumnNames:
    if len(names) != count:
        raise ValueError(f"expected {count} names, got {len(names)}")
    return tuple(map(str, names))


def _decode_vector(values: list[float], length: int) -> Array:
    vector = np.array(values, np.float64)
    if vector.shape != (length,) or not np.isfinite(vector).all():
        raise ValueError(f"expected a list of {length} finite numbers")
    return vector


def _decode_matrix(values: list[list[float | None]], row_count: int) -> Array:
    """Return a matrix with `row_count` rows, in which null becomes NaN."""
    matrix = np.array(values, np.float64)
    if matrix.ndim != 2 or len(matrix) != row_count:
        raise ValueError(f"expected a matrix of {row_count} rows, got shape {matrix.shape}")
    return matrix


def _decode_optional_number(document: JsonObject, key: str) -> float | None:
    """Return the number under `key` with its type, int or float, or None for null."""
    value: float | None = document[key]
    if value is not None:
        scalars.check_float(value, key)
    return value
