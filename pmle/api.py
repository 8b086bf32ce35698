"""The public functions. Each imports only what it needs, so that `import pmle` stays quick."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pmle.errors import PmleError
from pmle.fitted import Fit
from pmle.runs import folder as run_folder
from pmle.runs.integrity import AlteredRunError

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm

    from pmle.config.load import ConfigLike
    from pmle.experiments.outcome import Experiment
    from pmle.parallel.workers import Workers
    from pmle.runs.rerun import Reproduction

_SOURCE_KEYS = ("data.path", "data.values", "data.simulate")
Folder = str | os.PathLike[str]


@contextmanager
def workers_for(jobs: int, scheduler: str | None) -> Iterator[Workers]:
    """Local processes or, for as long as the block lasts, a Dask cluster."""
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
    data: object = None,
    *,
    overrides: Mapping[str, object] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Fit:
    """Fits a model by maximum likelihood.

    Parameters
    ----------
    config : path, dict or Config
        A YAML file, or the same keys in Python.
    data : DataFrame, array, dict of columns or path, optional
        Replaces the config's own data.
    overrides : dict, optional
        New values by dotted key, as in ``{"model.components": 3}``.
    jobs : int
        How many local processes share the work.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers share it instead.

    Returns
    -------
    Fit
        Read its `status` first: a likelihood with no maximum is a result, and not an error.

    Raises
    ------
    PmleError
        If the config or the data are wrong.

    Examples
    --------
    >>> import pmle
    >>> fit = pmle.fit({"model": {"family": "poisson"}}, [2, 0, 3, 1])
    >>> fit.status, round(fit.estimates["mu"], 3)
    ('converged', 1.5)
    """
    from pmle.config import load_config

    loaded = load_config(config, overrides)
    with loaded.locating(), workers_for(jobs, scheduler) as workers:
        from pmle.fitting.pipeline import run

        state = run(loaded, data, workers)
    return Fit(state.result, state)


def build_model(config: ConfigLike, data: object = None, *, priors: bool = False) -> pm.Model:
    """The PyMC model of a config. It starts at the estimate, or at an ordinary point without one.

    Parameters
    ----------
    config : path, dict or Config
        As for `fit`. Of several candidates, the best is built.
    data : DataFrame, array, dict of columns or path, optional
        Replaces the config's own data.
    priors : bool
        Use the priors of ``posterior:``, or its defaults. Otherwise they are flat, and
        ``pm.find_MAP`` gives the MLE.

    Returns
    -------
    pymc.Model
        Its free variables are named as the parameters, and its observations are ``y``.

    Examples
    --------
    >>> import pmle
    >>> model = pmle.build_model({"model": {"family": "normal"}}, [2.1, 0.4, 3.3])
    >>> [variable.name for variable in model.free_RVs]
    ['mu', 'sigma']
    """
    from pmle.config import load_config
    from pmle.fitting.build import build

    loaded = load_config(config)
    with loaded.locating():
        return build(loaded, data, priors)


def load(folder: Folder) -> Fit | Experiment:
    """Opens a saved run: a fit, or an experiment, finished or not.

    Parameters
    ----------
    folder : path
        One that `Fit.save`, ``pmle fit --out`` or an experiment wrote.

    Returns
    -------
    Fit or Experiment
        A fit's data and draws are read from the folder when they are first needed.

    Examples
    --------
    >>> import pmle
    >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
    >>> pmle.load(fit.save("runs/normal")).estimates == fit.estimates
    True
    """
    if not run_folder.holds_experiment(Path(folder)):
        return load_fit(folder)
    from pmle.experiments.saved import open_experiment

    saved = open_experiment(Path(folder))
    if file := saved.altered:
        raise AlteredRunError.at(file)
    return saved.outcome()


def load_fit(folder: Folder) -> Fit:
    run = run_folder.open_run(Path(folder))
    return Fit(run.result, run)


def rerun(
    folder: Folder, data: object = None, *, jobs: int = 1, scheduler: str | None = None
) -> Reproduction:
    """Repeats a saved fit or experiment, and says whether it reproduces. It writes nothing.

    Parameters
    ----------
    folder : path
        As for `load`.
    data : DataFrame, array, dict of columns or path, optional
        Replaces the run's own data.
    jobs : int
        How many local processes share the work.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers share it instead.

    Returns
    -------
    Reproduction
        True if it reproduces. Its `details` say what changed.

    Examples
    --------
    >>> import pmle
    >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
    >>> pmle.rerun(fit.save("runs/normal")).reproduces
    True
    """
    path = Path(folder)
    if run_folder.holds_experiment(path):
        from pmle.experiments.rerun import rerun as repeat_experiment
        from pmle.experiments.saved import open_experiment

        saved = open_experiment(path)
        with workers_for(jobs, scheduler) as workers:
            return repeat_experiment(saved, data, workers)
    from pmle.runs.rerun import rerun as repeat

    run = run_folder.open_run(path, verify_result=False)  # repeating it says what differs
    with workers_for(jobs, scheduler) as workers:
        return repeat(run, data, workers)


def compare(
    *fits: Fit | Folder | Mapping[str, Fit],
    simulations: int = 99,
    jobs: int = 1,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Ranks fits of the same data by BIC, and tests each against the largest one nested in it.

    Parameters
    ----------
    *fits : Fit, path or dict
        Two or more fits or run folders, or a dict of fits by name.
    simulations : int
        The size of the bootstrap where a chi-square test would not hold.
    jobs : int
        How many local processes share the work.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers share it instead.

    Returns
    -------
    pandas.DataFrame
        A row for each fit, best first, with its criteria and any likelihood-ratio test. Fits with
        posteriors have `elpd_loo`, its difference `elpd_diff` from the best, and `elpd_diff_se`.

    Examples
    --------
    >>> import pmle
    >>> counts = [0, 0, 1, 1, 2, 9, 14, 30]
    >>> names = ["poisson", "negative_binomial"]
    >>> fits = {name: pmle.fit({"model": {"family": name}}, counts) for name in names}
    >>> pmle.compare(fits, simulations=0).index[0]
    'negative_binomial'
    """
    from pmle.parallel.threads import numerics
    from pmle.postestimation.compare import compare as compare_states

    named = _by_name(fits)
    if len(named) < 2 or simulations < 0:
        raise PmleError("Give at least two fits to compare, and 0 or more simulations.")
    with numerics(), workers_for(jobs, scheduler) as workers:
        return compare_states({n: one.state for n, one in named.items()}, simulations, workers)


def _by_name(fits: Sequence[Fit | Folder | Mapping[str, Fit]]) -> dict[str, Fit]:
    if len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = fits[0]
    named: dict[str, Fit] = {}
    for given in fits:
        if isinstance(given, Mapping):
            named |= given
            continue
        if isinstance(given, Fit):
            result = given.state.result
            name, one = result.name or result.model.title, given
        else:
            name, one = str(given), load_fit(given)
        if name in named:
            name = f"{name} ({len(named) + 1})"
        named[name] = one
    return named


def experiment(
    config: ConfigLike,
    data: object = None,
    *,
    out: Folder | None = None,
    overrides: Mapping[str, object] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Experiment:
    """Fits each cell of a config's grid, once for each replicate.

    Parameters
    ----------
    config : path, dict or Config
        A YAML file, or the same keys in Python.
    data : DataFrame, array, dict of columns or path, optional
        Replaces the config's own data.
    overrides : dict, optional
        New values by dotted key, as in ``{"model.components": 3}``.
    out : path, optional
        A folder for the tables and the report. An interrupted experiment resumes from it.
    jobs : int
        How many local processes share the work.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers share it instead.

    Returns
    -------
    Experiment
        With `fits`, `summary()`, `choices()`, `to_dict()` and `plot()`.

    Examples
    --------
    >>> import pmle
    >>> config = {
    ...     "data": {"simulate": {"n": 50, "parameters": {"mu": 3}}},
    ...     "model": {"family": "poisson"},
    ...     "experiment": {"replicates": 10},
    ... }
    >>> pmle.experiment(config).summary()[["parameter", "fits"]].values.tolist()
    [['mu', 10]]
    """
    from pmle.config import load_config
    from pmle.experiments.run import as_begun, plan, run

    path = None if out is None else Path(out)
    loaded, remarks = as_begun(load_config(config, overrides), path)
    replaced = list(overrides or ())
    if data is not None:
        replaced += _SOURCE_KEYS
    with loaded.locating():
        cells = plan(loaded, replaced, data)
        with workers_for(jobs, scheduler) as workers:
            return run(loaded, cells, data, path, workers, remarks)
