"""What a family declares. Its density is PyMC's; the rest is what PyMC does not know."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pmle.arrays import Array, Tensor
from pmle.families.links import IDENTITY, Link, Range


@dataclass(frozen=True)
class Support:
    """The values that a family can produce."""

    words: str
    lower: float = -math.inf
    upper: float = math.inf
    closed: bool = False  # whether the limits themselves can occur
    whole: bool = False

    def holds(self, y: Array) -> Array:
        if not self.closed:
            return (y > self.lower) & (y < self.upper)
        inside = (y >= self.lower) & (y <= self.upper)
        return inside & (y == np.floor(y)) if self.whole else inside

    @property
    def inner(self) -> float:
        """A harmless stand-in for rows that are masked out."""
        return max(self.lower, 0.0) if self.whole else 0.5


ANY_NUMBER = Support("finite numbers")
ABOVE_ZERO = Support("numbers above 0", lower=0.0)
FROM_ZERO = Support("numbers from 0 up", lower=0.0, closed=True)
SHARES = Support("numbers strictly between 0 and 1", 0.0, 1.0)
COUNTS = Support("whole numbers from 0 up", lower=0.0, closed=True, whole=True)
COUNTS_FROM_ONE = Support("whole numbers from 1 up", lower=1.0, closed=True, whole=True)
ANGLES = Support("radians from −π to π", -math.pi, math.pi, closed=True)
BINARY = Support("0 or 1", 0.0, 1.0, closed=True, whole=True)


@dataclass(frozen=True)
class Kink:
    """A log-density that is linear on each side of its location."""

    level: Callable[..., float]  # the quantile that the location is, given the `shape` values
    information: Callable[..., Mapping[tuple[str, str], Array]]  # expected, for one observation
    shape: tuple[str, ...] = ()
    # If the shape sets the level: the other parameters, given the level and the mean check loss.
    at_level: Callable[[float, float], Mapping[str, float]] | None = None


@dataclass(frozen=True)
class Multiple:
    """In a special case, each of `names` is `factor` times a power of that case's parameter."""

    names: tuple[str, ...]
    factor: float = 1.0
    power: Literal[1, -1] = 1


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    pymc: str | Callable[..., Tensor]  # the class in PyMC, or a function like its `dist`
    parameters: Mapping[str, Range]
    support: Support
    formula: str  # the density, for people
    start: Callable[..., Mapping[str, Array]]  # from a Sample, and any number of trials
    moments: Callable[..., tuple[Array, Array]]  # mean and variance; NaN where there is none
    draw: Callable[..., Array]  # (generator, shape, **parameters)
    tails: Callable[..., tuple[Tensor, Tensor]] | None = None  # where PyMC's lose digits
    numerical_tails: bool = False  # PyMC has no usable cdf, so its density is integrated
    # The parameter that moves the distribution along the scale `location_of` the data.
    location: str | None = None
    location_of: Link = IDENTITY
    scale: str | None = None  # a parameter in the data's units that shrinks when a fit collapses
    # Usable models at the edge of a range: (parameter, value) -> the family there, or None if it
    # is still this one.
    limits: Mapping[tuple[str, float], "Family | None"] = field(default_factory=dict)
    kink: Kink | None = None
    inflates: "Family | None" = None  # extra zeros on top of this family, with chance 1 - psi
    hurdles: "Family | None" = None  # zero with chance 1 - psi, and else this family above zero
    # Parameters that are an end of the support, and which end. The data's extremes bound them.
    support_limits: Mapping[str, Literal["lower", "upper"]] = field(default_factory=dict)
    atom_at_zero: bool = False  # a probability mass at zero, beside a density above it
    rate: str | None = None  # of a memoryless family, which is flat inside a window at rate 0
    periodic: str | None = None  # a parameter that is an angle, the same after a turn of 2π
    quadratic: bool = False  # the likelihood depends on the mean and variance alone
    multimodal: bool = False  # the likelihood can have several maxima
    # Far-apart values of a shape, near which another maximum or a higher limit can lie. Those of
    # the scale are shares of its start.
    far_shapes: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    # If its tails can be heavy enough to pass over outliers: the shapes that make them so.
    heavy_tails: Mapping[str, float] | None = None
    skews: tuple[str, ...] = ()  # shapes at whose ends all values lie to one side of the location
    flat_from: int | None = None  # observations from which flat priors give finite moments
    flat_formula: tuple[str, ...] = ()  # parameters whose formulas keep that so
    # Other families that are special cases of this one, each with our names for its parameters.
    contains: Mapping[str, Mapping[str, str | Multiple]] = field(default_factory=dict)
    # The same for families that it becomes only as several parameters run to infinity together.
    # The log of such a parameter moves as the log-odds of the probability that it stands for.
    approaches: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Shapes whose likelihood levels off as they grow, until rounding can pass for a maximum.
    levels_off: tuple[str, ...] = ()
    instead: tuple[str, ...] = ()  # what to try when it fits badly
    # For a registered family: the function and arguments that give it in another process.
    rebuild: tuple[Callable[..., "Family"], tuple[bytes]] | None = None

    @property
    def is_registered(self) -> bool:
        return self.rebuild is not None

    def includes(self, name: str, edge: float) -> bool:
        """Whether a parameter of a family for counts may lie exactly on this end of its range."""
        if not self.support.whole or math.isinf(edge):
            return False
        return name == "psi" or (name, edge) in (self.inflates or self).limits

    def at(self, values: Mapping[str, Array | float]) -> "Family":
        """The family that these parameter values amount to."""
        for (name, edge), limit in self.limits.items():
            if limit and name in values and np.all(values[name] == edge):
                return limit.at(values)
        return self

    def __reduce__(self) -> tuple[object, ...]:
        """Workers look a family up by name, which keeps their compiled kernels in use."""
        from pmle.families import family_named

        return self.rebuild or (family_named, (self.name,))
