"""Says when a truncated mixture has no estimate because its weights are out of range."""

from dataclasses import replace

import numpy as np

from pmle.backend.coordinates import FAR
from pmle.backend.distribution import distribution
from pmle.errors import Finding
from pmle.solve.solution import Solution
from pmle.status import NOT_CONVERGED, USABLE

_VANISHING = 1e-6  # a weight this small belongs to an empty component, unless the window hides it


def with_window_explained(solution: Solution) -> Solution:
    model, point = solution.model, solution.point
    fits_weights = model.has_shares and model.mixing.free_count and not model.mixes_shares
    if solution.status in USABLE or point is None or not fits_weights:
        return solution
    objective, rows = point.objective, solution.dataset.sample
    sizes = objective.sizes(point.theta[None], rows)[0]
    is_seen_yet_rare = (sizes > 1) & (point.values[model.weight_positions] < _VANISHING)
    ordinary = distribution(model, objective.values(objective.centre)[None], rows).marginal(0)
    is_far = any(share.max() < np.exp(-FAR) for share in ordinary.shares())
    if not (is_far or is_seen_yet_rare.any()):
        return solution
    message = (
        "A component has next to none of its total in the window, so the weights w are out of "
        "range. For a far window, subtract the lower limit from the data and the limits. For a "
        "flat background, use a uniform with fixed ends."
    )
    finding = Finding("weights_out_of_range", message)
    return replace(solution, status=NOT_CONVERGED, findings=(finding,), log_likelihood=None)
