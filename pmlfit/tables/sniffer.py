"""Detect a text file's dialect, by scoring the table that each separator produces."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from pmlfit.errors import InputError, Option
from pmlfit.tables.cell_types import DATE, CellType, classify_cell
from pmlfit.tables.grid import CellGrid, RowSchema, infer_schema, sample_rows
from pmlfit.tables.header import PHRASE
from pmlfit.tables.options import ReadOptions
from pmlfit.tables.tokenizer import (
    ALIGNED,
    LABELLED_VALUE,
    LABELS,
    TIMESTAMPS,
    Dialect,
    extract_labels,
    tokenize_lines,
)

# Each candidate separator, in order of preference, with a pattern that some line must match.
CANDIDATES = {
    "\t": "\t",
    ";": ";",
    "|": r"\|",
    "&": "&",
    ",": ",",
    " ": "[ \t]",
    TIMESTAMPS: f"{DATE} [0-9]+:",
    ALIGNED: r"\S  +\S",
}
NO_SEPARATOR = "\0"
RARE_SEPARATORS = "\t;|&"  # unlike commas and spaces, these don't occur inside numbers and names
JOINED_NUMBERS = re.compile(r"[-+]?[0-9.,]+(?:[ \t;|&]+[-+]?[0-9.,]+)+|[-+0-9.]+[,;]")
SEPARATOR_DECLARATION = re.compile(r'(?i)"?sep=([^"\n])"?[,;\s]*')  # Excel's first line
MIN_RELATIVE_COVERAGE = 0.5  # below this, a separator splits only titles, notes or numbers

# The dialect is detected from the head of a file, which is bounded in both lines and bytes.
MAX_HEAD_LINES = 2000
MAX_HEAD_BYTES = 200_000
MIN_HEAD_LINES = 5


class _SeparatorCandidate(NamedTuple):
    """The table that one separator produces from the head. The first five fields rank it."""

    splits_all_numbers: bool
    has_header: bool
    is_rare: bool
    regular_count: int  # the sampled rows that have the usual values and number of cells
    coverage: float  # the digits in the values of its data rows, per sampled row
    schema: RowSchema


def detect_dialect(lines: pl.Series, options: ReadOptions) -> Dialect:
    """Return the dialect of the `lines` that may hold data."""
    data_lines = options.get_data_lines()
    selected = lines[data_lines.start - 1 : data_lines.stop - 1]
    comment_count = int(np.append(Dialect(",").find_comments(selected), False).argmin())
    skipped_count = max(0, comment_count - MIN_HEAD_LINES)
    head = selected.slice(skipped_count, MAX_HEAD_LINES)
    head = head[: max(MIN_HEAD_LINES, int((head.str.len_bytes().cum_sum() < MAX_HEAD_BYTES).sum()))]

    declaration = SEPARATOR_DECLARATION.fullmatch(lines[0])
    separator = options.get_separator() or (declaration and declaration[1])
    separator = separator or _detect_separator(head, data_lines.start + skipped_count, options)
    has_hashes = head.str.contains(r"^\s*#[^\s#]").any()
    pattern = detect_hash_data(tokenize_lines(head, Dialect(separator))) if has_hashes else None
    return Dialect(separator, pattern)


def detect_hash_data(grid: CellGrid) -> str | None:
    """Return the pattern of the lines that start with # but are data, if there are any.

    ``#1`` starts a data row if the first column holds labels, or if every row starts so. If that
    column holds numbers, it starts a row that is commented out.
    """
    schema = infer_schema(sample_rows(grid, np.arange(len(grid))))
    if schema is None:
        return r"^\s*#[^\s#].*[0-9]"
    return None if 0 in schema.types else r"^\s*#[0-9]"


def _detect_separator(head: pl.Series, first_line: int, options: ReadOptions) -> str:
    candidates = {
        separator: candidate
        for separator, pattern in CANDIDATES.items()
        if head.str.contains(pattern).any() and (candidate := _score_separator(head, separator))
    }
    labelled = _score_separator(head, LABELS) if _has_repeated_labels(head) else None
    # Labels in a column of notes don't make the labelled values the data.
    if labelled and not any(
        each.has_header or len(each.schema.types) >= len(labelled.schema.types)
        for separator, each in candidates.items()
        if separator in RARE_SEPARATORS + ","
    ):
        return LABELS
    is_comma_decimal = options.decimal == "," and not head.str.contains('"', literal=True).any()
    if is_comma_decimal and "," in candidates and not candidates[","].has_header:
        del candidates[","]
    baseline = filter(None, [*candidates.values(), _score_separator(head, NO_SEPARATOR)])
    min_coverage = MIN_RELATIVE_COVERAGE * max((each.coverage for each in baseline), default=0)
    scores = {key: each[:-1] for key, each in candidates.items() if each.coverage >= min_coverage}
    if not scores:  # a single column, whose separator must not occur in its numbers
        return ";" if head.str.contains(r"^\s*-?[0-9]+,[0-9]+\s*$").any() else ","
    best = max(scores, key=scores.__getitem__)
    if best == "," and scores.get(" ") == scores[best]:
        comma, space = (candidates[separator].schema.rows[0] for separator in ", ")
        if comma.cells != space.cells:
            raise InputError(
                f"Line {comma.line + first_line - 1} could be the cells {comma.cells[:6]} or "
                f"{space.cells[:6]}. Add ",
                *(Option("separator", "comma"), " or ", Option("separator", "space"), "."),
            )
    return best


def _has_repeated_labels(head: pl.Series) -> bool:
    """Return whether most lines that have digits share their labels, as in ``Raw: 100``."""
    lines = head.filter(head.str.contains("[0-9]"))
    labelled = lines.filter(lines.str.contains(LABELLED_VALUE + "[-+]?[0-9]"))
    return len(labelled) > 1 and 2 * max(extract_labels(labelled).unique_counts()) > len(lines)


def _score_separator(head: pl.Series, separator: str) -> _SeparatorCandidate | None:
    """Return the candidate, or None if `separator` doesn't divide the data rows into cells."""
    grid = tokenize_lines(head, Dialect(separator, r"^#\S"))
    rows = sample_rows(grid, np.arange(len(grid)))
    schema = infer_schema(rows)
    if schema is None or (schema.cell_count < 2 and separator not in (NO_SEPARATOR, LABELS)):
        return None
    if separator in (" ", ALIGNED) and all(
        classify_cell(row.text.strip()) in (CellType.DATETIME, CellType.QUANTITY)
        for row in schema.rows
    ):
        return None  # 25 cm, or a date with its time, is one value

    first, last = schema.rows[0].line, schema.rows[-1].line
    above = np.flatnonzero((grid.lines < first) & ~grid.is_comment)
    widths = {schema.cell_count, max(row.width for row in schema.rows)} - {1}
    data = [row for row in rows if len(row.value_columns) >= min(2, len(schema.types))]
    values = "".join(row.cells[j] for row in data for j in row.value_columns)
    return _SeparatorCandidate(
        splits_all_numbers=not any(
            j not in row.value_columns and JOINED_NUMBERS.fullmatch(cell)
            for row in rows
            if first <= row.line <= last
            for j, cell in enumerate(row.cells)
        ),
        has_header=any(
            row.width in widths and not row.value_columns and not PHRASE.fullmatch(row.text.strip())
            for row in grid.get_rows(above[-(len(grid) // len(rows) + 2) :])
        ),
        is_rare=separator in RARE_SEPARATORS,
        regular_count=sum(len(row.cells) == schema.cell_count for row in schema.rows),
        coverage=sum(map(values.count, "0123456789")) / len(rows),
        schema=schema,
    )
