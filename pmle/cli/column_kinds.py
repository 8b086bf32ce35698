"""What the columns of a table appear to be, for a first config."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from pmle.arrays import Array
from pmle.data.clean import typed
from pmle.data.measurements import (
    column_clues,
    counts_up,
    has_id_name,
    is_numeric,
    without_index,
)
from pmle.data.readings import decided
from pmle.data.roles import Roles
from pmle.errors import PmleError
from pmle.io.cells import labels
from pmle.io.table import Table, folded

_CALENDAR_NAMES = ("year", "date", "month")
_SUBJECT_NAMES = ("subject", "patient", "case", "obs", "record", "participant", "respondent")
_WEIGHT_NAMES = ("count", "counts", "freq", "frequency", "n", "times", "weights")
_EVENT_WORDS = ("event", "status", "failed", "died", "dead", "death", "delta", "fustat", "cens")
_CENSORED = "censored"  # the one name under which 1 means that the event was not seen
_SEEN_LEVELS = ("dead", "died", "death", "deceased", "event", "failed", "failure", "yes", "true")
_TIME_WORDS = r"\w*time|t|duration|tenure|age|hours?|days?|weeks?|months?|years"
# Not min and max, or low and high, which are mostly two measurements.
_UPPER_WORDS = {"lower": "upper", "left": "right", "lo": "hi", "lb": "ub", "l": "r", "from": "to"}
_MOST_CODES = 5  # distinct values; a normal component would shrink onto one of so few
_MOST_LEVELS = 12  # of a column of words; with more, it is more likely names or free text
_LEAST_ITEMS = 4  # with fewer, hardly any latent classes are identified
_COLLINEAR = 1e-8  # of a column's spread, left over by the others; more than rounding leaves


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def seen(values: Array) -> Array:
    return values[~np.isnan(values)]


@dataclass(frozen=True)
class Columns:
    """Those of a table that have no use yet."""

    table: Table
    numeric: Mapping[str, Array]  # with NaN in the empty cells
    limits: tuple[str, ...]  # numeric, with cells such as <0.1
    text: tuple[str, ...]
    faults: Mapping[str, PmleError]  # of columns that are numeric but for some cells

    @cached_property
    def weights(self) -> str | None:
        """In a table of distinct values and their counts."""
        if self.table.frame.shape[1] != 2 or len(self.numeric) != 2:
            return None
        for name, other in zip(self.numeric, reversed(list(self.numeric))):
            values = seen(self.numeric[other])
            is_tally = len(np.unique(values)) == len(values) and seen(self.numeric[name]).min() >= 0
            if is_tally and folded(name) in _WEIGHT_NAMES:
                return name
        return None

    @cached_property
    def ids(self) -> list[str]:
        """The columns that name, number or date the rows."""
        return [name for name in (*self.numeric, *self.text) if self._is_id(name)]

    def _is_id(self, name: str) -> bool:
        if has_id_name(name) or folded(name) in (*_CALENDAR_NAMES, *_SUBJECT_NAMES):
            return True
        # The values of a tally may well count up.
        return name in self.numeric and not self.weights and counts_up(self.table.frame[name])

    @cached_property
    def distinct(self) -> dict[str, int]:
        counts = {name: len(np.unique(seen(values))) for name, values in self.numeric.items()}
        return counts | {name: self.table.frame[name].nunique() for name in self.text}

    @cached_property
    def targets(self) -> list[str]:
        """What one family could be fitted to, the likeliest first."""
        names = [name for name in self.numeric if name not in (*self.ids, self.weights)]
        varying = [name for name in names if self.distinct[name] > 1]
        return sorted(varying, key=lambda n: (_is_event_name(n), self.distinct[n] <= _MOST_CODES))

    @cached_property
    def left_out(self) -> dict[str, str]:
        """Why each column that is no measurement should not be clustered on."""
        reasons = dict.fromkeys(self.text, "not numeric")
        reasons |= dict.fromkeys(self.faults, "with cells that cannot be read")
        reasons |= dict.fromkeys(self.limits, "with cells such as <0.1")
        for name in self.numeric:
            if self.distinct[name] <= _MOST_CODES:
                reasons[name] = "constant" if self.distinct[name] == 1 else "with few values"
        reasons |= dict.fromkeys(self.ids, "ids or dates")
        reasons |= dict.fromkeys(filter(None, [self.weights]), "weights")
        rest = {name: values for name, values in self.numeric.items() if name not in reasons}
        return reasons | dict.fromkeys(_collinear(rest), "sums or multiples of others")

    @property
    def measurements(self) -> list[str]:
        return [name for name in self.numeric if name not in self.left_out]

    @property
    def items(self) -> list[str]:
        """The columns with a few levels, as the answers to a questionnaire have."""
        return [
            name
            for name, count in self.distinct.items()
            if 1 < count <= (_MOST_LEVELS if name in self.text else _MOST_CODES)
            and name not in self.ids
        ]

    @property
    def is_survey(self) -> bool:
        has_more = self.measurements or self.faults or self.limits
        return len(self.items) >= _LEAST_ITEMS and not has_more

    def bounds(self) -> tuple[str, str] | None:
        """Two columns that are named as limits, and are not those of another column's estimate."""
        by_words = {tuple(_words(name)): name for name in self.numeric}
        for words, name in by_words.items():
            other = by_words.get(tuple(_UPPER_WORDS.get(word, word) for word in words), name)
            lower, upper = self.numeric[name], self.numeric[other]
            if other == name or (lower > upper).any():
                continue
            rest = (values for own, values in self.numeric.items() if own not in (name, other))
            if not any(((lower <= values) & (values <= upper)).all() for values in rest):
                return name, other
        return None

    @property
    def endings(self) -> list[str]:
        """The columns that are named as if they said how each row ended."""
        return list(filter(_is_event_name, (*self.numeric, *self.text)))

    def event(self) -> tuple[str, list[object]] | None:
        """A column that says how each row ended, and its values for an event that was seen."""
        for name in self.endings:
            is_reversed = _CENSORED in _words(name)
            if name in self.numeric:
                codes = set(seen(self.numeric[name]))
                if codes == {0, 1} or (codes == {1, 2} and not is_reversed):  # 2 is R's custom
                    return name, [0 if is_reversed else int(max(codes))]
            elif self.distinct[name] == 2:
                levels = labels(self.table, name).categories
                words = ("no", "false") if is_reversed else _SEEN_LEVELS
                if len(found := [level for level in levels if folded(level) in words]) == 1:
                    return name, found
        return None

    def time(self) -> str | None:
        """A column of times to an event. An age is one only if nothing else was measured."""
        names = [name for name in self.targets if not _is_event_name(name)]
        for name in sorted(names, key=lambda name: "time" not in folded(name)):
            words = [word for word in _words(name) if word != "age" or len(names) == 1]
            is_named = any(re.fullmatch(_TIME_WORDS, word) for word in words)
            if is_named and seen(self.numeric[name]).min() >= 0:
                return name
        return None


def _is_event_name(name: str) -> bool:
    return any(word in (*_EVENT_WORDS, _CENSORED) for word in _words(name))


def _collinear(columns: Mapping[str, Array]) -> Iterator[str]:
    """The columns that those before them determine, such as a total after its parts."""
    if len(columns) < 2:
        return
    cells = np.column_stack(list(columns.values()))
    cells = cells[np.isfinite(cells).all(1)]
    if len(cells) > len(columns) + 1:
        centred = cells - cells.mean(0)
        left_over = np.abs(np.linalg.qr(centred, mode="r").diagonal())
        spreads = np.linalg.norm(centred, axis=0)
        yield from compress(columns, left_over < _COLLINEAR * spreads)


def columns_of(table: Table, used: tuple[str, ...]) -> Columns:
    numeric, limits, text, faults = {}, [], [], {}
    for name in without_index(list(table.frame.columns.drop_duplicates(keep=False))):
        if folded(name) in map(folded, used):
            continue
        clues = column_clues(table, name)
        if not is_numeric(clues):
            if clues.kinds.total():
                text.append(name)
            continue
        if clues.kinds["limit"]:
            limits.append(name)
        try:
            roles = Roles((name,), censored_cells=name in limits)
            values = typed(table, decided(roles, lambda term, _: term(table))).frame[name]
        except PmleError as fault:
            faults[name] = fault
            continue
        if values.notna().any():
            numeric[name] = values.to_numpy()
    return Columns(table, numeric, tuple(limits), tuple(text), faults)
