"""Reads data files of every kind into tables, whole or in parts."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa

from pmle.errors import PmleError
from pmle.io import formats, text, workbook
from pmle.io.dialect import Dialect, sniff
from pmle.io.opening import PARQUET, Extent, Piped, ending, extent, find_files, is_plain
from pmle.io.request import Request
from pmle.io.table import Table

__all__ = ["Part", "Request", "find_files", "is_large", "read_file", "split_file"]

STREAM_ROWS = 20_000_000  # Parquet beyond this is streamed
STREAM_TEXT = Extent(size=1 << 30, lines=50_000_000)  # and so is text beyond either, once unpacked
# In a file below both, the unused columns are read too: they tell empty rows from missing values.
_ALL_COLUMNS_BYTES = 16 << 20
_ALL_COLUMNS_WIDTH = 1000
_PART_BYTES = 32 << 20
_PART_ROWS = 1 << 20
_READERS = formats.READERS | dict.fromkeys(workbook.ENDINGS, workbook.read)
_UNSUPPORTED = {
    "R's own files": (".rds", ".rda", ".rdata", ".fst", ".qs"),
    "pickles, which can run code": (".pkl", ".pickle", ".joblib"),
    "HDF5 or NetCDF files": (".h5", ".hdf5", ".hdf", ".nc"),
    "databases": (".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb", ".dbf"),
    "ORC or Avro files": (".orc", ".avro"),
    "portable SPSS files": (".por",),
    "documents": (".pdf", ".doc", ".docx", ".odt", ".rtf", ".html", ".htm", ".xml", ".numbers"),
    "this kind of archive": (".tar", ".tgz", ".7z", ".rar", ".zst", ".lz4"),
}
_DAMAGE = (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Part = Callable[[], Iterator[Table]]  # small enough to send to a worker, which does the reading


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, pa.ArrowException) as error:
        raise PmleError(
            f"{path}: cannot be read ({str(error)[:200]}). Check that the file is whole, and "
            "that its ending says what kind it is."
        ) from None


def _kind(path: Path) -> str:
    """The file's ending, if it is one that can be read."""
    suffix = ending(path)
    for name, endings in _UNSUPPORTED.items():
        if suffix in endings:
            raise PmleError(
                f"{path}: pmle does not read {name} ({suffix}). Save the table as CSV or Parquet, "
                "or load it in Python and pass it as data=."
            )
    return suffix


def read_file(path: Path, request: Request) -> Table:
    with _reading(path):
        if reader := _READERS.get(_kind(path)):
            return reader(path, request)
        dialect = sniff(path, request.named, request.options)
        size = extent(path, Extent(_ALL_COLUMNS_BYTES, _ALL_COLUMNS_BYTES)).size
        small = size < _ALL_COLUMNS_BYTES and len(dialect.header.names) < _ALL_COLUMNS_WIDTH
        return text.read(
            path, dialect, str(path), None if small else request.columns, request.as_text
        )


def is_large(files: Sequence[Path]) -> bool:
    rows = size = lines = 0.0
    for path in files:
        if isinstance(path, Piped):  # it is in memory already
            continue
        with _reading(path):
            if (kind := _kind(path)) in PARQUET:
                rows += formats.parquet_rows(path)
            elif kind not in _READERS:
                found = extent(path, STREAM_TEXT)
                size, lines = size + found.size, lines + found.lines
        if rows > STREAM_ROWS or size > STREAM_TEXT.size or lines > STREAM_TEXT.lines:
            return True
    return False


def split_file(path: Path, request: Request) -> list[Part]:
    """Parts that can be read one at a time, in any order."""
    with _reading(path):
        return [partial(_guarded, path, part) for part in _parts(path, request)]


def _guarded(path: Path, part: Part) -> Iterator[Table]:
    with _reading(path):
        yield from part()


def _parts(path: Path, request: Request) -> list[Part]:
    kind = _kind(path)
    if kind in PARQUET:
        return formats.parquet_parts(path, request, _PART_ROWS)
    if kind in _READERS:
        return [partial(_whole, path, request)]
    dialect = sniff(path, request.named, request.options)
    if dialect.encoding.startswith(("utf-16", "utf-32")):
        name = dialect.encoding[:6].upper()
        raise PmleError(f"{path}: {name} cannot be streamed. Save it as UTF-8 or Parquet.")
    if not is_plain(path):
        return [partial(_blocks_in_turn, path, request, dialect)]
    return [
        partial(_text_part, path, request, dialect, offset, len(block), lines)
        for offset, lines, block in text.line_blocks(path, _PART_BYTES)
    ]


def _whole(path: Path, request: Request) -> Iterator[Table]:
    yield read_file(path, request)


def _text_block(path: Path, request: Request, dialect: Dialect, block: bytes, lines: int) -> Table:
    first_line = lines + 1 if lines else None
    stream = io.BytesIO(block)
    return text.read(stream, dialect, str(path), request.columns, request.as_text, first_line)


def _text_part(
    path: Path, request: Request, dialect: Dialect, offset: int, size: int, lines: int
) -> Iterator[Table]:
    with path.open("rb") as stream:
        stream.seek(offset)
        yield _text_block(path, request, dialect, stream.read(size), lines)


def _blocks_in_turn(path: Path, request: Request, dialect: Dialect) -> Iterator[Table]:
    for _, lines, block in text.line_blocks(path, _PART_BYTES):
        yield _text_block(path, request, dialect, block, lines)
