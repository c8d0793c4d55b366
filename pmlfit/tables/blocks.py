"""Divide a file into blocks of rows, and choose the block that is the table.

A block ends at a section marker, at a new header, where its first column restarts after some
text, or where the pattern of filled cells changes permanently.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import cast

import numpy as np
import polars as pl

from pmlfit._typing import Array
from pmlfit.errors import InputError, Option
from pmlfit.tables.cell_types import NON_TEXT_CELL, QUANTITY, VALUE_CELL, CellType
from pmlfit.tables.converters import parse_numbers
from pmlfit.tables.grid import CellGrid, Row, RowSchema, infer_schema, sample_rows
from pmlfit.tables.header import SECTION_MARKER, HeaderDetector, count_names
from pmlfit.tables.options import ReadOptions
from pmlfit.tables.tokenizer import WHITESPACE_DELIMITERS

MAX_PATTERN_COLUMNS = 30  # this many leading columns and value columns fit a 64-bit mask
EXTRA_PATTERN_COLUMNS = 4  # beyond the schema's, to detect a wider block
ORDER_WINDOW = 8  # rows on each side of an interruption that show whether x is ordered
MAX_CONTEXT_ROWS = 200  # the rows above the data, or in an interruption, that may be a header
MIN_TABLE_ROWS = 3  # fewer rows with a common pattern may be settings
DOMINANCE_RATIO = 5  # a block with this many times the rows of a dissimilar one is the table
MAX_COMPARED_BLOCKS = 30  # bounds the time that is spent on header detection
MAX_LISTED_BLOCKS = 10
BANNER = re.compile(r"\s*[-*=<>]{2,}")  # *** Run 2 ***, which may also be a stray message


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of a grid, given as indices: a preamble, and then the data."""

    grid: CellGrid
    preamble: range  # the rows above the data, up to the previous block
    rows: range
    pattern: int  # a bit mask of the columns in which its first data row has values
    may_continue: bool  # whether it could also be the rest of the previous block
    requested_names: Collection[str]

    @cached_property
    def schema(self) -> RowSchema:
        """The pattern of its data rows."""
        rows = sample_rows(self.grid, np.arange(self.rows.start, self.rows.stop))
        # A sample of a long block may miss its few rows of values.
        return cast(
            RowSchema, infer_schema(rows) or infer_schema(self.grid.get_rows(self.rows[:1]))
        )

    @cached_property
    def detector(self) -> HeaderDetector:
        """The header detector for its schema."""
        return HeaderDetector(self.schema, self.grid.separator)

    @cached_property
    def context(self) -> tuple[list[Row], list[Row]]:
        """The rows above the data, and the first data rows, including faulty ones."""
        above = self.grid.get_rows(self.preamble[-MAX_CONTEXT_ROWS:])
        data = self.grid.get_rows(self.rows[:ORDER_WINDOW])
        while len(data) > 1 and not self.detector.is_data(data[0]):
            above.append(data.pop(0))
        # A faulty first row must be reported. As a title, it would be dropped from the fit.
        for index, row in reversed(list(enumerate(above))):
            is_title = self.preamble.start > 0 and len(row.value_columns) == 1  # Run 2
            if self.detector.is_data(row) and not is_title:
                above, data = above[:index], above[index:] + data
            elif not row.is_comment or (self.detector.align_row(row) and not row.value_columns):
                break
        return above, [row for row in data if not row.is_comment]

    @cached_property
    def header(self) -> Row | None:
        """The header that is detected above its data."""
        return self.detector.find_header(self.context[0], self.requested_names)

    @cached_property
    def name_count(self) -> int:
        """The number of requested names in its header."""
        return count_names(self.requested_names, self.header.cells) if self.header else 0

    @cached_property
    def row_count(self) -> int:
        """The number of its rows that aren't comments."""
        return int((~self.grid.is_comment[self.rows.start : self.rows.stop]).sum())

    @property
    def line_range(self) -> str:
        """The value of the option `lines` that selects it."""
        return f"{self.context[1][0].line}:{self.grid.lines[self.rows.stop - 1]}"

    def format_description(self) -> str:
        """Return its size, and its header or else its first row."""
        cells = (self.header or self.context[1][0]).cells
        shown = ", ".join([cell[:30] for cell in cells if cell][:6])
        return f"{self.row_count:,} row{'s' * (self.row_count != 1)}: {shown}"


class BlockSegmenter:
    """Classifies all the rows of a grid at once, and inspects only the interruptions in Python.

    `schema` is the commonest pattern, which tells labelled data rows from settings.
    """

    def __init__(self, grid: CellGrid, schema: RowSchema, options: ReadOptions) -> None:
        self.grid = grid
        self.schema = schema
        self.options = options
        width = min(schema.cell_count + EXTRA_PATTERN_COLUMNS, grid.cell_counts.max())
        value_columns = list(schema.types)[:MAX_PATTERN_COLUMNS]
        columns = sorted({*range(min(width, MAX_PATTERN_COLUMNS)), *value_columns})
        cells = grid.get_text(columns)
        is_filled = grid.reshape_cells(cells.is_not_null())
        is_float = cells.cast(pl.Float64, strict=False).is_finite().fill_null(False)  # no regex
        is_value = grid.reshape_cells(is_float | cells.set(is_float, None).str.contains(VALUE_CELL))
        is_expected = np.isin(columns, value_columns)
        bits = 1 << np.arange(len(columns), dtype=np.int64)
        self.value_counts = is_value.sum(axis=1)
        self.filled = is_filled @ bits
        self.patterns = (is_value | (is_filled & is_expected)) @ bits

        # A row that starts with text and lacks a value is a setting, unless its neighbours agree.
        rows = np.flatnonzero(~is_value[:, is_expected].all(axis=1))
        first_cells = cells.gather(is_filled[rows].argmax(axis=1) * len(grid) + rows)
        rows = rows[~first_cells.str.contains(NON_TEXT_CELL).fill_null(False).to_numpy()]
        run_ids = np.diff(is_value @ bits, prepend=-1).astype(bool).cumsum()
        is_in_run = np.bincount(run_ids)[run_ids[rows]] >= MIN_TABLE_ROWS
        is_data = (self.value_counts > 0) & ~grid.is_comment
        is_data[rows] &= is_in_run & (self.value_counts[rows] > 1)
        self.data = np.flatnonzero(is_data)

        # A labelled row of several values, and of the usual length, may be a subtotal.
        is_irregular = (self.value_counts < 2) | (grid.cell_counts != schema.cell_count)
        self.is_text = ~is_data & ~grid.is_comment & is_irregular
        self.is_marker = self.is_text.copy()
        texts = grid.select_rows(self.is_text).get_line_texts()
        self.is_marker[self.is_text] = texts.str.contains(SECTION_MARKER).fill_null(False)

    @cached_property
    def x(self) -> list[float]:
        """For each data row, a sort key from the first column of values that isn't constant."""
        types, sample = self.schema.types, self.schema.rows
        column = next((j for j in types if len({row.cells[j] for row in sample}) > 1), min(types))
        cells = self.grid.select_rows(self.data).get_text([column])
        if types[column] == CellType.DATETIME:  # its digits are in order of significance
            cells = cells.str.replace_all(r"[-/:T ]|\+.*", "")
        return parse_numbers(cells.str.extract(QUANTITY)).fill_null(np.nan).to_list()

    def find_blocks(self, requested_names: Collection[str]) -> list[Block]:
        """Return the blocks, clipped to the lines that may hold data."""
        data = self.data
        patterns = self.patterns[data]
        # The pattern changes permanently where no earlier pattern occurs again.
        _, from_end, inverse = np.unique(patterns[::-1], return_index=True, return_inverse=True)
        last_uses = np.maximum.accumulate(len(data) - 1 - from_end[inverse[::-1]])
        changes = np.append(False, last_uses[:-1] == np.arange(len(data) - 1))
        candidates = np.flatnonzero(changes | (np.diff(data, prepend=data[:1]) > 1)).tolist()

        starts = {0: False}  # each block's first position in `data`, and its `may_continue`
        for position, stop in pairwise([*candidates, len(data)]):
            start = next(reversed(starts))
            may_continue = self._classify_interruption(start, position, stop, changes[position])
            if may_continue is not None:
                starts[position] = may_continue

        lower, upper = self.grid.find_rows(self.options.get_data_lines())
        blocks = []
        end = 0
        for start, stop in pairwise([*starts, len(data)]):
            preamble = range(end, data[start])
            end = self._find_end(data[stop - 1] + 1, data[stop] if stop < len(data) else None)
            selected = data[start:stop][data[start:stop] >= lower]
            if rows := range(selected.min(initial=end), min(end, upper)):
                blocks.append(
                    Block(
                        self.grid,
                        preamble,
                        rows,
                        int(patterns[start]),
                        starts[start],
                        requested_names,
                    )
                )
        return blocks

    def _classify_interruption(
        self, start: int, position: int, stop: int, changes_pattern: bool
    ) -> bool | None:
        """Return None if the block from `start` includes the data from `position` to `stop`.

        Otherwise, return whether the new block could be the rest of the old one.
        """
        previous, following = self.data[position - 1 : position + 1].tolist()
        between = range(previous + 1, following)
        if any(self.is_marker[k] for k in between):
            return False
        before = self.x[max(start, position - ORDER_WINDOW) : position]
        after = self.x[position : min(stop, position + ORDER_WINDOW)]
        continues = get_direction(before + after) != 0
        common_pattern = int(self.patterns[previous] & self.patterns[following])
        texts = [k for k in between if self.is_text[k]]
        is_set_off = any(self.grid.follows_blank[k] for k in texts)  # unlike a stray message
        # While x continues, a single cell of text is a message.
        headers = [k for k in texts if not continues or self.filled[k].bit_count() > 1]
        if headers and self._has_header(start, headers, following, continues, is_set_off):
            return not (is_set_off or changes_pattern)
        if continues and common_pattern:
            return None
        direction = get_direction(before) if len(before) >= MIN_TABLE_ROWS else 0
        has_text = texts or any(self.grid.is_comment[k] for k in between)
        if changes_pattern and self._differs_from_block(self.data[start:position], following):
            is_persistent = position - start > 1 and len(after) > 1
            breaks_data = not common_pattern or (direction and not np.isnan(after[0]))
            ends = has_text or self.grid.follows_blank[following] or (is_persistent and breaks_data)
            return common_pattern.bit_count() > 1 if ends else None
        restarts = has_text and direction and get_direction(after) == direction
        return True if is_set_off or restarts else None

    def _differs_from_block(self, rows: Array, row: int) -> bool:
        """Return whether `row` has values where `rows` are all empty, or the reverse."""
        rows = rows[-MAX_CONTEXT_ROWS:]
        return bool(
            self.patterns[row] & ~np.bitwise_or.reduce(self.filled[rows])
            or np.bitwise_and.reduce(self.patterns[rows]) & ~self.filled[row]
        )

    def _has_header(
        self, start: int, indices: list[int], following: int, continues: bool, is_set_off: bool
    ) -> bool:
        """Return whether a row at one of `indices` is a new header for the row at `following`."""
        preamble = range(self.data[start - 1] + 1 if start else 0, self.data[start])
        known_rows = [row.cells for row in self.grid.get_rows(preamble[-MAX_CONTEXT_ROWS:])]
        for row in self.grid.get_rows(indices[-MAX_CONTEXT_ROWS:]):
            is_prose = self.grid.separator in WHITESPACE_DELIMITERS or ", " in row.text
            is_message = is_prose and set(row.cells).isdisjoint(chain(*known_rows))
            if (continues and (is_message or row.cells in known_rows)) or not re.search(
                r"\w", row.text
            ):
                continue
            schema = infer_schema([self.grid.get_row(following)]) or self.schema
            detector = HeaderDetector(schema, self.grid.separator)
            # Beside a label, a single word is a bad cell. So are several equal ones.
            names = set(map(row.get_cell, schema.types)) - {"", *self.options.get_missing_values()}
            is_named = len(names) >= (1 if schema.min_cell_count == 1 or is_set_off else 2)
            if BANNER.match(row.text) or (
                is_named and not detector.is_data(row) and detector.align_row(row)
            ):
                return True
        return False

    def _find_end(self, start: int, next_block: int | None) -> int:
        """Return where a block ends, given the index after its last data row.

        Directly below the data, a faulty row belongs to the block, but a setting doesn't.
        """
        rows = slice(start, next_block)
        is_comment = self.grid.is_comment[rows]
        value_counts = np.where(is_comment, -1, self.value_counts[rows])
        is_detached = np.logical_or.accumulate(self.grid.follows_blank[rows] | (value_counts == 0))
        is_setting = self.is_text[rows] & (value_counts > 0)
        is_outside = is_detached | is_setting if next_block else is_detached & is_setting
        count = np.append(is_outside | self.is_marker[rows], True).argmax()
        return start + len(np.trim_zeros(~is_comment[:count], "b"))


def get_direction(values: Iterable[float]) -> int:
    """Return 1 if `values` increase, -1 if they decrease, and 0 otherwise. Ties are allowed."""
    steps = {
        math.nan if math.isnan(b - a) else int(b > a) - int(b < a) for a, b in pairwise(values)
    } - {0}
    return (steps == {1}) - (steps == {-1})


def choose_block(blocks: Sequence[Block]) -> tuple[Block, bool]:
    """Return the likeliest table, and whether it is clearly the only one."""
    largest = sorted(blocks, key=lambda block: -block.row_count)[:MAX_COMPARED_BLOCKS]
    # A small table of results may hold the names of a model's parameters.
    eligible = [each for each in largest if each.row_count >= MIN_TABLE_ROWS] or largest
    best = max(eligible, key=lambda block: (block.name_count, block.row_count, bool(block.header)))
    is_fragment = any(
        later.may_continue and (earlier is best or (later is best and not best.header))
        for earlier, later in pairwise(blocks)
    )
    return best, not is_fragment and not any(_is_rival(each, best) for each in largest)


def _is_rival(block: Block, best: Block) -> bool:
    """Return whether `block` could be the table instead of `best`."""
    # Settings such as `Delta_X 0.002 0.002` are labelled rows without a header, above the table.
    is_settings = block.header is None and block.schema.rows[0].get_type(0) == CellType.TEXT
    if block is best or (is_settings and best.header and block.rows.start < best.rows.start):
        return False
    is_alike = block.pattern == best.pattern
    inherits_header = is_alike and block.header is None and block.rows.start > best.rows.start
    if block.name_count < best.name_count and not inherits_header:
        return block.row_count > DOMINANCE_RATIO * best.row_count and best.name_count < 2
    if block.row_count < MIN_TABLE_ROWS:
        has_same_header = block.header and best.header and block.header.cells == best.header.cells
        return bool(has_same_header) or best.row_count <= 2 * block.row_count
    return is_alike or DOMINANCE_RATIO * block.row_count > best.row_count


def build_ambiguity_error(blocks: Sequence[Block]) -> InputError:
    """Return the error that lists the largest `blocks`, each with the option that selects it."""
    listed = sorted(blocks, key=lambda block: -block.row_count)[:MAX_LISTED_BLOCKS]
    choices: Iterable[tuple[str, Option, str]] = (
        ("\n  ", Option("lines", block.line_range), f"   {block.format_description()}")
        for block in sorted(listed, key=lambda block: block.rows.start)
    )
    return InputError(
        f"The file has {len(blocks):,} blocks of numbers. Choose one:",
        *(part for choice in choices for part in choice),
        "\nIf they are one table, delete the lines between them.",
    )
