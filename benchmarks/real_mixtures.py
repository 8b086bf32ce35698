"""Chooses a Gaussian mixture for real columns and tables, under three seeds each.

It looks for spikes, for hangs and for choices that depend on the seed. Arguments pick by name.
"""

import sys
import time

import pmle
from benchmarks import tables

SEEDS = (1, 2, 3)


def fit(table, forms, seed):
    model = {"family": "gaussian_mixture", "components": [1, 2, 3, 4, 5], "covariance": forms}
    return pmle.fit({"seed": seed, "data": {"observed": list(table)}, "model": model}, table)


def has_spike(fitted, table):
    """A class with three quarters of its rows on one value of a column that has many."""
    if fitted.to_dict()["model"]["covariance"] == "tied":  # it is as wide as the others
        return False
    fine = table.loc[:, table.nunique() > 20]
    return any(
        len(rows) > 1 and rows[column].value_counts(normalize=True).iloc[0] >= 0.75
        for _, rows in fine.groupby(fitted.predict(table)["class"].to_numpy())
        for column in fine
    )


def row(name, table, forms):
    began = time.process_time()
    fits = [fit(table, forms, seed) for seed in SEEDS]
    seconds = (time.process_time() - began) / len(SEEDS)
    results = [fitted.to_dict() for fitted in fits]
    chosen = dict.fromkeys(result["model"]["title"].split(", ")[1] for result in results)
    codes = {finding["code"] for result in results for finding in result["findings"]}
    cells = [
        name,
        " / ".join(chosen),
        f"{max(f.bic for f in fits) - min(f.bic for f in fits):.2f}",
        "spike" if any(has_spike(fitted, table) for fitted in fits) else "",
        ", ".join(sorted(codes & {"rare_maximum", "rival_maximum", "at_floor", "set_aside"})),
        f"{seconds:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


print("| Data | Chosen | Range of BIC | Spike | Findings | CPU s |\n|---|---|--:|---|---|--:|")
problems = [(name, table, ["full", "tied"]) for name, table in tables.columns()]
problems += [(n, table, ["full", "tied", "diag", "spherical"]) for n, table, _ in tables.tables()]
for problem in problems:
    if not sys.argv[1:] or problem[0] in sys.argv[1:]:
        print(row(*problem), flush=True)
