"""Has formulaic evaluate a formula on a frame whose columns carry their aliases."""

import ast
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS

from pmle.config.terms import STATEFUL
from pmle.data.design import Expansion, State
from pmle.data.splines import bs, cc
from pmle.quiet import quiet

_FUNCTIONS = {
    **{name: TRANSFORMS[name] for name in STATEFUL},
    **{"log1p": np.log1p, "sqrt": np.sqrt, "abs": np.abs, "sin": np.sin, "cos": np.cos},
    **{"bs": bs, "cc": cc},
}
_COPY = re.compile(r"_copy\d+_")


@lru_cache(maxsize=256)
def parsed(aliased: str) -> tuple[Term, ...]:
    """Groups, blocks and new rows all expand the same formula."""
    return tuple(Formula(aliased))


def expand(aliased: str, frame: pd.DataFrame, state: Mapping[str, State]) -> Expansion:
    terms, functions, known = [], dict(_FUNCTIONS), dict(state)
    for term in parsed(aliased):
        factors = []
        for factor in term.factors:
            renamed, calls = _with_distinct_calls(factor)
            factors.append(renamed)
            for call in calls:
                name, original = call.partition("(")[0], _COPY.sub("", call)
                functions[name] = _FUNCTIONS[_COPY.sub("", name)]
                if original in state:
                    known[call] = state[original]
        terms.append(Term(factors))
    spec = ModelSpec(SimpleFormula(terms), na_action="ignore", transform_state=known)
    with quiet():
        matrix = spec.get_model_matrix(frame, context=functions)
    learnt = {_COPY.sub("", call): own for call, own in matrix.model_spec.transform_state.items()}
    spec = matrix.model_spec
    columns = {
        tuple(_COPY.sub("", f.expr) for f in term.factors if f.eval_method.value != "literal"): own
        for term, own in spec.term_indices.items()
    }
    kinds = spec.encoder_state.items()
    categorical = {factor for factor, (kind, _) in kinds if kind is Factor.Kind.CATEGORICAL}
    named = matrix.__wrapped__
    named.columns = pd.Index([_COPY.sub("", name) for name in named.columns], object)
    return Expansion(named, learnt, columns, categorical)


def _with_distinct_calls(factor: Factor) -> tuple[Factor, list[str]]:
    """Of equal calls in one factor, formulaic lets only one remember the fitted rows.

    So each repeat calls its function by another name. Also gives the text of the stateful calls.
    """
    if factor.eval_method.value != "python":
        return factor, []
    tree = ast.parse(factor.expr.strip(), mode="eval")
    calls = [
        (node, node.func.id, ast.unparse(node))
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        if node.func.id in STATEFUL
    ]
    seen: Counter[str] = Counter()
    for node, name, text in calls:
        if seen[text]:
            node.func = ast.Name(f"{name}_copy{seen[text]}_")
        seen[text] += 1
    if len(seen) == len(calls):
        return factor, []
    renamed = Factor(ast.unparse(tree), eval_method="python")
    return renamed, [ast.unparse(node) for node, _, _ in calls]
