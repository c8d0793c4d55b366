"""Fit every method and λ with the Ising lesson's own design, model, loss and step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ising.chain import Samples, energy
from ising.regression import FittedHamiltonian, learn
from pmlfit._console import show_progress
from pmlfit._typing import Array
from pmlfit.backend import tf
from pmlfit.course import refit
from pmlfit.course.overrides import get_globals, override_globals
from pmlfit.descent.tapes import compute_gradient

PROBE_THRESHOLD = 0.05  # of a typical weight, when a step is compared with the textbook's


@dataclass(frozen=True, eq=False)
class LessonFit(FittedHamiltonian):
    """A fit that predicts with the lesson's model."""

    compute_energies: Callable[[Array, Array], Array]  # from spins and couplings

    def predict(self, samples: Samples) -> Array:
        """Return the predicted energies of `samples`."""
        return self.compute_energies(samples.spins, self.couplings) + self.offset

    def mean_squared_error(self, samples: Samples) -> float:
        """Return the mean squared error of the predicted energies of `samples`."""
        return float(np.mean((samples.energies - self.predict(samples)) ** 2))


class Learner:
    """Run the lesson's descent to convergence, for any method and λ.

    Where the lesson's functions equal the textbook's, `ising.learn` gives the same result faster.

    Parameters
    ----------
    train : Samples
    ansatz : {"pairwise", "one-body"}
    w : tf.Variable
        The weights, which are left unchanged.
    design, model, loss, step : callable
        The lesson's functions. `step` reads the global variables ``rate`` and ``lam``.

    Attributes
    ----------
    shape : tuple of int
        That of the couplings: [L, L] if there is a weight for each product, and otherwise flat.
    is_standard : dict of str to bool
        For each method, whether the lesson's functions define the textbook's problem.
    """

    def __init__(
        self,
        train: Samples,
        ansatz: str,
        w: tf.Variable,
        design: Callable[[Array], Any],
        model: Callable[[Any], Any],
        loss: Callable[[], Any],
        step: Callable[[], Any],
    ) -> None:
        self._train, self._ansatz, self._w = train, ansatz, w
        self._design, self._model, self._loss = design, model, loss
        self._step = getattr(step, "python_function", step)  # a trace would freeze λ
        self._namespace = get_globals(loss)
        L = train.spins.shape[1]
        self.shape = (L, L) if w.shape == (L * L,) else tuple(w.shape)
        self.is_standard = self._compare_with_textbook()

    def learn(self, method: str, lams: Array, device: str = "auto") -> list[LessonFit]:
        """Return the fit of "ols", "ridge" or "lasso" at each of `lams`."""
        if self.is_standard[method]:
            fits = learn(self._train, method, lams, self._ansatz, device, progress=show_progress)
            return [LessonFit(fit.couplings, fit.offset, energy) for fit in fits]
        step = self._take_lasso_step if method == "lasso" else self._take_ridge_step
        solver = refit.StepSolver(step, self._w, self._namespace)
        rate = refit.estimate_learning_rate(self._loss, self._w)
        if method == "ols":
            return [self._build_fit(solver.solve_path(np.zeros(1), rate, {})[0])] * len(lams)
        return [self._build_fit(weights) for weights in solver.solve_path(lams, rate, {})]

    def _build_fit(self, weights: Array) -> LessonFit:
        offset = np.mean(self._train.energies - self._compute_energies(self._train.spins, weights))
        return LessonFit(weights.reshape(self.shape), float(offset), self._compute_energies)

    def _compute_energies(self, spins: Array, couplings: Array) -> Array:
        with refit.assign_weights(self._w, couplings.ravel()):
            return np.asarray(self._model(self._design(spins)))

    def _take_lasso_step(self, rate: Any, lam: Any) -> Any:
        with override_globals(self._namespace, {"rate": rate, "lam": lam}):
            self._step()
        return self._w.value()

    def _take_ridge_step(self, rate: Any, lam: Any) -> Any:
        gradient = compute_gradient(self._loss, [self._w]) + 2 * lam * self._w
        self._w.assign_sub(rate * gradient)
        return self._w.value()

    def _compare_with_textbook(self) -> dict[str, bool]:
        spins, energies = self._train.spins.astype(float), self._train.energies
        is_pairwise = self._ansatz == "pairwise"
        if self.shape != spins.shape[1:] * (2 if is_pairwise else 1):
            return dict.fromkeys(("ols", "ridge", "lasso"), False)
        weight_count = self._w.shape[0]
        scale = float(energies.std() / np.sqrt(weight_count)) or 1.0
        rate = 1 / (len(spins) + weight_count)  # of the order of 1 / curvature
        is_same = partial(refit.is_same_function, w=self._w, scale=scale)

        def predict(weights: Array) -> Array:
            return energy(spins, weights.reshape(self.shape))

        def descend(weights: Array) -> Array:
            residuals = energies - predict(weights)
            weighted = spins.T * (residuals - residuals.mean())
            gradient = 2 * (weighted @ spins if is_pairwise else weighted.sum(axis=1))
            return np.asarray(weights - rate * gradient.ravel())

        threshold = PROBE_THRESHOLD * scale
        X = self._design(self._train.spins)
        has_standard_model = is_same(lambda: self._model(X), predict)
        has_standard_loss = has_standard_model and is_same(
            lambda: self._take_ridge_step(rate, 0.0), descend
        )
        has_standard_step = has_standard_model and is_same(
            lambda: self._take_lasso_step(rate, threshold / (2 * rate)),
            lambda weights: refit.apply_soft_threshold(descend(weights), threshold),
        )
        return {"ols": has_standard_loss, "ridge": has_standard_loss, "lasso": has_standard_step}
