"""Column headings: the one parser of a heading into a name and a unit."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from pmlfit.errors import InputError

# Text in ASCII or full-width brackets, which may nest once.
# The bound on its length keeps a search linear.
_GROUP = "[{0}](?:[^{0}{1}]|[{0}][^{0}{1}]{{0,80}}[{1}]){{0,80}}[{1}]"
BRACKETED = _GROUP.format(re.escape("([（［【〔"), re.escape(")]）］】〕"))
# The first pattern that matches a whole heading gives its name and its unit.
UNIT_PATTERNS = (
    re.compile(f"(.+?)(?: in| ?[/／])? ?({BRACKETED})"),
    re.compile(r"(.+) in (\S+)"),
    re.compile(r"(?![0-9. ]*[/／])([^/／]+)[/／](.+)"),  # t/s, but not the reciprocal 1/T
)
ALIAS_COUNT = 3  # the length of the result of `get_heading_aliases`


class Heading(NamedTuple):
    """A column's name and its unit. The unit is empty if the file gives none."""

    name: str
    unit: str = ""


def normalise_name(name: str) -> str:
    """Return `name` in Unicode NFC, with single spaces and none at either end."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def fold_name(name: str) -> str:
    """Return `name` as it is compared when letter case and a comment prefix don't count."""
    return unicodedata.normalize("NFKC", normalise_name(name)).casefold().lstrip("#% ") or name


def normalise_unit(unit: str) -> str:
    """Return `unit` without enclosing brackets. The placeholder ``-`` becomes empty."""
    unit = normalise_name(unit)
    unit = unit[1:-1].strip() if re.fullmatch(BRACKETED, unit) else unit
    return unit if unit.strip("-–") else ""


def split_heading(heading: str) -> Heading:
    """Split a heading into its name and its unit, in linear time.

    Examples
    --------
    >>> {split_heading(text) for text in ["x (nm)", "x[nm]", "x（nm）", "x / nm", "x in nm"]}
    {Heading(name='x', unit='nm')}
    >>> split_heading("1/T (1/K)")
    Heading(name='1/T', unit='1/K')
    """
    heading = normalise_name(heading)
    for pattern in UNIT_PATTERNS:
        if match := pattern.fullmatch(heading):
            return Heading(match[1].strip(), normalise_unit(match[2]))
    return Heading(heading)


@lru_cache(maxsize=2**16)  # each heading of a wide table is looked up several times
def get_heading_aliases(heading: str) -> tuple[str, str, str]:
    """Return the names that select a heading, strictest first: ``U(t) [V]``, ``U(t)``, ``U``."""
    name = split_heading(heading).name
    return normalise_name(heading), name, split_heading(name).name


def match_heading(name: str, headings: Collection[str]) -> str | None:
    """Return the heading that equals `name`, or else the one that is `name` with a unit.

    The match is case-sensitive, because a formula may use both ``t`` and ``T``.

    Raises
    ------
    InputError
        If several headings match equally well.
    """
    if name in headings:
        return name
    for aliases in zip(*map(get_heading_aliases, headings), strict=True):
        matches = [heading for heading, own in zip(headings, aliases, strict=True) if own == name]
        if len(matches) > 1:
            raise InputError(
                f"{name} could be {matches[0]!r} or {matches[1]!r}. Put one in backticks."
            )
        if matches:
            return matches[0]
    return None
