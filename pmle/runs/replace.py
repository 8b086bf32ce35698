"""Replaces a run folder or a file without ever leaving it half-written."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from pmle.errors import PmleError, listed
from pmle.runs.folder import MANIFEST, read_manifest, set_aside

_CLUTTER = (".DS_Store", "Thumbs.db")  # file browsers leave these behind
_NAMED_FILES = 3
_UNFINISHED = ".pmle-unfinished-"  # in the name of a folder that is being written


def write_whole(file: Path, content: bytes) -> None:
    draft = file.with_name(f".{file.name}.writing")
    try:
        draft.unlink(missing_ok=True)
        _write_to_disk(draft, content)
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)


def _write_to_disk(file: Path, content: bytes) -> None:
    """A network drive may only say that it is full when it is synchronised."""
    with file.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def _saving(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PmleError(
            f"{path}: cannot save the run ({error.strerror or error}). Nothing there was changed. "
            "Put that right, or choose another folder."
        ) from None


def check_replaceable(path: Path) -> None:
    """Whether a run can be saved here, which is worth knowing before a long fit."""
    with _saving(path):
        _check_holds_only_a_run(path)
        above = next(parent for parent in path.resolve().parents if parent.exists())
        tempfile.TemporaryFile(dir=above).close()


def _check_holds_only_a_run(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise PmleError(f"{path} is a file, and a run is a folder. Choose another name.")
    if path.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise PmleError(
            f"{path} holds the working directory. Choose a folder of its own for the run."
        )
    try:
        own = {MANIFEST, *read_manifest(path).files}
    except PmleError:
        own = set()
    own |= {str(Path(name).parent) for name in own}
    found = (item for item in path.rglob("*") if item.name not in _CLUTTER)
    names = (item.relative_to(path).as_posix() for item in found)
    foreign = list(islice((name for name in names if name not in own), _NAMED_FILES))
    if foreign:
        raise PmleError(
            f"{path} holds files that are not part of a run ({listed(foreign)}), so it is left as "
            "it is. Choose a new or empty folder."
        )


def replace_run(path: Path, files: Mapping[str, bytes]) -> None:
    """Writes a draft beside `path`, in plain sight in case of a kill, and then renames it."""
    with _saving(path):
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        prefix = path.name + _UNFINISHED
        abandoned = list(path.parent.glob(f"{glob.escape(prefix)}*"))
        with tempfile.TemporaryDirectory(
            prefix=prefix, dir=path.parent, ignore_cleanup_errors=True
        ) as name:
            scratch = Path(name)
            for other in abandoned:
                with suppress(OSError):  # once moved, no save that still runs can put it in place
                    shutil.rmtree(other.rename(scratch / other.name))
            draft = scratch / "run"  # unlike the scratch folder, it gets the usual permissions
            draft.mkdir()
            for file, content in files.items():
                (draft / file).parent.mkdir(exist_ok=True)
                _write_to_disk(draft / file, content)
            _check_holds_only_a_run(path)
            _swap(draft, path)


def _swap(draft: Path, path: Path) -> None:
    if path.exists():
        shutil.rmtree(set_aside(path), ignore_errors=True)
        path.rename(set_aside(path))
    try:
        draft.rename(path)
    finally:
        if not path.exists() and set_aside(path).exists():
            set_aside(path).rename(path)
    shutil.rmtree(set_aside(path), ignore_errors=True)
