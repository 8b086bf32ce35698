"""What a result says, in words and tables: the same in a terminal, a notebook and the report."""

from collections import Counter
from dataclasses import replace

from pmle.result import regression
from pmle.result.candidates import ranking, rivals
from pmle.result.classes import classes
from pmle.result.document import Block, Table, Text, by_group
from pmle.result.encoding import Json, or_nan
from pmle.result.numbers import brief, fixed, interval, p_value, percent, to_precision
from pmle.result.schema import Estimate, GoodnessTest, IntervalMethod, PosteriorSummary, Result
from pmle.status import USABLE, WORDS

_SHOWN_GROUPS = 20
_SHOWN_MIXTURES = 9  # candidates; of more, only the nearest rivals are shown
_SHOWN_PARAMETERS = 12  # of a clustering: two classes in two columns
_SHOWN_DIFFERENCES = 2  # between its posterior and its MLE
_NAMED_WIDTH = 60  # characters; columns with longer names in all are counted
_LEAST_P_VALUE = 1e-300  # not far below, a double underflows to 0
_SANDWICH_NOTE = (
    "The sandwich errors allow for the misfit, and no interval or test does. For those that do, "
    "set uncertainty.intervals: sandwich."
)
_P_NOTE = "A coefficient's p is from its standard error, so it can disagree with the interval."
_CLUSTERED_COMPARISON = (
    "The criteria allow for the clusters. A likelihood-ratio test would take the rows as "
    "independent, so there is none. To test a term, set uncertainty.terms: true."
)
_SHIFT_NOTE = "Shift: (posterior mean - MLE) in standard errors. Width: posterior over MLE."
_SENSITIVITY_NOTE = "Prior: sensitivity to power-scaling the priors; from 0.05 they matter."
_TESTS = {
    "ks": "Kolmogorov-Smirnov",
    "cvm": "Cramér-von Mises",
    "ad": "Anderson-Darling",
    "chi_square": "Chi-square",
    "dispersion": "Dispersion",
}


def summarise(result: Result) -> list[Block]:
    title = Text([*filter(None, [result.name]), headline(result)], "title")
    described = [Text(result.model.description)] if result.model.description else []
    if _is_clustering(result) and result.groups:
        return [title, *verdict(result), *_clustered_groups(result)]
    if _is_clustering(result):
        body = [*rivals(result), *classes(result), *_brief_estimates(result)]
    else:
        candidates = rivals if _is_search_among_mixtures(result) else ranking
        body = [*classes(result), *estimates(result), *candidates(result)]
    return [title, *verdict(result), *described, *body, *_goodness(result), *_posterior(result)]


def _is_clustering(result: Result) -> bool:
    return len(result.model.observed) > 1 and any(
        fit.classes for fit in (result, *result.groups.values())
    )


def _is_search_among_mixtures(result: Result) -> bool:
    mixtures = sum(bool(c.components) for c in result.candidates)
    return mixtures > (0 if len(result.model.observed) > 1 else _SHOWN_MIXTURES)


def _is_long(result: Result) -> bool:
    """Whether a clustering's parameters would push its classes off the screen."""
    return _is_clustering(result) and len(result.parameters) > _SHOWN_PARAMETERS


def _brief_estimates(result: Result) -> list[Block]:
    """What the config asked for by name stays: derived quantities, and a formula's coefficients."""
    if not (_is_long(result) or result.candidates):
        return estimates(result)
    names = {f"w[{own.name}]" for own in result.classes}
    coefficients = {
        label: own
        for label, own in result.parameters.items()
        if label.startswith("w[") and label not in names
    }
    size = len(result.parameters)
    rest = Text([f"All {size:,} estimates are in summary(), the JSON and parameters.csv."])
    if coefficients or result.derived:
        return [*estimates(replace(result, parameters=coefficients)), rest._replace(kind="caption")]
    has_criteria = result.has_sample_size and not result.candidates
    return [Text([*[_criteria(result)] * has_criteria, *rest.lines])]


def _clustered_groups(result: Result) -> list[Block]:
    rows = [
        [
            name,
            group.status,
            group.model.title if group.is_usable else "",
            fixed(group.bic),
            " ".join(percent(own.share) for own in group.classes),
        ]
        for name, group in list(result.groups.items())[:_SHOWN_GROUPS]
    ]
    notes = ["A group's classes are in fit.groups[name], and every number in the JSON."]
    return [
        Table(["group", "status", "model", "BIC", "class sizes"], rows, (0, 1, 2, 4)),
        Text([*notes, *_more_groups(result)]),
    ]


def count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def headline(result: Result) -> str:
    model = result.model
    family = model.family.replace("_", " ")
    observed = ", ".join(model.observed)
    if len(model.observed) > 2 and len(observed) > _NAMED_WIDTH:
        observed = count(len(model.observed), "column")
    size = count(result.n_observations, "observation") if result.has_sample_size else "shares"
    return f"{family.capitalize()} fit to {observed} ({size})"


def verdict(result: Result) -> list[Block]:
    line, evidence = WORDS[result.status], result.evidence
    if result.groups:
        tally = Counter(group.status for group in result.groups.values())
        line = f"{count(tally.total(), 'group')}: " + ", ".join(
            f"{n} {status}" for status, n in tally.items()
        )
    elif (evidence.starts or 0) > 1 and result.is_usable:
        line += f", reached by {evidence.starts_reaching_best} of {evidence.starts} starts"
    findings = [finding.message for finding in result.findings]
    return [Text([line], "verdict"), *([Text(findings, "findings")] if findings else [])]


def _percent(result: Result) -> str:
    return f"{100 * result.intervals.level:g}%"


def _cells(numbers: Estimate, has_sandwich: bool, has_p: bool) -> list[str]:
    """The estimate, its standard error or errors, its interval and its p-value."""
    if numbers.fixed:
        return [brief(numbers.estimate, 6), "fixed", *[""] * (1 + has_sandwich + has_p)]
    lower, upper = numbers.lower, numbers.upper
    width = None if lower is None or upper is None else (upper - lower) / 4
    estimate, se, sandwich, *ends = to_precision(
        [numbers.estimate, numbers.se, numbers.sandwich_se, lower, upper], numbers.se or width
    )
    p = "" if numbers.p_value is None else p_value(numbers.p_value)
    return [estimate, se, *[sandwich] * has_sandwich, interval(*ends), *[p] * has_p]


def estimates(result: Result) -> list[Block]:
    shown = dict(list(result.groups.items())[:_SHOWN_GROUPS]) or {"": result}
    every = [own for fit in shown.values() for own in fit.quantities.values()]
    has_sandwich = any(own.sandwich_se for own in every)
    has_p = any(own.p_value is not None for own in every)
    limits = f"{_percent(result)} interval"
    header = ["", "estimate", "std. error", *["sandwich"] * has_sandwich, limits, *["p"] * has_p]
    can_disagree = has_p and result.intervals.method in ("auto", "profile", "bootstrap")
    notes = [_method(result.intervals), *[_P_NOTE] * can_disagree, *[_SANDWICH_NOTE] * has_sandwich]

    def rows(fit: Result) -> list[list[str]]:
        if not fit.is_usable:
            return [["", fit.status, *[""] * (len(header) - 2)]]
        return [[label, *_cells(own, has_sandwich, has_p)] for label, own in fit.quantities.items()]

    if result.groups:
        notes = [*notes, *_more_groups(result)]
    elif not result.is_usable:
        return []
    elif not result.has_sample_size:
        return [Table(header[:2], [row[:2] for row in rows(result)])]
    else:
        notes = [_criteria(result), *notes]
    table = by_group(header, {name: rows(fit) for name, fit in shown.items()})
    return [table, *regression.ratios(shown, limits), Text(notes), *regression.terms(shown)]


def _criteria(result: Result) -> str:
    effective = result.effective_parameters
    counted = f", counted as {fixed(effective, 1)} for the clusters" if effective else ""
    return (
        f"Log-likelihood {fixed(result.log_likelihood)}   AIC {fixed(result.aic)}   "
        f"BIC {fixed(result.bic)}   {count(result.n_parameters, 'parameter')}{counted}"
    )


def _clustered_method(intervals: IntervalMethod) -> str:
    counted = f" ({count(intervals.clusters, 'cluster')})" if intervals.clusters else ""
    source = "the sandwich" if intervals.method == "sandwich" else "a bootstrap"
    if intervals.resamples:
        source = f"{intervals.resamples:,} resamples, of which {intervals.failed:,} failed"
    return (
        f"Errors are clustered by {intervals.cluster}{counted}, from {source}. Intervals and "
        "p-values also allow for how few clusters inform each estimate."
    )


def _method(intervals: IntervalMethod) -> str:
    if intervals.cluster:
        return _clustered_method(intervals)
    match intervals.method:
        case "none":
            return "Intervals: none."
        case "auto":
            return "Intervals: profile likelihood in the groups where Wald is poor, otherwise Wald."
        case "profile":
            return "Intervals: profile likelihood."
        case "sandwich":
            return "Intervals: Wald on the link scale, with sandwich (robust) standard errors."
        case "bootstrap" if intervals.resamples:
            source = "the fitted model" if intervals.resample == "model" else "the rows"
            return (
                f"Intervals: bootstrap percentiles of {intervals.resamples:,} resamples from "
                f"{source}; {intervals.failed:,} failed."
            )
        case "bootstrap":
            return "Intervals: bootstrap percentiles."
    return f"Intervals: Wald on the link scale, from the {intervals.information} information."


def _more_groups(result: Result) -> list[str]:
    hidden = len(result.groups) - _SHOWN_GROUPS
    return [f"{hidden:,} more groups are in the JSON and the saved table."] if hidden > 0 else []


def checks(result: Result) -> list[Block]:
    return [*ranking(result), *_goodness(result)]


def _goodness(result: Result) -> list[Block]:
    blocks: list[Block] = []
    if goodness := result.goodness:
        rows = [
            [_TESTS[test], brief(own.statistic, 4), _goodness_p_value(test, own)]
            for test, own in goodness.items()
        ]
        simulations = next(iter(goodness.values())).simulations
        blocks += [
            Text([f"Goodness of fit, calibrated on {simulations:,} refitted samples"], "heading")
        ]
        blocks += [Table(["", "statistic", "p-value"], rows)]
    return blocks


def _goodness_p_value(test: str, own: GoodnessTest) -> str:
    """Simulation shows no p-value below that of data more extreme than every sample."""
    sides = 2 if test == "dispersion" else 1
    at_floor = own.p_value is not None and round(own.p_value * (1 + own.simulations)) <= sides
    return "≤ " * at_floor + brief(own.p_value, 2)


def _ratio_p_value(row: Json) -> str:
    p = row["lr_p_value"]
    if p is not None and p < _LEAST_P_VALUE:
        return f"≤ {_LEAST_P_VALUE:g}"
    at_floor = p is not None and row.get("lr_reached") == 0
    return f"{'≤' if at_floor else '='} {brief(p, 2)}"


def posterior(result: Result) -> list[Block]:
    if not (sampled := result.posterior):
        return []
    header = ["", "", "MLE, mean", "median", f"{_percent(result)} interval", "shift", "width"]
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
        _posterior_heading(sampled),
        Text(sampled.comparison.sentences, "findings"),
        *([Table(header, rows, (0, 1))] if sampled.trusted else []),
        Text([*notes * sampled.trusted, *_sampler_notes(sampled, result.aic)]),
        Text(["Priors"], "heading"),
        Text(priors, "findings"),
    ]


def _posterior(result: Result) -> list[Block]:
    if not (result.posterior and _is_long(result)):
        return posterior(result)
    sampled = result.posterior
    notes = [
        *_sampler_notes(sampled, result.aic),
        "The priors and all differences are in the JSON and the report.",
    ]
    sentences = list(sampled.comparison.sentences)
    if (hidden := len(sentences) - _SHOWN_DIFFERENCES) > 1:
        sentences[_SHOWN_DIFFERENCES:] = [f"{hidden} more parameters differ."]
    return [_posterior_heading(sampled), Text(sentences, "findings"), Text(notes)]


def _posterior_heading(sampled: PosteriorSummary) -> Text:
    return Text([f"Posterior: {sampled.chains} chains of {sampled.draws:,} draws"], "heading")


def since(shown: Result, result: Result) -> list[Block]:
    """What sampling added to a result that was shown before it."""
    findings = [finding.message for finding in result.findings if finding not in shown.findings]
    return [*([Text(findings, "findings")] if findings else []), *_posterior(result)]


def _side_by_side(result: Result, sampled: PosteriorSummary, label: str) -> list[list[str]]:
    mle = result.parameters.get(label) or result.derived.get(label, Estimate())
    own = sampled.parameters.get(label) or sampled.derived[label]
    spread = own.sd or (None if own.lower is None else (or_nan(own.upper) - own.lower) / 4)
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


def comparison(rows: list[Json]) -> list[Block]:
    """The rows of `pmle.compare`."""
    names = {
        "log_likelihood": "log-lik.",
        "aic": "AIC",
        "aic_weight": "weight",
        "bic": "BIC",
        "bic_weight": "weight",
        "icl": "ICL",
        "elpd_loo": "LOO elpd",
        "elpd_diff": "diff.",
        "elpd_diff_se": "its s.e.",
    }
    shown = [key for key in names if key in rows[0]]
    cells = [
        [row["fit"], str(row["n_parameters"]), *(fixed(row[key]) for key in shown)] for row in rows
    ]
    notes = [
        f"{row['fit']} has no estimate ({row['status']})."
        for row in rows
        if row["status"] not in USABLE
    ]
    notes += [
        f"{row['fit']} against {row['lr_against']}: likelihood ratio {fixed(row['lr_statistic'])}, "
        f"p {_ratio_p_value(row)} ({row['lr_method'].replace('_', '-')}"
        + (f"; {row['lr_failed']:g} refits failed)." if row.get("lr_failed") else ").")
        for row in rows
        if row.get("lr_against") and row["lr_statistic"] is not None
    ]
    if any(row.get("lr_against") and row["lr_statistic"] is None for row in rows):
        notes.append(_CLUSTERED_COMPARISON)
    notes += _loo_notes(rows)
    table = Table(["", "k", *(names[key] for key in shown)], cells)
    return [
        Text(["Fits of the same data, by BIC"], "title"),
        table,
        *([Text(notes, "findings")] if notes else []),
    ]


def _loo_notes(rows: list[Json]) -> list[str]:
    notes = []
    for row in rows:
        if "elpd_loo" in row and row["elpd_loo"] is None:
            notes.append(f"{row['fit']} has no LOO, which needs a posterior that can be trusted.")
        if row.get("pareto_k_high"):
            high = count(row["pareto_k_high"], "row")
            notes.append(f"The LOO of {row['fit']} is unreliable: Pareto k is too high for {high}.")
        if row.get("elpd_diff") is not None and row["elpd_diff_se"] is None:
            notes.append(
                f"The LOO difference of {row['fit']} has no standard error, since its rows cannot "
                "be paired with the best fit's. Fit both to one table."
            )
    return notes
