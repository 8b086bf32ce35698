"""Bias, RMSE and coverage against known truth, with Monte Carlo errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmle.backend.distribution import component_order
from pmle.config.schema import Config
from pmle.data.rows import unweighted
from pmle.fitting.simulated import truth_of
from pmle.model.ordering import reordered_values
from pmle.result.encoding import Json
from pmle.result.schema import Result
from pmle.status import USABLE
from pmle.uncertainty.quantities import Quantities

_METHODS = {
    "mle": ("estimate", "lower", "upper"),
    "posterior": ("posterior_mean", "posterior_lower", "posterior_upper"),
}


class TrueValues(NamedTuple):
    """Of the model that the data are drawn from, by the labels that a fit uses."""

    family: str
    components: int
    quantities: dict[str, float]  # the parameters and the derived quantities
    derived: dict[str, float]

    def comparable_with(self, result: Result) -> dict[str, float]:
        """Under another model only derived quantities keep their meaning."""
        same = (self.family, self.components) == (result.model.family, result.components or 1)
        return self.quantities if same else self.derived


def true_values(config: Config) -> TrueValues:
    model, values = truth_of(config)
    if model.is_mixture:
        values = reordered_values(model, values, component_order(model, values))
    quantities = Quantities(
        model, config.uncertainty.derived, unweighted(np.zeros((1, 1, 1))), values
    )
    table = dict(zip((entry.label for entry in quantities.entries), quantities.of(values[None])[0]))
    labels = [entry.label for entry in model.reported_entries]
    derived = {label: value for label, value in table.items() if label not in labels}
    return TrueValues(model.family_name, model.count, table, derived)


def performance(fits: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Over the fits that gave an estimate; `failed` counts the others."""
    rows = []
    cells = fits.groupby(list(keys), sort=False, dropna=False) if keys else [((), fits)]
    for cell, own in cells:
        replicates = own["replicate"].nunique()
        known = own[own["truth"].notna() & own["status"].isin(USABLE)]
        for parameter, fitted in known.groupby("parameter", sort=False):
            for method, columns in _METHODS.items():
                if columns[0] in fitted and fitted[columns[0]].notna().any():
                    used = fitted[fitted[columns[0]].notna()]
                    names = {**dict(zip(keys, cell)), "parameter": parameter, "method": method}
                    counts = {
                        "truth": used["truth"].iloc[0],
                        "fits": len(used),
                        "failed": replicates - len(used),
                    }
                    rows.append(
                        names | counts | _measures(used["truth"], *(used[c] for c in columns))
                    )
    return pd.DataFrame(rows)


def _measures(truth: pd.Series, estimate: pd.Series, lower: pd.Series, upper: pd.Series) -> Json:
    error = estimate - truth
    rmse = np.sqrt((error**2).mean())
    # One absent limit is an open end; two are no interval, which covers nothing.
    covered = ~(lower > truth) & ~(upper < truth) & (lower.notna() | upper.notna())
    return {
        "bias": error.mean(),
        "bias_mcse": error.sem(),
        "rmse": rmse,
        "rmse_mcse": (error**2).sem() / (2 * rmse) if rmse else 0.0,
        "coverage": covered.mean(),
        "coverage_mcse": covered.astype(float).sem(),
    }
