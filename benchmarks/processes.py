"""Whole processes, from start to exit. Peak memory needs Linux or macOS."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import BenchmarkResult, measure_interleaved

ROOT = Path(__file__).parent.parent
ROUND_COUNT = 5
LASSO_CV_SCRIPT = """
import sys, pandas
from sklearn.linear_model import LassoCV
data = pandas.read_csv(sys.argv[1])
X, y = data.iloc[:, :-1], data.iloc[:, -1]
fit = LassoCV(cv=10, alphas=30, eps=1e-4, max_iter=10000).fit((X - X.mean()) / X.std(ddof=0), y)
print(fit.mse_path_.mean(axis=1).min())
"""
DISCRIMINANT_SCRIPT = """
import sys, pandas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
data = pandas.read_csv(sys.argv[1])
X, y = data.drop(columns="label"), data["label"]
model = LinearDiscriminantAnalysis("lsqr").fit(X, y)
print(cross_val_score(model, X, y, scoring="roc_auc").mean())
"""


def run_python(arguments: list[str]) -> tuple[str, str]:
    """Return the process's output, and its peak resident memory."""
    command = [sys.executable, *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT
    ) as run:
        printed = run.stdout.read().decode() if run.stdout else ""
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0, command
    peak = usage.ru_maxrss if sys.platform == "darwin" else 1024 * usage.ru_maxrss
    return printed, f"{peak / 1e6:.0f} MB"


def compare_scripts(
    ours: list[str], peer: str, theirs: list[str], rounds: int = ROUND_COUNT
) -> BenchmarkResult:
    """Time two processes, given Python's arguments for each."""
    memory = run_python(ours)[1]
    times = measure_interleaved(
        {"ours": partial(run_python, ours), peer: partial(run_python, theirs)}, rounds
    )
    return BenchmarkResult(times["ours"], None, peer, times[peer], memory)


def run_lasso_command_job() -> BenchmarkResult:
    path = "pmlfit/datasets/diabetes.csv"
    ours = ["-m", "pmlfit", "fit", path, "--y", "11", "--lasso", "cv", "--standardise"]
    theirs = ["-c", LASSO_CV_SCRIPT, path]
    error = min(json.loads(run_python([*ours, "--json"])[0])["cross_validation"]["error"])
    np.testing.assert_allclose(error, float(run_python(theirs)[0]), rtol=0.02)  # the folds differ
    return compare_scripts(ours, "pandas and LassoCV", theirs)


def run_fisher_command_job(rows: int) -> BenchmarkResult:
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "events.csv"))
        label = np.arange(rows) % 2
        events = np.random.default_rng(0).normal(0.5 * label[:, None], size=(rows, 5))
        header = "a,b,c,d,e,label"
        np.savetxt(path, np.column_stack([events, label]), "%.6g", ",", header=header, comments="")
        ours = ["-m", "pmlfit", "fisher", path, "--label", "label"]
        theirs = ["-c", DISCRIMINANT_SCRIPT, path]
        area = json.loads(run_python([*ours, "--json"])[0])["auc"]
        np.testing.assert_allclose(area, float(run_python(theirs)[0]), rtol=0.02)
        return compare_scripts(ours, "pandas and scikit-learn", theirs)


JOBS = {
    "Command `--lasso cv`, diabetes": run_lasso_command_job,
    "Command fisher, 1,000,000 rows": partial(run_fisher_command_job, 1_000_000),
}
