"""Where tasks run and where the parts of a large table are read: here, or in local processes."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial

from pmle.errors import PmleError
from pmle.families import FAMILIES, registered
from pmle.families.family import Family
from pmle.parallel.progress import progress
from pmle.parallel.threads import numerics

type Loader[T] = Callable[[], Iterator[T]]

_PARENT_CHECK = 0.5  # seconds between a worker's looks at whether its parent still lives


@dataclass(frozen=True)
class Workers:
    jobs: int = 1

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T], what: str) -> Iterator[R]:
        """The results in the order of the items, each as soon as it can be given."""
        with progress(what, len(items)) as advance:
            for result in self._results(partial(_run, function, registered()), items):
                advance(1)
                yield result

    def _results[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        if self.jobs == 1 or len(items) < 2:
            return map(function, items)
        return _in_processes(function, items, self.jobs)

    def hold[T](self, loaders: Sequence[Loader[T]]) -> "Parts[T]":
        return Parts(self, loaders)


def _in_processes[T, R](function: Callable[[T], R], items: Sequence[T], jobs: int) -> Iterator[R]:
    """The processes are reused and keep their working directory, so paths must be absolute."""
    from joblib import Parallel, delayed

    parallel = Parallel(
        jobs, return_as="generator", initializer=_end_with_parent, initargs=(os.getpid(),)
    )
    try:
        with _standard_streams():
            yield from parallel(map(delayed(function), items))
    except BrokenExecutor as error:
        raise PmleError(
            "A worker process ended before its task did, most likely for lack of memory. "
            "Run it again with fewer jobs."
        ) from error


@contextmanager
def _standard_streams() -> Iterator[None]:
    """A service or a windowed program may have none, and joblib starts no process without them."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is None:
                nowhere = stack.enter_context(open(os.devnull, "w"))
                os.set_inheritable(nowhere.fileno(), True)  # it takes the closed one's number
                stack.enter_context(redirect(nowhere))
        yield


def _end_with_parent(parent: int) -> None:
    """A parent that is killed cannot stop its workers, and the system gives them a new one."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _run[T, R](function: Callable[[T], R], families: dict[str, Family], item: T) -> R:
    FAMILIES.update(families)  # a worker outlives a change to them
    with numerics():
        return function(item)


@dataclass(frozen=True)
class Parts[T]:
    """The parts of a large table. Each is read anew for each pass, so memory holds only one."""

    workers: Workers
    loaders: Sequence[Loader[T]]

    def map[R](self, function: Callable[[Iterable[T]], R]) -> Iterator[R]:
        """Applies the function to each part, where that part is."""
        return self.workers.map(partial(_on_loaded, function), self.loaders, "Reading")


def _on_loaded[T, R](function: Callable[[Iterable[T]], R], load: Loader[T]) -> R:
    return function(load())
