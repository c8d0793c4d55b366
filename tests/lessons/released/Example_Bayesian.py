# %% [markdown]
# # Likelihood, prior and posterior
#
# Least squares, ridge and LASSO each give the most probable weights, under three different beliefs
# about them. From Gary Shiu's lecture.
#
# Try: `tau = 0.05`; `tau = 100`; `b = 0.01`; `n = 500`.

# %%
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import pmlfit
import PracticalMachineLearning as pml
from pmlfit import course
from pmlfit.backend import tf
from pmlfit.course import figures

# %% Settings
w_true = (0.1, 0.8)  # y = w₀ + w₁x. Here the constant is a weight too, and has the same prior
n = 20  # how many points
sigma = 0.6  # the noise on y
tau = 0.5  # the width of the Gaussian prior
b = 0.15  # the width of the Laplace prior
training_epochs = 3000  # the most steps in each ascent
seed = 0  # another seed gives other data
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("Bayesian")  # a flag such as --tau 0.05 replaces its setting
lesson.use_device(device, n)


# %% Data
def design(x: NDArray) -> NDArray:
    """The matrix X, with a column for each weight."""
    return np.column_stack([np.ones(len(x)), x])


x, y = pml.line_data(n, -1, 1, gradient=w_true[1], intercept=w_true[0], noise=sigma, seed=seed)
X = design(x)

# %% [markdown]
# If the noise is Gaussian, the logarithm of the chance of seeing these data is
#
# $$\ell(w, \sigma) = -\frac{\|y - Xw\|^2}{2 \sigma^2} - \frac{n}{2} \log(2 \pi \sigma^2)$$
#
# So the likeliest $w$ is that of least squares.

# %% The model and its likelihood
w = tf.Variable(np.zeros(X.shape[1]), name="w")


def model(X: tf.Tensor) -> tf.Tensor:
    return tf.linalg.matvec(X, w)


def log_likelihood(sigma: tf.Tensor = sigma) -> tf.Tensor:
    variance = tf.convert_to_tensor(sigma, tf.float64) ** 2
    chi2 = tf.reduce_sum((y - model(X)) ** 2) / variance
    return -chi2 / 2 - len(y) / 2 * tf.math.log(2 * np.pi * variance)


def train(train_step: Callable, parameters: list, log_probability: Callable) -> course.History:
    """Take these steps from w = 0. Going up a probability is going down minus its logarithm."""
    w.assign(tf.zeros_like(w))
    history = course.History(parameters, lambda: -log_probability(), training_epochs)
    for epoch in range(training_epochs):
        train_step()
        history.record()
        if history.settled():
            break
    return history


# %% Maximum likelihood
log_sigma = tf.Variable(np.log(np.mean(y**2)) / 2, name="log σ")  # its log keeps σ positive

# A safe learning rate is 1 / curvature. That is at most ‖X‖²/σ² along w, and 2n along log σ.
X_squared = np.linalg.norm(X, 2) ** 2


def with_sigma_free() -> tf.Tensor:
    return log_likelihood(tf.exp(log_sigma))


@tf.function
def likelihood_step() -> None:
    with tf.GradientTape() as tape:
        value = with_sigma_free()
    w_slope, log_sigma_slope = tape.gradient(value, [w, log_sigma])
    w.assign_add(w_slope * tf.exp(log_sigma) ** 2 / X_squared)
    log_sigma.assign_add(log_sigma_slope / (2 * len(y)))


likelihood_history = train(likelihood_step, [w, log_sigma], with_sigma_free)
w_likeliest = w.numpy()
sigma_likeliest = np.exp(log_sigma.numpy())

# %% [markdown]
# Bayes' rule multiplies the likelihood by a prior, so their logarithms add. Take $\sigma$ as known.
# A Gaussian prior then adds ridge's penalty, with $\lambda = \sigma^2 / \tau^2$:
#
# $$\log p(w) = -\frac{\sum w_j^2}{2 \tau^2} + \mathrm{constant}$$


# %% A Gaussian prior
def gaussian_log_prior() -> tf.Tensor:
    return -tf.reduce_sum(w**2) / (2 * tau**2)


def gaussian_log_posterior() -> tf.Tensor:
    return log_likelihood() + gaussian_log_prior()


@tf.function
def gaussian_step() -> None:
    with tf.GradientTape() as tape:
        value = gaussian_log_posterior()
    rate = 1 / (X_squared / sigma**2 + 1 / tau**2)
    w.assign_add(rate * tape.gradient(value, w))


gaussian_history = train(gaussian_step, [w], gaussian_log_posterior)

# %% [markdown]
# A Laplace prior adds LASSO's penalty, with $\lambda = \sigma^2 / b$. Its peak is a kink, so it
# acts through a soft threshold, as in the lesson on regularisation:
#
# $$\log p(w) = -\frac{\sum |w_j|}{b} + \mathrm{constant}$$


# %% A Laplace prior
def laplace_log_prior() -> tf.Tensor:
    return -tf.reduce_sum(tf.abs(w)) / b


def laplace_log_posterior() -> tf.Tensor:
    return log_likelihood() + laplace_log_prior()


@tf.function
def laplace_step() -> None:
    with tf.GradientTape() as tape:
        value = log_likelihood()  # the threshold stands for the prior
    rate = sigma**2 / X_squared
    moved = w + rate * tape.gradient(value, w)
    w.assign(tf.sign(moved) * tf.maximum(tf.abs(moved) - rate / b, 0))


laplace_history = train(laplace_step, [w], laplace_log_posterior)

# %% The same answers, from the library
lam_ridge = sigma**2 / tau**2
lam_lasso = sigma**2 / b
ols = pmlfit.least_squares(X, y, intercept=False)
ridge = pmlfit.ridge(X, y, lam_ridge, intercept=False)
lasso = pmlfit.lasso(X, y, lam_lasso, intercept=False, method="exact")

peaks = {"none": w_likeliest, "Gaussian": gaussian_history.last, "Laplace": laplace_history.last}
answers = {
    "no prior": peaks["none"],
    "least squares": ols.coef,
    "Gaussian prior": peaks["Gaussian"],
    f"ridge, λ = {lam_ridge:.4g}": ridge.coef,
    "Laplace prior": peaks["Laplace"],
    f"LASSO, λ = {lam_lasso:.4g}": lasso.coef,
}
lesson.table("The most probable w", gaussian_history.names, answers, ".6f")
scatter = np.sqrt(ols.chi2 / len(y))
lesson.say(f"\nThe likeliest σ is {sigma_likeliest:.6g}, and √(χ²/n) is {scatter:.6g}.")
lesson.report(course.judge(likelihood_history), "No prior")
lesson.report(course.judge(gaussian_history), "Gaussian prior")
lesson.report(course.judge(laplace_history), "Laplace prior")
lesson.record(mle=w_likeliest, sigma_mle=sigma_likeliest)
lesson.record(map=peaks["Gaussian"], map_laplace=peaks["Laplace"])
lesson.record(ols=ols.coef, ridge=ridge.coef, lasso=lasso.coef, lam_ridge=lam_ridge)

if lesson.plots:
    log_priors = {"Gaussian": gaussian_log_prior, "Laplace": laplace_log_prior}
    lesson.save("densities", figures.densities(w, log_likelihood, log_priors, peaks, w_true))

# %% [markdown]
# The posterior is more than its peak. With the Gaussian prior it is a Gaussian too, whose
# covariance $C$ shrinks as points arrive, and puts a band around the line:
#
# $$C^{-1} = X^T X / \sigma^2 + 1 / \tau^2, \qquad \bar{w} = C X^T y / \sigma^2$$


# %% The whole posterior
def posterior(X: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    cov = np.linalg.pinv(X.T @ X / sigma**2 + np.eye(X.shape[1]) / tau**2)
    mean = cov @ X.T @ y / sigma**2
    return mean, cov


if lesson.plots:
    lesson.save("predictive", figures.predictive(x, y, sigma, design, posterior, w_true))

lesson.finish()
