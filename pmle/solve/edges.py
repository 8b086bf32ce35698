"""Edges of a parameter's range at which its family is still a usable model."""

import math
from collections.abc import Iterator, Mapping

from pmle.arrays import Array
from pmle.backend.general import GeneralLikelihood
from pmle.errors import Finding


def near_edges(objective: GeneralLikelihood, theta: Array) -> Iterator[tuple[int, float, Array]]:
    """Each predictor with such an edge, the edge, and whether theta has come close to it."""
    for (k, name), key in objective.keys.items():
        predictor, family = objective.predictors[key], objective.model.components[k].family
        p, at = predictor.parameter, theta[..., predictor.place.start]
        for edge in (edge for limited, edge in family.limits if limited == name and not p.formula):
            if edge == p.range.lower:
                near, bound = at < min(predictor.typical, 0) - 9, p.bounds[0]
            else:
                near, bound = at > (predictor.box[1] - 5 if math.isinf(edge) else 9), p.bounds[1]
            if math.isinf(bound):
                yield key, edge, near


def place_edges(
    objective: GeneralLikelihood, edges: Mapping[int, float], values: Array
) -> list[Finding]:
    """Puts the edges into `values`, and says what each one means."""
    model, findings = objective.model, []
    for (k, name), key in objective.keys.items():
        if key not in edges:
            continue
        position, edge = model.places[k, name].start, edges[key]
        values[position] = edge
        limit = model.components[k].family.limits[name, edge]
        where = "runs to infinity" if math.isinf(edge) else f"is {edge:g}, the edge of its range"
        advice = "It has no standard error there; uncertainty.intervals: profile gives an interval."
        if limit and edge:
            advice = f"The model there is {limit.name}, whose log-likelihood is reported. Fit that."
        label = model.entries[position].label
        findings.append(Finding("at_edge", f"The estimate of {label} {where}. {advice}"))
    return findings
