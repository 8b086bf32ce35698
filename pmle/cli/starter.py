"""Writes a first config for a data file."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pmle.arrays import Array
from pmle.config.schema import DataConfig
from pmle.data.clean import typed
from pmle.data.readings import decided
from pmle.data.roles import Roles
from pmle.errors import PmleError, listed
from pmle.io import files
from pmle.io.clues import value_clues
from pmle.io.table import Table, folded
from pmle.result.document import printable

_WEIGHT_NAMES = ("count", "counts", "freq", "frequency", "n", "times", "weights")
_EVENT_NAMES = ("event", "status", "failed", "died", "dead")
_READING_KEYS = {"sheet", "delimiter", "decimal", "encoding", "header", "columns", "missing"}
_LABEL_NAMES = ("id", "index", "row", "no", "year", "date")
_YAML_WORDS = ("null", "true", "false")
_LEAST_COUNTER = 13  # rows; fewer values could count up by chance
_COUNTS_START_BY = 5  # whole numbers that all lie above this are more likely rounded measurements
_LEAST_FOR_MIXTURE = 30  # distinct values


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text) and text.lower() not in _YAML_WORDS
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _values(table: Table, name: str) -> Array:
    """Empty for a column of words. Dates say when a row was taken, so they are not offered."""
    kinds = value_clues(table, name).kinds
    if 2 * (kinds["levels"] + kinds["date"]) > kinds.total():
        return np.empty(0)
    roles = decided(Roles((name,)), lambda term, _: term(table))
    return typed(table, roles).frame[name].to_numpy()


def _numeric_columns(table: Table) -> dict[str, Array]:
    found, first_fault = {}, None
    for name in table.frame.columns.drop_duplicates(keep=False):
        try:
            values = _values(table, name)
        except PmleError as fault:
            first_fault = first_fault or fault
            continue
        if len(values := values[~np.isnan(values)]):
            found[name] = values
    if not found:
        raise first_fault or PmleError(
            f"{table.source}: no column holds numbers. Give a table with one."
        )
    return found


def _candidates(y: Array) -> list[str]:
    if np.isin(y, (0, 1)).all():
        return ["bernoulli"]
    if (y == np.floor(y)).all() and 0 <= y.min() <= _COUNTS_START_BY:
        inflated = ["zero_inflated_poisson"] if y.min() == 0 else []
        return ["poisson", "negative_binomial", *inflated]
    positive = ["gamma", "log_normal", "weibull"] if y.min() > 0 else ["student_t"]
    mixture = (
        ["gaussian_mixture, components: [2, 3]"] if len(np.unique(y)) >= _LEAST_FOR_MIXTURE else []
    )
    return ["normal", "laplace", *positive, *mixture]


def _row_labels(numeric: dict[str, Array]) -> list[str]:
    """The columns that name or number the rows."""
    is_tallied = folded(list(numeric)[-1]) in _WEIGHT_NAMES  # its values may well count up
    found = []
    for name, values in numeric.items():
        may_count = not is_tallied and (len(values) >= _LEAST_COUNTER or name == "column_1")
        if folded(name) in _LABEL_NAMES or (may_count and (np.diff(values) == 1).all()):
            found.append(name)
    return found


def starter_config(path: str, written_as: str, options: DataConfig) -> str:
    """`written_as` is the path as the config will hold it, and `options` says how to read it."""
    first = files.find_files(path, Path())[0]
    request = files.Request(options, (), ())
    table = (
        next(files.split_file(first, request)[0]())
        if files.is_large([first])
        else files.read_file(first, request)
    )
    numeric = _numeric_columns(replace(table, decimal=options.decimal))
    events = [
        n for n, x in numeric.items() if folded(n) in _EVENT_NAMES and np.isin(x, (0, 1)).all()
    ]
    observed = str(options.observed)
    if observed not in numeric:
        passed_over = (*events, *_row_labels(numeric))
        measured = [name for name in numeric if name not in passed_over] or list(numeric)
        observed = measured[0]
    y, others = numeric[observed], [name for name in numeric if name != observed]
    is_tally = table.frame.shape[1] == 2 and len(np.unique(y)) == len(y)
    weights = [
        n for n in others if is_tally and folded(n) in _WEIGHT_NAMES and (numeric[n] >= 0).all()
    ]
    unused = listed(name for name in table.frame.columns if name != observed)
    rest = printable(unused).replace("\n", " ")
    lines = [
        "# Run this with `pmle fit`. `pmle check` says how it is understood, and an editor can",
        "# complete it from the output of `pmle schema`.",
        f"name: {_quoted(first.name)}",
        "data:",
        f"  path: {_quoted(written_as)}",
        *(
            f"  {key}: {json.dumps(value)}"
            for key, value in options.model_dump(include=_READING_KEYS, exclude_none=True).items()
        ),
        f"  observed: {_quoted(observed)}" + (f"  # the other columns: {rest}" if rest else ""),
        *(
            f"  weights: {_quoted(name)}  # taken to say how often each value was seen"
            for name in weights[:1]
        ),
        *(
            f"  # event: {_quoted(name)}  # if 0 here means right-censored"
            for name in events
            if name != observed
        ),
        "model:  # each is fitted, and the best by BIC is reported; see `pmle families`",
        *(f"  - {{family: {family}}}" for family in _candidates(y)),
        "# uncertainty: {intervals: bootstrap}  # a check on the default intervals",
        "# goodness: {}  # goodness-of-fit tests",
        "# posterior: {}  # compare with the Bayesian answer",
    ]
    return "\n".join(lines) + "\n"
