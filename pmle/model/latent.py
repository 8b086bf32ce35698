"""Reads a latent class model's columns, and refuses those that cannot be fitted."""

from pmle.config.schema import ColumnConfig, ModelConfig
from pmle.data.encoder import Encoder
from pmle.errors import ConfigError, Key, suggest
from pmle.families import CATEGORICAL, FAMILIES, LATENT_CLASS, MIXTURE
from pmle.io.table import folded
from pmle.model.components import Categorical, Independent, Univariate
from pmle.model.mixing import WEIGHT
from pmle.model.settings import check_names, only, read_univariate

# A column with more levels is more likely an id or a measurement than a question with answers.
_UNLISTED_LEVELS = 30


def read_class(declared: ModelConfig, at: Key, encoder: Encoder) -> Independent:
    """One class, which all the others are like."""
    columns = encoder.roles.outcomes
    for key in ("covariance", "truncated"):
        if getattr(declared, key):
            raise ConfigError((*at, key), f"{LATENT_CLASS} does not have this. Remove it.")
    if len(columns) < 2:
        raise ConfigError(
            (*at, "family"),
            f"{LATENT_CLASS} needs several columns. List them in data.observed, or for one column "
            f"use {MIXTURE} or {CATEGORICAL}.",
        )
    check_names(declared.parameters, (WEIGHT,), at)
    keys: dict[str, str] = {}
    for name in declared.columns or {}:
        if folded(name) not in map(folded, columns):
            problem = f"'{name}' is not an observed column. {suggest(name, columns, 'columns')}"
            raise ConfigError((*at, "columns", name), problem)
        if keys.setdefault(folded(name), name) != name:
            raise ConfigError((*at, "columns", name), "this repeats a column. List each once.")
    parts: list[Univariate | Categorical] = []
    for column in columns:
        name = keys.get(folded(column), "")
        if name in declared.measured:
            parts.append(_family(declared.measured[name], (*at, "columns", name)))
            continue
        if name and (declared.columns or {})[name].parameters:
            problem = f"{CATEGORICAL} takes no settings. Remove this."
            raise ConfigError((*at, "columns", name, "parameters"), problem)
        levels = tuple(encoder.levels.get(column, ()))
        if not name and len(levels) > _UNLISTED_LEVELS:
            raise ConfigError(
                (*at, "columns"),
                f"'{column}' is not listed here, so it is categorical, but it has {len(levels):,} "
                f"levels. Give it a family, as in {{{column}: normal}}, list it as {CATEGORICAL}, "
                "or leave it out of data.observed.",
            )
        parts.append(Categorical(levels))
    return Independent(columns, tuple(parts))


def _family(declared: ColumnConfig, at: Key) -> Univariate:
    for name, settings in declared.parameters.items():
        only(settings, ("fixed", "bounds"), (*at, "parameters", name), "in a latent class")
    part = read_univariate(FAMILIES[declared.family], declared.parameters, at)
    if part.has_kink:
        raise ConfigError(
            at,
            f"the likelihood of {part.name} has a kink at every observation, which {LATENT_CLASS} "
            "cannot maximise. Use a smooth family, such as student_t or skew_normal.",
        )
    for name in part.family.support_limits:
        if part[name].is_free:
            raise ConfigError(
                (*at, "parameters", name),
                f"the likelihood jumps wherever {name} passes an observation, so it has no usable "
                f"maximum. Hold it, as in {name}: {{fixed: 1}}.",
            )
    return part
