"""What a sampler is told, and what it returns."""

from collections.abc import Mapping
from typing import NamedTuple

from pmle.arrays import Array
from pmle.model.priors import Priors


class Settings(NamedTuple):
    chains: int
    draws: int
    tune: int
    target_accept: float
    thinning: int = 1  # draws made for each one kept


class PriorDraws(NamedTuple):
    values: Array  # (1, draws, entries); NaN where a prior is improper
    log_density: dict[str, Array]  # by variable, at the posterior's (chains, draws)


class Draws(NamedTuple):
    values: Array  # (chains, draws, entries)
    statistics: dict[str, Array]  # (chains, draws): the sampler's own
    derived: Mapping[str, Array] | None = None  # by label, if they have been computed
    prior: Priors | PriorDraws | None = None  # a saved run keeps the draws, not the records

    @property
    def sampler(self) -> str:
        """Only NUTS builds trees, so only its statistics have their depth."""
        return "nuts" if "depth" in self.statistics else "hmc"
