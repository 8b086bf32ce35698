"""A model in words and as a formula."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pmle.config.formula import offset_expression
from pmle.data.roles import Roles
from pmle.model import Model
from pmle.model.regressions import regressions
from pmle.result.numbers import count
from pmle.result.schema import ModelDescription


def describe(model: Model, roles: Roles, candidate: int = 0) -> ModelDescription:
    levels = model.levels_by_column
    classes = {roles.labels: model.mixing.labels} if roles.labels else {}
    return ModelDescription(
        family=model.family_name,
        title=model.title,
        observed=roles.observed,
        covariance=model.covariance,
        candidate=candidate,
        order=tuple(map(int, model.order)),
        description=tuple(_sentences(model, roles)),
        density=tuple(_density(model)),
        steps=model.steps,
        noise_box=model.mixing.box,
        levels=(levels | classes) or None,
        readings=roles.readings or None,
    )


def of_quantiles(described: ModelDescription, levels: tuple[str, ...]) -> ModelDescription:
    """`described` is of the model at the first of these levels."""
    column = described.observed[0]
    first = _quantile_sentence(column, f"{float(levels[0]):g}")
    lines = [line for line in described.description if line != first]
    lines.append(f"Each of these quantiles has a fit of its own: {', '.join(levels)}.")
    return replace(described, description=tuple(lines), quantiles=levels)


def _quantile_sentence(column: str, level: str) -> str:
    return f"mu is the {level} quantile of {column}."


def _sentences(model: Model, roles: Roles) -> Iterator[str]:
    if form := model.form:
        spread = form.words
        if len(model.columns) == 1:
            spread = "sharing one variance" if form.is_tied else "each with its own variance"
        yield f"{count(model.count, 'component')}, {spread}."
    elif model.parts:
        yield "The columns are independent within a class."
        for family in dict.fromkeys(part.name for part in model.parts):
            own = (name for name, part in zip(model.columns, model.parts) if part.name == family)
            yield f"{family}: {', '.join(own)}."
    elif model.is_mixture:
        yield f"Components: {', '.join(component.name for component in model.components)}."
    if model.mixing.labels:
        yield f"The class is known where {roles.labels} gives it."
    if model.mixing.has_noise:
        yield "Noise is uniform on the box of the columns' ranges."
    if model.mixing.formula:
        yield f"log(w[k] / w[{model.class_names[0]}]) ~ {model.mixing.formula}"
    for k, component in enumerate(model.univariate):
        for p in component.parameters:
            name = f"{p.name}[{model.class_names[k]}]" if model.is_mixture else p.name
            if p.formula:
                left = name if p.link.name == "identity" else f"{p.link.name}({name})"
                offset = f", with the offset {offset_expression(p.offset)}" if p.offset else ""
                yield f"{left} ~ {p.formula}{offset}"
            elif p.column:
                yield f"{name} is the column {p.column}."
    for text in dict.fromkeys(p.formula for p in model.parameters if p.formula):
        for call, period in model.designs[text].periods.items():
            yield f"{call} repeats every {period:.6g}."
    references = (own.design.reference_levels.items() for own in regressions(model))
    if named := dict.fromkeys(f"{term} = {level}" for own in references for term, level in own):
        yield f"Reference levels: {', '.join(named)}."
    if model.fitted_quantile:
        yield _quantile_sentence(model.columns[0], f"{model.fitted_quantile:g}")
    if model.is_truncated:
        lower, upper = map(_limit, model.observation.truncated)
        yield f"Truncated to {' ≤ '.join(filter(None, (lower, 'y', upper)))}."
    if model.implied_entries:
        yield "w is a component's part of the whole population, and share its part of the window."
    yield from _units(roles)
    if roles.censored_cells:
        yield f"Censored where a cell of {roles.observed[0]} starts with < or >."
    if roles.seen:
        yield f"Right-censored where {roles.event} is not {' or '.join(roles.seen)}."
    elif roles.event:
        yield f"Right-censored where {roles.event} is 0."
    if roles.interval:
        yield f"Censored to {roles.observed[0]} < y ≤ {roles.observed[1]}."


def _units(roles: Roles) -> Iterator[str]:
    orders = {"dmy": ", day first", "mdy": ", month first", "ymd": ", year first", None: ""}
    for name, reading in roles.readings.items():
        if reading.kind == "date":
            yield f"{name} holds dates{orders[reading.date_order]}, taken as days since 1970-01-01."
        elif reading.kind == "duration":
            written = " (hours:minutes)" if reading.unit else ""
            yield f"{name} holds durations{written}, taken in days."
        elif reading.unit == "%":
            yield f"{name} holds percentages, taken as fractions: 5% is 0.05."
        elif reading.unit:
            yield f"{name} is in {reading.unit}."


def _limit(limit: float | str) -> str:
    if isinstance(limit, str):
        return limit
    return f"{limit:.15g}" if math.isfinite(limit) else ""


def _density(model: Model) -> Iterator[str]:
    if model.form:
        spread = "cov" if model.form.is_correlated(len(model.columns)) else "sigma"
        yield f"p(y) = Σₖ w[k] Normal(y | mu[k], {spread}[k])"
    elif model.parts:
        yield "p(y) = Σₖ w[k] Πⱼ p[k, j](y[j]), over the cells that are not empty"
    elif model.is_mixture:
        yield "p(y) = Σₖ w[k] p[k](y)"
        yield from (f"p[{k}](y) = {c.formula}" for k, c in enumerate(model.components))
    else:
        yield f"p(y) = {model.components[0].formula}"
