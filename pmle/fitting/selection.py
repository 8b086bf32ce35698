"""Fits a config's candidates, and chooses among them by BIC."""

import math
from typing import NamedTuple

from pmle.config.schema import Config
from pmle.data.dataset import Dataset
from pmle.data.observations import Observations
from pmle.errors import ConfigError, Finding
from pmle.fitting import prepare
from pmle.fitting.estimates import bic_of
from pmle.fitting.one_by_one import QUICK_FROM, fit_one_by_one, twin
from pmle.model import Model
from pmle.solve.joint_search import SHORT_LIST, Searched, can_join, search_together
from pmle.solve.search import BRIEF
from pmle.solve.solution import Solution
from pmle.solve.solver import solve
from pmle.status import SCREENED_OUT, USABLE

# In BIC, what finishing may still gain: a run stops short of its top, and more so on a sample.
_SLACK, _SLACK_ON_SAMPLE = 0.5, 10.0


class Choice(NamedTuple):
    candidates: list[prepare.Candidate]
    solutions: dict[int, Solution]  # by position, for those that suit the data
    best: int


def choose(config: Config, observations: Observations) -> Choice:
    """The best is the usable candidate with the lowest BIC."""
    candidates, dataset = prepare.candidates(config, observations), observations.dataset
    models = {number: c.model for number, c in enumerate(candidates) if not c.unsuitable}
    together = {number: model for number, model in models.items() if can_join(model, dataset)}
    solutions = {}
    if sum(model.count > 1 for model in together.values()) >= QUICK_FROM:
        solutions = _fit_together(together, dataset, config.seed)
    others = {number: model for number, model in models.items() if number not in solutions}
    solutions |= fit_one_by_one(others, dataset, config.seed, is_ranked=len(candidates) > 1)
    solutions = dict(sorted(solutions.items()))
    usable = [number for number, solution in solutions.items() if solution.status in USABLE]
    if len(solutions) > 1 and any(math.isinf(bic_of(solutions[number])) for number in usable):
        raise ConfigError(
            ("data", "cluster"),
            "in some candidate a single cluster decides a parameter, so BIC cannot allow for the "
            "clusters. Fit one model, or merge levels that occur in only one cluster.",
        )
    best = min(usable or solutions, key=lambda number: bic_of(solutions[number]))
    return Choice(candidates, solutions, best)


def _fit_together(models: dict[int, Model], dataset: Dataset, seed: int) -> dict[int, Solution]:
    """Searches them all, and finishes them in the order of their BIC until the rest cannot win.

    If none has an estimate it gives nothing, so that each gets a search and a reason of its own.
    """
    searched = dict(zip(models, search_together(list(models.values()), dataset, seed)))
    unfinished = {n: _screened_out(models[n], dataset, own) for n, own in searched.items()}
    slack = _SLACK_ON_SAMPLE if dataset.is_sampled else _SLACK
    finished: dict[int, Solution] = {}
    lowest = math.inf
    for number in sorted(models, key=lambda number: bic_of(unfinished[number])):
        if len(models) > SHORT_LIST and bic_of(unfinished[number]) >= lowest + slack:
            break
        model = models[number]
        effort = BRIEF._replace(given=searched[number].given(model))
        finished[number] = twin(model, finished) or solve(model, dataset, seed, effort)
        lowest = min(lowest, bic_of(finished[number]))
    return unfinished | finished if lowest < math.inf else {}


def _screened_out(model: Model, dataset: Dataset, searched: Searched) -> Solution:
    if math.isfinite(searched.log_likelihood):
        return Solution(model, dataset, SCREENED_OUT, log_likelihood=searched.log_likelihood)
    message = (
        f"All {searched.starts} of its starts collapsed or were spurious. Fit it alone for a full "
        "search."
    )
    return Solution(model, dataset, SCREENED_OUT, (Finding("no_sound_start", message),))
