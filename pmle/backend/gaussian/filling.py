"""Rough values for empty cells, from which rows can be grouped into starts. No fit uses them."""

from dataclasses import replace

import numpy as np

from pmle.backend.gaussian.e_step import Features, whitener
from pmle.backend.gaussian.gaps import Completed
from pmle.data.rows import Rows

_STEPS = 6  # of EM; each leaves about the share of the error that the gaps are of the cells
_RIDGE = 0.01  # of each variance, so that dependent columns can be regressed on
_MOST_REGRESSED = 50  # columns; beyond, regression would cost more than a diagonal model's fit


def filled(rows: Rows, features: Features) -> Rows:
    """With each gap at its conditional mean under a single normal distribution."""
    if not rows.has_gaps:
        return rows
    mean, variances = features.centre[None, None], np.diag(features.scale**2)
    if not features.correlated and len(variances) > _MOST_REGRESSED:
        return replace(rows, y=np.where(np.isnan(rows.y), mean.mT, rows.y))
    shares, cov = rows.weights[None, :1] / rows.weights[0].sum(), variances[None, None]
    for _ in range(_STEPS):
        completed = Completed(rows.y, mean, whitener(cov, True), correlated=True)
        y = np.where(completed.empty, completed.centred[:, 0] + mean.mT, rows.y)
        _, shift, second = completed.moments(shares)
        mean = mean + shift
        cov = second - shift[..., None] * shift[..., None, :] + _RIDGE * variances
    return replace(rows, y=y)
