"""The distribution that a model's parameter values describe: densities, quantiles and draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmle.arrays import Array
from pmle.backend import rowwise
from pmle.backend.jets import log_sum
from pmle.backend.rowwise import Limits, Part
from pmle.backend.sweep import Frame, Sweep, whitener
from pmle.data.rows import BLOCK_FLOATS, Rows, unweighted
from pmle.families.continuous import NORMAL
from pmle.model import GaussianSpec, GeneralSpec, Model
from pmle.model.gaussian import Gaussians
from pmle.model.general import Parameter
from pmle.model.suitability import truncation_limits

_SUMMED_COUNTS = 5000
_NEARLY_INFINITE = 1e8
_EVERYTHING = np.full((1, 1), -np.inf), np.full((1, 1), np.inf)


@dataclass(frozen=True)
class Univariate:
    """Parameters, arguments and results all broadcast to (batch, rows)."""

    parts: list[Part]
    limits: Limits | None = None

    @property
    def is_discrete(self) -> bool:
        return self.parts[0].family.support.whole

    def marginal(self, column: int) -> "Univariate":
        return self

    def _log_kept(self) -> Array | float:
        return rowwise.log_between(self.parts, *self.limits).value if self.limits else 0.0

    def log_joint(self, rows: Rows) -> list[Array]:
        """log P(component, row)"""
        y, kept = rows.y[:, 0], self._log_kept()
        logs = [jet.value - kept for jet in rowwise.joint(self.parts, rows, self.limits)]
        if self.limits is None:
            return logs
        lower, upper = self.limits
        outside = rows.exact & ((y <= lower if self.is_discrete else y < lower) | (y > upper))
        return [np.where(outside, -np.inf, log) for log in logs]

    def log_density(self, rows: Rows) -> Array:
        return log_sum(self.log_joint(rows))[0]

    def log_between(self, lower: Array, upper: Array) -> Array:
        if self.limits:
            lower, upper = np.clip(lower, *self.limits), np.clip(upper, *self.limits)
        return np.minimum(rowwise.log_between(self.parts, lower, upper).value - self._log_kept(), 0)

    def below(self, y: Array) -> Array:
        """P(Y <= y)"""
        return np.exp(self.log_between(_EVERYTHING[0], y))

    def above(self, y: Array) -> Array:
        return np.exp(self.log_between(y, _EVERYTHING[1]))

    def quantile(self, level: Array) -> Array:
        return first_reaching(lambda y: self.below(y) >= level)

    def moments(self) -> tuple[Any, Any]:
        """The mean and variance without truncation; NaN where they do not exist."""
        each = [part.family.moments(**part.values()) for part in self.parts]
        weights = [part.weight for part in self.parts]
        mean = sum(w * own for w, (own, _) in zip(weights, each))
        return mean, sum(
            w * (spread + (own - mean) ** 2) for w, (own, spread) in zip(weights, each)
        )

    def mean(self) -> Array:
        """Under truncation: median + ∫ P(Y > y) above it - ∫ P(Y <= y) below it."""
        mean = self.moments()[0]
        if self.limits is None:
            return mean
        levels = np.array([1e-13, 0.25, 0.5, 0.75, 1 - 1e-13])[:, None, None]
        first, lower, middle, upper, last = self.quantile(levels)
        total = middle
        for side, quartile, end, tail in (
            (1, upper, last, self.above),
            (-1, lower, first, self.below),
        ):
            for distance, width in self._grid(
                np.abs(quartile - middle), np.abs(end - middle), side
            ):
                total = total + side * (width * tail(middle + side * distance)).sum(0)
        bounded = np.isfinite(self.limits[0]) & np.isfinite(self.limits[1])
        return np.where(np.isnan(mean) & ~bounded, np.nan, total)

    def _grid(self, unit: Array, length: Array, side: int) -> Iterator[tuple[Array, Array]]:
        """Points and widths to integrate from 0 to `length`, a few at a time along a new axis."""
        is_sum = self.is_discrete and length.max() < _SUMMED_COUNTS
        nodes, weights = np.polynomial.legendre.leggauss(64)
        if is_sum:
            nodes = weights = np.arange(length.max()) + (side < 0)
        size, span = max(BLOCK_FLOATS // (8 * length.size), 1), np.log1p(length / unit)
        for start in range(0, len(nodes), size):
            node, weight = (array[start : start + size, None, None] for array in (nodes, weights))
            distance = node if is_sum else unit * np.expm1(span * (node + 1) / 2)
            yield distance, np.ones(1) if is_sum else weight * span / 2 * (distance + unit)

    def _pick(self, chosen: Array) -> "Univariate":
        """The distributions of the chosen cells of a (batch, rows) array, as one row each."""

        def flat(values: Array) -> Array:
            return (
                values if values.size == 1 else np.broadcast_to(values, chosen.shape)[chosen][None]
            )

        parts = [
            replace(
                part,
                inputs={name: flat(values) for name, values in part.inputs.items()},
                log_weight=None if part.log_weight is None else flat(part.log_weight),
            )
            for part in self.parts
        ]
        return Univariate(parts, self.limits and (flat(self.limits[0]), flat(self.limits[1])))

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], tries: int = 20) -> Array:
        """(batch, 1, rows)"""
        y = np.empty(shape)
        if len(self.parts) == 1:
            y[:] = self.parts[0].family.draw(rng, shape, **self.parts[0].values())
        else:
            chosen = _choose(rng, [part.weight for part in self.parts], shape)
            for k, part in enumerate(self.parts):
                own = Univariate([part])._pick(chosen == k)
                y[chosen == k] = own.draw(rng, (1, int((chosen == k).sum()))).ravel()
        if self.limits and (refused := (y <= self.limits[0]) | (y > self.limits[1])).any():
            again, size = self._pick(refused), (1, int(refused.sum()))
            if tries and refused.mean() < 0.95:
                y[refused] = again.draw(rng, size, tries - 1).ravel()
            else:
                y[refused] = again.quantile(rng.random(size)).ravel()
        return y[:, None]


def _choose(rng: np.random.Generator, weights: list[Array], shape: tuple[int, int]) -> Array:
    uniform = rng.random(shape)
    return (uniform > np.cumsum(np.broadcast_arrays(*weights), 0)[:-1]).sum(0)


def first_reaching(reached: Callable[[Array], Array]) -> Array:
    """The least float at which a monotone condition holds, by bisection on the floats' order."""

    def as_float(rank: Array) -> Array:
        return np.sign(rank) * np.abs(rank).view(float)

    # Each round tries several points at once along a new axis, as far as that comes cheap.
    shape = reached(np.zeros((1, 1))).shape
    bits = 4 if np.prod(shape) <= 200 else 1
    probes = np.arange(1, 2**bits).reshape(-1, *[1] * len(shape))
    top = np.array(1e150).view(np.int64)
    below = np.full(shape, -(2**63), np.int64)  # the greatest rank at which it does not hold
    for shift in range(64 - bits, -1, -bits):  # sums wrap around only where they end in range
        failing = (~reached(as_float(np.clip(below + (probes << shift), -top, top)))).sum(0)
        below = below + (failing << shift)
    return as_float(np.minimum(np.maximum(below, -top), top - 1) + 1)


@dataclass(frozen=True)
class Multivariate:
    mixture: Gaussians  # with a batch axis

    def marginal(self, column: int) -> Univariate:
        w, mu, _ = self.mixture
        sigma = np.sqrt(self.mixture.variances)
        return Univariate(
            [
                Part(
                    NORMAL,
                    {"mu": mu[:, k, column, None], "sigma": sigma[:, k, column, None]},
                    log_weight=np.log(w[:, k, None]),
                )
                for k in range(w.shape[1])
            ]
        )

    def log_joint(self, rows: Rows) -> list[Array]:
        mu = self.mixture.mu
        frame = Frame(mu[0, 0], np.ones(mu.shape[-1]), correlated=True, tied=False)
        sweep = Sweep(frame, self.mixture, whitener(self.mixture.cov, True), direct=True)
        return list(sweep.log_joint_by_block(rows).swapaxes(0, 1))

    def log_density(self, rows: Rows) -> Array:
        return log_sum(self.log_joint(rows))[0]

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """(batch, columns, rows)"""
        w, mu, cov = self.mixture
        chosen = _choose(rng, list(w.T[..., None]), shape)[:, None]
        z = rng.standard_normal((shape[0], mu.shape[-1], shape[1]))
        y, factor = np.empty_like(z), np.linalg.cholesky(cov)
        for k in range(w.shape[1]):
            np.copyto(y, mu[:, k, :, None] + factor[:, k] @ z, where=chosen == k)
        return y


def distribution(
    model: Model, values: Array, rows: Rows | None = None
) -> Univariate | Multivariate:
    """`values` is (batch, entries). `rows` gives the covariates, if the model has any."""
    if isinstance(model, GaussianSpec):
        gaussians = Multivariate(model.from_values(values))
        return gaussians if len(model.columns) > 1 else gaussians.marginal(0)
    rows = unweighted(np.zeros((1, 1, 1))) if rows is None else rows
    parts = []
    for k, component in enumerate(model.components):
        inputs = {p.name: _natural(model, k, p, values, rows) for p in component.parameters}
        log_weight = np.log(values[:, model.places[k, "w"]]) if model.is_mixture else None
        family = component.family.at(inputs)
        # A batch has one family, so members at an infinite shape take a very large one.
        inputs = {name: np.where(x == np.inf, _NEARLY_INFINITE, x) for name, x in inputs.items()}
        parts.append(Part(family, inputs, log_weight=log_weight))
    return Univariate(parts, truncation_limits(model, rows) if model.is_truncated else None)


def _natural(model: GeneralSpec, k: int, p: Parameter, values: Array, rows: Rows) -> Array:
    if p.column:
        return rows.known[p.column]
    own = values[:, model.places[k, p.name]]
    if not p.formula:
        return own
    linear = np.linalg.solve(model.designs[p.formula].basis, own.T).T @ rows.designs[p.formula]
    natural = p.link.inverse(linear + rows.known[p.offset] if p.offset else linear)
    return np.where((natural >= p.range.lower) & (natural <= p.range.upper), natural, np.nan)
