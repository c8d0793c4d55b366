import pickle
import shlex

import pytest

from pmlfit import InputError, errors
from pmlfit.errors import Option, quote_argument


def test_each_front_end_formats_hints_and_leaves_text_alone():
    error = InputError("Found '--missing'. ", Option("header_line", 3), Option("as_written", True))
    error = pickle.loads(pickle.dumps(error))
    assert str(error) == "Found '--missing'. header_line=3as_written=True"
    assert error.format_for_shell() == "Found '--missing'. --header-line 3--as-written"


@pytest.mark.parametrize("argument", [",", "T^2", "a b", "it's", "$x", "`t (s)`", 'say "a"', ""])
def test_a_quoted_argument_is_literal_in_a_posix_shell(monkeypatch, argument):
    monkeypatch.setattr(errors, "IS_WINDOWS", False)
    assert shlex.split(quote_argument(argument)) == [argument]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [(",", '","'), ("1:13", "1:13"), (r"a\b c", r'"a\b c"'), ("`it's`", "'`it''s`'")],
)
def test_arguments_are_quoted_for_powershell(monkeypatch, argument, expected):
    monkeypatch.setattr(errors, "IS_WINDOWS", True)
    assert quote_argument(argument) == expected
