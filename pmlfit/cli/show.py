"""Show how a file is read: its separator, blocks, names, units, first rows and excluded lines."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

import numpy as np

from pmlfit._console import print_json
from pmlfit._formatting import format_table
from pmlfit._typing import Array
from pmlfit.cli import arguments
from pmlfit.errors import InputError, Option
from pmlfit.tables import ReadOptions, RowFilter, Table, read_table
from pmlfit.tables.line_report import build_line_report, format_line_ranges
from pmlfit.tables.options import SEPARATOR_NAMES
from pmlfit.tables.tokenizer import TIMESTAMPS

PREVIEW_ROW_COUNT = 5
MAX_LISTED = 30  # columns, blocks or problems
MAX_CELL_LENGTH = 40
DECIMAL_NAMES = {".": "point", ",": "comma"}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``pmlfit show``."""
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments.add_reading_arguments(parser)


def run_command(args: Namespace) -> None:
    """Print the description of ``args.file``."""
    options = ReadOptions(**{each.name: getattr(args, each.name) for each in fields(ReadOptions)})
    table = read_table(args.file, options, allow_ambiguity=True)
    rows, problems = _check_rows(table)
    report = build_line_report(rows)
    preview = np.flatnonzero(rows.keep)[:PREVIEW_ROW_COUNT]
    separator_names = {value: name for name, value in SEPARATOR_NAMES.items()} | {
        TIMESTAMPS: "space"
    }
    separator = table.body.separator
    evidence = table.decimal_evidence
    observed = evidence.chosen or evidence.observed
    decimal = " and ".join(name for each, name in DECIMAL_NAMES.items() if each in observed)
    result: dict[str, Any] = {
        "separator": separator_names.get(separator or "", separator),
        "decimal": separator and (decimal or "not shown by the first rows"),
        "names_line": (table.header.line or None) if table.header else None,
        "units_line": table.units_row.line if table.units_row else None,
        "n": rows.keep.sum(),
        "columns": [_describe_column(rows, j, preview) for j in table.filled_columns],
        "first_lines": table.lines[preview],
        "title_lines": report.titles,
        "comment_lines": report.comments,
        "text_lines": report.text,
        "left_out_lines": report.with_numbers,
        "other_blocks": [
            {"lines": block.line_range, "description": block.format_description()}
            for block in table.other_blocks[:MAX_LISTED]
        ],
        "problems": problems,
    }
    if args.json:
        print_json(result)
        return

    facts = [
        ["separator", result["separator"] or "none: the file stores its cells separately"],
        ["decimal mark", result["decimal"] or "none: the file stores numbers as numbers"],
        ["names", f"line {result['names_line']}" if result["names_line"] else "no line"],
        ["units", f"line {result['units_line']}" if result["units_line"] else "no line"],
        ["data", f"{result['n']:,} rows, on lines {format_line_ranges(table.lines[rows.keep])}"],
    ]
    if len(report.comments):
        facts.append(["comments, on lines", format_line_ranges(report.comments)])
    for block in result["other_blocks"]:
        flag = Option("lines", block["lines"]).format_flag()
        facts.append(["other block", f"{flag}   {_make_printable(block['description'])}"])
    sections = [format_table(facts), _format_preview(result), "\n".join(report.format_summary())]
    sections += [f"A fit that uses it would stop. {problem}" for problem in problems[:MAX_LISTED]]
    print("\n\n".join(filter(None, sections)))


def _check_rows(table: Table) -> tuple[RowFilter, list[str]]:
    """Return the rows of a fit to all the numeric columns, and each error that it could raise."""
    errors = [table.ambiguity] if table.ambiguity else []
    columns = list(table.schema.types)
    try:
        rows = RowFilter(table, columns)
    except InputError:
        rows = RowFilter(table, [j for j in columns if _try_parsing(table, j, errors)])
    for column in rows.used:
        try:
            rows.check_columns([column])
        except InputError as error:
            errors.append(error)
    return rows, list(dict.fromkeys(error.format_for_shell() for error in errors))


def _try_parsing(table: Table, column: int, errors: list[InputError]) -> bool:
    """Return whether `column` can be parsed. If not, append the error to `errors`."""
    try:
        table.parse_columns([column], {})
    except InputError as error:
        errors.append(error)
        return False
    return True


def _describe_column(rows: RowFilter, column: int, preview: Array) -> dict[str, Any]:
    table = rows.table
    parsed = rows.columns.get(column)
    unit = table.get_units_cell(column)
    if parsed is None:
        holds = "text" if table.holds_text(column) else "some numbers"
        cells: list[Any] = table.body.select_rows(preview).get_text([column]).to_list()
    else:
        holds = "numbers" if parsed.errors is None else "numbers ± errors"
        holds = f"{parsed.clock.unit} from {parsed.clock.origin}" if parsed.clock else holds
        unit = parsed.unit or unit
        cells = parsed.numbers[preview].tolist()
    name = table.headings[column]
    return {"position": column + 1, "name": name, "unit": unit, "holds": holds, "first": cells}


def _format_preview(result: dict[str, Any]) -> str:
    """Format one line for each column, so that a wide table fits the terminal."""
    rows = [["column", "name", "unit", "holds", *(f"line {n}" for n in result["first_lines"])]]
    for column in result["columns"][:MAX_LISTED]:
        cells = [column["position"], column["name"], column["unit"], column["holds"]]
        rows.append([_format_cell(cell) for cell in [*cells, *column["first"]]])
    omitted_count = len(result["columns"]) - MAX_LISTED
    omitted = f"\n  and {omitted_count:,} more columns" if omitted_count > 0 else ""
    return format_table(rows) + omitted


def _format_cell(cell: object) -> str:
    text = f"{cell:.12g}" if isinstance(cell, float) else str(cell or "")
    return _make_printable(text[:MAX_CELL_LENGTH])


def _make_printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
