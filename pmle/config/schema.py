"""Every key of a config. The JSON Schema comes from these classes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetCoreSchemaHandler,
    ModelWrapValidatorHandler,
    PlainValidator,
    PrivateAttr,
    Tag,
    ValidationError,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from pmle.config import expression, formula
from pmle.config.faults import explained
from pmle.errors import ConfigError, Key, PmleError, suggest
from pmle.families import CATEGORICAL, FAMILIES, OTHER_MODELS, registered
from pmle.families.links import LINKS
from pmle.families.priors import PRIORS

MAX_COMPONENTS = 50
MAX_REPEATS = 1_000_000


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number. Give a number.")
    return value


def _is_finite_number(value: object) -> bool:
    """`math.isfinite` raises for a whole number that no float can hold."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) <= sys.float_info.max


def _numbers(value: object) -> object:
    if isinstance(value, list):
        return [_numbers(item) for item in value]
    if value is None or _is_finite_number(value):
        return value
    raise ValueError(
        f"{repr(value)[:80]} is not a finite number. Give numbers, or null for a free value."
    )


def _formula(text: str) -> str:
    formula.inspect(text)
    return text


def _expressions(named: dict[str, str]) -> dict[str, str]:
    for name in named:
        if not name.isidentifier() or name in ("chain", "draw"):  # the posterior's own dimensions
            raise ValueError(
                f"'{name[:80]}' cannot name an expression. Use letters, digits and _, starting "
                "with a letter, and neither chain nor draw."
            )
    return named


def _expression(text: str) -> str:
    expression.parse(text)
    return text


def _offset(text: str) -> str:
    formula.inspect(formula.offset_formula(text))
    return text


def _shape(value: object) -> str:
    """Picks the member of a union by the value's shape, so that errors speak of that one."""
    return "<list>" if isinstance(value, list) else _keys_or_one(value)


def _keys_or_one(value: object) -> str:
    return "<keys>" if isinstance(value, dict | BaseModel) else "<one>"


def _one_or_list(value: object) -> str:
    return "<list>" if isinstance(value, list) else "<one>"


def _list_of_keys(value: object) -> str:
    nested = isinstance(value, list) and any(_shape(item) == "<keys>" for item in value)
    return "<keys>" if nested else _one_or_list(value)


@dataclass(frozen=True)
class _FamilyNames:
    """Like a Literal, but of the names at the time of use, which `register_family` adds to."""

    also: tuple[str, ...] = ()

    def _known(self, name: object) -> object:
        names = [*self.also, *FAMILIES]
        if name not in names:
            raise ValueError(
                f"{repr(name)[:80]} is not known. {suggest(name, names)} `pmle families` "
                "lists them all. For a family of your own, first call pmle.register_family "
                "in Python."
            )
        return name

    def __get_pydantic_core_schema__(
        self, source: type, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._known, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: object) -> JsonSchemaValue:
        return {"type": "string", "enum": [*FAMILIES, *self.also]}


Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Limit = Annotated[float, BeforeValidator(_not_boolean)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Count = Annotated[Whole, Field(ge=1, le=MAX_COMPONENTS)]
Step = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(gt=0, lt=1)]
Numbers = Annotated[
    Any, AfterValidator(_numbers), Field(json_schema_extra={"type": ["number", "array", "null"]})
]
Covariance = Literal[
    "full", "tied", "diag", "spherical", "all",
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE",
    "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV",
]  # fmt: skip
FamilyName = Annotated[str, _FamilyNames()]
ModelName = Annotated[str, _FamilyNames(also=OTHER_MODELS)]
ColumnName = Annotated[str, _FamilyNames(also=(CATEGORICAL,))]
LinkName = Literal[*LINKS]  # type: ignore[valid-type]
PriorName = Literal[*PRIORS]  # type: ignore[valid-type]
type OneOrList[T] = Annotated[
    Annotated[T, Tag("<one>")] | Annotated[list[T], Field(min_length=1), Tag("<list>")],
    Discriminator(_one_or_list),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, value: object) -> object:
        return {} if value is None else value


def key(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class ParameterConfig(Section):
    fixed: Numbers = key(None, "Hold it at this value. In a mixture, a list; null is free.")
    start: Numbers = key(None, "Where the search starts. Never needed.")
    bounds: tuple[Limit | None, Limit | None] | None = key(None, "[lower, upper]; null is open.")
    column: str | None = key(None, "Take its value from this column.")
    formula: Annotated[str, AfterValidator(_formula)] | None = key(None, "As in 'age + C(sex)'.")
    offset: Annotated[str, AfterValidator(_offset)] | None = key(None, "As in 'log(years)'.")
    link: LinkName | None = key(None, "The scale on which the formula is linear.")


class _NamesFamily(Section):
    """A pickle carries the registered family that it names, so that it works in any process."""

    family: str

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"registered": registered().get(self.family)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if family := state["registered"]:
            FAMILIES.setdefault(family.name, family)
        super().__setstate__(state)


class ComponentConfig(_NamesFamily):
    family: FamilyName
    parameters: dict[str, ParameterConfig] = key({}, "Parameters not listed are free.")


def _as_column(value: object) -> object:
    """A family's name alone is short for a model with no settings."""
    return {"family": value} if isinstance(value, str) else value


class ColumnConfig(_NamesFamily):
    family: ColumnName
    parameters: dict[str, ParameterConfig] = key({}, "They apply to every class.")


Column = Annotated[
    ColumnConfig, BeforeValidator(_as_column, json_schema_input_type=ColumnName | ColumnConfig)
]


class Truncation(Section):
    lower: Number | str | None = key(None, "The least value that could be seen, or a column.")
    upper: Number | str | None = key(None, "The greatest value that could be seen, or a column.")


class ModelConfig(_NamesFamily):
    family: ModelName
    components: (
        Annotated[
            Annotated[Count, Tag("<one>")]
            | Annotated[list[Count], Field(min_length=1), Tag("<list>")]
            | Annotated[list[ComponentConfig], Field(max_length=MAX_COMPONENTS), Tag("<keys>")],
            Discriminator(_list_of_keys),
        ]
        | None
    ) = key(None, "A count or counts to try; for `mixture`, the component models.")
    covariance: OneOrList[Covariance] | None = key(
        None, "Default full. A list, or all, tries each."
    )
    noise: bool | None = key(None, "One more class, uniform on the box of the columns' ranges.")
    columns: dict[str, Column] | None = key(
        None, "For `latent_class`: each column's family. One that is not listed is categorical."
    )
    search: Literal["standard", "thorough"] | None = key(None, "How long a mixture is searched.")
    quantile: OneOrList[Share] | None = key(
        None, "For `asymmetric_laplace`: the quantile that mu is. A list gives a group for each."
    )
    truncated: Truncation | None = key(None, "Inclusive limits outside which nothing is seen.")
    parameters: dict[str, ParameterConfig] = key({}, "Parameters not listed are free.")

    @property
    def measured(self) -> dict[str, ColumnConfig]:
        """The listed columns that hold numbers."""
        listed = (self.columns or {}).items()
        return {name: column for name, column in listed if column.family != CATEGORICAL}

    @property
    def component_models(self) -> list[ComponentConfig]:
        """Empty where `components` gives counts."""
        parts = self.components if isinstance(self.components, list) else []
        return [part for part in parts if isinstance(part, ComponentConfig)]

    def every_parameter(self) -> Iterator[ParameterConfig]:
        yield from self.parameters.values()
        for component in self.component_models:
            yield from component.parameters.values()


def _truth_as_text(value: object) -> object:
    return str(value) if isinstance(value, bool) else value


class Interval(Section):
    lower: str = key(..., "The column of lower limits; an empty cell is unbounded.")
    upper: str = key(..., "The column of upper limits; an empty cell is unbounded.")


class Except(Section):
    model_config = ConfigDict(serialize_by_alias=True)
    names: Annotated[
        Annotated[str, Tag("<one>")] | Annotated[list[str], Tag("<list>")],
        Discriminator(_one_or_list),
    ] = Field(alias="except", description="Every other numeric column is observed.")


def _observed_shape(value: object) -> str:
    excepts = isinstance(value, Except) or (isinstance(value, dict) and "except" in value)
    return "<except>" if excepts else _shape(value)


class Event(Section):
    column: str = key(..., "The column that says how each row ended.")
    seen: OneOrList[Annotated[str, BeforeValidator(_truth_as_text)]] = key(
        ..., "Its values for an event that was seen. Any other is right-censored."
    )


class Drawn(_NamesFamily):
    """A family with a value for each parameter, as in {family: normal, mu: 60, sigma: 10}."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number]
    family: FamilyName


def _level(value: object) -> object:
    if isinstance(value, str | bool):
        return str(value)
    if _is_finite_number(value):
        return value
    raise ValueError(f"{repr(value)[:80]} is not a level. Give a word or a finite number.")


class Factor(Section):
    levels: list[
        Annotated[str | int | float, PlainValidator(_level, json_schema_input_type=str | float)]
    ] = key(..., "Words or numbers. The first is the reference.", min_length=1)
    ratio: list[Annotated[Whole, Field(ge=1, le=MAX_REPEATS)]] | None = key(
        None, "A fixed allocation, as in [2, 1]. Default: equal."
    )
    shares: list[Share] | None = key(None, "Draw each row's level with these chances instead.")


def _covariate_shape(value: object) -> str:
    has_family = isinstance(value, Drawn) or (isinstance(value, dict) and "family" in value)
    return "<family>" if has_family else _keys_or_one(value)


def _constant(value: object) -> object:
    if isinstance(value, str | list):
        raise ValueError(
            f"{repr(value)[:80]} is not a covariate. Give a number, {{levels: [a, b]}}, or a "
            "family with its values, as in {family: normal, mu: 0, sigma: 1}."
        )
    return value


Covariate = Annotated[
    Annotated[Number, BeforeValidator(_constant), Tag("<one>")]
    | Annotated[Drawn, Tag("<family>")]
    | Annotated[Factor, Tag("<keys>")],
    Discriminator(_covariate_shape),
]
Chance = Annotated[Number, Field(ge=0, lt=1)]


class Censoring(Section):
    at: Number | str | None = key(None, "Follow-up ends at this time, or at this covariate.")
    random: Drawn | None = key(None, "The distribution of the time of dropping out.")


class Simulation(Section):
    n: Whole | None = key(None, "The number of rows. Default: `file`'s.", ge=1, le=100_000_000)
    parameters: dict[str, Numbers] = key(
        {}, "The true values; lists for a mixture, and a coefficient by its label."
    )
    model: ModelConfig | None = key(None, "The model to draw from, if not the fitted one.")
    covariates: dict[str, Covariate] | None = key(
        None, "By column: a number, {levels: [...]}, or a family with its values."
    )
    file: str | None = key(None, "A table whose rows give the other covariates.")
    censoring: Censoring | None = key(None, "Right-censor the values, into data.event.")
    missing: (
        Annotated[
            Annotated[Chance, Tag("<one>")] | Annotated[dict[str, Chance], Tag("<keys>")],
            Discriminator(_keys_or_one),
        ]
        | None
    ) = key(None, "The chance that an observed cell is empty, or one for each column.")


class DataConfig(Section):
    path: str | None = key(None, "A file or glob, relative to the config; - is standard input.")
    values: list[Any] | dict[str, list[Any]] | None = key(None, "Values, rows, or named columns.")
    simulate: Simulation | None = key(None, "Draw the data from a model.")
    observed: (
        Annotated[
            Annotated[str, Tag("<one>")]
            | Annotated[list[str], Field(min_length=1), Tag("<list>")]
            | Annotated[Interval, Tag("<keys>")]
            | Annotated[Except, Tag("<except>")],
            Discriminator(_observed_shape),
        ]
        | None
    ) = key(None, "A column, several, {except: [...]}, or {lower, upper} for interval censoring.")
    incomplete: Literal["use", "drop"] = key("use", "For a row with some observed cells empty.")
    weights: str | None = key(None, "A column of frequency weights.")
    id: str | None = key(None, "A column that names each row in assignments and predictions.")
    cluster: str | None = key(None, "Rows with the same cell here may depend on each other.")
    event: (
        Annotated[
            Annotated[str, Tag("<one>")] | Annotated[Event, Tag("<keys>")],
            Discriminator(_keys_or_one),
        ]
        | None
    ) = key(None, "A column with 1 for seen and 0 for right-censored, or {column, seen}.")
    censored_cells: bool | None = key(None, "Read cells such as <0.1 and >50 as censored values.")
    step: (
        Annotated[
            Annotated[Step, Tag("<one>")]
            | Annotated[list[Step | None], Tag("<list>")]
            | Annotated[dict[str, Step], Tag("<keys>")],
            Discriminator(_shape),
        ]
        | None
    ) = key(None, "The recording step, or one for each column; 0 is none. Default: found.")
    labels: str | None = key(None, "A column with the known class; an empty cell is unknown.")
    group_by: OneOrList[str] | None = key(None, "Fit each group of this column on its own.")
    sheet: Whole | str | None = key(None, "The sheet of a workbook, by name or from 1.")
    delimiter: Literal[",", ";", "\t", "|", " "] | None = key(None, "What separates cells.")
    decimal: Literal[".", ","] | None = key(None, "The decimal mark.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = key(None, "The order in 01/02/2024.")
    encoding: str | None = key(None, "The text encoding, such as cp1250.")
    header: Whole | None = key(None, "The line of column names; 0 if there is none.", ge=0)
    columns: list[str] | None = key(None, "Names for the columns of a file without a header.")
    missing: list[str] | None = key(None, "The spellings of a missing value.")
    stream: bool | None = key(None, "Read in blocks instead of all at once. Default: if large.")

    @property
    def has_intervals(self) -> bool:
        """Whether rows may be censored from either side."""
        return isinstance(self.observed, Interval) or bool(self.censored_cells)


class Derived(Section):
    mean: bool = key(False, "Report the fitted distribution's mean.")
    sd: bool = key(False, "Report its standard deviation.")
    quantiles: list[Share] = key([], "Report these quantiles.", max_length=100)
    above: list[Number] = key([], "Report the chance of exceeding each value.", max_length=100)
    below: list[Number] = key([], "Report the chance of each value or less.", max_length=100)
    expressions: Annotated[
        dict[str, Annotated[str, AfterValidator(_expression)]], AfterValidator(_expressions)
    ] = key({}, "By name: arithmetic on labels, such as exp(-mu).", max_length=100)

    @property
    def needs_numbers(self) -> bool:
        """Whether anything is asked of the distribution, which levels do not have."""
        return bool(self.mean or self.sd or self.quantiles or self.above or self.below)


class Uncertainty(Section):
    intervals: Literal["auto", "wald", "profile", "bootstrap", "sandwich"] = key(
        "auto", "The method. `auto` chooses one that suits the fit."
    )
    level: Share = key(0.95, "The level of every interval.")
    resamples: Whole = key(999, "Bootstrap refits.", ge=19, le=MAX_REPEATS)
    resample: Literal["model", "rows"] | None = key(None, "What to draw from. Default: the model.")
    terms: bool = key(False, "Test dropping each term of each formula.")
    derived: Derived = key(Derived(), "Other quantities to estimate.")


class Goodness(Section):
    simulations: Whole = key(999, "Samples simulated and refitted.", ge=19, le=MAX_REPEATS)


class Prior(Section):
    model_config = ConfigDict(extra="allow")
    family: PriorName


class Posterior(Section):
    draws: Whole = key(1000, "Draws kept from each chain.", ge=10, le=MAX_REPEATS)
    tune: Whole = key(400, "Warm-up draws of each chain.", ge=10, le=MAX_REPEATS)
    chains: Whole = key(4, "The number of chains.", ge=2, le=64)
    target_accept: Share = key(0.8, "Higher takes smaller steps.")
    priors: dict[str, Prior] = key(
        {}, "By parameter name or label; `lower` and `upper` truncate. They never touch the MLE."
    )


class Experiment(Section):
    replicates: Whole = key(1, "Fits for each cell of the grid.", ge=1)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = key({}, "Dotted key: values.")


class Config(Section):
    """One fit, or one experiment: a config's keys, validated and frozen.

    Every function that takes a YAML file or a dict takes this too. docs/config.md lists the keys.

    Examples
    --------
    >>> import pmle
    >>> config = pmle.Config(model={"family": "poisson"}, seed=1)
    >>> config.model.family, config.uncertainty.level
    ('poisson', 0.95)
    >>> pmle.fit(config, [2, 0, 3, 1]).status
    'converged'
    """

    # Editors show the schema's description to people who write YAML, not Python.
    model_config = ConfigDict(json_schema_extra={"description": "One fit, or one experiment."})

    name: str | None = key(None, "A title for the result.")
    seed: Whole = key(0, "Every random step derives from it.", ge=0, lt=2**63)
    data: DataConfig = key(DataConfig(), "Where the observations are.")
    model: OneOrList[ModelConfig] = key(..., "The model, or a list of candidates to rank.")
    uncertainty: Uncertainty = key(Uncertainty(), "Intervals and derived quantities.")
    goodness: Goodness | None = key(None, "If present, test the fit by simulation.")
    posterior: Posterior | None = key(None, "If present, also sample the posterior.")
    experiment: Experiment | None = key(None, "A grid and replicates, for `pmle experiment`.")

    _file: Path | None = PrivateAttr(None)
    _folder: Path | None = PrivateAttr(None)
    _lines: dict[Key, int] = PrivateAttr({})
    _factors: tuple[str, ...] = PrivateAttr(())

    @model_validator(mode="before")
    @classmethod
    def _present_even_if_empty(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        given = value.keys() & {"goodness", "posterior"}
        empty = [name for name in given if value[name] is None]
        return value | {name: {} for name in empty}

    @model_validator(mode="wrap")
    @classmethod
    def _explained(cls, value: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(value)
        except ValidationError as error:
            raise explained(error, value, cls) from None

    @property
    def models(self) -> list[tuple[Key, ModelConfig]]:
        if isinstance(self.model, list):
            return [(("model", index), model) for index, model in enumerate(self.model)]
        return [(("model",), self.model)]

    @property
    def quantiles(self) -> tuple[str, ...]:
        """The levels of a list in `model.quantile`, as they stand in the names of groups."""
        levels = None if isinstance(self.model, list) else self.model.quantile
        return tuple(dict.fromkeys(map(str, levels))) if isinstance(levels, list) else ()

    def at_quantile(self, level: str) -> Self:
        """With one of `quantiles` in place of the list."""
        assert isinstance(self.model, ModelConfig)
        model = self.model.model_copy(update={"quantile": float(level)})
        return self.model_copy(update={"model": model})

    @property
    def folder(self) -> Path:
        """What `data.path` is relative to."""
        return self._folder or Path.cwd()

    @property
    def origin(self) -> tuple[Path | None, dict[Key, int]]:
        return self._file, self._lines

    def read_from(self, file: Path | None, lines: dict[Key, int], folder: Path | None) -> Self:
        """`folder` is absolute, so it holds in any process. None is the working directory."""
        self._file, self._lines, self._folder = file, lines, folder
        return self

    @property
    def factors(self) -> tuple[str, ...]:
        """Covariates that a saved run took for factors, whatever their cells are read as now."""
        return self._factors

    def with_factors(self, names: tuple[str, ...]) -> Self:
        copy = self.model_copy()
        copy._factors = names
        return copy

    def to_dict(self) -> dict[str, Any]:
        """Plain data that validates to this config again."""
        return self.model_dump(exclude_none=True)

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise PmleError(f"{place(error.key, *self.origin)}: {error}") from None


def place(at: Key, file: Path | None, lines: dict[Key, int]) -> str:
    """The file and line of a key, or of the nearest key above it that was written."""
    while at and at not in lines:
        at = at[:-1]
    return f"{file or 'config'}" + (f", line {lines[at]}" if at else "")
