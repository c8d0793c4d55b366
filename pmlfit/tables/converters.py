"""Convert text cells to numbers: 1.5, 1,5, 1,234.5, 1 234,5, −2, 1.0D+03 or 3.1 ± 0.1 mm."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pmlfit._typing import Array, TimeOrigin
from pmlfit.errors import InputError, MessagePart, Option
from pmlfit.tables.cell_types import GROUPING_SPACES, NUMBER_BY_DECIMAL, QUANTITY, SIGN

NUMBER_CELL = {decimal: f"^{pattern}$" for decimal, pattern in NUMBER_BY_DECIMAL.items()}
AMBIGUOUS_NUMBER = rf"^{SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}$"  # 1.234 or 1234
GROUP_SEPARATORS = {".": ",", ",": "."}  # by decimal separator
REPLACEMENTS = (  # from a valid number to Python's notation, except for the decimal separator
    dict.fromkeys(GROUPING_SPACES + ".,", "")
    | {"−": "-", "–": "-", "d": "e", "D": "e"}
    | {f"{times}{space}10^": "e" for times in "×x*·" for space in ("", " ")}
)
MAX_MAGNITUDE_RATIO = 30  # about sqrt(1000): beyond it, 1.234 is nearer to 800 as 1234


class AmbiguousCellError(InputError):
    """The cell at index `row` has two readings. The message follows the cell's location."""

    def __init__(self, row: int, *parts: MessagePart) -> None:
        super().__init__(*parts)
        self.row = row


@dataclass(frozen=True, eq=False)
class ParsedColumn:
    """One value for each row of a table's body."""

    numbers: Array  # NaN where a cell has none
    errors: Array | None = None  # from cells such as 3.1 ± 0.1
    unit: str = ""  # from cells such as 3.1 mV, or "s" for durations
    clock: TimeOrigin | None = None  # for instants

    def count_values(self) -> int:
        """Count the cells that have a finite value."""
        return int(np.isfinite(self.numbers).sum())


@dataclass(frozen=True)
class DecimalSeparatorEvidence:
    """What is known about the decimal separator from outside a column."""

    chosen: str | None  # by the user
    observed: frozenset[str]  # unambiguously, anywhere in the table's sample
    has_semicolons: bool  # spreadsheets use them where the comma is the decimal separator

    @property
    def certain(self) -> str:
        """The decimal separator, or "" if the table shows neither or both."""
        return self.chosen or ("".join(self.observed) if len(self.observed) == 1 else "")


def find_decimal_separators(cells: pl.Series) -> frozenset[str]:
    """Return the decimal separators that `cells` use unambiguously."""
    matches = {decimal: cells.str.contains(pattern) for decimal, pattern in NUMBER_CELL.items()}
    return frozenset(
        decimal
        for decimal, group in GROUP_SEPARATORS.items()
        if (matches[decimal] & ~matches[group]).any()
    )


def parse_numbers(cells: pl.Series, decimal: str | None = None) -> pl.Series:
    """Return the numbers in `cells`, and null for other cells.

    Without `decimal`, either separator is accepted, and 1,234 is 1.234.
    """
    if decimal is None:
        has_comma = cells.str.contains(",[^.]*$").fill_null(False)
        return parse_numbers(cells, ",").zip_with(has_comma, parse_numbers(cells, "."))
    numbers = cells.str.replace_many(REPLACEMENTS | {decimal: "."}).cast(pl.Float64, strict=False)
    return numbers.set(~cells.str.contains(NUMBER_CELL[decimal]).fill_null(False), None)


def cast_floats(cells: pl.Series, decimal: str) -> pl.Series:
    """Like `parse_numbers` but faster, for ungrouped ASCII numbers. `decimal` may be empty."""
    if decimal != ".":  # 1.234 could have grouped digits, so it mustn't parse
        cells = cells.str.replace_many({".": "?", ",": "." if decimal else "?"})
    return cells.cast(pl.Float64, strict=False)


def parse_quantities(
    cells: pl.Series, stored: Array, evidence: DecimalSeparatorEvidence
) -> ParsedColumn:
    """Parse numbers that may have an error and a unit. A cell with an unusual unit is NaN.

    `stored` has the cells that the file stores as numbers, and NaN for the others.
    """
    is_stored = ~np.isnan(stored)
    cells = cells.set(pl.Series(is_stored), None)
    numbers = _parse_unambiguously(cells, evidence)
    if not cells.filter(numbers.is_null()).str.contains(QUANTITY).any():
        return ParsedColumn(np.where(is_stored, stored, numbers))
    value, error, unit = cells.str.extract_groups(QUANTITY).struct.unnest().get_columns()
    both = _parse_unambiguously(pl.concat([value, error.alias(value.name)]), evidence)
    values, errors = np.split(both.to_numpy(), 2)
    values = np.where(is_stored, stored, values)
    usual = unit.fill_null("").filter(~np.isnan(values)).mode().sort().extend_constant("", 1)[0]
    values[(unit.fill_null("") != usual).to_numpy() & (values != 0)] = np.nan
    return ParsedColumn(values, errors if error.count() else None, usual)


def _parse_unambiguously(cells: pl.Series, evidence: DecimalSeparatorEvidence) -> pl.Series:
    """Infer a column's decimal separator and parse it, or raise AmbiguousCellError."""
    if evidence.chosen:
        return parse_numbers(cells, evidence.chosen)
    known = find_decimal_separators(cells) or evidence.observed
    is_ambiguous = cells.str.contains(AMBIGUOUS_NUMBER).fill_null(False)
    ambiguous = {each: is_ambiguous & cells.str.contains(each, literal=True) for each in ".,"}
    is_comma = known == {","} or (ambiguous[","].any() and evidence.has_semicolons and not known)
    decimal, group = ",." if is_comma else ".,"
    numbers = parse_numbers(cells, decimal)

    # Only a number such as 1,234.5 or 1,234,567 proves that a column groups its thousands.
    if ambiguous[group].any() and not cells.str.contains(rf"[{group}][0-9]{{3}}[.,]").any():
        raise _build_decimal_error(cells, ambiguous[group], group)
    if ambiguous[decimal].any() and (
        group in known or (not known and _looks_grouped(cells, numbers, ambiguous[decimal]))
    ):
        raise _build_decimal_error(cells, ambiguous[decimal], decimal)
    if numbers.null_count() > cells.null_count():
        return numbers.fill_null(parse_numbers(cells, group))
    return numbers


def _looks_grouped(cells: pl.Series, numbers: pl.Series, is_ambiguous: pl.Series) -> bool:
    """Return True for 1.200 after 800, and False for 1.125 after 1."""
    integers = numbers.filter(~is_ambiguous & (numbers != 0)).abs().to_numpy()
    smallest = numbers.filter(is_ambiguous).abs().to_numpy().min()
    is_padded = cells.filter(is_ambiguous).str.ends_with("0").any()  # unlike the integers
    return len(integers) > 0 and (is_padded or integers.max() > MAX_MAGNITUDE_RATIO * smallest)


def _build_decimal_error(cells: pl.Series, is_ambiguous: pl.Series, separator: str) -> InputError:
    row = is_ambiguous.arg_true()[0]
    other = GROUP_SEPARATORS[separator]
    readings = [parse_numbers(cells[row : row + 1], each)[0] for each in (separator, other)]
    return AmbiguousCellError(
        row,
        f"could be {readings[0]:g} or {readings[1]:g}. For the first, add ",
        *(Option("decimal", separator), " and for the second, add ", Option("decimal", other)),
    )
