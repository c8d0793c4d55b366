"""The live page's controls and worker, without a browser."""

from pathlib import Path

import pytest

from pmlfit.course.live.client import WorkerClient
from pmlfit.course.live.controls import build_arguments, build_control, parse_overrides
from pmlfit.course.setting_validators import get_rules

TIMEOUT_SECONDS = 120
SCRIPT = """# %% [markdown]
# Prose

# %% Settings
from pmlfit import course
rate = 0.5  # the step
lesson = course.Lesson("Mine")

# %% Results
import sibling
print(rate * sibling.factor)
if rate == 2:
    print("looping")
    while True:
        pass
if rate == 3:
    import os
    os._exit(9)
"""


def get_slider_values(name, default, lesson="LinearRegression"):
    return list(map(float, build_control(name, default, "", get_rules(lesson).get(name)).options))


def test_sliders_are_logarithmic_for_rates_and_keep_the_limits():
    rates = get_slider_values("learning_rate", 0.005)
    assert (rates[0], rates[len(rates) // 2], rates[-1]) == (5e-5, 0.005, 0.5)
    assert get_slider_values("Ngen", 100)[:3] == [2, 3, 4]
    assert get_slider_values("seed", 0)[:3] == [0, 1, 2]
    gammas = get_slider_values("gamma", 0.9, "Optimisers")
    assert gammas[:2] == [0, 0.1] and max(gammas) < 1
    assert 0.0123 in get_slider_values("my_rate", 0.0123)


def test_a_value_cannot_become_a_flag():
    overrides = parse_overrides(["--start", "-1", "2", "--slides", "--device=cpu"])
    assert build_arguments(overrides) == ["--start", "-1", "2", "--slides", "--device", "cpu"]
    assert build_arguments({"Ngen": ["5", "--json"]}) == ["--Ngen=5 --json"]


def wait_until(run, is_reached):
    while not is_reached(count := run.event_count):
        assert run.wait_for_event(count, TIMEOUT_SECONDS) > count or is_reached(count)
    return run


def test_the_worker_survives_an_endless_loop_and_a_crash():
    Path("sibling.py").write_text("factor = 10")
    Path("mine.py").write_text(SCRIPT)
    client = WorkerClient(Path("mine.py").resolve())

    def run_to_end(*arguments):
        run = client.start_run(list(arguments))
        return wait_until(run, lambda _: run.is_done)

    try:
        first = run_to_end()
        assert [(c.name, c.default, c.comment) for c in first.controls] == [
            ("rate", "0.5", "the step")
        ]
        assert first.outputs[2].text == "5.0\n" and not first.is_stale()
        Path("sibling.py").write_text("factor = 100")
        assert first.is_stale()

        endless = client.start_run(["--rate", "2"])
        wait_until(endless, lambda _: "looping" in endless.outputs[2].text)
        assert run_to_end("--rate", "1").outputs[2].text == "100\n"
        assert "exited with code 9" in run_to_end("--rate", "3").errors
        assert run_to_end("--rate", "4").outputs[2].text == "400\n"
    finally:
        client.close()


@pytest.mark.parametrize("arguments", ["missing.py", "mine.py --port 70000", "mine.py 5"])
def test_bad_arguments_stop_before_the_server_starts(command, arguments):
    Path("mine.py").touch()
    run = command("serve", *arguments.split())
    assert run.status == 2 and len(run.err.splitlines()) == 1
