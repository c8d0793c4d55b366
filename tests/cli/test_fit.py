"""`pmlfit fit`, from a file to the result."""

import json
import shlex
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pmlfit
from tests.support import INPUTS, ROOT

CLEAN = INPUTS / "clean.csv"
DIABETES = ROOT / "pmlfit" / "datasets" / "diabetes.csv"
CASES = json.loads((INPUTS / "fits" / "cases.json").read_text(encoding="utf-8"))
SLOW_CASES = ("ten-peaks.csv",)
PEAK = "--y N --model A*exp(-(E-mu)^2/(2*w^2))+a+b*E --error N=sqrt(N)"
MEAN = "--y g --sigma error --degree 0"
WIRE = "--x F --y e --sigma-value 0.2 --where"
DISCHARGE = "--y U --sigma-value 0.03 --model U0*exp(-t/tau)"
PRINTOUT = """\
Used 4 of 4 rows.
  x: x
  y: y
  sigma: sigma

Least squares fit to 4 points

  intercept    0.92 ± 0.87
  slope on x   1.87 ± 0.58

  chi2 / ndf   1.026 / 2
  p-value      0.599
  R²           0.908616

  correlation of intercept and slope   -0.773

Errors come from the given sigma, and are not rescaled by chi2.
"""


@pytest.fixture
def run_fit(command):
    """Fit a file in the working directory, or else the file of that stem in docs/."""

    def run(name, flags):
        path = name if Path(name).exists() else ROOT / "docs" / f"{name}.csv"
        return command("fit", path, *shlex.split(flags))

    return run


def get_results(run):
    results = run.json["parameters"] | run.json["derived"] | {"x": (run.json["x_at"] or [{}])[0]}
    return {name: [entry.get("value"), entry.get("error")] for name, entry in results.items()}


# The expected values here and in cases.json were computed with NumPy, SciPy and iminuit.
@pytest.mark.parametrize(
    ("name", "flags", "key", "expected"),
    [
        (
            "pendulum",
            "--x L --y T^2 --error T=dT --derive g=4*pi^2/slope",
            "g",
            [9.87635, 0.070468],
        ),
        ("photoelectric", "--x f --y U --sigma-value 0.015 --x-at 0", "x", [3.433542, 0.048783]),
        ("calibration", "--sigma-value 0.006 --x-at 0.5+-0.006", "x", [6.083655, 0.080074]),
        ("capacitor", "--error U=0.5%+0.02 --model U0*exp(-t/tau)", "tau", [2.204661, 0.017919]),
        ("peak", PEAK, "mu", [661.8370, 0.2175]),
        ("peak", PEAK, "w", [9.01643, 0.20686]),
        ("measurements", MEAN, "mean", [9.801984, 0.014266]),
        ("measurements", MEAN + " --systematic 0.02", "mean", [9.801984, 0.024566]),
        ("wire", WIRE + " F<12", "slope", [2.500909, 0.019069]),
        ("wire", WIRE + " 'F<12 and F!=5'", "slope", [2.527640, 0.019165]),
    ],
)
def test_labs(run_fit, name, flags, key, expected):
    value, error = get_results(run_fit(name, flags + " --json"))[key]
    assert value == pytest.approx(expected[0], rel=1e-6)
    assert error == pytest.approx(expected[1], rel=3e-4)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_CASES)) for name in CASES],
)
def test_cases(command, name):
    case = CASES[name]
    run = command("fit", INPUTS / "fits" / name, *case["flags"], "--json")
    assert run.status == 0, run.err
    actual = {path: reduce(dict.get, path.split("."), run.json) for path in case["expected"]}
    assert actual == pytest.approx(case["expected"], rel=case.get("rtol", 1e-5), abs=0)


def test_counts(run_fit):
    results = get_results(run_fit("decay", "--y N --counts --model A*exp(-t/tau)+B --json"))
    values, errors = np.transpose([results[name] for name in ("A", "tau", "B")])
    assert_allclose(values, [59.090, 60.725, 1.2839], rtol=1e-4)
    assert_allclose(errors, [4.48, 4.96, 0.374], rtol=2e-3)


def test_printout(command):
    assert command("fit", CLEAN).out == PRINTOUT


def test_printout_names_each_formula_and_error_once(run_fit):
    out = run_fit("pendulum", "--x L --y T^2 --error T=dT --where L>0.35").out
    assert out.splitlines()[1:5] == [
        "  x: L (m)",
        "  y: T^2, from T (s)",
        "  where: L>0.35",
        "  Error on T (s): dT (s)",
    ]
    assert out.count("dT") == 1


def test_json_lists_every_excluded_line(run_fit):
    Path("data.csv").write_text("Gain,5\nx,y\n1,2\n#2,9\n2,-1\n3,oops\n4,8\npause\n5,10\n6,12\n")
    result = run_fit("data.csv", "--lines :9 --missing -1 --skip-bad-rows --json").json
    assert (result["n"], result["left_out_lines"]) == (3, [1, 4, 5, 6, 10])
    lines = [result[f"{kind}_lines"] for kind in ("missing", "skipped", "text")]
    assert lines == [[5], [6], [8]]


def test_poor_fit_names_its_worst_rows(run_fit):
    out = run_fit("wire", WIRE + " F<12").out
    assert "Used 11 of 16 rows" in out and "Worst rows: line 6 (pull +13.2)" in out


@pytest.mark.parametrize(
    ("name", "message", "line"),
    [("bad-cell", "line 3, column 'y'", 3), ("zero-sigma", "line 4, column 'sigma'", 4)],
)
def test_bad_rows_are_rejected_or_listed(command, name, message, line):
    run = command("fit", INPUTS / f"{name}.csv")
    assert (run.status, run.out) == (2, "") and message in run.err
    result = command("fit", INPUTS / f"{name}.csv", "--skip-bad-rows", "--json").json
    assert (result["n"], result["skipped_lines"]) == (3, [line])


def test_errors_propagate_through_both_formulas(run_fit):
    L, T, dT = np.loadtxt(ROOT / "docs" / "pendulum.csv", delimiter=",", skiprows=1).T
    york = pmlfit.least_squares(np.log(L), np.log(T), dT / T, sigma_x=0.01 + 0.002 / L)
    flags = "--x log(L) --y log(T) --error T=dT L=1%+0.002 --json"
    for model in ("", "--model intercept+slope*x"):
        slope = get_results(run_fit("pendulum", f"{flags} {model}"))["slope"]
        assert_allclose(slope, [york.coef[0], york.coef_err[0]], rtol=1e-7)


def test_cell_errors_combine_with_assigned_errors(run_fit):
    Path("data.csv").write_text("U,I\n6 ± 0.3,2\n8 ± 0.3,4\n", encoding="utf-8")
    flags = "--y U/I --error I=0.1 --degree 0"
    weights = 1 / np.array([3 * np.hypot(0.3 / 6, 0.1 / 2), 2 * np.hypot(0.3 / 8, 0.1 / 4)]) ** 2
    expected = [np.average([3, 2], weights=weights), weights.sum() ** -0.5]
    assert_allclose(get_results(run_fit("data.csv", flags + " --json"))["mean"], expected)
    assert "Error on U: the ± in its cells" in run_fit("data.csv", flags).out


def test_sigma_beside_a_formula_suggests_both_meanings(run_fit):
    run = run_fit("pendulum", "--x L --y T^2 --sigma dT")
    assert run.status == 2
    suggestions = [line.split("   ")[0] for line in run.err.splitlines()[1:]]
    errors = [
        get_results(run_fit("pendulum", f"--x L --y T^2 --json {suggestion}"))["slope"][1]
        for suggestion in suggestions
    ]
    assert_allclose(errors, [0.0285, 0.008 / np.sqrt(0.825)], rtol=0.01)


def test_ambiguous_columns_suggest_a_command(command):
    run = command("fit", INPUTS / "mixed-units.csv")
    assert run.status == 2 and "1: 'a', 2: 'b', 3: 'y'" in run.err
    assert command(*shlex.split(run.err.splitlines()[1])[1:]).status == 0
    result = command("fit", INPUTS / "mixed-units.csv", "--y", "y", "--json").json
    assert_allclose([*result["coef"], result["r2"]], [1e-5, 1000, 1])


def test_a_single_variable_suggests_its_mean_in_portable_quotes(command):
    Path("my g.csv").write_text("g (m/s^2),sigma\n9.7,0.1\n9.9,0.2\n")
    run = command("fit", "my g.csv", "--y", "g", "--sigma", "sigma")
    suggestion = '  pmlfit fit "my g.csv" --y "g (m/s^2)" --sigma sigma --degree 0'
    assert run.status == 2 and run.err.splitlines()[1] == suggestion
    assert "--x row_index" in run.err
    assert command(*shlex.split(suggestion)[1:], "--json").json["intercept"] == pytest.approx(9.74)


def test_headings_assign_the_roles_in_any_order(run_fit):
    Path("data.csv").write_text("y,sigma,x\n1,1,0\n3,1,1\n4,1,2\n8,2,3\n")
    for flags, slope in [("", 71 / 38), ("--y y", 71 / 38), ("--error y=1", 2.2)]:
        assert run_fit("data.csv", flags + " --json").json["coef"] == [pytest.approx(slope)]


def test_several_solutions_or_none(run_fit):
    flags = PEAK + " --x-at 300 1e9 --fix b=0 --derive fwhm=2.355*w half=fwhm/2"
    run = run_fit("peak", flags + " --json")
    lower, upper, no_solution = run.json["x_at"]
    assert (lower["value"] + upper["value"]) / 2 == pytest.approx(get_results(run)["mu"][0])
    assert lower["lower"] < lower["value"] < lower["upper"] < upper["lower"]
    assert no_solution == {"y": 1e9} | dict.fromkeys(["value", "error", "lower", "upper"])
    assert_allclose(get_results(run)["half"], np.multiply(get_results(run)["w"], 2.355 / 2))
    assert "no solution" in run_fit("peak", flags + " --latex").out


@pytest.mark.parametrize("bounds", ["U0=:4.9", "U0=-inf:49/10", "U0=0:4.9 tau=0: ", "`U0`=1:4.9"])
def test_bounds_syntax(run_fit, bounds):
    run = run_fit(INPUTS / "fits" / "bounds.csv", f"{DISCHARGE} --json --bounds {bounds}")
    assert_allclose(run.json["coef"], [4.9, 2.236717], rtol=1e-5)
    assert run.json["parameters"]["U0"]["upper"] == 4.9


@pytest.mark.parametrize("sign", ["+-", "+/-", "±", " +- "])
def test_constraint_syntax(run_fit, sign):
    flags = f"{DISCHARGE} --json --fix 'U0=5.05{sign}0.02'"
    run = run_fit(INPUTS / "fits" / "constraint.csv", flags)
    assert_allclose(run.json["coef"], [5.034573, 2.171757], rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "compute_expected"),
    [
        (
            "--sigma-value 2 --no-intercept",
            lambda X, y: pmlfit.least_squares(X, y, 2, intercept=False),
        ),
        ("--ridge 5 --standardise", lambda X, y: pmlfit.ridge(X, y, 5, standardise=True)),
        ("--lasso 500", lambda X, y: pmlfit.lasso(X, y, 500)),
        ("--lasso 500 --ridge 5", lambda X, y: pmlfit.elastic_net(X, y, 500, 5)),
        ("--lasso cv", lambda X, y: pmlfit.cross_validate(X, y, folds=10).fit),
    ],
)
def test_flags_reach_the_library(run_fit, flags, compute_expected):
    columns = np.column_stack(list(pmlfit.read(DIABETES).values()))
    X, y = columns[:, :-1], columns[:, -1]
    expected = compute_expected(X, y)
    result = run_fit(DIABETES, f"--y 11 --json --save model.json --plot fit.png {flags}").json
    assert_allclose(result["coef"], expected.coef, rtol=1e-6)
    assert (result["coef_err"] is None) == expected.penalised
    assert_allclose(pmlfit.load("model.json").predict(X), expected.predict(X), rtol=1e-6)


def test_axis_flags(run_fit):
    flags = "--x L --y T^2 --error T=dT --logx --logy --xlabel 'k (s^-1)' --plot fit.svg"
    run_fit("pendulum", flags)
    svg = Path("fit.svg").read_text(encoding="utf-8")
    assert "k (s⁻¹)" in svg and "T²" in svg and "T in s" in svg and "10^{0}" in svg


@pytest.mark.parametrize(
    ("name", "label"), [("excel-sep-line.csv", "t (µs)"), ("title-units-semicolons.txt", "x (kg)")]
)
def test_axes_are_labelled_from_the_header(run_fit, name, label):
    run_fit(INPUTS / name, "--plot fit.svg")
    assert label in Path("fit.svg").read_text(encoding="utf-8")


def test_plot_profile(run_fit):
    assert run_fit("capacitor", DISCHARGE + " --plot-profile profile.svg").status == 0
    svg = Path("profile.svg").read_text(encoding="utf-8")
    assert "Δχ²" in svg and "τ" in svg


def test_a_large_file_is_subsampled_for_its_figure(run_fit):
    np.savetxt("data.txt", np.random.default_rng(0).normal(size=(6000, 2)))
    assert run_fit("data.txt", "--plot fit.svg").status == 0
    assert "5,000" in Path("fit.svg").read_text(encoding="utf-8")


def test_headings_are_escaped_in_every_output(run_fit):
    Path("data.csv").write_text("=$a_<b>^$,y\n1,2\n2,-3\n3,5\n")
    latex = run_fit("data.csv", "--x 1 --y 2 --latex --plot fit.svg --save model.json").out
    assert r"=\$a\_\ensuremath{<}b\ensuremath{>}{\textasciicircum}\$ &" in latex
    # As mathtext, this heading would be a syntax error.
    assert "=$a_&lt;b&gt;^$" in Path("fit.svg").read_text(encoding="utf-8")
    html = pmlfit.load("model.json")._repr_html_()
    assert "<table" in html and "a_&lt;b&gt;^<span>$</span>" in html


def test_no_output_overwrites_the_input(run_fit):
    Path("data.png").write_bytes(CLEAN.read_bytes())
    Path("alias.png").hardlink_to("data.png")
    for flags in ("--save ./data.png", "--plot alias.png", "--plot-profile data.png"):
        assert "is the input" in run_fit("data.png", flags).err
    assert Path("data.png").read_bytes() == CLEAN.read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--x L/T --y T --error T=dT", "in both x and y"),
        ("--error dT=1", "isn't in x or y"),
        ("--error T=dT --sigma dT", "two errors"),
        ("--error T=L-0.3", "line 2, the error on T"),
        ("--error T", "a name, an = and a value"),
        ("--x L --y T^2 --sigma-value 1", "could be the error on T or on T^2"),
        ("--x L --y T^2 --error T^2=1 T=1", "so does a column in it"),
        ("--x L dT --y T --error T=1 L=1", "need one x column"),
        ("--x L --y Q^2", "no column 'Q'"),
        ("--x 1 --y 1", "chosen twice"),
        ("--x 9", "no column '9'"),
        ("--where L>5", "false in every row"),
        ("--where L-5", "true or false"),
        ("--derive g=1/slop", "intercept, slope"),
        ("--x-at high", "needs a number"),
        ("--counts", "need --model"),
        ("--bounds slope=0:1", "need --model"),
        ("--counts --model a*L", "line 2, T (s) is 1.1"),
        ("--model a*l", "doesn't use 'L (m)'"),
        ("--model a*L --degree 2", "whole curve"),
        ("--model a*L --bounds a=3", "LOWER:UPPER"),
        ("--model a*L --bounds a=3:1", "use --fix."),
        ("--model a*L --bounds b=1:3", "'b' is not a parameter"),
        ("--model a*L --fix a=1 a=2", "gives a twice"),
        ("--model a*L+b --fix a=1+-0.1", "Give --sigma"),
        ("--confidence-level 95", "between 0 and 1"),
        ("--ridge 1 --confidence-level 0.9", "has no errors"),
        ("--ridge -1", "from 0 up"),
        ("--ridge cv --lasso 1", "one penalty"),
        ("--degree -1", "degree"),
        ("--logy", "need --plot"),
        ("--plot fit.doc", "--plot fit.doc must end in"),
        ("--plot-profile fit.doc", "--plot-profile fit.doc must end in"),
        ("--plot fit.png --plot-profile fit.png", "the same file"),
        ("--plot missing/fit.png", "directory that exists"),
        ("--jsn", "Did you mean --json?"),
    ],
)
def test_invalid_arguments(run_fit, flags, message):
    columns = "" if flags.startswith("--x ") else "--x L --y T"
    run = run_fit("pendulum", f"{columns} {flags} --save model.json")
    assert (run.status, run.out) == (2, "") and message in run.err
    assert not Path("model.json").exists()


@pytest.mark.parametrize("sign", ["+-", "+/-", "±"])
@pytest.mark.parametrize(
    "flags",
    [
        "--x L*(1{}0.01) --y T",
        "--x L --y T{}0.01",
        "--x L --y T{}dT",
        "--x L --y T --where L>0.5{}0.1",
        "--x L --y T --error T=0.02{}0.01",
        "--x L --y T --error T=dT{}0.001",
        "--x L --y T --sigma dT{}0.001",
        "--x L --y T --sigma-value 0.02{}0.01",
        "--x L --y T --sigma dT --systematic 0.02{}0.01",
        "--x L --y T --ridge 2{}1",
        "--x L --y T --model a*L/(9.8{}0.1)",
        "--x L --y T --model a*L --start a=2{}1",
        "--x L --y T --model a*L --bounds a=0:2{}1",
    ],
)
def test_a_value_with_an_error_is_never_a_subtraction(run_fit, flags, sign):
    run = run_fit("pendulum", flags.format(sign))
    assert (run.status, run.out) == (2, "") and sign in run.err
