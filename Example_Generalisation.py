# %% [markdown]
# # Errors in and out of sample
#
# How a fit of p parameters to n points does on its own data, and on new data. From Gary Shiu's
# lecture.
#
# Try: `n = 40`; `sigma = 0.1`; `signal = 3`; `lam = 0.1`; `n_points = 100`; `folds = 20`.

# %%
from collections import defaultdict

import numpy as np

import pmlfit
from pmlfit import course
from pmlfit.course import figures
from pmlfit.course.population import Population

# %% Settings
n = 20  # how many points in each simulated data set
max_ratio = 3.0  # the largest p/n
sigma = 1.0  # the noise on y
signal = 1.0  # the length of the true w
lam = 10.0  # ridge's λ
trials = 200  # how many data sets for each p
n_test = 50  # how many new points to test each of their fits on
n_points = 20  # how many points for the polynomials
max_degree = 12  # the highest of their degrees
curve_noise = 0.25  # the noise on those points
folds = 5  # how many parts cross-validation splits them into
seed = 0  # another seed gives other data

lesson = course.Lesson("Generalisation")  # a flag such as --n 40 replaces its setting

# %% Data
# Separate streams of random numbers, so that changing one part doesn't change another's data.
training_seed, curve_seed, testing_seed = np.random.SeedSequence(seed).spawn(3)
for_training = np.random.default_rng(training_seed)
for_testing = np.random.default_rng(testing_seed)


def measure(X: np.ndarray, w_true: np.ndarray, random: np.random.Generator) -> np.ndarray:
    rows = len(X)
    y = X @ w_true + sigma * random.standard_normal(rows)
    return y


def simulate(
    rows: int, w_true: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    X = random.standard_normal((rows, len(w_true)))
    y = measure(X, w_true, random)
    return X, y


# %% [markdown]
# Ordinary least squares has a formula, as long as $X$ has rank $p$. Ridge adds $\lambda \|w\|^2$ to
# the loss. With the singular value decomposition $X = U D V^T$,
#
# $$w_\mathrm{OLS} = (X^T X)^{-1} X^T y, \qquad w_\mathrm{ridge} = V (D^2 + \lambda)^{-1} D U^T y$$


# %% The two fits, and their error
def ols(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """w = (XᵀX)⁻¹Xᵀy if rank(X) = p, and otherwise the shortest w that minimises ‖y − Xw‖²"""
    rows, columns = X.shape
    if rows < columns or np.linalg.matrix_rank(X.T @ X, hermitian=True) < columns:
        return np.linalg.lstsq(X, y)[0]
    return np.linalg.inv(X.T @ X) @ X.T @ y


def ridge(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """w = V (D² + λ)⁻¹ D Uᵀy, where X = U D Vᵀ"""
    U, d, Vt = np.linalg.svd(X, full_matrices=False)
    return Vt.T @ (d / (d**2 + lam) * (U.T @ y))


def mean_square(values: np.ndarray) -> float:
    """E = (1/n) Σᵢ rᵢ², for the n values rᵢ"""
    return np.mean(values**2)


X, y = simulate(n, np.ones(3), for_testing)
checks = {
    "(XᵀX)⁻¹Xᵀy": ols(X, y),
    "library's OLS": pmlfit.least_squares(X, y, intercept=False).coef,
    "ridge by SVD": ridge(X, y),
    "library's ridge": pmlfit.ridge(X, y, lam, intercept=False).coef,
}
lesson.table("One data set, with p = 3", ["w₁", "w₂", "w₃"], checks, ".6f")

# %% [markdown]
# If $\mathrm{rank}(X) < p$, as it is with fewer points than weights, then $X \eta = 0$ for some
# $\eta$. Every $w_0 + t \eta$ fits equally well, and `ols` picks the shortest.

# %% A family of solutions
X, y = X[:2], y[:2]  # two points, for three weights
w0 = ols(X, y)
eta = np.linalg.svd(X).Vh[-1]  # the direction with a singular value of 0

family = {}
for t in (-2, -1, 0, 1, 2):
    w = w0 + t * eta
    family[f"t = {t}"] = [*w, np.linalg.norm(w), round(mean_square(y - X @ w), 12)]
lesson.table("w₀ + tη, from two of those points", ["w₁", "w₂", "w₃", "‖w‖", "E_in"], family, ".3f")
lesson.record(family={"w0": w0, "eta": eta})

# %% [markdown]
# A fit bends towards the noise in its own data. So it looks better than the truth there, and does
# worse anywhere else. The slide has
#
# $$E_\mathrm{in} = \sigma^2 (1 - p/n), \qquad E_\mathrm{out} = \sigma^2 (1 + p/n)$$
#
# That $E_\mathrm{out}$ is for new noise at the same $X$. At new $X$ it is larger, and has an exact
# formula only if $X$ is Gaussian.

# %% Many experiments, through p = n
population = Population(simulate, measure, mean_square, sigma)  # provides endless test sets


def experiment(p: int) -> dict[str, float]:
    w_true = np.full(p, signal / np.sqrt(p))
    X, y = simulate(n, w_true, for_training)
    X_test, y_test = simulate(n_test, w_true, for_testing)
    X_endless, y_endless = population.sample_new_rows(w_true)
    X_same, y_same = population.sample_new_noise(X, w_true)
    w = ols(X, y)
    return {
        "E_in": mean_square(y - X @ w),
        "E_out_same_X": mean_square(y_same - X_same @ w),
        "E_out_test": mean_square(y_test - X_test @ w),
        "E_out": mean_square(y_endless - X_endless @ w),
        "E_out_ridge": mean_square(y_endless - X_endless @ ridge(X, y)),
        "E_out_exact": population.predict_error(ols, n, w_true),
    }


ratios = np.append(np.linspace(0.1, 1.5, 15), np.linspace(1.5, max(max_ratio, 1.5), 5))
ratios = ratios[ratios <= max_ratio + 1e-9]
ps = np.unique(np.round(n * ratios).clip(min=1).astype(int))

errors: dict[str, np.ndarray] = defaultdict(lambda: np.empty((len(ps), trials)))  # [p, trial]
for row, p in enumerate(course.progress(ps, "p")):
    for trial in range(trials):
        for name, value in experiment(p).items():
            errors[name][row, trial] = value

# %% Their averages
found = {name: values.mean(axis=1) for name, values in errors.items()}
found["E_out_median"] = np.median(errors["E_out"], axis=1)
found["E_out_quantiles"] = np.quantile(errors["E_out"], [0.16, 0.84], axis=1)
has_no_mean = np.isinf(found["E_out_exact"])  # near p = n, because of rare huge errors
for name in ("E_out", "E_out_test", "E_out_exact"):
    found[name][has_no_mean] = np.nan

p_over_n = np.where(ps <= n, ps / n, np.nan)  # the slide's formulas stop at p = n
slide = {"E_in": sigma**2 * (1 - p_over_n), "E_out": sigma**2 * (1 + p_over_n)}

columns = {
    "p": ps,
    "E_in": found["E_in"],
    "σ²(1 − p/n)": slide["E_in"],
    "same X": found["E_out_same_X"],
    "σ²(1 + p/n)": slide["E_out"],
    "test set": found["E_out_test"],
    "endless": found["E_out"],
    "exact": found["E_out_exact"],
    "median": found["E_out_median"],
    "ridge": found["E_out_ridge"],
}
lesson.columns(f"E_in and E_out: means over {trials} data sets of n = {n} points", columns, ".3f")
lesson.record(p=ps, **found)

if lesson.plots:
    lesson.save("errors", figures.errors(ps / n, found, slide))

# %% [markdown]
# The same linear fit can follow a curve, if the columns of $X$ are $1, x, x^2, \ldots$ Too few
# can't follow it, and too many follow the noise.


# %% Basis expansion
def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * x)


def observe(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return truth(x) + curve_noise * random.standard_normal(len(x))


x = np.linspace(0, 1, n_points)
y = observe(x, np.random.default_rng(curve_seed))


def expand(points: np.ndarray, degree: int) -> np.ndarray:
    # Legendre polynomials give the same curves as the powers of x, with less rounding error.
    scaled = 2 * (points - x.min()) / np.ptp(x) - 1
    return np.polynomial.legendre.legvander(scaled, degree)


degrees = range(1, min(max_degree, len(x) - 1) + 1)
weights = {degree: ols(expand(x, degree), y) for degree in degrees}
E_in = [mean_square(y - expand(x, degree) @ weights[degree]) for degree in degrees]

# %% [markdown]
# Real data come with no test set. Cross-validation makes one: split the points into $k$ folds, and
# predict each fold from a fit to the others.


# %% Cross-validation
def cross_validate(X: np.ndarray, y: np.ndarray, fold_of: np.ndarray) -> float:
    """E_CV = (1/n) Σᵢ (yᵢ − xᵢ·w⁽ⁱ⁾)², where w⁽ⁱ⁾ is OLS on the points outside fold_of[i]"""
    predicted = np.empty(len(y))
    for fold in np.unique(fold_of):
        held_out = fold_of == fold
        predicted[held_out] = X[held_out] @ ols(X[~held_out], y[~held_out])
    return mean_square(y - predicted)


k = min(folds, len(x))
fold_of = np.random.default_rng(seed).permutation(len(x)) % k
E_cv = [cross_validate(expand(x, degree), y, fold_of) for degree in degrees]
chosen = degrees[np.argmin(E_cv)]

check = pmlfit.cross_validate(x, y, [0], penalty="ridge", degree=chosen, folds=k, seed=seed)
scores = {"above": [min(E_cv)], "library": list(check.error)}
lesson.table(f"{k}-fold cross-validation chooses degree {chosen}", ["E_CV"], scores, ".6f")

# %% [markdown]
# A simulation can repeat the experiment. The mean of the fitted curves misses the truth by the
# bias, and they scatter about that mean by the variance:
#
# $$\langle E_\mathrm{out} \rangle = \mathrm{bias}^2 + \mathrm{variance} + \sigma^2$$


# %% Bias and variance
def decompose_error(curves: np.ndarray, true_curve: np.ndarray) -> tuple[float, float]:
    """bias² = ⟨(ḡ − f)²⟩ and variance = ⟨(g − ḡ)²⟩, for rows g of curves, their mean ḡ, truth f"""
    mean_curve = curves.mean(axis=0)
    return np.mean((mean_curve - true_curve) ** 2), np.mean((curves - mean_curve) ** 2)


by_degree = {"E_in": E_in, "E_cv": E_cv}
is_simulated = np.array_equal(y, observe(x, np.random.default_rng(curve_seed)))
if is_simulated:  # your own x and y have no truth
    random = np.random.default_rng(testing_seed)
    x_test = np.linspace(x.min(), x.max(), 400)
    y_test = np.array([observe(x_test, random) for _ in range(200)])
    repeats = [observe(x, random) for _ in range(np.clip(100_000 // len(x), 10, 200))]

    by_degree |= {"E_out": [], "bias2": [], "variance": []}
    for degree in degrees:
        X, X_test = expand(x, degree), expand(x_test, degree)
        curves = np.array([X_test @ ols(X, y_again) for y_again in repeats])
        bias2, variance = decompose_error(curves, truth(x_test))
        by_degree["E_out"].append(mean_square(y_test - X_test @ weights[degree]))
        by_degree["bias2"].append(bias2)
        by_degree["variance"].append(variance)

E_out = by_degree.get("E_out")
best = degrees[np.argmin(E_out or E_cv)]
lesson.columns(f"Polynomials: degree {best} predicts best", {"degree": degrees} | by_degree, ".4f")
lesson.record(polynomial={"degrees": degrees, "E_out": E_out, "best": best, **by_degree})

if lesson.plots:
    fits = {d: lambda points, d=d: expand(points, d) @ weights[d] for d in degrees}
    true_curve = truth if is_simulated else None
    lesson.save("polynomials", figures.polynomials(x, y, true_curve, fits, E_in, E_out, by_degree))

lesson.finish()
