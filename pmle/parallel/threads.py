"""Spreads NumPy work over the cores, in a fixed order so that sums reproduce."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_PREFIX = "pmle-block"
_MOST_THREADS = 8
_LARGE_MATRIX = 1500  # rows of a square matrix
_SHARED_POOLS = ("pthreads", "windows")  # unlike OpenMP and MKL, by threadpoolctl's documentation
_ONE_LARGE_MATRIX = threading.RLock()


def usable_cores() -> int:
    """Within the process's affinity, its container's quota and OMP_NUM_THREADS."""
    from joblib import cpu_count

    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    asked = int(outermost) if outermost.isdecimal() else 0
    return min(asked, cpu_count()) if asked else cpu_count()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process id, because threads do not survive a fork."""
    threads = min(usable_cores(), _MOST_THREADS)
    return ThreadPoolExecutor(threads, _PREFIX, initializer=lambda: np.seterr(all="ignore"))


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    """SciPy brings a BLAS of its own, which can only be found once it is loaded."""
    return ThreadpoolController()


@cache
def _blas_limited(per_thread: bool, with_scipy: bool) -> ThreadpoolController:
    """The libraries whose limit is each thread's own, or those whose limit is the process's."""
    blas = _blas(with_scipy).select(user_api="blas")
    paths = [
        library["filepath"]
        for library in blas.info()
        if (library.get("threading_layer") not in _SHARED_POOLS) == per_thread
    ]
    return blas.select(filepath=paths)


class _SingleThreadedBlas:
    """Where the limit is the process's, the first thread in sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limited: set[ThreadpoolController] = set()
        self._restores = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            blas = _blas_limited(False, "scipy.linalg" in sys.modules)
            if blas not in self._limited:
                self._restores.callback(_give_up_control, blas)
                self._restores.callback(blas.limit(limits=1).restore_original_limits)
                self._limited.add(blas)
                _give_up_control(blas)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restores.close()
                self._limited.clear()


def _give_up_control(blas: ThreadpoolController) -> None:
    """threadpoolctl ignores other threads until the one that set a limit leaves such a block."""
    with blas.limit(limits=None):
        pass


_SINGLE_THREADED_BLAS = _SingleThreadedBlas()


@contextmanager
def numerics() -> Iterator[None]:
    """The setting for all numerical work.

    Overflow on a trial step is expected, and handled by value. BLAS gets one thread, because
    blocks already occupy the cores and its own threading changes the order of sums.
    """
    own = _blas_limited(True, "scipy.linalg" in sys.modules).limit(limits=1)
    try:
        with np.errstate(all="ignore"), _SINGLE_THREADED_BLAS:
            yield
    finally:
        own.restore_original_limits()


@contextmanager
def blas_for(size: int) -> Iterator[None]:
    """A matrix this large is one job, which BLAS itself must spread over the cores."""
    if size <= _LARGE_MATRIX:
        yield
        return
    with (
        _ONE_LARGE_MATRIX,
        _SINGLE_THREADED_BLAS,
        _blas(True).limit(limits=usable_cores(), user_api="blas"),
    ):
        yield


def in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    if len(items) < 2 or threading.current_thread().name.startswith(_PREFIX):
        return map(function, items)
    return _pool(os.getpid()).map(function, items)
