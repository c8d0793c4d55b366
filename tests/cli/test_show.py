"""`pmlfit show`."""

from tests.support import INPUTS


def test_json_describes_the_layout_and_the_columns(command):
    result = command("show", INPUTS / "title-units-semicolons.txt", "--json").json
    assert (result["separator"], result["decimal"]) == ("semicolon", "comma")
    assert (result["title_lines"], result["names_line"], result["units_line"]) == ([1], 2, 3)
    y = {"position": 2, "name": "y", "unit": "(mm)", "holds": "numbers", "first": [1, 3, 4, 8]}
    assert result["columns"][1] == y


def test_a_file_that_a_fit_would_reject_is_described(command):
    run = command("show", INPUTS / "as-saved" / "thousands-points.csv")
    assert run.status == 0 and "semicolon" in run.out and "1.2 or 1200" in run.out
