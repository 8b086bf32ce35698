"""Finds where the table starts in the first lines of a file or sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pmle.config.schema import DataConfig
from pmle.errors import Finding, PmleError
from pmle.io.cells import looks_numeric
from pmle.io.table import MISSING, folded

Grid = Sequence[Sequence[str]]
HEAD_LINES = 200  # from the start of the table, which decide how it is read
_SPOILT = re.compile(r"^\W*(\d|inf(inity)?$)|^#|\s[-+]?[\d.,]+$", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    names: list[str]
    skip: int  # the lines before the first row of data
    findings: tuple[Finding, ...]


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_value(cell: str) -> bool:
    """A number, or an attempt at one such as <0.1, which must not pass for a column's name."""
    spelt = folded(cell)
    return looks_numeric(cell) or spelt in MISSING or bool(re.fullmatch(r"[\W\d]*\d[\W\d]*", spelt))


def _names(row: Sequence[str]) -> list[str]:
    """NumPy writes a header as a comment."""
    return [" ".join(cell.removeprefix("# ").replace("\ufeff", "").split()) for cell in row]


def line_naming(grid: Grid, wanted: Sequence[str]) -> int | None:
    """The first line that holds every wanted name."""
    names = {folded(name) for name in wanted}
    lines = [
        i for i, row in enumerate(grid) if names and names <= {folded(name) for name in _names(row)}
    ]
    # A title may repeat a column's name, so prefer the fullest such line.
    return max(lines, key=lambda i: _filled(grid[i])) if lines else None


def table_start(text: str, wanted: Sequence[str], options: DataConfig) -> int:
    """About the line where the table starts, counted from 0, before its delimiter is known."""
    if options.header:
        return options.header - 1
    # A title can mention a name too, so first look for the names as whole cells.
    for edge in (r"[,;|\t]", r"[,;|\s]") if wanted else ():
        words = (r"\s+".join(map(re.escape, name.split())) for name in wanted)
        cells = [re.compile(rf'(?im)(?:^|{edge})[ "#]{{0,9}}{w}[ "]*(?:{edge}|$)') for w in words]
        if not all(cell.search(text) for cell in cells):
            continue
        for number, line in enumerate(text.split("\n")):
            if all(cell.search(line) for cell in cells):
                return number
    value = re.search(r'(?m)^(?!#)(?:.*[,;|\t])? *"?[-+]?[.,]?\d[-+.,\deE "]*(?:[,;|\t]|$)', text)
    return max(text.count("\n", 0, value.start()) - 2, 0) if value else 0


def header_line(grid: Grid, wanted: Sequence[str], options: DataConfig) -> int | None:
    if options.header is not None:
        return options.header - 1 if 0 < options.header <= len(grid) else None
    named = None if options.columns else line_naming(grid, wanted)
    return _guess(grid)[0] if named is None and any(map(_filled, grid)) else named


def usual_width(grid: Grid) -> int:
    """How many cells a row of data has."""
    rows = [row for row in grid if _filled(row) and not row[0].startswith("#")]
    with_values = [row for row in rows if any(map(_is_value, row))] or rows
    widths = Counter(len(row) for row in with_values)
    return max(widths, key=lambda width: (widths[width], width)) if widths else 1


def _guess(grid: Grid) -> tuple[int | None, int]:
    """The header's line, if any, and the first line of data."""
    fullest = max(map(_filled, grid))
    full = [i for i, row in enumerate(grid) if 2 * _filled(row) > fullest]
    valued = [i for i in full if any(map(_is_value, grid[i]))]
    if not valued:
        return full[0], full[0] + 1
    # Sparse rows of values can come before the first full one.
    first = valued[0]
    above = [i for i in range(first) if _filled(grid[i])]
    # pandas leaves the name of its index column empty.
    worded = [
        i for i in above if i in full or (len(grid[i]) > 1 and _filled(grid[i][1:]) == fullest - 1)
    ]
    while (
        fullest > 1
        and len(worded) > 1
        and worded[-2] + 1 == worded[-1]
        and _filled(grid[worded[-2]]) == _filled(grid[worded[-1]]) == fullest
        and not grid[worded[-2]][0].startswith("#")
    ):
        worded.pop()  # units under the names; reading them as data says what is wrong
    if worded[-2:] == [first - 2, first - 1] and any(map(_SPOILT.search, grid[first - 1])):
        worded.pop()  # a first value that was typed badly, right under the real header
    if worded:
        return worded[-1], worded[-1] + 1
    sparse = [i for i in above if all(_is_value(cell) for cell in grid[i] if cell.strip())]
    return None, min([first, *sparse])


def _has_row_names(grid: Grid, rows: Sequence[int], lines: Sequence[str]) -> bool:
    """R writes each row's name before its cells, and gives the header no cell for it."""
    firsts = [grid[i][0] for i in rows]
    if not lines or len(set(firsts)) < len(firsts):
        return False
    if all(lines[i].startswith('"') and not re.fullmatch(r'("[^"]*"\W?)+', lines[i]) for i in rows):
        return True
    # Between commas, 1,1,5 may as well be two cells, one with a decimal comma.
    has_commas = lines[rows[0]].startswith(f"{firsts[0]},")
    has_points = any("." in cell and looks_numeric(cell) for i in rows for cell in grid[i])
    return all(map(str.isdecimal, firsts)) and (has_points or not has_commas)


def _fitted_to_rows(
    names: list[str], grid: Grid, skip: int, width: int, source: str, lines: Sequence[str]
) -> list[str]:
    """A header with fewer cells than the rows would put names on the wrong columns."""
    if names[0] == "#" and len(names) == width + 1:
        return names[1:]
    longer = [i for i in range(skip, len(grid)) if _filled(grid[i][len(names) :])]
    if len(names) >= width or not longer:
        return names
    if width == len(names) + 1 and _has_row_names(grid, longer, lines):
        return ["", *names]
    raise PmleError(
        f"{source}, line {longer[0] + 1}: it has {len(grid[longer[0]])} cells where the header has "
        f"{len(names)}. Quote cells that hold the delimiter, or name every column in data.columns."
    )


def _may_be_names(grid: Grid) -> bool:
    """As `country,2019,2020` may. A word that comes again in its column is a level."""
    first, *rest = grid
    words = [(i, cell) for i, cell in enumerate(first) if cell.strip() and not _is_value(cell)]
    is_level = (list(row[i : i + 1]) == [cell] for i, cell in words for row in rest)
    return bool(words) and len(first) > 2 and not any(is_level)


def find_header(
    grid: Grid, wanted: Sequence[str], options: DataConfig, source: str, lines: Sequence[str] = ()
) -> Header:
    """`lines` are the rows of `grid` as a text file has them."""
    if not any(map(_filled, grid)):
        raise PmleError(f"{source}: there is no data in it. Give a file with rows of values.")
    if (options.header or 0) > len(grid):
        raise PmleError(f"{source}: data.header is {options.header}, past the top of the file.")
    line = header_line(grid, wanted, options)
    skip = 0 if line is None else line + 1
    if line is None and options.header is None:
        skip = _guess(grid)[1]
    width = usual_width(grid[skip:]) if any(map(_filled, grid[skip:])) else 0
    if options.columns or line is None:
        # A lone column can only be the one that the config asks for.
        names = options.columns or (list(wanted) if width == len(wanted) == 1 else [])
        if not (wanted or names) and options.header is None and _may_be_names(grid[skip:]):
            raise PmleError(
                f"{source}, line {skip + 1}: it has both words and numbers, so it may be the "
                f"header or a row. Set data.header to {skip + 1}, or to 0 if there is none."
            )
        if wanted and not names and not all(re.fullmatch(r"column_\d+", n) for n in wanted):
            raise PmleError(
                f"{source}: no line names the column '{wanted[0]}', and the file seems to have no "
                f"header. Name its {width} columns in data.columns, or give data.header."
            )
    else:
        names = _fitted_to_rows(_names(grid[line]), grid, skip, width, source, lines)
    names = [*names, *[""] * (width - len(names))]
    names = [name or f"column_{i + 1}" for i, name in enumerate(names)]
    titles = sum(map(bool, map(_filled, grid[: skip if line is None else line])))
    note = Finding(
        "lines_skipped",
        f"{titles} line(s) of text above the table were skipped, and the data start on "
        f"line {skip + 1}. If that is wrong, give the header's line in data.header.",
    )
    return Header(names, skip, (note,) if titles and options.header is None else ())
