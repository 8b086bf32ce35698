"""What `intervals: auto` goes by: where Wald intervals are poor, and what it can afford instead."""

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.backend.spreads import held_on_floor
from pmle.errors import Finding
from pmle.model import Model
from pmle.solve.solution import Solution
from pmle.uncertainty.wald import CHECKED_UP_TO

# Below these counts, 95% Wald intervals cover about 93% or less, for normal and Laplace data.
_SMALL = 50
_SMALL_AT_A_KINK = 200  # a kinked likelihood nears its parabola much more slowly
_SMALL_PER_PARAMETER = 10

_PROFILE_WORK = 1_000_000  # rows × parameters² × components: a profile of about a second
_MIXTURE_SANDWICH_UP_TO = 100  # free parameters; beyond that the sandwich costs more than the fit
_THIN_TAIL = 5  # observations beyond a fitted quantile, for each coefficient


def is_small(model: Model, total: float | Array) -> bool | Array:
    least = _SMALL_AT_A_KINK if model.has_kink else _SMALL
    per_column = model.free_count / len(model.columns)  # each cell of a row is an observation
    return total < max(least, _SMALL_PER_PARAMETER * per_column)


def is_quantile_regression(solution: Solution) -> bool:
    """Under censoring the location is a quantile only if the model is right."""
    return solution.model.fitted_quantile is not None and solution.dataset.sample.upper is None


def can_profile(solution: Solution) -> bool:
    """Where a parameter is the end of the support, the likelihood ratio is not chi-square."""
    objective, dataset = solution.estimate.objective, solution.dataset
    if dataset.is_sampled or objective.support_bounds:
        return False
    if held_on_floor(solution.model, solution.estimate.values).size:
        return False
    return bool(affords_profile(objective, len(dataset.sample)))


def affords_profile(objective: Objective, rows: int | Array) -> bool | Array:
    is_quick = rows * objective.size**2 * objective.model.count <= _PROFILE_WORK
    return is_quick & (0 < objective.size <= CHECKED_UP_TO)


def can_sandwich(solution: Solution) -> bool:
    size = solution.estimate.objective.size
    is_affordable = size <= _MIXTURE_SANDWICH_UP_TO or not solution.model.is_mixture
    return is_affordable and 0 < size < solution.dataset.total


def of_errors_alone(misfit: Finding, model: Model) -> Finding:
    """A misfit as it bears on a quantile regression with sandwich errors."""
    message = (
        f"Column '{model.columns[0]}' departs from the {model.family_name} distribution. The "
        "fitted quantile and its intervals do not rest on that distribution, but the criteria, "
        "the mean, other quantiles and simulations do. Use those only from a family that fits."
    )
    return Finding(misfit.code, message)


def thin_tail(objective: Objective, total: float) -> list[Finding]:
    """For a quantile regression: too few rows on one side leave no density to estimate."""
    level, kinks = objective.model.fitted_quantile, objective.kinks
    assert level and kinks
    beyond = total * min(level, 1 - level)
    coefficients = kinks.mask(objective.size).sum()
    if beyond >= _THIN_TAIL * coefficients:
        return []
    advice = "Add rows" if level == 0.5 else "Add rows, or fit a quantile nearer the median"
    message = (
        f"Only about {beyond:.2g} observations lie {'below' if level < 0.5 else 'above'} the "
        f"fitted quantile, for {coefficients} coefficient(s), so the intervals are rough and may "
        f"be too narrow. {advice}."
    )
    return [Finding("thin_tail", message)]
