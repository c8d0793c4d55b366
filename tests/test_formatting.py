"""Rounding and typesetting of numbers and names."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from uncertainties import ufloat

from pmlfit._formatting import format_asymmetric, format_interval, format_plus_minus
from pmlfit._typesetting import format_greek, format_latex_cell


@given(st.floats(0.01, 1e6), st.floats(1e-6, 0.4), st.sampled_from([1, 1e-30, 1e30]))
def test_rounding_matches_the_uncertainties_package(value, relative_error, scale):
    number = ufloat(math.pi * value * scale, math.e * value * scale * relative_error)
    actual = format_plus_minus(number.nominal_value, number.std_dev)
    assert re.sub(" ± ", "+/-", actual) == f"{number:.2u}"


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (format_plus_minus(0.0002182, 0.000011), "(2.18 ± 0.11)e-04"),
        (format_plus_minus(-0.001, 0.996), "0.0 ± 1.0"),
        (format_plus_minus(1, 2345), "(0.0 ± 2.3)e+03"),
        (format_plus_minus(2, 1e-16), "2 ± 1.0e-16"),
        (format_asymmetric(14.749, 13.028, 16.983), "14.7 +2.2 -1.7"),
        (format_asymmetric(3e-7, 2e-7, math.inf), "(3.0 +inf -1.0)e-07"),
        (format_asymmetric(5, -math.inf, math.inf), "5.0 +inf -inf"),
        (format_interval(2e5, 1.5e5, 3e5), "[1.50, 3.00]e+05"),
        (format_interval(1, -math.inf, math.inf), "[-inf, inf]"),
        (format_latex_cell("(3.0 +inf -1.0)e-07"), r"$(3.0^{+\infty}_{-1.0}) \times 10^{-7}$"),
        (format_latex_cell("no solution"), "no solution"),
        (format_greek("tau1*gamma(x)/theta_0 + gamma + beta_max"), "τ₁*gamma(x)/θ₀ + γ + β_max"),
        (format_greek("taurus + meta"), "taurus + meta"),
    ],
)
def test_formats(actual, expected):
    assert actual == expected


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.2345, 0.0996, "1.23 ± 0.10"),
        (-0.001, 12.0, "0 ± 12"),
        (123456.0, 789.0, "(1.2346 ± 0.0079)e+05"),
        (6.62607e-34, 1.2e-37, "(6.6261 ± 0.0012)e-34"),
        (2.0, 3e-17, "2 ± 3.0e-17"),
    ],
)
def test_rounding(value, error, text):
    assert format_plus_minus(value, error) == text
