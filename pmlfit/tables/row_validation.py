"""Classify a table's rows by the used columns: data, text, or misaligned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from pmlfit._typing import Array
from pmlfit.errors import MessagePart, Option
from pmlfit.tables.cell_types import NON_TEXT_CELL, VALUE_CELL
from pmlfit.tables.converters import ParsedColumn
from pmlfit.tables.table import Table
from pmlfit.tables.tokenizer import WHITESPACE_DELIMITERS, extract_labels

HORIZONTAL_RULE = "^[-–—=:+]+$"


def find_text_rows(table: Table, columns: Mapping[int, ParsedColumn]) -> Array:
    """Return which rows have no number in `columns`, and aren't failed readings like n/a,n/a."""
    is_missing = (~np.isfinite(column.numbers) for column in columns.values())
    is_text: Array = reduce(np.logical_and, is_missing, np.ones(len(table.body), bool))
    if is_text.all() or not is_text.any():  # in the first case, each column is refused as a whole
        return np.zeros(len(is_text), bool)
    grid = table.body.select_rows(is_text)
    schema = table.schema
    used = list(columns)
    is_filled = grid.match_cells(used, "")
    is_invalid = grid.match_cells(used, NON_TEXT_CELL)
    is_failed = (is_invalid | ~is_filled).all(axis=1) & is_invalid.any(axis=1)
    # Words are a failed reading if the row has other values, or if data rows have no others.
    is_reading = grid.match_cells(list(schema.types), VALUE_CELL).any(axis=1)
    if len(schema.types) == 1:
        is_heading = grid.get_text(used[:1]).eq_missing(table.headings[used[0]]).to_numpy()
        is_reading |= ~is_heading & (grid.lines < table.lines[~is_text][-1])
    is_failed |= is_reading & is_filled.all(axis=1)
    is_failed &= ~grid.match_cells(used, HORIZONTAL_RULE).all(axis=1)
    is_failed &= (schema.min_cell_count <= grid.cell_counts) & (
        grid.cell_counts <= table.column_count
    )

    # A label that holds the separator shifts a row's numbers to the right.
    surplus = np.maximum(grid.cell_counts - schema.cell_count, 0)
    if surplus.any() and len(schema.types) < schema.min_cell_count:
        shifted = replace(
            grid, offsets=grid.offsets + surplus, cell_counts=grid.cell_counts - surplus
        )
        is_failed |= (surplus > 0) & shifted.match_cells([max(schema.types)], VALUE_CELL)[:, 0]
    is_text[is_text.copy()] = ~is_failed
    return is_text


def find_misaligned_rows(table: Table, used: Sequence[int]) -> Array:
    """Return which rows may have a valid number in the wrong column."""
    body = table.body
    # A cell that was split in two shifts a number past the last column of numbers.
    is_misaligned = body.cell_counts > table.column_count
    if is_misaligned.any():
        beyond = max(*table.schema.types, *used) + 1
        is_shifted = body.select_rows(is_misaligned).match_cells([beyond], VALUE_CELL)[:, 0]
        is_misaligned[is_misaligned.copy()] = is_shifted

    # Spaces leave no trace of an empty cell. Other separators only omit those at the end of a row.
    is_short = body.cell_counts < table.schema.min_cell_count
    if body.separator in WHITESPACE_DELIMITERS:
        is_misaligned |= is_short
    elif table.lacks_final_newline and is_short[-1] and not is_short[:-1].any():
        is_misaligned[-1] |= body.cell_counts[-1] == max(used) + 1  # truncated within a number

    if table.header and table.header.line == 0:
        expected = " ".join(table.header.cells[: max(used) + 1]) + " "
        labels = extract_labels(body.get_line_texts()) + " "
        is_misaligned |= ~labels.str.starts_with(expected).to_numpy()
    return is_misaligned


def describe_misaligned_row(table: Table, index: int) -> list[MessagePart]:
    """Return the message for a misaligned row, without a full stop."""
    row = table.body.get_row(index)
    problem: list[MessagePart] = [
        "the labels differ from those of the other lines. Correct them, or select rows with "
        if len(row.cells) <= table.schema.cell_count
        else f"there are more cells than the table's {table.column_count} columns. Name every "
        "column, quote any cell that holds the separator, or select rows with ",
        Option("lines"),
    ]
    if len(row.cells) < table.schema.min_cell_count:
        problem = [
            "a cell is missing, so the others may be shifted or truncated. Write nan in its "
            "place, or exclude the row with ",
            Option("skip_bad_rows", True),
        ]
    return [f"On line {row.line}, {row.cells[:8]}, ", *problem]
