"""The summary of each quantity's draws, without the numbers that those draws cannot give."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.errors import Finding, listed
from pmle.model import Model
from pmle.result.schema import Marginal

# A Pareto tail of shape k has no variance from 0.5, and from 0.7 no practical number of draws
# gives its mean (Vehtari and others, 2024).
_NO_VARIANCE, _NO_MEAN = 0.5, 0.7
_FAR = 6.0  # standard deviations; if no draw is so far out, none dominates the moments
_UNDEFINED = 0.1  # of the draws beyond an interval's end: so few without a value barely move it
_NOTHING = Marginal(*[None] * 9)


def summarise(model: Model, values: Array, level: float) -> dict[str, Marginal]:
    free = {e.label: values[..., i] for i, e in enumerate(model.entries) if e.fixed is None}
    return marginals_of(free, level)


def marginals_of(by_label: Mapping[str, Array], level: float) -> dict[str, Marginal]:
    """Each label's draws are (chains, draws)."""
    regular = {label: own for label, own in by_label.items() if _is_regular(own)}
    found = _regular(regular, level) if regular else {}
    return {label: found.get(label) or _irregular(own, level) for label, own in by_label.items()}


def _is_regular(draws: Array) -> bool:
    return bool(np.isfinite(draws).all() and np.ptp(draws) > 0)


def _quantiles(draws: Array, level: float) -> dict[str, Array]:
    found = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], -1)
    return dict(zip(("median", "lower", "upper"), found))


def _regular(by_label: Mapping[str, Array], level: float) -> dict[str, Marginal]:
    from arviz_stats.base import array_stats as stats

    draws = np.stack(list(by_label.values()))
    pooled = draws.reshape(len(draws), -1)
    mean, sd = pooled.mean(1), pooled.std(1, ddof=1)
    standard = (draws - mean[:, None, None]) / sd[:, None, None]  # ArviZ takes tiny for constant
    shape = np.array([_tail_shape(own) for own in standard.reshape(pooled.shape)])
    sd = np.where(shape > _NO_VARIANCE, np.nan, sd)
    columns = {
        "mean": np.where(shape > _NO_MEAN, np.nan, mean),
        "sd": sd,
        **_quantiles(pooled, level),
        "mcse_mean": stats.mcse(standard) * sd,
        "r_hat": stats.rhat(standard),
        "ess_bulk": stats.ess(standard),
        "ess_tail": stats.ess(standard, method="tail", prob=(0.05, 0.95)),
    }
    return {
        label: Marginal(**{name: column[row] for name, column in columns.items()})
        for row, label in enumerate(by_label)
    }


def _tail_shape(standard: Array) -> float:
    """Pareto k of the side with the farthest draw, or 0 if no draw is far."""
    from arviz_stats.base import array_stats as stats

    farthest = standard[np.abs(standard).argmax()]
    # Draws that take few values, as the quantile of a count does, have no tail to fit.
    if abs(farthest) < _FAR or len(np.unique(standard)) < len(standard) / 10:
        return 0.0
    side = "right" if farthest > 0 else "left"
    return float(stats.pareto_khat(standard[None], r_eff=1.0, tail=side))


def _irregular(draws: Array, level: float) -> Marginal:
    """Of draws that are all the same, or of which some have no finite value."""
    finite = draws[np.isfinite(draws)]
    if 1 - finite.size / draws.size > _UNDEFINED * (1 - level) / 2:
        return _NOTHING
    median, lower, upper = map(float, _quantiles(finite, level).values())
    marginal = replace(_NOTHING, median=median, lower=lower, upper=upper)
    return replace(marginal, mean=finite[0], sd=0.0) if finite.size == draws.size else marginal


def withheld(marginals: Mapping[str, Marginal]) -> list[Finding]:
    """Says which numbers are left out, and why."""
    undefined = [label for label, own in marginals.items() if own.median is None]
    no_mean = [
        label for label, own in marginals.items() if own.mean is None and own.median is not None
    ]
    messages = {
        "posterior_undefined": undefined
        and f"There is no posterior for {listed(undefined, 6)}: too many draws give no finite "
        "value. Use a quantity that all draws have, such as a quantile, or truncate the priors.",
        "posterior_no_mean": no_mean
        and f"The posterior mean of {listed(no_mean, 6)} is left out: it does not exist, or a few "
        "draws decide it. Use the median and the interval.",
    }
    return [Finding(code, message) for code, message in messages.items() if message]
