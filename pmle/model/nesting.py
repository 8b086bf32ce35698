"""Whether one model is a special case of another, and whether chi-square then holds."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.families.family import Family, Multiple
from pmle.families.links import IDENTITY, LOG, LOGIT
from pmle.model.components import (
    Categorical,
    Component,
    Independent,
    MultivariateNormal,
    Univariate,
)
from pmle.model.covariance import FULL
from pmle.model.model import Model
from pmle.model.parameters import UNBOUNDED, Parameter

CHI_SQUARE, BOOTSTRAP = "chi_square", "bootstrap"
_SPANNED = 1e-6  # what projecting one whitened design onto another may leave over
_DECIMALS = 8  # to which equal rows of a whitened design agree


def nesting(small: Model, large: Model, rows: Rows) -> str | None:
    """The test that compares them, or None if they are not nested. `rows` has both designs."""
    if small.free_count >= large.free_count or small.count > large.count:
        return None
    if small.observation.truncated != large.observation.truncated:
        return None
    if not _mixing_within(small, large, rows):
        return None
    any_weights = large.count == 1 or large.mixing.free.all()
    if not (any_weights or small.count == large.count):
        return None
    if not (small.form or FULL).is_within(large.form or FULL, small.count, len(small.columns)):
        return None
    from scipy.optimize import linear_sum_assignment

    # Pairs each component with one that contains it, and away from a limit where there is a choice.
    costs = {CHI_SQUARE: 0, BOOTSTRAP: 1, None: small.count + 1}
    cost = np.array(
        [
            [costs[_within(own, other, rows)] for other in large.components]
            for own in small.components
        ]
    )
    if not any_weights:
        ours, theirs = small.mixing.held[:, None], large.mixing.held
        cost[~(large.mixing.free | np.isclose(ours, theirs))] = costs[None]
    least = cost[linear_sum_assignment(cost)].sum()
    if least >= costs[None]:
        return None
    return BOOTSTRAP if least or small.classes < large.classes else CHI_SQUARE


def _mixing_within(small: Model, large: Model, rows: Rows) -> bool:
    ours, theirs = small.mixing, large.mixing
    if ours.labels != theirs.labels or ours.has_noise > theirs.has_noise:
        return False
    if theirs.has_noise and not theirs.free.all():
        return False
    if not (ours.formula or theirs.formula):
        return True
    own, other = (
        rows.designs[formula] if formula else np.ones((1, len(rows)))
        for formula in (ours.formula, theirs.formula)
    )
    return bool(theirs.free.all()) and _is_spanned(own, other)


def _is_spanned(needed: Array, design: Array) -> bool:
    """Whether each line of `needed` is a combination of the design's terms."""
    rest = needed.T - design.T @ np.linalg.lstsq(design.T, needed.T)[0]
    return bool(np.abs(rest).max() < _SPANNED)


def _within(small: Component, large: Component, rows: Rows) -> str | None:
    if isinstance(small, Univariate) and isinstance(large, Univariate):
        return _within_family(small, large, rows)
    if isinstance(small, MultivariateNormal) and isinstance(large, MultivariateNormal):
        is_free = all(e.fixed is None and e.bounds == UNBOUNDED for e in large.mean + large.spread)
        return CHI_SQUARE if is_free else None
    if isinstance(small, Categorical):
        return CHI_SQUARE if small == large else None
    if isinstance(small, Independent) and isinstance(large, Independent):
        tests = {_within(own, other, rows) for own, other in zip(small.parts, large.parts)}
        return None if None in tests else BOOTSTRAP if BOOTSTRAP in tests else CHI_SQUARE
    return None


def _limits(family: Family) -> set[Family]:
    edges = family.limits.items()
    direct = {limit for (name, _), limit in edges if limit and name not in limit.parameters}
    return direct.union(*map(_limits, direct))


def _within_family(small: Univariate, large: Univariate, rows: Rows) -> str | None:
    family = large.family
    names: Mapping[str, str | Multiple] | None = {p.name: p.name for p in small.parameters}
    at_limit = small.family in _limits(family)
    runs_off = family.levels_off if small.family.name in family.approaches else ()
    if small.family is not family and not at_limit:
        names = {**family.contains, **family.approaches}.get(small.family.name)
    if names is None:
        return None
    on_edge, extra = False, {p.name: p for p in large.parameters}
    for p in small.parameters:
        given = names[p.name]
        multiple = Multiple((given,)) if isinstance(given, str) else given
        for other in map(extra.pop, multiple.names):
            own = _as_odds(p) if other.name in runs_off else p
            if not _narrower(own, other, multiple, rows):
                return None
            is_at_edge = (p.name, p.fixed) in small.family.limits
            on_edge |= other.is_free and (is_at_edge or _value(own, multiple) in other.bounds)
    if not all(_takes_any_constant(p, rows) for p in extra.values()):
        return None
    return BOOTSTRAP if at_limit or runs_off or on_edge else CHI_SQUARE


def _as_odds(p: Parameter) -> Parameter:
    """A probability as the parameter that stands for it, which must be free to grow without end."""
    link = LOG if p.link is LOGIT else IDENTITY
    return replace(p, link=link, fixed=None, bounds=UNBOUNDED)


def _takes_any_constant(p: Parameter, rows: Rows) -> bool:
    needed = np.vstack([np.ones(len(rows)), _offset(p, rows)])
    return p.is_free and not np.isfinite(p.bounds).any() and _spans(_design(p, rows), needed)


def _value(p: Parameter, multiple: Multiple) -> float | None:
    return None if p.fixed is None else multiple.factor * p.fixed**multiple.power


def _narrower(small: Parameter, large: Parameter, multiple: Multiple, rows: Rows) -> bool:
    """Whether `large` can be that multiple of `small` in every row, whatever `small` is."""
    is_same, value = multiple.factor == multiple.power == 1, _value(small, multiple)
    if large.fixed is not None:
        return value is not None and math.isclose(value, large.fixed)
    if large.column or small.column:
        return is_same and small.column == large.column
    limits = np.array(small.bounds if small.fixed is None else [small.fixed])
    if not is_same:  # of a positive parameter, since no other is rescaled
        with np.errstate(divide="ignore"):
            limits = multiple.factor * np.maximum(limits, 0.0) ** multiple.power
    if limits.min() < large.bounds[0] or limits.max() > large.bounds[1]:
        return False
    design, offset, ones = _design(large, rows), _offset(large, rows), np.ones((1, len(rows)))
    if value is not None:
        with np.errstate(divide="ignore"):
            predictor = large.link.forward(np.float64(value))
        needed = predictor - offset if np.isfinite(predictor) else np.vstack([ones, offset])
    elif small.link is large.link and (is_same or small.link is LOG):
        own = multiple.power * _offset(small, rows)
        shift = math.log(multiple.factor) + np.subtract(
            own, offset, out=0 * ones, where=own != offset
        )
        needed = np.vstack([_design(small, rows), shift])
    else:  # on another scale, it takes a coefficient for each set of rows that share a value
        inputs = np.vstack([_design(small, rows), _offset(small, rows)]).round(_DECIMALS)
        distinct, sets = np.unique(inputs, axis=1, return_inverse=True)
        if distinct.shape[1] > len(design):
            return False
        needed = np.vstack([sets.ravel() == np.arange(distinct.shape[1])[:, None], offset])
    return _spans(design, needed)


def _design(p: Parameter, rows: Rows) -> Array:
    return rows.designs[p.formula] if p.formula else np.ones((1, len(rows)))


def _offset(p: Parameter, rows: Rows) -> Array:
    return rows.known[p.offset] if p.offset else np.zeros((1, len(rows)))


def _spans(design: Array, needed: Array) -> bool:
    if not np.isfinite(needed).all():  # no coefficient undoes the offset of a zero exposure
        return False
    return _is_spanned(needed, design)
