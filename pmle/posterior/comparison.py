"""Says where the posterior differs from the maximum-likelihood answer, and why."""

import math
from collections.abc import Mapping
from typing import Any

from pmle.posterior.priors import FLAT

_SHIFT = 0.25  # standard errors
_WIDTHS = (0.8, 1.2)
_SKEW = 0.06  # (mean - median) / sd
_SMALL = 30  # observations for each parameter


def compare(
    estimates: Mapping[str, Mapping[str, Any]],
    summary: Mapping[str, Any],
    asked: set[str],
    per_parameter: float,
) -> dict[str, Any]:
    """`asked` are the labels whose prior the user gave."""
    table, sentences = {}, []
    for label, post in summary["parameters"].items():
        mle = {name: math.nan if x is None else x for name, x in estimates[label].items()}
        shift = (post["mean"] - mle["estimate"]) / mle["se"]
        ratio = (post["upper"] - post["lower"]) / ((mle["upper"] - mle["lower"]) or math.nan)
        table[label] = {"shift_in_se": shift, "width_ratio": ratio}
        differences = []
        if abs(shift) > _SHIFT + 2 * post["mcse_mean"] / mle["se"]:
            side = "above" if shift > 0 else "below"
            differences.append(
                f"the posterior mean is {abs(shift):.2g} standard errors {side} the MLE"
            )
        if ratio < _WIDTHS[0] or ratio > _WIDTHS[1]:
            differences.append(f"the credible interval is {ratio:.2f} times as wide")
        if differences:
            causes = _causes(
                post, summary["priors"][label], label in asked, bool(asked), per_parameter
            )
            sentences.append(
                f"{label}: {' and '.join(differences)}, because {' and '.join(causes)}."
            )
        elif math.isnan(shift):
            sentences.append(
                f"{label}: the MLE is at an edge or absent, so only the posterior has a spread."
            )
    if not summary["trusted"]:
        sentences = ["This comparison cannot be trusted, because a diagnostic failed."]
    agree = "The posterior agrees with the MLE: no mean or interval differs enough to matter."
    return {"parameters": table, "sentences": sentences or [agree]}


def _causes(
    post: Mapping[str, float], prior: str, asked: bool, any_asked: bool, per_parameter: float
) -> list[str]:
    skew = (post["mean"] - post["median"]) / post["sd"]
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
