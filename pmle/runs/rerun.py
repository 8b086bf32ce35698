"""Repeats a saved run, and says whether it reproduces."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pmle.errors import PmleError
from pmle.fitting import pipeline
from pmle.parallel.workers import Workers
from pmle.result.document import Text, as_text
from pmle.result.encoding import Record, plain
from pmle.result.schema import Estimate, TermTest
from pmle.runs import folder
from pmle.runs.integrity import AlteredRunError
from pmle.runs.reopen import reopen
from pmle.runs.versions import changed_versions

_SHOWN = 6  # differences
_RELATIVE = 1e-6  # six digits, for a number with no standard error
_ABSOLUTE = 1e-9  # and for one that is 0 but for rounding
_IN_ERRORS = 1e-3  # standard errors by which an estimate or its limits may move
# These say how the answer was reached or worded, and differ harmlessly between machines.
# The classes follow from the estimates.
_NOT_COMPARED = ("evidence", "findings", "model", "reason", "cause", "sentences", "classes")


@dataclass(frozen=True, repr=False)
class Reproduction:
    """What `pmle.rerun` found. It is true if the run reproduces, and prints as the command does.

    Attributes
    ----------
    reproduces : bool
        Whether the data are the same, and the numbers agree.
    details : sequence of str
        Which data were used, and what changed.
    is_exact : bool
        Whether they agree in every digit.
    """

    reproduces: bool
    details: Sequence[str]
    is_exact: bool = False

    def __bool__(self) -> bool:
        return self.reproduces

    def __repr__(self) -> str:
        verdict = "The run does not reproduce."
        if self.reproduces:
            verdict = "The run reproduces exactly." if self.is_exact else "The run reproduces."
        return as_text([Text([verdict], "verdict"), Text(self.details, "findings")])


def rerun(run: folder.Run, data: object, workers: Workers) -> Reproduction:
    try:
        saved = reopen(run)
    except AlteredRunError as error:
        return Reproduction(False, [str(error)])
    source = data
    if data is not None:
        lines = [f"Data: {data if isinstance(data, str | os.PathLike) else 'those given'}."]
    elif saved.origin and saved.origin.exists():
        source, lines = saved.origin.files(), [f"Data: the original {saved.origin.pattern}."]
    elif run.manifest.data.saved or saved.config.data.simulate:
        reason = ", since the original file is gone" if saved.origin else ""
        lines = [f"Data: the saved columns{reason}."]
    else:
        raise PmleError(
            f"{run.path}: the data were too large to save, and their files are gone. "
            "Give them with --data."
        )
    with saved.config.locating():
        again = pipeline.run(saved.config, source, workers)
    same_data = again.observations.digest == run.manifest.data.sha256
    if not same_data:
        lines.append("The data changed: the values used have another hash.")
    lines += changed_versions(run.manifest.versions, run.manifest.platform)
    found = list(differences(run.result, again.result, ""))
    return judged(same_data, found, again.result == run.result, lines)


def judged(same_data: bool, found: list[str], is_exact: bool, lines: list[str]) -> Reproduction:
    """`found` are the differences."""
    if found:
        more = f"; and {len(found) - _SHOWN} more" if len(found) > _SHOWN else ""
        lines = [*lines, f"The numbers changed: {'; '.join(found[:_SHOWN])}{more}."]
    return Reproduction(same_data and not found, lines, same_data and is_exact)


def slack_of(se: float | None) -> float:
    return _IN_ERRORS * (se or 0.0)


def differences(then: object, now: object, path: str, slack: float = _ABSOLUTE) -> Iterator[str]:
    if isinstance(then, Estimate):
        slack = slack_of(then.se)
        then = replace(then, p_value=None, ratio=None)  # they follow from the rest
    if isinstance(then, TermTest):
        slack = _IN_ERRORS
    if isinstance(then, Record) and isinstance(now, Record):
        # Only what the run holds is compared, since a later release may add fields.
        held = {name: value for name, value in then.written().items() if name not in _NOT_COMPARED}
        yield from differences(held, vars(now), path, slack)
    elif isinstance(then, Mapping) and isinstance(now, Mapping):
        for key in then:
            yield from differences(then[key], now.get(key), f"{path}.{key}".lstrip("."), slack)
    elif isinstance(then, tuple) and isinstance(now, tuple) and len(then) == len(now):
        for position, (before, after) in enumerate(zip(then, now)):
            yield from differences(before, after, f"{path}.{position}", slack)
    elif isinstance(then, float) and isinstance(now, float):
        if not math.isclose(then, now, rel_tol=_RELATIVE, abs_tol=slack):
            yield f"{path} was {then:.8g} and is {now:.8g}"
    elif then != now:
        yield f"{path} was {str(plain(then))[:40]} and is {str(plain(now))[:40]}"
