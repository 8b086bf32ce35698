"""A value for each row, with its derivatives in the linear predictors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from pmle.arrays import Array

_STEP = 2.0**-12  # near the fourth root of the precision, which is best for second differences
_REFINEMENTS = 4
_TOO_SHARP = 100 * _STEP**2  # a relative second difference that calls for a smaller step


@dataclass
class Derivatives:
    """Arrays broadcast to (batch, rows). Derivatives that are absent are zero."""

    value: Array
    first: dict[int, Array] = field(default_factory=dict)
    second: dict[tuple[int, int], Array] = field(default_factory=dict)  # keys ascend

    def merge(
        self, other: "Derivatives", combine: Callable[[Array, Array], Array]
    ) -> "Derivatives":
        def each[K](ours: dict[K, Array], theirs: dict[K, Array]) -> dict[K, Array]:
            zero = np.zeros(())
            return {k: combine(ours.get(k, zero), theirs.get(k, zero)) for k in ours | theirs}

        return Derivatives(
            combine(self.value, other.value),
            each(self.first, other.first),
            each(self.second, other.second),
        )

    def only_where(self, possible: Array) -> "Derivatives":
        """Elsewhere the value is log 0, and its derivatives must not poison a sum."""
        if possible.all():
            return self
        return self.merge(
            Derivatives(np.array(-np.inf)), lambda own, zero: np.where(possible, own, zero)
        )


def by_differences(
    function: Callable[[dict[int, Array]], Array], units: dict[int, Array], order: int
) -> Derivatives:
    """Central differences of `function(shifts)`, for tails that PyTensor cannot differentiate.

    A step starts as a small part of the predictor's unit. It shrinks where the function turns
    out to curve on a finer scale than that.
    """
    found = Derivatives(function({}))
    if not order:
        return found
    steps, seconds = {}, {}
    for key, unit in units.items():
        step = _STEP * unit
        for tries_left in reversed(range(_REFINEMENTS)):
            ahead, behind = function({key: step}), function({key: -step})
            second = ahead + behind - 2 * found.value
            relative = np.nan_to_num(np.abs(second) / (1 + np.abs(found.value)), posinf=1.0)
            sharpest = relative.max(-1, keepdims=True)
            if not tries_left or sharpest.max() < _TOO_SHARP:
                break
            step = step * np.minimum(_STEP / np.sqrt(sharpest), 1.0)
        found.first[key] = (ahead - behind) / (2 * step)
        steps[key], seconds[key] = step, second
    if order == 1:
        return found
    for key, step in steps.items():
        found.second[key, key] = seconds[key] / step**2
    for i, j in combinations(sorted(steps), 2):
        both = function({i: steps[i], j: steps[j]}) + function({i: -steps[i], j: -steps[j]})
        crossed = both - 2 * found.value - seconds[i] - seconds[j]
        found.second[i, j] = crossed / (2 * steps[i] * steps[j])
    return found
