"""Probabilities of 0 among latent classes: whether the data hold them there, and how to say so."""

import numpy as np

from pmle.backend.densities import Edge
from pmle.backend.objective import Objective
from pmle.data.rows import Blocks
from pmle.errors import USE_PROFILE, Finding, listed
from pmle.solve.newton import Optimum
from pmle.solve.smooth import maximise

# The log-likelihood's slope off the edge, for each row of the class. Ridges had up to 1e-5.
_NO_SLOPE = 1e-3
_JUST_OFF = -7.0  # log-odds: a probability of about 0.001
_NO_DROP = 1e-7  # in log-likelihood
_MOST_NAMED = 6


def zero_levels(objective: Objective) -> list[Edge]:
    model = objective.model
    entries = model.every_level.entries if model.parts else ()
    return [edge for edge in objective.held_edges if edge.positions[0] in entries]


def _labels(objective: Objective, edges: list[Edge]) -> str:
    positions = sorted(edge.positions[0] for edge in edges)
    return listed((objective.model.entries[i].label for i in positions), _MOST_NAMED)


def at_zero(objective: Objective) -> list[Finding]:
    """There are often many, so they are told together."""
    if not (edges := zero_levels(objective)):
        return []
    message = (
        "Some classes never have some levels. These probabilities are 0, and have no standard "
        f"error: {_labels(objective, edges)}. The other errors take them as known.{USE_PROFILE}"
    )
    return [Finding("at_edge", message)]


def end_of_ridge(objective: Objective, optimum: Optimum, blocks: Blocks) -> Finding | None:
    """For one fit. Where a ridge ends at a probability of 0, holding that hides the ridge."""
    if not (edges := zero_levels(objective)):
        return None
    sizes = objective.sizes(optimum.theta[None], blocks)[0]
    for edge in edges:
        j, k = edge.coordinate, objective.model.entries[edge.positions[0]].component or 0
        if abs(optimum.gradient[j]) > _NO_SLOPE * sizes[k] * np.exp(optimum.theta[j]):
            continue
        is_moved = np.arange(objective.size) == j
        theta = np.where(is_moved, _JUST_OFF, optimum.theta)
        off = maximise(objective, theta[None], blocks, box=objective.box.pinned(is_moved, theta))
        if abs(off.value[0] - optimum.value) < _NO_DROP:
            message = (
                f"The data do not determine {objective.model.count} classes: other values of "
                f"{_labels(objective, [edge])} and of more parameters give the same fit. Use fewer "
                "classes, or more columns."
            )
            return Finding("components_not_distinct", message)
    return None
