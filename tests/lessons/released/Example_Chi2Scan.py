# %% [markdown]
# # Where error bars come from
#
# Average seven measurements of sin 2β by scanning χ², and read the error off where χ² has risen
# by 1. Then do the same for a straight line. From Adrian Bevan's lecture.
#
# Try: halving one of `sigma_S`; `learning_rate = 7e-4`, then `9e-4`; `grid_points = 21`;
# `n_toys = 100`.

# %%
from collections.abc import Callable

import numpy as np

import pmlfit
import PracticalMachineLearning as pml
from pmlfit import course, descent
from pmlfit.backend import tf
from pmlfit.course import figures

# %% Settings
S = np.array([0.662, 0.625, 0.897, 0.614, 0.925, 0.694, 0.601])  # the measurements of sin 2β
sigma_S = np.array([0.039, 0.091, 0.100, 0.160, 0.160, 0.061, 0.239])  # and their errors
start = 0.58  # the descent's first guess
learning_rate = 1.5e-4  # the step is this times the gradient
training_epochs = 40  # the most steps to take
Ngen = 100  # how many points on the line
noise = 0.1  # the error on each
grid_points = 201  # how many values of m, and of c, to scan
n_toys = 10_000  # how many pseudo-experiments
seed = 0  # another seed gives other data
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("Chi2Scan")  # a flag such as --n_toys 100 replaces its setting
lesson.use_device(device)

# %% [markdown]
# The model is a single number, the average $S$. Each measurement counts by its own error:
#
# $$\chi^2 = \sum_i \left( \frac{S_i - S}{\sigma_i} \right)^2$$

# %% The average and its loss
average = tf.Variable(start, name="S", dtype=tf.float64)


def loss() -> tf.Tensor:
    return tf.reduce_sum(((S - average) / sigma_S) ** 2)


# %% Training
def train(parameters: list, loss: Callable, rate: float, epochs: int) -> course.History:
    """Gradient descent, as in the first lesson. It serves for the line below too."""

    @tf.function
    def train_step() -> None:
        with tf.GradientTape() as tape:
            chi2 = loss()
        for parameter, slope in zip(parameters, tape.gradient(chi2, parameters), strict=True):
            parameter.assign_sub(rate * slope)

    history = course.History(parameters, loss, epochs)
    for epoch in range(epochs):
        train_step()
        history.record()
        if history.settled():
            break
    return history


history = train([average], loss, learning_rate, training_epochs)
minimum = course.find_minimum(history)
verdict = course.judge(history, learning_rate, minimum)

# %% [markdown]
# $\chi^2$ is a parabola. Its lowest point is the weighted mean, and it has risen by 1 at one
# standard deviation to either side. With $w_i = 1 / \sigma_i^2$,
#
# $$S = \frac{\sum w_i S_i}{\sum w_i}, \qquad \sigma_S = \frac{1}{\sqrt{\sum w_i}}$$

# %% The scan
weights = 1 / sigma_S**2
mean = np.sum(weights * S) / np.sum(weights)
error = 1 / np.sqrt(np.sum(weights))

# The library's check: a weighted mean is the least-squares fit of a constant.
fit = pmlfit.least_squares(np.ones(len(S)), S, sigma_S, intercept=False)

S_values = minimum.point[0] + error * np.linspace(-4.5, 4.5, 901)
chi2_values = course.scan(loss, [average], S_values)
low, high = pml.interval(S_values, chi2_values)  # where Δχ² = 1

averages = {
    "weighted mean": [mean, error],
    "library": [fit.coef[0], fit.errors[0]],
    "scan": [S_values[chi2_values.argmin()], (high - low) / 2],
    "descent": [history.last[0]],
}
lesson.table("The average", ["S", "error"], averages, ".5f")
lesson.say(f"\nΔχ² = 1 from {low:.5f} to {high:.5f}")
lesson.say(f"The weighted mean has χ² = {fit.chi2:.3f} for {fit.ndf} degrees of freedom.")
if fit.p_value is not None:
    lesson.say(f"The chance of a χ² that large is p = {fit.p_value:.3f}.")
lesson.report(verdict)
lesson.record(mean=mean, error=error, chi2=fit.chi2, ndf=fit.ndf, p_value=fit.p_value)
lesson.record(interval=[low, high], descent=history.last[0], status=verdict.status)

if lesson.plots:
    lesson.save("scan", figures.scan(S_values, chi2_values, (low, high), history))

# %% [markdown]
# With two parameters the scan is a grid, and its cost is squared. Descent hardly notices.

# %% The straight line
x, y = pml.line_data(Ngen, noise=noise, seed=seed)

m = tf.Variable(0.0, name="m", dtype=tf.float64)
c = tf.Variable(0.0, name="c", dtype=tf.float64)


def line_loss() -> tf.Tensor:
    return tf.reduce_sum(((y - (m * x + c)) / noise) ** 2)


line_history = train([m, c], line_loss, rate=0.5 * noise**2 / len(x), epochs=5000)
best = course.find_minimum(line_history).point

line = pmlfit.least_squares(x, y, noise)
c_error, m_error = line.errors
m_values = best[0] + m_error * np.linspace(-4, 4, grid_points)
c_values = best[1] + c_error * np.linspace(-4, 4, grid_points)
grid = course.scan(line_loss, [m, c], m_values, c_values)  # a row for each m

half_cell = np.array([m_values[1] - m_values[0], c_values[1] - c_values[0]]) / 2
close_enough = np.all(np.abs(line_history.path - best) < half_cell, axis=1)
lesson.say(f"\nThe line's grid takes {grid.size:,} values of χ².")
if close_enough.any():
    lesson.say(f"Descent gets as close in {close_enough.argmax()} steps.")

# %% [markdown]
# The error on m comes out the same in four ways. $H$ is the Hessian, the matrix of the second
# derivatives of $\chi^2$:
#
# $$\sigma_m^2 = \frac{\sigma^2}{N \, \mathrm{var}(x)} = 2 \, (H^{-1})_{mm}$$
#
# $\Delta\chi^2 = 1$ gives it only if c is refitted for each m. Or simulate the whole experiment
# many times, and see how much m varies.

# %% The error on m
by_formula = noise / np.sqrt(len(x) * x.var())

_, hessian = descent.derivatives(line_loss, [m, c])
by_hessian = np.sqrt(2 * np.linalg.pinv(hessian)[0, 0])

m_interval = pml.interval(m_values, grid.min(axis=1))  # the best c for each m
by_profile = np.ptp(m_interval) / 2
with_c_fixed = np.ptp(pml.interval(m_values, grid[:, grid_points // 2])) / 2

toys = pmlfit.pseudo_experiments(x, line.predict(x), noise, n_toys, seed=seed)
by_toys = toys.estimates[:, 1].std(ddof=1)  # column 0 is c, and column 1 is m
pulls = toys.pulls[:, 1]

ways = {
    "appendix formula": [by_formula],
    "taped Hessian": [by_hessian],
    "Δχ² = 1, c refitted": [by_profile],
    "pseudo-experiments": [by_toys],
    "library": [m_error],
}
lesson.table("The error on m", ["error"], ways, ".5f")
lesson.say(f"\nHolding c fixed would give {with_c_fixed:.5f}, which is wrong.")
lesson.say(f"Pulls: mean {pulls.mean():.3f}, width {pulls.std():.3f}, expected 0 and 1.")
lesson.say(f"Coverage: {toys.coverage[1]:.1%}, expected 68.3%.")
m_err = {"formula": by_formula, "hessian": by_hessian, "profile": by_profile, "toys": by_toys}
lesson.record(m_err=m_err, coverage=toys.coverage[1], grid_evaluations=grid.size)

if lesson.plots:
    lesson.save("line", figures.line_scan(m_values, c_values, grid, m_interval, pulls))

lesson.finish()
