"""Starts for a mixture, each an assignment of rows to components.

`x` is (columns, rows), centred and scaled so that its distances suit the model. Every partition is
an array of component numbers, one for each row.
"""

from collections.abc import Iterator
from itertools import combinations, cycle, islice

import numpy as np

from pmle.arrays import Array

STYLES = 4  # ways to use a freed component on each target
_CLUSTERS_PER_COMPONENT, _MORE_CLUSTERS = (
    2,
    6,
)  # of the fine partition that new components come from
_NOT_NORMAL = 12.0  # a χ² with 2 degrees of freedom passes this once in 400 times
_INSERTED, _REPLACED = 4, 3  # clusters, and the components whose place each is tried in


def in_own_units(points: Array, weights: Array) -> Array:
    """Centred, with one scale for all the columns."""
    centred = points - np.average(points, 1, weights, keepdims=True)
    return centred / max(np.abs(centred).max(), 1e-300)


def standardised(points: Array, weights: Array, whiten: bool) -> Array:
    shares = weights / weights.sum()
    centred = points - (points @ shares)[:, None]
    centred /= np.maximum(np.sqrt(centred**2 @ shares), 1e-300)[:, None]
    if not whiten or len(points) == 1:
        return centred
    spreads, axes = np.linalg.eigh(centred * shares @ centred.T)
    return axes.T @ centred / np.sqrt(np.maximum(spreads, 1e-12))[:, None]


def _draw(rng: np.random.Generator, chances: Array, count: int) -> Array:
    """`count` row numbers for each line of `chances`."""
    cumulative = np.cumsum(chances + 1e-300, -1)
    marks = rng.random((len(chances), count)) * cumulative[:, -1:]
    return np.array([np.searchsorted(line, mark) for line, mark in zip(cumulative, marks)])


def _distances(centres: Array, x: Array, lengths: Array) -> Array:
    """Squared: (..., rows), for centres of shape (..., columns)."""
    return np.maximum(lengths - 2 * (centres @ x) + (centres**2).sum(-1, keepdims=True), 0)


def _k_means(
    rng: np.random.Generator, x: Array, weights: Array, count: int, starts: int, greedy: bool
) -> Array:
    """k-means++; if greedy, each centre is the best of a few, and Lloyd's steps follow."""
    lengths, each = (x * x).sum(0), np.arange(starts)
    chances = np.broadcast_to(weights, (starts, len(weights)))
    nearest = np.full(chances.shape, np.inf, x.dtype)
    labels = np.zeros(chances.shape, np.int8)
    for k in range(count):
        tries = 2 + int(np.log(count)) if greedy and k else 1
        distances = _distances(x.T[_draw(rng, chances, tries)], x, lengths)
        chosen = distances[each, (np.minimum(distances, nearest[:, None]) @ weights).argmin(1)]
        labels[chosen < nearest] = k
        nearest = np.minimum(nearest, chosen)
        chances = nearest * weights
    for _ in range(2 if greedy else 0):
        members = (labels[:, None] == np.arange(count)[:, None]) * weights
        centres = members @ x.T / np.maximum(members.sum(-1, keepdims=True), 1e-30)
        labels = _distances(centres, x, lengths).argmin(1).astype(np.int8)
    return labels


def by_rank(values: Array, weights: Array, cuts: Array) -> Array:
    order = np.argsort(values)
    ranks = np.empty(len(values))
    ranks[order] = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return np.searchsorted(cuts, ranks)


def islands(
    rng: np.random.Generator, x: Array, weights: Array, count: int, least: float = 0.3
) -> Array:
    """Neighbourhoods of random rows, in one broad component that also holds any outliers."""
    labels = np.zeros(len(weights), np.int8)
    for k, seed in enumerate(_draw(rng, weights[None], count - 1)[0], 1):
        distances = ((x - x[:, seed, None]) ** 2).sum(0) + np.where(labels, np.inf, 0)
        size = max(int(np.exp(rng.uniform(np.log(least), 0.2)) * len(weights) / count), 1)
        labels[np.argpartition(distances, size - 1)[:size]] = k
    return labels


def initial(
    rng: np.random.Generator, plain: Array, weights: Array, count: int, starts: int
) -> Array:
    """Clusters by distance; and islands, slices, rings and random shares, for overlap."""
    white = standardised(plain, weights, whiten=True)
    share = max(starts // 8, 1)
    light = (weights / weights.mean()).astype(np.float32)
    clusters = [
        _k_means(rng, x.astype(np.float32), light, count, number, greedy)
        for x, number, greedy in (
            (plain, max(share, 3), True),
            (plain, share, False),
            (white, share, True),
            (white, share, False),
        )
    ]

    def others() -> Iterator[Array]:
        cuts = np.arange(1, count) / count
        for kind in cycle(("slices", "islands", "rings", "islands", "random", "islands")):
            if kind == "islands":
                yield islands(rng, white, weights, count)
                continue
            if kind == "random":
                yield rng.integers(count, size=len(weights))
                continue
            values = rng.normal(size=len(white)) @ white if kind == "slices" else (white**2).sum(0)
            yield by_rank(values, weights, cuts)
            cuts = np.sort(rng.random(count - 1))

    rest = list(islice(others(), max(starts - sum(map(len, clusters)), 1)))
    return np.concatenate([*clusters, rest]).astype(np.int8)


def crossed(
    rng: np.random.Generator, labels: Array, residuals: Array, design: Array, count: int
) -> Array:
    """Lines that cross need starts whose order flips along a covariate: every other one does."""
    labels = labels.copy()
    for start in range(1, len(labels), 2):
        flipped = residuals * np.sign(rng.normal(size=len(design)) @ design)
        labels[start] = np.searchsorted(np.quantile(flipped, np.arange(1, count) / count), flipped)
    return labels


def with_random_roles(rng: np.random.Generator, labels: Array, count: int) -> Array:
    """Where components differ, it matters which of them gets which rows."""
    roles = rng.permuted(np.tile(np.arange(count), (len(labels), 1)), axis=1)
    return np.take_along_axis(roles, labels.astype(int), 1)


def moves(
    rng: np.random.Generator, x: Array, weights: Array, log_joint: Array, most: int, swap: bool
) -> Array:
    """Variations on a fit: give up one component and use it elsewhere, or swap two's roles."""
    count = len(log_joint)
    ranked = np.argsort(-log_joint, 0)[:2]
    best, second = np.take_along_axis(log_joint, ranked, 0)
    # What would be lost without each component: the cheapest are tried first.
    loss = np.bincount(ranked[0], weights * np.minimum(best - second, 50), count)
    spare = np.argsort(loss)
    worst = np.argsort(best)

    def reseeded(freed: int, target: int, style: int) -> Array:
        labels = np.where(ranked[0] == freed, ranked[1], ranked[0])
        if target == freed:  # around the rows that fit worst
            size = (3, 2 * len(x) + 4, len(weights) // 50 + 3, len(weights) // 10 + 3)[style % 4]
            distances = ((x - x[:, worst[:1]]) ** 2).sum(0)
            labels[np.argsort(distances)[:size]] = freed
            return labels
        members = np.flatnonzero(labels == target)
        if len(members) > 1:
            labels[members[_half(rng, x[:, members], weights[members], style)]] = freed
        return labels

    plans = [
        (freed, target, style)
        for freed in range(count)
        for target in range(count)
        for style in range(STYLES)
    ]
    rank = np.argsort(spare)
    plans.sort(key=lambda plan: (rank[plan[0]] + 1) * (plan[2] + 1) + rng.random())
    labels = [reseeded(*plan) for plan in plans[:most]]
    if len(x) > 1:
        for members in _dense_clusters(rng, x, weights, best, count)[: min(_INSERTED, most // 4)]:
            for freed in spare[:_REPLACED]:
                labels.append(np.where(members, freed, np.where(ranked[0] == freed, *ranked[::-1])))
    pairs = list(combinations(range(count), 2)) if swap else []
    for index in rng.permutation(len(pairs))[:most]:
        roles = np.arange(count)
        roles[list(pairs[index])] = pairs[index][::-1]
        labels.append(roles[ranked[0]])
    return np.array(labels, np.int8)


def _dense_clusters(
    rng: np.random.Generator, x: Array, weights: Array, log_density: Array, count: int
) -> Array:
    """(clusters, rows): a fine partition, led by the clusters that the fit most underrates.

    They are the candidates of a greedy insertion (Verbeek, Vlassis and Kröse, 2003).
    """
    clusters = _CLUSTERS_PER_COMPONENT * count + _MORE_CLUSTERS
    members = _k_means(rng, x, weights, clusters, 1, True) == np.arange(clusters)[:, None]
    shares = members * weights
    sizes = np.maximum(shares.sum(1), 1e-300)
    means, squares = (shares @ power.T / sizes[:, None] for power in (x, x * x))
    variances = squares - means**2
    variances += 0.1 * np.average(variances, 0, sizes) + 1e-12  # a lone row is not dense
    excess = np.log(sizes) - np.log(variances).sum(1) / 2 - shares @ log_density / sizes
    gains = sizes * (excess - np.average(excess, weights=sizes))
    return members[np.argsort(-gains)]


def resized(
    rng: np.random.Generator, x: Array, weights: Array, log_joint: Array, count: int
) -> Array:
    """From a fit with `count` components, or one more or fewer: as it is, merged, or split."""
    labels, own = log_joint.argmax(0), len(log_joint)
    if own == count:
        return labels[None]
    if own > count:
        return np.array([np.delete(log_joint, k, 0).argmax(0) for k in range(own)])
    split = np.tile(labels, (own, 1))
    for k in range(own):
        if len(members := np.flatnonzero(labels == k)) > 1:
            split[k, members[_half(rng, x[:, members], weights[members], 0)]] = own
    return split


def are_bell_shaped(x: Array, weights: Array, labels: Array) -> bool:
    """Whether every class passes Jarque and Bera's test of normality along its long axis."""
    for k in np.unique(labels):
        own, shares = x[:, labels == k], weights[labels == k] / weights[labels == k].sum()
        z = standardised(_along_long_axis(own, shares)[None], shares, whiten=False)[0]
        skewness, excess = z**3 @ shares, z**4 @ shares - 3
        if len(z) * (skewness**2 + excess**2 / 4) / 6 > _NOT_NORMAL:
            return False
    return True


def _along_long_axis(x: Array, weights: Array) -> Array:
    centred = x - (x @ weights / weights.sum())[:, None]
    return np.linalg.eigh(centred * weights @ centred.T)[1][:, -1] @ centred


def _half(rng: np.random.Generator, x: Array, weights: Array, style: int) -> Array:
    """A part of one component's rows: along its long axis, its core, or along any other line."""
    if style == 0:
        return _along_long_axis(x, weights) > 0
    white = standardised(x, weights, whiten=True)
    if style == 1:
        return by_rank((white**2).sum(0), weights, np.array([0.4])) == 0
    cut = 0.5 if style == 2 and len(x) > 1 else rng.uniform(0.05, 0.35)
    return by_rank(rng.normal(size=len(x)) @ white, weights, np.array([cut])) == 0
