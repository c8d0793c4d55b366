"""Edited copies of the current and the released lessons."""

from pathlib import Path

from tests.support import ROOT

DIRECTORIES = {"current": ROOT, "released": ROOT / "tests" / "lessons" / "released"}


def read_lesson(version, name, *edits):
    """Return a lesson's source, with each (old text, new text) replaced."""
    source = (DIRECTORIES[version] / f"Example_{name}.py").read_text(encoding="utf-8")
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    return source


def write_copy(version, name, *edits):
    """Write an edited lesson into the working directory, and return its path."""
    path = Path(f"Example_{name}.py").resolve()
    path.write_text(read_lesson(version, name, *edits), encoding="utf-8")
    return path
