"""Goodness-of-fit tests whose p-values come from refitting simulated samples."""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.conditional import where_seen
from pmle.backend.distribution import Univariate, distribution
from pmle.data.rows import Rows
from pmle.errors import Finding, listed
from pmle.model import Model
from pmle.parallel.workers import Workers
from pmle.result.schema import GoodnessTest
from pmle.seeds import Stream
from pmle.solve.solution import Point
from pmle.uncertainty.misfit import what_to_try
from pmle.uncertainty.refits import MOST_FAILED, failed_refits, replicate
from pmle.uncertainty.resample import from_model, written_out
from pmle.uncertainty.residuals import dispersion, uniform_residuals

_DISTANCES = ("ks", "cvm", "ad")
_MOST_BINS = 20
_LEAST_EXPECTED = 5  # rows in a bin: the usual rule for a chi-square test
_LEAST_SHARE = 1e-3  # of the rows, in a bin, so that a large table's bins are not all in its tails
_CANDIDATE_CUTS = 3 * _MOST_BINS
_TIE = 1e-9  # relative: counts often give a sample the very statistic of the data
_REJECTED_AT = 0.01


def distances(uniform: Array) -> Array:
    """Kolmogorov-Smirnov, Cramér-von Mises and Anderson-Darling: (batch, 3)"""
    u = np.clip(np.sort(uniform, -1), 1e-300, 1 - 1e-16)
    n = u.shape[-1]
    middle = (np.arange(n) + 0.5) / n
    ks = np.abs(u - middle).max(-1) + 0.5 / n
    cvm = ((u - middle) ** 2).sum(-1) + 1 / (12 * n)
    ad = -n - 2 * (np.log(u) @ middle + np.log1p(-u) @ (1 - middle))
    return np.stack([ks, cvm, ad], -1)


def _expected_below(fitted: Univariate, rows: Rows, cuts: Array) -> Array:
    """(batch, cuts)"""
    return np.stack([(fitted.below(np.full((1, 1), c)) * rows.weights).sum(-1) for c in cuts], -1)


def _cuts(fitted: Univariate, rows: Rows) -> Array:
    """Upper ends of bins that each expect enough rows; the last bin is open."""
    total, seen = rows.weights.sum(), np.unique(rows.y)
    candidates = np.unique(
        np.r_[seen[0] - 1, np.quantile(seen, np.linspace(0, 1, _CANDIDATE_CUTS), method="nearest")]
    )
    least, cuts, reached = max(_LEAST_EXPECTED, total * _LEAST_SHARE), [], 0.0
    for cut, expected in zip(candidates, _expected_below(fitted, rows, candidates)[0]):
        if min(expected - reached, total - expected) >= least:
            cuts.append(cut)
            reached = expected
    return np.array(cuts[:: len(cuts) // _MOST_BINS + 1])


def _chi_square(fitted: Univariate, rows: Rows, cuts: Array) -> Array:
    seen = np.stack([((rows.y[:, 0] <= cut) * rows.weights).sum(-1) for cut in cuts], -1)
    total = rows.weights.sum(-1).max()
    observed, expected = (
        np.diff(below, prepend=0, append=total)
        for below in (seen, _expected_below(fitted, rows, cuts))
    )
    return ((observed - expected) ** 2 / np.maximum(expected, 1e-12)).sum(-1)


def _statistics(
    model: Model,
    tests: tuple[str, ...],
    cuts: Array,
    values: Array,
    rows: Rows,
    rng: np.random.Generator,
) -> Array:
    if tests == _DISTANCES:  # with several columns, the worst-fitting one counts
        columns = range(len(model.columns))
        residuals = (
            uniform_residuals(*where_seen(model, values, rows, c), c, rng) for c in columns
        )
        return np.max([*map(distances, residuals)], 0)
    counts = distribution(model, values, rows).marginal(0)
    found = [
        _chi_square(counts, rows, cuts) if t == "chi_square" else dispersion(counts, rows)
        for t in tests
    ]
    return np.stack(found, -1)


def goodness(
    point: Point, rows: Rows, simulations: int, seed: int, workers: Workers
) -> tuple[dict[str, GoodnessTest], list[Finding]]:
    model = point.objective.model
    if model.levels:
        message = "A probability for each level fits exactly, so there is nothing to test."
        return {}, [Finding("no_goodness_test", message)]
    plan = from_model(point, rows, rounded=True)
    tests: tuple[str, ...] = _DISTANCES
    cuts = np.empty(0)
    if model.is_discrete and rows.upper is None:
        cuts = _cuts(distribution(model, point.values[None], rows).marginal(0), rows)
        saturated = len(cuts) <= (1 if model.has_covariates else len(point.theta))
        constant = len(np.unique(rows.y)) <= 2 and rows.y.max() <= 1 and not model.has_covariates
        applies = {"chi_square": not saturated, "dispersion": not (model.is_truncated or constant)}
        tests = tuple(test for test, apply in applies.items() if apply)
    else:
        rows = written_out(rows)
    if not tests:
        message = "These counts take too few values for any goodness-of-fit test to say something."
        return {}, [Finding("no_goodness_test", message)]
    statistic = partial(_statistics, model, tests, cuts)
    observed = statistic(point.values[None], rows, np.random.default_rng(seed))[0]
    stream = [seed, Stream.GOODNESS]
    simulated = replicate(point, plan, simulations, statistic, stream, workers, or_limit=True)
    failed, results = simulations - len(simulated), {}
    for test, own, others in zip(tests, observed, simulated.T):
        above, below = (
            (1 + (side * (others - own) >= -_TIE * own).sum()) / (1 + len(others))
            for side in (1, -1)
        )
        p_value = min(2 * min(above, below), 1.0) if test == "dispersion" else above
        valid = failed <= MOST_FAILED * simulations and np.isfinite(own)
        results[test] = GoodnessTest(own, p_value if valid else None, len(others))
    findings = [failed_refits(failed, simulations, "p-values")] if failed else []
    rejected = [test for test, own in results.items() if (own.p_value or 1) <= _REJECTED_AT]
    if rejected:
        advice = what_to_try(model, point.values, rows)
        message = (
            f"The model is rejected at the {_REJECTED_AT:.0%} level by {listed(rejected)}. {advice}"
        )
        findings.append(Finding("rejected", message))
    return results, findings
