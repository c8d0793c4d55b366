"""Validation of the arrays, labels, scalars and uncertainties that users pass."""
