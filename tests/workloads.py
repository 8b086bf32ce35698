"""Configs and tables for the tests of groups, experiments, streaming and workers."""

import numpy as np
import pandas as pd
from models import family, gaussians

STUDY = {
    "data": {"simulate": {"n": 10, "parameters": {"mu": 3, "sigma": 2}}},
    "model": {"family": "normal"},
    "experiment": {"replicates": 6, "grid": {"data.simulate.n": [10, 40]}},
}
STREAMED = [
    (family("poisson"), {"observed": "count"}),
    (family("laplace"), {"observed": "x"}),
    (family("weibull"), {"observed": "life", "event": "seen"}),
    (gaussians(2), {"observed": ["x", "z"]}),
    (family("poisson", mu={"formula": "z + site"}), {"observed": "count"}),
    (family("laplace", mu={"formula": "z"}), {"observed": "x"}),
]


def grouped(rng, count=12):
    sizes = rng.integers(5, 60, count)
    return pd.DataFrame(
        {
            "y": rng.weibull(2, sizes.sum()) * np.repeat(10.0 ** rng.integers(-3, 4, count), sizes),
            "site": np.repeat(np.arange(count), sizes),
        }
    )
