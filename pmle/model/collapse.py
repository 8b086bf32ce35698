"""How many rows keep a mixture's component from collapsing."""

import numpy as np

from pmle.arrays import Array
from pmle.model.components import Univariate
from pmle.model.model import SPREADS, Model


def rows_needed(model: Model) -> Array:
    """For each component, the rows without which it collapses; 0 if it cannot."""
    if not model.mixing.is_plain:  # labelled rows hold their class in place
        return rows_needed(model.plain) * (np.arange(model.count) >= len(model.mixing.named))
    needed = np.zeros(model.count)
    if model.parts:
        return np.max([needed, *(rows_needed(own.model) for own in model.measured)], 0)
    for k, component in enumerate(model.components if model.can_collapse else ()):
        free = [
            e
            for e in model.entries[model.weight_positions[k] + 1 :]
            if e.component == k and e.fixed is None
        ]
        own = {e.name for e in free if not model.is_shared(e.name)}
        if isinstance(component, Univariate):
            can_narrow = len(component.parameters) > 1 and not model.is_discrete
            if can_narrow and own - {component.family.location}:
                needed[k] = max(len(free), 2)
        elif own.intersection(SPREADS):
            can_flatten = "cov" in own and model.form is not None and "V" in model.form.code[1:]
            needed[k] = len(model.columns) + 1 if can_flatten else 2
    return needed
