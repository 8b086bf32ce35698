"""Gives the candidates that have a noise component its box: the ranges of the columns."""

from dataclasses import replace

import numpy as np

from pmle.data.dataset import Dataset
from pmle.data.rows import Rows, Totals
from pmle.errors import PmleError
from pmle.model import Model


def with_noise_box(models: list[Model], dataset: Dataset) -> list[Model]:
    if not any(model.mixing.has_noise for model in models):
        return models
    lows, highs = dataset.blocks.sum(_extremes)
    ranges = list(zip(np.fmin.reduce(lows).tolist(), np.fmax.reduce(highs).tolist()))
    return [_with_box(model, ranges) if model.mixing.has_noise else model for model in models]


def _with_box(model: Model, ranges: list[tuple[float, float]]) -> Model:
    """Counts and the numbers of levels start at 0, and each has a cell of width 1."""
    box = []
    for column, (low, high) in enumerate(ranges):
        if model.is_whole(column):
            low, high = -0.5, high + 0.5
        if not low < high:
            raise PmleError(
                f"Column '{model.columns[column]}' is constant, so the noise has no range there. "
                "Leave it out of data.observed."
            )
        box.append((low, high))
    return replace(model, mixing=replace(model.mixing, box=tuple(box)))


def _extremes(rows: Rows) -> Totals:
    y = rows.y[0]
    return [np.fmin.reduce(y, 1, initial=np.inf)], [np.fmax.reduce(y, 1, initial=-np.inf)]
