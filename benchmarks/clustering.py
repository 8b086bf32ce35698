"""Clusters real tables with known classes, beside default Mclust and a scikit-learn BIC loop.

Each tool tries 1 to 9 components in all of its forms, on the columns as they come. Arguments pick
tables by name.
"""

import sys
import tempfile
import time
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import pmle
from benchmarks import tables
from benchmarks.timing import command

COUNTS = list(range(1, 10))
_MCLUST = """
    suppressMessages(library(mclust)); set.seed(1); x <- read.csv(commandArgs(TRUE))
    seconds <- system.time(fit <- Mclust(x, verbose=FALSE))[["user.self"]]
    cat(fit$G, fit$modelName, sprintf("%.4f", -fit$bic), seconds, fit$classification)"""


class Choice(NamedTuple):
    model: str
    bic: float
    seconds: float  # of one core
    classes: np.ndarray


def by_pmle(table):
    model = {"family": "gaussian_mixture", "components": COUNTS, "covariance": "all"}
    began = time.process_time()
    fit = pmle.fit({"data": {"observed": list(table)}, "model": model}, table)
    seconds, title = time.process_time() - began, fit.to_dict()["model"]["title"]
    return Choice(title.split(", ")[1], fit.bic, seconds, fit.predict(table)["class"].to_numpy())


def by_mclust(table):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        count, form, bic, seconds, *classes = command("Rscript", "-e", _MCLUST, file.name).split()
    return Choice(f"{count} {form}", float(bic), float(seconds), np.array(classes))


def by_scikit_learn(table):
    x, began = table.to_numpy(), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        fits = [
            GaussianMixture(count, covariance_type=form, random_state=0).fit(x)
            for count in COUNTS
            for form in ("full", "tied", "diag", "spherical")
        ]
    best = min(fits, key=lambda fit: fit.bic(x))
    model = f"{best.n_components} {best.covariance_type}"
    return Choice(model, best.bic(x), time.process_time() - began, best.predict(x))


def is_singular(choice, table):
    """Whether a class has covariances of its own that its rows cannot support."""
    form = choice.model.split()[1]
    for _, rows in table.groupby(choice.classes):
        centred = ((rows - rows.mean()) / table.std()).to_numpy()
        if form in ("full", "VVV", "EVV") and np.linalg.matrix_rank(centred) < table.shape[1]:
            return True
        if form in ("EEV", "VEV") and len(rows) < table.shape[1]:
            return True
        if form in ("diag", "VVI", "EVI") and (rows.nunique() == 1).any():
            return True
    return False


def row(name, table, known):
    choices = [tool(table) for tool in (by_pmle, by_mclust, by_scikit_learn)]
    cells = [f"{name}, {len(table)} × {table.shape[1]}"]
    for choice in choices:
        mark = " †" * is_singular(choice, table)
        index = adjusted_rand_score(known, choice.classes)
        cells += [choice.model + mark, f"{choice.bic:.1f}", f"{index:.2f}", f"{choice.seconds:.1f}"]
    return f"| {' | '.join(cells)} |"


print("| Table | pmle | BIC | ARI | s | Mclust | BIC | ARI | s | scikit-learn | BIC | ARI | s |")
print("|---" + "|---|--:|--:|--:" * 3 + "|")
for problem in tables.tables():
    if not sys.argv[1:] or problem[0] in sys.argv[1:]:
        print(row(*problem), flush=True)
