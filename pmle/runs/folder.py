"""A run folder: its files, and opening one."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pmle.errors import PmleError
from pmle.result.encoding import Json, Record, optional
from pmle.result.schema import Result
from pmle.runs.integrity import AlteredRunError, checksum

FORMAT = 1
KIND = "pmle run"
EXPERIMENT = "experiment.json"  # marks the folder of an experiment
MANIFEST = "manifest.json"
RESULT = "result.json"
CONFIG = "config.yaml"
DATA = "data.parquet"
DESIGNS = "designs.json"
COVARIANCES = "covariance.npz"  # a matrix for each group, by its number; 0 if there are no groups


@dataclass(frozen=True)
class DataFiles(Record):
    folder: str
    pattern: str


@dataclass(frozen=True)
class DataRecord(Record):
    sha256: str
    fingerprint: tuple[float, ...]
    saved: bool
    origin: DataFiles | None


@dataclass(frozen=True)
class Manifest(Record):
    """What is read back from manifest.json."""

    data: DataRecord
    versions: Mapping[str, str]
    platform: str
    files: tuple[str, ...]
    checksums: Mapping[str, str] = optional({})  # by file; the first runs have none


class Run(NamedTuple):
    path: Path
    manifest: Manifest
    result: Result

    def verify(self, name: str, content: object) -> None:
        saved = self.manifest.checksums.get(name)
        if saved and saved != checksum(content):
            raise AlteredRunError.at(self.path / name)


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


def damaged(file: Path) -> PmleError:
    return PmleError(f"{file}: it is damaged. Restore it, or fit the run's config again.")


def holds_experiment(path: Path) -> bool:
    return os.path.exists(path / EXPERIMENT)


def read_manifest(path: Path) -> Manifest:
    if holds_experiment(path):
        raise PmleError(
            f"{path}: this is an experiment, which has no single fit. Give a folder that "
            "`pmle fit --out` wrote."
        )
    manifest = read_json(path / MANIFEST)
    if manifest.get("kind") != KIND:
        raise PmleError(f"{path}: this is not a run. Give a folder that `pmle fit --out` wrote.")
    if manifest.get("format") != FORMAT:
        raise PmleError(
            f"{path}: the run has format {manifest.get('format')}, and this pmle reads "
            f"{FORMAT}. Upgrade pmle."
        )
    try:
        return Manifest.from_dict(manifest)
    except TypeError:
        raise damaged(path / MANIFEST) from None


def open_run(path: Path, verify_result: bool = True) -> Run:
    path = Path(os.path.realpath(path))
    if not os.path.exists(path) and os.path.isdir(set_aside(path)):
        path = set_aside(path)
    manifest, content = read_manifest(path), read_json(path / RESULT)
    try:
        run = Run(path, manifest, Result.from_dict(content))
    except (TypeError, RecursionError):
        raise damaged(path / RESULT) from None
    if verify_result:
        run.verify(RESULT, content)
    return run
