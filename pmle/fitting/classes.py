"""A mixture's components as classes of rows: who belongs to each, and what each is like."""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.mixtures import log_sum
from pmle.data.rows import Blocks, Rows, Totals
from pmle.model import Model
from pmle.model.gaussians import GaussianStructure
from pmle.result.schema import ClassProfile


def scores(model: Model, values: Array, rows: Rows) -> tuple[Array, Array]:
    """Each row's log-density (rows,), and its probability of each class (classes, rows)."""
    log_density, probabilities = log_sum(distribution(model, values[None], rows).log_joint(rows))
    return log_density[0], probabilities[:, 0]


def _sizes(model: Model, values: Array, rows: Rows) -> Totals:
    """The expected number of rows in each class, and the number that most probably are."""
    probabilities, weights = scores(model, values, rows)[1], rows.weights[0]
    assigned = np.bincount(probabilities.argmax(0), weights, len(probabilities))
    return probabilities @ weights, assigned


def class_profiles(
    model: Model, values: Array, blocks: Blocks, has_sample_size: bool
) -> tuple[ClassProfile, ...]:
    """Only a mixture of several columns has them. One of a single column is its own summary."""
    if not model.is_mixture or len(model.columns) == 1 or model.parts:
        return ()
    width = model.count + 2 * len(model.columns)
    expected, assigned = blocks.sum(partial(_sizes, model, values), width)
    mixture = GaussianStructure(model).from_values(values)
    return tuple(
        ClassProfile(
            name=str(k),
            share=expected[k] / expected.sum(),
            assigned=assigned[k] if has_sample_size else None,
            mean=dict(zip(model.columns, mixture.mu[k].tolist())),
            sd=dict(zip(model.columns, np.sqrt(mixture.variances[k]).tolist())),
        )
        for k in range(model.count)
    )
