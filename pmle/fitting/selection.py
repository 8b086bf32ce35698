"""Fits a config's candidates, and chooses among them by BIC.

Most of a list of mixtures cannot win. So each gets a quick search, helped by the fits of its
neighbours. Those that come near the lead get a longer one, and the nearest the full one.
"""

import math
from dataclasses import replace

from pmle.config.schema import Config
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
from pmle.status import USABLE
from pmle.uncertainty.clustered import Clustered

_QUICK_FROM = 4  # mixtures; fewer all get the full search at once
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


def choose(
    config: Config, observations: Observations
) -> tuple[list[prepare.Candidate], dict[int, Solution], int]:
    """Fits every candidate that suits the data. The best is the usable one with the lowest BIC."""
    candidates, dataset = prepare.candidates(config, observations), observations.dataset
    models = {number: c.model for number, c in enumerate(candidates) if not c.unsuitable}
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
                    solutions[number] = replace(twin, model=replace(twin.model, form=model.form))
                else:
                    effort = QUICK if number in unfinished else None
                    near = _neighbours(model, solutions, _QUICK_NEIGHBOURS if effort else None)
                    found = solve(model, dataset, config.seed, effort, near)
                    solutions[number] = _counted(found) if len(candidates) > 1 else found
                advance(1)
    for effort, reach in _FURTHER:
        searched: set[int] = set()
        while contenders := [
            n for n in sorted(unfinished - searched) if _may_win(solutions[n], solutions, reach)
        ]:
            number = min(contenders, key=lambda number: _bic(solutions[number]))
            searched.add(number)
            near = _neighbours(models[number], solutions)
            again = solve(models[number], dataset, config.seed, effort, near)
            if _height(again) >= _height(solutions[number]) - 0.005:
                solutions[number] = _counted(again)
    solutions = dict(sorted(solutions.items()))
    usable = [solution for solution in solutions.values() if solution.status in USABLE]
    if len(solutions) > 1 and any(math.isinf(_bic(solution)) for solution in usable):
        raise ConfigError(
            ("data", "cluster"),
            "in some candidate a single cluster decides a parameter, so BIC cannot allow for the "
            "clusters. Fit one model, or merge levels that occur in only one cluster.",
        )
    return candidates, solutions, min(solutions, key=lambda number: _bic(solutions[number]))


def _twin(model: Model, solutions: dict[int, Solution]) -> Solution | None:
    """The fit of the same single normal under another form's name."""
    if model.count > 1 or not model.form:
        return None
    for solution in solutions.values():
        other = solution.model
        is_same = (other.observation, other.entries) == (model.observation, model.entries)
        if other.form and is_same and other.components == model.components:
            return solution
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
