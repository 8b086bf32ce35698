"""Spreads NumPy work over the cores, in a fixed order so that sums reproduce."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_PREFIX = "pmle-block"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process id, because threads do not survive a fork."""
    return ThreadPoolExecutor(min(CORES, 8), _PREFIX, initializer=lambda: np.seterr(all="ignore"))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def numerics() -> Iterator[None]:
    """The setting for all numerical work.

    Overflow on a trial step is expected, and handled by value. BLAS gets one thread, because
    blocks already occupy the cores and its own threading changes the order of sums.
    """
    with np.errstate(all="ignore"), _blas().limit(limits=1, user_api="blas"):
        yield


def in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    if len(items) < 2 or threading.current_thread().name.startswith(_PREFIX):
        return map(function, items)
    return _pool(os.getpid()).map(function, items)
