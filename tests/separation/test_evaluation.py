"""Weights, cuts and held-out figures, in Python and through the command."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import roc_auc_score

import pmlfit
from Fisher import Fisher
from pmlfit import InputError
from tests.support import ROOT


def make_sample(n=400, seed=0, negative=0.1):
    random = np.random.default_rng(seed)
    A, B = random.normal([1, 0.5, 0], [1, 2, 1], (n, 3)), random.normal(0, 1, (n + 50, 3))
    wA, wB = np.exp(A[:, 2] / 2), random.uniform(0.5, 2, len(B))
    return A, B, *(w * np.where(random.random(len(w)) < negative, -0.5, 1) for w in (wA, wB))


def train_fisher(A, B, wA=None, wB=None, columns=None):
    fisher = Fisher()
    fisher.CalcCoefficients(A, B, columns, weightsA=wA, weightsB=wB)
    return fisher


def compute_moments(x, w):
    mean = w @ x / w.sum()
    return mean, (x - mean).T * w @ (x - mean) / (w.sum() - w @ w / w.sum())


def compute_alpha(A, B, wA, wB):
    (muA, CA), (muB, CB) = compute_moments(A, wA), compute_moments(B, wB)
    return np.linalg.solve(CA + CB, muA - muB)


def compute_pairwise_auc(FA, FB, wA, wB):
    return wA @ ((FA[:, None] > FB) + (FA[:, None] == FB) / 2) @ wB / wA.sum() / wB.sum()


@given(st.integers(0, 10**6), st.sampled_from([0, 0.1]), st.sampled_from([1, 1e-200, 1e200]))
def test_the_weighted_formula(seed, negative, scale):
    A, B, wA, wB = make_sample(seed=seed, negative=negative)
    wB[:5], B[:5] = 0, 1e12
    assert_allclose(
        train_fisher(A, B, scale * wA, wB).alpha, compute_alpha(A, B, wA, wB), atol=1e-12
    )


def test_equal_weights_change_nothing():
    A, B, *_ = make_sample()
    expected = np.linalg.solve(np.cov(A.T) + np.cov(B.T), A.mean(axis=0) - B.mean(axis=0))
    assert_allclose(train_fisher(A, B, 0.01, np.full(len(B), 7)).alpha, expected)


@pytest.mark.parametrize("negative", [0, 0.1])
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * [1e9, 1, 1e-9] + [1e17, 0, 0],
        lambda X: np.column_stack([X, X[:, 0] - X[:, 1], np.full(len(X), 0.1)]),
        lambda X: np.column_stack([X[:, :2], X[:, 0] + 1e-7 * X[:, 2]]),
    ],
)
def test_weights_lose_no_digits(change, negative):
    A, B, wA, wB = make_sample(negative=negative)
    J = compute_alpha(A, B, wA, wB) @ (compute_moments(A, wA)[0] - compute_moments(B, wB)[0])
    assert pytest.approx(J, rel=1e-6) == train_fisher(change(A), change(B), wA, wB).J


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1, -1], "sum to 0"),
        ([-1, -1, -1, -1], "sum to -4"),
        ([0, 0, 0, 0], "sum to 0"),
        ([5, -2, 1, -1], "effective"),
        ([1, 1, 1, -0.5], "W is not positive definite"),
        ([1, 1, 1], "3 values where 4"),
        ([1, 1, 1, np.nan], "weightsA holds nan"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(InputError, match=message):
        train_fisher([[0], [1], [2], [30]], [[0], [1], [2]], weights)


def test_a_negative_variance_along_a_combination_is_refused():
    A = np.array([[1, 1], [-1, -1], [2, 2], [-2, -2], [1, -1], [-1, 1]])
    with pytest.raises(InputError, match="W is not positive definite"):
        train_fisher(A, 0.1 * A, [1, 1, 1, 1, -0.2, -0.2])


def test_names_pick_columns_and_never_relabel_them():
    A, B, *_ = make_sample()
    dfA, dfB = (pd.DataFrame(x, columns=["u", "v", "w"]) for x in (A, B))
    expected = compute_alpha(A[:, [1, 0]], B[:, [1, 0]], np.ones(len(A)), np.ones(len(B)))
    for first, second in [(dfA, dfB), (dict(dfA), dict(dfB[["w", "v", "u"]])), (A[:, [1, 0]], dfB)]:
        fisher = train_fisher(first, second, columns=["v", "u"])
        assert_allclose(fisher.alpha, expected)
        assert fisher.Ranking()[0][0] == "u"
        assert fisher.CalcVal(dfA.iloc[0]) == pytest.approx(A[0, [1, 0]] @ expected)
    renamed = train_fisher(dfA, dfB, columns=["a", "b", "c"])
    assert renamed.Ranking()[0][0] == "a"
    assert_allclose(renamed.ProcessData(dfA[["w", "v", "u"]]), A @ renamed.alpha)
    with pytest.raises(InputError, match="'typo'"):
        train_fisher(dfA, dfB, columns=["v", "u", "typo"])
    with pytest.raises(InputError, match="indexes"):
        train_fisher(dfA, dfB, dfA["u"].abs()[::-1])


def test_evaluate_is_weighted():
    fisher, (A, B, wA, wB) = train_fisher(*make_sample()), make_sample(seed=1)
    result = fisher.Evaluate(A, B, weightsA=wA, weightsB=wB)
    FA, FB = A @ fisher.alpha + fisher.beta, B @ fisher.alpha + fisher.beta
    assert result.auc == pytest.approx(compute_pairwise_auc(FA, FB, wA, wB))
    assert_allclose(result.efficiencies, [wA @ (FA > 0) / wA.sum(), wB @ (FB > 0) / wB.sum()])
    resamples = np.random.default_rng(0).poisson(1, (4000, len(A))) * wA
    spread = np.std(resamples @ (FA > 0) / resamples.sum(axis=1))
    assert result.efficiency_errors[0] == pytest.approx(spread, rel=0.05)


def test_unweighted_errors_and_ks_probabilities():
    (A, B, *_), (testA, testB, *_) = make_sample(), make_sample(seed=1)
    fisher = train_fisher(A, B)
    result = fisher.Evaluate(testA + 0.1, testB - 100)
    efficiency = np.mean(fisher.Classify(testA + 0.1))
    assert_allclose(
        result.efficiency_errors, [np.sqrt(efficiency * (1 - efficiency) / 400), 1 / 451]
    )
    p_value = stats.ks_2samp(A @ fisher.alpha, (testA + 0.1) @ fisher.alpha).pvalue
    assert_allclose(result.ks_probabilities, [p_value, 0], atol=0.02)


@pytest.mark.parametrize("target", [0.3, 0.9, 1])
def test_the_cut_for_an_efficiency_is_the_tightest_that_reaches_it(target):
    A, B, wA, wB = make_sample(negative=0)
    fisher = train_fisher(A, B, wA, wB)
    fisher.ChooseCut(efficiency=target)
    passed = fisher.Classify(A)
    last = wA[passed][fisher.ProcessData(A[passed]).argmin()]
    assert wA[passed].sum() - last < (target - 1e-12) * wA.sum() <= wA[passed].sum()


def test_the_cut_for_yields_beats_every_other():
    A, B, wA, wB = make_sample(negative=0)
    fisher = train_fisher(A, B, wA, wB)
    fisher.ChooseCut(yields=(50, 1000))
    FA, FB = A @ fisher.alpha, B @ fisher.alpha
    cuts = np.append(-fisher.beta, FA - 1e-12)[:, None]
    S, background = 50 * (cuts < FA) @ wA / wA.sum(), 1000 * (cuts < FB) @ wB / wB.sum()
    significance = S / np.sqrt(S + background)
    assert significance[0] == pytest.approx(significance.max())


@pytest.mark.parametrize(
    "goal",
    [
        {"efficiency": 90},
        {"efficiency": 0},
        {"yields": (1, -1)},
        {"efficiency": 1, "yields": (1, 1)},
    ],
)
def test_bad_cuts(goal):
    with pytest.raises(InputError, match=r"efficiency|yield"):
        train_fisher(*make_sample()).ChooseCut(**goal)


def test_one_long_tailed_feature_cannot_overtrain():
    random = np.random.default_rng(0)
    A, B = random.lognormal(2.5, 2, 2000), random.lognormal(0, 2, 2000)
    result = train_fisher(A, B).CrossValidate(A, B)
    assert result.auc == pytest.approx(roc_auc_score([1] * 2000 + [0] * 2000, [*A, *B]), abs=1e-6)
    ax = result.plot()
    heights, edges, _ = ax.patches[0].get_data()
    assert (heights @ np.diff(edges), len(ax.containers)) == (pytest.approx(1), 2)
    assert np.max(heights * np.diff(edges)) < 0.4


def test_held_out_events_expose_overtraining():
    A, B = np.random.default_rng(0).normal(size=(2, 100, 60))
    fisher = train_fisher(A, B)
    result = fisher.CrossValidate(A, B)
    assert fisher.Evaluate(A, B).auc > 0.75 and result.auc < 0.62
    assert max(result.ks_probabilities) < 0.05


def test_only_a_separate_test_set_shows_ks_probabilities():
    A, B, *_ = make_sample()
    fisher = train_fisher(A, B)
    for result, is_shown in [(fisher.CrossValidate(A, B), False), (fisher.Evaluate(A, B), True)]:
        legend = "".join(result.plot().get_legend_handles_labels()[1])
        assert ("KS" in repr(result), "KS" in legend) == (is_shown, is_shown)


def test_a_weighted_efficiency_of_0_or_1_has_wilsons_error_for_the_effective_count():
    fisher = train_fisher([[2], [3], [4]], [[-2], [-3], [-4]])
    weights = [3, 1, 1, 1, 1, 1, 1, 3]  # (Σw)² / Σw² = 6, for 8 events
    result = fisher.Evaluate(np.full(8, 5), np.full(8, -5), weightsA=weights, weightsB=weights)
    wilson = stats.binomtest(0, 6).proportion_ci(stats.chi2.cdf(1, 1), method="wilson")
    assert result.efficiencies == (1, 0)
    assert_allclose(result.efficiency_errors, wilson.high)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_large_background_yield_does_not_inflate_the_significance(is_weighted):
    yields, pulls = (100, 100_000), []
    for seed in range(40):
        random = np.random.default_rng(seed)
        A, B = random.normal([[[1, 0.8]], [[0, 0]]], size=(2, 300, 2))
        weights = {"weightsB": random.lognormal(0, 0.7, 300) if is_weighted else None}
        fisher = train_fisher(A, B, None, weights["weightsB"])
        fisher.ChooseCut(yields=yields)
        value, error = fisher.CrossValidate(A, B, **weights).compute_significance(yields)
        z = (np.array([fisher.alpha @ [1, 0.8], 0]) + fisher.beta) / np.linalg.norm(fisher.alpha)
        S, background = yields * stats.norm.cdf(z)
        pulls.append((value - S / np.sqrt(S + background)) / error)
    # The folds' cuts differ from the final one, which can only lower their pooled significance.
    assert -0.6 < np.mean(pulls) < 0.2 and max(pulls) < 3


def test_a_negligible_background_needs_no_passing_events():
    A, B = np.random.default_rng(0).normal([[10], [0]], size=(2, 50))
    fisher = train_fisher(A, B)
    fisher.ChooseCut(yields=(1000, 100))
    assert fisher.Classify(A).all() and not fisher.Classify(B).any()


def test_each_fold_chooses_its_cut_without_its_test_events():
    A, B = np.random.default_rng(0).normal(size=(2, 100, 60))
    fisher = train_fisher(A, B)
    fisher.ChooseCut(efficiency=0.8)
    random = np.random.default_rng(0)
    foldA, foldB, passed = random.permutation(100) % 5, random.permutation(100) % 5, []
    for k in range(5):
        alpha = compute_alpha(A[foldA != k], B[foldB != k], np.ones(80), np.ones(80))
        scores = np.sort(np.append(A[foldA != k] @ alpha, B[foldB != k] @ alpha))
        last = np.sort(A[foldA != k] @ alpha)[16]
        passed += list(A[foldA == k] @ alpha > (last + scores[scores < last][-1]) / 2)
    assert fisher.CrossValidate(A, B).efficiencies[0] == pytest.approx(np.mean(passed))
    assert np.mean(passed) < 0.7


@pytest.mark.parametrize("named", [False, True])
def test_a_saved_discriminant_applies_its_cut(named):
    A, B, wA, wB = make_sample()
    fisher = train_fisher(A, B, wA, wB, "uvw" if named else None)
    fisher.ChooseCut(efficiency=0.5)
    pmlfit.save(fisher, "m.json")
    cut, F = pmlfit.load("m.json"), A @ compute_alpha(A, B, wA, wB)
    frame = pd.DataFrame(A, columns=["u", "v", "w"])
    assert_allclose(cut.ProcessData(frame[["w", "v", "u"]] if named else frame), F)
    assert cut.CalcVal(A[0]) == pytest.approx(F[0])
    assert np.array_equal(cut.Classify(A), F + fisher.beta > 0)


@pytest.mark.parametrize(("model", "message"), [(Fisher(), "CalcCoefficients"), ([1], "list")])
def test_only_a_trained_model_is_saved(model, message):
    with pytest.raises(InputError, match=message):
        pmlfit.save(model, "m.json")


def test_a_version_1_discriminant_has_the_same_methods():
    cut = pmlfit.load(ROOT / "tests" / "models" / "fisher.json")
    irises = pd.read_csv(ROOT / "pmlfit" / "datasets" / "iris.csv")[50:]
    A, B = irises[:50].iloc[:, :4].to_numpy(), irises[50:].iloc[:, :4].to_numpy()
    assert cut.CalcVal(irises.iloc[0]) == pytest.approx(A[0] @ train_fisher(A, B).alpha)
    assert np.mean(cut.Classify(irises) == (irises["species"] == "versicolor")) == 0.97


@pytest.fixture
def files():
    A, B, wA, wB = make_sample()
    signal = pd.DataFrame({"u": A[:, 0], "v": A[:, 1], "z": A[:, 2], "w": wA})
    background = pd.DataFrame({"w": wB, "z": B[:, 2], "extra": 1.5, "v": B[:, 1], "u": B[:, 0]})
    signal.to_csv("sig.csv")
    background.to_csv("bkg.csv", sep=";", index=False)
    both = pd.concat([background.assign(kind="background"), signal.assign(kind="signal")])
    both.drop(columns="extra")[[*signal, "kind"]].to_csv("both.csv", index=False)
    return A, B, wA, wB


@pytest.mark.parametrize("source", ["sig.csv bkg.csv", "both.csv --label kind"])
def test_the_command_weights_two_files_or_one(command, files, source):
    A, B, wA, wB = files
    alpha = compute_alpha(*files)
    result = command("fisher", *source.split(), "--weight", "w", "--json", "--plot", "p.png").json
    assert (result["names"], result["counts"]) == (["u", "v", "z"], [400, 450])
    assert_allclose(result["alpha"], alpha)
    assert result["auc_train"] == pytest.approx(compute_pairwise_auc(A @ alpha, B @ alpha, wA, wB))
    assert result["auc"] == pytest.approx(result["auc_train"], abs=0.02)


def test_formulas_conditions_and_cuts_reach_predict(command, files):
    flags = ["--x", "u", "abs(v)", "--where", "z>-1", "--weight", "abs(w)", "--efficiency", "0.9"]
    result = command("fisher", "sig.csv", "bkg.csv", *flags, "--save", "m.json", "--json").json
    A, B, wA, wB = files
    xA, xB = (np.column_stack([x[:, 0], np.abs(x[:, 1])]) for x in (A, B))
    inA, inB = A[:, 2] > -1, B[:, 2] > -1
    assert_allclose(result["alpha"], compute_alpha(xA[inA], xB[inB], abs(wA[inA]), abs(wB[inB])))
    assert result["efficiency"][0] == pytest.approx(0.9, abs=2 * result["efficiency_err"][0])
    rows = pd.read_csv(io.StringIO(command("predict", "m.json", "sig.csv").out))
    efficiency = np.average((rows["class"] == "sig")[inA], weights=abs(wA[inA]))
    assert efficiency == pytest.approx(0.9, abs=0.01)


def test_the_significance_is_that_of_the_held_out_efficiencies(command, files):
    flags = ["fisher", "sig.csv", "bkg.csv", "--weight", "w", "--yields", "50", "1000"]
    result = command(*flags, "--json").json
    S, B = np.multiply([50, 1000], result["efficiency"])
    assert result["significance"] == pytest.approx(S / np.sqrt(S + B))
    draws = np.random.default_rng(0).normal(
        result["efficiency"], result["efficiency_err"], (9999, 2)
    )
    spread = np.std(50 * draws[:, 0] / np.sqrt(draws @ [50, 1000]))
    assert result["significance_err"] == pytest.approx(spread, rel=0.2)
    assert f"{S / np.sqrt(S + B):.2f} ± " in command(*flags).out
    assert result["efficiency"][1] < command(*flags[:5], "--json").json["efficiency"][1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bkg.csv sig.csv --x u extra", "In sig.csv: The model needs a column named 'extra'"),
        ("sig.csv", "--label"),
        ("sig.csv bkg.csv --label u", "either"),
        ("sig.csv bkg.csv --x u --save bkg.csv", "is the input"),
        ("sig.csv bkg.csv --x u --efficiency 90", "fraction"),
        ("sig.csv bkg.csv --x u --weight 0-abs(w)", "sum to"),
    ],
)
def test_the_command_refuses(command, files, arguments, message):
    run = command("fisher", *arguments.split())
    assert (run.status, run.out) == (2, "") and message in run.err


def test_dates_count_from_one_origin_in_both_files_and_later(command):
    Path("a.csv").write_text("day\n2024-02-01\n2024-02-02\n2024-02-03\n")
    Path("b.csv").write_text("day\n2024-01-01\n2024-01-02\n2024-01-03\n")
    flags = ["--x", "day", "--save", "m.json", "--plot", "p.png", "--json"]
    assert command("fisher", "a.csv", "b.csv", *flags).json["alpha"] == [pytest.approx(31 / 2)]
    Path("later.csv").write_text("day\n2024-01-17\n2024-01-18\n")  # on either side of halfway
    for model in ("m.json", ROOT / "tests" / "models" / "cut-2.json"):
        predicted = pd.read_csv(io.StringIO(command("predict", model, "later.csv").out))
        assert predicted["class"].tolist() == ["b", "a"]


def test_too_few_rows_to_hold_out_still_draw(command):
    Path("d.csv").write_text("u,kind\n1,a\n2.5,a\n5,b\n7,b\n")
    run = command("fisher", "d.csv", "--label", "kind", "--plot", "p.png")
    assert "Training failed on fold 1 of folds=5" in run.out and Path("p.png").exists()


def test_the_folds_are_trained_and_tested_with_the_weights():
    A, B, wA, _ = make_sample()
    wB = np.exp(B[:, 1] - B[:, 2])
    result = train_fisher(A, B, wA, wB).CrossValidate(A, B, weightsA=wA, weightsB=wB)
    random, efficiency = np.random.default_rng(0), 0
    foldA, foldB = random.permutation(len(A)) % 5, random.permutation(len(B)) % 5
    for k in range(5):
        a, b, wa, wb = A[foldA != k], B[foldB != k], wA[foldA != k], wB[foldB != k]
        midpoint = (compute_moments(a, wa)[0] + compute_moments(b, wb)[0]) / 2
        efficiency += wB[foldB == k] @ (
            (B[foldB == k] - midpoint) @ compute_alpha(a, b, wa, wb) > 0
        )
    assert result.efficiencies[1] == pytest.approx(efficiency / wB.sum())
