"""Single families, regressions, resampling and groups, against SciPy, glum, statsmodels and R."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.timing import CONFIGS, Row, fitted, in_r, rng, timed


def plain(family, **sections):
    return {"model": {"family": family}, **sections}


def against_scipy():
    y = rng(1).poisson(7.3, 10**7)
    theirs = timed(lambda: stats.poisson.logpmf(y, y.mean()).sum(), float)
    yield Row(
        "Poisson, 10,000,000 counts", "SciPy mean, `logpmf`", fitted(plain("poisson"), y), theirs, 5
    )
    y = rng(2).laplace(3, 2, 8 * 10**6)
    theirs = timed(lambda: stats.laplace.logpdf(y, *stats.laplace.fit(y)).sum(), float)
    yield Row(
        "Laplace, 8,000,000 rows", "SciPy `fit`, `logpdf`", fitted(plain("laplace"), y), theirs, 3
    )
    for family, y, peer, fixed, target in (
        ("weibull", 3 * rng(3).weibull(1.7, 10**6), stats.weibull_min, {"floc": 0}, 5),
        ("student_t", 1 + 2 * rng(4).standard_t(4, 10**6), stats.t, {}, 30),
    ):
        theirs = timed(partial(peer.fit, y, **fixed), partial(_height, peer, y), repeats=2)
        yield Row(
            f"`{family}`, 1,000,000 rows", "SciPy `fit`", fitted(plain(family), y), theirs, target
        )


def _height(peer, y, estimate):
    return peer.logpdf(y, *estimate).sum()


def _regression(family, n, terms):
    x = pd.DataFrame(rng(5, terms).normal(size=(n, terms)), columns=[f"x{i}" for i in range(terms)])
    model = {"family": family, "parameters": {"mu": {"formula": " + ".join(x)}}}
    return (
        x,
        x.to_numpy() @ rng(6).normal(0, 0.1, terms),
        {"data": {"observed": "y"}, "model": model},
    )


def regressions():
    from glum import GeneralizedLinearRegressor
    from statsmodels.api import QuantReg, add_constant

    x, linear, config = _regression("poisson", 10**6, 20)
    y, matrix = rng(7).poisson(np.exp(0.5 + linear)), x.to_numpy()

    def glum():
        model = GeneralizedLinearRegressor(family="poisson", alpha=0).fit(matrix, y)
        return model, model.std_errors(matrix, y, robust=False, dispersion=1)

    theirs = timed(glum, lambda fit: stats.poisson.logpmf(y, fit[0].predict(matrix)).sum())
    yield Row(
        "Poisson regression, 1,000,000 × 20", "glum", fitted(config, x.assign(y=y)), theirs, 2
    )

    x, linear, config = _regression("laplace", 10**5, 10)
    y = linear + rng(8).laplace(1, 1, len(x))
    ours, work = fitted(config, x.assign(y=y)), "Laplace regression, 100,000 × 10"
    design = add_constant(x.to_numpy())
    theirs = timed(
        QuantReg(y, design).fit, lambda fit: -len(y) * (np.log(2 * np.abs(fit.resid).mean()) + 1)
    )
    yield Row(work, "statsmodels `QuantReg`", ours, theirs, 4)
    call = 'rq.fit(x[, -1], x[, 1], method="pfn")'
    height = "-nrow(x) * (log(2 * mean(abs(x[, 1] - x[, -1] %*% fit$coefficients))) + 1)"
    yield Row(
        work,
        "quantreg `pfn`, no errors",
        ours,
        in_r(np.c_[y, design], "library(quantreg)", call, height),
        2,
    )


def resampling():
    bootstrap = {"uncertainty": {"intervals": "bootstrap"}}
    y = 3 * rng(9).weibull(1.7, 1000)
    setup = 'library(fitdistrplus); first <- fitdist(x[, 1], "weibull")'
    theirs = in_r(y, setup, "bootdist(first, niter=999)", "first$loglik")
    ours = fitted(plain("weibull", **bootstrap), y)
    yield Row("999 resamples, 1,000 Weibull rows", "fitdistrplus `bootdist`", ours, theirs, 10)
    x = pd.read_csv(CONFIGS / "data" / "faithful.csv").to_numpy(float)
    setup = 'library(mclust); first <- Mclust(x, 2, "VVV", verbose=FALSE)'
    theirs = in_r(x, setup, "MclustBootstrap(first, nboot=999, verbose=FALSE)", "first$loglik")
    config = {
        "model": {"family": "gaussian_mixture", "components": 2},
        "uncertainty": {"intervals": "bootstrap", "resample": "rows"},
    }
    yield Row(
        "999 resamples of rows, Old Faithful", "`MclustBootstrap`", fitted(config, x), theirs, 2
    )


def groups():
    random = rng(10)
    y = random.uniform(1, 9, (1000, 1)) * random.weibull(
        random.uniform(1, 3, (1000, 1)), (1000, 200)
    )
    frame = pd.DataFrame({"y": y.ravel(), "site": np.repeat(np.arange(1000), 200)})
    theirs = timed(
        lambda: [stats.weibull_min.fit(own, floc=0) for own in y],
        lambda fits: sum(_height(stats.weibull_min, own, fit) for own, fit in zip(y, fits)),
        repeats=2,
    )
    ours = fitted(plain("weibull", data={"group_by": "site"}), frame)
    yield Row("1,000 Weibull groups of 200 rows", "SciPy loop", ours, theirs, 10)

    random = rng(11)
    frame = pd.DataFrame(random.normal(size=(50_000, 2)), columns=["x", "z"])
    frame["y"] = 1 + frame["x"] + random.laplace(size=len(frame))
    frame["site"] = np.repeat(np.arange(500), 100)
    setup = 'library(quantreg); d <- data.frame(x); names(d) <- c("x", "z", "y", "site")'
    loop = "lapply(split(d, d$site), function(own) rq(y ~ x + z, data=own))"
    height = "sum(sapply(fit, function(own) -100 * (log(2 * mean(abs(resid(own)))) + 1)))"
    model = {"family": "laplace", "parameters": {"mu": {"formula": "x + z"}}}
    ours = fitted({"data": {"observed": "y", "group_by": "site"}, "model": model}, frame)
    theirs = in_r(frame.to_numpy(float), setup, loop, height)
    yield Row("500 median regressions of 100 rows", "a loop of `rq`, no errors", ours, theirs, 1)


def kinked_mixture():
    random = rng(12)
    y = np.r_[random.normal(0, 1, 500_000), random.laplace(4, 1, 500_000)]
    unlike = {"family": "mixture", "components": [{"family": "normal"}, {"family": "laplace"}]}
    normals = fitted({"model": {"family": "gaussian_mixture", "components": 2}}, y)
    ours = fitted({"model": unlike}, y)
    yield Row("Normal and Laplace mixture, 1,000,000 rows", "pmle's two normals", ours, normals)
