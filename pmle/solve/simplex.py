"""Minimises the check loss of a batch of regressions, by Barrodale and Roberts' (1973) simplex.

The fit passes through one row for each coefficient: the basis. A step lets one of them go, and
follows that edge past every row until the loss stops falling. The row there joins the basis.
"""

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import linear, summed
from pmle.families.sample import Sample

_JITTER = 1e-10  # of a typical residual: parts tied rows, on which the simplex could cycle
_TILT = 1e-7  # of the least row's slope: too little to matter, except between equal minima
_ROUNDING = 20 * np.finfo(float).eps
_FAR_START = 1e3  # times the final residuals: the jitter was then too coarse for them
_MOST_PASSES = 8  # each gains ten digits on a far start, which an outlier can cause
_MOST_STEPS = 100  # for each coefficient; about 5 are usual


def least_check_loss(
    design: Array, y: Array, weights: Array, level: float, start: Array, tilt: Array
) -> Array:
    """The coefficients (batch, terms), or NaN where the rows leave some of them undetermined.

    `design` is whitened, and `y` and `weights` are (batch, rows). Of several minima, the one that
    lies furthest along `tilt` is taken, so the start does not matter.
    """
    least = np.where(weights > 0, weights, np.inf).min(1, keepdims=True) * min(level, 1 - level)
    tilt = _TILT * least * tilt
    jitter = _JITTER * np.random.default_rng(0).uniform(-1, 1, y.shape[1])
    coefficients, residuals = start, y - linear(start, design)
    typical = _typical(residuals, y, weights, start)
    for _ in range(_MOST_PASSES):
        start, at_start = coefficients, typical
        basis, edges = _best_basis(design, residuals + jitter * typical, weights, level, tilt)
        for _ in range(2):  # the second time removes the rounding of the first
            in_basis = np.take_along_axis(residuals, basis, 1) * (basis >= 0)
            coefficients = coefficients + np.vecmat(in_basis, edges)
            residuals = y - linear(coefficients, design)
        typical = _typical(residuals, y, weights, np.abs(start) + np.abs(coefficients))
        if not (at_start > _FAR_START * typical).any():
            break
    return coefficients


def _typical(residuals: Array, y: Array, weights: Array, coefficients: Array) -> Array:
    """The median size of the residuals that are more than rounding, or else the rounding."""
    rounding = _ROUNDING * (np.abs(y) + np.abs(coefficients).sum(1, keepdims=True))
    counts = (weights > 0) & (np.abs(residuals) > rounding)
    median = Sample(np.abs(residuals), counts).median
    least = np.maximum(rounding.max(1, keepdims=True), np.finfo(float).tiny / _JITTER**2)
    return np.where(counts.any(1, keepdims=True), median, least)


def _best_basis(
    design: Array, residuals: Array, weights: Array, level: float, tilt: Array
) -> tuple[Array, Array]:
    """The basis (batch, terms) and its edges (batch, terms, terms).

    Edge j raises the fit by 1 at the basis' row j, and leaves it at the others. Until a row takes
    its place, -1 in the basis holds the fit at its start along one axis.
    """
    batch, terms = tilt.shape
    basis, edges = np.full((batch, terms), -1), np.tile(np.eye(terms), (batch, 1, 1))
    found_basis, found_edges = basis.copy(), np.full_like(edges, np.nan)
    members, held = np.arange(batch), np.zeros((batch, terms))  # the weights of the basis' rows
    free = weights.astype(float)  # those of the other rows
    noise = _ROUNDING * min(level, 1 - level) * free.sum(1)
    for _ in range(_MOST_STEPS * terms):
        each = np.arange(len(members))
        # How fast the loss falls along each edge, in the better of its two directions.
        pull = np.matvec(edges, summed(free * (level - (residuals < 0)), design) + tilt)
        fall = np.maximum(pull - held * (1 - level), -pull - held * level)
        lengths = np.linalg.norm(edges, axis=2)
        steepness = fall / lengths
        leaving = steepness.argmax(1)
        is_done = steepness[each, leaving] <= noise
        found_basis[members[is_done]] = basis[is_done]
        found_edges[members[is_done]] = edges[is_done]
        if is_done.all():
            break
        edge = edges[each, leaving]
        rise = linear(edge * np.sign(pull[each, leaving, None]), design)
        needed = fall[each, leaving] - noise * lengths[each, leaving]
        entering, is_bounded = _stopping_row(residuals / rise, free * np.abs(rise), needed)
        residuals = residuals - rise * (residuals[each, entering] / rise[each, entering])[:, None]

        row = design[:, entering].T if design.ndim == 2 else design[each, :, entering]
        at_row = np.matvec(edges, row)
        edge = edge / at_row[each, leaving, None]
        edges -= at_row[..., None] * edge[:, None]
        edges[each, leaving] = edge
        free[each, basis[each, leaving]] += held[each, leaving]
        basis[each, leaving], held[each, leaving] = entering, free[each, entering]
        free[each, entering] = 0.0

        if not (goes_on := ~is_done & is_bounded).all():
            state = members, basis, edges, held, free, noise, residuals, tilt
            members, basis, edges, held, free, noise, residuals, tilt = (a[goes_on] for a in state)
            design = design if design.ndim == 2 else design[goes_on]
        if not len(members):
            break
    return found_basis, found_edges


def _stopping_row(distances: Array, slowing: Array, needed: Array) -> tuple[Array, Array]:
    """Passing a row slows the loss's fall. Gives the row that ends it, and whether any does."""
    is_ahead = distances >= 0
    order = np.argsort(np.where(is_ahead, distances, np.inf), 1)
    has_stopped = np.take_along_axis(slowing * is_ahead, order, 1).cumsum(1) >= needed[:, None]
    return order[np.arange(len(order)), has_stopped.argmax(1)], has_stopped[:, -1]
