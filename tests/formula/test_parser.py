import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmlfit
from pmlfit.formula.parser import (
    Formula,
    format_expression,
    parse_uncertain_number,
    upgrade_formula,
)


def evaluate_formula(text, **values):
    columns = {name: np.array([float(value)]) for name, value in values.items()}
    return Formula(text).evaluate(columns, 1)[0, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -9),
        ("2^x^2", 512),
        ("2**-x", 0.125),
        ("12/x/2", 2),
        ("x² + x⁻¹ − 2·x", 9 + 1 / 3 - 6),
        ("1e-3*x + .5", 0.503),
        ("cos(pi) + ln(e^x)", 2),
        ("e^2 + lambda", 25 + 7),
        ("`a b (m)` * µ", 8),
        ("1 < x < 2", 0),
        ("x > 2 and not x = 4 | x < 0", 1),
        ("(x > 1) - (x > 5) + where(x == 3, 10, 20)", 11),
        ("max(x, 4) + abs(-x) + sin(radians(30))", 7.5),
        ("factorial(x) + gamma(x + 2)", 6 + 24),
        ("gamma*gammaln(x)", 4 * np.log(2)),
        ("1 + -2 + x+-1 + 1+-x", -1),
    ],
)
def test_values(text, expected):
    names = {"x": 3, "e": 5, "lambda": 7, "a b (m)": 4, "µ": 2, "gamma": 4}
    assert evaluate_formula(text, **names) == pytest.approx(expected)


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "2.0", "0.5"]),
    lambda part: (
        st.builds("({} {} {})".format, part, st.sampled_from(["+", "-", "*", "/"]), part)
        | st.builds("{} - {} / a".format, part, part)
        | st.builds("(-{})".format, part)
        | st.builds("({})**2".format, part)
        | st.builds("tanh({})".format, part)
    ),
    max_leaves=10,
)


@given(EXPRESSIONS)
def test_parsing_and_formatting_agree_with_python(text):
    a = np.float64(1.37)
    b = np.float64(-0.61)
    try:
        with np.errstate(all="raise"):
            expected = eval(text, {"a": a, "b": b, "tanh": np.tanh})
    except ArithmeticError:
        return
    assert evaluate_formula(text, a=a, b=b) == pytest.approx(expected)
    assert evaluate_formula(format_expression(Formula(text).expression), a=a, b=b) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getcwd()",
        "x.real",
        "[x for x in x]",
        "x if x else x",
        "lambda: 0",
        "2x",
        "(x)(2)",
        "exp(x, x)",
        "exp(*x)",
        "max(x)",
        "x, x",
        "5%",
        "'a'",
        "",
        "(" * 500 + "x" + ")" * 500,
        "-" * 1500 + "x",
        "x+" * 5000 + "x",
    ],
    ids=lambda text: text[:20],
)
def test_invalid_formula_is_rejected(text):
    with pytest.raises(pmlfit.InputError, match="formula"):
        Formula(text)


def test_power_tower_overflows_to_infinity():
    assert evaluate_formula("9^9^9^9 + x", x=1) == np.inf


@pytest.mark.parametrize("formula", ["open('ran', 'w')", "a*x + unknown"])
def test_saved_formula_is_never_executed(formula):
    pmlfit.save(pmlfit.curve_fit("a*x", [1, 2], [2, 4.1]), "m.json")
    stored = json.loads(Path("m.json").read_text())
    stored["curve"]["formula"] = formula
    Path("m.json").write_text(json.dumps(stored))
    with pytest.raises(pmlfit.InputError, match="damaged"):
        pmlfit.load("m.json")
    assert not Path("ran").exists()


@pytest.mark.parametrize("literal", ["10000+-500", "1e4 +/- 5e2", "10000±500", "10000 +− 5%"])
def test_uncertain_literal_is_one_operand(literal):
    formula = Formula(f"tau/{literal}", uncertainties=True)
    assert formula.names == ("tau",)
    assert list(formula.uncertain_literals.values()) == [(10_000, 500)]
    result = formula.evaluate({"tau": np.array([2.0])}, 1, list(formula.uncertain_literals))
    assert result[:, 0] == pytest.approx([2e-4, -2e-8])
    with pytest.raises(pmlfit.InputError, match="value with an error"):
        Formula(f"tau/({literal})")


@pytest.mark.parametrize("text", ["x±1", "1+/-x", "10^4+-500", "10^-4+-1", "5+-10^-2", "1+-2±3"])
def test_ambiguous_uncertain_literal_is_rejected(text):
    with pytest.raises(pmlfit.InputError, match=r"between two numbers|ambiguous"):
        Formula(text, uncertainties=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*pi", (2 * np.pi, 0)),
        ("-0.5+-0.006", (-0.5, 0.006)),
        ("-1/2 ± 1%", (-0.5, 0.005)),
        ("10^4+/-sqrt(4)", (1e4, 2)),
        ("1/(10+-1)", (0.1, 0.01)),
        ("(1+-3) - (1+-4)", (0, 5)),
    ],
)
def test_parse_uncertain_number(text, expected):
    assert parse_uncertain_number(text) == pytest.approx(expected)


@pytest.mark.parametrize("text", ["x", "1+-x", "1+--1", "1/0", "1+-"])
def test_invalid_uncertain_number_is_rejected(text):
    with pytest.raises(pmlfit.InputError):
        parse_uncertain_number(text)


@pytest.mark.parametrize(
    ("text", "column_names", "expected"),
    [
        ("k*e^n", ["e (mm)"], ("k", "e", "n")),
        ("k*e^n", ["x"], ("k", "n")),
        ("A*e^(-t/tau)", ["t (s)", "e"], ("A", "t", "tau")),
        ("`e`^t", ["t", "e"], ("e", "t")),
    ],
)
def test_column_named_e(text, column_names, expected):
    assert Formula(text, column_names=column_names).names == expected


def test_upgraded_formula_keeps_its_saved_meaning():
    assert upgrade_formula("a*e^(-x) + -2", ["x", "e"]) == "a*e^(-x) + -2"
    formula = Formula(upgrade_formula("e^n + e^2+-3", ["e"]), column_names=["e"])
    result = formula.evaluate({"e": np.array([5.0]), "n": np.array([2.0])}, 1)
    assert result.item() == pytest.approx(np.exp(2) + 25 - 3)
