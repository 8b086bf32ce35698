"""Percentile intervals from refitted resamples."""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.model.ordering import exchangeable
from pmle.parallel.workers import Workers
from pmle.seeds import Stream
from pmle.solve.solution import Point
from pmle.uncertainty.align import align
from pmle.uncertainty.quantities import Intervals, Quantities
from pmle.uncertainty.refits import MOST_FAILED, replicate
from pmle.uncertainty.resample import Plan


def bootstrap(
    point: Point,
    quantities: Quantities,
    plan: Plan,
    count: int,
    level: float,
    seed: int,
    workers: Workers,
) -> tuple[Intervals, Array, int]:
    """The intervals, the covariance of the model's entries, and how many refits failed."""
    se = point.standard_errors
    statistic = partial(_aligned, quantities, point.values, se)
    replicates = replicate(point, plan, count, statistic, [seed, Stream.BOOTSTRAP], workers)
    failed = count - len(replicates)
    if failed > MOST_FAILED * count:
        unknown = np.full((len(se), len(se)), np.nan)
        return Intervals(*np.full((3, len(quantities.entries)), np.nan)), unknown, failed
    ordered = np.sort(replicates, 0)
    rank = max(int((len(ordered) + 1) * (1 - level) / 2 + 1e-9), 1)
    # Resamples at an edge, or of a held value, show no uncertainty and so give no interval.
    valid = (ordered[-1] > ordered[0]) & np.r_[se > 0, np.ones(ordered.shape[1] - len(se), bool)]
    found = replicates.std(0, ddof=1), ordered[rank - 1], ordered[-rank]
    moving = np.where(se > 0, replicates[:, : len(se)], 0.0)
    covariance = np.atleast_2d(np.cov(moving, rowvar=False))
    return Intervals(*np.where(valid, found, np.nan)), covariance, failed


def _aligned(
    quantities: Quantities,
    estimate: Array,
    se: Array,
    values: Array,
    rows: Rows,
    rng: np.random.Generator,
) -> Array:
    model = quantities.model
    return quantities.of(align(model, values, estimate, se, exchangeable(model)))
