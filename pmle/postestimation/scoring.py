"""Applies a fit to the rows of a table, each under its own group's estimates."""

from collections.abc import Callable, Collection, Iterable

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.data.groups import group_members, split_quantile, with_quantile
from pmle.data.roles import Roles
from pmle.errors import listed
from pmle.fitting.state import FitState
from pmle.io.table import TEXT, Table

CLASS = "class"
Scorer = Callable[[FitState, Table], pd.DataFrame]


def of_fitted_rows(state: FitState, score: Scorer) -> pd.DataFrame:
    """With their ids and groups in front, and the index that they came with."""
    roles, parts = state.observations.roles, []
    for table, index in state.observations.indexed_tables():
        if len(table.frame):
            scored = by_group(state, table, roles, score).reindex(table.frame.index)
            parts.append(with_keys(scored, table, (roles.id, *roles.groups)).set_axis(index))
    return pd.concat(parts)


def unused_name(name: str, taken: Collection[str]) -> str:
    return unused_name(f"{name}_", taken) if name in taken else name


def with_keys(scored: pd.DataFrame, table: Table, names: Iterable[str | None]) -> pd.DataFrame:
    """With these columns of the table in front."""
    keys = {unused_name(name, scored.columns): table.frame[name] for name in names if name}
    return scored.assign(**keys)[[*keys, *scored.columns]] if keys else scored


def by_group(state: FitState, table: Table, roles: Roles, score: Scorer) -> pd.DataFrame:
    """Each row under its own group's fit. The rows of a group with no estimate are left out."""
    groups, nothing = state.result.groups, pd.DataFrame({"log_density": []})
    if not len(table.frame):
        return nothing
    if not groups:
        return score(state, table)
    levels, parts = state.config.quantiles, []
    known = dict.fromkeys(split_quantile(name)[0] for name in groups) if levels else groups
    members = group_members(table, roles) if roles.groups else {"": np.arange(len(table.frame))}
    for name, positions in members.items():
        if name not in known:
            problem = f"the fit has no group '{name}'. It has: {listed(known)}."
            raise table.fault(positions[0], roles.groups[0], problem)
        rows = table.with_frame(table.frame.iloc[positions])
        if levels:
            parts.append(_at_each_quantile(state, name, rows, score))
        elif groups[name].is_usable:
            parts.append(score(state.group(name), rows))
    parts.sort(key=lambda part: -part.shape[1])  # the group with most classes orders the columns
    return pd.concat(parts) if parts else nothing


def _at_each_quantile(state: FitState, group: str, table: Table, score: Scorer) -> pd.DataFrame:
    """Each fit gives its own quantile. On the mean and the rest, they would only disagree."""
    columns = [pd.DataFrame(index=table.frame.index)]
    for level in state.config.quantiles:
        own = state.group(with_quantile(group, level))
        if own.result.is_usable:
            columns.append(own_quantile(score(own, table)))
    return pd.concat(columns, axis=1)


def own_quantile(scored: pd.DataFrame) -> pd.DataFrame:
    """With its limits. No other quantile can be asked of a list."""
    return scored.filter(regex=r"^quantile(_lower|_upper)?\[")


def memberships(
    state: FitState, table: Table, log_density: Array, probabilities: Array
) -> pd.DataFrame:
    """Each row's log-density and, under a mixture, its probabilities and its class."""
    model, roles = state.model, state.encoder.roles
    gaps = np.column_stack([pd.isna(table.frame[name].array) for name in roles.observed])
    absent = gaps.all(1) if roles.interval or roles.optional else gaps.any(1)
    log_density, probabilities = (
        np.where(absent, np.nan, own) for own in (log_density, probabilities)
    )
    columns = {"log_density": log_density}
    if not model.is_mixture:
        return pd.DataFrame(columns, table.frame.index)
    columns |= {f"probability[{name}]": own for name, own in zip(model.class_names, probabilities)}
    likeliest = np.where(np.isfinite(log_density), probabilities.argmax(0), -1)
    kind = TEXT if isinstance(model.class_labels[0], str) else "Int64"
    labels = pd.array(model.class_labels, kind).take(likeliest, allow_fill=True)
    return pd.DataFrame(columns | {CLASS: labels}, table.frame.index)
