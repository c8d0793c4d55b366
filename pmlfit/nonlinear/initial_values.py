"""Random initial values for a model's parameters, on the scales of the data.

Each parameter is drawn as a data x, a log-uniform width, the inverse of a width, or a number of
order 1. A formula can apply units and constants to it, so most draws are then rescaled:

- location: a difference such as x − μ vanishes at a data x.
- rate: the argument of a function such as exp changes by 1 across a width.
- frequency: the argument of a wave advances at the rate of a peak of the periodogram.

The rescaling uses only the values of those subexpressions, and not how they are written.
"""

from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from pmlfit._typing import Array
from pmlfit.formula.autodiff import differentiate
from pmlfit.formula.expression import CompiledExpression, make_symbol
from pmlfit.nonlinear.model import CACHE_SIZE, WAVES, Model, list_subexpressions, split_sum
from pmlfit.nonlinear.objective import ChiSquareObjective
from pmlfit.nonlinear.residual_tests import compute_scan_statistic, find_periodogram_peaks

# The probabilities only need to give every plausible case some of the hundreds of draws.
SIGNS = (1, 1, 1, -1)
RESCALING_PROBABILITY = 0.85  # the rest stay as drawn, in case a rule is wrong for the model
EXTRAPOLATION_PROBABILITY = 0.15  # a location can be outside the data, as in (Tc − x)^b
SIGN_FLIP_PROBABILITY = 0.6  # x + d can vanish within the data, or be positive throughout
PERIODOGRAM_PROBABILITY = 0.7
HARMONICS = (1, 1, 1, 1, 0.5)  # sin² has twice the frequency of its argument
PHASE_JITTER = 0.4  # radians over the range of x; the error of a periodogram peak
MIN_PHASE_RANGE = 0.3  # radians over the range of x; a slower wave is a straight line
MAX_LOG_MAGNITUDE = 70  # a black-box parameter can offset a physical constant: 1e±30
MIN_ELASTICITY = 0.1  # |d log q / d log p| below which p cannot set the quantity q
RESCALING_PASSES = 2  # the second corrects for parameters that other rules changed in the first

SCALE_FREE_FUNCTIONS = ("negative", "absolute", "sqrt", "cbrt", "sign", "logical_not")
COMPARISONS = ("maximum", "minimum", "hypot", "less", "less_equal", "greater", "greater_equal")


class ScaleRule(NamedTuple):
    """A quantity whose natural magnitude sets the free parameter with the index `parameter`."""

    kind: Literal["location", "rate", "frequency"]
    parameter: int
    anchor: int  # the index of the parameter at whose drawn position the quantity is measured
    quantity: CompiledExpression  # a ratio of the terms of a sum, or p ∂u/∂p for an argument u


@lru_cache(maxsize=CACHE_SIZE)
def find_scale_rules(model: Model) -> list[ScaleRule]:
    """Return the rules for the non-linear parameters, those of inner subexpressions first."""
    indices = {name: j for j, name in enumerate(model.free) if not model.is_linear[j]}
    phase_names = [model.free[j] for j in model.phase_periods]
    locations: list[str] = []
    rules: list[ScaleRule] = []
    for node in list_subexpressions(model.expression):
        names = [name for name in model.free if name in node.names]
        if node.names.isdisjoint(model.variables) or not indices.keys() >= set(names):
            continue
        terms = split_sum(node)
        if node.kind in COMPARISONS:
            terms = [node.arguments[0], -node.arguments[1]]
        if len(terms) > 1 and node.names.isdisjoint(locations + phase_names):
            assigned = {model.free[rule.parameter] for rule in rules}
            # Prefer a term without columns, such as the b of a*x + b.
            terms.sort(key=lambda term: not term.names.isdisjoint(model.variables))
            pairs = [(t, n) for t in terms for n in names if n in t.names and n not in assigned]
            for term, name in pairs[:1]:
                ratio = -term / sum(other for other in terms if other is not term)
                index = indices[name]
                rules.append(ScaleRule("location", index, index, model.compile_outputs(ratio)))
                locations.append(name)
        if node.kind == "power" or (
            len(node.arguments) == 1 and node.kind not in SCALE_FREE_FUNCTIONS
        ):
            is_wave = node.kind in WAVES
            for name, slope in zip(names, differentiate(node.arguments[-1], names), strict=True):
                if slope.names.isdisjoint(model.variables) or (name in locations and not is_wave):
                    continue
                anchor = next((n for n in reversed(locations) if n in slope.names), name)
                quantity = model.compile_outputs(slope * make_symbol(name))
                kind: Literal["rate", "frequency"] = "frequency" if is_wave else "rate"
                rules.append(ScaleRule(kind, indices[name], indices[anchor], quantity))
    return rules


class ColumnScales:
    """The positions, widths and frequencies at which `signal` may have a feature along `x`."""

    def __init__(self, x: Array, signal: Array) -> None:
        order = np.argsort(x, kind="stable")
        order = order[np.isfinite(x[order])]
        self.end_rows = order[[0, -1]] if len(order) else np.zeros(2, int)
        self.x = x[order]
        self.signal = signal[order]
        if len(order) == 0 or self.x[0] == self.x[-1]:  # there is no scale but the value itself
            self.x = np.sort(np.array([1.0, 2.0]) * (self.x[:1].sum() or 1.0))
            self.signal = np.zeros(2)
        self.span = self.x[-1] - self.x[0]
        gaps = np.diff(self.x, append=self.x[-1])
        self.median_gap = np.median(gaps[gaps > 0])
        self.gaps = np.where(gaps > 0, gaps, self.median_gap)

    @cached_property
    def _row_cdf(self) -> Array:
        """Half uniform, and half concentrated where the signal stands out."""
        statistic = compute_scan_statistic(self.signal - np.median(self.signal))
        weights = (statistic / statistic.max()) ** 3
        cdf: Array = np.cumsum(1 / len(weights) + np.nan_to_num(weights / weights.sum()))
        return cdf

    @cached_property
    def _peaks(self) -> tuple[Array, Array]:
        """The periodogram's peaks, with the two frequencies whose product gives the highest two."""
        omega, weights = find_periodogram_peaks(self.x, self.signal)
        if len(omega) < 2:
            return np.append(omega, 1 / self.span), np.full(len(omega) + 1, 1 / (len(omega) + 1))
        omega = np.append(omega, [(omega[0] + omega[1]) / 2, abs(omega[0] - omega[1]) / 2])
        weights = np.append(weights, [weights[1], weights[1]])
        return omega, weights / weights.sum()

    def sample_features(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Return [positions, widths]. A width is log-uniform from the local gap to the span."""
        rows = self._row_cdf.searchsorted(self._row_cdf[-1] * rng.random(shape))
        resolution = self.gaps[rows] / 2
        widths = resolution * (2 * self.span / resolution) ** rng.random(shape)
        jitter = np.where(rng.random(shape) < EXTRAPOLATION_PROBABILITY, self.span / 2, resolution)
        return np.array([self.x[rows] + jitter * rng.uniform(-1, 1, shape), widths])

    def sample_frequencies(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Return angular frequencies: periodogram peaks, or log-uniform up to Nyquist's."""
        peaks = rng.choice(self._peaks[0], shape, p=self._peaks[1]) * rng.choice(HARMONICS, shape)
        peaks = np.abs(peaks + rng.normal(0, PHASE_JITTER / self.span, shape))
        lowest = MIN_PHASE_RANGE / self.span
        log_uniform = lowest * (np.pi / self.median_gap / lowest) ** rng.random(shape)
        is_peak = rng.random(shape) < PERIODOGRAM_PROBABILITY
        frequencies: Array = np.where(is_peak, peaks, log_uniform)
        return frequencies


class InitialValueSampler:
    """Draws parameter vectors that could explain `signal`, which is y or a fit's residuals."""

    def __init__(
        self, objective: ChiSquareObjective, signal: Array, rng: np.random.Generator
    ) -> None:
        self.objective = objective
        self.model = objective.model
        self.signal = signal
        self.rng = rng
        self.column_scales = [ColumnScales(column, signal) for column in objective.columns]
        self._phase_scales: dict[ScaleRule, ColumnScales] = {}

    def sample(self, count: int) -> Array:
        """Return `count` parameter vectors as rows, within the objective's bounds."""
        rng = self.rng
        shape = (len(self.model.free), count)
        features = [scales.sample_features(rng, shape) for scales in self.column_scales]
        positions, widths = np.swapaxes(features, 0, 1)
        unity = rng.lognormal(0, 1, shape)
        magnitudes = [*widths, *(1 / widths), unity, unity, unity**4]
        if not self.model.has_exact_derivatives:  # no rule applies, so cover the rules' results
            magnitudes.append(np.exp(MAX_LOG_MAGNITUDE * rng.uniform(-1, 1, shape)))
            for scales in self.column_scales:
                omega = scales.sample_frequencies(rng, shape)
                magnitudes += [omega, omega / (2 * np.pi), 2 * np.pi / omega]
        choices = np.concatenate([positions, np.array(magnitudes) * rng.choice(SIGNS, shape)])
        P = np.take_along_axis(choices, rng.integers(len(choices), size=(1, *shape)), 0)[0]
        for index, period in self.model.phase_periods.items():
            P[index] = period * rng.uniform(-0.5, 0.5, count)

        rules = find_scale_rules(self.model) if self.model.has_exact_derivatives else []
        selected_rules = np.full(shape, -1)
        for index in sorted({rule.parameter for rule in rules}):
            own_rules = [k for k, rule in enumerate(rules) if rule.parameter == index]
            selected_rules[index] = rng.choice(own_rules, count)
        selected_rules[rng.random(shape) > RESCALING_PROBABILITY] = -1
        for k, rule in list(enumerate(rules)) * RESCALING_PASSES:
            values = self._solve_rule(rule, P, positions[:, rule.anchor], widths[:, rule.parameter])
            is_selected = (selected_rules[rule.parameter] == k) & np.isfinite(np.log(abs(values)))
            P[rule.parameter, is_selected] = values[is_selected]
        return self._move_within_bounds(P.T.copy())

    def _solve_rule(self, rule: ScaleRule, P: Array, x: Array, width: Array) -> Array:
        """Return the rule's parameter for each column of `P`, or NaN if it has no effect."""
        count = P.shape[1]
        other_x = x + width
        target: Array | float = 1.0
        if rule.kind == "frequency":
            if rule not in self._phase_scales:  # along the function of x that p multiplies
                p = P[:, np.isfinite(rule.quantity(*x, *P)[0]).argmax()]
                axis = rule.quantity(*self.objective.columns, *p)[0]
                self._phase_scales[rule] = ColumnScales(axis, self.signal)
            scales = self._phase_scales[rule]
            x, other_x = self.objective.columns[:, scales.end_rows].T
            target = scales.span * scales.sample_frequencies(self.rng, (count,))

        # Take the quantity to be a power of the parameter, and measure it at p and 2p.
        base = np.abs(P[rule.parameter]) if rule.kind == "location" else P[rule.parameter]
        inputs = list(P)
        inputs[rule.parameter] = np.array([base, 2 * base])
        quantities = rule.quantity(*x, *inputs)[0]
        if rule.kind != "location":
            quantities = rule.quantity(*other_x, *inputs)[0] - quantities
        elasticity = np.log2(quantities[1] / quantities[0])
        if rule.kind == "frequency":  # p ∂u/∂p is the elasticity times the phase u
            target *= np.abs(elasticity)
        values = base * np.abs(target / quantities[0]) ** (1 / elasticity)
        if rule.kind == "location":
            values[(quantities[0] < 0) & (self.rng.random(count) < SIGN_FLIP_PROBABILITY)] *= -1
        return np.where(np.abs(elasticity) > MIN_ELASTICITY, values, np.nan)

    def _move_within_bounds(self, P: Array) -> Array:
        """Replace each value beyond a bound by its negative, its reflection or a uniform draw."""
        bounds = self.objective.bounds
        if bounds is None:
            return P
        moved: Array = bounds.lower + (bounds.upper - bounds.lower) * self.rng.random(P.shape)
        for values in (2 * bounds.clip(P) - P, -P, P):  # the last one within the bounds wins
            moved = np.where(bounds.clip(values) == values, values, moved)
        return moved
