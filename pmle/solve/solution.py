"""What a solver returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.data.dataset import Dataset
from pmle.errors import Finding
from pmle.model import Model
from pmle.result.schema import Evidence

_CANCELLED = 1e-14  # a variance this far below its terms is the rounding of a 0, as on an edge


@dataclass(frozen=True)
class Deferred:
    """A covariance that is too large to form unless it is needed, and the errors that it gives."""

    standard_errors: Array
    form: Callable[[], Array]

    @cached_property
    def covariance(self) -> Array:
        return self.form()


@dataclass(frozen=True)
class Point:
    """Where a search ended."""

    objective: Objective
    theta: Array
    values: Array  # one for each entry of the model, exactly at the edge where they lie on one
    pinned: Array  # coordinates held by a bound or at an edge
    covariance: Array | None  # of theta, zero where pinned; None unless the point is a maximum
    deferred: Deferred | None = None  # stands for a maximum's covariance where that is None

    @property
    def has_covariance(self) -> bool:
        return self.covariance is not None or self.deferred is not None

    @property
    def known_covariance(self) -> Array:
        if self.covariance is None and self.deferred:
            return self.deferred.covariance
        assert self.covariance is not None
        return self.covariance

    @property
    def covariance_of_values(self) -> Array:
        """(entries, entries), by the delta method. It is zero for a held or pinned value."""
        jacobian, moves = self.objective.jacobian(self.theta), self.standard_errors > 0
        covariance = jacobian @ (jacobian @ self.known_covariance).T
        return np.where(np.outer(moves, moves), (covariance + covariance.T) / 2, 0.0)

    def with_covariance_of_values(self, covariance: Array) -> Self:
        """The other way: the point whose values have this covariance."""
        moves = self.standard_errors > 0
        errors, jacobian = self.standard_errors[moves], self.objective.jacobian(self.theta)
        dense = jacobian if isinstance(jacobian, np.ndarray) else jacobian.toarray()
        back = np.linalg.pinv(dense[moves] * ~self.pinned / errors[:, None]) / errors
        return replace(self, covariance=back @ covariance[np.ix_(moves, moves)] @ back.T)

    @cached_property
    def standard_errors(self) -> Array:
        if self.covariance is None and self.deferred:
            return self.deferred.standard_errors
        jacobian, covariance = self.objective.jacobian(self.theta), self.known_covariance
        if isinstance(jacobian, np.ndarray):
            variance = np.vecdot(jacobian @ covariance, jacobian)
            terms = np.vecdot(np.abs(jacobian) @ np.abs(covariance), np.abs(jacobian))
            return np.sqrt(np.where(variance < _CANCELLED * terms, 0.0, variance))
        variances = []  # a large mixture: each component's entries read few of the coordinates
        for own in np.array_split(np.arange(len(self.values)), self.objective.model.count):
            read = np.unique(jacobian[own].indices)
            slopes = jacobian[own][:, read].toarray()
            variances.append(np.vecdot(slopes @ covariance[np.ix_(read, read)], slopes))
        return np.sqrt(np.concatenate(variances))


@dataclass(frozen=True)
class Solution:
    model: Model
    dataset: Dataset
    status: str
    findings: tuple[Finding, ...] = ()
    evidence: Evidence = field(default_factory=Evidence)
    log_likelihood: float | None = None
    point: Point | None = None
    rivals: tuple[Array, ...] = ()  # the values at other maxima that are nearly as high
    effective_count: float | None = None  # with clusters: what the criteria count as parameters

    @property
    def estimate(self) -> Point:
        assert self.point is not None
        return self.point

    @property
    def has_rows_at_edge(self) -> bool:
        """Whether a link holds some rows at the end of a range. Estimates are then not normal."""
        return any(finding.code == "rows_at_edge" for finding in self.findings)

    def noting(self, *findings: Finding) -> Self:
        return replace(self, findings=(*self.findings, *findings))

    def searched(self, starts: int | None, reaching_best: int | None = None) -> Self:
        evidence = replace(self.evidence, starts=starts, starts_reaching_best=reaching_best)
        return replace(self, evidence=evidence)
