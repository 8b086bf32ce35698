"""What one term of a formula may contain. It is read as a syntax tree, and not run."""

import ast
import re

from pmle.errors import listed

ALIAS = re.compile(r"_column(\d+)_")  # what stands for a column's name
MAX_SETTING = 100  # a spline's degrees of freedom, a polynomial's degree

SPLINES = ("bs", "cr", "cc")
STATEFUL = ("center", "scale", "poly", *SPLINES)  # these learn from the fitted rows
FUNCTIONS = ("C", "I", "log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
CONTRASTS = ("Treatment", "Sum", "contr.treatment", "contr.sum")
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


class TermReader:
    """Raises ValueError for what is not allowed, and notes what the terms use, by alias."""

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
        if isinstance(node, ast.Name) and ALIAS.fullmatch(node.id):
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
        if name == "C" and isinstance(first, ast.Name) and ALIAS.fullmatch(first.id):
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
        if isinstance(setting, ast.Call) and ast.unparse(setting.func) in CONTRASTS:
            levels = [*setting.args, *(keyword.value for keyword in setting.keywords)]
            if not all(_is_text(level) for level in levels):
                raise ValueError("in a formula, a reference level is text, as in Treatment('2').")
        elif name == "knots" and isinstance(setting, ast.List):
            for knot in setting.elts:
                _check_setting(knot, float("inf"))
        elif name in _BOUNDS:
            _check_setting(setting, float("inf"))
        elif not (_is_text(setting) or ast.unparse(setting) in CONTRASTS):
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
