"""The priors that a config asks for, checked against the model before anything is fitted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmle.config.schema import Posterior, Prior
from pmle.errors import ConfigError, Key, listed, suggest
from pmle.families.links import POSITIVE, REAL
from pmle.families.priors import DIRICHLET, PRIORS, UNIFORM, WITHOUT_CDF
from pmle.model import Model
from pmle.model.parameters import UNBOUNDED
from pmle.model.priors import prior_text
from pmle.model.settings import check_range
from pmle.model.variables import partly_tied, simplexes


@dataclass(frozen=True)
class Requested:
    at: Key
    family: str
    parameters: dict[str, float]
    support: tuple[float, float]
    limits: tuple[float, float]  # where it is truncated

    @property
    def text(self) -> str:
        return prior_text(self.family, self.parameters, self.limits)


def requested_priors(
    options: Posterior, model: Model, rivals: Sequence[Model]
) -> dict[int, Requested]:
    """By entry. A label overrides a name, and applies to every entry that shares its value.

    `rivals` are all the candidates, since a name may suit only some of them.
    """
    requests: dict[int, Requested] = {}
    for name, prior in sorted(options.priors.items(), key=lambda item: "[" in item[0]):
        at = ("posterior", "priors", name)
        if not any(_named(name, rival) for rival in rivals):
            free = [e for rival in rivals for e in rival.entries if e.fixed is None]
            names = dict.fromkeys([e.name for e in free] + [e.label for e in free])
            problem = f"no free parameter is called '{name}'. {suggest(name, names, 'parameters')}"
            raise ConfigError(at, problem)
        for position in _named(name, model):
            request, earlier = _read(prior, position, model, at), requests.get(position)
            if earlier and "[" in str(earlier.at[-1]) and earlier.text != request.text:
                problem = (
                    f"{name} and {earlier.at[-1]} are one value, but their priors differ. "
                    "Keep one of them."
                )
                raise ConfigError(at, problem)
            sharing = np.flatnonzero(model.sources == model.sources[position])
            requests |= dict.fromkeys(sharing.tolist(), request)
    return requests


def _named(name: str, model: Model) -> list[int]:
    """The name of a covariance matrix stands for its variances."""
    label = name.replace(" ", "")
    return [
        position
        for position, e in enumerate(model.entries)
        if e.fixed is None
        and (
            e.label.replace(" ", "") == label
            or (e.name == name and (name != "cov" or len(e.index) < 2 or e.range is POSITIVE))
        )
    ]


def _read(prior: Prior, position: int, model: Model, at: Key) -> Requested:
    entry = model.entries[position]
    if position in partly_tied(model):
        raise ConfigError(
            at,
            f"covariance: {model.covariance} ties the values of {entry.name} together, so they "
            "cannot have priors of their own. Remove this, or use full, tied, diag or spherical.",
        )
    _, ranges, support = PRIORS[prior.family]
    given = dict(prior.model_extra or {})
    allowed = ranges | {"lower": REAL, "upper": REAL}
    if prior.family in (DIRICHLET, *WITHOUT_CDF) and given.keys() & {"lower", "upper"}:
        problem = f"{prior.family} cannot be truncated. Remove lower and upper, or choose another."
        raise ConfigError(at, problem)
    for name in given:
        if name not in allowed:
            hint = suggest(name, allowed, "parameters")
            raise ConfigError((*at, name), f"{prior.family} has no parameter '{name}'. {hint}")
    if missing := [name for name in ranges if name not in given]:
        raise ConfigError(at, f"{prior.family} needs {listed(missing)}. Add it.")
    if prior.family == DIRICHLET:
        given["a"] = _concentration(given["a"], position, model, at)
    for name, value in given.items():
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ConfigError((*at, name), f"{value!r} is not a finite number. Give one.")
        check_range(value, allowed[name], (*at, name))
    lower = float(max(given.get("lower", -math.inf), support.lower))
    upper = float(min(given.get("upper", math.inf), support.upper))
    if lower >= upper:
        problem = f"this {prior.family} prior has nothing above {lower:g} and below {upper:g}."
        raise ConfigError(at, f"{problem} Change lower or upper.")
    least, most = max(entry.range.lower, entry.bounds[0]), min(entry.range.upper, entry.bounds[1])
    if (
        lower < entry.range.lower
        or upper > entry.range.upper
        or not max(lower, least) < min(upper, most)
    ):
        raise ConfigError(
            at,
            f"this {prior.family} prior has the support {lower:g} to {upper:g}, but {entry.label} "
            f"lies between {least:g} and {most:g}. Choose a prior within that range, such as "
            f"{'beta' if most == 1 else 'gamma or half_normal' if least == 0 else 'normal'}, "
            "or truncate this one with lower and upper.",
        )
    limits = (
        lower if lower > support.lower else -math.inf,
        upper if upper < support.upper else math.inf,
    )
    parameters = {name: float(given[name]) for name in ranges}
    is_uniform = prior.family == UNIFORM  # its limits are its parameters
    return Requested(
        at, prior.family, parameters, (lower, upper), UNBOUNDED if is_uniform else limits
    )


def _concentration(a: object, position: int, model: Model, at: Key) -> object:
    """A list has one number for each component, or for each level."""
    if not any(position in positions for positions, _ in simplexes(model)):
        problem = f"{DIRICHLET} is a prior for the weights w, or a categorical p. Choose another."
        raise ConfigError(at, problem)
    entry = model.entries[position]
    index, count = entry.component or 0, model.classes
    if entry.index:
        levels = model.levels or model.levels_by_column[entry.index[0]]
        index, count = levels.index(entry.index[-1]), len(levels)
    return a[index] if isinstance(a, list) and len(a) == count else a
