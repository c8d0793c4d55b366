"""Formulas of a fit's parameters, with their derivatives."""

import math
import re
from collections.abc import Mapping

import numpy as np

from pmlfit._headings import match_heading
from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.formula.autodiff import differentiate
from pmlfit.formula.expression import CompiledExpression
from pmlfit.formula.parser import PLUS_MINUS, Formula

MAX_LISTED_NAMES = 30  # in an error message


class DerivedFormulas:
    """Named formulas, each of the parameters and of the formulas before it.

    They are functions of one vector: the parameters, then a standard normal external variable for
    each value with an error. So ``10000+-500`` is 10000 + 500 u.

    Parameters
    ----------
    parameters : mapping of str to float
        The fitted values.
    formulas : mapping of str to str
        The text of each formula, by its name.

    Attributes
    ----------
    external_count : int
        The number of external variables.
    values, gradients : ndarray
        Each formula's value at the fitted parameters, and its gradient by the vector.
    """

    def __init__(self, parameters: Mapping[str, float], formulas: Mapping[str, str]) -> None:
        self._parameter_count = len(parameters)
        names = list(parameters)
        parsed = []
        for name, text in formulas.items():
            if name in names:
                raise InputError(f"The derived name {name!r} is already in use. Choose another.")
            if not isinstance(text, str):
                raise InputError(f"A formula must be a str, such as '1/slope', not {text!r}.")
            formula = Formula(text, column_names=names, uncertainties=True)
            _check_literals(formula)
            parsed.append((formula, _find_name_indices(formula, names)))
            names.append(name)
        literals = [each for formula, _ in parsed for each in formula.uncertain_literals.values()]
        self.external_count = len(literals)
        self._literal_values = np.array([literal.value for literal in literals])
        self._literal_errors = np.array([literal.error for literal in literals])

        # The slots of an evaluation hold the parameters, the formulas, then the literals.
        self._programs: list[tuple[CompiledExpression, list[int]]] = []
        slot_count = len(names)
        for formula, slots in parsed:
            inputs = [*formula.names, *formula.uncertain_literals]
            outputs = [formula.expression, *differentiate(formula.expression, inputs)]
            literal_slots = range(slot_count, slot_count + len(formula.uncertain_literals))
            self._programs.append((CompiledExpression(outputs, inputs), [*slots, *literal_slots]))
            slot_count += len(literal_slots)

        fitted = np.append(list(parameters.values()), np.zeros(self.external_count))
        self.values, self.gradients = self.evaluate(fitted)
        for text, value in zip(formulas.values(), self.values, strict=True):
            if not math.isfinite(value):
                raise InputError(f"The formula {text!r} is {value} for this fit. Check it.")

    def evaluate(self, vector: Array) -> tuple[Array, Array]:
        """Return each formula's value at `vector`, and its gradient [formulas, len(vector)]."""
        parameters, externals = np.split(vector, [self._parameter_count])
        literals = self._literal_values + self._literal_errors * externals
        first, last = len(parameters), len(parameters) + len(self._programs)
        values = np.concatenate([parameters, np.zeros(last - first), literals])
        gradients = np.zeros((last - first, len(vector)))
        with np.errstate(all="ignore"):
            for index, (program, slots) in enumerate(self._programs):
                values[first + index], *partials = program(*values[slots])
                for slot, partial in zip(slots, partials, strict=True):
                    if slot < first:
                        gradients[index, slot] += partial
                    elif slot < last:
                        gradients[index] += partial * gradients[slot - first]
                    else:
                        error = self._literal_errors[slot - last]
                        gradients[index, first + slot - last] += partial * error
        return values[first:last], gradients


def _check_literals(formula: Formula) -> None:
    """Reject ``tau+-0.1``, which looks like a value with an error but parses as a subtraction."""
    error_count = len(re.findall(rf"{PLUS_MINUS}\s*[0-9.]", re.sub("`.*?`", "", formula.text)))
    if error_count > len(formula.uncertain_literals):
        raise InputError(
            f"In {formula.text!r}, +- must be between two numbers, as in tau+(0+-0.1). For a "
            "subtraction, write - without the +."
        )


def _find_name_indices(formula: Formula, names: list[str]) -> list[int]:
    """Return the index in `names` of each name in `formula`."""
    if not (formula.names or formula.uncertain_literals):
        raise InputError(f"{formula.text!r} uses no parameter. Write it into a formula that does.")
    indices = []
    for name in formula.names:
        match = match_heading(name, names)
        if match is None:
            raise InputError(
                f"The formula {formula.text!r} can't use {name!r}, which is not a parameter. There "
                f"are: {', '.join(names[:MAX_LISTED_NAMES])}. Write a constant as its number."
            )
        indices.append(names.index(match))
    return indices
