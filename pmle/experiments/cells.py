"""One cell of a grid, and a replicate's fit of it as rows of the table."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from uuid import UUID, uuid4

from pmle.config import load_config
from pmle.config.schema import Config
from pmle.data.roles import roles_of
from pmle.errors import ConfigError, PmleError
from pmle.experiments.outcome import REFUSED
from pmle.experiments.truth import true_values
from pmle.fitting import pipeline
from pmle.fitting.simulated import Truth, draw_sample, example_encoder, truth_of
from pmle.model.declare import declare
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import was_interrupted
from pmle.result.encoding import Json, plain
from pmle.result.schema import Result
from pmle.result.table import parameter_rows
from pmle.seeds import derived_seed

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
    for name, result in state.result.fits.items():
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
