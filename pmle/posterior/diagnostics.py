"""ArviZ's diagnostics of the draws, and what they mean for the user."""

import math
from collections.abc import Mapping

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.data.dataset import Dataset
from pmle.data.rows import BLOCK_FLOATS, Rows
from pmle.errors import Finding, listed
from pmle.model import Model
from pmle.parallel.threads import in_threads
from pmle.posterior.psis import PointwiseLoo, smoothed_loo
from pmle.posterior.sampler import Draws, Settings
from pmle.result.encoding import or_nan
from pmle.result.schema import Loo, Marginal

LOO_ROWS = 2000
_LOO_DRAWS = 4000
_LOO_LEAST_DRAWS = 30  # ArviZ fits a tail to a fifth of them, and needs over 5 there
_R_HAT, ESS_PER_CHAIN, _BFMI = 1.01, 100, 0.3  # Vehtari and others (2021); Betancourt (2016)
_PARETO_K = 0.7  # the largest that is reliable, as in ArviZ; less with few draws


def _for_loo(values: Array) -> Array:
    return values[:, :: math.ceil(values[..., 0].size / _LOO_DRAWS)]


def pointwise_loo(model: Model, values: Array, rows: Rows) -> PointwiseLoo:
    values = _for_loo(values)
    flat = values.reshape(-1, values.shape[-1])

    def of_block(which: slice) -> PointwiseLoo:
        return smoothed_loo(pointwise_log_likelihood(model, flat[None], rows.take(which))[0].T)

    parts = in_threads(of_block, rows.slices(len(flat)))
    return PointwiseLoo(*map(np.concatenate, zip(*parts)))


def loo(
    model: Model, values: Array, dataset: Dataset, estimate: Array, log_likelihood: float
) -> Loo:
    """Leaves out one observation, not one row: a row of weight w counts w times.

    On many rows, a sample of them estimates how far LOO falls below the log-likelihood.
    """
    if values[..., 0].size < _LOO_LEAST_DRAWS:
        return Loo(None, None, None, None, 0, False)
    rows = dataset.sample.thinned(LOO_ROWS)
    elpd, k, effective = pointwise_loo(model, values, rows)
    weights = rows.weights[0] * dataset.total / rows.weights.sum()
    total = weights @ elpd
    if is_partial := dataset.is_sampled or len(rows) < len(dataset.sample):
        total = log_likelihood + weights @ (
            elpd - distribution(model, estimate[None], rows).log_density(rows)[0]
        )
    limit = min(1 - 1 / np.log10(_for_loo(values)[..., 0].size), _PARETO_K)
    return Loo(
        elpd=total,
        se=np.sqrt(weights @ (elpd - weights @ elpd / dataset.total) ** 2),
        p_loo=weights @ effective,
        pareto_k_max=k.max(),
        pareto_k_high=int((k > limit).sum()),
        subsampled=is_partial,
    )


def pointwise_log_likelihood(model: Model, values: Array, rows: Rows) -> Array:
    """(chains, draws, rows)"""
    flat = values.reshape(-1, values.shape[-1])
    size = max(BLOCK_FLOATS // (rows.y.size * model.count), 1)
    parts = in_threads(
        lambda start: distribution(model, flat[start : start + size], rows).log_density(rows),
        range(0, len(flat), size),
    )
    return np.concatenate(list(parts)).reshape(*values.shape[:2], -1)


def sampler_health(draws: Draws) -> tuple[int, float]:
    """The number of divergences, and the worst chain's BFMI."""
    from arviz_stats.base import array_stats as stats

    divergences = int(draws.statistics["diverging"].sum())
    return divergences, float(stats.bfmi(draws.statistics["energy"]).min())


def failures(
    marginals: Mapping[str, Marginal],
    draws: Draws,
    settings: Settings,
    has_rivals: bool,
) -> list[Finding]:
    """The diagnostics that make the draws untrustworthy. One that has no value fails."""
    divergences, bfmi = sampler_health(draws)
    least = ESS_PER_CHAIN * settings.chains
    unmixed = [label for label, own in marginals.items() if not or_nan(own.r_hat) <= _R_HAT]
    scarce = [
        label
        for label, own in marginals.items()
        if min(own.ess_bulk or 0, own.ess_tail or 0) < least
    ]
    to_mix = "Raise posterior.tune and posterior.draws, or simplify the model."
    if has_rivals:
        to_mix = f"They began at rival maxima, which they may seldom pass between. {to_mix}"
    smaller_steps = 0.95 if settings.target_accept < 0.95 else 1 - (1 - settings.target_accept) / 5
    messages = {
        "r_hat": unmixed
        and f"R-hat is above {_R_HAT} for {listed(unmixed, 6)}: the chains disagree. {to_mix}",
        "low_ess": scarce
        and f"The effective sample size is below {least} for {listed(scarce, 6)}. Raise "
        "posterior.draws.",
        "divergences": divergences
        and f"{divergences:,} draw(s) diverged, so part of the posterior was missed. "
        f"Raise posterior.target_accept to {smaller_steps:.10g}, or give tighter priors.",
        "low_bfmi": bfmi < _BFMI
        and f"BFMI is {bfmi:.2f}: the sampler explores the tails poorly. Give tighter priors.",
    }
    return [Finding(code, message) for code, message in messages.items() if message]


def loo_findings(result: Loo) -> list[Finding]:
    if not result.pareto_k_high:
        return []
    message = (
        f"Pareto k is too high for {result.pareto_k_high} row(s), up to "
        f"{or_nan(result.pareto_k_max):.2f}, so LOO is unreliable. Those rows sway the fit: check "
        "them, or try a family with heavier tails."
    )
    return [Finding("pareto_k", message)]
