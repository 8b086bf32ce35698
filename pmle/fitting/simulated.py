"""Data drawn from a model with known values, for `data.simulate`."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config.schema import ComponentConfig, Config, ModelConfig, ParameterConfig
from pmle.data.encoder import Encoder
from pmle.data.roles import Roles, roles_of
from pmle.errors import ConfigError, listed
from pmle.io.table import Table
from pmle.model import Model
from pmle.model.declare import read_model

_AT = ("data", "simulate")


class Truth(NamedTuple):
    model: Model
    values: Array


def truth_of(config: Config) -> Truth:
    """The true values are read as fixed ones, so they get the same checks."""
    simulation = config.data.simulate
    assert simulation
    declared = simulation.model or config.model
    if isinstance(declared, list) or isinstance(declared.covariance, list) or _has_counts(declared):
        raise ConfigError(
            _AT, "there are several candidates. Give the one to draw from as `model`."
        )
    roles = roles_of(config)
    if roles.by_level:
        raise ConfigError(_AT, "levels are not simulated. Make the data with `pmle simulate`.")
    if (
        roles.interval
        or {*roles.columns, *roles.carried} - set(roles.observed)
        or any(p.formula or p.column or p.offset for p in declared.every_parameter())
    ):
        raise ConfigError(
            _AT,
            "only the observed values are simulated, but the config needs other columns too. "
            "Remove those keys, or make the data with `pmle simulate`.",
        )
    mu = (
        simulation.parameters.get("mu")
        or (declared.parameters.get("mu") or ParameterConfig()).fixed
    )
    size = len(mu[0]) if isinstance(mu, list) and mu and isinstance(mu[0], list) else 1
    columns = roles.observed or (("y",) if size == 1 else tuple(f"y{i}" for i in range(size)))
    (model,) = read_model(
        _with_values(declared, simulation.parameters), _AT, Encoder(Roles(columns), {})
    )
    if missing := [entry.label for entry in model.entries if entry.fixed is None]:
        raise ConfigError((*_AT, "parameters"), f"{listed(missing)} has no true value. Give one.")
    return Truth(model, np.array([entry.fixed for entry in model.entries]))


def _has_counts(declared: ModelConfig) -> bool:
    return isinstance(declared.components, list) and any(
        isinstance(c, int) for c in declared.components
    )


def _with_values(declared: ModelConfig, values: dict[str, object]) -> ModelConfig:
    held = {name: ParameterConfig(fixed=value) for name, value in values.items()}
    parts = (
        [c for c in declared.components if isinstance(c, ComponentConfig)]
        if isinstance(declared.components, list)
        else []
    )
    if not parts:
        return declared.model_copy(update={"parameters": declared.parameters | held})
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
    return declared.model_copy(
        update={"parameters": declared.parameters | held, "components": parts}
    )


def simulated_table(config: Config) -> Table:
    from pmle.backend.distribution import distribution

    assert config.data.simulate
    model, values = truth_of(config)
    rng = np.random.default_rng([config.seed, 4])
    y = distribution(model, values[None]).draw(rng, (1, config.data.simulate.n))[0]
    frame = pd.DataFrame(dict(zip(model.columns, y)), pd.RangeIndex(1, y.shape[1] + 1))
    return Table(frame, "data.simulate", unnamed=True)
