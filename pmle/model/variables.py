"""Groups a model's entries into named arrays, as PyMC and ArviZ hold them."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.model.model import Model
from pmle.model.parameters import Entry


class Variable(NamedTuple):
    positions: Array  # in the shape of the variable: which entry each element is
    coords: dict[str, list]  # by dimension, in order


def variables(model: Model, held: bool = False) -> dict[str, Variable]:
    """ArviZ labels each element as pmle labels its entry. `held` adds wholly fixed variables."""
    by_name: dict[str, list[int]] = {}
    for position, entry in enumerate(model.entries):
        by_name.setdefault(entry.name, []).append(position)
    return {
        name: _variable(model, name, np.array(positions))
        for name, positions in by_name.items()
        if held or any(model.entries[position].fixed is None for position in positions)
    }


def _variable(model: Model, name: str, positions: Array) -> Variable:
    entries = [model.entries[position] for position in positions]
    components, columns = model.class_labels[: model.count], list(model.columns)
    if model.is_weight[positions[0]] and (model.mixing.formula or model.mixing.has_noise):
        return _by_label(name, positions, entries)
    if model.parts and not model.is_weight[positions[0]]:
        labels = [", ".join(entry.index) for entry in entries if entry.component == 0]
        by_class = positions.reshape(-1, len(labels))
        return Variable(by_class, {"component": components, f"{name}_element": labels})
    if [e.component for e in entries] == list(range(model.count)) and not any(
        e.index for e in entries
    ):
        return Variable(positions, {"component": components})
    if entries[0].label == name:
        return Variable(positions.reshape(()), {})
    if len(columns) == 1:
        return _by_label(name, positions, entries)
    coords: dict[str, list] = {"component": components, "column": columns}
    by_component = positions.reshape(model.count, -1)
    if len(entries[0].index) == 1:
        return Variable(by_component, coords)
    matrices = np.empty((model.count, len(columns), len(columns)), int)
    a, b = np.triu_indices(len(columns))
    matrices[:, a, b] = matrices[:, b, a] = by_component
    return Variable(matrices, coords | {"other_column": columns})


def _by_label(name: str, positions: Array, entries: list[Entry]) -> Variable:
    labels = [entry.label[len(name) + 1 : -1] for entry in entries]
    return Variable(positions, {f"{name}_element": labels})


def is_free(model: Model) -> Array:
    """For each entry, whether it is estimated, and is not tied to others by the covariance form."""
    estimated = np.array([entry.fixed is None for entry in model.entries], bool)
    estimated[partly_tied(model)] = False
    return estimated & (model.sources == np.arange(len(estimated)))


def partly_tied(model: Model) -> Array:
    """The entries of `cov` or `sigma`, in its shape, if they are partly tied. Otherwise none."""
    if not model.is_partly_tied:
        return np.zeros(0, int)
    named = variables(model)
    return named["cov" if "cov" in named else "sigma"].positions


def simplexes(model: Model) -> list[tuple[Array, float]]:
    """Each set of free entries that has a known sum, with that sum."""
    groups = [model.weight_positions]
    groups += [own for entries in model.every_level.by_column.values() for own in entries]
    free = is_free(model)
    return [
        (group[free[group]], 1 - sum(model.entries[position].fixed or 0.0 for position in group))
        for group in groups
        if free[group].any()
    ]


def covariance_matrices(model: Model) -> list[Array]:
    """The entries of each free covariance matrix."""
    if len(model.columns) == 1 or model.parts or "cov" not in (named := variables(model)):
        return []
    free = is_free(model)
    return [matrix for matrix in named["cov"].positions if free[matrix[0, 0]]]
