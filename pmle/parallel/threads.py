"""Spreads NumPy work over the cores, in a fixed order so that sums reproduce."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_PREFIX = "pmle-block"
_MOST_THREADS = 8
_LARGE_MATRIX = 1500  # rows of a square matrix
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process id, because threads do not survive a fork."""
    threads = min(CORES, _MOST_THREADS)
    return ThreadPoolExecutor(threads, _PREFIX, initializer=lambda: np.seterr(all="ignore"))


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    """SciPy brings a BLAS of its own, which can only be found once it is loaded."""
    return ThreadpoolController()


@contextmanager
def numerics() -> Iterator[None]:
    """The setting for all numerical work.

    Overflow on a trial step is expected, and handled by value. BLAS gets one thread, because
    blocks already occupy the cores and its own threading changes the order of sums.
    """
    with (
        np.errstate(all="ignore"),
        _blas("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"),
    ):
        yield


@contextmanager
def blas_for(size: int) -> Iterator[None]:
    """A matrix this large is one job, which BLAS itself must spread over the cores."""
    with (
        _blas(True).limit(limits=CORES, user_api="blas") if size > _LARGE_MATRIX else nullcontext()
    ):
        yield


def in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    if len(items) < 2 or threading.current_thread().name.startswith(_PREFIX):
        return map(function, items)
    return _pool(os.getpid()).map(function, items)
