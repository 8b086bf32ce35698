"""`register_family`: a user's own distribution becomes a family like any other."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmle.arrays import Array, Tensor
from pmle.backend import kernels, numerical
from pmle.backend.quadrature import MASS_TOLERANCE
from pmle.backend.starts import Units, find_units, search_start
from pmle.errors import PmleError, listed, suggest
from pmle.families import FAMILIES, MIXTURE, OTHER_MODELS
from pmle.families import family as supports
from pmle.families.family import Family
from pmle.families.links import POSITIVE, PROBABILITY, REAL
from pmle.families.sample import Sample

RANGES = {allowed.name: allowed for allowed in (REAL, POSITIVE, PROBABILITY)}
SUPPORTS = {
    "real": supports.ANY_NUMBER,
    "positive": supports.ABOVE_ZERO,
    "nonnegative": supports.FROM_ZERO,
    "unit": supports.SHARES,
    "counts": supports.COUNTS,
    "positive_counts": supports.COUNTS_FROM_ONE,
}
MAX_PARAMETERS = 6  # the search for their units tries every combination
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")

type Start = Mapping[str, float] | Callable[[Array], Mapping[str, float]]


def register_family(
    name: str,
    *,
    parameters: Mapping[str, str],
    support: str = "real",
    logp: Callable[..., Tensor] | None = None,
    distribution: type | None = None,
    start: Start | None = None,
) -> None:
    """Adds a family that configs in this process can then name. A second call replaces it.

    Parameters
    ----------
    name
        What a config gives as `family`. It cannot be a built-in name.
    parameters
        Each parameter's range: "real", "positive" or "probability".
    support
        The values that can occur: "real", "positive", "nonnegative", "unit" (between 0 and 1),
        "counts" or "positive_counts". A limit that depends on the parameters goes in the density.
    logp
        The normalised log-density `logp(y, *parameters)`, written with `pymc.math` or
        `pytensor.tensor`. Outside the support it is minus infinity or NaN.
    distribution
        In place of `logp`, a PyMC distribution whose `dist` takes the parameters by name.
    start
        Starting values by name, or a function of the observations that returns them. By default
        they are searched for.

    Examples
    --------
    >>> import pmle, pymc as pm
    >>> pmle.register_family(
    ...     "moyal", distribution=pm.Moyal, parameters={"mu": "real", "sigma": "positive"}
    ... )
    >>> pmle.fit({"model": {"family": "moyal"}}, [0.3, 1.2, 0.8, 4.1, 2.2, 0.1]).status
    'converged'
    """
    definition = _Definition(name, parameters, support, logp, distribution, start)
    try:
        definition.check()
    except PmleError as error:
        raise PmleError(f"register_family({name!r}): {error}") from None
    try:
        pickled = cloudpickle.dumps(definition)
    except (TypeError, AttributeError, cloudpickle.pickle.PicklingError) as error:
        raise PmleError(
            f"register_family({name!r}): it cannot be sent to worker processes ({error}). "
            "Let its functions refer only to numbers, arrays, modules and other functions."
        ) from error
    FAMILIES[name] = _rebuild(pickled)


@cache  # one Family for each definition, so that its kernels are built once in each process
def _rebuild(pickled: bytes) -> Family:
    return _build(cloudpickle.loads(pickled), pickled)


@dataclass(frozen=True)
class _Definition:
    name: str
    parameters: Mapping[str, str]
    support: str
    logp: Callable[..., Tensor] | None
    distribution: type | None
    start: Start | None

    def check(self) -> None:
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise PmleError("a name is letters, digits and underscores. Choose another.")
        is_taken = self.name in FAMILIES and not FAMILIES[self.name].is_registered
        if is_taken or self.name in OTHER_MODELS:
            raise PmleError("this family is built in. Choose another name.")
        if (self.logp is None) == (self.distribution is None):
            raise PmleError("give either logp or distribution.")
        if self.distribution is not None and not hasattr(self.distribution, "dist"):
            raise PmleError("distribution is not a PyMC class. Give one such as pm.Moyal.")
        if self.support not in list(SUPPORTS):
            raise PmleError(f"{self.support!r} is no support. {suggest(self.support, SUPPORTS)}")
        count = len(self.parameters) if isinstance(self.parameters, Mapping) else 0
        if not 0 < count <= MAX_PARAMETERS:
            raise PmleError(
                f"parameters maps 1 to {MAX_PARAMETERS} names to their ranges, as in "
                "{'mu': 'real', 'sigma': 'positive'}."
            )
        for name, allowed in self.parameters.items():
            if not (isinstance(name, str) and _NAME.fullmatch(name)) or name in ("w", "y"):
                raise PmleError(
                    f"{name!r} cannot name a parameter. Use letters, digits and underscores, "
                    "other than w, the weight of a component, and y, the observation."
                )
            if allowed not in list(RANGES):
                raise PmleError(f"{allowed!r} is no range for {name}. {suggest(allowed, RANGES)}")

    def given_start(self, sample: Sample) -> dict[str, Array]:
        """For each data set of the batch. A function sees each row with any weight, once."""
        given = [
            self.start(y[weights > 0]) if callable(self.start) else self.start
            for y, weights in zip(*np.broadcast_arrays(sample.y, sample.weights))
        ]
        starts = {}
        for name, allowed in self.parameters.items():
            each = [own.get(name) if isinstance(own, Mapping) else None for own in given]
            starts[name] = np.array(each, float)[:, None]
            if not np.isfinite(RANGES[allowed].link.forward(starts[name])).any():
                raise PmleError(
                    f"The start of the family {self.name} must give {listed(self.parameters)} "
                    f"by name, and {name} is {RANGES[allowed].words}. Correct it, or leave it out."
                )
        return starts


def _build(definition: _Definition, pickled: bytes) -> Family:
    name, support = definition.name, SUPPORTS[definition.support]
    ranges = {parameter: RANGES[allowed] for parameter, allowed in definition.parameters.items()}

    def logp(y: Tensor, *values: Tensor) -> Tensor:
        assert definition.logp
        inside = (y >= support.lower) if support.closed else (y > support.lower)
        result = pt.as_tensor(definition.logp(y, *values))
        return pt.switch(inside & (y < support.upper) & ~pt.isnan(result), result, -np.inf)

    def random(*values: Array, rng: np.random.Generator, size: tuple[int, ...] | None) -> Array:
        shape = np.broadcast_shapes(*map(np.shape, values)) if size is None else tuple(size)
        return numerical.draw(family, rng, shape, values).astype(dtype)

    def support_point(variable: Tensor, size: Tensor, *values: Tensor) -> Tensor:
        named = dict(zip(ranges, values))
        inside = named.get(family.location or family.scale or "", np.float64(support.inner))
        return pt.full_like(variable, inside, dtype=dtype)

    def variable(**values: Tensor) -> Tensor:
        if definition.distribution:
            return definition.distribution.dist(**values)  # type: ignore[attr-defined]
        return pm.CustomDist.dist(
            *values.values(),
            logp=logp,
            random=random,
            support_point=support_point,
            dtype=dtype,
            class_name=name,
        )

    def start(sample: Sample) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            if definition.start is None:
                return search_start(numerical.log_density(family), support, ranges, units, sample)
            return definition.given_start(sample)

    dtype = "int64" if support.whole else "float64"
    family = Family(
        name,
        variable,
        ranges,
        support,
        f"the registered density {name}(y | {', '.join(ranges)})",
        start=start,
        moments=lambda **values: numerical.moments(family, [values[p] for p in ranges]),
        draw=lambda rng, size, **values: numerical.draw(
            family, rng, size, [values[p] for p in ranges]
        ),
        numerical_tails=True,
        multimodal=True,  # for all that is known
        instead=(MIXTURE,),
        rebuild=(_rebuild, (pickled,)),
    )
    units = _examine(family)
    family = replace(family, location=units.location, scale=units.scale(ranges))
    return family


def _examine(family: Family) -> Units:
    """Refuses a density that could only give wrong numbers, and finds its parameters' units."""
    place = f"register_family({family.name!r})"
    try:
        links = tuple(allowed.link.name for allowed in family.parameters.values())
        kernels.density(family, links, 2, False)
        density = numerical.log_density(family)
    except Exception as error:  # whatever the user's code raises
        raise PmleError(
            f"{place}: its density and two derivatives cannot be built from "
            f"(y, {', '.join(family.parameters)}): {type(error).__name__}: {error}. Write it for "
            "one value, with pymc.math or pytensor.tensor, and use `switch` in place of `if`."
        ) from error
    with np.errstate(all="ignore"):
        _check_mass(family, place)
        return find_units(density, family.support, family.parameters)


def _check_mass(family: Family, place: str, trials: int = 64) -> None:
    """A constant that is left out would falsify the likelihood, and a factor the estimate too."""
    rng = np.random.default_rng(0)
    values = [r.link.inverse(rng.normal(0.5, 0.5, trials)) for r in family.parameters.values()]
    mass = numerical.total_mass(family, values)
    mass = mass[mass > 0]  # PyMC gives no mass to parameters that break a constraint
    if len(mass) and np.median(np.abs(mass - 1)) > MASS_TOLERANCE:
        typical = mass[np.abs(mass - 1).argsort()[len(mass) // 2]]
        raise PmleError(
            f"{place}: over {family.support.words} its total probability is {typical:.4g}, not 1. "
            "Include every constant in the density, and check `support`."
        )
    if not len(mass):
        raise PmleError(
            f"{place}: its density is zero or undefined over {family.support.words} at all the "
            "parameter values that were tried. Check it, its parameters' ranges and `support`."
        )
