"""Draws new rows from a fitted model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.data.rows import Rows, unweighted
from pmle.errors import PmleError
from pmle.fitting.classes import scores
from pmle.fitting.state import FitState
from pmle.postestimation.new_rows import read_new_rows
from pmle.postestimation.scoring import CLASS, unused_name
from pmle.seeds import Stream

MAX_SIMULATED = 100_000_000


def simulate(state: FitState, n: int | None, seed: int | None, data: object) -> pd.DataFrame:
    if n is not None and not (isinstance(n, int | np.integer) and 0 < n <= MAX_SIMULATED):
        raise PmleError(
            f"Cannot simulate {n!r} rows. Ask for a whole number up to {MAX_SIMULATED:,}."
        )
    seed = state.config.seed if seed is None else seed
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise PmleError(f"{seed!r} is not a seed. Give a whole number from 0 up.")
    rng = np.random.default_rng([seed, Stream.SIMULATE])
    if not state.result.groups:
        return _draw(state, n, rng, data)
    drawn = {name: _draw(state.group(name), n, rng, data) for name in state.result.usable_groups}
    if not drawn:
        raise PmleError("No group has an estimate to simulate from.")
    key = state.result.model.group_heading
    return pd.concat(drawn, names=[key, None]).reset_index(0).reset_index(drop=True)


def _draw(state: FitState, n: int | None, rng: np.random.Generator, data: object) -> pd.DataFrame:
    model, values = state.model, state.values[None]
    if not model.has_covariates:
        if n is None and not state.result.has_sample_size:
            raise PmleError("The weights are shares, so they give no number of rows. Ask for one.")
        count = n or min(max(round(state.result.n_observations), 1), MAX_SIMULATED)
        inputs, rows = pd.DataFrame(index=range(count)), None
    else:
        inputs, rows = _covariates(state, n, rng, data)
    y: Array = distribution(model, values, rows).draw(rng, (1, len(inputs)))[0]
    classes = _classes(state, y, rows, rng) if model.is_mixture else None
    drawn, levels = inputs.copy(), model.levels_by_column
    for column, (name, cells) in enumerate(zip(model.columns, y)):
        cells = cells if column in model.continuous_columns else cells.astype(int)
        drawn[name] = np.array(levels[name])[cells] if name in levels else cells
    if classes is not None:
        drawn[unused_name(CLASS, drawn.columns)] = classes
    return drawn


def _covariates(
    state: FitState, n: int | None, rng: np.random.Generator, data: object
) -> tuple[pd.DataFrame, Rows]:
    """Of `n` rows drawn by weight or, without `n`, of each row once: as given, and encoded."""
    roles = replace(state.encoder.roles, id=None)
    if data is None:
        table = state.observations.table
    else:
        table, _ = read_new_rows(state, data, roles, needs_outcome=False)
    names = list(dict.fromkeys((*roles.covariates, *roles.known)))
    frame = table.frame.dropna(subset=names)
    if not len(frame):
        raise PmleError(f"{table.source}: no row has every covariate. Give at least one.")
    if n is not None:
        weights = frame[roles.weights].to_numpy() if roles.weights in frame else np.ones(len(frame))
        frame = frame.iloc[rng.choice(len(frame), n, p=weights / weights.sum())]
    return frame[names].reset_index(drop=True), state.encoder.rows(table.with_frame(frame))


def _classes(
    state: FitState, y: Array, inputs: Rows | None, rng: np.random.Generator
) -> pd.Categorical:
    """Drawn given each row, which has the same joint distribution as drawing the class first.

    They are categorical, so that a fit of the drawn table does not take them for a measurement.
    """
    model = state.model
    rows = unweighted(y[None]) if inputs is None else replace(inputs, y=y[None], upper=None)
    rows = rows.unlabelled()
    chosen = []
    for block in rows.slices(model.classes * len(y)):
        _, probabilities = scores(model, state.values, rows.take(block))
        uniform = rng.random(probabilities.shape[1])
        chosen.append((uniform > probabilities.cumsum(0)[:-1]).sum(0))
    return pd.Categorical.from_codes(np.concatenate(chosen), model.class_labels)
