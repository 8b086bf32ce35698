"""Fits a config's candidates, and chooses among them by BIC.

Most of a list of mixtures cannot win. So each gets a quick search, helped by the fits of its
neighbours. Those that come near the lead get a longer one, and the nearest the full one.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from pmle.config.schema import Config
from pmle.data.dataset import Dataset
from pmle.errors import Finding
from pmle.solve.screening import Screened, can_screen, screen
from pmle.data.observations import Observations
from pmle.errors import ConfigError
from pmle.fitting import prepare
from pmle.fitting.estimates import Criteria, criteria
from pmle.model import Model
from pmle.parallel.progress import progress
from pmle.result.encoding import or_nan
from pmle.solve.search import BRIEF, QUICK
from pmle.solve.solution import Solution
from pmle.solve.solver import solve
from pmle.status import SCREENED_OUT, USABLE
from pmle.uncertainty.clustered import Clustered

_QUICK_FROM = 4  # mixtures; fewer all get the full search at once
_ALL_FINISHED_UP_TO = 6
_SLACK, _SLACK_ON_SAMPLE = 0.5, 10.0
_QUICK_NEIGHBOURS = 4  # with as many components, whose fits start a quick search
# Each further search, with the lead in BIC that it may still overturn: a constant, and a part for
# each parameter. None is the model's own full search.
_FURTHER = ((BRIEF, (15.0, 0.5)), (None, (6.0, 0.05)))


def criteria_of(solution: Solution) -> Criteria:
    total, free = solution.dataset.total, solution.model.free_count
    return criteria(solution.status, solution.log_likelihood, total, free, solution.effective_count)


def _counted(solution: Solution) -> Solution:
    """Rows of one cluster repeat each other's evidence, so each parameter gains more by chance."""
    if solution.dataset.clustered is None or solution.status not in USABLE:
        return solution
    return replace(solution, effective_count=Clustered(solution).effective_count)


def _height(solution: Solution) -> float:
    return or_nan(solution.log_likelihood) if solution.status in USABLE else -math.inf


def _bic(solution: Solution) -> float:
    bic = criteria_of(solution)["bic"]
    return math.inf if bic is None else bic


class Choice(NamedTuple):
    candidates: list[prepare.Candidate]
    solutions: dict[int, Solution]  # by position, for those that suit the data
    best: int


def choose(config: Config, observations: Observations) -> Choice:
    """Fits every candidate that suits the data. The best is the usable one with the lowest BIC."""
    candidates, dataset = prepare.candidates(config, observations), observations.dataset
    models = {number: c.model for number, c in enumerate(candidates) if not c.unsuitable}
    together = {number: model for number, model in models.items() if can_screen(model, dataset)}
    solutions = {}
    if sum(model.count > 1 for model in together.values()) >= _QUICK_FROM:
        solutions = _screened(together, dataset, config.seed)
    others = {number: model for number, model in models.items() if number not in solutions}
    solutions = dict(sorted((solutions | _one_by_one(others, dataset, config.seed, len(candidates) > 1)).items()))
    usable = [number for number, solution in solutions.items() if solution.status in USABLE]
    if len(solutions) > 1 and any(math.isinf(_bic(solutions[number])) for number in usable):
        raise ConfigError(
            ("data", "cluster"),
            "in some candidate a single cluster decides a parameter, so BIC cannot allow for the "
            "clusters. Fit one model, or merge levels that occur in only one cluster.",
        )
    best = min(usable or solutions, key=lambda number: _bic(solutions[number]))
    return Choice(candidates, solutions, best)


def _screened(models: dict[int, Model], dataset: Dataset, seed: int) -> dict[int, Solution]:
    """Finishes candidates in the order of their BIC so far, until the rest cannot win.

    If none has an estimate it returns nothing, so that each gets a search and a reason of its own.
    """
    screened = dict(zip(models, screen(list(models.values()), dataset, seed)))
    solutions = {n: _screened_out(models[n], dataset, own) for n, own in screened.items()}
    is_short, lowest = len(models) <= _ALL_FINISHED_UP_TO, math.inf
    finished: dict[int, Solution] = {}
    for number in sorted(models, key=lambda number: _bic(solutions[number])):
        model, own = models[number], screened[number]
        slack = _SLACK_ON_SAMPLE if dataset.is_sampled else _SLACK
        if not (is_short or _bic(solutions[number]) < lowest + slack):
            break
        effort = BRIEF._replace(given=own.given(model)) if len(own.runs.candidate) else BRIEF
        finished[number] = _twin(model, finished) or solve(model, dataset, seed, effort)
        lowest = min(lowest, _bic(finished[number]))
    return solutions | finished if lowest < math.inf else {}


def _screened_out(model: Model, dataset: Dataset, screened: Screened) -> Solution:
    if math.isfinite(screened.log_likelihood):
        return Solution(model, dataset, SCREENED_OUT, log_likelihood=screened.log_likelihood)
    message = (
        f"All {screened.starts} of its starts collapsed or were spurious. Fit it alone for a full "
        "search."
    )
    return Solution(model, dataset, SCREENED_OUT, (Finding("no_sound_start", message),))


def _one_by_one(models: dict[int, Model], dataset: Dataset, seed: int, is_ranked: bool) -> dict[int, Solution]:
    unfinished = {n for n, model in models.items() if model.count > 1 and not model.is_thorough}
    if len(unfinished) < _QUICK_FROM:
        unfinished.clear()
    solutions: dict[int, Solution] = {}
    with progress("Candidates", len(models)) as advance:
        for count in sorted({model.count for model in models.values()}):
            alike = [number for number, model in models.items() if model.count == count]
            # The forms that have done best so far go first, and so give starts to the others.
            for number in sorted(alike, key=lambda n: _best_of_form(models[n], solutions)):
                model = models[number]
                if twin := _twin(model, solutions):
                    solutions[number] = twin
                else:
                    effort = QUICK if number in unfinished else None
                    near = _neighbours(model, solutions, _QUICK_NEIGHBOURS if effort else None)
                    found = solve(model, dataset, seed, effort, near)
                    solutions[number] = _counted(found) if is_ranked else found
                advance(1)
    for effort, reach in _FURTHER:
        searched: set[int] = set()
        while contenders := [
            n for n in sorted(unfinished - searched) if _may_win(solutions[n], solutions, reach)
        ]:
            number = min(contenders, key=lambda number: _bic(solutions[number]))
            searched.add(number)
            near = _neighbours(models[number], solutions)
            again = solve(models[number], dataset, seed, effort, near)
            if _height(again) >= _height(solutions[number]) - 0.005:
                solutions[number] = _counted(again)
    return solutions


def _twin(model: Model, solutions: dict[int, Solution]) -> Solution | None:
    """The fit of the same single normal under another form's name."""
    if model.count > 1 or not model.form:
        return None
    for solution in solutions.values():
        other = solution.model
        is_same = (other.observation, other.entries) == (model.observation, model.entries)
        if other.form and is_same and other.components == model.components:
            return replace(solution, model=replace(other, form=model.form))
    return None


def _best_of_form(model: Model, solutions: dict[int, Solution]) -> float:
    return min((_bic(s) for s in solutions.values() if s.model.form == model.form), default=0.0)


def _neighbours(
    model: Model, solutions: dict[int, Solution], most: int | None = None
) -> list[Solution]:
    """The best mixtures with as many components, and those of this form with one more or fewer."""
    usable = [s for s in solutions.values() if s.status in USABLE and s.model.count > 1]
    as_many = sorted((s for s in usable if s.model.count == model.count), key=_bic)
    of_form = (s for s in usable if s.model.form == model.form)
    return as_many[:most] + [s for s in of_form if abs(s.model.count - model.count) == 1]


def _may_win(
    solution: Solution, solutions: dict[int, Solution], reach: tuple[float, float]
) -> bool:
    """One with no estimate yet is judged by its neighbours of the same form."""
    model, bic = solution.model, _bic(solution)
    if math.isinf(bic):
        alike = (other for other in solutions.values() if other.model.form == model.form)
        bic = min(_bic(other) for other in alike if abs(other.model.count - model.count) <= 1)
    return bic <= min(map(_bic, solutions.values())) + reach[0] + reach[1] * model.free_count
