"""Row chunks that avoid whole copies of large data, their parallel sum, and BLAS thread limits."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

BLOCK_CELLS = 2**16  # half a megabyte of float64, which fits in a core's L2 cache
MIN_PARALLEL_CHUNKS = 16  # with fewer, starting threads costs more than it saves
PARTITION_COUNT = 4  # fixed, so that the order of summation doesn't depend on the machine

_blas_limit_lock = threading.Lock()


def iter_row_slices(n: int, width: int, min_rows: int = 1) -> Iterator[slice]:
    """Split `n` rows of `width` cells into slices of about `BLOCK_CELLS` cells, or `min_rows`."""
    step = max(BLOCK_CELLS // width, min_rows)
    return (slice(start, start + step) for start in range(0, n, step))


@cache
def _find_thread_pools(is_scipy_loaded: bool) -> Any:
    """Find the BLAS libraries loaded so far. The argument keys the cache, as SciPy has its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for the whole process, during a ``with`` block.

    Of overlapping blocks, only the first sets and restores the limit. A second would record the
    first one's limit as the original.
    """
    if not _blas_limit_lock.acquire(blocking=False):
        yield
        return
    try:
        with _find_thread_pools("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
            yield
    finally:
        _blas_limit_lock.release()


def sum_chunks(
    term: Callable[[slice], Any], chunks: Iterable[slice], min_chunks: int = MIN_PARALLEL_CHUNKS
) -> Any:
    """Return Σ term(chunk). From `min_chunks` up it uses threads, since NumPy releases the GIL."""

    def sum_partition(partition: list[slice]) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):  # callers check that the sum is finite
            total = term(partition[0])
            for rows in partition[1:]:
                total += term(rows)
        return total

    slices = list(chunks)
    if len(slices) < min_chunks:
        return sum_partition(slices)
    from concurrent.futures import ThreadPoolExecutor

    partitions = [slices[k::PARTITION_COUNT] for k in range(min(PARTITION_COUNT, len(slices)))]
    worker_count = min(PARTITION_COUNT, os.cpu_count() or 1)
    with limit_blas_threads(), ThreadPoolExecutor(worker_count) as pool:
        return sum(pool.map(sum_partition, partitions))
