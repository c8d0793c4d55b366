"""Training with TensorFlow: compiled loops, taped derivatives and proximal descent."""

from pmlfit.descent.loop import compile_loop
from pmlfit.descent.tapes import derivatives

__all__ = ["compile_loop", "derivatives"]
