"""A file's cells in rows, and the pattern of a typical data row."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.tables.cell_types import VALUE_TYPES, CellType, classify_cell

MAX_CELLS = 100_000_000
# A sample is inspected in Python, so its size is bounded in both rows and cells.
MAX_SAMPLE_ROWS = 200
MAX_SAMPLE_CELLS = 30_000
MIN_SAMPLE_ROWS = 3
MIN_LABEL_FRACTION = 0.2  # a column with this much text holds labels such as 1, 2, A3, 4, B1


def check_size(row_count: int, column_count: int) -> None:
    """Raise InputError if a table of this size has more than `MAX_CELLS` cells."""
    if row_count * column_count > MAX_CELLS:
        raise InputError(f"The table has over {MAX_CELLS:,} cells, which is the limit. Split it.")


@dataclass(frozen=True)
class Row:
    """One row as Python strings, for the few rows that are inspected individually."""

    line: int  # counted from 1
    cells: list[str]
    is_comment: bool = False
    text: str = ""  # the line before it was split

    @cached_property
    def value_columns(self) -> frozenset[int]:
        """The indices of the cells that hold a number, a quantity, a time or a boolean."""
        types = map(classify_cell, self.cells)
        return frozenset(j for j, cell_type in enumerate(types) if cell_type in VALUE_TYPES)

    @cached_property
    def width(self) -> int:
        """The number of cells, without trailing empty ones."""
        return max((j + 1 for j, cell in enumerate(self.cells) if cell), default=0)

    def get_cell(self, column: int) -> str:
        """Return a cell, or "" beyond the end of the row."""
        return self.cells[column] if column < len(self.cells) else ""

    def get_type(self, column: int) -> CellType:
        """Return a cell's type."""
        return classify_cell(self.get_cell(column))


@dataclass(frozen=True, eq=False)
class CellGrid:
    """Rows of any length. Each array has one entry for each row.

    `cells` is one series of all the cells in row-major order, in which `offsets` locates each row.
    For a grid made from a data frame, it is a function that returns a column's text on demand,
    and `offsets` holds row indices.
    """

    lines: Array  # the line on which each row starts, counted from 1
    cell_counts: Array
    offsets: Array
    is_comment: Array
    cells: pl.Series | Callable[[int], pl.Series]
    separator: str | None = None  # None for a format that stores its cells separately
    line_texts: pl.Series | None = None  # indexed by line - 1
    numbers: Mapping[int, Array] = field(default_factory=dict)  # stored numbers; NaN for text
    duration_columns: frozenset[int] = frozenset()  # stored with a duration type
    hidden_lines: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def follows_blank(self) -> Array:
        """Whether each row is more than one line below the previous row."""
        return np.diff(self.lines, prepend=self.lines[:1]) > 1

    def find_rows(self, lines: range) -> tuple[int, int]:
        """Return the start and the stop index of the rows that are on `lines`."""
        return int(self.lines.searchsorted(lines.start)), int(self.lines.searchsorted(lines.stop))

    def get_line_texts(self) -> pl.Series:
        """Return each row's line, or its first cell if the format has no lines."""
        if self.line_texts is None:
            return self.get_text([0])
        return self.line_texts.gather(self.lines - 1)

    def select_rows(self, rows: Array | slice) -> "CellGrid":
        """Return a grid of these rows only."""
        return replace(
            self,
            lines=self.lines[rows],
            cell_counts=self.cell_counts[rows],
            offsets=self.offsets[rows],
            is_comment=self.is_comment[rows],
            numbers={column: numbers[rows] for column, numbers in self.numbers.items()},
        )

    def get_text(self, columns: Sequence[int]) -> pl.Series:
        """Return the stripped cells of `columns`, column by column, with null for empty ones."""
        if isinstance(self.cells, pl.Series):
            column_indices = np.array(columns, np.int64)[:, None]
            indices = pl.Series((self.offsets + column_indices).ravel())
            is_absent = pl.Series((column_indices >= self.cell_counts).ravel())
            cells = self.cells.gather(indices.set(is_absent, None) if is_absent.any() else indices)
        else:
            cells = pl.concat([self.cells(j).gather(self.offsets).alias("") for j in columns])
        cells = cells.str.strip_chars()
        is_empty = (cells == "").fill_null(False)
        return cells.set(is_empty, None) if is_empty.any() else cells

    def reshape_cells(self, results: pl.Series) -> Array:
        """Reshape one result for each cell of `get_text` to [rows, columns]. Null is False."""
        results = results.fill_null(False) if results.dtype == pl.Boolean else results
        return results.to_numpy().reshape(-1, max(len(self), 1)).T

    def match_cells(self, columns: Sequence[int], pattern: str) -> Array:
        """Return whether each cell matches `pattern`, as [rows, columns]."""
        return self.reshape_cells(self.get_text(columns).str.contains(pattern))

    def get_rows(self, indices: Iterable[int]) -> list[Row]:
        """Return the rows at `indices`."""
        return [self.get_row(index) for index in indices]

    def get_row(self, index: int) -> Row:
        """Return the row at `index`."""
        line = int(self.lines[index])
        offset = int(self.offsets[index])
        if isinstance(self.cells, pl.Series):
            cells = self.cells.slice(offset, int(self.cell_counts[index])).to_list()
        else:
            cells = [self.cells(j)[offset] for j in range(self.cell_counts[index])]
        cells = [(cell or "").strip() for cell in cells]
        text = " ".join(cells) if self.line_texts is None else self.line_texts[line - 1]
        return Row(line, cells, bool(self.is_comment[index]), text)


def build_grid(lines: Array, cell_counts: Array, is_comment: Array, cells: pl.Series) -> CellGrid:
    """Return the grid in which each row takes the next `cell_counts` of `cells`."""
    cell_counts = cell_counts.astype(np.int64)
    return CellGrid(lines, cell_counts, cell_counts.cumsum() - cell_counts, is_comment, cells)


def transpose_grid(grid: CellGrid) -> CellGrid:
    """Return `grid` with rows and columns exchanged. Its lines are the old column positions."""
    width = int(grid.cell_counts.max())
    check_size(len(grid), width)
    cells = grid.get_text(range(width))
    rows = build_grid(np.arange(width) + 1, np.full(width, len(grid)), np.zeros(width, bool), cells)
    numbers = dict(enumerate(np.array(list(grid.numbers.values())).T))
    is_filled = grid.reshape_cells(cells.is_not_null()).any(axis=0)
    return replace(rows, numbers=numbers).select_rows(is_filled)


@dataclass(frozen=True)
class RowSchema:
    """The columns in which data rows have values, and their usual number of cells."""

    types: dict[int, CellType]  # by column index, for the columns that hold values
    cell_count: int  # including trailing empty cells
    rows: list[Row]  # the sampled rows that have this pattern

    @property
    def min_cell_count(self) -> int:
        """A row with fewer cells lacks a value."""
        return max(self.types) + 1

    def count_matches(self, row: Row) -> int:
        """Count the cells that have their column's type. ``50g`` above ``3.1`` doesn't."""
        return sum(row.get_type(j) in (own, CellType.NUMBER) for j, own in self.types.items())


def sample_rows(grid: CellGrid, indices: Array) -> list[Row]:
    """Return evenly spaced rows from `indices`, including the last and excluding comments."""
    indices = indices[~grid.is_comment[indices]]
    size = MAX_SAMPLE_CELLS // grid.cell_counts[indices].max(initial=1)
    step = len(indices) // (np.clip(size, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS) + 1) + 1
    return grid.get_rows(indices[(len(indices) - 1) % step :: step])


def infer_schema(rows: Sequence[Row]) -> RowSchema | None:
    """Return the pattern that covers the most values in `rows`, or None if they have none."""
    rows = [row for row in rows if row.value_columns]
    if not rows:
        return None
    # Titles precede the data, so ties go to the later pattern.
    patterns = Counter(row.value_columns for row in reversed(rows))

    def compute_score(pattern: frozenset[int]) -> tuple[bool, int]:
        # Settings such as `Gain,5` have one value, and may outnumber the rows of a short table.
        is_last = pattern == rows[-1].value_columns and len(pattern) > 1 and patterns[pattern] > 1
        commoner = (other for other in patterns if patterns[other] > patterns[pattern])
        follows_settings = is_last and all(len(other) == 1 for other in commoner)
        return follows_settings, patterns[pattern] * len(pattern)

    columns = _drop_label_columns(max(patterns, key=compute_score), rows)
    matching = [row for row in rows if row.value_columns >= columns]
    cell_counts = Counter(len(row.cells) for row in matching)
    types = {
        j: Counter(row.get_type(j) for row in reversed(matching)).most_common(1)[0][0]
        for j in sorted(columns)
    }
    return RowSchema(types, max(sorted(cell_counts), key=cell_counts.__getitem__), matching)


def _drop_label_columns(columns: frozenset[int], rows: list[Row]) -> frozenset[int]:
    first = next(k for k, row in enumerate(rows) if row.value_columns >= columns)
    data = [row for row in rows[first:] if len(row.value_columns & columns) > 1]
    text_counts = Counter(
        j for row in data for j in columns - row.value_columns if row.get_type(j) == CellType.TEXT
    )
    labels = {j for j, count in text_counts.items() if count >= MIN_LABEL_FRACTION * len(data)}
    return columns - labels if len(columns - labels) > 1 else columns
