"""A run folder: its files, and opening one."""

import json
from pathlib import Path
from typing import NamedTuple

from pmle.errors import PmleError
from pmle.result.encoding import Json
from pmle.result.schema import Result

FORMAT = 1
KIND = "pmle run"
MANIFEST, RESULT, CONFIG, DATA, DESIGNS = (
    "manifest.json",
    "result.json",
    "config.yaml",
    "data.parquet",
    "designs.json",
)


class Run(NamedTuple):
    path: Path
    manifest: Json
    result: Result


def posterior_file(result: Result, group: str) -> str:
    """Groups go by number, since their names need not be valid in a path."""
    if not result.groups:
        return "posterior.nc"
    return f"posterior-{list(result.groups).index(group)}.nc"


def read_json(path: Path) -> Json:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        problem = getattr(error, "strerror", None) or "it is damaged"
        raise PmleError(
            f"{path}: {problem}. Give a whole folder that `pmle fit --out` wrote."
        ) from None
    return content if isinstance(content, dict) else {}


def set_aside(path: Path) -> Path:
    """Where the earlier run waits during the instant in which the new one takes its place."""
    return path.with_name(f".{path.name}.previous")


def open_run(path: Path) -> Run:
    path = path.resolve()
    if not path.exists() and set_aside(path).is_dir():
        path = set_aside(path)
    manifest = read_json(path / MANIFEST)
    if manifest.get("kind") != KIND:
        raise PmleError(f"{path}: this is not a run. Give a folder that `pmle fit --out` wrote.")
    if manifest.get("format") != FORMAT:
        raise PmleError(
            f"{path}: the run has format {manifest.get('format')}, and this pmle reads "
            f"{FORMAT}. Upgrade pmle."
        )
    try:
        result = Result.from_dict(read_json(path / RESULT))
    except (TypeError, RecursionError):
        raise PmleError(
            f"{path / RESULT}: it is damaged. Restore it, or fit the run's config again."
        ) from None
    return Run(path, manifest, result)
