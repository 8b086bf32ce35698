"""Says where the posterior differs from the maximum-likelihood answer, and why."""

import math
from collections.abc import Mapping

from pmle.posterior.causes import Causes
from pmle.result.encoding import or_nan
from pmle.result.schema import Difference, Estimate, Marginal, PosteriorComparison, Result

_SHIFT = 0.25  # standard errors
_WIDTHS = (0.8, 1.2)
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # of normal draws, in standard errors of their mean


def compare(
    result: Result, marginals: Mapping[str, Marginal], causes: Causes
) -> PosteriorComparison:
    """`marginals` are of the parameters and of the derived quantities."""
    table, quantities = {}, result.quantities
    told: dict[tuple[int, str], list[str]] = {}  # the labels of one value share a sentence
    for label, post in marginals.items():
        mle = quantities.get(label, Estimate())
        se = mle.se or math.nan
        shift = (or_nan(post.mean) - or_nan(mle.estimate)) / se
        ratio = _width(post) / (_width(mle) or math.nan)
        table[label] = Difference(shift, ratio, causes.prior_sensitivity(label))
        if label not in result.parameters and not mle.se:  # such as the quantile of a count
            continue
        if sentence := _sentence(label, mle, post, ratio, causes):
            told.setdefault((causes.first_equal(label), sentence), []).append(label)
    sentences = [f"{', '.join(labels)}: {sentence}." for (_, sentence), labels in told.items()]
    agree = "The posterior agrees with the MLE: no mean or interval differs enough to matter."
    return PosteriorComparison(table, tuple(sentences or [agree]))


def _sentence(label: str, mle: Estimate, post: Marginal, ratio: float, causes: Causes) -> str:
    se, differences = mle.se or math.nan, []
    name, centre, error = "mean", or_nan(post.mean), or_nan(post.mcse_mean)
    if post.sd is None:  # the mean has no Monte Carlo error to judge it by
        name, centre = "median", or_nan(post.median)
        error = _MEDIAN_ERROR * se / math.sqrt(post.ess_bulk or math.nan)
    shift = centre - or_nan(mle.estimate)
    if abs(shift) > _SHIFT * se + 2 * error:
        side = "above" if shift > 0 else "below"
        what = f"the posterior {name} is {abs(shift) / se:.2f} standard errors {side} the MLE"
        differences.append((what, " and ".join(causes.of_shift(label, post, shift))))
    if ratio < _WIDTHS[0] or ratio > _WIDTHS[1]:
        what = f"the credible interval is {ratio:.2f} times as wide"
        differences.append((what, " and ".join(causes.of_width(label, post, ratio))))
    if len(differences) == 2 and differences[0][1] == differences[1][1]:
        differences = [(" and ".join(what for what, _ in differences), differences[0][1])]
    if differences:
        return "; ".join(f"{what}, because {why}" for what, why in differences)
    if math.isnan(se) or mle.estimate is None:
        return "the MLE is at an edge or absent, so only the posterior has a spread"
    if pulls := causes.pulls_beyond(label, post, _SHIFT * se + 2 * error):
        return f"{' and '.join(pulls)}, although the posterior {name} stays near the MLE"
    return ""


def no_comparison(marginals: Mapping[str, Marginal]) -> PosteriorComparison:
    sentence = (
        "A diagnostic failed, so the draws cannot be trusted and are not compared with the MLE."
    )
    return PosteriorComparison(dict.fromkeys(marginals, Difference(None, None)), (sentence,))


def _width(interval: Estimate | Marginal) -> float:
    return or_nan(interval.upper) - or_nan(interval.lower)
