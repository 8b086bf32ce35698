"""Arithmetic on a fit's labels. It is read as a syntax tree and never run as code."""

import ast
import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from pmle.arrays import Array
from pmle.config.formula import MAX_LENGTH
from pmle.config.terms import FUNCTIONS
from pmle.errors import listed

type Bounds = tuple[float, float]

_MAX_PARTS = 400  # of the syntax tree, which keeps its depth within Python's stack
_FUNCTIONS = {name: getattr(np, name) for name in FUNCTIONS if name not in ("C", "I")}
_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_LOGARITHMS = (np.log, np.log2, np.log10, np.log1p)
_ANYWHERE = (-math.inf, math.inf)
# The start of a label: a backtick, or a name that is neither called nor part of a number.
_LABEL_START = re.compile(r"`[^`\[]*|(?<![\w.])[^\W\d]\w*+(?!\s*\()")


@dataclass(frozen=True)
class _Step:
    function: Callable[..., Array]
    arguments: tuple["_Node", ...]


type _Node = _Step | int | float  # an int is the position of a label, and a float is itself


@dataclass(frozen=True)
class Expression:
    labels: tuple[str, ...]
    has_comparison: bool
    _root: _Node

    def at(self, values: Sequence[Array]) -> Array:
        """From an array for each label. NaN where the result is not finite."""
        with np.errstate(all="ignore"):
            result = _value(self._root, values)
        return np.where(np.isfinite(result), result, np.nan)

    def bounds(self, of_labels: Sequence[Bounds]) -> Bounds:
        """Limits that the result cannot pass, by interval arithmetic."""
        with np.errstate(all="ignore"):
            return _bounds(self._root, of_labels)


def unspaced(label: str) -> str:
    """`mu[0,x]` means `mu[0, x]`."""
    return re.sub(r",\s+", ",", label.strip())


@lru_cache(maxsize=256)
def parse(text: str) -> Expression:
    """Raises ValueError for anything but labels, numbers, arithmetic and a few functions."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression may have {MAX_LENGTH:,} characters. Shorten it.")
    aliased, labels = _alias(text)
    try:
        tree = ast.parse(" ".join(aliased.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            "this is not a valid expression. Write arithmetic on labels, as in `mu[1]` - `mu[0]`."
        ) from None
    parts = [part for part in ast.walk(tree) if isinstance(part, ast.expr)]
    if len(parts) > _MAX_PARTS:
        raise ValueError(f"an expression may have {_MAX_PARTS} parts. Name a piece of it first.")
    root = _read(tree, labels)
    if not labels:
        raise ValueError("this uses no estimate. Name one by its label, as in exp(mu).")
    return Expression(labels, any(isinstance(part, ast.Compare) for part in parts), root)


def _alias(text: str) -> tuple[str, tuple[str, ...]]:
    """With `_0`, `_1` and so on in place of the labels."""
    labels: dict[str, str] = {}
    aliased, done = "", 0
    while start := _LABEL_START.search(text, done):
        end = _past_brackets(text, start.end())
        label = text[start.start() : end]
        if label.startswith("`"):
            if not text.startswith("`", end):
                raise ValueError(f"the backtick of {label} is not closed. Close it.")
            label, end = label[1:], end + 1
        alias = labels.setdefault(label, f"_{len(labels)}")
        aliased += f"{text[done : start.start()]} {alias} "
        done = end
    aliased += text[done:]
    if "#" in aliased:
        raise ValueError("the expression has a stray #. Remove it.")
    return aliased, tuple(labels)


def _past_brackets(text: str, start: int) -> int:
    """A level such as (0, 5] may leave brackets unpaired, so ] before a backtick also ends them."""
    if not text.startswith("[", start):
        return start
    depth = 0
    for position in range(start, len(text)):
        depth += (text[position] == "[") - (text[position] == "]")
        is_last = depth == 0 and not text.startswith("]", position + 1)
        if is_last or text.startswith("]`", position):
            return position + 1
    raise ValueError(f"a [ is not closed in {text[:80]}. Close it.")


def _read(node: ast.expr, labels: Sequence[str]) -> _Node:
    def step(function: Callable[..., Array], *arguments: ast.expr) -> _Step:
        return _Step(function, tuple(_read(argument, labels) for argument in arguments))

    match node:
        case ast.Name(name) if re.fullmatch(r"_\d+", name) and int(name[1:]) < len(labels):
            return int(name[1:])
        case ast.Constant(int() | float() as number):
            return float(str(number))  # a whole number too large for a float becomes infinite
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError("a power is written ** and not ^.")
        case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
            return step(_ARITHMETIC[type(operator)], left, right)
        case ast.UnaryOp(operator, operand) if type(operator) in _ARITHMETIC:
            return step(_ARITHMETIC[type(operator)], operand)
        case ast.Call(ast.Name(name), [argument], []) if name in (*_FUNCTIONS, "I"):
            return step(_FUNCTIONS.get(name, np.positive), argument)
        case ast.Compare(left, operators, rest) if all(type(o) in _COMPARISONS for o in operators):
            tests = tuple(_COMPARISONS[type(operator)] for operator in operators)
            return step(_Comparison(tests), left, *rest)
    by_alias = {f"_{position}": label for position, label in enumerate(labels)}
    written = re.sub(r"\b_\d+\b", lambda alias: by_alias.get(alias[0], ""), ast.unparse(node))
    raise ValueError(
        f"'{written[:80]}' is not allowed in an expression. Use labels, numbers, arithmetic, "
        f"comparisons and the functions {listed(_FUNCTIONS)}."
    )


@dataclass(frozen=True)
class _Comparison:
    """1 or 0, and NaN if a side is."""

    tests: tuple[np.ufunc, ...]

    def __call__(self, *sides: Array) -> Array:
        each = (test(a, b) for test, (a, b) in zip(self.tests, itertools.pairwise(sides)))
        is_unknown = reduce(np.logical_or, map(np.isnan, sides))
        return np.where(is_unknown, np.nan, reduce(np.logical_and, each))


def _value(node: _Node, values: Sequence[Array]) -> Array:
    if isinstance(node, _Step):
        return node.function(*[_value(argument, values) for argument in node.arguments])
    return values[node] if isinstance(node, int) else np.asarray(node)


def _bounds(node: _Node, of_labels: Sequence[Bounds]) -> Bounds:
    if not isinstance(node, _Step):
        return of_labels[node] if isinstance(node, int) else (node, node)
    function, ends = node.function, [_bounds(argument, of_labels) for argument in node.arguments]
    if function in (np.sin, np.cos, np.mod) or isinstance(function, _Comparison):
        return _ANYWHERE
    # These are monotone in each argument only while one of them is not negative.
    is_partial = function in (np.divide, np.power, np.abs, np.sqrt, *_LOGARITHMS)
    least, _ = ends[1] if function is np.divide else ends[0]
    if is_partial and least < 0:
        return _ANYWHERE
    # Adding 0 turns -0.0 into 0.0.
    corners = [float(function(*corner)) + 0.0 for corner in itertools.product(*ends)]
    known = [corner for corner in corners if not math.isnan(corner)]
    return (min(known), max(known)) if known else _ANYWHERE
