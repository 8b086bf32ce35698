"""Which columns a config uses, and for what."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config import formula
from pmle.config.schema import Config, DataConfig, Event, Except, Interval
from pmle.data.exposure import exposure_offsets
from pmle.errors import ConfigError, listed
from pmle.families import CATEGORICAL, GAUSSIAN_MIXTURE, LATENT_CLASS
from pmle.io.levels import as_known
from pmle.io.table import folded
from pmle.result.schema import Reading

_BY_LEVEL = (CATEGORICAL, LATENT_CLASS)


@dataclass(frozen=True)
class Roles:
    observed: tuple[str, ...]  # the lower and upper limit, if `interval`
    interval: bool = False
    weights: str | None = None
    event: str | None = None
    groups: tuple[str, ...] = ()
    known: tuple[str, ...] = ()  # columns that give a parameter or a truncation limit
    formulas: tuple[str, ...] = ()
    offsets: tuple[str, ...] = ()  # each as a formula of one term
    by_level: bool = False  # the observed cells are names, and not numbers
    exposures: tuple[str, ...] = ()  # offsets that are minus infinity where a count must be 0
    seen: tuple[str, ...] = ()  # the levels of `event` that mean seen, if it is not 0 and 1
    censored_cells: bool = False
    excepted: tuple[str, ...] | None = None  # if given, every other numeric column is observed
    takes_several: bool = False  # every candidate can fit several columns
    uses_incomplete: bool = False  # a row counts even if some of its observed cells are empty
    labels: str | None = None  # the column of known classes
    id: str | None = None
    cluster: str | None = None
    measured: tuple[str, ...] = ()  # with `by_level`, the columns that hold numbers after all
    # The rest is decided from the cells.
    passed_over: tuple[str, ...] = ()  # not observed, because they are not numeric
    factors: tuple[str, ...] = ()  # covariates that hold words
    readings: Mapping[str, Reading] = field(default_factory=dict)
    marks: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by file and column
    merged: Mapping[str, dict[str, str]] = field(default_factory=dict)  # spellings of one level

    @property
    def signs(self) -> str | None:
        """The column that is added for the signs of censored cells."""
        return f"{self.observed[0]} <>" if self.censored_cells and self.observed else None

    def are_seen(self, levels: Iterable[str]) -> Array:
        words = pd.Categorical([folded(level) for level in levels])
        seen = sorted({folded(word) for word in self.seen})
        return np.asarray(as_known(words, seen).codes >= 0)

    @property
    def categorical(self) -> tuple[str, ...]:
        measured = {folded(name) for name in self.measured}
        return tuple(n for n in self.observed if self.by_level and folded(n) not in measured)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """One name for each dimension of the observations."""
        return (" to ".join(self.observed),) if self.interval else self.observed

    @property
    def optional(self) -> tuple[str, ...]:
        """The observed columns in which a row that counts may have an empty cell."""
        if not self.uses_incomplete or len(self.outcomes) < 2:
            return ()
        return tuple(name for name in self.observed if name not in self.covariates)

    @property
    def covariates(self) -> tuple[str, ...]:
        uses = (formula.inspect(text) for text in (*self.formulas, *self.offsets))
        return tuple(dict.fromkeys(column for use in uses for column in use.columns))

    @property
    def labelled(self) -> tuple[str, ...]:
        """The columns whose cells are names: categorical ones, groups, and those inside C()."""
        uses = [formula.inspect(text) for text in (*self.formulas, *self.offsets)]
        counted = {*self.numeric, *(n for use in uses for n in use.columns if n not in use.factors)}
        names = (
            *self.categorical,
            *self.groups,
            *filter(None, [self.labels, self.cluster]),
            *(name for use in uses for name in sorted(use.factors)),
        )
        labelled = [*(name for name in names if name not in counted), *self.factors]
        if self.event and self.seen:
            labelled.append(self.event)
        return tuple(dict.fromkeys(labelled))

    @property
    def numeric(self) -> tuple[str, ...]:
        categorical = self.categorical
        measured = (name for name in self.observed if name not in categorical)
        coded = None if self.seen else self.event
        return (*measured, *filter(None, (self.weights, coded)), *self.known)

    @property
    def columns(self) -> tuple[str, ...]:
        names = (
            *self.observed,
            *self.numeric,
            self.event,
            self.labels,
            *self.groups,
            *self.covariates,
            self.cluster,
        )
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def carried(self) -> tuple[str, ...]:
        """The id, unless it is one of `columns`. It is kept as it is, and may have empty cells."""
        return () if self.id is None or self.id in self.columns else (self.id,)


def roles_of(config: Config) -> Roles:
    data, models = config.data, [model for _, model in config.models]
    parameters = [p for model in models for p in model.every_parameter()]
    windows = [model.truncated for model in models if model.truncated]
    known = [p.column for p in parameters] + [x for t in windows for x in (t.lower, t.upper)]
    formulas = [p.formula or "1" for p in parameters if p.formula or p.offset]
    offsets = [formula.offset_formula(p.offset) for p in parameters if p.offset]
    observed, excepted = [], None
    if isinstance(data.observed, Except):
        excepted = tuple(_list(data.observed.names))
    elif isinstance(data.observed, Interval):
        observed = [data.observed.lower, data.observed.upper]
    else:
        observed = _list(data.observed)
    by_level = any(model.family in _BY_LEVEL for model in models)
    _check_uses(data, observed, by_level)
    if by_level:
        _check_levels(config)
    event = data.event
    return Roles(
        observed=tuple(observed),
        interval=isinstance(data.observed, Interval),
        weights=data.weights,
        event=event.column if isinstance(event, Event) else event,
        groups=tuple(_list(data.group_by)),
        known=tuple(dict.fromkeys(name for name in known if isinstance(name, str))),
        formulas=tuple(dict.fromkeys(formulas)),
        offsets=tuple(dict.fromkeys(offsets)),
        by_level=by_level,
        exposures=exposure_offsets(config),
        seen=tuple(_list(event.seen)) if isinstance(event, Event) else (),
        censored_cells=bool(data.censored_cells),
        excepted=excepted,
        takes_several=all(model.family == GAUSSIAN_MIXTURE for model in models),
        uses_incomplete=data.incomplete == "use",
        labels=data.labels,
        id=data.id,
        cluster=data.cluster,
        measured=_measured(config),
        factors=config.factors,
    )


def _check_uses(data: DataConfig, observed: list[str], by_level: bool) -> None:
    if len({folded(name) for name in observed}) < len(observed):
        problem = f"{listed(observed)} repeats a column. List each once."
        raise ConfigError(("data", "observed"), problem)
    if data.event and len(observed) > 1:
        raise ConfigError(("data", "event"), "this needs a single observed column. Remove one key.")
    if data.censored_cells and (data.event or len(observed) > 1 or by_level):
        problem = "this needs a single observed column of numbers, and no data.event. Remove it."
        raise ConfigError(("data", "censored_cells"), problem)
    if data.labels and folded(data.labels) in map(folded, [*observed, *_list(data.group_by)]):
        problem = f"'{data.labels}' is also observed, or a group. Give it one use."
        raise ConfigError(("data", "labels"), problem)
    if data.cluster and folded(data.cluster) in map(folded, [*observed, data.labels or ""]):
        problem = f"'{data.cluster}' is also observed, or the labels. Give it one use."
        raise ConfigError(("data", "cluster"), problem)


def _measured(config: Config) -> tuple[str, ...]:
    """The columns of numbers among latent classes, on which all candidates must agree."""
    latent = [(at, model) for at, model in config.models if model.family == LATENT_CLASS]
    for at, model in latent[1:]:
        if set(map(folded, model.measured)) != set(map(folded, latent[0][1].measured)):
            problem = "candidates must have the same categorical columns. Fit this on its own."
            raise ConfigError((*at, "columns"), problem)
    return tuple(latent[0][1].measured) if latent else ()


def _check_levels(config: Config) -> None:
    """Refuses what a model that reads its values as names cannot do."""
    first = next(at for at, model in config.models if model.family in _BY_LEVEL)
    all_latent = all(model.family == LATENT_CLASS for _, model in config.models)
    if len(config.models) > 1 and not all_latent:
        problem = (
            "this reads the values as names, so it has no rival candidates. Fit it on its own."
        )
        raise ConfigError((*first, "family"), problem)
    if config.data.event or isinstance(config.data.observed, Interval):
        problem = "levels have no order, so they cannot be censored. Name one observed column."
        raise ConfigError(("data", "event" if config.data.event else "observed"), problem)
    if config.uncertainty.derived.needs_numbers:
        problem = "levels have no mean or quantiles. Remove this, or keep only expressions."
        raise ConfigError(("uncertainty", "derived"), problem)
    if all_latent and config.goodness:
        problem = f"{LATENT_CLASS} has no such test. Remove this, and compare numbers of classes."
        raise ConfigError(("goodness",), problem)


def _list(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []
