"""Scores new rows under a fitted model."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.weights import log_weights
from pmle.data.clean import check_cells
from pmle.data.groups import group_members, split_quantile, with_quantile
from pmle.data.observations import index_of
from pmle.data.roles import Roles
from pmle.data.rows import Rows
from pmle.errors import listed
from pmle.fitting.classes import scores
from pmle.fitting.state import FitState
from pmle.io.table import TEXT, Table
from pmle.postestimation.new_rows import read_new_rows

CLASS = "class"
Scorer = Callable[[FitState, Table], pd.DataFrame]


def predict(state: FitState, data: Any) -> pd.DataFrame:
    roles = replace(state.encoder.roles, groups=state.result.model.group_by)
    has_inputs = bool(roles.covariates or roles.known)
    table, used = read_new_rows(state, data, roles, needs_outcome=not has_inputs)
    frame = table.frame
    inputs = [name for name in used.columns if name not in used.observed or name in used.covariates]
    complete = table.with_frame(frame.dropna(subset=inputs))
    check_cells(complete, used)
    scored = by_group(state, complete, used, _predictions).reindex(frame.index)
    return with_keys(scored, table, [used.id]).set_axis(index_of(data, len(frame)))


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
            columns.append(score(own, table).filter(like=f"quantile[{float(level):g}]"))
    return pd.concat(columns, axis=1)


def memberships(state: FitState, table: Table) -> pd.DataFrame:
    """Each row's log-density and, under a mixture, its probabilities and its class."""
    return _memberships(state, table, state.encoder.rows(table))


def _memberships(state: FitState, table: Table, rows: Rows) -> pd.DataFrame:
    model, roles = state.model, state.encoder.roles
    gaps = table.frame[list(roles.observed)].isna().to_numpy()
    absent = gaps.all(1) if roles.interval or roles.optional else gaps.any(1)
    log_density, probabilities = (
        np.where(absent, np.nan, own) for own in scores(model, state.values, rows)
    )
    columns = {"log_density": log_density}
    if not model.is_mixture:
        return pd.DataFrame(columns, table.frame.index)
    columns |= {f"probability[{name}]": own for name, own in zip(model.class_names, probabilities)}
    likeliest = np.where(np.isfinite(log_density), probabilities.argmax(0), -1)
    kind = TEXT if isinstance(model.class_labels[0], str) else "Int64"
    labels = pd.array(model.class_labels, kind).take(likeliest, allow_fill=True)
    return pd.DataFrame(columns | {CLASS: labels}, table.frame.index)


def _predictions(state: FitState, table: Table) -> pd.DataFrame:
    """From the measurements alone, even if the column of labels is there as an id or covariate."""
    model, values, rows = state.model, state.values[None], state.encoder.rows(table).unlabelled()
    scored = pd.DataFrame(index=table.frame.index)
    if state.encoder.roles.observed[0] in table.frame:
        scored = _memberships(state, table, rows)
    fitted = distribution(model, values, rows)
    expected: dict[str, Array] = {}
    if model.mixing.formula:
        weights = np.exp(log_weights(model, values, rows)).swapaxes(0, 1)
        expected |= {f"w[{name}]": own for name, own in zip(model.class_names, weights)}
    if level := model.fitted_quantile:
        location = model.univariate[0].family.location or ""
        expected[f"quantile[{level:g}]"] = fitted.marginal(0).parts[0].values()[location]
    if model.has_covariates:
        for column, name in enumerate(model.columns):
            label = f"mean[{name}]" if len(model.columns) > 1 else "mean"
            if name not in model.levels_by_column:
                expected[label] = fitted.marginal(column).mean()
    return scored.assign(**{k: np.broadcast_to(own[0], len(rows)) for k, own in expected.items()})
