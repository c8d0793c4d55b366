"""`pmlfit serve` in a real Chromium."""

import re
import shutil
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest

from tests.support import write_edited_lesson

playwright = pytest.importorskip("playwright.sync_api")
pytest.importorskip("streamlit")
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]

TIMEOUT_SECONDS = 40
expect = playwright.expect
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


def is_listening(host, port):
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0


@pytest.fixture
def script():
    return write_edited_lesson("LinearRegression")


@pytest.fixture
def port(script):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    command = [sys.executable, "-m", "pmlfit", "serve", script.name, "--port", str(port)]
    with subprocess.Popen([*command, "--training_epochs", "100"]) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not is_listening("127.0.0.1", port):
                assert time.monotonic() < deadline and server.poll() is None
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


@pytest.fixture
def page():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page(viewport={"width": 1500, "height": 1000})
        browser.close()


def test_a_student_changes_controls_and_saves_edits(script, port, page):
    hosts = set()
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    page.goto(f"http://127.0.0.1:{port}")
    main = page.get_by_test_id("stMain")
    source = script.read_text(encoding="utf-8")

    def enter_value(name, text):
        box = page.get_by_role("textbox", name=name, exact=True)
        box.fill(text)
        box.press("Enter")

    def save_edit(old, new):
        assert old in source
        script.write_text(source.replace(old, new), encoding="utf-8")

    def expect_text(pattern):
        expect(main).to_contain_text(re.compile(pattern, re.DOTALL))

    expect_text(r"python Example_LinearRegression.py --training_epochs 100.*descent +1.993 +0.523")
    expect_text("Ran in")
    expect(main.locator("img")).to_have_count(3)
    expect(main.locator(".katex-display").first).to_be_visible()
    if sys.platform == "linux":  # where all of 127.0.0.0/8 reaches a server on every interface
        assert not is_listening("127.0.0.2", port)

    enter_value("training_epochs", "10")
    expect_text(r"This run.*descent +1.493 +0.776.*Previous run.*descent +1.993 +0.523")
    page.get_by_role("slider", name="learning_rate").press("ArrowRight")
    expect_text(r"--learning_rate 0.006.*Ran in")

    enter_value("Ngen", "1e12")
    expect_text("Error: Ngen is .*, but the limit")
    enter_value("Ngen", "5 --output_dir stolen")
    expect_text("Error: Ngen must be a finite number")
    enter_value("Ngen", "open('stolen','w')")
    expect_text("Error: Ngen must be a finite number.*open")
    assert not script.with_name("stolen").exists()
    page.get_by_role("button", name="Reset").click()
    expect_text(r"Regression.py\s*Ran in")

    save_edit("return m * x + c", "return m * x + <b>")
    expect_text(r"x \+ <b>.*SyntaxError")
    save_edit("history.close()", "print('looping')\nwhile True:\n    pass")
    expect_text("looping")
    enter_value("training_epochs", "3")
    expect_text("--training_epochs 3")
    save_edit("training_epochs = 10 ", "offset = 2.5  # my own\ntraining_epochs = 100 ")
    expect_text(r"Ran in.*This run\s*After epoch 100.*descent +1.993 +0.523")
    expect(page.get_by_role("slider", name="offset")).to_be_attached()
    assert hosts == {f"127.0.0.1:{port}"}
