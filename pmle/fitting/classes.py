"""A mixture's components as classes of rows: who belongs to each, and what each is like."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import LatentClasses, distribution
from pmle.backend.mixtures import log_sum
from pmle.backend.univariate.rowwise import Part
from pmle.data.rows import Blocks, Rows, Totals
from pmle.model import Model
from pmle.result.encoding import plain
from pmle.result.schema import ClassProfile


def scores(model: Model, values: Array, rows: Rows) -> tuple[Array, Array]:
    """Each row's log-density (rows,), and its probability of each class (classes, rows)."""
    log_density, probabilities = log_sum(distribution(model, values[None], rows).log_joint(rows))
    return log_density[0], probabilities[:, 0]


def _sizes(model: Model, values: Array, rows: Rows) -> Totals:
    """The expected number of rows in each class, and the number that most probably are."""
    log_joint = np.broadcast_arrays(*distribution(model, values[None], rows).log_joint(rows))
    top, left, assigned = reduce(np.maximum, log_joint), rows.weights, []
    for own in log_joint:  # a tie goes to the first
        taken = left * (own == top)
        left = left - taken
        assigned.append(taken.sum())
    if model.mixing.is_plain and model.mixing.free.all():  # at a maximum, the weights say so
        return values[model.weight_positions] * rows.weights.sum(), np.array(assigned)
    return log_sum(log_joint)[1][:, 0] @ rows.weights[0], np.array(assigned)


def class_profiles(
    model: Model, values: Array, blocks: Blocks, has_sample_size: bool
) -> tuple[ClassProfile, ...]:
    """In one column, the estimates already say what a class is like, and mostly how large."""
    if len(model.columns) == 1 and model.mixing.is_plain:
        return ()
    width = model.classes + 2 * len(model.columns)
    expected, assigned = blocks.sum(partial(_sizes, model, values), width)
    sizes = [
        ClassProfile(name, size / expected.sum(), rows if has_sample_size else None)
        for name, size, rows in zip(model.class_names, expected, assigned)
    ]
    if len(model.columns) == 1:
        return tuple(sizes)
    components = distribution(model.plain, model.to_plain(values[None]))
    levels = model.levels_by_column
    columns = {name: column for column, name in enumerate(model.columns)}
    measured = {n: components.marginal(j).parts for n, j in columns.items() if n not in levels}
    chances = {}
    if isinstance(components, LatentClasses):
        chances = {name: components.chances(columns[name])[0].tolist() for name in levels}
    for k in range(model.count):
        moments = {name: _mean_and_sd(parts[k]) for name, parts in measured.items()}
        sizes[k] = replace(
            sizes[k],
            mean={name: mean for name, (mean, _) in moments.items()},
            sd={name: sd for name, (_, sd) in moments.items()},
            levels={name: dict(zip(levels[name], own[k])) for name, own in chances.items()},
        )
    return tuple(sizes)


def _mean_and_sd(part: Part) -> list[float | None]:
    mean, variance = part.family.moments(**part.values())
    return plain([np.asarray(moment, float).item() for moment in (mean, np.sqrt(variance))])
