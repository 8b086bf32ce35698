"""The one model: components, how they are mixed, and how the rows were seen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pmle.arrays import Array
from pmle.data.design import Design
from pmle.data.rows import Rows
from pmle.families import GAUSSIAN_MIXTURE, LATENT_CLASS, MIXTURE
from pmle.families.links import IDENTITY, PROBABILITY, REAL
from pmle.model.components import Categorical, Component, Independent, Univariate
from pmle.model.covariance import CovarianceForm
from pmle.model.levels import Levels
from pmle.model.mixing import SHARE, WEIGHT, Mixing
from pmle.model.observation import Observation, Window
from pmle.model.parameters import Entry, Parameter

SPREADS = ("sigma", "cov")  # the parameters that a covariance form constrains
_FLAT = 1e-20  # a rate times a window's width, at which the density is flat to every digit
# In recording steps. Any narrower, and a normal density would give one step a chance above 1.
LEAST_SPREAD = 1 / math.sqrt(2 * math.pi)


class Measured(NamedTuple):
    """A column of numbers among latent classes, as the mixture that describes it alone."""

    column: int
    model: "Model"
    entries: Array  # for each of that model's entries, its position in the whole `plain` model

    def stand_in(self, rows: Rows) -> float:
        """A value from the middle of the column, which is harmless in place of an empty cell."""
        y = rows.y[0, self.column]
        seen = np.sort(y[~np.isnan(y)])
        return float(seen[len(seen) // 2]) if len(seen) else self.model.components[0].support.inner

    def rows(self, rows: Rows, stand_in: float | None = None) -> Rows:
        """The column alone. An empty cell has no weight."""
        y = rows.y[:, self.column]
        is_seen = ~np.isnan(y)
        filled = np.where(is_seen, y, self.stand_in(rows) if stand_in is None else stand_in)
        return Rows(filled[:, None], rows.weights * is_seen)


@dataclass(frozen=True, eq=False)
class Model:
    """p(y) = Σₖ w[k] p[k](y). Entries run by component, each starting with its weight."""

    family_name: str
    components: tuple[Component, ...]
    mixing: Mixing
    observation: Observation
    order: tuple[int, ...]  # the declared position of each component
    designs: Mapping[str, Design] = field(default_factory=dict)
    form: CovarianceForm | None = None  # set if declared as a Gaussian mixture
    keeps_weights: bool = False  # under truncation too, since a prior or a saved run is about them
    steps: tuple[float, ...] = ()  # to which each column was recorded; 0 or absent if unknown
    is_thorough: bool = False  # how long its maximum is searched for
    has_settings: bool = True  # whether the config holds, bounds or starts any parameter

    @property
    def count(self) -> int:
        return len(self.components)

    @property
    def classes(self) -> int:
        """The components, and any noise."""
        return self.count + self.mixing.has_noise

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.mixing.class_names

    @property
    def class_labels(self) -> list[int] | list[str]:
        """As users see them: numbers, unless some class has a name."""
        is_named = self.mixing.labels or self.mixing.has_noise
        return list(self.class_names) if is_named else list(range(self.count))

    @cached_property
    def plain(self) -> "Model":
        """The same components, with free constant weights and no labels or noise."""
        if self.mixing.is_plain:
            return self
        mixing = replace(Mixing.all_free(self.count), is_stand_in=self.classes > 1)
        return replace(self, mixing=mixing, keeps_weights=True)

    @cached_property
    def is_weight(self) -> Array:
        """For each entry: is it a weight, or a coefficient of the weights' formula?"""
        return np.array(
            [self.is_mixture and e.name == self.weight_name for e in self.entries], bool
        )

    def to_plain(self, values: Array) -> Array:
        """(..., entries) -> the values of `plain`, whose weights are then equal."""
        if self.mixing.is_plain:
            return values
        plain = np.full((*values.shape[:-1], len(self.plain.entries)), 1 / self.count)
        plain[..., ~self.plain.is_weight] = values[..., ~self.is_weight]
        return plain

    def from_plain(self, plain: Array) -> Array:
        """The other way, with zeros for the weights."""
        values = np.zeros((*plain.shape[:-1], len(self.entries)))
        values[..., ~self.is_weight] = plain[..., ~self.plain.is_weight]
        return values

    @property
    def can_collapse(self) -> bool:
        """Whether a component can leave most rows to the others, and shrink onto the rest."""
        return self.classes > 1 or self.mixing.is_stand_in

    @property
    def columns(self) -> tuple[str, ...]:
        return self.observation.columns

    @property
    def covariance(self) -> str | None:
        return self.form.name if self.form else None

    @property
    def is_partly_tied(self) -> bool:
        """Whether the spreads have more entries than free values, none a copy of another."""
        return self.form is not None and self.form.is_partly_tied

    @property
    def is_free_gaussian(self) -> bool:
        """Whether its size and its covariance form say all there is to say about it."""
        is_seen_plainly = self.mixing.is_plain and not self.is_truncated
        return self.form is not None and is_seen_plainly and not self.has_settings

    @property
    def title(self) -> str:
        if not self.mixing.is_plain:
            noise = " + noise" * self.mixing.has_noise
            return (
                self.plain.title
                + noise
                + f"; w ~ {self.mixing.formula}" * bool(self.mixing.formula)
            )
        if self.form:
            return f"{GAUSSIAN_MIXTURE}, {self.count} {self.form.name}"
        if self.parts:
            return f"{LATENT_CLASS}, {self.count} class{'es' * (self.count > 1)}"
        names = " + ".join(component.name for component in self.components)
        formulas = [f"{p.name} ~ {p.formula}" for p in self.parameters if p.formula]
        return "; ".join([names, *dict.fromkeys(formulas)])

    @property
    def is_mixture(self) -> bool:
        return self.family_name in (GAUSSIAN_MIXTURE, LATENT_CLASS, MIXTURE)

    @property
    def is_discrete(self) -> bool:
        return self.components[0].support.whole

    @property
    def continuous_columns(self) -> list[int]:
        """Those in which a component can narrow without limit, as it cannot on levels or counts."""
        parts = self.parts or self.components[:1] * len(self.columns)
        return [column for column, part in enumerate(parts) if not part.support.whole]

    def is_whole(self, column: int) -> bool:
        """Whether a column holds counts or the numbers of levels."""
        return self.parts[column].support.whole if self.parts else self.is_discrete

    @property
    def is_truncated(self) -> bool:
        return self.observation.is_truncated

    @cached_property
    def univariate(self) -> tuple[Univariate, ...]:
        """The components if they are families for one column, and otherwise none."""
        return tuple(c for c in self.components if isinstance(c, Univariate))

    @property
    def levels(self) -> tuple[str, ...]:
        """What the observations stand for, if they are categorical."""
        first = self.components[0]
        return first.levels if isinstance(first, Categorical) else ()

    @property
    def parts(self) -> tuple[Univariate | Categorical, ...]:
        """Each column's distribution within a latent class; none for any other model."""
        first = self.components[0]
        return first.parts if isinstance(first, Independent) else ()

    @property
    def levels_by_column(self) -> dict[str, tuple[str, ...]]:
        """Of each categorical column."""
        parts = zip(self.columns, self.parts or self.components[:1])
        return {name: part.levels for name, part in parts if isinstance(part, Categorical)}

    @cached_property
    def _entries_by_column(self) -> dict[str, Array]:
        """(components, entries): the positions of the entries that describe each column."""
        found: dict[str, list[int]] = {name: [] for name in self.columns}
        for position, entry in enumerate(self.entries):
            if entry.name != self.weight_name:
                found[entry.index[0] if self.parts else self.columns[0]].append(position)
        return {name: np.array(own, int).reshape(self.count, -1) for name, own in found.items()}

    @cached_property
    def every_level(self) -> Levels:
        names = self.levels_by_column
        return Levels(
            {self.columns.index(n): self._entries_by_column[n] for n in names}, self.count
        )

    @cached_property
    def measured(self) -> tuple[Measured, ...]:
        """The columns of numbers, in a latent class model."""
        if not self.mixing.is_plain:
            return self.plain.measured
        found = []
        for column, (name, part) in enumerate(zip(self.columns, self.parts)):
            if isinstance(part, Univariate):
                steps = self.steps[column : column + 1]
                parts, seen = (part,) * self.count, Observation((name,))
                model = Model(MIXTURE, parts, self.mixing, seen, self.order, steps=steps)
                entries = np.column_stack([self.weight_positions, self._entries_by_column[name]])
                found.append(Measured(column, model, entries.ravel()))
        return tuple(found)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(p for component in self.univariate for p in component.parameters)

    @cached_property
    def has_covariates(self) -> bool:
        """Whether the distribution differs from row to row."""
        if self.mixing.formula:
            return True
        return self.observation.varies_by_row or any(p.formula or p.column for p in self.parameters)

    @cached_property
    def has_kink(self) -> bool:
        return any(component.has_kink for component in self.univariate)

    @cached_property
    def fitted_quantile(self) -> float | None:
        """The level of a quantile regression: Laplace with a formula, or a fixed asymmetry."""
        if self.is_mixture or self.is_truncated or not self.has_kink:
            return None
        (component,) = self.univariate
        kink, location = component.family.kink, component[component.family.location or ""]
        return component.quantile_level if location.formula or (kink and kink.shape) else None

    def window(self, rows: Rows) -> Window | None:
        if not self.is_truncated:
            return None
        lower, upper = self.observation.window(rows, self.is_discrete)
        if any(component.family.atom_at_zero for component in self.univariate):
            lower = np.where(lower == 0, -np.inf, lower)  # the limit is inclusive
        return lower, upper

    @property
    def has_shares(self) -> bool:
        """A registered family may have taken their name for a parameter of its own."""
        is_taken = any(p.name == SHARE for p in self.parameters)
        return self.is_truncated and self.count > 1 and not is_taken

    @cached_property
    def mixes_shares(self) -> bool:
        """Whether the model is Σₖ share[k] p[k](y) / P[k](window), with shares as its entries.

        That is the same model, but shares stay ordinary numbers wherever the window lies.
        """
        is_free = bool(self.mixing.free.all())
        return self.has_shares and is_free and not (self.has_covariates or self.keeps_weights)

    @property
    def truncates_each(self) -> bool:
        """Whether each component is divided by its own probability of the window."""
        return self.mixes_shares or (self.is_truncated and self.count == 1)

    @cached_property
    def weight_name(self) -> str:
        return SHARE if self.mixes_shares else WEIGHT

    @cached_property
    def implied_entries(self) -> tuple[Entry, ...]:
        """Under truncation: the weights that the shares imply, or the other way round."""
        if not self.has_shares:
            return ()
        name = WEIGHT if self.mixes_shares else SHARE
        return tuple(Entry(name, PROBABILITY, k) for k in range(self.count))

    @property
    def reported_entries(self) -> list[Entry]:
        """The entries and the implied ones, by component."""
        if not self.has_shares:
            return list(self.entries)
        every = (*self.entries, *self.implied_entries)
        return sorted(every, key=lambda e: (e.component or 0, e.name != WEIGHT, e.name != SHARE))

    @cached_property
    def window_width(self) -> float:
        """For a family that starts at 0. It is infinite unless one width holds for all rows."""
        upper = self.observation.truncated[1]
        if isinstance(upper, str) or self.has_covariates:
            return np.inf
        return upper - self.observation.origin

    @cached_property
    def can_be_flat(self) -> dict[int, str]:
        """The components that are flat inside the window at a rate of 0, with the rate's name."""
        if not (self.truncates_each and 0 < self.window_width < np.inf):
            return {}
        return {k: c.family.rate for k, c in enumerate(self.univariate) if c.family.rate}

    def flat_components(self, values: Array) -> list[int]:
        """Those whose rate is 0 throughout `values` (..., entries)."""
        rates = self.can_be_flat.items()
        return [k for k, name in rates if not values[..., self.places[k, name]].any()]

    def usable_rate(self, rate: Array) -> Array:
        """A rate of 0 has no density, so one that is as good as 0 stands for it."""
        return np.maximum(rate, _FLAT / self.window_width)

    def is_shared(self, name: str) -> bool:
        """Whether all components have the same value of this parameter."""
        return self.form is not None and self.form.is_tied and name in SPREADS

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        if not self.is_mixture:
            return tuple(self.components[0].entries(None, self.designs))
        entries = []
        for k, component in enumerate(self.components):
            entries += self._weight_entries(k)
            for entry in component.entries(k, self.designs):
                if floor := self._floor(component, entry):
                    entry = replace(entry, floor=floor)
                repeats = k > 0 and self.is_shared(entry.name)
                entries.append(replace(entry, shared=True) if repeats else entry)
        if self.mixing.is_plain:
            return tuple(entries)
        entries += self._weight_entries(self.count) if self.mixing.has_noise else []
        names = self.class_names
        return tuple(replace(entry, class_name=names[entry.component or 0]) for entry in entries)

    def _weight_entries(self, k: int) -> list[Entry]:
        if self.mixing.formula is None:
            return [self.mixing.entry(k, self.weight_name)]
        terms = self.designs[self.mixing.formula].terms if k else ()
        return [Entry(WEIGHT, REAL, k, (term,)) for term in terms]

    @cached_property
    def least_spreads(self) -> Array:
        """By column: the standard deviation below which no component of a mixture may go."""
        if not (self.can_collapse and self.steps):
            return np.zeros(len(self.columns))
        return LEAST_SPREAD * np.array(self.steps)

    def _floor(self, component: Component, entry: Entry) -> float | None:
        """A value or a lower bound that the config gives takes the floor's place."""
        is_plain = not entry.index
        if isinstance(component, Independent):
            component, is_plain = component.parts[self.columns.index(entry.index[0])], True
        if isinstance(component, Univariate):
            family = component.family
            is_scale = family.location and family.location_of is IDENTITY and is_plain
            if not (is_scale and entry.name == family.scale):
                return None
        elif entry.name != "sigma" or self.is_partly_tied:
            return None
        own = self.columns.index(entry.index[0]) if entry.index else slice(None)
        floor = float(self.least_spreads[own].max())
        is_open = entry.fixed is None and entry.bounds[0] <= 0 and floor < entry.bounds[1]
        return floor if is_open else None

    @cached_property
    def places(self) -> dict[tuple[int, str], slice]:
        """Where each component's parameter stands among the entries."""
        places: dict[tuple[int, str], slice] = {}
        for position, entry in enumerate(self.entries):
            key = (entry.component or 0, entry.name)
            first = places[key].start if key in places else position
            places[key] = slice(first, position + 1)
        return places

    @cached_property
    def weight_positions(self) -> Array:
        """One for each class, or none if the weights are not constants."""
        return np.flatnonzero(self.is_weight & (self.mixing.formula is None))

    @cached_property
    def sources(self) -> Array:
        """For each entry, the position of the first entry that has the same value."""
        sources = np.arange(len(self.entries))
        for (_, name), place in self.places.items():
            if self.is_shared(name):
                sources[place] = sources[self.places[0, name]]
        return sources

    @cached_property
    def free_count(self) -> int:
        if self.form and self.is_free_gaussian:  # among many candidates, most need no entries
            return self.form.parameter_count(self.count, len(self.columns))
        own = sum(
            e.fixed is None and not e.shared and e.name != self.weight_name for e in self.entries
        )
        if self.form and self.is_partly_tied:
            own += self.form.free_count(self.count, len(self.columns))
            own -= sum(entry.name in SPREADS for entry in self.entries)
        summing_to_one = self.count * sum(len(x) > 1 for x in self.levels_by_column.values())
        return own - summing_to_one + self.free_weights

    @property
    def free_weights(self) -> int:
        return int(self.is_weight.sum()) if self.mixing.formula else self.mixing.free_count

    def reordered(self, order: Sequence[int]) -> Self:
        """The model of these components, in this order."""
        return replace(
            self,
            components=tuple(self.components[k] for k in order),
            mixing=self.mixing.reordered(order),
            order=tuple(self.order[k] for k in order),
        )
