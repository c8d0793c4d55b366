"""Split lines into cells."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pmlfit._typing import Array
from pmlfit.errors import InputError, Option
from pmlfit.tables.cell_types import DATE, PLUS_MINUS
from pmlfit.tables.grid import CellGrid, Row, build_grid

COMMENT = r"^\s*(?:#|%|//)"
# Lines that start with # but are data: #N/A, #DIV/0!, ### before a number, or #1 after a tab.
NOT_COMMENT = r"^\s*#(?:N/?[AV]\b|[A-Z/0]+[!?]|#+[,;\t| ]+[-+]?[0-9])|^\t+#[0-9]"
MAX_QUOTED_LINES = 1000  # bounds the lookahead for a quotation that never closes

# Separators that aren't single characters.
LABELS = "labels"  # `Raw: 100, Temp: 20.1`, where each label names its value's column
ALIGNED = "aligned"  # two spaces or more, so that a cell such as `New York` may hold one
TIMESTAMPS = "timestamps"  # spaces, except the one between a date and its time
WHITESPACE_DELIMITERS = {" ": " ", LABELS: " ", TIMESTAMPS: " ", ALIGNED: "\t"}  # after REWRITES

LABELLED_VALUE = r"(^|[\s,;|])([^\s,;|:=]*[\p{L})\]][0-9]*)\s*[:=]\s*"  # the label is group 2
JOIN_TIMESTAMP = (rf"({DATE}) ([0-9]{{1,2}}:)", "${1}T${2}")
COLLAPSE_SPACES = [
    (r"([0-9])\s+#+(?:\s[^\"]*)?$", "${1}"),  # a comment after the last number
    (rf"([0-9]){PLUS_MINUS}([0-9])", "${1}±${2}"),
    (r"^\s+|\s+$", ""),
    (r"[ \t]{2,}|\t", " "),
]
MARK_LABELS = [
    (r"^\s*\[([0-9][-0-9:./ T]*)\]|\s->\s", " ${1} "),  # a terminal's decoration of its timestamp
    (LABELLED_VALUE, " ${2}\x1f"),  # U+001F joins a label to its value
    JOIN_TIMESTAMP,
    (r"[;|]|,(\s|$)", " "),
    *COLLAPSE_SPACES,
]
# The substitutions that are applied to each line before it is split.
REWRITES = {
    " ": COLLAPSE_SPACES,
    TIMESTAMPS: [JOIN_TIMESTAMP, *COLLAPSE_SPACES],
    LABELS: [*MARK_LABELS, (r"\S*\x1f", "")],
    ALIGNED: [*COLLAPSE_SPACES[:-1], (r"\s{2,}", "\t")],
    "&": [(r"\\\\.*$", "")],  # LaTeX ends a row with \\
}


@dataclass(frozen=True)
class Dialect:
    """A separator, and a pattern for further lines that start with # but are data."""

    separator: str
    hash_data_pattern: str | None = None

    def find_comments(self, lines: pl.Series) -> Array:
        """Return whether each line is a comment."""
        is_comment = lines.str.contains(COMMENT)
        if is_comment.any():
            is_comment &= ~lines.str.contains(f"{NOT_COMMENT}|{self.hash_data_pattern or '^$'}")
        return is_comment.to_numpy()


def split_lines(text: bytes) -> pl.Series:
    """Return the lines of UTF-8 text."""
    return pl.Series([text.decode()]).str.split("\n").explode()


def extract_labels(lines: pl.Series) -> pl.Series:
    """Return each line with its cells replaced by their labels, separated by single spaces."""
    return _rewrite_lines(lines, MARK_LABELS).str.replace_all(r"(?:(\S*)\x1f)?\S*", "${1}")


def _rewrite_lines(lines: pl.Series, rewrites: list[tuple[str, str]]) -> pl.Series:
    for pattern, replacement in rewrites:
        lines = lines.str.replace_all(pattern, replacement)
    return lines


def tokenize_lines(line_texts: pl.Series, dialect: Dialect, checked: range = range(0)) -> CellGrid:
    """Split lines into a grid, without the blank ones.

    A quotation that opens on one of the `checked` lines and spans data rows is an InputError.
    """
    is_comment = dialect.find_comments(line_texts)
    lines = _rewrite_lines(line_texts, REWRITES.get(dialect.separator, []))
    delimiter = WHITESPACE_DELIMITERS.get(dialect.separator, dialect.separator)

    # After the last quotation mark, parsing CSV is only splitting, which polars does faster.
    quoted = lines.str.contains('"', literal=True).arg_true()
    end = int(quoted[-1]) + 1 if len(quoted) else 0
    parser = _QuotedRowParser(lines[:end].to_list(), delimiter, is_comment, checked)
    indices, cell_counts, cells = parser.parse_rows()
    unquoted = lines[end:].str.split(delimiter)
    is_blank = (lines[end:].str.strip_chars(delimiter + " \t\u00a0\x1a") == "").to_numpy()

    rows = np.concatenate([np.array(indices, np.int64), np.arange(end, len(lines))])
    grid = build_grid(
        lines=rows + 1,
        cell_counts=np.concatenate([cell_counts, unquoted.list.len().to_numpy()]),
        is_comment=is_comment[rows],
        cells=pl.concat([pl.Series(lines.name, cells, pl.String), unquoted.explode()]),
    )
    return replace(grid, separator=dialect.separator, line_texts=line_texts).select_rows(
        np.concatenate([np.ones(len(indices), bool), ~is_blank])
    )


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the stripped cells of a single line."""
    if delimiter == " ":
        line = re.sub(r"[ \t]+", " ", line.strip())
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


@dataclass
class _QuotedRowParser:
    """Python's CSV parser, except that a ditto mark or an unclosed quotation mark is literal."""

    lines: list[str]
    delimiter: str
    is_comment: Array
    checked: range
    start: int = 0  # the index of the current row's first line
    stop: int = 0  # the number of lines consumed

    def parse_rows(self) -> tuple[list[int], list[int], list[str]]:
        """Return each row's line index, each row's cell count, and all the cells."""
        indices: list[int] = []
        cell_counts: list[int] = []
        cells: list[str] = []
        reader = self._create_reader()
        while self.start < len(self.lines):
            try:
                row = next(reader)
                is_literal = (
                    self._quote_spans_rows(len(row))
                    if self.stop > self.start + 1
                    else bool(indices) and self._quote_pairs_dittos(len(row), cell_counts[-1])
                )
            except (csv.Error, EOFError):
                is_literal = True
            if is_literal:
                row = self._split_with_literal_quote(self.lines[self.start])
                self.stop = self.start + 1
                reader = self._create_reader()
            # pandas writes an empty cell of a single column as "", unlike a blank line.
            if any(map(str.strip, row)) or self.lines[self.start] == '""':
                indices.append(self.start)
                cell_counts.append(len(row))
                cells += row
            self.start = self.stop
        return indices, cell_counts, cells

    def _create_reader(self) -> Iterator[list[str]]:
        return csv.reader(self._iter_lines(), delimiter=self.delimiter, skipinitialspace=True)

    def _iter_lines(self) -> Iterator[str]:
        """Yield the lines, and raise EOFError where the current row may not continue."""
        while self.stop == self.start or (
            self.stop < min(len(self.lines), self.start + MAX_QUOTED_LINES)
            and not self.is_comment[self.start]
        ):
            self.stop += 1
            yield self.lines[self.stop - 1] + "\n"
        raise EOFError

    def _quote_pairs_dittos(self, cell_count: int, expected_count: int) -> bool:
        """Return whether two ditto marks on one line were parsed as a quotation."""
        cells = self._split_unquoted(self.start).cells if cell_count < expected_count else []
        return len(cells) == expected_count and '"' in cells

    def _quote_spans_rows(self, cell_count: int) -> bool:
        """Return whether a multi-line quotation contains a data row."""
        opening = self._split_unquoted(self.start)
        spans_rows = any(
            opening.value_columns & row.value_columns
            and len(row.cells) >= max(cell_count, len(opening.cells))
            for row in map(self._split_unquoted, range(self.start + 1, self.stop))
        )
        if spans_rows and '"' not in opening.cells and opening.line in self.checked:
            raise InputError(
                f'Line {opening.line} opens a quotation (") that includes the rows after it: '
                f"{self.lines[self.start][:60]!r}. Close it, remove it, or exclude the line with ",
                Option("lines"),
                ".",
            )
        return spans_rows

    def _split_unquoted(self, index: int) -> Row:
        return Row(index + 1, [cell.strip() for cell in self.lines[index].split(self.delimiter)])

    def _split_with_literal_quote(self, line: str) -> list[str]:
        """Split a line whose ditto marks, or else whose last quotation mark, are literal."""
        cells = line.split(self.delimiter)
        if '"' in map(str.strip, cells):
            escaped = ['""""' if cell.strip() == '"' else cell for cell in cells]
            return split_line(self.delimiter.join(escaped), self.delimiter)
        before, _, after = line.rpartition('"')
        cells = split_line(before, self.delimiter) or [""]
        rest = after.split(self.delimiter)
        return [*cells[:-1], f'{cells[-1]}"{rest[0]}', *rest[1:]]
