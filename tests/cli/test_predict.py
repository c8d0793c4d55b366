"""`pmlfit predict`: matching a model's columns and units, and the CSV that it prints."""

import csv
import io
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pmlfit
from tests.support import INPUTS, ROOT

MODELS = ROOT / "tests" / "models"
ROWS = "1,2\n4,4\n9,6\n16,8\n"  # y = 2 sqrt(x)


@pytest.fixture
def save_model(command):
    def run_fit(text, flags=""):
        Path("train.csv").write_text(text, encoding="utf-8")
        run = command("fit", "train.csv", *shlex.split(flags), "--save", "model.json")
        assert run.status == 0, run.err

    return run_fit


@pytest.fixture
def predict(command):
    def run_predict(text, *flags, model="model.json"):
        Path("new.csv").write_text(text, encoding="utf-8")
        return command("predict", model, "new.csv", *flags)

    return run_predict


def get_cells(run):
    return list(csv.reader(io.StringIO(run.out)))


def get_column(run, name="prediction"):
    assert run.status == 0, run.err
    return [float(row[name] or "nan") for row in csv.DictReader(io.StringIO(run.out))]


def downgrade_to_version_2():
    document = json.loads(Path("model.json").read_text())
    for key in ("units", "intervals", "at_bounds", "constrained"):
        del document[key]
    Path("model.json").write_text(json.dumps(document | {"version": 2}))


def test_every_row_is_printed_with_its_other_cells(save_model, predict):
    save_model("x,y\n1,2\n2,4\n3,6\n")
    run = predict('who;x;note\nfirst;;1,5\nRun 3 #2;1,5;"\n#4;2;"\nlast;3;-2%;;spare\n')
    assert [row[:5] for row in get_cells(run)[1:]] == [
        ["first", "", "1,5", "", ""],
        ["Run 3 #2", "1.5", '"', "", ""],
        ["#4", "2", '"', "", ""],
        ["last", "3", "-2%", "", "spare"],
    ]
    assert_allclose(get_column(run), [np.nan, 3, 4, 6])
    assert "lines 2." in run.err
    assert len(get_cells(predict('x\n""\n1\n""\n2\n'))) == 5


def test_a_skipped_row_has_no_result(predict):
    text = "id;X\na;1700000000,0\nb;oops\nc;1700000003,0\n"
    assert "line 3" in predict(text, model=MODELS / "line.json").err
    run = predict(text, "--skip-bad-rows", model=MODELS / "line.json")
    assert [row[0] for row in get_cells(run)] == ["id", "a", "b", "c"]
    variances = np.square(get_column(run, "prediction_err"))
    assert_allclose(variances, [0.763158, np.nan, 1.473684], atol=1e-6)


def test_spreadsheet_formulas_are_escaped(save_model, predict):
    text = "=x,@y,prediction\n1,2,=1+1\n2,-3,-x\n3,5,\n"
    save_model(text, "--x 1 --y 2")
    header, first, second, _ = get_cells(predict(text))
    assert header == ["'=x", "'@y", "prediction", "prediction_", "prediction_err"]
    assert [first[:3], second[:3]] == [["1", "2", "'=1+1"], ["2", "-3", "'-x"]]


def test_each_row_gets_its_class(command, predict):
    Path("train.csv").write_text("u,kind\n9,big\n10,big\n12,big\n0,small\n1,small\n3,small\n")
    command("fisher", "train.csv", "--label", "kind", "--save", "model.json")
    assert [row[-1] for row in get_cells(predict("u\n11\n2\n"))] == ["class", "big", "small"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("--x u/v --model a*x^b", 75), ("--model a*u^b+c*v --fix b=1", 30), ("--degree 0", 14)],
)
def test_saved_formulas_are_evaluated(save_model, predict, flags, expected):
    save_model("u,v,y\n1,1,3\n4,2,12\n9,3,27\n", f"--y y {flags}")
    assert_allclose(get_column(predict("v,u\n2,10\n")), expected)


def test_dates_count_from_the_models_origin(save_model, predict):
    save_model((INPUTS / "as-saved" / "dates.csv").read_text())
    slope, intercept = np.polyfit(range(6), [3.1, 4.9, 7.1, 8.9, 11.1, 12.9], 1)
    for header in ("date\n", ""):
        run = predict(header + "2024-02-01\n2023-12-31\n")
        assert_allclose(get_column(run), intercept + slope * np.array([31, -1]))
    assert predict("date\n45323\n").status == 2


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("header", "flags", "expected"),
    [
        ("L (m),T", "--x sqrt(L) --y T", [10, 12]),
        ("L (m),T", "--x sqrt(L) L --y T", [10, 12]),
        ("L (m),T", "--x 'sqrt(`column 1`)' --y T", [10, 12]),
        ("L (m),T", "--x 2*L --y T --model a*sqrt(x)", [10, 12]),
        ("L (m),T", "--y T --model a*sqrt(L)", [10, 12]),
        ("t/s,T", "--x 1 --y T --model a*sqrt(x)", [10, 12]),
        ("gamma (deg),T", "--x 1 --y T --model a*sqrt(x)", [10, 12]),
    ],
)
def test_a_list_without_a_header_is_the_models_column(
    save_model, predict, header, flags, expected, version
):
    save_model(f"{header}\n{ROWS}", flags)
    if version == 2:
        downgrade_to_version_2()
    assert_allclose(get_column(predict("25\n36\n")), expected)


@pytest.mark.parametrize("x", ["row_index", "2*row_index"])
@pytest.mark.parametrize("header", ["", "N\n"])
def test_row_index_counts_the_new_rows(save_model, predict, x, header):
    save_model(f"L,T\n{ROWS}", f"--x {x} --y T")
    assert_allclose(get_column(predict(header + "25\n36\n")), [2, 4])


def test_a_heading_that_resembles_a_formula_is_not_applied(save_model, predict):
    save_model("T^2,y\n1,2\n2,4\n3,6\n")
    assert_allclose(get_column(predict("5\n6\n")), [10, 12])
    assert_allclose(get_column(predict("T\n5\n6\n")), [50, 72])
    pmlfit.save(pmlfit.least_squares({"T^2": [1, 2, 3]}, [2, 4, 6]), "model.json")
    assert_allclose(get_column(predict("5\n6\n")), [10, 12])


def test_a_list_cannot_supply_two_columns(save_model, predict):
    save_model("u,v,y\n1,1,3\n4,2,12\n9,3,27\n", "--x u/v --y y")
    run = predict("5\n6\n")
    assert run.status == 2 and "no column 'u'" in run.err
    save_model("u (A),u (B),y\n1,1,3\n4,2,12\n9,3,27\n", "--x 1 2 --y y")
    assert "needs a column named 'u (A)'" in predict("5\n6\n").err


@pytest.mark.parametrize("flags", ["--x sqrt(L) --y T", "--y T --model a*sqrt(L)"])
@pytest.mark.parametrize("header", ["L (m),T", "L,T\nm,s", "L/m,T"])
def test_units_are_compared_wherever_they_are_written(save_model, predict, header, flags):
    save_model(f"{header}\n{ROWS}", flags)
    layouts = ["L ({0})\n25\n36\n", "L,n\n{0},s\n25,1\n36,2\n", "L,n\n25 {0},1\n36 {0},2\n"]
    for layout in layouts:
        assert_allclose(get_column(predict(layout.format("m"))), [10, 12])
        run = predict(layout.format("cm"))
        assert run.status == 2 and "is in cm, but the model needs L in m" in run.err


@pytest.mark.parametrize(
    ("unit", "other_unit", "status"),
    [
        *[("µs", "us", 0), ("°", "deg", 0), ("m s^-2", "m·s⁻²", 0), ("kΩ", "kOhm", 0)],
        *[("kg", "KG", 0), ("m/s", "M/S", 0), ("V/mA", "V/MA", 2)],
        *[("mV", "MV", 2), ("°C", "K", 2), ("ms", "m/s", 2)],
    ],
)
def test_spellings_of_a_unit(save_model, predict, unit, other_unit, status):
    save_model(f"a ({unit}),y\n{ROWS}")
    assert predict(f"a ({other_unit})\n25\n36\n").status == status


def test_a_heading_with_a_slash_unit_is_never_evaluated(save_model, predict):
    save_model(f"t/s,s/m\n{ROWS}")
    assert "is in ms" in predict("t/ms,s/m\n1,2\n3,4\n").err
    assert "needs a column named 't/s'" in predict("t,s\n1,2\n3,4\n").err


def test_version_2_compares_the_unit_in_a_heading(predict):
    model = MODELS / "formula-2.json"
    assert predict("t [s]\n1\n2\n", model=model).status == 0
    assert "is in ms" in predict("t (ms)\n1\n2\n", model=model).err


def test_durations_are_seconds(save_model, predict):
    save_model("t (mm:ss),y\n01:00,6\n02:00,12\n03:00,18\n")
    assert_allclose(get_column(predict("t (s)\n10\n20\n")), [1, 2])
    assert "is in min" in predict("t (min)\n10\n20\n").err


def test_degrees_are_rejected_for_a_model_of_radians(save_model, predict):
    save_model(f"a,y\n{ROWS}", "--x sin(a) --y y")
    assert "radians" in predict("a (°)\n10\n20\n").err


@pytest.mark.parametrize("text", ["t\n01:00:00\n01:30:00\n", "t (s)\n3600\n5400\n"])
def test_model_of_durations_reads_later_times_as_durations(save_model, predict, text):
    save_model("t,y\n0:01:00,1\n0:02:00,2\n0:04:00,4\n", "--x t --y y")
    assert_allclose(get_column(predict(text)), [60, 90])


def test_model_of_plain_seconds_refuses_a_time_of_day(save_model, predict):
    save_model("t (s),y\n60,1\n120,2\n240,4\n", "--x t --y y")
    assert "--time-format" in predict("t\n01:00:00\n").err
    assert_allclose(get_column(predict("t\n01:00:00\n", "--time-format", "[%H]:%M:%S")), [60])
