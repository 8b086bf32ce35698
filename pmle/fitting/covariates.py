"""The covariates of simulated data: allocated, drawn from distributions, or taken from a file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config.schema import Config, Drawn, Factor, ModelConfig, ParameterConfig
from pmle.data.clean import clean
from pmle.data.encoder import Encoder
from pmle.data.left_out import LeftOut
from pmle.data.observations import refuse_empty
from pmle.data.readings import decided, over
from pmle.data.roles import Roles
from pmle.data.tables import join, read_tables
from pmle.errors import ConfigError, Key, listed
from pmle.io import files
from pmle.io.table import Table
from pmle.model import Model
from pmle.model.declare import read_model

AT = ("data", "simulate")
_SOURCE = "data.simulate"
_EXAMPLES = 500  # rows; enough to meet the levels of a count that is used as a factor
_SUM_TOLERANCE = 1e-6  # lets thirds be typed to six digits


@dataclass(frozen=True)
class Covariates:
    """The columns in `given` are independent of each other, and of the file's."""

    given: Mapping[str, float | Factor | Model]
    file: Table | None

    @property
    def names(self) -> list[str]:
        return [*self.given, *(self.file.frame.columns if self.file else ())]

    def draw(self, n: int | None, rng: np.random.Generator) -> Table:
        """The file's rows are drawn with replacement or, without `n`, each taken once."""
        frame = pd.DataFrame(index=pd.RangeIndex(n or 0))
        if self.file:
            frame = self.file.frame
            frame = frame.iloc[rng.integers(len(frame), size=n)] if n else frame
        count = len(frame)
        balanced = {
            name: factor.ratio or [1] * len(factor.levels)
            for name, factor in self.given.items()
            if isinstance(factor, Factor) and not factor.shares
        }
        codes = dict(zip(balanced, _crossed(list(balanced.values()), count, rng)))
        for name, factor in self.given.items():
            if isinstance(factor, Factor) and factor.shares:
                chances = np.divide(factor.shares, sum(factor.shares))
                codes[name] = rng.choice(len(chances), count, p=chances)
        return self._table(frame, codes, rng)

    def examples(self) -> Table:
        """Rows in which every level occurs."""
        factors = {n: len(own.levels) for n, own in self.given.items() if isinstance(own, Factor)}
        frame = self.file.frame if self.file else pd.DataFrame(index=[0])
        rows = np.arange(max(_EXAMPLES, len(frame), *factors.values()))
        codes = {name: rows % count for name, count in factors.items()}
        return self._table(frame.iloc[rows % len(frame)], codes, np.random.default_rng(0))

    def _table(
        self, frame: pd.DataFrame, codes: Mapping[str, Array], rng: np.random.Generator
    ) -> Table:
        frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
        for name, own in self.given.items():
            if isinstance(own, Model):
                frame[name] = draw_values(own, len(frame), rng)
            elif not isinstance(own, Factor):
                frame[name] = own
            elif _has_words(own):
                frame[name] = pd.Categorical.from_codes(codes[name], list(map(str, own.levels)))
            else:
                frame[name] = np.array(own.levels, float)[codes[name]]
        return Table(frame, _SOURCE, findings=self.file.findings if self.file else ())


def _has_words(factor: Factor) -> bool:
    return any(isinstance(level, str) for level in factor.levels)


def _crossed(ratios: Sequence[Sequence[int]], count: int, rng: np.random.Generator) -> list[Array]:
    """The levels of a full factorial design, repeated to `count` rows in a random order.

    Each factor runs through its levels in turn, so it stays balanced in an unfinished repeat.
    It skips a place whenever it would otherwise meet the same levels of the earlier factors again.
    """
    rows = rng.permutation(count) if ratios else np.empty(0, int)
    codes, combinations = [], 1
    for ratio in ratios:
        ends = np.cumsum(ratio) // math.gcd(*ratio)
        period = int(ends[-1])
        skips = rows // min(math.lcm(combinations, period), count) % math.gcd(combinations, period)
        codes.append(np.searchsorted(ends, (rows + skips) % period, side="right"))
        combinations *= period
    return codes


def fixed_model(drawn: Drawn, at: Key) -> Model:
    values = {name: ParameterConfig(fixed=v) for name, v in (drawn.model_extra or {}).items()}
    declared = ModelConfig(family=drawn.family, parameters=values)
    try:
        (model,) = read_model(declared, at, Encoder(Roles(("y",)), {}))
    except ConfigError as error:  # these values stand beside the family, with no keys between
        place = (part for part in error.key[len(at) :] if part not in ("parameters", "fixed"))
        raise ConfigError((*at, *place), error.problem) from None
    if missing := [entry.label for entry in model.entries if entry.fixed is None]:
        raise ConfigError(at, f"{listed(missing)} has no value. Give one beside the family.")
    return model


def draw_values(model: Model, count: int, rng: np.random.Generator) -> Array:
    from pmle.backend.distribution import distribution

    values = np.array([[entry.fixed for entry in model.entries]])
    return distribution(model, values).draw(rng, (1, count))[0, 0]


def covariate_files(config: Config) -> list[Path]:
    simulation = config.data.simulate
    return (
        files.find_files(simulation.file, config.folder) if simulation and simulation.file else []
    )


def covariates_of(config: Config, *uses: Roles) -> Covariates:
    """Every column that `uses` need, other than the observed ones and the event."""
    simulation = config.data.simulate
    assert simulation
    if simulation.n is None and not simulation.file:
        raise ConfigError(AT, "the number of rows is missing. Give it, as in n: 100.")
    outcomes = {name for roles in uses for name in (*roles.observed, roles.event)}
    end = simulation.censoring.at if simulation.censoring else None
    numeric = [name for roles in uses for name in roles.known]
    numeric += [end] if isinstance(end, str) else []
    inputs = [*numeric, *(name for roles in uses for name in roles.covariates)]
    given: dict[str, float | Factor | Model] = {}
    for name, own in (simulation.covariates or {}).items():
        at = (*AT, "covariates", name)
        if isinstance(own, Factor):
            _check_factor(own, name in numeric, at)
        given[name] = fixed_model(own, at) if isinstance(own, Drawn) else own
    if both := [name for name in (*given, *inputs) if name in outcomes]:
        problem = f"'{both[0]}' is drawn from the model, so it cannot be a covariate. Rename one."
        raise ConfigError(AT, problem)
    needed = [*inputs, *(name for roles in uses for name in (*roles.columns, *roles.carried))]
    rest = [name for name in dict.fromkeys(needed) if name not in outcomes and name not in given]
    if rest and not simulation.file:
        raise ConfigError(
            (*AT, "covariates"),
            f"the config uses {listed(rest)}, which is not simulated. Add it here, as in "
            f"{rest[0]}: {{family: normal, mu: 0, sigma: 1}} or {{levels: [a, b]}}, or give a "
            "`file` that has it.",
        )
    if simulation.file and not rest:
        raise ConfigError((*AT, "file"), "the config uses none of its columns. Remove this.")
    labelled = [name for roles in uses for name in (*roles.labelled, *roles.carried)]
    return Covariates(given, _read(config, rest, numeric, labelled) if rest else None)


def _check_factor(factor: Factor, must_be_numbers: bool, at: Key) -> None:
    levels = [str(level) for level in factor.levels] if _has_words(factor) else factor.levels
    if len(set(levels)) < len(levels):
        raise ConfigError((*at, "levels"), "a level is repeated. List each once, and use `ratio`.")
    if must_be_numbers and _has_words(factor):
        raise ConfigError((*at, "levels"), "the config uses this column as a number. Give numbers.")
    if factor.ratio and factor.shares:
        raise ConfigError(at, "`ratio` fixes the allocation, and `shares` draws it. Keep one.")
    for key, parts in (("ratio", factor.ratio), ("shares", factor.shares)):
        if parts is not None and len(parts) != len(levels):
            raise ConfigError((*at, key), f"there are {len(levels)} levels. Give one for each.")
    if factor.shares and abs(sum(factor.shares) - 1) > _SUM_TOLERANCE:
        problem = f"they sum to {sum(factor.shares):.8g}. Make them sum to 1."
        raise ConfigError((*at, "shares"), problem)


def _read(config: Config, names: list[str], numeric: list[str], labelled: list[str]) -> Table:
    """The file's complete rows, read as a fit would read these columns."""
    terms = (f"C(`{name}`)" if name in labelled else f"`{name}`" for name in names)
    roles = Roles((), known=tuple(n for n in names if n in numeric), formulas=tuple(terms))
    tables = read_tables(config, roles, covariate_files(config))
    roles = decided(roles, lambda term, _: over(tables, term))
    cleaned = [clean(table, roles) for table in tables]
    table = join([table for table, _ in cleaned])
    findings = sum((counts for _, counts in cleaned), LeftOut()).findings()
    refuse_empty(len(table.frame), table.source, findings)
    return Table(table.frame, table.source, findings=findings)
