"""The one import of TensorFlow, made quiet and fast, and the choice of device."""

import atexit
import gc
import importlib.util
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from weakref import WeakSet

from pmlfit.errors import InputError

__all__ = ["choose_device", "freeze_import", "tf"]

# Values read in one step. With fewer, launching the GPU's kernels takes longer than the CPU's step.
MIN_GPU_PROBLEM_SIZE = 1_000_000
BUFFERED_FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)

_retained_modules: list[ModuleType] = []

# TensorFlow reads these as it loads. A user's own values take precedence.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# XLA turns a CPU loop into one piece of machine code only if its body touches fewer bytes than
# this. Above that it schedules each operation, which is ten times slower for a 100-point line.
# The variable may hold flags or the name of a file, so a user's own is never added to.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=500000"
)


@contextmanager
def _defer_keras() -> Iterator[None]:
    """Skip TensorFlow's eager import of Keras, which is a third of its start-up.

    With TF_USE_LEGACY_KERAS set, TensorFlow tries the absent `tf_keras` instead. `tf.keras` reads
    the variable again on first use, and then loads Keras 3.
    """
    if "TF_USE_LEGACY_KERAS" in os.environ or importlib.util.find_spec("tf_keras"):
        yield
        return
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    try:
        yield
    finally:
        del os.environ["TF_USE_LEGACY_KERAS"]


def _find_buffered_files() -> list[io.IOBase]:
    """Return the file objects that the garbage collector tracks, except frozen ones."""
    return [item for item in gc.get_objects() if type(item) in BUFFERED_FILE_TYPES]


def _flush_files(frozen_files: Iterable[io.IOBase]) -> None:
    for file in [*frozen_files, *_find_buffered_files()]:
        with suppress(OSError, ValueError):  # closed, or not writable
            file.flush()


@contextmanager
def freeze_import(module_name: str) -> Iterator[None]:
    """Exempt a large module's first import from garbage collection, during the run and at exit."""
    if module_name in sys.modules or not gc.isenabled():
        yield
        return
    # `gc.freeze` also covers the caller's objects, and a frozen reference cycle is never finalised.
    atexit.register(_flush_files, WeakSet(_find_buffered_files()))
    # At exit, Python clears the globals of modules that are still referenced. That closes what they
    # hold, such as a gzip file, without the garbage collector.
    modules = sys.modules.copy().items()
    _retained_modules.extend(module for name, module in modules if "tensorflow" not in name)
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


with _defer_keras(), freeze_import("tensorflow"):
    import tensorflow as tf


def choose_device(device: str, size: int = 0) -> str:
    """Return TensorFlow's name for a device.

    Parameters
    ----------
    device : str
        ``"auto"``, ``"cpu"`` or ``"gpu"``. ``"gpu:1"`` selects one among several.
    size : int
        The number of values that one training step reads. ``"auto"`` selects a GPU only from
        `MIN_GPU_PROBLEM_SIZE` up.

    Returns
    -------
    str
        A name for `tf.device`, such as ``"/CPU:0"``.

    Raises
    ------
    InputError
        If the device doesn't exist. TensorFlow itself would fall back to the CPU silently.
    """
    if device == "auto":
        return "/GPU:0" if size >= MIN_GPU_PROBLEM_SIZE and _count_devices("GPU") else "/CPU:0"
    match = re.fullmatch(r"(cpu|gpu)(?::(\d+))?", str(device).lower())
    if not match:
        raise InputError(f"device is {device!r}. Choose from: auto, cpu, gpu.")
    device_type = match[1].upper()
    index = int(match[2] or 0)
    if (device_type, index) != ("CPU", 0) and index >= (count := _count_devices(device_type)):
        cause = _explain_missing_gpu() if count == 0 else ""
        raise InputError(
            f"device is {device!r}, but TensorFlow finds {count} {device_type}s. "
            f"Use auto or cpu.{cause}"
        )
    return f"/{device_type}:{index}"


def _explain_missing_gpu() -> str:
    if not tf.test.is_built_with_cuda():
        return " This build of TensorFlow has no CUDA support, which needs Linux or WSL2."
    return (
        " To see why, run again with the environment variable TF_CPP_MIN_LOG_LEVEL=0, and check "
        "that nvidia-smi lists the GPU. The CUDA libraries come with: "
        'pip install "tensorflow[and-cuda]"'
    )


def _count_devices(device_type: str) -> int:
    return len(tf.config.list_logical_devices(device_type))
