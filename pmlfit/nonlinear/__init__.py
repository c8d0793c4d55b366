"""Fits of models that are not linear in their parameters.

`curve_fit` is the public call. It builds a `model` and an `objective`, with `constraints`, for the
global search. That finds starting points by variable projection, and refines them with
`levenberg_marquardt`. The result holds a `predictor` and a `profile_likelihood`.
"""
