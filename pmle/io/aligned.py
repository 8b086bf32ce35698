"""Columns that are lined up with spaces, where a cell may be empty or hold a space itself."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pmle.io.cells import looks_numeric

Cuts = tuple[int, ...]  # the places, in characters, between one column and the next


def is_rule(line: str) -> bool:
    """A line of dashes, as under the header of a database's printout."""
    return bool(re.fullmatch(r"[-=_+ ]*[-=_]{3}[-=_+ ]*", line[:10_000].rstrip()))


def find_cuts(header: str, rows: Sequence[str]) -> Cuts:
    """The gaps that run through the header and every row. Empty if they are not lined up."""
    if not rows or not any("  " in line.rstrip() for line in (header, *rows)):
        return ()
    width = max(map(len, (header, *rows))) + 1
    filled = np.array([list(line.ljust(width)) for line in (header, *rows)]) != " "
    named, valued = filled[0], filled[1:].any(axis=0)
    edges = np.flatnonzero(np.diff(named | valued, prepend=False))
    spans = [slice(start, end) for start, end in edges.reshape(-1, 2).tolist()]

    def is_numeric(span: slice) -> bool:
        cells = [cell for row in rows if (cell := row[span].strip())]
        return bool(cells) and all(map(looks_numeric, cells))

    def belongs_to(piece: slice, other: slice) -> bool:
        """Whether it is only a word of the other's name, or of the other's cells."""
        if named[piece].any():
            return not valued[piece].any()
        return not is_numeric(other) and not (piece is spans[0] and is_numeric(piece))

    columns = spans[:1]
    for span in spans[1:]:
        last = columns[-1]
        if span.start - last.stop == 1 and (belongs_to(last, span) or belongs_to(span, last)):
            columns[-1] = slice(last.start, span.stop)
        else:
            columns.append(span)
    if not all(named[column].any() for column in columns[1:]):  # the first may number the rows
        return ()
    return tuple((left.stop + right.start) // 2 for left, right in pairwise(columns))


def keeps_to(line: str, cuts: Cuts) -> bool:
    """Whether no cell of the line runs across a cut."""
    return all(cut >= len(line) or " " in line[cut - 1 : cut + 1] for cut in cuts)


def split(line: str, cuts: Cuts) -> list[str]:
    return [line[start:end].strip().strip('"') for start, end in pairwise((0, *cuts, None))]
