import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import pmlfit
from ising import Chain, learn, regression
from ising.pairs import PairDesign

# Computed independently with NumPy and scikit-learn. For each λ: ridge's train and test R², then
# LASSO's train and test R² and neighbour coupling.
EXPECTED_SCORES = {
    1e-4: [1.000000, 0.595377, 1.000000, 1.000000, 1.000000],
    0.01: [1.000000, 0.595375, 1.000000, 1.000000, 0.999970],
    1: [0.999999, 0.595148, 0.999992, 0.999990, 0.996981],
    10: [0.999906, 0.593006, 0.999181, 0.998990, 0.969805],
    100: [0.993481, 0.567938, 0.918098, 0.899013, 0.698053],
    1000: [0.849266, 0.385865, 0.000000, -0.025308, 0],
    1e5: [0.042315, -0.011205, 0.000000, -0.025308, 0],
}


def test_scores_match_the_notebook_table(lesson):
    lams = " ".join(map(str, EXPECTED_SCORES))
    result = lesson("Ising", f"--json --no_plots --run_studies False --lams {lams}").json
    ridge, lasso, ols = result["ridge"], result["lasso"], result["ols"]
    scores = np.transpose([ridge["train_r2"], ridge["test_r2"], *lasso.values()])
    assert_allclose(scores, list(EXPECTED_SCORES.values()), atol=1e-5)
    assert_allclose(ols["test_r2"], [0.595377] * 7, atol=1e-6)
    assert_allclose(ols["neighbour_coupling"], [0.515780] * 7, atol=1e-6)


def test_samples_match_the_notebook():
    spins = np.random.RandomState(12).choice([-1, 1], size=(600, 40))
    samples = Chain.ring().sample(600)
    assert np.array_equal(samples.spins, spins)
    assert np.array_equal(samples.energies, -np.sum(spins * np.roll(spins, 1, axis=1), axis=1))


@pytest.mark.parametrize(("method", "solver"), [("ridge", pmlfit.ridge), ("lasso", pmlfit.lasso)])
def test_pair_design_equals_the_full_design(method, solver):
    train = Chain.ring(8).sample(20, noise=0.5)
    full_design = (train.spins[:, :, None] * train.spins[:, None, :]).reshape(20, 64)
    (model,) = learn(train, method, np.array([2.0]), closed_form=True)
    assert_allclose(
        model.couplings.ravel(), -solver(full_design, train.energies, 2).coef, atol=1e-6
    )


@pytest.mark.parametrize(
    ("closed_form", "max_descent_column_count"), [(True, 1024), (False, 1024), (False, 100)]
)
def test_matrix_free_lasso_matches_scikit_learn(monkeypatch, closed_form, max_descent_column_count):
    monkeypatch.setattr(regression, "MAX_DENSE_CELL_COUNT", 0)
    monkeypatch.setattr(PairDesign, "max_descent_column_count", max_descent_column_count)
    train = Chain.ring(30).sample(400, noise=2)
    j, k = np.triu_indices(30, 1)
    X = train.spins[:, j] * train.spins[:, k]
    for lams in ([20.0], [20.0, 200.0, 20.0]):
        models = learn(train, "lasso", np.array(lams), closed_form=closed_form)
        for lam, model in zip(lams, models, strict=True):
            peer = Lasso(lam / 400, tol=1e-12).fit(X.astype(float), train.energies)
            parameters = [model.offset, *(-2 * model.couplings[j, k])]
            tolerance = 1e-9 if closed_form else 1e-5
            assert_allclose(parameters, [peer.intercept_, *peer.coef_], atol=tolerance)


@pytest.mark.parametrize(("L", "n"), [(30, 400), (200, 5000)])
def test_lasso_finds_random_and_next_nearest_couplings(L, n):
    chain = Chain.ring(L, J=1, J2=-0.4, disorder=0.5)
    (model,) = learn(chain.sample(n), "lasso", np.array([0.01]))
    assert_allclose(model.couplings, chain.couplings, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--noise 2", "--n_train 100"])
def test_noisy_and_undersampled_lessons_are_certified(lesson, flags):
    run = lesson("Ising", f"--json --no_plots --run_studies False {flags}")
    assert run.status == 0
    assert run.json["lasso"]["train_r2"][0] > 0.9999 > run.json["lasso"]["test_r2"][0]


def test_fields_cannot_learn_a_pairwise_energy(lesson):
    lasso = lesson("Ising", "--json --ansatz one-body").json["lasso"]
    assert max(lasso["test_r2"]) < 0.02 and lasso["neighbour_coupling"][0] is None


@pytest.mark.parametrize(("lam", "message"), [(0, "least squares"), (-1, "lams")])
def test_matrix_free_lasso_needs_positive_lambdas(lam, message):
    with pytest.raises(pmlfit.InputError, match=message):
        learn(Chain.ring(200).sample(3000), "lasso", np.array([10, lam]))
