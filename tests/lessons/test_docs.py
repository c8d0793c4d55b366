"""The worked answers' numbers are the lessons', and the lessons use only documented names."""

import ast
import re

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import ising
import PracticalMachineLearning as pml
from Fisher import Fisher
from tests.support import QUIET, ROOT


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def extract_numbers(label):
    """Return the numbers in one worked answer, as strings."""
    text = re.search(rf"^### {label}\. (.*?)(?=^##|\Z)", read_page("answers.md"), re.S | re.M)[1]
    return re.findall(r"-?\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d)", "", text).replace("−", "-"))


def assert_quoted(label, digits, *values):
    missing = [value for value in values if format(value, digits) not in extract_numbers(label)]
    assert not missing, f"{label} doesn't give {missing}"


def extract_edits(name, label):
    """Return the edits of an exercise: "replace `old` with `new`"."""
    text = re.search(rf"^- \*\*{label}\.\*\* (.*)", read_page(name), re.M)[1]
    return re.findall(r"[Rr]eplace `([^`]+)` with `([^`]+)`", text)


def test_each_exercise_has_an_answer():
    exercises = re.findall(
        r"^- \*\*([BS]\d+)\.", read_page("bevan.md") + read_page("shiu.md"), re.M
    )
    assert len(exercises) > 15
    assert exercises == re.findall(r"^### (\w+)\.", read_page("answers.md"), re.M)


def test_line_settings(lesson):
    def run(flags, *edits):
        return lesson("LinearRegression", QUIET + flags, *edits)

    names = run("--training_epochs 100").names
    distance = np.abs(names["history"].path[:, 0] - names["m_exact"])
    assert_quoted("B1", ".3f", distance[10], distance[100], names["m_err"])
    assert_quoted("B1", "d", np.argmax(distance < names["m_err"]))
    assert_quoted("B2", ".4g", *(run(f"--Ngen {n}").json["max_learning_rate"] for n in (100, 200)))

    far = "--min_x 10 --max_x 11 --training_epochs 1000 "
    slow = run(far + "--learning_rate 5.4e-5")
    assert_quoted("B3", ".3f", slow.json["c"], slow.json["exact"]["c"])
    assert_quoted("B3", ".0f", round(np.linalg.cond(slow.names["minimum"].hessian), -3))
    centred = run(far, ("x, y, sigma = pml", "x = x - x.mean()\nx, y, sigma = pml"))
    assert centred.json["status"] == "converged"
    assert_quoted("B3", ".0f", np.linalg.cond(centred.names["minimum"].hessian))


def test_line_model_and_loss(lesson):
    def run(label, flags, *edits):
        return lesson("LinearRegression", QUIET + flags, *extract_edits("bevan.md", label), *edits)

    absolute = run("B4", "--training_epochs 100").json
    assert absolute["status"] == "oscillating"
    assert_quoted("B4", ".3f", *absolute["minimum"].values())

    assert_quoted("B5", ".3f", *run("B5", "--training_epochs 200").json["parameters"].values())
    stiff = run("B5", "", ("10 * m", "200 * m")).json
    assert stiff["status"] == "diverged"
    assert_quoted("B5", ".4g", stiff["max_learning_rate"])

    curved = run("B6", "")
    assert_quoted("B6", ".3f", *curved.json["minimum"].values())
    assert_quoted("B6", ".4g", curved.json["max_learning_rate"])
    straight = curved.names["fit"].chi2
    assert_quoted("B6", ".0f", curved.names["minimum"].loss / 0.1**2, straight / 0.1**2)

    third = "parameters = [m, c]", "a = tf.Variable(0.0, dtype=tf.float64)\nparameters = [m, c, a]"
    minimum = run("B7", "", third).names["minimum"]
    assert_quoted(
        "B7", ".2f", minimum.point[2], 0.1 * np.sqrt(2 * np.linalg.inv(minimum.hessian)[2, 2])
    )
    assert_quoted("B7", ".1f", (straight - minimum.loss) / 0.1**2)


def test_average_and_fisher(lesson):
    halved = ("0.039,", "0.0195,"), ("0.239]", "0.1195]"), ("0.239]", "0.239]")
    means = [lesson("Chi2Scan", QUIET + "--n_toys 2", edit).json["mean"] for edit in halved]
    assert_quoted("B8", ".4f", *means)

    run = lesson("Fisher", QUIET + "--correlation 0.9 --mean_B -1 0.7")
    x_alone = run.json["deltaMu"][0] ** 2 / run.names["W"][0, 0]
    assert_quoted("B9", ".1f", *run.json["alpha"], run.json["J"], x_alone)


def test_angle_between_lda_and_fisher():
    random = np.random.default_rng(0)
    A = pml.gaussian_class("A", 1000, (1, 0.7), (0.6, 0.5), 0, random)
    B = pml.gaussian_class("B", 20, (-1, -1), (0.5, 0.4), 0, random)
    fisher = Fisher()
    fisher.CalcCoefficients(A, B)

    def compute_angle(**options):
        peer = LinearDiscriminantAnalysis(**options).fit(np.vstack([A, B]), [1] * 1000 + [0] * 20)
        return abs(np.degrees(np.arctan2(*peer.coef_[0]) - np.arctan2(*fisher.alpha)))

    assert compute_angle(priors=[0.5, 0.5]) == pytest.approx(compute_angle())
    assert f"{compute_angle():.1f}°" in read_page("bevan.md")
    assert f"{compute_angle(solver='lsqr', priors=[0.5, 0.5]):.2f}°" in read_page("bevan.md")


def test_optimisers_and_generalisation(lesson):
    for low, high in ((-1.7, 1.7), (1.5, 2.5)):
        X = np.vander(pml.line_data(100, low, high)[0], 2)
        curvature = np.linalg.eigvalsh(2 * X.T @ X / 100)[-1]
        assert_quoted("S1", ".2f", curvature, 2 / curvature)

    run = lesson("Optimisers", QUIET + "--steps 2", *extract_edits("shiu.md", "S2"))
    newton = run.json["well_conditioned"]["Newton"]
    assert_quoted("S2", ".0f", newton["m"], newton["c"])

    for lam in (10, 0.1, 0.001):
        result = lesson("Generalisation", QUIET + f"--lam {lam} --max_ratio 1 --n_test 1").json
        assert_quoted("S3", ".1f", result["E_out_ridge"][-1])


def test_penalties_and_priors(lesson):
    run = lesson("Regularisation", QUIET + "--folds 2", *extract_edits("shiu.md", "S5"))
    counts = [np.count_nonzero(run.json[route]["lasso"]) for route in ("descent", "exact")]
    assert_quoted("S5", "d", *counts)
    assert_quoted("S5", ".0f", run.json["descent"]["lasso"][2], run.json["exact"]["lasso"][2])

    first, second = run.names["X_pair"].T @ run.names["y"]
    rho = np.corrcoef(run.names["X_pair"].T)[0, 1]
    corner = (second - rho * first) / (1 - rho)
    assert_quoted("S4", ".0f", first, second, corner)
    assert_quoted("S4", ".3f", rho)
    pair = run.names["X_pair"], run.names["y"]
    lasso = run.names["pmlfit"].lasso
    assert lasso(*pair, corner + 1).coef[1] == 0 < lasso(*pair, corner - 1).coef[1]

    for n in (20, 500):
        result = lesson("Bayesian", QUIET + f"--n {n}").json
        assert_quoted("S6", ".3f", result["mle"][1] - result["map"][1])
    shifted = lesson("Bayesian", QUIET, *extract_edits("shiu.md", "S7")).json
    assert_quoted("S7", ".3f", *shifted["map"], *shifted["ridge"])


@pytest.mark.slow
def test_new_x_and_more_points(lesson):
    uniform = lesson(
        "Generalisation", QUIET + "--max_ratio 1", *extract_edits("shiu.md", "S12")
    ).json
    assert set(uniform["E_out_exact"]) == {None}
    index = uniform["p"].index(10)
    assert_quoted("S12", ".1f", uniform["E_out_same_X"][index], uniform["E_out"][index])

    for point_count in (20, 200):
        flags = QUIET + f"--trials 2 --max_ratio 0.1 --n_points {point_count}"
        result = lesson("Generalisation", flags).json["polynomial"]
        assert_quoted("S13", ".4f", result["bias2"][2], result["variance"][2])
        assert_quoted("S13", "d", result["best"])


@pytest.mark.slow
def test_few_patients_and_thermal_states(lesson):
    for patient_count in (15, 100):
        errors = lesson("Regularisation", QUIET + f"--n_few {patient_count}").json["few"]["E_out"]
        assert_quoted("S14", ".0f", errors["ols"], errors["ridge"])

    run = lesson(
        "Ising", QUIET + "--temperature 0.7 --methods lasso --lams 0.01 --run_studies False"
    )
    assert 0.9 < run.json["lasso"]["test_r2"][0] < 0.99  # it differs among equally low minima
    assert_quoted("S15", ".2f", run.json["lasso"]["neighbour_coupling"][0])
    assert_quoted("S15", ".2f", np.tanh(1 / 0.7))
    assert_quoted(
        "S15", ".0f", lesson("Ising", QUIET + "--methods ols").names["rate"] / run.names["rate"]
    )


@pytest.mark.slow
def test_ising_chain(lesson):
    def is_recovered(chain, n):
        (model,) = ising.learn(chain.sample(n), "lasso", np.array([0.01]), closed_form=True)
        return np.allclose(model.couplings, chain.couplings, atol=1e-2)

    for J2, n in ((0, 150), (-0.5, 270)):
        chain = ising.Chain.ring(J2=J2)
        assert is_recovered(chain, n) and not is_recovered(chain, n - 10)
        assert_quoted("S8", "d", n)

    flags = QUIET + "--methods ols "
    unthresholded = lesson("Ising", flags, *extract_edits("shiu.md", "S9")).json
    assert unthresholded["descent"]["test_r2"] == pytest.approx(0.595377, abs=1e-4)
    assert_quoted("S9", ".3f", unthresholded["descent"]["test_r2"])
    assert_quoted(
        "S10", ".2f", lesson("Ising", flags + "--ansatz one-body").json["descent"]["test_r2"]
    )
    assert_quoted("S11", "d", 200 * 199 // 2 + 1)


PROJECT = ("pmlfit", "ising", "Fisher", "PracticalMachineLearning")
# The lessons' variables that hold helper objects, whose attributes must be documented too.
OBJECTS = (
    "lesson",
    "history",
    "minimum",
    "verdict",
    "chain",
    "train",
    "test",
    "learner",
    "population",
    "posterior",
    "regression",
)


@pytest.mark.parametrize("path", sorted(ROOT.glob("Example_*.py")), ids=lambda path: path.stem)
def test_lessons_use_only_documented_names(path):
    code = " ".join(
        re.findall(r"`([^`\n]+)`", "".join(read_page(path.name) for path in ROOT.glob("docs/*.md")))
    )
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    used = set()
    prefixes = set(OBJECTS)
    for node in nodes:
        if isinstance(node, ast.Import):
            project_names = [alias for alias in node.names if alias.name.split(".")[0] in PROJECT]
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in PROJECT:
            project_names = node.names
            used.add(node.module)
        else:
            continue
        used |= {alias.name for alias in project_names}
        prefixes |= {alias.asname or alias.name for alias in project_names} - {"tf"}
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in prefixes:
            # The library's own names are in reference.md, under the heading `pmlfit.`
            prefix = node.value.id
            used.add(node.attr if prefix == "pmlfit" else f"{prefix}.{node.attr}")
    assert len(used) > 8
    assert {name for name in used if not re.search(rf"\b{re.escape(name)}\b", code)} == set()
