"""Starts for many Gaussian mixtures at once, as arrays of weights, means and covariances.

All have the same number of components. Those in use come first, and the others have no weight.
"""

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.candidates import NO_WEIGHT
from pmle.data.rows import Rows
from pmle.model.gaussians import Gaussians
from pmle.solve import partitions

_TREE_ROWS = 400  # a tree's time grows with their square, and EM then places the rest
_SPLIT = 0.8  # standard deviations from a normal's mean to the mean of each half: √(2 / π)
_CORE = 0.3  # of a component's variance, when it is split into a core and a shell
_NEW_SPREADS = (0.15, 0.8)  # of an inserted component, against the one that it comes from
_NEW_WEIGHTS = (0.03, 0.5)  # likewise
_KINDS = (0.45, 0.1, 0.45)  # how often a new component is a half, a core, or inserted at a row


def tree_partitions(rng: np.random.Generator, rows: Rows, counts: Array) -> tuple[Rows, Array]:
    """Some of the rows, and their labels (trees, counts, rows) by Ward's (1963) method.

    One tree is of the standardised columns and one of the whitened. One column is cut at its
    quantiles instead of whitened.
    """
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import pdist

    if len(rows) > _TREE_ROWS:
        chances = rows.weights[0] / rows.weights.sum()
        rows = rows.take(rng.choice(len(rows), _TREE_ROWS, replace=False, p=chances))
        rows = rows.reweighted(np.ones((1, _TREE_ROWS)))
    y, weights, labels = rows.y[0], rows.weights[0], []
    for whiten in (False, True):
        if whiten and len(y) == 1:
            labels.append([partitions.by_rank(y[0], weights, np.arange(1, k) / k) for k in counts])
            continue
        tree = linkage(pdist(partitions.standardised(y, weights, whiten).T), "ward")
        labels.append([fcluster(tree, k, "maxclust") - 1 for k in counts])
    return rows, np.array(labels)


def at_random_rows(
    rng: np.random.Generator, rows: Rows, spread: Array, counts: Array, size: int
) -> Gaussians:
    """Equal weights, and as covariance either the data's `spread` or its diagonal, shrunk."""
    chosen = rng.choice(len(rows), (len(counts), size), p=rows.weights[0] / rows.weights.sum())
    weights = np.where(np.arange(size) < counts[:, None], 1 / counts[:, None], NO_WEIGHT)
    is_diagonal = rng.random((len(counts), 1, 1, 1)) < 0.5
    cov = np.where(is_diagonal, np.diag(np.diag(spread)), spread) / counts[:, None, None, None]
    return Gaussians(weights, rows.y[0].T[chosen], cov.repeat(size, 1))


def places(rng: np.random.Generator, rows: Rows, log_densities: Array, count: int) -> Array:
    """(count, columns): half are any rows, and half rank log-uniformly from the least likely."""
    badly_fitted = (len(rows) ** rng.random(count)).astype(int) - 1
    ranks = np.where(rng.random(count) < 0.5, badly_fitted, rng.integers(len(rows), size=count))
    return rows.y[0].T[np.argsort(log_densities)[ranks]]


def split_and_merge(
    rng: np.random.Generator, fits: Gaussians, merges: Array, splits: Array, sites: Array
) -> Gaussians:
    """Each fit with two components merged, one added, both or neither (Ueda and others, 2000).

    `sites` (fits, columns) are where a component may be inserted.
    """
    fits = Gaussians(*map(np.array, fits))
    _merge(rng, fits, np.flatnonzero(merges))
    _split(rng, fits, np.flatnonzero(splits), sites[splits])
    order = np.arange(len(fits.w))[:, None], np.argsort(fits.w <= NO_WEIGHT, 1, stable=True)
    return Gaussians(*(array[order] for array in fits))


def _draw(rng: np.random.Generator, w: Array, power: float) -> Array:
    """One used component of each fit, with chances in proportion to a power of the weights."""
    chances = np.where(w > NO_WEIGHT, w**power, 0)
    return (chances / rng.exponential(size=w.shape)).argmax(1)


def _outer(vectors: Array) -> Array:
    return vectors[..., None] * vectors[..., None, :]


def _merge(rng: np.random.Generator, fits: Gaussians, which: Array) -> None:
    """A component, more often a light one, joins its nearest, which keeps the moments of both."""
    w, mu, cov = fits
    freed = which, _draw(rng, w[which], -0.5)
    variances = fits.variances[which] + fits.variances[freed][:, None]
    distances = ((mu[which] - mu[freed][:, None]) ** 2 / variances).sum(-1)
    freed_weight, w[freed] = w[freed], NO_WEIGHT
    kept = which, np.where(w[which] > NO_WEIGHT, distances, np.inf).argmin(1)
    w[kept] += freed_weight
    share, gap = (freed_weight / w[kept])[:, None], mu[freed] - mu[kept]
    mu[kept] += share * gap
    cov[kept] += share[..., None] * (cov[freed] - cov[kept] + (1 - share[..., None]) * _outer(gap))


def _split(rng: np.random.Generator, fits: Gaussians, which: Array, sites: Array) -> None:
    w, mu, cov = fits
    count = len(which)
    kind = rng.choice(len(_KINDS), count, p=_KINDS)
    is_half, is_core, is_inserted = (kind == np.arange(len(_KINDS))[:, None])[..., None]
    distances = ((mu[which] - sites[:, None]) ** 2 / fits.variances[which]).sum(-1)
    nearest = np.where(w[which] > NO_WEIGHT, distances, np.inf).argmin(1)
    old = which, np.where(is_inserted[:, 0], nearest, _draw(rng, w[which], 1.0))
    new = which, w[which].argmin(1)

    # The regression of the columns on a random contrast leans towards the long axis.
    contrast = rng.standard_normal(sites.shape) / np.sqrt(fits.variances[old])
    slope = np.matvec(cov[old], contrast)
    shift = is_half * _SPLIT * slope / np.sqrt(np.vecdot(slope, contrast))[:, None]
    inserted_spread, inserted_weight = (
        least * (most / least) ** rng.random((count, 1))
        for least, most in (_NEW_SPREADS, _NEW_WEIGHTS)
    )
    narrowing = np.select([is_core, is_inserted], [_CORE, inserted_spread**2], 1.0)
    w[new] = w[old] * np.where(is_inserted, inserted_weight, 0.5)[:, 0]
    w[old] -= w[new]
    mu[new] = np.where(is_inserted, sites, mu[old] + shift)
    mu[old] -= shift
    cov[old] -= _outer(shift)
    cov[new] = cov[old] * narrowing[..., None]
    cov[old] *= np.where(is_core, 2 - _CORE, 1.0)[..., None]
