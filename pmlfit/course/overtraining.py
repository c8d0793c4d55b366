"""Diagnose overtraining from the training and validation losses."""

import textwrap
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from pmlfit._formatting import format_table
from pmlfit._typing import Array
from pmlfit.errors import FitError

MIN_RELATIVE_RISE = 0.2  # above the fluctuation that mini-batches cause at a usable learning rate
LINE_WIDTH = 85


def describe_training(losses: Mapping[str, ArrayLike]) -> str:
    """Return a table of each model's losses, and a line on any that is overtrained or unstable.

    Parameters
    ----------
    losses : mapping of str to array-like of shape (epochs + 1, 2)
        By model, the training and the validation loss at the start and after each epoch.

    Raises
    ------
    FitError
        If a loss is not finite.
    """
    rows = [["", "training", "validation", "lowest validation"]]
    findings = []
    for name, values in losses.items():
        training, validation = np.asarray(values, float).T
        if not np.isfinite([training, validation]).all():
            raise FitError(
                f"The loss of {name} is not a finite number. Lower learning_rate, or look for a "
                "logarithm of 0 or a constant feature."
            )
        lowest = f"{validation.min():.4f}, at epoch {validation.argmin()}"
        rows.append([name, f"{training[-1]:.4f}", f"{validation[-1]:.4f}", lowest])
        if finding := _diagnose_losses(training, validation):
            findings.append(textwrap.fill(f"{name}: {finding}", LINE_WIDTH))
    summary = "\n".join(findings) or "No validation loss is far above its lowest: no overtraining."
    return f"\nThe losses after the last epoch\n{format_table(rows)}\n\n{summary}"


def _diagnose_losses(training: Array, validation: Array) -> str | None:
    def has_risen(losses: Array) -> bool:
        return bool(losses[-1] - losses.min() > MIN_RELATIVE_RISE * abs(losses.min()))

    best_epoch = validation.argmin()
    if has_risen(validation) and training[-1] < training[best_epoch]:
        return (
            f"overtrained. Since epoch {best_epoch}, the training loss has fallen and the "
            "validation loss has risen. Use more events, fewer parameters or fewer epochs."
        )
    if has_risen(training) or has_risen(validation):
        return "unstable. Its losses were lower earlier. Lower learning_rate, or check the step."
    return None
