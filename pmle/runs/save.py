"""Writes a run folder."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from pmle.config import yaml
from pmle.fitting.state import FitState
from pmle.report.figures import pictures
from pmle.report.page import page
from pmle.result.encoding import Json, to_json
from pmle.result.table import parameter_rows
from pmle.runs import folder
from pmle.runs.replace import replacing
from pmle.runs.tables import to_csv

MAX_SAVED_CELLS = 20_000_000
_SAVED_DRAW_CELLS = 2_000_000  # draws × observations; larger groups are rebuilt when a run opens
_PACKAGES = ("pmle", "pymc", "pytensor", "numpy", "scipy", "pandas", "formulaic", "nutpie", "arviz")


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def save(state: FitState, path: Path) -> Path:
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
    config = _resolved_config(state, keeps_data)
    with replacing(path) as draft:
        if keeps_data:
            observations.table.frame.to_parquet(draft / folder.DATA, index=False)
        parts = state.parts() if result.groups else {"": state}
        images = pictures(state)
        texts = {
            folder.RESULT: to_json(result.to_dict()),
            folder.CONFIG: config,
            folder.DESIGNS: to_json(
                {name: designs for name, part in parts.items() if (designs := _designs(part))}
            ),
            "parameters.csv": to_csv(pd.DataFrame(list(parameter_rows(result)))),
            "report.html": page(result, images, config, manifest),
        }
        for name, text in texts.items():
            (draft / name).write_text(text, encoding="utf-8", newline="")
        for image in images:
            (draft / "figures").mkdir(exist_ok=True)
            (draft / "figures" / f"{image.kind}.png").write_bytes(image.png)
        for name, part in parts.items():
            if part.result.posterior:
                _write_posterior(part, draft / folder.posterior_file(result, name))
        manifest["files"] = sorted(
            f.relative_to(draft).as_posix() for f in draft.rglob("*") if f.is_file()
        )
        (draft / folder.MANIFEST).write_text(to_json(manifest), encoding="utf-8")
    return path


def _resolved_config(state: FitState, keeps_data: bool) -> str:
    """With every default written out, and reading the saved columns, so it runs from the folder."""
    config = state.config.to_dict()
    data, observed = config["data"], list(state.result.model.observed)
    data.setdefault("observed", observed if len(observed) > 1 else observed[0])
    if state.name:  # one group, saved as a fit of its own
        del data["group_by"]
    if keeps_data:
        config["data"] = {
            "path": folder.DATA,
            **{k: v for k, v in data.items() if k not in ("path", "values", "simulate")},
        }
    elif state.origin:
        data["path"] = Path(state.origin.pattern).name
    return yaml.dump(config)


def _designs(part: FitState) -> Json:
    roles = part.observations.roles if part.result.is_usable or part.result.posterior else None
    if not (roles and (roles.formulas or roles.offsets)):
        return {}
    return {text: design.to_json() for text, design in part.encoder.designs.items()}


def _write_posterior(part: FitState, file: Path) -> None:
    from pmle.posterior.tree import to_datatree

    tree = to_datatree(
        part.model, part.draws, part.rows_if_kept(), part.config.seed, _SAVED_DRAW_CELLS
    )
    file.write_bytes(tree.to_netcdf(engine="h5netcdf"))
