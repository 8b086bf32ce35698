"""The table of estimates, with the criteria and a note on how its intervals were found."""

from pmle.result import regression
from pmle.result.document import Block, Text, by_group
from pmle.result.numbers import (
    brief,
    count,
    fixed,
    interval,
    interval_heading,
    p_value,
    spread_of,
    to_precision,
)
from pmle.result.schema import Estimate, IntervalMethod, Result

_SHOWN_GROUPS = 20  # about a screenful
_SANDWICH_NOTE = (
    "The sandwich errors allow for the misfit, and no interval or test does. For those that do, "
    "set uncertainty.intervals: sandwich."
)
_P_NOTE = "A coefficient's p is from its standard error, so it can disagree with the interval."


def shown_groups(result: Result) -> dict[str, Result]:
    return dict(list(result.groups.items())[:_SHOWN_GROUPS])


def more_groups(result: Result) -> list[str]:
    hidden = len(result.groups) - _SHOWN_GROUPS
    return [f"{hidden:,} more groups are in the JSON and the saved table."] if hidden > 0 else []


def estimates(result: Result) -> list[Block]:
    if not (result.groups or result.is_usable):
        return []
    fits, limits = shown_groups(result) or {"": result}, interval_heading(result.intervals.level)
    every = [own for fit in fits.values() for own in fit.quantities.values()]
    has_sandwich = any(own.sandwich_se for own in every)
    has_p = any(own.p_value is not None for own in every)
    has_errors = bool(result.groups) or result.has_sample_size
    is_shown = {
        "estimate": True,
        "std. error": has_errors,
        "sandwich": has_sandwich,
        "interval": has_errors,
        "p": has_p,
    }
    columns = [name for name in is_shown if is_shown[name]]
    header = ["", *(limits if name == "interval" else name for name in columns)]
    table = by_group(header, {name: _rows(fit, columns) for name, fit in fits.items()})
    if not has_errors:
        return [table]

    notes = [] if result.groups else [criteria(result)]
    notes.append(_method(result.intervals))
    if has_p and result.intervals.method in ("auto", "profile", "bootstrap"):
        notes.append(_P_NOTE)
    if has_sandwich:
        notes.append(_SANDWICH_NOTE)
    notes += more_groups(result)
    return [table, *regression.ratios(fits, limits), Text(notes), *regression.terms(fits)]


def _rows(fit: Result, columns: list[str]) -> list[list[str]]:
    by_label = {"": {"estimate": fit.status}}
    if fit.is_usable:
        by_label = {label: _cells(own) for label, own in fit.quantities.items()}
    return [[label, *(own.get(name, "") for name in columns)] for label, own in by_label.items()]


def _cells(own: Estimate) -> dict[str, str]:
    """By column."""
    if own.fixed:
        return {"estimate": brief(own.estimate, 6), "std. error": "fixed"}
    estimate, se, sandwich, lower, upper = to_precision(
        [own.estimate, own.se, own.sandwich_se, own.lower, own.upper],
        spread_of(own.se, own.lower, own.upper),
    )
    return {
        "estimate": estimate,
        "std. error": se,
        "sandwich": sandwich,
        "interval": interval(lower, upper),
        "p": "" if own.p_value is None else p_value(own.p_value),
    }


def criteria(result: Result) -> str:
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
