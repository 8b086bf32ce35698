"""What stands behind a result: its model, data and draws, each rebuilt only when first needed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from pmle.arrays import Array
from pmle.config.schema import Config
from pmle.data.design import Design
from pmle.data.encoder import Encoder
from pmle.data.fingerprint import fingerprint
from pmle.data.observations import Observations
from pmle.data.roles import roles_of
from pmle.data.rows import Rows
from pmle.errors import PmleError
from pmle.fitting.groups import group_config, group_observations
from pmle.io.files import find_files
from pmle.model import Model
from pmle.model.declare import declare
from pmle.parallel.workers import Workers
from pmle.posterior.sampler import Draws
from pmle.result.encoding import Json
from pmle.result.schema import Result
from pmle.seeds import Stream
from pmle.solve.solution import Point, Solution
from pmle.solve.solver import resume
from pmle.uncertainty.assess import assess
from pmle.uncertainty.wald import normal_draws, t_over_z

_APPROXIMATE_SHAPE = (4, 250)  # chains, draws


@dataclass(frozen=True)
class Origin:
    """The files that the data came from."""

    folder: str
    pattern: str

    def files(self) -> list[Path]:
        return find_files(self.pattern, Path(self.folder))

    def exists(self) -> bool:
        try:
            return bool(self.files())
        except PmleError:
            return False


class Source(Protocol):
    """Where a fit's data and posterior draws are kept."""

    @property
    def is_at_hand(self) -> bool:
        """Whether the data can be had without reading the original files again."""

    def observations(self) -> Observations: ...

    def draws(self, group: str, model: Model) -> Draws:
        """`group` is "" for a fit without groups."""

    @property
    def covariances(self) -> Mapping[str, Array]:
        """By group. One that was not kept is found again from the data."""


@dataclass(frozen=True)
class InMemory:
    data: Observations
    draws_by_group: Mapping[str, Draws]
    covariances: Mapping[str, Array]
    is_at_hand = True

    def observations(self) -> Observations:
        return self.data

    def draws(self, group: str, model: Model) -> Draws:
        return self.draws_by_group[group]


@dataclass(frozen=True)
class _OneGroup:
    whole: "FitState"
    name: str

    @property
    def is_at_hand(self) -> bool:
        return self.whole.source.is_at_hand

    def observations(self) -> Observations:
        return group_observations(self.whole.config, self.whole.observations, self.name)

    def draws(self, group: str, model: Model) -> Draws:
        return self.whole.source.draws(group, model)

    @property
    def covariances(self) -> Mapping[str, Array]:
        return self.whole.source.covariances


@dataclass
class FitState:
    config: Config
    result: Result
    source: Source
    origin: Origin | None = None
    solved: Solution | None = None
    saved_designs: Mapping[str, Json] | None = None  # by group, and then by formula
    saved_fingerprint: list[float] | None = None
    name: str = ""  # of the group that this is

    def group(self, name: str) -> "FitState":
        designs = self.saved_designs
        return FitState(
            group_config(self.config, name),
            self.result.groups[name],
            _OneGroup(self, name),
            saved_designs=None if designs is None else {name: designs.get(name, {})},
            name=name,
        )

    def parts(self) -> dict[str, "FitState"]:
        """Each group or, if there are none, the fit itself."""
        return {name: self.group(name) for name in self.result.groups} or {self.name: self}

    def kept_covariances(self) -> dict[str, Array]:
        """Those of `parts` that need no work."""
        kept = self.source.covariances
        return {name: kept[name] for name in self.result.groups or [self.name] if name in kept}

    def __getstate__(self) -> dict[str, object]:
        """A copy carries its own data and draws, so it needs no run folder and no other group."""
        kept = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.source.is_at_hand:
            sampled = {name: part for name, part in self.parts().items() if part.result.posterior}
            draws = {name: part.draws for name, part in sampled.items()}
            kept["source"] = InMemory(self.observations, draws, self.kept_covariances())
        return kept

    @cached_property
    def observations(self) -> Observations:
        found = self.source.observations()
        if self.saved_designs is None:
            return found
        designs = None if self.result.groups else self.encoder.designs
        return replace(found, are_shares=not self.result.has_sample_size, designs=designs)

    def rows_if_kept(self) -> Rows | None:
        return None if self.observations.is_streamed else self.observations.rows

    @cached_property
    def encoder(self) -> Encoder:
        if self.saved_designs is None:
            return self.observations.encoder
        roles = replace(roles_of(self.config), observed=self.result.model.observed, groups=())
        saved = self.saved_designs.get(self.name, {})
        designs = {text: Design.from_json(design) for text, design in saved.items()}
        factors = {
            name
            for own in self.saved_designs.values()
            for design in own.values()
            for name in design["levels"]
        }
        readings = self.result.model.readings or {}
        roles = replace(roles, factors=tuple(sorted(factors)), readings=readings)
        return Encoder(roles, designs, self.result.model.levels or {})

    @cached_property
    def model(self) -> Model:
        if self.result.groups:
            raise PmleError("This fit has groups. Take one first, as in fit.groups['name'].")
        if self.solved:
            return self.solved.model
        described = self.result.model
        models = declare(self.config, self.encoder)
        model = replace(models[described.candidate], steps=described.steps)
        model = replace(model, mixing=replace(model.mixing, box=described.noise_box))
        model = model.reordered(described.order)
        if model.mixes_shares and model.entries[0].label not in self.result.parameters:
            return replace(model, keeps_weights=True)  # the run was saved with its weights alone
        return model

    @cached_property
    def values(self) -> Array:
        model = self.model
        if not self.result.is_usable:
            raise PmleError(
                f"There is no estimate to use: the fit's status is {self.result.status}. "
                f"{self.result.findings[0].message}"
            )
        estimates = (self.result.parameters[entry.label].estimate for entry in model.entries)
        return np.array([math.inf if estimate is None else estimate for estimate in estimates])

    @cached_property
    def solution(self) -> Solution:
        values = self.values
        return self.solved or resume(self.model, self.observations.dataset, values)

    @cached_property
    def covariance(self) -> Array:
        """Of `values`, by the method that gave the reported standard errors.

        It is zero for a value that is held or on an edge, and NaN where the method gave none.
        """
        _ = self.values  # a fit with groups, or with no estimate, says so
        if not self.result.has_sample_size:
            raise PmleError(
                "The weights are shares, and a covariance needs a sample size. Give counts."
            )
        if self.name in self.source.covariances:
            return self.source.covariances[self.name]
        if self._has_model_errors:
            return self.solution.estimate.covariance_of_values
        return assess(self.solution, self.config, Workers()).covariance

    @property
    def _has_model_errors(self) -> bool:
        return self.result.intervals.method in ("wald", "profile")

    @cached_property
    def widening(self) -> Array:
        """For each entry, how many times as wide its interval is for having few clusters."""
        level = self.result.intervals.level
        reported = (self.result.parameters[entry.label] for entry in self.model.entries)
        return np.array(
            [
                own.adjusted_se / own.se * t_over_z(level, own.df)
                if own.se and own.adjusted_se
                else 1.0
                for own in reported
            ]
        )

    def _normal_approximation(self) -> Point:
        """The estimate, with the covariance that gives its intervals. This needs the data."""
        if self._has_model_errors:
            return self.solution.estimate
        if not np.isfinite(self.covariance).all():
            if any(finding.code == "too_few_clusters" for finding in self.result.findings):
                raise PmleError(
                    "Draws need an error for every estimate, and too few clusters inform some. "
                    "Add clusters, or merge levels that occur in only one."
                )
            raise PmleError(
                "The bootstrap gave no covariance of the estimates. Fit again with "
                "uncertainty.intervals: sandwich."
            )
        widened = self.covariance * np.outer(self.widening, self.widening)
        return self.solution.estimate.with_covariance_of_values(widened)

    @cached_property
    def draws(self) -> Draws:
        """The posterior's if it was sampled, and otherwise the normal approximation's."""
        if self.result.posterior:
            return self.source.draws(self.name, self.model)
        if not self.result.has_sample_size:
            raise PmleError("The weights are shares, and draws need a sample size. Give counts.")
        rng = np.random.default_rng([self.config.seed, Stream.NORMAL_DRAWS])
        values = normal_draws(self._normal_approximation(), rng, math.prod(_APPROXIMATE_SHAPE))
        return Draws(values.reshape(*_APPROXIMATE_SHAPE, -1), {})

    @cached_property
    def fingerprint(self) -> list[float]:
        return self.saved_fingerprint or fingerprint(self.observations.dataset.blocks)
