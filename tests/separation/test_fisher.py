import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from Fisher import Fisher
from pmlfit.backend import tf
from pmlfit.separation.roc import roc


def make_classes(p=3, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(1, 2, (60, p)), random.normal(0, 1, (25, p))


def train_fisher(*arguments):
    fisher = Fisher("test")
    fisher.CalcCoefficients(*arguments)
    return fisher


@given(st.integers(1, 6), st.integers(0, 10**6))
def test_the_slides_formula(p, seed):
    A, B = make_classes(p, seed)
    W, deltaMu = np.atleast_2d(np.cov(A.T) + np.cov(B.T)), A.mean(axis=0) - B.mean(axis=0)
    fisher = train_fisher(A, B)
    assert_allclose(fisher.alpha, np.linalg.solve(W, deltaMu))
    assert_allclose(fisher.Winv @ fisher.W, np.eye(p), atol=1e-12)
    FA, FB = fisher.ProcessData(A), fisher.ProcessData(B)
    assert_allclose(fisher.J, (FA.mean() - FB.mean()) ** 2 / (FA.var(ddof=1) + FB.var(ddof=1)))
    assert_allclose(FA.mean() + fisher.beta, -(FB.mean() + fisher.beta))
    assert fisher.CalcVal(A[0]) == pytest.approx(A[0] @ fisher.alpha)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * [1e9, 1, 1e-9],
        lambda X: X + np.array([1e9, 0, 0]),
        lambda X: np.column_stack([X, X[:, 0] - X[:, 1], np.full(len(X), 0.1)]),
        lambda X: np.column_stack([X, X[:, 0] + 1e9]),
        lambda X: np.column_stack([X[:, :2], X[:, 0] + 1e-7 * X[:, 2]]),
        tf.constant,
    ],
)
def test_units_offsets_and_redundancy_change_nothing(change):
    A, B = make_classes()
    plain, changed = train_fisher(A, B), train_fisher(change(A), change(B))
    assert_allclose(changed.J, plain.J, rtol=1e-6)
    assert np.array_equal(changed.Classify(change(A)), plain.Classify(A))


def test_data_frames_are_matched_by_name(capsys):
    A, B = (pd.DataFrame(events, columns=["u", "v", "w"]) for events in make_classes())
    fisher = train_fisher(A, B[["w", "u", "v"]])
    assert_allclose(fisher.ProcessData(A[["v", "w", "u"]]), A @ train_fisher(*make_classes()).alpha)
    fisher.Print()
    assert f"{fisher.alpha[1]:.6g}" in capsys.readouterr().out.split("\n  v ")[1]


def test_the_ranking_is_what_dropping_a_feature_costs():
    A, B = make_classes()
    fisher = train_fisher(A, B, "abc")
    for name, lost, alone in fisher.Ranking():
        j = "abc".index(name)
        assert_allclose(lost, fisher.J - train_fisher(np.delete(A, j, 1), np.delete(B, j, 1)).J)
        assert_allclose(alone, train_fisher(A[:, j], B[:, j]).J)


def test_a_perfect_separator_is_named():
    A, B = make_classes()
    A[:, 1], B[:, 1] = 1e-12, 0
    with pytest.raises(ValueError, match="'v': constant within each class"):
        train_fisher(A, B, "uvw")
    A[:, 1], B[:, 1] = A[:, 0] + 1, B[:, 0]
    with pytest.raises(ValueError, match="'u', 'v': a combination"):
        train_fisher(A, B, "uvw")


@pytest.mark.parametrize(
    ("B", "message"),
    [
        ([], "empty"),
        ([[1, 2, 3]], "at least 2"),
        (np.ones((5, 2)), "3 features"),
        ([[np.nan] * 3] * 2, "nan"),
    ],
)
def test_bad_classes(B, message):
    with pytest.raises(ValueError, match=message):
        train_fisher(make_classes()[0], B)


def test_use_before_training():
    with pytest.raises(ValueError, match="CalcCoefficients"):
        Fisher("new").ProcessData([[1, 2]])


def test_roc_area_with_ties():
    A, B = (events[:, 0].round() for events in make_classes())
    assert roc(A, B).area == pytest.approx(roc_auc_score([1] * 60 + [0] * 25, [*A, *B]))


def test_the_ranking_starts_with_the_feature_that_separates_best():
    A, B = np.random.default_rng(0).normal(size=(2, 500, 3))
    ranking = train_fisher(A + np.array([1, 3, 0]), B, "abc").Ranking()
    assert [name for name, _, _ in ranking] == ["b", "a", "c"]
