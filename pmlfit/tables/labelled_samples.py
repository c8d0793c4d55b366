"""Build two classes of events: from one table with a label column, or from a table for each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pmlfit.errors import InputError, Option
from pmlfit.separation.events import WeightedSample
from pmlfit.tables import RowFilter, Table, choose_features
from pmlfit.tables.cell_types import CellType, classify_cell
from pmlfit.tables.expressions import (
    ColumnExpression,
    RowPredicate,
    check_distinct_columns,
    evaluate_matrix,
    get_column_indices,
)
from pmlfit.tables.input_schema import InputSchema
from pmlfit.tables.row_filter import normalise_labels
from pmlfit.validation.dataframes import ColumnNames

SIGNAL_LABEL = re.compile(r"(?:signal|sig|sgn|true|wahr|vrai|yes|ja|oui|positive|pos)(?![a-z])")
BACKGROUND_LABEL = re.compile(
    r"(?:background|bkg|bkgd|bkgnd|bg|noise|false|falsch|faux|no|nein|non|not|negative|neg|control)"
    r"(?![a-z])"
)
# (background, signal): labels that have this meaning only as a pair.
LABEL_PAIRS = {("b", "s"), ("f", "t"), ("n", "y"), ("-", "+"), ("off", "on")}
MAX_LISTED_LABELS = 20


@dataclass(frozen=True, eq=False)
class EventTable:
    """The features, weights and labels of a table, in the rows that satisfy a condition."""

    rows: RowFilter
    features: list[ColumnExpression]
    weights: list[ColumnExpression]  # at most one
    labels: list[ColumnExpression]  # at most one
    where: RowPredicate
    exclusion_reasons: dict[int, str]  # by column index, why a column is not a default feature

    def get_roles(self) -> dict[str, list[int]]:
        """Return the indices of the columns used as label, x, weight and where."""
        return {
            "label": get_column_indices(self.labels),
            "x": get_column_indices(self.features),
            "weight": get_column_indices(self.weights),
            "where": self.where.columns,
        }

    def build_sample(self) -> WeightedSample:
        """Return the events of all the valid rows."""
        return self._evaluate_rows()[self.rows.keep]

    def split_classes(
        self, requested_labels: Sequence[str] | None = None
    ) -> tuple[ColumnNames, WeightedSample, WeightedSample]:
        """Return the two labels, and the events of class A and of class B.

        Parameters
        ----------
        requested_labels : sequence of str, optional
            The labels of A and B. By default the label column must have exactly two.
        """
        rows = self.rows
        labels = rows.get_labels(self.labels[0].columns[0])
        found = sorted(labels.filter(rows.keep).unique())
        if requested_labels:
            classes = tuple(normalise_labels(pl.Series(requested_labels)))
        else:
            classes = order_class_labels(*found) if len(found) == 2 else tuple(found)
        if len(classes) != 2 or len(set(classes) & set(found)) != 2:
            listed = ", ".join(map(repr, found[:MAX_LISTED_LABELS]))
            raise InputError(
                f"Column {self.labels[0].name!r} has {len(found):,} label(s): {listed}"
                f"{', ...' if len(found) > MAX_LISTED_LABELS else ''}. "
                "Fisher separates two of them: choose with ",
                Option("classes"),
                " A B.",
            )
        is_A, is_B = ((labels == label).fill_null(False).to_numpy() for label in classes)
        rows.exclude_rows(~(is_A | is_B), "Rows of other classes")
        events = self._evaluate_rows()
        return classes, events[is_A & rows.keep], events[is_B & rows.keep]

    def _evaluate_rows(self) -> WeightedSample:
        """Return an event for every row, and remove the invalid rows from `rows.keep`."""
        weights = self.weights[0].evaluate(self.rows) if self.weights else None
        return WeightedSample(evaluate_matrix(self.rows, self.features), weights)


def select_events(
    table: Table,
    features: Sequence[str] = (),
    *,
    label: str | None = None,
    weight: str | None = None,
    where: str | None = None,
) -> EventTable:
    """Resolve the columns of the events in `table`.

    Parameters
    ----------
    table : Table
    features : sequence of str
        Headings, positions or formulas. The default is all the unassigned columns.
    label, weight : str, optional
        The column of each row's class, and the column or formula of its weight.
    where : str, optional
        The condition that selects the rows.

    Returns
    -------
    EventTable
    """
    labels = []
    if label is not None:
        labels = [ColumnExpression.from_column(table, table.require_column(label))]
    weights = [] if weight is None else [ColumnExpression.parse(table, weight)]
    predicate = RowPredicate(table, where)
    expressions = [ColumnExpression.parse(table, text) for text in features]
    exclusion_reasons = {}
    if not expressions:
        assigned = get_column_indices(labels + weights)
        selection = choose_features(table, assigned, accept_only_candidate=False)
        expressions = [ColumnExpression.from_column(table, j) for j in selection.columns]
        exclusion_reasons = selection.exclusion_reasons
    if not expressions:
        raise InputError(
            "No column is left to be a feature. Use ",
            Option("x"),
            f" with {table.format_columns()}.",
        )
    check_distinct_columns(table, labels + expressions + weights)
    rows = RowFilter(table, get_column_indices(expressions + weights) + predicate.numeric_columns)
    predicate.filter_rows(rows)
    return EventTable(rows, expressions, weights, labels, predicate, exclusion_reasons)


def match_events(table: Table, reference: EventTable) -> EventTable:
    """Select the same features, weight and condition in `table` as in `reference`.

    Raises
    ------
    InputError
        If a column is missing, or its unit differs from that in `reference`.
    """
    inputs = reference.features + reference.weights
    condition = reference.where.expression
    schema = InputSchema.from_expressions(reference.rows, inputs)
    expressions = schema.match_columns(table)
    predicate = RowPredicate(table, condition.name if condition else None)
    if condition and predicate.expression:
        condition_schema = InputSchema.from_expressions(reference.rows, [condition])
        condition_schema.check_units(table, [predicate.expression])
    rows = schema.build_row_filter(table, expressions, predicate.numeric_columns)
    predicate.filter_rows(rows)
    feature_count = len(reference.features)
    return EventTable(
        rows, expressions[:feature_count], expressions[feature_count:], [], predicate, {}
    )


def order_class_labels(label: str, other_label: str) -> tuple[str, str]:
    """Return two labels as (A, B): the signal first, 1 before 0, and otherwise sorted."""
    first, last = sorted([label, other_label])
    is_reversed = (
        classify_cell(first) == classify_cell(last) == CellType.NUMBER
        or (first.lower(), last.lower()) in LABEL_PAIRS
        or _get_signal_score(last) > _get_signal_score(first)
    )
    return (last, first) if is_reversed else (first, last)


def _get_signal_score(label: str) -> int:
    if SIGNAL_LABEL.match(label.lower()):
        return 1
    return -1 if BACKGROUND_LABEL.match(label.lower()) else 0
