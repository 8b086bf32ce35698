"""Latent classes against StepMix."""

import warnings

import numpy as np
import pandas as pd
from stepmix import StepMix

from benchmarks.timing import Row, fitted, rng, timed


def answers(n, columns, count, levels=2, stream=0):
    """Each class has its own probabilities for each column's levels, drawn evenly."""
    random = rng(n, columns, count, levels, stream)
    classes = random.choice(count, n, p=random.dirichlet(np.full(count, 8)))
    p = random.dirichlet(np.ones(levels), (count, columns))
    codes = (random.random((n, columns, 1)) > p.cumsum(-1)[classes]).sum(-1)
    return pd.DataFrame(codes).add_prefix("q")


def config(frame, count):
    return {
        "model": {"family": "latent_class", "components": count},
        "data": {"observed": list(frame)},
    }


def _stepmix(frame, count, kind):
    model = StepMix(count, measurement=kind, random_state=0, verbose=0, progress_bar=0)
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: model.fit(frame), lambda fit: fit.score(frame) * len(frame))


def latent_classes():
    frame = answers(50_000, 20, 5)
    work = "Latent classes, 50,000 × 20 binary, K = 5"
    yield Row(work, "StepMix", fitted(config(frame, 5), frame), _stepmix(frame, 5, "binary"), 2)
