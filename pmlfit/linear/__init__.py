"""Unpenalised linear fits: least squares, York's line and pseudo-experiments."""
