"""The distribution that a model's parameter values describe: densities, quantiles and draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.e_step import EStep, Features, whitener
from pmle.backend.mixtures import log_sum
from pmle.backend.univariate import rowwise
from pmle.backend.univariate.rowwise import Free, Part
from pmle.backend.weights import log_weights
from pmle.data.rows import BLOCK_FLOATS, Rows, unweighted
from pmle.families.bounded import UNIFORM
from pmle.families.continuous import NORMAL
from pmle.families.discrete import BETA_BINOMIAL
from pmle.model import Model
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.model.levels import Levels
from pmle.model.observation import Window
from pmle.model.parameters import Parameter

_SUMMED_COUNTS = 5000
_SAME_WEIGHT = 6  # decimals; classes that agree in these are ordered by their next entry
_NEARLY_INFINITE = 1e8
_LOG_OF_ZERO = -1e300  # finite, so that a level which a row does not have adds 0
_EVERYTHING = np.full((1, 1), -np.inf), np.full((1, 1), np.inf)


@dataclass(frozen=True)
class Univariate:
    """Parameters, arguments and results all broadcast to (batch, rows)."""

    parts: list[Part]
    limits: Window | None = None

    @property
    def is_discrete(self) -> bool:
        return self.parts[0].family.support.whole

    @property
    def has_atom_at_zero(self) -> bool:
        return any(part.family.atom_at_zero for part in self.parts)

    def marginal(self, column: int) -> "Univariate":
        return self

    def _log_by_part(self, lower: Array, upper: Array) -> list[Array]:
        """log P(component, lower < Y <= upper), without truncation."""
        return [
            rowwise.probability(part, lower, upper, 0).value + part.log_weight
            for part in self.parts
        ]

    def shares(self) -> list[Array]:
        """Each component's part of what is seen."""
        if self.limits is None:
            return [part.weight for part in self.parts]
        return list(log_sum(self._log_by_part(*self.limits))[1])

    def _log_untruncated(self, lower: Array, upper: Array) -> Array:
        logs = self._log_by_part(lower, upper)
        return logs[0] if len(logs) == 1 else log_sum(logs)[0]

    def _log_kept(self) -> Array | float:
        return self._log_untruncated(*self.limits) if self.limits else 0.0

    def log_joint(self, rows: Rows) -> list[Array]:
        """log P(component, row)"""
        y, kept = rows.y[:, 0], self._log_kept()
        each = rowwise.log_likelihoods(self.parts, rows, self.limits)
        logs = [own.value + (part.log_weight - kept) for part, own in zip(self.parts, each)]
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
        return np.minimum(self._log_untruncated(lower, upper) - self._log_kept(), 0)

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
                log_weight=flat(part.log_weight),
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
            chosen = _choose(rng, self.shares(), shape)
            for k, part in enumerate(self.parts):
                alone = replace(part, log_weight=np.zeros((1, 1)))
                own = Univariate([alone], self.limits)._pick(chosen == k)
                y[chosen == k] = own.draw(rng, (1, int((chosen == k).sum()))).ravel()
            return y[:, None]
        if self.limits and (refused := (y <= self.limits[0]) | (y > self.limits[1])).any():
            again, size = self._pick(refused), (1, int(refused.sum()))
            if tries and refused.mean() < 0.95:
                y[refused] = again.draw(rng, size, tries - 1).ravel()
            else:
                y[refused] = again.quantile(rng.random(size)).ravel()
        return y[:, None]


def mixed_by_shares(parts: list[Part], window: Window) -> Univariate:
    """From parts whose weights are shares of the window: w[k] ∝ share[k] / P[k](window)."""
    logs = []
    for part in parts:
        inside = rowwise.probability(part, *window, 0).value
        logs.append(np.where(inside == -np.inf, -np.inf, part.log_weight - inside))
    total = log_sum(logs)[0]
    return Univariate([replace(p, log_weight=log - total) for p, log in zip(parts, logs)], window)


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
    correlated: bool = True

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

    def _e_step(self) -> EStep:
        _, mu, cov = self.mixture
        features = Features(mu[0, 0], np.ones(mu.shape[-1]), self.correlated, tied=False)
        return EStep(features, self.mixture, whitener(cov, self.correlated), direct=True)

    def log_joint(self, rows: Rows) -> list[Array]:
        return list(self._e_step().log_joint_by_block(rows).swapaxes(0, 1))

    def least_seen(self, rows: Rows, memberships: Array) -> Array:
        """The least share of its variance in any direction that the seen cells determine."""
        e_step = self._e_step()
        hidden = sum(
            e_step.completed(rows.y[..., which]).scatter_in_gaps(memberships[..., which])
            for which in rows.slices(e_step.width)
        )
        standardised = np.nan_to_num(e_step.whitener @ hidden @ e_step.whitener.mT)
        return 1 - np.linalg.eigvalsh(standardised)[..., -1] / memberships.sum(-1)

    def regression(self, rows: Rows, column: int) -> tuple[Array, Array]:
        """An empty column's mean and spread given the seen cells: (batch, components, rows)"""
        e_step = self._e_step()
        blocks = (rows.take(which) for which in rows.slices(e_step.width))
        found = [e_step.completed(block.y).of_column(column) for block in blocks]
        shifts, variances = np.concatenate(found, -1)
        return self.mixture.mu[..., column, None] + shifts, np.sqrt(variances)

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


@dataclass(frozen=True)
class Categories:
    p: Array  # (batch, levels)

    def marginal(self, column: int) -> Univariate:
        raise TypeError("levels have no order, and so no distribution function")

    def log_joint(self, rows: Rows) -> list[Array]:
        return [self.log_density(rows)]

    def log_density(self, rows: Rows) -> Array:
        codes = np.nan_to_num(rows.y[:, 0]).astype(int)
        return np.take_along_axis(np.log(self.p), codes, 1)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        return _choose(rng, list(self.p.T[..., None]), shape)[:, None].astype(float)


@dataclass(frozen=True)
class Reweighted:
    """The components of `model.plain` under labels, beside noise, or with weights by row."""

    model: Model
    plain: Array  # (batch, its entries)
    log_weights: Array  # (batch, classes, rows or 1)
    rows: Rows

    def marginal(self, column: int) -> Univariate:
        equal = distribution(self.model.plain, self.plain, self.rows).marginal(column)
        parts = list(equal.parts)
        if self.model.mixing.has_noise:
            parts.append(self._noise(column))
        logs = self.log_weights.swapaxes(0, 1)
        return replace(equal, parts=[replace(p, log_weight=log) for p, log in zip(parts, logs)])

    def _noise(self, column: int) -> Part:
        lower, upper = (np.full((1, 1), end) for end in self.model.mixing.box[column])
        if self.model.is_whole(column):  # every count from 0 to n is as likely
            one = np.ones((1, 1))
            return Part(BETA_BINOMIAL, {"n": np.floor(upper), "alpha": one, "beta": one})
        return Part(UNIFORM, {"lower": lower, "upper": upper})

    def log_joint(self, rows: Rows) -> list[Array]:
        mixing, logs = self.model.mixing, self.log_weights
        equal = distribution(self.model.plain, self.plain, self.rows).log_joint(rows)
        densities = [log + np.log(self.model.count) for log in equal]
        densities += [mixing.log_noise(rows)] if mixing.has_noise else []
        logs = logs + mixing.log_allowed(rows) if mixing.labels else logs
        return [density + logs[:, k] for k, density in enumerate(densities)]

    def log_density(self, rows: Rows) -> Array:
        return log_sum(self.log_joint(rows))[0]

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        return self.draw_with_classes(rng, shape)[0]

    def draw_with_classes(
        self, rng: np.random.Generator, shape: tuple[int, int]
    ) -> tuple[Array, Array]:
        """(batch, columns, rows) and (batch, rows)"""
        model, plain = self.model, self.model.plain
        classes = _choose(rng, list(np.exp(self.log_weights).swapaxes(0, 1)), shape)
        y = np.zeros((shape[0], len(model.columns), shape[1]))
        if model.mixing.has_noise:
            lower, upper = np.array(model.mixing.box).T[..., None]
            y[:] = rng.uniform(lower, upper, y.shape)
            whole = [model.is_whole(column) for column in range(len(model.columns))]
            y[:, whole] = np.rint(y[:, whole])
        for k, only in enumerate(np.eye(model.count)):
            values = self.plain.copy()
            values[:, plain.weight_positions] = only
            with np.errstate(divide="ignore"):
                drawn = distribution(plain, values, self.rows).draw(rng, shape)
            np.copyto(y, drawn, where=classes[:, None] == k)
        return y, classes


@dataclass(frozen=True)
class LatentClasses:
    w: Array  # (batch, classes)
    levels: Levels
    values: Array  # (batch, entries)
    measured: dict[int, Univariate]  # each column of numbers, as a mixture of the classes

    def marginal(self, column: int) -> Univariate:
        if column not in self.measured:
            raise TypeError("levels have no order, and so no distribution function")
        return self.measured[column]

    def chances(self, column: int) -> Array:
        """(batch, classes, levels), for a categorical column."""
        return self.values[:, self.levels.by_column[column]]

    def log_joint(self, rows: Rows) -> list[Array]:
        p = self.values[:, self.levels.entries]
        log_p = np.log(p, out=np.full(p.shape, _LOG_OF_ZERO), where=p != 0)
        blocks = (rows.take(which) for which in rows.slices(len(self.levels) + 1))
        joint = np.concatenate([log_p @ self.levels.indicators(block) for block in blocks], -1)
        if not p.all():
            joint[joint <= _LOG_OF_ZERO] = -np.inf
        joint += np.log(self.w)[..., None]
        for column, mixture in self.measured.items():
            y = rows.y[:, column]
            for k, part in enumerate(mixture.parts):
                own = rowwise.density(part, y, 0, None, guard=True).value
                np.add(joint[:, k], own, out=joint[:, k], where=~np.isnan(y))
        return list(joint.swapaxes(0, 1))

    def log_density(self, rows: Rows) -> Array:
        return log_sum(self.log_joint(rows))[0]

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """(batch, columns, rows)"""
        chosen = _choose(rng, list(self.w.T[..., None]), shape)
        y = np.empty((shape[0], len(self.levels.by_column) + len(self.measured), shape[1]))
        for column in self.levels.by_column:
            p = self.chances(column)
            by_row = [np.take_along_axis(p[..., i], chosen, 1) for i in range(p.shape[-1])]
            y[:, column] = _choose(rng, by_row, shape)
        for column, mixture in self.measured.items():
            for k, part in enumerate(mixture.parts):
                own, size = Univariate([part])._pick(chosen == k), (1, int((chosen == k).sum()))
                y[:, column][chosen == k] = own.draw(rng, size).ravel()
        return y


type Distribution = Univariate | Multivariate | Categories | LatentClasses | Reweighted


def distribution(model: Model, values: Array, rows: Rows | None = None) -> Distribution:
    """`values` is (batch, entries). `rows` gives the covariates, if the model has any."""
    if not model.mixing.is_plain:
        rows = unweighted(np.zeros((1, 1, 1))) if rows is None else rows
        reweighted = Reweighted(
            model, model.to_plain(values), log_weights(model, values, rows), rows
        )
        # A window's probability depends on the weights, so there they go into the parts.
        return reweighted.marginal(0) if model.is_truncated else reweighted
    if model.parts:
        measured = {
            column: distribution(own, values[:, entries]).marginal(0)
            for column, own, entries in model.measured
        }
        return LatentClasses(values[:, model.weight_positions], model.every_level, values, measured)
    if model.levels:
        return Categories(values)
    if len(model.columns) > 1:
        structure = GaussianStructure(model)
        return Multivariate(structure.from_values(values), structure.is_correlated)
    rows = unweighted(np.zeros((1, 1, 1))) if rows is None else rows
    parts = []
    for k, component in enumerate(model.univariate):
        inputs = {p.name: _natural(model, k, p, values, rows) for p in component.parameters}
        family = component.family.at(inputs)
        # A batch has one family, so members at an infinite shape take a very large one.
        inputs = {name: np.where(x == np.inf, _NEARLY_INFINITE, x) for name, x in inputs.items()}
        if rate := model.can_be_flat.get(k):
            inputs[rate] = model.usable_rate(inputs[rate])
        weight = values[:, model.weight_positions[k], None] if model.is_mixture else np.ones((1, 1))
        free = {}  # far out a probability rounds to 1, so densities are taken from its predictor
        for key, p in enumerate(component.parameters):
            if p.formula and p.link.upper == 1 and p.name in family.parameters:
                linear = _linear(model, k, p, values, rows)
                if np.isfinite(linear).all():
                    inputs[p.name], free[p.name] = linear, Free(key, p.link, 1.0)
        parts.append(Part(family, inputs, free, np.log(weight)))
    window = model.window(rows)
    if window and model.mixes_shares:
        return mixed_by_shares(parts, window)
    return Univariate(parts, window)


def population_weights(model: Model, values: Array) -> Array:
    """For a model of shares: (..., entries) -> (..., components)"""
    parts = distribution(model, values.reshape(-1, values.shape[-1])).marginal(0).parts
    return np.concatenate([part.weight for part in parts], 1).reshape(*values.shape[:-1], -1)


def component_order(model: Model, values: Array, rows: Rows | None = None) -> list[int]:
    """Components that are alike are reported in the order of their means, then variances.

    Latent classes may have no means, so the largest comes first.
    """
    fitted = distribution(model.plain, model.to_plain(values[None]), rows)
    if isinstance(fitted, Multivariate):
        mixture = fitted.mixture.take(0)
        keys = np.concatenate([mixture.mu, mixture.variances], 1).tolist()
    elif isinstance(fitted, LatentClasses):
        table = model.to_plain(values).reshape(model.count, -1).copy()
        if rows and not model.mixing.is_plain:
            by_row = np.exp(log_weights(model, values[None], rows))[0]
            table[:, 0] = (by_row[: model.count] * rows.weights).sum(-1) / rows.weights.sum()
        keys = (-table).round(_SAME_WEIGHT).tolist()
    else:
        keys = [_location_and_spread(part) for part in fitted.marginal(0).parts]
    order = list(range(model.count))
    for group in model.sorting_groups:
        for place, k in zip(group, sorted(group, key=keys.__getitem__)):
            order[place] = k
    return order


def _location_and_spread(part: Part) -> list[float]:
    """The mean and variance or, where there are none, the location and scale."""
    family, values = part.family, part.values()
    stand_ins = (values.get(name or "", 0.0) for name in (family.location, family.scale))
    pairs = zip(family.moments(**values), stand_ins)
    return [float(np.mean(np.where(np.isnan(moment), other, moment))) for moment, other in pairs]


def _linear(model: Model, k: int, p: Parameter, values: Array, rows: Rows) -> Array:
    assert p.formula
    own = values[:, model.places[k, p.name]]
    linear = np.linalg.solve(model.designs[p.formula].basis, own.T).T @ rows.designs[p.formula]
    return linear + rows.known[p.offset] if p.offset else linear


def _natural(model: Model, k: int, p: Parameter, values: Array, rows: Rows) -> Array:
    if p.column:
        return rows.known[p.column]
    if not p.formula:
        return values[:, model.places[k, p.name]]
    natural = p.link.inverse(_linear(model, k, p, values, rows))
    return np.where((natural >= p.range.lower) & (natural <= p.range.upper), natural, np.nan)
