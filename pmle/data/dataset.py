"""Rows made ready for a solver: repeats merged into weights, and a sample to search on."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Blocks, Rows, Totals, concatenate

SAMPLE_ROWS = 20_000
_EXTREME_ROWS = 200  # that may join the sample: 1% of it
_PROBED_ROWS = 4_000
_FEW_DISTINCT = 1_000  # among those; then merging all the repeats pays for its pass
_MOST_MERGED = 10 * SAMPLE_ROWS  # distinct rows; with more, the search takes a sample after all


@dataclass(frozen=True)
class Dataset:
    blocks: Blocks  # every row
    sample: Rows  # every row again or, if there are many, a random share of them in random order
    total: float  # the sum of the weights
    clustered: Blocks | None = None  # every row with its cluster, and no repeats merged

    @property
    def is_sampled(self) -> bool:
        return self.sample is not self.blocks

    @property
    def totals(self) -> Array:
        """`total` for each data set of a batch."""
        return np.array([self.total]) if self.is_sampled else self.sample.weights.sum(1)


def whole(rows: Rows) -> Dataset:
    rows = rows.reweighted(np.ascontiguousarray(rows.weights))
    return Dataset(rows, rows, float(rows.weights.sum()))


def from_rows(rows: Rows, seed: int) -> Dataset:
    if len(rows) <= SAMPLE_ROWS:
        return whole(merge_repeats(rows))
    chosen = np.random.default_rng(seed).choice(len(rows), SAMPLE_ROWS, replace=False)
    return from_blocks(rows, rows.take(chosen), seed)


def from_blocks(blocks: Blocks, sample: Rows, seed: int) -> Dataset:
    if not sample.designs and len(merge_repeats(sample.take(slice(_PROBED_ROWS)))) <= _FEW_DISTINCT:
        merged = merge_repeats(concatenate(blocks.sum(_merged)[0]))
        if len(merged) <= _MOST_MERGED:
            return whole(merged)
    finite = np.where(np.isfinite(sample.y[0]), sample.y[0], np.nan)
    low, high = np.fmin.reduce(finite, 1, keepdims=True), np.fmax.reduce(finite, 1, keepdims=True)
    total, found = blocks.sum(partial(_outside, low, high), width=len(low) + 1)
    # A few distant rows can decide a fit, so the search must see them, at their true share.
    extreme = concatenate(found)
    beyond = np.maximum(low - extreme.y[0], extreme.y[0] - high) / np.maximum(high - low, 1e-300)
    furthest = np.argsort(-np.fmax.reduce(beyond), kind="stable")[:_EXTREME_ROWS]
    if len(extreme):  # the least and the greatest value bound a support that moves
        ends = [extreme.y[0, 0].argmin(), extreme.y[0, 0].argmax()]
        extreme = extreme.take(np.union1d(furthest, ends))
    extreme = extreme.reweighted(extreme.weights * sample.weights.sum() / total)
    sample = concatenate([sample, extreme])
    order = np.random.default_rng(seed).permutation(len(sample))
    return Dataset(blocks, sample.take(order), float(total))


def _merged(rows: Rows) -> Totals:
    return ([merge_repeats(rows)],)


def _outside(low: Array, high: Array, rows: Rows) -> Totals:
    y = rows.y[0]
    outside = ((y < low) & (y > -np.inf)) | (y > high)
    return rows.weights.sum(), [rows.take(outside.any(0))]


def merge_repeats(rows: Rows) -> Rows:
    """Rows with covariates rarely repeat, so they are not worth sorting."""
    return rows if rows.designs or not len(rows) else distinct(rows)


def distinct(rows: Rows) -> Rows:
    """Distinct rows in ascending order, with their weights added up."""
    arrays = rows.arrays()
    keys = rows.y[0]
    if len(arrays) > 1:
        keys = np.concatenate([array.reshape(-1, len(rows)) for array in arrays])
    if np.isnan(keys.min()):  # two empty cells are alike
        keys = np.where(np.isnan(keys), np.inf, keys)
    if len(keys) == 1 and keys.min() >= 0 and keys.max() < 4 * len(rows):
        counts = keys[0].astype(np.intp)
        if (counts == keys[0]).all():  # a tally needs no sorting
            tally = np.bincount(counts, rows.weights[0])
            seen = np.flatnonzero(tally)
            return replace(rows, y=seen.astype(float)[None, None], weights=tally[seen][None])
    order = np.lexsort(keys[::-1]) if len(keys) > 1 else np.argsort(keys[0])
    ordered = keys[:, order]
    firsts = np.flatnonzero(np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(0)])
    weights = np.add.reduceat(rows.weights[0, order], firsts)
    return rows.take(order[firsts]).reweighted(weights[None])
