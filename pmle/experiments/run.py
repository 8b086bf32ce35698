"""Runs a grid of configs with replicates, and gathers the fits into one tidy table."""

import hashlib
import json
import math
import os
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from pmle.config import load_config
from pmle.config.schema import Config
from pmle.config.schema import Experiment as Options
from pmle.data.encoder import Encoder
from pmle.data.roles import Roles
from pmle.errors import ConfigError, PmleError
from pmle.experiments.journal import journal
from pmle.experiments.outcome import Experiment
from pmle.experiments.performance import TrueValues, true_values
from pmle.fitting import pipeline, prepare
from pmle.fitting.simulated import truth_of
from pmle.io.opening import Piped, open_stored, stored_files
from pmle.model.declare import declare
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import was_interrupted
from pmle.result.encoding import Json, plain
from pmle.result.table import parameter_rows
from pmle.runs.replace import write_whole
from pmle.runs.tables import to_csv
from pmle.seeds import derived_seed

MAX_CELLS, MAX_FITS = 10_000, 1_000_000
REFUSED = "refused"


class Cell(NamedTuple):
    settings: Json
    config: Config
    truth: TrueValues | None


def plan(config: Config, overridden: Sequence[str]) -> list[Cell]:
    """Every cell is checked before any is run."""
    options = config.experiment or Options()
    for key, other in product(options.grid, overridden):
        if f"{key}.".startswith(f"{other}."):
            problem = "this is also overridden from outside the config. Remove one of the two."
            raise ConfigError(("experiment", "grid", key), problem)
    size = math.prod(len(values) for values in options.grid.values())
    if size > MAX_CELLS or size * options.replicates > MAX_FITS:
        raise ConfigError(
            ("experiment",),
            f"{size:,} cell(s) with {options.replicates:,} replicate(s) are too many: the limits "
            f"are {MAX_CELLS:,} cells and {MAX_FITS:,} fits. Use a smaller grid.",
        )
    base, cells = config.model_copy(update={"experiment": None}), []
    base.read_from(*config.origin, config.folder)  # a worker's working directory may be another
    for values in product(*options.grid.values()):
        settings = dict(zip(options.grid, values))
        own, truth = load_config(base, settings), None
        if own.data.simulate:
            with numerics():
                truth = true_values(own)
            declare(own, Encoder(Roles(truth_of(own).model.columns), {}))
        cells.append(Cell(settings, own, truth))
    return cells


def _task(data: Any, task: tuple[Cell, int]) -> list[Json]:
    """Cells that differ only in the model or the method see the same simulated data."""
    cell, replicate = task
    of_data = {key: value for key, value in cell.settings.items() if key.startswith("data")}
    config = cell.config.model_copy(
        update={"seed": derived_seed(cell.config.seed, of_data, replicate)}
    )
    named = {
        key: json.dumps(value) if isinstance(value, list | dict) else value
        for key, value in cell.settings.items()
    }
    first = named | {"replicate": replicate}
    try:
        result = pipeline.run(config, data, Workers()).result
    except PmleError as error:
        if isinstance(error, ConfigError):
            raise
        empty = dict.fromkeys(("parameter", "estimate", "se", "bic"))
        return [first | empty | {"status": REFUSED, "reason": str(error)}]
    if was_interrupted(result):  # it must not be written down as done
        raise KeyboardInterrupt
    truth = cell.truth.comparable_with(result) if cell.truth and data is None else None
    rows = []
    for row in parameter_rows(result):
        own = result.groups[row["group"]] if result.groups else result
        if truth is not None:
            label = row["parameter"]
            is_fixed = label in own.parameters and own.parameters[label].fixed
            row["truth"] = None if is_fixed else truth.get(label)
        row |= {"status": own.status, "log_likelihood": own.log_likelihood}
        row |= {"aic": own.aic, "bic": own.bic}
        row |= {f"{name}_p_value": test.p_value for name, test in (own.goodness or {}).items()}
        rows.append(first | {"fitted": own.model.title} | row)
    return plain(rows)


def _data_identity(cells: list[Cell], data: Any) -> str:
    """So that a resumed experiment does not mix fits of different data."""
    digest = hashlib.sha256()
    files = {path for cell in cells for path in prepare.data_files(cell.config, data)}
    for path in (stored for file in sorted(files) for stored in stored_files(file)):
        with open_stored(path) as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())  # type: ignore[call-overload]
    if data is not None and not files:
        digest.update(prepare.read(cells[0].config, data, Workers()).digest.encode())
    return digest.hexdigest()


def run(
    config: Config, cells: list[Cell], data: Any, out: Path | None, workers: Workers
) -> Experiment:
    options = config.experiment or Options()
    if piped := [path for path in prepare.data_files(config, data) if isinstance(path, Piped)]:
        data = piped  # every fit needs it, and it can be read only once
    tasks = {
        json.dumps([cell.settings, n]): (cell, n)
        for cell in cells
        for n in range(options.replicates)
    }
    if isinstance(data, str | os.PathLike):
        data = [path.absolute() for path in prepare.data_files(config, data)]
    settings = config.model_copy(update={"experiment": None}).to_dict()
    header = {"settings": settings, "data": _data_identity(cells, data)} if out else {}
    with journal(out, header) as (finished, write_down):
        pending = [identity for identity in tasks if identity not in finished]
        results = workers.map(
            partial(_task, data), [tasks[identity] for identity in pending], "Fits"
        )
        for identity, rows in zip(pending, results):
            finished[identity] = rows
            write_down(identity, rows)
        fits = pd.DataFrame([row for identity in tasks for row in finished[identity]])
        if (fits["status"] == REFUSED).all():
            raise PmleError(fits["reason"].iloc[0])
        numeric = [name for name in ("estimate", "se", "lower", "upper", "truth") if name in fits]
        done = Experiment(
            config.name,
            list(options.grid),
            config.uncertainty.level,
            fits.astype(dict.fromkeys(numeric, float)),
        )
        if out:
            from pmle.report.studies import study_png

            write_whole(out / "fits.csv", to_csv(done.fits).encode())
            write_whole(out / "summary.csv", to_csv(done.summary()).encode())
            write_whole(out / "summary.png", study_png(done.summary(), done.keys, done.level))
    return done
