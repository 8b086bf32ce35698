"""A config's `model` -> the candidates to fit."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from pmle.config.schema import ComponentConfig, Config, ModelConfig, ParameterConfig
from pmle.data.encoder import Encoder
from pmle.data.roles import Roles
from pmle.errors import ConfigError, Key, listed
from pmle.families import CATEGORICAL, FAMILIES, GAUSSIAN_MIXTURE, LATENT_CLASS, MIXTURE
from pmle.families.continuous import ASYMMETRIC_LAPLACE
from pmle.model.components import Categorical, Component, Univariate
from pmle.model.covariance import FULL, CovarianceForm, forms_named
from pmle.model.latent import read_class
from pmle.model.mixing import NOISE, UNMIXED, WEIGHT
from pmle.model.model import Model
from pmle.model.normal_settings import read_normals
from pmle.model.observation import Observation
from pmle.model.settings import FREE, check_names, read_mixing, read_truncation, read_univariate

MAX_CANDIDATES = 200
MAX_PARAMETERS = 10_000
# The Hessian has a block for each pair of components, tied or not. At this size they take 6 GB.
MAX_COVARIANCE_CELLS = 40_000


def declare(config: Config, encoder: Encoder) -> list[Model]:
    """Of a list of quantiles, the first stands for them all."""
    if config.quantiles:
        config = config.at_quantile(config.quantiles[0])
    models = []
    for at, declared in config.models:
        models += read_model(declared, at, encoder)
        if len(models) > MAX_CANDIDATES:
            raise ConfigError(
                ("model",), f"there are over {MAX_CANDIDATES} candidates. List fewer."
            )
    priors = config.posterior.priors if config.posterior else {}
    if any(name.partition("[")[0].strip() == WEIGHT for name in priors):
        return [replace(model, keeps_weights=True) for model in models]
    return models


def read_model(declared: ModelConfig, at: Key, encoder: Encoder) -> list[Model]:
    """One model, or several where components or covariance is a list."""
    columns, designs = encoder.roles.outcomes, encoder.designs
    _refuse_unused_keys(declared, at, columns)
    _refuse_labels_and_noise(declared, at, encoder.roles)
    declared = _with_quantile_held(declared, at)
    labels, has_noise = (
        tuple(encoder.levels.get(encoder.roles.labels or "", ())),
        bool(declared.noise),
    )
    if labels and declared.components is None:
        named = len(labels) - (has_noise and NOISE in labels)
        declared = declared.model_copy(update={"components": max(named, 1)})
    observation = Observation(columns, read_truncation(declared.truncated, at))

    has_settings = any(own != FREE for own in declared.parameters.values())

    def mixture(components: tuple[Component, ...], form: CovarianceForm | None = None) -> Model:
        weights = declared.parameters.get(WEIGHT, FREE)
        mixing = read_mixing(weights, len(components) + has_noise, (*at, "parameters", WEIGHT))
        mixing = replace(mixing, labels=labels, has_noise=has_noise)
        if len(components) < len(mixing.named):
            problem = (
                f"data.labels names {len(mixing.named)} classes: {listed(mixing.named)}. Give at "
                "least as many components."
            )
            raise ConfigError((*at, "components"), problem)
        order = tuple(range(len(components)))
        model = Model(declared.family, components, mixing, observation, order, designs, form)
        return replace(model, is_thorough=declared.search == "thorough", has_settings=has_settings)

    if declared.family == GAUSSIAN_MIXTURE:
        return [
            mixture(read_normals(declared.parameters, count, form, columns, at), form)
            for count, form in _counts_and_forms(declared, at, len(columns))
        ]
    if declared.family == LATENT_CLASS:
        one, counts = read_class(declared, at, encoder), _counts(declared, at)
        if max(counts) * len(one.entries(0, designs)) > MAX_PARAMETERS:
            problem = f"{max(counts)} classes have over {MAX_PARAMETERS:,} values."
            raise ConfigError(at, f"{problem} Use fewer classes, columns or levels.")
        return [mixture((one,) * count) for count in counts]
    if declared.family == MIXTURE:
        return [mixture(tuple(_placed(c, observation) for c in _listed_components(declared, at)))]
    component: Component
    if declared.family == CATEGORICAL:
        component = Categorical(tuple(encoder.levels.get(columns[0], ())))
    else:
        component = read_univariate(FAMILIES[declared.family], declared.parameters, at)
        component = _placed(component, observation)
    return [Model(declared.family, (component,), UNMIXED, observation, (0,), designs)]


def _with_quantile_held(declared: ModelConfig, at: Key) -> ModelConfig:
    """`quantile` is short for the `kappa` that puts that share of the distribution below mu."""
    level, key = declared.quantile, (*at, "quantile")
    if level is None:
        return declared
    if declared.family != ASYMMETRIC_LAPLACE.name:
        problem = (
            f"this is for the family {ASYMMETRIC_LAPLACE.name}, not {declared.family}. Use that "
            "family, or ask for the fitted distribution's quantiles in uncertainty.derived."
        )
        raise ConfigError(key, problem)
    if declared.parameters.get("kappa", FREE) != FREE:
        raise ConfigError(key, "this sets kappa, which is given too. Remove one of them.")
    if isinstance(level, list):
        problem = "a candidate, or a model to simulate from, has one quantile. Give a number."
        raise ConfigError(key, problem)
    held = {"kappa": ParameterConfig(fixed=math.sqrt(level / (1 - level)))}
    return declared.model_copy(update={"parameters": declared.parameters | held})


def _placed(component: Univariate, observation: Observation) -> Univariate:
    return replace(component, origin=observation.origin) if component.family.rate else component


def _refuse_labels_and_noise(declared: ModelConfig, at: Key, roles: Roles) -> None:
    is_one_family = declared.family in (*FAMILIES, CATEGORICAL)
    if roles.labels and is_one_family:
        problem = f"{declared.family} has no classes. Use a mixture, or data.group_by."
        raise ConfigError(("data", "labels"), problem)
    if declared.noise and declared.family not in (GAUSSIAN_MIXTURE, LATENT_CLASS):
        problem = f"only {GAUSSIAN_MIXTURE} and {LATENT_CLASS} have this. Remove it."
        raise ConfigError((*at, "noise"), problem)
    if declared.noise and any(FAMILIES[c.family].atom_at_zero for c in declared.measured.values()):
        problem = "a uniform density cannot be added to a hurdle's mass at zero. Remove this."
        raise ConfigError((*at, "noise"), problem)
    if declared.truncated and (roles.labels or declared.noise):
        problem = "this cannot be combined with labels or noise. Remove one of them."
        raise ConfigError((*at, "truncated"), problem)
    if declared.noise and (roles.interval or roles.event or roles.censored_cells):
        problem = "censored values have no range for the noise to cover. Remove this."
        raise ConfigError((*at, "noise"), problem)


def _refuse_unused_keys(declared: ModelConfig, at: Key, columns: tuple[str, ...]) -> None:
    if declared.family == LATENT_CLASS:
        return
    if declared.columns is not None:
        raise ConfigError((*at, "columns"), f"only {LATENT_CLASS} has this. Remove it.")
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
    if declared.family == CATEGORICAL and (declared.parameters or declared.truncated):
        key = "parameters" if declared.parameters else "truncated"
        raise ConfigError((*at, key), f"{CATEGORICAL} takes no settings. Remove this.")
    if declared.covariance:
        raise ConfigError((*at, "covariance"), f"only {GAUSSIAN_MIXTURE} has this. Remove it.")
    if declared.family != MIXTURE and declared.search:
        raise ConfigError((*at, "search"), "only a mixture is searched. Remove this.")
    if declared.family != MIXTURE and declared.components is not None:
        raise ConfigError(
            (*at, "components"),
            f"{declared.family} has no components. Remove this, or use the family {MIXTURE}.",
        )


def _listed_components(declared: ModelConfig, at: Key) -> tuple[Univariate, ...]:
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
    _refuse_unmixable(components, at)
    return components


def _refuse_unmixable(components: tuple[Univariate, ...], at: Key) -> None:
    families = [component.family for component in components]
    has_mass = [family.support.whole or family.atom_at_zero for family in families]
    reaches_zero = [bool(family.support.holds(np.zeros(1))[0]) for family in families]
    mass_meets_density = len({mass for mass, at_zero in zip(has_mass, reaches_zero) if at_zero}) > 1
    if mass_meets_density or len({family.support.whole for family in families}) > 1:
        raise ConfigError(
            (*at, "components"),
            "a density and a probability mass cannot be added. Use only continuous families or "
            "only discrete ones.",
        )
    for k, component in enumerate(components if len(components) > 1 else ()):
        for name in component.family.support_limits:
            if component[name].is_free:
                raise ConfigError(
                    (*at, "components", k, "parameters", name),
                    f"in a mixture, the likelihood jumps wherever {name} passes an observation, "
                    f"so it has no usable maximum. Hold it, as in {name}: {{fixed: 1}}.",
                )


def _counts(declared: ModelConfig, at: Key) -> list[int]:
    given = declared.components if isinstance(declared.components, list) else [declared.components]
    counts = [count for count in given if isinstance(count, int)]
    if len(counts) < len(given):
        raise ConfigError(
            (*at, "components"), "give the number of components, such as 2, or a list to try."
        )
    return list(dict.fromkeys(counts))


def _counts_and_forms(
    declared: ModelConfig, at: Key, columns: int
) -> list[tuple[int, CovarianceForm]]:
    names = declared.covariance or FULL.name
    forms = forms_named([names] if isinstance(names, str) else list(names), columns)
    pairs = [(k, form.suited_to(k, columns)) for k, form in product(_counts(declared, at), forms)]
    for count, form in pairs:
        _refuse_large_mixture(count, form, columns, at)
    return pairs


def _refuse_large_mixture(count: int, form: CovarianceForm, columns: int, at: Key) -> None:
    cells = 1 if form.is_spherical else columns
    remedy = "Use fewer of either."
    if form.is_correlated(columns):
        cells, remedy = columns * (columns + 1) // 2, "Use fewer of either, or covariance: diag."
    mixture = f"{count} {form.name} component(s) in {columns} columns"
    if form.parameter_count(count, columns) > MAX_PARAMETERS:
        raise ConfigError(at, f"{mixture} have over {MAX_PARAMETERS:,} free values. {remedy}")
    if count * cells > MAX_COVARIANCE_CELLS:
        raise ConfigError(
            at,
            f"{mixture} need too much memory: components × covariance cells is "
            f"{count * cells:,}, and the limit is {MAX_COVARIANCE_CELLS:,}. {remedy}",
        )
