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

import pmlfit
import PracticalMachineLearning as pml
from pmlfit import course
from pmlfit.backend import tf
from pmlfit.course import figures, refit
from pmlfit.course.posterior import Posterior, find_truth, measure_kink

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


# %% Data
def design(x: np.ndarray) -> np.ndarray:
    """Xᵢ = (1, xᵢ): a row for each point, and a column for each weight"""
    return np.column_stack([np.ones(len(x)), x])


x, y = pml.line_data(n, -1, 1, gradient=w_true[1], intercept=w_true[0], noise=sigma, seed=seed)
x, y, sigma = pml.checked_data(x, y, sigma)  # sigma may also have a value for each point
X = design(x)

# %% [markdown]
# If the noise is Gaussian, the logarithm of the chance of seeing these data is
#
# $$\ell(w, \sigma) = -\frac{\|y - Xw\|^2}{2 \sigma^2} - \frac{n}{2} \log(2 \pi \sigma^2)$$
#
# So the likeliest $w$ is that of least squares.

# %% The model and its likelihood
lesson.use_device(device, X.size)
w = tf.Variable(np.zeros(X.shape[1]), name="w")


def model(X: tf.Tensor) -> tf.Tensor:
    """ŷ = Xw"""
    return tf.linalg.matvec(X, w)


def log_likelihood(sigma: tf.Tensor) -> tf.Tensor:
    """ℓ = −½ Σᵢ [(yᵢ − ŷᵢ)² / σ² + log(2πσ²)]"""
    variance = tf.convert_to_tensor(sigma, tf.float64) ** 2
    terms = tf.square(y - model(X)) / variance + tf.math.log(2 * np.pi * variance)
    return -tf.reduce_sum(terms) / 2


def train(
    step: Callable[..., None],
    parameters: list[tf.Variable],
    log_p: Callable[[], tf.Tensor],
    rate: float,
) -> course.History:
    train_step = tf.function(step)  # traced afresh, so that it sees the present settings
    w.assign(tf.zeros_like(w))
    # Going up a probability is going down minus its logarithm.
    history = course.History(parameters, lambda: -log_p(), training_epochs)
    for epoch in range(training_epochs):
        train_step(rate)
        history.record()
        if history.settled():
            break
    return history


# %% Maximum likelihood
start = np.sqrt(np.mean(y**2))
log_sigma = tf.Variable(np.log(start), name="log σ")  # its log keeps σ positive


def with_sigma_free() -> tf.Tensor:
    return log_likelihood(tf.exp(log_sigma))


def likelihood_step(rate: float) -> None:
    with tf.GradientTape() as tape:
        value = with_sigma_free()
    w_slope, log_sigma_slope = tape.gradient(value, [w, log_sigma])
    # A safe learning rate is 1 / curvature. That grows as σ² for w, and is 1 / 2n for log σ.
    w.assign_add(rate * (tf.exp(log_sigma) / start) ** 2 * w_slope)
    log_sigma.assign_add(log_sigma_slope / (2 * len(y)))


rate = refit.estimate_learning_rate(lambda: -with_sigma_free(), w)
likelihood_history = train(likelihood_step, [w, log_sigma], with_sigma_free, rate)
w_likeliest = w.numpy()
sigma_likeliest = np.exp(log_sigma.numpy())

# %% [markdown]
# Bayes' rule multiplies the likelihood by a prior, so their logarithms add. Take $\sigma$ as known.
# A Gaussian prior then adds ridge's penalty, with $\lambda = \sigma^2 / \tau^2$:
#
# $$\log p(w) = -\frac{\sum w_j^2}{2 \tau^2} + \mathrm{constant}$$


# %% A Gaussian prior
def gaussian_log_prior() -> tf.Tensor:
    """log p(w) = −Σⱼ wⱼ² / (2τ²), without its constant"""
    return -tf.reduce_sum(w**2) / (2 * tau**2)


def gaussian_log_posterior() -> tf.Tensor:
    """ℓ(σ) + log p(w), for the Gaussian prior"""
    return log_likelihood(sigma) + gaussian_log_prior()


def gaussian_step(rate: float) -> None:
    """w → w + η ∇(ℓ + log p), for the Gaussian prior and the learning rate η"""
    with tf.GradientTape() as tape:
        value = gaussian_log_posterior()
    w.assign_add(rate * tape.gradient(value, w))


rate = refit.estimate_learning_rate(lambda: -gaussian_log_posterior(), w)
gaussian_history = train(gaussian_step, [w], gaussian_log_posterior, rate)

# %% [markdown]
# A Laplace prior adds LASSO's penalty, with $\lambda = \sigma^2 / b$. Its peak is a kink, so it
# acts through a soft threshold, as in the lesson on regularisation:
#
# $$\log p(w) = -\frac{\sum |w_j|}{b} + \mathrm{constant}$$


# %% A Laplace prior
def laplace_log_prior() -> tf.Tensor:
    """log p(w) = −Σⱼ |wⱼ| / b, without its constant"""
    return -tf.reduce_sum(tf.abs(w)) / b


def laplace_log_posterior() -> tf.Tensor:
    """ℓ(σ) + log p(w), for the Laplace prior"""
    return log_likelihood(sigma) + laplace_log_prior()


def soft_threshold(w: tf.Tensor, t: tf.Tensor) -> tf.Tensor:
    """S(w, t) = sign(w) max(|w| − t, 0)"""
    return tf.sign(w) * tf.maximum(tf.abs(w) - t, 0)


def laplace_step(rate: float) -> None:
    """w → centre + S(w + η ∇ℓ − centre, η · slope), for the learning rate η and the threshold S"""
    with tf.GradientTape() as tape:
        value = log_likelihood(sigma)  # the threshold stands for the prior
    moved = w + rate * tape.gradient(value, w)
    w.assign(centre + soft_threshold(moved - centre, rate * slope))


centre, slope = measure_kink(laplace_log_prior, w)  # 0 and 1 / b, unless you edit the prior
rate = refit.estimate_learning_rate(lambda: -log_likelihood(sigma), w)
laplace_history = train(laplace_step, [w], laplace_log_posterior, rate)

# %% The same answers, from the library
variance = np.mean(np.square(sigma))
lam_ridge = variance / tau**2
lam_lasso = variance / b
relative_sigma = sigma / np.sqrt(variance)  # 1, unless each point has its own σ
ols = pmlfit.least_squares(X, y, intercept=False)
ridge = pmlfit.ridge(X, y, lam_ridge, relative_sigma, intercept=False)
lasso = pmlfit.lasso(X, y, lam_lasso, relative_sigma, intercept=False, method="exact")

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

# %% [markdown]
# The posterior is more than its peak. Its covariance $C$ shrinks as points arrive, and puts a band
# around the line. If the likelihood and the prior are Gaussian, the posterior is too, and $C$
# follows from the curvature of its logarithm:
#
# $$C^{-1} = -\nabla^2 \log p(w \mid y) = X^T X / \sigma^2 + 1 / \tau^2$$

# %% The whole posterior
posterior = Posterior(w, gaussian_log_posterior, model, len(y))
mean, cov = posterior.compute_moments(X, y)
truth = find_truth(x, y, sigma, w_true, seed, design, posterior.predict)  # None for your own data

moments = {"mean": mean, "standard deviation": np.sqrt(cov.diagonal())}
lesson.table("The posterior, with the Gaussian prior", gaussian_history.names, moments, ".6f")
lesson.record(posterior={"mean": mean, "cov": cov})

if lesson.plots:
    log_priors = {"Gaussian": gaussian_log_prior, "Laplace": laplace_log_prior}
    figure = figures.densities(w, lambda: log_likelihood(sigma), log_priors, peaks, truth)
    lesson.save("densities", figure)
    band = posterior.compute_moments
    figure = figures.predictive(x, y, sigma, design, band, truth, posterior.predict)
    lesson.save("predictive", figure)

lesson.finish()
