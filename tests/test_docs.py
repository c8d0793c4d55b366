"""The manual's examples run, and print what it says they print."""

import doctest
import re
import shlex
import shutil

import numpy as np
import pytest

import pmlfit
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def find_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(page), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def copy_data_files(working_directory):
    for directory in ("docs", "pmlfit/datasets"):
        shutil.copytree(ROOT / directory, directory)


def find_pages(language):
    return [page for page in PAGES if find_blocks(page, language)]


@pytest.mark.parametrize("page", [PAGES[0], *find_pages("console")], ids=lambda page: page.name)
def test_commands(command, page):
    examples = re.findall(r"\$ pmlfit (.*)\n([^$]*)", "".join(find_blocks(page, "console")))
    examples += [(line, "") for line in re.findall(r"^pmlfit (fit docs.*)", read_page(page), re.M)]
    assert examples
    for line, expected in examples:
        run = command(*shlex.split(line))
        assert (run.status, run.err) == (0, "")
        assert expected in ("", run.out)


@pytest.mark.parametrize("page", find_pages("pycon"), ids=lambda page: page.name)
def test_python(page):
    examples = doctest.DocTestParser().get_doctest(
        "".join(find_blocks(page, "pycon")), {}, page.name, page.name, 0
    )
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


def test_the_readmes_output(lesson):
    assert find_blocks("README.md", "text")[0] in lesson("LinearRegression", "--no_plots").out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r'(?:\]\(|src=")([^)"#]+)', read_page(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", read_page(page)):
        headings = re.findall(r"^#+ (.*)", read_page(page.parent / (target or page.name)), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_lambdas_for_keras():
    from pmlfit.backend import tf

    X, n = np.random.default_rng(0).normal(size=(30, 2)), 30
    y, lam_lasso, lam_ridge = X @ [2, -1] + 1, 3, 5
    fit = pmlfit.elastic_net(X, y, lam_lasso, lam_ridge)
    w, penalty = tf.Variable(fit.coef), tf.keras.regularizers.L1L2(2 * lam_lasso / n, lam_ridge / n)
    with tf.GradientTape() as tape:
        loss = tf.keras.losses.mse(y, tf.linalg.matvec(X, w) + fit.intercept) + penalty(w)
    np.testing.assert_allclose(tape.gradient(loss, w), 0, atol=1e-6)
