"""formulaic's splines, with knots in any order and a cycle that keeps its ends apart.

Each settles its knots and bounds once, in `_state`. New rows and saved runs find them there.
"""

from collections.abc import Sequence

import numpy as np
from formulaic.transforms import basis_spline, cyclic_cubic_spline, stateful_transform

from pmle.arrays import Array
from pmle.data.design import State


@stateful_transform
def bs(
    x: Array,
    *settings: object,
    knots: Sequence[float] | None = None,
    _state: State,
    **named: object,
) -> object:
    is_learning = not _state
    if knots is not None:
        named["knots"] = sorted(knots)
    basis = basis_spline(x, *settings, _state=_state, **named)
    if is_learning and (np.diff(np.asarray(_state["knots"])) < 0).any():
        raise ValueError(
            f"The knots of bs must lie from {_state['lower_bound']:g} to "
            f"{_state['upper_bound']:g}. Move them, or give lower_bound and upper_bound."
        )
    return basis


@stateful_transform
def cc(x: Array, *settings: object, _state: State, **named: object) -> object:
    """By default the least value follows the greatest by one step, as January does December."""
    if not _state and "lower_bound" not in named:
        values = np.unique(np.asarray(x)[np.isfinite(x)])
        if len(values) < 2:
            raise ValueError("cc needs values that differ.")
        half_step = np.median(np.diff(values)) / 2
        named |= {"lower_bound": values[0] - half_step, "upper_bound": values[-1] + half_step}
    return cyclic_cubic_spline(x, *settings, _state=_state, **named)
