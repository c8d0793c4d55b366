"""The lessons of Bevan's lecture, unedited, against numbers worked out independently."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import PracticalMachineLearning as pml
from pmlfit.course import figures
from tests.support import QUIET, ROOT, run_python


def test_linear_regression_as_a_student_runs_it(tmp_path):
    run = run_python(ROOT / "Example_LinearRegression.py", "--json")
    assert (run.status, run.err) == (0, "")
    result = run.json
    assert len(list(tmp_path.glob("output/LinearRegression/*.png"))) == len(result["figures"]) == 3
    assert_allclose([result["m"], result["c"]], [1.49310, 0.77590], atol=1e-5)
    assert result["parameters"] == {"m": result["m"], "c": result["c"]}
    assert result["minimum"] == pytest.approx({"m": 1.99369, "c": 0.52222}, abs=1e-5)
    assert_allclose(list(result["exact"].values()), [1.99369, 0.52222, 0.03469, 0.01921], atol=1e-5)
    assert result["max_learning_rate"] == pytest.approx(0.008067, abs=1e-6)
    assert result["status"] == "stopped"


def test_all_four_slides(lesson):
    slides = lesson("LinearRegression", QUIET + "--slides --seed 1").json["slides"]
    expected = [[1, 0.963, 1.087], [2, 0.985, 1.016], [10, 1.493, 0.776], [100, 1.993, 0.523]]
    assert np.round([list(slide.values()) for slide in slides], 3).tolist() == expected


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("", True),
        ("--training_epochs 100", True),
        ("--seed 1", False),
        ("--training_epochs 1", False),
    ],
)
def test_slide_values_appear_only_for_a_slides_settings(lesson, flags, shown):
    assert ("  slide  " in lesson("LinearRegression", f"--no_plots {flags}").out) == shown


@pytest.mark.parametrize(("epochs", "slide"), [(1, [0.963, 1.087]), (2, [0.985, 1.016])])
def test_short_runs_point_to_the_slides_starts(lesson, epochs, slide):
    flags = f"--training_epochs {epochs} "
    hint = re.search(r"--start .*", lesson("LinearRegression", flags + "--no_plots").out)[0]
    result = lesson("LinearRegression", QUIET + flags + hint).json
    assert_allclose([result["m"], result["c"]], slide, atol=5e-4)


def test_a_random_start_differs_between_runs_on_the_same_data(lesson):
    first, second = (lesson("LinearRegression", QUIET + "--start None").json for _ in range(2))
    assert first["m"] != second["m"]
    assert first["exact"] == second["exact"]


@pytest.mark.parametrize("flags", ["--learning_rate 0.0081", "--Ngen 200", "--learning_rate 1e9"])
def test_divergence_names_a_rate_that_works(lesson, flags):
    run = lesson("LinearRegression", f"--json --training_epochs 100 {flags}")
    assert (run.status, run.json["status"], len(run.json["figures"])) == (1, "diverged", 3)
    rate = re.search(r"Try (.*)\.$", run.err)[1]
    retry = lesson(
        "LinearRegression",
        QUIET + f"{flags} --learning_rate {rate} --training_epochs 1e3 --compiled",
    )
    assert retry.json["status"] == "converged"
    assert retry.json["m"] == pytest.approx(retry.json["exact"]["m"])


@pytest.mark.parametrize(("rate", "status"), [(0.0081, "diverged"), (0.00805, "stopped")])
def test_the_limit_on_the_rate_shows_within_ten_epochs(lesson, rate, status):
    assert lesson("LinearRegression", QUIET + f"--learning_rate {rate}").json["status"] == status


@pytest.mark.parametrize("flags", ["", "--compiled"])
def test_the_history_is_that_of_plain_descent(lesson, flags):
    history = lesson("LinearRegression", QUIET + f"--training_epochs 50 {flags}").names["history"]
    x, y = pml.line_data()
    m, c = 0.5, 0.06
    assert len(history.path) == 51
    for point, loss in zip(history.path, history.losses, strict=True):
        residual = y - m * x - c
        assert_allclose([*point, loss], [m, c, residual @ residual], rtol=1e-11)
        m += 0.01 * residual @ x
        c += 0.01 * residual.sum()


def test_compile_loop_as_the_manual_shows_it():
    from pmlfit import descent
    from pmlfit.backend import tf

    x, y = pml.line_data()
    m = tf.Variable(0.5, dtype=tf.float64)
    c = tf.Variable(0.06, dtype=tf.float64)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((y - m * x - c) ** 2)
        for variable, slope in zip([m, c], tape.gradient(loss, [m, c]), strict=True):
            variable.assign_sub(0.005 * slope)
        return loss

    run = descent.compile_loop(step, [m, c], 10)()
    assert_allclose([run.parameters[-1], [m.numpy(), c.numpy()]], [[1.4931, 0.7759]] * 2, atol=1e-5)
    assert_allclose(run.loss, [np.sum((y - a * x - b) ** 2) for a, b in run.parameters])


def test_the_film_has_a_frame_for_each_epoch(lesson):
    lesson("LinearRegression", "--animate --training_epochs 3 --output_dir here")
    with Image.open("here/settling.gif") as film:
        assert film.n_frames == 4


def test_chi2_scan(lesson):
    result = lesson("Chi2Scan", QUIET).json
    actual = [result[k] for k in ("mean", "error", "descent")] + [np.ptp(result["interval"]) / 2]
    assert_allclose(actual, [0.69014, 0.02837] * 2, atol=1e-5)
    assert (round(result["chi2"], 3), result["ndf"]) == (7.836, 6)
    assert_allclose(list(result["m_err"].values()), 0.03469, rtol=0.02)


def test_chi2_scan_draws_the_measurements_and_their_mean(lesson):
    run = lesson("Chi2Scan", "--json --n_toys 10 --grid_points 11")
    assert [Path(path).stem for path in run.json["figures"]] == ["scan", "measurements", "line"]
    S, sigma_S = run.names["S"], run.names["sigma_S"]
    (ax,) = figures.plot_measurements(S, sigma_S, run.names["S_best"], run.json["interval"]).axes
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(bars, np.column_stack([S - sigma_S, S + sigma_S]))
    assert_allclose(ax.lines[-1].get_xdata(), np.average(S, weights=sigma_S**-2))


def test_chi2_scan_fails_at_too_high_a_rate(lesson):
    run = lesson("Chi2Scan", "--no_plots --learning_rate 9e-4 --n_toys 2")
    assert run.status == 1 and "diverged" in run.out


def test_the_figures_label_their_marks(lesson):
    names = lesson("LinearRegression", QUIET).names
    path_figure = pml.plot_path(names["history"], names["minimum"])
    history_figure = pml.plot_history(names["history"], names["minimum"])
    labels = [text.get_text() for f in (path_figure, history_figure) for text in f.legends[0].texts]
    assert labels == ["descent", "start", "minimum", "at the minimum of the loss"]
    x, y = pml.line_data()
    assert len(path_figure.axes[0].texts) >= 5
    for text in path_figure.axes[0].texts:
        chi2 = np.sum((y - np.polyval(text.get_position(), x)) ** 2)
        assert float(text.get_text()) == pytest.approx(chi2, rel=0.03)


@pytest.mark.parametrize(("epochs", "status"), [(300, "stopped"), (3000, "converged")])
def test_a_distant_start_is_judged_at_its_end(lesson, epochs, status):
    flags = f"--json --start 1e50 1e50 --training_epochs {epochs} --learning_rate 0.0048 --compiled"
    result = lesson("LinearRegression", flags).json
    assert result["status"] == status and len(result["figures"]) == 3
    assert_allclose(list(result["minimum"].values()), np.polyfit(*pml.line_data(), 1))
