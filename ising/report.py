"""The Ising lesson's checks of its settings, its tables and its JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ising import studies
from ising.chain import Samples
from ising.regression import ANSATZE, METHODS, FittedHamiltonian, check_request
from pmlfit._typing import Array
from pmlfit.course import Lesson
from pmlfit.errors import InputError
from pmlfit.validation import scalars


def check_methods(
    train: Samples, methods: Sequence[str], ansatz: str, test: Samples | None = None
) -> None:
    """Raise InputError for an unknown method or ansatz, too large a problem, or no `test` rows."""
    scalars.check_choice(ansatz, "ansatz", ANSATZE)
    for method in methods:
        check_request(train, method, ansatz)
    if test is not None and len(test) < 2:
        raise InputError(
            f"The data have {len(train) + len(test)} states, which leaves {len(test)} to test on. "
            "Lower n_train."
        )


def scores(lesson: Lesson, lams: Array, by_method: Mapping[str, Any]) -> None:
    """Print and record each method's `train_r2`, `test_r2` and `neighbour_coupling` at each λ."""
    for method, results in by_method.items():
        columns = {
            "λ": [f"{lam:g}" for lam in lams],
            "train R²": results["train_r2"],
            "test R²": results["test_r2"],
            "neighbour J": results["neighbour_coupling"],
        }
        if method == "ols":
            columns = {heading: values[:1] for heading, values in columns.items()} | {"λ": ["any"]}
        lesson.columns(METHODS[method], columns, ".6f")
    lesson.record(lams=lams, **{method: by_method.get(method) for method in METHODS})


def ridge_check(
    lesson: Lesson, descended: Sequence[FittedHamiltonian], exact: Sequence[FittedHamiltonian]
) -> None:
    """Print and record the largest difference between two lists of ridge's couplings."""
    pairs = zip(descended, exact, strict=True)
    difference = max(np.abs(first.couplings - second.couplings).max() for first, second in pairs)
    lesson.say(f"\nRidge's formula and its descent differ by at most {difference:.0e}.")
    lesson.record(ridge_closed_form_difference=difference)


def studies_apply(
    lesson: Lesson, train: Samples, methods: Sequence[str], ansatz: str, is_standard: bool = True
) -> bool:
    """Return whether the two studies can run, and print the reason if that isn't a setting.

    They are of pairwise LASSO with the unedited model, loss and step, which `is_standard` states.
    """
    if ansatz != "pairwise" or "lasso" not in methods:
        return False
    if not is_standard:
        lesson.say(
            "\nThe two studies are skipped, as they assume the unedited model, loss and step."
        )
        return False
    if train.spins.shape[1] > studies.MAX_L or len(train) > studies.MAX_SAMPLE_COUNT:
        limits = f"L = {studies.MAX_L} and n_train = {studies.MAX_SAMPLE_COUNT:,}"
        lesson.say(f"\nThe two studies take hundreds of fits, and only run up to {limits}.")
        return False
    return True


def recovery(lesson: Lesson, study: studies.Recovery) -> None:
    """Print and record the result of `studies.recovery`."""
    details = f"λ = {study.lam:g}; OLS has {study.unknown_count} unknowns"
    errors = {METHODS[method]: values for method, values in study.errors.items()}
    title = f"Relative error of the couplings ({details})"
    lesson.columns(title, {"samples": study.sizes, **errors}, ".3f")
    lesson.record(recovery={"samples": study.sizes, **study.errors})


def tuning(lesson: Lesson, study: studies.Tuning) -> None:
    """Print and record the result of `studies.tune`."""
    lams = study.validation.lams
    best = int(study.validation.error.argmin())
    indices = {"strongest": 0, "chosen": best, "weakest": -1}
    rows = {name: [lams[index], study.test_r2[index]] for name, index in indices.items()}
    title = f"LASSO on {study.description}, and λ chosen by cross-validation"
    lesson.table(title, ["λ", "test R²"], rows, ".4g")
    lesson.record(tuning={"lams": lams, "test_r2": study.test_r2, "best_lam": lams[best]})
