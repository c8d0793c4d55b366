# %% [markdown]
# # Errors in and out of sample
#
# How a fit of p parameters to n points does on its own data, and on new data. From Gary Shiu's
# lecture.
#
# Try: `n = 40`; `sigma = 0.1`; `signal = 3`; `lam = 0.1`; `n_points = 100`.

# %%
import numpy as np
from numpy.typing import NDArray

import pmlfit
from pmlfit import course
from pmlfit.course import figures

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
seed = 0  # another seed gives other data

lesson = course.Lesson("Generalisation")  # a flag such as --n 40 replaces its setting

# %% Data
# Separate streams of random numbers, so that changing one part doesn't change another's data.
for_training, for_curve, for_testing = np.random.default_rng(seed).spawn(3)


def simulate(rows: int, w_true: NDArray, random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """y = Xw + noise, for Gaussian X."""
    X = random.standard_normal((rows, len(w_true)))
    y = X @ w_true + sigma * random.standard_normal(rows)
    return X, y


# %% [markdown]
# Ordinary least squares has a formula, as long as $p \le n$. With more parameters than points, many
# $w$ fit perfectly, and we take the shortest. Ridge adds $\lambda \|w\|^2$ to the loss. With the
# singular value decomposition $X = U D V^T$,
#
# $$w_\mathrm{OLS} = (X^T X)^{-1} X^T y, \qquad w_\mathrm{ridge} = V (D^2 + \lambda)^{-1} D U^T y$$


# %% The two fits
def ols(X: NDArray, y: NDArray) -> NDArray:
    rows, columns = X.shape
    if columns > rows:
        return X.T @ np.linalg.inv(X @ X.T) @ y  # the shortest w that fits
    return np.linalg.inv(X.T @ X) @ X.T @ y


def ridge(X: NDArray, y: NDArray) -> NDArray:
    U, d, Vt = np.linalg.svd(X, full_matrices=False)
    return Vt.T @ (d / (d**2 + lam) * (U.T @ y))


X, y = simulate(n, np.ones(3), for_testing)
checks = {
    "(XᵀX)⁻¹Xᵀy": ols(X, y),
    "library's OLS": pmlfit.least_squares(X, y, intercept=False).coef,
    "ridge by SVD": ridge(X, y),
    "library's ridge": pmlfit.ridge(X, y, lam, intercept=False).coef,
}
lesson.table("One data set, with p = 3", ["w₁", "w₂", "w₃"], checks, ".6f")

# %% [markdown]
# A fit bends towards the noise in its own data. So it looks better than the truth there, and does
# worse anywhere else. The slide has
#
# $$E_\mathrm{in} = \sigma^2 (1 - p/n), \qquad E_\mathrm{out} = \sigma^2 (1 + p/n)$$
#
# That $E_\mathrm{out}$ is for new noise at the same $X$. At new $X$ it is larger.


# %% One experiment
def mean_square(values: NDArray) -> float:
    return np.mean(values**2)


def experiment(p: int) -> dict[str, float]:
    w_true = np.full(p, signal / np.sqrt(p))
    X, y = simulate(n, w_true, for_training)
    X_test, y_test = simulate(n_test, w_true, for_testing)
    w = ols(X, y)
    w_ridge = ridge(X, y)
    return {
        "E_in": mean_square(y - X @ w),
        "E_out_test": mean_square(y_test - X_test @ w),
        # Knowing the truth, we can say what an endless test set would give: noise, plus the miss.
        "E_out": sigma**2 + np.sum((w - w_true) ** 2),
        "E_out_ridge": sigma**2 + np.sum((w_ridge - w_true) ** 2),
        "E_out_same_X": sigma**2 + mean_square(X @ (w - w_true)),
    }


def exact_E_out(p: int) -> float:
    """The mean for new Gaussian X. Near p = n, rare huge errors make it infinite."""
    if abs(n - p) <= 1:
        return np.nan
    if p < n:
        return sigma**2 * (1 + p / (n - p - 1))
    return sigma**2 * (1 + n / (p - n - 1)) + signal**2 * (1 - n / p)


# %% Many experiments, through p = n
ratios = np.append(np.linspace(0.1, 1.5, 15), np.linspace(1.5, max(max_ratio, 1.5), 5))
ratios = ratios[ratios <= max_ratio + 1e-9]
ps = np.unique(np.round(n * ratios).clip(min=1).astype(int))

errors: dict[str, NDArray] = {}  # each has a row for each p, and a column for each trial
for row, p in enumerate(course.progress(ps, "p")):
    for trial in range(trials):
        for name, value in experiment(p).items():
            if name not in errors:
                errors[name] = np.empty((len(ps), trials))
            errors[name][row, trial] = value

found = {name: values.mean(axis=1) for name, values in errors.items()}
found["E_out_exact"] = np.array([exact_E_out(p) for p in ps])
found["E_out_median"] = np.median(errors["E_out"], axis=1)
found["E_out_quantiles"] = np.quantile(errors["E_out"], [0.16, 0.84], axis=1)
no_mean = np.isnan(found["E_out_exact"])
found["E_out"][no_mean] = np.nan
found["E_out_test"][no_mean] = np.nan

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
# The same linear fit can follow a curve, if the columns of $X$ are $x, x^2, x^3, \ldots$ Too few
# can't follow it, and too many follow the noise.


# %% Basis expansion
def truth(x: NDArray) -> NDArray:
    return np.sin(2 * np.pi * x)


x = np.linspace(0, 1, n_points)
y = truth(x) + curve_noise * for_curve.standard_normal(n_points)
x_test = np.linspace(0, 1, 400)
y_test = truth(x_test) + curve_noise * for_testing.standard_normal(len(x_test))

degrees = range(1, max_degree + 1)
fits = {degree: pmlfit.least_squares(x, y, degree=degree) for degree in degrees}
E_in = []
E_test = []
E_out = []
for fit in fits.values():
    E_in.append(mean_square(y - fit.predict(x)))
    E_test.append(mean_square(y_test - fit.predict(x_test)))
    E_out.append(curve_noise**2 + mean_square(truth(x_test) - fit.predict(x_test)))
best = degrees[np.argmin(E_out)]

by_degree = {"degree": degrees, "E_in": E_in, "test set": E_test, "endless": E_out}
lesson.columns(f"Polynomials: degree {best} predicts best", by_degree, ".4f")
lesson.record(polynomial={"degrees": degrees, "E_in": E_in, "E_out": E_out, "best": best})

if lesson.plots:
    lesson.save("polynomials", figures.polynomials(x, y, truth, fits, E_in, E_out))

lesson.finish()
