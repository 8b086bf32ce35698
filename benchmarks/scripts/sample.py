"""Prints the seconds for each effective draw of the worst parameter, compilation included."""

import sys
import time
from pathlib import Path

import arviz_stats
import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import pmle

tool, model = sys.argv[1:]
faithful = Path(__file__).parents[2] / "configs" / "data" / "faithful.csv"
y = (
    np.random.default_rng(0).poisson(4.2, 100_000)
    if model == "poisson"
    else pd.read_csv(faithful)["waiting"].to_numpy()
)
began = time.perf_counter()
if tool == "pmle":
    declared = {"family": model} | ({} if model == "poisson" else {"components": 2})
    sampled = pmle.fit({"model": declared, "posterior": {}}, y).to_dict()["posterior"]
    ess = min(own["ess_bulk"] for own in sampled["parameters"].values())
else:
    with pm.Model() as by_hand:
        if model == "poisson":
            pm.Poisson("y", pm.HalfFlat("mu"), observed=y)
        else:
            ordered = pm.distributions.transforms.ordered
            mu = pm.Normal(
                "mu", y.mean(), 2 * y.std(), shape=2, transform=ordered, initval=[55, 80]
            )
            w, sigma = pm.Dirichlet("w", np.ones(2)), pm.HalfNormal("sigma", y.std(), shape=2)
            pm.NormalMixture("y", w, mu, sigma, observed=y)
    trace = nutpie.sample(
        nutpie.compile_pymc_model(by_hand),
        chains=4,
        draws=1000,
        tune=400,
        seed=0,
        progress_bar=False,
    )
    ess = arviz_stats.summary(trace, var_names=[v.name for v in by_hand.free_RVs])["ess_bulk"].min()
print((time.perf_counter() - began) / ess)
