"""Chooses the observed columns, where a config does not list them."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from pmle.data.readings import OverAll, Survey, used_columns
from pmle.data.roles import Roles
from pmle.errors import ConfigError, listed
from pmle.io.clues import Clues, as_levels, value_clues
from pmle.io.table import Table, find_column, folded

_AT = ("data", "observed")
_INDEX = "column_1"  # the row numbers that pandas and R write without a name
_ID_NAMES = r"(.*[ _.])?id|index|row(names?)?|no|unnamed: \d+"
_LEAST_COUNTER = 13  # rows; fewer values could count up by chance


def is_numeric(clues: Clues) -> bool:
    """A stray word leaves it numeric, to be refused by its place. A date measures nothing."""
    amounts = clues.kinds["number"] + clues.kinds["duration"] + clues.kinds["limit"]
    return 2 * amounts > clues.kinds.total()


def column_clues(table: Table, name: str) -> Clues:
    """A column that is stored as a factor or as true and false holds words, as in a text file."""
    dtype = table.frame[name].dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind == "b":
        return as_levels(table)
    return value_clues(table, name)


def has_id_name(name: str) -> bool:
    return bool(re.fullmatch(_ID_NAMES, folded(name)) or re.search("[a-z](ID|Id)$", name))


def counts_up(column: pd.Series) -> bool:
    values = pd.to_numeric(column, errors="coerce").dropna().to_numpy(float)
    return len(values) >= _LEAST_COUNTER and bool((np.diff(values) == 1).all())


def without_index(names: list[str]) -> list[str]:
    """In a file without a header, the first column is one like the others."""
    is_index = len(names) > 1 and names[0] == _INDEX and "column_2" not in names
    return names[1:] if is_index else names


def with_observed(roles: Roles, first: Table, over_all: OverAll) -> Roles:
    """`first` is the first file of the input, or its first part."""
    if roles.observed:
        return roles
    present = [str(name) for name in first.frame.columns]
    excepted = [present[find_column(name, present, first.source)] for name in roles.excepted or ()]
    used = {folded(name) for name in roles.columns + roles.carried}
    spare = [name for name in present if folded(name) not in used and name not in excepted]
    if roles.excepted is not None:
        indexes = set(present) - set(without_index(present))
        spare = [name for name in spare if name not in indexes]
        if roles.by_level:  # words count too
            return replace(roles, observed=tuple(spare))
        return _with_numeric(roles, spare, first, over_all)
    if spare and first.unnamed:
        return replace(roles, observed=tuple(spare))
    filled = without_index([name for name in spare if first.frame[name].notna().any(axis=None)])
    if len(spare) == 1 or len(filled) == 1:
        return replace(roles, observed=tuple(filled or spare))
    has = f"{first.source} has: {listed(present, 24)}."
    if not (roles.takes_several and filled):
        raise ConfigError(_AT, f"name the column to fit. {has}")
    chosen = _with_numeric(roles, without_index(spare), first, over_all)
    ids = [name for name in chosen.observed if has_id_name(name) or counts_up(first.frame[name])]
    if others := [name for name in filled if name in ids or name not in chosen.observed]:
        raise ConfigError(
            _AT,
            f"list the columns to fit, since some look like labels, or write "
            f"{{except: [{listed(others, 24)}]}} for every other numeric one. {has}",
        )
    return chosen


def _with_numeric(roles: Roles, spare: list[str], first: Table, over_all: OverAll) -> Roles:
    clues = dict(_survey(spare, first).columns)
    if empty := [name for name in spare if not clues[name].kinds.total()]:
        # A later file or part may fill them.
        asked = replace(roles, observed=tuple(empty))
        clues |= over_all(partial(_survey, empty), asked).columns
    numeric = tuple(name for name in spare if is_numeric(clues[name]))
    if not numeric:
        raise ConfigError(
            _AT,
            f"no numeric column is left to fit. {first.source} has: "
            f"{listed(first.frame.columns, 24)}. Name the columns.",
        )
    if len(numeric) > 1 and (roles.event or roles.censored_cells):
        raise ConfigError(
            _AT, f"censoring needs a single observed column, not {listed(numeric)}. Name one."
        )
    passed_over = tuple(name for name in spare if name not in numeric)
    return replace(roles, observed=numeric, passed_over=passed_over)


def _survey(names: list[str], table: Table) -> Survey:
    table = used_columns(table, Roles(tuple(names)))
    return Survey({name: column_clues(table, name) for name in names}, {})
