"""Runs a grid of configs with replicates, and gathers the fits into one tidy table."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from pmle.config import load_config
from pmle.config.schema import Config
from pmle.config.schema import Experiment as Options
from pmle.data.roles import Roles
from pmle.errors import ConfigError, PmleError
from pmle.fitting import pipeline, prepare
from pmle.fitting.simulated import truth_of
from pmle.model.declare import declare
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import was_interrupted
from pmle.result.document import Block, Table, Text, as_html, as_text
from pmle.result.encoding import Json, plain
from pmle.result.numbers import brief, to_precision
from pmle.result.summary import count
from pmle.result.table import parameter_rows
from pmle.runs.journal import journal, write_whole
from pmle.runs.performance import performance, true_values, truth_for
from pmle.runs.tables import to_csv
from pmle.seeds import derived_seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CELLS, MAX_FITS = 10_000, 1_000_000
REFUSED = "refused"
_SHOWN_ROWS = 60


class Cell(NamedTuple):
    settings: Json
    config: Config
    truth: Json | None


@dataclass(frozen=True, repr=False)
class Experiment:
    name: str | None
    keys: Sequence[str]  # the grid's
    level: float
    fits: pd.DataFrame  # a row for each parameter of each fit

    @cached_property
    def _performance(self) -> pd.DataFrame:
        return performance(self.fits, self.keys) if "truth" in self.fits else pd.DataFrame()

    def summary(self) -> pd.DataFrame:
        """Bias, RMSE and coverage where the truth is known, and otherwise every fit."""
        return self._performance if len(self._performance) else self.fits

    def to_dict(self) -> Json:
        rows = plain(self.summary().to_dict("records"))
        return {"format": 1, "name": self.name, "grid": list(self.keys), "table": rows}

    def plot(self) -> "Figure":
        from matplotlib import pyplot

        from pmle.report.studies import draw_study

        return draw_study(
            pyplot.figure(layout="constrained"), self.summary(), self.keys, self.level
        )

    def _blocks(self) -> list[Block]:
        rows, cells = self.to_dict()["table"], []
        for row in rows[:_SHOWN_ROWS]:
            if "bias" in row:
                pairs = ([row[name], row[f"{name}_mcse"]] for name in ("bias", "rmse", "coverage"))
                numbers = ["{} ({})".format(*to_precision(pair, pair[1])) for pair in pairs]
                own = [
                    row["parameter"] + " post." * (row["method"] != "mle"),
                    *numbers,
                    str(row["failed"]),
                ]
            else:
                own = [
                    row["parameter"] or "",
                    *to_precision([row["estimate"], row["se"]], row["se"]),
                    brief(row["bic"], 6),
                    row["status"],
                ]
            cells.append([", ".join(str(row[key]) for key in self.keys), *own])
        measures = (
            ["bias", "RMSE", "coverage", "failed"]
            if "bias" in rows[0]
            else ["estimate", "std. error", "BIC", "status"]
        )
        fitted = len(self.fits.drop_duplicates([*self.keys, "replicate"]))
        notes = [f"Monte Carlo errors are in brackets. Intervals are at {self.level:.0%}."] * (
            "bias" in rows[0]
        )
        notes += [f"{len(rows) - _SHOWN_ROWS:,} more rows are in the JSON and the saved table."] * (
            len(rows) > _SHOWN_ROWS
        )
        notes += [
            f"Refused: {reason}"
            for reason in self.fits.get("reason", pd.Series()).dropna().unique()[:3]
        ]
        header = [", ".join(key.rpartition(".")[2] for key in self.keys), "", *measures]
        return [
            Text([f"{self.name or 'Experiment'} ({count(fitted, 'fit')})"], "title"),
            Table(header, cells, (0, 1)),
            Text(notes),
        ]

    def __repr__(self) -> str:
        return as_text(self._blocks()).rstrip()

    def _repr_html_(self) -> str:
        return as_html(self._blocks())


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
    for values in product(*options.grid.values()):
        settings = dict(zip(options.grid, values))
        own, truth = load_config(base, settings), None
        if own.data.simulate:
            with numerics():
                truth = true_values(own)
            declare(own, Roles(truth_of(own).model.columns), {})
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
        return [
            first
            | dict.fromkeys(("parameter", "estimate", "se", "bic"))
            | {"status": REFUSED, "reason": str(error)}
        ]
    if was_interrupted(result):  # it must not be written down as done
        raise KeyboardInterrupt
    truth = truth_for(cell.truth, result) if cell.truth and data is None else None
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
    for path in sorted(files):
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    if data is not None and not files:
        digest.update(prepare.read(cells[0].config, data, Workers()).digest.encode())
    return digest.hexdigest()


def run(
    config: Config, cells: list[Cell], data: Any, out: Path | None, workers: Workers
) -> Experiment:
    options = config.experiment or Options()
    tasks = {
        json.dumps([cell.settings, n]): (cell, n)
        for cell in cells
        for n in range(options.replicates)
    }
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
