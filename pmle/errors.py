"""What pmle tells users when their input is wrong, or worth a remark."""

from collections.abc import Iterable
from typing import NamedTuple

Key = tuple[str | int, ...]

# It ends a finding about an edge, and is taken off again if the fit is profiled.
USE_PROFILE = " For intervals that can leave the edge, use uncertainty.intervals: profile."


class PmleError(Exception):
    """A bad config or bad data. The message gives the place, the cause and the remedy.

    Examples
    --------
    >>> import pmle
    >>> try:
    ...     pmle.fit({"model": {"family": "nrmal"}}, [1.0, 2.0])
    ... except pmle.PmleError as error:
    ...     print("Did you mean 'normal'?" in str(error))
    True
    """


class ConfigError(PmleError):
    """A fault at one config key. `Config.locating` adds the file and line."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {self.problem}" if self.key else self.problem


class Finding(NamedTuple):
    """Something the user should know about a result, with the next step."""

    code: str
    message: str


def dotted(key: Key) -> str:
    return ".".join(str(part) for part in key)


def listed(names: Iterable[object], most: int = 12) -> str:
    words = [str(name) for name in names]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def suggest(word: object, choices: Iterable[str], what: str = "choices") -> str:
    """The nearest valid name, if one is near, and then the valid names."""
    import difflib

    names = list(choices)
    by_folded = {name.casefold(): name for name in names}
    near = difflib.get_close_matches(str(word).casefold()[:100], by_folded, n=1)
    guess = f"Did you mean '{by_folded[near[0]]}'? " if near else ""
    return f"{guess}The {what} are: {listed(names, 24)}."
