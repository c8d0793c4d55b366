"""What pmlfit does to the process that it runs in."""

import re
import threading
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pmlfit._console import run_with_exit_code
from pmlfit.linalg.chunking import limit_blas_threads
from scripts.check_platform import get_unsupported_reason
from tests.support import ROOT, run_python


def test_overlapping_fits_restore_the_blas_thread_count():
    entered, first_left = threading.Event(), threading.Event()

    def run_second_fit():
        with limit_blas_threads():
            entered.set()
            first_left.wait()

    with threadpool_limits(2, "blas"):
        thread = threading.Thread(target=run_second_fit)
        with limit_blas_threads():
            thread.start()
            entered.wait()
        first_left.set()
        thread.join()
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {2}


def test_xla_flags_may_name_a_file(monkeypatch):
    Path("flags").write_text("--xla_cpu_enable_fast_math=false")
    monkeypatch.setenv("XLA_FLAGS", str(Path("flags").resolve()))
    code = "import pmlfit; print(pmlfit.ridge([-1, 1], [-2, 2], 2, method='descent').coef[0])"
    run = run_python("-c", code)
    assert run.status == 0 and float(run.out) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("error", "status", "word"),
    [(KeyboardInterrupt, 130, "Interrupted"), (MemoryError, 1, "memory")],
)
def test_no_traceback_when_stopped(capsys, error, status, word):
    def raise_error():
        raise error

    assert run_with_exit_code(raise_error) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert word in line


def test_platforms_without_tensorflow_are_named():
    assert "Intel Macs" in get_unsupported_reason("darwin x86_64")
    assert "Windows on ARM" in get_unsupported_reason("win-arm64")
    assert get_unsupported_reason("darwin arm64") == get_unsupported_reason("win-amd64") == ""


def test_the_version_is_the_changelogs_latest():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    latest = re.search(r"^## (.*)", changelog, re.MULTILINE)[1]
    assert run_python("-m", "pmlfit", "--version").out == f"pmlfit {latest}\n"
