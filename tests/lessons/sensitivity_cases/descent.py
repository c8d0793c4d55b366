"""Edits to LinearRegression, Chi2Scan and Optimisers."""

from tests.lessons.sensitivity_cases import Case

LINE = "fit.png history.png path.png m c minimum.m minimum.c"
EXACT_LINE = "exact.m exact.c exact.m_err exact.c_err"
AVERAGE = "scan.png measurements.png chi2 p_value interval descent"
SCANNED_LINE = "line.png m_err.formula m_err.hessian m_err.profile m_err.toys"
RACES = " ".join(
    f"{problem}.png "
    + " ".join(
        f"{problem}.{name}.loss"
        for name in ("exact", "GD", "SGD", "momentum", "RMSProp", "Adam", "Newton")
    )
    for problem in ("well_conditioned", "badly_conditioned")
)


def make_cases(lesson, flags, *rows):
    """Return a Case for each (component, edit, changed, unchanged) of one lesson."""
    return [
        Case(lesson, component, (edit,), changed, unchanged, flags)
        for component, edit, changed, unchanged in rows
    ]


CASES = [
    *make_cases(
        "LinearRegression",
        "",
        (
            "data",
            ("x, y, sigma = pml", "x, y = x**2, y - 1\nx, y, sigma = pml"),
            f"{LINE} {EXACT_LINE} max_learning_rate",
            "",
        ),
        ("model", ("m * x + c", "m * x**2 + c"), f"{LINE} max_learning_rate", EXACT_LINE),
        (
            "loss",
            ("((y - model(x)) / sigma) ** 2", "tf.abs(y - model(x))"),
            f"{LINE} max_learning_rate",
            EXACT_LINE,
        ),
        ("prior", ("/ sigma) ** 2)", "/ sigma) ** 2) + 10 * m**2"), LINE, EXACT_LINE),
    ),
    *make_cases(
        "Chi2Scan",
        "--n_toys 100 --grid_points 21",
        ("data", ("0.039,", "0.05,"), f"{AVERAGE} mean error", SCANNED_LINE),
        ("model", ("(S - average)", "(S - average * (1 + sigma_S))"), AVERAGE, "mean error"),
        ("loss", ("/ sigma_S) ** 2", "/ sigma_S) ** 4 / 9"), AVERAGE, "mean error"),
        ("line data", ("(Ngen, noise", "(Ngen, 0, 2, noise"), SCANNED_LINE, AVERAGE),
        ("line model", ("(m * x + c)", "(m * x**2 + c)"), f"{SCANNED_LINE} coverage", AVERAGE),
        (
            "line prior",
            ("/ noise) ** 2)", "/ noise) ** 2) + (m / 0.05) ** 2"),
            f"{SCANNED_LINE} coverage",
            AVERAGE,
        ),
    ),
    *make_cases(
        "Optimisers",
        "--steps 5",
        ("data", ("seed=seed)", "noise=0.3, seed=seed)"), RACES, ""),
        ("model", ("w[0] * x + w[1]", "w[0] * tf.tanh(x) + w[1]"), RACES, ""),
        ("loss", ("(y - model(x)) ** 2", "tf.sqrt(1 + (y - model(x)) ** 2)"), RACES, ""),
    ),
]
