"""The lessons of Shiu's lecture, edited and not, against independently computed numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge, lars_path
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import PracticalMachineLearning as pml
from pmlfit import course
from tests.support import QUIET, ROOT

GAUSSIAN_X = "X = random.standard_normal((rows, len(w_true)))"
SHORT_SIMULATION = QUIET + "--max_ratio 0.5 --max_degree 4 "
DIABETES = 'X, y, names = pml.dataset("diabetes")'
CHI2 = "tf.reduce_sum((y - model(X)) ** 2)"
LINE_DATA = (
    "x, y = pml.line_data(n, -1, 1, gradient=w_true[1], intercept=w_true[0], "
    "noise=sigma, seed=seed)"
)
RING = "chain = ising.Chain.ring(L, J, J2, disorder, seed)"
SMALL_RING = QUIET + "--L 8 --n_train 50 --lams 1 10 "


def compute_held_out_error(estimator, X, y, fold_count):
    folds = PredefinedSplit(np.random.default_rng(0).permutation(len(y)) % fold_count)
    return np.mean((y - cross_val_predict(estimator, X, y, cv=folds)) ** 2)


def get_labels(figure):
    return {line.get_label() for ax in figure.axes for line in ax.lines}


@pytest.fixture
def saved_figures(monkeypatch):
    """The figures that a lesson saves, by name. They are not rendered."""
    figures = {}
    monkeypatch.setattr(course.Lesson, "save", lambda _, name, f: figures.update({name: f}))
    return figures


class TestGeneralisation:
    def test_errors_match_their_formulas(self, lesson):
        run = lesson("Generalisation", QUIET)
        result = run.json
        index = result["p"].index
        assert result["E_in"][index(10)] == pytest.approx(0.5, rel=0.07)
        assert result["E_out_same_X"][index(10)] == pytest.approx(1.5, rel=0.07)
        assert result["E_out_exact"][index(10)] == pytest.approx(2.111, abs=1e-3)
        for p in (4, 10, 30, 60):
            simulated = [result["E_out"][index(p)], result["E_out_test"][index(p)]]
            assert_allclose(simulated, result["E_out_exact"][index(p)], rtol=0.07)
        assert result["E_out"][index(20)] is None
        assert result["E_out_median"][index(20)] > 10 * result["E_out_ridge"][index(20)]

        formula, library_ols, by_svd, library_ridge = run.names["checks"].values()
        assert_allclose([formula, by_svd], [library_ols, library_ridge])
        *_, lengths, errors = np.transpose(list(run.names["family"].values()))
        assert_allclose(lengths**2, lengths[2] ** 2 + np.arange(-2, 3) ** 2)
        assert not errors.any()

    def test_bias_variance_and_cross_validation(self, lesson):
        run = lesson("Generalisation", SHORT_SIMULATION + "--trials 2")
        result, x, y = run.json["polynomial"], run.names["x"], run.names["y"]
        grid = np.linspace(0, 1, 400)
        for index, degree in enumerate(result["degrees"]):
            X = np.vander(x, degree + 1)
            smoother = np.vander(grid, degree + 1) @ np.linalg.pinv(X)
            bias = smoother @ np.sin(2 * np.pi * x) - np.sin(2 * np.pi * grid)
            variance = 0.25**2 * np.mean(np.sum(smoother**2, axis=1))
            assert result["bias2"][index] == pytest.approx(np.mean(bias**2), abs=1e-3)
            assert result["variance"][index] == pytest.approx(variance, rel=0.2)
            expected = compute_held_out_error(LinearRegression(), X, y, 5)
            assert result["E_cv"][index] == pytest.approx(expected)
        assert run.names["check"].error[0] == pytest.approx(min(result["E_cv"]))

    @pytest.mark.parametrize(
        "edit",
        [
            (GAUSSIAN_X, "X = random.uniform(0, 1, (rows, len(w_true)))"),
            (GAUSSIAN_X, GAUSSIAN_X + " * 0.1"),
            (GAUSSIAN_X, "X = random.choice([0.0, 1.0], (rows, len(w_true)))"),
            ("y = X @ w_true + sigma", "y = np.sin(3 * X @ w_true) + 2 * sigma"),
            ("np.mean(values**2)", "np.mean(np.abs(values))"),
            ("    rows, columns = X.shape", "    return ridge(X, y)\n    rows, columns = X.shape"),
        ],
    )
    def test_endless_error_follows_an_edit(self, lesson, edit):
        result = lesson("Generalisation", SHORT_SIMULATION + "--trials 60", edit).json
        assert_allclose(result["E_out"], result["E_out_test"], rtol=0.1)
        assert set(result["E_out_exact"]) == {None}

    def test_own_points_have_no_truth(self, lesson, saved_figures):
        edit = "\ny = observe(x, np.random.default_rng(curve_seed))", "\nx += 9; y = np.exp(-x)"
        run = lesson("Generalisation", "--json --trials 2 --max_ratio 0.1 --max_degree 4", edit)
        result = run.json["polynomial"]
        assert result["E_out"] is None and "bias2" not in result and result["best"] == 4
        assert "truth" not in get_labels(saved_figures["polynomials"])


class TestRegularisation:
    @pytest.mark.parametrize(("lam_ridge", "lam_lasso"), [(1, 450), (1000, 100), (0.2, 1000)])
    def test_descent_matches_scikit_learn(self, lesson, lam_ridge, lam_lasso):
        flags = f"--lam_ridge {lam_ridge} --lam_lasso {lam_lasso} --folds 2"
        run = lesson("Regularisation", QUIET + flags)
        X, y = run.names["X"], run.names["y"]
        ridge = Ridge(lam_ridge).fit(X, y).coef_
        lasso = Lasso(lam_lasso / len(y), tol=1e-14).fit(X, y).coef_
        for route in ("descent", "exact"):
            assert_allclose(run.json[route]["ridge"], ridge, atol=1e-5)
            assert_allclose(run.json[route]["lasso"], lasso, atol=1e-5)
            assert np.array_equal(np.equal(run.json[route]["lasso"], 0), lasso == 0)
        assert_allclose(run.names["w_svd"], ridge)
        assert np.all(run.names["plain_history"].path[1:] != 0)

    @pytest.mark.parametrize("lam", [450, 900])  # 900 leaves a single non-zero weight
    def test_editing_only_the_lasso_loss_is_not_converged(self, lesson, lam):
        edit = "chi2() + 2 * lam_lasso", "chi2() + lam_lasso"
        run = lesson("Regularisation", f"--no_plots --folds 2 --lam_lasso {lam}", edit)
        assert "LASSO: stopped" in run.out and "another loss" in " ".join(run.out.split())

    def test_path_cross_validation_and_small_study(self, lesson):
        run = lesson("Regularisation", QUIET)
        result, X, y = run.json, run.names["X"], run.names["y"]
        assert run.names["ridge"].is_standard and run.names["lasso"].is_standard
        assert result["order"] == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
        knots = [949.4353, 889.3138, 452.8957, 316.0734, 130.1295, 88.7843, 68.9648, 19.9812]
        assert_allclose(result["knots"], [*knots, 5.4775, 5.0882], atol=1e-4)

        expected = compute_held_out_error(Ridge(result["best_lam"]["ridge"]), X, y, 10)
        assert run.names["ridge_cv"].best_error == pytest.approx(expected)

        train, test = run.names["train_rows"], run.names["test_rows"]
        lams, errors = result["few"]["lam"], result["few"]["E_out"]
        peers = {
            "ols": LinearRegression(),
            "ridge": Ridge(lams["ridge"]),
            "lasso": Lasso(lams["lasso"] / len(train), tol=1e-12, max_iter=10**5),
        }
        for method, peer in peers.items():
            residuals = y[test] - peer.fit(X[train], y[train]).predict(X[test])
            assert errors[method] == pytest.approx(np.mean(residuals**2), rel=1e-5)
        assert max(errors["ridge"], errors["lasso"]) < 0.85 * errors["ols"]

    @pytest.mark.parametrize("scale", ["X.std(axis=0)", "1"])
    def test_grid_follows_the_scale_of_the_columns(self, lesson, scale):
        edit = "np.linalg.norm(X, axis=0)", scale
        run = lesson("Regularisation", QUIET + "--training_epochs 5", edit)
        X, y = run.names["X"], run.names["y"]
        alphas, _, path = lars_path(X, y, method="lasso")
        knots = len(y) * alphas[(path != 0).argmax(axis=1) - 1]
        assert run.status == 0
        assert run.json["order"] == list(np.argsort(-knots) + 1)
        assert_allclose(run.json["knots"], np.sort(knots)[::-1], rtol=1e-6)
        for validation in run.names["validations"].values():
            assert validation.lams.min() < validation.one_se_lam < validation.lams.max()

    @pytest.mark.slow
    def test_elastic_net_step_reaches_every_result(self, lesson):
        edit = "        value = chi2()", "        value = ridge_loss()"
        run = lesson("Regularisation", "--no_plots --folds 2", edit)
        X, y, validation = run.names["X"], run.names["y"], run.names["lasso_cv"]

        def fit(X, lam):
            return ElasticNet((lam + 1) / 442, l1_ratio=lam / (lam + 1), tol=1e-14).fit(X, y).coef_

        assert "Ridge: converged" in run.out and "LASSO: stopped" in run.out
        assert_allclose(run.names["lasso_history"].last, fit(X, 450), atol=1e-6)
        assert_allclose(validation.path[50], fit(X, validation.lams[50]), atol=1e-6)
        assert_allclose(run.names["diamond"].solution, fit(run.names["X_pair"], 450), atol=1e-6)
        column, knot = run.names["order"][3], run.names["knots"][3]
        assert fit(X, knot + 0.001)[column] == 0 != fit(X, knot - 0.001)[column]

    @pytest.mark.slow
    def test_row_weights_are_split_with_the_folds(self, lesson):
        edits = (
            (CHI2, "tf.reduce_sum(row_weights * (y - model(X)) ** 2)"),
            (DIABETES, f"row_weights = np.linspace(0.1, 2, 442)\n{DIABETES}"),
            ("y = y - y.mean()", ""),
        )
        run = lesson("Regularisation", QUIET + "--folds 2", *edits)
        X, y, weights = (run.names[name] for name in ("X", "y", "row_weights"))
        peer = Ridge(run.json["best_lam"]["ridge"], fit_intercept=False)
        in_first = np.random.default_rng(0).permutation(442) % 2 == 0
        residuals = [
            y[~rows] - peer.fit(X[rows], y[rows], weights[rows]).predict(X[~rows])
            for rows in (in_first, ~in_first)
        ]
        assert run.names["ridge_cv"].best_error == pytest.approx(np.mean(np.square(residuals)))
        assert run.json["shrinkage"] is None

    def test_own_file_with_fewer_columns(self, lesson):
        table = np.random.default_rng(0).normal(size=(30, 4)) * [1, 10, 100, 1]
        np.savetxt("lab.csv", table)
        edit = DIABETES, 't = np.loadtxt("lab.csv"); X, y, names = t[:, :3], t[:, 3], ["a"]'
        run = lesson("Regularisation", QUIET + "--lam_lasso 0.1", edit)
        assert run.names["pair_names"] == ["a", "x3"]
        assert_allclose(run.json["descent"]["lasso"], run.json["exact"]["lasso"], atol=1e-8)
        run = lesson("Regularisation", QUIET + "--pair 1 4", edit)
        assert run.status == 2 and "X has 3 columns" in run.err

    def test_missing_value_names_its_column(self, lesson):
        run = lesson("Regularisation", QUIET, (DIABETES, f"{DIABETES}; X[5, 2] = np.nan"))
        assert run.status == 2 and "Column bmi" in run.err


class TestBayesian:
    @pytest.mark.parametrize("flags", ["", "--sigma 0.001", "--sigma 1e-7", "--tau 100 --n 500"])
    def test_each_prior_gives_its_penalised_fit(self, lesson, flags):
        run = lesson("Bayesian", QUIET + flags)
        assert (run.status, run.err) == (0, "")
        for name in ("likelihood", "gaussian", "laplace"):
            assert course.judge(run.names[f"{name}_history"]).status == "converged"
        for ascent, library in (("mle", "ols"), ("map", "ridge"), ("map_laplace", "lasso")):
            assert_allclose(run.json[ascent], run.json[library], atol=1e-8)
        assert_allclose(run.names["truth"], [0.1, 0.8])

    def test_laplace_prior_converges_on_a_kink_away_from_zero(self, lesson):
        edit = "reduce_sum(tf.abs(w)) / b", "reduce_sum(tf.abs(w - 0.3) / np.array([1e-3, 7]))"
        run = lesson("Bayesian", "--no_plots", edit)
        assert "Laplace prior: converged" in run.out and not run.err
        assert run.names["peaks"]["Laplace"][0] == pytest.approx(0.3, abs=1e-15)

    def test_smooth_term_in_the_laplace_prior_belongs_on_the_tape(self, lesson):
        prior = "reduce_sum(tf.abs(w)) / b", "reduce_sum(tf.abs(w) + w**2) / b"
        run = lesson("Bayesian", "--no_plots", prior)
        assert "laplace_log_prior is not of the form" in run.err
        assert "Laplace prior: stopped" in run.out and "another loss" in " ".join(run.out.split())

        step = "  # the threshold stands for the prior", " - tf.reduce_sum(w**2) / b"
        run = lesson("Bayesian", QUIET, prior, step)
        X, y = run.names["X"], run.names["y"]
        elastic_net = ElasticNet(3 * 2.4 / 20, l1_ratio=1 / 3, fit_intercept=False, tol=1e-14)
        assert_allclose(run.json["map_laplace"], elastic_net.fit(X, y).coef_, atol=1e-7)

    def test_likeliest_sigma_is_the_root_mean_square_residual(self, lesson):
        x, y = pml.line_data(20, -1, 1, 0.8, 0.1, 0.6)
        residuals = y - np.polyval(np.polyfit(x, y, 1), x)
        result = lesson("Bayesian", QUIET).json
        assert result["sigma_mle"] == pytest.approx(residuals.std())
        assert result["map_laplace"][0] == 0

    def test_band_follows_a_third_column_and_shifted_priors(self, lesson, saved_figures):
        edits = (
            ("len(x)), x]", "len(x)), x, x**2]"),
            ("reduce_sum(w**2)", "reduce_sum((w - 3) ** 2)"),
            ("reduce_sum(tf.abs(w))", "reduce_sum(tf.abs(w - 1))"),
        )
        run = lesson("Bayesian", "--json", *edits)
        X, y = run.names["X"], run.names["y"]
        shifted = Lasso(2.4 / 20, fit_intercept=False, tol=1e-14).fit(X, y - X.sum(axis=1))
        assert_allclose(run.json["map_laplace"], 1 + shifted.coef_, atol=1e-7)

        for ax, count in zip(saved_figures["predictive"].axes, (0, 2, 6, 20), strict=True):
            covariance = np.linalg.inv(X[:count].T @ X[:count] / 0.36 + 4 * np.eye(3))
            mean = covariance @ (X[:count].T @ y[:count] / 0.36 + 4 * 3)
            grid, edge = ax.collections[1].get_paths()[0].vertices.T
            rows = np.vander(grid, 3, increasing=True)
            assert_allclose((edge - rows @ mean) ** 2, np.sum(rows @ covariance * rows, axis=1))
        assert_allclose(run.json["map"], mean)

    @pytest.mark.slow
    def test_posterior_of_a_student_t_likelihood(self, lesson):
        edit = (
            "tf.square(y - model(X)) / variance",
            "5 * tf.math.log1p((y - model(X))**2 / variance / 4)",
        )
        run = lesson("Bayesian", QUIET, edit)
        X, y = run.names["X"], run.names["y"]

        def compute_log_posterior(w):
            return -2.5 * np.log1p((y - w @ X.T) ** 2 / 1.44).sum(axis=-1) - 2 * np.vecdot(w, w)

        peak = minimize(lambda w: -compute_log_posterior(w), [0, 0], tol=1e-12).x
        assert_allclose(run.json["map"], peak, atol=1e-6)
        grid = np.mgrid[-2:2:200j, -2:3:200j].reshape(2, -1).T
        weights = np.exp(compute_log_posterior(grid))
        assert_allclose(run.json["posterior"]["mean"], np.average(grid, 0, weights), atol=0.02)
        assert_allclose(run.json["posterior"]["cov"], np.cov(grid.T, aweights=weights), atol=0.004)

    def test_own_file_has_no_truth(self, lesson, saved_figures):
        x, y = pml.line_data(20, -1, 1, 0.8, 0.1, 0.6, seed=5)
        sigma = np.linspace(0.3, 1, 20)
        np.savetxt("lab.csv", [x, y, sigma])
        run = lesson("Bayesian", "--json", (LINE_DATA, 'x, y, sigma = np.loadtxt("lab.csv")'))
        peer = Ridge(4, fit_intercept=False).fit(run.names["X"], y, sigma**-2)
        for weights in (run.json["map"], run.json["ridge"], run.json["posterior"]["mean"]):
            assert_allclose(weights, peer.coef_)
        for name in ("densities", "predictive"):
            assert "truth" not in get_labels(saved_figures[name])

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("edit", "keys"),
        [
            (("-tf.reduce_sum(w**2) / (2 * tau**2)", "0.0"), ("map", "ols")),
            (("[np.ones(len(x)), x]", "[x]"), ("map", "ridge")),
        ],
    )
    def test_flat_prior_and_single_weight_are_drawn(self, lesson, edit, keys):
        result = lesson("Bayesian", "--json", edit).json
        assert_allclose(*(result[key] for key in keys))
        assert len(result["figures"]) == 2


class TestIsing:
    def test_default_run(self, lesson):
        run = lesson("Ising", QUIET)
        expected = {"lam": 10, "test_r2": 0.998990, "neighbour_coupling": 0.969805}
        assert run.json["descent"] == pytest.approx(expected, abs=1e-6)
        assert all(run.names["learner"].is_standard.values())

        recovery = run.json["recovery"]
        sizes = np.array(recovery["samples"])
        assert sizes[np.less(recovery["ols"], 1e-2)][0] == 781
        assert sizes[np.less(recovery["lasso"], 1e-2)][0] < 250

        tuning = run.json["tuning"]
        scores = tuning["test_r2"]
        assert scores[tuning["lams"].index(tuning["best_lam"])] > max(scores[0], scores[-1]) + 0.02

    def test_matrix_free_design_trains_identically(self, lesson):
        flags = SMALL_RING + "--noise 1 --methods ols --training_epochs 50"
        stored = lesson("Ising", flags).names
        matrix_free = lesson("Ising", flags, ("> 2_000_000", "> 0")).names
        assert type(matrix_free["X"]).__name__ == "ProductMatrix"
        assert all(matrix_free["learner"].is_standard.values())
        assert_allclose(matrix_free["history"].path, stored["history"].path, atol=1e-12)

    def test_every_method_follows_the_loss(self, lesson):
        edit = "offset) ** 2)", "offset) ** 2) + 20 * tf.reduce_sum(w**2)"
        run = lesson("Ising", SMALL_RING, edit)
        X, y, learnt = -run.names["X"].numpy(), run.names["y"], run.names["learnt"]
        elastic_net = ElasticNet(30 / 50, l1_ratio=10 / 30, tol=1e-14)
        for method, peer in {"ols": Ridge(20), "ridge": Ridge(30), "lasso": elastic_net}.items():
            assert_allclose(learnt[method][1].couplings.ravel(), peer.fit(X, y).coef_, atol=1e-8)
            assert run.json[method]["train_r2"][1] == pytest.approx(peer.score(X, y))
        assert_allclose(run.names["history"].last, elastic_net.coef_, atol=1e-8)
        assert "recovery" not in run.json and "ridge_closed_form_difference" not in run.json

    def test_thermal_lattice_is_used_throughout(self, lesson):
        lattice = (
            "shift = np.roll(np.eye(4), 1, axis=1)\n"
            "chain = ising.Chain(np.kron(shift, np.eye(4)) + np.kron(np.eye(4), shift))"
        )
        flags = "--temperature 3 --n_train 100 --n_test 10 --lams 0.01 --methods lasso"
        run = lesson("Ising", QUIET + flags, (RING, lattice))
        assert run.status == 0 and run.names["outcomes"]["truth"] == [None, 1]
        assert run.json["lasso"]["neighbour_coupling"][0] == pytest.approx(1, abs=0.01)

        X = run.names["X"].numpy()
        curvature = 2 * np.linalg.norm(X - X.mean(axis=0), 2) ** 2
        assert run.names["rate"] == pytest.approx(1 / curvature, rel=0.1)

        size, recovery = run.json["recovery"]["samples"][6], run.json["recovery"]["ols"][6]
        couplings = LinearRegression().fit(-X[:size], run.names["y"][:size]).coef_
        truth = run.names["chain"].couplings.ravel()
        assert recovery == pytest.approx(np.linalg.norm(couplings - truth) / np.linalg.norm(truth))

    def test_own_energies_have_no_truth(self, lesson, saved_figures):
        own = (
            "spins = np.random.default_rng(0).choice([-1.0, 1.0], (60, 6))\n"
            "samples = ising.Samples(spins, -9 * spins[:, 0] * spins[:, 3])"
        )
        edit = "samples = sample(n_train + n_test)", own
        run = lesson("Ising", "--n_train 50 --methods lasso --lams 0.01", edit)
        assert run.status == 0 and "truth" not in run.out and "recovery" not in saved_figures
        assert "Truth" not in [ax.get_title() for ax in saved_figures["couplings"].axes]
        assert run.names["learnt"]["lasso"][0].couplings[0, 3] == pytest.approx(4.5, abs=1e-3)
        assert run.names["tuning"].test_r2.max() > 0.8
        run = lesson("Ising", QUIET, edit)
        assert run.status == 2 and "Lower n_train" in run.err

    @pytest.mark.slow
    def test_frozen_states_are_drawn(self, lesson):
        run = lesson("Ising", "--json --L 8 --temperature 0.01")
        result = run.json
        assert course.judge(run.names["history"]).status == "converged"  # to w = 0
        assert result["descent"]["test_r2"] is None and len(result["figures"]) == 7


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("Regularisation", "--learning_rate 0.4 --training_epochs 20 --folds 2"),
        ("Ising", "--learning_rate 0.01 --L 8 --methods ols"),
    ],
)
def test_excessive_learning_rate_diverges(lesson, name, flags):
    run = lesson(name, f"--no_plots {flags}")
    assert run.status == 1 and "diverged" in run.out


@pytest.mark.parametrize(
    ("name", "flags", "setting", "cell", "history"),
    [
        ("Regularisation", "--folds 2", "lam_lasso=100", "LASSO, with a soft", "lasso_history"),
        ("Bayesian", "", "sigma=2", "A Gaussian prior", "gaussian_history"),
        ("Ising", "--L 8 --methods ols", "lam=100", "Training", "history"),
    ],
)
def test_rerunning_a_training_cell_uses_the_new_setting(
    name, flags, setting, cell, history, lesson
):
    cells = (ROOT / f"Example_{name}.py").read_text(encoding="utf-8").split("\n# %% ")
    source = "# " + next(text for text in cells if text.startswith(cell))
    rerun = "lesson.finish()", f"{setting}\n{source}\nlesson.finish()"
    from_start = "# %% The model and its", f"{setting}\n# %% The model and its"
    actual, expected = (
        lesson(name, QUIET + flags, edit).names[history].last for edit in (rerun, from_start)
    )
    assert_allclose(actual, expected, atol=1e-9)
