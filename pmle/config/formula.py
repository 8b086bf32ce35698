"""Decides what a formula may contain. formulaic evaluates terms, so this runs before it does."""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pmle.config.habits import refuse_r_habits
from pmle.errors import listed

MAX_LENGTH = 2000
MAX_TERMS = 2000
MAX_SETTING = 100  # a spline's degrees of freedom, a polynomial's degree

SPLINES = ("bs", "cr", "cc")
STATEFUL = ("center", "scale", "poly", *SPLINES)  # these learn from the fitted rows
FUNCTIONS = ("C", "I", "log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
_CONTRASTS = ("Treatment", "Sum", "contr.treatment", "contr.sum")
_BOUNDS = ("lower_bound", "upper_bound")
_SETTINGS = (
    *("df", "degree", "knots", "raw", "base", "reference", "constraints", "extrapolation"),
    *_BOUNDS,
)
_SYNTAX = (
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod),
    *(ast.UnaryOp, ast.USub, ast.UAdd, ast.Load),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
# Text in quotes; a name in backticks; or a bare name that is neither called nor a setting.
_WORDS = re.compile(
    r"""('[^'`\\]*'|"[^"`\\]*")|`([^`]+)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\(|\s*=(?!=))"""
)
_ALIAS = re.compile(r"_column(\d+)_")
# formulaic drops a level that starts with __, and the others could pass for aliases or escapes.
_MISREAD = re.compile(r"^__|_column\d|_copy\d|_§")


@dataclass(frozen=True)
class Uses:
    """formulaic sees each column under an alias, so that no name can be taken for anything else."""

    aliased: str
    columns: tuple[str, ...]
    factors: frozenset[str]  # the columns inside C(...)
    stateful: bool
    spline_inputs: tuple[str, ...]  # what each spline is a function of, as a formula of one term

    @property
    def aliases(self) -> list[str]:
        return [f"_column{number}_" for number in range(len(self.columns))]

    def named(self, text: str) -> str:
        return _restore(text, self.columns)

    def labels(self, terms: Sequence[str]) -> tuple[str, ...]:
        """Where two terms would read alike, as with a column `Intercept`, columns get backticks."""
        counts = Counter(map(self.named, terms))
        return tuple(_restore(term, self.columns, counts[self.named(term)] > 1) for term in terms)


def escaped(level: str) -> str:
    """A level as formulaic sees it, in a column and in a formula's quotes."""
    return level.replace("_", "_§") if _MISREAD.search(level) else level


def _restore(text: str, columns: Sequence[str], quote_all: bool = False) -> str:
    def name(match: re.Match[str]) -> str:
        column = columns[int(match[1])] if int(match[1]) < len(columns) else match[0]
        inside = text.count("(", 0, match.start()) > text.count(")", 0, match.start())
        is_odd = inside and not column.replace(".", "").isidentifier()
        return f"`{column}`" if is_odd or quote_all else column

    return re.sub(f"{_ALIAS.pattern}|_§", lambda match: name(match) if match[1] else "_", text)


def _alias(formula: str) -> tuple[str, list[str]]:
    columns: dict[str, str] = {}

    def swap(match: re.Match[str]) -> str:
        is_argument = formula[: match.start()].rstrip().endswith((",", "="))
        if quoted := match[1]:
            return quoted[0] + escaped(quoted[1:-1]) + quoted[-1]
        if is_argument and match[3] in (*_CONTRASTS, "True", "False"):
            return match[0]
        return columns.setdefault(match[2] or match[3], f"_column{len(columns)}_")

    return _WORDS.sub(swap, formula), list(columns)


def offset_formula(expression: str) -> str:
    return f"0 + I({expression})"


def offset_expression(formula: str) -> str:
    return formula.removeprefix("0 + I(").removesuffix(")")


@lru_cache(maxsize=256)
def inspect(formula: str) -> Uses:
    """The columns that a formula uses. Raises ValueError for anything not on the list."""
    if len(formula) > MAX_LENGTH:
        raise ValueError(f"a formula may have {MAX_LENGTH:,} characters. Shorten it.")
    refuse_r_habits(formula)
    aliased, columns = _alias(formula)
    try:
        reader = _read(aliased)
    except ValueError as error:
        raise ValueError(_restore(str(error), columns)) from None
    factors = frozenset(columns[int(alias[7:-1])] for alias in reader.factors)
    inputs = tuple(offset_formula(_restore(x, columns, True)) for x in reader.spline_inputs)
    return Uses(aliased, tuple(columns), factors, reader.stateful, inputs)


def _read(formula: str) -> "_Reader":
    from formulaic import Formula, SimpleFormula

    if re.search(r"[`\\#]", re.sub(r"""'[^'`\\]*'|"[^"`\\]*\"""", "", formula)):
        raise ValueError("the formula has a stray `, \\ or #. Put an odd name in `backticks`.")
    try:
        _check_size(formula)
        parsed = Formula(formula)
    except Exception as error:  # formulaic lets Python's own parser errors through
        problem = str(error).splitlines()[0] if str(error) else "it cannot be parsed"
        ours = type(error) is ValueError
        hint = "" if ours else " Put a name with spaces or symbols in `backticks`."
        raise ValueError(f"the formula is not valid: {problem}{hint}") from None
    if not isinstance(parsed, SimpleFormula):
        raise ValueError("a formula gives the right-hand side only, without ~ or |.")
    if not len(parsed):
        raise ValueError("the formula has no terms. Write 1 for an intercept alone.")
    reader = _Reader()
    for factor in dict.fromkeys(factor for term in parsed for factor in term.factors):
        if factor.eval_method.value != "literal":
            reader.read(factor.expr)
    if both := reader.factors & set(reader.columns):
        raise ValueError(f"the formula has {listed(both)} both inside C() and outside. Keep one.")
    return reader


def _check_size(formula: str) -> None:
    """Bounds the number of terms from the syntax tree, since expanding it is what takes time."""
    from formulaic.parser import DefaultFormulaParser

    def terms(node: Any) -> float:
        counts = [terms(argument) for argument in getattr(node, "args", ())]
        if len(counts) != 2:
            return sum(counts) or 1.0
        (left, right), symbol = counts, node.operator.symbol
        if symbol in ("**", "^"):  # formulaic forms every ordered choice before it merges them
            if left == 1:
                raise ValueError(f"here {symbol} crosses terms. For a power, write I(x**2).")
            power = str(getattr(node.args[1], "token", ""))
            count = left ** min(int(power) if power.isdigit() else 99, 20)
        else:
            count = {":": left * right, "*": left * right + left + right}.get(symbol, left + right)
        if count > MAX_TERMS:
            raise ValueError(f"it expands to over {MAX_TERMS:,} terms. Use fewer.")
        return count

    terms(DefaultFormulaParser().get_ast(formula))


class _Reader:
    def __init__(self) -> None:
        self.columns: list[str] = []
        self.factors: set[str] = set()
        self.stateful = False
        self.spline_inputs: list[str] = []

    def read(self, term: str) -> None:
        try:
            self._visit(ast.parse(term.strip(), mode="eval").body)
        except (SyntaxError, RecursionError):
            raise ValueError(f"the formula's term {term} is not a valid expression.") from None

    def _visit(self, node: ast.AST) -> None:
        _refuse_logic(node)
        if isinstance(node, ast.Name) and _ALIAS.fullmatch(node.id):
            self.columns.append(node.id)
        elif isinstance(node, ast.Call):
            self._call(node)
        elif isinstance(node, ast.Compare):
            for side in (node.left, *node.comparators):
                if not _is_text(side):
                    self._visit(side)
            if not all(isinstance(op, _SYNTAX) for op in node.ops):
                raise _refusal(node)
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            # Python raises plain whole numbers to any power exactly, however long that takes.
            known = len(self.columns)
            self._visit(node.left)
            self._visit(node.right)
            if len(self.columns) == known:
                if not _is_number(node.left):
                    raise _refusal(node)
                _check_setting(node.right)
        elif isinstance(node, _SYNTAX):
            for child in ast.iter_child_nodes(node):
                self._visit(child)
        elif not _is_number(node):
            raise _refusal(node)

    def _call(self, node: ast.Call) -> None:
        name = ast.unparse(node.func)
        if name not in (*FUNCTIONS, *STATEFUL) or not node.args:
            raise _refusal(node)
        first, *settings = node.args
        if name == "C" and isinstance(first, ast.Name) and _ALIAS.fullmatch(first.id):
            self.factors.add(first.id)
        elif name == "C" or (name in FUNCTIONS and (settings or node.keywords)):
            raise _refusal(node)
        else:
            self._visit(first)
        self.stateful |= name in STATEFUL
        if name in SPLINES:
            self.spline_inputs.append(ast.unparse(first))
        if name == "cc" and sum(keyword.arg in _BOUNDS for keyword in node.keywords) == 1:
            raise ValueError("a cycle has two ends. Give cc both lower_bound and upper_bound.")
        _check_settings(settings, node.keywords)


def _is_truth(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_truth(node.left) and _is_truth(node.right)
    is_wrapped = isinstance(node, ast.Call) and ast.unparse(node.func) in ("I", "abs")
    return isinstance(node, ast.Compare) or (
        is_wrapped and any(map(_is_truth, ast.iter_child_nodes(node)))
    )


def _refuse_logic(node: ast.AST) -> None:
    """NumPy would take the sum of two comparisons for `or`, and minus one for `not`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        raise ValueError("inside a formula's functions, a power is written ** and not ^.")
    if isinstance(node, ast.BinOp):
        wrong = not isinstance(node.op, ast.Mult) and _is_truth(node)
    else:
        applies = isinstance(node, ast.UnaryOp) or (
            isinstance(node, ast.Call) and not _is_truth(node)
        )
        wrong = applies and any(map(_is_truth, ast.iter_child_nodes(node)))
    if wrong:
        raise ValueError(
            f"in the formula, {ast.unparse(node)} does arithmetic on a comparison. Make that a "
            "number first, as in 1 * (x > 0)."
        )


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def _check_settings(settings: list[ast.expr], keywords: list[ast.keyword]) -> None:
    for keyword in keywords:
        if keyword.arg not in _SETTINGS:
            raise _refusal(keyword)
    for name, setting in [(None, s) for s in settings] + [(k.arg, k.value) for k in keywords]:
        if isinstance(setting, ast.Call) and ast.unparse(setting.func) in _CONTRASTS:
            levels = [*setting.args, *(keyword.value for keyword in setting.keywords)]
            if not all(_is_text(level) for level in levels):
                raise ValueError("in a formula, a reference level is text, as in Treatment('2').")
        elif name == "knots" and isinstance(setting, ast.List):
            for knot in setting.elts:
                _check_setting(knot, float("inf"))
        elif name in _BOUNDS:
            _check_setting(setting, float("inf"))
        elif not (_is_text(setting) or ast.unparse(setting) in _CONTRASTS):
            _check_setting(setting)


def _check_setting(node: ast.AST, most: float = MAX_SETTING) -> None:
    number = node.operand if isinstance(node, ast.UnaryOp) else node
    if not (isinstance(number, ast.Constant) and isinstance(number.value, int | float)):
        raise _refusal(node)
    if number.value > most:
        raise ValueError(f"a formula's powers and settings go up to {most}, not {number.value}.")


def _refusal(node: ast.AST) -> ValueError:
    return ValueError(
        f"'{ast.unparse(node)[:80]}' is not allowed in a formula. Use column names, numbers, "
        f"arithmetic, comparisons and the functions {listed((*FUNCTIONS, *STATEFUL), 30)}."
    )
