"""Summarise which rows and columns of a table were used, and which were excluded."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pmlfit.tables import RowFilter
from pmlfit.tables.line_report import build_line_report, format_name_list
from pmlfit.tables.row_filter import BAD, MISSING

MAX_LISTED_UNITS = 20  # a wide table of percentages would otherwise fill the terminal


def summarise_usage(
    rows: RowFilter,
    roles: Mapping[str, list[int]],
    exclusion_reasons: Mapping[int, str],
    role_lines: Sequence[str] | None = None,
) -> tuple[str, dict[str, Any]]:
    """Return the summary as text, and as JSON fields.

    Parameters
    ----------
    rows : RowFilter
    roles : mapping of str to list of int
        The column indices of each role, such as ``{"x": [0], "y": [1]}``.
    exclusion_reasons : mapping of int to str
        By column index, why a column is not a default feature.
    role_lines : sequence of str, optional
        The lines of text that describe `roles`. The default lists each role's columns.
    """
    table = rows.table
    report = build_line_report(rows)
    names = {role: list(map(table.get_name, columns)) for role, columns in roles.items() if columns}
    used = {column for columns in roles.values() for column in columns}
    unused = [column for column in table.filled_columns if column not in used]
    if role_lines is None:
        role_lines = [f"{role}: {format_name_list(columns)}" for role, columns in names.items()]

    lines = [f"Used {rows.keep.sum():,} of {rows.data.sum():,} rows.", *role_lines]
    lines += [
        f"{name} is in {clock.unit} from {clock.origin}" for name, clock in rows.clocks.items()
    ]
    cell_units = [(j, column.unit) for j, column in rows.columns.items() if column.unit]
    lines += [f"{table.get_name(j)} is in {unit}" for j, unit in cell_units[:MAX_LISTED_UNITS]]
    if unused:
        suffixes = {column: f" ({reason})" for column, reason in exclusion_reasons.items()}
        listed = format_name_list([table.get_name(j) + suffixes.get(j, "") for j in unused])
        lines.append(f"Columns not used: {listed}")
    lines += report.format_summary()
    return "\n  ".join(lines), {
        "columns": names,
        "clocks": {name: asdict(clock) for name, clock in rows.clocks.items()},
        "unused_columns": list(map(table.get_name, unused)),
        "title_lines": report.titles,
        "text_lines": report.text,
        "skipped_lines": report.dropped.get(BAD, []),
        "missing_lines": report.dropped.get(MISSING, []),
        "left_out_lines": report.with_numbers,
    }
