"""Grids that polars reads as typed columns: Parquet files, and long regular text files."""

import io
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from pmlfit.errors import InputError
from pmlfit.tables.cell_types import CellType
from pmlfit.tables.grid import CellGrid, RowSchema, check_size
from pmlfit.tables.tokenizer import COMMENT

PARQUET_MAGIC = b"PAR1"
MAX_FAST_PATH_COLUMNS = 2000  # beyond this, polars' cost for each column exceeds tokenizing
UNITS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}


def read_parquet(content: bytes) -> tuple[pl.DataFrame, frozenset[int]]:
    """Return a Parquet file's frame, with durations as seconds, and those columns' indices."""
    try:
        scan = pl.scan_parquet(io.BytesIO(content))
        check_size(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The Parquet file can't be read ({cause}). Save it again.") from None
    durations = {
        j: (column.to_physical() / UNITS_PER_SECOND[column.dtype.time_unit])
        for j, column in enumerate(frame)
        if isinstance(column.dtype, pl.Duration)
    }
    return frame.with_columns(durations.values()), frozenset(durations)


def _format_column(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return pl.repeat(f"<{column.dtype.base_type()}>", len(column), eager=True)
    return column.dt.to_string("%T%.f") if column.dtype == pl.Time else column.cast(pl.String)


def read_regular_body(
    text: bytes, first_line: int, separator: str, schema: RowSchema, decimal: str
) -> CellGrid | None:
    """Return the rows from `first_line` on, or None unless every one matches `schema`.

    This fast path declines whatever needs a rule, so it never changes a result.
    """
    numeric = {j for j, cell_type in schema.types.items() if cell_type == CellType.NUMBER}
    is_supported = separator in "\t;|," or (separator == " " and len(numeric) == schema.cell_count)
    body = text.split(b"\n", first_line - 1)[-1]
    body = body.rstrip(b"\n") if body.endswith(b"\n\n") else body  # which copies it
    has_quotes = b'"' in body
    if (
        not (is_supported and numeric)
        or schema.cell_count > MAX_FAST_PATH_COLUMNS
        or (decimal != "." and b"." in body)
        or (has_quotes and f'{separator} "'.encode() in body)
    ):
        return None

    def read_frame(floats: Collection[int]) -> pl.DataFrame:
        return pl.read_csv(
            body,
            has_header=False,
            separator=separator,
            quote_char='"' if has_quotes else None,
            decimal_comma=decimal == "," and separator != ",",
            schema={
                str(j): pl.Float64 if j in floats else pl.String for j in range(schema.cell_count)
            },
        )

    try:
        frame = read_frame(numeric)
    except (pl.exceptions.PolarsError, OSError):
        return None
    if (
        (has_quotes and len(frame) != body.count(b"\n", 0, -1) + 1)  # a cell spans lines
        or any(frame[:, j].has_nulls() for j in numeric)  # an empty cell, or a blank line
        or (0 not in numeric and frame[:, 0].str.contains(COMMENT).any())
    ):
        return None
    read_text = cache(lambda: read_frame(()))
    grid = build_frame_grid(frame, first_line, lambda j: read_text() if j in numeric else frame)
    return replace(grid, separator=separator)


def build_frame_grid(
    frame: pl.DataFrame, first_line: int, get_source: Callable[[int], pl.DataFrame] | None = None
) -> CellGrid:
    """Return the grid of `frame`. `get_source` returns the frame with a column's original text."""

    @cache
    def get_text(column: int) -> pl.Series:
        if column >= frame.width:
            return pl.Series(dtype=pl.String).clear(frame.height)
        return _format_column((get_source(column) if get_source else frame).to_series(column))

    rows = np.arange(frame.height, dtype=np.uint32)
    return CellGrid(
        lines=rows + int(first_line),
        cell_counts=np.broadcast_to(frame.width, frame.height),
        offsets=rows,
        is_comment=np.broadcast_to(False, frame.height),
        cells=get_text,
        numbers={
            j: column.cast(pl.Float64).to_numpy()
            for j, column in enumerate(frame)
            if column.dtype.is_numeric()
        },
    )
