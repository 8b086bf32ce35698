"""A summary as blocks of text and tables, laid out for a terminal or as HTML."""

import textwrap
from collections.abc import Sequence
from html import escape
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


def as_html(blocks: Sequence[Block]) -> str:
    return "\n".join(_table_html(b) if isinstance(b, Table) else _text_html(b) for b in blocks)


def _text_html(block: Text) -> str:
    lines = [escape(line).replace("   ", " &emsp;") for line in block.lines]
    if block.kind == "findings":
        return f'<ul class="findings">{"".join(f"<li>{line}</li>" for line in lines)}</ul>'
    text = "<br>".join(lines)
    if block.kind in ("title", "heading"):
        return f"<h3>{text}</h3>"
    return (
        f'<p class="verdict"><strong>{text}</strong></p>'
        if block.kind == "verdict"
        else f"<p>{text}</p>"
    )


def _table_html(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        sides = ("left" if i in table.worded else "right" for i in range(len(cells)))
        inner = (f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for c, s in zip(cells, sides))
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(row(cells, "td") for cells in table.rows)
    head = row(table.header, "th")
    whole = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div style="overflow-x:auto">{whole}</div>'
