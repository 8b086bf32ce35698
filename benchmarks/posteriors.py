"""A posterior with its diagnostics and LOO, against hand-written PyMC with nutpie.

Times are for 1,000 effective draws of the worst parameter. Run as a module, with a tool and a
position in WORK, it prints one such time.
"""

import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd

from benchmarks.timing import Row, Timed, command, empty_caches, rng

_LOO_ROWS = 2000  # as many as pmle takes, so that both do the same work
WORK = (  # family, rows, and covariates or columns
    ("poisson", 300, 3),
    ("poisson", 10_000, 6),
    ("laplace", 1000, 0),
    ("laplace", 1000, 4),
    ("poisson mixture", 1000, 1),
    ("normal mixture", 1000, 1),
    ("normal mixture", 300, 2),
)


def _table(family, rows, width):
    random = rng(13, rows, width)
    x = random.normal(size=(rows, width))
    second, linear = random.random((rows, 1)) < 0.6, 1 + x @ random.normal(0, 0.3, width)
    if family == "poisson mixture":
        return pd.DataFrame(random.poisson(2 + 6 * second)).add_prefix("y")
    if family == "normal mixture":
        return pd.DataFrame(x * (1 + second / 3) + 4 * second).add_prefix("y")
    y = random.poisson(np.exp(linear)) if family == "poisson" else random.laplace(linear, 2)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def _by_pmle(family, table):
    import pmle

    covariates = list(table.filter(like="x"))
    model = {"family": family}
    if family == "normal mixture":
        model = {"family": "gaussian_mixture", "components": 2}
    elif family == "poisson mixture":
        model = {"family": "mixture", "components": [{"family": "poisson"}] * 2}
    elif covariates:
        model["parameters"] = {"mu": {"formula": " + ".join(covariates)}}
    config = {"data": {"observed": list(table.filter(like="y"))}, "model": model, "posterior": {}}
    sampled = pmle.fit(config, table).to_dict()["posterior"]
    assert sampled["trusted"]
    return min(own["ess_bulk"] for own in sampled["parameters"].values())


def _write_by_hand(family, table):
    """Returns the starts of a mixture's means."""
    import pymc as pm

    y, x = table.filter(like="y").to_numpy().squeeze(), table.filter(like="x").to_numpy()
    if "mixture" not in family:
        linear = pm.Flat("intercept") + (x @ pm.Flat("slopes", shape=x.shape[1]) if x.size else 0)
        if family == "poisson":
            pm.Poisson("y", pm.math.exp(linear), observed=y)
        else:
            pm.Laplace("y", linear, pm.HalfFlat("b"), observed=y)
        return {}
    w = pm.Dirichlet("w", np.ones(2))
    ordered = pm.distributions.transforms.ordered
    if family == "poisson mixture":
        mu = pm.Normal("mu", 1, 2, shape=2, transform=ordered)
        pm.Mixture("y", w, pm.Poisson.dist(pm.math.exp(mu)), observed=y)
        return {"mu": np.log(np.quantile(y, [0.2, 0.8]))}
    if y.ndim == 1:
        mu = pm.Normal("mu", 2, 6, shape=2, transform=ordered)
        pm.NormalMixture("y", w, mu, pm.LogNormal("sigma", 1, 2, shape=2), observed=y)
    else:
        mu, spread = pm.Normal("mu", 2, 6, shape=(2, y.shape[1])), pm.LogNormal.dist(1, 2)
        factors = [pm.LKJCholeskyCov(f"L{k}", 1, y.shape[1], spread)[0] for k in range(2)]
        parts = [pm.MvNormal.dist(mu[k], chol=factors[k]) for k in range(2)]
        pm.Mixture("y", w, parts, observed=y)
    return {"mu": np.quantile(y, [0.2, 0.8], 0)}


def _by_pymc(family, table):
    import arviz as az
    import nutpie
    import pymc as pm

    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        starts = _write_by_hand(family, table)
        compiled = nutpie.compile_pymc_model(model, initial_points=starts, jitter_rvs=set())
        trace = nutpie.sample(compiled, chains=4, draws=1000, tune=400, seed=0, progress_bar=False)
        summary = az.summary(trace, var_names=[variable.name for variable in model.free_RVs])
    with pm.Model(), warnings.catch_warnings(action="ignore"):
        _write_by_hand(family, table[:_LOO_ROWS])
        az.loo(pm.compute_log_likelihood(trace, progressbar=False))
    return summary["ess_bulk"].min()


def _seconds(tool, work):
    table, began = _table(*work), time.perf_counter()
    ess = tool(work[0], table)
    return 1000 * (time.perf_counter() - began) / ess


def _row(work, state, times, target):
    family, rows, width = work
    shape = f"{rows:,} × {width}" if width else f"{rows:,} rows"
    name = f"1,000 effective draws, {family}, {shape}, {state}"
    return Row(name, "PyMC, nutpie", *map(Timed, times), target)


def warm_posteriors():
    for work in WORK:
        times = [min(_seconds(tool, work) for _ in range(2)) for tool in (_by_pmle, _by_pymc)]
        yield _row(work, "warm", times, 2)


def first_posteriors():
    for position in (0, 5):
        times = []
        for tool in ("pmle", "pymc"):
            with tempfile.TemporaryDirectory() as folder:
                arguments = (sys.executable, "-m", __name__, tool, position)
                times.append(float(command(*arguments, **empty_caches(folder))))
        yield _row(WORK[position], "empty caches, with imports", times, 3)


if __name__ == "__main__":
    print(_seconds({"pmle": _by_pmle, "pymc": _by_pymc}[sys.argv[1]], WORK[int(sys.argv[2])]))
