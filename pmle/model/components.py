"""The kinds of component. Each is a density for a row, and says which entries it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pmle.data.design import Design
from pmle.families import CATEGORICAL, LATENT_CLASS
from pmle.families.family import ANY_NUMBER, COUNTS, Family, Support
from pmle.families.links import PROBABILITY, REAL
from pmle.model.parameters import Entry, Parameter


@dataclass(frozen=True)
class Univariate:
    family: Family
    parameters: tuple[Parameter, ...]
    origin: float = 0.0  # a memoryless family starts afresh at a window's lower limit

    def __getitem__(self, name: str) -> Parameter:
        return next(parameter for parameter in self.parameters if parameter.name == name)

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def support(self) -> Support:
        return self.family.support

    @property
    def formula(self) -> str:
        return self.family.formula

    @property
    def has_kink(self) -> bool:
        """Whether the likelihood has a kink in a free parameter."""
        location = self.family.location
        return bool(self.family.kink and location and self[location].is_free)

    @property
    def quantile_level(self) -> float | None:
        """The quantile that a kinked location is, unless an estimated shape decides that."""
        kink = self.family.kink
        if kink is None:
            return None
        shape = [self[name].fixed for name in kink.shape]
        return None if None in shape else kink.level(*shape)

    def entries(self, number: int | None, designs: Mapping[str, Design]) -> list[Entry]:
        entries = []
        for p in self.parameters:
            if p.formula:
                entries += [Entry(p.name, REAL, number, (t,)) for t in designs[p.formula].terms]
            elif p.column is None:
                entries.append(Entry(p.name, p.range, number, (), p.fixed, p.bounds, start=p.start))
        return entries


@dataclass(frozen=True)
class MultivariateNormal:
    """A normal distribution of several columns. The model's `form` constrains its covariance."""

    mean: tuple[Entry, ...]  # `mu`, by column
    spread: tuple[Entry, ...]  # `sigma` or `cov`, by the form's reported cells

    name = "multivariate_normal"
    support = ANY_NUMBER

    @property
    def formula(self) -> str:
        return f"Normal(y | mu, {self.spread[0].name})"

    def entries(self, number: int | None, designs: Mapping[str, Design]) -> list[Entry]:
        return [  # `replace` takes three times as long, and there may be thousands
            Entry(e.name, e.range, number, e.index, e.fixed, e.bounds, start=e.start)
            for e in (*self.mean, *self.spread)
        ]


@dataclass(frozen=True)
class Categorical:
    """A probability for each level. An observation is the position of its level."""

    levels: tuple[str, ...]

    name = CATEGORICAL
    support = COUNTS
    formula = "p[y]"

    def entries(self, number: int | None, designs: Mapping[str, Design]) -> list[Entry]:
        fixed = 1.0 if len(self.levels) == 1 else None
        return [Entry("p", PROBABILITY, number, (level,), fixed) for level in self.levels]


@dataclass(frozen=True)
class Independent:
    """A latent class: each column has a distribution of its own, whatever the others hold."""

    columns: tuple[str, ...]
    parts: tuple[Univariate | Categorical, ...]  # by column

    name = LATENT_CLASS
    formula = "Πⱼ p[j](y[j]), over the cells that are not empty"

    @property
    def support(self) -> Support:
        return COUNTS if all(part.support.whole for part in self.parts) else ANY_NUMBER

    def entries(self, number: int | None, designs: Mapping[str, Design]) -> list[Entry]:
        return [
            replace(entry, index=(column, *entry.index))
            for column, part in zip(self.columns, self.parts)
            for entry in part.entries(number, designs)
        ]


Component = Univariate | MultivariateNormal | Categorical | Independent
