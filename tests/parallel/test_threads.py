"""A program that fits from several threads keeps its own settings."""

import io
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import scipy.linalg  # noqa: F401  (so that its BLAS is loaded before the threads are counted)
from models import family, fit
from threadpoolctl import threadpool_info, threadpool_limits

from pmle.parallel.threads import numerics, usable_cores
from pmle.quiet import quiet


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@contextmanager
def overlapping(setting):
    """Another thread enters the setting first, and leaves it while this one is still inside."""
    with ThreadPoolExecutor(1) as other:
        theirs = setting()
        other.submit(theirs.__enter__).result()
        with setting():
            other.submit(theirs.__exit__, None, None, None).result()
            yield


@pytest.fixture
def two_blas_threads():
    """Set by a thread that ends, since threadpoolctl obeys no other while that one lives."""

    def in_another_thread(limits):
        with ThreadPoolExecutor(1) as other:
            other.submit(threadpool_limits, limits).result()

    before = threadpool_info()
    in_another_thread({"blas": 2})
    yield
    in_another_thread(before)


def test_blas_is_limited_until_the_last_thread_leaves(two_blas_threads):
    with overlapping(numerics):
        assert blas_threads() == {1}
    assert blas_threads() == {2}


def test_only_the_quiet_thread_is_silenced():
    with warnings.catch_warnings(record=True, action="always") as seen:
        before = list(warnings.filters)
        with overlapping(quiet):
            warnings.warn("a library's", stacklevel=1)
            host = threading.Thread(target=warnings.warn, args=["the host's"])
            host.start()
            host.join()
        assert warnings.filters == before
    assert [str(warning.message) for warning in seen] == ["the host's"]


def test_fits_in_threads_leave_the_host_as_it_was(rng, two_blas_threads):
    table = {"y": rng.gamma(3, size=50), "x": rng.normal(size=50)}

    def estimates(_):
        model = family("normal", mu={"formula": "x"})
        return fit(model, table, data={"observed": "y"}).estimates

    alone, filters = estimates(0), list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(estimates, range(8))) == [alone] * 8
    assert blas_threads() == {2}
    assert warnings.filters == filters


@pytest.mark.parametrize(
    ("asked", "cores"), [("1", 1), ("3,2", 3), ("64", 4), ("", 4), ("0", 4), ("many", 4)]
)
def test_limits_on_cores_are_kept(asked, cores, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)  # it knows the container's quota
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert usable_cores() == cores


def test_no_standard_error_is_needed(monkeypatch, cli):
    closed = io.StringIO()
    closed.close()
    for stream in (closed, object(), None):
        monkeypatch.setattr(sys, "stderr", stream)
        assert fit("gamma", [1.0, 2.0, 6.0]).status == "converged"
    assert cli("show", "absent")[:2] == (2, "")
