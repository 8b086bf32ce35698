"""A summary as blocks of text and tables, and their layout for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

WIDTH = 80
_WIDEST_COLUMN = 44  # so that no one column takes much over half of the width
_NARROWEST_WORDS = 16  # a column's words are wrapped to no less than this
_SPLIT_WORDS = 28  # or this, in a table that is too wide even so
_GAP, _ROOMY_GAP = 2, 3  # spaces between columns


class Text(NamedTuple):
    lines: Sequence[str]
    kind: Literal["title", "verdict", "findings", "heading", "caption", "note"] = "note"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    worded: Sequence[int] = (0,)  # the columns that align left


Block = Text | Table


def by_group(
    header: list[str], rows: Mapping[str, list[list[str]]], worded: Sequence[int] = (0,)
) -> Table:
    """`rows` are by group or, for a fit with none, under an empty name."""
    if list(rows) == [""]:
        return Table(header, rows[""], worded)
    named = [["" if i else name, *row] for name, own in rows.items() for i, row in enumerate(own)]
    return Table(["group", *header], named, [0, *(column + 1 for column in worded)])


def printable(text: str) -> str:
    """Users' text must not be able to drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def as_text(blocks: Sequence[Block]) -> str:
    parts: list[str] = []
    for block in blocks:
        lines = _table_lines(block) if isinstance(block, Table) else _text_lines(block)
        joins = isinstance(block, Text) and block.kind in ("verdict", "caption")
        parts += lines if joins or not parts else ["", *lines]
    return "\n".join(line.rstrip() for line in parts)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def _width(text: str) -> int:
    """In a terminal's cells, of which a Chinese character takes two."""
    if text.isascii():
        return len(text)
    import wcwidth  # it takes as long to load as all the rest of `pmle show`

    return wcwidth.width(text)


def _padded(text: str, width: int, aligns_left: bool) -> str:
    spaces = " " * (width - _width(text))
    return text + spaces if aligns_left else spaces + text


def _wrapped(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    if _width(first + text) <= width:
        return [first + text]
    import wcwidth

    return wcwidth.wrap(
        text,
        width,
        line_break="ascii",
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )


def _text_lines(block: Text) -> list[str]:
    indents = ("- ", "  ") if block.kind == "findings" else ()
    return [
        part for line in block.lines if line for part in _wrapped(_one_line(line), WIDTH, *indents)
    ]


def _span(widths: Sequence[int], gap: int = _GAP) -> int:
    return sum(widths) + gap * (len(widths) - 1)


def _widths(table: Table) -> list[int]:
    """Words are narrowed, the widest first, until the table fits. Numbers never are."""
    widths, least = [], []
    for place, column in enumerate(zip(table.header, *table.rows)):
        heading, *cells = map(_width, column)
        numbers = 0 if place in table.worded else max(cells, default=0)
        widths.append(max(min(max([heading, *cells]), _WIDEST_COLUMN), numbers))
        least.append(max(_NARROWEST_WORDS, numbers))
    if _span(list(map(min, widths, least))) > WIDTH:  # it is split anyway
        least = [max(_SPLIT_WORDS, width) for width in least]
    while _span(widths) > WIDTH and (spare := [i for i, w in enumerate(widths) if w > least[i]]):
        widths[max(spare, key=widths.__getitem__)] -= 1
    return widths


def _table_lines(table: Table) -> list[str]:
    """Columns that do not fit go to a second table."""
    header, *body = rows = [list(map(_one_line, row)) for row in (table.header, *table.rows)]
    widths = _widths(Table(header, body, table.worded))
    fitting = [n for n in range(2, len(widths) + 1) if _span(widths[:n]) <= WIDTH]
    count = max(fitting, default=2)
    lines = [line for row in rows for line in _row_lines(row, widths[:count], table.worded)]
    if count < len(widths):
        header, *remaining = ([row[0], *row[count:]] for row in rows)
        worded = [0, *(i - count + 1 for i in table.worded if i >= count)]
        lines += ["", *_table_lines(Table(header, remaining, worded))]
    return lines


def _row_lines(row: Sequence[str], widths: Sequence[int], worded: Sequence[int]) -> Iterator[str]:
    """A long first label gets a line of its own. Other long words wrap within their column."""
    label, *rest = row
    if _width(label) > widths[0]:
        yield from _wrapped(label, WIDTH)
        label = ""
    gap = " " * (_ROOMY_GAP if _span(widths, _ROOMY_GAP) <= WIDTH else _GAP)
    for cells in zip_longest(*map(_wrapped, [label, *rest], widths), fillvalue=""):
        yield gap.join(
            _padded(cell, width, place in worded)
            for place, (cell, width) in enumerate(zip(cells, widths))
        )
