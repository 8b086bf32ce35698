"""Formulas -> design matrices, with an encoding that new rows and saved runs can reuse."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config import formula
from pmle.config.terms import SPLINES, STATEFUL
from pmle.data.clean import refuse
from pmle.errors import PmleError, listed
from pmle.io import cells
from pmle.io.levels import as_known
from pmle.io.table import Table
from pmle.parallel.threads import in_threads
from pmle.result.encoding import Json

MAX_COLUMNS = 2_000
MAX_LEVELS = 1_000
_BLOCK_ROWS = 8192  # whitened at a time, so that the raw terms are never stacked whole
_STATEFUL_CALL = re.compile(rf"\b({'|'.join(STATEFUL)})\s*\(")
_WHOLE_COLUMN = re.compile(r"C\((\w+).*|(?:I\()*(\w+)\)*")  # g, I(g) or C(g, ...)
BASIS_CALL = re.compile(rf"\b({'|'.join((*SPLINES, 'poly'))})\s*\(")

type State = dict[str, Any]  # what formulaic keeps for one stateful call, such as a spline's knots


class Expansion(NamedTuple):
    """A formula evaluated on some rows. Columns go by their aliases."""

    matrix: pd.DataFrame
    learnt: dict[str, State]  # by each stateful call
    columns: dict[tuple[str, ...], list[int]]  # of each term, by the factors that it crosses
    categorical: set[str]  # among those factors


@dataclass(frozen=True)
class Term:
    """As the formula has it: a whole factor, spline or interaction, or the intercept."""

    name: str
    factors: frozenset[str]
    columns: tuple[int, ...]
    is_comparison: bool  # each coefficient is a slope or a contrast, not a baseline or a basis


@dataclass(frozen=True)
class Design:
    """Solvers see the terms whitened: `basis @ whitened coefficients` are the users' own."""

    formula: str
    levels: Mapping[str, list[str]]
    state: Mapping[str, State]  # what splines and the like learned from the fitted rows
    terms: tuple[str, ...]
    basis: Array
    reach: Array  # how far one unit of each whitened coefficient can move a row's predictor
    dependent: tuple[str, ...] = ()  # a term that earlier ones determine, and then those
    written_terms: tuple[Term, ...] = ()  # only a fit needs them, so a run does not save them

    @property
    def droppable_terms(self) -> list[Term]:
        """All but the intercept, and those that an interaction holds."""
        terms = [term for term in self.written_terms if term.factors and term.columns]
        return [term for term in terms if not any(term.factors < own.factors for own in terms)]

    @property
    def reference_levels(self) -> dict[str, str]:
        """By term: the level of a factor that its coefficients are compared with."""
        uses, found = formula.inspect(self.formula), {}
        columns = dict(zip(uses.aliases, uses.columns))
        for term in (term for term in self.written_terms if len(term.factors) == 1):
            (factor,) = term.factors
            match = _WHOLE_COLUMN.fullmatch(factor)
            column = columns.get(match[1] or match[2], "") if match else ""
            labels = {self.terms[position] for position in term.columns}
            levels = self.levels.get(column, ())
            absent = [level for level in levels if f"{term.name}[T.{level}]" not in labels]
            if labels and len(absent) == 1:
                found[term.name] = absent[0]
        return found

    def raw(self, table: Table) -> list[Array]:
        """One array for each term."""
        matrix = _expand(self.formula, table, self.levels, self.state).matrix
        if matrix.shape[1] > len(self.terms):  # format 1 has no term for a level that starts __
            labels = formula.inspect(self.formula).labels(list(matrix.columns))
            matrix = matrix.loc[:, [label in self.terms for label in labels]]
        return _arrays(matrix)

    @property
    def periods(self) -> dict[str, float]:
        """The length of each cyclic spline's cycle, by its call."""
        named = formula.inspect(self.formula).named
        return {
            named(call): learnt["upper_bound"] - learnt["lower_bound"]
            for call, learnt in self.state.items()
            if learnt.get("cyclic")
        }

    def matrix(self, table: Table, expanded: list[Array] | None = None) -> Array:
        """(terms, rows), whitened. `expanded` is the table's `raw`, if that is at hand."""
        columns = expanded or self.raw(table)
        whitened = np.empty((len(columns), len(table.frame)))

        def fill(start: int) -> bool:
            block = slice(start, start + _BLOCK_ROWS)
            raw = np.stack([column[block] for column in columns])
            np.matmul(self.basis.T, raw, out=whitened[:, block])
            return bool(np.isfinite(whitened[-1, block].sum() + raw.sum()))

        if not all(list(in_threads(fill, range(0, len(table.frame), _BLOCK_ROWS)))):
            refuse_non_finite(self, columns, table)
        return whitened

    def to_json(self) -> Json:
        return {key: _to_json(own) for key, own in vars(self).items() if key != "written_terms"}

    @classmethod
    def from_json(cls, saved: Json) -> "Design":
        formula.inspect(saved["formula"])  # a run folder is no more trusted than a config
        return cls(
            saved["formula"],
            saved["levels"],
            cast(dict[str, State], _from_json(saved["state"])),
            tuple(saved["terms"]),
            np.array(saved["basis"], float),
            np.array(saved["reach"], float),
            tuple(saved["dependent"]),
        )


def _arrays(matrix: pd.DataFrame) -> list[Array]:
    return [column.to_numpy(float) for _, column in matrix.items()]


def _to_json(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _from_json(value: object) -> object:
    """JSON has neither matrices nor keys that are numbers."""
    if isinstance(value, dict):
        return {int(k) if k.isdigit() else k: _from_json(item) for k, item in value.items()}
    return np.array(value) if isinstance(value, list) and np.ndim(value) == 2 else value


def factor_levels(text: str, table: Table) -> dict[str, list[str]]:
    uses = formula.inspect(text)
    factors = [c for c in uses.columns if c in uses.factors or table.frame[c].dtype != float]
    return {name: levels_of(table, name) for name in factors}


def levels_of(table: Table, name: str) -> list[str]:
    levels = list(cells.labels(table, name).categories)
    if len(levels) > MAX_LEVELS:
        raise PmleError(
            f"{table.source}, column '{name}': read as names, it has {len(levels):,} levels, and "
            f"the limit is {MAX_LEVELS:,}. Make it a number, or merge levels."
        )
    return levels


def as_factor(table: Table, name: str, known: Sequence[str]) -> pd.Categorical:
    """The column by the levels of the fit. An empty cell has none."""
    labels = cells.labels(table, name)
    factor = as_known(labels, known)
    problem = f"is a level that the fit never saw. The levels are: {listed(known)}."
    refuse(table, name, (factor.codes < 0) & (labels.codes >= 0), problem)
    return factor


def encoding(
    text: str, table: Table, levels: Mapping[str, list[str]], repeated: Table | None = None
) -> tuple[Design, list[Array]]:
    """The design before whitening, and its `raw` terms on the table.

    Stateful terms learn from `repeated`, which has weights written out as rows, or from the table.
    """
    uses = formula.inspect(text)
    state: dict[str, State] = {}

    @cache
    def width(factor: str) -> int:
        if not _STATEFUL_CALL.search(factor):
            return 1
        alone = _expand(text, repeated or table, levels, {}, only=factor)
        state.update(alone.learnt)
        return alone.matrix.shape[1]

    if _has_too_many_columns(uses, levels, width):
        raise PmleError(
            f"The formula '{text}' would have over {MAX_COLUMNS:,} coefficients. Use fewer "
            "interactions, levels or spline terms."
        )
    whole = _expand(text, table, levels, state)
    terms, written = uses.labels(list(whole.matrix.columns)), _written_terms(uses, whole)
    basis, reach = np.eye(len(terms)), np.ones(len(terms))
    return Design(text, levels, state, terms, basis, reach, (), written), _arrays(whole.matrix)


def _written_terms(uses: formula.Uses, expansion: Expansion) -> tuple[Term, ...]:
    """The baseline is the intercept or, without one, the first term of factors alone."""
    terms = expansion.columns
    baseline = next((own for own in terms if expansion.categorical.issuperset(own)), None)
    names = uses.labels([":".join(factors) or "Intercept" for factors in terms])
    return tuple(
        Term(
            name,
            frozenset(factors),
            tuple(columns),
            factors != baseline and not any(map(BASIS_CALL.search, factors)),
        )
        for name, (factors, columns) in zip(names, terms.items())
    )


def _has_too_many_columns(
    uses: formula.Uses, levels: Mapping[str, list[str]], width: Callable[[str], int]
) -> bool:
    """Counts without forming any interaction. `width` gives the columns of a numeric factor.

    formulaic gives a term the contrasts of every subset of its categorical factors, except the
    subsets that an earlier term has.
    """
    from pmle.data.expansion import parsed

    contrasts = {a: len(levels[c]) - 1 for a, c in zip(uses.aliases, uses.columns) if c in levels}
    columns: dict[frozenset[str], int] = {}  # by the factors that they cross
    for term in parsed(uses.aliased):
        own: dict[frozenset[str], int] = {frozenset(): 1}
        for factor in (f.expr for f in term.factors if f.eval_method.value != "literal"):
            match = _WHOLE_COLUMN.fullmatch(factor)
            if match and (alias := match[1] or match[2]) in contrasts:
                own |= {key | {factor}: n * contrasts[alias] for key, n in own.items()}
            else:
                own = {key | {factor}: n * width(factor) for key, n in own.items()}
            own = {key: n for key, n in own.items() if n}
            if sum(own.values()) > MAX_COLUMNS:
                return True
        columns |= own
        if sum(columns.values()) > MAX_COLUMNS:
            return True
    return False


def spline_ends(formulas: Sequence[str], table: Table) -> Table:
    """The rows that give each spline its least and its greatest input."""
    positions = []
    if len(table.frame):
        for text in (x for whole in formulas for x in formula.inspect(whole).spline_inputs):
            values = _expand(text, table, factor_levels(text, table), {}).matrix.to_numpy(float)
            positions += [*values.argmin(0), *values.argmax(0)]
    return table.with_frame(table.frame.iloc[sorted(set(positions))])


def _expand(
    text: str,
    table: Table,
    levels: Mapping[str, list[str]],
    state: Mapping[str, State],
    only: str = "",
) -> Expansion:
    """`only` is one of the formula's factors, with its aliases, to expand in place of it all."""
    from pmle.data.expansion import expand

    uses = formula.inspect(text)
    columns = {
        alias: as_factor(table, name, levels[name]).rename_categories(formula.escaped)
        if name in levels
        else table.frame[name].array
        for alias, name in zip(uses.aliases, uses.columns)
    }
    frame = pd.DataFrame(columns, pd.RangeIndex(len(table.frame)), copy=False)
    frame.columns = frame.columns.astype(object)  # formulaic looks up each name many times
    try:
        return expand(f"0 + {{{only}}}" if only else uses.aliased, frame, state)
    except Exception as error:  # formulaic passes on whatever a term raises
        raise PmleError(
            f"{table.source}: the formula '{text}' cannot be evaluated. "
            f"{uses.named(str(error))[:300]} "
            "Check its columns, and that new rows lie within the range of any spline."
        ) from None


def refuse_non_finite(design: Design, columns: list[Array], table: Table) -> None:
    names = formula.inspect(design.formula).columns
    for term, values in zip(design.terms, columns):
        if not np.isfinite(values).all():
            name = next((name for name in names if name in term), names[0] if names else None)
            problem = f"makes the formula's term {term} infinite or undefined. Change either."
            if name is None:
                raise PmleError(f"A constant {problem}")
            refuse(table, name, ~np.isfinite(values), problem)
