"""Reads one sheet of a workbook, through calamine."""

from pathlib import Path

import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from pmle.config.schema import Interval
from pmle.errors import ConfigError, PmleError, listed, suggest
from pmle.io.header import HEAD_LINES, Grid, Header, find_header, line_naming
from pmle.io.opening import ending, open_bytes
from pmle.io.request import Request
from pmle.io.table import MISSING, Table, cell_text, folded

ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Cells = list[list[object]]
Merge = tuple[tuple[int, int], tuple[int, int]]  # the first and the last (row, column), from 0


def read(path: Path, request: Request) -> Table:
    has_merges = ending(path) != ".ods"  # calamine does not report them there
    try:
        with open_bytes(path) as stream:
            book = CalamineWorkbook.from_filelike(stream)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=has_merges)
            for name in _candidates(book, path, request)
        }
    except CalamineError as error:
        raise ValueError(error) from None
    name = _only_sheet(sheets, path, request)
    source = f"{path}, sheet '{name}'"
    rows = _cells(sheets[name])
    merges = sheets[name].merged_cell_ranges if has_merges else []
    _fill_merged(rows, merges)
    header = _header(rows, merges, request, source)
    frame = pd.DataFrame(rows[header.skip :], columns=header.names, dtype=object)
    frame.index += header.skip + 1
    table = Table(
        frame,
        source,
        decimal=request.options.decimal,
        findings=header.findings,
        has_empty_rows=True,
    )
    _refuse_merged_observations(table, merges, header.skip, request)
    _refuse_errors(table, request)
    frame = frame.map(lambda cell: cell.value if isinstance(cell, CellError) else cell)
    return table.with_frame(frame.mask(frame == "").infer_objects())


def _candidates(book: CalamineWorkbook, path: Path, request: Request) -> list[str]:
    """The sheet that the config names, or else the visible ones."""
    choice, names = request.options.sheet, book.sheet_names
    if choice is None:
        return [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ] or names
    if named := [name for name in names if name.casefold() == str(choice).casefold()]:
        return named
    if isinstance(choice, int) and 1 <= choice <= len(names):
        return [names[choice - 1]]
    hint = suggest(choice, names, "sheets")
    raise ConfigError(("data", "sheet"), f"{path} has no sheet '{choice}'. {hint}")


def _only_sheet(sheets: dict[str, CalamineSheet], path: Path, request: Request) -> str:
    names = [name for name, sheet in sheets.items() if sheet.height] or list(sheets)[:1]
    if len(names) > 1:
        tables = [n for n in names if _line_naming(_cells(sheets[n]), request) is not None]
        names = tables or names
    if len(names) != 1:
        raise PmleError(f"{path}: it has the sheets {listed(names)}. Name one in data.sheet.")
    return names[0]


def _cells(sheet: CalamineSheet) -> Cells:
    return sheet.to_python(skip_empty_area=False, preserve_errors=True)  # type: ignore[return-value]


def _as_text(rows: Cells) -> Grid:
    return [[c.value if isinstance(c, CellError) else cell_text(c) for c in row] for row in rows]


def _line_naming(rows: Cells, request: Request) -> int | None:
    if not request.named:
        return None
    for start in range(0, len(rows), HEAD_LINES):
        line = line_naming(_as_text(rows[start : start + HEAD_LINES]), request.named)
        if line is not None:
            return start + line
    return None


def _header(rows: Cells, merges: list[Merge], request: Request, source: str) -> Header:
    options = request.options
    first_filled = next((i for i, row in enumerate(rows) if any(c != "" for c in row)), 0)
    start = options.header or _line_naming(rows, request) or first_filled
    grid = _as_text(rows[: start + HEAD_LINES])
    header = find_header(grid, request.named, options, source)
    # A name that is merged down over two rows makes the lower one part of the header.
    ends = [bottom + 1 for (top, _), (bottom, _) in merges if top < header.skip <= bottom]
    return Header(header.names, max(ends, default=header.skip), header.findings)


def _fill_merged(rows: Cells, merges: list[Merge]) -> None:
    """A merged cell holds for all that it covers. Text merged sideways is only a heading."""
    for (top, left), (bottom, right) in merges:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        value = rows[top][left]
        last = left if isinstance(value, str) else min(right, len(rows[top]) - 1)
        for row in rows[top : bottom + 1]:
            row[left : last + 1] = [value] * (last + 1 - left)


def _refuse_merged_observations(
    table: Table, merges: list[Merge], skip: int, request: Request
) -> None:
    names = list(table.frame.columns)
    observed = {folded(name) for name in request.observed}
    named = {folded(name) for name in request.named}
    for (top, left), (bottom, _) in merges:
        is_inside = skip <= top < min(bottom, skip + len(table.frame)) and left < len(names)
        if not is_inside or table.frame.iat[top - skip, left] == "":
            continue
        name, is_word = folded(names[left]), isinstance(table.frame.iat[top - skip, left], str)
        may_be_chosen = not (observed or name in named or is_word)
        if name in observed or may_be_chosen or len(names) == 1:
            problem = (
                f"the cell is merged over {bottom - top + 1} rows, so it may be one observation "
                "or several. Unmerge it, and fill in each row that counts."
            )
            raise table.fault(top - skip, names[left], problem)


def _refuse_errors(table: Table, request: Request) -> None:
    """A formula that failed is not a missing value, nor an interval's open end."""
    options = request.options
    wanted = {folded(name) for name in request.wanted}
    limits = request.observed if isinstance(options.observed, Interval) else ()
    for name, column in table.frame.items():
        is_excepted = folded(name) in map(folded, request.excepted)
        if (request.observed or is_excepted) and folded(name) not in wanted:
            continue
        default = () if folded(name) in map(folded, limits) else MISSING
        allowed = set(map(folded, default if options.missing is None else options.missing))
        for position, cell in enumerate(column):
            if isinstance(cell, CellError) and folded(cell.value) not in allowed:
                problem = (
                    f"the cell holds the error {cell.value}. Correct its formula, empty it, or "
                    f"list '{cell.value}' under data.missing."
                )
                raise table.fault(position, str(name), problem)
