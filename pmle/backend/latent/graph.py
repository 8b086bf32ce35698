"""Each latent class's log-density in the PyMC model, from PyMC's distribution for each column."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmle.arrays import Array
from pmle.backend import graphs
from pmle.backend.graphs import Tensor
from pmle.families.family import Family
from pmle.model import Model
from pmle.model.variables import Variable


class Factor(NamedTuple):
    """One column. Each parameter is a run of elements along the last axis of its variable."""

    column: int
    elements: tuple[tuple[str, range], ...]
    # Each family, with the classes that it serves, since an edge may give a class another one.
    # There are none if the column is categorical.
    families: tuple[tuple[Family, tuple[bool, ...]], ...] = ()


def factors(model: Model, named: Mapping[str, Variable], values: Array) -> tuple[Factor, ...]:
    """`values` is (batch, entries)."""

    def elements(name: str, entries: Array) -> tuple[str, range]:
        first = named[name].positions[0].tolist().index(entries[0])
        return name, range(first, first + len(entries))

    found = [
        Factor(column, (elements("p", entries[0]),))
        for column, entries in model.every_level.by_column.items()
    ]
    for column, own, entries in model.measured:
        family = own.univariate[0].family
        each = [
            family.at({n: values[:, entries[own.places[k, n]]] for n in family.parameters})
            for k in range(own.count)
        ]
        families = tuple((f, tuple(f is other for other in each)) for f in dict.fromkeys(each))
        places = tuple(elements(name, entries[own.places[0, name]]) for name in family.parameters)
        found.append(Factor(column, places, families if len(families) > 1 else ((each[0], ()),)))
    return tuple(found)


def log_densities(
    factors: tuple[Factor, ...], named: Mapping[str, Tensor], y: Tensor, is_seen: Tensor
) -> Tensor:
    """(..., rows, classes), from observations and their mask of shape (..., rows, columns)."""
    return reduce(pt.add, (_log_factor(factor, named, y, is_seen) for factor in factors))


def _log_factor(factor: Factor, named: Mapping[str, Tensor], y: Tensor, is_seen: Tensor) -> Tensor:
    y, is_seen = y[..., factor.column, None], is_seen[..., factor.column, None]
    if not factor.families:
        ((name, levels),) = factor.elements
        p = named[name][..., levels.start : levels.stop]
        log = pm.logp(pm.Categorical.dist(p), pt.switch(is_seen, y, 0).astype("int64"))
        return pt.switch(is_seen, log, 0.0)
    # PyMC's own mixtures for extra zeros do not broadcast their parameters against the rows.
    y, *parameters = pt.broadcast_arrays(
        y, *(named[n][..., own.start] for n, own in factor.elements)
    )
    given = {name: parameter for (name, _), parameter in zip(factor.elements, parameters)}
    log = None
    for family, classes in factor.families:
        cells = pt.switch(is_seen, y, np.float64(family.support.inner))
        own = pm.logp(graphs.distribution(family, given), cells)
        log = own if log is None else pt.switch(np.array(classes), own, log)
    return pt.switch(is_seen, log, 0.0)
