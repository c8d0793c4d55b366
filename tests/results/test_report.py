"""The printout, its LaTeX and its JSON."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from uncertainties import ufloat

import pmlfit
from pmlfit import curve_fit, least_squares
from tests.results.data import COOLING, SIGMA, TEMPERATURE, TIME, X, Y, solve_gls


def test_latex():
    names = ["k (s⁻¹)", "x₀", "√ħ", "a (m/s^2)", "[µ_中]%"]
    columns = dict(zip(names, np.random.default_rng(0).normal(size=(5, 20)), strict=True))
    table = least_squares(columns, np.arange(20) * 1e-9, 1e-9).latex()
    assert table.isascii()
    for expected in ("s$^{-1}$", "x$_{0}$", r"\hbar", "m/s$^{2}$", r"\times 10^{-9}"):
        assert expected in table
    if shutil.which("pdflatex"):
        Path("t.tex").write_text(
            rf"\documentclass{{article}}\begin{{document}}{table}" + "\n\\end{document}"
        )
        run = subprocess.run(["pdflatex", "-draftmode", "-halt-on-error", "t"], capture_output=True)
        assert run.returncode == 0


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"status": "exact", "iterations": None}, "Solved exactly, with a duality gap of 1.0e-09"),
        ({"status": "converged", "iterations": 7}, "Converged in 7 steps"),
        ({"status": "finished exactly", "iterations": 7}, "exact solver finished after 7 steps"),
    ],
)
def test_notes_give_the_solver_status(fields, note):
    assert note in repr(replace(pmlfit.lasso(X, Y, 1), gap=1e-9, **fields))


def get_cells(report, label):
    """Return the cells of the first printed row with this label."""
    line = next(line for line in repr(report).splitlines() if line.startswith(f"  {label}   "))
    return [cell.strip() for cell in line.split("   ") if cell.strip()][1:]


def test_asymmetric_errors_appear_only_where_they_are_visible():
    fit = curve_fit(COOLING, TIME, TEMPERATURE, 0.4)
    tau = fit.values["tau"]
    lower, upper = fit.compute_intervals()["tau"]
    assert get_cells(fit, "tau") == [f"{tau:.1f} +{upper - tau:.1f} -{tau - lower:.1f}"]
    assert rf"{{\tau}} & ${tau:.1f}^{{+{upper - tau:.1f}}}_{{-{tau - lower:.1f}}}$" in fit.latex()
    entry = fit.to_dict()["parameters"]["tau"]
    assert entry == {"value": tau, "error": fit.errors[1], "lower": lower, "upper": upper}
    precise = curve_fit(COOLING, TIME, TEMPERATURE, 0.004)
    assert "±" in get_cells(precise, "tau")[0] and "+a -b" not in repr(precise)


def test_the_interval_is_beside_the_error_with_few_degrees_of_freedom_or_on_request():
    x, y = [0, 1, 2, 3], [1, 3, 4, 8]  # the slope is 2.2 ± 0.4243, and t is 1.321 or 4.303
    fit = least_squares(x, y)
    assert get_cells(fit, "slope on x") == ["2.20 ± 0.42", "[1.64, 2.76]"]
    assert get_cells(fit.build_report(0.95), "slope on x") == ["2.20 ± 0.42", "[0.4, 4.0]"]
    assert r"95\% interval" in fit.build_report(0.95).format_latex()
    assert "interval" not in repr(least_squares(x, y, 1)) + repr(least_squares(x * 5, y * 5))


def test_an_open_side_is_named():
    report = least_squares([0, 1], [0, 1], 1).build_report(derived={"inverse": "1/slope"})
    assert get_cells(report, "inverse") == ["1.00 +inf -0.59"]  # 1/(1 + √2) = 0.41
    assert "inverse is open: the data set no upper limit" in repr(report)
    assert r"^{+\infty}_{-0.59}" in report.format_latex()


def test_fixed_constrained_and_bounded_parameters():
    fit = curve_fit(
        COOLING,
        TIME,
        TEMPERATURE,
        0.4,
        fixed={"B": 25, "A": ufloat(55, 1)},
        bounds={"tau": (0, 15)},
    )
    report = fit.build_report(derived={"kelvin": "B + 273"})
    assert get_cells(report, "B") == ["25", "(fixed)"]
    assert get_cells(report, "kelvin") == ["298", "(fixed)"]
    assert get_cells(report, "A")[1] == "(constrained)"
    value, remark = get_cells(report, "tau")
    assert remark == "(at its upper bound)" and float(value.split()[1]) == 0
    assert "± 0\n" not in repr(report) and r"\pm 0$" not in report.format_latex()


def test_solutions_are_labelled():
    fit = least_squares(X, pd.Series(Y, name="U"), SIGMA)
    report = fit.build_report(x_at=[ufloat(5, 0.1), -2e-5])
    assert len(get_cells(report, "x at U = 5.00 ± 0.10")) == 1
    assert get_cells(report, "x at U = -2e-05")[1] == "(extrapolated)"
    assert [entry["y"] for entry in report.to_dict()["x_at"]] == [5, -2e-5]


@pytest.mark.parametrize("sigma", [None, 0.1])
def test_data_without_noise_have_no_spurious_asymmetry(sigma):
    for fit in (least_squares(X, 2 * X, sigma), curve_fit("a*exp(b*x) + c", X, 2**X, sigma)):
        assert "+a -b" not in repr(fit.build_report(x_at=[7]))


def test_correlations_are_printed_once():
    fit = least_squares(X, Y, SIGMA, degree=2)
    _, covariance, _ = solve_gls(np.vander(X, 3, increasing=True), np.diag(SIGMA**2))
    errors = np.sqrt(covariance.diagonal())
    assert repr(fit).split("\n  c2")[-1].split()[:2] == [
        f"{r:+.3f}" for r in covariance[2, :2] / errors[2] / errors[:2]
    ]
    assert "1.000" not in repr(fit)


def test_names_stay_text_in_html():
    assert "&lt;b&gt;<span>$</span>" in least_squares({"<b>$": X}, Y)._repr_html_()
