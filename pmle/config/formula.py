"""Checks a formula and finds its columns. formulaic evaluates terms, so this runs before it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from pmle.config.habits import refuse_r_habits
from pmle.config.terms import ALIAS, CONTRASTS, TermReader
from pmle.errors import listed

MAX_LENGTH = 2000
MAX_TERMS = 2000
_TOO_HIGH = 20  # a power that takes even two terms past that limit, yet cannot overflow

# Text in quotes; a name in backticks; or a bare name that is neither called nor a setting.
_WORDS = re.compile(
    r"""('[^'`\\]*'|"[^"`\\]*")|`([^`]+)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\(|\s*=(?!=))"""
)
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
        return tuple(
            _restore(term, self.columns, quote_all=counts[self.named(term)] > 1) for term in terms
        )


def escaped(level: str) -> str:
    """A level as formulaic sees it, in a column and in a formula's quotes."""
    return level.replace("_", "_§") if _MISREAD.search(level) else level


def _restore(text: str, columns: Sequence[str], quote_all: bool = False) -> str:
    def name(match: re.Match[str]) -> str:
        column = columns[int(match[1])] if int(match[1]) < len(columns) else match[0]
        inside = text.count("(", 0, match.start()) > text.count(")", 0, match.start())
        is_odd = inside and not column.replace(".", "").isidentifier()
        return f"`{column}`" if is_odd or quote_all else column

    return re.sub(f"{ALIAS.pattern}|_§", lambda match: name(match) if match[1] else "_", text)


def _alias(formula: str) -> tuple[str, list[str]]:
    columns: dict[str, str] = {}

    def swap(match: re.Match[str]) -> str:
        is_argument = formula[: match.start()].rstrip().endswith((",", "="))
        if quoted := match[1]:
            return quoted[0] + escaped(quoted[1:-1]) + quoted[-1]
        if is_argument and match[3] in (*CONTRASTS, "True", "False"):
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
    factors = frozenset(columns[int(number)] for number in ALIAS.findall(" ".join(reader.factors)))
    inputs = tuple(
        offset_formula(_restore(x, columns, quote_all=True)) for x in reader.spline_inputs
    )
    return Uses(aliased, tuple(columns), factors, reader.stateful, inputs)


def _read(formula: str) -> TermReader:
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
    reader = TermReader()
    for factor in dict.fromkeys(factor for term in parsed for factor in term.factors):
        if factor.eval_method.value != "literal":
            reader.read(factor.expr)
    if both := reader.factors & set(reader.columns):
        raise ValueError(f"the formula has {listed(both)} both inside C() and outside. Keep one.")
    return reader


def _check_size(formula: str) -> None:
    """Bounds the number of terms from the syntax tree, since expanding it is what takes time."""
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.types import ASTNode

    def terms(node: object) -> float:
        if not isinstance(node, ASTNode):
            return 1.0
        counts = [terms(argument) for argument in node.args]
        if len(counts) != 2:
            return sum(counts) or 1.0
        (left, right), symbol = counts, node.operator.symbol
        if symbol in ("**", "^"):  # formulaic forms every ordered choice before it merges them
            if left == 1:
                raise ValueError(f"here {symbol} crosses terms. For a power, write I(x**2).")
            power = str(getattr(node.args[1], "token", ""))
            count = left ** (min(int(power), _TOO_HIGH) if power.isdigit() else _TOO_HIGH)
        elif symbol == ":":
            count = left * right
        elif symbol == "*":
            count = left * right + left + right
        else:
            count = left + right
        if count > MAX_TERMS:
            raise ValueError(f"it expands to over {MAX_TERMS:,} terms. Use fewer.")
        return count

    terms(DefaultFormulaParser().get_ast(formula))
