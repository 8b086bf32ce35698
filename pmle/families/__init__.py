"""What can be fitted: one frozen record for each family."""

from pmle.families import continuous, discrete
from pmle.families.family import Family

FAMILIES = {family.name: family for family in (*continuous.FAMILIES, *discrete.FAMILIES)}
GAUSSIAN_MIXTURE = "gaussian_mixture"
MIXTURE = "mixture"


def family_named(name: str) -> Family:
    return FAMILIES[name]


def listing() -> list[list[str]]:
    """Each family's name, parameters and support."""
    rows = [[f.name, ", ".join(f.parameters), f.support.words] for f in FAMILIES.values()]
    return [
        *rows,
        [GAUSSIAN_MIXTURE, "w, mu, sigma or cov", "one or more columns"],
        [MIXTURE, "w, the components'", "as its components"],
    ]
