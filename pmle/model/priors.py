"""Priors as records that name PyMC's distributions. An entry with no prior is flat."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.model.covariance import CovarianceForm
from pmle.model.parameters import UNBOUNDED


@dataclass(frozen=True)
class Prior:
    """A distribution for one entry, or for a linear combination of entries of one variable."""

    family: str  # a key of `families.priors.PRIORS`
    parameters: Mapping[str, float]
    positions: tuple[int, ...]
    coefficients: tuple[float, ...] = (1.0,)
    limits: tuple[float, float] = UNBOUNDED  # where it is truncated
    marginal: "Prior | None" = None  # of the first entry alone, if that is the one to show
    note: str = ""

    @property
    def text(self) -> str:
        shown = self.marginal or self
        sides = zip(("above", "below"), self.limits)
        limits = [f"{side} {limit:.3g}" for side, limit in sides if np.isfinite(limit)]
        return " ".join([prior_text(shown.family, shown.parameters), *limits, self.note]).strip()


@dataclass(frozen=True)
class SimplexPrior:
    """A Dirichlet distribution for entries with a known sum, as shares of that sum."""

    positions: tuple[int, ...]
    a: tuple[float, ...]


@dataclass(frozen=True)
class CorrelationPrior:
    """LKJ with eta = 1, the uniform distribution, for the correlations of a covariance matrix."""

    positions: Array  # (columns, columns)

    @property
    def variances(self) -> Array:
        return np.diag(self.positions)


@dataclass(frozen=True)
class FormPrior:
    """For partly tied covariances: log-normal volumes and shapes, and uniform orientations."""

    form: CovarianceForm
    positions: Array  # of the whole variable, `cov` or `sigma`
    volume: float  # the mean logarithm of a component's typical standard deviation
    volume_sd: float
    shape: Array  # the mean logarithms of its standard deviations, against their own mean
    shape_sd: float
    least: Array  # the floor's standard deviations

    @property
    def text(self) -> str:
        turned = "axes" if self.form.has_axes else "correlations"
        rest = f", uniform {turned}" if self.positions.ndim == 3 else ""
        return f"log-normal volume and shape{rest}"


@dataclass(frozen=True)
class Priors:
    """Positions are those of free entries that share no earlier entry's value."""

    scalars: tuple[Prior, ...] = ()
    simplexes: tuple[SimplexPrior, ...] = ()
    correlations: tuple[CorrelationPrior, ...] = ()
    forms: tuple[FormPrior, ...] = ()


def prior_text(family: str, parameters: Mapping[str, float]) -> str:
    return f"{family}({', '.join(f'{name}={value:.6g}' for name, value in parameters.items())})"
