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
from pmle.parallel.threads import in_threads

_BATCH_FLOATS = BLOCK_FLOATS  # responsibilities of the members of a batch that step together
_LEAST_SINGLE = -60.0  # log-odds; not far below, single precision leaves its fast, normal range


@dataclass
class RowwiseEM:
    model: Model
    densities: TermDensities
    precision: type = np.float64  # of the levels' indicators, and so of a latent class's E-step
    _latest: tuple[Rows, Rows] | None = None  # the last step's rows, without and with indicators

    def step(self, values: Array, blocks: Blocks) -> Expectation:
        assert isinstance(blocks, Rows)
        rows = self._with_indicators(blocks) if self.model.parts else blocks
        floats = len(values) * len(rows) * self.model.classes
        batches = np.array_split(
            np.arange(len(values)), min(-(-floats // _BATCH_FLOATS), len(values))
        )
        stepped = in_threads(lambda own: self._step(values[own], rows.members(own)), batches)
        return Expectation(*map(np.concatenate, zip(*stepped)))

    def _with_indicators(self, rows: Rows) -> Rows:
        if self._latest is None or self._latest[0] is not rows:
            self._latest = rows, self.model.plain.every_level.with_indicators(rows, self.precision)
        return self._latest[1]

    def _step(self, values: Array, rows: Rows) -> Expectation:
        model = self.model
        log_joint = distribution(model, values, rows).log_joint(rows)
        joint = np.stack(np.broadcast_arrays(*log_joint), 1)
        floor = _LEAST_SINGLE if joint.dtype == np.float32 else None
        memberships, total, log_density = softmax(joint, floor=floor)
        log_likelihood = np.vecdot(log_density, rows.weights)
        log_likelihood[self.densities.is_collapsed(values) | np.isinf(log_likelihood)] = np.nan
        memberships *= (rows.weights / total).astype(joint.dtype)[:, None]
        sizes, stepped = memberships.sum(-1).astype(float), values.copy()
        if (is_sound := np.isfinite(log_likelihood)).any():
            sound = (
                slice(None) if is_sound.all() else np.flatnonzero(is_sound)
            )  # a slice copies nothing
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
        return RowwiseEM(self.model, self.densities, np.float32)
