"""Writes a run folder."""

import json
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from pmle.config import yaml
from pmle.config.schema import Except
from pmle.data.clean import as_written
from pmle.fitting.state import FitState
from pmle.io.formats import to_parquet
from pmle.report.figures import pictures
from pmle.report.page import page
from pmle.result.encoding import Json, to_json
from pmle.result.table import parameter_rows
from pmle.runs import folder
from pmle.runs.integrity import REPORT, checksum
from pmle.runs.replace import check_replaceable, replace_run
from pmle.runs.tables import to_csv

MAX_SAVED_CELLS = 20_000_000
_SAVED_DRAW_CELLS = 2_000_000  # draws × observations; larger groups are rebuilt when a run opens
_PACKAGES = ("pmle", "pymc", "pytensor", "numpy", "scipy", "pandas", "formulaic", "nutpie", "arviz")


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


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
        "versions": versions(),
        "platform": platform.platform(),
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
    posteriors = {
        folder.posterior_file(result, name): _posterior(part)
        for name, part in parts.items()
        if part.result.posterior
    }
    files = {name: text.encode() for name, text in texts.items()} | posteriors
    files |= {f"figures/{image.kind}.png": image.png for image in images}
    if keeps_data:
        cells = as_written(observations.table.frame, observations.roles, state.config.data.decimal)
        files[folder.DATA] = to_parquet(cells, result.model.readings or {})
    read_back = {
        folder.RESULT: json.loads(texts[folder.RESULT]),
        folder.DESIGNS: json.loads(texts[folder.DESIGNS]),
        folder.CONFIG: settings,
        **posteriors,
    }
    manifest["files"] = sorted(files)
    manifest["checksums"] = {name: checksum(content) for name, content in read_back.items()}
    replace_run(path, files | {folder.MANIFEST: to_json(manifest).encode()})
    return path


def _resolved_config(state: FitState, keeps_data: bool) -> Json:
    """With every default written out, and reading the saved columns, so it runs from the folder."""
    config = state.config.to_dict()
    data, observed = config["data"], list(state.result.model.observed)
    if isinstance(state.config.data.observed, Except | None):
        data["observed"] = observed if len(observed) > 1 else observed[0]
    if state.name:  # one group, saved as a fit of its own
        del data["group_by"]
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


def _posterior(part: FitState) -> bytes:
    from pmle.posterior.tree import to_datatree

    tree = to_datatree(
        part.model, part.draws, part.rows_if_kept(), part.config.seed, _SAVED_DRAW_CELLS
    )
    return bytes(tree.to_netcdf(engine="h5netcdf"))
