"""What can be fitted: one frozen record for each family."""

from pmle.families import bounded, continuous, discrete, positive, skewed, zeros
from pmle.families.family import Family

# The catalogue, and after it whatever `register_family` adds.
FAMILIES = {
    family.name: family
    for module in (continuous, skewed, positive, bounded, discrete, zeros)
    for family in module.FAMILIES
}
CATEGORICAL = "categorical"
GAUSSIAN_MIXTURE = "gaussian_mixture"
LATENT_CLASS = "latent_class"
MIXTURE = "mixture"
OTHER_MODELS = (CATEGORICAL, GAUSSIAN_MIXTURE, LATENT_CLASS, MIXTURE)  # these have no `Family`


def family_named(name: str) -> Family:
    return FAMILIES[name]


def registered() -> dict[str, Family]:
    return {name: family for name, family in FAMILIES.items() if family.is_registered}


def listing() -> list[list[str]]:
    """Each family's name, parameters and support."""
    rows = [[f.name, ", ".join(f.parameters), f.support.words] for f in FAMILIES.values()]
    return [
        *rows,
        [CATEGORICAL, "p", "names or numbers, as levels"],
        [GAUSSIAN_MIXTURE, "w, mu, sigma or cov", "one or more columns"],
        [LATENT_CLASS, "w, p, the columns'", "several columns of any kind"],
        [MIXTURE, "w, the components'", "as its components"],
    ]
