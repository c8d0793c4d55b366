"""Ridge, LASSO and the elastic net along a path of λ. The entry points are in `api`."""
