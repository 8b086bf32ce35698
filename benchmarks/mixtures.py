"""Gaussian mixtures against scikit-learn, gmmx and mclust."""

import warnings

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from benchmarks.timing import Row, fitted, in_r, rng, timed

_MCLUST = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}


def blobs(n, columns, count, kind="full", spread=4.0, stream=0):
    """Means are `spread` standard deviations apart in each column, on average."""
    random = rng(n, columns, count, stream)
    shapes = np.eye(columns) * random.uniform(
        0.6, 1.4, (count, 1 if kind == "spherical" else columns, 1)
    )
    if kind in ("full", "tied"):
        shapes = shapes + random.normal(0, 0.4 / np.sqrt(columns), shapes.shape)
    shapes = shapes[[0] * count] if kind == "tied" else shapes
    means = random.normal(0, spread, (count, columns))
    labels = random.choice(count, n, p=random.dirichlet(np.full(count, 8)))
    x = random.normal(size=(n, columns))
    for k in range(count):
        x[labels == k] = x[labels == k] @ shapes[k] + means[k]
    return x


def config(count, kind="full"):
    return {"model": {"family": "gaussian_mixture", "components": count, "covariance": kind}}


def scikit_learn(x, count, **options):
    model = GaussianMixture(count, random_state=0, **options)
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: model.fit(x), lambda fit: fit.score(x) * len(x), repeats=2)


def against_scikit_learn():
    for n, columns, count, spread, target in (
        (10**6, 2, 5, 4.0, 4),
        (200_000, 10, 10, 2.0, 2),
        (150_000, 9, 8, 2.0, 3),
        (60_000, 40, 6, 1.0, 1),
    ):
        x = blobs(n, columns, count, spread=spread)
        work = f"Full mixture, {n:,} × {columns}, K = {count}"
        yield Row(
            work, "`GaussianMixture`", fitted(config(count), x), scikit_learn(x, count), target
        )
    x = blobs(40_000, 2, 4, spread=1.2)
    theirs = scikit_learn(x, 4, tol=1e-9, max_iter=100_000)
    work = "Overlapping mixture, 40,000 × 2, K = 4"
    yield Row(work, "`GaussianMixture(tol=1e-9)`", fitted(config(4), x), theirs, 20)


def _in_double(model, x):
    """gmmx's own sum is in single precision, which is off by more than the differences here."""
    weights = model.weights_.astype(float) / model.weights_.astype(float).sum()
    parts = zip(weights, model.means_.astype(float), model.covariances_.astype(float))
    logs = [np.log(w) + multivariate_normal(mu, cov).logpdf(x) for w, mu, cov in parts]
    return logsumexp(logs, axis=0).sum()


def _gmmx(x, count, kind):
    from gmmx import GaussianMixtureSKLearn

    def run():
        model = GaussianMixtureSKLearn(count, kind, tol=1e-6, max_iter=1000, random_state=0).fit(x)
        return model, np.asarray(model.means_)

    return timed(run, lambda fit: _in_double(fit[0], x), repeats=2)


def _beside_gmmx_and_mclust(kind, n, columns, count, spread, target=3, with_mclust=True):
    """The faster peer; if either reaches pmle's log-likelihood, the faster of those that do."""
    x = blobs(n, columns, count, kind, spread)
    ours, peers = fitted(config(count, kind), x), {}
    if with_mclust:
        call = f'Mclust(x, {count}, "{_MCLUST[kind]}", verbose=FALSE)'
        peers["mclust"] = in_r(x, "library(mclust)", call, "fit$loglik")
    if kind in ("full", "diag"):
        peers["gmmx"] = _gmmx(x, count, kind)
    near = ours.log_likelihood - 1e-4 * n
    peer = min(peers, key=lambda p: (not peers[p].log_likelihood > near, peers[p].seconds))
    work = f"{kind.capitalize()} mixture, {n:,} × {columns}, K = {count}"
    return Row(work, peer, ours, peers[peer], target)


_NARROW, _WIDE = (300_000, 3, 4, 3.0), (100_000, 32, 8, 1.0)  # rows, columns, components, spread


def against_gmmx():
    """On these, gmmx is the faster of the two."""
    yield _beside_gmmx_and_mclust("full", *_NARROW, with_mclust=False)
    yield _beside_gmmx_and_mclust("full", *_WIDE, target=2, with_mclust=False)
    yield _beside_gmmx_and_mclust("diag", *_NARROW, with_mclust=False)


def against_mclust():
    yield _beside_gmmx_and_mclust("diag", *_WIDE)
    for kind in ("tied", "spherical"):
        for shape in (_NARROW, _WIDE):
            yield _beside_gmmx_and_mclust(kind, *shape)
