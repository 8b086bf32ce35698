"""Reads the settings of parameters from a config, and refuses those that cannot hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.config.formula import offset_formula
from pmle.config.schema import ParameterConfig, Truncation
from pmle.errors import ConfigError, Key, listed, suggest
from pmle.families.family import Family
from pmle.families.links import LINKS, PROBABILITY, TRIALS, Range
from pmle.model.components import Univariate
from pmle.model.mixing import Mixing
from pmle.model.parameters import UNBOUNDED, Parameter

FREE = ParameterConfig()
_SUM_TOLERANCE = 1e-6  # lets thirds be typed to six digits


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


def read_mixing(config: ParameterConfig, count: int, at: Key) -> Mixing:
    if config is FREE:
        return Mixing.all_free(count)
    if config.formula:
        only(config, ("formula",), at, "together with a formula on the weights")
        return replace(Mixing.all_free(count), formula=config.formula if count > 1 else None)
    only(config, ("fixed", "start"), at, "on the weights of a mixture")
    held = _read_weights(config.fixed, count, (*at, "fixed"))
    return Mixing(held, _read_weights(config.start, count, (*at, "start")))


def _read_weights(value: object, count: int, at: Key) -> Array:
    weights = per_component(value, count, 1, at)[:, 0]
    check_range(weights, PROBABILITY, at, edges=(1.0,) if count == 1 else ())
    total = np.nansum(weights)
    if np.isnan(weights).any():
        if total >= 1:
            problem = f"the weights sum to {total:.8g}. Make them leave a share for the free ones."
            raise ConfigError(at, problem)
        return weights
    if abs(total - 1) > _SUM_TOLERANCE:
        raise ConfigError(at, f"the weights sum to {total:.8g}. Make them sum to 1.")
    return weights / total


def read_univariate(family: Family, given: Mapping[str, ParameterConfig], at: Key) -> Univariate:
    check_names(given, list(family.parameters), at)
    parameters = (
        _read_parameter(family, name, given.get(name, FREE), (*at, "parameters", name))
        for name in family.parameters
    )
    return Univariate(family, tuple(parameters))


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
    if (config.formula or config.offset) and name in family.support_limits:
        problem = f"{name} is an end of the support, which no smooth fit can place. Remove this."
        raise ConfigError((*at, "formula" if config.formula else "offset"), problem)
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
