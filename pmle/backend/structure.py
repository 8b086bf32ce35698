"""What decides the graph of a PyMC model, and the named arrays that fill it.

Fits with the same structure differ only in those arrays, so they can share one graph.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.latent.graph import Factor, factors
from pmle.data.rows import Rows
from pmle.families.bounded import UNIFORM
from pmle.families.family import Family
from pmle.model import Model
from pmle.model.mixing import WEIGHT
from pmle.model.variables import Variable, variables

Y, Y_UPPER, WINDOW = "y_data", "y_upper", ("truncated_lower", "truncated_upper")
KNOWN_CLASS, LOG_NOISE = "known_class", "noise_log_density"


class Source(NamedTuple):
    """Where one component's parameter comes from."""

    parameter: str
    name: str  # of the variable or the known column
    elements: range | None = None  # its part of that variable, if that is an array
    link: str | None = None  # set if the elements are a formula's coefficients
    formula: str = ""  # the first part of the names of that formula's design, offset and predictor


class Structure(NamedTuple):
    # Gaussians are one batched distribution, whatever their number.
    kind: Literal["families", "normals", "multivariate normals", "categorical", "latent"]
    is_mixture: bool
    families: tuple[Family, ...] = ()
    sources: tuple[tuple[Source, ...], ...] = ()  # by component
    is_censored: bool = False
    is_truncated: bool = False
    mixes_shares: bool = False
    flat: tuple[int, ...] = ()  # the components that are uniform on the window
    weight_terms: tuple[int, int] | None = None  # the classes and terms of the weights' formula
    has_gaps: bool = False  # `y_data` is NaN where a cell is empty
    has_labels: bool = False
    has_noise: bool = False
    has_far_tails: bool = True  # otherwise an interval of very small probability gives NaN
    factors: tuple[Factor, ...] = ()  # the columns of latent classes


def structure_of(
    model: Model, named: Mapping[str, Variable], values: Array, rows: Rows
) -> Structure:
    """A component whose `values` (batch, entries) lie on an edge takes the family at that edge."""
    if not (mixing := model.mixing).is_plain:
        terms = (
            (model.classes, len(model.designs[mixing.formula].terms)) if mixing.formula else None
        )
        base = structure_of(model.plain, variables(model.plain, True), model.to_plain(values), rows)
        return base._replace(
            weight_terms=terms, has_labels=bool(mixing.labels), has_noise=mixing.has_noise
        )
    is_censored = rows.upper is not None
    if model.parts:
        return Structure("latent", True, factors=factors(model, named, values))
    if model.levels:
        return Structure("categorical", model.is_mixture)
    if not model.univariate:
        return Structure("multivariate normals", True, has_gaps=rows.has_gaps)
    if model.form and not (is_censored or model.is_truncated or model.has_covariates):
        return Structure("normals", True)
    families, flat = [], tuple(model.flat_components(values))
    for k, component in enumerate(model.univariate):
        plain = [p.name for p in component.parameters if not (p.formula or p.column)]
        own = {name: values[:, model.places[k, name].start] for name in plain}
        families.append(UNIFORM if k in flat else component.family.at(own))
    sources = tuple(_sources(model, named, k) for k in range(model.count))
    return Structure(
        "families",
        model.is_mixture,
        tuple(families),
        sources,
        is_censored,
        model.is_truncated,
        model.mixes_shares,
        flat,
    )


def _own_name(model: Model, component: int, parameter: str) -> str:
    return f"{parameter}_{component}" if model.is_mixture else parameter


def _sources(model: Model, named: Mapping[str, Variable], k: int) -> tuple[Source, ...]:
    sources = []
    for p in model.univariate[k].parameters:
        if p.column:
            sources.append(Source(p.name, _own_name(model, k, p.name)))
            continue
        positions, place = named[p.name].positions, model.places[k, p.name]
        elements = None
        if positions.ndim:
            first = positions.tolist().index(place.start)
            elements = range(first, first + place.stop - place.start)
        if p.formula:
            formula = _own_name(model, k, p.name)
            sources.append(Source(p.name, p.name, elements, p.link.name, formula))
        else:
            sources.append(Source(p.name, p.name, elements))
    return tuple(sources)


def row_data(model: Model, rows: Rows) -> dict[str, Array]:
    """Arrays of shape (batch, rows), with length 1 along an axis on which they do not vary.

    Observations of several columns have those as a last axis.
    """
    data = {Y: rows.y.mT if len(model.columns) > 1 else rows.y[:, 0]}
    if rows.upper is not None:
        data[Y_UPPER] = rows.upper
    if model.mixing.labels:
        data[KNOWN_CLASS] = model.mixing.known_classes(rows).astype(float)
    if model.mixing.has_noise:
        data[LOG_NOISE] = model.mixing.log_noise(rows)
    if window := model.window(rows):
        data.update(zip(WINDOW, window))
    for k, component in enumerate(model.univariate):
        for p in component.parameters:
            name = _own_name(model, k, p.name)
            if p.column:
                data[name] = rows.known[p.column]
            elif p.offset:
                data[f"{name}_offset"] = rows.known[p.offset]
            elif p.formula:
                data[f"{name}_offset"] = np.zeros((1, len(rows)))
    return data


def formulas(model: Model) -> dict[str, str]:
    """Each formula, by the first part of the names of its design, offset and predictor."""
    of_weights = {WEIGHT: model.mixing.formula} if model.mixing.formula else {}
    return of_weights | {
        _own_name(model, k, p.name): p.formula
        for k, component in enumerate(model.univariate)
        for p in component.parameters
        if p.formula
    }


def unwhitened(model: Model, rows: Rows) -> dict[str, Array]:
    """(..., rows, terms) for each formula, in the covariates' own units."""
    return {
        formula: np.linalg.solve(model.designs[formula].basis.T, whitened).mT
        for formula, whitened in rows.designs.items()
        if formula in model.designs
    }
