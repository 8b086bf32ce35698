"""Runs tasks on an existing Dask cluster, and keeps a large table's blocks on its workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import TYPE_CHECKING

from pmle.errors import PmleError
from pmle.parallel.workers import Loader, Parts, Workers

if TYPE_CHECKING:
    from distributed import Client, Future

_SCHEDULER_WAIT, _WORKER_WAIT = 5, 20  # seconds; workers may still be starting
_IN_FLIGHT = 2000  # tasks sent at a time, which bounds the results that wait on the workers


@dataclass(frozen=True, kw_only=True)
class Cluster(Workers):
    """A fit outlives its connection. After that, and in a copy, work runs in this process."""

    client: "Client"
    address: str
    released: Event = field(default_factory=Event)

    def __reduce__(self) -> tuple[type[Workers], tuple[()]]:
        return Workers, ()

    def _results[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        if self.released.is_set():
            return map(function, items)
        return self._remote_results(function, items)

    def _remote_results[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        with self._explaining_losses():
            for start in range(0, len(items), _IN_FLIGHT):
                # Dask runs a task again if its worker dies, and reloads any block that was lost.
                futures = self.client.map(function, items[start : start + _IN_FLIGHT], pure=False)
                while futures:
                    yield futures.pop(0).result()

    @contextmanager
    def _explaining_losses(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        try:
            yield
        except KilledWorker:
            raise PmleError(
                "One task ended several workers in a row, most likely for lack of memory. "
                "Give the workers more memory, or add workers."
            ) from None
        except Exception as error:  # a closed client raises errors of many kinds
            was_cut_off = isinstance(error, CancelledError | CommClosedError)
            if self.client.status == "running" and not was_cut_off:
                raise
            raise PmleError(
                f"The Dask scheduler at {self.address} was lost, or cancelled the work. Start "
                "it and run this again; an experiment with --out resumes where it stopped."
            ) from None

    def hold[T](self, loaders: Sequence[Loader[T]]) -> Parts[T]:
        if self.released.is_set():
            return super().hold(loaders)
        with self._explaining_losses():
            return _OnWorkers(self, loaders, self.client.map(_load, loaders, pure=False))


def _load[T](load: Loader[T]) -> list[T]:
    return list(load())


@dataclass(frozen=True)
class _OnWorkers[T](Parts[T]):
    """Parts that are read once, and stay in the workers' memory."""

    workers: Cluster
    loaded: list["Future"]

    def __reduce__(self) -> tuple[type[Parts], tuple[Workers, Sequence[Loader[T]]]]:
        return Parts, (Workers(), self.loaders)

    def map[R](self, function: Callable[[Iterable[T]], R]) -> Iterator[R]:
        if self.workers.released.is_set():
            return super().map(function)
        return self.workers.map(function, self.loaded, "Summing")


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError:
        raise PmleError("A scheduler needs Dask. Install pmle with its `dask` extra.") from None
    try:
        client = Client(address, timeout=_SCHEDULER_WAIT, set_as_default=False)
    except (OSError, ValueError):
        raise PmleError(
            f"No Dask scheduler answered at {address} within {_SCHEDULER_WAIT} seconds. Start one "
            "with `dask scheduler` and give its address, or use --jobs for this machine's cores."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_WAIT)
        except TimeoutError:
            raise PmleError(
                f"The Dask scheduler at {address} has no workers. Start `dask worker {address}`."
            ) from None
        cluster = Cluster(client=client, address=address)
        try:
            yield cluster
        finally:
            cluster.released.set()
