"""Run each job whose name holds one of the given words, or every job, and print a table."""

import compileall
import importlib
import subprocess
import sys

from benchmarks.processes import ROOT
from benchmarks.timing import HEADER

MODULES = ("lessons", "page", "descent", "exact", "curves", "lasso", "files", "processes")
JOBS = {
    name: job
    for module in MODULES
    for name, job in importlib.import_module(f"benchmarks.{module}").JOBS.items()
}


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--job"]:
        print(JOBS[arguments[1]]().format_row(arguments[1]))
        return 0
    for package in ("pmlfit", "ising"):  # as installing has done for the peers
        compileall.compile_dir(ROOT / package, quiet=1)
    print(HEADER, flush=True)
    patterns = [argument.lower() for argument in arguments] or [""]
    names = [name for name in JOBS if any(pattern in name.lower() for pattern in patterns)]
    # A fresh process for each job, so that its first call includes imports and compilation.
    runs = [subprocess.run([sys.executable, "-m", "benchmarks", "--job", name]) for name in names]
    return max((run.returncode for run in runs), default=2)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
