"""The distributions that a user can give a parameter as its prior."""

from pmle.families import continuous
from pmle.families.family import ABOVE_ZERO, ANY_NUMBER, Support
from pmle.families.links import POSITIVE, REAL, Range

DIRICHLET = "dirichlet"  # for all the weights of a mixture at once, with the parameter `a`
UNIFORM = "uniform"  # its parameters are its support
WITHOUT_CDF = ("asymmetric_laplace",)  # in PyMC, which therefore cannot truncate it

# name -> (the class in PyMC, parameters, support)
PRIORS: dict[str, tuple[str, dict[str, Range], Support]] = {
    **{
        family.name: (str(family.pymc), dict(family.parameters), family.support)
        for family in continuous.FAMILIES
    },
    "half_normal": ("HalfNormal", {"sigma": POSITIVE}, ABOVE_ZERO),
    "half_cauchy": ("HalfCauchy", {"beta": POSITIVE}, ABOVE_ZERO),
    "inverse_gamma": ("InverseGamma", {"alpha": POSITIVE, "beta": POSITIVE}, ABOVE_ZERO),
    UNIFORM: ("Uniform", {"lower": REAL, "upper": REAL}, ANY_NUMBER),
    DIRICHLET: ("Dirichlet", {"a": POSITIVE}, continuous.BETA.support),
}
