"""Times each feature at three sizes, through the API and the command."""

import json
import tempfile
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import pmle
from benchmarks.timing import PMLE, command, rng, timed
from pmle.families import FAMILIES

SIZES = (100, 10_000, 1_000_000)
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
    return pd.DataFrame(columns | {"count": random.poisson(random.gamma(2, np.exp(x / 3)))})


def family_fit(family, n):
    values = {name: _VALUES.get(name, 2.0) for name in family.parameters}
    model = {"family": family.name, "parameters": {"n": {"fixed": 12}} if "n" in values else {}}
    return partial(pmle.fit, {"model": model}, family.draw(rng(15, n), n, **values))


def jobs(n, folder):
    frame = table(n)
    for family in FAMILIES.values():
        yield f"`{family.name}`", family_fit(family, n)
    for name, (model, observed) in _FORMS.items():
        data = {"observed": observed, "event": "seen" if observed == "life" else None}
        yield name, partial(pmle.fit, {"model": model, "data": data}, frame)
    config = {"model": _TWO, "data": {"observed": "two"}}
    for name, sections in _METHODS.items():
        yield f"{name} (mixture)", partial(pmle.fit, config | sections, frame)
    sampled = {"model": {"family": "normal"}, "posterior": {}}
    yield "Posterior (normal)", partial(pmle.fit, sampled, frame["x"])
    fit = pmle.fit(config, frame)
    yield "`plot` (mixture)", lambda: fit.plot().canvas.draw()
    yield "`save`, with the report", partial(fit.save, folder / "run")
    yield "`predict`", partial(fit.predict, frame)
    yield "`simulate`", partial(fit.simulate, n)
    frame.to_csv(folder / "data.csv", index=False)
    (folder / "fit.yaml").write_text(json.dumps(config))
    for name, arguments in {
        "pmle check": (folder / "fit.yaml", "--data", folder / "data.csv"),
        "pmle fit": (folder / "fit.yaml", "--data", folder / "data.csv"),
        "pmle predict": (folder / "run", folder / "data.csv"),
    }.items():
        yield f"`{name}`", partial(command, PMLE, name.split()[1], *arguments)


if __name__ == "__main__":
    matplotlib.use("agg")
    seconds = {}
    for n in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for name, job in jobs(n, Path(folder)):
                seconds.setdefault(name, []).append(f"{timed(job, repeats=2).seconds:.2g}")
    print(f"| Seconds | {' | '.join(f'{n:,} rows' for n in SIZES)} |\n|---|--:|--:|--:|")
    for name, times in seconds.items():
        print(f"| {name} | {' | '.join(times)} |")
