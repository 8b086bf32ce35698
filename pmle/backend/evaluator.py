"""Runs a scalar PyTensor graph as NumPy calls.

PyTensor's own backends either compile for seconds or fix which inputs broadcast. Here an input
that is the same for every row stays one number, so Γ(alpha) is computed once and not per row, and
the same program serves a single fit, a regression and a batch of resamples. A graph with any
operation that is not known here is run by PyTensor itself.
"""

import math
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pmle.arrays import Array

Function = Callable[..., Array]
_WORTH_A_TABLE = 1000  # values; for fewer, looking for whole numbers costs more than it saves


class ArrayOp(Op):
    """An elementwise operation of floats that is written in NumPy."""

    def on_arrays(self, *inputs: Array) -> Array:
        raise NotImplementedError

    def make_node(self, *inputs: Variable) -> Apply:
        floats = [pt.cast(pt.as_tensor(x), "float64") for x in inputs]
        return Apply(self, floats, [pt.add(*floats).type()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Array]]) -> None:
        with np.errstate(all="ignore"):
            outputs[0][0] = np.asarray(self.on_arrays(*inputs))


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Array) -> Array:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _trigamma(x: Array) -> Array:
    return import_module("scipy.special").zeta(2.0, x)


def _log_gamma(x: Array) -> Array:
    """Many small whole numbers, as in log y!, are looked up."""
    gammaln = import_module("scipy.special").gammaln
    if np.size(x) > _WORTH_A_TABLE and x.min() >= 0 and (top := x.max()) < x.size / 4:
        whole = x.astype(np.intp)
        if (whole == x).all():
            return gammaln(np.arange(top + 1)).take(whole)
    return gammaln(x)


def _where(condition: Array, then: Array, otherwise: Array) -> Array:
    """A guard that no row meets costs no copy."""
    if np.size(condition) == 1 or not condition.any():
        chosen = then if np.any(condition) else otherwise
        if np.shape(chosen) == np.broadcast(condition, then, otherwise).shape:
            return chosen
    return np.where(condition, then, otherwise)


def _as_float(x: Array) -> Array:
    return np.asarray(x, float)


_OWN_FUNCTIONS: dict[type, Function] = {
    scalar.Softplus: _softplus,
    scalar.Log1mexp: _log1mexp,
    scalar.Sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    scalar.Reciprocal: lambda x: 1.0 / x,
    scalar.GammaLn: _log_gamma,
    scalar.TriGamma: _trigamma,
    scalar.Maximum: np.maximum,
    scalar.Minimum: np.minimum,
}
_BITWISE = scalar.AND | scalar.OR | scalar.XOR | scalar.Invert


class _UnknownOperation(Exception):
    """The graph needs PyTensor."""


def _function(op: scalar.ScalarOp) -> Function:
    """Ours, or the NumPy or SciPy function that PyTensor itself names for the operation."""
    if own := _OWN_FUNCTIONS.get(type(op)):
        return own
    if not getattr(op, "nfunc_spec", None):
        raise _UnknownOperation
    module, _, name = op.nfunc_spec[0].rpartition(".")
    return getattr(import_module(module or "numpy"), name)


class _Step(NamedTuple):
    function: Function
    arguments: tuple[int, ...]
    result: int


class _Masked(NamedTuple):
    """A value that is zero on one side of a condition, as the derivative of a branch is."""

    condition: int
    side: bool  # the condition's value where it is `inner`
    inner: int


class _Program:
    """NumPy calls on numbered slots. Every value is a float or a Boolean."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._arguments = len(inputs)
        self._initial: list[Array | None] = [None] * len(inputs)  # constants are filled in
        self._steps: list[_Step] = []
        self._seen: dict[Hashable, int] = {}
        self._masked: dict[int, _Masked] = {}
        slots = {variable: slot for slot, variable in enumerate(inputs)}

        def slot_of(variable: Variable) -> int:
            if variable in slots:
                return slots[variable]
            if isinstance(variable, Constant) and getattr(variable.type, "ndim", None) == 0:
                return self._constant(variable.data)
            raise _UnknownOperation

        for node in toposort(outputs, blockers=inputs):
            slots[node.outputs[0]] = self._node(node, [slot_of(x) for x in node.inputs])
        self._results = [slot_of(variable) for variable in outputs]
        self._plan = self._with_lifetimes()

    def _slot(self, key: Hashable, value: Array | None = None) -> int:
        if key not in self._seen:
            self._seen[key] = len(self._initial)
            self._initial.append(value)
        return self._seen[key]

    def _constant(self, value: Array | float) -> int:
        is_flag = np.asarray(value).dtype == bool
        number: Array = np.asarray(value, bool if is_flag else float)[()]
        return self._slot((is_flag, float(number)), number)

    def _is(self, slot: int, number: float) -> bool:
        return self._initial[slot] is not None and bool(self._initial[slot] == number)

    def _node(self, node: Apply, arguments: list[int]) -> int:
        if isinstance(node.op, ArrayOp):
            return self._call(node.op.on_arrays, *arguments)
        if not isinstance(node.op, Elemwise) or len(node.outputs) > 1:
            raise _UnknownOperation
        op, dtype = node.op.scalar_op, node.outputs[0].dtype
        if dtype.startswith("complex") or (isinstance(op, _BITWISE) and dtype != "bool"):
            raise _UnknownOperation
        if isinstance(op, scalar.Switch):
            return self._switch(*arguments)
        if dtype != "bool":  # NumPy's True + True is True
            arguments = [
                self._call(_as_float, slot) if x.dtype == "bool" else slot
                for x, slot in zip(node.inputs, arguments)
            ]
        if isinstance(op, scalar.Cast):
            return self._cast(arguments[0], node.inputs[0].dtype, dtype)
        return self._elementwise(op, arguments)

    def _cast(self, slot: int, source: str, target: str) -> int:
        if target == "bool":
            return self._call(np.not_equal, slot, self._constant(0.0))
        if np.can_cast(source, target):
            return slot
        if target == "int64":
            return self._call(np.trunc, slot)
        raise _UnknownOperation

    def _elementwise(self, op: scalar.ScalarOp, arguments: list[int]) -> int:
        match op:
            case scalar.Identity():
                return arguments[0]
            case scalar.Second():
                return arguments[1]
            case scalar.Add():
                return reduce(self._add, sorted(arguments))
            case scalar.Mul():
                return reduce(self._multiply, sorted(arguments))
            case scalar.Neg():
                return self._multiply(self._constant(-1.0), arguments[0])
            case scalar.TrueDiv():
                return self._divide(*arguments)
        return self._call(_function(op), *arguments)

    def _switch(self, condition: int, then: int, otherwise: int) -> int:
        if then == otherwise:
            return then
        slot = self._call(_where, condition, then, otherwise)
        if self._is(otherwise, 0):
            self._masked[slot] = _Masked(condition, True, then)
        elif self._is(then, 0):
            self._masked[slot] = _Masked(condition, False, otherwise)
        return slot

    def _under(self, mask: _Masked, inner: int) -> int:
        zero = self._constant(0.0)
        return self._switch(mask.condition, *((inner, zero) if mask.side else (zero, inner)))

    def _add(self, a: int, b: int) -> int:
        if self._is(a, 0) or self._is(b, 0):
            return b if self._is(a, 0) else a
        left, right = self._masked.get(a), self._masked.get(b)
        if left and right and (left.condition, left.side) == (right.condition, right.side):
            return self._under(left, self._add(left.inner, right.inner))
        return self._call(operator.add, *sorted((a, b)))

    # As in PyTensor's own rewrites, an exact zero stays zero whatever it multiplies. So a branch
    # that is not taken cannot put its NaN into a derivative.
    def _multiply(self, a: int, b: int) -> int:
        for one, other in ((a, b), (b, a)):
            if self._is(one, 0) or self._is(other, 1):
                return one
        for one, other in ((a, b), (b, a)):
            if mask := self._masked.get(one):
                return self._under(mask, self._multiply(mask.inner, other))
        return self._call(operator.mul, *sorted((a, b)))

    def _divide(self, a: int, b: int) -> int:
        if self._is(a, 0):
            return a
        if mask := self._masked.get(a):
            return self._under(mask, self._divide(mask.inner, b))
        return self._call(np.true_divide, a, b)

    def _call(self, function: Function, *arguments: int) -> int:
        values = [self._initial[slot] for slot in arguments]
        if all(value is not None for value in values):
            with np.errstate(all="ignore"):
                return self._constant(function(*values))
        if (function, arguments) not in self._seen:
            self._steps.append(_Step(function, arguments, self._slot((function, arguments))))
        return self._seen[function, arguments]

    def _with_lifetimes(self) -> list[tuple[Function, tuple[int, ...], int, list[int]]]:
        """Drops unused steps, and frees each array after its last use, to spare the cache."""
        needed, plan = set(self._results), []
        for function, arguments, result in reversed(self._steps):
            if result in needed:
                plan.append((function, arguments, result, list(set(arguments) - needed)))
                needed.update(arguments)
        return plan[::-1]

    def __call__(self, *inputs: Array | float | None) -> list[Array]:
        slots: list = [*inputs, *self._initial[self._arguments :]]
        for function, arguments, result, finished in self._plan:
            slots[result] = function(*[slots[slot] for slot in arguments])
            for slot in finished:
                slots[slot] = None
        return [slots[slot] for slot in self._results]


class _ByPyTensor:
    """The graph made to take vectors, in PyTensor's Python backend, which needs no compiler."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        vectors = [pt.dvector() for _ in inputs]
        vectorised = vectorize_graph(list(outputs), dict(zip(inputs, vectors)))
        self._function = pytensor.function(
            vectors, vectorised, mode=Mode("py", "fast_compile"), on_unused_input="ignore"
        )
        self._lock = threading.Lock()  # a PyTensor function keeps its values between its steps

    def __call__(self, *inputs: Array | float | None) -> list[Array]:
        arrays = np.broadcast_arrays(*(np.nan if x is None else x for x in inputs))
        with self._lock:
            results = self._function(*(np.ravel(x).astype(float) for x in arrays))
        shape, size = arrays[0].shape, arrays[0].size
        return [np.broadcast_to(result, size).reshape(shape).astype(float) for result in results]


class Evaluator:
    """A graph of scalars, as a function of arrays that broadcast. An unused input may be None."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._run: _Program | _ByPyTensor
        try:
            self._run = _Program(inputs, outputs)
        except _UnknownOperation:
            self._run = _ByPyTensor(inputs, outputs)

    @property
    def is_numpy(self) -> bool:
        return isinstance(self._run, _Program)

    def __call__(self, *inputs: Array | float | None) -> list[Array]:
        return self._run(*inputs)
