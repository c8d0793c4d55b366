"""The valid values of each lesson's settings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.validation import arrays, scalars
from pmlfit.validation.uncertainties import check_sigma

MAX_EPOCHS = 1_000_000
MAX_POINT_EPOCHS = 10**10  # points × epochs: about a minute of descent
MAX_TRIAL_OPERATIONS = 10**9  # trials × n³, the cost of the Generalisation lesson's fits
MAX_MAGNITUDE = 1e30  # squares, and products of squares, stay finite in float64


@dataclass(frozen=True)
class Rule:
    """The validator of one setting, and the limits that a front end can display.

    Attributes
    ----------
    check : callable
        ``check(value, name)`` returns the value in the lesson's type, or raises InputError.
    low, high : float
        The limits of a number, or of each number in a list. Infinite if there is none.
    is_integer : bool
        Whether numbers must be integers.
    is_positive : bool
        Whether numbers must exceed 0, in which case a `low` of 0 is itself invalid.
    is_optional : bool
        Whether None is valid.
    choices : tuple of str
        The values of a string, or of each string in a list. Empty for a number.
    """

    check: Callable[[Any, str], Any]
    low: float = -math.inf
    high: float = math.inf
    is_integer: bool = False
    is_positive: bool = False
    is_optional: bool = False
    choices: tuple[str, ...] = ()


def _make_int_rule(low: float, high: float) -> Rule:
    return Rule(partial(scalars.check_int, low=low, high=high), low, high, is_integer=True)


def _make_float_rule(low: float = -math.inf, high: float = math.inf) -> Rule:
    return Rule(partial(scalars.check_float, low=low, high=high), low, high, is_positive=low > 0)


def _make_positive_rule(high: float = math.inf) -> Rule:
    return Rule(partial(scalars.check_positive, high=high), 0, high, is_positive=True)


def _make_choice_rule(*choices: str) -> Rule:
    return Rule(lambda value, name: scalars.check_choice(value, name, choices), choices=choices)


def _make_deferred_rule(*choices: str) -> Rule:
    """Return a rule that lists `choices`, and leaves validation to the code that uses the value."""
    return Rule(lambda value, _: value, choices=choices)


def _make_optional(rule: Rule) -> Rule:
    return replace(rule, is_optional=True)


def _check_float_vector(value: Any, name: str) -> Array:
    return arrays.check_vector(value, name).astype(float)


def _check_parameter_values(value: Any, name: str) -> tuple[float, ...]:
    """Accept two or more numbers, since an edited model can have extra parameters."""
    values = _check_float_vector(value, name)
    if len(values) < 2:
        raise InputError(f"{name} is {value}. Give a number for each parameter, like (0.5, 1).")
    return tuple(values.tolist())


def _check_column_pair(value: Any, name: str) -> tuple[int, ...]:
    """Accept two different 1-based column numbers."""
    numbers = arrays.check_vector(value, name, 2).tolist()
    pair = tuple(scalars.check_int(number, f"a variable in {name}", 1) for number in numbers)
    if pair[0] == pair[1]:
        raise InputError(f"{name} is {pair}. Choose two different variables.")
    return pair


def _check_positive_lambdas(value: Any, name: str) -> Array:
    lams = arrays.check_lambdas(value, name)
    scalars.check_positive(lams.min(), f"a value in {name}")
    return lams


LEARNING_RATE = _make_positive_rule()
POSITIVE = _make_positive_rule(MAX_MAGNITUDE)
NON_NEGATIVE = _make_float_rule(0, MAX_MAGNITUDE)
SCALE = _make_float_rule(1e-9, 1e9)  # of a density; ratios of squares stay far from overflow

COMMON_RULES = {
    "learning_rate": LEARNING_RATE,
    "training_epochs": _make_int_rule(0, MAX_EPOCHS),
    "seed": _make_int_rule(0, 2**32 - 1),
    "device": _make_deferred_rule("auto", "cpu", "gpu"),  # the backend also accepts gpu:N
}
LESSON_RULES: dict[str, dict[str, Rule]] = {
    "LinearRegression": {
        "Ngen": _make_int_rule(2, 1e7),
        "noise": NON_NEGATIVE,
        "start": _make_optional(Rule(_check_parameter_values)),
    },
    "Chi2Scan": {
        "S": Rule(_check_float_vector),
        "sigma_S": Rule(arrays.check_real_array, low=0, is_positive=True),
        "start": _make_float_rule(),
        "Ngen": _make_int_rule(3, 1e5),
        "noise": _make_float_rule(1e-9, MAX_MAGNITUDE),
        "grid_points": _make_int_rule(5, 1000),
        "n_toys": _make_int_rule(2, 1e7),
    },
    "Fisher": {
        "correlation": _make_float_rule(-1, 1),
        "n_A": _make_int_rule(5, 1e7),
        "n_B": _make_int_rule(5, 1e7),
    },
    "NeuralNetwork": {
        "dataset": _make_choice_rule("rings", "gaussians"),
        "n_events": _make_int_rule(10, 1e6),
        "hidden_units": _make_int_rule(1, 1000),
        "train_fraction": _make_float_rule(1e-6, 0.95),
        "steps_per_epoch": _make_int_rule(1, 1e5),
        "batch_size": _make_int_rule(1, 1e6),
    },
    "Optimisers": {
        "gd_rate": LEARNING_RATE,
        "sgd_rate": LEARNING_RATE,
        "momentum_rate": LEARNING_RATE,
        "rmsprop_rate": LEARNING_RATE,
        "adam_rate": LEARNING_RATE,
        "newton_rate": LEARNING_RATE,
        "gamma": _make_float_rule(0, 0.9999),
        "batch_size": _make_int_rule(1, 1000),
        "steps": _make_int_rule(1, 20_000),
        "start": Rule(_check_parameter_values),
        "offset": _make_float_rule(-1e4, 1e4),
        "Ngen": _make_int_rule(2, 1e5),
    },
    "Generalisation": {
        "n": _make_int_rule(4, 500),
        "max_ratio": _make_float_rule(0.1, 10),
        "sigma": POSITIVE,
        "signal": NON_NEGATIVE,
        "lam": POSITIVE,
        "trials": _make_int_rule(2, 1e5),
        "n_test": _make_int_rule(1, 1e4),
        "n_points": _make_int_rule(3, 1e5),
        "max_degree": _make_int_rule(1, 25),
        "curve_noise": POSITIVE,
        "folds": _make_int_rule(2, 1000),
    },
    "Regularisation": {
        "lam_ridge": POSITIVE,
        "lam_lasso": POSITIVE,
        "pair": Rule(_check_column_pair, low=1, is_integer=True),
        "folds": _make_int_rule(2, 50),
        "n_few": _make_int_rule(3, 1e4),
        "learning_rate": _make_optional(LEARNING_RATE),
    },
    "Bayesian": {
        "w_true": Rule(lambda value, name: tuple(arrays.check_vector(value, name, 2).tolist())),
        "n": _make_int_rule(3, 1e6),
        "sigma": SCALE,
        "tau": SCALE,
        "b": SCALE,
    },
    "Ising": {
        "L": _make_int_rule(3, 300),
        "disorder": NON_NEGATIVE,
        "temperature": _make_optional(POSITIVE),
        "n_train": _make_int_rule(3, 1e5),
        "n_test": _make_int_rule(2, 1e5),
        "noise": NON_NEGATIVE,
        "lam": POSITIVE,
        "learning_rate": _make_optional(LEARNING_RATE),
        "lams": Rule(_check_positive_lambdas, low=0, is_positive=True),
        "methods": _make_deferred_rule("ols", "ridge", "lasso"),
        "ansatz": _make_deferred_rule("pairwise", "one-body"),
        "tuning_noise": NON_NEGATIVE,
    },
}
# (setting, an integer setting that bounds it, the upper limit as a function of that integer)
DEPENDENT_LIMITS: tuple[tuple[str, str, Callable[[int], int]], ...] = (
    ("training_epochs", "Ngen", lambda point_count: MAX_POINT_EPOCHS // point_count),
    ("training_epochs", "n", lambda point_count: MAX_POINT_EPOCHS // point_count),
    ("batch_size", "Ngen", lambda point_count: point_count),
    ("trials", "n", lambda point_count: MAX_TRIAL_OPERATIONS // point_count**3),
    ("max_degree", "n_points", lambda point_count: point_count - 1),
)


def get_rules(lesson_name: str) -> dict[str, Rule]:
    """Return the rules of a lesson's settings.

    Parameters
    ----------
    lesson_name : str
        The name passed to `course.Lesson`. An unknown name has only `COMMON_RULES`.

    Returns
    -------
    dict of str to Rule
        The rule of each setting that has one. `DEPENDENT_LIMITS` can lower a rule's `high`.
    """
    return COMMON_RULES | LESSON_RULES.get(lesson_name, {})


def check_settings(lesson_name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Validate a lesson's settings.

    Parameters
    ----------
    lesson_name : str
        The name passed to `course.Lesson`.
    settings : mapping of str to object
        The values by name. One without a rule is returned unchanged.

    Returns
    -------
    dict of str to object
        The settings, each converted to the type that the lesson uses.

    Raises
    ------
    InputError
        If a value breaks its rule, or a limit that depends on another setting.
    """
    validated = dict(settings)
    for name, rule in get_rules(lesson_name).items():
        if name in validated and not (rule.is_optional and validated[name] is None):
            validated[name] = rule.check(validated[name], name)
    if lesson_name not in LESSON_RULES:
        return validated

    for name, bounding_name, compute_limit in DEPENDENT_LIMITS:
        if name in validated and isinstance(validated.get(bounding_name), int):
            scalars.check_float(validated[name], name, high=compute_limit(validated[bounding_name]))
    if "S" in validated and "sigma_S" in validated:
        validated["sigma_S"] = check_sigma(validated["sigma_S"], "sigma_S", len(validated["S"]))
    return validated
