"""A run folder: opening one, and replacing one without ever leaving it half-written."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pmle.errors import PmleError, listed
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
_CLUTTER = (".DS_Store", "Thumbs.db")  # file browsers leave these behind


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


def _set_aside(path: Path) -> Path:
    """Where the earlier run waits during the instant in which the new one takes its place."""
    return path.with_name(f".{path.name}.previous")


def open_run(path: Path) -> Run:
    path = path.resolve()
    if not path.exists() and _set_aside(path).is_dir():
        path = _set_aside(path)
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


def check_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise PmleError(f"{path} is a file, and a run is a folder. Choose another name.")
    if path.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise PmleError(
            f"{path} holds the working directory. Choose a folder of its own for the run."
        )
    try:
        manifest = read_json(path / MANIFEST)
    except PmleError:
        manifest = {}
    own = {MANIFEST, *manifest.get("files", ())} if manifest.get("kind") == KIND else set()
    own |= {str(Path(name).parent) for name in own}
    found = (item for item in path.rglob("*") if item.name not in _CLUTTER)
    if foreign := list(
        islice((n for item in found if (n := item.relative_to(path).as_posix()) not in own), 3)
    ):
        raise PmleError(
            f"{path} holds files that are not part of a run ({listed(foreign)}), so it is left as "
            "it is. Choose a new or empty folder."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` once the block has filled it."""
    check_replaceable(path)
    path, scratch = path.resolve(), None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.writing-", dir=path.parent))
        draft = scratch / "run"  # unlike the scratch folder, it gets the user's usual permissions
        draft.mkdir()
        yield draft
        for file in (file for file in draft.rglob("*") if file.is_file()):
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        check_replaceable(path)
        if path.exists():
            shutil.rmtree(_set_aside(path), ignore_errors=True)
            path.rename(_set_aside(path))
        try:
            draft.rename(path)
        finally:
            if not path.exists() and _set_aside(path).exists():
                _set_aside(path).rename(path)
        shutil.rmtree(_set_aside(path), ignore_errors=True)
    except OSError as error:
        raise PmleError(
            f"{path}: cannot save the run ({error.strerror or error}). Nothing there was changed. "
            "Make room, or choose another folder."
        ) from None
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
