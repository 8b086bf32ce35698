"""Rows that add up other rows. Fitted as observations, they would count everything twice."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.errors import PmleError
from pmle.io.table import Table, cell_text, folded

_SUM = (
    r"(?:sub-? ?|sous-|grand |zwischen|gesamt)?(?:totals?|totale|totaal|totalt|sum|summe)|"
    r"(?:ins)?gesamt(?:ergebnis)?|somme|suma|summa|yhteensä|razem|celkem|toplam|итого|всего|"
    r"合計|合计|総計|总计|小計|小计|합계"
)
_MEAN = r"mean|average|mittelwert|durchschnitt|moyenne|promedio"
_REMARK = r"(?: ?\(.*\))?[ :.*]*"  # as in "Total (n=4):"
# A label that holds such a word may be a total. One that is nothing else claims to be.
_MAY_BE = re.compile(rf"(?m)\b(?:{_SUM}|{_MEAN}|ergebnis)\b|^\W*(?:all|overall|ensemble)\b")
_CLAIMS = re.compile(rf"(?:{_SUM}|{_MEAN}){_REMARK}")
_CLOSES = re.compile(rf"(?:{_SUM}|{_MEAN}|.* (?:sub)?total){_REMARK}")
_CLOSING_ROWS = 6  # room for a sum, a mean, a count and the like under a table
_PROBED_ROWS = 2000  # totals stand at an end or come again and again, so the ends show them
_COMPARED_COLUMNS = 20  # bounds the time for a wide table
_END_ROWS = 20  # at each end, among which the first and last values are looked for
_LONGEST_LABEL = 60  # characters; more is prose
_ADDING_UP = 0.7  # the share of a column's marked rows that must
_ROUNDING = 1e-3  # of a total that was printed with fewer digits than it was added with
_LEAST_DISTINCTIVE = 10  # a smaller whole number is too often a sum by chance


def may_mark_total(cell: str) -> bool:
    return len(cell) <= _LONGEST_LABEL and bool(_MAY_BE.search(cell.casefold()))


def find_totals(raw: Table, used: Table, observed: Sequence[str], groups: Sequence[str]) -> Array:
    """Which rows are totals by both label and arithmetic. One sign without the other is refused.

    `used` has the same rows as `raw`, and holds the columns of the fit as numbers or factors.
    """
    totals = np.zeros(len(raw.frame), bool)
    if raw.unnamed:
        return totals
    worded = [i for i, dtype in enumerate(raw.frame.dtypes) if dtype.kind == "O"]
    numbers = {name for name, dtype in used.frame.dtypes.items() if dtype.kind == "f"}
    worded = [i for i in worded if folded(raw.frame.columns[i]) not in set(map(folded, numbers))]
    for place in worded:
        name, column = raw.frame.columns[place], raw.frame.iloc[:, place]
        if not _has_mark_near_an_end(column):
            continue
        codes, levels = pd.factorize(column)
        marked = np.array([*(may_mark_total(str(x)) for x in levels), False])[codes]
        if folded(name) in map(folded, groups):  # a whole group of totals is fitted on its own
            marked &= ~column.duplicated(keep=False).to_numpy()
        if (marked := marked & ~totals).any():
            totals |= _confirmed(raw, used, place, marked, totals)
    if not totals.any():
        for name in numbers.intersection(observed):
            _refuse_unmarked(used, name, least_rows=3 if worded else 5)
    return totals


def _is_distinctive(values: Array) -> Array:
    return (np.abs(values) >= _LEAST_DISTINCTIVE) | (values != np.round(values))


def _has_mark_near_an_end(column: pd.Series) -> bool:
    if len(column) > 2 * _PROBED_ROWS:
        column = column.iloc[np.r_[:_PROBED_ROWS, -_PROBED_ROWS:0]]
    return bool(_MAY_BE.search("\n".join(map(str, column.unique().tolist())).casefold()))


def _confirmed(raw: Table, used: Table, place: int, marked: Array, known: Array) -> Array:
    """The marked rows that the arithmetic of some column bears out."""
    labels = raw.frame.iloc[:, place]
    rows = np.flatnonzero(marked)
    is_mean = np.array([bool(re.search(_MEAN, folded(x))) for x in labels.iloc[rows]], bool)
    claims = np.array([bool(_CLOSES.fullmatch(folded(x))) for x in labels.iloc[rows]], bool)
    confirmed = np.zeros_like(marked)
    for values in _measures(raw, used):
        own = values[rows]
        several, single = _matches(np.where(known, np.nan, values), rows, is_mean)
        # Where "total" is a level like any other, some of its rows add up by chance.
        count = np.isfinite(own).sum()
        telling = several & (own != 0) & (claims | _is_distinctive(own))
        if 2 * telling.sum() >= count and (several | single).sum() > _ADDING_UP * count:
            confirmed[rows[several | single]] = True
    doubtful = marked & ~confirmed
    if confirmed.any():
        for row in rows[claims & doubtful[rows]].tolist():
            if used.frame.iloc[row].notna().any():
                raise _summary_fault(raw, place, row)
        _refuse_rows_below(raw, used, place, confirmed)
    _refuse_at_ends(raw, used, place, doubtful)
    return confirmed


def _refuse_rows_below(raw: Table, used: Table, place: int, totals: Array) -> None:
    """What follows a closing total is more likely a count or an SD than an observation."""
    first, closing = _filled_ends(used)
    if totals[closing].any() and not totals[first].any() and not totals[closing[-1]]:
        row = int(closing[totals[closing]][-1])
        problem = (
            f"'{raw.frame.iat[row, place]}' marks a summary row, and the rows after it may be "
            "summaries too. Remove all that are not observations."
        )
        raise raw.fault(row, raw.frame.columns[place], problem)


def _measures(raw: Table, used: Table) -> list[Array]:
    """The numeric columns. An unused one can show a total where the fitted one is a rate."""

    def numeric(table: Table) -> list[Array]:
        columns = [column for _, column in table.frame.items() if column.dtype.kind in "iuf"]
        return [column.to_numpy(float, na_value=np.nan) for column in columns[:_COMPARED_COLUMNS]]

    # Flags, codes and row numbers add up by chance.
    fitted = [x for x in numeric(used) if not np.isin(x[np.isfinite(x)], (0, 1)).all()]
    others = [
        x for x in numeric(raw) if (x >= _LEAST_DISTINCTIVE).any() and (np.diff(x) != 1).any()
    ]
    return fitted + others


def _matches(values: Array, rows: Array, is_mean: Array) -> tuple[Array, Array]:
    """Whether each marked row sums up several unmarked ones, and whether it repeats just one."""
    counted = np.isfinite(values)
    counted[rows] = False
    bounds = np.r_[0, rows, len(values) - 1]
    sums = np.r_[0, np.cumsum(np.where(counted, values, 0))[bounds[1:]]]
    counts = np.r_[0, np.cumsum(counted)[bounds[1:]]]
    own, here = values[rows], np.arange(1, len(rows) + 1)
    top, bottom = np.zeros_like(here), np.full_like(here, len(sums) - 1)
    # The rows back to the last mark, on to the next, before it, and in the whole table.
    spans = [(here - 1, here), (here, here + 1), (top, here), (top, bottom)]
    # A total of subtotals follows one directly, and reaches back to the last such pair.
    follows = np.diff(rows, prepend=-2) == 1
    last_pair = np.maximum.accumulate(np.r_[0, np.where(follows, here, 0)])[:-1]
    spans.append((np.where(follows, last_pair, here), here))
    several, single = np.zeros((2, len(rows)), bool)
    for start, end in spans:
        total, count = sums[end] - sums[start], counts[end] - counts[start]
        expected = np.where(is_mean, total / np.maximum(count, 1), total)
        close = np.isclose(own, expected, rtol=_ROUNDING, atol=1e-12)
        several |= close & (count > 1)
        single |= close & (count == 1)
    return several, single


def _filled_ends(used: Table) -> tuple[Array, Array]:
    """The places of the first row that has a value, and of the closing ones."""
    head, tail = used.frame.head(_END_ROWS), used.frame.tail(_END_ROWS)
    closing = len(used.frame) - len(tail) + np.flatnonzero(tail.notna().any(axis=1))
    return np.flatnonzero(head.notna().any(axis=1))[:1], closing[-_CLOSING_ROWS:]


def _refuse_at_ends(raw: Table, used: Table, place: int, marked: Array) -> None:
    """A first or closing row that claims to be a total, unless that is a level of its column."""
    labels = raw.frame.iloc[:, place]
    for rows, claim in zip(_filled_ends(used), (_CLAIMS, _CLOSES)):
        for row in rows[marked[rows]].tolist():
            label = labels.iloc[row]
            if claim.fullmatch(folded(label).strip('"')) and (
                (labels == label).sum() == 1 or labels.nunique() > len(labels) / 2
            ):
                raise _summary_fault(raw, place, row)


def _summary_fault(raw: Table, place: int, row: int) -> PmleError:
    label = raw.frame.iat[row, place]
    problem = f"'{label}' marks a summary row, not an observation. Remove or reword it."
    return raw.fault(row, raw.frame.columns[place], problem)


def _refuse_unmarked(used: Table, name: str, least_rows: int) -> None:
    """A first or last value that is the sum of all the others, whatever its label."""
    values = used.frame[name].to_numpy()
    ends = np.r_[: min(_END_ROWS, len(values)), max(len(values) - _END_ROWS, 0) : len(values)]
    filled = ends[np.isfinite(values[ends])]
    for row in (*filled[:1].tolist(), *filled[-1:].tolist()):
        own = values[row]
        if own < values[filled].max() or not _is_distinctive(own):
            continue
        others = np.delete(values, row)
        others = others[np.isfinite(others) & (others != 0)]
        # In a series that doubles, such as dilutions, each value is the sum of those before it.
        if len(others) < least_rows or 2 * others.max() == own:
            continue
        if abs(others.sum() - own) <= 1e-9 * own:
            problem = (
                f"{cell_text(own)} is the sum of all the other rows, so it looks like a total. "
                "Remove the row or, if it is an observation, move it among the others."
            )
            raise used.fault(row, name, problem)
