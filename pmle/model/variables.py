"""Groups a model's entries into named arrays, as PyMC and ArviZ hold them."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.model import Model


class Variable(NamedTuple):
    positions: Array  # in the shape of the variable: which entry each element is
    coords: dict[str, list]  # by dimension, in order


def variables(model: Model) -> dict[str, Variable]:
    """ArviZ labels each element as pmle labels its entry. Wholly fixed variables are left out."""
    found = {}
    for name in dict.fromkeys(entry.name for entry in model.entries):
        positions = np.array([i for i, entry in enumerate(model.entries) if entry.name == name])
        entries = [model.entries[i] for i in positions]
        if all(entry.fixed is not None for entry in entries):
            continue
        coords: dict[str, list] = {}
        if (
            model.is_mixture
            and [entry.component for entry in entries] == list(range(model.count))
            and not entries[0].index
        ):
            coords = {"component": list(range(model.count))}
        elif model.form and len(model.columns) > 1:
            coords = {"component": list(range(model.count)), "column": list(model.columns)}
            if len(entries[0].index) == 2:
                cells = np.empty((model.count, len(model.columns), len(model.columns)), int)
                a, b = model.form.reported_cells(len(model.columns))
                cells[:, a, b] = cells[:, b, a] = positions.reshape(model.count, -1)
                positions, coords["other_column"] = cells, list(model.columns)
        elif entries[0].label != name:
            coords = {f"{name}_element": [entry.label[len(name) + 1 : -1] for entry in entries]}
        found[name] = Variable(
            positions.reshape([len(labels) for labels in coords.values()]), coords
        )
    return found
