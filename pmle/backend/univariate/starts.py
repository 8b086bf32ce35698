"""Starting values for families, from the moments of the rows that each component is given."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.univariate.predictors import Predictors, family_start, representative
from pmle.data.rows import Rows
from pmle.families.links import IDENTITY
from pmle.families.sample import Sample
from pmle.model import Model

_EMPTY_SHARE = 1e-3  # of every row, for a component that was given none
_WIDEST = 1.0  # log units by which a component's scale may start above that of all the rows


def starting_values(densities: Predictors, members: Array, rows: Rows) -> Array:
    """`members` is (starts, components, rows). With one start, the rows may be a batch."""
    model = densities.model
    theta = np.zeros((max(len(members), len(rows.y), len(rows.weights)), densities.size))
    sizes = np.zeros((len(theta), model.count))
    for k in range(model.count):
        own = rows.weights * members[:, k]
        own = own + rows.weights * _EMPTY_SHARE * ~own.any(1, keepdims=True)
        sizes[:, k] = own.sum(1)
        _start_component(densities, k, rows.reweighted(own), theta)
    values = densities.values(theta)
    if model.is_mixture:
        values[:, model.weight_positions] = sizes
    return values


def _start_component(densities: Predictors, k: int, rows: Rows, theta: Array) -> None:
    component = densities.model.univariate[k]
    family = component.family
    sample = representative(family, rows)
    rows = rows.reweighted(sample.weights)
    free = (p.name for p in component.parameters if p.is_free)
    predictors = {name: densities.predictors[densities.keys[k, name]] for name in free}
    location = predictors.get(family.location or "")
    if location and location.parameter.formula and location.parameter.link is IDENTITY:
        # The other parameters start from what least squares leaves over.
        on_scale = family.location_of.forward(sample.y)
        theta[:, location.place] = location.project(on_scale, rows)
        residual = on_scale - location.at(theta, rows)
        sample = Sample(family.location_of.inverse(residual), sample.weights)
        start = family_start(component, sample, rows)
        if not family.quadratic:  # a skewed family's location is not its mean
            shifted = on_scale + start[location.parameter.name]
            theta[:, location.place] = location.project(shifted, rows)
        del predictors[location.parameter.name]
    else:
        start = family_start(component, sample, rows)
    for name, predictor in predictors.items():
        target = predictor.parameter.link.forward(start[name])
        target = np.where(np.isfinite(target), target, predictor.typical)
        if name == family.scale and predictor.parameter.link is not IDENTITY:
            target = np.minimum(target, predictor.typical + _WIDEST)
        theta[:, predictor.place] = predictor.project(target, rows)


def evenly_spread(model: Model, rows: Rows) -> Array:
    """The observations on a scale where their spread is even, less any linear trend."""
    samples = [representative(component.family, rows) for component in model.univariate]
    y = max(samples, key=lambda sample: sample.total.item()).y[0]
    if model.is_discrete:
        y = np.sqrt(y)
    elif all(component.support.lower == 0 for component in model.components):
        y = np.log(y + y[y > 0].min(initial=1.0))
    formula = next((p.formula for p in model.parameters if p.formula), None)
    if formula is None:
        return y
    design = rows.designs[formula]
    return y - np.linalg.lstsq(design.T, y)[0] @ design
