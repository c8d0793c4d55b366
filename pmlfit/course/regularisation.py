"""Paths and cross-validation for the Regularisation lesson's own model, loss and steps."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

import pmlfit
from pmlfit._console import show_progress
from pmlfit._typing import Array
from pmlfit.backend import tf
from pmlfit.course import refit
from pmlfit.course.loss_function import LossFunction
from pmlfit.course.overrides import get_globals, override_globals, select_rows
from pmlfit.course.penalised_fits import Constraint, Validation, build_standard_constraint
from pmlfit.errors import InputError
from pmlfit.validation import arrays

DEFAULT_PAIR = (3, 10)  # the lesson's setting, which names columns of the diabetes data
MIN_ROW_COUNT = 5  # the small study trains on at least 3, and tests on at least 2
GRID_SIZE = 100
RIDGE_GRID_TOP = 250  # times the largest d²: every direction is shrunk to below 0.4%
RIDGE_GRID_BOTTOM = 0.01  # times the smallest d²: every direction keeps 99%
LASSO_GRID_TOP = 1.25  # times the λ at which the first weight enters
LASSO_GRID_BOTTOMS = np.array([4e-4, 4e-6, 4e-8])  # of the top; the first that admits all is used
KNOT_SUBDIVISIONS = 8
KNOT_REFINEMENT_COUNT = 3  # brackets a knot to 0.02%, within which the path is a straight line
CENTRED_TOLERANCE = 1e-9  # of a column's largest value, for a mean that counts as zero
LIBRARY_TOLERANCE = 1e-10  # the duality gap; tight enough to extrapolate to a knot


def check_data(X: Any, y: Any, names: Sequence[str] = ()) -> tuple[Array, Array, tuple[str, ...]]:
    """Return X and y as finite float64 arrays, and one name for each column of X.

    A column beyond the end of `names` is named by its number, as in ``x11``.
    """
    X = arrays.check_real_array(X, "X").astype(float)
    if X.ndim != 2 or len(X) < MIN_ROW_COUNT or X.shape[1] < 2:
        raise InputError(f"X has shape {X.shape}, but needs {MIN_ROW_COUNT} rows and 2 columns.")
    all_names = [str(name) for name in names][: X.shape[1]]
    all_names += [f"x{index + 1}" for index in range(len(all_names), X.shape[1])]
    is_finite = np.isfinite(X).all(axis=0)
    if not is_finite.all():
        raise InputError(
            f"Column {all_names[is_finite.argmin()]} of X holds NaN. Either it has a missing "
            "value, or it is constant and was divided by its length of 0. Remove the row or column."
        )
    return X, arrays.check_vector(y, "y", len(X)).astype(float), tuple(all_names)


def select_pair(pair: Sequence[int], column_count: int) -> list[int]:
    """Return the 0-based indices of the 1-based `pair`.

    If the data have too few columns for the default pair, it becomes the first and the last.
    """
    if max(pair) <= column_count:
        return [number - 1 for number in pair]
    if tuple(pair) == DEFAULT_PAIR:
        return [0, column_count - 1]
    raise InputError(f"pair is {tuple(pair)}, but X has {column_count} columns. Lower it.")


class Regression:
    """A lesson's data, weights, model and χ².

    Parameters
    ----------
    X, y : ndarray
        The data, which `chi2` reads as global variables.
    w : tf.Variable
        The weights, one for each column of X. Every method leaves them unchanged.
    model : callable
        ``model(X)`` returns the predictions.
    chi2 : callable
        ``chi2()`` returns the loss without a penalty.
    """

    def __init__(
        self,
        X: Array,
        y: Array,
        w: tf.Variable,
        model: Callable[[Any], Any],
        chi2: Callable[[], Any],
    ) -> None:
        self.X, self.y, self.w, self.model, self.chi2 = X, y, w, model, chi2
        self.namespace = get_globals(chi2)
        self.all_rows = np.arange(len(y))
        self.rate = refit.estimate_learning_rate(chi2, w)
        self.weight_scale = float(np.linalg.norm(y) / np.linalg.norm(X)) or 1.0
        self.is_linear = refit.is_same_function(lambda: model(X), X.dot, w, self.weight_scale)
        columns = np.column_stack([X, y])
        self._is_centred = bool(
            np.all(np.abs(columns.mean(axis=0)) <= CENTRED_TOLERANCE * np.abs(columns).max(axis=0))
        )

    def select_data(self, rows: Array, training_rows: Array) -> tuple[Array, Array]:
        """Return `rows` of X and y.

        Centred data are centred again on `training_rows`, so that held-out rows have no influence.
        """
        X, y = self.X[rows], self.y[rows]
        if self._is_centred:
            return X - self.X[training_rows].mean(axis=0), y - self.y[training_rows].mean()
        return X, y

    def build_overrides(self, rows: Array, X: Array, y: Array) -> dict[str, Array]:
        """Return the lesson's global arrays for `rows`, with `X` and `y` as the data."""
        overrides = select_rows(self.namespace, len(self.y), rows)
        for name in overrides:
            if self.namespace[name] is self.X or self.namespace[name] is self.y:
                overrides[name] = X if self.namespace[name] is self.X else y
        return overrides

    def compute_errors(self, path: Array, rows: Array, training_rows: Array) -> Array:
        """Return the mean squared error on `rows` of each set of weights in `path`.

        Parameters
        ----------
        path : ndarray
            [fits, weights].
        rows, training_rows : ndarray of int
            The indices of the rows to score, and of those that `path` was fitted to.
        """
        X, y = self.select_data(rows, training_rows)
        if self.is_linear:
            predictions = path @ X.T
        else:
            predictions = np.empty((len(path), len(y)))
            overrides = self.build_overrides(rows, X, y)
            with override_globals(self.namespace, overrides):
                for index, weights in enumerate(path):
                    with refit.assign_weights(self.w, weights):
                        predictions[index] = self.model(X)
        errors: Array = np.mean((y - predictions) ** 2, axis=1)
        return errors


class PenalisedRegression:
    """The weights at which a lesson's step comes to rest, for any λ and any rows.

    If the step equals the textbook one, the library's exact solver gives the same weights faster.

    Parameters
    ----------
    regression : Regression
    penalty : {"ridge", "lasso"}
        The step reads λ from the global variable ``lam_ridge`` or ``lam_lasso``.
    step : callable
        ``step(rate)`` updates the weights.
    loss : callable
        ``loss()`` returns χ² with the penalty.

    Attributes
    ----------
    is_standard : bool
        Whether `step` is the textbook step for ‖y − Xw‖² with this penalty.
    """

    def __init__(
        self,
        regression: Regression,
        penalty: Literal["ridge", "lasso"],
        step: Callable[[Any], Any],
        loss: Callable[[], Any],
    ) -> None:
        self._regression = regression
        self._penalty = penalty
        self._lam_name = f"lam_{penalty}"
        self._step = getattr(step, "python_function", step)  # a trace would freeze λ
        self._loss = loss
        self._solver = refit.StepSolver(self._take_step, regression.w, regression.namespace)
        self.is_standard = self._matches_standard_step()

    def solve_path(self, lams: ArrayLike, rows: Array | None = None) -> Array:
        """Return the weights for each λ, as [lams, weights], fitted to `rows` (default: all)."""
        rows = self._regression.all_rows if rows is None else rows
        X, y = self._regression.select_data(rows, rows)
        return self._solve(np.asarray(lams, float), rows, X, y)

    def cross_validate(
        self, folds: int, seed: int, rows: Array | None = None, lams: ArrayLike | None = None
    ) -> Validation:
        """Score each λ by k-fold cross-validation.

        Parameters
        ----------
        folds : int
            The number of folds, which is limited to the number of rows.
        seed : int
            Shuffles the rows into folds.
        rows : ndarray of int, optional
            The rows to use. The default is all.
        lams : array_like, optional
            The default is a decreasing grid from where all weights vanish to where none is shrunk.
        """
        rows = self._regression.all_rows if rows is None else rows
        grid = self._build_grid(rows) if lams is None else np.asarray(lams, float)
        fold_count = min(folds, len(rows))
        fold_indices = np.random.default_rng(seed).permutation(len(rows)) % fold_count
        errors = []
        for fold in show_progress(range(fold_count), "Folds"):
            training, held_out = rows[fold_indices != fold], rows[fold_indices == fold]
            path = self.solve_path(grid, training)
            errors.append(self._regression.compute_errors(path, held_out, training))
        error = np.average(errors, axis=0, weights=np.bincount(fold_indices))
        if np.isnan(error).all():
            raise pmlfit.FitError(
                f"The {self._penalty} step gives NaN for every λ. Check its loss."
            )
        error_se = np.std(errors, axis=0, ddof=1) / np.sqrt(fold_count)
        return Validation(grid, error, error_se, self.solve_path(grid, rows))

    def find_knots(self, validation: Validation) -> tuple[Array, Array]:
        """Return the 0-based columns in their order of entry to the path, and the λ of each entry.

        `validation` has the path of all rows. A column that never enters or vanishes is omitted.
        """
        lams, is_active = validation.lams, validation.path != 0
        columns = np.flatnonzero(is_active.any(axis=0) & ~is_active[0])
        if not len(columns):
            return columns, np.empty(0)
        first_active = is_active[:, columns].argmax(axis=0)
        lower, upper = lams[first_active], lams[first_active - 1]
        for _ in range(KNOT_REFINEMENT_COUNT):
            width = (upper - lower) / KNOT_SUBDIVISIONS
            trials = lower + width * np.arange(1, KNOT_SUBDIVISIONS)[:, None]
            lower = lower + width * np.count_nonzero(self._solve_columns(trials, columns), axis=0)
            upper = lower + width
        near, far = self._solve_columns(np.array([lower, lower - width]), columns)
        fraction = np.divide(near, far - near, out=np.zeros(len(near)), where=far != near)
        knots = lower + width * fraction.clip(0, 1)
        order = np.argsort(-knots, kind="stable")
        return columns[order], knots[order]

    def restrict(self, columns: Sequence[int], lam: float) -> Constraint:
        """Return the fit at `lam` of two `columns` alone, with the other columns set to zero."""
        regression = self._regression
        if self.is_standard:
            power = 1 if self._penalty == "lasso" else 2
            return build_standard_constraint(regression.X[:, columns], regression.y, lam, power)
        selector = np.eye(regression.X.shape[1])[list(columns)]
        X = regression.X * selector.sum(axis=0)
        data = regression.build_overrides(regression.all_rows, X, regression.y)

        def solve(trial_lam: float) -> Array:
            path = self._solve(np.array([trial_lam]), regression.all_rows, X, regression.y)
            return path[0, columns]

        def evaluate(points: Array, trial_lam: float) -> Array:
            with override_globals(regression.namespace, {**data, self._lam_name: trial_lam}):
                return LossFunction([regression.w], self._loss).evaluate_many(points @ selector)

        factor = 2 * lam if self._penalty == "lasso" else lam
        return Constraint(
            lam,
            solve,
            lambda points: evaluate(points, 0.0),
            lambda points: (evaluate(points, lam) - evaluate(points, 0.0)) / factor,
        )

    def _take_step(self, rate: Any, lam: Any) -> Any:
        with override_globals(self._regression.namespace, {self._lam_name: lam}):
            self._step(rate)
        return self._regression.w.value()

    def _matches_standard_step(self) -> bool:
        regression, rate = self._regression, self._regression.rate
        X, y = regression.X, regression.y
        is_lasso = self._penalty == "lasso"
        # At this λ, the penalty changes typical weights by a few percent in a step.
        lam = 0.02 / rate * (regression.weight_scale if is_lasso else 1)

        def take_standard_step(w: Array) -> Array:
            moved = w + 2 * rate * X.T @ (y - X @ w)
            if is_lasso:
                return refit.apply_soft_threshold(moved, 2 * rate * lam)
            return np.asarray(moved - 2 * rate * lam * w)

        return refit.is_same_function(
            lambda: self._take_step(rate, lam),
            take_standard_step,
            regression.w,
            regression.weight_scale,
        )

    def _solve(self, lams: Array, rows: Array, X: Array, y: Array) -> Array:
        if not self.is_standard:
            data = self._regression.build_overrides(rows, X, y)
            return self._solver.solve_path(lams, self._regression.rate, data)
        solve = pmlfit.lasso_path if self._penalty == "lasso" else pmlfit.ridge_path
        fits = solve(X, y, lams, intercept=False, method="exact", tol=LIBRARY_TOLERANCE)
        return np.array([fit.coef for fit in fits])

    def _solve_columns(self, lams: Array, columns: Array) -> Array:
        """Return the weight of ``columns[j]`` at ``lams[i, j]``."""
        path = self.solve_path(lams.ravel())
        return np.reshape(path[np.arange(lams.size), np.tile(columns, len(lams))], lams.shape)

    def _build_grid(self, rows: Array) -> Array:
        regression = self._regression
        X, y = regression.select_data(rows, rows)
        if self._penalty == "ridge":
            d = np.linalg.svd(X, compute_uv=False)[: np.linalg.matrix_rank(X)]
            # The ratio of the measured curvature to that of ‖y − Xw‖², for an edited loss.
            factor = 0.5 / regression.rate / np.linalg.norm(regression.X, 2) ** 2
            limits = RIDGE_GRID_TOP * d[0] ** 2, RIDGE_GRID_BOTTOM * d[-1] ** 2
            return np.asarray(factor * np.geomspace(*limits, GRID_SIZE))
        with override_globals(regression.namespace, regression.build_overrides(rows, X, y)):
            chi2 = LossFunction([regression.w], regression.chi2)
            gradient = chi2.compute_gradient(np.zeros(X.shape[1]))
        top = LASSO_GRID_TOP * (float(np.abs(gradient).max()) / 2 or 1.0)
        # An edited threshold can need a larger λ than the gradient implies.
        tops = top * 2.0 ** np.arange(10)
        top = tops[np.count_nonzero(self.solve_path(tops, rows), axis=1).argmin()]
        # With fewer rows than columns, not all can enter, and a smaller λ only fits the noise.
        bottoms = top * LASSO_GRID_BOTTOMS[: None if len(rows) > X.shape[1] else 1]
        bottom = bottoms[np.count_nonzero(self.solve_path(bottoms, rows), axis=1).argmax()]
        return np.geomspace(float(top), float(bottom), GRID_SIZE)
