# %% [markdown]
# # Ridge and LASSO
#
# Train both penalties on the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004), and
# see why only one of them sets weights to zero. From Gary Shiu's lecture.
#
# Try: `lam_lasso = 100`, then `900`; `learning_rate = 0.45`; `folds = 3`; `pair = (5, 6)`, which
# are strongly correlated.

# %%
from collections.abc import Callable

import numpy as np

import pmlfit
import PracticalMachineLearning as pml
from pmlfit import course
from pmlfit.backend import tf
from pmlfit.course import figures

# %% Settings
lam_ridge = 1.0  # ridge's λ
lam_lasso = 450.0  # LASSO's λ
learning_rate = 0.1  # the step is this times the gradient
training_epochs = 1000  # the most steps to take
pair = (3, 10)  # the two variables, from 1 to 10, in the picture of disc and diamond
folds = 10  # how many parts cross-validation splits the patients into
seed = 0  # another seed gives other folds
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("Regularisation")  # a flag such as --lam_lasso 100 replaces its setting
lesson.use_device(device)

# %% Data
X, y, names = pml.dataset("diabetes")  # 442 patients, and 10 measurements of each

y = y - y.mean()  # with everything centred, the model needs no intercept
X = X - X.mean(axis=0)
X = X / np.linalg.norm(X, axis=0)  # columns of length 1, so that one λ is fair to all

# %% [markdown]
# Both methods add a price for large weights to $\chi^2 = \|y - Xw\|^2$:
#
# $$\mathrm{ridge:} \quad \chi^2 + \lambda \sum_j w_j^2 \qquad\qquad
#   \mathrm{LASSO:} \quad \chi^2 + 2 \lambda \sum_j |w_j|$$

# %% The model and its losses
w = tf.Variable(np.zeros(X.shape[1]), name="w")


def model(X: tf.Tensor) -> tf.Tensor:
    return tf.linalg.matvec(X, w)


def chi2() -> tf.Tensor:
    return tf.reduce_sum((y - model(X)) ** 2)


def ridge_loss() -> tf.Tensor:
    return chi2() + lam_ridge * tf.reduce_sum(w**2)


def lasso_loss() -> tf.Tensor:
    return chi2() + 2 * lam_lasso * tf.reduce_sum(tf.abs(w))


def train(train_step: Callable, loss: Callable) -> course.History:
    """Take these steps from w = 0."""
    w.assign(tf.zeros_like(w))
    history = course.History([w], loss, training_epochs)
    for epoch in range(training_epochs):
        train_step()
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
@tf.function
def ridge_step() -> None:
    with tf.GradientTape() as tape:
        value = ridge_loss()
    rate = learning_rate / (1 + lam_ridge)  # the penalty makes the bowl this much steeper
    w.assign_sub(rate * tape.gradient(value, w))


ridge_history = train(ridge_step, ridge_loss)

U, d, Vt = np.linalg.svd(X, full_matrices=False)
w_svd = Vt.T @ (d / (d**2 + lam_ridge) * (U.T @ y))
shrinkage = d**2 / (d**2 + lam_ridge)

# %% [markdown]
# Now try the same on LASSO. The slope of $|w|$ is $\pm 1$ however small $w$ is, so a weight that
# belongs at zero is kicked across it, again and again.


# %% LASSO, the way that fails
@tf.function
def plain_step() -> None:
    with tf.GradientTape() as tape:
        value = lasso_loss()
    w.assign_sub(learning_rate * tape.gradient(value, w))


plain_history = train(plain_step, lasso_loss)

# %% [markdown]
# The cure is to take the step in two parts. First go down $\chi^2$ alone. Then let the penalty pull
# each weight towards zero by the same amount as before, $t = 2 \eta \lambda$, but never past it.
# That is the slide's soft threshold:
#
# $$w \to \mathrm{sign}(w) \, \max(|w| - t, 0)$$


# %% LASSO, with a soft threshold
def soft_threshold(w: tf.Tensor, t: float) -> tf.Tensor:
    return tf.sign(w) * tf.maximum(tf.abs(w) - t, 0)


@tf.function
def lasso_step() -> None:
    with tf.GradientTape() as tape:
        value = chi2()  # the smooth part of lasso_loss
    moved = w - learning_rate * tape.gradient(value, w)
    w.assign(soft_threshold(moved, 2 * learning_rate * lam_lasso))


lasso_history = train(lasso_step, lasso_loss)

# %% How did they do?
exact_ridge = pmlfit.ridge(X, y, lam_ridge).coef
exact_lasso = pmlfit.lasso(X, y, lam_lasso, method="exact").coef

weights = {
    "": names,
    "ridge": ridge_history.last,
    "by SVD": w_svd,
    "library": exact_ridge,
    "LASSO": lasso_history.last,
    "library's": exact_lasso,
    "no threshold": plain_history.last,
}
lesson.columns(f"The weights, for λ = {lam_ridge:g} and λ = {lam_lasso:g}", weights, ".3f")
lesson.say("")
ridge_minimum = course.find_minimum(ridge_history)
lesson.report(course.judge(ridge_history, learning_rate, ridge_minimum), "Ridge")
lesson.report(course.judge(lasso_history), "LASSO")
lesson.say(f"Without the threshold: {course.judge(plain_history).status}.")
lesson.columns("Ridge's shrinkage", {"d": d, "d²/(d² + λ)": shrinkage}, ".3f")
lesson.record(descent={"ridge": ridge_history.last, "lasso": lasso_history.last})
lesson.record(exact={"ridge": exact_ridge, "lasso": exact_lasso}, shrinkage=shrinkage)

if lesson.plots:
    lesson.save("weights", figures.weights(ridge_history, lasso_history, plain_history, names))
    lesson.save("shrinkage", figures.shrinkage(d, lam_ridge, lam_lasso))

# %% [markdown]
# Which $\lambda$ is best? As it falls, LASSO admits the variables one by one. Cross-validation fits
# all the patients but a few, scores the fit on those few, and repeats. That takes thousands of
# fits, so the library makes them. For the path it takes the step above, in a compiled loop.

# %% Every λ
ridge_lams = np.geomspace(1000, 1e-4, 100)
lasso_lams = np.geomspace(1200, 0.5, 200)
ridge_fits = pmlfit.ridge_path(X, y, ridge_lams)
lasso_fits = pmlfit.lasso_path(X, y, lasso_lams, method="descent", device=device, tol=1e-10)
paths = {
    "ridge": np.array([fit.coef for fit in ridge_fits]),
    "LASSO": np.array([fit.coef for fit in lasso_fits]),
}

order, knots = pml.entry_order(X, lasso_lams, paths["LASSO"])
entries = {"λ": knots, "name": np.array(names)[order], "variable": order + 1}
lesson.columns("Entering the LASSO path", entries, ".4f")
lesson.say("Efron et al. have the order 3, 9, 4, 7, 2, 10, 5, 8, 6, 1.")

ridge_cv = pmlfit.cross_validate(X, y, ridge_lams, penalty="ridge", folds=folds, seed=seed)
lasso_cv = pmlfit.cross_validate(X, y, lasso_lams, method="exact", folds=folds, seed=seed)
validations = {"ridge": ridge_cv, "LASSO": lasso_cv}
choices = {}
for method, cv in validations.items():
    choices[method] = [cv.best_lam, cv.one_se_lam, cv.error.min(), cv.fit.dof]
lesson.table("Cross-validation", ["best λ", "one-s.e. λ", "error", "parameters"], choices, ".4g")
lesson.record(order=order + 1, knots=knots)
lesson.record(best_lam={"ridge": ridge_cv.best_lam, "lasso": lasso_cv.best_lam})

if lesson.plots:
    lesson.save("paths", figures.paths(paths, validations, names))

# %% [markdown]
# A penalty is the same as a budget: minimise $\chi^2$ within $\sum w_j^2 \le t$, a disc, or within
# $\sum |w_j| \le t$, a diamond. The contours of $\chi^2$ often meet the diamond at a corner, where
# a weight is zero.

# %% The disc and the diamond
X_pair = X[:, [pair[0] - 1, pair[1] - 1]]
pair_names = [names[pair[0] - 1], names[pair[1] - 1]]
on_disc = pmlfit.ridge(X_pair, y, lam_ridge).coef
on_diamond = pmlfit.lasso(X_pair, y, lam_lasso, method="exact").coef
t = {"ridge": np.sum(on_disc**2), "lasso": np.sum(np.abs(on_diamond))}

budgets = {
    "ridge": [lam_ridge, t["ridge"], *on_disc],
    "LASSO": [lam_lasso, t["lasso"], *on_diamond],
}
lesson.table("Two variables alone", ["λ", "matching t", *pair_names], budgets)
lesson.record(t=t)

if lesson.plots:
    lesson.save("constraints", figures.constraints(X_pair, y, lam_ridge, lam_lasso, pair_names))

lesson.finish()
