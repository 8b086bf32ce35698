"""Everything before fitting: reads the data, declares the candidates, refuses what cannot work."""

import os
from dataclasses import dataclass
from pathlib import Path

from pmle.config.schema import Config
from pmle.data.observations import Observations, observe
from pmle.data.rows import Rows
from pmle.data.stream import stream
from pmle.errors import ConfigError, Key, PmleError
from pmle.fitting.noise import with_noise_box
from pmle.fitting.simulated import simulated_table
from pmle.fitting.steps import with_steps
from pmle.io import files
from pmle.model import Model
from pmle.model.declare import declare
from pmle.model.suitability import Measure, check_sizes, check_suits, measures
from pmle.parallel.workers import Workers
from pmle.posterior.requests import requested_priors
from pmle.uncertainty.quantities import check_labels

MAX_DRAWN_ROWS = 20_000_000  # a resample writes weights out as rows: 160 MB for each column
_NEEDS_MEMORY = "this needs the rows in memory. Remove it, or set data.stream: false."


@dataclass(frozen=True)
class Candidate:
    model: Model
    unsuitable: str | None = None  # why it cannot be fitted to these data


def read(config: Config, data: object, workers: Workers) -> Observations:
    """`data` replaces the config's own source: a path, an array, a frame or named columns."""
    options = config.data
    sources = [
        name for name in ("path", "values", "simulate") if getattr(options, name) is not None
    ]
    if len(sources) > 1:
        raise ConfigError(("data", sources[1]), f"data.{sources[0]} is given too. Keep one source.")
    if data is None and options.simulate:
        return observe(config, simulated_table(config))
    paths = data_files(config, data)
    streams = options.stream
    if streams is None:
        streams = not options.group_by and bool(paths) and files.is_large(paths)
    if paths and streams:
        if options.group_by:
            raise ConfigError(("data", "stream"), "groups are fitted in memory. Remove one key.")
        # The parts are read later and by workers, whose working directory may be another.
        return stream(config, [path.absolute() for path in paths], workers)
    return observe(config, paths or data)


def data_files(config: Config, data: object) -> list[Path]:
    if isinstance(data, list) and data and isinstance(data[0], Path):
        return data
    if isinstance(data, str | os.PathLike):
        return files.find_files(os.fspath(data), Path())
    if data is None and config.data.path:
        return files.find_files(config.data.path, config.folder)
    return []


def candidates(config: Config, observations: Observations) -> list[Candidate]:
    models = with_steps(declare(config, observations.encoder), config, observations)
    check_sizes(observations)
    models, found = with_noise_box(models, observations.dataset), []
    if config.uncertainty.terms and not observations.roles.formulas:
        problem = (
            "there is no formula, and so no term to test. Give a parameter one, or remove this."
        )
        raise ConfigError(("uncertainty", "terms"), problem)
    for model in models:
        if config.posterior:
            requested_priors(config.posterior, model, models)
        try:
            check_suits(model, observations)
            found.append(Candidate(model))
        except PmleError as error:
            if len(models) == 1:
                raise
            found.append(Candidate(model, without_paths(str(error), observations)))
    suited = [candidate.model for candidate in found if not candidate.unsuitable]
    if not suited:
        reasons = " ".join(dict.fromkeys(str(candidate.unsuitable) for candidate in found))
        raise PmleError(f"{observations.table.source}: no candidate suits the data. {reasons}")
    if not observations.is_group:  # a group may lack a level that the others have
        check_labels(config.uncertainty.derived, suited, observations.dataset.sample)
    if not observations.shares:  # shares give estimates alone, whatever else is asked for
        _check_methods(config, observations)
    elif len({model.free_count for model in suited}) > 1:
        raise ConfigError(
            ("data", "weights"),
            f"the weights in '{observations.roles.weights}' are shares, and BIC needs counts to "
            "choose among models of different sizes. Give counts, or fit one model.",
        )
    return _on_one_measure(found, observations.dataset.sample)


def _on_one_measure(found: list[Candidate], rows: Rows) -> list[Candidate]:
    """A density cannot be ranked against a probability mass, so it is set aside."""
    suited = [candidate.model for candidate in found if not candidate.unsuitable]
    preferred = max(measures(model, rows) for model in suited)
    if Measure.MASS_AT_ZERO not in preferred:
        rival = "the probabilities of a family for counts"
    else:
        rival = "the probability that a hurdle gives to the zeros"
    reason = f"it gives a density, which cannot be ranked against {rival}. Fit it on its own."
    return [
        c if c.unsuitable or measures(c.model, rows) == preferred else Candidate(c.model, reason)
        for c in found
    ]


def without_paths(message: str, observations: Observations) -> str:
    """For the result, which should not hold a local path."""
    for table in (*observations.pieces, observations.table):
        name = f"{Path(table.source).name}, " if observations.pieces else ""
        message = message.replace(f"{table.source}, ", name)
        message = message.replace(f"{table.source}: ", "")
    return message


def _check_methods(config: Config, observations: Observations) -> None:
    options, is_interval = config.uncertainty, config.data.has_intervals
    resamples = options.intervals == "bootstrap"
    if config.data.cluster:  # only whole clusters are drawn, whatever their weights and censoring
        if resamples and not isinstance(observations.dataset.clustered, Rows):
            raise ConfigError(("uncertainty", "intervals"), _NEEDS_MEMORY)
        return
    drawing: dict[Key, bool] = {
        ("uncertainty", "intervals"): resamples,
        ("goodness",): bool(config.goodness),
    }
    if is_interval and (config.goodness or (resamples and options.resample == "model")):
        raise ConfigError(
            ("goodness",) if config.goodness else ("uncertainty", "resample"),
            "interval censoring cannot be simulated, because the inspection times are unknown. "
            "Remove this; a bootstrap from the rows still works.",
        )
    for at, asked in (drawing | {("posterior",): bool(config.posterior)}).items():
        if asked and not isinstance(observations.dataset.blocks, Rows):
            raise ConfigError(at, _NEEDS_MEMORY)
    for at, asked in drawing.items():
        if asked and (problem := cannot_draw(observations)):
            raise ConfigError(
                at,
                f"this draws whole rows, but {problem}. Use profile or Wald intervals, "
                "without goodness.",
            )


def cannot_draw(observations: Observations) -> str | None:
    rows = observations.dataset.blocks
    if not isinstance(rows, Rows):
        return "the rows are not in memory"
    if (rows.weights % 1).any():
        return f"the weights in '{observations.roles.weights}' are not all whole numbers"
    if observations.dataset.total > MAX_DRAWN_ROWS:
        return f"there are over {MAX_DRAWN_ROWS:,} observations"
    return None
