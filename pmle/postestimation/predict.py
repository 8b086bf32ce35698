"""Scores new rows under a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pmle.backend.distribution import distribution
from pmle.backend.mixtures import log_sum
from pmle.data.clean import check_cells
from pmle.data.groups import group_members
from pmle.errors import listed
from pmle.fitting.state import FitState
from pmle.io.table import Table
from pmle.postestimation.new_rows import read_new_rows


def predict(state: FitState, data: Any) -> pd.DataFrame:
    roles = state.encoder.roles
    groups = state.result.model.group_by
    has_inputs = bool(roles.covariates or roles.known)
    table, used = read_new_rows(
        state, data, replace(roles, groups=groups), needs_outcome=not has_inputs
    )
    frame = table.frame
    inputs = [name for name in used.columns if name not in used.observed or name in used.covariates]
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
                own = complete.with_frame(complete.frame.iloc[positions])
                parts.append(_score(state.group(name), own))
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
    if level := model.fitted_quantile:
        quantile = fitted.marginal(0).parts[0].values()[model.univariate[0].family.location or ""]
        columns[f"quantile[{level:g}]"] = np.broadcast_to(quantile[0], len(rows))
    if model.has_covariates:
        columns["mean"] = np.broadcast_to(fitted.marginal(0).mean()[0], len(rows))
    return pd.DataFrame(columns, table.frame.index)
