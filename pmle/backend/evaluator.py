"""Runs a scalar PyTensor graph as NumPy calls.

PyTensor's own backends either compile for seconds or fix which inputs broadcast. Here an input
that is the same for every row stays one number, so Γ(alpha) is computed once and not per row, and
the same program serves a single fit, a regression and a batch of resamples.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.scalar as scalar
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort

from pmle.arrays import Array


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Array) -> Array:
    return np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _trigamma(x: Array) -> Array:
    return import_module("scipy.special").zeta(2.0, x)


def _log_gamma(x: Array) -> Array:
    """Many small whole numbers, as in log y!, are looked up."""
    gammaln = import_module("scipy.special").gammaln
    if np.size(x) > 1000 and x.min() >= 0 and (top := x.max()) < x.size / 4:
        whole = x.astype(np.intp)
        if (whole == x).all():
            return gammaln(np.arange(top + 1)).take(whole)
    return gammaln(x)


_OWN_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Softplus": _softplus,
    "Log1mexp": _log1mexp,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Reciprocal": lambda x: 1.0 / x,
    "GammaLn": _log_gamma,
    "TriGamma": _trigamma,
    "Neg": lambda x: -1.0 * x,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
}


def _function(op: Any) -> Callable[..., Any]:
    if own := _OWN_FUNCTIONS.get(type(op).__name__):
        return own
    module, _, name = op.nfunc_spec[0].rpartition(".")
    return getattr(import_module(module or "numpy"), name)


class Evaluator:
    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._arguments = len(inputs)
        self._initial: list[Any] = [None] * len(inputs)  # one slot for each value; constants filled
        self._steps: list[tuple[Callable[..., Any], tuple[int, ...], int]] = []
        self._seen: dict[Any, int] = {}
        slots = {variable: slot for slot, variable in enumerate(inputs)}

        def slot_of(variable: Any) -> int:
            return (
                self._constant(variable.data) if isinstance(variable, Constant) else slots[variable]
            )

        for node in toposort(outputs, blockers=inputs):
            arguments = [slot_of(variable) for variable in node.inputs]
            slots[node.outputs[0]] = self._apply(getattr(node.op, "scalar_op", None), arguments)
        self._results = [slot_of(variable) for variable in outputs]
        self._plan = self._with_lifetimes()

    def _slot(self, key: Any, value: Any = None) -> int:
        if key not in self._seen:
            self._seen[key] = len(self._initial)
            self._initial.append(value)
        return self._seen[key]

    def _constant(self, value: Any) -> int:
        is_flag = np.asarray(value).dtype == bool
        number = np.bool_(value) if is_flag else np.float64(value)
        return self._slot((is_flag, float(number)), number)

    def _is(self, slot: int, number: float) -> bool:
        return self._initial[slot] is not None and self._initial[slot] == number

    def _apply(self, op: Any, arguments: list[int]) -> int:
        if op is None or isinstance(op, scalar.Cast | scalar.Identity):  # all is float64 here
            return arguments[0]
        if isinstance(op, scalar.Second):
            return arguments[1]
        if isinstance(op, scalar.Mul | scalar.TrueDiv) and self._is(arguments[0], 0):
            return arguments[0]
        if isinstance(op, scalar.Mul) and any(self._is(slot, 0) for slot in arguments):
            return self._constant(0.0)
        if isinstance(op, scalar.Add | scalar.Mul):
            neutral, combine = (
                (0, operator.add) if isinstance(op, scalar.Add) else (1, operator.mul)
            )
            kept = sorted(slot for slot in arguments if not self._is(slot, neutral))
            return reduce(lambda a, b: self._call(combine, a, b), kept or [self._constant(neutral)])
        return self._call(_function(op), *arguments)

    def _call(self, function: Callable[..., Any], *arguments: int) -> int:
        values = [self._initial[slot] for slot in arguments]
        if all(value is not None for value in values):
            with np.errstate(all="ignore"):
                return self._constant(function(*values))
        if (function, arguments) not in self._seen:
            self._steps.append((function, arguments, self._slot((function, arguments))))
        return self._seen[function, arguments]

    def _with_lifetimes(self) -> list[tuple[Callable[..., Any], tuple[int, ...], int, list[int]]]:
        """Drops unused steps, and frees each array after its last use, to spare the cache."""
        needed, plan = set(self._results), []
        for function, arguments, result in reversed(self._steps):
            if result in needed:
                plan.append((function, arguments, result, list(set(arguments) - needed)))
                needed.update(arguments)
        return plan[::-1]

    def __call__(self, *inputs: Any) -> list[Any]:
        slots = [*inputs, *self._initial[self._arguments :]]
        for function, arguments, result, finished in self._plan:
            slots[result] = function(*[slots[slot] for slot in arguments])
            for slot in finished:
                slots[slot] = None
        return [slots[slot] for slot in self._results]
