"""Edits of the Generalisation, Regularisation, Bayesian and Ising lessons."""

from functools import partial

from tests.lessons.sensitivity_cases import Case

generalisation = partial(Case, "Generalisation", flags="--trials 5 --max_ratio 1.5 --max_degree 5")
regularisation = partial(Case, "Regularisation", flags="--folds 2 --lam_lasso 200")
bayesian = partial(Case, "Bayesian")
ising = partial(Case, "Ising", flags="--L 8 --n_train 24 --lam 1 --lams 1 10")

ERRORS = "errors.png E_in E_out E_out_test E_out_same_X E_out_median E_out_quantiles E_out_exact"
POLYNOMIALS = "polynomials.png polynomial.E_in polynomial.E_out polynomial.E_cv"
RIDGE = "descent.ridge best_lam.ridge t.ridge few.E_out.ridge shrinkage"
LASSO = "descent.lasso knots t.lasso few.E_out.lasso"
PENALTY_FIGURES = "weights.png shrinkage.png paths.png few.png constraints.png"
POSTERIOR = "map posterior.mean densities.png predictive.png"
SWEEP = "descent lasso emerging.png r2.png couplings.png across_lambda.png histogram.png"

CASES = [
    generalisation(
        "data",
        (
            ("X = random.standard_normal(", "X = random.random("),
            ("np.sin(2 * np.pi * x)", "np.exp(x)"),
        ),
        f"{ERRORS} E_out_ridge family {POLYNOMIALS} polynomial.bias2",
    ),
    generalisation(
        "model",
        (("    rows, columns = X.shape", "    return ridge(X, y)\n    rows, columns = X.shape"),),
        f"{ERRORS} family.w0 {POLYNOMIALS} polynomial.bias2 polynomial.variance",
    ),
    generalisation(
        "loss",
        (("np.mean(values**2)", "np.mean(np.abs(values))"),),
        f"{ERRORS} E_out_ridge {POLYNOMIALS}",
    ),
    regularisation(
        "data",
        (("X / np.linalg.norm(X, axis=0)", "X / X.std(axis=0)"),),
        f"{PENALTY_FIGURES} descent best_lam t knots shrinkage few.lam ols exact",
        "order",
    ),
    regularisation(
        "model",
        (("matvec(X, w)", "matvec(X + 5 * X**2, w)"),),
        f"{PENALTY_FIGURES} {RIDGE} {LASSO} ols",
        "exact",
    ),
    regularisation(
        "loss",
        (("(y - model(X)) ** 2", "200 * tf.sqrt(100**2 + (y - model(X)) ** 2)"),),
        f"{PENALTY_FIGURES} {RIDGE} {LASSO} ols",
        "exact",
    ),
    regularisation(
        "prior",
        (
            ("reduce_sum(w**2)", "reduce_sum((w - 50) ** 2)"),
            ("tf.sign(w) * tf.maximum(tf.abs(w) - t, 0)", "tf.maximum(w - 2 * t, 0)"),
            ("np.sum(np.abs(w) ** k)", "np.mean(np.abs(w) ** k)"),
        ),
        f"{PENALTY_FIGURES} norms.png descent.ridge t.ridge few.E_out.ridge {LASSO} order",
        "exact",
    ),
    bayesian(
        "data",
        (("line_data(n, -1, 1,", "line_data(n, -2, 1,"),),
        f"{POSTERIOR} posterior.cov mle map_laplace ols ridge lasso",
    ),
    bayesian(
        "model",
        (("matvec(X, w)", "matvec(2 * X, w)"),),
        f"{POSTERIOR} posterior.cov mle map_laplace",
        "ols ridge lasso",
    ),
    bayesian(
        "loss",
        (
            (
                "tf.square(y - model(X)) / variance",
                "tf.square(y - model(X)) / variance * (2 + X[:, 1])",
            ),
        ),
        f"{POSTERIOR} posterior.cov mle sigma_mle map_laplace",
        "ols ridge lasso",
    ),
    bayesian(
        "prior",
        (("sum(w**2)", "sum((w - 3) ** 2)"), ("sum(tf.abs(w))", "sum(tf.abs(w - 3))")),
        f"{POSTERIOR} map_laplace",
        "mle ols ridge lasso",
    ),
    ising(
        "data",
        (("noise, seed, temperature)", "noise, seed, 3)"),),
        f"{SWEEP} ols ridge recovery tuning recovery.png tuning.png",
    ),
    ising("model", (("matvec(X, w)", "matvec(X, 2 * w)"),), f"{SWEEP} ols ridge"),
    ising(
        "loss",
        (("offset) ** 2)", "offset) ** 2) + 20 * tf.reduce_sum(w**2)"),),
        f"{SWEEP} ols ridge",
    ),
    ising("prior", (("2 * rate * lam)", "4 * rate * lam)"),), SWEEP, "ols ridge"),
]
