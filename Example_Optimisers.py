# %% [markdown]
# # Six ways downhill
#
# Six optimisers descend the same χ² of a straight line, in a round bowl and in a narrow valley.
# From the recap that opens Gary Shiu's lecture.
#
# Try: `gd_rate = 0.3`; `gamma = 0.5`; `batch_size = 1`; `offset = 5`; `adam_rate = 1`.

# %%
from collections.abc import Callable

import numpy as np

import PracticalMachineLearning as pml
from pmlfit import course, descent
from pmlfit.backend import tf
from pmlfit.course import figures

# %% Settings
gd_rate = 0.1  # the learning rate of plain gradient descent
sgd_rate = 0.05  # of stochastic gradient descent
momentum_rate = 0.03  # of descent with momentum
rmsprop_rate = 0.05  # of RMSProp
adam_rate = 0.2  # of Adam
newton_rate = 1.0  # of Newton's method
gamma = 0.9  # how much of its velocity momentum keeps; also Adam's β₁
batch_size = 10  # how many points each step of SGD sees
steps = 200  # how many updates each optimiser makes
start = (-1.0, 3.0)  # the first m and c
offset = 2.0  # the valley's x values are centred here, which correlates m and c
Ngen = 100  # how many points
seed = 0  # another seed gives other data and batches
device = "auto"  # auto, cpu or gpu
compiled = False  # compile each whole loop, which pays past about 1,000 steps

lesson = course.Lesson("Optimisers")  # a flag such as --gd_rate 0.3 replaces its setting
lesson.use_device(device, Ngen)

# %% Data
problems = {
    "well conditioned": pml.line_data(Ngen, -1.7, 1.7, seed=seed),
    "badly conditioned": pml.line_data(Ngen, offset - 0.5, offset + 0.5, seed=seed),
}

# %% [markdown]
# The loss is $\chi^2$ per point, so that a batch and the full set have gradients of the same size.

# %% The model and its loss
w = tf.Variable(np.array(start), name="w", dtype=tf.float64)  # m and c, as one vector


def model(x: tf.Tensor) -> tf.Tensor:
    """ŷ = w₀x + w₁"""
    return w[0] * x + w[1]


def loss(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """L = (1/N) Σᵢ (yᵢ − ŷ(xᵢ))²"""
    return tf.reduce_mean((y - model(x)) ** 2)


def gradient(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """g = ∂L/∂w"""
    with tf.GradientTape() as tape:
        value = loss(x, y)
    return tape.gradient(value, w)


# %% [markdown]
# Plain descent steps against the gradient $g$, and SGD against that of a few points only. Momentum
# keeps a velocity, which builds up along a valley and cancels across it:
#
# $$v \to \gamma v - \eta g, \qquad w \to w + v$$

# %% Steps that follow the gradient
t = tf.Variable(0.0, dtype=tf.float64)  # how many steps have been taken
velocity = tf.Variable(tf.zeros_like(w))  # v


def gd_step() -> None:
    """w → w − ηg"""
    w.assign_sub(gd_rate * gradient(x, y))


def sgd_step() -> None:
    """w → w − ηg, with g from the points in row t of the batches; then t → t + 1"""
    batch = tf.gather(batches, tf.cast(t, tf.int32))
    t.assign_add(1)
    w.assign_sub(sgd_rate * gradient(tf.gather(x, batch), tf.gather(y, batch)))


def momentum_step() -> None:
    """v → γv − ηg, then w → w + v"""
    velocity.assign(gamma * velocity - momentum_rate * gradient(x, y))
    w.assign_add(velocity)


# %% [markdown]
# RMSProp divides each slope by its recent size, so that flat directions move as fast as steep ones.
# Adam does that to a running mean of $g$. Only Newton's method uses the curvature, the Hessian $H$:
#
# $$\Delta w_\mathrm{RMSProp} = -\eta \frac{g}{\sqrt{\langle g^2 \rangle}}, \qquad
#   \Delta w_\mathrm{Adam} = -\eta \frac{\langle g \rangle}{\sqrt{\langle g^2 \rangle}}, \qquad
#   \Delta w_\mathrm{Newton} = -\eta H^{-1} g$$

# %% Steps that rescale it
mean_g = tf.Variable(tf.zeros_like(w))  # ⟨g⟩, updated as γ⟨g⟩ + (1 − γ)g
mean_g2 = tf.Variable(tf.zeros_like(w))  # ⟨g²⟩, updated likewise with ρ or β₂

# These three are Keras's defaults.
rho = 0.9  # how much of ⟨g²⟩ RMSProp keeps
beta2 = 0.999  # and how much Adam keeps
epsilon = 1e-7  # avoids dividing by zero


def rmsprop_step() -> None:
    """⟨g²⟩ → ρ⟨g²⟩ + (1 − ρ)g², then w → w − ηg / √(⟨g²⟩ + ε)"""
    g = gradient(x, y)
    mean_g2.assign(rho * mean_g2 + (1 - rho) * g**2)
    w.assign_sub(rmsprop_rate * g / tf.sqrt(mean_g2 + epsilon))


def adam_step() -> None:
    """Update t, ⟨g⟩ and ⟨g²⟩, then w → w − η √(1 − β₂ᵗ)/(1 − γᵗ) ⟨g⟩/(√⟨g²⟩ + ε)"""
    g = gradient(x, y)
    t.assign_add(1)
    mean_g.assign(gamma * mean_g + (1 - gamma) * g)
    mean_g2.assign(beta2 * mean_g2 + (1 - beta2) * g**2)
    unbias = tf.sqrt(1 - beta2**t) / (1 - gamma**t)  # both means began at zero
    w.assign_sub(adam_rate * unbias * mean_g / (tf.sqrt(mean_g2) + epsilon))


def newton_step() -> None:
    """w → w − ηH⁻¹g"""
    g, hessian = descent.derivatives(lambda: loss(x, y), [w])
    inverse = tf.linalg.pinv(hessian, rcond=1e-20)  # H⁻¹, but 0 where the loss has no curvature
    w.assign_sub(newton_rate * tf.linalg.matvec(inverse, g))


# %% Training
optimisers = {
    "GD": gd_step,
    "SGD": sgd_step,
    "momentum": momentum_step,
    "RMSProp": rmsprop_step,
    "Adam": adam_step,
    "Newton": newton_step,
}


def train(step: Callable[[], None]) -> course.History:
    """Run one optimiser from `start`, with its state reset."""
    w.assign(start)
    for state in [t, velocity, mean_g, mean_g2]:
        state.assign(tf.zeros_like(state))

    train_step = tf.function(step)  # traced afresh, so that it sees the present settings and data
    history = course.History([w], lambda: loss(x, y), steps, names=["m", "c"])
    with course.preserve_state(step, [w]):  # for a Variable or a Keras optimiser that you add
        for epoch in range(steps):
            train_step()
            history.record()
            if compiled:
                history.finish_compiled(train_step)
                break
    return history


for problem, (x_data, y_data) in problems.items():
    x = tf.constant(x_data, w.dtype)
    y = tf.constant(y_data, w.dtype)
    batches = tf.constant(pml.draw_batches(len(x), batch_size, steps + 1, seed))  # a row a step

    histories = {name: train(step) for name, step in optimisers.items()}
    minimum = course.find_minimum(*histories.values())  # the lowest that any of them leads to

    key = problem.replace(" ", "_")
    lesson.record(**{key: pml.print_race(lesson, problem, histories, minimum)})
    if lesson.plots:
        lesson.save(key, figures.race(problem, histories, minimum))

lesson.finish()
