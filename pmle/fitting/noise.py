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
    box = tuple(zip(np.fmin.reduce(lows).tolist(), np.fmax.reduce(highs).tolist()))
    for name, (low, high) in zip(models[0].columns, box):
        if not low < high:
            raise PmleError(
                f"Column '{name}' is constant, so the noise has no range there. Leave it out of "
                "data.observed."
            )
    return [
        replace(model, mixing=replace(model.mixing, box=box)) if model.mixing.has_noise else model
        for model in models
    ]


def _extremes(rows: Rows) -> Totals:
    y = rows.y[0]
    return [np.fmin.reduce(y, 1, initial=np.inf)], [np.fmax.reduce(y, 1, initial=-np.inf)]
