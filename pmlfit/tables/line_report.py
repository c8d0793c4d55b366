"""Report the lines of a file that aren't used as data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pmlfit._typing import Array
from pmlfit.tables.cell_types import VALUE_CELL
from pmlfit.tables.grid import CellGrid
from pmlfit.tables.row_filter import BAD, MISSING, RowFilter
from pmlfit.tables.tokenizer import COMMENT

REASON_TITLES = {BAD: "Bad rows skipped", MISSING: "Rows with a missing value"}
MAX_LISTED = 20


@dataclass(frozen=True)
class LineReport:
    """Line numbers. Every other line is blank, a header, units, data, or outside `lines`."""

    titles: Array  # above the table
    comments: Array
    text: Array  # in or below the table, without readings in the used columns
    dropped: dict[str, Array]  # data rows, by the reason
    set_aside: Array  # the lines that aren't data rows, but have numbers in the used columns
    other_blocks: Sequence[str]  # as FIRST:LAST

    @property
    def with_numbers(self) -> Array:
        """Every excluded line that is a data row, or has a number in a used column."""
        return np.sort(np.concatenate([self.set_aside, *self.dropped.values()]))

    def format_summary(self) -> list[str]:
        """Return one line of text for each category that has any lines."""
        categories = {
            "Lines above the table, not used": self.titles,
            "Lines in or below the table that are not data": self.text,
            "Lines with numbers in these columns, not used": self.set_aside,
        } | {f"{REASON_TITLES.get(key, key)}, on lines": each for key, each in self.dropped.items()}
        blocks = f"Other blocks, not used: lines {format_name_list(self.other_blocks)}"
        return [
            f"{key}: {format_line_ranges(each)}" for key, each in categories.items() if len(each)
        ] + ([blocks] if self.other_blocks else [])


def build_line_report(rows: RowFilter) -> LineReport:
    """Return the report for a table whose rows have been checked."""
    table = rows.table
    heading_lines = [row.line for row in (table.header, table.units_row) if row]
    others = table.other_rows.select_rows(~np.isin(table.other_rows.lines, heading_lines))
    selected = others.select_rows(slice(*others.find_rows(table.options.get_line_range())))
    remaining = selected.lines[~selected.is_comment]
    text = table.body.select_rows(np.flatnonzero(~rows.data))
    set_aside = np.union1d(_find_value_lines(others, rows.used), _find_value_lines(text, rows.used))
    return LineReport(
        titles=remaining[remaining < table.lines[0]],
        comments=selected.lines[selected.is_comment],
        text=np.union1d(text.lines, np.setdiff1d(remaining[remaining > table.lines[0]], set_aside)),
        dropped={reason: table.lines[indices] for reason, indices in rows.left_out.items()},
        set_aside=set_aside,
        other_blocks=[block.line_range for block in table.other_blocks[: MAX_LISTED + 1]],
    )


def _find_value_lines(grid: CellGrid, used: Sequence[int]) -> Array:
    """Return the lines with a value in a `used` column, ignoring any comment prefix."""
    if not len(grid) or not used:
        return grid.lines[:0]
    cells = grid.get_text(used).str.replace(COMMENT + r"\s*", "")
    return grid.lines[grid.reshape_cells(cells.str.contains(VALUE_CELL)).any(axis=1)]


def format_line_ranges(lines: Array) -> str:
    """Format sorted line numbers as ``3, 7 to 12, 15``."""
    runs = np.split(lines, np.flatnonzero(np.diff(lines) != 1)[:MAX_LISTED] + 1)
    listed = [
        f"{run[0]} to {run[-1]}" if len(run) > 3 else ", ".join(map(str, run))
        for run in runs[:MAX_LISTED]
    ]
    return ", ".join(listed) + (f" and {len(runs[-1]):,} more" if len(runs) > MAX_LISTED else "")


def format_name_list(names: Collection[str]) -> str:
    """Join the first `MAX_LISTED` names, and count the rest."""
    rest = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(list(names)[:MAX_LISTED]) + rest
