"""Coverage of `predict`'s default interval for a mean, at the middle and the edge of the data.

It is seeded, and prints a table of docs/coverage.md.
"""

import numpy as np
import pandas as pd
from scipy.special import gamma

import pmle

REPLICATES = 1000
AT = pd.DataFrame({"x": [0.0, 1.0]})  # x is uniform from -1 to 1
SHAPE = 1.5  # of the negative binomial and of the Weibull


def poisson(rng, centre):
    return {"y": rng.poisson(centre)}


def negative_binomial(rng, centre):
    return {"y": rng.negative_binomial(SHAPE, SHAPE / (SHAPE + centre))}


def normal(rng, centre):
    return {"y": rng.normal(np.log(centre), 2)}


def weibull(rng, centre):
    """About a third of the rows are censored."""
    life = centre / gamma(1 + 1 / SHAPE) * rng.weibull(SHAPE, len(centre))
    end = rng.uniform(0, 9, len(centre))
    return {"y": np.minimum(life, end), "seen": (life <= end).astype(int)}


STUDIES = (  # how to draw, the parameter with the formula, rows
    (poisson, "mu", 50),
    (negative_binomial, "mu", 100),
    (normal, "mu", 10),
    (weibull, "beta", 100),
)


def coverage(draw, parameter, n):
    rng, truth = np.random.default_rng(n), 1 + 0.5 * AT["x"]
    truth = truth if draw is normal else np.exp(truth)
    config = {
        "data": {"observed": "y"} | ({"event": "seen"} if draw is weibull else {}),
        "model": {"family": draw.__name__, "parameters": {parameter: {"formula": "x"}}},
        # Profiling leaves the covariance as it is, so this only saves its time.
        "uncertainty": {"intervals": "wald"},
    }
    covered = []
    for _ in range(REPLICATES):
        x = rng.uniform(-1, 1, n)
        found = pmle.fit(config, {"x": x, **draw(rng, np.exp(1 + 0.5 * x))}).predict(AT)
        covered.append((found["mean_lower"] <= truth) & (truth <= found["mean_upper"]))
    return 100 * np.mean(covered, 0)


if __name__ == "__main__":
    print("| Model | n | Middle | Edge |\n|---|--:|--:|--:|")
    for draw, parameter, n in STUDIES:
        middle, edge = coverage(draw, parameter, n)
        print(f"| {draw.__name__} | {n} | {middle:.1f} | {edge:.1f} |", flush=True)
