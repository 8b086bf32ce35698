"""Works out how a text file was saved, from its first lines."""

import codecs
import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import chardet

from pmle.config.schema import DataConfig
from pmle.errors import ConfigError, PmleError
from pmle.io import aligned
from pmle.io.cells import decimal_mark, looks_numeric
from pmle.io.header import (
    HEAD_LINES,
    Grid,
    Header,
    find_header,
    header_line,
    line_naming,
    table_start,
    usual_width,
)
from pmle.io.opening import open_bytes

_HEAD_BYTES = 1 << 20
_LEAST_LINES = 3  # of a very wide file, even if they go past the head
_LONGEST_LINE = 16 << 20
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
_DELIMITERS = ("\t", ";", "|", ",", " ")  # the ones that cells rarely contain come first
_EXCEL_DELIMITER = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)  # a first line that names it
_MARK_COLUMNS = 50  # searched for a decimal mark, which bounds the time for a very wide file


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    decimal: str | None  # the mark that the first lines show, if they show one
    is_decimal_sure: bool  # the config gives it, or it is the usual one with this delimiter
    header: Header
    cuts: aligned.Cuts  # between columns of fixed width
    block_bytes: int  # enough to hold the lines above the table, or any one line
    plain: frozenset[int]  # the columns whose first lines hold only numbers that Arrow can read


def sniff(path: Path, wanted: Sequence[str], options: DataConfig) -> Dialect:
    head, is_whole = _head(path)
    encoding, text = _decoded(head, path, options)
    lines = _first_lines(text, is_whole, wanted, options)
    delimiter: str | None = options.delimiter
    if lines and (declared := _EXCEL_DELIMITER.fullmatch(lines[0])):
        lines[0] = ""
        delimiter = delimiter or declared[1]
    delimiter = delimiter or _delimiter(lines, wanted, options)
    grid = _split(lines, delimiter)
    cuts = _fixed_widths(lines, grid, wanted, options) if delimiter == " " else ()
    if cuts:
        grid = [aligned.split(x, cuts) if aligned.keeps_to(x, cuts) else [x] for x in lines]
    header = find_header(grid, wanted, options, str(path), lines)
    rows = grid[header.skip :]
    cells = (cell for row in rows for cell in row[:_MARK_COLUMNS] if "," in cell or "." in cell)
    decimal = options.decimal or decimal_mark(cells)
    is_sure = bool(options.decimal) or (delimiter, decimal) in ((",", "."), (";", ","))
    if is_sure:
        plain = _plain_columns(rows, len(header.names), str(decimal))
    elif delimiter == ";" or decimal == ",":  # 1.234 may be a thousand and more, so it stays text
        plain = frozenset()
    else:
        plain = _plain_columns(rows, len(header.names), ".")
    block_bytes = max(2 * len(head), _HEAD_BYTES)
    return Dialect(encoding, delimiter, decimal, is_sure, header, cuts, block_bytes, plain)


def _first_lines(
    text: str, is_whole: bool, wanted: Sequence[str], options: DataConfig
) -> list[str]:
    """Whole lines, from the top of the file to well inside the table."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    start = table_start(text, wanted, options)
    lines = text.split("\n", start + HEAD_LINES)
    if not is_whole or len(lines) > start + HEAD_LINES:
        lines.pop()
    if start > HEAD_LINES // 2:  # so much text would outvote the table
        lines[:start] = ["#" if line.strip() else "" for line in lines[:start]]
    return lines


def _plain_columns(rows: Grid, width: int, mark: str) -> frozenset[int]:
    number = re.compile(rf"[-+\deE{mark}]*")
    columns = zip(*(row for row in rows if len(row) == width))
    return frozenset(i for i, cells in enumerate(columns) if all(map(number.fullmatch, cells)))


def _head(path: Path) -> tuple[bytes, bool]:
    """The first bytes, and whether they are all."""
    with open_bytes(path) as stream:
        head = stream.read(_HEAD_BYTES)
        for _ in range(_LEAST_LINES - max(head.count(b"\n"), head.count(b"\r"))):
            head += (line := stream.readline(_LONGEST_LINE))
            if len(line) == _LONGEST_LINE:
                raise PmleError(
                    f"{path}: it has a line of over {_LONGEST_LINE >> 20} MiB. Put each "
                    "observation on a line of its own, or save the table as Parquet."
                )
        return head, not stream.read(1)


def _decoded(head: bytes, path: Path, options: DataConfig) -> tuple[str, str]:
    """The encoding, by Python's own name for it, and the text."""
    encoding = options.encoding
    if encoding is None:
        text = head.removesuffix(b"\x1a")  # DOS ends a file with this
        found = chardet.detect(text, include_encodings=_ENCODINGS, max_bytes=_HEAD_BYTES)
        if (encoding := found["encoding"]) is None:
            raise PmleError(
                f"{path}: this is not a text file (it looks like {found['mime_type']}), and its "
                "ending names no other kind that pmle reads. Give it its usual ending, save it as "
                "CSV or Parquet, or, if it is text, set data.encoding."
            )
        if encoding == "ascii":  # the rest of the file may hold more than its head shows
            encoding = "utf-8"
    try:
        "".encode(encoding)  # refuses codecs that are not for text, such as hex
        return codecs.lookup(encoding).name, codecs.getincrementaldecoder(encoding)().decode(head)
    except (LookupError, UnicodeError) as error:
        raise ConfigError(("data", "encoding"), f"{error}. Name the file's encoding.") from None


def _fixed_widths(
    lines: Sequence[str], grid: Grid, wanted: Sequence[str], options: DataConfig
) -> aligned.Cuts:
    """The cuts between columns, if the header and the rows are lined up."""
    top = header_line(grid, [word for name in wanted for word in name.split()], options)
    if top is None or any("\t" in line for line in lines[top:]):
        return ()
    rows = [x for x in lines[top + 1 :] if x.strip() and x[0] != "#" and not aligned.is_rule(x)]
    cuts = aligned.find_cuts(lines[top], rows)
    widths = {len(row) for row in _split([lines[top], *rows], " ")}
    if len(widths) == 1 and widths != {len(cuts) + 1}:  # the spaces alone give a whole table
        return ()
    is_named = not wanted or line_naming([aligned.split(lines[top], cuts)], wanted) is not None
    return cuts if is_named else ()


def _split(lines: Sequence[str], delimiter: str) -> Grid:
    if delimiter == " ":
        return [[c.strip('"') for c in re.findall(r'"[^"]*"|\S+', line)] for line in lines]
    # A record with a line break in a cell stands at its last line.
    grid: list[Sequence[str]] = [[] for _ in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter)
    with suppress(csv.Error):
        for row in reader:
            grid[reader.line_num - 1] = row
    return grid


def _delimiter(lines: Sequence[str], wanted: Sequence[str], options: DataConfig) -> str:
    """The first delimiter that gives the header and the rows the same several cells."""
    is_named_alone = line_naming([[line.strip('"')] for line in lines], wanted) is not None
    for strict in (True, False):
        for delimiter in _DELIMITERS:
            grid = _split(lines, delimiter)
            width = usual_width(grid)
            named = line_naming(grid, wanted)
            if named is not None and delimiter != " " and not is_named_alone:
                width = max(width, len(grid[named]))  # most rows may leave off their last cells
            if width < 2 or (strict and wanted and named is None):
                continue
            if delimiter in ", " and _is_one_column(lines, grid, wanted, options):
                continue
            return delimiter
        if is_named_alone:
            break
    return "\t"  # one column


def _is_one_column(
    lines: Sequence[str], grid: Grid, wanted: Sequence[str], options: DataConfig
) -> bool:
    """Whether the commas or spaces lie inside numbers, as in 3,6 under a lone name."""
    filled = [(line, row) for line, row in zip(lines, grid) if line.strip()]
    split = [line for line, row in filled if len(row) > 1 and any(map(looks_numeric, row))]
    if not all(map(looks_numeric, split)):
        return False
    if line_naming([[line] for line in lines], wanted) is not None:
        return True
    if line_naming(grid, wanted) is not None:
        return False
    names = list(
        takewhile(lambda row: not any(map(looks_numeric, row)), (row for _, row in filled))
    )
    whole = any(len(row) == 1 and looks_numeric(line) for line, row in filled)
    return len(names[-1]) == 1 if names else whole or options.decimal == ","
