"""One small table, and helpers that write it in other layouts and read it back."""

import warnings
from pathlib import Path

import openpyxl

import pmlfit

X = [400, 401, 402, 403, 404]
Y = [1.1, 2.9, 5.1, 6.9, 9.2]


def format_rows(template):
    """Return the table's lines. In `template`, c is y with a decimal comma, and n counts from 1."""
    return "".join(
        template.format(n=k + 1, x=x, y=y, c=str(y).replace(".", ",")) + "\n"
        for k, (x, y) in enumerate(zip(X, Y, strict=True))
    )


XY = format_rows("{x},{y}")


def read_content(content, *columns, **options):
    """Read text, bytes or a workbook, ignoring the warning about excluded lines."""
    if isinstance(content, openpyxl.Workbook):
        content.save("data")
    else:
        Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return pmlfit.read("data", *columns, **options)


def read_lists(content, *columns, **options):
    return [column.tolist() for column in read_content(content, *columns, **options).values()]


def make_workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def get_hints(error):
    """Return the options that an error suggests, each as keyword arguments."""
    return [{part.name: part.value} for part in error.parts if not isinstance(part, str)]
