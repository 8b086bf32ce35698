"""Climbing for any family or mixture of families: starts from the data, then Newton."""

from itertools import pairwise

import numpy as np

from pmle.arrays import Array
from pmle.backend import rowwise
from pmle.backend.general import GeneralLikelihood
from pmle.backend.jets import log_sum
from pmle.backend.layout import family_start, representative
from pmle.data.dataset import Dataset
from pmle.data.rows import Rows
from pmle.errors import Finding
from pmle.families.links import IDENTITY
from pmle.families.sample import Sample
from pmle.model import GeneralSpec
from pmle.solve import kinks
from pmle.solve.newton import Optimum, maximise_newton
from pmle.solve.search import Peaks, margin


def component_start(objective: GeneralLikelihood, k: int, rows: Rows, theta: Array) -> None:
    """Writes into `theta` (batch, size) a start for component k from its own weighted rows."""
    component = objective.model.components[k]
    family = component.family
    sample = representative(family, rows)
    rows = rows.reweighted(sample.weights)
    predictors = {
        p.name: objective.predictors[objective.keys[k, p.name]]
        for p in component.parameters
        if p.is_free
    }
    location = predictors.get(family.location or "")
    if location and location.parameter.formula and location.parameter.link is IDENTITY:
        # The other parameters start from what least squares leaves over.
        on_scale = family.location_of.forward(sample.y)
        theta[:, location.place] = objective.project(location, on_scale, rows)
        residual = on_scale - objective.predict(location, theta, rows)
        sample = Sample(family.location_of.inverse(residual), sample.weights)
        del predictors[location.parameter.name]
    start = family_start(component, sample, rows)
    for name, predictor in predictors.items():
        target = predictor.parameter.link.forward(start[name])
        target = np.where(np.isfinite(target), target, predictor.typical)
        if name == family.scale and predictor.parameter.link is not IDENTITY:
            target = np.minimum(target, predictor.typical + 1)
        theta[:, predictor.place] = objective.project(predictor, target, rows)


def automatic_start(objective: GeneralLikelihood, rows: Rows) -> Array:
    """For a single family: one start for each data set of the batch."""
    theta = np.zeros((max(len(rows.y), len(rows.weights)), objective.size))
    component_start(objective, 0, rows, theta)
    return theta


def with_users_start(objective: GeneralLikelihood, theta: Array) -> Array:
    """One more start, if the config gives any: the first, with the user's values put in."""
    given = [p for p in objective.predictors if p.parameter.start is not None]
    own = theta[:1].copy()
    for predictor in given:
        own[:, predictor.place] = predictor.parameter.link.forward(predictor.parameter.start)
        own[:, predictor.place] /= predictor.unit
    return np.concatenate([theta, own]) if given else theta


def ascend(
    objective: GeneralLikelihood, theta: Array, rows: Rows, tolerance: float, most_steps: int
) -> Optimum:
    """Newton's method, on a slightly rounded likelihood where the real one has kinks."""
    if kinks.has_kink(objective.model):
        return kinks.sharpen(objective, theta, rows, finest=1e-3)
    return maximise_newton(objective, theta, rows, tolerance, most_steps)


def is_collapsed(objective: GeneralLikelihood, optimum: Optimum) -> Array:
    """Runs that never settled, or that left by a side of the box where no usable model lies."""
    collapsed = ~optimum.settled & ~(optimum.gain < 1e-3)
    for (k, name), key in objective.keys.items():
        place, family = objective.predictors[key].place, objective.model.components[k].family
        if not any(name == limited for limited, _ in family.limits):
            theta, (lower, upper) = optimum.theta[:, place], objective.box
            outside = (theta <= lower[place]) | (theta >= upper[place])
            bounded = (theta <= objective.bounds.lower[place]) | (
                theta >= objective.bounds.upper[place]
            )
            collapsed |= (outside & ~bounded).any(1)
    return collapsed


def single_family(objective: GeneralLikelihood, rows: Rows) -> Array:
    """The best start for one family: the only one, unless it can have several maxima."""
    family = objective.model.components[0].family
    theta = with_users_start(objective, automatic_start(objective, rows))
    if family.multimodal:
        few = rows.take(slice(None, None, max(len(rows) // 1000, 1)))
        sample = representative(family, few)
        cuts = [sample.quantile(level) for level in (0, 0.2, 0.4, 0.6, 0.8, 1)]
        slices = [(sample.y >= a) & (sample.y <= b) for a, b in pairwise(cuts)]
        sliced = few.reweighted(np.concatenate(slices) * few.weights)
        theta, rows = np.concatenate([theta, automatic_start(objective, sliced)]), few
    if len(theta) == 1:
        return theta[0]
    optimum = ascend(objective, theta, rows, 1e-4, 100)
    height = np.where(is_collapsed(objective, optimum), -np.inf, optimum.value)
    best = int(np.argmax(height > height.max() - 1e-3))  # the automatic start wins a tie
    return optimum.theta[best] if np.isfinite(height[best]) else theta[0]


class GeneralClimber:
    def __init__(self, model: GeneralSpec, dataset: Dataset) -> None:
        self.model, self.dataset = model, dataset
        self._own = GeneralLikelihood(model, dataset.sample)
        self.margin = margin(model)
        self.effort = 4.0 * self._own.size + 1

    def points(self, rows: Rows) -> Array:
        """The observations on a scale where they are spread evenly, beside any covariates."""
        samples = [representative(c.family, rows) for c in self.model.components]
        y = max(samples, key=lambda sample: sample.total.item()).y[0]
        if self.model.is_discrete:
            y = np.sqrt(y)
        elif all(c.family.support.lower == 0 for c in self.model.components):
            y = np.log(y + y[y > 0].min(initial=1.0))
        formula = next((p.formula for p in self.model.parameters if p.formula), None)
        if formula is None:
            return y[None]
        design = rows.designs[formula]
        return (y - np.linalg.lstsq(design.T, y)[0] @ design)[None]

    def from_partitions(self, labels: Array, rows: Rows, with_start: bool) -> Peaks:
        objective, count = self._own, self.model.count
        if with_start:
            rng = np.random.default_rng(labels[0].astype(np.uint8))
            labels = self._crossed(rng, labels, rows)
            roles = rng.permuted(np.tile(np.arange(count), (len(labels), 1)), axis=1)
            labels = np.take_along_axis(roles, labels.astype(int), 1)
        theta = np.zeros((len(labels), objective.size))
        sizes = np.zeros((len(labels), count))
        for k in range(count):
            own = rows.weights * (labels == k)
            own += rows.weights * 1e-3 * ~own.any(1, keepdims=True)
            sizes[:, k] = own.sum(1)
            component_start(objective, k, rows.reweighted(own), theta)
        theta[:, : objective.weights.size] = objective.weights.theta_of(sizes)
        theta = with_users_start(objective, theta) if with_start else theta
        return self._peaks(ascend(objective, theta, rows, 1e-3, 60), rows)

    def _crossed(self, rng: np.random.Generator, labels: Array, rows: Rows) -> Array:
        """Lines that cross need starts whose order flips along a covariate."""
        designs = [rows.designs[p.formula] for p in self.model.parameters if p.formula]
        labels = labels.copy()
        for start in range(1, len(labels), 2) if designs else ():
            design, residual = designs[0], self.points(rows)[0]
            side = np.sign(rng.normal(size=len(design)) @ design)
            cuts = np.quantile(residual * side, np.arange(1, self.model.count) / self.model.count)
            labels[start] = np.searchsorted(cuts, residual * side)
        return labels

    def onward(self, values: Array, rows: Rows) -> Peaks:
        theta = np.array([self._own.theta_of(own) for own in values])
        return self._peaks(ascend(self._own, theta, rows, 1e-6, 200), rows)

    def _peaks(self, optimum: Optimum, rows: Rows) -> Peaks:
        def sizes(block: Rows) -> tuple[Array]:
            shares = log_sum(self._log_joint(optimum.theta, block))[1]
            return (np.stack([np.vecdot(share, block.weights) for share in shares], -1),)

        height = np.where(is_collapsed(self._own, optimum), -np.inf, optimum.value)
        width = 4 * len(height) * self.model.count
        return Peaks(self._own.values(optimum.theta), height, rows.sum(sizes, width)[0])

    def _log_joint(self, theta: Array, rows: Rows) -> list[Array]:
        jets = rowwise.joint(self._own.parts(theta, rows), rows, self._own.limits(rows))
        return [np.broadcast_to(jet.value, (len(theta), len(rows))) for jet in jets]

    def log_joint(self, values: Array, rows: Rows) -> Array:
        return np.concatenate(self._log_joint(self._own.theta_of(values)[None], rows))

    def objective(self, values: Array) -> GeneralLikelihood:
        return self._own

    def sort_keys(self, values: Array) -> Array:
        """Each component's mean and variance, or its parameters where it has none."""
        keys = []
        for part in self._own.parts(self._own.theta_of(values)[None], self.dataset.sample):
            natural = part.values()
            moments = part.family.moments(**natural)
            stand_ins = (
                natural.get(name or "", 0.0) for name in (part.family.location, part.family.scale)
            )
            keys.append([np.mean(np.where(np.isnan(m), s, m)) for m, s in zip(moments, stand_ins)])
        return np.array(keys)

    def why_collapsed(self) -> Finding | None:
        return None
