"""Uses a fitted model on new rows: scores them, or draws them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.jets import log_sum
from pmle.config.schema import Config, DataConfig
from pmle.data.clean import check_cells, typed
from pmle.data.observations import group_members, join, read_tables
from pmle.data.roles import Roles
from pmle.errors import PmleError, listed
from pmle.fitting.state import FitState
from pmle.io import files
from pmle.io.table import Table, folded

MAX_SIMULATED = 100_000_000


def _read(state: FitState, data: Any, roles: Roles, needs_outcome: bool) -> tuple[Table, Roles]:
    """Every row stays, so that the answer lines up with the input."""
    config, roles = state.config, replace(roles, weights=None)
    if not isinstance(data, str | os.PathLike):
        return _read_with(config, data, roles, needs_outcome)
    # A new file speaks for itself where it can, and otherwise is taken to be like the fitted one.
    paths, bare = files.find_files(os.fspath(data), Path()), DataConfig(missing=config.data.missing)
    try:
        return _read_with(config.model_copy(update={"data": bare}), paths, roles, needs_outcome)
    except PmleError:
        return _read_with(config, paths, roles, needs_outcome)


def _read_with(config: Config, data: Any, roles: Roles, needs_outcome: bool) -> tuple[Table, Roles]:
    sought = roles if needs_outcome else replace(roles, observed=(), event=None)
    tables = read_tables(config, sought, data)
    present = {folded(name) for name in tables[0].frame.columns}
    if not needs_outcome and not {folded(name) for name in roles.observed} <= present:
        roles = replace(roles, observed=(), interval=False, event=None)
    if roles.event and folded(roles.event) not in present:
        roles = replace(roles, event=None)
    return join([typed(table, roles) for table in tables]), roles


def predict(state: FitState, data: Any) -> pd.DataFrame:
    roles = state.encoder.roles
    groups = state.result.model.group_by
    has_inputs = bool(roles.covariates or roles.known)
    table, used = _read(state, data, replace(roles, groups=groups), needs_outcome=not has_inputs)
    frame = table.frame
    inputs = [name for name in frame if name not in used.observed or name in used.covariates]
    complete = table.with_frame(frame.dropna(subset=inputs))
    check_cells(complete, used)
    if not groups or not len(complete.frame):
        scored = _score(state, complete)
    else:
        parts = []
        for name, positions in group_members(complete, used).items():
            if name not in state.result.groups:
                known = listed(state.result.groups)
                raise complete.fault(
                    positions[0], groups[0], f"the fit has no group '{name}'. It has: {known}."
                )
            if state.result.groups[name].is_usable:
                parts.append(
                    _score(state.group(name), complete.with_frame(complete.frame.iloc[positions]))
                )
        scored = pd.concat(parts) if parts else pd.DataFrame(columns=["log_density"])
    scored = scored.reindex(frame.index)
    scored.index = (
        data.index if isinstance(data, pd.DataFrame | pd.Series) else pd.RangeIndex(len(frame))
    )
    return scored


def _score(state: FitState, table: Table) -> pd.DataFrame:
    if not len(table.frame):
        return pd.DataFrame({"log_density": []})
    model, values, encoder = state.model, state.values[None], state.encoder
    columns: dict[str, Any] = {}
    rows = encoder.rows(table)
    fitted = distribution(model, values, rows)
    if encoder.roles.observed[0] in table.frame:
        gaps = table.frame[list(encoder.roles.observed)].isna().to_numpy()
        absent = gaps.all(1) if encoder.roles.interval else gaps.any(1)
        log_density, shares = log_sum(
            [np.where(absent, np.nan, log) for log in fitted.log_joint(rows)]
        )
        columns["log_density"] = log_density[0]
        if model.is_mixture:
            columns |= {f"probability[{k}]": share[0] for k, share in enumerate(shares)}
            columns["class"] = pd.arrays.IntegerArray(
                np.argmax(shares, 0)[0], ~np.isfinite(log_density[0])
            )
    if model.has_covariates:
        columns["mean"] = np.broadcast_to(fitted.marginal(0).mean()[0], len(rows))
    return pd.DataFrame(columns, table.frame.index)


def simulate(state: FitState, n: int | None, seed: int | None, data: Any) -> pd.DataFrame:
    if n is not None and not (isinstance(n, int | np.integer) and 0 < n <= MAX_SIMULATED):
        raise PmleError(
            f"Cannot simulate {n!r} rows. Ask for a whole number up to {MAX_SIMULATED:,}."
        )
    seed = state.config.seed if seed is None else seed
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise PmleError(f"{seed!r} is not a seed. Give a whole number from 0 up.")
    rng = np.random.default_rng([seed, 6])
    if not state.result.groups:
        return _draw(state, n, rng, data)
    drawn = {name: _draw(state.group(name), n, rng, data) for name in state.result.usable_groups}
    if not drawn:
        raise PmleError("No group has an estimate to simulate from.")
    key = ", ".join(state.result.model.group_by)
    return pd.concat(drawn, names=[key, None]).reset_index(0).reset_index(drop=True)


def _draw(state: FitState, n: int | None, rng: np.random.Generator, data: Any) -> pd.DataFrame:
    model, values, encoder = state.model, state.values[None], state.encoder
    if not model.has_covariates:
        count = n or min(max(round(state.result.n_observations), 1), MAX_SIMULATED)
        inputs, rows = pd.DataFrame(index=range(count)), None
    else:
        roles = encoder.roles
        table = state.observations.table if data is None else _read(state, data, roles, False)[0]
        names = list(dict.fromkeys((*roles.covariates, *roles.known)))
        frame = table.frame.dropna(subset=names)
        if not len(frame):
            raise PmleError(f"{table.source}: no row has every covariate. Give at least one.")
        if n is not None:  # otherwise, one draw for each row
            weights = (
                frame[roles.weights].to_numpy() if roles.weights in frame else np.ones(len(frame))
            )
            frame = frame.iloc[rng.choice(len(frame), n, p=weights / weights.sum())]
        inputs, rows = frame[names].reset_index(drop=True), encoder.rows(table.with_frame(frame))
    y: Array = distribution(model, values, rows).draw(rng, (1, len(inputs)))[0]
    return inputs.assign(**dict(zip(model.columns, y.astype(int) if model.is_discrete else y)))
