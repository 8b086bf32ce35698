"""`Experiment`: the table of an experiment's fits, and its summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from pmle.experiments.performance import performance
from pmle.result.document import Block, Table, Text, as_text
from pmle.result.encoding import Json, plain
from pmle.result.markup import as_html
from pmle.result.numbers import brief, to_precision
from pmle.result.summary import count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_ROWS = 60
_SHOWN_REASONS = 3


@dataclass(frozen=True, repr=False)
class Experiment:
    """The fits of a grid or a simulation study, as `pmle.experiment` returns them.

    Attributes
    ----------
    name : str or None
        The config's name.
    keys : sequence of str
        The dotted keys that the grid varies.
    level : float
        The level of the intervals.
    fits : pandas.DataFrame
        A row for each parameter of each fit.

    Examples
    --------
    >>> import pmle
    >>> config = {"model": {"family": "normal"}}
    >>> config["experiment"] = {"grid": {"model.family": ["normal", "laplace"]}}
    >>> done = pmle.experiment(config, [1.0, 2.0, 6.0])
    >>> done.summary().query("parameter == 'mu'")["estimate"].round(2).tolist()
    [3.0, 2.0]
    """

    name: str | None
    keys: Sequence[str]
    level: float
    fits: pd.DataFrame

    @cached_property
    def _performance(self) -> pd.DataFrame:
        return performance(self.fits, self.keys) if "truth" in self.fits else pd.DataFrame()

    def summary(self) -> pd.DataFrame:
        """Bias, RMSE and coverage where the truth is known, and otherwise every fit."""
        return self._performance if len(self._performance) else self.fits

    def to_dict(self) -> Json:
        """The summary, as `pmle experiment --json` prints it."""
        rows = plain(self.summary().to_dict("records"))
        return {"format": 1, "name": self.name, "grid": list(self.keys), "table": rows}

    def plot(self) -> "Figure":
        """A figure of the summary along the grid's first key."""
        from matplotlib import pyplot

        from pmle.report.studies import draw_study

        figure = pyplot.figure(layout="constrained")
        return draw_study(figure, self.summary(), self.keys, self.level)

    def _blocks(self) -> list[Block]:
        rows, notes = self.to_dict()["table"], []
        if len(self._performance):
            measures, cells_of = ["bias", "RMSE", "coverage", "failed"], _performance_cells
            notes.append(f"Monte Carlo errors are in brackets. Intervals are at {self.level:.0%}.")
        else:
            measures, cells_of = ["estimate", "std. error", "BIC", "status"], _estimate_cells
        if (hidden := len(rows) - _SHOWN_ROWS) > 0:
            notes.append(f"{hidden:,} more rows are in the JSON and the saved table.")
        if "reason" in self.fits:
            reasons = self.fits["reason"].dropna().unique()[:_SHOWN_REASONS]
            notes += [f"Refused: {reason}" for reason in reasons]
        header = [", ".join(key.rpartition(".")[2] for key in self.keys), "", *measures]
        cells = [
            [", ".join(str(row[key]) for key in self.keys), *cells_of(row)]
            for row in rows[:_SHOWN_ROWS]
        ]
        fitted = len(self.fits.drop_duplicates([*self.keys, "replicate"]))
        return [
            Text([f"{self.name or 'Experiment'} ({count(fitted, 'fit')})"], "title"),
            Table(header, cells, (0, 1)),
            Text(notes),
        ]

    def __repr__(self) -> str:
        return as_text(self._blocks()).rstrip()

    def _repr_html_(self) -> str:
        return as_html(self._blocks())


def _performance_cells(row: Json) -> list[str]:
    cells = [row["parameter"] if row["method"] == "mle" else f"{row['parameter']} post."]
    for measure in ("bias", "rmse", "coverage"):
        error = row[f"{measure}_mcse"]
        shown, shown_error = to_precision([row[measure], error], error)
        cells.append(f"{shown} ({shown_error})")
    return [*cells, str(row["failed"])]


def _estimate_cells(row: Json) -> list[str]:
    estimate, se = to_precision([row["estimate"], row["se"]], row["se"])
    return [row["parameter"] or "", estimate, se, brief(row["bic"], 6), row["status"]]
