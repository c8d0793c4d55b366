"""Fit a line, a polynomial, several columns or a formula, and derive results with their errors.

A FORMULA has + - * / ^, comparisons, functions such as exp and sqrt, pi, row_index, and columns by
name, in `backticks` if the name has spaces or symbols. For example:

  pmlfit fit pendulum.csv --x L --y "T^2" --error T=dT --derive "g=4*pi^2/slope"
  pmlfit fit decay.csv --y N --counts --model "A*exp(-t/tau)+B"
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pmlfit
from pmlfit import Fit, FitError, InputError
from pmlfit._console import print_json, show_progress
from pmlfit._typesetting import format_latex_comment
from pmlfit.cli import arguments
from pmlfit.cli.arguments import parse_assignment, parse_measurement
from pmlfit.cli.usage_summary import summarise_usage
from pmlfit.errors import Option, quote_argument
from pmlfit.results.fit_data import FitData
from pmlfit.results.report import Report
from pmlfit.results.stats import ONE_SIGMA
from pmlfit.tables import RowFilter, Table
from pmlfit.tables.column_selection import (
    AmbiguousColumnsError,
    FitColumns,
    FitRequest,
    check_model_angles,
    select_fit_columns,
)
from pmlfit.tables.error_propagation import (
    VarianceFunction,
    build_fit_data,
    evaluate_excluded_rows,
)
from pmlfit.tables.expressions import ColumnExpression, get_column_indices
from pmlfit.tables.input_schema import InputSchema
from pmlfit.tables.irls import fit_reweighted
from pmlfit.tables.line_report import format_name_list
from pmlfit.validation import scalars

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pmlfit import CrossValidation

FOLD_COUNT = 10  # the usual compromise between the bias and the cost of cross-validation
LINE_MODEL = "intercept+slope*x"
CROSS_VALIDATION_KEYS = ("lams", "error", "error_se", "best_lam", "one_se_lam")
REPEATABLE: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pmlfit fit`."""
    parser.add_argument("file", metavar="FILE")
    data = parser.add_argument_group("the data")
    add = data.add_argument
    add("--x", metavar="FORMULA", help="columns, or formulas of them", **REPEATABLE)
    add("--y", metavar="FORMULA", help="without --x, fitted to all the other columns")
    add("--error", metavar="COL=FORMULA", help="a column's error: 0.5%%+0.02, say", **REPEATABLE)
    sigma = data.add_mutually_exclusive_group()
    sigma.add_argument("--sigma", metavar="COL", help="the error on y")
    sigma.add_argument("--sigma-value", metavar="NUMBER", type=float, help="one error for all y")
    add("--sigma-x", metavar="COL", help="the error on x")
    add("--systematic", metavar="NUMBER", type=float, default=0, help="an offset that all y share")
    add("--counts", action="store_true", help="y is counts: use the Poisson likelihood")
    add("--where", metavar="CONDITION", help="fit only these rows")

    add = parser.add_argument_group("the model, which is otherwise a straight line").add_argument
    add("--model", metavar="FORMULA", help="its names are columns, or else parameters")
    add("--start", metavar="NAME=NUMBER", help="an initial value; seldom needed", **REPEATABLE)
    add(
        "--fix",
        metavar="NAME=VALUE[+-ERROR]",
        help="fix a parameter, or constrain it",
        **REPEATABLE,
    )
    add("--bounds", metavar="NAME=LOWER:UPPER", help="either may be left out", **REPEATABLE)
    add("--degree", metavar="N", type=int, default=1, help="of a polynomial; 0 is the mean")
    add("--no-intercept", action="store_true", help="pass through the origin")
    add("--ridge", metavar="LAM|cv", help="add λ‖w‖²; cv cross-validates λ")
    add("--lasso", metavar="LAM|cv", help="add 2λ‖w‖₁; cv cross-validates λ")
    add("--standardise", action="store_true", help="penalise in standard deviations")
    add("--seed", type=int, default=0, help="for the choice of held-out rows")

    add = parser.add_argument_group("the results, and their figures").add_argument
    add("--derive", metavar="NAME=FORMULA", help="a formula of the parameters", **REPEATABLE)
    add("--x-at", metavar="Y[+-ERROR]", help="the x at which the curve reaches Y", **REPEATABLE)
    add("--confidence-level", metavar="FRACTION", type=float, help="of the intervals, such as 0.95")
    add("--latex", action="store_true", help="print a LaTeX table")
    add("--plot-profile", metavar="OUT", help="save a figure of each parameter's Δχ²")
    for axis in "xy":
        add(f"--{axis}label", metavar="TEXT", help=f"for the {axis} axis")
        add(f"--log{axis}", action="store_true", help=f"a logarithmic {axis} axis")
    arguments.add_output_arguments(parser)
    arguments.add_reading_arguments(parser)


def run_command(args: Namespace) -> None:
    """Fit the table in `args.file`, write the requested files, and print the results."""
    _check_arguments(args)
    arguments.check_outputs(args, [args.file])
    fitter = Fitter(args)
    request = _build_request(args, fitter)
    expressions = [*args.x, args.y, args.sigma, args.sigma_x, *args.error, args.where, args.model]
    table = arguments.open_table(args.file, args, expressions)
    columns = _select_columns(table, request, args.file)
    rows = RowFilter(table, columns.numeric_columns)
    data, variance_function = build_fit_data(rows, columns, counts=args.counts)
    check_model_angles(rows, request, columns)

    fit = fitter.fit_data(data, variance_function, columns.variables)
    schema = InputSchema.from_expressions(rows, columns.x)
    names = schema.names if fit.curve.column_count else None
    fit = replace(fit, columns=names, units=schema.units, clocks=schema.clocks)
    report = build_report(fit, args)
    if args.plot and fitter.cross_validation:
        arguments.save_figure(replace(fitter.cross_validation, fit=fit).plot(), args.plot)
    elif args.plot:
        arguments.save_figure(_plot_fit(fit, report, rows, columns, args), args.plot)
    if args.plot_profile:
        arguments.save_figure(fit.plot_profile(), args.plot_profile)
    if args.save:
        pmlfit.save(fit, args.save)

    text, summary = _summarise_inputs(rows, columns, fitter.cross_validation, args)
    if args.json:
        print_json(report.to_dict() | summary)
    elif args.latex:
        print(f"{format_latex_comment(text)}\n{report.format_latex()}")
    else:
        print(f"{text}\n\n{report.format_text()}")


class Fitter:
    """Calls the library function that the arguments select, with their values as its keywords."""

    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.start = _parse_parameters(args.start, "--start", arguments.parse_number)
        self.fixed = _parse_parameters(args.fix, "--fix", arguments.parse_measurement)
        self.bounds = _parse_parameters(args.bounds, "--bounds", arguments.parse_range)
        self.lam_ridge = _parse_lambda(args.ridge, "--ridge")
        self.lam_lasso = _parse_lambda(args.lasso, "--lasso")
        self.cross_validation: CrossValidation | None = None

    def fit_data(
        self, data: FitData, variance_function: VarianceFunction | None, variables: list[str]
    ) -> Fit:
        """Return the fit to `data`. `variables` are the model's names for the columns of X."""
        args = self.args
        is_penalised = args.ridge is not None or args.lasso is not None

        def solve(data: FitData, previous: Fit | None = None, *, counts: bool = False) -> Fit:
            if args.model is not None:
                return self._fit_model(args.model, data, variables, previous, counts)
            if counts:
                return self._fit_model(LINE_MODEL, data, ["x"], previous, counts)
            if is_penalised:
                return self._fit_penalised(data, previous)
            return self._fit_linear(data)

        if variance_function is None or args.counts:
            return replace(solve(data, counts=args.counts), points=data)
        accepts_counts = args.model is not None and not args.systematic
        try:
            return fit_reweighted(solve, data, variance_function, accepts_counts=accepts_counts)
        except (InputError, FitError):
            # A line that reaches 0 in an empty bin has no weights, but has a Poisson likelihood.
            is_line = args.model is None and args.degree == data.X.shape[1] == 1
            if not is_line or is_penalised or args.no_intercept or args.systematic:
                raise
            return fit_reweighted(solve, data, variance_function, accepts_counts=True)

    def _fit_model(
        self, model: str, data: FitData, variables: list[str], previous: Fit | None, counts: bool
    ) -> Fit:
        try:
            return pmlfit.curve_fit(
                model,
                dict(zip(variables, data.X.T, strict=True)),
                data.y,
                data.sigma,
                start=self.start if previous is None else previous.values,
                fixed=self.fixed,
                bounds=self.bounds,
                counts=counts,
                sigma_x=data.sigma_x,
                systematic=self.args.systematic,
                multistart=previous is None,
            )
        except InputError as error:  # the keyword `fixed` is the flag --fix
            parts = (Option("fix") if part == Option("fixed") else part for part in error.parts)
            raise InputError(*parts) from None

    def _fit_linear(self, data: FitData) -> Fit:
        args = self.args
        if data.X.shape[1] == 0:
            return pmlfit.average(data.y, data.sigma, systematic=args.systematic)
        if data.sigma_x is not None and args.degree != 1:
            raise InputError(
                'With errors on x, write the curve as a formula: --model "a+b*x+c*x^2".'
            )
        return pmlfit.least_squares(
            data.X,
            data.y,
            data.sigma,
            sigma_x=data.sigma_x,
            degree=args.degree,
            intercept=not args.no_intercept,
            systematic=args.systematic,
        )

    def _fit_penalised(self, data: FitData, previous: Fit | None) -> Fit:
        args = self.args
        if data.sigma_x is not None:
            raise InputError("A penalised fit can't use errors on x. Leave out one or the other.")
        options: dict[str, Any] = {
            "sigma": data.sigma,
            "degree": args.degree,
            "intercept": not args.no_intercept,
            "standardise": args.standardise,
        }
        if "cv" in (args.ridge, args.lasso) and previous is None:
            self.cross_validation = pmlfit.cross_validate(
                data.X,
                data.y,
                penalty="ridge" if args.ridge else "lasso",
                folds=min(FOLD_COUNT, len(data.y)),
                seed=args.seed,
                progress=lambda folds: show_progress(folds, "Folds"),
                **options,
            )
            return self.cross_validation.fit
        source = previous or self
        if source.lam_lasso == 0:
            return pmlfit.ridge(data.X, data.y, source.lam_ridge, **options)
        return pmlfit.elastic_net(data.X, data.y, source.lam_lasso, source.lam_ridge, **options)


def _check_arguments(args: Namespace) -> None:
    penalties = [lam for lam in (args.ridge, args.lasso) if lam is not None]
    if args.json and args.latex:
        raise InputError("--json and --latex both print the result. Choose one.")
    if args.sigma_value is not None:
        scalars.check_positive(args.sigma_value, "--sigma-value")
    if args.confidence_level is not None and not 0 < args.confidence_level < 1:
        raise InputError(
            "--confidence-level must be between 0 and 1, such as 0.95, "
            f"not {args.confidence_level:g}."
        )
    if penalties and (args.systematic or args.confidence_level or args.plot_profile):
        raise InputError(
            "A penalised fit has no errors, so leave out --systematic, --confidence-level and "
            "--plot-profile."
        )
    if args.standardise and not penalties:
        raise InputError("--standardise only changes a penalty. Add --ridge or --lasso.")
    if "cv" in penalties and len(penalties) == 2:
        raise InputError("cv tunes one penalty. With both --ridge and --lasso, give numbers.")
    if args.model is None and (args.start or args.fix or args.bounds or args.counts):
        raise InputError(
            "--start, --fix, --bounds and --counts need --model. For a line, add "
            f'--model "{LINE_MODEL}".'
        )
    if args.model is not None and (penalties or args.degree != 1 or args.no_intercept):
        raise InputError("--model is the whole curve: drop --degree, --no-intercept and penalties.")
    has_axis_options = args.xlabel or args.ylabel or args.logx or args.logy
    if has_axis_options and (not args.plot or "cv" in penalties):
        raise InputError("--xlabel, --ylabel, --logx and --logy need --plot, and a fit without cv.")


def _parse_parameters[T](
    assignments: list[str], flag: str, parse_value: Callable[[str, str], T]
) -> dict[str, T]:
    values = {}
    for assignment in assignments:
        name, value = arguments.parse_assignment(assignment, flag)
        name = name.strip("`")
        if name in values:
            raise InputError(f"{flag} gives {name} twice. Give it once.")
        values[name] = parse_value(value, f"{flag} {name}")
    return values


def _parse_lambda(argument: str | None, flag: str) -> float:
    """Return the λ of a penalty, or 0 if it is absent or cross-validated."""
    try:
        return 0.0 if argument in (None, "cv") else scalars.check_float(float(argument), flag, 0)
    except ValueError:
        raise InputError(f"{flag} takes cv or a number from 0 up, not {argument!r}.") from None


def _build_request(args: Namespace, fitter: Fitter) -> FitRequest:
    return FitRequest(
        x=args.x,
        y=args.y,
        sigma=args.sigma,
        sigma_x=args.sigma_x,
        sigma_value=args.sigma_value,
        errors=[arguments.parse_assignment(argument, "--error") for argument in args.error],
        where=args.where,
        model=args.model,
        parameters={*fitter.start, *fitter.fixed, *fitter.bounds},
        fixed={name: value for name, value in fitter.fixed.items() if isinstance(value, float)},
        counts=args.counts,
        is_average=args.degree == 0,
    )


def _select_columns(table: Table, request: FitRequest, path: str) -> FitColumns:
    try:
        return select_fit_columns(table, request)
    except AmbiguousColumnsError as error:
        command = f"\n  pmlfit fit {quote_argument(path)}"
        raise InputError(*error.parts, command, *error.suggestion) from None


def _plot_fit(
    fit: Fit, report: Any, rows: RowFilter, columns: FitColumns, args: Namespace
) -> "Axes":
    xlabel = args.xlabel
    if xlabel is None and len(columns.x) == 1:
        xlabel = columns.x[0].format_label(rows)
    return fit.plot(
        xlabel=xlabel,
        ylabel=columns.y.format_label(rows) if args.ylabel is None else args.ylabel,
        logx=args.logx,
        logy=args.logy,
        report=report,
        left_out=evaluate_excluded_rows(rows, columns),
    )


def _summarise_inputs(
    rows: RowFilter, columns: FitColumns, validation: "CrossValidation | None", args: Namespace
) -> tuple[str, dict[str, Any]]:
    """Return the rows, columns and λ that the fit used, as text and as JSON fields."""
    roles = columns.get_roles(rows)
    descriptions = {
        role: format_name_list(list(map(rows.table.get_name, indices)))
        for role, indices in roles.items()
    }
    descriptions["x"] = _format_expressions(rows.table, columns.x)
    descriptions["y"] = _format_expressions(rows.table, [columns.y])
    descriptions["where"] = columns.where.expression.name if columns.where.expression else ""
    error_lines = []
    if args.error:  # these lines name the columns of sigma and sigma_x themselves
        descriptions["sigma"] = descriptions["sigma_x"] = ""
        error_lines = [f"Error on {item.target.name}: {item.error.name}" for item in columns.errors]
        error_lines += [
            f"Error on {rows.table.get_name(column)}: the ± in its cells"
            for column in columns.find_cell_errors(rows)
        ]
    role_lines = [f"{role}: {text}" for role, text in descriptions.items() if text] + error_lines
    text, summary = summarise_usage(rows, roles, columns.exclusion_reasons, role_lines)

    summary["cross_validation"] = None
    if validation is not None:
        fold_count = min(FOLD_COUNT, validation.fit.n)
        results = {key: getattr(validation, key) for key in CROSS_VALIDATION_KEYS}
        summary["cross_validation"] = {"folds": fold_count, **results}
        text += (
            f"\n{fold_count}-fold cross-validation chose lambda = {validation.best_lam:.4g} "
            f"(within one standard error: up to {validation.one_se_lam:.4g})."
        )
    return text, summary


def _format_expressions(table: Table, expressions: list[ColumnExpression]) -> str:
    """Return the names of `expressions`, and the columns of their formulas: `T^2, from T (s)`."""
    text = format_name_list([expression.name for expression in expressions])
    columns = get_column_indices(expression for expression in expressions if expression.formula)
    if columns:
        text += f", from {format_name_list(list(map(table.get_name, columns)))}"
    return text


def build_report(fit: Fit, args: Namespace) -> Report:
    """Return the report of `fit`, with the derived values and solutions that `args` request."""
    formulas: dict[str, str] = {}
    for argument in args.derive:
        name, formula = parse_assignment(argument, "--derive")
        if name in formulas:
            raise InputError(f"--derive defines {name} twice. Choose another name.")
        formulas[name] = formula
    return fit.build_report(
        ONE_SIGMA if args.confidence_level is None else args.confidence_level,
        derived=formulas,
        x_at=[parse_measurement(argument, "--x-at") for argument in args.x_at],
    )
