"""`Fit.predict`: what a fit expects of each row, and how it scores the outcome."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.mixtures import log_sum
from pmle.data.clean import check_cells
from pmle.data.observations import index_of
from pmle.data.rows import ANY_ROW, BLOCK_FLOATS, Rows
from pmle.errors import PmleError
from pmle.fitting.classes import scores
from pmle.fitting.state import FitState
from pmle.io.table import TEXT, Table
from pmle.parallel.threads import in_threads
from pmle.postestimation.limits import FromEstimate, FromPosterior, Source
from pmle.postestimation.new_rows import read_new_rows
from pmle.postestimation.outcomes import Asked, measured_columns, outcomes
from pmle.postestimation.scoring import (
    by_group,
    memberships,
    of_fitted_rows,
    own_quantile,
    unused_name,
    with_keys,
)

_FEWEST_FLOATS = 8  # that a row takes in temporaries, even under the smallest model
_FEWEST_ROWS = 8  # in a block, since each has a fixed cost in Python
_SOURCES: dict[str, type[Source]] = {"mle": FromEstimate, "posterior": FromPosterior}


def _check_request(state: FitState, asked: Asked, source: str) -> None:
    if source not in _SOURCES:
        raise PmleError(f"source cannot be {source!r}. Give mle or posterior.")
    posteriors = [fit.posterior for fit in state.result.fits.values() if fit.posterior]
    if source == "posterior" and not posteriors:
        if state.config.data.cluster:
            raise PmleError("A fit with data.cluster has no posterior. Predict from the MLE.")
        raise PmleError(
            "This fit has no posterior. Fit again with `posterior: {}` in the config, or predict "
            "from the MLE."
        )
    if source == "posterior" and not any(own.trusted for own in posteriors):
        raise PmleError(
            "The posterior failed its diagnostics, so it cannot be predicted from. Follow its "
            "findings, or predict from the MLE."
        )
    if asked and state.config.quantiles:
        raise PmleError(
            "A list of quantiles predicts its own levels, and no others or tails. Add the level to "
            "model.quantile, or take one fit from fit.groups."
        )


def predict(state: FitState, data: object, asked: Asked, source: str = "mle") -> pd.DataFrame:
    _check_request(state, asked, source)
    roles = replace(state.encoder.roles, groups=state.result.model.group_by)
    has_inputs = bool(roles.covariates or roles.known)
    if data is None and not has_inputs:
        return _without_rows(state, asked, _SOURCES[source])
    score = partial(_predictions, asked, _SOURCES[source])
    if data is None:
        return of_fitted_rows(state, score)
    needs_outcome = not (has_inputs or roles.groups)
    table, used = read_new_rows(state, data, roles, needs_outcome)
    frame = table.frame
    inputs = [name for name in used.columns if name not in used.observed or name in used.covariates]
    complete = table.with_frame(frame.dropna(subset=inputs))
    check_cells(complete, used)
    scored = by_group(state, complete, used, score).reindex(frame.index)
    return with_keys(scored, table, [used.id]).set_axis(index_of(data, len(frame)))


def _without_rows(state: FitState, asked: Asked, kind: type[Source]) -> pd.DataFrame:
    """One row, or one for each group."""

    def row(part: FitState) -> dict[str, float]:
        if not _can_give(part, kind):
            return {}
        _refuse_levels(part)
        return {label: own.item() for label, own in outcomes(kind(part), asked, ANY_ROW).items()}

    table = pd.DataFrame([row(part) for part in state.parts().values()])
    if state.config.quantiles:
        table = own_quantile(table)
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


def _in_blocks[T](function: Callable[[Rows], T], source: Source, rows: Rows) -> list[T]:
    """So that the work for every draw and every entry of some rows fits in a cache."""
    model = source.state.model
    width = max(len(source.values) * model.classes * len(model.columns), len(model.entries))
    size = max(BLOCK_FLOATS // max(width, _FEWEST_FLOATS), _FEWEST_ROWS)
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
        constants = outcomes(source, asked, ANY_ROW)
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
    return pd.concat([memberships(state, table, *_scores(source, rows)), expected], axis=1)
