"""Whether one model is a special case of another, and whether chi-square then holds."""

from collections.abc import Mapping

import numpy as np

from pmle.data.rows import Rows
from pmle.families.family import Family
from pmle.model.components import Component, MultivariateNormal, Univariate
from pmle.model.covariance import FULL
from pmle.model.model import Model
from pmle.model.parameters import UNBOUNDED, Parameter

CHI_SQUARE, BOOTSTRAP = "chi_square", "bootstrap"
_SPANNED = 1e-6  # what projecting one whitened design onto another may leave over


def nesting(small: Model, large: Model, rows: Rows) -> str | None:
    """The test that compares them, or None if they are not nested. `rows` has both designs."""
    if small.free_count >= large.free_count or small.count > large.count:
        return None
    if small.observation.truncated != large.observation.truncated:
        return None
    same_weights = np.array_equal(small.mixing.held, large.mixing.held, equal_nan=True)
    if not (large.count == 1 or large.mixing.free.all() or same_weights):
        return None
    if not (small.form or FULL).is_within(large.form or FULL, small.count, len(small.columns)):
        return None
    spare, tests = list(large.components), []
    for component in small.components:
        options = [(other, _within(component, other, rows)) for other in spare]
        match = next((option for option in options if option[1]), None)
        if match is None:
            return None
        spare.remove(match[0])
        tests.append(match[1])
    return BOOTSTRAP if spare or BOOTSTRAP in tests else CHI_SQUARE


def _within(small: Component, large: Component, rows: Rows) -> str | None:
    if isinstance(small, Univariate) and isinstance(large, Univariate):
        return _within_family(small, large, rows)
    if isinstance(small, MultivariateNormal) and isinstance(large, MultivariateNormal):
        is_free = all(e.fixed is None and e.bounds == UNBOUNDED for e in large.mean + large.spread)
        return CHI_SQUARE if is_free else None
    return None


def _limits(family: Family) -> set[Family]:
    edges = family.limits.items()
    direct = {limit for (name, _), limit in edges if limit and name not in limit.parameters}
    return direct.union(*map(_limits, direct))


def _within_family(small: Univariate, large: Univariate, rows: Rows) -> str | None:
    names: Mapping[str, str] | None = {p.name: p.name for p in small.parameters}
    at_limit = small.family in _limits(large.family)
    if small.family is not large.family and not at_limit:
        at_limit = small.family.name in large.family.approaches
        names = {**large.family.contains, **large.family.approaches}.get(small.family.name)
    if names is None:
        return None
    extra = [p for p in large.parameters if p.name not in names.values()]
    if not all(p.is_free and not np.isfinite(p.bounds).any() for p in extra):
        return None
    if not all(_narrower(p, large[names[p.name]], rows) for p in small.parameters):
        return None
    on_edge = any(
        large[names[p.name]].is_free
        and ((p.name, p.fixed) in small.family.limits or p.fixed in large[names[p.name]].bounds)
        for p in small.parameters
    )
    return BOOTSTRAP if at_limit or on_edge else CHI_SQUARE


def _narrower(small: Parameter, large: Parameter, rows: Rows) -> bool:
    if not large.is_free or small.column:
        return (small.name, small.fixed, small.column) == (large.name, large.fixed, large.column)
    lower, upper = small.bounds if small.fixed is None else (small.fixed, small.fixed)
    if lower < large.bounds[0] or upper > large.bounds[1]:
        return False
    if small.offset != large.offset or (small.formula and small.link is not large.link):
        return False
    own, other = (
        rows.designs[p.formula] if p.formula else np.ones((1, len(rows))) for p in (small, large)
    )
    rest = own.T - other.T @ np.linalg.lstsq(other.T, own.T)[0]
    return bool(np.abs(rest).max() < _SPANNED)
