"""The grammar of a cell. Each pattern is valid in both Python's `re` and polars."""

import re
from enum import Enum
from functools import lru_cache

GROUPING_SPACES = " '’\u00a0\u202f\u2009"  # thousands separators, besides the point and the comma
SIGN = "[-+−–]?"


def _build_number_pattern(decimal: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})+|(?:[{GROUPING_SPACES}][0-9]{{3}})+)"
    fraction = rf"{decimal}[0-9]+"
    return (
        rf"{SIGN}(?:(?:{grouped}|[0-9]+)(?:{fraction}|\.)?|{fraction})"
        rf"(?:(?:[eEdD]| ?[×x*·] ?10\^){SIGN}[0-9]+)?"
    )


NUMBER_BY_DECIMAL = {".": _build_number_pattern(r"\.", ","), ",": _build_number_pattern(",", r"\.")}
NUMBER = f"(?:{NUMBER_BY_DECIMAL['.']}|{NUMBER_BY_DECIMAL[',']})"
TRAILING_COMMENT = r"\s+(?:#|//|%\s*\S).*"

UNIT_SYMBOL = (
    "(?:[pnµμumcdhkMGT]?(?:m|g|s|A|K|V|W|J|N|C|F|H|T|S|L|l|Pa|Hz|eV|Ω|[Oo]hms?|mol|rad|bar|Bq|dB)"
    r"|°[CF]?|deg|%|‰|ppm|rpm|min|h|sec|counts?|a\.u\.)(?:\^-?[0-9]|[²³])?"
)
UNIT = f"{UNIT_SYMBOL}(?:[/*·]{UNIT_SYMBOL})*"
PLUS_MINUS = r"\s*(?:±|\+/?-)\s*"
# 3.1 ± 0.1 mm. The groups are the value, the error and the unit.
QUANTITY = rf"^({NUMBER})(?:{PLUS_MINUS}({NUMBER}))?\s*({UNIT})?(?:{TRAILING_COMMENT})?$"

DATE = "[0-9]{1,4}(?:[-/.][0-9]{1,2}[-/.]|[-/. ][A-Z][A-Za-z]{2}[-/. ]|-[a-z]{3}-)[0-9]{2,4}"
TIME_ZONE = "Z|UTC|([-+])([0-9]{2}):?([0-9]{2})?"
TIME = rf"[0-9]{{1,4}}:[0-5][0-9](?::[0-9]{{2,3}})?(?:[.,][0-9]+)?(?: ?(?:{TIME_ZONE}|[AaPp][Mm]))?"

# Placeholders for a number: n/a, a spreadsheet's error, or an uncalculated formula.
PLACEHOLDER = r"(?i:[-+]?(?:nan|inf|infinity)|n/?a|null|none)|\?+|-{1,3}|[–—]|#[#A-Z].*|=[^=].*"
MALFORMED_NUMBER = r"[<>~≈(\[$€£+−-]*\.?[0-9][^A-Za-z/]*(?:[A-Za-z]{1,2}[^A-Za-z]*)?"  # 3.O, <0.1


class CellType(Enum):
    """The type of a cell is the first of these patterns that it matches."""

    EMPTY = ""
    NUMBER = rf"{NUMBER}(?:{TRAILING_COMMENT})?"
    QUANTITY = QUANTITY
    DATETIME = rf"{DATE}(?:[T ]{TIME})?|{TIME}"
    BOOLEAN = "(?i:true|false)"
    INVALID = f"{PLACEHOLDER}|{MALFORMED_NUMBER}"
    TEXT = "(?s:.*)"


VALUE_TYPES = (CellType.NUMBER, CellType.QUANTITY, CellType.DATETIME, CellType.BOOLEAN)
VALUE_CELL = "^(?:" + "|".join(cell_type.value for cell_type in VALUE_TYPES) + ")$"
NON_TEXT_CELL = f"{VALUE_CELL}|^(?:{CellType.INVALID.value})$"
MAX_VALUE_LENGTH = 400  # the longest float64 in fixed notation has 309 digits; bounds backtracking
ANY_CELL = re.compile("|".join(f"(?P<{each.name}>{each.value})" for each in CellType))


def is_integer(cell: str) -> bool:
    """Return whether `cell` is an integer written without any separator."""
    return cell.lstrip("-").isdecimal()


@lru_cache(maxsize=2**16)  # each sampled cell is classified once for each candidate separator
def classify_cell(cell: str) -> CellType:
    """Return the type of a cell that has been stripped of surrounding spaces."""
    match = ANY_CELL.fullmatch(cell) if len(cell) <= MAX_VALUE_LENGTH else None
    return CellType[match.lastgroup] if match and match.lastgroup else CellType.TEXT
