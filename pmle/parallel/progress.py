"""Progress on standard error, shown on a terminal or in a notebook, once work has become slow."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SLOW = 1.5  # seconds


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Yields a function that counts finished units of work."""
    is_open = sys.stderr is not None and not getattr(sys.stderr, "closed", False)
    is_terminal = is_open and hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    is_notebook = is_open and type(sys.stderr).__module__.startswith("ipykernel")
    if not (is_terminal or is_notebook):
        yield lambda done: None
        return
    from tqdm import tqdm

    shape = None if total else "{desc}: {n} [{elapsed}]"
    with tqdm(desc=what, total=total, delay=_SLOW, leave=False, bar_format=shape) as bar:
        yield bar.update
