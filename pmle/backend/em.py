"""An EM step for any densities that have an M-step, on rows that are in memory."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Expectation
from pmle.backend.distribution import distribution
from pmle.backend.mixtures import softmax
from pmle.backend.terms import TermDensities
from pmle.data.rows import BLOCK_FLOATS, Blocks, Rows
from pmle.model import Model

_BATCH_FLOATS = 16 * BLOCK_FLOATS  # that the members of a batch which step together may touch


@dataclass(frozen=True)
class RowwiseEM:
    model: Model
    densities: TermDensities

    def step(self, values: Array, blocks: Blocks) -> Expectation:
        assert isinstance(blocks, Rows)
        parts = -(-len(values) * len(blocks) * self.densities.floats_per_row // _BATCH_FLOATS)
        batches = np.array_split(np.arange(len(values)), min(parts, len(values)))
        stepped = [self._step(values[which], blocks.members(which)) for which in batches]
        return Expectation(*map(np.concatenate, zip(*stepped)))

    def _step(self, values: Array, rows: Rows) -> Expectation:
        model = self.model
        log_joint = distribution(model, values, rows).log_joint(rows)
        odds, total, log_density = softmax(np.stack(np.broadcast_arrays(*log_joint), 1))
        log_likelihood = np.vecdot(log_density, rows.weights)
        log_likelihood[self.densities.is_collapsed(values) | np.isinf(log_likelihood)] = np.nan
        memberships = odds * (rows.weights / total)[:, None]
        sizes, stepped = memberships.sum(-1), values.copy()
        if len(sound := np.flatnonzero(np.isfinite(log_likelihood))):
            own = values[sound], memberships[sound], rows.members(sound)
            stepped[sound] = self.densities.maximise(*own)
        if len(model.weight_positions):
            stepped[:, model.weight_positions] = model.mixing.estimate(sizes)
        return Expectation(stepped, log_likelihood, sizes)

    def feasible(self, values: Array) -> Array:
        return self.densities.feasible(values)

    def units(self, values: Array) -> Array:
        units, weights = np.array(self.densities.units(values)), self.model.weight_positions
        units[:, weights] = np.sqrt(values[:, weights])
        return units

    def least_gain(self, before: Array, after: Expectation) -> float:
        """Each entry's unit is about the standard error that one observation gives it."""
        steps = (after.values - before) / self.units(before)
        return float(after.sizes.min() * np.nansum(steps**2) / 2)

    def in_single_precision(self) -> "RowwiseEM":
        return self
