"""Data drawn from a model with known values, for `data.simulate`."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config.schema import ComponentConfig, Config, ModelConfig, ParameterConfig
from pmle.data.roles import Roles, roles_of
from pmle.data.table import Table
from pmle.errors import ConfigError, listed
from pmle.spec import Spec
from pmle.spec.declare import read_model

_AT = ("data", "simulate")


class Truth(NamedTuple):
    spec: Spec
    values: Array


def truth_of(config: Config) -> Truth:
    """The true values are read as fixed ones, so they get the same checks."""
    simulation = config.data.simulate
    assert simulation
    model = simulation.model or config.model
    if isinstance(model, list) or isinstance(model.covariance, list) or _has_counts(model):
        raise ConfigError(
            _AT, "there are several candidates. Give the one to draw from as `model`."
        )
    roles = roles_of(config)
    if (
        roles.interval
        or set(roles.columns) - set(roles.observed)
        or any(p.formula or p.column or p.offset for p in model.every_parameter())
    ):
        raise ConfigError(
            _AT,
            "only the observed values are simulated, but the config needs other columns too. "
            "Remove those keys, or make the data with `pmle simulate`.",
        )
    mu = simulation.parameters.get("mu") or (model.parameters.get("mu") or ParameterConfig()).fixed
    size = len(mu[0]) if isinstance(mu, list) and mu and isinstance(mu[0], list) else 1
    columns = roles.observed or (("y",) if size == 1 else tuple(f"y{i}" for i in range(size)))
    (spec,) = read_model(_with_values(model, simulation.parameters), _AT, Roles(columns), {})
    if missing := [entry.label for entry in spec.entries if entry.fixed is None]:
        raise ConfigError((*_AT, "parameters"), f"{listed(missing)} has no true value. Give one.")
    return Truth(spec, np.array([entry.fixed for entry in spec.entries]))


def _has_counts(model: ModelConfig) -> bool:
    return isinstance(model.components, list) and any(isinstance(c, int) for c in model.components)


def _with_values(model: ModelConfig, values: dict[str, object]) -> ModelConfig:
    held = {name: ParameterConfig(fixed=value) for name, value in values.items()}
    parts = (
        [c for c in model.components if isinstance(c, ComponentConfig)]
        if isinstance(model.components, list)
        else []
    )
    if not parts:
        return model.model_copy(update={"parameters": model.parameters | held})
    for name, value in values.items():
        if name == "w":
            continue
        del held[name]
        if not isinstance(value, list) or len(value) != len(parts):
            problem = "give one value for each component, and null where it has no such parameter."
            raise ConfigError((*_AT, "parameters", name), problem)
        for k, own in enumerate(value):
            given = {} if own is None else {name: ParameterConfig(fixed=own)}
            parts[k] = parts[k].model_copy(update={"parameters": parts[k].parameters | given})
    return model.model_copy(update={"parameters": model.parameters | held, "components": parts})


def simulated_table(config: Config) -> Table:
    from pmle.model.distribution import distribution

    assert config.data.simulate
    spec, values = truth_of(config)
    rng = np.random.default_rng([config.seed, 4])
    y = distribution(spec, values[None]).draw(rng, (1, config.data.simulate.n))[0]
    frame = pd.DataFrame(dict(zip(spec.columns, y)), pd.RangeIndex(1, y.shape[1] + 1))
    return Table(frame, "data.simulate", unnamed=True)
