"""One line of a parameter table, and the checks that all kinds of model share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.config.schema import ParameterConfig
from pmle.errors import ConfigError, Key, suggest
from pmle.families.links import PROBABILITY, Range

UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Entry:
    name: str
    range: Range
    component: int | None = None
    index: tuple[str, ...] = ()  # a formula's term, or the columns of a mean or covariance
    fixed: float | None = None
    bounds: tuple[float, float] = UNBOUNDED
    shared: bool = False  # it repeats the first component's value

    @property
    def label(self) -> str:
        parts = [*([] if self.component is None else [str(self.component)]), *self.index]
        return f"{self.name}[{', '.join(parts)}]" if parts else self.name


def weight_entry(component: int, held: Array) -> Entry:
    """A lone free weight is whatever the held ones leave, so it is held too."""
    free = np.isnan(held)
    weight = held[component] if not free[component] else None
    if free[component] and free.sum() == 1:
        weight = 1 - np.nansum(held)
    return Entry("w", PROBABILITY, component, fixed=None if weight is None else float(weight))


def alike(items: Sequence[object]) -> list[list[int]]:
    """The positions of equal items, in groups."""
    firsts = [items.index(item) for item in items]
    return [[k for k, first in enumerate(firsts) if first == f] for f in dict.fromkeys(firsts)]


def in_component_order(entries: Sequence[Entry], values: Array, order: Iterable[int]) -> Array:
    components = np.array([entry.component for entry in entries])
    return np.concatenate([values[components == k] for k in order])


def kept_weights(held: Array, order: Sequence[int]) -> Array:
    """The held weights of some components, which must still sum to 1 if none is free."""
    kept = held[list(order)]
    return kept if len(kept) == len(held) or np.isnan(kept).any() else kept / kept.sum()


def count_free(entries: Sequence[Entry]) -> int:
    """Free weights sum to a known total, which takes one parameter away."""
    free = [entry for entry in entries if entry.fixed is None and not entry.shared]
    return len(free) - any(entry.name == "w" for entry in free)


def check_names(given: Mapping[str, ParameterConfig], valid: Sequence[str], at: Key) -> None:
    for name in given:
        if name not in valid:
            problem = f"this model has no parameter '{name}'. {suggest(name, valid, 'parameters')}"
            raise ConfigError((*at, "parameters", name), problem)


def only(config: ParameterConfig, allowed: Sequence[str], at: Key, why: str) -> None:
    for setting in config.model_dump(exclude_none=True):
        if setting not in allowed:
            raise ConfigError(
                (*at, setting), f"{setting} cannot be used {why}. Remove one of them."
            )


def per_component(value: object, count: int, width: int, at: Key) -> Array:
    """(components, width), NaN where nothing is given. One number stands for them all."""
    items = value if isinstance(value, list) else [value] * count
    rows = [item if isinstance(item, list) else [item] * width for item in items]
    if len(rows) != count or any(len(row) != width or list in map(type, row) for row in rows):
        each = f", each a list of {width} numbers" if width > 1 else ""
        raise ConfigError(
            at,
            f"{value} does not fit {count} component(s). Give one entry for each{each}; "
            "null leaves a value free.",
        )
    return np.array(rows, float).reshape(count, width)


def check_range(values: Array, allowed: Range, at: Key, edges: Sequence[float] = ()) -> None:
    for value in np.ravel(values):
        if not (np.isnan(value) or allowed.lower < value < allowed.upper or value in edges):
            raise ConfigError(at, f"{value:g} is outside its range. Give a value {allowed.words}.")


def read_bounds(config: ParameterConfig, allowed: Range, at: Key) -> tuple[float, float]:
    """A bound at the edge of the parameter's own range bounds nothing."""
    if config.bounds is None:
        return UNBOUNDED
    lower, upper = (end if bound is None else bound for bound, end in zip(config.bounds, UNBOUNDED))
    if not max(lower, allowed.lower) < min(upper, allowed.upper):
        raise ConfigError(
            (*at, "bounds"),
            f"{list(config.bounds)} leaves no room. Give a lower and then a larger upper bound, "
            f"for a parameter that is {allowed.words}.",
        )
    for setting in ("start", "fixed"):
        for value in _flat(getattr(config, setting)):
            if not lower <= value <= upper:
                problem = f"{value:g} is outside the bounds {list(config.bounds)}. Change either."
                raise ConfigError((*at, setting), problem)
    return (
        lower if lower > allowed.lower else -math.inf,
        upper if upper < allowed.upper else math.inf,
    )


def _flat(value: object) -> list[float]:
    if isinstance(value, list):
        return [number for item in value for number in _flat(item)]
    return [value] if isinstance(value, int | float) else []


def read_weights(config: ParameterConfig, count: int, at: Key) -> tuple[Array, Array]:
    """The held weights and the starting ones."""
    only(config, ("fixed", "start"), at, "on the weights of a mixture")
    both = []
    for setting in ("fixed", "start"):
        weights = per_component(getattr(config, setting), count, 1, (*at, setting))[:, 0]
        check_range(weights, PROBABILITY, (*at, setting), edges=(1.0,) if count == 1 else ())
        total, complete = np.nansum(weights), not np.isnan(weights).any()
        if abs(total - 1) > 1e-6 if complete else total >= 1:
            target = "sum to 1" if complete else "leave a share for the free ones"
            raise ConfigError(
                (*at, setting), f"the weights sum to {total:.8g}. Make them {target}."
            )
        both.append(weights / total if complete else weights)
    return both[0], both[1]
