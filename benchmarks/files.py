"""The command on files of each kind and size, beside the script that it replaces."""

import io
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.processes import compare_scripts, run_python
from benchmarks.timing import BenchmarkResult

CHUNK_COUNT = 10  # a large file is written in chunks: a child process inherits the peak memory
FIT_SCRIPT = """
import sys, pandas, statsmodels.api as sm
data = pandas.{read}
fit = sm.WLS(data.y, sm.add_constant(data.x), data.sigma**-2).fit(cov_type="fixed scale")
print([*fit.params, *fit.bse, float(fit.ssr)])
"""
PREDICT_SCRIPT = """
import json, sys, numpy, pandas
intercept, slope, cov = json.loads(sys.argv[2])
data = pandas.read_csv(sys.argv[1])
data["prediction"] = intercept + slope * data.x
data["prediction_err"] = numpy.sqrt(cov[0][0] + 2 * cov[0][1] * data.x + cov[1][1] * data.x**2)
data.to_csv(sys.stdout, index=False)
"""


def make_readings(row_count: int, seed: int, extra_column_count: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, row_count)
    sigma = 0.1 + x / 100
    line = pl.DataFrame({"x": x, "y": 2 * x + 1 + rng.normal(0, sigma), "sigma": sigma})
    extra = {f"c{j}": rng.normal(size=row_count) for j in range(extra_column_count)}
    return line.hstack(pl.DataFrame(extra).get_columns())


def write_csv(path: Path, row_count: int, extra_column_count: int = 0, **dialect: object) -> None:
    with open(path, "wb") as file:
        for seed in range(CHUNK_COUNT):
            chunk = make_readings(row_count // CHUNK_COUNT, seed, extra_column_count)
            chunk.write_csv(file, include_header=seed == 0, float_precision=7, **dialect)


def write_workbook(path: Path, row_count: int) -> None:
    import openpyxl

    data = make_readings(row_count, seed=0)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [data.columns, *data.rows()]:
        sheet.append(row)
    book.save(path)


def run_fit_job(
    write: Callable[[Path], None], name: str = "data.csv", options: str = ""
) -> BenchmarkResult:
    """`options` are the arguments that pandas needs, and that the command detects."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, name)
        write(path)
        reader = "read_csv" if path.suffix == ".csv" else "read_excel"
        ours = ["-m", "pmlfit", "fit", str(path)]
        theirs = ["-c", FIT_SCRIPT.format(read=f"{reader}(sys.argv[1], {options})"), str(path)]
        fit = json.loads(run_python([*ours, "--json"])[0])
        actual = [fit["intercept"], *fit["coef"], fit["intercept_err"], *fit["coef_err"]]
        expected = json.loads(run_python(theirs)[0])
        np.testing.assert_allclose([*actual, fit["chi2"]], expected, rtol=1e-9)
        return compare_scripts(ours, "pandas and statsmodels", theirs)


def run_predict_job(row_count: int) -> BenchmarkResult:
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "data.csv"))
        model = str(Path(directory, "model.json"))
        write_csv(Path(path), row_count)
        fit = json.loads(run_python(["-m", "pmlfit", "fit", path, "--json", "--save", model])[0])
        line = json.dumps([fit["intercept"], *fit["coef"], fit["cov"]])
        ours = ["-m", "pmlfit", "predict", model, path]
        theirs = ["-c", PREDICT_SCRIPT, path, line]
        result = compare_scripts(ours, "pandas", theirs)
        actual, expected = (pl.read_csv(io.StringIO(run_python(run)[0])) for run in (ours, theirs))
        np.testing.assert_allclose(actual.to_numpy(), expected.to_numpy(), rtol=1e-9)
        return result


write_million_rows = partial(write_csv, row_count=1_000_000)
JOBS = {
    "Command, 20 rows": partial(run_fit_job, partial(write_csv, row_count=20)),
    "Command, 1,000,000 rows": partial(run_fit_job, write_million_rows),
    "Command, 1,000,000 rows with decimal commas": partial(
        run_fit_job,
        partial(write_million_rows, separator=";", decimal_comma=True),
        options="sep=';', decimal=','",
    ),
    "Command, 10,000 columns": partial(
        run_fit_job, partial(write_csv, row_count=100, extra_column_count=9997)
    ),
    "Command, .xlsx of 100,000 rows": partial(
        run_fit_job, partial(write_workbook, row_count=100_000), "data.xlsx", "engine='calamine'"
    ),
    "Command predict, 1,000,000 rows": partial(run_predict_job, 1_000_000),
}
