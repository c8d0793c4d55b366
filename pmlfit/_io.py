"""Atomic file output, and conversion to JSON's types."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pmlfit.errors import InputError


@contextmanager
def replace_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the ``with`` block succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a regular file. Choose another name.")
    temporary = target.with_name(f".{os.getpid()}-{target.name}")
    try:
        yield temporary
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another path.") from None
    finally:
        if temporary.exists():
            temporary.unlink()


def convert_to_json_types(value: Any) -> Any:
    """Convert `value` recursively to JSON's types. NaN and infinity become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [convert_to_json_types(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
