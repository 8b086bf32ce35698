"""Says where the posterior differs from the maximum-likelihood answer, and why."""

import math
from collections.abc import Mapping

from pmle.posterior.causes import Causes
from pmle.result.encoding import or_nan
from pmle.result.schema import Difference, Estimate, Marginal, PosteriorComparison, Result

_SHIFT = 0.25  # standard errors
_WIDTHS = (0.8, 1.2)


def compare(
    result: Result, marginals: Mapping[str, Marginal], causes: Causes
) -> PosteriorComparison:
    table, sentences = {}, []
    for label, post in marginals.items():
        mle = result.parameters[label]
        se = mle.se or math.nan
        shift = (or_nan(post.mean) - or_nan(mle.estimate)) / se
        ratio = _width(post) / (_width(mle) or math.nan)
        table[label] = Difference(shift_in_se=shift, width_ratio=ratio)
        differences = []
        if abs(shift) > _SHIFT + 2 * or_nan(post.mcse_mean) / se:
            side = "above" if shift > 0 else "below"
            what = f"the posterior mean is {abs(shift):.2f} standard errors {side} the MLE"
            differences.append((what, " and ".join(causes.of_shift(label, post))))
        if ratio < _WIDTHS[0] or ratio > _WIDTHS[1]:
            what = f"the credible interval is {ratio:.2f} times as wide"
            differences.append((what, " and ".join(causes.of_width(label, post, ratio))))
        if len(differences) == 2 and differences[0][1] == differences[1][1]:
            differences = [(" and ".join(what for what, _ in differences), differences[0][1])]
        if differences:
            told = "; ".join(f"{what}, because {why}" for what, why in differences)
            sentences.append(f"{label}: {told}.")
        elif math.isnan(shift):
            sentences.append(
                f"{label}: the MLE is at an edge or absent, so only the posterior has a spread."
            )
    agree = "The posterior agrees with the MLE: no mean or interval differs enough to matter."
    return PosteriorComparison(table, tuple(sentences or [agree]))


def no_comparison(marginals: Mapping[str, Marginal]) -> PosteriorComparison:
    sentence = (
        "A diagnostic failed, so the draws cannot be trusted and are not compared with the MLE."
    )
    return PosteriorComparison(dict.fromkeys(marginals, Difference(None, None)), (sentence,))


def _width(interval: Estimate | Marginal) -> float:
    return or_nan(interval.upper) - or_nan(interval.lower)
