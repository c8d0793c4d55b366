# %% [markdown]
# # Learning the couplings of an Ising chain
#
# Given only states of a ring of spins and their energies, which spins interact? Train LASSO to find
# out, then compare it with ridge and least squares. From Gary Shiu's lecture.
#
# Try: `noise = 2`; `n_train = 100`; `temperature = 2`; `disorder = 0.5`; `J2 = -0.5`;
# `ansatz = "one-body"`; `L = 200` with `n_train = 5000`, `lam = 100` and `methods = ["lasso"]`.

# %%
import numpy as np

import ising
from ising import plots, report, studies
from ising.learner import Learner
from ising.products import ProductMatrix
from pmlfit import course
from pmlfit.backend import tf
from pmlfit.course import refit

# %% Settings
L = 40  # how many spins in the ring
J = 1.0  # the coupling between neighbours
J2 = 0.0  # the coupling between next-nearest neighbours
disorder = 0.0  # the random spread of J from bond to bond
temperature = None  # of the states; None makes them all equally likely
n_train = 400  # how many states to learn from
n_test = 200  # how many more to test on
noise = 0.0  # the standard deviation of the error on each energy
seed = 12  # 12 gives the notebook's states
lam = 10.0  # LASSO's λ in the training loop
learning_rate = None  # the step is this times the gradient; None takes 1 / curvature
training_epochs = 500  # the most steps to take
lams = np.array([0.01, 0.1, 1, 10, 100, 1e3, 1e4, 1e5])  # the penalties λ to compare
methods = ["ols", "ridge", "lasso"]  # which to compare
ansatz = "pairwise"  # pairwise, or one-body: H = −Σ hⱼ Sⱼ
run_studies = True  # also vary the number of samples, and tune λ on noisy energies
tuning_noise = 2.0  # the noise to add for that tuning, if noise is 0
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("Ising")  # a flag such as --noise 2 replaces its setting
lesson.use_device(device, n_train * L**2)

# %% [markdown]
# Each state is $L$ random spins $S_j = \pm 1$, and has the energy
#
# $$H = -J \sum_j S_j S_{j+1}$$
#
# At a temperature $T$, a state has the probability $e^{-H/T}$, up to a factor.

# %% Data
chain = ising.Chain.ring(L, J, J2, disorder, seed)


def sample(count: int) -> ising.Samples:
    return chain.sample(count, noise, seed, temperature)


samples = sample(n_train + n_test)
train = samples[:n_train]
test = samples[n_train:]
truth = chain if chain.matches(samples, noise) else None  # None for energies from elsewhere

report.check_methods(train, methods, ansatz, test)

# %% [markdown]
# Pretend not to know that, and let every pair of spins have a coupling of its own:
#
# $$H_\mathrm{model} = -\sum_{j, k} J_{jk} S_j S_k$$
#
# This is linear in the $J_{jk}$. So it is a regression, with a column of $X$ for each $S_j S_k$,
# and the $L^2$ couplings as its weights $w$.


# %% The matrix of products
def design(spins: np.ndarray) -> tf.Tensor:
    """Xᵢ = (S₁S₁, S₁S₂, …, S_L S_L) for state i, or (S₁, …, S_L) if the ansatz is one-body"""
    states, L = spins.shape
    if ansatz == "one-body":
        return tf.constant(spins, tf.float64)
    if states * L**2 > 2_000_000:
        return ProductMatrix(spins)  # multiplies as the matrix would, without storing it
    products = spins[:, :, None] * spins[:, None, :]  # [state, j, k]
    return tf.constant(products.reshape(states, L * L), tf.float64)


X = design(train.spins)
y = train.energies  # to change the data, edit `samples`, so that the test states change too

# %% The model and its loss
w = tf.Variable(np.zeros(X.shape[1]), name="w")


def model(X: tf.Tensor) -> tf.Tensor:
    """H = −Xw"""
    return -tf.linalg.matvec(X, w)


def loss() -> tf.Tensor:
    """χ² = Σᵢ (rᵢ − r̄)², for the residuals rᵢ = yᵢ − Hᵢ and their mean r̄"""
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
rate = learning_rate or refit.estimate_learning_rate(loss, w)


def lasso_loss() -> tf.Tensor:
    """χ² + 2λ Σⱼ |wⱼ|"""
    return loss() + 2 * lam * tf.reduce_sum(tf.abs(w))


def soft_threshold(w: tf.Tensor, t: float) -> tf.Tensor:
    """S(w, t) = sign(w) max(|w| − t, 0)"""
    return tf.sign(w) * tf.maximum(tf.abs(w) - t, 0)


@tf.function
def train_step() -> None:
    """w → S(w − η ∇χ², 2ηλ), for the learning rate η and the soft threshold S"""
    with tf.GradientTape() as tape:
        chi2 = loss()
    moved = w - rate * tape.gradient(chi2, w)
    w.assign(soft_threshold(moved, 2 * rate * lam))


w.assign(tf.zeros_like(w))
history = course.History([w], lasso_loss, training_epochs)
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
def r_squared(y: np.ndarray, predicted: tf.Tensor) -> float:
    """R² = 1 − Σᵢ (yᵢ − ŷᵢ)² / Σᵢ (yᵢ − ȳ)²"""
    return float(1 - tf.reduce_sum((y - predicted) ** 2) / np.sum((y - y.mean()) ** 2))


offset = tf.reduce_mean(y - model(X))
test_r2 = r_squared(test.energies, model(design(test.spins)) + offset)

learner = Learner(train, ansatz, w, design, model, loss, train_step)  # reruns the functions above
couplings = w.numpy().reshape(learner.shape)
neighbour_J = ising.neighbour_coupling(couplings, truth)  # the mean of Jⱼₖ + Jₖⱼ over neighbours

(exact,) = ising.learn(train, "lasso", np.array([lam]), ansatz, closed_form=True)
outcomes = {
    "descent": [test_r2, neighbour_J],
    "library": [exact.r2(test), ising.neighbour_coupling(exact.couplings, truth)],
}
if truth:
    outcomes["truth"] = [None, ising.neighbour_coupling(truth.couplings, truth)]
else:
    lesson.say("\nThe couplings of `chain` don't give these energies, so they are left out.")
title = f"LASSO at λ = {lam:g}, after epoch {history.epochs} at a learning rate of {rate:.3g}"
lesson.table(title, ["test R²", "neighbour J"], outcomes, ".6f")
lesson.report(course.judge(history))
lesson.record(descent={"lam": lam, "test_r2": test_r2, "neighbour_coupling": neighbour_J})

if lesson.plots:
    true_couplings = truth.couplings if truth else None
    lesson.save("emerging", plots.emerging(history, true_couplings, learner.shape))

# %% [markdown]
# Now repeat that for each method and each $\lambda$, with momentum, in a compiled loop, and all the
# way to the minimum.

# %% Every method, every λ
learnt = {}
scores = {}
for method in methods:
    fits = learnt[method] = learner.learn(method, lams, device)
    scores[method] = {
        "train_r2": [r_squared(y, fit.predict(train)) for fit in fits],
        "test_r2": [r_squared(test.energies, fit.predict(test)) for fit in fits],
        "neighbour_coupling": [ising.neighbour_coupling(fit.couplings, truth) for fit in fits],
    }
report.scores(lesson, lams, scores)

if "ridge" in methods and learner.is_standard["ridge"]:  # then it has a formula, as a check
    by_formula = ising.learn(train, "ridge", lams, ansatz, closed_form=True)
    report.ridge_check(lesson, learnt["ridge"], by_formula)

if lesson.plots:
    lesson.save("r2", plots.scores(lams, scores))
    lesson.save("couplings", plots.best_maps(lams, learnt, test, truth))
    lesson.save("across_lambda", plots.maps_across(lams, learnt))
    lesson.save("histogram", plots.histogram(lams, learnt, test))

# %% [markdown]
# Least squares needs a state for every unknown. How many does LASSO need? And without noise the
# weakest penalty always wins, so an optimum in $\lambda$ only shows on noisy energies.

# %% Two studies
is_standard = learner.is_standard["lasso"]
if run_studies and report.studies_apply(lesson, train, methods, ansatz, is_standard):
    if truth:
        recovery = studies.recovery(truth, min(lams), noise, seed, samples, sample)
        report.recovery(lesson, recovery)
        if lesson.plots:
            lesson.save("recovery", plots.recovery(recovery))

    added_noise = 0 if noise else tuning_noise
    tuning = studies.tune(truth, len(train), len(test), added_noise, seed, samples, r_squared)
    report.tuning(lesson, tuning)
    if lesson.plots:
        lesson.save("tuning", plots.tuning(tuning))

lesson.finish()
