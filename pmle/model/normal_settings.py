"""Reads the components of a Gaussian mixture, whose settings are lists by component."""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from pmle.arrays import Array
from pmle.config.schema import ParameterConfig
from pmle.errors import ConfigError, Key
from pmle.families.continuous import NORMAL
from pmle.families.links import POSITIVE, REAL
from pmle.model.components import Component, MultivariateNormal, Univariate
from pmle.model.covariance import CODES, CovarianceForm
from pmle.model.mixing import WEIGHT
from pmle.model.parameters import Entry
from pmle.model.settings import (
    FREE,
    check_names,
    check_range,
    only,
    per_component,
    read_bounds,
    read_univariate,
)

Given = Mapping[str, ParameterConfig]


def read_normals(
    given: Given, count: int, form: CovarianceForm, columns: tuple[str, ...], at: Key
) -> tuple[Component, ...]:
    if not given:
        return (_free_normal(form, columns),) * count
    return _normals(given, count, form, columns, at)


@lru_cache(len(CODES))
def _free_normal(form: CovarianceForm, columns: tuple[str, ...]) -> Component:
    """Read once for all the candidates of a form."""
    return _normals({}, 1, form, columns, ())[0]


def _normals(
    given: Given, count: int, form: CovarianceForm, columns: tuple[str, ...], at: Key
) -> tuple[Component, ...]:
    spread_name = "cov" if form.is_correlated(len(columns)) else "sigma"
    check_names(given, (WEIGHT, "mu", spread_name), at)
    if len(columns) == 1:
        return _of_one_column(given, count, form, at)
    at = (*at, "parameters")
    why = "in a Gaussian mixture of several columns"
    mu, spread = given.get("mu", FREE), given.get(spread_name, FREE)
    only(mu, ("fixed", "start", "bounds"), (*at, "mu"), why)
    allowed: tuple[str, ...] = (
        ("fixed", "start", "bounds") if spread_name == "sigma" else ("fixed", "start")
    )
    if form.is_partly_tied:
        allowed, why = ("start",), f"with covariance: {form.name}, which ties the spreads together"
    only(spread, allowed, (*at, spread_name), why)
    means = _means(mu, count, columns, (*at, "mu"))
    read_spreads = _sigmas if spread_name == "sigma" else _covariances
    spreads = read_spreads(spread, count, form, columns, (*at, spread_name))
    return tuple(map(MultivariateNormal, means, spreads))


def _of_one_column(
    given: Given, count: int, form: CovarianceForm, at: Key
) -> tuple[Univariate, ...]:
    by_component: list[dict[str, ParameterConfig]] = [{} for _ in range(count)]
    for name in NORMAL.parameters:
        config = given.get(name, FREE)
        is_tied = form.is_tied and name == NORMAL.scale
        held, start = _held_and_start(config, count, 1, is_tied, (*at, "parameters", name))
        for k, settings in enumerate(by_component):
            fixed = _or_none(held[k, 0])
            begin = _or_none(start[k, 0]) if fixed is None else None
            settings[name] = config.model_copy(update={"fixed": fixed, "start": begin})
    return tuple(read_univariate(NORMAL, settings, at) for settings in by_component)


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _held_and_start(
    config: ParameterConfig, count: int, width: int, is_tied: bool, at: Key
) -> list[Array]:
    """Each is (components, width), with NaN where nothing is given."""
    both = []
    for setting in ("fixed", "start"):
        values = per_component(getattr(config, setting), count, width, (*at, setting))
        both.append(_tied(values, (*at, setting)) if is_tied else values)
    return both


def _tied(values: Array, at: Key) -> Array:
    given = values[~np.isnan(values).any(1)]
    if (given != given[:1]).any():
        raise ConfigError(at, "tied components share one value, but these differ. Give just one.")
    return np.broadcast_to(given[0], values.shape) if len(given) else values


def _by_component(kinds: list[Entry], held: Array, start: Array) -> list[tuple[Entry, ...]]:
    """The same entries for each component, with its own held and starting values."""
    if np.isnan(held).all() and np.isnan(start).all():
        return [tuple(kinds)] * len(held)
    return [
        tuple(
            Entry(e.name, e.range, None, e.index, _or_none(fixed), e.bounds, start=_or_none(begin))
            for e, fixed, begin in zip(kinds, own_held, own_start)
        )
        for own_held, own_start in zip(held, start)
    ]


def _means(
    config: ParameterConfig, count: int, columns: tuple[str, ...], at: Key
) -> list[tuple[Entry, ...]]:
    held, start = _held_and_start(config, count, len(columns), False, at)
    bounds = read_bounds(config, REAL, at)
    kinds = [Entry("mu", REAL, index=(name,), bounds=bounds) for name in columns]
    return _by_component(kinds, held, start)


def _sigmas(
    config: ParameterConfig, count: int, form: CovarianceForm, columns: tuple[str, ...], at: Key
) -> list[tuple[Entry, ...]]:
    indices: list[tuple[str, ...]] = [()] if form.is_spherical else [(name,) for name in columns]
    held, start = _held_and_start(config, count, len(indices), form.is_tied, at)
    check_range(held, POSITIVE, (*at, "fixed"))
    check_range(start, POSITIVE, (*at, "start"))
    bounds = read_bounds(config, POSITIVE, at)
    kinds = [Entry("sigma", POSITIVE, index=index, bounds=bounds) for index in indices]
    return _by_component(kinds, held, start)


def _covariances(
    config: ParameterConfig, count: int, form: CovarianceForm, columns: tuple[str, ...], at: Key
) -> list[tuple[Entry, ...]]:
    first, second = form.reported_cells(len(columns))
    both = []
    for setting in ("fixed", "start"):
        matrices = _read_matrices(getattr(config, setting), count, len(columns), (*at, setting))
        cells = matrices[:, first, second]
        both.append(_tied(cells, (*at, setting)) if form.is_tied else cells)
    kinds = [
        Entry("cov", POSITIVE if a == b else REAL, index=(columns[a], columns[b]))
        for a, b in zip(first, second)
    ]
    return _by_component(kinds, *both)


def _read_matrices(value: object, count: int, size: int, at: Key) -> Array:
    """One whole matrix for all components, or a whole matrix or null for each."""
    problem = (
        f"give a symmetric, positive definite {size} by {size} matrix, or a list of {count} in "
        "which null leaves one free."
    )
    is_matrix = isinstance(value, list) and any(
        isinstance(row, list) and row and not isinstance(row[0], list) for row in value
    )
    items = value if isinstance(value, list) and not is_matrix else [value] * count
    try:
        cov = np.array([np.full((size, size), np.nan) if m is None else m for m in items], float)
        given = cov.reshape(count, size, size)[[matrix is not None for matrix in items]]
        valid = np.isfinite(np.linalg.cholesky(given)).all() and np.allclose(
            given, given.mT, atol=0
        )
    except (ValueError, IndexError):
        valid = False
    if not valid:
        raise ConfigError(at, problem)
    return cov
