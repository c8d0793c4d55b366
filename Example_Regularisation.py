# %% [markdown]
# # Ridge and LASSO
#
# Train both penalties on the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004), and
# see why only one of them sets weights to zero. From Gary Shiu's lecture.
#
# Try: `lam_lasso = 100`, then `900`; `learning_rate = 0.45`; `n_few = 50`; `pair = (5, 6)`, which
# are strongly correlated.

# %%
from collections.abc import Callable

import numpy as np

import pmlfit
import PracticalMachineLearning as pml
from pmlfit import course
from pmlfit.backend import tf
from pmlfit.course import figures, refit, regularisation

# %% Settings
lam_ridge = 1.0  # ridge's λ
lam_lasso = 450.0  # LASSO's λ
learning_rate = None  # the step is this times the gradient; None takes 1 / curvature
training_epochs = 1000  # the most steps to take
pair = (3, 10)  # the two variables, numbered from 1, in the picture of disc and diamond
folds = 10  # how many parts cross-validation splits the patients into
n_few = 15  # how many patients in the small study
seed = 0  # another seed gives other folds, and other patients in that study
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("Regularisation")  # a flag such as --lam_lasso 100 replaces its setting

# %% Data
X, y, names = pml.dataset("diabetes")  # 442 patients, and 10 measurements of each

y = y - y.mean()  # with everything centred, the model needs no intercept
X = X - X.mean(axis=0)
X = X / np.linalg.norm(X, axis=0)  # columns of length 1, so that one λ is fair to all

X, y, names = regularisation.check_data(X, y, names)

# %% [markdown]
# Both methods add a price for large weights to $\chi^2 = \|y - Xw\|^2$:
#
# $$\mathrm{ridge:} \quad \chi^2 + \lambda \sum_j w_j^2 \qquad\qquad
#   \mathrm{LASSO:} \quad \chi^2 + 2 \lambda \sum_j |w_j|$$

# %% The model and its losses
lesson.use_device(device, X.size)
w = tf.Variable(np.zeros(X.shape[1]), name="w")


def model(X: tf.Tensor) -> tf.Tensor:
    """ŷ = Xw"""
    return tf.linalg.matvec(X, w)


def chi2() -> tf.Tensor:
    """χ² = Σᵢ (yᵢ − ŷᵢ)²"""
    return tf.reduce_sum((y - model(X)) ** 2)


def ridge_loss() -> tf.Tensor:
    """χ² + λ_ridge Σⱼ wⱼ²"""
    return chi2() + lam_ridge * tf.reduce_sum(w**2)


def lasso_loss() -> tf.Tensor:
    """χ² + 2 λ_lasso Σⱼ |wⱼ|"""
    return chi2() + 2 * lam_lasso * tf.reduce_sum(tf.abs(w))


def train(step: Callable[..., None], loss: Callable[[], tf.Tensor], rate: float) -> course.History:
    train_step = tf.function(step)  # traced afresh, so that it sees the present settings
    w.assign(tf.zeros_like(w))
    history = course.History([w], loss, training_epochs)
    for epoch in range(training_epochs):
        train_step(rate)
        history.record()
        if history.settled():
            break
    return history


# %% [markdown]
# Ridge's loss is smooth, so plain descent works. It also has a formula. With the singular value
# decomposition $X = U D V^T$, it shrinks the fit along each column of $U$ by $d^2/(d^2 + \lambda)$:
#
# $$w = V (D^2 + \lambda)^{-1} D U^T y$$


# %% Ridge
def ridge_step(rate: float) -> None:
    """w → w − η ∇(χ² + λ_ridge Σⱼ wⱼ²), for the learning rate η"""
    with tf.GradientTape() as tape:
        value = ridge_loss()
    w.assign_sub(rate * tape.gradient(value, w))


ridge_rate = learning_rate or refit.estimate_learning_rate(ridge_loss, w)
ridge_history = train(ridge_step, ridge_loss, ridge_rate)

U, d, Vt = np.linalg.svd(X, full_matrices=False)
w_svd = Vt.T @ (d / (d**2 + lam_ridge) * (U.T @ y))
shrinkage = d**2 / (d**2 + lam_ridge)

# %% [markdown]
# Now try the same on LASSO. The slope of $|w|$ is $\pm 1$ however small $w$ is, so a weight that
# belongs at zero is kicked across it, again and again.


# %% LASSO, the way that fails
def plain_step(rate: float) -> None:
    """w → w − η ∇(χ² + 2 λ_lasso Σⱼ |wⱼ|), for the learning rate η"""
    with tf.GradientTape() as tape:
        value = lasso_loss()
    w.assign_sub(rate * tape.gradient(value, w))


lasso_rate = learning_rate or refit.estimate_learning_rate(chi2, w)
plain_history = train(plain_step, lasso_loss, lasso_rate)

# %% [markdown]
# The cure is to take the step in two parts. First go down $\chi^2$ alone. Then let the penalty pull
# each weight towards zero by the same amount as before, $t = 2 \eta \lambda$, but never past it.
# That is the slide's soft threshold:
#
# $$w \to \mathrm{sign}(w) \, \max(|w| - t, 0)$$


# %% LASSO, with a soft threshold
def soft_threshold(w: tf.Tensor, t: float) -> tf.Tensor:
    """S(w, t) = sign(w) max(|w| − t, 0)"""
    return tf.sign(w) * tf.maximum(tf.abs(w) - t, 0)


def lasso_step(rate: float) -> None:
    """w → S(w − η ∇χ², 2 η λ_lasso), for the learning rate η and the soft threshold S"""
    with tf.GradientTape() as tape:
        value = chi2()  # the smooth part of lasso_loss
    moved = w - rate * tape.gradient(value, w)
    w.assign(soft_threshold(moved, 2 * rate * lam_lasso))


lasso_rate = learning_rate or refit.estimate_learning_rate(chi2, w)
lasso_history = train(lasso_step, lasso_loss, lasso_rate)

# %% How did they do?
# These repeat the steps above until they come to rest, for any λ and any of the patients.
regression = regularisation.Regression(X, y, w, model, chi2)
ridge = regularisation.PenalisedRegression(regression, "ridge", ridge_step, ridge_loss)
lasso = regularisation.PenalisedRegression(regression, "lasso", lasso_step, lasso_loss)

exact_ridge = pmlfit.ridge(X, y, lam_ridge, intercept=False).coef
exact_lasso = pmlfit.lasso(X, y, lam_lasso, intercept=False, method="exact").coef
(w_ols,) = ridge.solve_path([0])

weights = {
    "": names,
    "OLS": w_ols,
    "ridge": ridge_history.last,
    "by SVD": w_svd,
    "library": exact_ridge,
    "LASSO": lasso_history.last,
    "library's": exact_lasso,
    "no threshold": plain_history.last,
}
if not ridge.is_standard:  # the formulas with d hold only for ‖y − Xw‖² + λ‖w‖²
    del weights["by SVD"]
lesson.columns(f"The weights, for λ = {lam_ridge:g} and λ = {lam_lasso:g}", weights, ".3f")
lesson.say("")
lesson.report(course.judge(ridge_history, ridge_rate, course.find_minimum(ridge_history)), "Ridge")
lesson.report(course.judge(lasso_history), "LASSO")
lesson.say(f"Without the threshold: {course.judge(plain_history).status}.")
if ridge.is_standard:
    lesson.columns("Ridge's shrinkage", {"d": d, "d²/(d² + λ)": shrinkage}, ".3f")
lesson.record(descent={"ridge": ridge_history.last, "lasso": lasso_history.last}, ols=w_ols)
lesson.record(exact={"ridge": exact_ridge, "lasso": exact_lasso})
lesson.record(shrinkage=shrinkage if ridge.is_standard else None)

if lesson.plots:
    lesson.save("weights", figures.weights(ridge_history, lasso_history, plain_history, names))
    d_shown = d if ridge.is_standard else None
    lesson.save("shrinkage", figures.shrinkage(d_shown, lam_ridge, lam_lasso, soft_threshold))

# %% [markdown]
# Which $\lambda$ is best? Cross-validation fits all the patients but a few, scores the fit on those
# few, and repeats, as in the lesson on generalisation. As $\lambda$ falls, LASSO admits the
# variables one by one. For the diabetes data, Efron et al. find 3, 9, 4, 7, 2, 10, 5, 8, 6, 1.

# %% Every λ
ols_cv = ridge.cross_validate(folds, seed, lams=[0])
ridge_cv = ridge.cross_validate(folds, seed)
lasso_cv = lasso.cross_validate(folds, seed)

order, knots = lasso.find_knots(lasso_cv)
entries = {"λ": knots, "name": np.array(names)[order], "variable": order + 1}
lesson.columns("Entering the LASSO path", entries, ".4f")

validations = {"ridge": ridge_cv, "LASSO": lasso_cv}
choices = {}
for method, cv in {"OLS": ols_cv, **validations}.items():
    choices[method] = [cv.best_lam, cv.one_se_lam, cv.best_error, np.count_nonzero(cv.best_weights)]
lesson.table("Cross-validation", ["best λ", "one-s.e. λ", "error", "non-zero"], choices, ".5g")
lesson.record(order=order + 1, knots=knots)
lesson.record(best_lam={"ridge": ridge_cv.best_lam, "lasso": lasso_cv.best_lam})

if lesson.plots:
    paths = {"ridge": ridge_cv.path, "LASSO": lasso_cv.path}
    lesson.save("paths", figures.paths(paths, validations, names))

# %% [markdown]
# With many more patients than weights, a penalty gains little. With few, OLS fits their noise, and
# a penalty predicts the other patients far better.

# %% Few patients
shuffled = np.random.default_rng(seed).permutation(len(y))
train_rows, test_rows = np.split(shuffled, [min(n_few, len(y) - 2)])
few_cv = {
    "ols": ridge.cross_validate(folds, seed, train_rows, lams=[0]),
    "ridge": ridge.cross_validate(folds, seed, train_rows),
    "lasso": lasso.cross_validate(folds, seed, train_rows),
}

E_in, E_out = {}, {}  # for each method, at every λ
for method, cv in few_cv.items():
    E_in[method] = regression.compute_errors(cv.path, train_rows, train_rows)
    E_out[method] = regression.compute_errors(cv.path, test_rows, train_rows)

results = {
    "lam": {method: cv.best_lam for method, cv in few_cv.items()},
    "E_in": {method: E_in[method][cv.best_index] for method, cv in few_cv.items()},
    "E_out": {method: E_out[method][cv.best_index] for method, cv in few_cv.items()},
}
rows = {label: by_method.values() for label, by_method in results.items()}
title = f"Trained on {len(train_rows)} patients, and tested on the other {len(test_rows)}"
lesson.table(title, ["OLS", "ridge", "LASSO"], rows, ".5g")
lesson.record(few=results)

if lesson.plots:
    lesson.save("few", figures.plot_test_errors(few_cv, E_in, E_out, len(train_rows)))

# %% [markdown]
# Both penalties are built on a norm. The weights with $\|w\|_k \le 1$ form its unit ball, which has
# corners on the axes only for $k \le 1$, and is convex only for $k \ge 1$.


# %% The Lᵏ norms
def norm(w: np.ndarray, k: float) -> float:
    """‖w‖ₖ = (Σⱼ |wⱼ|ᵏ)^(1/k)"""
    return np.sum(np.abs(w) ** k) ** (1 / k)


ks = [0.5, 1, 2, 4, 20]
norms = {f"k = {k}": [norm(ridge_history.last, k), norm(lasso_history.last, k)] for k in ks}
lesson.table("‖w‖ₖ of the trained weights", ["ridge", "LASSO"], norms, ".1f")

if lesson.plots:
    lesson.save("norms", figures.plot_unit_balls(norm, ks))

# %% [markdown]
# A penalty is the same as a budget: minimise $\chi^2$ within $\sum w_j^2 \le t$, a disc, or within
# $\sum |w_j| \le t$, a diamond. The contours of $\chi^2$ often meet the diamond at a corner, where
# a weight is zero.

# %% The disc and the diamond
pair_indices = regularisation.select_pair(pair, X.shape[1])
X_pair = X[:, pair_indices]
pair_names = [names[j] for j in pair_indices]
disc = ridge.restrict(pair_indices, lam_ridge)
diamond = lasso.restrict(pair_indices, lam_lasso)

budgets = {
    "ridge": [lam_ridge, disc.t, *disc.solution],
    "LASSO": [lam_lasso, diamond.t, *diamond.solution],
}
lesson.table("Two variables alone", ["λ", "matching t", *pair_names], budgets)
lesson.record(t={"ridge": disc.t, "lasso": diamond.t})

if lesson.plots:
    figure = figures.constraints(X_pair, y, lam_ridge, lam_lasso, pair_names, (disc, diamond))
    lesson.save("constraints", figure)

lesson.finish()
