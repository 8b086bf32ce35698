"""A summary as blocks of text and tables, and their layout for a terminal."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

WIDTH = 80
_WIDEST_COLUMN = 44
_NARROWEST_LABELS = 16
_GAP, _ROOMY_GAP = 2, 3  # spaces between columns


class Text(NamedTuple):
    lines: Sequence[str]
    kind: str = "note"  # title, verdict, findings, heading or note


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    worded: Sequence[int] = (0,)  # the columns that align left


Block = Text | Table


def printable(text: str) -> str:
    """Users' text must not be able to drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def as_text(blocks: Sequence[Block]) -> str:
    parts: list[str] = []
    for block in blocks:
        lines = _table_lines(block) if isinstance(block, Table) else _text_lines(block)
        joins = isinstance(block, Text) and block.kind == "verdict"
        parts += lines if joins or not parts else ["", *lines]
    return printable("\n".join(line.rstrip() for line in parts))


def _text_lines(block: Text) -> list[str]:
    first, later = ("- ", "  ") if block.kind == "findings" else ("", "")
    return [
        wrapped
        for line in block.lines
        for wrapped in textwrap.wrap(
            line, WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
        )
    ]


def _span(widths: Sequence[int], gap: int = _GAP) -> int:
    return sum(widths) + gap * (len(widths) - 1)


def _table_lines(table: Table) -> list[str]:
    """Columns that do not fit go to a second table, and long labels to a line of their own."""
    rows = [table.header, *table.rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows)]
    room_for_labels = WIDTH - _span([0, *widths[1:]])
    widths[0] = min(widths[0], max(room_for_labels, _NARROWEST_LABELS))
    count = max(n for n in range(1, len(widths) + 1) if _span(widths[:n]) <= WIDTH)
    gap = " " * (_ROOMY_GAP if _span(widths[:count], _ROOMY_GAP) <= WIDTH else _GAP)
    lines = []
    for label, *rest in rows:
        if len(label) > widths[0]:
            lines += textwrap.wrap(label, WIDTH)
        cells = [label if len(label) <= widths[0] else "", *rest][:count]
        aligned = (
            c.ljust(w) if i in table.worded else c.rjust(w)
            for i, (c, w) in enumerate(zip(cells, widths))
        )
        lines.append(gap.join(aligned)[:WIDTH])
    if count < len(widths):
        header, *remaining = ([row[0], *row[count:]] for row in rows)
        worded = [0, *(i - count + 1 for i in table.worded if i >= count)]
        lines += ["", *_table_lines(Table(header, remaining, worded))]
    return lines
