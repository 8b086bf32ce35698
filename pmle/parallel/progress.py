"""Progress on standard error, shown only on a terminal and only once work has become slow."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SLOW = 1.5  # seconds


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Yields a function that counts finished units of work."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda done: None
        return
    from tqdm import tqdm

    shape = None if total else "{desc}: {n} [{elapsed}]"
    with tqdm(desc=what, total=total, delay=_SLOW, leave=False, bar_format=shape) as bar:
        yield bar.update
