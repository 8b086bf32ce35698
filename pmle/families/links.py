"""Links between a parameter and its linear predictor, and the ranges that parameters live in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from pmle.arrays import Array, Tensor


@dataclass(frozen=True)
class Link:
    name: str
    forward: Callable[..., Array]
    inverse: Callable[..., Array]
    graph: Callable[
        [ModuleType, Tensor], Tensor
    ]  # the inverse in PyTensor: (pytensor.tensor, predictor)
    lower: float = 0.0  # the range of the inverse
    upper: float = 1.0

    def __reduce__(self) -> str:
        """Workers get this module's own object, so that `is` holds there too."""
        return self.name.upper()


def _special(name: str) -> Callable[..., Array]:
    def call(x: Array) -> Array:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return call


# Probabilities are written as a sigmoid of their log-odds, so that log p and log(1 - p) both
# keep their digits far from zero.
def _probit_graph(pt: ModuleType, x: Tensor) -> Tensor:
    side = pt.switch(x >= 0, 1.0, -1.0)
    log_tail = pt.log(pt.erfcx(side * x / math.sqrt(2)) / 2) - x * x / 2
    return pt.sigmoid(side * (pt.log1p(-pt.exp(log_tail)) - log_tail))


def _cloglog_graph(pt: ModuleType, x: Tensor) -> Tensor:
    return pt.sigmoid(pt.exp(x) + pt.log(-pt.expm1(-pt.exp(x))))


IDENTITY = Link("identity", np.asarray, np.asarray, lambda pt, x: x, -math.inf, math.inf)
LOG = Link("log", np.log, np.exp, lambda pt, x: pt.exp(x), 0.0, math.inf)
LOGIT = Link(
    "logit",
    lambda p: np.log(p) - np.log1p(-p),
    lambda x: 1 / (1 + np.exp(-x)),
    lambda pt, x: pt.sigmoid(x),
)
PROBIT = Link("probit", _special("ndtri"), _special("ndtr"), _probit_graph)
CLOGLOG = Link(
    "cloglog", lambda p: np.log(-np.log1p(-p)), lambda x: -np.expm1(-np.exp(x)), _cloglog_graph
)
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG)}


@dataclass(frozen=True)
class Range:
    """Where a parameter lives. Its default link maps the range onto the whole line."""

    name: str
    words: str
    link: Link
    slope: Callable[[Array], Array]  # d value / d predictor, given the value

    @property
    def lower(self) -> float:
        return self.link.lower

    @property
    def upper(self) -> float:
        return self.link.upper

    def can_be_left_by(self, link: Link) -> bool:
        """Whether some predictors give values outside it, as with an identity link for a mean."""
        return link.lower < self.lower or link.upper > self.upper

    def __reduce__(self) -> str:
        return self.name.upper()


REAL = Range("real", "any number", IDENTITY, np.ones_like)
POSITIVE = Range("positive", "above 0", LOG, lambda value: value)
PROBABILITY = Range("probability", "between 0 and 1", LOGIT, lambda p: p * (1 - p))
# It is known, and never estimated.
TRIALS = Range("trials", "a whole number of trials", LOG, lambda value: value)
