"""Says where the posterior differs from the maximum-likelihood answer, and why."""

import math
from collections.abc import Mapping
from dataclasses import replace

from pmle.posterior.priors import FLAT
from pmle.result.encoding import or_nan
from pmle.result.schema import Difference, Estimate, Marginal, PosteriorComparison

_SHIFT = 0.25  # standard errors
_WIDTHS = (0.8, 1.2)
_SKEW = 0.06  # (mean - median) / sd
_SMALL = 30  # observations for each parameter


def compare(
    estimates: Mapping[str, Estimate],
    marginals: Mapping[str, Marginal],
    priors: Mapping[str, str],
    asked: set[str],
    per_parameter: float,
) -> PosteriorComparison:
    """`asked` are the labels whose prior the user gave."""
    table, sentences = {}, []
    for label, post in marginals.items():
        mle = estimates[label]
        se = mle.se or math.nan
        shift = (or_nan(post.mean) - or_nan(mle.estimate)) / se
        ratio = _width(post) / (_width(mle) or math.nan)
        table[label] = Difference(shift_in_se=shift, width_ratio=ratio)
        differences = []
        if abs(shift) > _SHIFT + 2 * or_nan(post.mcse_mean) / se:
            side = "above" if shift > 0 else "below"
            differences.append(
                f"the posterior mean is {abs(shift):.2g} standard errors {side} the MLE"
            )
        if ratio < _WIDTHS[0] or ratio > _WIDTHS[1]:
            differences.append(f"the credible interval is {ratio:.2f} times as wide")
        if differences:
            causes = _causes(post, priors[label], label in asked, bool(asked), per_parameter)
            sentences.append(
                f"{label}: {' and '.join(differences)}, because {' and '.join(causes)}."
            )
        elif math.isnan(shift):
            sentences.append(
                f"{label}: the MLE is at an edge or absent, so only the posterior has a spread."
            )
    agree = "The posterior agrees with the MLE: no mean or interval differs enough to matter."
    return PosteriorComparison(table, tuple(sentences or [agree]))


def distrusted(comparison: PosteriorComparison) -> PosteriorComparison:
    sentence = "This comparison cannot be trusted, because a diagnostic failed."
    return replace(comparison, sentences=(sentence,))


def _width(interval: Estimate | Marginal) -> float:
    return or_nan(interval.upper) - or_nan(interval.lower)


def _causes(
    post: Marginal, prior: str, asked: bool, any_asked: bool, per_parameter: float
) -> list[str]:
    skew = (or_nan(post.mean) - or_nan(post.median)) / (post.sd or math.nan)
    causes = {
        f"its prior {prior} adds information": asked,
        f"the posterior is skewed to the {'right' if skew > 0 else 'left'}": abs(skew) > _SKEW,
        "the sample is small": per_parameter < _SMALL,
    }
    fallback = "the likelihood is not a parabola" + (
        "" if prior == FLAT else " and the prior has some weight"
    )
    return [cause for cause, holds in causes.items() if holds] or [
        "it depends on a parameter that was given a prior" if any_asked else fallback
    ]
