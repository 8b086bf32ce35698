"""Repeats a saved run, and says whether it reproduces."""

import math
import platform
from collections.abc import Iterator
from typing import Any

from pmle.errors import PmleError
from pmle.fitting import pipeline
from pmle.parallel.workers import Workers
from pmle.runs import folder
from pmle.runs.reopen import reopen
from pmle.runs.save import versions

_RELATIVE = 1e-6
_IN_ERRORS = 1e-3
# These say how the answer was reached or worded, and differ harmlessly between machines.
_NOT_COMPARED = ("evidence", "findings", "model", "reason", "sentences")


def rerun(run: folder.Run, data: str | None, workers: Workers) -> tuple[bool, list[str]]:
    """Whether it reproduces, and that in words followed by the details."""
    saved = reopen(run)
    source: Any = data
    if data is not None:
        lines = [f"Data: {data}."]
    elif saved.origin and saved.origin.exists():
        source, lines = saved.origin.files(), [f"Data: the original {saved.origin.pattern}."]
    elif run.manifest["data"]["saved"] or saved.config.data.simulate:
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
    same_data = again.observations.digest == run.manifest["data"]["sha256"]
    lines += [] if same_data else ["The data changed: the values used have another hash."]
    then = run.manifest["versions"] | {"the platform": run.manifest["platform"]}
    now = versions() | {"the platform": platform.platform()}
    if changed := [
        f"{name} {then.get(name)} is now {now[name]}" for name in now if then.get(name) != now[name]
    ]:
        lines.append(f"The versions changed: {'; '.join(changed)}.")
    differences = list(_differences(run.result, again.result, ""))
    if differences:
        more = f"; and {len(differences) - 6} more" if len(differences) > 6 else ""
        lines.append(f"The numbers changed: {'; '.join(differences[:6])}{more}.")
    reproduces = same_data and not differences
    exact = " exactly" if again.result == run.result else ""
    return reproduces, [
        f"The run reproduces{exact}." if reproduces else "The run does not reproduce.",
        *lines,
    ]


def _differences(then: Any, now: Any, path: str, slack: float = 1e-9) -> Iterator[str]:
    if isinstance(then, dict) and isinstance(now, dict):
        if "estimate" in then:
            slack = _IN_ERRORS * (then["se"] or 0.0)
        for key in (
            key for key in then if key not in _NOT_COMPARED
        ):  # a later release may add keys
            yield from _differences(then[key], now.get(key), f"{path}.{key}".lstrip("."), slack)
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for position, pair in enumerate(zip(then, now)):
            yield from _differences(pair[0], pair[1], f"{path}.{position}", slack)
    elif isinstance(then, float) and isinstance(now, float):
        if not math.isclose(then, now, rel_tol=_RELATIVE, abs_tol=slack):
            yield f"{path} was {then:.8g} and is {now:.8g}"
    elif then != now:
        yield f"{path} was {str(then)[:40]} and is {str(now)[:40]}"
