"""What a solver returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pmle.arrays import Array
from pmle.backend.likelihood import Objective
from pmle.data.dataset import Dataset
from pmle.errors import Finding
from pmle.model import Model


@dataclass(frozen=True)
class Point:
    """Where a search ended."""

    objective: Objective
    theta: Array
    values: Array  # one for each entry of the spec, exactly at the edge where they lie on one
    pinned: Array  # coordinates held by a bound or at an edge
    covariance: Any  # of theta, zero where pinned; None unless the point is a maximum

    @cached_property
    def standard_errors(self) -> Array:
        jacobian = self.objective.jacobian(self.theta)
        if isinstance(jacobian, np.ndarray):
            return np.sqrt(np.vecdot(jacobian @ self.covariance, jacobian))
        errors = []  # a large mixture: each component's entries read few of the coordinates
        for own in np.array_split(np.arange(len(self.values)), self.objective.model.count):
            read = np.unique(jacobian[own].indices)
            slopes = jacobian[own][:, read].toarray()
            errors.append(np.vecdot(slopes @ self.covariance[np.ix_(read, read)], slopes))
        return np.sqrt(np.concatenate(errors))


@dataclass(frozen=True)
class Solution:
    model: Model
    dataset: Dataset
    status: str
    findings: tuple[Finding, ...] = ()
    evidence: Mapping[str, Any] = field(default_factory=dict)
    log_likelihood: float | None = None
    point: Point | None = None

    @property
    def estimate(self) -> Point:
        assert self.point is not None
        return self.point
