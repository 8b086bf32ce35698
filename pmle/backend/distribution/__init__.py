"""The distribution that a model's parameter values describe: densities, quantiles and draws."""

from pmle.backend.distribution.classes import LatentClasses
from pmle.backend.distribution.multivariate import Multivariate
from pmle.backend.distribution.of_model import (
    Distribution,
    Reweighted,
    distribution,
    population_weights,
)
from pmle.backend.distribution.order import component_order
from pmle.backend.distribution.univariate import Univariate, first_reaching, mixed_by_shares

__all__ = [
    "Distribution",
    "LatentClasses",
    "Multivariate",
    "Reweighted",
    "Univariate",
    "component_order",
    "distribution",
    "first_reaching",
    "mixed_by_shares",
    "population_weights",
]
