"""A model in words and as a formula."""

import math
from collections.abc import Iterator

from pmle.config.formula import offset_expression
from pmle.data.roles import Roles
from pmle.model import GaussianSpec, GeneralSpec, Model
from pmle.result.schema import ModelDescription

_COVARIANCES = {
    "full": "each with its own covariance",
    "tied": "sharing one covariance",
    "diag": "each with its own variance in each column",
    "spherical": "each with one variance",
}


def describe(model: Model, roles: Roles, candidate: int = 0) -> ModelDescription:
    return ModelDescription(
        family=model.family_name,
        title=model.title,
        observed=roles.observed,
        covariance=model.covariance,
        candidate=candidate,
        order=tuple(map(int, model.order)),
        description=tuple(_sentences(model, roles)),
        density=tuple(_density(model)),
    )


def _sentences(model: Model, roles: Roles) -> Iterator[str]:
    if model.covariance:
        spread = _COVARIANCES[model.covariance]
        if len(model.columns) == 1:
            spread = (
                "sharing one variance"
                if model.covariance == "tied"
                else "each with its own variance"
            )
        yield f"{model.count} component{'s' * (model.count > 1)}, {spread}."
    if isinstance(model, GeneralSpec):
        if model.is_mixture and not model.covariance:
            yield f"Components: {', '.join(c.family.name for c in model.components)}."
        for k, component in enumerate(model.components):
            for p in component.parameters:
                name = f"{p.name}[{k}]" if model.is_mixture else p.name
                if p.formula:
                    left = name if p.link.name == "identity" else f"{p.link.name}({name})"
                    yield f"{left} ~ {p.formula}" + (
                        f", with the offset {offset_expression(p.offset)}" if p.offset else ""
                    )
                elif p.column:
                    yield f"{name} is the column {p.column}."
        if model.is_truncated:
            lower, upper = (
                x if isinstance(x, str) else f"{x:g}" if math.isfinite(x) else ""
                for x in model.truncated
            )
            yield f"Truncated to {' ≤ '.join(filter(None, (lower, 'y', upper)))}."
    if roles.event:
        yield f"Right-censored where {roles.event} is 0."
    if roles.interval:
        yield f"Censored to {roles.observed[0]} < y ≤ {roles.observed[1]}."


def _density(model: Model) -> Iterator[str]:
    if isinstance(model, GaussianSpec):
        yield f"p(y) = Σₖ w[k] Normal(y | mu[k], {'cov' if model.is_correlated else 'sigma'}[k])"
    elif model.is_mixture:
        yield "p(y) = Σₖ w[k] p[k](y)"
        yield from (f"p[{k}](y) = {c.family.formula}" for k, c in enumerate(model.components))
    else:
        yield f"p(y) = {model.components[0].family.formula}"
