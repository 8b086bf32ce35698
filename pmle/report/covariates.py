"""A regression's covariates and groups, in the terms that its plots need."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config import formula
from pmle.data.roles import roles_of
from pmle.fitting.state import FitState
from pmle.model.regressions import regressions
from pmle.report.style import literal
from pmle.report.view import some_rows
from pmle.result.numbers import brief, interval_heading
from pmle.result.schema import Result

_MOST_ROWS = 20_000  # that typical values are taken from
_MOST_GROUPS = 9  # whose models are rebuilt


@dataclass
class Covariates:
    state: FitState
    chosen: Sequence[str] = ()

    @cached_property
    def results(self) -> dict[str, Result]:
        """Of each group with an estimate, or of the fit itself."""
        return {name: fit for name, fit in self.state.result.fits.items() if fit.is_usable}

    @cached_property
    def parts(self) -> dict[str, FitState]:
        """The fit itself, or some groups spread evenly from the first to the last."""
        if not self.state.result.groups:
            return dict.fromkeys(self.results, self.state)
        names = list(self.results)
        places = np.linspace(0, len(names) - 1, min(len(names), _MOST_GROUPS)).round().astype(int)
        return {names[place]: self.state.group(names[place]) for place in places}

    @cached_property
    def quantile_levels(self) -> list[float]:
        """Each group's, if the groups are a list of quantiles."""
        model = self.state.result.model
        if model.group_by or not model.quantiles:
            return []
        return [float(name) for name in self.results]

    @property
    def with_intervals(self) -> str:
        """For a title."""
        result = self.state.result
        return (
            f", with {interval_heading(result.intervals.level)}s" if result.has_sample_size else ""
        )

    def group_label(self, name: str) -> str:
        return f"{name} quantile" if self.quantile_levels else literal(name, 24)

    @cached_property
    def formulas(self) -> list[str]:
        if not roles_of(self.state.config).formulas:  # then no group's model need be rebuilt
            return []
        every = (own for part in self.parts.values() for own in regressions(part.model))
        return list(dict.fromkeys(own.design.formula for own in every))

    @cached_property
    def names(self) -> list[str]:
        """The columns that have coefficients, as those of an offset do not."""
        return list(dict.fromkeys(c for t in self.formulas for c in formula.inspect(t).columns))

    @cached_property
    def frame(self) -> pd.DataFrame:
        return some_rows(self.state, _MOST_ROWS)

    @cached_property
    def weights(self) -> Array:
        name = self.state.observations.roles.weights
        return self.frame[name].to_numpy() if name else np.ones(len(self.frame))

    def with_unlike_levels(self) -> list[str]:
        """The factors of which some group lacks a level."""
        designs = (d for part in self.parts.values() for d in part.model.designs.values())
        found = {(name, tuple(own)) for design in designs for name, own in design.levels.items()}
        return sorted(name for name, n in Counter(name for name, _ in found).items() if n > 1)

    def is_factor(self, name: str) -> bool:
        is_marked = any(name in formula.inspect(text).factors for text in self.formulas)
        return is_marked or self.frame[name].dtype != float

    def seen(self, name: str) -> Array:
        """The distinct values, in order."""
        return self.frame[name].drop_duplicates().sort_values().to_numpy()

    def commonest(self, name: str) -> Array:
        """The levels, by descending weight."""
        totals = pd.Series(self.weights).groupby(self.frame[name].array, observed=True).sum()
        return totals.sort_values(ascending=False, kind="stable").index.to_numpy()

    def quantiles(self, name: str, levels: Sequence[float]) -> Array:
        """Each is a value that was seen, so a column of 0 and 1 is never at 0.5."""
        return np.quantile(self.frame[name], levels, weights=self.weights, method="inverted_cdf")

    def spread(self, name: str) -> float:
        return float(np.sqrt(np.cov(self.frame[name], aweights=self.weights, ddof=0)))

    def is_date(self, name: str) -> bool:
        return self.state.result.model.is_date(name)

    def worded(self, name: str, value: object, letters: int = 24) -> str:
        if not isinstance(value, float):
            return literal(value, letters)
        if self.is_date(name):
            return str(np.datetime64(math.floor(value), "D"))
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e9 else brief(value, 4)


def without_levels(term: str) -> str:
    return re.sub(r"\[[^\]]*\]", "", term)


def is_in(column: str, term: str) -> bool:
    """Whether a coefficient's term, such as `log(x):g[T.a]`, uses a column."""
    if column not in term:
        return False
    bare = term if "[" in column else without_levels(term)
    return bool(re.search(rf"(?<![\w.]){re.escape(column)}(?![\w.(])", bare))
