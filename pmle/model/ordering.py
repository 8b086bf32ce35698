"""Which of a mixture's components can trade places, and their values when they do."""

from collections.abc import Sequence

import numpy as np

from pmle.arrays import Array
from pmle.model.model import Model


def sorting_groups(model: Model) -> list[list[int]]:
    """Components that are reported in the order of their means."""
    return _alike(_with_names(model, [None] * model.count if model.form else model.components))


def _with_names(model: Model, kinds: Sequence[object]) -> list[object]:
    """A class with a name is like no other."""
    return [*model.mixing.named, *kinds[len(model.mixing.named) :]]


def exchangeable(model: Model) -> list[list[int]]:
    """Components that can trade places without changing the likelihood."""
    weights = np.nan_to_num(model.mixing.held, nan=-1.0).tolist()
    return _alike(_with_names(model, list(zip(model.components, weights))))


def reordered_values(model: Model, values: Array, order: Sequence[int]) -> Array:
    """The model's values, as those of `model.reordered(order)`."""
    classes = [*order, *[model.count] * model.mixing.has_noise]
    owners = np.array([entry.component for entry in model.entries])
    if model.mixing.formula is None:
        return np.concatenate([values[..., owners == k] for k in classes], -1)
    # The log-odds are now against another class.
    odds = [values[..., model.is_weight & (owners == k)] if k else 0.0 for k in classes]
    parts: list[Array | float] = []
    for k, own in zip(classes, odds):
        parts += [own - odds[0]] if parts else []
        parts.append(values[..., ~model.is_weight & (owners == k)])
    return np.concatenate(parts, -1)


def with_angles_wrapped(model: Model, values: Array) -> Array:
    """With each free angle from -π to π."""
    values = values.copy()
    for k, component in enumerate(model.univariate):
        name = component.family.periodic
        if name and component[name].is_free and not component[name].formula:
            values[model.places[k, name]] = np.angle(np.exp(1j * values[model.places[k, name]]))
    return values


def _alike(items: Sequence[object]) -> list[list[int]]:
    """The positions of equal items, in groups."""
    groups: dict[int, list[int]] = {}
    for position, item in enumerate(items):
        groups.setdefault(items.index(item), []).append(position)
    return list(groups.values())
