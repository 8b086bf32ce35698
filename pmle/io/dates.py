"""Dates and durations, as people write them, in days."""

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.io.table import TEXT

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTH_NUMBERS = {name[:n]: i + 1 for i, name in enumerate(_MONTHS) for n in (3, 4, None)}
_MONTH = f"(?i:{'|'.join(_MONTH_NUMBERS)})"
_CLOCK = r"\d+:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_TIME = rf"(?:,?[ T]{_CLOCK}(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?"
_YEAR = r"(?:\d{4}|\d\d)"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}"
_NAMED = (
    rf"(?:\d\d?\.?[- /]?{_MONTH}\.?,?[- /]?{_YEAR}|{_MONTH}\.? \d\d?(?:st|nd|rd|th)?,? \d{{4}})"
    + _TIME
)
# 1.2.10 is more likely a version or a section than a date.
IN_ANY_ORDER = rf"(?:\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?\. ?\d\d?\. ?\d{{4}}|\d\d\.\d\d\.\d\d){_TIME}"
DATE = f"{_YEAR_FIRST}|{_NAMED}|{IN_ANY_ORDER}"
# Spreadsheets put the years 30 to 68 in the last century, and POSIX puts them in this one.
_THIS_CENTURY_BELOW, _LAST_CENTURY_FROM = 30, 69

_AMOUNT = r"\d+(?:\.\d+)?"
_DAY = 86_400
_UNITS = {  # in seconds. A lone m may be metres, 20s an age and 3d a kind of film.
    r" ?(?:weeks?|wks?)": 7 * _DAY,
    r"(?: ?days?| d|d )": _DAY,
    r" ?(?:hours?|hrs?|h)(?: ?(\d+) ?m\b)?": 3600,
    r" ?(?:minutes?|mins?)": 60,
    r"(?: ?seconds?| ?secs?| s)": 1,
}
_HOURS_AND_MINUTES = r"\d+:\d\d"
_SPELT_OUT = "".join(rf"(?:(-?{_AMOUNT}){unit},? ?)?" for unit in _UNITS)
DURATION = rf"{_SPELT_OUT}(?:(\d+)s)?([-+]?{_CLOCK})?"
NO_DURATION = r"\d+s"
SHORT_CLOCK = rf"-?{_HOURS_AND_MINUTES}"
PAST_A_DAY = r"-?(?:2[4-9]|[3-9]\d|\d{3,}):\d\d"
WITH_SECONDS = rf"-?{_HOURS_AND_MINUTES}:(?:[1-5]\d|0[1-9])(?:[.,]\d+)?"


def stored_days(column: pd.Series) -> Array:
    """Of a column that NumPy holds as dates or as durations."""
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return (column / np.timedelta64(1, "D")).to_numpy(float, na_value=np.nan)


def _clock_seconds(text: pd.Series) -> pd.Series:
    """0 where there is no time."""
    parts = text.str.extract(r"(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([AaPp])?")
    hours, minutes, seconds = (
        parts[i].astype(TEXT).str.replace(",", ".").astype(float).fillna(0) for i in range(3)
    )
    hours = hours.where(parts[3].isna(), hours % 12 + 12 * parts[3].isin(["P", "p"]))
    return 3600 * hours + 60 * minutes + seconds


def durations(text: pd.Series) -> Array:
    """NaN where a cell is no duration."""
    parts = text.str.extract(f"^{DURATION}$")
    week, day, hour, minute, second = _UNITS.values()
    sizes = [week, day, hour, minute, minute, second, second]  # one for each group of the pattern
    seconds = parts.iloc[:, :-1].astype(float).fillna(0).to_numpy() @ np.array(sizes, float)
    clock = parts.iloc[:, -1].astype(TEXT)
    seconds += np.where(clock.str.startswith("-"), -1, 1) * _clock_seconds(clock).to_numpy()
    is_duration = parts.notna().any(axis=1) & ~text.str.fullmatch(NO_DURATION)
    return np.where(is_duration, seconds / _DAY, np.nan)


def dates(text: pd.Series, order: str) -> Array:
    """Days since 1970-01-01, or NaN. `order`, such as dmy, is for cells that do not show theirs."""
    try:  # the usual form, and the only one that comes in millions of distinct cells
        if text.str.match(r"\d{4}-\d\d-\d\d").all():
            return stored_days(pd.to_datetime(text, format="ISO8601", utc=True))
    except ValueError:
        pass
    field = r"(\d{1,4}|[^\W\d]{3,})"
    parts = text.str.extract(rf"^{field}\W*{field}(?:st|nd|rd|th)?\W*(\d+)(.*)")
    first, second, third, time = (parts[i].astype(TEXT) for i in range(4))
    orders = np.select(
        [first.str.len().eq(4) & first.str.isdigit(), first.str.isalpha(), second.str.isalpha()],
        ["ymd", "mdy", "dmy"],
        order,
    )
    numbers = np.array(
        [
            pd.to_numeric(part, errors="coerce").fillna(part.str.lower().map(_MONTH_NUMBERS))
            for part in (first, second, third)
        ],
        float,
    )
    year, month, day = (
        numbers[np.char.find(orders, letter), np.arange(len(text))] for letter in "ymd"
    )
    year += np.select(
        [year < _THIS_CENTURY_BELOW, year < _LAST_CENTURY_FROM, year < 100], [2000, np.nan, 1900]
    )
    written = pd.Series(np.where(day < 100, 10_000 * year + 100 * month + day, np.nan))
    midnight = pd.to_datetime(
        written.astype("Int64").astype(TEXT), format="%Y%m%d", errors="coerce"
    )
    zone = time.str.extract(r"([-+]\d\d):?(\d\d)?$")
    sign = np.where(zone[0].astype(TEXT).str.startswith("-"), -1, 1)
    hours, minutes = zone.astype(float).fillna(0).to_numpy().T
    seconds = _clock_seconds(time).to_numpy() - 3600 * hours - 60 * sign * minutes
    return np.where(text.str.fullmatch(DATE), stored_days(midnight) + seconds / _DAY, np.nan)


def orders_of(text: pd.Series) -> tuple[str, ...]:
    """The orders that are in use for such cells: only 24-01-31 is also written year first."""
    return ("dmy", "mdy", "ymd") if text.str.match(r"\d\d-\d\d-\d\d\b").any() else ("dmy", "mdy")
