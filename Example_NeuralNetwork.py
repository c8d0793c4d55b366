# %% [markdown]
# # From Fisher to a neural network
#
# Both lectures end here. Adrian Bevan offers the Fisher discriminant as the benchmark that a
# network must match. Train Fisher, logistic regression and a small network on the same events.
#
# Try: `dataset = "gaussians"`, where all three tie; `train_fraction = 0.005`, which overtrains;
# `hidden_units = 2`; `tf.identity` instead of `tf.tanh` in the network.

# %%
from collections.abc import Callable
from typing import Any

import numpy as np

import PracticalMachineLearning as pml
from Fisher import Fisher
from pmlfit import course
from pmlfit.backend import tf
from pmlfit.course import figures
from pmlfit.course.overtraining import describe_training
from pmlfit.separation.roc import roc

# %% Settings
dataset = "rings"  # rings or gaussians
n_events = 3000  # of each class
train_fraction = 0.4  # the other events are half for validation, and half for the test
hidden_units = 16  # the width of the network's hidden layer
learning_rate = 0.5  # the step is this times the gradient
batch_size = 100  # how many events each step sees
training_epochs = 40  # how many times to measure the losses
steps_per_epoch = 24  # 24 batches of 100 are one pass over the default training events
seed = 0  # another seed gives other data, and another start
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("NeuralNetwork")  # a flag such as --dataset gaussians replaces its setting
lesson.use_device(device, batch_size * hidden_units)

# %% Data
random = np.random.default_rng(seed)
if dataset == "rings":
    A = pml.ring_class(n_events, 1.0, 0.4, random)
    B = pml.ring_class(n_events, 2.0, 0.4, random)
else:
    A = pml.gaussian_class("A", n_events, (1.0, 0.0), (1.0, 1.0), 0.5, random)
    B = pml.gaussian_class("B", n_events, (-0.5, 0.0), (1.0, 1.0), 0.5, random)

A, B, features = pml.checked_classes(A, B)  # for when they come from a file of your own
X = np.vstack([A, B])
y = np.repeat([1.0, 0.0], [len(A), len(B)])  # the label is 1 for A, and 0 for B

n_train = round(train_fraction * len(X))
training, validation, test = np.split(
    random.permutation(len(X)), [n_train, (n_train + len(X)) // 2]
)
X = (X - X[training].mean(axis=0)) / X[training].std(axis=0)  # so that one rate suits all features

# %% [markdown]
# Each model gives an event a score $z$, and $1 / (1 + e^{-z})$ is its probability of being A.
# Logistic regression is linear, like Fisher's $F$. The network bends its inputs first:
#
# $$z = X w + c, \qquad z = \tanh(X W_1 + b_1) \, w_2 + b_2$$
#
# For labels, the loss that takes the place of $\chi^2$ is the cross-entropy. It is minus the log
# likelihood of one event, on average:
#
# $$L = \frac{1}{n} \sum_i \left[ \log(1 + e^{z_i}) - y_i z_i \right]$$

# %% The models and their loss
w = tf.Variable(np.zeros(len(features)))
c = tf.Variable(np.float64(0))

# Hidden units that started equal would stay equal, so these start at random.
W1 = tf.Variable(random.normal(0, len(features) ** -0.5, (len(features), hidden_units)))
b1 = tf.Variable(random.normal(0, 1, hidden_units))
w2 = tf.Variable(random.normal(0, hidden_units**-0.5, hidden_units))
b2 = tf.Variable(np.float64(0))


def logistic(X: tf.Tensor) -> tf.Tensor:
    """z = Xw + c"""
    return tf.linalg.matvec(X, w) + c


def network(X: tf.Tensor) -> tf.Tensor:
    """z = tanh(X W₁ + b₁) w₂ + b₂"""
    hidden = tf.tanh(tf.matmul(X, W1) + b1)
    return tf.linalg.matvec(hidden, w2) + b2


def loss(z: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """L = (1/n) Σᵢ [log(1 + exp(zᵢ)) − yᵢ zᵢ]"""
    return tf.reduce_mean(tf.math.softplus(z) - y * z)


# %% [markdown]
# Each step follows the gradient on one mini-batch, which `tf.data` draws from the shuffled training
# events. The validation events are never trained on. If their loss rises while the training loss
# falls, the model is learning the noise: it is overtrained.

# %% Training
tf.random.set_seed(seed)  # for the shuffle
events = tf.data.Dataset.from_tensor_slices((X[training], y[training]))
batches = events.shuffle(n_train).repeat().batch(batch_size)


def step(model: Callable[..., Any], parameters: list[Any], X: tf.Tensor, y: tf.Tensor) -> None:
    """θ → θ − η ∂L/∂θ for each parameter θ, where L is the model's loss on the batch X, y"""
    with tf.GradientTape() as tape:
        value = loss(model(X), y)
    for parameter, slope in zip(parameters, tape.gradient(value, parameters), strict=True):
        parameter.assign_sub(learning_rate * slope)


def train(model: Callable[..., Any], parameters: list[Any]) -> list[list[float]]:
    """Return the training and the validation loss, at the start and after each epoch."""
    course.check_loss(parameters, lambda: loss(model(X[training]), y[training]))  # names mistakes
    train_step = tf.function(lambda X, y: step(model, parameters, X, y))
    iterator = iter(batches)
    losses = []
    for epoch in course.progress(range(training_epochs + 1), "Epochs"):
        for _ in range(steps_per_epoch if epoch > 0 else 0):
            train_step(*next(iterator))
        losses.append([float(loss(model(X[rows]), y[rows])) for rows in (training, validation)])
    return losses


losses = {"logistic": train(logistic, [w, c]), "network": train(network, [W1, b1, w2, b2])}
lesson.say(describe_training(losses))
lesson.record(losses=losses)

fisher = Fisher()  # the benchmark, which needs no training
fisher.CalcCoefficients(X[training][y[training] == 1], X[training][y[training] == 0])

# %% How well do they separate?
models = {
    "fisher": lambda X: fisher.ProcessData(X) + fisher.beta,
    "logistic": logistic,
    "network": network,
}
test_A = X[test][y[test] == 1]
test_B = X[test][y[test] == 0]
curves = {name: roc(model(test_A), model(test_B)) for name, model in models.items()}
areas = {name: curve.area for name, curve in curves.items()}
lesson.columns("On the test events", {"model": areas, "ROC area": areas.values()}, ".4f")
lesson.record(auc=areas)

if lesson.plots:
    lesson.save("boundaries", figures.plot_boundaries(X[training], y[training], models, features))
    lesson.save("losses", figures.plot_learning_curves(losses))
    lesson.save("roc", figures.roc_curves(curves, ["A", "B"], title="ROC on the test events"))

# %% [markdown]
# Keras has the layers, the loss and the loop ready-made. This is the same network, from a start of
# its own. It doesn't follow edits to the functions above.

# %% The same network in Keras
tf.keras.utils.set_random_seed(seed)
keras_network = tf.keras.Sequential(
    [tf.keras.layers.Dense(hidden_units, activation="tanh"), tf.keras.layers.Dense(1)]
)
keras_network.compile(
    optimizer=tf.keras.optimizers.SGD(learning_rate),
    loss=tf.keras.losses.BinaryCrossentropy(from_logits=True),
)
keras_network.fit(
    batches, epochs=training_epochs, steps_per_epoch=steps_per_epoch, shuffle=False, verbose=0
)
keras_area = roc(keras_network(test_A), keras_network(test_B)).area
lesson.say(f"\nThrough Keras's fit, the network's ROC area is {keras_area:.4f}.")
lesson.record(auc_keras=keras_area)

lesson.finish()
