"""Repeats a saved run, and says whether it reproduces."""

import math
import platform
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pmle.errors import PmleError
from pmle.fitting import pipeline
from pmle.parallel.workers import Workers
from pmle.result.encoding import Record, plain
from pmle.result.schema import Estimate, TermTest
from pmle.runs import folder
from pmle.runs.integrity import AlteredRunError
from pmle.runs.reopen import reopen
from pmle.runs.save import versions

_DIFFERS = "The run does not reproduce."
_SHOWN = 6  # differences
_RELATIVE = 1e-6
_ABSOLUTE = 1e-9
_IN_ERRORS = 1e-3  # standard errors by which an estimate or its limits may move
# These say how the answer was reached or worded, and differ harmlessly between machines.
# The classes follow from the estimates.
_NOT_COMPARED = ("evidence", "findings", "model", "reason", "cause", "sentences", "classes")


def rerun(run: folder.Run, data: str | None, workers: Workers) -> tuple[bool, list[str]]:
    """Whether it reproduces, and that in words followed by the details."""
    try:
        saved = reopen(run)
    except AlteredRunError as error:
        return False, [_DIFFERS, str(error)]
    source: Any = data
    if data is not None:
        lines = [f"Data: {data}."]
    elif saved.origin and saved.origin.exists():
        source, lines = saved.origin.files(), [f"Data: the original {saved.origin.pattern}."]
    elif run.manifest.data.saved or saved.config.data.simulate:
        lines = [
            "Data: the saved columns"
            + (", since the original file is gone." if saved.origin else ".")
        ]
    else:
        raise PmleError(
            f"{run.path}: the data were too large to save, and their files are gone. "
            "Give them with --data."
        )
    with saved.config.locating():
        again = pipeline.run(saved.config, source, workers)
    same_data = again.observations.digest == run.manifest.data.sha256
    lines += [] if same_data else ["The data changed: the values used have another hash."]
    then = {**run.manifest.versions, "the platform": run.manifest.platform}
    now = versions() | {"the platform": platform.platform()}
    if changed := [
        f"{name} {then.get(name)} is now {now[name]}" for name in now if then.get(name) != now[name]
    ]:
        lines.append(f"The versions changed: {'; '.join(changed)}.")
    differences = list(_differences(run.result, again.result, ""))
    if differences:
        hidden = len(differences) - _SHOWN
        more = f"; and {hidden} more" if hidden > 0 else ""
        lines.append(f"The numbers changed: {'; '.join(differences[:_SHOWN])}{more}.")
    reproduces = same_data and not differences
    exact = " exactly" if again.result == run.result else ""
    return reproduces, [
        f"The run reproduces{exact}." if reproduces else _DIFFERS,
        *lines,
    ]


def _differences(then: object, now: object, path: str, slack: float = _ABSOLUTE) -> Iterator[str]:
    if isinstance(then, Estimate):
        slack = _IN_ERRORS * (then.se or 0.0)
        then = replace(then, p_value=None, ratio=None)  # they follow from the rest
    if isinstance(then, TermTest):
        slack = _IN_ERRORS
    if isinstance(then, Record) and isinstance(now, Record):
        # Only what the run holds is compared, since a later release may add fields.
        held = {name: value for name, value in then.written().items() if name not in _NOT_COMPARED}
        yield from _differences(held, vars(now), path, slack)
    elif isinstance(then, Mapping) and isinstance(now, Mapping):
        for key in then:
            yield from _differences(then[key], now.get(key), f"{path}.{key}".lstrip("."), slack)
    elif isinstance(then, tuple) and isinstance(now, tuple) and len(then) == len(now):
        for position, (before, after) in enumerate(zip(then, now)):
            yield from _differences(before, after, f"{path}.{position}", slack)
    elif isinstance(then, float) and isinstance(now, float):
        if not math.isclose(then, now, rel_tol=_RELATIVE, abs_tol=slack):
            yield f"{path} was {then:.8g} and is {now:.8g}"
    elif then != now:
        yield f"{path} was {str(plain(then))[:40]} and is {str(plain(now))[:40]}"
