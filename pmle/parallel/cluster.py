"""Runs tasks on an existing Dask cluster, and keeps a large table's blocks on its workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from pmle.data.rows import Blocks, Rows, Totals, add_up
from pmle.errors import PmleError
from pmle.parallel.workers import Loader, Workers, sum_part

_PATIENCE = 5  # seconds
_IN_FLIGHT = 2000


@dataclass(frozen=True)
class Cluster(Workers):
    client: Any = None

    def _results[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        from distributed import KilledWorker

        try:
            for start in range(0, len(items), _IN_FLIGHT):
                # Dask runs a task again if its worker dies, and reloads any block that was lost.
                futures = self.client.map(function, items[start : start + _IN_FLIGHT], pure=False)
                while futures:
                    yield futures.pop(0).result()
        except KilledWorker:
            raise PmleError(
                "One task ended several workers in a row, most likely for lack of memory. "
                "Give the workers more memory, or add workers."
            ) from None

    def hold(self, loaders: Sequence[Loader]) -> Blocks:
        return _OnWorkers(self, self.client.map(_load, loaders, pure=False))


def _load(load: Loader) -> list[Rows]:
    return list(load())


@dataclass(frozen=True)
class _OnWorkers(Blocks):
    cluster: Cluster
    parts: list[Any]  # futures

    def sum(self, term: Callable[[Rows], Totals], width: int = 4) -> Totals:
        parts = self.cluster.map(partial(sum_part, term, width), self.parts, "Summing")
        return add_up(totals for part in parts for totals in part)


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError:
        raise PmleError("A scheduler needs Dask. Install pmle with its `dask` extra.") from None
    try:
        client = Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError):
        raise PmleError(
            f"No Dask scheduler answered at {address} within {_PATIENCE} seconds. Start one with "
            "`dask scheduler` and give its address, or use --jobs for this machine's cores."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=4 * _PATIENCE)
        except TimeoutError:
            raise PmleError(
                f"The Dask scheduler at {address} has no workers. Start `dask worker {address}`."
            ) from None
        yield Cluster(client=client)
