"""A model's formulas, each with the entries that are its coefficients."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.data.design import Design
from pmle.families.links import LOG, LOGIT
from pmle.model.components import Univariate
from pmle.model.mixing import WEIGHT
from pmle.model.model import Model
from pmle.model.parameters import Parameter

_ODDS_RATIO = "odds ratio"


class Regression(NamedTuple):
    name: str  # of the parameter
    component: int | None  # None for the weights
    design: Design
    positions: Array  # (sets, columns) among the entries; the weights have a set for each class
    ratio: str | None  # what exp(coefficient) is called, under a log or logit link


def regressions(model: Model) -> list[Regression]:
    found = []
    if model.mixing.formula:
        design = model.designs[model.mixing.formula]
        positions = np.flatnonzero(model.is_weight).reshape(-1, len(design.terms))
        found.append(Regression(WEIGHT, None, design, positions, _ODDS_RATIO))
    for k, component in enumerate(model.univariate):
        for p in component.parameters:
            if p.formula:
                positions = np.r_[model.places[k, p.name]][None]
                ratio = _ratio_name(component, p)
                found.append(Regression(p.name, k, model.designs[p.formula], positions, ratio))
    return found


def _ratio_name(component: Univariate, parameter: Parameter) -> str | None:
    family = component.family
    if parameter.link is LOGIT:
        return _ODDS_RATIO
    if parameter.link is not LOG:
        return None
    if parameter.range.link is LOGIT:
        return "risk ratio"
    is_rate = parameter.name == ("mu" if family.support.whole else family.rate)
    return "rate ratio" if is_rate else f"ratio of {parameter.name}"
