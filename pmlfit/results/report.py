"""A fit's results as text, HTML, LaTeX, a figure's legend, or a dict."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from pmlfit import _typesetting
from pmlfit._formatting import (
    format_asymmetric,
    format_interval,
    format_near_one,
    format_plus_minus,
    format_table,
)
from pmlfit._typing import Array, FitMethod, FitStatus
from pmlfit.plotting.style import escape_mathtext, typeset_label
from pmlfit.results.intervals import Estimate
from pmlfit.results.profile import Interval
from pmlfit.results.stats import ONE_SIGMA, POOR, compute_critical_value
from pmlfit.validation.dataframes import ColumnNames

if TYPE_CHECKING:
    from pmlfit.plotting.fit import Mark

type ReportRow = Sequence[str]

VISIBLE_FRACTION = 0.05  # of an error; a smaller difference barely changes its two printed digits
MIN_RESOLVED_ERROR = 1e-10  # relative to the value; below it, an interval's asymmetry is rounding
MAX_CORRELATED_PARAMETERS = 10  # above this, only the strongest correlation is printed
MAX_HEADING_LENGTH = 12  # the columns of longer names are numbered, to keep the matrix narrow
MAX_PRINTED_SOLUTIONS = 20  # for one y; `Report.to_dict` has them all
MAX_LEGEND_PARAMETERS = 12
LEGEND_WIDTH = 32  # characters
MAX_LEGEND_MODEL_LINES = 4


@dataclass(frozen=True)
class FitSummary:
    """The attributes of `Fit` that `Report.to_dict` returns under the same names."""

    method: FitMethod
    names: ColumnNames
    coef: Array
    intercept: float
    coef_err: Array | None
    intercept_err: float | None
    cov: Array | None
    correlation: Array | None
    undetermined: ColumnNames
    chi2: float
    ndf: int | None
    p_value: float | None
    r2: float
    n: int
    sigma_given: bool
    dof: float | None
    lam_ridge: float
    lam_lasso: float
    standardised: bool
    status: FitStatus
    iterations: int | None
    gap: float | None

    @property
    def is_penalised(self) -> bool:
        """Whether a penalty leaves the fit without errors."""
        return self.coef_err is None

    @property
    def is_poisson(self) -> bool:
        """Whether `chi2` is the Poisson deviance."""
        return self.method == "Poisson likelihood"


@dataclass(frozen=True, repr=False)
class Report:
    """A fit's results, with their intervals. `Fit.build_report` constructs it.

    Attributes
    ----------
    summary : FitSummary
    model : str or None
        The formula of a non-linear fit.
    estimates : list of Estimate
        The parameters, the derived values, then the solutions, with their intervals.
    standard_intervals : list of tuple
        Their intervals at 68.27%, which decide between ``± error`` and ``+a -b``.
    confidence_level : float
    remarks : list of str
        The notes that don't follow from the other attributes.
    """

    summary: FitSummary
    model: str | None
    estimates: list[Estimate]
    standard_intervals: list[Interval]
    confidence_level: float
    remarks: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the results by name, as ``pmlfit fit --json`` prints them."""
        results: dict[str, Any] = vars(self.summary) | {"parameters": {}, "derived": {}, "x_at": []}
        for estimate in self.estimates:
            lower, upper = estimate.interval
            entry: dict[str, Any] = {"value": estimate.value}
            spread = {"error": estimate.error, "lower": lower, "upper": upper}
            entry |= dict.fromkeys(spread) if self.summary.is_penalised else spread
            if estimate.kind == "solution":
                is_missing = math.isnan(estimate.value)
                results["x_at"].append(
                    {"y": estimate.y[0]} | (dict.fromkeys(entry) if is_missing else entry)
                )
            else:
                section = "parameters" if estimate.kind == "parameter" else "derived"
                results[section][estimate.name] = entry
        return results | {
            "confidence_level": self.confidence_level,
            "model": self.model,
            "deviance": self.summary.chi2 if self.summary.is_poisson else None,
            "notes": self.list_notes(),
        }

    def format_text(self) -> str:
        """Return the report as plain text."""
        table = format_table(_pad_rows([*self._list_value_rows(), (), *self._list_quality_rows()]))
        correlations = format_table(_pad_rows(self._list_correlation_rows()))
        parts = [self._format_title(), table.rstrip(), correlations, "\n".join(self.list_notes())]
        return "\n\n".join(part for part in parts if part)

    def format_html(self) -> str:
        """Return the report as HTML."""
        tables = [
            self._list_value_rows() + self._list_quality_rows(),
            self._list_correlation_rows(),
        ]
        parts = [f"<p><b>{_typesetting.escape_html(self._format_title())}</b></p>"]
        parts += [_typesetting.format_html_table(_pad_rows(rows)) for rows in tables]
        parts += [f"<p>{_typesetting.escape_html(note)}</p>" for note in self.list_notes()]
        return "".join(parts)

    def format_latex(self) -> str:
        """Return the values and the fit's quality as a LaTeX table that needs no package."""
        value_rows = self._list_value_rows(is_typeset=True)
        rows = _pad_rows(value_rows + self._list_quality_rows(is_typeset=True))
        lines = [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\hline"]
        for row_count, (label, *cells) in enumerate(rows, 1):
            typeset = [
                _typesetting.format_latex(label),
                *map(_typesetting.format_latex_cell, cells),
            ]
            lines.append(" & ".join(typeset) + r" \\")
            if row_count in (len(value_rows), len(rows)):
                lines.append(r"\hline")
        lines.append(r"\end{tabular}")
        return "\n".join(lines + list(map(_typesetting.format_latex_comment, self.list_notes())))

    def format_legend(self, equation: str) -> str:
        """Return the model's `equation`, the values and the fit's quality, for Matplotlib."""
        lines = _wrap_equation(equation)
        has_room = len(self.summary.coef) <= MAX_LEGEND_PARAMETERS
        for index, estimate in enumerate(self.estimates):
            if estimate.kind == "derived" or (estimate.kind == "parameter" and has_room):
                name = typeset_label(_typesetting.format_greek(estimate.name)[:LEGEND_WIDTH])
                lines.append(f"{name} = {self._format_mathtext_value(index)}")
        for label, value in self._list_quality_rows(is_typeset=True):
            if label.endswith("/ ndf") or label.startswith("R²"):
                lines.append(f"{label} = {_typesetting.format_mathtext_number(value)}")
        return "\n".join(lines)

    def list_marks(self) -> list["Mark"]:
        """Return a labelled mark for each solution. Extrapolated ones count only if all are."""
        from pmlfit.plotting.fit import Mark

        marks = []
        for indices in self._group_indices():
            inside = [i for i in indices if self.estimates[i].state != "extrapolated"]
            for index in inside or indices:
                estimate = self.estimates[index]
                if estimate.kind != "solution" or math.isnan(estimate.value):
                    continue
                lower, upper = self.standard_intervals[index]
                label = typeset_label(_typesetting.format_power_of_ten(estimate.label))
                label += f":\n{self._format_mathtext_value(index).splitlines()[0]}"
                x_errors = (estimate.value - lower, upper - estimate.value)
                marks.append(Mark(estimate.value, estimate.y[0], x_errors, estimate.y[1], label))
        return marks

    def list_notes(self) -> list[str]:
        """Return the sentences that follow the tables."""
        summary = self.summary
        notes = [_describe_errors(summary), *self._describe_intervals()]
        if summary.standardised:
            notes.append(
                "The penalty acted on standardised columns; results are in original units."
            )
        if summary.gap is not None:
            notes.append(f"{_describe_solver(summary)}, with a duality gap of {summary.gap:.1e}.")
        if summary.p_value is not None and summary.p_value < POOR:
            suspects = "the model" if summary.is_poisson else "the model or the sigma"
            notes.append(f"Poor fit: {suspects} is wrong, so don't trust these errors.")
        if summary.undetermined:
            notes.append(self._describe_undetermined())
        for indices in self._group_indices():
            if len(indices) > 1:
                y = self.estimates[indices[0]].y[0]
                notes.append(
                    f"The curve reaches {y:.12g} at several points: {len(indices)} of them."
                )
        return notes + self.remarks

    def __repr__(self) -> str:
        return self.format_text()

    def _repr_html_(self) -> str:
        return self.format_html()

    @property
    def _student_factor(self) -> float:
        """The half-width of a 68.27% interval over the error, which exceeds 1 without σ."""
        if self.summary.sigma_given or not self.summary.ndf:
            return 1.0
        return compute_critical_value(ONE_SIGMA, self.summary.ndf)

    @property
    def _shows_intervals(self) -> bool:
        return self.confidence_level != ONE_SIGMA or self._student_factor > 1 + VISIBLE_FRACTION

    def _is_asymmetric(self, index: int) -> bool:
        """Return whether the 68.27% interval differs visibly from what ± error stands for."""
        estimate = self.estimates[index]
        lower, upper = self.standard_intervals[index]
        if math.isnan(lower) or math.isnan(upper):
            return False
        if not estimate.error > MIN_RESOLVED_ERROR * abs(estimate.value):
            return False
        shorter, longer = sorted([estimate.value - lower, upper - estimate.value])
        return (
            shorter < (1 - VISIBLE_FRACTION) * estimate.error
            or longer > (1 + VISIBLE_FRACTION) * estimate.error * self._student_factor
            or longer - shorter > VISIBLE_FRACTION * (longer + shorter)
        )

    def _format_title(self) -> str:
        method = self.summary.method
        title = f"{method[0].upper()}{method[1:]} fit to {self.summary.n:,} points"
        return f"{title}\n  model: {self.model}" if self.model else title

    def _format_level(self) -> str:
        if self.confidence_level == ONE_SIGMA:
            return "68.3%"
        return f"{100 * self.confidence_level:.12g}%"

    def _format_cells(self, index: int) -> tuple[str, str, str]:
        """Return an estimate's value with its error, its interval if shown, and a remark."""
        estimate = self.estimates[index]
        if estimate.state == "undetermined":
            return "not determined", "", ""
        if math.isnan(estimate.value):
            return "no solution", "", ""
        remark = f"({estimate.state})" if estimate.state else ""
        if estimate.state == "fixed":
            return f"{estimate.value:z.12g}", "", remark
        if math.isnan(estimate.error):
            return f"{estimate.value:z.6g}", "", remark

        lower, upper = self.standard_intervals[index]
        if estimate.state == "at bound" and lower < upper:
            side = "lower" if estimate.value - lower < upper - estimate.value else "upper"
            remark = f"(at its {side} bound)"
        if self._is_asymmetric(index):
            value = format_asymmetric(estimate.value, lower, upper)
        else:
            value = format_plus_minus(estimate.value, estimate.error)
        if self._shows_intervals and estimate.interval[0] < estimate.interval[1]:
            return value, format_interval(estimate.value, *estimate.interval), remark
        return value, "", remark

    def _format_mathtext_value(self, index: int) -> str:
        value, interval, remark = self._format_cells(index)
        text = f"{_typesetting.format_mathtext_number(value)} {remark}".rstrip()
        if interval:
            text += f"\n    {self._format_level()}: {_typesetting.format_mathtext_number(interval)}"
        return text

    def _group_indices(self) -> list[list[int]]:
        """Return the indices of the estimates, with the solutions for one y in one group."""
        groups = groupby(range(len(self.estimates)), lambda index: self.estimates[index].label)
        return [list(group) for _, group in groups]

    def _list_printed_indices(self) -> list[int]:
        return [index for group in self._group_indices() for index in group[:MAX_PRINTED_SOLUTIONS]]

    def _list_value_rows(self, is_typeset: bool = False) -> list[ReportRow]:
        rows: list[ReportRow] = []
        for index in self._list_printed_indices():
            estimate = self.estimates[index]
            label = estimate.label
            if is_typeset and estimate.kind == "solution":
                label = _typesetting.format_power_of_ten(label)
            elif is_typeset and label == estimate.name:
                label = _typesetting.format_greek(label)
            rows.append((label, *self._format_cells(index)))
        if any(interval for _, _, interval, _ in rows):
            rows.insert(0, ("", "", f"{self._format_level()} interval"))
        return rows

    def _list_quality_rows(self, is_typeset: bool = False) -> list[ReportRow]:
        summary = self.summary
        chi2_label, lambda_label = ("χ²", "λ") if is_typeset else ("chi2", "lambda")
        penalties = {"ridge": summary.lam_ridge, "LASSO": summary.lam_lasso}
        rows: list[ReportRow] = [
            (f"{lambda_label} ({name})", f"{lam:.6g}") for name, lam in penalties.items() if lam
        ]
        if summary.is_penalised:
            if summary.dof is not None:
                rows.append(("effective parameters", f"{summary.dof:.4g}"))
            label = chi2_label if summary.sigma_given else "sum of squares"
            rows.append((label, f"{summary.chi2:.6g}"))
        elif summary.sigma_given:
            label = "deviance" if summary.is_poisson else chi2_label
            decimals = 3 if summary.chi2 < 100 else 1
            rows.append((f"{label} / ndf", f"{summary.chi2:.{decimals}f} / {summary.ndf}"))
        elif summary.ndf:
            rows.append(("scatter", f"{math.sqrt(summary.chi2 / summary.ndf):.4g}"))
            rows.append(("ndf", str(summary.ndf)))
        if summary.p_value is not None:
            rows.append(("p-value", f"{summary.p_value:.3g}"))
        if not math.isnan(summary.r2):
            parameter_count = sum(estimate.kind == "parameter" for estimate in self.estimates)
            is_about_mean = self.model or parameter_count > len(summary.coef)
            rows.append(("R²" if is_about_mean else "R² (about 0)", format_near_one(summary.r2)))
        return rows

    def _list_correlation_rows(self) -> list[ReportRow]:
        """Return the strict lower triangle of the correlation matrix, with its headings."""
        matrix = self.summary.correlation
        if matrix is None:
            return []
        is_at_bound = [estimate.state == "at bound" for estimate in self.estimates[: len(matrix)]]
        known = np.flatnonzero(np.isfinite(matrix.diagonal()) & ~np.array(is_at_bound))
        if len(known) < 2:
            return []
        matrix = matrix[np.ix_(known, known)]
        names = [self.estimates[j].name for j in known]
        if len(names) == 2:
            return [(f"correlation of {names[0]} and {names[1]}", f"{matrix[0, 1]:+z.3f}")]
        if len(names) > MAX_CORRELATED_PARAMETERS:
            i, j = np.unravel_index(np.abs(np.triu(matrix, 1)).argmax(), matrix.shape)
            return [("strongest correlation", f"{names[i]} and {names[j]}", f"{matrix[i, j]:+.3f}")]

        headings = names
        first_row = 1
        if max(map(len, names)) > MAX_HEADING_LENGTH:
            headings = [f"({j + 1})" for j in range(len(names))]
            names = [f"{heading} {name}" for heading, name in zip(headings, names, strict=True)]
            first_row = 0  # it has no correlation, but defines the first heading
        rows: list[ReportRow] = [("correlation", *headings[:-1])]
        for row in range(first_row, len(names)):
            rows.append((names[row], *(f"{value:+z.3f}" for value in matrix[row, :row])))
        return rows

    def _describe_intervals(self) -> list[str]:
        summary = self.summary
        printed = self._list_printed_indices()
        notes = []
        if self._student_factor > 1 and any(self._format_cells(index)[1] for index in printed):
            notes.append(f"Intervals use Student's t with ndf = {summary.ndf}.")
        if any(map(self._is_asymmetric, printed)):
            statistic = "the deviance" if summary.is_poisson else "chi2"
            rise = "by 1" if summary.sigma_given else "by the F test's threshold"
            notes.append(f"+a -b is the 68.3% interval, which ends where {statistic} rises {rise}.")
        for index in printed:
            estimate = self.estimates[index]
            ends = zip(("lower", "upper"), estimate.interval, strict=True)
            sides = " or ".join(side for side, end in ends if math.isinf(end))
            if sides and estimate.state != "undetermined":
                notes.append(
                    f"The {self._format_level()} interval of {estimate.label} is open: the data "
                    f"set no {sides} limit."
                )
        return list(dict.fromkeys(notes))

    def _describe_undetermined(self) -> str:
        prefix = "The data don't determine every parameter"
        if not self.model:
            return (
                f"{prefix}: columns are constant, redundant, or outnumber the rows. Remove columns "
                "or add rows."
            )
        values = dict(zip(self.summary.names, self.summary.coef, strict=True))
        example = ", ".join(f"{name} = {values[name]:.10g}" for name in self.summary.undetermined)
        return (
            f"{prefix}: some have no effect here, or only act together. Fix one of them, or "
            f"simplify the model. One choice that fits is {example}."
        )


def _describe_errors(summary: FitSummary) -> str:
    if summary.is_penalised:
        return "A penalty biases the coefficients, so they have no errors."
    if summary.is_poisson:
        return "Errors come from the Poisson likelihood."
    if summary.sigma_given:
        return "Errors come from the given sigma, and are not rescaled by chi2."
    if summary.ndf:
        return "Errors come from the scatter about the fit: no sigma was given, so no p-value."
    return "No errors: the fit passes through every point. Add points, or give sigma."


def _describe_solver(summary: FitSummary) -> str:
    if summary.status == "converged":
        return f"Converged in {summary.iterations} steps"
    if summary.status == "finished exactly":
        return f"The exact solver finished after {summary.iterations} steps of descent"
    return "Solved exactly"


def _pad_rows(rows: Sequence[ReportRow]) -> list[ReportRow]:
    """Pad `rows` to one length, and drop the columns that are empty."""
    columns = [column for column in zip_longest(*rows, fillvalue="") if any(column)]
    return list(zip(*columns, strict=True))


def _wrap_equation(equation: str) -> list[str]:
    text = _typesetting.format_superscripts(_typesetting.format_greek(equation))
    text = _typesetting.format_power_of_ten(text).replace("**", "^").replace("*", "·")
    # A line breaks best at an addition or a subtraction.
    text = re.sub(r"(?<=[\w)]) ?([-+]) ?", r" \1 ", text).replace("-", "−")
    lines = textwrap.wrap(text, LEGEND_WIDTH, max_lines=MAX_LEGEND_MODEL_LINES, placeholder=" …")
    return list(map(escape_mathtext, lines))
