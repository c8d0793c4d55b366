"""Semismooth Newton method on the dual, for an elastic net with far more non-zeros than rows.

Given the residuals r, each coefficient is soft_threshold(aᵀr, λ_lasso) / λ_ridge. The problem
therefore has n unknowns, and r minimises the piecewise quadratic ‖r‖² − 2 r·y + Σ λ_ridge w².
LARS would factorise a matrix as large as the support, and FISTA needs O(1/√λ_ridge) iterations.

Li, Sun and Toh, SIAM Journal on Optimization 28 (2018) 433.
"""

import numpy as np

from pmlfit._typing import Array
from pmlfit.penalised.designs import Design
from pmlfit.penalised.duality_gap import PathState, Penalty

MAX_ITERATIONS = 50  # between two checks of the duality gap
MAX_RETRIES = 10
STEP_LENGTHS = 0.5 ** np.arange(40)  # of the backtracking line search, down to 10⁻¹²


class SemismoothNewtonSolver:
    """A `path.ExactSolver` for λ_ridge > 0."""

    iteration_count = 0

    def __init__(self, design: Design, penalty: Penalty, columns: Array, start: PathState) -> None:
        self.columns = columns
        self.X, self.y = design.reduce_rows(columns)
        self.residuals = self.y - self.X @ start.w[columns]

    def solve(self, penalty: Penalty) -> Array:
        lasso, ridge = penalty.compute_weights(self.columns)

        def compute_coefficients(correlations: Array) -> Array:
            w: Array = (correlations - np.clip(correlations, -lasso, lasso)) / ridge
            return w

        for _ in range(MAX_ITERATIONS):
            correlations = self.residuals @ self.X
            w = compute_coefficients(correlations)
            active_columns = self.X[:, w != 0] / np.sqrt(ridge[w != 0])
            hessian = np.eye(len(self.y)) + active_columns @ active_columns.T
            step = np.linalg.solve(hessian, self.y - self.X @ w - self.residuals)
            change = step @ self.X
            if np.array_equal(np.sign(compute_coefficients(correlations + change)), np.sign(w)):
                # The full step stays on the same quadratic piece, so it reaches the minimum.
                self.residuals = self.residuals + step
                w += (w != 0) * change / ridge
                break
            for length in STEP_LENGTHS:
                derivative = step @ (self.residuals + length * step - self.y)
                derivative += change @ compute_coefficients(correlations + length * change)
                if derivative <= 0:
                    break
            self.residuals = self.residuals + length * step
        return w[None]

    def polish(self, penalty: Penalty) -> Array:
        return self.solve(penalty)  # the line search converges from any start

    def prepare_retry(self, failed: PathState, retry_count: int) -> bool:
        return retry_count <= MAX_RETRIES
