"""What is left of a fit when its weights are shares, and so give no sample size."""

from collections.abc import Mapping
from dataclasses import replace

from pmle.config.schema import Config
from pmle.data.shares import Tally
from pmle.errors import Finding
from pmle.result.schema import NO_INTERVALS, CandidateFit, Estimate, IntervalMethod, Result

SHARES = "weights_are_shares"
# Findings that weigh evidence, and so depend on how many observations there are.
_OF_SAMPLE_SIZE = (
    "misfit",
    "wald_poor",
    "small_component",
    "rival_maximum",
    "set_aside",
    "few_clusters",
    "too_few_clusters",
)


def for_estimates_only(config: Config) -> Config:
    cheapest = config.uncertainty.model_copy(update={"intervals": "wald", "terms": False})
    return config.model_copy(update={"uncertainty": cheapest, "goodness": None, "posterior": None})


def without_sample_size(result: Result, shares: Tally, column: str | None) -> Result:
    """`result` is of the shares scaled to counts, or of groups that have each been through this."""
    scale = 1.0 if result.groups else shares.to_counts

    def unranked[Ranked: (Result, CandidateFit)](fit: Ranked) -> Ranked:
        unscaled = None if fit.log_likelihood is None else fit.log_likelihood / scale
        total = round(shares.total, 12)
        return replace(fit, log_likelihood=unscaled, n_observations=total, aic=None, bic=None)

    def bare(estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
        return {label: Estimate(own.estimate, fixed=own.fixed) for label, own in estimates.items()}

    sums = "" if result.groups else f", since they sum to {shares.total:.4g}"
    message = (
        f"The weights in '{column}' are read as shares{sums}. They "
        "give the estimates, but standard errors, intervals, criteria, tests and a posterior need "
        "counts. Multiply each share of the total by the number of observations."
    )
    kept = [finding for finding in result.findings if finding.code not in _OF_SAMPLE_SIZE]
    return replace(
        unranked(result),
        findings=(*kept, Finding(SHARES, message)),
        parameters=bare(result.parameters),
        derived=bare(result.derived),
        effective_parameters=None,
        intervals=IntervalMethod(
            NO_INTERVALS, result.intervals.level, result.intervals.information
        ),
        candidates=tuple(map(unranked, result.candidates)),
    )
