"""A config's `model` -> the candidates to fit."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from pmle.config.schema import ComponentConfig, Config, ModelConfig, ParameterConfig
from pmle.data.design import Design
from pmle.data.roles import Roles
from pmle.errors import ConfigError, Key, listed
from pmle.families import FAMILIES, GAUSSIAN_MIXTURE, MIXTURE
from pmle.families.continuous import NORMAL
from pmle.model import Model
from pmle.model.entry import check_names, per_component, read_weights
from pmle.model.gaussian import read_gaussian
from pmle.model.general import GeneralSpec, read_component, read_truncation

MAX_CANDIDATES = 200
MAX_PARAMETERS = 10_000


def declare(config: Config, roles: Roles, designs: Mapping[str, Design]) -> list[Model]:
    models = [
        model
        for at, declared in config.models
        for model in read_model(declared, at, roles, designs)
    ]
    if len(models) > MAX_CANDIDATES:
        raise ConfigError(("model",), f"there are over {MAX_CANDIDATES} candidates. List fewer.")
    return models


def read_model(
    declared: ModelConfig, at: Key, roles: Roles, designs: Mapping[str, Design]
) -> list[Model]:
    if declared.family == GAUSSIAN_MIXTURE:
        return _gaussian_mixtures(declared, at, roles, designs)
    if len(roles.outcomes) > 1:
        raise ConfigError(
            (*at, "family"),
            f"{declared.family} fits one column, but the data has {listed(roles.outcomes)}. "
            f"Name one in data.observed, or use {GAUSSIAN_MIXTURE}.",
        )
    if declared.covariance:
        raise ConfigError((*at, "covariance"), f"only {GAUSSIAN_MIXTURE} has this. Remove it.")
    if declared.family == MIXTURE:
        return [_mixture(declared, at, roles, designs)]
    if declared.components is not None:
        raise ConfigError(
            (*at, "components"),
            f"{declared.family} has no components. Remove this, or use the family {MIXTURE}.",
        )
    component = read_component(FAMILIES[declared.family], declared.parameters, at)
    truncated = read_truncation(declared.truncated, at)
    return [GeneralSpec((component,), np.ones(1), roles.outcomes, designs, truncated, order=(0,))]


def _mixture(
    declared: ModelConfig, at: Key, roles: Roles, designs: Mapping[str, Design]
) -> GeneralSpec:
    given = declared.components if isinstance(declared.components, list) else []
    parts = [part for part in given if isinstance(part, ComponentConfig)]
    if not parts:
        raise ConfigError(
            (*at, "components"), "list the components, as in [{family: normal}, {family: laplace}]."
        )
    check_names(declared.parameters, ("w",), at)
    components = tuple(
        read_component(FAMILIES[part.family], part.parameters, (*at, "components", k))
        for k, part in enumerate(parts)
    )
    if len({component.family.support.whole for component in components}) > 1:
        raise ConfigError(
            (*at, "components"),
            "a density and a probability mass cannot be added. Use only continuous families or "
            "only discrete ones.",
        )
    w = declared.parameters.get("w") or ParameterConfig()
    weights, _ = read_weights(w, len(parts), (*at, "parameters", "w"))
    truncated = read_truncation(declared.truncated, at)
    order = tuple(range(len(parts)))
    return GeneralSpec(components, weights, roles.outcomes, designs, truncated, True, None, order)


def _gaussian_mixtures(
    declared: ModelConfig, at: Key, roles: Roles, designs: Mapping[str, Design]
) -> list[Model]:
    given = declared.components if isinstance(declared.components, list) else [declared.components]
    counts = [count for count in given if isinstance(count, int)]
    if len(counts) < len(given):
        raise ConfigError(
            (*at, "components"), "give the number of components, such as 2, or a list to try."
        )
    kinds = (
        declared.covariance
        if isinstance(declared.covariance, list)
        else [declared.covariance or "full"]
    )
    by_row = any(p.formula or p.offset or p.column for p in declared.parameters.values())
    needs_general = by_row or declared.truncated or roles.event or roles.interval
    size = len(roles.outcomes)
    if declared.truncated and size > 1:
        raise ConfigError((*at, "truncated"), "this needs a single observed column. Remove it.")
    models: list[Model] = []
    for count, kind in product(dict.fromkeys(counts), dict.fromkeys(kinds)):
        cells = size * (size + 1) // 2 if kind in ("full", "tied") else size
        if count * (1 + size + cells) > MAX_PARAMETERS:
            raise ConfigError(
                at,
                f"{count} {kind} component(s) in {size} columns have over {MAX_PARAMETERS:,} "
                "values. Use fewer of either, or covariance: diag.",
            )
        if needs_general and size == 1:
            models.append(_normal_components(declared, count, kind, at, roles, designs))
        else:
            models.append(read_gaussian(declared.parameters, count, kind, roles.outcomes, at))
    return models


def _normal_components(
    declared: ModelConfig,
    count: int,
    kind: str,
    at: Key,
    roles: Roles,
    designs: Mapping[str, Design],
) -> GeneralSpec:
    """One column with formulas, censoring or truncation: the general mixture handles those."""
    check_names(declared.parameters, ("w", *NORMAL.parameters), at)
    split: list[dict[str, ParameterConfig]] = [{} for _ in range(count)]
    for name, config in declared.parameters.items():
        if name == "w":
            continue
        key = (*at, "parameters", name)
        lists = {
            s: per_component(getattr(config, s), count, 1, (*key, s)) for s in ("fixed", "start")
        }
        if kind == "tied" and name == NORMAL.scale and len(set(map(str, lists["fixed"]))) > 1:
            raise ConfigError((*key, "fixed"), "tied components share one value. Give just one.")
        for k, own in enumerate(split):
            update = {s: None if np.isnan(v[k, 0]) else float(v[k, 0]) for s, v in lists.items()}
            own[name] = config.model_copy(update=update)
    weights = {name: config for name, config in declared.parameters.items() if name == "w"}
    parts = [ComponentConfig(family=NORMAL.name, parameters=own) for own in split]
    general = declared.model_copy(update={"components": parts, "parameters": weights})
    return replace(_mixture(general, at, roles, designs), covariance=kind)
