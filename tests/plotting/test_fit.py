"""The figures of a fit and of its profile likelihood."""

import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import pmlfit
from pmlfit import InputError, average, curve_fit, least_squares
from pmlfit.plotting import style
from tests.results.data import COOLING, SIGMA, TEMPERATURE, TIME, X, Y

SPARSE_COUNTS = [11, 7, 8, 3, 2, 3, 1, 0, 1, 0, 1] + [0] * 9  # the deviance has a wall


def test_figure_content():
    fit = least_squares({"a (m/s^2)": X}, Y, SIGMA)
    ax = fit.plot(marks=[(fit.solve(-3), -3)], left_out=(np.array([[9.0]]), np.array([1.0])))
    pulls = ax.figure.axes[1]
    lines = {line.get_label(): line for line in ax.lines}
    x, y = lines["least squares fit"].get_data()
    assert_allclose([y[0], x[-1]], [-3, 5])
    assert lines["left out"].get_xydata().tolist() == [[9, 1]]
    assert_allclose(pulls.lines[-1].get_ydata(), (Y - fit.predict(X)) / SIGMA)
    assert pulls.get_xlabel() == "a (m/s²)"
    assert "\nslope = 2.0" in ax.get_legend().get_title().get_text()


@pytest.mark.parametrize(
    "fit",
    [
        lambda: average(Y),
        lambda: least_squares(X > 2, Y),
        lambda: least_squares({"u": X, "v": X**2}, Y),
        lambda: pmlfit.lasso(X, Y, 1),
        lambda: curve_fit("a*x^b + c", X, np.round(Y), counts=True),
    ],
)
def test_every_kind_of_fit_draws_on_given_axes(fit):
    figure, ax = pyplot.subplots()
    assert fit().plot(ax, logx=True, logy=True) is ax
    figure.canvas.draw()
    assert figure.axes == [ax] and len(ax.containers[0][0].get_xdata()) == 6


def render_figure(ax):
    buffer = io.BytesIO()
    ax.figure.savefig(buffer, format="raw", dpi=40)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: least_squares(X + 1e9, Y * 1e-7).plot(),
        lambda: least_squares(X + 1, Y, SIGMA).plot(logx=True, logy=True),
        lambda: least_squares(X, Y).plot_profile("slope", "intercept"),
        lambda: pmlfit.cross_validate(X, Y, penalty="ridge", folds=3).plot(),
    ],
)
def test_the_style_neither_leaks_nor_depends_on_when_a_figure_is_saved(draw):
    with style.use_style():
        expected = render_figure(draw())
    original = dict(matplotlib.rcParams)
    ax = draw()
    assert dict(matplotlib.rcParams) == original
    assert render_figure(ax) == expected


def test_the_model_derived_values_and_solutions_are_shown():
    fit = curve_fit(COOLING, TIME, TEMPERATURE, 0.4)
    report = fit.build_report(derived={"C": "tau/1e5", "$x$": "A"}, x_at=[60])
    ax = fit.plot(report=report)
    ax.figure.canvas.draw()
    model, _, tau, _, capacitance, dollars, *_ = ax.get_legend().get_title().get_text().splitlines()
    assert model == "y = A·exp(−t/τ) + B"
    assert tau.startswith(f"τ = {fit.values['tau']:.1f}$^{{+")
    assert capacitance.endswith("×10⁻⁴") and dollars.startswith(r"\$x\$")
    (label,) = ax.texts
    assert label.get_text().startswith("t at y = 60:")
    assert fit.predict(label.xy[0]) == pytest.approx(60)


def test_several_solutions_are_numbered_and_listed_in_the_legend():
    fit = least_squares(X, (X - 2) ** 2, 0.1, degree=2)
    ax = fit.plot(report=fit.build_report(x_at=[1]))
    assert [(text.get_text(), round(text.xy[0])) for text in ax.texts] == [("(1)", 1), ("(2)", 3)]
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert any(label.startswith("(2) x at y = 1: 3.0") for label in labels)


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("logy", [False, True])
def test_the_legend_is_clear_of_the_data(is_given, logy):
    y = np.random.default_rng(0).uniform(1, 9, 300)
    ax = least_squares(np.arange(300), y).plot(
        pyplot.subplots()[1] if is_given else None, logy=logy
    )
    ax.figure.canvas.draw()
    legend = ax.get_legend().get_window_extent()
    assert legend.count_contains(ax.transData.transform(np.column_stack([np.arange(300), y]))) == 0
    assert ax.figure.bbox.count_contains(legend.corners()) == 4


def test_an_empty_bin_has_an_error_bar():
    ax = curve_fit("a*exp(-x/b)", X, [9, 4, 2, 0, 1, 0], counts=True).plot()
    bars = np.array(ax.containers[0][2][0].get_segments())[:, :, 1]
    tail = stats.norm.sf(1)
    assert_allclose(bars[3], [0, -np.log(tail)])
    assert_allclose([stats.poisson.sf(8, bars[0, 0]), stats.poisson.cdf(9, bars[0, 1])], tail)


def test_a_scan_is_the_minimum_over_the_other_parameters():
    tau, rises = curve_fit(COOLING, TIME, TEMPERATURE, 0.4).plot_profile("tau").lines[0].get_data()
    designs = [np.column_stack([np.exp(-TIME / value), np.ones(12)]) for value in tau]
    chi2 = np.array([np.linalg.lstsq(design, TEMPERATURE)[1][0] / 0.4**2 for design in designs])
    assert_allclose(rises, chi2 - chi2.min(), atol=1e-4)
    assert_allclose(rises[[0, -1]], 9, rtol=1e-2)


@pytest.mark.parametrize(
    ("make_fit", "names"),
    [
        (lambda: least_squares(X + 20, Y), ("slope", "intercept")),
        (lambda: least_squares(X, Y, SIGMA, sigma_x=0.6), ("intercept", "slope")),
        (lambda: curve_fit(COOLING, TIME, TEMPERATURE, 0.4), ("tau", "A")),
        (lambda: curve_fit(COOLING, TIME[:8], TEMPERATURE[:8], 0.4), ("tau", "A")),
        pytest.param(
            lambda: curve_fit(COOLING, np.arange(0.25, 10, 0.5), SPARSE_COUNTS, counts=True),
            ("tau", "B"),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_inner_contour_projects_onto_the_intervals(make_fit, names):
    fit = make_fit()
    _, ax = pyplot.subplots()
    assert fit.plot_profile(*names, ax=ax) is ax
    vertices = ax.collections[0].get_paths()[0].vertices
    for name, values in zip(names, vertices.T, strict=True):
        lower, upper = fit.compute_intervals()[name]
        assert_allclose([values.min(), values.max()], [lower, upper], atol=0.02 * (upper - lower))


def test_every_free_parameter_has_a_panel():
    fit = curve_fit(COOLING, TIME, TEMPERATURE, 0.4, fixed={"B": 25})
    assert [ax.get_xlabel() for ax in fit.plot_profile().figure.axes] == ["A", "τ", "A"]
    for names in (["B"], ["other"], ["A", "A"]):
        with pytest.raises(InputError, match="parameters: A, tau"):
            fit.plot_profile(*names)
    with pytest.raises(InputError, match="penalised"):
        pmlfit.ridge(X, Y, 1).plot_profile()
