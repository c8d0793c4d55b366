"""Plain-text numbers and tables. An error keeps two digits, and its value ends at the same one."""

import math
from collections.abc import Sequence
from decimal import Decimal

MIN_FIXED_EXPONENT = -3  # smaller numbers are written with a power of ten
MIN_RELATIVE_ERROR = 1e-13  # a smaller error is the rounding error of an exact fit
MIN_SIDE_RATIO = 1e-6  # a much shorter side of an interval is the solver's distance from a limit
MIN_NEAR_ONE_DIGITS = 6
MAX_DIGITS = 12


def format_plus_minus(value: float, error: float) -> str:
    """Format a value with its error, as in ``1.87 ± 0.58`` or ``(2.18 ± 0.11)e-04``."""
    if not (math.isfinite(value) and math.isfinite(error)):
        return f"{value:.6g}"
    if error == 0:
        return f"{value:.{MAX_DIGITS}g} ± 0"
    if error < MIN_RELATIVE_ERROR * abs(value):
        return f"{value:.{MAX_DIGITS}g} ± {error:.1e}"
    texts, exponent = _round_numbers([value, error], error)
    return _append_exponent(" ± ".join(texts), exponent)


def format_asymmetric(value: float, lower: float, upper: float) -> str:
    """Format a value with the distances to its interval's ends, as in ``14.7 +2.2 -1.7``."""
    resolution = _get_resolution(value, lower, upper)
    texts, exponent = _round_numbers([value, upper - value, value - lower], resolution)
    return _append_exponent("{} +{} -{}".format(*texts), exponent)


def format_interval(value: float, lower: float, upper: float) -> str:
    """Format the ends of the interval about `value`, as in ``[1.82, 2.27]``."""
    texts, exponent = _round_numbers([lower, upper], _get_resolution(value, lower, upper))
    return f"[{', '.join(texts)}]{exponent}"


def _get_resolution(value: float, lower: float, upper: float) -> float:
    """Return the shorter side of an interval, ignoring a side that is open or negligible."""
    sides = [side for side in (upper - value, value - lower) if 0 < side < math.inf]
    sides = [side for side in sides if side > MIN_SIDE_RATIO * max(sides)]
    return max(min(sides, default=abs(value) or 1.0), MIN_RELATIVE_ERROR * abs(value))


def _round_numbers(numbers: Sequence[float], error: float) -> tuple[list[str], str]:
    """Round `numbers` at the second digit of `error`. Return them and their common exponent."""
    last_digit = Decimal(f"{error:.1e}").adjusted() - 1
    scaled = [Decimal(float(number)).scaleb(-last_digit).to_integral() for number in numbers]
    largest = max((abs(number) for number in scaled if number.is_finite()), default=Decimal(0))
    exponent = largest.adjusted() + last_digit if largest else 0
    if last_digit <= 0 and exponent >= MIN_FIXED_EXPONENT:
        exponent = 0
    decimals = max(exponent - last_digit, 0)
    texts = [f"{number.scaleb(last_digit - exponent):z.{decimals}f}" for number in scaled]
    return [text.replace("Infinity", "inf") for text in texts], f"e{exponent:+03}" * bool(exponent)


def _append_exponent(text: str, exponent: str) -> str:
    return f"({text}){exponent}" if exponent else text


def format_near_one(value: float) -> str:
    """Format a value such as R², with enough digits that 0.9999996 doesn't round to 1."""
    nine_count = int(-math.log10(1 - value)) if 0 < value < 1 else 0
    return f"{value:.{min(max(MIN_NEAR_ONE_DIGITS, nine_count + 2), MAX_DIGITS)}g}"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows of equal length as indented lines, with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append(("  " + "   ".join(cells)).rstrip())
    return "\n".join(lines)
