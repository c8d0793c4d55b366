"""Times pmlfit beside its peers. Run `make bench`, or `python -m benchmarks [WORD ...]`."""
