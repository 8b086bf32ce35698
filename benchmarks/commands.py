"""Whole commands, small repeated fits, and reading."""

import json
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.timing import CONFIGS, PMLE, SCRIPTS, Row, command, empty_caches, fitted, rng, timed

_FAITHFUL = CONFIGS / "data" / "faithful.csv"


def whole_command():
    def ours(repeats, **environment):
        fit = partial(command, PMLE, "fit", CONFIGS / "old_faithful.yaml", "--json", **environment)
        return timed(fit, lambda text: json.loads(text)["log_likelihood"], repeats)

    def script(name, repeats, **environment):
        return timed(
            lambda: command(sys.executable, SCRIPTS / name, _FAITHFUL, **environment),
            float,
            repeats,
        )

    with tempfile.TemporaryDirectory() as folder:
        own, other = empty_caches(Path(folder, "ours")), empty_caches(Path(folder, "theirs"))
        for state, repeats, target in (("empty caches", 1, 6), ("later runs", 4, 2)):
            work = f"Whole command, Old Faithful, {state}"
            yield Row(
                work,
                "PyMC script",
                ours(repeats, **own),
                script("by_pymc.py", repeats, **other),
                target,
            )
        work = "Whole command, Old Faithful"
        yield Row(work, "pandas, scikit-learn script", ours(7), script("by_scikit_learn.py", 7), 1)
        command(PMLE, "fit", CONFIGS / "old_faithful.yaml", "--out", Path(folder, "run"))
        show = timed(lambda: command(PMLE, "show", Path(folder, "run")))
        yield Row(
            "`pmle show`",
            "`import pymc`",
            show,
            timed(lambda: command(sys.executable, "-c", "import pymc")),
            2,
        )


def small_fits():
    import pymc as pm

    def by_hand(family, y):
        with pm.Model(), warnings.catch_warnings(action="ignore"):
            if family == "poisson":
                pm.Poisson("y", pm.HalfFlat("mu"), observed=y)
            elif family == "laplace":
                pm.Laplace("y", pm.Flat("mu"), pm.HalfFlat("b"), observed=y)
            else:
                mu = pm.Flat("mu", shape=2, initval=np.quantile(y, [0.2, 0.8]))
                pm.NormalMixture(
                    "y",
                    pm.Dirichlet("w", np.ones(2)),
                    mu,
                    pm.HalfFlat("sigma", shape=2),
                    observed=y,
                )
            return -pm.find_MAP(progressbar=False, return_raw=True)[1].fun

    random = rng(11)
    for family, y, more in (
        ("poisson", random.poisson(3, 100), {}),
        ("laplace", random.laplace(1, 2, 100), {}),
        (
            "gaussian_mixture",
            np.r_[random.normal(0, 1, 60), random.normal(5, 1, 40)],
            {"components": 2},
        ),
    ):
        ours = fitted({"model": {"family": family, **more}}, y, repeats=20)
        theirs = timed(partial(by_hand, family, y), float)
        yield Row(f"Repeated `{family}` fit, 100 rows", "`pm.find_MAP`", ours, theirs, 100)


def reading():
    from pmle.config import load_config
    from pmle.data.observations import observe

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.csv")
        csv.write_csv(pa.table(dict(zip("xy", rng(12).normal(size=(2, 10**7)).round(6)))), path)
        config = load_config({"data": {"observed": ["x", "y"]}, "model": {"family": "normal"}})
        ours, theirs = timed(lambda: observe(config, [path])), timed(lambda: csv.read_csv(path))
    yield Row(
        "Reading and checking a 10,000,000-row CSV",
        "Arrow's `read_csv` alone",
        ours,
        theirs,
        1 / 1.5,
    )
