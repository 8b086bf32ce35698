"""How many rows keep a mixture's component from collapsing."""

import numpy as np

from pmle.arrays import Array
from pmle.model.components import Univariate
from pmle.model.covariance import FULL, CovarianceForm
from pmle.model.model import SPREADS, Model


def rows_needed(model: Model) -> Array:
    """For each component, the rows without which it collapses; 0 if it cannot."""
    if not model.mixing.is_plain:  # labelled rows hold their class in place
        return rows_needed(model.plain) * (np.arange(model.count) >= len(model.mixing.named))
    needed = np.zeros(model.count)
    if model.is_free_gaussian and model.form:
        return needed + model.can_collapse * rows_needed_by_form(model.form, len(model.columns))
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
            needed[k] = rows_needed_by_form(model.form or FULL, len(model.columns))
    return needed


def rows_needed_by_form(form: CovarianceForm, columns: int) -> int:
    if form.is_tied:
        return 0
    can_flatten = form.is_correlated(columns) and "V" in form.code[1:]
    return columns + 1 if can_flatten else 2


def has_own_axes(model: Model) -> bool:
    """Whether fewer rows than columns leave a component's axes undetermined, though not flat."""
    return model.form is not None and model.is_partly_tied and model.form.code[2] == "V"
