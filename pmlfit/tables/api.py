"""`pmlfit.read`: a file's columns as arrays, by the command's rules."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike

import numpy as np

from pmlfit._typing import Array, TimeOrigin
from pmlfit.errors import InputError
from pmlfit.tables.line_report import build_line_report, format_line_ranges, format_name_list
from pmlfit.tables.options import ReadOptions
from pmlfit.tables.reader import read_table
from pmlfit.tables.row_filter import RowFilter
from pmlfit.tables.table import Table


def read(
    path: str | PathLike[str],
    *columns: str | int,
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    lines: str | None = None,
    missing: Sequence[str | float] | str | float = (),
    sheet: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    as_written: bool = False,
    transpose: bool = False,
    time_format: str | None = None,
) -> "ColumnMapping":
    """Read a table from a text file, a workbook or a Parquet file.

    Parameters
    ----------
    path : str or path-like
        The file. "-" is standard input.
    *columns : str or int
        The columns to read, by name or by position from 1. Only they decide whether a row is
        valid. By default all are read, and a column with a bad cell raises when it is accessed.
    separator : str, optional
        One character, or "tab", "space", "comma", "semicolon", "aligned" or "labels".
    decimal : {".", ","}, optional
        The decimal separator.
    header_line : int, optional
        The line of the column names, counted from 1, or 0 for none.
    lines : str, optional
        The lines of the data, as "FIRST:LAST". Either end may be omitted.
    missing : str, float or a sequence of them, optional
        Values that mark a missing reading. Their rows are excluded.
    sheet : str, optional
        The name of a workbook's sheet.
    encoding : str, optional
        The encoding of a text file.
    skip_bad_rows : bool, default False
        Exclude faulty, hidden and summary rows instead of raising.
    as_written : bool, default False
        Use hidden rows, and apparent summaries or missing-value codes, as data.
    transpose : bool, default False
        Read each row of the file as a column.
    time_format : str, optional
        The format of ambiguous times or dates, such as "%M:%S" or "%d/%m/%Y".

    Returns
    -------
    ColumnMapping
        Each heading's column, with one entry for each data row.

    Raises
    ------
    InputError
        If the file is invalid or ambiguous. The message names the line and the remedy.

    Warns
    -----
    UserWarning
        If lines with numbers in these columns are excluded.
    """
    options = ReadOptions(
        separator=separator,
        decimal=decimal,
        header_line=header_line,
        lines=lines,
        missing=missing,
        sheet=sheet,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
        as_written=as_written,
        transpose=transpose,
        time_format=time_format,
    )
    table = read_table(path, options, [name for name in columns if isinstance(name, str)])
    mapping = ColumnMapping(table, [table.require_column(_format_key(key)) for key in columns])
    if mapping.left_out:
        warnings.warn(
            f"{path}: these lines have numbers, but are left out: "
            f"{format_line_ranges(np.array(mapping.left_out))}",
            stacklevel=2,
        )
    return mapping


class ColumnMapping(Mapping[str, Array]):
    """A table's columns by heading: float64 arrays, or str arrays for columns of text.

    A key may also be a name without its unit, or a position from 1.

    Attributes
    ----------
    lines : ndarray
        Each row's line in the file.
    left_out : list of int
        The excluded lines that have numbers in these columns.
    clocks : dict of str to TimeOrigin
        By heading, the origin and the unit of each column of instants.
    """

    def __init__(self, table: Table, requested: list[int]) -> None:
        self._table = table
        self._columns = list(dict.fromkeys(requested)) or table.filled_columns
        self._text_columns = set(filter(table.holds_text, self._columns))
        used = [
            j
            for j in self._columns
            if j not in self._text_columns and (requested or j in table.schema.types)
        ]
        self._rows = RowFilter(table, used)
        # Whatever excludes rows must run now, so that all the columns have the same rows.
        if requested or table.options.skip_bad_rows or table.options.get_missing_values():
            self._rows.check_columns(used)
        else:
            self._rows.check_rows()
        self._filters: dict[int, RowFilter] = dict.fromkeys(used, self._rows) if requested else {}
        self.lines: Array = table.lines[self._rows.keep]
        self.left_out: list[int] = build_line_report(self._rows).with_numbers.tolist()
        self.clocks: dict[str, TimeOrigin] = self._rows.clocks

        self._keys: dict[str, int] = {}
        for j in self._columns:
            self._keys[
                f"column {j + 1}" if table.get_name(j) in self._keys else table.get_name(j)
            ] = j

    def __getitem__(self, key: str | int) -> Array:
        column = self._find_column(key)
        if column is None:
            raise KeyError(f"There is no column {key!r} among {format_name_list(self._keys)}.")
        if column in self._text_columns:
            return (
                self._table.get_text(column).fill_null("").to_numpy()[self._rows.keep].astype(str)
            )
        if column not in self._filters:
            self._filters[column] = self._rows.select_column(column)
        return self._filters[column].columns[column].numbers[self._rows.keep]

    def sigma(self, key: str | int) -> Array:
        """Return the errors of a column whose cells are written as 3.1 ± 0.1."""
        self[key]  # checks the column
        column = self._find_column(key)
        errors = self._filters[column].columns[column].errors if column in self._filters else None
        if errors is None or not (errors[self._rows.keep] > 0).all():
            raise InputError(f"Not every cell of column {key!r} is written as 3.1 ± 0.1.")
        return errors[self._rows.keep]

    def _find_column(self, key: str | int) -> int | None:
        if isinstance(key, str) and key in self._keys:
            return self._keys[key]
        column = self._table.get_column(_format_key(key))
        return column if column in self._columns else None

    def __contains__(self, key: object) -> bool:
        return self._find_column(key if isinstance(key, int) else str(key)) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<{len(self.lines):,} rows of {format_name_list(list(map(repr, self._keys)))}>"


def _format_key(key: str | int) -> str:
    return key if isinstance(key, str) else f"column {key}"
