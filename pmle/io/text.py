"""Reads delimited text, through Arrow."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from pmle.errors import Finding, PmleError
from pmle.io import aligned, strays, totals
from pmle.io.dialect import Dialect
from pmle.io.opening import is_plain, open_bytes
from pmle.io.table import TEXT, Table, find_column

Stream = io.BytesIO | Path
_END_BYTES = 1 << 16  # at each end of a file, in which to look for the label of a total
_LONGEST_CELL = 1000  # lines; with more, its quotation mark is a stray


class _ShortLines(Exception):
    """Some line has fewer cells than the header."""


def _opened(stream: Stream) -> AbstractContextManager[IO[bytes]]:
    return open_bytes(stream) if isinstance(stream, Path) else io.BytesIO(stream.getvalue())


def read(
    stream: Stream,
    dialect: Dialect,
    source: str,
    columns: Sequence[str] | None,
    as_text: Sequence[str],
    first_line: int | None = None,
) -> Table:
    """A whole file, or with `first_line` a later part of one. `columns` of None reads them all."""
    names = dialect.header.names
    skip = dialect.header.skip if first_line is None else 0
    kept = sorted(
        {find_column(name, names, source) for name in columns} if columns else range(len(names))
    )
    texts = [find_column(name, names, source) for name in as_text]
    texts += [i for i in kept if i not in dialect.plain]
    first = first_line or skip + 1
    try:
        if dialect.delimiter == " ":
            frame, is_aligned = _read_spaced(stream, dialect, skip)
            kept = list(range(len(names)))
        else:
            frame = _read_delimited(stream, dialect, skip, kept, texts, source, first - skip - 1)
    except _ShortLines:
        padded, note = _padded(stream, dialect, skip, source, first)
        table = read(padded, replace(dialect, encoding="utf-8"), source, None, as_text, first_line)
        return replace(table, findings=(*table.findings, note))
    except (UnicodeError, pa.ArrowInvalid, pd.errors.ParserError) as error:
        raise PmleError(
            f"{source}: cannot be read as a table ({str(error).strip()[:200]}). Check the file "
            "there, or set data.delimiter and data.encoding."
        ) from None
    if len(kept) < len(names) and _may_hide_a_fault(stream, dialect, skip, len(frame)):
        return read(stream, dialect, source, None, as_text, first_line)
    frame = frame.set_axis([names[i] for i in kept], axis=1)
    frame.index = frame.index + first
    table = Table(
        frame,
        source,
        "line",
        findings=dialect.header.findings if first_line is None else (),
        dots_may_group=dialect.delimiter == ";" or dialect.decimal == ",",
        delimiter=dialect.delimiter,
        usual_mark=dialect.decimal if dialect.is_decimal_sure else None,
        has_empty_rows=len(kept) == len(names),
    )
    if kept[0] == 0:
        table = strays.without_comments(table)
    if dialect.delimiter == " " and not is_aligned:
        strays.refuse_short_lines(table)
    strays.refuse_swallowed_rows(table, dialect.delimiter, len(names))
    return table


def _may_hide_a_fault(stream: Stream, dialect: Dialect, skip: int, rows: int) -> bool:
    """Whether the columns that were not read could show a stray quote, a comment or a total."""
    lines, quoted, commented, head, tail = 0, False, False, b"", b""
    with _opened(stream) as file:
        for _ in range(skip):
            file.readline()
        while block := file.read(1 << 22):
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            quoted |= b'"' in block
            commented |= b"#" in block and b"\n#" in (tail or b"\n")[-1:] + block
            head = head or block[:_END_BYTES]
            tail = (tail + block[-_END_BYTES:])[-_END_BYTES:]
    # Without its zero bytes, the Latin text of UTF-16 reads as Latin-1.
    encoding = "latin-1" if dialect.encoding.startswith("utf-16") else dialect.encoding
    ends = (head + b"\n" + tail).replace(b"\0", b"").decode(encoding, "ignore")
    words = {cell for cell in re.split(r"[\n,;|\t]", ends) if not cell.lstrip("-")[:1].isdigit()}
    lines += not tail.endswith(b"\n")
    return (quoted and lines > rows) or commented or any(map(totals.may_mark_total, words))


def _padded(
    stream: Stream, dialect: Dialect, skip: int, source: str, first: int
) -> tuple[io.BytesIO, Finding]:
    """The text in UTF-8, with the empty cells that were left off the ends of its lines."""
    with _opened(stream) as file:
        lines = io.TextIOWrapper(file, dialect.encoding).readlines()
    width, short, start = len(dialect.header.names), [], skip
    # The comments are left as they are, and a quotation mark in one must not open a cell.
    records = csv.reader(
        ("" if _is_blank(line.rstrip("\n")) else line for line in lines[skip:]),
        delimiter=dialect.delimiter,
    )
    try:
        for record in records:
            end = skip + records.line_num - 1
            if 0 < len(record) < width:
                short.append(start - skip + first)
                is_cut_off = len(short) == 1 and not lines[end].endswith("\n")
                is_open = end > start
                if is_cut_off or is_open:
                    cause = "a quotation mark is open" if is_open else "the file may be cut off"
                    raise PmleError(
                        f"{source}, line {short[-1]}: it has {len(record)} cell(s) where the "
                        f"header has {width}, so {cause}. Complete or remove the line."
                    )
                padding = dialect.delimiter * (width - len(record))
                lines[end] = lines[end].rstrip("\n") + padding + "\n"
            start = end + 1
    except csv.Error as error:
        raise PmleError(f"{source}, line {start - skip + first}: {error}. Correct it.") from None
    if not short:
        raise PmleError(f"{source}: some line has too few cells. Check its quotation marks.")
    message = (
        f"{len(short):,} line(s) have fewer cells than the header, first line {short[0]}. Their "
        "last cells were taken as empty. If other cells are the missing ones, complete the lines."
    )
    return io.BytesIO("".join(lines).encode()), Finding("short_lines", message)


def _read_spaced(stream: Stream, dialect: Dialect, skip: int) -> tuple[pd.DataFrame, bool]:
    """The cells, and whether they were found by their places in the line."""
    with _opened(stream) as file:
        lines = io.TextIOWrapper(file, dialect.encoding).read().split("\n")
    body = [
        "" if n < skip or line.startswith("# ") or aligned.is_rule(line) else line
        for n, line in enumerate(lines)
    ]
    if dialect.cuts and all(aligned.keeps_to(line, dialect.cuts) for line in body):
        rows = [aligned.split(line, dialect.cuts) for line in body[skip:]]
        return pd.DataFrame(rows, columns=range(len(dialect.cuts) + 1), dtype=TEXT), True
    frame = pd.read_csv(
        io.StringIO("\n".join(body)),
        sep=r"\s+",
        names=range(len(dialect.header.names)),
        skiprows=skip,
        dtype=TEXT,
        na_filter=False,
        skip_blank_lines=False,
    )
    if not isinstance(frame.index, pd.RangeIndex):  # pandas took surplus cells for an index
        raise pd.errors.ParserError(f"line {skip + 1} has more cells than the header")
    return frame, False


def _read_delimited(
    stream: Stream,
    dialect: Dialect,
    skip: int,
    kept: Sequence[int],
    texts: Sequence[int],
    source: str,
    lines_before: int,
) -> pd.DataFrame:
    width = len(dialect.header.names)
    uneven: list[arrow_csv.InvalidRow] = []
    content = _for_arrow(stream)
    # Left to guess, Arrow would take 0x10 for 16, and respell a time.
    types = {str(i): pa.float64() for i in kept} | {str(i): pa.string() for i in texts}

    def arrow(use_threads: bool) -> pa.Table:
        try:
            return typed(use_threads)
        except pa.ArrowInvalid as error:
            if "conversion error to double" not in str(error):
                raise
        types.update(dict.fromkeys(types, pa.string()))
        uneven.clear()
        return typed(use_threads)

    def typed(use_threads: bool) -> pa.Table:
        def note(row: arrow_csv.InvalidRow) -> str:
            uneven.append(row)
            return "skip" if _is_blank(row.text) else "error"

        return arrow_csv.read_csv(
            pa.input_stream(content, compression=None),
            arrow_csv.ReadOptions(
                use_threads=use_threads,
                block_size=dialect.block_bytes,
                skip_rows=skip,
                column_names=[str(i) for i in range(width)],
                encoding="utf8" if dialect.encoding.startswith("utf-8") else dialect.encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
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
            if row.actual_columns < width and not _is_blank(row.text):
                raise _ShortLines from None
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


def _for_arrow(stream: Stream) -> Path | pa.Buffer:
    if isinstance(stream, Path) and is_plain(stream):
        return stream
    with _opened(stream) as file:
        return pa.py_buffer(file.read())


def _is_blank(line: str) -> bool:
    return line.startswith("#") or not line.strip(' \t,;|"\x1a')


def to_frame(table: pa.Table) -> pd.DataFrame:
    for column, name in zip(table.columns, table.column_names):
        if pa.types.is_binary(column.type):
            raise UnicodeError(f"column {name} is not all in one encoding")
    dtypes = dict.fromkeys((pa.string(), pa.large_string(), pa.string_view()), TEXT)
    if any(column.null_count and pa.types.is_integer(column.type) for column in table.columns):
        dtypes |= {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # floats would round
    return table.to_pandas(split_blocks=True, ignore_metadata=True, types_mapper=dtypes.get)


def line_blocks(path: Path, size: int) -> Iterator[tuple[int, int, bytes]]:
    """The file in whole records: (byte offset, lines before, bytes)."""
    offset = lines = 0
    with open_bytes(path) as stream:
        while block := stream.read(size) + stream.readline():
            is_open, rest = block.count(b'"') % 2, [block]
            for _ in range(_LONGEST_CELL):
                if not (is_open and (more := stream.readline())):
                    break
                rest.append(more)
                is_open = (is_open + more.count(b'"')) % 2
            block = b"".join(rest)
            yield offset, lines, block
            offset, lines = offset + len(block), lines + block.count(b"\n")
