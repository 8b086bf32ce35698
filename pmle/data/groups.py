"""Which rows belong to which group."""

import numpy as np

from pmle.arrays import Array
from pmle.data.roles import Roles
from pmle.errors import ConfigError
from pmle.io.cells import labels
from pmle.io.table import Table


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
