"""The options that resolve an ambiguous file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pmlfit.errors import InputError, Option
from pmlfit.tables.tokenizer import ALIGNED, LABELS

SEPARATOR_NAMES = {
    "tab": "\t",
    "space": " ",
    "comma": ",",
    "semicolon": ";",
    "aligned": ALIGNED,
    "labels": LABELS,
}
MAX_LINE = 10**12
DATE_DIRECTIVE = re.compile("%[YyF]")
TIME_ONLY_FORMAT = re.compile(r"(?:(?:%[HI]|\[%H\]):%M(?::%S)?|%M:%S)(?:[.,:]%f)?(?: ?%p)?")


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a flag of the command and a keyword of `pmlfit.read`."""

    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    lines: str | None = None
    missing: Sequence[str | float] | str | float = ()
    sheet: str | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False
    as_written: bool = False
    transpose: bool = False
    time_format: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(Option("decimal", self.decimal), " must be a point or a comma.")
        if not isinstance(self.header_line or 0, int) or (self.header_line or 0) < 0:
            raise InputError(
                Option("header_line", self.header_line), " must be from 1, or 0 for none."
            )
        time_format = str(self.time_format or "%M:%S")
        if not (DATE_DIRECTIVE.search(time_format) or TIME_ONLY_FORMAT.fullmatch(time_format)):
            raise InputError(
                Option("time_format", time_format),
                " must be a time such as %M:%S, %H:%M, %I:%M:%S or [%H]:%M:%S, or a date with a "
                "year, such as %d/%m/%Y %H:%M.",
            )

    def get_separator(self) -> str | None:
        """Return the separator that `separator` is or names."""
        if self.separator is None or self.separator in SEPARATOR_NAMES:
            return SEPARATOR_NAMES.get(self.separator or "")
        character = self.separator.replace("\\t", "\t")
        if len(character) != 1 or character in '"\r\n\0':
            raise InputError(
                Option("separator", self.separator),
                f" must be one character, or one of {', '.join(SEPARATOR_NAMES)}.",
            )
        return character

    def get_line_range(self) -> range:
        """Return the lines that `lines` selects, counted from 1."""
        match = re.fullmatch(r"([0-9]{0,12}):([0-9]{0,12})", str(self.lines or ":"))
        if match and 1 <= (first := int(match[1] or 1)) <= (last := int(match[2] or MAX_LINE)):
            return range(first, last + 1)
        raise InputError(Option("lines", self.lines), " must be FIRST:LAST, as in 5:20, 5: or :20.")

    def get_data_lines(self) -> range:
        """Return the lines that may hold data: those of `lines` that follow `header_line`."""
        lines = self.get_line_range()
        return range(max(lines.start, (self.header_line or 0) + 1), lines.stop)

    def get_missing_values(self) -> list[str]:
        """Return the values of `missing`, as text."""
        values = [self.missing] if isinstance(self.missing, str | float | int) else self.missing
        return [str(value).strip() for value in values]
