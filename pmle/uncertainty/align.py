"""Undoes label switching: matches each draw's components to those of the estimate."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from pmle.arrays import Array
from pmle.model import Model
from pmle.model.ordering import reordered_values

_FAR = 1e6  # standard errors, in place of an infinite distance
_MOST_ENUMERATED = 4  # components: their 24 orders are tried for all draws at once


def align(
    model: Model, draws: Array, estimate: Array, se: Array, groups: Sequence[Sequence[int]]
) -> Array:
    """Permutes each group of exchangeable components so as to lie fewest standard errors away.

    Every parameter has a say, so components with the same mean are still told apart.
    """
    draws = draws.copy()
    components = np.array([entry.component for entry in model.entries])
    if model.mixing.formula:  # log-odds against one class cannot be compared across classes
        components[model.is_weight] = -1
    for group in (group for group in groups if len(group) > 1):
        places = np.array([np.flatnonzero(components == k) for k in group])
        # One unit for each kind of parameter; a component's own would favour vague ones.
        unit = np.sqrt(np.nan_to_num(se[places] ** 2).mean(0))
        own, target = draws[:, places] / unit, estimate[places] / unit
        usable = np.isfinite(target).all(0)
        gaps = np.nan_to_num(
            own[:, None, :, usable] - target[:, None, usable], posinf=_FAR, neginf=-_FAR
        )
        order = _assign((gaps**2).sum(-1))
        for own_order in np.unique(order, axis=0):
            whole, which = np.arange(model.count), (order == own_order).all(1)
            whole[list(group)] = whole[list(group)][own_order]
            if (whole != np.arange(model.count)).any():
                draws[which] = reordered_values(model, draws[which], whole.tolist())
    return draws


def _assign(cost: Array) -> Array:
    """For each draw, the component to put in each place; `cost` is (draws, places, components)."""
    count = cost.shape[1]
    if count <= _MOST_ENUMERATED:
        orders = np.array(list(permutations(range(count))))
        return orders[cost[:, np.arange(count), orders].sum(-1).argmin(1)]
    from scipy.optimize import linear_sum_assignment

    return np.array([linear_sum_assignment(one)[1] for one in cost])
