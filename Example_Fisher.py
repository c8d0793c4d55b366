# %% [markdown]
# # The Fisher discriminant
#
# Find the direction along which two classes of events are best told apart, first by formula and
# then by training. From Adrian Bevan's lecture.
#
# Try: `correlation = 0.9`; moving `mean_B` towards `mean_A`; `n_B = 20`; `iris = True`; a third
# number in each mean and width.

# %%
import numpy as np

import PracticalMachineLearning as pml
from Fisher import Fisher
from pmlfit import course
from pmlfit.backend import tf
from pmlfit.course import figures
from pmlfit.separation.roc import roc

# %% Settings
mean_A = (1.0, 0.7)  # the signal's mean, with a number for each feature
width_A = (0.6, 0.5)  # and its standard deviations
mean_B = (-1.0, -1.0)  # the background's mean
width_B = (0.5, 0.4)  # and its standard deviations
correlation = 0.0  # between any two features, within each class
n_A = 1000  # how many signal events
n_B = 1000  # how many background events
iris = False  # use Fisher's irises instead: setosa as A, versicolor as B
training_epochs = 5000  # the most steps in the ascent of J
seed = 0  # another seed gives other data
device = "auto"  # auto, cpu or gpu

lesson = course.Lesson("Fisher")  # a flag such as --iris replaces its setting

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

A, B, features = pml.checked_classes(A, B, features)  # for when they come from a file of your own
lesson.use_device(device, len(features) ** 2)

# %% [markdown]
# Each event $x$ becomes one number, $F = \alpha^T x$. From the classes' means $\mu$ and covariance
# matrices $C$, the best direction is
#
# $$\alpha = W^{-1} (\mu_A - \mu_B), \qquad W = C_A + C_B$$

# %% The formula
deltaMu = A.mean(axis=0) - B.mean(axis=0)
W = np.cov(A.T) + np.cov(B.T)

widths = np.sqrt(np.diag(W))
scale = np.outer(widths, widths)
Winv = np.linalg.pinv(W / scale) / scale  # scaled, so that a feature in tiny units still counts
alpha_formula = Winv @ deltaMu

fisher = Fisher("Fisher.py, as a check")
fisher.CalcCoefficients(A, B, features)
lesson.say(f"\n{fisher}")

# %% [markdown]
# Why is that the best? It maximises the distance between the classes' mean $F$, compared with their
# spread. Training can find that maximum without inverting $W$:
#
# $$J(\alpha) = \frac{(M_A - M_B)^2}{\Sigma_A^2 + \Sigma_B^2}
#             = \frac{(\alpha^T \Delta\mu)^2}{\alpha^T W \alpha}$$
#
# Going down $-\log J$ goes up $J$, at a pace that doesn't depend on how large $J$ is.

# %% The separation J
alpha = tf.Variable(np.eye(len(W))[0], name="alpha")  # start along the first feature


def distance() -> tf.Tensor:
    """M_A − M_B = αᵀΔμ"""
    return tf.reduce_sum(alpha * deltaMu)


def variance() -> tf.Tensor:
    """Σ_A² + Σ_B² = αᵀWα"""
    return tf.reduce_sum(alpha * tf.linalg.matvec(W, alpha))


def loss() -> tf.Tensor:
    """L = −log J, where J = (M_A − M_B)² / (Σ_A² + Σ_B²)"""
    J = distance() ** 2 / variance()
    return -tf.math.log(J)


# %% Training
# A wide feature needs small steps. With these rates, the features' units don't matter.
learning_rates = 0.4 / (len(W) * np.diag(W))


@tf.function
def train_step() -> None:
    """α → α / √(αᵀWα), and then αⱼ → αⱼ − ηⱼ ∂L/∂αⱼ for the learning rates ηⱼ"""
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
alphas = {"formula": alpha_formula, "training": alpha_trained}

comparisons = {"Fisher.py": fisher.alpha}
if iris:
    comparisons["the formula's ratios"] = alpha_formula / alpha_formula[0]
    comparisons["Fisher (1936)"] = np.array([1.0, 5.9037, -7.1299, -10.1036])
if (alpha_true := pml.true_direction(lesson, A, B)) is not None:  # unknown for your own data
    comparisons["with infinite data"] = alpha_true
lesson.table("α", features, alphas | comparisons, ".4f")
lesson.report(course.judge(history), "The ascent")
lesson.record(alpha=alpha_formula, alpha_descent=alpha_trained, deltaMu=deltaMu, Winv=Winv)

# %% [markdown]
# A cut on $F$ keeps some of each class. The ROC curve shows both fractions as the cut moves, and
# its area is 1 for a perfect separation. The events that set $\alpha$ flatter it, if they are few.

# %% How well does it separate?
directions = dict(alphas)
for j, feature in enumerate(features):  # each feature alone, with A on its positive side
    directions[f"{feature} alone"] = np.eye(len(W))[j] * np.copysign(1, deltaMu[j])

curves = {}
scores = {}
for name, direction in directions.items():
    F_A = A @ direction
    F_B = B @ direction
    cut = (F_A.mean() + F_B.mean()) / 2
    J = (F_A.mean() - F_B.mean()) ** 2 / (F_A.var(ddof=1) + F_B.var(ddof=1))
    curves[name] = roc(F_A, F_B)
    scores[name] = [J, curves[name].area, np.mean(cut < F_A), np.mean(cut < F_B)]
    if name == "formula":
        lesson.record(J=J, beta=-cut, auc=curves[name].area)
lesson.record(auc_descent=curves["training"].area)

held_out = fisher.CrossValidate(A, B, seed=seed)  # test each fifth, having trained on the rest
scores["Fisher.py, held out"] = [None, held_out.auc, *held_out.efficiencies]
heads = ["J", "ROC area", f"{classes[0]} kept", f"{classes[1]} kept"]
lesson.table("With the cut halfway between the means", heads, scores, ".4f")

if lesson.plots:
    lesson.save("axis", figures.fisher_axis(A, B, fisher, classes, alphas=alphas))
    lesson.save("histograms", figures.histograms(A, B, fisher, classes, alphas=alphas))
    lesson.save("roc", figures.roc_curves(curves, classes, title="ROC on the training events"))

lesson.finish()
