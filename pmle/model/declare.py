"""A config's `model` -> the candidates to fit."""

from collections.abc import Mapping
from itertools import product

from pmle.config.schema import ComponentConfig, Config, ModelConfig
from pmle.data.design import Design
from pmle.data.roles import Roles
from pmle.errors import ConfigError, Key, listed
from pmle.families import FAMILIES, GAUSSIAN_MIXTURE, MIXTURE
from pmle.model.components import Component
from pmle.model.covariance import FORMS, FULL, CovarianceForm
from pmle.model.mixing import UNMIXED, WEIGHT
from pmle.model.model import Model
from pmle.model.normal_settings import read_normals
from pmle.model.observation import Observation
from pmle.model.settings import FREE, check_names, read_mixing, read_truncation, read_univariate

MAX_CANDIDATES = 200
MAX_PARAMETERS = 10_000


def declare(config: Config, roles: Roles, designs: Mapping[str, Design]) -> list[Model]:
    models = []
    for at, declared in config.models:
        models += read_model(declared, at, roles, designs)
        if len(models) > MAX_CANDIDATES:
            raise ConfigError(
                ("model",), f"there are over {MAX_CANDIDATES} candidates. List fewer."
            )
    return models


def read_model(
    declared: ModelConfig, at: Key, roles: Roles, designs: Mapping[str, Design]
) -> list[Model]:
    """One model, or several where components or covariance is a list."""
    columns = roles.outcomes
    _refuse_unused_keys(declared, at, columns)
    observation = Observation(columns, read_truncation(declared.truncated, at))

    def mixture(components: tuple[Component, ...], form: CovarianceForm | None = None) -> Model:
        weights = declared.parameters.get(WEIGHT, FREE)
        mixing = read_mixing(weights, len(components), (*at, "parameters", WEIGHT))
        order = tuple(range(len(components)))
        return Model(declared.family, components, mixing, observation, order, designs, form)

    if declared.family == GAUSSIAN_MIXTURE:
        return [
            mixture(read_normals(declared.parameters, count, form, columns, at), form)
            for count, form in _counts_and_forms(declared, at, len(columns))
        ]
    if declared.family == MIXTURE:
        return [mixture(_listed_components(declared, at))]
    component = read_univariate(FAMILIES[declared.family], declared.parameters, at)
    return [Model(declared.family, (component,), UNMIXED, observation, (0,), designs)]


def _refuse_unused_keys(declared: ModelConfig, at: Key, columns: tuple[str, ...]) -> None:
    if declared.family == GAUSSIAN_MIXTURE:
        if declared.truncated and len(columns) > 1:
            raise ConfigError((*at, "truncated"), "this needs a single observed column. Remove it.")
        return
    if len(columns) > 1:
        raise ConfigError(
            (*at, "family"),
            f"{declared.family} fits one column, but the data has {listed(columns)}. "
            f"Name one in data.observed, or use {GAUSSIAN_MIXTURE}.",
        )
    if declared.covariance:
        raise ConfigError((*at, "covariance"), f"only {GAUSSIAN_MIXTURE} has this. Remove it.")
    if declared.family != MIXTURE and declared.components is not None:
        raise ConfigError(
            (*at, "components"),
            f"{declared.family} has no components. Remove this, or use the family {MIXTURE}.",
        )


def _listed_components(declared: ModelConfig, at: Key) -> tuple[Component, ...]:
    given = declared.components if isinstance(declared.components, list) else []
    parts = [part for part in given if isinstance(part, ComponentConfig)]
    if not parts:
        raise ConfigError(
            (*at, "components"), "list the components, as in [{family: normal}, {family: laplace}]."
        )
    check_names(declared.parameters, (WEIGHT,), at)
    components = tuple(
        read_univariate(FAMILIES[part.family], part.parameters, (*at, "components", k))
        for k, part in enumerate(parts)
    )
    if len({component.support.whole for component in components}) > 1:
        raise ConfigError(
            (*at, "components"),
            "a density and a probability mass cannot be added. Use only continuous families or "
            "only discrete ones.",
        )
    return components


def _counts_and_forms(
    declared: ModelConfig, at: Key, columns: int
) -> list[tuple[int, CovarianceForm]]:
    given = declared.components if isinstance(declared.components, list) else [declared.components]
    counts = [count for count in given if isinstance(count, int)]
    if len(counts) < len(given):
        raise ConfigError(
            (*at, "components"), "give the number of components, such as 2, or a list to try."
        )
    names = declared.covariance or FULL.name
    forms = [FORMS[name] for name in (names if isinstance(names, list) else [names])]
    pairs = list(product(dict.fromkeys(counts), dict.fromkeys(forms)))
    for count, form in pairs:
        cells = columns * (columns + 1) // 2 if form.is_correlated(columns) else columns
        if count * (1 + columns + cells) > MAX_PARAMETERS:
            raise ConfigError(
                at,
                f"{count} {form.name} component(s) in {columns} columns have over "
                f"{MAX_PARAMETERS:,} values. Use fewer of either, or covariance: diag.",
            )
    return pairs
