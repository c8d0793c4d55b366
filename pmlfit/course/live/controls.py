"""The model of the page's controls: each setting's kind, slider values and flag."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from pmlfit.course.setting_validators import Rule
from pmlfit.errors import InputError

type Overrides = dict[str, list[str]]  # {setting: the arguments of its flag}
type ControlKind = Literal["checkbox", "choice", "slider", "text"]

LOG_SLIDER_FACTOR = 100  # the slider spans this factor on either side of the default
LOG_SLIDER_MANTISSAS = (1, 1.5, 2, 3, 4, 5, 6, 7, 8, 9)
LINEAR_SLIDER_HALF_STEPS = 20  # on either side of the default
MAX_LINEAR_COUNT = 20  # a count with no higher limit, such as a degree, gets every value
NEGATIVE_NUMBER = re.compile(r"-\.?\d.*")


@dataclass(frozen=True)
class Control:
    """The widget for one setting.

    Attributes
    ----------
    name, comment : str
    default : str
        The value in the script, as the arguments of its flag, separated by spaces.
    kind : {"checkbox", "choice", "slider", "text"}
    options : tuple of str
        The choices, or the slider's values.
    is_string : bool
        Whether the value is one string, which may hold spaces.
    """

    name: str
    comment: str
    default: str
    kind: ControlKind
    options: tuple[str, ...] = ()
    is_string: bool = False

    def split_arguments(self, text: str) -> list[str]:
        """Return the flag's arguments for the text in the control's box."""
        return [text] if self.is_string else re.findall(r"[^\s,()\[\]]+", text)


def build_control(name: str, default: Any, comment: str, rule: Rule | None) -> Control:
    """Choose the widget for a setting from its default value and its limits, if it has any."""
    text = _format_value(default)
    if isinstance(default, bool):
        return Control(name, comment, text, "checkbox")
    if isinstance(default, str):
        choices = rule.choices if rule else ()
        return Control(name, comment, text, "choice" if choices else "text", choices, True)
    if isinstance(default, Real) and math.isfinite(default):
        values = _compute_slider_values(name, float(default), rule)
        return Control(name, comment, text, "slider", tuple(map(_format_value, values)))
    return Control(name, comment, text, "text")


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple | range | np.ndarray):
        return " ".join(map(_format_value, value))
    return f"{value:z.12g}" if isinstance(value, float) else str(value)


def _compute_slider_values(name: str, default: float, rule: Rule | None) -> list[float]:
    """Return round values about `default`, within the limits of `rule`."""
    if rule is None:  # a student's own setting, or one that the data's generator checks
        is_count = bool(re.match(r"n_|N[a-z]", name))
        is_scale = bool(re.search(r"rate|^lam", name))
        rule = Rule(lambda value, _: value, is_integer=is_count, is_positive=is_scale)
    is_large_count = rule.is_integer and rule.high > MAX_LINEAR_COUNT and name != "seed"
    if default > 0 and (rule.is_positive or is_large_count):
        low = default / LOG_SLIDER_FACTOR
        high = default * LOG_SLIDER_FACTOR
        exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        grid = [float(f"{mantissa}e{k}") for k in exponents for mantissa in LOG_SLIDER_MANTISSAS]
        values = [value for value in grid if low <= value <= high]
    else:
        # A power of ten, such that the slider reaches about twice the default's magnitude.
        step = 1 if rule.is_integer else 10 ** math.ceil(math.log10(abs(default) or 1) - 1.3)
        offsets = range(-LINEAR_SLIDER_HALF_STEPS, LINEAR_SLIDER_HALF_STEPS + 1)
        values = [(round(default / step) + offset) * step for offset in offsets]
    valid = [value for value in values if rule.low <= value <= rule.high]
    valid = [float(value) for value in valid if float(value).is_integer() or not rule.is_integer]
    return sorted({default, *(float(_format_value(value)) for value in valid)})


def parse_overrides(arguments: list[str]) -> Overrides:
    """Group a lesson's command-line arguments by flag."""
    overrides: Overrides = {}
    values = None
    for argument in arguments:
        if argument.startswith("--"):
            name, has_value, value = argument[2:].partition("=")
            values = overrides[name] = [value] if has_value else []
        elif values is None:
            raise InputError(f"{argument} is not a flag. Write a setting as --name VALUE.")
        else:
            values.append(argument)
    return overrides


def build_arguments(overrides: Overrides) -> list[str]:
    """Return the command-line arguments for `overrides`. No value can act as another flag."""
    arguments = []
    for name, values in overrides.items():
        if any(value.startswith("-") and not NEGATIVE_NUMBER.fullmatch(value) for value in values):
            arguments.append(f"--{name}={' '.join(values)}")
        else:
            arguments += [f"--{name}", *values]
    return arguments
