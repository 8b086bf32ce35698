"""Priors as records that name PyMC's distributions. An entry with no prior is flat."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.model.covariance import CovarianceForm
from pmle.model.parameters import UNBOUNDED

_DIGITS = 3  # of a default prior's sigma; its mu is shown to the same place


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
    is_default: bool = False  # its numbers come from the data, and are shown rounded

    @property
    def text(self) -> str:
        shown = self.marginal or self
        parameters, limits = shown.parameters, self.limits
        if self.is_default:
            places = _DIGITS - 1 - math.floor(math.log10(parameters["sigma"]))
            parameters = {name: round(float(own), places) for name, own in parameters.items()}
            lower, upper = (float(f"{limit:.{_DIGITS}g}") for limit in limits)
            limits = lower, upper
        return f"{prior_text(shown.family, parameters, limits)} {self.note}".strip()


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


def prior_text(
    family: str, parameters: Mapping[str, float], limits: tuple[float, float] = UNBOUNDED
) -> str:
    numbers = ", ".join(f"{name}={value:z.12g}" for name, value in parameters.items())
    sides = zip(("above", "below"), limits)
    cuts = " and ".join(f"{side} {limit:z.12g}" for side, limit in sides if np.isfinite(limit))
    return f"{family}({numbers}) {cuts}".strip()
