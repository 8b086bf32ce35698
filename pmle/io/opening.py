"""Finds the files behind a path, and opens them: plain, compressed or piped."""

import bz2
import glob
import gzip
import io
import lzma
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from pmle.errors import ConfigError, PmleError, listed, suggest

PARQUET = (".parquet", ".pq")
_STANDARD_INPUT = ("-", "/dev/stdin")
_DECOMPRESSORS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_MEASURED_BYTES = 4 << 20  # of a file as it is stored; the rest is taken to be like them


class Piped(Path):
    """A pipe can be read only once, so this holds what came through it."""

    content: bytes

    def __reduce__(self) -> tuple[object, ...]:
        return _piped, (str(self), self.content)


def _piped(name: str, content: bytes) -> Piped:
    path = Piped(name)
    path.content = content
    return path


def is_pipe(pattern: str, folder: Path) -> bool:
    return pattern in _STANDARD_INPUT or (folder / os.path.expanduser(pattern)).is_fifo()


def find_files(pattern: str, folder: Path) -> list[Path]:
    """A folder of Parquet files counts as one file."""
    path = folder / os.path.expanduser(pattern)
    if pattern in _STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            problem = "nothing is piped to standard input. Pipe a table in, or name a file."
            raise ConfigError(("data", "path"), problem)
        return [_piped("standard input", sys.stdin.buffer.read())]
    if path.is_fifo():
        return [_piped(str(path), path.read_bytes())]
    if path.is_file():
        return [path]
    if path.is_dir():
        _check_folder(path)
        return [path]
    found = sorted(glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True))
    if files := [folder / name for name in found if (folder / name).is_file()]:
        return files
    beside = sorted(file.name for file in path.parent.glob("*") if file.is_file())
    hint = suggest(path.name, beside, "files there") if beside else "Paths start at the config."
    raise ConfigError(("data", "path"), f"no file matches {path}. {hint}")


def _check_folder(path: Path) -> None:
    if (path / "_delta_log").exists():  # its files hold deleted rows too
        problem = f"{path} is a Delta table, which pmle does not read. Export it as Parquet."
        raise ConfigError(("data", "path"), problem)
    if not any(file.suffix.lower() in PARQUET for file in path.rglob("*")):
        problem = f"{path} is a folder without Parquet files. Name a file, or a glob such as *.csv."
        raise ConfigError(("data", "path"), problem)


def stored_files(path: Path) -> list[Path]:
    return sorted(filter(Path.is_file, path.rglob("*"))) if _is_folder(path) else [path]


def _is_folder(path: Path) -> bool:
    return not isinstance(path, Piped) and path.is_dir()


def is_plain(path: Path) -> bool:
    """Whether the bytes on disk are the table's own, so that it can be entered in the middle."""
    return not isinstance(path, Piped) and path.suffix.lower() not in (*_DECOMPRESSORS, ".zip")


def ending(path: Path) -> str:
    """The ending that says what kind of table it is, under any compression."""
    suffix = path.suffix.lower()
    if _is_folder(path):
        return PARQUET[0]
    if suffix == ".zip":
        with open_stored(path) as stored, zipfile.ZipFile(stored) as archive:
            return Path(_only_member(archive, path)).suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _DECOMPRESSORS else suffix


def _only_member(archive: zipfile.ZipFile, path: Path) -> str:
    # macOS adds a hidden file beside each one that it zips.
    names = [n for n in archive.namelist() if not n.endswith("/") and Path(n).name[:1] != "."]
    if len(names) != 1:
        held = listed(names) if names else "no file"
        raise PmleError(f"{path}: it holds {held}. Unpack it, and name the table in data.path.")
    return names[0]


def open_stored(path: Path) -> IO[bytes]:
    return io.BytesIO(path.content) if isinstance(path, Piped) else path.open("rb")


@contextmanager
def _unpacked(stored: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(stored) as archive:
            try:
                member = archive.open(_only_member(archive, path))
            except RuntimeError as error:  # a password, or a rare method of compression
                raise PmleError(f"{path}: {error}. Unpack it first.") from None
            with member:
                yield member
    elif suffix in _DECOMPRESSORS:
        with _DECOMPRESSORS[suffix](stored) as stream:  # type: ignore[operator]
            yield cast(IO[bytes], stream)
    else:
        yield stored


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with open_stored(path) as stored, _unpacked(stored, path) as stream:
        yield stream


@dataclass(frozen=True)
class Extent:
    size: float
    lines: float


def extent(path: Path, enough: Extent) -> Extent:
    """The bytes and lines of a text once unpacked, judged by its start. It stops at `enough`."""
    size = lines = 0
    with open_stored(path) as stored:
        total = stored.seek(0, os.SEEK_END)
        stored.seek(0)
        with _unpacked(stored, path) as stream:
            while block := stream.read(1 << 20):
                size, lines = size + len(block), lines + block.count(b"\n")
                if stored.tell() > _MEASURED_BYTES or size > enough.size or lines > enough.lines:
                    share = stored.tell() / total
                    return Extent(size / share, lines / share)
    return Extent(size, lines)
