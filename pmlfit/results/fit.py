"""`Fit`, the result of every kind of fit.

Formulas, reports and figures are imported on first use, so that a plain fit starts quickly.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._formatting import format_plus_minus
from pmlfit._typing import Array, FitMethod, FitStatus, TimeOrigin
from pmlfit.errors import FitError, InputError
from pmlfit.linalg.chunking import iter_row_slices
from pmlfit.results import intervals, stats
from pmlfit.results.fit_data import FitData
from pmlfit.results.intervals import UNKNOWN_INTERVAL, ConfidenceRegion, Estimate, EstimateState
from pmlfit.results.profile import Interval, LikelihoodProfile, QuadraticProfile
from pmlfit.results.stats import ONE_SIGMA
from pmlfit.validation import arrays, dataframes, scalars
from pmlfit.validation.dataframes import ColumnNames

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from uncertainties import UFloat

    from pmlfit.results.derived import DerivedFormulas
    from pmlfit.results.report import Report

PENALISED_MESSAGE = "A penalised fit is biased, so it has no errors. Use least_squares for those."
MAX_LISTED_SOLUTIONS = 10  # in an error message
MAX_WORST_ROWS = 3
MIN_WORST_PULL = 2  # a smaller pull is listed only if it is the largest


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It is immutable, and computes errors and intervals on first use.

    An attribute that doesn't apply to the kind of fit is None. An undetermined error is NaN.

    Attributes
    ----------
    method : str
        The kind of fit, such as "least squares" or "LASSO".
    coef : ndarray
        The weights w, or all the parameters of a non-linear model.
    intercept : float
        0 if there is none.
    n : int
        The number of points.
    chi2 : float
        Σ ((y − curve) / σ)², with σ = 1 if none was given. For counts, the deviance.
    r2 : float
        R², measured about 0 in a linear fit without an intercept.
    sigma_given : bool
        Whether the errors are absolute. If not, they come from the scatter.
    dof : float or None
        The number of parameters, or for a penalised fit the effective number.
    lam_ridge, lam_lasso : float
        The penalties.
    status : {"exact", "converged", "finished exactly"}
    iterations : int or None
    gap : float or None
        The relative duality gap, which bounds the objective's distance from its minimum.
    remarks : tuple of str
        The solver's notes.
    at_bounds, constrained : tuple of str
        The parameters that ended at a bound, and those with a Gaussian constraint.
    """

    method: FitMethod
    curve: Any  # a Predictor; the code that made the fit knows which class
    columns: ColumnNames | None  # the labels of X
    coef: Array
    intercept: float
    n: int
    chi2: float
    r2: float
    sigma_given: bool
    dof: float | None
    lam_ridge: float = 0.0
    lam_lasso: float = 0.0
    standardised: bool = False
    status: FitStatus = "exact"
    iterations: int | None = None
    gap: float | None = None
    counts_p_value: float | None = None
    remarks: tuple[str, ...] = ()
    at_bounds: tuple[str, ...] = ()
    constrained: tuple[str, ...] = ()
    clocks: Mapping[str, TimeOrigin] = field(default_factory=dict)  # of date and time columns
    units: Mapping[str, str] = field(default_factory=dict)  # of the input columns
    points: FitData | None = None
    profile: LikelihoodProfile | None = None  # where χ² is not quadratic in the parameters
    # One variable 0 ± 1 for each column of the covariance factor, if a constraint shares them.
    error_sources: tuple["UFloat", ...] = ()
    # A loaded model has these in place of `points` and `profile`.
    saved_range: tuple[float, float] | None = None
    saved_intervals: Mapping[str, Interval] | None = None

    def __post_init__(self) -> None:
        self.coef.setflags(write=False)

    # Names and statistics

    @property
    def inputs(self) -> ColumnNames:
        """The names of the columns that `predict` needs, in order."""
        return self.columns or dataframes.make_default_names(self.curve.column_count)

    @property
    def names(self) -> ColumnNames:
        """The name of each of `coef`."""
        return tuple(self.curve.get_names(self.inputs))

    @property
    def values(self) -> dict[str, float]:
        """Each parameter's value by its key, in the order of `cov`."""
        values = self.coef.tolist()
        if self.curve.has_intercept:
            values.insert(0, self.intercept)
        return dict(zip(self.curve.get_keys(self.inputs), values, strict=True))

    @property
    def penalised(self) -> bool:
        """Whether a penalty was above 0, which leaves the fit without errors."""
        return self.curve.covariance_factor is None

    @property
    def counts(self) -> bool:
        """Whether y was fitted as Poisson counts, which makes `chi2` the deviance."""
        return self.method == "Poisson likelihood"

    @property
    def ndf(self) -> int | None:
        """The number of points minus the number of parameters that they determine."""
        if self.penalised or self.dof is None:
            return None
        return self.n - round(self.dof)

    @property
    def p_value(self) -> float | None:
        """The probability of a χ² at least this large, if the model and σ are right."""
        if not (self.sigma_given and self.ndf):
            return None
        if self.counts:
            return self.counts_p_value
        return stats.compute_chi2_p_value(self.chi2, self.ndf)

    @property
    def undetermined(self) -> ColumnNames:
        """The parameters that could change without changing the fit."""
        names = ("intercept", *self.names) if self.curve.has_intercept else self.names
        return tuple(names[j] for j in np.flatnonzero(self.curve.find_undetermined()))

    @property
    def x_range(self) -> tuple[float, float] | None:
        """The minimum and maximum x of the data, for a curve of one column."""
        if self.points is None or self.curve.column_count != 1:
            return self.saved_range
        return float(self.points.X.min()), float(self.points.X.max())

    # Errors

    @cached_property
    def _sensitivities(self) -> Array:
        """The parameters' derivatives by independent N(0, 1) variables. NaN if they are unknown."""
        if self.penalised:
            return np.full((len(self.coef) + self.curve.has_intercept, 1), np.nan)
        sensitivities: Array = self.curve.compute_parameter_sensitivities()
        if self.curve.row_space is not None:
            return np.where(self.curve.find_undetermined()[:, None], np.nan, sensitivities)
        return sensitivities

    @cached_property
    def errors(self) -> Array:
        """The errors of all the parameters, in the order of `cov`."""
        if self.penalised:
            raise InputError(PENALISED_MESSAGE)
        return _make_read_only(np.hypot.reduce(self._sensitivities, axis=1, initial=0.0))

    @property
    def coef_err(self) -> Array | None:
        """The error of each of `coef`."""
        if self.penalised:
            return None
        return self.errors[1:] if self.curve.has_intercept else self.errors

    @property
    def intercept_err(self) -> float | None:
        """The intercept's error."""
        if self.penalised or not self.curve.has_intercept:
            return None
        return float(self.errors[0])

    @cached_property
    def cov(self) -> Array | None:
        """The covariance matrix, with the intercept first if there is one."""
        if self.penalised:
            return None
        with np.errstate(over="ignore"):  # a variance can overflow where its error doesn't
            return _make_read_only(self._sensitivities.dot(self._sensitivities.T))

    @property
    def correlation(self) -> Array | None:
        """The correlation matrix, in the order of `cov`."""
        if self.penalised:
            return None
        with np.errstate(invalid="ignore"):  # a fixed parameter has an error of 0
            directions: Array = self._sensitivities / self.errors[:, None]
        return directions @ directions.T

    # Predictions and residuals

    def predict(self, X: ArrayLike) -> Array:
        """Evaluate the fitted curve.

        Parameters
        ----------
        X : array_like, DataFrame or dict
            The rows. Labelled columns are matched by name.

        Returns
        -------
        ndarray
            The curve at each row.
        """
        return np.asarray(self.curve.predict(self._check_input(X)))

    def predict_err(self, X: ArrayLike) -> Array:
        """Compute the error of the fitted curve. A new measurement also has its own σ.

        Parameters
        ----------
        X : array_like, DataFrame or dict
            The rows, as for `predict`.

        Returns
        -------
        ndarray
            The standard error at each row, or NaN where the data don't determine the curve.
        """
        if self.penalised:
            raise InputError(PENALISED_MESSAGE)
        X = self._check_input(X)
        errors = np.empty(len(X))
        for rows in iter_row_slices(len(X), len(self.coef) + 1):
            sensitivities = self.curve.compute_sensitivities(X[rows])
            errors[rows] = np.sqrt(np.einsum("ij,ij->i", sensitivities, sensitivities))
        return errors

    def _check_input(self, X: ArrayLike) -> Array:
        if self.curve.column_count == 0:  # an average doesn't depend on X
            return np.empty((len(np.atleast_1d(X)), 0))
        return arrays.check_predict_input(X, self.columns, self.curve.column_count)

    @cached_property
    def residuals(self) -> Array | None:
        """y minus the fitted curve, for each row. A loaded model has none."""
        if self.points is None:
            return None
        self.points.check_unchanged()
        fitted = self.curve.predict(self.points.X[:, : self.curve.column_count])
        return _make_read_only(self.points.y - fitted)

    @cached_property
    def pulls(self) -> Array | None:
        """Each residual over its σ, including any error on x, or without σ over the scatter.

        For counts, a pull is the signed square root of the bin's deviance.
        """
        points = self.points
        if points is None or self.residuals is None:
            return None
        if self.counts:
            deviances = stats.compute_deviances(points.y, points.y - self.residuals)
            return _make_read_only(np.sign(self.residuals) * np.sqrt(np.abs(deviances)))
        if points.sigma is None:
            if not (self.ndf and self.chi2):
                return None
            return _make_read_only(self.residuals / math.sqrt(self.chi2 / self.ndf))
        sigma = points.sigma
        if points.sigma_x is not None:
            sigma = np.hypot(sigma, points.sigma_x * self.curve.compute_slopes(points.X[:, 0]))
        return _make_read_only(self.residuals / sigma)

    # Values that carry their errors

    @cached_property
    def _standard_normals(self) -> list["UFloat"]:
        """The independent variables 0 ± 1 that every value of this fit depends on."""
        from uncertainties import ufloat

        return list(self.error_sources) or [ufloat(0, 1) for _ in self._sensitivities.T]

    def _make_ufloat(self, value: float, sensitivities: Array) -> "UFloat":
        """Return `value` with its error. Sensitivities beyond the fit's are to new variables."""
        from uncertainties import ufloat

        if not np.isfinite(sensitivities).all():
            return ufloat(value, math.nan)
        variables = self._standard_normals
        variables = variables + [ufloat(0, 1) for _ in sensitivities[len(variables) :]]
        terms = zip(sensitivities.tolist(), variables, strict=True)
        return value + sum(sensitivity * variable for sensitivity, variable in terms)

    @cached_property
    def _parameters(self) -> dict[str, "UFloat"]:
        rows = zip(self.values.items(), self._sensitivities, strict=True)
        return {key: self._make_ufloat(value, row) for (key, value), row in rows}

    @property
    def parameters(self) -> dict[str, "UFloat"]:
        """{name: value}, as correlated values of the `uncertainties` package.

        Arithmetic on them propagates the errors: ``4 * pi**2 / fit.parameters["slope"]``.
        A line has ``slope`` and ``intercept``, an average ``mean``, and a polynomial ``intercept``,
        ``c1``, ``c2`` and so on. Several columns keep their names, as do a formula's parameters.
        """
        return dict(self._parameters)

    def derive(self, formula: str) -> "UFloat":
        """Evaluate a formula of the parameters, with its error to first order.

        Parameters
        ----------
        formula : str
            Such as ``"tau/(10000+-500)"``. A value with an error is independent of the fit.

        Returns
        -------
        UFloat
            It is correlated with `parameters`. `compute_intervals` gives its interval.
        """
        formulas = self._parse_formulas({"": formula})
        return self._make_ufloat(float(formulas.values[0]), self._propagate(formulas.gradients[0]))

    def _parse_formulas(self, formulas: Mapping[str, str]) -> "DerivedFormulas":
        from pmlfit.results.derived import DerivedFormulas

        return DerivedFormulas(self.values, formulas)

    def _propagate(self, gradient: Array) -> Array:
        """Return the sensitivities of a function, from its gradient by parameters and externals."""
        by_parameter, by_external = np.split(gradient, [len(self.values)])
        with np.errstate(invalid="ignore"):  # the gradient is infinite at the edge of a domain
            by_free = by_parameter[None, ~self.curve.find_fixed()]
            if self.penalised or self.curve.is_undetermined(by_free)[0]:
                return np.array([np.nan])
            # A function of undetermined parameters, such as their product, may be determined.
            sensitivities = self.curve.compute_parameter_sensitivities()
            return np.append(by_parameter @ sensitivities, by_external)

    def solutions(self, y: "float | UFloat", near: float | None = None) -> list["UFloat"]:
        """Find every x at which the curve equals `y`.

        Parameters
        ----------
        y : float or UFloat
        near : float, optional
            A non-linear curve is searched over the data's range, widened to include `near`. If it
            has no solution there, the nearest one beyond each end is returned.

        Returns
        -------
        list of UFloat
            The solutions in increasing order, with their errors to first order.
        """
        if self.curve.column_count != 1:
            raise InputError(
                f"Solving for x needs one x column. This fit has {self.curve.column_count}."
            )
        level = scalars.check_float(getattr(y, "nominal_value", y), "y")
        low, high = self.x_range or (-math.inf, math.inf)
        if near is not None:
            span = high - low
            low = min(low, scalars.check_float(near, "near") - span)
            high = max(high, near + span)
        roots = self.curve.find_crossings(level, low, high)
        solutions = []
        for x, slope in zip(roots.tolist(), self.curve.compute_slopes(roots).tolist(), strict=True):
            if slope == 0 or self.penalised:  # at a tangent, there is no first-order error
                solutions.append(self._make_ufloat(x, np.array([np.nan])))
            else:
                sensitivities = self.curve.compute_sensitivities(np.array([[x]]))[0]
                solutions.append(x + (y - self._make_ufloat(level, sensitivities)) / slope)
        return solutions

    def solve(self, y: "float | UFloat", near: float | None = None) -> "UFloat":
        """Find the x at which the curve equals `y`.

        Parameters
        ----------
        y : float or UFloat
        near : float, optional
            Of several solutions, return the closest to this. Without it, return the only one
            within the data's range.

        Returns
        -------
        UFloat

        Raises
        ------
        FitError
            If there is no solution.
        InputError
            If several solutions remain. The message lists them.
        """
        solutions = self.solutions(y, near)
        if not solutions:
            raise FitError(f"The curve never reaches {y}. Check that value against its figure.")
        if near is not None:
            return min(solutions, key=lambda x: abs(x.nominal_value - near))
        solutions = [x for x in solutions if self._is_in_range(x.nominal_value)] or solutions
        if len(solutions) > 1:
            listed = ", ".join(f"{x.nominal_value:.6g}" for x in solutions[:MAX_LISTED_SOLUTIONS])
            raise InputError(
                f"The curve reaches {y} at several x ({len(solutions)} solutions): {listed}. "
                "Choose one with near=, or get them all from solutions()."
            )
        return solutions[0]

    def _is_in_range(self, x: float) -> bool:
        low, high = self.x_range or (-math.inf, math.inf)
        return low <= x <= high

    # Intervals

    def compute_intervals(
        self,
        confidence_level: float = ONE_SIGMA,
        *,
        derived: Mapping[str, str] | None = None,
        x_at: "Iterable[float | UFloat]" = (),
    ) -> dict[str, Interval]:
        """Compute confidence intervals from the profile likelihood.

        An interval ends where χ², minimised over the other parameters, has risen by z²: by 1 at the
        default level. Without σ, the rise is t² χ²/ndf, for Student's t. For the parameters of a
        linear fit, that is the value ± z or t errors.

        Parameters
        ----------
        confidence_level : float, default 0.6827
        derived : mapping of str to str, optional
            {name: formula}, as for `derive`. A formula may use the names before it.
        x_at : iterable of float or UFloat, optional
            Values of y to solve for, as in `solutions`.

        Returns
        -------
        dict of str to (float, float)
            (lower, upper) for each parameter, each derived name, and each solution. A solution's
            key is "x at 0.5", or if there are several "x at 0.5 (1)". An open side is ±inf.

        Raises
        ------
        InputError
            For a penalised fit, and for a loaded non-linear fit unless the intervals were saved.
        """
        level, x_at = intervals.check_request(confidence_level, derived, x_at)
        if self.saved_intervals is None or level != ONE_SIGMA or derived or x_at:
            self._require_profile()
        return {each.name: each.interval for each in self._list_estimates(level, derived, x_at)}

    @property
    def _is_quadratic(self) -> bool:
        return self.method in ("constant", "least squares")

    def _require_profile(self) -> None:
        if self.penalised:
            raise InputError(PENALISED_MESSAGE)
        if self.profile is None and not self._is_quadratic:
            raise InputError("A saved model doesn't keep its data. Fit them again to profile χ².")

    def _build_region(self, confidence_level: float) -> ConfidenceRegion | None:
        """Return the confidence region, or None if the fit has no errors or can't be profiled."""
        if self.penalised or not (self.sigma_given or self.ndf):
            return None
        ndf = None if self.sigma_given else self.ndf
        if self.profile is not None:
            if self.points is not None:
                self.points.check_unchanged()
            return ConfidenceRegion(self.profile, confidence_level, ndf)
        if not self._is_quadratic:
            return None
        curve = self.curve
        if ndf and curve.has_intercept:
            # A column beyond the n − ndf fitted ones is a systematic error, which is known.
            factor = curve.covariance_factor.copy()
            factor[:, self.n - ndf :] *= intervals.compute_gaussian_scale(confidence_level, ndf)
            curve = replace(curve, covariance_factor=factor)
        profile = QuadraticProfile(curve, np.array(list(self.values.values())))
        return ConfidenceRegion(profile, confidence_level, ndf)

    def _list_estimates(
        self, level: float, derived: Mapping[str, str] | None, x_at: "Iterable[float | UFloat]"
    ) -> list[Estimate]:
        region = self._build_region(level)
        estimates = list(self._estimate_parameters(region, level))
        if derived:
            estimates += self._estimate_derived(region, derived)
        for y in x_at:
            estimates += self._estimate_solutions(region, y)
        return estimates

    def _estimate_parameters(
        self, region: ConfidenceRegion | None, level: float
    ) -> Iterator[Estimate]:
        values = self.values
        names = [*values][: len(values) - len(self.coef)] + list(self.names)
        errors = np.full(len(values), np.nan) if self.penalised else self.errors
        is_fixed = self.curve.find_fixed()
        is_undetermined = self.curve.find_undetermined()
        saved = self.saved_intervals if level == ONE_SIGMA else None
        for index, (key, value) in enumerate(values.items()):
            if is_undetermined[index] and self.profile is None:
                interval = (-math.inf, math.inf)
            elif saved:
                interval = saved.get(key, UNKNOWN_INTERVAL)
            else:
                interval = region.compute_parameter_interval(index) if region else UNKNOWN_INTERVAL
            state: EstimateState = ""
            if is_fixed[index]:
                state = "fixed"
            elif is_undetermined[index]:
                state = "undetermined"
            elif key in self.at_bounds:
                state = "at bound"
            elif key in self.constrained:
                state = "constrained"
            # "mass 388" would read as a mass, so the label names the parameter and its column.
            label = key if key == names[index] else f"{key} on {names[index]}"
            yield Estimate("parameter", key, label, value, float(errors[index]), interval, state)

    def _estimate_derived(
        self, region: ConfidenceRegion | None, derived: Mapping[str, str]
    ) -> Iterator[Estimate]:
        formulas = self._parse_formulas(derived)
        for index, name in enumerate(derived):
            value = float(formulas.values[index])
            gradient = formulas.gradients[index]
            error = math.hypot(*self._propagate(gradient))
            estimate = Estimate("derived", name, name, value, error, UNKNOWN_INTERVAL)
            is_fixed = np.append(self.curve.find_fixed(), np.zeros(formulas.external_count, bool))
            if gradient[is_fixed].any() and not gradient[~is_fixed].any():
                yield replace(estimate, interval=(value, value), state="fixed")
            elif math.isnan(error):
                yield replace(estimate, state="undetermined" if self.undetermined else "")
            elif region:
                yield replace(estimate, interval=region.compute_derived_interval(formulas, index))
            else:
                yield estimate

    def _estimate_solutions(
        self, region: ConfidenceRegion | None, y: "float | UFloat"
    ) -> Iterator[Estimate]:
        solutions = self.solutions(y)
        if self._is_correlated(y):
            raise InputError(f"x_at has {y}, which depends on this fit. Use solve() or derived.")
        level, y_error = _split_error(y)
        text = format_plus_minus(level, y_error) if y_error else f"{level:.12g}"
        label = f"{self.inputs[0]} at {self._y_name} = {text}"
        missing = Estimate(
            "solution",
            f"x at {text}",
            label,
            math.nan,
            math.nan,
            UNKNOWN_INTERVAL,
            y=(level, y_error),
        )
        if not solutions:
            yield missing
        for number, solution in enumerate(solutions, 1):
            x, error = _split_error(solution)
            name = f"{missing.name} ({number})" if len(solutions) > 1 else missing.name
            estimate = replace(missing, name=name, value=x, error=error)
            if math.isnan(error) and self.undetermined:
                estimate = replace(estimate, state="undetermined")
            elif not self._is_in_range(x):
                estimate = replace(estimate, state="extrapolated")
            if region and not math.isnan(error):
                interval = region.compute_solution_interval(x, level, y_error)
                estimate = replace(estimate, interval=interval)
            yield estimate

    def _is_correlated(self, y: "float | UFloat") -> bool:
        from uncertainties import UFloat, covariance_matrix

        if not isinstance(y, UFloat):
            return False
        return any(covariance_matrix([y, variable])[0][1] for variable in self._standard_normals)

    # Reports

    def build_report(
        self,
        confidence_level: float = ONE_SIGMA,
        *,
        derived: Mapping[str, str] | None = None,
        x_at: "Iterable[float | UFloat]" = (),
    ) -> "Report":
        """Compute the results and their intervals once, to print, to export or to draw.

        Parameters
        ----------
        confidence_level, derived, x_at
            As for `compute_intervals`.

        Returns
        -------
        Report
            It has ``format_text``, ``format_latex``, ``format_html`` and ``to_dict``, and `plot`
            takes it as ``report``.
        """
        from pmlfit.results.report import FitSummary, Report

        level, x_at = intervals.check_request(confidence_level, derived, x_at)
        estimates = standard = self._list_estimates(ONE_SIGMA, derived, x_at)
        if level != ONE_SIGMA:
            self._require_profile()
            estimates = self._list_estimates(level, derived, x_at)
        summary = FitSummary(*(getattr(self, each.name) for each in fields(FitSummary)))
        remarks = [*self._describe_worst_rows(), *self.remarks]
        standard_intervals = [estimate.interval for estimate in standard]
        return Report(summary, self.curve.formula, estimates, standard_intervals, level, remarks)

    @cached_property
    def report(self) -> "Report":
        """The report at the default confidence level, without derived values."""
        return self.build_report()

    def to_dict(self) -> dict[str, Any]:
        """Return the results by name, as ``pmlfit fit --json`` prints them."""
        return self.report.to_dict()

    def latex(self) -> str:
        """Return the parameters and the fit's quality as a LaTeX table that needs no package."""
        return self.report.format_latex()

    def __repr__(self) -> str:
        return self.report.format_text()

    def _repr_html_(self) -> str:
        return self.report.format_html()

    @property
    def _y_name(self) -> str:
        return (self.points and self.points.y_name) or "y"

    def _describe_worst_rows(self) -> list[str]:
        is_poor = self.p_value is not None and self.p_value < stats.POOR
        if not is_poor or self.points is None or self.pulls is None:
            return []
        sizes = np.abs(self.pulls)
        rows = [int(sizes.argmax())]
        while len(rows) < MAX_WORST_ROWS:
            sizes[rows] = 0
            if sizes.max() < MIN_WORST_PULL:
                break
            rows.append(int(sizes.argmax()))
        lines = self.points.lines
        heading = "Worst rows, counting from 0" if lines is None else "Worst rows"
        listed = ", ".join(
            (f"row {row}" if lines is None else f"line {lines[row]}")
            + f" (pull {self.pulls[row]:+.1f})"
            for row in rows
        )
        return [f"{heading}: {listed}. They are still in the fit."]

    # Figures

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        xlabel: str | None = None,
        ylabel: str | None = None,
        logx: bool = False,
        logy: bool = False,
        marks: Iterable[tuple[Any, Any]] = (),
        left_out: tuple[Array, Array] | None = None,
        report: "Report | None" = None,
    ) -> "Axes":
        """Draw the data, the curve with its ±1σ band, and a legend with the model and its values.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on. Without it, a new figure also has a panel of pulls.
        xlabel, ylabel : str, optional
        logx, logy : bool
        marks : iterable of (x, y)
            Points to mark, which may have errors. The curve is extended to them.
        left_out : (X, y), optional
            Rows that were not fitted, to draw in grey.
        report : Report, optional
            From `build_report`. Its derived values are listed, and its solutions are marked.

        Returns
        -------
        Axes
            The axes of the data.
        """
        from pmlfit.plotting import fit as plotting

        points = self.points
        if points is None or self.residuals is None:
            raise InputError("A saved model doesn't keep its data. Fit them again to draw them.")
        points.check_unchanged()
        report = report or self.report
        column_count = self.curve.column_count

        def compute_abscissa(X: Array, first_row: int = 0) -> Array:
            if column_count > 1:
                return np.asarray(self.curve.predict(X))
            if X.shape[1] == 1:
                return X[:, 0].astype(np.float64)
            return first_row + np.arange(1.0, len(X) + 1)

        def compute_curve(x: Array) -> tuple[Array, Array | None]:
            if column_count > 1:
                return x, None
            return self.predict(x), None if self.penalised else self.predict_err(x)

        ylabel = self._y_name if ylabel is None else ylabel
        if xlabel is None and column_count > 1:
            xlabel = f"predicted {ylabel}"
        elif xlabel is None:
            xlabel = self.inputs[0] if self.inputs else "measurement"
        content = plotting.FitFigure(
            x=compute_abscissa(points.X),
            y=points.y,
            sigma=points.sigma,
            sigma_x=points.sigma_x,
            is_counts=self.counts,
            residuals=self.residuals,
            pulls=self.pulls if self.sigma_given else None,
            left_out=left_out and (compute_abscissa(left_out[0], self.n), left_out[1]),
            curve=compute_curve,
            curve_label="observed = predicted" if column_count > 1 else f"{self.method} fit",
            marks=[plotting.Mark.from_pair(x, y) for x, y in marks] + report.list_marks(),
            summary=report.format_legend(self._format_equation()),
        )
        return plotting.plot_fit(content, ax, xlabel, ylabel, logx, logy)

    def _format_equation(self) -> str:
        """Return the model as a formula, or "" for an average or a sum over several columns."""
        if self.curve.formula:
            return f"y = {self.curve.formula}"
        if self.curve.column_count != 1:
            return ""
        keys = list(self.values)
        terms = keys[: self.curve.has_intercept]
        for power, key in enumerate(keys[len(terms) :], 1):
            terms.append(f"{key}*x^{power}" if power > 1 else f"{key}*x")
        return "y = " + " + ".join(terms)

    def plot_profile(
        self, name: str | None = None, other_name: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw Δχ², minimised over the other parameters.

        Parameters
        ----------
        name : str, optional
            The parameter to scan. Without it, a new figure has a panel for each free parameter,
            and their contours if there are two.
        other_name : str, optional
            A second parameter, to draw the contours of both.
        ax : Axes, optional
            The axes to draw on.

        Returns
        -------
        Axes
            The axes drawn on, or the first panel.
        """
        from pmlfit.results import profile_figure

        self._require_profile()
        region = self._build_region(ONE_SIGMA)
        if region is None:
            raise InputError("The fit passes through every point. Add points, or give sigma.")
        estimates = list(self._estimate_parameters(None, ONE_SIGMA))
        names = [each for each in (name, other_name) if each is not None]
        return profile_figure.plot_profiles(region, estimates, names, self.counts, ax)


def _make_read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def _split_error(number: "float | UFloat") -> tuple[float, float]:
    """Return the value and the error of a number that may have one."""
    return float(getattr(number, "nominal_value", number)), getattr(number, "std_dev", 0.0)
