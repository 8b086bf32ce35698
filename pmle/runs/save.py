"""Writes a run folder."""

import io
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from pmle.config import yaml
from pmle.config.schema import Except
from pmle.data.clean import as_written
from pmle.fitting.state import FitState
from pmle.io.formats import to_parquet
from pmle.postestimation.assignments import assignments, class_count
from pmle.postestimation.scoring import unused_name
from pmle.report.figures import pictures
from pmle.report.page import page
from pmle.result.encoding import Json, to_json
from pmle.result.table import parameter_rows, term_rows
from pmle.runs import folder
from pmle.runs.integrity import REPORT, checksum
from pmle.runs.replace import check_replaceable, replace_run
from pmle.runs.tables import to_csv
from pmle.runs.versions import environment

MAX_SAVED_CELLS = 20_000_000  # 160 MB of floats, before compression
_OTHER_COLUMNS = 4  # of assignments.csv, beside the probabilities


def save(state: FitState, path: Path) -> Path:
    check_replaceable(path)
    observations, result = state.observations, state.result
    keeps_data = not observations.is_streamed and observations.table.frame.size <= MAX_SAVED_CELLS
    manifest: Json = {
        "kind": folder.KIND,
        "format": folder.FORMAT,
        "seed": state.config.seed,
        "data": {
            "sha256": observations.digest,
            "fingerprint": state.fingerprint,
            "saved": keeps_data,
            "origin": state.origin and asdict(state.origin),
        },
        **environment(),
    }
    settings = _resolved_config(state, keeps_data)
    config = yaml.dump(settings)
    # Everything is made before anything is written, so that a kill seldom finds a draft.
    parts = state.parts() if result.groups else {"": state}
    images = pictures(state)
    designs = {name: own for name, part in parts.items() if (own := _designs(part))}
    texts = {
        folder.RESULT: to_json(result.to_dict()),
        folder.CONFIG: config,
        folder.DESIGNS: to_json(designs),
        "parameters.csv": to_csv(pd.DataFrame(list(parameter_rows(result)))),
        REPORT: page(result, images, settings, manifest),
    }
    if terms := list(term_rows(result)):
        texts["terms.csv"] = to_csv(pd.DataFrame(terms))
    classes = class_count(result)
    if classes and observations.row_count * (classes + _OTHER_COLUMNS) <= MAX_SAVED_CELLS:
        texts["assignments.csv"] = to_csv(_assignments(state))
    binaries = {
        folder.posterior_file(result, name): _posterior(part, state)
        for name, part in parts.items()
        if part.result.posterior
    }
    if state.kept_covariances():
        binaries[folder.COVARIANCES] = _covariances(state)
    files = {name: text.encode() for name, text in texts.items()} | binaries
    files |= {f"figures/{image.kind}.png": image.png for image in images}
    if keeps_data:
        files[folder.DATA] = _data(state, with_index=bool(classes))
    read_back = {
        folder.RESULT: json.loads(texts[folder.RESULT]),
        folder.DESIGNS: json.loads(texts[folder.DESIGNS]),
        folder.CONFIG: settings,
        **binaries,
    }
    manifest["files"] = sorted(files)
    manifest["checksums"] = {name: checksum(content) for name, content in read_back.items()}
    replace_run(path, files | {folder.MANIFEST: to_json(manifest).encode()})
    return path


def _assignments(state: FitState) -> pd.DataFrame:
    """Without an id, the index says which row is which."""
    table = assignments(state)
    if not state.observations.roles.id:
        table.insert(0, unused_name("row", table.columns), table.index.to_flat_index())
    return table


def _data(state: FitState, with_index: bool) -> bytes:
    """A mixture's rows keep their index, for `assignments`. Unnamed, it is read as no column."""
    observations = state.observations
    frame = as_written(observations.table.frame, observations.roles, state.config.data.decimal)
    index = next(observations.indexed_tables())[1] if with_index else pd.RangeIndex(len(frame))
    levels = [index.get_level_values(level).rename(None) for level in range(index.nlevels)]
    levels = [own.map(str) if own.inferred_type.startswith("mixed") else own for own in levels]
    return to_parquet(frame.set_index(levels), state.result.model.readings or {})


def _resolved_config(state: FitState, keeps_data: bool) -> Json:
    """With every default written out, and reading the saved columns, so it runs from the folder."""
    config = state.config.to_dict()
    data, observed = config["data"], list(state.result.model.observed)
    if isinstance(state.config.data.observed, Except | None):
        data["observed"] = observed if len(observed) > 1 else observed[0]
    if state.name:  # one group, saved as a fit of its own
        data.pop("group_by", None)
    if keeps_data:
        config["data"] = {
            "path": folder.DATA,
            **{k: v for k, v in data.items() if k not in ("path", "values", "simulate")},
        }
    elif state.origin:
        data["path"] = Path(state.origin.pattern).name
    return config


def _designs(part: FitState) -> Json:
    roles = part.observations.roles if part.result.is_usable or part.result.posterior else None
    if not (roles and (roles.formulas or roles.offsets)):
        return {}
    return {text: design.to_json() for text, design in part.encoder.designs.items()}


def _covariances(state: FitState) -> bytes:
    kept, content = state.kept_covariances(), io.BytesIO()
    names = enumerate(state.result.groups or [state.name])
    matrices = {str(number): kept[name] for number, name in names if name in kept}
    np.savez(content, allow_pickle=False, **matrices)
    return content.getvalue()


def _posterior(part: FitState, whole: FitState) -> bytes:
    from pmle.postestimation.datatree import as_netcdf

    return as_netcdf(part, part.result.n_observations / whole.result.n_observations)
