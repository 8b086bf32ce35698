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
_CORE_VARIANCE = 0.3  # of a component's, when it is split into a core and a shell
_CORE_SHARE = 0.2  # of the splits
_LEAST_VARIANCE = 0.02  # of a column's, over a neighbourhood's rows squared, so none is singular
_WORST_ROWS, _MOST_CELLS = 50, 6000  # neighbourhoods come from the least likely rows and a sample
_LEAST_TRIED = 100  # neighbourhoods in a round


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


def insertions(
    rng: np.random.Generator, rows: Rows, log_densities: Array, number: int, count: int
) -> Gaussians:
    """Components to add to a fit that has about `count`, and gives the rows these densities.

    Each is a neighbourhood of rows. Half are those that the fit most underrates, out of many
    (Verbeek, Vlassis and Kröse, 2003). The others lie around rows that it fits badly.
    """
    order = np.argsort(log_densities)
    others = rng.permutation(order[_WORST_ROWS:])[: _MOST_CELLS // len(rows.y[0])]
    chosen = np.r_[order[:_WORST_ROWS], others]
    rows, log_densities = rows.take(chosen), log_densities[chosen]
    weights, columns, largest = rows.weights[0], len(rows.y[0]), max(len(rows) / count, 1)

    remote, tried = number // 2, max(number, _LEAST_TRIED)
    worst = _log_uniform(rng, 1, min(_WORST_ROWS, len(rows)), remote) - 1
    anywhere = rng.choice(len(rows), tried, p=weights / weights.sum())
    sizes = np.r_[
        _log_uniform(rng, 1, largest, remote),
        _log_uniform(rng, min(2 * (columns + 1), largest), largest, tried),
    ]
    shares, fits = _neighbourhoods(rows, np.r_[worst, anywhere], sizes)

    totals = np.maximum(shares.sum(1), NO_WEIGHT)
    peaks = np.log(fits.w) - np.linalg.slogdet(fits.cov)[1] / 2
    excess = (peaks - shares @ log_densities / totals)[remote:]
    gains = np.sqrt(totals[remote:]) * (excess - np.median(excess))
    kept = np.r_[np.arange(remote), remote + np.argsort(-gains)[: number - remote]]
    return fits.take(rng.permutation(kept))


def _log_uniform(rng: np.random.Generator, least: float, most: float, number: int) -> Array:
    return (least * (most / least) ** rng.random(number)).astype(int)


def _neighbourhoods(rows: Rows, seeds: Array, sizes: Array) -> tuple[Array, Gaussians]:
    """The weights of so many rows nearest to each seed, and a component for each such set."""
    y, weights = rows.y[0], rows.weights[0]
    x = partitions.standardised(y, weights, whiten=False)
    distances = (x * x).sum(0) - 2 * x.T[seeds] @ x
    limits = np.sort(distances)[np.arange(len(seeds)), sizes - 1]
    shares = (distances <= limits[:, None]) * weights
    totals = shares.sum(1)
    mu = shares @ y.T / totals[:, None]
    centred = y - mu[..., None]
    cov = (centred * shares[:, None]) @ centred.mT / totals[:, None, None]
    least = np.diag(_LEAST_VARIANCE * y.var(1)) / sizes[:, None, None] ** 2
    return shares, Gaussians(totals / weights.sum(), mu, cov + least)


def split_and_merge(
    rng: np.random.Generator, fits: Gaussians, merges: Array, adds: Array, inserted: Gaussians
) -> Gaussians:
    """Each fit with two components merged, one added, both or neither (Ueda and others, 2000).

    The first fits that add one take it from `inserted`, and the others split one of their own.
    """
    fits = Gaussians(*map(np.array, fits))
    _merge(rng, fits, np.flatnonzero(merges))
    inserting, splitting = np.split(np.flatnonzero(adds), [len(inserted.w)])
    _split(rng, fits, splitting)
    unused = inserting, fits.w[inserting].argmin(1)
    fits.w[inserting] *= np.where(fits.w[inserting] > NO_WEIGHT, 1 - inserted.w[:, None], 1)
    for whole, own in zip(fits, inserted):
        whole[unused] = own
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


def _split(rng: np.random.Generator, fits: Gaussians, which: Array) -> None:
    """A component, more often a heavy one, becomes two halves, or a core and a shell."""
    w, mu, cov = fits
    old, new = (which, _draw(rng, w[which], 1.0)), (which, w[which].argmin(1))
    is_core = rng.random((len(which), 1)) < _CORE_SHARE
    # The regression of the columns on a random contrast leans towards the long axis.
    contrast = rng.standard_normal(mu[old].shape) / np.sqrt(fits.variances[old])
    slope = np.matvec(cov[old], contrast)
    shift = ~is_core * _SPLIT * slope / np.sqrt(np.vecdot(slope, contrast))[:, None]
    w[old] = w[new] = w[old] / 2
    mu[old], mu[new] = mu[old] - shift, mu[old] + shift
    within, narrowing = cov[old] - _outer(shift), np.where(is_core, _CORE_VARIANCE, 1.0)[..., None]
    cov[old], cov[new] = (2 - narrowing) * within, narrowing * within
