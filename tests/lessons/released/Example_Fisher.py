# %% [markdown]
# # The Fisher discriminant
#
# Find the direction along which two classes of events are best told apart, first by formula and
# then by training. From Adrian Bevan's lecture.
#
# Try: `correlation = 0.9`; moving `mean_B` towards `mean_A`; `n_B = 20`; `iris = True`.

# %%
import numpy as np

import PracticalMachineLearning as pml
from Fisher import Fisher
from pmlfit import course
from pmlfit.backend import tf
from pmlfit.course import figures
from pmlfit.separation.roc import roc

# %% Settings
mean_A = (1.0, 0.7)  # the signal's mean x and y
width_A = (0.6, 0.5)  # and its standard deviations
mean_B = (-1.0, -1.0)  # the background's mean x and y
width_B = (0.5, 0.4)  # and its standard deviations
correlation = 0.0  # between x and y, within each class
n_A = 1000  # how many signal events
n_B = 1000  # how many background events
iris = False  # use Fisher's irises instead: setosa as A, versicolor as B
training_epochs = 5000  # the most steps in the ascent of J
seed = 0  # another seed gives other data
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("Fisher")  # a flag such as --iris replaces its setting
lesson.use_device(device)

# %% Data
# A and B each have a row for each event, and a column for each feature.
if iris:
    flowers, species, features = pml.dataset("iris")
    classes = ["setosa", "versicolor"]
    A = flowers[species == "setosa"]
    B = flowers[species == "versicolor"]
else:
    random = np.random.default_rng(seed)
    features = ("x", "y")
    classes = ["A", "B"]
    A = pml.gaussian_class("A", n_A, mean_A, width_A, correlation, random)
    B = pml.gaussian_class("B", n_B, mean_B, width_B, correlation, random)

# %% [markdown]
# Each event $x$ becomes one number, $F = \alpha^T x$. From the classes' means $\mu$ and covariance
# matrices $C$, the best direction is
#
# $$\alpha = W^{-1} (\mu_A - \mu_B), \qquad W = C_A + C_B$$

# %% The formula
fisher = Fisher("Fisher discriminant")  # the class in Fisher.py, as a check
fisher.CalcCoefficients(A, B, features)
lesson.say(f"\n{fisher}")

deltaMu = A.mean(axis=0) - B.mean(axis=0)
W = np.cov(A.T) + np.cov(B.T)
alpha_formula = np.linalg.pinv(W) @ deltaMu

# %% [markdown]
# Why is that the best? It maximises the distance between the classes' mean $F$, compared with their
# spread. Training can find that maximum without inverting $W$:
#
# $$J(\alpha) = \frac{(M_A - M_B)^2}{\Sigma_A^2 + \Sigma_B^2}
#             = \frac{(\alpha^T \Delta\mu)^2}{\alpha^T W \alpha}$$

# %% The separation J
alpha = tf.Variable(np.eye(len(W))[0], name="alpha")  # start along the first feature


def distance() -> tf.Tensor:
    """M_A − M_B"""
    return tf.reduce_sum(alpha * deltaMu)


def variance() -> tf.Tensor:
    """Σ_A² + Σ_B²"""
    return tf.reduce_sum(alpha * tf.linalg.matvec(W, alpha))


def loss() -> tf.Tensor:
    """Going down −log J goes up J, at a pace that doesn't depend on how large J is."""
    J = distance() ** 2 / variance()
    return -tf.math.log(J)


# %% Training
# A wide feature needs small steps. With these rates, the features' units don't matter.
learning_rates = 0.4 / (len(W) * np.diag(W))


@tf.function
def train_step() -> None:
    alpha.assign(alpha / tf.sqrt(variance()))  # J ignores the length of α, so hold that fixed
    with tf.GradientTape() as tape:
        value = loss()
    alpha.assign_sub(learning_rates * tape.gradient(value, alpha))


history = course.History([alpha], loss, training_epochs)
for epoch in range(training_epochs):
    train_step()
    history.record()
    if history.settled():
        break

alpha_trained = (alpha * distance() / variance()).numpy()  # with the length that W⁻¹Δμ has

directions = {"W⁻¹Δμ": alpha_formula, "Fisher.py": fisher.alpha, "tape ascent of J": alpha_trained}
if iris:
    directions["ratios"] = fisher.alpha / fisher.alpha[0]
    directions["Fisher (1936)"] = [1.0, 5.9037, -7.1299, -10.1036]
else:
    true_W = np.outer(width_A, width_A) + np.outer(width_B, width_B)
    true_W = true_W * [[1, correlation], [correlation, 1]]
    directions["with infinite data"] = np.linalg.pinv(true_W) @ np.subtract(mean_A, mean_B)
lesson.table("α", features, directions, ".4f")
lesson.report(course.judge(history), "The ascent")
lesson.record(alpha=fisher.alpha, alpha_descent=alpha_trained, J=fisher.J, beta=fisher.beta)
lesson.record(deltaMu=fisher.deltaMu, Winv=fisher.Winv)

if lesson.plots:
    lesson.save("axis", figures.fisher_axis(A, B, fisher, classes))
    lesson.save("histograms", figures.histograms(A, B, fisher, classes))

# %% [markdown]
# A cut on $F$ keeps some of each class. The ROC curve shows both fractions as the cut moves, and
# its area is 1 for a perfect separation. It is fair only on events that training hasn't seen.

# %% How well does it separate?
held_out = fisher.CrossValidate(A, B, seed=seed)  # test each fifth, having trained on the rest
curves = {"F": held_out.roc}
for j, feature in enumerate(features):
    side = np.sign(deltaMu[j])  # cut on the side where A lies
    curves[feature] = roc(side * A[:, j], side * B[:, j])

areas = {name: [curve.area] for name, curve in curves.items()}
lesson.table("ROC, on held-out events", ["area"], areas, ".5f")
kept_A, kept_B = held_out.efficiencies
lesson.say(f"\nThe cut F + β > 0 keeps {kept_A:.1%} of {classes[0]}, {kept_B:.1%} of {classes[1]}.")
lesson.record(auc=held_out.auc)

if lesson.plots:
    lesson.save("roc", figures.roc_curves(curves, classes))

lesson.finish()
