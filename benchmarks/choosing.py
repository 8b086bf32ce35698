"""Times the choice among all forms and 1 to 9 components, beside default Mclust, on real tables.

Each time is the better of two runs, or one if it is slow. An argument picks `tables` or `columns`.
"""

import sys
from statistics import geometric_mean

import pmle
from benchmarks import tables
from benchmarks.timing import in_r, timed

MODEL = {"family": "gaussian_mixture", "components": list(range(1, 10)), "covariance": "all"}


def row(name, table):
    config = {"data": {"observed": list(table)}, "model": MODEL}
    ours = timed(lambda: pmle.fit(config, table), lambda fit: fit.bic, repeats=2)
    theirs = in_r(table.to_numpy(), "library(mclust)", "Mclust(x, verbose=FALSE)", "-fit$bic")
    ratio, gain = theirs.seconds / ours.seconds, theirs.log_likelihood - ours.log_likelihood
    cells = [f"{name}, {len(table):,} × {table.shape[1]}", f"{ours.seconds:.2g}"]
    cells += [f"{theirs.seconds:.2g}", f"{ratio:.2g}×", f"{gain:z.1f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return ratio


for kind, listing in (("tables", tables.UNSEEN), ("columns", tables.UNSEEN_COLUMNS)):
    if not sys.argv[1:] or kind in sys.argv[1:]:
        print("\n| Table | pmle, s | Mclust, s | Ratio | pmle's BIC is lower by |")
        print("|---|--:|--:|--:|--:|")
        ratios = [row(name, table) for name, table in tables.unseen(listing)]
        print(f"| Geometric mean | | | {geometric_mean(ratios):.2g}× | |")
