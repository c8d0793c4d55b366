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
lesson.use_device(device, Ngen)

# %% [markdown]
# The model is a single number, the average $S$. Each measurement counts by its own error:
#
# $$\chi^2 = \sum_i \left( \frac{S_i - S}{\sigma_i} \right)^2$$

# %% The average and its loss
average = tf.Variable(start, name="S", dtype=tf.float64)


def loss() -> tf.Tensor:
    """χ² = Σᵢ ((Sᵢ − S̄) / σᵢ)², where S̄ is the average"""
    return tf.reduce_sum(((S - average) / sigma_S) ** 2)


# %% Training
def take_step(parameters: list[tf.Variable], loss: Callable[[], tf.Tensor], rate: float) -> None:
    """θ → θ − η ∂χ²/∂θ, for each parameter θ"""
    with tf.GradientTape() as tape:
        chi2 = loss()
    for parameter, slope in zip(parameters, tape.gradient(chi2, parameters), strict=True):
        parameter.assign_sub(rate * slope)


def train(
    parameters: list[tf.Variable], loss: Callable[[], tf.Tensor], rate: float, epochs: int
) -> course.History:
    """Run gradient descent, as in the first lesson. The line below uses it too."""
    train_step = tf.function(lambda: take_step(parameters, loss, rate))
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

(width,) = pml.estimate_widths(history, minimum)  # roughly how far to look
S_values = minimum.point[0] + width * np.linspace(-4.5, 4.5, 901)
chi2_values = course.scan(loss, [average], S_values)
S_best = S_values[chi2_values.argmin()]
low, high = pml.interval(S_values, chi2_values)  # where Δχ² = 1

averages = {
    "weighted mean": [mean, error],
    "library": [fit.coef[0], fit.errors[0]],
    "scan": [S_best, (high - low) / 2],
    "descent": [history.last[0]],
}
lesson.table("The average", ["S", "error"], averages, ".5f")
lesson.say(f"\nΔχ² = 1 from {low:.5f} to {high:.5f}. The lowest χ² is {minimum.loss:.3f}.")

# Only the χ² above has a known distribution, so an edited loss gets no p-value.
p_value = fit.p_value if pml.is_same_fit(minimum, [mean], fit.chi2) else None
if p_value is not None:
    lesson.say(
        f"With {fit.ndf} degrees of freedom, the chance of that or more is p = {p_value:.3f}."
    )
lesson.report(verdict)
lesson.record(mean=mean, error=error, chi2=minimum.loss, ndf=fit.ndf, p_value=p_value)
lesson.record(interval=[low, high], descent=history.last[0], status=verdict.status)

if lesson.plots:
    lesson.save("scan", figures.scan(S_values, chi2_values, (low, high), history))

# %% [markdown]
# The average lies nearest to the measurements with the shortest error bars, and its own error is
# smaller than any of theirs.

# %% The measurements
if lesson.plots:
    lesson.save("measurements", figures.plot_measurements(S, sigma_S, S_best, (low, high)))

# %% [markdown]
# With two parameters the scan is a grid, and its cost is squared. Descent hardly notices.

# %% The straight line
x, y = pml.line_data(Ngen, noise=noise, seed=seed)

m = tf.Variable(0.0, name="m", dtype=tf.float64)
c = tf.Variable(0.0, name="c", dtype=tf.float64)
line_parameters = [m, c]


def line_loss() -> tf.Tensor:
    """χ² = Σᵢ ((yᵢ − mxᵢ − c) / σ)², where σ is the noise"""
    return tf.reduce_sum(((y - (m * x + c)) / noise) ** 2)


# One over the largest curvature is a safe learning rate. A loss made of tf.abs has no curvature.
_, start_hessian = descent.derivatives(line_loss, line_parameters)
line_rate = 1 / (np.linalg.norm(start_hessian, 2) or np.sum((x / noise) ** 2))

line_history = train(line_parameters, line_loss, float(line_rate), epochs=5000)
line_minimum = course.find_minimum(line_history)
best = line_minimum.point[:2]

m_width, c_width = pml.estimate_widths(line_history, line_minimum)[:2]
m_values = best[0] + m_width * np.linspace(-4, 4, grid_points)
c_values = best[1] + c_width * np.linspace(-4, 4, grid_points)
grid = course.scan(line_loss, [m, c], m_values, c_values)  # a row for each m

half_cell = np.array([m_values[1] - m_values[0], c_values[1] - c_values[0]]) / 2
close_enough = np.all(np.abs(line_history.path[:, :2] - best) < half_cell, axis=1)
lesson.say(f"\nThe line's grid takes {grid.size:,} values of χ².")
if close_enough.any():
    lesson.say(f"Descent gets as close in {close_enough.argmax()} steps.")
else:
    lesson.say(f"Descent isn't as close after {line_history.epochs:,} steps.")
lesson.report(course.judge(line_history, minimum=line_minimum), "The line's descent")

# %% [markdown]
# The error on m comes out the same in four ways. $H$ is the Hessian, the matrix of the second
# derivatives of $\chi^2$:
#
# $$\sigma_m^2 = \frac{\sigma^2}{N \, \mathrm{var}(x)} = 2 \, (H^{-1})_{mm}$$
#
# $\Delta\chi^2 = 1$ gives it only if c is refitted for each m. Or simulate the whole experiment
# many times, and see how much m varies.

# %% The error on m
hessian = line_minimum.hessian  # from two tapes. A minimum at a kink has none
by_hessian = np.nan if hessian is None else np.sqrt(2 * np.linalg.pinv(hessian)[0, 0])

m_interval = pml.interval(m_values, grid.min(axis=1))  # the best c for each m
by_profile = np.ptp(m_interval) / 2
with_c_fixed = np.ptp(pml.interval(m_values, grid[:, grid_points // 2])) / 2

ways = {"taped Hessian": [by_hessian], "Δχ² = 1, c refitted": [by_profile]}
m_err = {"formula": None, "hessian": by_hessian, "profile": by_profile, "toys": None}
pulls = coverage = None

# The formula and the pseudo-experiments hold only while line_loss is a straight line's χ².
line = pmlfit.least_squares(x, y, noise)
if pml.is_same_fit(line_minimum, [line.coef[0], line.intercept], line.chi2):
    line_weights = np.ones(len(x)) / noise**2
    var_x = np.cov(x, aweights=line_weights, ddof=0)
    by_formula = 1 / np.sqrt(var_x * line_weights.sum())

    toys = pmlfit.pseudo_experiments(x, line.predict(x), noise, n_toys, seed=seed)
    by_toys = toys.estimates[:, 1].std(ddof=1)  # column 0 is c, and column 1 is m
    pulls = toys.pulls[:, 1]
    coverage = toys.coverage[1]

    ways |= {"appendix formula": [by_formula], "pseudo-experiments": [by_toys]}
    ways |= {"library": [line.errors[1]]}
    m_err |= {"formula": by_formula, "toys": by_toys}

lesson.table("The error on m", ["error"], ways, ".5f")
lesson.say(f"\nHolding c fixed would give {with_c_fixed:.5f}, which ignores their correlation.")
if pulls is None:
    lesson.say("This loss isn't a straight line's χ², so the formula and simulation are left out.")
else:
    lesson.say(f"Pulls: mean {pulls.mean():.3f}, width {pulls.std():.3f}, expected 0 and 1.")
    lesson.say(f"Coverage: {coverage:.1%}, expected 68.3%.")
lesson.record(m_err=m_err, coverage=coverage, grid_evaluations=grid.size)

if lesson.plots:
    lesson.save("line", figures.line_scan(m_values, c_values, grid, m_interval, pulls))

lesson.finish()
