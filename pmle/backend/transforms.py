"""PyMC's transforms for the named parameters, from a free vector to a variable's whole array.

The free vector is zero at the start and is measured in standard errors, so that `find_MAP` and
NUTS work in any units. Held and shared elements have no coordinate in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from pmle.arrays import Array, Tensor
from pmle.backend.gaussian.decomposed import Decomposed
from pmle.model import Model
from pmle.model.gaussians import GaussianStructure
from pmle.model.variables import covariance_matrices, partly_tied, simplexes

_RIDGE = 1e-9  # of each coordinate's own spread; it keeps the axes invertible
_BELOW_FLOOR = 1 - 1e-8  # so that an estimate on the floor lies inside the transform's range


@dataclass(frozen=True)
class _Interval:
    """One entry for each coordinate, between limits that may be infinite."""

    entries: Array
    lower: Array
    upper: Array

    @property
    def size(self) -> int:
        return len(self.entries)

    def forward(self, values: Tensor) -> Tensor:
        below, above = np.isfinite(self.lower).all(), np.isfinite(self.upper).all()
        if below and above:
            return pt.log(values - self.lower) - pt.log(self.upper - values)
        if below or above:
            return pt.log(values - self.lower if below else self.upper - values)
        return values

    def backward(self, free: Tensor) -> tuple[Tensor, Tensor]:
        below, above = np.isfinite(self.lower).all(), np.isfinite(self.upper).all()
        if below and above:
            width = self.upper - self.lower
            log_slopes = np.log(width) - pt.softplus(free) - pt.softplus(-free)
            return self.lower + width * pt.sigmoid(free), log_slopes.sum()
        if below or above:
            return self.lower + pt.exp(free) if below else self.upper - pt.exp(free), free.sum()
        return free, pt.constant(np.float64(0))


@dataclass(frozen=True)
class _Simplex:
    """Log-odds against the first entry."""

    entries: Array
    total: float

    @property
    def size(self) -> int:
        return len(self.entries) - 1

    def forward(self, values: Tensor) -> Tensor:
        return pt.log(values[1:]) - pt.log(values[0])

    def backward(self, free: Tensor) -> tuple[Tensor, Tensor]:
        log_shares = pt.special.log_softmax(pt.concatenate([np.zeros(1), free]), axis=0)
        return np.float64(self.total) * pt.exp(log_shares), log_shares.sum()


@dataclass(frozen=True)
class _Covariance:
    """The Cholesky factor of what lies above the floor, with the logarithm of its diagonal."""

    entries: Array  # the whole matrix, flattened
    columns: int
    floor: Array

    @property
    def size(self) -> int:
        return self.columns * (self.columns + 1) // 2

    def forward(self, values: Tensor) -> Tensor:
        factor = pt.linalg.cholesky(values.reshape((self.columns, self.columns)) - self.floor)
        return pt.concatenate(
            [pt.log(pt.diagonal(factor)), factor[np.tril_indices(self.columns, -1)]]
        )

    def backward(self, free: Tensor) -> tuple[Tensor, Tensor]:
        logs, below = free[: self.columns], free[self.columns :]
        factor = pt.diag(pt.exp(logs))[np.tril_indices(self.columns, -1)].set(below)
        powers = self.columns + 1.0 - np.arange(self.columns)
        return (self.floor + factor @ factor.T).ravel(), logs @ powers + self.columns * np.log(2)


@dataclass(frozen=True)
class _PartlyTied:
    """Volumes, shapes and orientations about the start, as `Decomposed` describes them."""

    entries: Array  # the whole variable, flattened
    about: Decomposed

    @property
    def size(self) -> int:
        return len(np.unique(self.about.owners))

    def forward(self, values: Tensor) -> Tensor:
        about, (count, columns) = self.about, self.about.logs.shape
        values, cells = values.reshape((count, -1)), []
        for k in range(count):
            own = k % len(about.frame)
            if not about.structure.is_correlated:
                logs, x = pt.log(values[k]), pt.as_tensor(about.eye)
            elif about.has_axes:
                cov = values.reshape((count, columns, columns))
                if k == own:
                    blend = np.sqrt(np.arange(1, count + 1)) / pt.trace(cov, axis1=1, axis2=2)
                    is_common = len(about.frame) == 1
                    axes = pt.linalg.eigh(pt.tensordot(blend, cov, 1) if is_common else cov[k])[1]
                    turn = about.inverse_frame[own] @ axes
                    x = -4 * pt.linalg.inv(about.eye + turn * pt.sign(pt.diagonal(turn)))
                logs = pt.log((axes * (cov[k] @ axes)).sum(0)) / 2
            else:
                factor = pt.linalg.cholesky(values[k].reshape((columns, columns)))
                logs = pt.log(pt.diagonal(factor))
                x = about.inverse_frame[own] @ factor / pt.diagonal(factor)
            cells.append(np.linalg.inv(about.design) @ (logs - about.logs[k]))
            if about.structure.is_correlated:
                cells.append(x[about.below] / about.units[own])
        return pt.concatenate(cells)[np.unique(self._owners, return_index=True)[1]]

    @property
    def _owners(self) -> Array:
        """By component: those of its volume and shape, and then those of its orientation."""
        return self.about.owners[:, np.argsort(~self.about.on_diagonal, kind="stable")]

    def backward(self, free: Tensor) -> tuple[Tensor, Tensor]:
        about, columns = self.about, len(self.about.eye)
        places = np.unique(self._owners, return_inverse=True)[1]
        logs = about.logs + free[places[:, :columns]] @ about.design.T
        log_jacobian = pt.constant(np.float64(0))
        if not about.structure.is_correlated:
            return pt.exp(logs).ravel(), log_jacobian
        frames, powers = [], 2.0 * (columns - np.arange(columns))
        for k, (frame, units) in enumerate(zip(about.frame, about.units)):
            x = pt.as_tensor(0 * about.eye)[about.below].set(free[places[k, columns:]] * units)
            if about.has_axes:
                half = about.eye - (x - x.T) / 2
                frames.append(frame @ pt.linalg.solve(half, half.T))
                log_jacobian -= (columns - 1) * pt.log(pt.linalg.det(half))
            else:
                frames.append(frame @ (about.eye + x))
                variances = frames[k] ** 2 @ pt.exp(2 * logs[k])
                log_jacobian += logs[k] @ powers - (columns + 1) * pt.log(variances).sum() / 2
        factors = pt.stack(frames) * pt.exp(logs)[:, None]
        return (factors @ factors.mT).ravel(), log_jacobian


_Block = _Interval | _Simplex | _Covariance | _PartlyTied


@dataclass(frozen=True, eq=False, repr=False)
class Standardised(Transform):
    """unconstrained coordinates = origin + axes @ free vector"""

    blocks: Sequence[_Block]
    held: Array  # the variable's held values
    reads: Array  # for each element, its place among the blocks' values and then the held ones
    origin: Array
    axes: Array

    name = "standardised"

    @property
    def ndim_supp(self) -> int:
        return self.reads.ndim

    def unconstrained(self, variable: Tensor) -> Tensor:
        values = variable.ravel()
        places = self.reads.ravel().tolist()
        coordinates, first = [], 0
        for block in self.blocks:
            # A symmetric matrix reads one of each pair of its cells.
            _, firsts, cells = np.unique(block.entries, return_index=True, return_inverse=True)
            elements = [places.index(first + place) for place in firsts[cells]]
            coordinates.append(block.forward(values[np.array(elements)]))
            first += len(block.entries)
        return pt.concatenate(coordinates)

    def _constrained(self, free: Tensor) -> tuple[Tensor, Tensor]:
        coordinates = self.origin + pt.dot(self.axes, free)
        values, log_jacobian, first = [], np.log(np.abs(np.diag(self.axes))).sum(), 0
        for block in self.blocks:
            own, own_jacobian = block.backward(coordinates[first : first + block.size])
            values.append(own)
            log_jacobian += own_jacobian
            first += block.size
        whole = pt.concatenate([*values, self.held])[self.reads]
        return pt.specify_shape(whole, self.reads.shape), log_jacobian

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        free = pt.dot(np.linalg.inv(self.axes), self.unconstrained(value) - self.origin)
        # PyMC jitters the start in `floatX`, which is precise enough for standard errors.
        return pt.specify_shape(free.astype(pytensor.config.floatX), self.origin.shape)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._constrained(value)[0]

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._constrained(value)[1]


def standardised(
    model: Model, positions: Array, limits: Array, start: Array, probes: Array, step: float
) -> Standardised:
    """The transform of the variable with the entries `positions`.

    `limits` is (2, entries). `probes` (axes, entries) are the values `step` standard errors from
    `start`, along each axis of the estimate's covariance.
    """
    sources = model.sources[positions]
    blocks = _blocks(model, np.unique(sources), limits, start)
    free = np.concatenate([block.entries for block in blocks])
    held = np.setdiff1d(sources, free)
    order = [*free.tolist(), *held.tolist()]
    reads = np.vectorize(order.index)(sources)
    unscaled = Standardised(blocks, start[held], reads, np.empty(0), np.empty(0))
    variable = pt.tensor(shape=positions.shape, dtype="float64")
    unconstrained = pytensor.function([variable], unscaled.unconstrained(variable))
    origin = unconstrained(np.asarray(start[positions])).copy()
    shifts = np.array([unconstrained(np.asarray(probe[positions])) - origin for probe in probes])
    spreads = np.linalg.norm(shifts, axis=0) / step
    ridge = np.where(spreads > 0, _RIDGE * spreads, 1.0)  # a value at a bound has no error
    axes = np.linalg.qr(np.vstack([shifts / step, np.diag(ridge)]), "r").T
    return replace(unscaled, origin=origin, axes=axes * np.sign(np.diag(axes)))


def _blocks(model: Model, own: Array, limits: Array, start: Array) -> list[_Block]:
    if own[0] in (tied := partly_tied(model)):
        structure = GaussianStructure(model.plain)
        cov = structure.from_values(model.to_plain(start)).cov
        return [_PartlyTied(tied.ravel(), Decomposed(structure, cov))]
    blocks: list[_Block] = [
        _Simplex(entries, total) for entries, total in simplexes(model) if entries[0] in own
    ]
    blocks += [
        _Covariance(matrix.ravel(), len(matrix), np.diag(_BELOW_FLOOR * model.least_spreads**2))
        for matrix in covariance_matrices(model)
        if matrix[0, 0] in own
    ]
    taken = {entry for block in blocks for entry in block.entries.tolist()}
    alike: dict[tuple[bool, ...], list[int]] = {}
    for position in own.tolist():
        if position not in taken and model.entries[position].fixed is None:
            alike.setdefault(tuple(np.isfinite(limits[:, position])), []).append(position)
    return blocks + [_Interval(np.array(group), *limits[:, group]) for group in alike.values()]
