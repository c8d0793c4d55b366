"""A lesson's ``# %%`` cells, which the notebooks, the live page and the site are made from."""

import re
from dataclasses import dataclass

CELL_MARKER = re.compile(r"# ?%%(?: (.*))?")
MARKDOWN_TITLE = "[markdown]"


@dataclass(frozen=True)
class Cell:
    """One cell in the percent format.

    Attributes
    ----------
    title : str
        The text after ``# %%``, which may be empty.
    is_markdown : bool
    text : str
        The code, or the Markdown without its comment signs.
    first_line : int
        The line number of the cell's marker, counted from 1.
    """

    title: str
    is_markdown: bool
    text: str
    first_line: int


def split_cells(source: str) -> list[Cell]:
    """Split a script into its non-empty cells. A script without markers is one code cell."""
    lines = source.split("\n")
    markers = {
        index: (match[1] or "").strip()
        for index, line in enumerate(lines)
        if (match := CELL_MARKER.fullmatch(line))
    }
    starts = sorted({0, *markers})
    cells = []
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        title = markers.get(start, "")
        text = "\n".join(lines[start + (start in markers) : end])
        is_markdown = title == MARKDOWN_TITLE
        if is_markdown:
            title = ""
            text = re.sub(r"(?m)^# ?", "", text)
        if text.strip():
            cells.append(Cell(title, is_markdown, text.strip("\n"), start + 1))
    return cells


def isolate_equations(markdown: str) -> str:
    """Put each ``$$`` on its own line, where renderers other than Jupyter's look for it."""
    return re.sub(r"(?s)\$\$(.+?)\$\$", lambda match: f"$$\n{match[1].strip()}\n$$", markdown)
