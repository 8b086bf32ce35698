"""Lines of a file that are not observations, and would be fitted or lose others if unnoticed."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from pmle.errors import Finding, PmleError
from pmle.io.cells import looks_numeric
from pmle.io.table import Table


def _is_worded(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def without_comments(table: Table) -> Table:
    """A line is a comment if it starts with '# ', or with '#' where a number belongs."""
    first = table.frame.iloc[:, 0]
    if not _is_worded(first) or not (marked := first.str.startswith("#")).any():
        return table
    others = first[~marked].dropna()[:100]
    among_numbers = 2 * sum(map(looks_numeric, others)) > len(others)
    is_error_code = first.str.fullmatch(r"#(N/A|[A-Z/0]+[!?])")
    comments = first.str.startswith("# ") | (marked & ~is_error_code & among_numbers)
    if not comments.any():
        return table
    message = f"{comments.sum():,} line(s) that start with # were skipped as comments."
    findings = (*table.findings, Finding("lines_skipped", message))
    skipped = None if among_numbers else table.frame[comments]
    return replace(table, frame=table.frame[~comments], findings=findings, comments=skipped)


def refuse_short_lines(table: Table) -> None:
    """Between spaces an empty cell leaves no trace, so the later cells would move left."""
    filled = (table.frame.fillna("") != "").to_numpy()
    if (short := filled[:, 0] & ~filled[:, -1]).any():
        raise PmleError(
            f"{table.source}, line {table.frame.index[np.argmax(short)]}: it has fewer cells than "
            "the header. Write NA where a value is missing, or remove the line."
        )


def refuse_swallowed_rows(table: Table, delimiter: str, width: int) -> None:
    """A quote that is never closed turns the rows after it into one cell."""
    if width < 2:
        return
    mark = re.escape(delimiter)
    whole_row = rf"\n(?:[^\n{mark}]*{mark}){{{min(width, 100) - 1}}}"
    for name, column in table.frame.items():
        if _is_worded(column) and column.str.contains("\n", regex=False).any():
            rows = column.str.count(whole_row).fillna(0)
            # One such line may be prose; it is a row if it also has a number for a cell.
            numbered = column.str.contains(rf"\n(?:[^\n]*{mark})?[-+.\d]+(?:{mark}|\r?\n|$)")
            if (swallowed := (rows > 0) & numbered).any():
                problem = (
                    "a quotation mark here is not closed, and takes in the lines after it. Close "
                    "or remove it."
                )
                raise table.fault(int(np.argmax(swallowed)), str(name), problem)
