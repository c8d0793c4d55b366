"""Read a sheet of an .xlsx, .xls or .ods workbook."""

import io
import re
import zipfile
import zlib
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
import polars as pl

from pmlfit.errors import InputError, Option
from pmlfit.tables.cell_types import VALUE_TYPES, classify_cell
from pmlfit.tables.grid import CellGrid, build_grid, check_size
from pmlfit.tables.sniffer import MAX_HEAD_LINES, detect_hash_data
from pmlfit.tables.tokenizer import Dialect

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

ZIP_MAGIC = b"PK\x03\x04"
WORKBOOK_MAGIC = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
MAX_UNPACKED_BYTES = 3 * 10**8
WORKBOOK_ERRORS = (  # what the libraries raise for a corrupt archive or corrupt XML
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    ValueError,
)
NUMBER_TYPES = (float, int)  # compared with `type`, because bool is a subclass of int
UNCALCULATED = "=formula without a stored value"
XLSX_FORMULA = (
    rb'<(?:\w+:)?c r="([A-Z]+)([0-9]+)"([^>]*)><(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[\w:]+>)'
    rb"(?:<(?:\w+:)?v>([^<]*))?"
)
XLSX_HIDDEN_ROW = rb'<(?:\w+:)?row(?=[^>]* hidden="(?:1|true)")[^>]* r="([0-9]+)"'
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_sheet(content: bytes, sheet_name: str | None) -> tuple[list[list[Any]], list[int]]:
    """Return a sheet's cells, with None for empty ones, and the numbers of its hidden rows.

    Without `sheet_name`, exactly one visible sheet must have data.
    """
    from python_calamine import CalamineError, load_workbook

    try:
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(ZIP_MAGIC) else None
        if archive and sum(part.file_size for part in archive.filelist) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"The workbook is over {MAX_UNPACKED_BYTES:,} bytes unpacked. Save it as CSV."
            )
        sheet = _select_sheet(load_workbook(io.BytesIO(content)), sheet_name)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        # calamine reports neither formulas nor hidden rows, so those are read from the XML.
        if archive and "xl/workbook.xml" in archive.namelist():
            return rows, _inspect_xlsx(archive, sheet.name, rows)
        if archive and "content.xml" in archive.namelist():
            return rows, _find_hidden_ods_rows(archive.read("content.xml"), sheet.name, len(rows))
    except InputError:
        raise
    except (CalamineError, *WORKBOOK_ERRORS) as error:
        raise InputError(
            f"The file can't be read as a workbook ({error}). Save it again, or unpack it if it "
            "is a .zip."
        ) from None
    return rows, []


def _select_sheet(book: "CalamineWorkbook", name: str | None) -> "CalamineSheet":
    from python_calamine import SheetVisibleEnum

    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    names = [name] if name is not None and name in book.sheet_names else visible
    sheets = [
        sheet
        for each in names
        if (sheet := book.get_sheet_by_name(each, load_merged_cells=False)).height
    ]
    for sheet in sheets:
        check_size(sheet.total_height + 1, sheet.total_width + 1)
    if len(sheets) > 1:
        sheets = [
            sheet
            for sheet in sheets
            if any(
                classify_cell(str(cell).strip()) in VALUE_TYPES
                for cell in chain.from_iterable(sheet.iter_rows())
            )
        ] or sheets
    if not sheets:
        raise InputError("No rows of numbers were found: the sheet is empty.")
    if len(sheets) > 1 or name not in (None, sheets[0].name):
        listed = ", ".join(repr(sheet.name) for sheet in sheets)
        raise InputError(f"The sheets with data are {listed}. Choose with ", Option("sheet"), ".")
    return sheets[0]


def _inspect_xlsx(archive: zipfile.ZipFile, sheet_name: str, rows: list[list[Any]]) -> list[int]:
    """Mark the uncalculated formulas in `rows`, and return the numbers of the hidden rows.

    A formula that a script wrote has no value until a spreadsheet saves it. It would be read as
    an empty cell, or as the 0 that XlsxWriter stores.
    """
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    entry = {entry.get("name"): entry for entry in workbook.iterfind(".//{*}sheet")}[sheet_name]
    link = {key.rpartition("}")[2]: value for key, value in entry.items()}["id"]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {part.get("Id"): part.get("Target", "") for part in links}[link]
    xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    is_stale = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    formulas = re.findall(XLSX_FORMULA, xml) if re.search(rb"f[ >]", xml) else []
    for letters, number, attributes, value in formulas:
        if (is_stale and value == b"0") or not (value or b't="str"' in attributes):
            column = sum((code - 64) * 26**power for power, code in enumerate(letters[::-1]))
            check_size(max(len(rows), int(number)), column)
            rows += [[] for _ in range(int(number) - len(rows))]
            row = rows[int(number) - 1]
            row += [None] * (column - len(row))
            row[column - 1] = UNCALCULATED
    return list(map(int, re.findall(XLSX_HIDDEN_ROW, xml))) if b" hidden=" in xml else []


def _find_hidden_ods_rows(xml: bytes, sheet_name: str, row_count: int) -> list[int]:
    if b"visibility=" not in xml:
        return []
    tables = ElementTree.fromstring(xml).iter(f"{ODS_TABLE}table")
    table = {each.get(f"{ODS_TABLE}name"): each for each in tables}[sheet_name]
    is_hidden: list[bool] = []
    for row in table.iter(f"{ODS_TABLE}table-row"):
        count = min(int(row.get(f"{ODS_TABLE}number-rows-repeated", 1)), row_count - len(is_hidden))
        is_hidden += [row.get(f"{ODS_TABLE}visibility", "visible") != "visible"] * count
    return [index + 1 for index, hidden in enumerate(is_hidden) if hidden]


def build_sheet_grid(rows: list[list[Any]]) -> CellGrid:
    """Return the grid of a sheet's rows that aren't blank, with its stored numbers."""
    width = max(map(len, rows))
    filled = [k for k, row in enumerate(rows) if row.count(None) < len(row)]
    cells = list(chain.from_iterable(rows[k] + [None] * (width - len(rows[k])) for k in filled))
    numbers = np.array([cell if type(cell) in NUMBER_TYPES else np.nan for cell in cells], float)
    words = [None if type(cell) in NUMBER_TYPES else _format_cell(cell) for cell in cells]
    text = pl.Series(words, dtype=pl.String).fill_null(
        pl.Series(numbers).cast(pl.String).str.strip_suffix(".0")
    )
    others = np.flatnonzero(np.isnan(numbers)).tolist()

    lines = np.array(filled, np.int64) + 1
    grid = replace(
        build_grid(lines, np.full(len(lines), width), np.zeros(len(lines), bool), text),
        numbers=dict(enumerate(numbers.reshape(-1, width).T)),
        duration_columns=frozenset(k % width for k in others if type(cells[k]) is timedelta),
    )
    grid = grid.select_rows(
        (text.str.strip_chars() != "").to_numpy().reshape(-1, width).any(axis=1)
    )
    starts = grid.get_text([0]).fill_null("") + "\t" + grid.get_text([1]).fill_null("")
    grid = replace(grid, is_comment=Dialect("\t").find_comments(starts))
    pattern = (
        detect_hash_data(grid.select_rows(slice(MAX_HEAD_LINES))) if grid.is_comment.any() else None
    )
    return replace(grid, is_comment=Dialect("\t", pattern).find_comments(starts))


def _format_cell(cell: Any) -> str:
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".removesuffix(".000000")
    return "" if cell is None else str(cell)
