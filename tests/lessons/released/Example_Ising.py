# %% [markdown]
# # Learning the couplings of an Ising chain
#
# Given only states of a ring of spins and their energies, which spins interact? Train LASSO to find
# out, then compare it with ridge and least squares. From Gary Shiu's lecture.
#
# Try: `noise = 2`; `n_train = 100`; `disorder = 0.5`; `J2 = -0.5`; `ansatz = "one-body"`;
# `L = 200` with `n_train = 5000`, `lam = 100` and `methods = ["lasso"]`.

# %%
import numpy as np
from numpy.typing import NDArray

import ising
from ising import plots, report, studies
from ising.products import ProductMatrix
from pmlfit import course
from pmlfit.backend import tf

# %% Settings
L = 40  # how many spins in the ring
J = 1.0  # the coupling between neighbours
J2 = 0.0  # the coupling between next-nearest neighbours
disorder = 0.0  # the random spread of J from bond to bond
n_train = 400  # how many states to learn from
n_test = 200  # how many more to test on
noise = 0.0  # the standard deviation of the error on each energy
seed = 12  # 12 gives the notebook's states
lam = 10.0  # LASSO's λ in the training loop
learning_rate = None  # the step is this times the gradient; None picks one to suit the data
training_epochs = 500  # the most steps to take
lams = np.array([0.01, 0.1, 1, 10, 100, 1e3, 1e4, 1e5])  # the penalties λ to compare
methods = ["ols", "ridge", "lasso"]  # which to compare
ansatz = "pairwise"  # pairwise, or one-body: H = −Σ hⱼ Sⱼ
run_studies = True  # also vary the number of samples, and tune λ on noisy energies
tuning_noise = 2.0  # the noise for that tuning, if noise is 0
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("Ising")  # a flag such as --noise 2 replaces its setting
lesson.use_device(device, n_train * L**2)

# %% [markdown]
# Each state is $L$ random spins $S_j = \pm 1$, and has the energy
#
# $$H = -J \sum_j S_j S_{j+1}$$

# %% Data
chain = ising.Chain.ring(L, J, J2, disorder, seed)
samples = chain.sample(n_train + n_test, noise, seed)
train = samples[:n_train]
test = samples[n_train:]

report.check_methods(train, methods, ansatz)

# %% [markdown]
# Pretend not to know that, and let every pair of spins have a coupling of its own:
#
# $$H_\mathrm{model} = -\sum_{j, k} J_{jk} S_j S_k$$
#
# This is linear in the $J_{jk}$. So it is a regression, with a column of $X$ for each $S_j S_k$,
# and the $L^2$ couplings as its weights $w$.


# %% The matrix of products
def design(spins: NDArray) -> tf.Tensor:
    """X, from spins with a row for each state."""
    if ansatz == "one-body":
        return tf.constant(spins, tf.float64)
    if len(spins) * L**2 > 2_000_000:
        return ProductMatrix(spins)  # multiplies as the matrix would, without storing it
    products = spins[:, :, None] * spins[:, None, :]  # [state, j, k]
    return tf.constant(products.reshape(len(spins), L * L), tf.float64)


X = design(train.spins)
y = train.energies

# %% The model and its loss
w = tf.Variable(np.zeros(X.shape[1]), name="w")


def model(X: tf.Tensor) -> tf.Tensor:
    return -tf.linalg.matvec(X, w)


def loss() -> tf.Tensor:
    """χ², which is the smooth part of LASSO's loss. The step below adds the penalty."""
    residual = y - model(X)
    offset = tf.reduce_mean(residual)  # the zero of energy is free, and this is the best one
    return tf.reduce_sum((residual - offset) ** 2)


# %% [markdown]
# There are more couplings than states, so many sets of them fit perfectly. LASSO prefers one in
# which most are zero, by minimising
#
# $$\chi^2 + 2 \lambda \sum_j |w_j|$$
#
# Its step is that of the lesson on regularisation: down $\chi^2$, and then a soft threshold.

# %% Training
# For random spins, χ² has about this curvature at most. One over it is a safe learning rate.
curvature = 4 * (np.sqrt(n_train) + np.sqrt(X.shape[1] / 2)) ** 2
rate = learning_rate or 1 / curvature


def soft_threshold(w: tf.Tensor, t: float) -> tf.Tensor:
    return tf.sign(w) * tf.maximum(tf.abs(w) - t, 0)


@tf.function
def train_step() -> None:
    with tf.GradientTape() as tape:
        chi2 = loss()
    moved = w - rate * tape.gradient(chi2, w)
    w.assign(soft_threshold(moved, 2 * rate * lam))


history = course.History([w], loss, training_epochs)
for epoch in range(training_epochs):
    train_step()
    history.record()
    if history.settled():
        break

# %% [markdown]
# $R^2$ is 1 for perfect predictions, and 0 for always guessing the mean. Only its value on states
# that training hasn't seen says that anything was learnt.
#
# $$R^2 = 1 - \frac{\sum (y_i - y_i^\mathrm{pred})^2}{\sum (y_i - \bar{y})^2}$$


# %% How did it go?
def r_squared(y: NDArray, predicted: tf.Tensor) -> float:
    return float(1 - tf.reduce_sum((y - predicted) ** 2) / np.sum((y - y.mean()) ** 2))


offset = tf.reduce_mean(y - model(X))
test_r2 = r_squared(test.energies, model(design(test.spins)) + offset)

couplings = w.numpy().reshape(L, L) if ansatz == "pairwise" else w.numpy()
neighbour_J = ising.neighbour_coupling(couplings)  # the mean of Jⱼₖ + Jₖⱼ over neighbours

(exact,) = ising.learn(train, "lasso", np.array([lam]), ansatz, closed_form=True)
outcomes = {
    "descent": [test_r2, neighbour_J],
    "library": [exact.r2(test), exact.neighbour_coupling],
    "truth": [None, ising.neighbour_coupling(chain.couplings)],
}
title = f"LASSO at λ = {lam:g}, after epoch {history.epochs} at a learning rate of {rate:.3g}"
lesson.table(title, ["test R²", "neighbour J"], outcomes, ".6f")
lesson.report(course.judge(history))
lesson.record(descent={"lam": lam, "test_r2": test_r2, "neighbour_coupling": neighbour_J})

if lesson.plots:
    lesson.save("emerging", plots.emerging(history, chain.couplings))

# %% [markdown]
# Now repeat that for each method and each $\lambda$. The library takes the same kind of step, but
# with momentum, in a compiled loop, and until it can prove that it has reached the minimum.

# %% Every method, every λ
learnt = {}
scores = {}
for method in methods:
    learnt[method] = ising.learn(train, method, lams, ansatz, device, progress=course.progress)
    scores[method] = {
        "train_r2": [result.r2(train) for result in learnt[method]],
        "test_r2": [result.r2(test) for result in learnt[method]],
        "neighbour_coupling": [result.neighbour_coupling for result in learnt[method]],
    }
report.scores(lesson, lams, scores)

if "ridge" in methods:  # ridge has a formula to check its descent against
    by_formula = ising.learn(train, "ridge", lams, ansatz, closed_form=True)
    report.ridge_check(lesson, learnt["ridge"], by_formula)

if lesson.plots:
    lesson.save("r2", plots.scores(lams, scores))
    lesson.save("couplings", plots.best_maps(lams, learnt, test))
    lesson.save("across_lambda", plots.maps_across(lams, learnt))
    lesson.save("histogram", plots.histogram(lams, learnt, test))

# %% [markdown]
# Least squares needs a state for every unknown. How many does LASSO need? And without noise the
# weakest penalty always wins, so an optimum in $\lambda$ only shows on noisy energies.

# %% Two studies
if run_studies and report.studies_apply(lesson, train, methods, ansatz):
    recovery = studies.recovery(chain, min(lams), noise, seed)
    report.recovery(lesson, recovery)

    tuning = studies.tune(chain, n_train, n_test, noise or tuning_noise, seed)
    report.tuning(lesson, tuning)

    if lesson.plots:
        lesson.save("recovery", plots.recovery(recovery))
        lesson.save("tuning", plots.tuning(tuning))

lesson.finish()
