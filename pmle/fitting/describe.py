"""A model in words and as a formula."""

import math
from collections.abc import Iterator

from pmle.config.formula import offset_expression
from pmle.data.roles import Roles
from pmle.result.record import Json
from pmle.spec import GaussianSpec, GeneralSpec, Spec

_COVARIANCES = {
    "full": "each with its own covariance",
    "tied": "sharing one covariance",
    "diag": "each with its own variance in each column",
    "spherical": "each with one variance",
}


def describe(spec: Spec, roles: Roles, candidate: int = 0) -> Json:
    return {
        "family": spec.family_name,
        "title": spec.title,
        "observed": list(roles.observed),
        "covariance": spec.covariance,
        "candidate": candidate,
        "order": list(spec.order),
        "description": list(_sentences(spec, roles)),
        "density": list(_density(spec)),
    }


def _sentences(spec: Spec, roles: Roles) -> Iterator[str]:
    if spec.covariance:
        spread = _COVARIANCES[spec.covariance]
        if len(spec.columns) == 1:
            spread = (
                "sharing one variance"
                if spec.covariance == "tied"
                else "each with its own variance"
            )
        yield f"{spec.count} component{'s' * (spec.count > 1)}, {spread}."
    if isinstance(spec, GeneralSpec):
        if spec.is_mixture and not spec.covariance:
            yield f"Components: {', '.join(c.family.name for c in spec.components)}."
        for k, component in enumerate(spec.components):
            for p in component.parameters:
                name = f"{p.name}[{k}]" if spec.is_mixture else p.name
                if p.formula:
                    left = name if p.link.name == "identity" else f"{p.link.name}({name})"
                    yield f"{left} ~ {p.formula}" + (
                        f", with the offset {offset_expression(p.offset)}" if p.offset else ""
                    )
                elif p.column:
                    yield f"{name} is the column {p.column}."
        if spec.is_truncated:
            lower, upper = (
                x if isinstance(x, str) else f"{x:g}" if math.isfinite(x) else ""
                for x in spec.truncated
            )
            yield f"Truncated to {' ≤ '.join(filter(None, (lower, 'y', upper)))}."
    if roles.event:
        yield f"Right-censored where {roles.event} is 0."
    if roles.interval:
        yield f"Censored to {roles.observed[0]} < y ≤ {roles.observed[1]}."


def _density(spec: Spec) -> Iterator[str]:
    if isinstance(spec, GaussianSpec):
        yield f"p(y) = Σₖ w[k] Normal(y | mu[k], {'cov' if spec.is_correlated else 'sigma'}[k])"
    elif spec.is_mixture:
        yield "p(y) = Σₖ w[k] p[k](y)"
        yield from (f"p[{k}](y) = {c.family.formula}" for k, c in enumerate(spec.components))
    else:
        yield f"p(y) = {spec.components[0].family.formula}"
