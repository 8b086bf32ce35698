"""Gives each candidate the recording steps of the data, found there or set by the config."""

from dataclasses import replace

from pmle.config.schema import Config
from pmle.data.observations import Observations
from pmle.data.precision import recording_step, tally
from pmle.errors import ConfigError, suggest
from pmle.io.table import folded
from pmle.model import Model

_AT = ("data", "step")
_VALUES_PER_COMPONENT = 2  # with no more than this, the step alone would set every spread


def with_steps(models: list[Model], config: Config, observations: Observations) -> list[Model]:
    """Only mixtures and goodness of fit need them."""
    given = _given(config, observations.roles.outcomes)
    needs = [not m.is_discrete and (m.can_collapse or config.goodness is not None) for m in models]
    if not any(needs):
        return models
    rows = observations.dataset.sample
    tallies = [tally(rows, column) for column in range(len(given))]
    steps = tuple(
        recording_step(*counted) if step is None else step for step, counted in zip(given, tallies)
    )
    distinct = len(tallies[0][0]) if len(tallies) == 1 else len(rows)
    return [
        replace(model, steps=_of_continuous(model, steps))
        if needed and any(steps) and distinct > _VALUES_PER_COMPONENT * model.count
        else model
        for model, needed in zip(models, needs)
    ]


def _of_continuous(model: Model, steps: tuple[float, ...]) -> tuple[float, ...]:
    if not model.parts:
        return steps
    return tuple(0.0 if part.support.whole else step for part, step in zip(model.parts, steps))


def _given(config: Config, columns: tuple[str, ...]) -> list[float | None]:
    step = config.data.step
    if isinstance(step, list):
        if len(step) != len(columns):
            problem = (
                f"there are {len(columns)} observed column(s). Give one step, or one for each."
            )
            raise ConfigError(_AT, problem)
        return list(step)
    if not isinstance(step, dict):
        return [step] * len(columns)
    for name in step:
        if folded(name) not in map(folded, columns):
            problem = f"'{name}' is not an observed column. {suggest(name, columns, 'columns')}"
            raise ConfigError((*_AT, name), problem)
    by_name = {folded(name): size for name, size in step.items()}
    return [by_name.get(folded(name)) for name in columns]
