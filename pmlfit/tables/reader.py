"""Read a file as a Table: split it into cells and blocks, choose a block, and find its header."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from os import PathLike, fspath

import numpy as np
import polars as pl

from pmlfit.errors import InputError, Option
from pmlfit.tables import decoding, frames, workbook
from pmlfit.tables.blocks import Block, BlockSegmenter, build_ambiguity_error, choose_block
from pmlfit.tables.cell_types import CellType
from pmlfit.tables.grid import (
    MAX_CELLS,
    CellGrid,
    Row,
    RowSchema,
    check_size,
    infer_schema,
    sample_rows,
    transpose_grid,
)
from pmlfit.tables.header import is_section_marker
from pmlfit.tables.options import ReadOptions
from pmlfit.tables.sniffer import MAX_HEAD_LINES, MIN_HEAD_LINES, detect_dialect
from pmlfit.tables.table import Table
from pmlfit.tables.tokenizer import LABELS, extract_labels, split_lines, tokenize_lines

MAX_COLUMNS = 20_000
PREFIX_BYTES = 500_000  # the rest of a longer file may take the fast path
MAX_SERIES_ROWS = 3  # this few unlabelled rows of many values are probably x, y and an error


def read_table(
    path: str | PathLike[str],
    options: ReadOptions | None = None,
    requested_names: Collection[str] = (),
    *,
    allow_ambiguity: bool = False,
) -> Table:
    """Read the table in a file.

    Parameters
    ----------
    path : str or path-like
        A text file, a workbook or a Parquet file. "-" is standard input.
    options : ReadOptions, optional
    requested_names : collection of str
        Column names that the caller will use. They decide between headers, and between blocks.
    allow_ambiguity : bool
        If True, return the likeliest of several blocks, with the error in `Table.ambiguity`.

    Raises
    ------
    InputError
        If the file has no table, or several.
    """
    table = _read_file(path, options or ReadOptions(), requested_names)
    if table.ambiguity and not allow_ambiguity:
        raise table.ambiguity
    return table


def _read_file(
    path: str | PathLike[str], options: ReadOptions, requested_names: Collection[str]
) -> Table:
    content = decoding.read_bytes(fspath(path))
    if content.startswith(workbook.WORKBOOK_MAGIC):
        rows, hidden_lines = workbook.read_sheet(content, options.sheet)
        if not all(len(row) == 1 and isinstance(row[0], str | None) for row in rows):
            grid = replace(workbook.build_sheet_grid(rows), hidden_lines=hidden_lines)
            return _build_table(grid, options, requested_names)
        # A CSV file that was opened with the wrong separator has each line in one cell.
        return _read_text(
            "".join(f"{row[0] or ''}\n" for row in rows).encode(), options, requested_names
        )
    if options.sheet is not None:
        raise InputError(f"{path} is not a workbook. Remove ", Option("sheet"), ".")
    if content.startswith(frames.PARQUET_MAGIC) and content.endswith(frames.PARQUET_MAGIC):
        return _read_parquet(content, options)
    return _read_text(
        decoding.transcode_to_utf8(content, options.encoding), options, requested_names
    )


def _read_text(text: bytes, options: ReadOptions, requested_names: Collection[str]) -> Table:
    end = text.find(b"\n", PREFIX_BYTES)
    if end > 0 and options.lines is None and not options.transpose:
        # The general path reports any error, with the whole file as its evidence.
        with suppress(InputError):
            if table := _read_regular_text(text, end, options, requested_names):
                return table
    lines = split_lines(text)
    grid = tokenize_lines(lines, detect_dialect(lines, options), options.get_line_range())
    table = _build_table(grid, options, requested_names)
    return replace(
        table, lacks_final_newline=table.lines[-1] == len(lines) and not options.transpose
    )


def _read_regular_text(
    text: bytes, end: int, options: ReadOptions, requested_names: Collection[str]
) -> Table | None:
    """Return the table that starts in ``text[:end]``, if it is regular to the end of `text`."""
    lines = split_lines(text[:end])
    if len(re.findall(r"[^,;|\s]+", lines[-1])) > 2 * frames.MAX_FAST_PATH_COLUMNS:
        return None  # too wide, even if a decimal comma counts each number twice
    dialect = detect_dialect(lines, options)
    table = _build_table(tokenize_lines(lines, dialect), options, requested_names)
    if table.ambiguity or table.lines[-1] != len(lines) or len(table.lines) < MIN_HEAD_LINES:
        return None
    if 2 * len(lines) * len(text) / end * table.column_count > MAX_CELLS:  # an estimate, first
        check_size(text.count(b"\n"), table.column_count)
    decimal = table.decimal_evidence.certain
    body = frames.read_regular_body(text, table.lines[0], dialect.separator, table.schema, decimal)
    return replace(table, body=body) if body else None


def _read_parquet(content: bytes, options: ReadOptions) -> Table:
    if options.transpose:
        raise InputError("A Parquet file stores columns. Remove ", Option("transpose", True), ".")
    frame, duration_columns = frames.read_parquet(content)
    grid = replace(frames.build_frame_grid(frame, 2), duration_columns=duration_columns)
    start, stop = grid.find_rows(options.get_data_lines())
    # The schema comes from a separate grid of the head, so that no long column becomes text.
    head = frames.build_frame_grid(frame.slice(start, MAX_HEAD_LINES), start + 2)
    return Table(
        schema=_infer_head_schema(head, options),
        header=Row(1, frame.columns),  # the names count as line 1
        units_row=None,
        body=grid.select_rows(slice(start, stop)),
        other_rows=grid.select_rows(np.r_[:start, stop : len(grid)]),
        options=options,
    )


def _infer_head_schema(grid: CellGrid, options: ReadOptions) -> RowSchema:
    """Return the commonest pattern of the first rows that may hold data."""
    indices = np.arange(*grid.find_rows(options.get_data_lines()))
    rows = sample_rows(grid, indices[~grid.is_comment[indices]][:MAX_HEAD_LINES])
    schema = infer_schema(rows)
    if schema is None:
        raise _build_no_numbers_error(rows)
    if schema.cell_count > MAX_COLUMNS:
        raise InputError(
            f"The table has {schema.cell_count:,} columns. The limit is {MAX_COLUMNS:,}."
        )
    check_size(len(grid), schema.cell_count)
    return schema


def _build_no_numbers_error(rows: list[Row]) -> InputError:
    if any("\0" in row.text for row in rows):
        return InputError(
            "The file is neither text nor a workbook. Save it as CSV, or give its ",
            Option("encoding"),
            ".",
        )
    if row := next((row for row in rows if any(map(str.isdecimal, row.text))), None):
        return InputError(
            f"No rows of numbers were found. Line {row.line} is {row.text[:60]!r}. If that holds "
            "numbers, give their ",
            *(Option("separator"), "."),
        )
    return InputError("No rows of numbers were found. Check that these lines hold a table.")


def _build_table(grid: CellGrid, options: ReadOptions, requested_names: Collection[str]) -> Table:
    """Return the table of the likeliest block in `grid`."""
    # In a transposed table, `header_line` counts the file's columns.
    own_options = replace(options, header_line=None) if options.transpose else options
    schema = _infer_head_schema(grid, own_options)
    blocks = BlockSegmenter(grid, schema, own_options).find_blocks(requested_names)
    block, is_clear = choose_block(blocks)
    ambiguity = None if is_clear else build_ambiguity_error(blocks)
    if options.transpose:
        table = _transpose_block(block, options)
        return replace(table, ambiguity=ambiguity or table.ambiguity)

    header, units, first_line = _find_header(block, options, is_clear)
    is_body = (grid.lines >= first_line) & ~grid.is_comment
    is_body[block.rows.stop :] = False
    body = grid.select_rows(is_body)
    if grid.separator == LABELS and header is None:
        header = Row(0, extract_labels(pl.Series([block.schema.rows[-1].text]))[0].split(" "))
    if header is None and options.header_line is None and not ambiguity:
        ambiguity = _detect_transposition(block.schema, body)
    blocks.remove(block)
    return Table(
        block.schema, header, units, body, grid.select_rows(~is_body), options, blocks, ambiguity
    )


def _find_header(
    block: Block, options: ReadOptions, is_clear: bool
) -> tuple[Row | None, Row | None, int]:
    """Return a block's header, its units row, and the first line of its body."""
    above, data = block.context
    lines = options.get_data_lines()
    header = block.header if options.header_line is None else None
    first = data[0]
    if options.header_line:
        row = block.grid.get_row(int(block.grid.lines.searchsorted(options.header_line)))
        if row.line != options.header_line:
            raise InputError(Option("header_line", options.header_line), " is a blank line.")
        cells = next(block.detector.iter_tokenisations(row))
        header = block.detector.align_row(row) or replace(row, cells=cells)
    elif header is None and options.header_line is None and lines.start == 1 and is_clear:
        header, first = block.detector.classify_first_row(above, data, block.requested_names)
    if header is None:
        return None, None, max(lines.start, first.line)
    below = [row for row in above if row.line > header.line]
    units = block.detector.find_units(below)
    last_line = max(row.line for row in [units or header, *filter(is_section_marker, below)])
    return header, units, max(lines.start, last_line + 1, block.grid.lines[block.preamble.start])


def _transpose_block(block: Block, options: ReadOptions) -> Table:
    """Return the table whose columns are the rows of `block`, after any header of its own."""
    first_line = max((block.header or block.context[1][0]).line, options.get_line_range().start)
    grid = block.grid.select_rows(slice(block.rows.stop))
    grid = transpose_grid(grid.select_rows((grid.lines >= first_line) & ~grid.is_comment))
    table = _build_table(grid, replace(options, transpose=False, lines=None), block.requested_names)
    return replace(table, body=replace(table.body, separator=block.grid.separator))


def _detect_transposition(schema: RowSchema, body: CellGrid) -> InputError | None:
    """Return an error if a table without a header seems to store each variable in a row."""
    first = schema.rows[0]
    has_labels = first.get_type(0) == CellType.TEXT
    is_wide = len(schema.types) > max(len(body), MAX_SERIES_ROWS + 1 - has_labels)
    if not (is_wide and (has_labels or len(body) <= MAX_SERIES_ROWS)):
        return None
    return InputError(
        f"Line {first.line}, {first.cells[:6]}, could be one variable, as the table has no header "
        "and more columns than rows. If so, add ",
        *(Option("transpose", True), ". Otherwise add ", Option("header_line", 0), "."),
    )
