"""Tells whether two fits are of the same observations."""

import numpy as np

from pmle.data.rows import CLASS, Blocks, Rows, Totals

# Saved runs hold fingerprints, so the hash must never change.
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)  # from SplitMix64
_ROUNDS = 2


def fingerprint(blocks: Blocks) -> list[float]:
    """Equal for the same observations, in any row order and with repeats as weights or not."""
    return [float(total) for total in blocks.sum(_weighted_hashes)]


def _weighted_hashes(rows: Rows) -> Totals:
    upper = rows.y[0, :1] if rows.upper is None else rows.upper
    limits = np.concatenate([rows.y[0], upper]) + 0.0  # adding 0 turns -0.0 into 0.0
    limits[np.isnan(limits)] = np.nan  # NaN has many bit patterns
    if CLASS in rows.known:  # labels are part of what the likelihood explains
        limits = np.concatenate([limits, rows.known[CLASS]])
    hashes = np.zeros(len(rows), np.uint64)
    for bits in np.ascontiguousarray(limits).view(np.uint64):
        for _ in range(_ROUNDS):
            mixed = hashes ^ bits ^ (hashes >> np.uint64(29))
            hashes = mixed * _MULTIPLIER + (bits >> np.uint64(32))
    return rows.weights.sum(), rows.weights[0] @ (hashes / 2.0**64)
