"""Runs a grid of configs with replicates, and gathers the fits into one tidy table."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from uuid import UUID, uuid4

from pmle.config import load_config
from pmle.config.schema import Config
from pmle.config.schema import Experiment as Options
from pmle.data.roles import roles_of
from pmle.errors import ConfigError, PmleError
from pmle.experiments.journal import claim, identity, journal, read_header
from pmle.experiments.outcome import REFUSED, Experiment
from pmle.experiments.truth import true_values
from pmle.fitting import pipeline, prepare
from pmle.fitting.covariates import covariate_files
from pmle.fitting.simulated import Truth, draw_sample, example_encoder, truth_of
from pmle.fitting.state import Origin
from pmle.io.opening import Piped, open_stored, stored_files
from pmle.model.declare import declare
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import was_interrupted
from pmle.result.encoding import Json, plain
from pmle.result.schema import Result
from pmle.result.table import parameter_rows
from pmle.runs.folder import EXPERIMENT
from pmle.seeds import derived_seed

MAX_CELLS, MAX_FITS = 10_000, 1_000_000
_NO_PARAMETER = dict.fromkeys(("parameter", "estimate", "se", "bic"))


@dataclass(frozen=True)
class Cell:
    """One combination of the grid. Its copies in other processes are equal to it."""

    settings: Json = field(compare=False)
    config: Config = field(compare=False)
    token: UUID = field(default_factory=uuid4)


@lru_cache(maxsize=1)  # a cell's replicates follow each other
def _truth(cell: Cell) -> Truth:
    return truth_of(cell.config)


def plan(config: Config, overridden: Sequence[str], data: object) -> list[Cell]:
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
    combinations = product(*options.grid.values())
    return [cell_of(config, dict(zip(options.grid, values)), data) for values in combinations]


def cell_of(config: Config, settings: Json, data: object) -> Cell:
    base = config.model_copy(update={"experiment": None})
    base.read_from(*config.origin, config.folder)  # a worker's working directory may be another
    own = load_config(base, settings)
    if own.data.simulate and data is None:
        with numerics():
            truth = truth_of(own)
            roles = replace(roles_of(own), observed=truth.model.columns)
            declare(own, example_encoder(roles, truth.covariates))
    return Cell(settings, own)


def _task(data: object, task: tuple[Cell, int]) -> list[Json]:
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
    truth = _truth(cell) if config.data.simulate and data is None else None
    try:
        sample = draw_sample(config, truth) if truth else None
        state = pipeline.run(config, sample.table if sample else data, Workers())
    except PmleError as error:
        if isinstance(error, ConfigError):
            raise
        return [first | _NO_PARAMETER | {"status": REFUSED, "reason": str(error)}]
    if was_interrupted(state.result):  # it must not be written down as done
        raise KeyboardInterrupt
    rows = []
    for name, result in state.result.groups.items() or [("", state.result)]:
        known = None
        if truth and sample:
            part = state.group(name) if state.result.groups else state
            known = true_values(truth, sample, part) if result.is_usable else {}
        group = {"group": name, "n_observations": result.n_observations}
        about = first | (group if state.result.groups else {})
        rows += [about | row for row in _rows(result, config.uncertainty.level, known)]
    return plain(rows)


def _rows(result: Result, level: float, truth: dict[str, float] | None) -> list[Json]:
    """One for each parameter, derived quantity and test of a term."""
    rows = list(parameter_rows(result)) or [dict(_NO_PARAMETER)]
    for label, test in result.terms.items():
        rows.append(_NO_PARAMETER | {"parameter": f"term {label}", **test.to_dict()})
    about: Json = {"status": result.status, "log_likelihood": result.log_likelihood}
    about |= {"aic": result.aic, "bic": result.bic}
    about |= {f"{name}_p_value": test.p_value for name, test in (result.goodness or {}).items()}
    about |= {"posterior_trusted": int(result.posterior.trusted)} if result.posterior else {}
    for row in rows:
        label = row["parameter"]
        if truth is not None:
            is_fixed = label in result.parameters and result.parameters[label].fixed
            row["truth"] = None if is_fixed else truth.get(label)
        if row.get("p_value") is not None:
            row["rejected"] = int(row["p_value"] < 1 - level)
    title, titles = result.model.title, [candidate.model for candidate in result.candidates]
    if titles.count(title) > 1:
        title = f"{title} (candidate {result.model.candidate + 1})"
    if titles:  # so that one that is never chosen is listed too
        rows[0]["candidates"] = sorted(own for own in titles if titles.count(own) == 1)
    return [{"fitted": title} | row | about for row in rows]


def fit_all(
    tasks: Sequence[tuple[Cell, int]], data: object, workers: Workers
) -> Iterator[list[Json]]:
    return workers.map(partial(_task, data), tasks, "Fits")


def data_identity(cells: list[Cell], data: object) -> str:
    """So that a resumed experiment does not mix fits of different data."""
    digest = hashlib.sha256()
    files = {path for cell in cells for path in prepare.data_files(cell.config, data)}
    if data is None:
        files |= {path for cell in cells for path in covariate_files(cell.config)}
    for path in (stored for file in sorted(files) for stored in stored_files(file)):
        with open_stored(path) as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())  # type: ignore[call-overload]
    if data is not None and not files:
        digest.update(prepare.read(cells[0].config, data, Workers()).digest.encode())
    return digest.hexdigest()


def resolved(config: Config, data: object) -> object:
    """The data in a form that every fit can read, in any process."""
    files = prepare.data_files(config, data)
    if piped := [path for path in files if isinstance(path, Piped)]:
        return piped  # it can be read only once
    return [path.absolute() for path in files] if isinstance(data, str | os.PathLike) else data


def _is_of_the_first_release(settings: Json) -> bool:
    return "incomplete" not in settings.get("data", {})


def saved_config(settings: Json) -> Config:
    """The first release dropped every row with an empty cell."""
    dropping = {"data.incomplete": "drop"} if _is_of_the_first_release(settings) else {}
    return load_config(settings, dropping)


def as_begun(config: Config, out: Path | None) -> tuple[Config, list[str]]:
    """A folder of the first release keeps that release's defaults, so that its fits agree."""
    if out is None or not (out / EXPERIMENT).exists():
        return config, []
    settings = read_header(out)["settings"]
    if not _is_of_the_first_release(settings):
        return config, []
    defaults, remarks = {"data.incomplete": "drop"}, []
    if config.uncertainty.intervals == "auto":
        defaults["uncertainty.intervals"] = "wald"
        if not (config.experiment and "uncertainty.intervals" in config.experiment.grid):
            remarks.append("Its intervals are Wald's, which were the default when it was begun.")
    return load_config(config, defaults), remarks


def run(
    config: Config,
    cells: list[Cell],
    data: object,
    out: Path | None,
    workers: Workers,
    remarks: list[str],
) -> Experiment:
    options = config.experiment or Options()
    given, data = data, resolved(config, data)
    tasks = {
        identity(cell.settings, n): (cell, n) for cell in cells for n in range(options.replicates)
    }
    settings = config.model_copy(update={"experiment": None}).to_dict()
    with _keeping_fits(out):
        if out:
            from pmle.experiments import save

            header = {"settings": settings, "data": data_identity(cells, data)}
            claim(out, header, lambda saved: saved_config(saved).to_dict())
            manifest = save.begin(out, config, _origin(given, data), remarks)
        with journal(out) as (finished, write_down):
            pending = [task for task in tasks if not finished.get(task)]
            for task, rows in zip(pending, fit_all([tasks[t] for t in pending], data, workers)):
                finished[task] = rows
                write_down(task, rows)
        fits = {task: finished[task] for task in tasks}
        done = Experiment.of(settings, list(options.grid), fits.values(), remarks)
        if (done.fits["status"] == REFUSED).all():
            raise PmleError(done.fits["reason"].iloc[0])
        if out:
            save.finish(out, manifest, config, done, fits)
    return done


def _origin(given: object, data: object) -> Origin | bool:
    """The files that replace the config's data or, without lasting files, whether any data do."""
    if isinstance(given, str | os.PathLike) and isinstance(data, list):
        return isinstance(data[0], Piped) or Origin(os.getcwd(), os.fspath(given))
    return data is not None


@contextmanager
def _keeping_fits(out: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if out is None:
            raise
        raise PmleError(
            f"{out}: {error.strerror}. Finished fits are kept; put that right and run it again."
        ) from None
