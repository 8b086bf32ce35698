"""A config and its data -> a finished fit."""

import os
from dataclasses import replace
from pathlib import Path

from pmle.config.schema import Config
from pmle.fitting import prepare
from pmle.fitting.clusters import for_clusters, withheld
from pmle.fitting.groups import fit_groups
from pmle.fitting.single import fit_one
from pmle.fitting.state import FitState, InMemory, Origin
from pmle.io.opening import is_pipe
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import BeforeSampling


def run(
    config: Config,
    data: object,
    workers: Workers,
    before_sampling: BeforeSampling = None,
) -> FitState:
    asked, config = config, for_clusters(config)
    with numerics():
        observations = prepare.read(config, data, workers)
        if observations.roles.groups or config.quantiles:
            if config.posterior and before_sampling:  # each group is sampled as it is fitted
                unsampled = config.model_copy(update={"posterior": None})
                before_sampling(fit_groups(unsampled, observations, workers)[0])
            result, outcomes = fit_groups(config, observations, workers)
        else:
            outcomes = {"": fit_one(config, observations, workers, before_sampling)}
            result = outcomes[""].result
    result = replace(result, findings=(*result.findings, *withheld(asked)))
    origin = None
    if isinstance(data, str | os.PathLike):
        origin = Origin(os.getcwd(), os.fspath(data))
    elif data is None and config.data.path:
        origin = Origin(str(config.folder), config.data.path)
    if origin and is_pipe(origin.pattern, Path(origin.folder)):
        origin = None  # it cannot be read again
    draws = {name: outcome.draws for name, outcome in outcomes.items() if outcome.draws}
    covariances = {
        name: own.covariance for name, own in outcomes.items() if own.covariance is not None
    }
    solved = None if result.groups else outcomes[""].solution
    return FitState(asked, result, InMemory(observations, draws, covariances), origin, solved)
