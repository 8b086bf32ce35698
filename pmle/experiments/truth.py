"""The true value of each quantity that a fit of simulated data reports."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import component_order
from pmle.config import expression
from pmle.data.dataset import whole
from pmle.data.roles import roles_of
from pmle.data.rows import ANY_ROW
from pmle.fitting.simulated import Sample, Truth
from pmle.fitting.state import FitState
from pmle.model import Model
from pmle.model.ordering import reordered_values
from pmle.model.parameters import Parameter
from pmle.uncertainty.quantities import Quantities

INTERCEPT = "Intercept"


class _Predictor(NamedTuple):
    coefficients: dict[str, float]  # by term
    levels: dict[str, list[str]]


def true_values(truth: Truth, sample: Sample, fit: FitState) -> dict[str, float]:
    """By the fit's labels; NaN is none. Under another model, only derived quantities have one.

    With covariates, derived quantities describe the fitted rows, and so do their true values.
    """
    model, values, fitted = truth.model, truth.values, fit.model
    rows = ANY_ROW
    wanted = fit.config.uncertainty.derived
    if model.has_covariates and (model.is_mixture or wanted.needs_numbers):
        used = sample.covariates.frame.loc[fit.observations.table.frame.index]
        rows = truth.encoder.rows(sample.covariates.with_frame(used))
    is_alike = _are_alike(model, fitted)
    if model.is_mixture:
        # True values are held, which would make every component unlike the others.
        order = component_order(model, values, rows, fitted if is_alike else None)
        model, values = model.reordered(order), reordered_values(model, values, order)
    quantities = Quantities(model, wanted, whole(rows), values)
    known = dict(zip((entry.label for entry in quantities.entries), quantities.of(values[None])[0]))
    # Within a group, a covariate that defines the groups is part of the intercept.
    is_split = set(roles_of(fit.config).groups) & set(truth.encoder.roles.columns)
    if is_split or not is_alike:
        known |= dict.fromkeys((entry.label for entry in model.reported_entries), np.nan)
    else:
        for k, component in enumerate(fitted.univariate):
            for p in (p for p in component.parameters if p.formula):
                terms = _true_coefficients(fitted, p, _predictor(model, values, k, p))
                for entry in fitted.entries[fitted.places[k, p.name]]:
                    known[entry.label] = terms.get(entry.index[0], np.nan)
    for name, text in wanted.expressions.items():
        lost = {expression.unspaced(label) for label, value in known.items() if np.isnan(value)}
        if lost.intersection(map(expression.unspaced, expression.parse(text).labels)):
            known[name] = np.nan
    return known


def _are_alike(true: Model, fitted: Model) -> bool:
    """Whether a parameter means the same in both."""

    def kind(model: Model) -> tuple[object, ...]:
        return model.family_name, [own.name for own in model.components], model.mixing.formula

    levels = zip(*([own.quantile_level for own in model.univariate] for model in (true, fitted)))
    return kind(true) == kind(fitted) and all(
        one is None or other is None or np.isclose(one, other) for one, other in levels
    )


def _predictor(model: Model, values: Array, k: int, fitted: Parameter) -> _Predictor | None:
    """A parameter's true linear predictor, if it is on the scale of the fitted one."""
    own = model.univariate[k][fitted.name]
    if own.column or own.offset != fitted.offset:
        return None
    true = values[model.places[k, own.name]]
    if not own.formula:
        return _Predictor({INTERCEPT: float(fitted.link.forward(true)[0])}, {})
    design = model.designs[own.formula]
    is_alike = own.link.name == fitted.link.name
    return _Predictor(dict(zip(design.terms, true)), dict(design.levels)) if is_alike else None


def _true_coefficients(model: Model, p: Parameter, true: _Predictor | None) -> dict[str, float]:
    """The fitted formula may add terms, whose truth is 0, or leave some out, but not both."""
    design = model.designs[str(p.formula)]
    if true is None or any(
        true.levels.get(name, own) != own for name, own in design.levels.items()
    ):
        return {}
    terms, true_terms = set(design.terms), set(true.coefficients)
    is_nested = terms <= true_terms or true_terms <= terms
    return {term: true.coefficients.get(term, 0.0) for term in terms} if is_nested else {}
