"""Times each feature at three sizes, through the API and the command.

Arguments pick sections by name.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pyarrow.csv

import pmle
from benchmarks.timing import PMLE, command, rng, timed
from pmle.families import FAMILIES

SIZES = (100, 10_000, 1_000_000)
_SLOW_ROWS = 100_000  # the last size, for work that is done many times over
_SAMPLED_ROWS = 300  # of the fit whose posterior predicts
_ONCE_FROM = 0.5  # seconds
# Any other parameter is 2.
_VALUES = {"n": 12.0, "p": 0.3, "psi": 0.7, "q": 0.9, "nu": 4.0, "kappa": 1.5, "upper": 5.0}
_LINE = {"mu": {"formula": "x"}}
_TWO = {"family": "gaussian_mixture", "components": 2}
_FORMS = {
    "Normal regression with a spline": (
        {"family": "normal", "parameters": {"mu": {"formula": "bs(x, df=5)"}}},
        "line",
    ),
    "Negative binomial regression": ({"family": "negative_binomial", "parameters": _LINE}, "count"),
    "Laplace regression": ({"family": "laplace", "parameters": _LINE}, "line"),
    "Censored Weibull": ({"family": "weibull"}, "life"),
    "Censored gamma": ({"family": "gamma"}, "life"),
    "Truncated normal": ({"family": "normal", "truncated": {"lower": -6}}, "x"),
    "Gaussian mixture, one column": (_TWO, "two"),
    "Gaussian mixture, two columns": (_TWO, ["two", "x"]),
    "Poisson mixture": ({"family": "mixture", "components": [{"family": "poisson"}] * 2}, "count"),
    "Normal and Laplace mixture": (
        {"family": "mixture", "components": [{"family": "normal"}, {"family": "laplace"}]},
        "two",
    ),
}
_METHODS = {
    "Profile intervals": {"uncertainty": {"intervals": "profile"}},
    "Sandwich intervals": {"uncertainty": {"intervals": "sandwich"}},
    "99 resamples": {"uncertainty": {"intervals": "bootstrap", "resamples": 99}},
    "Goodness of fit, 99 simulations": {"goodness": {"simulations": 99}},
}
_MEASURED, _WITH_GAPS, _ANSWERS = list("abcde"), list("fghij"), list("klmnop")
_THREE = {"family": "gaussian_mixture", "components": 3}
_LATENT = {"family": "latent_class", "components": 3}
_CLUSTERINGS = {
    "Full covariance": (_THREE, {}),
    "`VEV` covariance": (_THREE | {"covariance": "VEV"}, {}),
    "`VVE` covariance": (_THREE | {"covariance": "VVE"}, {}),
    "Empty cells": (_THREE, {"observed": _WITH_GAPS}),
    "Known labels": (_THREE, {"labels": "label"}),
    "Noise": (_THREE | {"noise": True}, {}),
    "A formula on the weights": (_THREE | {"parameters": {"w": {"formula": "age"}}}, {}),
    "Latent classes, six answers": (_LATENT, {"observed": _ANSWERS}),
    "Latent classes, six answers and two normals": (
        _LATENT | {"columns": {"a": "normal", "b": "normal"}},
        {"observed": [*_ANSWERS, "a", "b"]},
    ),
}
_COUNTS = {"family": "negative_binomial", "parameters": {"mu": {"formula": "x + arm"}}}
_DERIVED = {"mean": True, "sd": True, "quantiles": [0.9], "above": [5]}


def table(n):
    random = rng(14, n)
    x, life = random.normal(size=n), random.weibull(1.5, n)
    columns = {
        "x": x,
        "line": x + random.laplace(size=n),
        "life": np.minimum(life, 1.5),
        "seen": life < 1.5,
    }
    columns |= {"two": random.normal(size=n) + 5 * (random.random(n) < 0.4)}
    columns |= {"arm": random.choice(list("abc"), n), "patient": np.arange(n) // 5}
    columns |= {"site": np.arange(n) % min(n // 50, 1000)}
    return pd.DataFrame(columns | {"count": random.poisson(random.gamma(2, np.exp(x / 3)))})


def clustering_table(n):
    """Three classes in five columns, with a copy of the columns in which a tenth is empty."""
    random = rng(16, n)
    classes = random.choice(3, n, p=[0.5, 0.3, 0.2])
    y = random.normal(size=(n, 5)) + 3 * np.eye(5)[classes] + classes[:, None]
    gaps = np.where(random.random(y.shape) < 0.1, np.nan, y)
    chances = np.array([[0.2] * 6, [0.8] * 6, [0.2, 0.8] * 3])[classes]
    columns = dict(zip(_MEASURED, y.T)) | dict(zip(_WITH_GAPS, gaps.T))
    columns |= dict(zip(_ANSWERS, np.where(random.random((n, 6)) < chances, "yes", "no").T))
    label = np.where(random.random(n) < 0.2, np.array(list("abc"))[classes], None)
    return pd.DataFrame(columns | {"label": label, "age": classes + random.normal(size=n)})


def family_fit(family, n):
    values = {name: _VALUES.get(name, 2.0) for name in family.parameters}
    model = {"family": family.name, "parameters": {"n": {"fixed": 12}} if "n" in values else {}}
    return partial(pmle.fit, {"model": model}, family.draw(rng(15, n), n, **values))


def commands(folder, config, frame, *lines):
    """Each line is a command, in which CONFIG, DATA and RUN stand for those files."""
    files = {"CONFIG": folder / "fit.yaml", "DATA": folder / "data.csv", "RUN": folder / "run"}
    files["CONFIG"].write_text(json.dumps(config))
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame), files["DATA"])
    for line in lines:
        yield partial(command, PMLE, *(files.get(word, word) for word in line.split()))


def one_column(n, folder):
    frame = table(n)
    for family in FAMILIES.values():
        yield f"`{family.name}`", family_fit(family, n)
    for name, (model, observed) in _FORMS.items():
        data = {"observed": observed, "event": "seen" if observed == "life" else None}
        yield name, partial(pmle.fit, {"model": model, "data": data}, frame)
    config = {"model": _TWO, "data": {"observed": "two"}}
    for name, sections in _METHODS.items():
        yield f"{name} (mixture) †", partial(pmle.fit, config | sections, frame[:_SLOW_ROWS])
    sampled = {"model": {"family": "normal"}, "posterior": {}}
    yield "Posterior (normal)", partial(pmle.fit, sampled, frame["x"])
    fit = pmle.fit(config, frame)
    yield "`plot` (mixture)", lambda: fit.plot().canvas.draw()
    yield "`save`, with the report", partial(fit.save, folder / "run")
    yield "`predict`", partial(fit.predict, frame)
    yield "`simulate`", partial(fit.simulate, n)
    lines = "check CONFIG --data DATA", "fit CONFIG --data DATA", "predict RUN DATA", "show RUN"
    for line, job in zip(lines, commands(folder, config, frame[["two"]], *lines)):
        yield f"`pmle {line.split()[0]}`", job


def clustering(n, folder):
    frame = clustering_table(min(n, _SLOW_ROWS))
    for name, (model, data) in _CLUSTERINGS.items():
        config = {"model": model, "data": {"observed": _MEASURED} | data}
        yield f"{name} †", partial(pmle.fit, config, frame)
    config = {"model": _THREE, "data": {"observed": _WITH_GAPS}}
    fit = pmle.fit(config, frame)
    yield "`impute` †", partial(fit.impute, frame)
    yield "`assignments` †", fit.assignments
    (job,) = commands(folder, config, frame[_WITH_GAPS], "fit CONFIG --data DATA --out RUN")
    yield "`pmle fit --out`: empty cells †", job
    config = {"model": _LATENT, "data": {"observed": _ANSWERS}}
    (job,) = commands(folder, config, frame[_ANSWERS], "fit CONFIG --data DATA")
    yield "`pmle fit`: latent classes †", job


def regression(n, folder):
    frame, config = table(n), {"model": _COUNTS, "data": {"observed": "count"}}
    clustered = config | {"data": {"observed": "count", "cluster": "patient"}}
    derived = config | {"uncertainty": {"derived": _DERIVED}}
    yield "Counts on a slope and a factor", partial(pmle.fit, config, frame)
    yield "`terms`", partial(pmle.fit, config | {"uncertainty": {"terms": True}}, frame)
    yield "Clusters of five rows", partial(pmle.fit, clustered, frame)
    few = frame[:_SLOW_ROWS]
    yield "Derived quantities with covariates †", partial(pmle.fit, derived, few)
    fit = pmle.fit(config, few)
    yield "`predict` with quantiles †", partial(fit.predict, few, quantiles=[0.05, 0.95])
    yield '`plot("effects")` †', lambda: fit.plot("effects").canvas.draw()
    grouped = {"model": {"family": "normal"}, "data": {"observed": "line", "group_by": "site"}}
    yield "`predict` for 2, 200 or 1,000 groups", partial(pmle.fit(grouped, frame).predict, frame)
    sampled = pmle.fit(config | {"posterior": {}}, frame[:_SAMPLED_ROWS])
    yield (
        "`predict` from a posterior, a hundredth of the rows",
        partial(sampled.predict, frame[: n // 100], source="posterior"),
    )
    fit.save(folder / "run")
    lines = "fit CONFIG --data DATA", "predict RUN DATA --quantiles 0.05 0.95"
    config = clustered | {"uncertainty": {"terms": True, "derived": _DERIVED}}
    names = "`pmle fit`: clusters, terms and derived †", "`pmle predict --quantiles` †"
    yield from zip(names, commands(folder, config, few[["count", "x", "arm", "patient"]], *lines))


def study(n, folder):
    simulate = {
        "n": min(n, _SLOW_ROWS),
        "covariates": {
            "x": {"family": "normal", "mu": 0, "sigma": 1},
            "arm": {"levels": ["a", "b"]},
        },
        "parameters": {"alpha": 2, "mu[Intercept]": 1, "mu[x]": 0.3, "mu[arm[T.b]]": 0.2},
    }
    config = {"model": _COUNTS, "data": {"simulate": simulate}, "experiment": {"replicates": 20}}
    yield "A study of 20 replicates †", partial(pmle.experiment, config)
    (job,) = commands(folder, config, pd.DataFrame(), "experiment CONFIG")
    yield "`pmle experiment`, the same †", job


def seconds_of(job):
    """The better of two runs, unless the first is slow."""
    first = timed(job, repeats=1).seconds
    return first if first > _ONCE_FROM else min(first, timed(job, repeats=1).seconds)


if __name__ == "__main__":
    matplotlib.use("agg")
    print(f"| Seconds | {' | '.join(f'{n:,} rows' for n in SIZES)} |\n|---|--:|--:|--:|")
    for section in (one_column, clustering, regression, study):
        if sys.argv[1:] and section.__name__ not in sys.argv[1:]:
            continue
        seconds = {}
        for n in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                for name, job in section(n, Path(folder)):
                    seconds.setdefault(name, []).append(f"{seconds_of(job):.2g}")
        for name, times in seconds.items():
            print(f"| {name} | {' | '.join(times)} |", flush=True)
    print(f"\n† The last column has {_SLOW_ROWS:,} rows.")
