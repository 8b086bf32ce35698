"""What the objective needs from a model's components, whichever route evaluates them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.data.rows import Blocks, Rows
from pmle.errors import Finding

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from pmle.backend.gaussian.low_rank import LowRankNewton

type Jacobian = Array | csr_array


class Sums(NamedTuple):
    """The log-likelihood and its derivatives, for a batch of points. Unasked orders are empty."""

    value: Array  # (batch,)
    gradient: Array  # (batch, size)
    hessian: Array  # (batch, size, size)


class Edge(NamedTuple):
    """An end of a parameter's range at which the model is still usable."""

    coordinate: int
    positions: tuple[int, ...]  # the entries that it sets
    value: float
    is_upper: bool
    threshold: float  # beyond this, the coordinate is near enough to try the edge itself
    limit: str | None = None  # the family that the model is there, if another one

    def is_near(self, theta: Array) -> Array:
        at = theta[..., self.coordinate]
        return at > self.threshold if self.is_upper else at < self.threshold


class Expectation(NamedTuple):
    """One EM step for a batch. The log-likelihood and sizes are those before the step."""

    values: Array  # (batch, entries)
    log_likelihood: Array  # (batch,): NaN where a component has collapsed
    sizes: Array  # (batch, components)


class EMSteps(Protocol):
    """For components whose M-step has a closed form. It works on values, not on theta."""

    def step(self, values: Array, blocks: Blocks) -> Expectation: ...

    def feasible(self, values: Array) -> Array:
        """Extrapolated values, brought back to what the model allows."""

    def units(self, values: Array) -> Array:
        """A scale for each entry, so that steps in different entries can be compared."""

    def least_gain(self, before: Array, after: Expectation) -> float:
        """What a short step gains at least, to second order."""

    def in_single_precision(self) -> "EMSteps": ...


class Densities(ABC):
    """All of a model's components, in the first `size` coordinates of theta.

    Derivatives run over those coordinates and then over each component's log-weight. Values and
    Jacobians leave the weights' entries to the objective.
    """

    size: int
    centre: Array  # an ordinary point for these data
    bounds: Box  # the config's bounds, and those that the data set on a support
    box: Box  # the bounds and, short of them, where a parameter is as good as 0 or infinite
    reach: Array  # how far one unit of each coordinate can move a row's predictor
    cost: float  # of a run for each row, relative to EM for one normal component in one column
    edges: Sequence[Edge] = ()
    em: EMSteps | None = None
    # Set where only M-steps know all the limits, so that they must do the whole climb.
    exact_em: EMSteps | None = None
    low_rank: "LowRankNewton | None" = None  # set where the Hessian need not be formed

    @abstractmethod
    def sums(self, theta: Array, log_weights: Array, blocks: Blocks, order: int) -> Sums: ...

    @abstractmethod
    def log_joint(self, theta: Array, log_weights: Array, rows: Rows) -> Array:
        """log P(component, row): (batch, components, rows)"""

    @abstractmethod
    def scores(self, theta: Array, log_weights: Array, rows: Rows) -> Array:
        """(batch, size + components, rows), unweighted."""

    @abstractmethod
    def values(self, theta: Array) -> Array:
        """(..., entries)"""

    @abstractmethod
    def jacobian(self, theta: Array) -> Jacobian:
        """d values / d theta: (entries, size), sparse if it is large."""

    @abstractmethod
    def theta_of(self, values: Array) -> Array: ...

    @abstractmethod
    def log_volume(self, theta: Array) -> Array:
        """log |d free values / d theta|, up to a constant."""

    @abstractmethod
    def starting_values(self, members: Array, rows: Rows, match_held: bool) -> Array:
        """From the rows given to each component (batch, components, rows).

        The weights' entries hold the components' sizes. With `match_held`, groups of rows may go
        to the components whose held values suit them best.
        """

    @abstractmethod
    def clustering_space(self, rows: Rows) -> Array:
        """(dimensions, rows): where distances between rows suggest components."""

    @property
    def components(self) -> "Densities":
        """Without any labels, noise or formula for the weights."""
        return self

    def near(self, values: Array) -> Self:
        """The same densities in coordinates that suit these values."""
        return self

    def in_single_precision(self) -> tuple[Self, float] | None:
        """Quicker densities, if any, and the gain per observation that their rounding hides."""
        return None

    def at_edges(self, edges: Sequence[Edge]) -> Self:
        """With the limiting families in place, where the edges need them."""
        return self

    def is_collapsed(self, values: Array) -> Array:
        """(batch,): beyond what leaving the box shows."""
        return np.zeros(len(values), bool)

    def cause_of_collapse(self, rows: Rows) -> Finding | None:
        """What in the data makes every fit collapse, if that can be named."""
        return None
