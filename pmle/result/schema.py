"""The result of a fit, as frozen records. docs/results.md says what each field means.

To add a key to the JSON, add a field here. Make it `optional`, so that earlier runs still open.
A number is None wherever it is not valid.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pmle.errors import Finding
from pmle.result.encoding import Record, optional
from pmle.status import USABLE

FORMAT = 1
NO_INTERVALS = "none"  # the interval method where the weights are shares


@dataclass(frozen=True)
class Ratio(Record):
    """The exponential of a coefficient, and of its limits."""

    estimate: float
    lower: float | None
    upper: float | None


@dataclass(frozen=True)
class Estimate(Record):
    """A parameter or a derived quantity. One limit of None is an open end."""

    estimate: float | None = None
    se: float | None = None
    lower: float | None = None
    upper: float | None = None
    fixed: bool = optional(False)
    sandwich_se: float | None = optional()  # beside the model's, where the model does not fit
    adjusted_se: float | None = optional()  # with clusters: for the limits and the p-value
    df: float | None = optional()  # of the t distribution that goes with it
    p_value: float | None = optional()  # of a formula's coefficient, against 0
    ratio: Ratio | None = optional()
    ratio_name: str | None = optional()  # such as rate ratio or odds ratio


@dataclass(frozen=True)
class TermTest(Record):
    """Of dropping one term from a formula."""

    df: int
    statistic: float | None  # on the scale of chi-square
    p_value: float | None
    test: str  # likelihood_ratio or wald
    residual_df: float | None = optional()  # if the p-value is from the F distribution


@dataclass(frozen=True)
class Reading(Record):
    """How a column's cells became numbers."""

    kind: str = "number"  # or date, or duration
    unit: str = optional("")  # %, a currency, or h:mm
    date_order: str | None = optional()
    decimal: str | None = optional()  # the mark, in a text file with this delimiter
    delimiter: str | None = optional()


@dataclass(frozen=True)
class ModelDescription(Record):
    family: str
    title: str
    observed: tuple[str, ...]
    covariance: str | None
    candidate: int  # its position among the config's candidates
    order: tuple[int, ...]  # of the components, as the config declares them
    description: tuple[str, ...]
    density: tuple[str, ...]
    group_by: tuple[str, ...] = optional(())
    quantiles: tuple[str, ...] = optional(())  # if each is a group; it ends the group's name
    noise_box: tuple[tuple[float, float], ...] = optional(())  # by column: least and greatest
    steps: tuple[float, ...] = optional(())  # to which each column was recorded; 0 is none
    levels: Mapping[str, tuple[str, ...]] | None = optional()  # of each categorical column
    readings: Mapping[str, Reading] | None = optional()  # of columns that were not bare numbers

    @property
    def group_heading(self) -> str:
        """For a column of the groups' names."""
        return ", ".join([*self.group_by, "quantile"] if self.quantiles else self.group_by)

    def is_date(self, column: str) -> bool:
        reading = (self.readings or {}).get(column)
        return reading is not None and reading.kind == "date"


@dataclass(frozen=True)
class IntervalMethod(Record):
    method: str  # the one that was used; `auto` only where groups differ
    level: float
    information: str  # observed or expected
    resample: str | None = optional()  # a bootstrap's source: model or rows
    resamples: int | None = optional()
    failed: int | None = optional()
    cluster: str | None = optional()  # the column
    clusters: int | None = optional()  # how many


@dataclass(frozen=True)
class Evidence(Record):
    """The grounds for a status."""

    gain_left: float | None = optional(beside="negative_definite")
    negative_definite: bool | None = optional()
    largest_variance_inflation: float | None = optional()
    score: str | None = optional()  # gradient or subgradient
    starts: int | None = optional()
    starts_reaching_best: int | None = optional()
    pymc_gap: float | None = optional()


@dataclass(frozen=True)
class GoodnessTest(Record):
    statistic: float | None
    p_value: float | None
    simulations: int


@dataclass(frozen=True)
class CandidateFit(Record):
    model: str
    family: str
    components: int | None
    covariance: str | None
    status: str
    reason: str | None  # why it has no estimate
    chosen: bool
    log_likelihood: float | None
    n_observations: float
    n_parameters: int
    aic: float | None
    bic: float | None
    cause: str | None = optional()  # the code of the finding that gave the reason


@dataclass(frozen=True)
class ClassProfile(Record):
    """One class of a clustering. Noise has a size and nothing else."""

    name: str
    share: float  # the mean of the rows' probabilities of it
    assigned: float | None  # the rows whose most probable class it is
    mean: Mapping[str, float | None] = optional({})  # by column
    sd: Mapping[str, float | None] = optional({})
    levels: Mapping[str, Mapping[str, float]] = optional({})  # by column, each level's chance


@dataclass(frozen=True)
class Marginal(Record):
    """One parameter's posterior, and the diagnostics of its draws."""

    mean: float | None
    sd: float | None
    median: float | None
    lower: float | None
    upper: float | None
    mcse_mean: float | None
    r_hat: float | None
    ess_bulk: float | None
    ess_tail: float | None


@dataclass(frozen=True)
class Loo(Record):
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

    elpd: float | None
    se: float | None
    p_loo: float | None
    pareto_k_max: float | None
    pareto_k_high: int  # how many rows have too high a k
    subsampled: bool


@dataclass(frozen=True)
class Difference(Record):
    """Of one parameter's posterior from its MLE."""

    shift_in_se: float | None
    width_ratio: float | None
    prior_sensitivity: float | None = optional()  # to power scaling; a flat prior has none


@dataclass(frozen=True)
class PosteriorComparison(Record):
    parameters: Mapping[str, Difference]
    sentences: tuple[str, ...]


@dataclass(frozen=True)
class PosteriorSummary(Record):
    priors: Mapping[str, str]
    chains: int
    draws: int
    divergences: int
    bfmi: float | None
    parameters: Mapping[str, Marginal]
    trusted: bool
    loo: Loo
    comparison: PosteriorComparison
    sampler: str | None = optional(None)
    retried: bool = optional(False)
    derived: Mapping[str, Marginal] = optional({})

    @property
    def quantities(self) -> dict[str, Marginal]:
        """The parameters, and then the derived quantities."""
        return {**self.parameters, **self.derived}


@dataclass(frozen=True, kw_only=True)
class Result(Record):
    """A fit with `groups` has no parameters of its own, and its criteria are their sums."""

    format: int = FORMAT
    name: str | None
    status: str
    findings: tuple[Finding, ...]
    model: ModelDescription
    log_likelihood: float | None
    n_observations: float
    n_parameters: int
    aic: float | None
    bic: float | None
    parameters: Mapping[str, Estimate]
    intervals: IntervalMethod
    evidence: Evidence
    derived: Mapping[str, Estimate] = optional({})
    terms: Mapping[str, TermTest] = optional({})
    goodness: Mapping[str, GoodnessTest] | None = optional()  # empty if no test applies
    components: int | None = optional()
    classes: tuple[ClassProfile, ...] = optional(())
    candidates: tuple[CandidateFit, ...] = optional(())
    effective_parameters: float | None = optional()  # with clusters: what AIC and BIC count
    posterior: PosteriorSummary | None = optional()
    groups: Mapping[str, "Result"] = optional({})

    @property
    def is_usable(self) -> bool:
        return self.status in USABLE

    @property
    def has_sample_size(self) -> bool:
        return self.intervals.method != NO_INTERVALS

    @property
    def quantities(self) -> dict[str, Estimate]:
        """The parameters, and then the derived quantities."""
        return {**self.parameters, **self.derived}

    @property
    def fits(self) -> dict[str, "Result"]:
        """The groups or, if there are none, the fit itself under an empty name."""
        return dict(self.groups) or {"": self}

    @property
    def usable_groups(self) -> dict[str, "Result"]:
        return {name: group for name, group in self.groups.items() if group.is_usable}
