"""Apply a saved model to each row of a file, and print the rows as CSV with the result added."""

import csv
import re
import sys
from argparse import ArgumentParser, Namespace

import numpy as np
import polars as pl

from pmlfit import Fit, load
from pmlfit._typing import Array
from pmlfit.cli import arguments
from pmlfit.separation.discriminant import Cut
from pmlfit.tables import RowFilter
from pmlfit.tables.cell_types import NUMBER
from pmlfit.tables.expressions import evaluate_matrix
from pmlfit.tables.input_schema import InputSchema
from pmlfit.tables.line_report import build_line_report, format_line_ranges

FORMULA_PREFIX = r"^[-=+@]"  # a spreadsheet evaluates a cell that starts with one of these
NUMBER_OR_DASHES = rf"^(?:{NUMBER}%?|-+)$"  # except these
CHUNK_CELL_COUNT = 500_000  # bounds the memory of the output text


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pmlfit predict`."""
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("file", metavar="FILE")
    arguments.add_reading_arguments(parser)


def run_command(args: Namespace) -> None:
    """Print the table in `args.file` with the output of `args.model`."""
    model = load(args.model)
    names = model.inputs if isinstance(model, Fit) else model.columns
    schema = InputSchema(names, model.units, model.clocks)
    table = arguments.open_table(args.file, args, names)
    inputs = schema.match_columns(table)
    rows = schema.build_row_filter(table, inputs)
    X = evaluate_matrix(rows, inputs)

    # An invalid row is printed without a result. It is evaluated as a copy of a valid one.
    X[~rows.keep] = X[rows.keep.argmax()]
    with np.errstate(over="ignore", invalid="ignore"):  # the output shows an overflow as inf
        results = _compute_results(model, X)
    _write_csv(rows, [column.set(pl.Series(~rows.keep), None) for column in results])
    if len(lines := table.lines[~rows.keep]):
        print(f"No result for lines {format_line_ranges(lines)}.", file=sys.stderr)
    if len(lines := build_line_report(rows).set_aside):
        print(f"Not rows of the table: lines {format_line_ranges(lines)}.", file=sys.stderr)


def _compute_results(model: Fit | Cut, X: Array) -> list[pl.Series]:
    if isinstance(model, Cut):
        F = X @ model.alpha
        classes = _escape_formulas(pl.Series("class", model.classes))
        return [pl.Series("F", F), classes.gather((F + model.beta <= 0).astype(int))]
    errors = np.full(len(X), np.nan) if model.penalised else model.predict_err(X)
    return [
        pl.Series("prediction", model.predict(X)),
        pl.Series("prediction_err", errors, nan_to_null=True),
    ]


def _write_csv(rows: RowFilter, results: list[pl.Series]) -> None:
    """Write all the cells of every row of the table, followed by the columns `results`."""
    table = rows.table
    long_rows = table.body.get_rows(np.flatnonzero(table.body.cell_counts > table.column_count))
    column_count = max([table.column_count, *(row.width for row in long_rows)])
    headings = table.headings + [""] * (column_count - table.column_count)
    if not any(headings):
        headings = [f"column {j + 1}" for j in range(column_count)]
    for result in results:
        headings.append(_make_unique_name(result.name, headings))
    escaped_headings = [re.sub(FORMULA_PREFIX, r"'\g<0>", heading) for heading in headings]
    csv.writer(sys.stdout, lineterminator="\n").writerow(escaped_headings)

    chunk_size = max(1, CHUNK_CELL_COUNT // column_count)
    for start in range(0, len(table.lines), chunk_size):
        chunk = slice(start, start + chunk_size)
        row_count = len(table.lines[chunk])
        cells = _escape_formulas(table.body.select_rows(chunk).get_text(range(column_count)))
        output = [cells.slice(j * row_count, row_count) for j in range(column_count)]
        for j, parsed in rows.columns.items():
            output[j] = _replace_decimal_commas(output[j], parsed.numbers[chunk])
        output += [result[chunk] for result in results]
        frame = pl.DataFrame([column.alias(str(j)) for j, column in enumerate(output)])
        sys.stdout.write(frame.write_csv(include_header=False))


def _replace_decimal_commas(cells: pl.Series, values: Array) -> pl.Series:
    """Write an input column with decimal points, like the results beside it."""
    if not cells.str.contains(",", literal=True).any():
        return cells
    replaced = cells.str.replace(",", ".", literal=True)
    has_same_value = replaced.cast(pl.Float64, strict=False) == pl.Series(values)
    return replaced.zip_with(has_same_value.fill_null(False), cells)


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate."""
    is_formula = cells.str.contains(FORMULA_PREFIX) & ~cells.str.contains(NUMBER_OR_DASHES)
    if not is_formula.any():
        return cells
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)


def _make_unique_name(name: str, existing_names: list[str]) -> str:
    while name in existing_names:
        name += "_"
    return name
