"""The distributions that a user can give a parameter as its prior."""

from typing import NamedTuple

from pmle.families import continuous
from pmle.families.family import ABOVE_ZERO, ANY_NUMBER, SHARES, Support
from pmle.families.links import POSITIVE, REAL, Range

DIRICHLET = "dirichlet"  # for all the weights of a mixture at once, with the parameter `a`
UNIFORM = "uniform"  # its parameters are its support
WITHOUT_CDF = ("asymmetric_laplace",)  # in PyMC, which therefore cannot truncate it


class PriorFamily(NamedTuple):
    pymc: str  # the name of its class
    parameters: dict[str, Range]
    support: Support


PRIORS = {
    **{
        family.name: PriorFamily(str(family.pymc), dict(family.parameters), family.support)
        for family in continuous.FAMILIES
    },
    "half_normal": PriorFamily("HalfNormal", {"sigma": POSITIVE}, ABOVE_ZERO),
    "half_cauchy": PriorFamily("HalfCauchy", {"beta": POSITIVE}, ABOVE_ZERO),
    "inverse_gamma": PriorFamily("InverseGamma", {"alpha": POSITIVE, "beta": POSITIVE}, ABOVE_ZERO),
    UNIFORM: PriorFamily("Uniform", {"lower": REAL, "upper": REAL}, ANY_NUMBER),
    DIRICHLET: PriorFamily("Dirichlet", {"a": POSITIVE}, SHARES),
}
