"""Choose the default features of a table: never a row number, an id, an error or a weight."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pmlfit._headings import split_heading
from pmlfit.errors import InputError, MessagePart, Option
from pmlfit.tables.table import Table

_ERROR_WORD = "sigma|σ|err|errors?|unc|uncert|uncertainty|stderr|fehler"
# These match a heading's words, in lower case and separated by single spaces. No pattern is
# compiled at import, because a command that names its columns uses none.
ERROR_HEADING = rf"(?:.+ )?(?:{_ERROR_WORD})(?: .+)?|[xy](?:err|error)|(?:sigma|σ|err)[xy]|d[xy]"
ID_HEADING = r"(?:.+ )?(?:id|uid|uuid|idx)|id .+|unnamed \d+|index(?: level \d+)?|level 0|row|"
COUNTER_HEADING = (
    r"(?:run|row|event|evt|entry|trial|sample|record|obs|observation|serial|point|reading|line"
    r"|measurement|subject) ?(?:no|nr|num|number|id)?|no|nr|num|number|n|i"
)
WEIGHT_HEADING = r"(?:(?:event|evt|mc|gen|sample|total) ?)?(?:weights?|wgt|wt)|w[xy]?"
VARIABLE_HEADING = r"x ?\d*|t|time|year|day"

# A name with one of these affixes, beside the name without it, is that column's error: ex, y_sd.
_STATISTIC = "(?i:sd|se|sem|std|stdev|stddev|sig|sigma|σ|err|error|unc)"
ERROR_AFFIXES = [
    r"(?:e|s|sd|std|sig)[_ ]?([xyzXYZ])",
    rf"{_STATISTIC}[_ ](.+)",
    rf"(.+)[_ ]{_STATISTIC}",
]
# These may mark an error, or a quantity of its own: dT, ux (a velocity), Ex (a field).
AMBIGUOUS_ERROR_AFFIXES = [
    r"(?i:[dδΔesu])[_ ]?(.+)",
    r"(?i:delta|sd|std|sigma|σ|err|unc)[_ ]?(.+)",
    rf"(.+?)(?:{_STATISTIC}|_?e|_s)",
]

MIN_COUNTER_ROWS = 10  # a shorter 1, 2, 3 is as likely to be a setting of the experiment
MIN_COUNTER_LENGTH = 3  # two values are consecutive by chance
MAX_COUNTER_REPEATS = 3  # a counter that restarts in each run repeats its values a few times
MIN_INCREMENT_FRACTION = 0.85  # of the steps that are +1 in a counter that restarts
MAX_SUGGESTED_COLUMNS = 30


@dataclass(frozen=True)
class FeatureSelection:
    """The classification of the columns that the user has not assigned, by column index."""

    columns: list[int]  # the features
    sigma: int | None  # the column headed sigma
    exclusion_reasons: dict[int, str]  # what each other column appears to be


def choose_features(
    table: Table,
    assigned: Collection[int],
    *,
    reject_ambiguous: bool = True,
    accept_only_candidate: bool = True,
) -> FeatureSelection:
    """Classify the columns that are not `assigned`.

    Parameters
    ----------
    table : Table
    assigned : collection of int
        The indices of the columns that already have a role.
    reject_ambiguous : bool
        Raise InputError for a column that may not be a feature, such as `weight` or 1, 2, 3, ...
    accept_only_candidate : bool
        Accept such a column if there is no other, as the x of a fit must exist.

    Returns
    -------
    FeatureSelection
    """
    names = {split_heading(heading).name for heading in table.headings}
    remaining = [j for j in table.filled_columns if j not in assigned]
    reasons = {j: reason for j in remaining if (reason := _get_exclusion_reason(table, j, names))}
    columns = [j for j in remaining if j not in reasons]
    sigmas = [j for j in reasons if _split_words(table.headings[j]) in ("sigma", "σ")]
    if reject_ambiguous and (len(columns) > 1 or not accept_only_candidate):
        _reject_ambiguous_columns(table, columns, names)
    return FeatureSelection(columns, sigmas[0] if len(sigmas) == 1 else None, reasons)


def _split_words(heading: str) -> str:
    """Return the words of a heading's name in lower case: eventID becomes ``event id``."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", split_heading(heading).name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _find_base_name(heading: str, affixes: list[str], names: set[str]) -> str | None:
    """Return the one of `names` that `heading` extends by one of `affixes`."""
    matches = (re.fullmatch(affix, split_heading(heading).name) for affix in affixes)
    return next((match[1] for match in matches if match and match[1] in names), None)


def _get_exclusion_reason(table: Table, column: int, names: set[str]) -> str | None:
    heading = table.headings[column]
    if table.holds_text(column):
        return "text"
    if not heading:
        return "unnamed" if any(table.headings) else None
    words = _split_words(heading)
    if re.fullmatch(ERROR_HEADING, words) or _find_base_name(heading, ERROR_AFFIXES, names):
        return "an error"
    if (
        re.fullmatch(ID_HEADING, words)
        and not _has_unit(table, column)
        and _is_integer(table, column)
    ):
        return "an id"
    return None


def _has_unit(table: Table, column: int) -> bool:
    return bool(table.get_heading(column).unit)


def _is_integer(table: Table, column: int) -> bool:
    return all(re.fullmatch(r"-?\d+(?:\.0+)?", cell) for cell in table.get_sample_cells(column))


def _reject_ambiguous_columns(table: Table, columns: list[int], names: set[str]) -> None:
    roles = {j: role for j in columns if (role := _get_alternative_role(table, j, names))}
    if not roles:
        return
    column, role = next(iter(roles.items()))
    positions = [str(j + 1) for j in columns if j not in roles]
    example: list[MessagePart] = []
    if 0 < len(positions) <= MAX_SUGGESTED_COLUMNS:
        example = [", such as ", Option("x"), " " + " ".join(positions)]
    raise InputError(
        f"Column {table.get_name(column)!r} could be a feature, or {role}. "
        "Choose the features with ",
        Option("x"),
        *example,
        f". The columns are {table.format_columns()}.",
    )


def _get_alternative_role(table: Table, column: int, names: set[str]) -> str | None:
    """Return what the column could be other than a feature, or None."""
    heading = table.headings[column]
    words = _split_words(heading)
    if base_name := _find_base_name(heading, AMBIGUOUS_ERROR_AFFIXES, names):
        return f"the error on {base_name!r}"
    if table.holds_times(column) and not split_heading(heading).unit:
        return "the timestamp of each row"
    if _has_unit(table, column):
        return None
    is_component = words == "w" and names & {"u", "v", "h", "l"}  # of a velocity, or a width
    if re.fullmatch(WEIGHT_HEADING, words) and not is_component:
        return "the weight of each row"
    if re.fullmatch(VARIABLE_HEADING, words) or not _is_integer(table, column):
        return None
    has_counter_heading = re.fullmatch(COUNTER_HEADING, words)
    if has_counter_heading and len(words) > 1:  # a lone n or i may be a quantity
        return "a row number"
    if (has_counter_heading or len(table.lines) >= MIN_COUNTER_ROWS) and _is_counter(table, column):
        return "a row number"
    return None


def _is_counter(table: Table, column: int) -> bool:
    """Return whether a column holds consecutive integers in any order, or counts with restarts."""
    cells = table.get_sample_cells(column)
    if MAX_COUNTER_REPEATS * len(set(cells)) < len(cells):
        return False
    values = table.parse_columns([column], {})[column].numbers
    values = values[np.isfinite(values)]
    if len(values) < MIN_COUNTER_LENGTH:
        return False
    is_consecutive = (np.diff(np.sort(values)) == 1).all()
    return bool(is_consecutive or np.mean(np.diff(values) == 1) >= MIN_INCREMENT_FRACTION)
