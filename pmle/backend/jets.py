"""A pointwise value with its derivatives in the predictors, and the algebra that models need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations, combinations_with_replacement

import numpy as np

from pmle.arrays import Array


@dataclass
class Jet:
    """Arrays broadcast to (batch, rows). Derivatives that are absent are zero."""

    value: Array
    first: dict[int, Array] = field(default_factory=dict)
    second: dict[tuple[int, int], Array] = field(default_factory=dict)  # keys ascend

    def merge(self, other: "Jet", combine: Callable[[Array, Array], Array]) -> "Jet":
        def each[K](ours: dict[K, Array], theirs: dict[K, Array]) -> dict[K, Array]:
            zero = np.zeros(())
            return {k: combine(ours.get(k, zero), theirs.get(k, zero)) for k in ours | theirs}

        return Jet(
            combine(self.value, other.value),
            each(self.first, other.first),
            each(self.second, other.second),
        )

    def only_where(self, possible: Array) -> "Jet":
        """Elsewhere the value is log 0, and its derivatives must not poison a sum."""
        if possible.all():
            return self
        return self.merge(Jet(np.array(-np.inf)), lambda own, zero: np.where(possible, own, zero))


def log_sum(terms: Sequence[Array]) -> tuple[Array, list[Array]]:
    """log Σ exp(term), and each term's share of the sum."""
    top = np.maximum(reduce(np.maximum, terms), -1e300)
    scaled = [np.exp(term - top) for term in terms]
    total = reduce(np.add, scaled)
    return top + np.log(total), [term / total for term in scaled]


def mixture(components: Sequence[Jet], order: int) -> Jet:
    """The jet of log Σ exp(component). Its Hessian is Louis' identity."""
    if len(components) == 1:
        return components[0]
    value, shares = log_sum([component.value for component in components])
    mixed = Jet(value)
    for share, component in zip(shares, components):
        weighted = {key: share * score for key, score in component.first.items()}
        for key, score in weighted.items():
            mixed.first[key] = mixed.first[key] + score if key in mixed.first else score
        for i, j in combinations_with_replacement(sorted(weighted), 2) if order == 2 else ():
            term = weighted[i] * component.first[j]
            if (i, j) in component.second:
                term = term + share * component.second[i, j]
            mixed.second[i, j] = mixed.second.get((i, j), 0) + term
    for i, j in combinations_with_replacement(sorted(mixed.first), 2) if order == 2 else ():
        mixed.second[i, j] = mixed.second.get((i, j), 0) - mixed.first[i] * mixed.first[j]
    return mixed


_STEP = 2.0**-12


def by_differences(
    function: Callable[[dict[int, Array]], Array], units: dict[int, Array], order: int
) -> Jet:
    """Central differences of `function(shifts)`, for tails that PyTensor cannot differentiate.

    A step starts as a small part of the predictor's unit. It shrinks where the function turns
    out to bend on a finer scale than that.
    """
    jet = Jet(function({}))
    steps, bends = {}, {}
    for key, unit in units.items() if order else ():
        step = _STEP * unit
        for tries_left in reversed(range(4)):
            ahead, behind = function({key: step}), function({key: -step})
            bend = ahead + behind - 2 * jet.value
            relative = np.nan_to_num(np.abs(bend) / (1 + np.abs(jet.value)), posinf=1.0)
            sharpest = relative.max(-1, keepdims=True)
            if not tries_left or sharpest.max() < 100 * _STEP**2:
                break
            step = step * np.minimum(_STEP / np.sqrt(sharpest), 1.0)
        jet.first[key] = (ahead - behind) / (2 * step)
        steps[key], bends[key] = step, bend
        if order == 2:
            jet.second[key, key] = bend / step**2
    for i, j in combinations(sorted(steps), 2) if order == 2 else ():
        both = function({i: steps[i], j: steps[j]}) + function({i: -steps[i], j: -steps[j]})
        jet.second[i, j] = (both - 2 * jet.value - bends[i] - bends[j]) / (2 * steps[i] * steps[j])
    return jet
