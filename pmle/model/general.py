"""One family or any mixture of them, with formulas and truncation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.config.formula import offset_formula
from pmle.config.schema import ParameterConfig, Truncation
from pmle.data.design import Design
from pmle.errors import ConfigError, Key, listed
from pmle.families import GAUSSIAN_MIXTURE, MIXTURE
from pmle.families.family import Family
from pmle.families.links import LINKS, REAL, TRIALS, Link, Range
from pmle.model.entry import (
    UNBOUNDED,
    Entry,
    alike,
    check_names,
    check_range,
    count_free,
    kept_weights,
    only,
    read_bounds,
    weight_entry,
)


@dataclass(frozen=True)
class Parameter:
    name: str
    range: Range
    link: Link
    fixed: float | None = None
    column: str | None = None
    formula: str | None = None
    offset: str | None = None  # its key in `Rows.known`
    bounds: tuple[float, float] = UNBOUNDED
    start: float | None = field(default=None, compare=False)

    @property
    def is_free(self) -> bool:
        return self.fixed is None and self.column is None


@dataclass(frozen=True)
class Component:
    family: Family
    parameters: tuple[Parameter, ...]

    def __getitem__(self, name: str) -> Parameter:
        return next(parameter for parameter in self.parameters if parameter.name == name)

    @property
    def has_kink(self) -> bool:
        """Whether the likelihood has a kink in a free parameter."""
        return bool(
            self.family.kink and self.family.location and self[self.family.location].is_free
        )


@dataclass(frozen=True, eq=False)
class GeneralSpec:
    components: tuple[Component, ...]
    weights: Array  # NaN where free
    columns: tuple[str, ...]
    designs: Mapping[str, Design]
    truncated: tuple[float | str, float | str] = UNBOUNDED  # a name is a column
    is_mixture: bool = False
    covariance: str | None = None  # set if declared as a Gaussian mixture
    order: tuple[int, ...] = ()  # the declared position of each component

    @property
    def count(self) -> int:
        return len(self.components)

    @property
    def family_name(self) -> str:
        if self.is_mixture:
            return GAUSSIAN_MIXTURE if self.covariance else MIXTURE
        return self.components[0].family.name

    @property
    def title(self) -> str:
        if self.covariance:
            return f"{GAUSSIAN_MIXTURE}, {self.count} {self.covariance}"
        names = " + ".join(component.family.name for component in self.components)
        formulas = [f"{p.name} ~ {p.formula}" for p in self.parameters if p.formula]
        return "; ".join([names, *dict.fromkeys(formulas)])

    @property
    def parameters(self) -> list[Parameter]:
        return [parameter for component in self.components for parameter in component.parameters]

    @property
    def is_discrete(self) -> bool:
        return self.components[0].family.support.whole

    @property
    def is_truncated(self) -> bool:
        return self.truncated != UNBOUNDED

    @property
    def has_covariates(self) -> bool:
        """Whether the distribution differs from row to row."""
        by_column = any(isinstance(limit, str) for limit in self.truncated)
        return by_column or any(p.formula or p.column for p in self.parameters)

    def is_tied(self, parameter: Parameter) -> bool:
        return self.covariance == "tied" and parameter.name == self.components[0].family.scale

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        entries: list[Entry] = []
        for k, component in enumerate(self.components):
            number = k if self.is_mixture else None
            entries += [weight_entry(k, self.weights)] if self.is_mixture else []
            for p in component.parameters:
                shared = k > 0 and self.is_tied(p)
                if p.formula:
                    terms = self.designs[p.formula].terms
                    entries += [
                        Entry(p.name, REAL, number, (term,), shared=shared) for term in terms
                    ]
                elif p.column is None:
                    entries.append(Entry(p.name, p.range, number, (), p.fixed, p.bounds, shared))
        return tuple(entries)

    @cached_property
    def places(self) -> dict[tuple[int, str], slice]:
        """Where each component's parameter stands among the entries."""
        places: dict[tuple[int, str], slice] = {}
        for position, entry in enumerate(self.entries):
            key = (entry.component or 0, entry.name)
            places[key] = slice(places[key].start if key in places else position, position + 1)
        return places

    @cached_property
    def handful(self) -> Array:
        """For each component, the effective size below which it may be spurious."""
        handful = np.zeros(self.count)
        for k, component in enumerate(self.components if self.count > 1 else ()):
            own = [
                e for e in self.entries if e.component == k and e.name != "w" and e.fixed is None
            ]
            spreads = [p for p in component.parameters if p.is_free and not self.is_tied(p)]
            can_narrow = len(component.parameters) > 1 and not self.is_discrete
            if can_narrow and any(p.name != component.family.location for p in spreads):
                handful[k] = 3 * max(len(own), 2)
        return handful

    @property
    def free_count(self) -> int:
        return count_free(self.entries)

    @property
    def sorting_groups(self) -> list[list[int]]:
        """Components that are reported in the order of their means."""
        return [list(range(self.count))] if self.covariance else alike(self.components)

    @property
    def exchangeable(self) -> list[list[int]]:
        """Components that can trade places without changing the likelihood."""
        return alike(list(zip(self.components, map(str, self.weights))))

    def reordered(self, order: Sequence[int]) -> Self:
        return replace(
            self,
            components=tuple(self.components[k] for k in order),
            weights=kept_weights(self.weights, order),
            order=tuple(self.order[k] for k in order),
        )


def read_component(family: Family, given: Mapping[str, ParameterConfig], at: Key) -> Component:
    check_names(given, list(family.parameters), at)
    return Component(
        family,
        tuple(
            _read_parameter(family, name, given.get(name) or _FREE, (*at, "parameters", name))
            for name in family.parameters
        ),
    )


_FREE = ParameterConfig()


def _read_parameter(family: Family, name: str, config: ParameterConfig, at: Key) -> Parameter:
    allowed = family.parameters[name]
    plain = Parameter(name, allowed, allowed.link)
    for setting in ("fixed", "start"):
        if isinstance(getattr(config, setting), list):
            raise ConfigError(
                (*at, setting), f"{getattr(config, setting)} is a list. Give a number."
            )
    if config.column is not None:
        only(config, ("column",), at, "together with column")
        return replace(plain, column=config.column)
    if config.fixed is not None:
        only(config, ("fixed", "bounds"), at, "together with fixed")
        edges = [edge for parameter, edge in family.limits if parameter == name]
        check_range(np.array(config.fixed, float), allowed, (*at, "fixed"), edges)
        read_bounds(config, allowed, at)
        if allowed is TRIALS and config.fixed % 1:
            raise ConfigError((*at, "fixed"), f"{config.fixed} is not whole. Give {allowed.words}.")
        return replace(plain, fixed=float(config.fixed))
    if allowed is TRIALS:
        raise ConfigError(
            at, f"{family.name} needs {name}. Give it as {{fixed: 10}} or {{column: trials}}."
        )
    link = LINKS[config.link] if config.link else allowed.link
    if link.upper == 1 and allowed.upper > 1:
        valid = listed(name for name, other in LINKS.items() if other.upper > 1)
        raise ConfigError((*at, "link"), f"{link.name} is for probabilities. Use one of {valid}.")
    if config.formula or config.offset:
        only(config, ("formula", "offset", "link"), at, "together with a formula or offset")
        offset = offset_formula(config.offset) if config.offset else None
        return replace(plain, link=link, formula=config.formula or "1", offset=offset)
    if config.start is not None:
        check_range(np.array(config.start, float), allowed, (*at, "start"))
    return replace(plain, bounds=read_bounds(config, allowed, at), start=config.start)


def read_truncation(config: Truncation | None, at: Key) -> tuple[float | str, float | str]:
    if config is None:
        return UNBOUNDED
    lower = -math.inf if config.lower is None else config.lower
    upper = math.inf if config.upper is None else config.upper
    if isinstance(lower, float) and isinstance(upper, float) and lower >= upper:
        raise ConfigError((*at, "truncated"), f"{lower:g} is not below {upper:g}. Swap the limits.")
    return lower, upper
