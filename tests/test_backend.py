import gzip
from pathlib import Path

import pytest

from pmlfit import InputError, backend
from tests.support import run_python, write_edited_lesson

TWO_CPUS = """
import runpy, sys
from pmlfit.backend import tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

script = sys.argv[1]
for flags in ([], ["--compiled"]):
    sys.argv = [script, "--no_plots", "--device", "cpu:1", *flags]
    runpy.run_path(script, run_name="__main__")
    print("afterwards", tf.Variable(0.0).device[-5:])
"""


def test_the_lessons_loop_runs_on_the_device_asked_for():
    shown = 'print("placed", m.device[-5:], loss().device[-5:], history.last.round(3))'
    script = write_edited_lesson(
        "LinearRegression", ("history.close()", f"history.close()\n{shown}")
    )
    run = run_python("-c", TWO_CPUS, script)
    assert (run.status, run.err) == (0, "")
    assert run.out.count("placed CPU:1 CPU:1 [1.493 0.776]") == 2
    assert run.out.count("afterwards CPU:0") == 2


def test_auto_keeps_small_problems_on_the_cpu(monkeypatch):
    monkeypatch.setattr(backend, "_count_devices", lambda kind: 1)
    assert [backend.choose_device("auto", size) for size in (100, 10**7)] == ["/CPU:0", "/GPU:0"]
    monkeypatch.setattr(backend, "_count_devices", lambda kind: 0)
    assert backend.choose_device("auto", 10**7) == "/CPU:0"


def test_closed_forms_load_neither_tensorflow_nor_pyplot():
    code = """
import sys, Fisher, PracticalMachineLearning as pml, pmlfit.cli.main as cli
open("d.csv", "w").write("1,2\\n2,4\\n3,5\\n4,9")
cli.main(["fit", "d.csv", "--ridge", "cv"])
sys.exit(len({"tensorflow", "matplotlib"} & set(sys.modules)))
"""
    run = run_python("-c", code)
    assert run.status == 0 and "Ridge fit to 4 points" in run.out


OPEN_FILES = """
import gzip
import sibling

class Log:
    def __init__(self):
        self.cycle = self
        self.early = open("early.txt", "w")

log = Log()
log.early.write("kept")

from pmlfit.backend import tf

def model():  # a function refers to the module's globals, which makes a reference cycle
    pass

log.late = open("late.txt", "w")
log.late.write("kept")
plain = open("plain.txt", "w")
plain.write("kept")
compressed = gzip.open("compressed.gz", "wt")
compressed.write("kept")
sibling.file.write("kept")
"""
KERAS = """
import gc, os, sys
from pmlfit.backend import tf
print("keras" in sys.modules, "TF_USE_LEGACY_KERAS" in os.environ, gc.isenabled())
from tensorflow.keras import layers
w = tf.Variable(1.0)
tf.keras.optimizers.SGD(0.25).apply_gradients([(tf.constant(2.0), w)])
print(sys.modules["keras"].__version__[0], float(w), layers.Dense is tf.keras.layers.Dense)
"""
OWN_ENVIRONMENT = """
import os, sys, pmlfit.backend
print("keras" in sys.modules, os.environ["TF_USE_LEGACY_KERAS"], os.environ["TF_CPP_MIN_LOG_LEVEL"])
"""


def test_files_left_open_are_flushed():
    Path("sibling.py").write_text("file = open('sibling.txt', 'w')\ndef write(): pass\n")
    Path("script.py").write_text(OPEN_FILES)
    assert run_python("script.py").status == 0
    for name in ("early", "late", "plain", "sibling"):
        assert Path(f"{name}.txt").read_text() == "kept"
    assert gzip.decompress(Path("compressed.gz").read_bytes()) == b"kept"


def test_keras_3_loads_on_first_use():
    assert run_python("-c", KERAS).out == "False False True\n3 0.5 True\n"


def test_the_users_environment_takes_precedence(monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "0")
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "2")
    assert run_python("-c", OWN_ENVIRONMENT).out == "True 0 2\n"


@pytest.mark.parametrize(("has_cuda", "advice"), [(True, "LOG_LEVEL=0"), (False, "WSL2")])
def test_a_missing_gpu_is_explained(monkeypatch, has_cuda, advice):
    monkeypatch.setattr(backend, "_count_devices", lambda device_type: 0)
    monkeypatch.setattr(backend.tf.test, "is_built_with_cuda", lambda: has_cuda)
    with pytest.raises(InputError, match=advice):
        backend.choose_device("gpu")
