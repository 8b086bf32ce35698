"""Each latent class's log-density in the PyMC model, from PyMC's distribution for each column."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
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
    """Columns of one kind. They share a graph, since each graph takes time to build."""

    columns: tuple[int, ...]
    names: tuple[str, ...]  # of the parameters
    # For each column, the places of its parameters or levels along their variables' last axis.
    elements: tuple[tuple[int, ...], ...]
    # Each family, with the classes that it serves, since an edge may give a class another one.
    # There are none if the column is categorical.
    families: tuple[tuple[Family, tuple[bool, ...]], ...] = ()


def factors(model: Model, named: Mapping[str, Variable], values: Array) -> tuple[Factor, ...]:
    """`values` is (batch, entries)."""

    def element(name: str, entries: Array) -> int:
        return named[name].positions[0].tolist().index(entries[0])

    alike: dict[Hashable, list[Factor]] = defaultdict(list)
    for column, entries in model.every_level.by_column.items():
        first, count = element("p", entries[0]), entries.shape[1]
        alike[count].append(Factor((column,), ("p",), (tuple(range(first, first + count)),)))
    for column, own, entries in model.measured:
        family = own.univariate[0].family
        each = [
            family.at({n: values[:, entries[own.places[k, n]]] for n in family.parameters})
            for k in range(own.count)
        ]
        families = tuple((f, tuple(f is other for other in each)) for f in dict.fromkeys(each))
        families = families if len(families) > 1 else ((each[0], ()),)
        names = tuple(family.parameters)
        places = tuple(element(name, entries[own.places[0, name]]) for name in names)
        alike[names, families].append(Factor((column,), names, (places,), families))
    return tuple(
        group[0]._replace(
            columns=tuple(one.columns[0] for one in group),
            elements=tuple(one.elements[0] for one in group),
        )
        for group in alike.values()
    )


def log_densities(
    factors: tuple[Factor, ...], named: Mapping[str, Tensor], y: Tensor, is_seen: Tensor
) -> Tensor:
    """(..., rows, classes), from observations and their mask of shape (..., rows, columns)."""
    return reduce(pt.add, (_log_factor(factor, named, y, is_seen) for factor in factors))


def _log_factor(factor: Factor, named: Mapping[str, Tensor], y: Tensor, is_seen: Tensor) -> Tensor:
    columns, elements = np.array(factor.columns), np.array(factor.elements)
    y, is_seen = (own[..., columns][..., None, :] for own in (y, is_seen))  # classes, then columns
    if not factor.families:
        answers = pt.switch(is_seen, y, 0).astype("int64")
        log = pm.logp(pm.Categorical.dist(named["p"][..., elements]), answers)
        return pt.switch(is_seen, log, 0.0).sum(-1)
    # PyMC's own mixtures for extra zeros do not broadcast their parameters against the rows.
    y, *parameters = pt.broadcast_arrays(
        y, *(named[name][..., own] for name, own in zip(factor.names, elements.T))
    )
    given = dict(zip(factor.names, parameters))
    log = None
    for family, classes in factor.families:
        cells = pt.switch(is_seen, y, np.float64(family.support.inner))
        own = pm.logp(graphs.distribution(family, given), cells)
        log = own if log is None else pt.switch(np.array(classes)[:, None], own, log)
    return pt.switch(is_seen, log, 0.0).sum(-1)
