"""The order in which components are reported."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution.classes import LatentClasses
from pmle.backend.distribution.multivariate import Multivariate
from pmle.backend.distribution.of_model import distribution
from pmle.backend.univariate.rowwise import Part
from pmle.backend.weights import log_weights
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.model.ordering import sorting_groups

_SAME_WEIGHT = 6  # decimals; classes that agree in these are ordered by their next entry


def component_order(
    model: Model, values: Array, rows: Rows | None = None, like: Model | None = None
) -> list[int]:
    """Components that are alike are reported in the order of their means, then variances.

    Latent classes may have no means, so the largest comes first. `like` is a model with the same
    components, whose settings say which of them are alike.
    """
    fitted = distribution(model.plain, model.to_plain(values[None]), rows)
    if isinstance(fitted, Multivariate):
        mixture = fitted.mixture.take(0)
        keys = np.concatenate([mixture.mu, mixture.variances], 1).tolist()
    elif isinstance(fitted, LatentClasses):
        table = model.to_plain(values).reshape(model.count, -1).copy()
        if rows and not model.mixing.is_plain:
            by_row = np.exp(log_weights(model, values[None], rows))[0]
            table[:, 0] = (by_row[: model.count] * rows.weights).sum(-1) / rows.weights.sum()
        keys = (-table).round(_SAME_WEIGHT).tolist()
    else:
        keys = [_location_and_spread(part) for part in fitted.marginal(0).parts]
    order = list(range(model.count))
    for group in sorting_groups(like or model):
        for place, k in zip(group, sorted(group, key=keys.__getitem__)):
            order[place] = k
    return order


def _location_and_spread(part: Part) -> list[float]:
    """The mean and variance or, where there are none, the location and scale."""
    family, values = part.family, part.values()
    stand_ins = (values.get(name or "", 0.0) for name in (family.location, family.scale))
    pairs = zip(family.moments(**values), stand_ins)
    return [float(np.mean(np.where(np.isnan(moment), other, moment))) for moment, other in pairs]
