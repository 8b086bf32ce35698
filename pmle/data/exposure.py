"""Which offsets are the logarithm of a count's exposure, and so may be minus infinity."""

from pmle.config import formula
from pmle.config.schema import ComponentConfig, Config, ModelConfig
from pmle.families import FAMILIES

_PROPORTIONAL = ("mu", "p", "psi")  # where one of these is 0, so is every count


def exposure_offsets(config: Config) -> tuple[str, ...]:
    """The offsets that scale a count in every component of some model."""
    found: list[str] = []
    for _, model in config.models:
        each = [_scaling(part) for part in model.component_models] or [_scaling(model)]
        found += sorted(set.intersection(*each))
    return tuple(dict.fromkeys(found))


def _scaling(component: ModelConfig | ComponentConfig) -> set[str]:
    family = FAMILIES.get(component.family)
    if family is None or not family.support.whole or family.support.lower > 0:
        return set()
    return {
        formula.offset_formula(p.offset)
        for name, p in component.parameters.items()
        if p.offset and name in _PROPORTIONAL and p.link != "identity"
    }
