"""The live page of the first lesson, from a changed value to the new result in Chromium."""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.timing import BenchmarkResult

LESSON = Path(__file__).parent.parent / "Example_LinearRegression.py"
ROUND_COUNT = 9
# Timed inside the page, from the key press, so that driving the browser isn't counted.
TIMER = """expected => {
    const main = document.querySelector('[data-testid="stMain"]');
    const getSources = () => [...main.querySelectorAll("img")].map(image => image.src);
    const oldSources = getSources();
    window.times = {};
    document.addEventListener("keydown", () => {
        const start = performance.now();
        const timer = setInterval(() => {
            const seconds = (performance.now() - start) / 1000;
            const images = [...main.querySelectorAll("img")];
            const fresh = images.filter(i => i.complete && !oldSources.includes(i.src));
            if (main.textContent.includes(expected)) times.numbers ??= seconds;
            if (fresh.length == oldSources.length) times.figures ??= seconds;
            if (times.numbers && times.figures) clearInterval(timer);
        }, 5);
    }, {once: true});
}"""


def measure_page(port: int) -> list[dict[str, float]]:
    """Return the seconds until the numbers and until the figures, for each of several changes."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.goto(f"http://127.0.0.1:{port}")
        page.get_by_text("Ran in").wait_for()
        box = page.get_by_role("textbox", name="training_epochs", exact=True)
        times = []
        for epochs in range(11, 11 + ROUND_COUNT):
            time.sleep(0.5)
            box.fill(str(epochs))
            page.evaluate(TIMER, f"After epoch {epochs}")
            box.press("Enter")
            page.wait_for_function("times.numbers && times.figures", polling=100)
            times.append(page.evaluate("times"))
        return times


def run_page_job(key: str, target_seconds: float) -> BenchmarkResult:
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "pmlfit", "serve", str(LESSON), "--port", str(port)]
        command += ["--output_dir", directory]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                next(line for line in server.stdout or () if b"URL" in line)
                times = measure_page(port)
            finally:
                server.kill()
    seconds = median(round_times[key] for round_times in times)
    return BenchmarkResult(seconds, None, "the target", target_seconds, "")


JOBS = {
    "Live page, new numbers": partial(run_page_job, "numbers", 0.3),
    "Live page, new figures": partial(run_page_job, "figures", 0.7),
}
