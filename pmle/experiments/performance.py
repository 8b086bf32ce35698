"""How the fits of a study did, with Monte Carlo errors (Morris, White and Crowther, 2019)."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pmle.result.encoding import Json
from pmle.status import USABLE

_METHODS = {"mle": "estimate", "posterior": "posterior_mean"}
# Fits that were saved before a column existed lack it, and so do fits that were refused.
_OPTIONAL = ("fitted", "lower", "upper", "rejected", "candidates", "posterior_mean")


def naming(fits: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """The columns that say which cell, and which group of its data, a row is of."""
    return [*keys, *(["group"] if "group" in fits else [])]


def _cells(fits: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[Json, int, pd.DataFrame]]:
    """Each cell's names, its number of replicates, and the rows of its usable fits."""
    fits = fits.assign(**{name: np.nan for name in _OPTIONAL if name not in fits})
    for cell, own in fits.groupby(list(keys), sort=False, dropna=False) if keys else [((), fits)]:
        names, replicates = dict(zip(keys, cell)), own["replicate"].nunique()
        usable = own[own["status"].isin(USABLE)]
        if "group" not in fits:
            yield names, replicates, usable
            continue
        for group, part in usable.groupby("group", sort=False):
            yield names | {"group": group}, replicates, part


def performance(fits: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """A row for each quantity with a truth or a test, over the fits that estimate it.

    `other_model` counts the replicates that chose a candidate without it, and `failed` the rest.
    """
    rows = []
    for names, replicates, usable in _cells(fits, keys):
        chosen = usable.drop_duplicates("replicate")["fitted"]
        for parameter, own in usable.groupby("parameter", sort=False):
            has_truth = own["truth"].notna()
            own = own[has_truth if has_truth.any() else own["rejected"].notna()]
            others = int((~chosen.isin(own["fitted"])).sum())
            for method, column in _METHODS.items():
                is_term_test = method == "mle" and own["estimate"].isna().all()
                used = own if is_term_test else own[own[column].notna()]
                if not len(used):
                    continue
                counts = {
                    "parameter": parameter,
                    "method": method,
                    "truth": _mean_truth(used["truth"]),
                    "fits": len(used),
                    "failed": replicates - len(used) - others,
                    "other_model": others,
                }
                rows.append(names | counts | _measures(used, method))
    return pd.DataFrame(rows)


def _mean_truth(truth: pd.Series) -> float:
    return truth.iloc[0] if truth.nunique() == 1 else truth.mean()  # a mean would round it


def _measures(used: pd.DataFrame, method: str) -> Json:
    prefix = "" if method == "mle" else f"{method}_"
    truth, lower, upper = used["truth"], used[f"{prefix}lower"], used[f"{prefix}upper"]
    error = used[_METHODS[method]] - truth
    rmse = np.sqrt((error**2).mean())
    # One absent limit is an open end; two are no interval, which covers and rejects nothing.
    covered = ~(lower > truth) & ~(upper < truth) & (lower.notna() | upper.notna())
    rejected = used["rejected"] == 1 if method == "mle" else (lower > 0) | (upper < 0)
    width, is_tested = upper - lower, used["rejected"].notna().any()
    return {
        **_mean("bias", error),
        "rmse": rmse,
        "rmse_mcse": (error**2).sem() / (2 * rmse) if rmse else 0.0,
        **_mean("coverage", covered[truth.notna()]),
        **_mean("width", width),
        "unbounded": int((width.isna() & used["estimate"].notna()).sum()),
        **_mean("rejection", rejected if is_tested else rejected[:0]),
    }


def _mean(name: str, values: pd.Series) -> Json:
    return {name: values.astype(float).mean(), f"{name}_mcse": values.astype(float).sem()}


def choices(fits: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """The share of all replicates that chose each candidate, in the cells that have several."""
    rows = []
    for names, replicates, usable in _cells(fits, keys):
        each = usable.drop_duplicates("replicate")
        offered = {title for titles in each["candidates"].dropna() for title in titles}
        titles = sorted(offered | set(each["fitted"]))
        if len(titles) < 2:
            continue
        for title in titles:
            times = int((each["fitted"] == title).sum())
            is_chosen = pd.Series(np.arange(replicates) < times)
            counts = {"candidate": title, "fits": times, "failed": replicates - len(each)}
            rows.append(names | counts | _mean("chosen", is_chosen))
    return pd.DataFrame(rows)


def without_estimate(fits: pd.DataFrame, keys: Sequence[str]) -> list[Json]:
    """The cells in which no fit gave one, and which therefore have no row of measures."""
    cells = _cells(fits.drop(columns="group", errors="ignore"), keys)
    return [names for names, _, usable in cells if not len(usable)]
