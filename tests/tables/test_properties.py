"""Known tables in random dialects and decorations: their own numbers, or a refusal."""

import contextlib
import csv
import gzip
import io
import random

import numpy as np
import pytest

from pmlfit import InputError
from pmlfit.tables import frames, reader
from tests.tables.support import read_content

TITLES = [
    "Spring, second run",
    "# 21 °C",
    "Run 3 of 5 by Ada and Bob",
    "% note",
    "Operator: Ada",
    '# a 5" disk',
    "",
    "-----",
    "Device: bench 7\0\0",
    "2024-01-31",
    "// The gauge was read once a day",
]
NOTES = ["", "ok", "Run 3 #2", "#1", "a, b; c", '5" disk', "two\nlines", "n/a", "7", "µ", "=1+1"]
INTERRUPTIONS = ["", "# a pause", "% 3 4", "Sensor was reset!", "// 1,2"]


def make_numbers(rng):
    rows = rng.randint(3, 12)
    columns = []
    for _ in range(2):
        scale = rng.choice([1, 10, 300, 5000, 1e6])
        low = rng.choice([0, -scale, scale / 2])
        digits = rng.choice([0, 1, 2, 3, 3, 5])
        column = [round(rng.uniform(low, scale), digits) for _ in range(rows)]
        columns.append((sorted(column) if rng.random() < 0.5 else column, digits))
    return columns


def make_formatter(rng, digits, comma, spaced):
    style = rng.choice(["fixed", "fixed", "short", "grouped", "exponent", "percent", "minus"])
    group = rng.choice("," if spaced else ", '")

    def format_number(value):
        text = f"{value:.{digits}f}"
        if style == "short" and digits:
            text = text.rstrip("0").rstrip(".")
        elif style == "grouped" and digits:  # 1,234 alone is ambiguous for any reader
            text = f"{value:,.{digits}f}".replace(",", group)
        elif style == "exponent":
            text = f"{value:.12E}"
        elif style == "percent":
            text += "%"
        elif style == "minus":
            text = text.replace("-", "−")
        return text.translate(str.maketrans(".,", ",.")) if comma else text

    return format_number


def make_file(rng):
    """Return the content, two columns to request, their numbers, and whether it has a summary."""
    separator = rng.choice([",", ",", ";", "\t", "|", " "])
    spaced = separator == " "
    comma = rng.random() < 0.4
    numbers = make_numbers(rng)
    formatters = [make_formatter(rng, digits, comma, spaced) for _, digits in numbers]
    count = len(numbers[0][0])
    columns = {
        name: [format_number(value) for value in column]
        for name, format_number, (column, _) in zip("tU", formatters, numbers, strict=True)
    }
    extras = {
        "id": [f"{rng.choice(['', 'A'])}{k + 1}" for k in range(count)],
        "note": [rng.choice(NOTES[1:] if spaced else NOTES) for _ in range(count)],
        "day": [f"2024-01-{k + 1:02}" for k in range(count)],
        "gaps": [rng.choice(["nan" if spaced else "", "12", "15"]) for _ in range(count)],
    }
    columns |= {name: cells for name, cells in extras.items() if rng.random() < 0.3}
    order = rng.sample(list(columns), len(columns))
    rows = [[columns[name][k] for name in order] for k in range(count)]

    has_summary = rng.random() < 0.15 and "id" in columns and count > 3
    if has_summary:
        summarise = rng.choice([sum, np.mean])
        totals = [round(float(summarise(column)), digits + 2) for column, digits in numbers]
        cells = {name: repr(total) for name, total in zip("tU", totals, strict=True)}
        cells = {name: text.replace(".", ",") if comma else text for name, text in cells.items()}
        cells["id"] = rng.choice(["Total", "Yhteensä", "Razem"])
        rows.insert(rng.choice([0, count]), [cells.get(name, "x") for name in order])

    quoting = rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    trailing = [""] if rng.random() < 0.1 and not spaced else []

    def format_line(cells):
        text = io.StringIO()
        csv.writer(text, delimiter=separator, quoting=quoting).writerow([*cells, *trailing])
        return text.getvalue().removesuffix("\r\n")

    lines = rng.sample(TITLES, rng.choice([0, 0, 1, 3]))
    named = rng.random() < 0.8
    if named:
        lines.append(rng.choice(["", "", "", "#", "# "]) + format_line(order))
        if rng.random() < 0.2:
            lines.append(format_line([{"t": "(s)", "U": "V"}.get(name, "-") for name in order]))
    for row in rows:
        if row[0].startswith("#") and quoting != csv.QUOTE_ALL:
            row[0] = "no. 1"  # among numbers, it would be a row that is commented out
        lines.append(format_line(row))
        if rng.random() < 0.05:
            lines.append(rng.choice(INTERRUPTIONS))
    text = rng.choice(["\n", "\r\n", "\r"]).join([*lines, *rng.choice([[], [""]])])
    encodings = ["utf-8", "utf-8-sig", "utf-16"] + ([] if "−" in text else ["cp1252"])
    content = text.encode(rng.choice(encodings))
    requested = ["t", "U"] if named else [order.index(name) + 1 for name in "tU"]
    expected = [column for column, _ in numbers]
    return (
        gzip.compress(content) if rng.random() < 0.1 else content,
        requested,
        expected,
        has_summary,
    )


def format_time(seconds, style):
    minutes, seconds = divmod(seconds, 60)
    if style == "t (mm:ss)":
        return f"{minutes:02}:{seconds:02}"
    hours, minutes = divmod(minutes, 60)
    hours = {"12-hour": (hours - 1) % 12 + 1, "24-hour": hours % 24}.get(style, hours)
    return f"{hours}:{minutes:02}:{seconds:02}"


def make_block(rng, separator, names):
    """Return the lines of a table with x in order, and its two columns."""
    row_count = rng.randint(4, 12)
    style = rng.choice(["plain", "plain", "t (mm:ss)", "stopwatch", "12-hour", "24-hour"])
    start = {"12-hour": 46_500, "24-hour": 86_000}.get(style, rng.randint(0, 20))
    x = [start + 150 * k for k in range(row_count)]
    y = [round(rng.uniform(1, 90), 2) for _ in x]
    units = rng.choice(["heading", "row", "cells"])
    headings = [names[0] + " (mm:ss)" * (":" in style), names[1] + "（V）" * (units == "heading")]
    rows = [headings, *[["-", "V"]] * (units == "row")]
    for time, value in zip(x, y, strict=True):
        cell = str(time) if style == "plain" else format_time(time, style)
        rows.append([cell, f"{value}" + "V" * (units == "cells")])
        if time != x[-1] and rng.random() < 0.1:
            rows.append(rng.choice([[""], ["TARE"], ["# paused"], headings]))
    origin = start if style.endswith("hour") else 0
    return [separator.join(row) for row in rows], [[time - origin for time in x], y]


def make_multiblock_file(rng):
    """Return the text, and the columns of its first block, which is headed t and U."""
    separator = rng.choice([",", ";", "\t"])
    lines, expected = make_block(rng, separator, "tU")
    preamble = rng.choice([[], ["[Setup]", f"Gain{separator}5", "[Data]"], ["2048", "Bench 7"]])
    for _ in range(rng.randint(0, 2)):
        block = make_block(rng, separator, rng.choice(["tU", "ab", "ab"]))[0]
        lines += rng.choice([[], [""], ["", "Run 2"], ["<<NEXT>>"], ["", f"Step{separator}6"]])
        lines += block
    trailer = rng.choice([[], ["$ROI:", f"30{separator}50"], ["", f"Cycles{separator}1"]])
    return "\n".join([*preamble, *lines, *trailer]), expected


def read_or_refuse(content, requested, **options):
    """Return the requested columns, or None for a refusal."""
    try:
        table = read_content(content, *requested, **options)
    except InputError:
        return None
    return [table[name].tolist() for name in requested]


@pytest.mark.parametrize(
    "seeds", [range(200), pytest.param(range(200, 900), marks=pytest.mark.slow)]
)
def test_result_is_the_original_numbers_or_a_refusal(seeds):
    is_read = []
    for seed in seeds:
        content, requested, expected, has_summary = make_file(random.Random(seed))
        actual = read_or_refuse(content, requested)
        assert actual in (expected, None), (seed, content)
        if not has_summary:
            is_read.append(actual is not None)
    assert np.mean(is_read) > 0.85  # otherwise a reader that refused everything would pass


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 500), marks=pytest.mark.slow)]
)
def test_result_is_one_block_or_a_refusal(seeds):
    is_read = []
    for seed in seeds:
        text, expected = make_multiblock_file(random.Random(seed))
        actual = read_or_refuse(text, "tU", skip_bad_rows=seed % 2 == 0)
        assert actual in (expected, None), (seed, text)
        is_read.append(actual is not None)
    assert np.mean(is_read) > 0.45  # the others repeat the header, or have an adjacent block


def test_fast_path_changes_no_result(monkeypatch):
    files = [make_file(random.Random(seed))[:2] for seed in range(1000, 1080)]
    expected = [read_or_refuse(*file) for file in files]
    bodies = []

    def record_body(*arguments, read_regular_body=frames.read_regular_body):
        bodies.append(read_regular_body(*arguments))
        return bodies[-1]

    monkeypatch.setattr(frames, "read_regular_body", record_body)
    monkeypatch.setattr(reader, "PREFIX_BYTES", 120)
    monkeypatch.setattr(reader, "MIN_HEAD_LINES", 3)
    assert [read_or_refuse(*file) for file in files] == expected
    assert sum(body is not None for body in bodies) > 3


def test_corrupt_file_gives_numbers_or_a_message():
    rng = random.Random(0)
    pieces = [*',;\t "#%.-\n\r|:±\0', "1", "23", "4.5", "\n1,2\n", "sep=", "e999", "2024-13-45"]
    for _ in range(120):
        content, requested, _, _ = make_file(rng)
        for _ in range(rng.randint(1, 6)):
            index = rng.randrange(len(content) + 1)
            piece = rng.choice(pieces).encode()
            content = content[:index] + piece + content[index + rng.randint(0, 9) :]
        with contextlib.suppress(TypeError):  # a column that has become text
            assert np.isfinite(read_or_refuse(content, requested) or 0).all()
