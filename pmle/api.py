"""The public functions. Each imports only what it needs, so that `import pmle` stays quick."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmle.errors import PmleError
from pmle.fitted import Fit
from pmle.runs import folder as run_folder

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm

    from pmle.config.load import ConfigLike
    from pmle.experiments.outcome import Experiment
    from pmle.parallel.workers import Workers

_SOURCES = ("data.path", "data.values", "data.simulate")
Folder = str | os.PathLike[str]


@contextmanager
def workers_for(jobs: int, scheduler: str | None) -> Iterator[Workers]:
    from pmle.parallel.workers import Workers

    if not isinstance(jobs, int) or jobs < 1:
        raise PmleError(f"{jobs!r} is not a number of jobs. Give a whole number from 1 up.")
    if scheduler is None:
        yield Workers(jobs)
        return
    from pmle.parallel.cluster import connect

    with connect(scheduler) as cluster:
        yield cluster


def fit(
    config: ConfigLike,
    data: Any = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Fit:
    """Fits the model of a config: a path, a dict or a `Config`.

    `data` replaces the config's own: an array, a DataFrame, a dict of columns or a path.
    `overrides` maps dotted keys to new values. `jobs` local processes, or the Dask cluster at
    `scheduler`, share the work of groups, resamples and streamed tables.
    """
    from pmle.config import load_config

    loaded = load_config(config, overrides)
    with loaded.locating(), workers_for(jobs, scheduler) as workers:
        from pmle.fitting.pipeline import run

        state = run(loaded, data, workers)
    return Fit(state.result, state)


def build_model(config: ConfigLike, data: Any = None) -> pm.Model:
    """The PyMC model with flat priors. It starts at the estimate, in units of standard errors."""
    from pmle.config import load_config
    from pmle.fitting.pipeline import build

    loaded = load_config(config)
    with loaded.locating():
        return build(loaded, data)


def load(folder: Folder) -> Fit:
    """The fit that `Fit.save` or `pmle fit --out` wrote."""
    run = run_folder.open_run(Path(folder))
    return Fit(run.result, run)


def compare(
    *fits: Fit | Folder | Mapping[str, Fit],
    simulations: int = 99,
    jobs: int = 1,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Ranks fits of the same data by BIC, and tests each against the largest one nested in it.

    `simulations` is the size of the bootstrap where a chi-square test would not hold.
    """
    from pmle.parallel.threads import numerics
    from pmle.postestimation.compare import compare as compare_states

    named: dict[str, Fit] = {}
    for given in fits[0] if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits:
        if isinstance(given, Mapping):
            named |= given
            continue
        one = given if isinstance(given, Fit) else load(given)
        result = one.state.result
        name = (result.name or result.model.title) if isinstance(given, Fit) else str(given)
        named[f"{name} ({len(named) + 1})" if name in named else name] = one
    if len(named) < 2 or simulations < 0:
        raise PmleError("Give at least two fits to compare, and 0 or more simulations.")
    with numerics(), workers_for(jobs, scheduler) as workers:
        return compare_states({n: one.state for n, one in named.items()}, simulations, workers)


def experiment(
    config: ConfigLike,
    data: Any = None,
    *,
    out: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Experiment:
    """Runs a config's grid and replicates. With `out`, an interrupted one resumes from there."""
    from pmle.config import load_config
    from pmle.experiments.run import plan, run

    loaded = load_config(config, overrides)
    with loaded.locating():
        cells = plan(loaded, [*(overrides or ()), *(() if data is None else _SOURCES)])
        with workers_for(jobs, scheduler) as workers:
            return run(loaded, cells, data, None if out is None else Path(out), workers)
