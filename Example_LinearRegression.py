# %% [markdown]
# # A straight line by gradient descent
#
# Fit y = mx + c to noisy points, as in Adrian Bevan's lecture. Change a setting, the data, the
# model or the loss, and run it again: the tables and figures follow.
#
# Try: `training_epochs = 100`; `learning_rate = 0.0081`; `Ngen = 200`; `start = None`;
# `tf.abs` instead of the square in the loss.

# %%
import numpy as np

import pmlfit
import PracticalMachineLearning as pml
from pmlfit import course
from pmlfit.backend import tf  # TensorFlow, without its start-up messages

# %% Settings
learning_rate = 0.005  # the step is this times the gradient
training_epochs = 10  # how many steps to take
min_x = 0  # the data's lowest x
max_x = 1  # and their highest
Ngen = 100  # how many points to generate
gradient = 2.0  # the true m
intercept = 0.5  # the true c
noise = 0.1  # the standard deviation of y about the true line
seed = 0  # another seed gives other data
start = (0.5, 0.06)  # the first m and c; None draws them at random, as the lecture does
device = "auto"  # auto, cpu or gpu
compiled = False  # compile the whole loop, which pays past about 1,000 epochs
slides = False  # also replay all four slides
animate = False  # also save a film of the line settling

lesson = course.Lesson("LinearRegression")  # a flag such as --Ngen 200 replaces its setting

# %% Data
sigma = 1.0  # the error on y. The slide takes 1 for all; an array gives each point its own
x, y = pml.line_data(Ngen, min_x, max_x, gradient, intercept, noise, seed)

x, y, sigma = pml.checked_data(x, y, sigma)  # for when they come from a file of your own
lesson.use_device(device, len(x))

# %% [markdown]
# The model predicts y from x. Its parameters are Variables, the numbers that training may change.
# The loss says how badly it does:
#
# $$\chi^2 = \sum_i \left( \frac{y_i - (m x_i + c)}{\sigma_i} \right)^2$$

# %% The model and its loss
if start is None:
    start = np.random.default_rng().random(2)

m = tf.Variable(start[0], name="m", dtype=tf.float64)
c = tf.Variable(start[1], name="c", dtype=tf.float64)
parameters = [m, c]


def model(x: tf.Tensor) -> tf.Tensor:
    """ŷ = mx + c"""
    return m * x + c


def loss() -> tf.Tensor:
    """χ² = Σᵢ ((yᵢ − ŷ(xᵢ)) / σᵢ)²"""
    return tf.reduce_sum(((y - model(x)) / sigma) ** 2)


# %% [markdown]
# The tape records the arithmetic of the loss, and then works backwards through it to find the slope
# along each parameter. A step goes downhill, by the learning rate $\eta$ times that slope:
#
# $$m \to m - \eta \, \frac{\partial \chi^2}{\partial m}$$


# %% Training
@tf.function  # remove this line to step through it eagerly
def train_step() -> None:
    """θ → θ − η ∂χ²/∂θ, for each parameter θ"""
    with tf.GradientTape() as tape:
        chi2 = loss()
    for parameter, slope in zip(parameters, tape.gradient(chi2, parameters), strict=True):
        parameter.assign_sub(learning_rate * slope)


history = course.History(parameters, loss, training_epochs)
for epoch in range(training_epochs):
    train_step()
    history.record()
    if compiled:  # take all the remaining steps in one go, with no Python between them
        history.finish_compiled(train_step)
        break
history.close()

# %% How did it go?
minimum = course.find_minimum(history)  # of the loss above, but without gradient descent
verdict = course.judge(history, learning_rate, minimum)

pml.print_descent(lesson, history, minimum)
lesson.report(verdict)
lesson.record(status=verdict.status, max_learning_rate=verdict.max_learning_rate)

# %% [markdown]
# A straight line needs no descent. The lecture's appendix sets both slopes of $\chi^2$ to zero.
# With each point weighted by $w_i = 1 / \sigma_i^2$ in the means, that gives
#
# $$m = \frac{\mathrm{cov}(x, y)}{\mathrm{var}(x)}, \qquad c = \bar{y} - m \bar{x}$$
#
# $$\sigma_m^2 = \frac{1}{\mathrm{var}(x) \sum w_i}, \qquad \sigma_c^2 = \overline{x^2} \sigma_m^2$$

# %% The exact straight line
weights = np.ones_like(x) / np.square(sigma)
x_mean = np.average(x, weights=weights)
y_mean = np.average(y, weights=weights)
var_x = np.average((x - x_mean) ** 2, weights=weights)
cov_xy = np.average((x - x_mean) * (y - y_mean), weights=weights)

m_exact = cov_xy / var_x
c_exact = y_mean - m_exact * x_mean

fit = pmlfit.least_squares(x, y, sigma)  # the library's answer, as a check
scale = pml.error_scale(lesson, y, sigma, fit.chi2)  # 1, unless σ = 1 only stood in for the error
m_err = scale / np.sqrt(var_x * weights.sum())
c_err = m_err * np.sqrt(var_x + x_mean**2)

c_check, m_check = scale * fit.errors
lines = {
    "appendix": [pml.plus_minus(m_exact, m_err), pml.plus_minus(c_exact, c_err)],
    "library": [pml.plus_minus(fit.coef[0], m_check), pml.plus_minus(fit.intercept, c_check)],
}
lesson.table("The least-squares straight line", ["m", "c"], lines)
lesson.record(exact={"m": m_exact, "c": c_exact, "m_err": m_err, "c_err": c_err})

# %% Figures
if lesson.plots:
    lesson.save("fit", pml.plot_fit(x, y, sigma, model, history, minimum))
    lesson.save("history", pml.plot_history(history, minimum))
    lesson.save("path", pml.plot_path(history, minimum))
if lesson.plots and animate:
    lesson.save_film("settling", pml.film_fit(x, y, sigma, model, history, minimum))

# %% The end
if slides:
    pml.replay_slides(lesson)

lesson.finish()
