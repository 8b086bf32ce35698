"""A summary's blocks as HTML."""

from collections.abc import Sequence
from html import escape

from pmle.result.document import Block, Table, Text


def as_html(blocks: Sequence[Block]) -> str:
    return "\n".join(_table_html(b) if isinstance(b, Table) else _text_html(b) for b in blocks)


def _text_html(block: Text) -> str:
    lines = [escape(line).replace("   ", " &emsp;") for line in block.lines]
    if block.kind == "findings":
        return f'<ul class="findings">{"".join(f"<li>{line}</li>" for line in lines)}</ul>'
    text = "<br>".join(lines)
    if block.kind in ("title", "heading"):
        return f"<h3>{text}</h3>"
    if block.kind == "verdict":
        return f'<p class="verdict"><strong>{text}</strong></p>'
    return f"<p>{text}</p>"


def _table_html(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        sides = ("left" if i in table.worded else "right" for i in range(len(cells)))
        inner = (f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for c, s in zip(cells, sides))
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(row(cells, "td") for cells in table.rows)
    head = row(table.header, "th")
    whole = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div style="overflow-x:auto">{whole}</div>'
