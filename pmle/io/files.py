"""Reads data files of every kind into tables, whole or in parts."""

import glob
import io
import os
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pmle.config.schema import DataConfig
from pmle.errors import ConfigError, PmleError, listed, suggest
from pmle.io import text
from pmle.io.dialect import Dialect, sniff
from pmle.io.header import find_header
from pmle.io.table import Table, cell_text, find_column, from_python

STREAM_ROWS = 20_000_000  # Parquet beyond this is streamed
STREAM_BYTES = 1 << 30  # and so is text beyond this
_ALL_COLUMNS_BYTES = 16 << 20  # below this, unused columns tell empty rows from missing values
_PART_BYTES = 32 << 20
_PART_ROWS = 1 << 20
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_NUMPY = (".npy", ".npz")

Part = Callable[[], Iterator[Table]]  # small enough to send to a worker, which does the reading


@dataclass(frozen=True)
class Request:
    """What a config needs from a file."""

    options: DataConfig
    wanted: tuple[str, ...]  # every column that it names
    observed: tuple[str, ...]  # empty if the file must show which column that is
    as_text: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.wanted if self.observed else None


def find_files(pattern: str, folder: Path) -> list[Path]:
    path = folder / os.path.expanduser(pattern)
    if path.is_file():
        return [path]
    found = sorted(glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True))
    if files := [folder / name for name in found if (folder / name).is_file()]:
        return files
    beside = sorted(file.name for file in path.parent.glob("*") if file.is_file())
    hint = suggest(path.name, beside, "files there") if beside else "Paths start at the config."
    raise ConfigError(("data", "path"), f"no file matches {path}. {hint}")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise PmleError(
            f"{path}: cannot be read ({str(error)[:200]}). Check that the file is whole, and "
            "that its ending says what kind it is."
        ) from None


def read_file(path: Path, request: Request) -> Table:
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix in _WORKBOOKS:
            return _read_workbook(path, request)
        if suffix in _NUMPY:
            loaded = np.load(path, allow_pickle=False)
            arrays = dict(loaded) if suffix == ".npz" else loaded
            if suffix == ".npz" and len(arrays) == 1 and not request.wanted:
                arrays = arrays.popitem()[1]
            return from_python(arrays, str(path), request.observed)
        if suffix in _PARQUET:
            file, columns = _open_parquet(path, request)
            return _numbered(file.read(columns), path, 0)
        small = path.stat().st_size < _ALL_COLUMNS_BYTES
        dialect = sniff(path, request.wanted, request.options)
        return text.read(
            path, dialect, str(path), None if small else request.columns, request.as_text
        )


def _read_workbook(path: Path, request: Request) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        # It warns of a coming change to merged cells, which are not used here.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except CalamineError as error:
        raise ValueError(error) from None
    choice, names = request.options.sheet, list(sheets)
    if choice is None:
        filled = [name for name in names if sheets[name].height] or names[:1]
        if len(filled) > 1:
            raise PmleError(f"{path}: it has the sheets {listed(filled)}. Name one in data.sheet.")
        name = filled[0]
    elif str(choice).casefold() in (by_name := {name.casefold(): name for name in names}):
        name = by_name[str(choice).casefold()]
    elif isinstance(choice, int) and 1 <= choice <= len(names):
        name = names[choice - 1]
    else:
        hint = suggest(choice, names, "sheets")
        raise ConfigError(("data", "sheet"), f"{path} has no sheet '{choice}'. {hint}")
    rows = sheets[name].to_python(skip_empty_area=False)
    source = f"{path}, sheet '{name}'"
    grid = [[cell_text(cell) for cell in row] for row in rows[:200]]
    header = find_header(grid, request.wanted, request.options, source)
    frame = pd.DataFrame(rows[header.skip :], columns=header.names, dtype=object)
    frame = frame.mask(frame == "").infer_objects()
    frame.index += header.skip + 1
    return Table(
        frame,
        source,
        decimal=request.options.decimal,
        findings=header.findings,
        has_empty_rows=True,
    )


def _open_parquet(path: Path, request: Request) -> tuple["pa.parquet.ParquetFile", list[str]]:
    from pyarrow import parquet

    file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 22)
    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    if request.columns is None:
        return file, names
    return file, [names[find_column(name, names, str(path))] for name in request.columns]


def _numbered(table: pa.Table, path: Path, rows_before: int) -> Table:
    frame = text.to_frame(table)
    frame.index += rows_before + 1
    return Table(frame, str(path))


def is_large(files: Sequence[Path]) -> bool:
    rows = size = 0
    for path in files:
        if path.suffix.lower() in _PARQUET:
            from pyarrow import parquet

            with _reading(path):
                rows += parquet.read_metadata(path).num_rows
        elif path.suffix.lower() not in (*_WORKBOOKS, *_NUMPY):
            size += path.stat().st_size * (4 if path.suffix.lower() == ".gz" else 1)
    return rows > STREAM_ROWS or size > STREAM_BYTES


def split_file(path: Path, request: Request) -> list[Part]:
    """Parts that can be read one at a time, in any order."""
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix in _PARQUET:
            meta = _open_parquet(path, request)[0].metadata
            parts: list[Part] = []
            groups: list[int] = []
            before = rows = 0
            for group in range(meta.num_row_groups):
                groups.append(group)
                rows += meta.row_group(group).num_rows
                if rows >= _PART_ROWS or group + 1 == meta.num_row_groups:
                    parts.append(partial(_parquet_part, path, request, groups, before))
                    groups, before, rows = [], before + rows, 0
            return parts
        if suffix in (*_WORKBOOKS, *_NUMPY):
            return [partial(_whole, path, request)]
        dialect = sniff(path, request.wanted, request.options)
        if "16" in dialect.encoding:
            raise PmleError(f"{path}: UTF-16 cannot be streamed. Save it as UTF-8 or Parquet.")
        if suffix == ".gz":  # it cannot be entered in the middle
            return [partial(_gzip_part, path, request, dialect)]
        return [
            partial(_text_part, path, request, dialect, offset, len(block), lines)
            for offset, lines, block in text.line_blocks(path, _PART_BYTES)
        ]


def _whole(path: Path, request: Request) -> Iterator[Table]:
    yield read_file(path, request)


def _parquet_part(path: Path, request: Request, groups: list[int], before: int) -> Iterator[Table]:
    with _reading(path):
        file, columns = _open_parquet(path, request)
        for batch in file.iter_batches(_PART_ROWS, groups, columns):
            yield _numbered(pa.Table.from_batches([batch]), path, before)
            before += len(batch)


def _text_block(path: Path, request: Request, dialect: Dialect, block: bytes, lines: int) -> Table:
    first_line = lines + 1 if lines else None
    stream = io.BytesIO(block)
    return text.read(stream, dialect, str(path), request.columns, request.as_text, first_line)


def _text_part(
    path: Path, request: Request, dialect: Dialect, offset: int, size: int, lines: int
) -> Iterator[Table]:
    with _reading(path), path.open("rb") as stream:
        stream.seek(offset)
        yield _text_block(path, request, dialect, stream.read(size), lines)


def _gzip_part(path: Path, request: Request, dialect: Dialect) -> Iterator[Table]:
    with _reading(path):
        for _, lines, block in text.line_blocks(path, _PART_BYTES):
            yield _text_block(path, request, dialect, block, lines)
