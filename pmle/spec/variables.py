"""Groups a model's entries into named arrays, as PyMC and ArviZ hold them."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.spec import GaussianSpec, Spec


class Variable(NamedTuple):
    positions: Array  # in the shape of the variable: which entry each element is
    coords: dict[str, list]  # by dimension, in order


def variables(spec: Spec) -> dict[str, Variable]:
    """ArviZ labels each element as pmle labels its entry. Wholly fixed variables are left out."""
    found = {}
    for name in dict.fromkeys(entry.name for entry in spec.entries):
        positions = np.array([i for i, entry in enumerate(spec.entries) if entry.name == name])
        entries = [spec.entries[i] for i in positions]
        if all(entry.fixed is not None for entry in entries):
            continue
        coords: dict[str, list] = {}
        if (
            spec.is_mixture
            and [entry.component for entry in entries] == list(range(spec.count))
            and not entries[0].index
        ):
            coords = {"component": list(range(spec.count))}
        elif isinstance(spec, GaussianSpec):
            coords = {"component": list(range(spec.count)), "column": list(spec.columns)}
            if len(entries[0].index) == 2:
                cells = np.empty((spec.count, len(spec.columns), len(spec.columns)), int)
                a, b = spec.spread_cells
                cells[:, a, b] = cells[:, b, a] = positions.reshape(spec.count, -1)
                positions, coords["other_column"] = cells, list(spec.columns)
        elif entries[0].label != name:
            coords = {f"{name}_element": [entry.label[len(name) + 1 : -1] for entry in entries]}
        found[name] = Variable(
            positions.reshape([len(labels) for labels in coords.values()]), coords
        )
    return found
