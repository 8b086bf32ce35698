"""Where tasks run and where the parts of a large table are read: here, or in local processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pmle.data.rows import Blocks, Rows, Totals, add_up
from pmle.parallel.progress import progress
from pmle.parallel.threads import numerics

Loader = Callable[[], Iterator[Rows]]


@dataclass(frozen=True)
class Workers:
    jobs: int = 1

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T], what: str) -> Iterator[R]:
        """The results in the order of the items, each as soon as it can be given."""
        with progress(what, len(items)) as advance:
            for result in self._results(partial(_run, function), items):
                advance(1)
                yield result

    def _results[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        if self.jobs == 1 or len(items) < 2:
            return map(function, items)
        from joblib import Parallel, delayed

        return Parallel(self.jobs, return_as="generator")(map(delayed(function), items))

    def hold(self, loaders: Sequence[Loader]) -> Blocks:
        """Blocks whose sums run where the rows are."""
        return _FromDisk(self, loaders)


def _run[T, R](function: Callable[[T], R], item: T) -> R:
    with numerics():
        return function(item)


@dataclass(frozen=True)
class _FromDisk(Blocks):
    """Reads every part again for each sum, so that memory holds one at a time."""

    workers: Workers
    loaders: Sequence[Loader]

    def sum(self, term: Callable[[Rows], Totals], width: int = 4) -> Totals:
        parts = self.workers.map(partial(_load_and_sum, term, width), self.loaders, "Reading")
        return add_up(totals for part in parts for totals in part)


def _load_and_sum(term: Callable[[Rows], Totals], width: int, load: Loader) -> list[Totals]:
    return sum_part(term, width, load())


def sum_part(term: Callable[[Rows], Totals], width: int, blocks: Iterable[Rows]) -> list[Totals]:
    """The sum over one part, or nothing if the part is empty."""
    totals = [rows.sum(term, width) for rows in blocks]
    return [add_up(totals)] if totals else []
