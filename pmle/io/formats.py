"""Reads the files whose columns come with names and types."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from pmle.errors import PmleError
from pmle.io.opening import PARQUET, ending, is_plain, open_bytes
from pmle.io.request import Request
from pmle.io.table import Table, find_column, folded, from_python
from pmle.io.text import to_frame
from pmle.result.encoding import plain
from pmle.result.schema import Reading

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset, Fragment
    from pyarrow.parquet import ParquetFile

_READINGS = b"pmle.readings"  # a key of a Parquet file's metadata
_READSTAT = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def _source(path: Path) -> Path | io.BytesIO:
    """These formats are read out of order, which a compressed file does not allow."""
    if is_plain(path):
        return path
    with open_bytes(path) as stream:
        return io.BytesIO(stream.read())


def _columns(schema: pa.Schema, path: Path, request: Request) -> list[str]:
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    if request.columns is None:
        return names
    return [names[find_column(name, names, str(path))] for name in request.columns]


def _numbered(table: pa.Table, path: Path, request: Request, rows_before: int = 0) -> Table:
    frame = to_frame(table)
    frame.index += rows_before + 1
    return _without_nested(Table(frame, str(path), readings=_readings(table.schema)), request)


def _readings(schema: pa.Schema) -> dict[str, Reading]:
    try:
        saved = json.loads((schema.metadata or {}).get(_READINGS, b"{}"))
        return {name: Reading.from_dict(reading) for name, reading in saved.items()}
    except (TypeError, AttributeError) as error:
        raise ValueError(error) from None


def to_parquet(frame: pd.DataFrame, readings: Mapping[str, Reading]) -> bytes:
    """The numbers alone would not say that they were percentages, money or dates."""
    from pyarrow import parquet

    table, written = pa.Table.from_pandas(frame), io.BytesIO()
    metadata = table.schema.metadata | {_READINGS: json.dumps(plain(dict(readings)))}
    parquet.write_table(table.replace_schema_metadata(metadata), written)
    return written.getvalue()


def _without_nested(table: Table, request: Request) -> Table:
    """Leaves out the columns of lists or records, and refuses them if they are asked for."""
    wanted = {folded(name) for name in request.wanted}
    nested = []
    for name, column in table.frame.items():
        if column.dtype != object or not pd.api.types.infer_dtype(column).startswith("mixed"):
            continue
        is_nested = column.map(pd.api.types.is_list_like).to_numpy(bool)
        if is_nested.any():
            nested.append(name)
            if folded(name) in wanted or len(nested) == table.frame.shape[1]:
                problem = "it holds a list or a record, not one value. Flatten the column first."
                raise table.fault(int(np.argmax(is_nested)), str(name), problem)
    return table.with_frame(table.frame.drop(columns=nested)) if nested else table


def _parquet_file(path: Path) -> "ParquetFile":
    from pyarrow import parquet

    return parquet.ParquetFile(_source(path), pre_buffer=False, buffer_size=1 << 22)


def _parquet_folder(path: Path) -> "Dataset":
    from pyarrow import dataset

    return dataset.dataset(path, format="parquet", partitioning="hive")


def _read_parquet(path: Path, request: Request) -> Table:
    if path.is_dir():
        folder = _parquet_folder(path)
        return _numbered(folder.to_table(_columns(folder.schema, path, request)), path, request)
    file = _parquet_file(path)
    return _numbered(file.read(_columns(file.schema_arrow, path, request)), path, request)


def parquet_rows(path: Path) -> int:
    if path.is_dir():
        return _parquet_folder(path).count_rows()
    return _parquet_file(path).metadata.num_rows


def parquet_parts(path: Path, request: Request, size: int) -> list[Callable[[], Iterator[Table]]]:
    """A part for each file of a folder, or for about `size` rows of one file."""
    parts: list[Callable[[], Iterator[Table]]] = []
    before = rows = 0
    if path.is_dir():
        folder = _parquet_folder(path)
        for file in folder.get_fragments():
            if rows := file.count_rows():
                parts.append(
                    partial(_folder_part, path, request, file, folder.schema, before, size)
                )
                before += rows
        return parts
    meta = _parquet_file(path).metadata
    groups: list[int] = []
    for group in range(meta.num_row_groups):
        groups.append(group)
        rows += meta.row_group(group).num_rows
        if rows >= size or group + 1 == meta.num_row_groups:
            parts.append(partial(_file_part, path, request, groups, before, size))
            groups, before, rows = [], before + rows, 0
    return parts


def _file_part(
    path: Path, request: Request, groups: list[int], before: int, size: int
) -> Iterator[Table]:
    file = _parquet_file(path)
    for batch in file.iter_batches(size, groups, _columns(file.schema_arrow, path, request)):
        yield _numbered(pa.Table.from_batches([batch]), path, request, before)
        before += len(batch)


def _folder_part(
    path: Path, request: Request, file: "Fragment", schema: pa.Schema, before: int, size: int
) -> Iterator[Table]:
    columns = _columns(schema, path, request)
    for batch in file.to_batches(schema, columns, batch_size=size, batch_readahead=1):
        yield _numbered(pa.Table.from_batches([batch]), path, request, before)
        before += len(batch)


def _read_feather(path: Path, request: Request) -> Table:
    from pyarrow import feather

    table = feather.read_table(_source(path))
    return _numbered(table.select(_columns(table.schema, path, request)), path, request)


def _read_numpy(path: Path, request: Request) -> Table:
    arrays = np.load(_source(path), allow_pickle=False)
    if not isinstance(arrays, np.ndarray):
        arrays = dict(arrays)
        if len(arrays) == 1 and not request.wanted:
            arrays = arrays.popitem()[1]
    return from_python(arrays, str(path), request.observed)


def _read_json(path: Path, request: Request) -> Table:
    with open_bytes(path) as stream:
        return _without_nested(from_python(json.load(stream), str(path), request.observed), request)


def _read_json_lines(path: Path, request: Request) -> Table:
    records = []
    with open_bytes(path) as stream:
        for number, line in enumerate(stream, 1):
            try:
                if line.strip():
                    records.append(json.loads(line))
            except json.JSONDecodeError as error:
                problem = f"it is not JSON ({error.msg}). Write one whole record on each line."
                raise PmleError(f"{path}, line {number}: {problem}") from None
    if not records:
        raise PmleError(f"{path}: there is no data in it. Give a file with rows of values.")
    return _without_nested(from_python(records, str(path), request.observed), request)


def _read_statistical(path: Path, request: Request) -> Table:
    """Stata, SPSS and SAS. A covariate or group whose codes all have labels is a factor."""
    import pyreadstat

    reader = getattr(pyreadstat, _READSTAT[ending(path)])
    try:
        frame, meta = reader(
            _source(path), encoding=request.options.encoding, dates_as_pandas_datetime=True
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    factors = set(map(folded, request.wanted)) - set(map(folded, request.as_numbers))
    for name, labels in meta.variable_value_labels.items():
        codes = sorted(frame[name].dropna().unique())
        names = [labels.get(code) for code in codes]
        if folded(name) in factors and all(names) and len(set(names)) == len(names):
            frame[name] = pd.Categorical(frame[name].map(labels), names)
    return from_python(frame, str(path), request.observed)


READERS: dict[str, Callable[[Path, Request], Table]] = {
    **dict.fromkeys(PARQUET, _read_parquet),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), _read_feather),
    **dict.fromkeys((".npy", ".npz"), _read_numpy),
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
    **dict.fromkeys(_READSTAT, _read_statistical),
    ".json": _read_json,
}
