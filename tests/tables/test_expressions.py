"""Formulas of columns: name resolution, units, and row conditions."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

ANGLES = np.array([10.0, 20, 30, 40, 50])
SLASH_UNITS = "t/s,s/m\n1,5\n2,20\n3,45\n4,80\n"


@pytest.fixture
def fit_text(command):
    def run_fit(text, flags):
        Path("data.csv").write_text(text, encoding="utf-8")
        return command("fit", "data.csv", "--json", *shlex.split(flags))

    return run_fit


def format_angles(header, cell_unit=""):
    rows = [f"{angle}{cell_unit},{3 * np.sin(np.radians(angle))}\n" for angle in ANGLES]
    return header + "\n" + "".join(rows)


def test_a_heading_takes_precedence_over_a_formula(fit_text):
    text = "a,b,a-b,A\n1,5,1,2\n2,3,2,4\n4,9,3,6\n"
    assert fit_text(text, "--x a-b --y A").json["coef"] == [pytest.approx(2)]
    assert_allclose(fit_text(text, "--y A --model 'A*`a-b`^b' --start b=2").json["coef"], [2, 1])


def test_where_compares_text_and_ignores_cells_of_excluded_rows(fit_text):
    text = "x,y,kind\n1,2,a\n2,4,a\n3,oops,b\n4,8,a\n-1,0,a\n"
    run = fit_text(text, "--x log(x) --y log(y) --where \"kind=='a' and x>0\" --plot fit.svg")
    assert (run.json["n"], run.json["coef"]) == (3, [pytest.approx(1)])
    assert "line 6, log(x) is nan" in fit_text(text, "--x log(x) --y y --where \"kind!='b'\"").err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--x row_index --y 1", {"intercept": 7, "slope": 3}),
        ("--x row_index", {"intercept": 7, "slope": 3}),
        ("--x row_index/2+1 --y 1", {"intercept": 1, "slope": 6}),
        ("--x row_index --y 1 --where row_index>1", {"intercept": 7, "slope": 3}),
        ("--x row_index --y 1 --error 1=1+row_index", {"intercept": 7, "slope": 3}),
        ("--x row_index --y 1 --sigma-value 1 --error row_index=0.1", {"intercept": 7, "slope": 3}),
        ("--y 1 --model a+b*row_index", {"a": 7, "b": 3}),
        ("--model a+b*row_index --counts", {"a": 7, "b": 3}),
        ("--x row_index --y 1 --model a+b*x", {"a": 7, "b": 3}),
        ("--x row_index --y '`column 1`-7'", {"intercept": 0, "slope": 3}),
    ],
)
def test_row_index_counts_data_rows_from_zero(fit_text, flags, expected):
    parameters = fit_text("7\n10\n\n13\n16\n19\n", flags).json["parameters"]
    actual = {name: entry["value"] for name, entry in parameters.items()}
    assert actual == pytest.approx(expected, abs=1e-6)


def test_row_index_counts_skipped_rows_and_yields_to_a_heading(fit_text):
    run = fit_text("y\n7\n10\n-1\n16\n19\n", "--x row_index --y y --missing -1")
    assert run.json["coef"] == [pytest.approx(3)]
    run = fit_text("row_index,y\n10,1\n20,2\n30,3\n", "--x 2*row_index --y y")
    assert run.json["coef"] == [pytest.approx(0.05)]


def test_a_position_selects_one_of_two_equal_headings(fit_text):
    text = "U,A,U,B\n4,2,1,9\n9,3,2,7\n16,4,3,8\n"
    assert fit_text(text, "--x 'sqrt(`column 1`)' --y A").json["coef"] == [pytest.approx(1)]
    assert_allclose(fit_text(text, "--y A --model 'a*`column 1`^b'").json["coef"], [1, 0.5])
    assert "no column 'column 5'" in fit_text(text, "--x '2*`column 5`' --y A").err


@pytest.mark.parametrize(
    "text",
    [
        format_angles("i (°),y"),
        format_angles("i [deg],y"),
        format_angles("i/°,y"),
        format_angles("i in Grad,y"),
        format_angles("i（度）,y"),
        format_angles("i,y\n(degrees),(mm)"),
        format_angles("i,y", "°"),
    ],
)
def test_degrees_are_recognised_wherever_the_unit_is(fit_text, text):
    run = fit_text(text, "--x sin(i) --y y")
    assert run.status == 2 and "radians(i)" in run.err
    assert fit_text(text, "--x sin(radians(i)) --y y").json["coef"] == [pytest.approx(3)]


@pytest.mark.parametrize(
    "flags",
    [
        "--x cos(i/2)^2 --y y",
        "--x y --y tan(90-2*i)",
        "--x i --y y --where sin(i)>0",
        "--x i --y y --error y=5%*cos(i)",
        "--y y --model a*sin(i-phase)",
        "--y y --model a*sin(n*i) --fix n=2",
        "--x i --y y --model a*sin(x)",
        "--x 2*i --y y --model a*sin(x)",
    ],
)
def test_trigonometry_of_degrees_is_rejected(fit_text, flags):
    run = fit_text(format_angles("i (°),y"), flags)
    assert run.status == 2 and "radians(" in run.err


@pytest.mark.parametrize(
    "flags",
    [
        "--x sin(i*pi/180) --y y",
        "--x sin(i/57.29578) --y y",
        "--y y --model a*sin(radians(i))",
        "--y y --model a*sin(k*i) --start k=0.02",
        "--x radians(i) --y y --model a*sin(x)",
        "--x sin(radians(i)) --y y --model a*x+0*cos(x)",
    ],
)
def test_converted_degrees_are_accepted(fit_text, flags):
    assert fit_text(format_angles("i (°),y"), flags).json["coef"][0] == pytest.approx(3)


@pytest.mark.parametrize(
    ("heading", "name", "advice"),
    [
        ("i (mrad)", "i", "(i/1000)"),
        ("i (arcmin)", "i", "radians(i/60)"),
        ("i_deg", "i_deg", "radians(i_deg)"),
        ("i (rad)", "i", None),
        ("i (°C)", "i", None),
    ],
)
def test_other_units_of_angle(fit_text, heading, name, advice):
    run = fit_text(format_angles(f"{heading},y"), f"--x sin({name}) --y y")
    assert advice in run.err if advice else run.status == 0


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (SLASH_UNITS, "--x (t/s)^2 --y s/m"),
        (SLASH_UNITS, "--x t^2 --y 2*s/m"),
        (SLASH_UNITS, "--x t^2 --y s --where 't / s > 1'"),
        (SLASH_UNITS, "--y s --model a*(t/s)^2"),
        (SLASH_UNITS.replace("t/s", "t / s"), "--x (t/s)^2 --y s"),
    ],
)
def test_a_slash_unit_is_never_a_silent_division(fit_text, text, flags):
    run = fit_text(text, flags)
    assert run.status == 2 and "without its unit" in run.err


@pytest.mark.parametrize(
    ("text", "flags", "slope"),
    [
        (SLASH_UNITS, "--x t^2 --y s/m", 5),
        (SLASH_UNITS, "--x '`t/s`^2' --y s", 5),
        (SLASH_UNITS, "--x t --y s/t", 5),
        (SLASH_UNITS, "--x 1/t --y 2*t/(s)", 0.4),
        (SLASH_UNITS.replace("t/s,s/m", "t (s),s (m)"), "--x 1/t --y t/s", 0.2),
    ],
)
def test_an_unambiguous_division_is_accepted(fit_text, text, flags, slope):
    assert fit_text(text, flags).json["coef"] == [pytest.approx(slope)]
