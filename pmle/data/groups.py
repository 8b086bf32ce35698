"""Which rows belong to which group."""

import numpy as np

from pmle.arrays import Array
from pmle.data.roles import Roles
from pmle.errors import ConfigError
from pmle.io.cells import labels
from pmle.io.table import Table


def with_quantile(group: str, level: str) -> str:
    """The name of a group's fit at one quantile of a list. `group` is "" without `group_by`."""
    return f"{group}, {level}" if group else level


def split_quantile(name: str) -> tuple[str, str]:
    """The other way."""
    group, _, level = name.rpartition(", ")
    return group, level


def group_members(table: Table, roles: Roles) -> dict[str, Array]:
    """The positions of each group's rows."""
    factors = [labels(table, name) for name in roles.groups]
    order = np.lexsort([factor.codes for factor in reversed(factors)])
    codes = np.array([factor.codes[order] for factor in factors])
    firsts = np.flatnonzero(np.r_[True, (codes[:, 1:] != codes[:, :-1]).any(0)])
    names = zip(*(factor.categories[own[firsts]] for factor, own in zip(factors, codes)))
    members = dict(zip(map(", ".join, names), np.split(order, firsts[1:])))
    if len(members) < len(firsts):
        problem = "joined with commas, two groups get the same name. Remove the commas from them."
        raise ConfigError(("data", "group_by"), problem)
    return members
