"""Silences libraries' warnings in one thread, and leaves the host program's alone."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

_IS_QUIET = ContextVar("is_quiet", default=False)


class _CoversQuietThreads(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _IS_QUIET.get()


class _Silenced(Warning, metaclass=_CoversQuietThreads):
    """As a filter's category, it matches every warning of a quiet thread, and no other."""


_FILTER = ("ignore", None, _Silenced, None, 0)


@contextmanager
def quiet() -> Iterator[None]:
    """`warnings.catch_warnings` silences all threads, and for good if two of them overlap."""
    filters = cast(list[object], warnings.filters)
    filters.insert(0, _FILTER)
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)
        if _FILTER in filters:  # the host may have reset them meanwhile
            filters.remove(_FILTER)
