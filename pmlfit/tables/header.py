"""Find a block's header and units row among the rows above its data."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import polars as pl

from pmlfit._headings import BRACKETED, fold_name, get_heading_aliases
from pmlfit.errors import InputError, Option
from pmlfit.tables.cell_types import UNIT, CellType, is_integer
from pmlfit.tables.converters import parse_numbers
from pmlfit.tables.grid import Row, RowSchema
from pmlfit.tables.tokenizer import COMMENT, LABELS, WHITESPACE_DELIMITERS, split_line

MAX_UNIT_LENGTH = 80  # also keeps the patterns below linear in the length of a line
UNIT_NAME = (
    "(?i:(?:nano|micro|milli|centi|kilo|mega)?(?:second|met(?:re|er)|gram(?:me)?|volt|amp(?:ere)?"
    "|watt|joule|newton|kelvin|pascal|hertz|lit(?:re|er)|tesla|ohm|minute|hour|degree|radian)s?"
    "|inch(?:es)?|feet|pounds?|celsius|percent)"
)
UNIT_CELL = re.compile(rf"-|{BRACKETED}|{UNIT_NAME}|(?:1/)?{UNIT}-?\d?(?: {UNIT}-?\d?)*")
NAME_WITH_UNIT = re.compile(rf"\S+(?:\s+{BRACKETED}|\s+/\s+\S+)?")
PHRASE = re.compile(r"[A-Z][a-z]+(?:,? [a-z]+)+")  # Pendulum data
SENTENCE = re.compile(r"(?i)\S (?:the|of|and|by|with|for|from|was|were|are|at|on|is|to) \S|[.!:]$")
SETTING = re.compile(r"(?i)(?!column|field|variable)[^:,;\t]+: [^:\t]+")  # Operator: Smith, John
KEY_AND_VALUE = re.compile(r"(?>.*?[:=]\t).*[^:=]$")  # Detector: QX200, joined with tabs
HEADER_PREFIX = re.compile(r"(?i)^\s*(?:[;!]|(?:columns?|fields?|variables?)\s*[:=])")
# [Data], <<ROI>>, $DATA: or ***End_of_Header***. Valid in both Python's `re` and polars.
SECTION_MARKER = (
    r'^[\s"]*(?:\[[^\[\]]{1,80}\]|<+[^<>]{1,80}>+|\$[A-Z_]+:'
    r'|[-*=<>]{2,80} ?(?i:begin|start|end)[^,;\t]{0,80})[\s",;]*$'
)
NO_READING = re.compile(r"-*|[0-9]+(?: +[0-9]+)+")  # a missing unit, or a range of channels
MAX_UNITS_ROW_DISTANCE = 3  # rows below the header
MIN_HEADER_DISTANCE = 2  # numeric names are this many ranges away from their column's values


@dataclass(frozen=True)
class HeaderDetector:
    """Compares rows with a block's schema. `separator` is None for a workbook."""

    schema: RowSchema
    separator: str | None

    def is_data(self, row: Row) -> bool:
        """Return whether `row` is a data row, even a faulty one, and so no title or header."""
        schema = self.schema
        is_aligned = schema.min_cell_count <= len(row.cells) and row.width <= schema.cell_count
        lacks_labels = self.separator == LABELS and not re.search("[:=]", row.text)
        if row.is_comment or lacks_labels or (row.get_type(0) == CellType.TEXT and not is_aligned):
            return False
        cells = [row.get_cell(j) for j in schema.types]
        types = {row.get_type(j) for j in schema.types} - {CellType.EMPTY}
        is_invalid = types == {CellType.INVALID} and not all(map(NO_READING.fullmatch, cells))
        return is_invalid or schema.count_matches(row) > 0

    def find_header(self, above: list[Row], requested_names: Collection[str]) -> Row | None:
        """Return the row of `above` with the most `requested_names`, or else the nearest header."""
        candidates = list(self._iter_candidates(above))

        def compute_score(row: Row) -> tuple[int, bool]:
            return count_names(requested_names, row.cells), count_names("xy", row.cells) == 2

        if len(candidates) == 1 and candidates[0][1]:  # which spares a wide header's scores
            return candidates[0][0]
        evident = [row for row, is_evident in candidates if is_evident]
        named = [row for row in evident if not are_units(row.cells)]
        nearest = ([row for row in named if self._is_complete(row)] or named or evident[::-1])[:1]
        requested = [row for row, _ in candidates if any(compute_score(row))]
        return max(nearest + requested, key=compute_score, default=None)

    def _iter_candidates(self, above: list[Row]) -> Iterator[tuple[Row, bool]]:
        """Yield the aligned rows, nearest first, each with whether it is evidently a header.

        The others are used only if they hold a requested name.
        """
        is_detached = False  # whether values or a section marker lie between a row and the data
        has_text_below = False
        for row in reversed(above):
            text = self._strip_comment_prefix(row).strip()
            if is_section_marker(row) or (not row.is_comment and self.schema.count_matches(row)):
                is_detached = True
            elif re.search(r"[^\W\d]|%|°", text) and not self.is_data(row):
                header = self.align_row(row)
                if header is not None and not self.schema.count_matches(header):
                    is_prose = PHRASE.fullmatch(text) and (row.is_comment or len(text.split()) > 2)
                    is_remote = is_detached or (row.is_comment and has_text_below)
                    # Labelled values have their own names, so a line above them is a message.
                    is_message = is_prose or SETTING.fullmatch(text) or self.separator == LABELS
                    yield header, not (is_remote or is_message)
                has_text_below = has_text_below or header is None or not are_units(header.cells)

    def find_units(self, below_header: list[Row]) -> Row | None:
        """Return the first row of units among the rows between the header and the data."""
        for row in below_header[:MAX_UNITS_ROW_DISTANCE]:
            units = None if self.is_data(row) else self.align_row(row, allow_sparse=True)
            if units is None:
                continue
            # Unknown words are units only directly below the header, and without a row label.
            has_label = any(
                cell for j, cell in enumerate(units.cells) if j not in self.schema.types
            )
            is_next = row is below_header[0] and not row.is_comment and not has_label
            cells = [cell for j, cell in enumerate(units.cells) if j in self.schema.types]
            if are_units(cells) or (is_next and self._is_complete(units)):
                return units
        return None

    def align_row(self, row: Row, allow_sparse: bool = False) -> Row | None:
        """Return `row` split so that it has one cell for each column, or None."""
        schema = self.schema
        splits = [
            replace(row, cells=cells)
            for cells in self.iter_tokenisations(row)
            if not KEY_AND_VALUE.match("\t".join(filter(None, cells)))
        ]
        widths = [schema.cell_count, max(data.width for data in schema.rows)]
        one_short = [split for split in splits if 0 < split.width == schema.cell_count - 1]
        has_row_names = bool(one_short) and self._has_row_names(row)
        if not has_row_names and (0 in schema.types or not one_short):
            widths.append(schema.min_cell_count)  # trailing columns of notes need no names
        aligned = [each for n in widths for each in splits if n in (len(each.cells), each.width)]
        if has_row_names:
            aligned += [replace(row, cells=["", *split.cells]) for split in one_short]
        # Names may continue over empty columns, unless only spaces separate them.
        if self.separator not in WHITESPACE_DELIMITERS and not row.is_comment:
            aligned += [split for split in splits[:1] if split.width > schema.cell_count]
        # A sheet's title has as many cells as a header, but fills only the first.
        return next(
            (
                each
                for each in aligned
                if allow_sparse
                or self._is_complete(each)
                or (each.width > 1 and any(map(each.get_cell, schema.types)))
            ),
            None,
        )

    def iter_tokenisations(self, row: Row) -> Iterator[list[str]]:
        """Yield each way to split `row`, likeliest first. Headers are often spaced unlike data."""
        text = self._strip_comment_prefix(row)
        if self.separator is None:
            first = re.sub(COMMENT + "#*", "", row.cells[0]).strip() if row.is_comment else ""
            yield [first or row.cells[0], *row.cells[1:]]
            return
        if self.separator not in WHITESPACE_DELIMITERS:
            yield from self._split_on_separator(row, text, self.separator)
        elif '"' in text:
            yield split_line(text, " ") if row.is_comment else row.cells
        if row.is_comment or self.separator in (*WHITESPACE_DELIMITERS, "\t"):
            yield from _split_on_whitespace(text.strip())

    def _split_on_separator(self, row: Row, text: str, separator: str) -> Iterator[list[str]]:
        if row.is_comment and row.cells[0] == "#" and len(row.cells) == self.schema.cell_count:
            yield row.cells  # "#" is the heading of a column of row numbers
        cells = split_line(text.strip(" "), separator) if row.is_comment else row.cells
        yield cells
        yield [cell for cell in cells if cell]
        if '"' not in text:
            # Not within `Length (mm, rough),y`, or not before a space as in `Time, s,Voltage, V`.
            for context in (r"(?![^(\[]{0,40}[)\]])", "(?! )"):
                yield [cell.strip() for cell in re.split(re.escape(separator) + context, text)]

    def _strip_comment_prefix(self, row: Row) -> str:
        if any("\n" in cell for cell in row.cells):
            return " ".join(row.cells)
        return re.sub(COMMENT + "[#%]*", "", row.text) if row.is_comment else row.text

    def _has_row_names(self, header: Row) -> bool:
        """Return whether the first column has no heading, as R and pandas write row names."""
        schema, first = self.schema, self.schema.rows[0]
        if first.text.startswith('"') and header.text.startswith('"'):
            return first.text.count('"') < 2 * len(first.cells)  # R quotes text, but no numbers
        if self.separator == " " and first.cells[0] in ("0", "1"):  # a printed data frame
            indent = len(header.text) - len(header.text.lstrip())
            return indent > first.text.find(first.cells[0]) + 1
        starts_with_text = 0 not in schema.types and schema.min_cell_count == schema.cell_count
        return self.separator in (" ", "\t") and starts_with_text

    def _is_complete(self, row: Row) -> bool:
        """Return whether each column of values has a cell in `row`, except a leading index."""
        empty = [j for j in self.schema.types if not row.get_cell(j)]
        return not empty or (empty == [0] and len(self.schema.types) > 1)

    def classify_first_row(
        self, above: list[Row], data: list[Row], requested_names: Collection[str]
    ) -> tuple[Row | None, Row]:
        """Return the header and the first data row of a block with no header among `above`.

        The first row of `data` may be a header of numbers, or a setting. If it could also be
        data, the result is an InputError.
        """
        first = data[0]
        if len(data) < 2:
            return None, first
        column = min(self.schema.types)
        labelled = list(takewhile(lambda row: row.get_type(column) == CellType.TEXT, data[:-1]))
        is_default_header = first.cells == ["", *map(str, range(len(first.cells) - 1))]  # pandas
        if is_default_header or (len(labelled) == 1 and first.cells[column] in requested_names):
            return first, data[1]
        # Settings have one value each, and are several or are set apart.
        is_separated = data[1].line > first.line + 1 or first.cells[0].endswith((":", "="))
        if len(labelled) + is_separated > 1 and max(map(self.schema.count_matches, labelled)) < 2:
            return None, data[len(labelled)]
        if self._has_text_above_values(first) or self._has_numeric_names(first):
            raise InputError(
                f"Line {first.line}, {first.cells[:6]}, could be a title, the columns' names or "
                "data. For names, add ",
                *(Option("header_line", first.line), ". For a title, add "),
                *(Option("lines", f"{data[1].line}:"), ". For data, add "),
                *(Option("header_line", 0), "."),
            )
        # Below two names, 0,5,1,25 is more likely two numbers than four.
        title = next((row for row in reversed(above) if not row.is_comment), first)
        if (
            self.separator == ","
            and title is not first
            and 1 < title.width < self.schema.min_cell_count
            and ", " not in title.text
            and all(is_integer(cell) for row in self.schema.rows for cell in row.cells if cell)
        ):
            raise InputError(
                f"On line {first.line} there are more cells, {first.cells[:8]}, than the "
                f"{title.width} names on line {title.line}. If some commas are decimal marks, "
                "save the file with semicolons. If that line is a title, add ",
                *(Option("header_line", 0), "."),
            )
        return None, first

    def _has_text_above_values(self, first: Row) -> bool:
        """Return whether `first` has text in a column of values, other than one label like A1."""
        columns = [j for j in self.schema.types if first.get_type(j) == CellType.TEXT]
        is_label = self.schema.count_matches(first) == len(self.schema.types) - 1
        return any(not (is_label and first.cells[j][-1].isdecimal()) for j in columns)

    def _has_numeric_names(self, first: Row) -> bool:
        """Return whether `first` increases, as 0,1 and 400,500 do, and is unlike the rows below."""
        columns = [j for j in self.schema.types if first.get_cell(j)]
        rows = [first, *(row for row in self.schema.rows if row.line > first.line)]
        if len(columns) < 2 or len(rows) < 3:
            return False
        cells = [row.cells[j] for row in rows for j in columns]
        numbers = parse_numbers(pl.Series(cells)).to_numpy().reshape(len(rows), -1)
        is_whole = np.reshape([is_integer(cell) for cell in cells], numbers.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.ptp(numbers[1:], axis=0)
            distance = np.abs(numbers[1:] - numbers[0]).min(axis=0)
            is_far = (distance > MIN_HEADER_DISTANCE * spread) & (spread > 0)
        # The more that the row resembles default column numbers, the less evidence it needs.
        positions = [str(j) for j in range(len(first.cells) + 1)]
        if first.cells == positions[:-1] or not first.cells[0]:
            is_unlike = (is_far | (is_whole[0] & ~is_whole[1:].any(axis=0))).any()
        else:
            is_unlike = (
                is_far.any() if first.cells == positions[1:] else is_far.all() and len(rows) > 3
            )
        return bool(is_unlike and (numbers[0, 1:] > numbers[0, :-1]).all())


def count_names(requested_names: Collection[str], headings: Iterable[str]) -> int:
    """Count the `requested_names` that select one of `headings`, in any letter case."""
    aliases = {fold_name(alias) for each in headings for alias in get_heading_aliases(each)}
    return len(aliases & set(map(fold_name, requested_names)))


def are_units(cells: list[str]) -> bool:
    """Return whether every cell is a known unit, a bracketed one, or a dash."""
    return any(cells) and all(
        len(cell) < MAX_UNIT_LENGTH and UNIT_CELL.fullmatch(cell) for cell in cells
    )


def is_section_marker(row: Row) -> bool:
    """Return whether `row` is a section marker. A single column's ``[counts]`` is a unit."""
    return bool(re.search(SECTION_MARKER, row.text)) and not are_units([row.text.strip("[] ")])


def _split_on_whitespace(text: str) -> Iterator[list[str]]:
    yield re.split(r"\s{2,}|\t", text)
    text = HEADER_PREFIX.sub("", text).strip()
    if not PHRASE.fullmatch(text):
        yield from (split_line(text, delimiter) for delimiter in ",;" if delimiter in text)
    if re.fullmatch(rf"(?:{BRACKETED}\s*)+", text):
        yield re.findall(BRACKETED, text)
    elif not SENTENCE.search(text):
        yield NAME_WITH_UNIT.findall(text)
