"""Numerical linear algebra: centring, Gram matrices, factorisations and iterative refinement."""
