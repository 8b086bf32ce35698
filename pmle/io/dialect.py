"""Works out how a text file was saved, from its first lines."""

import codecs
import csv
import gzip
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import IO

import charset_normalizer

from pmle.config.schema import DataConfig
from pmle.errors import ConfigError, PmleError
from pmle.io.cells import decimal_mark, looks_numeric
from pmle.io.header import Grid, Header, find_header, line_naming, usual_width

_HEAD_BYTES = 1 << 20
_HEAD_LINES = 200
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
_DELIMITERS = ("\t", ";", "|", ",", " ")  # the ones that cells rarely contain come first


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    decimal: str | None  # the mark that the first lines show, if they show one
    is_decimal_sure: bool  # enough so to read the other mark as grouping thousands
    header: Header


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def sniff(path: Path, wanted: Sequence[str], options: DataConfig) -> Dialect:
    with open_bytes(path) as stream:
        head = stream.read(_HEAD_BYTES)
    encoding = options.encoding or _encoding(head, path)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head)
    except (LookupError, UnicodeError, TypeError) as error:
        raise ConfigError(("data", "encoding"), f"{error}. Name the file's encoding.") from None
    lines = re.split(r"\r\n|\n|\r", text.removeprefix("\ufeff"), maxsplit=_HEAD_LINES)
    lines = lines[:-1] if len(lines) > _HEAD_LINES or len(head) == _HEAD_BYTES else lines
    declared = re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE) if lines else None
    if declared:
        lines[0] = ""
    delimiter = (
        options.delimiter or (declared and declared[1]) or _delimiter(lines, wanted, options)
    )
    grid = _split(lines, delimiter)
    header = find_header(grid, wanted, options, str(path), row_names=delimiter in " \t")
    cells = (cell for row in grid[header.skip :] for cell in row[:50] if "," in cell or "." in cell)
    decimal = options.decimal or decimal_mark(cells)
    is_sure = bool(options.decimal) or (delimiter, decimal) in ((",", "."), (";", ","))
    return Dialect(encoding, delimiter, decimal, is_sure, header)


def _encoding(head: bytes, path: Path) -> str:
    if len(head) == _HEAD_BYTES:  # end on a whole character
        head = head[: max(head.rfind(b"\n"), 0) + 2 & ~1]
    match = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise PmleError(f"{path}: this is not text in a usual encoding. Give it in data.encoding.")
    return match.encoding


def _split(lines: Sequence[str], delimiter: str) -> Grid:
    if delimiter == " ":
        return [[c.strip('"') for c in re.findall(r'"[^"]*"|\S+', line)] for line in lines]
    # A record with a line break in a cell stands at its last line.
    grid: list[Sequence[str]] = [[] for _ in lines]
    reader = csv.reader((f"{line[:100_000]}\n" for line in lines), delimiter=delimiter)
    with suppress(csv.Error):
        for row in reader:
            grid[reader.line_num - 1] = row
    return grid


def _delimiter(lines: Sequence[str], wanted: Sequence[str], options: DataConfig) -> str:
    """The first delimiter that gives the header and the rows the same several cells."""
    for strict in (True, False):
        for delimiter in _DELIMITERS:
            grid = _split(lines, delimiter)
            width = usual_width(grid)
            named = line_naming(grid, wanted)
            if width < 2 or (strict and wanted and named is None):
                continue
            if delimiter in ", " and _is_one_column(lines, grid, wanted, options):
                continue
            return delimiter
        if line_naming([[line.strip('"')] for line in lines], wanted) is not None:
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
