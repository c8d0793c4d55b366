"""The edits of `test_sensitivity`. Each module of this package has a list, `CASES`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    lesson: str
    component: str  # "data", "model", "loss" or "prior"
    edits: tuple  # of (old text, new text)
    changed: str  # space-separated figures (fit.png) and JSON paths (exact.m) that must change
    unchanged: str = ""  # those that must not, such as a labelled check from the library
    flags: str = ""  # the same for all the cases of a lesson, so that they share a baseline
