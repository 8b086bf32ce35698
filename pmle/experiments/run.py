"""Runs a grid of configs with replicates, and gathers the fits into one tidy table."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from pmle.config import load_config
from pmle.config.schema import Config
from pmle.config.schema import Experiment as Options
from pmle.errors import ConfigError, PmleError
from pmle.experiments.cells import Cell, cell_of, fit_all
from pmle.experiments.journal import claim, identity, journal, read_header
from pmle.experiments.outcome import REFUSED, Experiment
from pmle.fitting import prepare
from pmle.fitting.covariates import covariate_files
from pmle.fitting.state import Origin
from pmle.io.opening import Piped, open_stored, stored_files
from pmle.parallel.workers import Workers
from pmle.result.encoding import Json
from pmle.runs.folder import EXPERIMENT

MAX_CELLS, MAX_FITS = 10_000, 1_000_000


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
