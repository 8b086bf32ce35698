"""`Experiment`: the table of an experiment's fits, and its summary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

import pandas as pd

from pmle.errors import PmleError, listed, suggest
from pmle.experiments import wording
from pmle.experiments.performance import choices, naming, performance, without_estimate
from pmle.result.document import Block, Text, as_text
from pmle.result.encoding import Json, plain
from pmle.result.markup import as_html
from pmle.result.numbers import count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REFUSED = "refused"
_SHOWN_ROWS = 60
_SHOWN_REASONS = 3
_NUMERIC = ("estimate", "se", "lower", "upper", "truth", "rejected")


@dataclass(frozen=True, repr=False)
class Experiment:
    """The fits of a grid or a simulation study, as `pmle.experiment` and `pmle.load` return them.

    Attributes
    ----------
    name : str or None
        The config's name.
    keys : sequence of str
        The dotted keys that the grid varies.
    level : float
        The level of the intervals.
    fits : pandas.DataFrame
        A row for each parameter of each fit, and for each test of a term.
    remarks : sequence of str
        What else to know, such as that it is unfinished.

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
    remarks: Sequence[str] = ()
    _candidates: pd.Series | None = field(default=None, compare=False)  # by row of `fits`

    @classmethod
    def of(
        cls, config: Json, keys: Sequence[str], fits: Iterable[list[Json]], remarks: Sequence[str]
    ) -> Self:
        """From the config as plain data, and each fit's rows."""
        table = pd.DataFrame([row for rows in fits for row in rows])
        table = table.astype({name: float for name in _NUMERIC if name in table})
        candidates = table.pop("candidates") if "candidates" in table else None
        level = config["uncertainty"]["level"]
        return cls(config.get("name"), keys, level, table, remarks, candidates)

    @cached_property
    def _performance(self) -> pd.DataFrame:
        return performance(self.fits, self.keys) if "truth" in self.fits else pd.DataFrame()

    @cached_property
    def _choices(self) -> pd.DataFrame:
        return choices(self.fits.assign(candidates=self._candidates), self.keys)

    @property
    def _names(self) -> list[str]:
        return naming(self.fits, self.keys)

    @property
    def _one_level(self) -> float | None:
        return None if {"uncertainty", "uncertainty.level"} & set(self.keys) else self.level

    def summary(self) -> pd.DataFrame:
        """Bias, RMSE, coverage, width and rejection rate of simulated data; otherwise every fit."""
        return self._performance if len(self._performance) else self.fits

    def choices(self) -> pd.DataFrame:
        """How often each candidate was chosen. It is empty if there is only one model."""
        return self._choices

    def to_dict(self) -> Json:
        """The summary, as `pmle experiment --json` prints it."""
        rows = plain(self.summary().to_dict("records"))
        whole = {"format": 1, "name": self.name, "grid": list(self.keys), "table": rows}
        added = {"choices": plain(self._choices.to_dict("records")), "remarks": list(self.remarks)}
        return whole | {name: own for name, own in added.items() if own}

    def plot_kinds(self) -> list[str]:
        """Those of `choices`, `power` and `summary` that this experiment has."""
        table = self._performance
        has = {
            "choices": len(self._choices) > 0 and len(table) > 0,
            "power": len(table) > 0 and len(wording.tests_of_effects(table)) > 0,
            "summary": not len(table) or table["truth"].notna().any(),
        }
        return [kind for kind, is_there in has.items() if is_there] or ["summary"]

    def plot(self, kind: str | None = None) -> "Figure":
        """A figure along the grid's first key.

        Parameters
        ----------
        kind : str, optional
            One of `plot_kinds()`; by default the first.

        Examples
        --------
        >>> import pmle
        >>> data = {"simulate": {"n": 20, "parameters": {"mu": 3}}}
        >>> config = {"data": data, "model": {"family": "poisson"}, "experiment": {"replicates": 5}}
        >>> pmle.experiment(config).plot("summary").axes[0].get_title("left")
        'bias of mu'
        """
        from matplotlib import pyplot

        kinds = self.plot_kinds()
        if kind is not None and kind not in kinds:
            raise PmleError(
                f"This experiment has no plot '{kind}'. {suggest(kind, kinds, 'plots')}"
            )
        return self.draw(pyplot.figure(layout="constrained"), kind or kinds[0])

    def draw(self, figure: "Figure", kind: str) -> "Figure":
        """As `plot`, into a figure of one's own."""
        from pmle.experiments import plots

        if kind == "choices":
            return plots.choices(figure, self._choices, self._names)
        if kind == "power":
            tests = wording.tests_of_effects(self._performance)
            return plots.power(figure, tests, self._names, self._one_level)
        if len(self._performance):
            return plots.performance(figure, self._performance, self._names, self._one_level)
        return plots.estimates(figure, wording.by_method(self.fits), self._names)

    def headline(self) -> str:
        """Its name and its number of fits."""
        fitted = len(self.fits.drop_duplicates([*self.keys, "replicate"]))
        return f"{self.name or 'Experiment'} ({count(fitted, 'fit')})"

    def blocks(self, most: int) -> list[Block]:
        """The tables, each cut off at `most` rows, and the notes on them."""
        notes = [*self.remarks, *wording.doubts(self.fits, self.keys)]
        if len(self._performance):
            blocks = wording.measures(self._performance, self._names, most)
            notes = [*wording.notes_on(self._performance, self._one_level), *notes]
        else:
            blocks = wording.estimates(self.fits, self._names, most)
        if len(self._choices):
            blocks += wording.chosen(self._choices, self._names, most)
        if self.keys and (empty := without_estimate(self.fits, self.keys)):
            cells = listed(f"({wording.settings(cell, self.keys)})" for cell in empty)
            notes.append(f"No fit gave an estimate for {cells}.")
        return [*blocks, Text(notes)]

    def _printed(self) -> list[Block]:
        blocks = [Text([self.headline()], "title"), *self.blocks(_SHOWN_ROWS)]
        if "reason" in self.fits:
            reasons = self.fits["reason"].dropna().unique()[:_SHOWN_REASONS]
            blocks.append(Text([f"Refused: {reason}" for reason in reasons]))
        return blocks

    def __repr__(self) -> str:
        return as_text(self._printed()).rstrip()

    def _repr_html_(self) -> str:
        return as_html(self._printed())
