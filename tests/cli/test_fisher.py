"""`pmlfit fisher`: labels, and the columns and units of a second file."""

from pathlib import Path

import pytest

from pmlfit.tables.labelled_samples import order_class_labels
from tests.support import INPUTS, ROOT

IRIS = ROOT / "pmlfit" / "datasets" / "iris.csv"


def write_files(header_A, header_B):
    Path("a.csv").write_text(f"{header_A}\n9,1.5\n10,3.5\n12,2.5\n", encoding="utf-8")
    Path("b.csv").write_text(f"{header_B}\n1,2.5\n2,1.5\n4,4.5\n", encoding="utf-8")


def test_iris(command):
    assert "'setosa', 'versicolor', 'virginica'" in command("fisher", IRIS, "--label", "5").err
    flags = ["--label", "species", "--classes", "setosa", "versicolor", "--plot", "fisher.png"]
    result = command("fisher", IRIS, *flags, "--json").json
    assert result["alpha"][1] / result["alpha"][0] == pytest.approx(5.9037, abs=2e-4)
    assert (result["n"], result["auc"], result["efficiency"]) == (100, 1, [1, 0])


def test_a_feature_that_is_constant_within_each_class_is_named(command):
    run = command("fisher", INPUTS / "constant-within-class.csv", "--label", "kind")
    assert run.status == 2 and "'v'" in run.err


def test_a_missing_class_is_rejected(command):
    run = command("fisher", IRIS, "--label", "5", "--classes", "setosa", "rose")
    assert run.status == 2 and "3 label(s)" in run.err


@pytest.mark.parametrize(
    "labels",
    [
        *["signal,background", "Sig,bkg", "True,False", "yes,no", "1,0", "1,-1", "s,b", "S,B"],
        *["pos,neg", "ttH,background", "signal,qcd", "cat,dog"],
    ],
)
def test_the_signal_is_class_a(labels):
    A, B = labels.split(",")
    assert order_class_labels(A, B) == order_class_labels(B, A) == (A, B)


def test_true_is_class_a(command):
    Path("data.csv").write_text("u,ok\n0,False\n1,False\n3,False\n9,True\n10,True\n12,True\n")
    result = command("fisher", "data.csv", "--label", "ok", "--json").json
    assert result["classes"] == ["True", "False"] and result["alpha"][0] > 0


@pytest.mark.parametrize(
    ("header_A", "header_B", "flags"),
    [
        ("p (GeV),m", "p (MeV),m", []),
        ("p,m\nGeV,kg", "p,m\nMeV,kg", []),
        ("p (GeV),m", "p (MeV),m", ["--x", "log(p)"]),
        ("p (GeV),m", "p (MeV),m", ["--x", "m", "--where", "p>0"]),
        ("p (GeV),m", "p (MeV),m", ["--x", "m", "--weight", "1/p"]),
    ],
)
def test_second_file_with_another_unit_is_rejected(command, header_A, header_B, flags):
    write_files(header_A, header_B)
    run = command("fisher", "a.csv", "b.csv", *flags)
    assert run.status == 2 and "In b.csv" in run.err and "is in MeV" in run.err


def test_second_file_may_write_the_unit_differently(command):
    write_files("p (GeV),m", "p [GeV],m")
    result = command("fisher", "a.csv", "b.csv", "--x", "p", "--json", "--save", "cut.json").json
    assert result["beta"] / result["alpha"][0] == pytest.approx(-(31 / 3 + 7 / 3) / 2)
    Path("new.csv").write_text("p\nMeV\n5\n6\n")
    assert "is in MeV" in command("predict", "cut.json", "new.csv").err
