"""What a result says, in words and tables: the same in a terminal, a notebook and the report."""

from collections import Counter
from collections.abc import Callable

from pmle.result.document import Block, Table, Text
from pmle.result.numbers import ABSENT, brief, fixed, to_precision
from pmle.result.record import Json
from pmle.status import USABLE, WORDS

_SHOWN_GROUPS = 20
_TESTS = {
    "ks": "Kolmogorov-Smirnov",
    "cvm": "Cramér-von Mises",
    "ad": "Anderson-Darling",
    "chi_square": "Chi-square",
    "dispersion": "Dispersion",
}


def summarise(result: Json) -> list[Block]:
    title = Text([*filter(None, [result["name"]]), headline(result)], "title")
    described = [Text(result["model"]["description"])] if result["model"]["description"] else []
    return [
        title,
        *verdict(result),
        *described,
        *estimates(result),
        *checks(result),
        *posterior(result),
    ]


def count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def headline(result: Json) -> str:
    model = result["model"]
    family = model["family"].replace("_", " ")
    observed = ", ".join(model["observed"])
    size = count(result["n_observations"], "observation")
    return f"{family.capitalize()} fit to {observed} ({size})"


def verdict(result: Json) -> list[Block]:
    line, evidence = WORDS[result["status"]], result["evidence"]
    if "groups" in result:
        tally = Counter(group["status"] for group in result["groups"].values())
        line = f"{count(tally.total(), 'group')}: " + ", ".join(
            f"{n} {status}" for status, n in tally.items()
        )
    elif evidence.get("starts", 0) > 1 and result["status"] in USABLE:
        line += f", reached by {evidence['starts_reaching_best']} of {evidence['starts']} starts"
    findings = [finding["message"] for finding in result["findings"]]
    return [Text([line], "verdict"), *([Text(findings, "findings")] if findings else [])]


def _percent(result: Json) -> str:
    return f"{100 * result['intervals']['level']:g}%"


def _cells(numbers: Json) -> list[str]:
    """The estimate, its standard error and its interval."""
    if numbers.get("fixed"):
        return [brief(numbers["estimate"], 6), "fixed", ""]
    lower, upper = numbers["lower"], numbers["upper"]
    width = None if None in (lower, upper) else (upper - lower) / 4
    estimate, se, *ends = to_precision(
        [numbers["estimate"], numbers["se"], lower, upper], numbers["se"] or width
    )
    interval = " to ".join("open" if end == ABSENT else end for end in ends)
    return [estimate, se, ABSENT if lower is None and upper is None else interval]


def estimates(result: Json) -> list[Block]:
    header = ["", "estimate", "std. error", f"{_percent(result)} interval"]
    if "groups" in result:
        return _groups(result, header)
    if result["status"] not in USABLE:
        return []
    table = {**result["parameters"], **result.get("derived", {})}
    criteria = (
        f"Log-likelihood {fixed(result['log_likelihood'])}   AIC {fixed(result['aic'])}   "
        f"BIC {fixed(result['bic'])}   {count(result['n_parameters'], 'parameter')}"
    )
    rows = [[label, *_cells(numbers)] for label, numbers in table.items()]
    return [Table(header, rows), Text([criteria, _method(result["intervals"])])]


def _method(intervals: Json) -> str:
    match intervals["method"]:
        case "profile":
            return "Intervals: profile likelihood."
        case "sandwich":
            return "Intervals: Wald on the link scale, with sandwich (robust) standard errors."
        case "bootstrap" if "resamples" in intervals:
            source = "the fitted model" if intervals["resample"] == "model" else "the rows"
            return (
                f"Intervals: bootstrap percentiles of {intervals['resamples']:,} resamples from "
                f"{source}; {intervals['failed']:,} failed."
            )
        case "bootstrap":
            return "Intervals: bootstrap percentiles."
    return f"Intervals: Wald on the link scale, from the {intervals['information']} information."


def _groups(result: Json, header: list[str]) -> list[Block]:
    groups, rows = list(result["groups"].items()), []
    for name, group in groups[:_SHOWN_GROUPS]:
        if group["status"] not in USABLE:
            rows.append([name, "", group["status"], "", ""])
            continue
        table = {**group["parameters"], **group.get("derived", {})}
        rows += [
            [name if i == 0 else "", label, *_cells(table[label])] for i, label in enumerate(table)
        ]
    notes = [_method(result["intervals"])]
    if len(groups) > _SHOWN_GROUPS:
        notes.append(
            f"{len(groups) - _SHOWN_GROUPS:,} more groups are in the JSON and the saved table."
        )
    return [Table(["group", *header], rows, (0, 1)), Text(notes)]


def checks(result: Json) -> list[Block]:
    blocks: list[Block] = []
    if candidates := result.get("candidates"):
        best = next((c["bic"] for c in candidates if c["chosen"]), None)
        rows = [
            [
                ("* " if c["chosen"] else "  ") + c["model"],
                c["status"],
                fixed(c["log_likelihood"]),
                brief(c["n_parameters"]),
                fixed(c["bic"]),
                fixed(None if None in (best, c["bic"]) else c["bic"] - best),
            ]
            for c in candidates
        ]
        blocks += [Text(["Candidates by BIC (* is the one reported)"], "heading")]
        blocks += [Table(["", "status", "log-lik.", "k", "BIC", "ΔBIC"], rows, (0, 1))]
        reasons = [f"{c['model']}: {c['reason']}" for c in candidates if c["reason"]]
        blocks += [Text(reasons, "findings")] if reasons else []
    if goodness := result.get("goodness"):
        rows = [
            [_TESTS[test], brief(own["statistic"], 4), brief(own["p_value"], 2)]
            for test, own in goodness.items()
        ]
        simulations = next(iter(goodness.values()))["simulations"]
        blocks += [
            Text([f"Goodness of fit, calibrated on {simulations:,} refitted samples"], "heading")
        ]
        blocks += [Table(["", "statistic", "p-value"], rows)]
    return blocks


def posterior(result: Json) -> list[Block]:
    if not (sampled := result.get("posterior")):
        return []
    table, rows = sampled["parameters"], []
    for label, own in table.items():
        mle, gap = result["parameters"][label], sampled["comparison"]["parameters"][label]
        numbers = [
            mle["estimate"],
            mle["lower"],
            mle["upper"],
            own["mean"],
            own["median"],
            own["lower"],
            own["upper"],
        ]
        estimate, low, high, mean, median, lower, upper = to_precision(numbers, own["sd"])
        rows.append(
            [
                label,
                "MLE",
                estimate,
                "",
                ABSENT if low == high == ABSENT else f"{low} to {high}",
                "",
                "",
            ]
        )
        rows.append(
            [
                "",
                "posterior",
                mean,
                median,
                f"{lower} to {upper}",
                fixed(gap["shift_in_se"]),
                fixed(gap["width_ratio"]),
            ]
        )
    header = ["", "", "MLE, mean", "median", f"{_percent(result)} interval", "shift", "width"]

    def extreme(pick: Callable[..., float | None], name: str) -> float | None:
        return pick((own[name] for own in table.values() if own[name] is not None), default=None)

    errors = [
        own["mcse_mean"] / own["sd"] for own in table.values() if own["mcse_mean"] and own["sd"]
    ]
    loo = sampled["loo"]
    notes = [
        "Shift: (posterior mean - MLE) in standard errors. Width: posterior over MLE.",
        f"R-hat at most {fixed(extreme(max, 'r_hat'), 3)}; "
        f"ESS at least {brief(extreme(min, 'ess_bulk'))} (bulk) "
        f"and {brief(extreme(min, 'ess_tail'))} (tail); Monte Carlo error at most "
        f"{fixed(max(errors, default=None), 3)} sd; {count(sampled['divergences'], 'divergence')}; "
        f"BFMI {fixed(sampled['bfmi'])}.",
        f"PSIS-LOO as a deviance {fixed(loo['elpd'] and -2 * loo['elpd'])}, "
        f"beside AIC {fixed(result['aic'])}; "
        f"Pareto k at most {fixed(loo['pareto_k_max'])}.",
    ]
    by_prior: dict[str, list[str]] = {}
    for label, prior in sampled["priors"].items():
        by_prior.setdefault(prior, []).append(label)
    priors = [f"{', '.join(labels)}: {prior}" for prior, labels in by_prior.items()]
    return [
        Text([f"Posterior: {sampled['chains']} chains of {sampled['draws']:,} draws"], "heading"),
        Text(sampled["comparison"]["sentences"], "findings"),
        Table(header, rows, (0, 1)),
        Text(notes),
        Text(["Priors"], "heading"),
        Text(priors, "findings"),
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
        f"p = {brief(row['lr_p_value'], 2)} ({row['lr_method'].replace('_', '-')}"
        + (f"; {row['lr_failed']:g} refits failed)." if row.get("lr_failed") else ").")
        for row in rows
        if row.get("lr_against")
    ]
    table = Table(["", "k", *(names[key] for key in shown)], cells)
    return [
        Text(["Fits of the same data, by BIC"], "title"),
        table,
        *([Text(notes, "findings")] if notes else []),
    ]
