"""Scores new rows under a fitted model."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.mixtures import log_sum
from pmle.data.clean import check_cells
from pmle.data.groups import group_members, split_quantile, with_quantile
from pmle.data.observations import index_of
from pmle.data.roles import Roles
from pmle.data.rows import BLOCK_FLOATS, Rows, unweighted
from pmle.errors import PmleError, listed
from pmle.fitting.classes import scores
from pmle.fitting.state import FitState
from pmle.io.table import TEXT, Table
from pmle.parallel.threads import in_threads
from pmle.postestimation.limits import FromEstimate, FromPosterior, Source
from pmle.postestimation.new_rows import read_new_rows
from pmle.postestimation.outcomes import Asked, measured_columns, outcomes

CLASS = "class"
Scorer = Callable[[FitState, Table], pd.DataFrame]

_SOURCES: dict[str, type[Source]] = {"mle": FromEstimate, "posterior": FromPosterior}
_ANY_ROW = unweighted(np.zeros((1, 1, 1)))  # without covariates, all rows have one distribution


def predict(state: FitState, data: Any, asked: Asked, source: str = "mle") -> pd.DataFrame:
    if source not in _SOURCES:
        raise PmleError(f"source cannot be {source!r}. Give mle or posterior.")
    fits = state.result.groups.values() or [state.result]
    if source == "posterior" and not any(fit.posterior for fit in fits):
        if state.config.data.cluster:
            raise PmleError("A fit with data.cluster has no posterior. Predict from the MLE.")
        raise PmleError(
            "This fit has no posterior. Fit again with `posterior: {}` in the config, or predict "
            "from the MLE."
        )
    if source == "posterior" and not any(fit.posterior and fit.posterior.trusted for fit in fits):
        raise PmleError(
            "The posterior failed its diagnostics, so it cannot be predicted from. Follow its "
            "findings, or predict from the MLE."
        )
    if asked and state.config.quantiles:
        raise PmleError(
            "A list of quantiles predicts its own levels, and no others or tails. Add the level to "
            "model.quantile, or take one fit from fit.groups."
        )
    roles = replace(state.encoder.roles, groups=state.result.model.group_by)
    has_inputs = bool(roles.covariates or roles.known)
    if data is None and not has_inputs:
        return _without_rows(state, asked, _SOURCES[source])
    score = partial(_predictions, asked, _SOURCES[source])
    if data is None:
        return _of_fitted_rows(state, score)
    needs_outcome = not (has_inputs or roles.groups)
    table, used = read_new_rows(state, data, roles, needs_outcome)
    frame = table.frame
    inputs = [name for name in used.columns if name not in used.observed or name in used.covariates]
    complete = table.with_frame(frame.dropna(subset=inputs))
    check_cells(complete, used)
    scored = by_group(state, complete, used, score).reindex(frame.index)
    return with_keys(scored, table, [used.id]).set_axis(index_of(data, len(frame)))


def _of_fitted_rows(state: FitState, score: Scorer) -> pd.DataFrame:
    roles, parts = state.observations.roles, []
    for table, index in state.observations.indexed_tables():
        if len(table.frame):
            scored = by_group(state, table, roles, score).reindex(table.frame.index)
            parts.append(with_keys(scored, table, (roles.id, *roles.groups)).set_axis(index))
    return pd.concat(parts)


def _without_rows(state: FitState, asked: Asked, kind: type[Source]) -> pd.DataFrame:
    """One row, or one for each group."""

    def row(part: FitState) -> dict[str, float]:
        if not _can_give(part, kind):
            return {}
        _refuse_levels(part)
        return {label: own.item() for label, own in outcomes(kind(part), asked, _ANY_ROW).items()}

    table = pd.DataFrame([row(part) for part in state.parts().values()])
    if state.config.quantiles:
        table = _own_quantile(table)
    if state.result.groups:
        key = unused_name(state.result.model.group_heading, table.columns)
        table.insert(0, key, pd.array(list(state.result.groups), TEXT))
    return table


def _can_give(state: FitState, kind: type[Source]) -> bool:
    """A group may have no estimate, or no trusted posterior. A whole fit says so instead."""
    posterior = state.result.posterior
    is_sampled = kind is FromEstimate or (posterior is not None and posterior.trusted)
    return not state.name or (state.result.is_usable and is_sampled)


def _refuse_levels(state: FitState) -> None:
    if not measured_columns(state.model):
        raise PmleError("Levels have no mean, quantiles or tails. Give rows to score, and no more.")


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
            columns.append(_own_quantile(score(own, table)))
    return pd.concat(columns, axis=1)


def _own_quantile(scored: pd.DataFrame) -> pd.DataFrame:
    """With its limits. No other quantile can be asked of a list."""
    return scored.filter(regex=r"^quantile(_lower|_upper)?\[")


def memberships(state: FitState, table: Table) -> pd.DataFrame:
    """Each row's log-density and, under a mixture, its probabilities and its class."""
    return _memberships(state, table, *scores(state.model, state.values, state.encoder.rows(table)))


def _memberships(
    state: FitState, table: Table, log_density: Array, probabilities: Array
) -> pd.DataFrame:
    model, roles = state.model, state.encoder.roles
    gaps = table.frame[list(roles.observed)].isna().to_numpy()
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


def _in_blocks[T](function: Callable[[Rows], T], source: Source, rows: Rows) -> list[T]:
    """So that the work for every draw and every entry of some rows fits in a cache."""
    model = source.state.model
    width = max(len(source.values) * model.classes * len(model.columns), len(model.entries), 8)
    size = max(BLOCK_FLOATS // width, 8)
    blocks = [rows.take(slice(start, start + size)) for start in range(0, len(rows), size)]
    # The first block, on its own, finds what the others share.
    return [function(blocks[0]), *in_threads(function, blocks[1:])]


def _scores(source: Source, rows: Rows) -> tuple[Array, Array]:
    """Under the posterior, from each class's density averaged over the draws."""
    model, values = source.state.model, source.values
    if len(values) == 1:
        return scores(model, values[0], rows)

    def averaged(block: Rows) -> Array:
        joint = np.array(np.broadcast_arrays(*distribution(model, values, block).log_joint(block)))
        return np.logaddexp.reduce(joint, 1) - np.log(joint.shape[1])

    return log_sum(list(np.concatenate(_in_blocks(averaged, source, rows), -1)))


def _outcomes(source: Source, asked: Asked, rows: Rows) -> dict[str, Array]:
    model = source.state.model
    if asked:
        _refuse_levels(source.state)
    if not model.has_covariates:
        if len(model.columns) > 1 and not asked:  # clustering needs no copies of constants
            return {}
        constants = outcomes(source, asked, _ANY_ROW)
        return {label: np.full(len(rows), own.item()) for label, own in constants.items()}

    def of_block(block: Rows) -> dict[str, Array]:
        return {
            k: np.broadcast_to(x, len(block)) for k, x in outcomes(source, asked, block).items()
        }

    blocks = _in_blocks(of_block, source, rows)
    return {label: np.concatenate([own.pop(label) for own in blocks]) for label in list(blocks[0])}


def _predictions(asked: Asked, kind: type[Source], state: FitState, table: Table) -> pd.DataFrame:
    """From the measurements alone, even if the column of labels is there as an id or covariate."""
    if not _can_give(state, kind):
        return pd.DataFrame(index=table.frame.index)
    source, rows = kind(state), state.encoder.rows(table).unlabelled()
    expected = pd.DataFrame(_outcomes(source, asked, rows), table.frame.index, copy=False)
    if state.encoder.roles.observed[0] not in table.frame:
        return expected
    return pd.concat([_memberships(state, table, *_scores(source, rows)), expected], axis=1)
