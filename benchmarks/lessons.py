"""The lessons as whole processes, from start to exit."""

import re
import tempfile
from functools import partial

from benchmarks.processes import compare_scripts, run_python
from benchmarks.timing import BenchmarkResult

PLAIN_SCRIPT = "benchmarks/plain_script.py"
LONG_CHAIN = "--L 200 --n_train 5000 --methods lasso --lam 100 --lams 100 1000"


def run_lesson_job(name: str, flags: str = "", round_count: int = 1) -> BenchmarkResult:
    """Time a lesson against the plain script, which does the work of the first lesson only."""
    with tempfile.TemporaryDirectory() as directory:
        lesson = [f"Example_{name}.py", "--output_dir", directory, *flags.split()]
        plain = [PLAIN_SCRIPT, directory]
        if name == "LinearRegression":
            expected = run_python(plain)[0].split()
            assert re.search(r"descent +{} +{}".format(*expected), run_python(lesson)[0])
        return compare_scripts(lesson, "a plain TensorFlow script", plain, round_count)


def run_noisy_ising_job() -> BenchmarkResult:
    with tempfile.TemporaryDirectory() as directory:
        noiseless = ["Example_Ising.py", "--output_dir", directory, *LONG_CHAIN.split()]
        return compare_scripts([*noiseless, "--noise", "2"], "itself without noise", noiseless, 1)


JOBS = {
    "First lesson, with its figures": partial(run_lesson_job, "LinearRegression", "", 7),
    "First lesson, `--no_plots`": partial(run_lesson_job, "LinearRegression", "--no_plots", 7),
    "Regularisation lesson": partial(run_lesson_job, "Regularisation"),
    "Ising lesson": partial(run_lesson_job, "Ising"),
    "Ising lesson, L = 200, `--noise 2`": run_noisy_ising_job,
}
