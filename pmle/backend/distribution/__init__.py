"""The distribution that a model's parameter values describe: densities, quantiles and draws."""

from pmle.backend.distribution.averaged import Averaged
from pmle.backend.distribution.classes import LatentClasses
from pmle.backend.distribution.multivariate import Multivariate
from pmle.backend.distribution.of_model import (
    Distribution,
    Reweighted,
    distribution,
    linear_predictor,
    natural_values,
    population_weights,
)
from pmle.backend.distribution.order import component_order
from pmle.backend.distribution.univariate import Univariate, first_reaching, mixed_by_shares

__all__ = [
    "Averaged",
    "Distribution",
    "LatentClasses",
    "Multivariate",
    "Reweighted",
    "Univariate",
    "component_order",
    "distribution",
    "first_reaching",
    "linear_predictor",
    "mixed_by_shares",
    "natural_values",
    "population_weights",
]
