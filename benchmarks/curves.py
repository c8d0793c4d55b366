"""Non-linear fits and their intervals.

Every library starts from the same values, and must agree with pmlfit to 1% of an error. A library
row times three fits: a decay, a peak on a slope, and a damped oscillation.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import pmlfit
from benchmarks.processes import ROOT, compare_scripts, run_python
from benchmarks.timing import BenchmarkResult, Call, compare_with_peers

SIGMA = 0.1
VALUE_TOLERANCE = 0.01  # in errors
ERROR_TOLERANCE = 0.05  # relative; HESSE includes second derivatives of the model
INTERVAL_TOLERANCE = 0.005  # of each side's length
MAX_ROWS_FOR_ALL_PEERS = 20_000  # beyond it, lmfit and iminuit would take minutes to lose to SciPy

PEAK_FORMULA = "A*exp(-(E-mu)^2/(2*w^2))+a+b*E"
LMFIT_SCRIPT = """
import sys, lmfit, numpy as np, pandas
def peak(E, A, mu, w, a, b):
    return A * np.exp(-((E - mu) ** 2) / (2 * w**2)) + a + b * E
E, N = pandas.read_csv(sys.argv[1]).to_numpy().T
start = dict(A=400, mu=660, w=10, a=500, b=-0.6)
variance = N
for _ in range(4):  # the errors are those of the fitted curve
    fit = lmfit.Model(peak).fit(N, E=E, weights=variance**-0.5, scale_covar=False, **start)
    start, variance = fit.best_values, fit.best_fit
print([parameter.value for parameter in fit.params.values()])
"""


def evaluate_decay(x, A, tau, B):
    return A * np.exp(-x / tau) + B


def evaluate_peak(x, A, mu, w, a, b):
    return A * np.exp(-((x - mu) ** 2) / (2 * w**2)) + a + b * x


def evaluate_oscillation(x, A, tau, w, phi):
    return A * np.exp(-x / tau) * np.cos(w * x + phi)


# Each model's true parameters, and its start.
MODELS = {
    evaluate_decay: ([5, 2.2, 0.5], {"A": 4, "tau": 3, "B": 0.3}),
    evaluate_peak: ([5, 4.8, 0.7, 1, 0.1], {"A": 4, "mu": 5, "w": 1, "a": 0.5, "b": 0}),
    evaluate_oscillation: ([5, 4, 3, 0.5], {"A": 4, "tau": 3, "w": 3.1, "phi": 0.3}),
}


class CurveProblem(NamedTuple):
    model: Callable
    x: np.ndarray
    y: np.ndarray
    sigma: np.ndarray
    start: dict[str, float]


def generate_problems(row_count: int) -> list[CurveProblem]:
    rng = np.random.default_rng(1)
    x = np.linspace(0, 10, row_count)
    sigma = np.full(row_count, SIGMA)
    return [
        CurveProblem(model, x, rng.normal(model(x, *truth), sigma), sigma, start)
        for model, (truth, start) in MODELS.items()
    ]


def fit_with_pmlfit(problem: CurveProblem) -> pmlfit.Fit:
    return pmlfit.curve_fit(problem.model, problem.x, problem.y, problem.sigma, start=problem.start)


def run_migrad(problem: CurveProblem):
    import iminuit.cost

    cost = iminuit.cost.LeastSquares(problem.x, problem.y, problem.sigma, problem.model)
    minuit = iminuit.Minuit(cost, **problem.start)
    minuit.tol = 0.01  # its default can stop further than VALUE_TOLERANCE from the minimum
    return minuit.migrad().hesse()


def run_fit_job(row_count: int) -> BenchmarkResult:
    """Race `curve_fit`, with its default check for a lower minimum, for values and errors."""
    import lmfit
    from scipy import optimize

    problems = generate_problems(row_count)
    lmfit_models = {model: lmfit.Model(model) for model in MODELS}

    def solve_with_pmlfit(problem):
        fit = fit_with_pmlfit(problem)
        return fit.coef, fit.errors

    def solve_with_scipy(problem):
        model, x, y, sigma, start = problem
        values, cov = optimize.curve_fit(model, x, y, list(start.values()), sigma, True)
        return values, np.sqrt(cov.diagonal())

    def solve_with_lmfit(problem):
        model, x, y, sigma, start = problem
        fit = lmfit_models[model].fit(y, x=x, weights=1 / sigma, scale_covar=False, **start)
        return np.transpose([(each.value, each.stderr) for each in fit.params.values()])

    def solve_with_iminuit(problem):
        minuit = run_migrad(problem)
        return minuit.values, minuit.errors

    def solve_all(solve):
        return [solve(problem) for problem in problems]

    solvers = {"SciPy": solve_with_scipy}
    if row_count <= MAX_ROWS_FOR_ALL_PEERS:
        solvers |= {"lmfit": solve_with_lmfit, "iminuit": solve_with_iminuit}
    peers: dict[str, Call] = {name: partial(solve_all, solve) for name, solve in solvers.items()}

    def check_agreement(results):
        for peer in peers.values():
            for (values, errors), (peer_values, peer_errors) in zip(results, peer(), strict=True):
                assert np.all(np.abs(values - peer_values) < VALUE_TOLERANCE * errors)
                np.testing.assert_allclose(errors, peer_errors, rtol=ERROR_TOLERANCE)

    input_bytes = 3 * problems[0].x.nbytes
    return compare_with_peers(
        partial(solve_all, solve_with_pmlfit), peers, check_agreement, input_bytes
    )


def run_interval_job(row_count: int) -> BenchmarkResult:
    """Race the 68.3% intervals of all parameters, each library starting from its own minimum."""
    problems = generate_problems(row_count)
    fits = [fit_with_pmlfit(problem) for problem in problems]
    minuits = [run_migrad(problem) for problem in problems]
    for minuit in minuits:
        minuit.tol = 0.1  # its default

    def compute_intervals():
        return [fit.compute_intervals() for fit in fits]

    def run_minos():
        return [minuit.minos().merrors for minuit in minuits]

    def check_agreement(results):
        for fit, intervals, minos_errors in zip(fits, results, run_minos(), strict=True):
            actual = np.array(list(intervals.values())) - fit.coef[:, None]
            expected = [(error.lower, error.upper) for error in minos_errors.values()]
            np.testing.assert_allclose(actual, expected, rtol=INTERVAL_TOLERANCE)

    return compare_with_peers(
        compute_intervals, {"MINOS": run_minos}, check_agreement, 3 * problems[0].x.nbytes
    )


def run_command_job() -> BenchmarkResult:
    """Race whole processes on the 50 rows of peak.csv. Only the peer is given a start."""
    path = str(ROOT / "docs" / "peak.csv")
    arguments = ["-m", "pmlfit", "fit", path, "--error", "N=sqrt(N)", "--model", PEAK_FORMULA]
    peer_arguments = ["-c", LMFIT_SCRIPT, path]
    fit = json.loads(run_python([*arguments, "--json"])[0])
    differences = np.subtract(fit["coef"], json.loads(run_python(peer_arguments)[0]))
    assert np.all(np.abs(differences) < VALUE_TOLERANCE * np.array(fit["coef_err"]))
    return compare_scripts(arguments, "pandas and lmfit", peer_arguments, rounds=5)


JOBS = {
    "Curve: command on peak.csv, no start": run_command_job,
    **{
        f"Curve: three fits from a start, {count:,} points": partial(run_fit_job, count)
        for count in (20, 1_000, 10_000, 20_000, 1_000_000)
    },
    "Curve: profile intervals of three fits, 100 points": partial(run_interval_job, 100),
}
