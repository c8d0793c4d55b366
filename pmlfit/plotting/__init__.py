"""The style of all figures, and the figures of fits, paths and classifiers."""
