"""Reads delimited text, through Arrow."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from pmle.data.dialect import Dialect, open_bytes
from pmle.data.table import Table, find_column
from pmle.errors import PmleError


def read(
    stream: IO[bytes] | Path,
    dialect: Dialect,
    source: str,
    columns: Sequence[str] | None,
    as_text: Sequence[str],
    first_line: int | None = None,
) -> Table:
    """A whole file, or with `first_line` a later part of one. `columns` of None reads them all."""
    names = dialect.header.names
    skip = dialect.header.skip if first_line is None else 0
    kept = (
        range(len(names)) if columns is None else [find_column(c, names, source) for c in columns]
    )
    kept = sorted(set(kept))
    in_doubt = dialect.delimiter == ";" and dialect.decimal is None
    texts = kept if in_doubt else [find_column(name, names, source) for name in as_text]
    first = first_line or skip + 1
    try:
        if dialect.delimiter == " ":
            frame = _read_spaced(stream, dialect, skip).iloc[:, kept]
        else:
            frame = _read_delimited(stream, dialect, skip, kept, texts, source, first - skip - 1)
    except (UnicodeError, pa.ArrowInvalid, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise PmleError(
            f"{source}: cannot be read as a table ({str(error).strip()[:200]}). Check the file "
            "there, or set data.delimiter and data.encoding."
        ) from None
    frame = frame.set_axis([names[i] for i in kept], axis=1)
    frame.index = frame.index + first
    findings = dialect.header.findings if first_line is None else ()
    return Table(
        frame,
        source,
        "line",
        dialect.decimal,
        findings=findings,
        dots_may_group=in_doubt,
        has_empty_rows=len(kept) == len(names),
    )


def _read_spaced(stream: IO[bytes] | Path, dialect: Dialect, skip: int) -> pd.DataFrame:
    return pd.read_csv(
        stream,
        sep=r"\s+",
        names=range(len(dialect.header.names)),
        skiprows=skip,
        encoding=dialect.encoding,
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
    ).pipe(_without_row_names, dialect)


def _without_row_names(frame: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    if not isinstance(frame.index, pd.RangeIndex):  # pandas took surplus cells for an index
        raise pd.errors.ParserError(
            f"line {dialect.header.skip + 1} has more cells than the header"
        )
    return frame


def _read_delimited(
    stream: IO[bytes] | Path,
    dialect: Dialect,
    skip: int,
    kept: Sequence[int],
    texts: Sequence[int],
    source: str,
    lines_before: int,
) -> pd.DataFrame:
    width = len(dialect.header.names)
    uneven: list[Any] = []

    def arrow(use_threads: bool) -> pa.Table:
        def note(row: Any) -> str:
            uneven.append(row)
            return "skip" if _is_blank(row.text) else "error"

        if not isinstance(stream, Path):
            stream.seek(0)
        return arrow_csv.read_csv(
            stream,
            arrow_csv.ReadOptions(
                use_threads=use_threads,
                skip_rows=skip,
                column_names=[str(i) for i in range(width)],
                encoding=dialect.encoding.replace("utf_8", "utf8"),
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            arrow_csv.ConvertOptions(
                column_types={str(i): pa.string() for i in texts},
                null_values=[""],
                strings_can_be_null=True,
                true_values=[],
                false_values=[],
                decimal_point=dialect.decimal or ".",
                include_columns=[str(i) for i in kept],
            ),
        )

    try:
        table = arrow(use_threads=True)
    except pa.ArrowInvalid as error:
        if "Empty CSV" in str(error) or "Could not skip" in str(error):
            return pd.DataFrame(columns=list(kept))
        if not uneven:
            raise
    if uneven:  # only a single thread knows the numbers of lines
        uneven.clear()
        try:
            table = arrow(use_threads=False)
        except pa.ArrowInvalid:
            row = uneven[-1]
            raise PmleError(
                f"{source}, line {row.number + lines_before}: it has {row.actual_columns} cell(s) "
                f"where the header has {width}: '{row.text[:60]}'. Complete or remove the line, "
                "quote cells that hold the delimiter, or set data.delimiter."
            ) from None
    frame = to_frame(table)
    if uneven:
        skipped = [row.number - skip - 1 for row in uneven]
        frame.index = pd.RangeIndex(len(frame) + len(skipped)).delete(skipped)
    return frame


def _is_blank(line: str) -> bool:
    return line.startswith("#") or not line.strip(' \t,;|"\x1a')


def to_frame(table: pa.Table) -> pd.DataFrame:
    for column, name in zip(table.columns, table.column_names):
        if pa.types.is_binary(column.type):
            raise UnicodeError(f"column {name} is not all in one encoding")
    return table.to_pandas(split_blocks=True, ignore_metadata=True)


def line_blocks(path: Path, size: int) -> Iterator[tuple[int, int, bytes]]:
    """The file in whole records: (byte offset, lines before, bytes)."""
    offset = lines = 0
    with open_bytes(path) as stream:
        while block := stream.read(size) + stream.readline():
            while b'"' in block and block.count(b'"') % 2 and (more := stream.readline()):
                block += more
            yield offset, lines, block
            offset, lines = offset + len(block), lines + block.count(b"\n")
