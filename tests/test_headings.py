"""A heading splits into a name and a unit in one way, wherever it is used."""

import pytest

from pmlfit import InputError
from pmlfit._headings import match_heading, split_heading


@pytest.mark.parametrize(
    ("heading", "name", "unit"),
    [
        ("x", "x", ""),
        ("x1/mm", "x1", "mm"),
        (" x  [ nm ] ", "x", "nm"),
        ("质量（kg）", "质量", "kg"),
        ("距離【m】", "距離", "m"),
        ("v / (m/s)", "v", "m/s"),
        ("g / m s^-2", "g", "m s^-2"),
        ("c (J/(kg K))", "c", "J/(kg K)"),
        ("U in V", "U", "V"),
        ("dx/dt (m/s)", "dx/dt", "m/s"),
        ("1/T", "1/T", ""),
        ("(s)", "(s)", ""),
        ("n (-)", "n", ""),
    ],
)
def test_split_heading(heading, name, unit):
    assert split_heading(heading) == (name, unit)


def test_match_heading():
    headings = ["t (s)", "T (K)", "U(t) [V]", "x (m)", "x (cm)"]
    assert [match_heading(name, headings) for name in "tTUu"] == [*headings[:3], None]
    with pytest.raises(InputError, match=r"'x \(m\)' or 'x \(cm\)'"):
        match_heading("x", headings)
