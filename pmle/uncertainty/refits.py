"""Refits a plan's data sets in batches, and counts those that fail."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import BLOCK_FLOATS, Rows
from pmle.errors import Finding
from pmle.parallel.threads import in_threads
from pmle.parallel.workers import Workers
from pmle.solve.refit import refit
from pmle.solve.solution import Point
from pmle.uncertainty.resample import Plan

MOST_FAILED = 0.2  # beyond this share, the refits that are left describe another problem
_BATCHES_PER_TASK = 8  # so that a worker's threads each have one
_LARGEST_BATCH = 250  # data sets, so that the default 999 can still be shared out
_COPIES = 6  # of a batch's rows, that a refit holds at once
Statistic = Callable[[Array, Rows, np.random.Generator], Array]  # of refitted values and their rows


def replicate(
    point: Point,
    plan: Plan,
    count: int,
    statistic: Statistic,
    seed: list[int],
    workers: Workers,
    or_limit: bool = False,
) -> Array:
    """`statistic` for each data set whose refit found a maximum. Fewer rows mean failed refits."""
    size = int(np.clip(BLOCK_FLOATS // (_COPIES * plan.size), 1, _LARGEST_BATCH))
    batches = [
        (number, min(size, count - start)) for number, start in enumerate(range(0, count, size))
    ]
    tasks = [batches[i : i + _BATCHES_PER_TASK] for i in range(0, len(batches), _BATCHES_PER_TASK)]
    task = partial(_task, point, plan, statistic, seed, or_limit)
    return np.concatenate(
        [part for parts in workers.map(task, tasks, "Refitting") for part in parts]
    )


def _task(
    point: Point,
    plan: Plan,
    statistic: Statistic,
    seed: list[int],
    or_limit: bool,
    batches: list[tuple[int, int]],
) -> list[Array]:
    def run(batch: tuple[int, int]) -> Array:
        number, size = batch
        rng = np.random.default_rng([*seed, number])
        rows = plan.draw(rng, size)
        values, usable = refit(point, rows, size, or_limit)
        found = statistic(np.where(usable[:, None], values, point.values), rows, rng)[usable]
        return found[~np.isnan(found).any(1)] if or_limit else found

    return list(in_threads(run, batches))


def failed_refits(failed: int, count: int, what: str) -> Finding:
    outcome = (
        f"No {what} are given" if failed > MOST_FAILED * count else f"The {what} use the others"
    )
    return Finding(
        "refits_failed",
        f"{failed:,} of {count:,} refits found no maximum. {outcome}. A simpler model or more "
        "data would make failures rarer.",
    )
