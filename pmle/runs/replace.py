"""Replaces a run folder without ever leaving it half-written."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from pmle.errors import PmleError, listed
from pmle.runs.folder import KIND, MANIFEST, read_json, set_aside

_CLUTTER = (".DS_Store", "Thumbs.db")  # file browsers leave these behind
_NAMED_FILES = 3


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
    names = (item.relative_to(path).as_posix() for item in found)
    foreign = list(islice((name for name in names if name not in own), _NAMED_FILES))
    if foreign:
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
            shutil.rmtree(set_aside(path), ignore_errors=True)
            path.rename(set_aside(path))
        try:
            draft.rename(path)
        finally:
            if not path.exists() and set_aside(path).exists():
                set_aside(path).rename(path)
        shutil.rmtree(set_aside(path), ignore_errors=True)
    except OSError as error:
        raise PmleError(
            f"{path}: cannot save the run ({error.strerror or error}). Nothing there was changed. "
            "Make room, or choose another folder."
        ) from None
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
