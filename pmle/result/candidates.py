"""The candidates of a fit: all of them, or the nearest rivals and a count of the rest."""

from collections import Counter
from collections.abc import Sequence

from pmle.result.document import Block, Table, Text
from pmle.result.numbers import brief, fixed
from pmle.result.schema import CandidateFit, Result
from pmle.status import SCREENED_OUT, USABLE

_RIVALS = 3
_SCREENED = (
    "One that is screened out could not win, so it shows its best run, which was not finished or "
    "checked."
)
_CAUSES = {  # by a finding's code
    "collapsed": "had a component collapse",
    "no_sound_start": "had only collapsed or spurious starts",
    "spurious_maxima": "had only spurious maxima",
    "components_not_distinct": "had components that the data do not tell apart",
    "flat_likelihood": "had a flat likelihood",
    "runs_away": "had a parameter run off",
    "search_ended": "did not converge",
    "unsuitable": "did not suit the data",
}


def ranking(result: Result) -> list[Block]:
    if not (candidates := result.candidates):
        return []
    reasons = [f"{c.model}: {c.reason}" for c in candidates if c.reason]
    is_screened = any(c.status == SCREENED_OUT for c in candidates)
    return [
        Text([f"Candidates by {_criterion(result)} (* is the one reported)"], "heading"),
        _table(candidates),
        *([Text([_SCREENED], "caption")] if is_screened else []),
        *([Text(reasons, "findings")] if reasons else []),
    ]


def rivals(result: Result) -> list[Block]:
    """For a search among mixtures, whose candidates may be hundreds."""
    if not (candidates := result.candidates):
        return []
    usable = [c for c in candidates if _has_estimate(c)]
    causes = Counter(c.cause or c.status for c in candidates if not _has_estimate(c))
    counts = ", ".join(
        f"{n} {_CAUSES.get(cause, 'ended with ' + cause.replace('_', ' '))}"
        for cause, n in causes.most_common()
    )
    if not usable:
        return [Text([f"None of the {len(candidates)} candidates has an estimate: {counts}."])]
    note = f"* is the best of {len(candidates)} candidates by {_criterion(result)}."
    nearest = sorted(usable, key=lambda c: not c.chosen)[: 1 + _RIVALS]
    if any(c.status == SCREENED_OUT for c in nearest):
        note += f" {_SCREENED}"
    if causes:
        note += f" Without an estimate: {counts}."
    return [_table(nearest), Text([note], "caption")]


def _has_estimate(candidate: CandidateFit) -> bool:
    return candidate.status in USABLE or (candidate.status == SCREENED_OUT and not candidate.reason)


def _criterion(result: Result) -> str:
    return "BIC" if result.has_sample_size else "likelihood"


def _table(candidates: Sequence[CandidateFit]) -> Table:
    best = next((c.bic for c in candidates if c.chosen), None)
    rows = [
        [
            ("* " if c.chosen else "  ") + c.model,
            c.status,
            fixed(c.log_likelihood),
            brief(c.n_parameters),
            fixed(c.bic),
            fixed(None if best is None or c.bic is None else c.bic - best),
        ]
        for c in candidates
    ]
    return Table(["", "status", "log-lik.", "k", "BIC", "ΔBIC"], rows, (0, 1))
