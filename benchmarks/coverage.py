"""Coverage of each interval method, and the size of each test under its null. Seeded.

Name the studies to run, as in `python -m benchmarks.coverage defaults quantiles`, or none for all.
"""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import pmle

SIZES = (20, 200, 2000)
METHODS = ("wald", "profile", "bootstrap", "sandwich")
MIXTURE = {"family": "gaussian_mixture", "components": 2}
MODELS = {  # model, truth, replicates
    "Poisson": ({"family": "poisson"}, {"mu": 3}, 1000),
    "Laplace": ({"family": "laplace"}, {"mu": 1, "b": 2}, 1000),
    "Mixture": (MIXTURE, {"w": [0.4, 0.6], "mu": [0, 4], "sigma": [1, 1.2]}, 400),
}
NESTED = {  # the null with its truth, the alternative, replicates
    "chi-square: exponential in gamma": (
        {"family": "exponential"},
        {"lam": 1},
        {"family": "gamma"},
        1000,
    ),
    "bootstrap: Poisson in negative binomial": (
        {"family": "poisson"},
        {"mu": 3},
        {"family": "negative_binomial"},
        300,
    ),
    "bootstrap: one component in two, tied": (
        {"family": "normal"},
        {"mu": 0, "sigma": 1},
        MIXTURE | {"covariance": "tied"},
        60,
    ),
}
PLAIN = {  # a distribution, and its parameters under pmle's names
    "poisson": (stats.poisson(3), {"mu": 3}),
    "normal": (stats.norm(1, 2), {"mu": 1, "sigma": 2}),
    "laplace": (stats.laplace(1, 2), {"mu": 1, "b": 2}),
}
LEVELS = (0.1, 0.5, 0.9)
COVARIATES = {"uniform": stats.uniform(0, 4), "log-normal": stats.lognorm(1)}
ERRORS = {"normal": stats.norm(), "exponential": stats.expon()}
DESIGNS = (  # the covariate, how fast the spread grows with it, the errors
    ("uniform", 0, "normal"),
    ("uniform", 1, "exponential"),
    ("log-normal", 0, "exponential"),
    ("log-normal", 1, "normal"),
)
CLUSTERED = {  # the parameter with the formula, and its inverse link
    "normal": ("mu", float),
    "poisson": ("mu", np.exp),
    "bernoulli": ("p", stats.logistic.cdf),
    "laplace": ("mu", float),  # the median, of normal errors
}
CLUSTERED_TRUTH = (0.5, -0.4, 0.3)  # the intercept, `treated` and `x`


def study(model, truth, replicates, grid, **sections):
    config = {"data": {"simulate": {"n": 1, "parameters": truth}}, "model": model, **sections}
    config["experiment"] = {"replicates": replicates, "grid": {"data.simulate.n": SIZES, **grid}}
    return pmle.experiment(config, jobs=2)


def coverage():
    print(f"| Model | n | Failed | {' | '.join(METHODS)} |\n|---|--:|--:|{'--:|' * len(METHODS)}")
    for name, (model, truth, replicates) in MODELS.items():
        table = study(
            model,
            truth,
            replicates,
            {"uncertainty.intervals": METHODS},
            uncertainty={"resamples": 399},
        ).summary()
        for n, own in table.groupby("data.simulate.n"):
            ends = (
                own.groupby("uncertainty.intervals")["coverage"]
                .agg(["min", "max"])
                .loc[list(METHODS)]
            )
            cells = [
                " to ".join(dict.fromkeys(f"{100 * end:.1f}" for end in pair))
                for pair in ends.to_numpy()
            ]
            print(
                f"| {name} | {n:,} | {own['failed'].max()} of {replicates:,} |",
                " | ".join(cells),
                "|",
                flush=True,
            )


def percent_covered(table, truth):
    """`table` has the summary rows of every replicate."""
    percentages = []
    for label, value in truth.items():
        own = table.xs(label, level="parameter")
        percentages.append(100 * ((own["lower"] <= value) & (value <= own["upper"])).mean())
    return " and ".join(f"{percentage:.1f}" for percentage in percentages)


def defaults(n=20):
    """Each replicate is a group, so that the smooth families are fitted in batches."""
    print(f"\n| Model | Replicates | n = {n} |\n|---|--:|--:|")
    for name, (source, truth) in PLAIN.items():
        replicates = 3000 if name == "laplace" else 20_000
        y = source.rvs((replicates, n), random_state=n)
        frame = {"y": y.ravel(), "replicate": np.repeat(np.arange(replicates), n)}
        config = {"data": {"group_by": "replicate"}, "model": {"family": name}}
        cell = percent_covered(pmle.fit(config, frame).summary(), truth)
        print(f"| {name}: {', '.join(truth)} | {replicates:,} | {cell} |", flush=True)


def quantile_cell(design, level, n=300, replicates=400):
    """y = 1 + 2x + spread × error, whose every quantile is a line."""
    covariate, growth, errors = DESIGNS[design]
    rng = np.random.default_rng([design, round(100 * level)])
    model = {"family": "laplace", "parameters": {"mu": {"formula": "x"}}}
    if level != 0.5:
        model["family"] = "asymmetric_laplace"
        model["parameters"]["kappa"] = {"fixed": (level / (1 - level)) ** 0.5}
    summaries = {}
    for replicate in range(replicates):
        x = COVARIATES[covariate].rvs(n, random_state=rng)
        y = 1 + 2 * x + (1 + growth * x) * ERRORS[errors].rvs(n, random_state=rng)
        summaries[replicate] = pmle.fit({"model": model}, {"x": x, "y": y}).summary()
    shift = ERRORS[errors].ppf(level)
    truth = {"mu[Intercept]": 1 + shift, "mu[x]": 2 + growth * shift}
    return percent_covered(pd.concat(summaries), truth)


def quantiles():
    print(f"\n| Covariate | Spread | Errors | {' | '.join(map(str, LEVELS))} |")
    print("|---|---|---|--:|--:|--:|")
    for design, (covariate, growth, errors) in enumerate(DESIGNS):
        cells = Parallel(2)(delayed(quantile_cell)(design, level) for level in LEVELS)
        spread = "1 + x" if growth else "even"
        print(f"| {covariate} | {spread} | {errors} | {' | '.join(cells)} |", flush=True)


def clustered_table(family, count, rng):
    """Clusters of 3 to 12 rows share an effect. A third are treated, and `x` varies within each.

    The marginal mean has the coefficients CLUSTERED_TRUTH, and `site` has no effect.
    """
    cluster = np.repeat(np.arange(count), rng.integers(3, 13, count))
    rows = len(cluster)
    treated, site = (cluster % 3 == 0) * 1.0, np.array(list("abc"))[cluster // 3 % 3]
    x = rng.normal(size=rows) + 0.5 * rng.normal(size=count)[cluster]
    linear = np.dot(CLUSTERED_TRUTH, [np.ones(rows), treated, x])
    # Standard normal, with a correlation of 0.3 within a cluster.
    error = 0.3**0.5 * rng.normal(size=count)[cluster] + 0.7**0.5 * rng.normal(size=rows)
    if family == "poisson":
        y = rng.poisson(np.exp(linear) * rng.gamma(4, 1 / 4, count)[cluster])
    elif family == "bernoulli":
        y = 1 * (stats.norm.cdf(error) < stats.logistic.cdf(linear))
    else:
        y = linear + error
    return pd.DataFrame({"y": y, "treated": treated, "x": x, "site": site, "cluster": cluster})


def clustered_replicate(family, count, intervals, seed):
    """Whether each interval covers, and whether the test of `site` rejects. NaN if not given."""
    name, link = CLUSTERED[family]
    table = clustered_table(family, count, np.random.default_rng([count, seed]))

    model = {"family": family, "parameters": {name: {"formula": "treated + x + site"}}}
    options = {"intervals": intervals, "resamples": 199, "terms": True}
    data = {"observed": "y", "cluster": "cluster"}
    fit = pmle.fit({"data": data, "model": model, "uncertainty": options}, table)
    if fit.status != "converged":
        return np.full(5, np.nan)
    ends = fit.summary()[["lower", "upper"]].to_numpy(float)[:3]
    row = fit.predict({"treated": [1.0], "x": [1.0], "site": ["b"]})
    lower, upper = np.vstack([ends, row[["mean_lower", "mean_upper"]].to_numpy(float)]).T
    truth = np.r_[CLUSTERED_TRUTH, link(sum(CLUSTERED_TRUTH))]
    covers = np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper))
    p_value = fit.to_dict()["terms"][f"{name}[site]"]["p_value"]
    return np.r_[covers, np.nan if p_value is None else p_value <= 0.05]


def clusters(intervals="auto", families=tuple(CLUSTERED), counts=(15, 100), replicates=1000):
    print("\n| Family | Clusters | Given | Intercept | `treated` | `x` | A mean | `site` rejects |")
    print(f"|---|{'--:|' * 7}")
    for family in families:
        for count in counts:
            task = delayed(clustered_replicate)
            found = np.array(
                Parallel(2)(task(family, count, intervals, seed) for seed in range(replicates))
            )
            given = np.isfinite(found[:, 1]).sum()
            cells = " | ".join(f"{100 * share:.1f}" for share in pd.DataFrame(found).mean())
            print(f"| {family} | {count} | {given:,} | {cells} |", flush=True)


def cluster_bootstrap():
    clusters("bootstrap", ("normal", "poisson"), (15,))


def closer_look():
    """The mixture's largest size again, with enough replicates to tell a shortfall from chance."""
    model, truth, _ = MODELS["Mixture"]
    table = study(model, truth, 3000, {"data.simulate.n": SIZES[-1:]}).summary()
    low, high = 100 * table["coverage"].min(), 100 * table["coverage"].max()
    print(f"\nMixture, n = {SIZES[-1]:,}, Wald, 3,000 replicates: {low:.1f} to {high:.1f}")


def likelihood_ratio_p_value(null, truth, alternative, n, seed):
    data = {"simulate": {"n": n, "parameters": truth, "model": null}}
    fits = {
        name: pmle.fit({"seed": seed, "data": data, "model": model})
        for name, model in (("null", null), ("other", alternative))
    }
    return pmle.compare(fits, simulations=19).loc["other"].get("lr_p_value", np.nan)


def sizes():
    print(
        f"\n| Test | Replicates | {' | '.join(f'n = {n:,}' for n in SIZES)} |\n"
        f"|---|--:|{'--:|' * len(SIZES)}"
    )

    def row(name, replicates, p_values):
        cells = [f"{100 * np.mean(np.asarray(own, float) <= 0.05):.1f}" for own in p_values]
        print(f"| {name} | {replicates:,} | {' | '.join(cells)} |", flush=True)

    for name, (model, truth, replicates) in MODELS.items():
        fits = study(model, truth, replicates, {}, goodness={"simulations": 79}).fits
        by_size = fits.drop_duplicates(["data.simulate.n", "replicate"]).groupby("data.simulate.n")
        for test in (column for column in fits if column.endswith("_p_value")):
            row(
                f"{name}, `{test.removesuffix('_p_value')}`",
                replicates,
                [own[test] for _, own in by_size],
            )
    for name, (null, truth, alternative, replicates) in NESTED.items():
        task = delayed(likelihood_ratio_p_value)
        p_values = [
            Parallel(2)(task(null, truth, alternative, n, seed) for seed in range(replicates))
            for n in SIZES
        ]
        row(f"Likelihood ratio, {name}", replicates, p_values)


if __name__ == "__main__":
    every = defaults, quantiles, coverage, closer_look, sizes, clusters, cluster_bootstrap
    studies = {own.__name__: own for own in every}
    for chosen in sys.argv[1:] or studies:
        studies[chosen]()
