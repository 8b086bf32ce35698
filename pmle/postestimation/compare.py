"""Ranks fits of the same data, and tests the nested ones."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from pmle.backend.distribution import distribution
from pmle.backend.mixtures import log_sum
from pmle.data.rows import Rows, Totals
from pmle.errors import PmleError, listed
from pmle.fitting.state import FitState
from pmle.model import Model
from pmle.model.suitability import Measure, measures
from pmle.parallel.workers import Workers
from pmle.postestimation.likelihood_ratio import likelihood_ratio
from pmle.postestimation.loo import loo_columns
from pmle.result.encoding import Json

_SAME_DATA = 1e-11  # how far rounding can move a fingerprint, relatively


def _check_comparable(fits: Mapping[str, FitState]) -> None:
    if of_shares := [name for name, fit in fits.items() if not fit.result.has_sample_size]:
        raise PmleError(
            f"The weights of {listed(of_shares)} are shares, and criteria and tests need counts. "
            "Multiply each share by the number of observations, and fit again."
        )
    if of_lists := [name for name, fit in fits.items() if fit.result.model.quantiles]:
        raise PmleError(
            f"A list of quantiles has no one likelihood, so {listed(of_lists)} cannot be ranked. "
            "Compare fits of one quantile, such as those in fit.groups."
        )
    (first, reference), *others = fits.items()
    for name, fit in others:
        if not np.allclose(fit.fingerprint, reference.fingerprint, rtol=_SAME_DATA, atol=0):
            raise PmleError(
                f"{first} and {name} are fits of different data, so their likelihoods cannot be "
                "compared. Fit the same observed values, with the same rows left out."
            )
    if len({fit.config.data.cluster for fit in fits.values()}) > 1:
        raise PmleError(
            "The fits differ in data.cluster, so their criteria count parameters differently. "
            "Give all of them the same."
        )
    if len({_measure(fit) for fit in fits.values()}) > 1:
        raise PmleError(
            "A density cannot be ranked against a probability mass. Compare families for counts "
            "with each other, hurdles with each other, and continuous families with each other."
        )


def compare(fits: Mapping[str, FitState], simulations: int, workers: Workers) -> pd.DataFrame:
    _check_comparable(fits)
    usable = {n: fit for n, fit in fits.items() if fit.result.is_usable and not fit.result.groups}
    rows = {name: _row(fit) for name, fit in fits.items()}
    for name, fit in usable.items():
        rows[name] |= likelihood_ratio(fit, usable, simulations, workers)
    for name, columns in loo_columns(fits).items():
        rows[name] |= columns
    table = pd.DataFrame.from_dict(rows, "index").rename_axis("fit")
    for criterion in ("aic", "bic"):
        table[criterion] = table[criterion].astype(float)
        table[f"delta_{criterion}"] = table[criterion] - table[criterion].min()
        support = np.exp(-table[f"delta_{criterion}"] / 2)
        table[f"{criterion}_weight"] = support / support.sum()
    return table.sort_values("bic", kind="stable")


def _measure(fit: FitState) -> tuple[Measure, ...]:
    model = next(iter(fit.parts().values())).model
    rows = fit.observations.dataset.sample if fit.source.is_at_hand else None
    return tuple(measures(model, rows))


def _row(fit: FitState) -> Json:
    result = fit.result
    return {
        "model": result.model.title,
        "status": result.status,
        "log_likelihood": result.log_likelihood,
        "n_parameters": result.n_parameters,
        "aic": result.aic,
        "bic": result.bic,
        "icl": math.nan if result.bic is None else result.bic + 2 * _entropy(fit),
    }


def _entropy(fit: FitState) -> float:
    """How unsure the split into components is."""
    if fit.result.groups:
        return sum(_entropy(fit.group(name)) for name in fit.result.groups)
    if fit.model.count == 1:
        return 0.0
    try:
        blocks = fit.observations.dataset.blocks
    except PmleError:  # a run saved without its data
        return math.nan
    return float(blocks.sum(partial(_block_entropy, fit.model, fit.values), 4 * fit.model.count)[0])


def _block_entropy(model: Model, values: np.ndarray, rows: Rows) -> Totals:
    shares = log_sum(distribution(model, values[None], rows).log_joint(rows))[1]
    return (-np.nansum(shares * np.log(shares), 0)[0] @ rows.weights[0],)
