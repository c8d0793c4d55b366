"""A lesson follows its student. Each test edits a copy, and checks it by another route."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit, linprog, minimize

import PracticalMachineLearning as pml
from pmlfit.course import figures
from tests.course.support import write_copy
from tests.support import QUIET

x, y = pml.line_data()
X = np.column_stack([x, np.ones(100)])

CHI2 = "tf.reduce_sum(((y - model(x)) / sigma) ** 2)"
ABSOLUTE = CHI2, "tf.reduce_sum(tf.abs(y - model(x)))"
DATA = "x, y = pml.line_data(Ngen, min_x, max_x, gradient, intercept, noise, seed)"
UPDATE = """\
    for parameter, slope in zip(parameters, tape.gradient(chi2, parameters), strict=True):
        parameter.assign_sub(learning_rate * slope)
"""


def add_term(term):
    return CHI2, f"{CHI2} + {term}"


def use_keras(optimiser):
    step = "    optimiser.apply_gradients(zip(tape.gradient(chi2, parameters), parameters))\n"
    creation = f"optimiser = tf.keras.optimizers.{optimiser}\n@tf.function"
    return (UPDATE, step), ("@tf.function", creation)


def list_values(named_values):
    return list(named_values.values())


@pytest.fixture
def run_line(lesson):
    return lambda flags, *edits: lesson("LinearRegression", QUIET + flags, *edits)


def get_line_data(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def test_a_stiff_penalty_diverges(run_line):
    run = run_line("--training_epochs 100", add_term("200 * m**2"))
    assert (run.status, run.json["status"]) == (1, "diverged")
    curvature = np.linalg.eigvalsh(2 * X.T @ X + np.diag([400, 0]))[-1]
    assert run.json["max_learning_rate"] == pytest.approx(2 / curvature)


def test_a_mild_penalty_converges_to_its_own_minimum(run_line):
    result = run_line("--training_epochs 200", add_term("10 * m**2")).json
    expected = np.linalg.solve(X.T @ X + np.diag([10, 0]), X.T @ y)
    assert result["status"] == "converged"
    assert_allclose(
        [list_values(result["minimum"]), list_values(result["parameters"])], [expected] * 2
    )


def test_adam_has_no_limit_of_plain_descent(run_line):
    run = run_line("--training_epochs 1000 --learning_rate 0.1", *use_keras("Adam(learning_rate)"))
    assert (run.status, run.json["status"], run.json["max_learning_rate"]) == (0, "converged", None)
    assert_allclose(list_values(run.json["parameters"]), np.polyfit(x, y, 1), rtol=1e-6)


@pytest.mark.parametrize(
    ("optimiser", "epochs", "status"),
    [
        ("SGD(learning_rate)", 300, "converged"),
        ("SGD(0.012, momentum=0.6)", 300, "converged"),  # plain descent would diverge
        ("SGD(0.0131, momentum=0.6)", 100, "diverged"),  # the limit is 1.6 × 0.008067
        ("RMSprop(0.05)", 300, "oscillating"),
        ("Adam(0.001)", 100, "stopped"),
    ],
)
def test_other_optimisers_are_judged_by_what_they_did(run_line, optimiser, epochs, status):
    assert run_line(f"--training_epochs {epochs}", *use_keras(optimiser)).json["status"] == status


def test_a_rate_that_the_optimiser_ignores_gives_no_false_limit(lesson):
    decay = "    history.record()", "    history.record()\n    learning_rate *= 0.5"
    run = lesson("LinearRegression", "--no_plots", decay, *use_keras("SGD(learning_rate)"))
    assert "used a rate of 0.005," in " ".join(run.out.split()) and "below 0.008067" in run.out


def test_a_step_that_scales_the_rate_scales_its_limit(run_line):
    result = run_line("", ("learning_rate * slope", "learning_rate / 4 * slope")).json
    assert result["max_learning_rate"] == pytest.approx(4 / np.linalg.eigvalsh(X.T @ X)[-1])


def test_an_absolute_loss_oscillates_over_its_own_contours(run_line):
    run = run_line("--training_epochs 100", ABSOLUTE)
    assert (run.status, run.json["status"]) == (0, "oscillating")
    assert run.json["max_learning_rate"] is None
    # As a linear programme: each residual is a positive part less a negative part.
    parts = np.hstack([X, np.eye(100), -np.eye(100)])
    bounds = [(None, None)] * 2 + [(0, None)] * 200
    best = linprog([0, 0, *np.ones(200)], A_eq=parts, b_eq=y, bounds=bounds).x[:2]
    assert_allclose(list_values(run.json["minimum"]), best, atol=1e-6)

    contours = pml.plot_path(run.names["history"], run.names["minimum"]).axes[0].collections[0]
    for level, path in zip(contours.levels[2:], contours.get_paths()[2:], strict=True):
        assert_allclose(np.abs(y - path.vertices @ X.T).sum(axis=1), level, rtol=0.02)


def test_an_absolute_loss_leads_to_a_median(run_line):
    result = run_line("--training_epochs 20000 --learning_rate 1e-5 --compiled", ABSOLUTE).json
    assert abs(np.sign(y - result["m"] * x - result["c"]).sum()) <= 2


def test_a_huber_loss_is_not_taken_for_a_parabola(run_line):
    huber = CHI2, "100 * tf.keras.losses.huber(y, model(x), delta=0.05)"
    result = run_line("", huber).json

    def loss(w):
        size = np.abs(y - X @ w)
        return np.where(size < 0.05, size**2 / 2, 0.05 * (size - 0.025)).sum()

    assert result["max_learning_rate"] is not None  # the minimum has a Hessian, and no kink
    assert_allclose(
        list_values(result["minimum"]), minimize(loss, [2, 0.5], tol=1e-12).x, atol=1e-4
    )


def test_another_model_is_fitted_and_drawn(run_line):
    edit = "return m * x + c", "return m * tf.exp(-c * x)"
    run = run_line("--training_epochs 500 --learning_rate 0.001", edit)
    m, c = curve_fit(lambda x, m, c: m * np.exp(-c * x), x, y, [1, -1], xtol=1e-14, ftol=1e-14)[0]
    assert run.json["status"] == "converged"
    assert_allclose(list_values(run.json["minimum"]), [m, c], rtol=1e-6)

    drawn = [run.names[name] for name in ("x", "y", "sigma", "model", "history", "minimum")]
    grid, curve = get_line_data(pml.plot_fit(*drawn).axes[0], "descent")
    assert_allclose(curve, m * np.exp(-c * grid), rtol=1e-5)


@pytest.mark.parametrize("keywords", [', name="a"', "", ', name="c"'])
def test_a_third_parameter_is_printed_and_plotted_by_name(lesson, keywords):
    variable = f"a = tf.Variable(0.0, dtype=tf.float64{keywords})\nparameters = [m, c, a]"
    edits = ("parameters = [m, c]", variable), ("return m * x", "return a * x**2 + m * x")
    run = lesson("LinearRegression", "--no_plots", *edits)
    history, minimum = run.names["history"], run.names["minimum"]
    assert run.out.partition("After epoch 10\n")[2].split()[:3] == ["m", "c", "a"]
    assert_allclose(minimum.point[[2, 0, 1]], np.polyfit(x, y, 2))
    labels = [ax.get_ylabel() for ax in pml.plot_history(history, minimum).axes]
    assert labels == ["m", "c", "a", "loss"]


def test_one_renamed_parameter(lesson):
    edits = ('name="m"', 'name="slope"'), ("[m, c]\n", "[m]\n"), ("m * x + c", "m * x")
    run = lesson("LinearRegression", "--json --training_epochs 100", *edits)
    assert run.json["parameters"] == pytest.approx({"slope": x @ y / (x @ x)})
    assert len(run.json["figures"]) == 3


LAB_X = np.array([0.1, 0.3, 0.4, 0.7, 0.9, 1.3])
LAB_Y = np.array([3.1, 2.2, 2.4, 1.0, 0.9, -0.7])
LAB_SIGMA = np.array([0.3, 0.5, 0.4, 0.9, 0.3, 0.6])
LOADTXT = 'np.loadtxt("lab.csv", delimiter=",", skiprows=1, unpack=True)'


@pytest.mark.parametrize(
    ("loading", "weights", "scaling"),
    [
        (f"x, y, sigma = {LOADTXT}", 1 / LAB_SIGMA, "unscaled"),
        (f"x, y, _ = {LOADTXT}", None, True),  # without σ, the errors come from the scatter
        (
            'import pandas\nt = pandas.read_csv("lab.csv")\nx, y, sigma = t.x, t[["y"]], t.s',
            1 / LAB_SIGMA,
            "unscaled",
        ),
    ],
)
def test_the_line_and_its_errors_come_from_a_file(run_line, loading, weights, scaling):
    table = np.column_stack([LAB_X, LAB_Y, LAB_SIGMA])
    np.savetxt("lab.csv", table, delimiter=",", header="x,y,s", comments="")
    result = run_line("", (DATA, loading)).json
    best, cov = np.polyfit(LAB_X, LAB_Y, 1, w=weights, cov=scaling)
    assert_allclose(list_values(result["exact"]), [*best, *np.sqrt(cov.diagonal())])
    assert_allclose(list_values(result["minimum"]), best)


def test_centred_x(run_line):
    result = run_line("", (DATA, f"{DATA}\nx = x - x.mean()")).json
    expected = [1.99369, y.mean(), 0.03469, 0.1 / np.sqrt(100)]
    assert_allclose(list_values(result["exact"]), expected, atol=1e-5)


def test_a_gap_in_the_data_is_named(run_line):
    run = run_line("", (DATA, f"{DATA}\ny[3] = np.nan"))
    assert run.status == 2 and "y holds nan at row 3" in run.err


@pytest.mark.parametrize(
    "edit",
    [
        ("    history.record()", "    history.record()\n    print(epoch, m.numpy(), loss())"),
        ("    history.record()", "    if m > 1 and epoch % 4 == 0:\n        history.record()"),
        ("        chi2 = loss()", "        chi2 = loss()\n    tf.print(chi2)"),
        ("        chi2 = loss()", "        chi2 = loss()\n    if chi2 > 1e9:\n        m.assign(0)"),
        ("tf.float64", "tf.float32"),
        ("@tf.function", ""),
    ],
)
def test_ordinary_python_in_the_loop_and_the_step(lesson, edit):
    run = lesson("LinearRegression", "--no_plots", edit)
    assert run.status == 0 and "Status: stopped" in run.out
    assert_allclose(run.names["history"].last, [1.49310, 0.77590], atol=1e-5)
    assert_allclose(run.names["minimum"].point, [1.99369, 0.52222], atol=1e-5)


@pytest.mark.slow
def test_an_eager_loss_may_call_numpy(lesson):
    edits = (
        ABSOLUTE,
        ("@tf.function", ""),
        ("def loss() -> tf.Tensor:", "def loss():\n    m.numpy()"),
    )
    assert len(lesson("LinearRegression", "--json", *edits).json["figures"]) == 3


def test_a_step_that_cannot_be_compiled_says_so(run_line):
    run = run_line(
        "--compiled", ("        chi2 = loss()", "        chi2 = loss()\n    tf.print(chi2)")
    )
    assert run.status == 2 and "compiled = False" in run.err


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ((CHI2, "tf.reduce_sum(y - model(x))"), "no minimum"),
        ((CHI2, f"-{CHI2}"), "no minimum"),
        (("assign_sub", "assign_add"), "runs away"),
    ],
)
def test_a_wrong_sign_diverges(run_line, edit, message):
    run = run_line("", edit)
    assert (run.status, run.json["status"]) == (1, "diverged") and message in run.err


@pytest.mark.parametrize(
    "edits",
    [
        [("chi2 = loss()", "chi2 = loss() + 10 * m**2")],
        [(UPDATE, UPDATE + "    m.assign(tf.minimum(m, 1.5))\n")],
        [("return m * x + c", "return m * c * x"), ("(0.5, 0.06)", "(0, 0)")],
    ],
)
def test_coming_to_rest_elsewhere_is_not_blamed_on_the_epochs(lesson, edits):
    run = lesson("LinearRegression", "--no_plots --training_epochs 300", *edits)
    assert "stopped. The steps have come to rest" in run.out


def test_a_loss_that_starts_as_nan_says_so(lesson):
    run = lesson("LinearRegression", "", ("return m * x + c", "return m * tf.sqrt(x - c)"))
    assert run.status == 1 and "even at the start" in run.err


def test_an_optimiser_or_a_schedule_may_stand_among_the_settings(run_line):
    schedule = "learning_rate = tf.keras.optimizers.schedules.ExponentialDecay(0.2, 100, 0.5)"
    creation = f"{schedule}\noptimiser = tf.keras.optimizers.Adam(learning_rate)"
    result = run_line(
        "--training_epochs 600", use_keras("")[0], ("learning_rate = 0.005", creation)
    ).json
    assert result["status"] == "converged" and "optimiser" not in result["settings"]


def test_a_random_loss_claims_no_minimum(run_line):
    batch = CHI2, "tf.reduce_sum((y - model(x)) ** 2 * tf.random.uniform([100], 0, 1, y.dtype, 1))"
    run = run_line("--training_epochs 600", batch)
    assert (run.status, run.json["status"], run.json["minimum"]) == (0, "oscillating", None)


def test_the_scan_follows_an_added_measurement(lesson):
    edit = "/ sigma_S) ** 2)", "/ sigma_S) ** 2) + ((average - 0.9) / 0.05) ** 2"
    result = lesson("Chi2Scan", QUIET + "--n_toys 2", edit).json
    weights = np.array([0.028365, 0.05]) ** -2
    mean = np.average([0.69014, 0.9], weights=weights)
    error = weights.sum() ** -0.5
    actual = [result["descent"], *result["interval"]]
    assert_allclose(actual, [mean, mean - error, mean + error], atol=2e-5)


@pytest.mark.slow
def test_the_optimisers_follow_a_third_parameter_in_float32(lesson):
    edits = (
        ("(-1.0, 3.0)", "(-1.0, 3.0, 0.0)"),
        ("w[0] * x + w[1]", "w[0] * x + w[1] + w[2] * x**2"),
        ("tf.float64", "tf.float32"),
    )
    bowl = lesson("Optimisers", QUIET + "--steps 3", *edits).json["well_conditioned"]
    expected = np.polyfit(*pml.line_data(100, -1.7, 1.7), 2)
    for name in ("exact", "Newton"):
        assert_allclose([bowl[name][key] for key in ("w[2]", "m", "c")], expected, atol=1e-5)


def test_the_scan_takes_its_range_and_chi2_from_the_loss(lesson):
    edit = "((S - average) / sigma_S) ** 2", "(S - average) ** 2"
    run = lesson("Chi2Scan", QUIET + "--n_toys 2", edit)
    S = run.names["S"]
    assert_allclose(run.json["interval"], S.mean() + np.array([-1, 1]) / np.sqrt(7))
    assert (run.json["chi2"], run.json["p_value"]) == (pytest.approx(7 * S.var()), None)


@pytest.mark.slow
def test_the_scans_line_converges_on_other_data(lesson):
    edit = "line_data(Ngen, noise", "line_data(Ngen, 0, 10, noise"
    run = lesson("Chi2Scan", "--no_plots --n_toys 2", edit)
    assert "The line's descent: converged" in run.out and "Descent gets as close" in run.out
    assert_allclose(run.names["line_history"].last, np.polyfit(*pml.line_data(100, 0, 10), 1))


def test_the_straight_lines_formula_is_left_out_for_another_loss(lesson):
    edit = "/ noise) ** 2)", "/ noise) ** 2) + (m / 0.05) ** 2"
    errors = lesson("Chi2Scan", QUIET, edit).json["m_err"]
    expected = np.sqrt(np.linalg.inv(X.T @ X / 0.1**2 + np.diag([400, 0]))[0, 0])
    assert_allclose([errors["hessian"], errors["profile"]], expected, rtol=0.002)
    assert errors["formula"] is errors["toys"] is None


@pytest.mark.slow
@pytest.mark.parametrize("version", ["current", "released"])
def test_the_optimisers_star_the_lowest_minimum(lesson, version):
    edit = "w[0] * x + w[1]", "w[1] * tf.sin(w[0] * x)"
    result = lesson(write_copy(version, "Optimisers", edit), QUIET + "--steps 40").json
    x, y = pml.line_data(100, 1.5, 2.5)
    k, a = curve_fit(lambda x, k, a: a * np.sin(k * x), x, y, [0.3, 8])[0]
    valley = result["badly_conditioned"]
    assert valley["exact"]["loss"] == pytest.approx(np.mean((y - a * np.sin(k * x)) ** 2))
    assert valley["GD"]["loss"] > 18


def test_a_seventh_optimiser_gets_its_own_panel_and_style(lesson):
    edit = '    "GD": gd_step,\n', '    "GD": gd_step,\n    "again": gd_step,\n'
    names = lesson("Optimisers", QUIET + "--steps 3", edit).names
    loss_ax, *panels = figures.race("valley", names["histories"], names["minimum"]).axes
    assert len({(line.get_color(), line.get_linestyle()) for line in loss_ax.lines}) == 7
    for ax, (name, history) in zip(panels, names["histories"].items(), strict=True):
        assert ax.get_title() == name
        assert_allclose(ax.lines[0].get_xydata(), history.path)


def test_many_parameters_are_summarised(lesson):
    variable = "parameters = [m, c]", "w = tf.Variable(np.zeros(60))\nparameters = [m, c, w]"
    model = "m * x + c\n", "m * x + c + tf.linalg.matvec(np.cos(np.outer(x, range(60))), w)\n"
    run = lesson("LinearRegression", "--learning_rate 1e-4", variable, model)
    assert run.status == 0 and max(map(len, run.out.splitlines())) < 100
    m, c, *w = run.names["history"].last
    expected = np.sum((y - m * x - c - np.cos(np.outer(x, range(60))) @ w) ** 2)
    assert f"descent   {expected:.4g}" in run.out and "62 parameters" in run.out


def test_columns_throughout_give_the_slides_line(lesson):
    edit = "lesson.use_device", "x, y = x[:, None], y[:, None]\nlesson.use_device"
    result = lesson("LinearRegression", "--json", edit).json
    assert_allclose([result["m"], result["exact"]["m"]], [1.49310, 1.99369], atol=1e-5)
