"""Read tables from files. docs/files.md states the rules, and `reader` applies them."""

from pmlfit.tables.api import ColumnMapping, read
from pmlfit.tables.feature_selection import FeatureSelection, choose_features
from pmlfit.tables.options import ReadOptions
from pmlfit.tables.reader import read_table
from pmlfit.tables.row_filter import RowFilter
from pmlfit.tables.table import Table

__all__ = [
    "ColumnMapping",
    "FeatureSelection",
    "ReadOptions",
    "RowFilter",
    "Table",
    "choose_features",
    "read",
    "read_table",
]
