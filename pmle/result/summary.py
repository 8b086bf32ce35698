"""What a result says, in words and tables: the same in a terminal, a notebook and the report."""

from collections import Counter
from dataclasses import replace

from pmle.result.candidates import ranking, rivals
from pmle.result.classes import classes
from pmle.result.document import Block, Table, Text
from pmle.result.estimates import criteria, estimates, more_groups, shown_groups
from pmle.result.numbers import brief, count, fixed, percent
from pmle.result.posterior import posterior, posterior_in_brief
from pmle.result.schema import GoodnessTest, Result
from pmle.status import WORDS

_SHOWN_MIXTURES = 9  # candidates; of more, only the nearest rivals are shown
_SHOWN_PARAMETERS = 12  # of a clustering: two classes in two columns
_NAMED_WIDTH = 60  # characters; columns with longer names in all are counted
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
    return len(result.model.observed) > 1 and any(fit.classes for fit in result.fits.values())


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
    if result.has_sample_size and not result.candidates:
        return [Text([criteria(result), *rest.lines])]
    return [rest]


def _clustered_groups(result: Result) -> list[Block]:
    rows = [
        [
            name,
            group.status,
            group.model.title if group.is_usable else "",
            fixed(group.bic),
            " ".join(percent(own.share) for own in group.classes),
        ]
        for name, group in shown_groups(result).items()
    ]
    notes = ["A group's classes are in fit.groups[name], and every number in the JSON."]
    return [
        Table(["group", "status", "model", "BIC", "class sizes"], rows, (0, 1, 2, 4)),
        Text([*notes, *more_groups(result)]),
    ]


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


def checks(result: Result) -> list[Block]:
    return [*ranking(result), *_goodness(result)]


def _goodness(result: Result) -> list[Block]:
    if not (goodness := result.goodness):
        return []
    rows = [
        [_TESTS[test], brief(own.statistic, 4), _goodness_p_value(test, own)]
        for test, own in goodness.items()
    ]
    simulations = next(iter(goodness.values())).simulations
    return [
        Text([f"Goodness of fit, calibrated on {simulations:,} refitted samples"], "heading"),
        Table(["", "statistic", "p-value"], rows),
    ]


def _goodness_p_value(test: str, own: GoodnessTest) -> str:
    """Simulation shows no p-value below that of data more extreme than every sample."""
    sides = 2 if test == "dispersion" else 1
    at_floor = own.p_value is not None and round(own.p_value * (1 + own.simulations)) <= sides
    return f"≤ {brief(own.p_value, 2)}" if at_floor else brief(own.p_value, 2)


def _posterior(result: Result) -> list[Block]:
    if result.posterior and _is_long(result):
        return posterior_in_brief(result.posterior, result.aic)
    return posterior(result)


def since(shown: Result, result: Result) -> list[Block]:
    """What sampling added to a result that was shown before it."""
    findings = [finding.message for finding in result.findings if finding not in shown.findings]
    return [*([Text(findings, "findings")] if findings else []), *_posterior(result)]
