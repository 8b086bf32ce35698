"""What can be fitted: one frozen record for each family."""

from pmle.families import continuous, discrete
from pmle.families.record import Family

FAMILIES = {family.name: family for family in (*continuous.FAMILIES, *discrete.FAMILIES)}
GAUSSIAN_MIXTURE = "gaussian_mixture"
MIXTURE = "mixture"


def family_named(name: str) -> Family:
    return FAMILIES[name]
