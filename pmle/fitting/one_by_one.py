"""Fits candidates of any kind, each by a search of its own.

Most of a list of mixtures cannot win. So each gets a quick search, helped by the fits of its
neighbours. Those that come near the lead get a longer one, and the nearest the full one.
"""

import math
from dataclasses import replace

from pmle.data.dataset import Dataset
from pmle.fitting.estimates import bic_of
from pmle.model import Model
from pmle.parallel.progress import progress
from pmle.result.encoding import or_nan
from pmle.solve.search import BRIEF, QUICK
from pmle.solve.solution import Solution
from pmle.solve.solver import solve
from pmle.status import USABLE
from pmle.uncertainty.clustered import Clustered

QUICK_FROM = 4  # mixtures; fewer all get the full search at once
_QUICK_NEIGHBOURS = 4  # with as many components, whose fits start a quick search
# Each further search, with the lead in BIC that it may still overturn: a constant, and a part for
# each parameter. None is the model's own full search.
_FURTHER = ((BRIEF, (15.0, 0.5)), (None, (6.0, 0.05)))


def _counted(solution: Solution) -> Solution:
    """Rows of one cluster repeat each other's evidence, so each parameter gains more by chance."""
    if solution.dataset.clustered is None or solution.status not in USABLE:
        return solution
    return replace(solution, effective_count=Clustered(solution).effective_count)


def _height(solution: Solution) -> float:
    return or_nan(solution.log_likelihood) if solution.status in USABLE else -math.inf


def fit_one_by_one(
    models: dict[int, Model], dataset: Dataset, seed: int, is_ranked: bool
) -> dict[int, Solution]:
    unfinished = {n for n, model in models.items() if model.count > 1 and not model.is_thorough}
    if len(unfinished) < QUICK_FROM:
        unfinished.clear()
    solutions: dict[int, Solution] = {}
    with progress("Candidates", len(models)) as advance:
        for count in sorted({model.count for model in models.values()}):
            alike = [number for number, model in models.items() if model.count == count]
            # The forms that have done best so far go first, and so give starts to the others.
            for number in sorted(alike, key=lambda n: _best_of_form(models[n], solutions)):
                model = models[number]
                if same := twin(model, solutions):
                    solutions[number] = same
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
            number = min(contenders, key=lambda number: bic_of(solutions[number]))
            searched.add(number)
            near = _neighbours(models[number], solutions)
            again = solve(models[number], dataset, seed, effort, near)
            if _height(again) >= _height(solutions[number]) - 0.005:
                solutions[number] = _counted(again)
    return solutions


def twin(model: Model, solutions: dict[int, Solution]) -> Solution | None:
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
    return min((bic_of(s) for s in solutions.values() if s.model.form == model.form), default=0.0)


def _neighbours(
    model: Model, solutions: dict[int, Solution], most: int | None = None
) -> list[Solution]:
    """The best mixtures with as many components, and those of this form with one more or fewer."""
    usable = [s for s in solutions.values() if s.status in USABLE and s.model.count > 1]
    as_many = sorted((s for s in usable if s.model.count == model.count), key=bic_of)
    of_form = (s for s in usable if s.model.form == model.form)
    return as_many[:most] + [s for s in of_form if abs(s.model.count - model.count) == 1]


def _may_win(
    solution: Solution, solutions: dict[int, Solution], reach: tuple[float, float]
) -> bool:
    """One with no estimate yet is judged by its neighbours of the same form."""
    model, bic = solution.model, bic_of(solution)
    if math.isinf(bic):
        alike = (other for other in solutions.values() if other.model.form == model.form)
        bic = min(bic_of(other) for other in alike if abs(other.model.count - model.count) <= 1)
    return bic <= min(map(bic_of, solutions.values())) + reach[0] + reach[1] * model.free_count
