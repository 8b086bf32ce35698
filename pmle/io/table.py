"""Columns as they were read, with enough of their origin to point at a cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from pmle.errors import ConfigError, Finding, PmleError, listed, suggest
from pmle.result.schema import Reading

TEXT = pd.StringDtype("pyarrow", np.nan)  # pandas 2 takes "str" for a type that spells out its gaps
EXACT_BELOW = 2.0**53  # a float holds every whole number up to here
MISSING = ("na", "n/a", "nan", "null", "#n/a", "n.a.", "<na>", "-", "--", "–", "—", ".", "?")


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # its index is each row's number, as the user would count it
    source: str
    unit: str = "row"
    decimal: str | None = None  # the decimal mark, where the config gives it
    missing: Sequence[str] = MISSING
    findings: tuple[Finding, ...] = ()
    dots_may_group: bool = False  # in a semicolon file, 1.234 may be a thousand and more
    has_empty_rows: bool = False  # all its columns are here, so a row without cells is no row
    unnamed: bool = False  # an array, all of whose columns are observed
    delimiter: str | None = None  # of a text file
    usual_mark: str | None = None  # the decimal mark, if its delimiter and first lines agree on it
    date_order: str | None = None  # where the config gives it
    readings: Mapping[str, Reading] = field(default_factory=dict)  # that a saved run's data keep
    comments: pd.DataFrame | None = None  # the rows that were skipped for starting with #

    def place(self, position: int, column: str) -> str:
        return f"{self.source}, {self.unit} {self.frame.index[position]}, column '{column}'"

    def fault(self, position: int, column: str, problem: str) -> PmleError:
        return PmleError(f"{self.place(position, column)}: {problem}")

    def with_frame(self, frame: pd.DataFrame) -> "Table":
        return replace(self, frame=frame)


def folded(name: object) -> str:
    """A column name without its case and stray spaces."""
    return " ".join(str(name).replace("\ufeff", "").split()).casefold()


def find_column(name: str, columns: Sequence[str], source: str) -> int:
    matches = [i for i, column in enumerate(columns) if column == name]
    matches = matches or [i for i, column in enumerate(columns) if folded(column) == folded(name)]
    if not matches:
        raise PmleError(
            f"{source}: there is no column '{name}'. {suggest(name, columns, 'columns')}"
        )
    if len(matches) > 1:
        raise PmleError(
            f"{source}: columns {listed(i + 1 for i in matches)} are all named '{name}'. "
            "Rename all but one."
        )
    return matches[0]


def cell_text(value: object) -> str:
    """A cell as a user would type it: 3 and not 3.0."""
    if isinstance(value, float | np.floating):
        number = float(value)
        if number.is_integer() and abs(number) < EXACT_BELOW:
            return str(int(number))
    return str(value)


@lru_cache(maxsize=64)
def _names(names: tuple[str, ...]) -> pd.Index:
    """Making an index of text is a tenth of the time of a small fit."""
    return pd.Index(names, dtype=object)


def from_python(data: object, source: str, observed: Sequence[str]) -> Table:
    """A DataFrame, a dict of columns, or an array whose columns are the observed ones."""
    try:
        if hasattr(data, "to_pandas"):
            data = data.to_pandas()
        if isinstance(data, list | tuple) and data and all(isinstance(r, dict) for r in data):
            data = pd.DataFrame(list(data), dtype=object)  # each cell keeps its type beside a gap
        if isinstance(data, pd.Series):
            data = data.to_frame(observed[0] if observed else data.name or "y")
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = pd.DataFrame(data)
        # pandas copies arrays now and frames on write, so later edits by the user cannot reach us.
        if isinstance(data, pd.DataFrame):
            frame = pd.DataFrame(data).rename(columns=str)
        elif isinstance(data, dict):
            frame = _of_columns(data)
        else:
            frame = _of_array(data, observed)
    except (ValueError, TypeError) as error:
        raise ConfigError(
            (),
            f"{source} is not a table ({error}). Give a list of numbers, an array of rows and "
            "columns, a DataFrame, or columns of equal length.",
        ) from None
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return Table(frame, source, unnamed=not isinstance(data, pd.DataFrame | dict))


def _of_columns(columns: dict[object, object]) -> pd.DataFrame:
    """Beside a gap, pandas makes floats of whole numbers, which would round long codes."""
    frame = pd.DataFrame(columns).rename(columns=str)
    for name, cells in columns.items():
        may_be_rounded = isinstance(cells, list) and frame[str(name)].dtype == float
        if may_be_rounded and frame[str(name)].abs().max() >= EXACT_BELOW:
            frame[str(name)] = np.array(cells, object)
    return frame


def _of_array(cells: object, observed: Sequence[str]) -> pd.DataFrame:
    if type(cells) is np.ndarray and cells.dtype.kind in "biuf":
        frame = pd.DataFrame(cells.astype(float, "F"), copy=False)
    else:
        frame = pd.DataFrame(cells, copy=True)
    count = frame.shape[1]
    default = ["y"] if count == 1 else [f"y{i}" for i in range(count)]
    frame.columns = _names(tuple(observed if len(observed) == count else default))
    return frame
