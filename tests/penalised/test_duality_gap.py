"""The bounds on suboptimality, against the primal and dual objectives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pmlfit
from pmlfit.penalised.designs import GramDesign
from pmlfit.penalised.duality_gap import Penalty, compute_curvature_gaps, compute_relative_gaps
from tests.penalised.problems import make_problem


@pytest.mark.parametrize(("lam_lasso", "lam_ridge"), [(5, 0), (0, 5)])
def test_gap_is_primal_minus_dual(lam_lasso, lam_ridge):
    X, y = make_problem()
    A, b, w = X - X.mean(axis=0), y - y.mean(), np.linspace(-0.3, 0.3, 8)
    r = b - A @ w
    primal = r @ r + lam_ridge * w @ w + 2 * lam_lasso * np.abs(w).sum()
    if lam_lasso:
        feasible = r * min(1, lam_lasso / np.abs(r @ A).max())
        dual = b @ b - (b - feasible) @ (b - feasible)
    else:
        dual = b @ b - (b - r) @ (b - r) - (r @ A) @ (r @ A) / lam_ridge
    penalty = Penalty(np.array([lam_lasso]), np.array([lam_ridge]), np.ones(8), np.ones(8))
    at_w = w[None], (r @ A)[None], np.array([r @ r])
    assert compute_relative_gaps(penalty, *at_w, np.zeros((1, 8))) == pytest.approx(
        1 - dual / primal
    )


def test_curvature_bound_is_tight_for_orthogonal_columns():
    A, b, w = 2 * np.eye(3), np.array([4.0, -6, 0.2]), np.array([1.5, -2, 0])
    best = np.sign(b) * np.maximum(np.abs(b) / 2 - 1 / 4, 0)
    at_w, at_best = (np.sum((b - A @ v) ** 2) + 2 * np.abs(v).sum() for v in (w, best))
    r, penalty = b - A @ w, Penalty(np.ones(1), np.zeros(1), np.ones(3), np.ones(3))
    design = GramDesign(3, A.T @ A, b @ A, b @ b)
    gap = compute_curvature_gaps(design, penalty, w[None], (r @ A)[None], np.array([r @ r]))
    assert gap == pytest.approx(1 - at_best / at_w)


def test_elastic_net_gap_uses_the_tighter_dual():
    (X, y), lasso, ridge = make_problem(), 5.0, 300.0
    A, b = X - X.mean(axis=0), y - y.mean()
    W = pmlfit.elastic_net(X, y, lasso, ridge).coef * np.array([[1.1], [0.5]])
    R = b - W @ A.T
    chi2 = np.sum(R**2, axis=1)
    primal = chi2 + ridge * np.sum(W**2, axis=1) + 2 * lasso * np.abs(W).sum(axis=1)
    dual = 2 * R @ b - chi2 - np.sum(np.maximum(np.abs(R @ A) - lasso, 0) ** 2, axis=1) / ridge
    penalty = Penalty(np.full(2, lasso), np.full(2, ridge), np.ones(8), np.ones(8))
    assert_allclose(compute_relative_gaps(penalty, W, R @ A, chi2, 0 * W), 1 - dual / primal)
