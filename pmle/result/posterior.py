"""The posterior beside the MLE, with the sampler's diagnostics and the priors."""

from pmle.result.document import Block, Table, Text
from pmle.result.numbers import (
    brief,
    count,
    fixed,
    interval,
    interval_heading,
    spread_of,
    to_precision,
)
from pmle.result.schema import Estimate, PosteriorSummary, Result

_SHOWN_DIFFERENCES = 2  # from the MLE, in brief
_SHIFT_NOTE = "Shift: (posterior mean - MLE) in standard errors. Width: posterior over MLE."
_SENSITIVITY_NOTE = "Prior: sensitivity to power-scaling the priors; from 0.05 they matter."


def posterior(result: Result) -> list[Block]:
    if not (sampled := result.posterior):
        return []
    limits = interval_heading(result.intervals.level)
    header = ["", "", "MLE, mean", "median", limits, "shift", "width"]
    rows = [row for label in sampled.quantities for row in _side_by_side(result, sampled, label)]
    notes = [_SHIFT_NOTE]
    if any(own.prior_sensitivity is not None for own in sampled.comparison.parameters.values()):
        header, notes = [*header, "prior"], [*notes, _SENSITIVITY_NOTE]
    rows = [row[: len(header)] for row in rows]
    by_prior: dict[str, list[str]] = {}
    for label, prior in sampled.priors.items():
        by_prior.setdefault(prior, []).append(label)
    priors = [f"{', '.join(labels)}: {prior}" for prior, labels in by_prior.items()]
    return [
        _heading(sampled),
        Text(sampled.comparison.sentences, "findings"),
        *([Table(header, rows, (0, 1))] if sampled.trusted else []),
        Text([*(notes if sampled.trusted else []), *_sampler_notes(sampled, result.aic)]),
        Text(["Priors"], "heading"),
        Text(priors, "findings"),
    ]


def posterior_in_brief(sampled: PosteriorSummary, aic: float | None) -> list[Block]:
    notes = [
        *_sampler_notes(sampled, aic),
        "The priors and all differences are in the JSON and the report.",
    ]
    sentences = list(sampled.comparison.sentences)
    if (hidden := len(sentences) - _SHOWN_DIFFERENCES) > 1:
        sentences[_SHOWN_DIFFERENCES:] = [f"{hidden} more parameters differ."]
    return [_heading(sampled), Text(sentences, "findings"), Text(notes)]


def _heading(sampled: PosteriorSummary) -> Text:
    by = f", by {sampled.sampler.upper()}" if sampled.sampler else ""
    return Text([f"Posterior: {sampled.chains} chains of {sampled.draws:,} draws{by}"], "heading")


def _side_by_side(result: Result, sampled: PosteriorSummary, label: str) -> list[list[str]]:
    mle = result.parameters.get(label) or result.derived.get(label, Estimate())
    own = sampled.parameters.get(label) or sampled.derived[label]
    spread = spread_of(own.sd, own.lower, own.upper)
    estimate, low, high = to_precision([mle.estimate, mle.lower, mle.upper], spread)
    mean, median, lower, upper = to_precision([own.mean, own.median, own.lower, own.upper], spread)
    difference = sampled.comparison.parameters[label]
    shift, width = fixed(difference.shift_in_se), fixed(difference.width_ratio)
    sensitivity = fixed(difference.prior_sensitivity)
    return [
        [label, "MLE", estimate, "", interval(low, high), "", "", ""],
        ["", "posterior", mean, median, interval(lower, upper), shift, width, sensitivity],
    ]


def _sampler_notes(sampled: PosteriorSummary, aic: float | None) -> list[str]:
    marginals, loo = sampled.parameters.values(), sampled.loo
    r_hat = max((own.r_hat for own in marginals if own.r_hat), default=None)
    bulk = min((own.ess_bulk for own in marginals if own.ess_bulk), default=None)
    tail = min((own.ess_tail for own in marginals if own.ess_tail), default=None)
    errors = [own.mcse_mean / own.sd for own in marginals if own.mcse_mean and own.sd]
    deviance = None if loo.elpd is None else -2 * loo.elpd
    notes = [
        f"R-hat at most {fixed(r_hat, 3)}; ESS at least {brief(bulk)} (bulk) and {brief(tail)} "
        f"(tail); Monte Carlo error at most {fixed(max(errors, default=None), 3)} sd; "
        f"{count(sampled.divergences, 'divergence')}; BFMI {fixed(sampled.bfmi)}.",
    ]
    if sampled.retried:
        notes.append("The first run failed a diagnostic; this is a second, with stronger settings.")
    if not sampled.trusted:
        return notes
    return [
        *notes,
        f"PSIS-LOO as a deviance {fixed(deviance)}, beside AIC {fixed(aic)}; "
        f"Pareto k at most {fixed(loo.pareto_k_max)}.",
    ]
