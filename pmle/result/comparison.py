"""The rows of `pmle.compare` as a table, with their tests in words."""

from pmle.result.document import Block, Table, Text
from pmle.result.encoding import Json
from pmle.result.numbers import brief, count, fixed
from pmle.status import USABLE

_LEAST_P_VALUE = 1e-300  # not far below, a double underflows to 0
_CLUSTERED_COMPARISON = (
    "The criteria allow for the clusters. A likelihood-ratio test would take the rows as "
    "independent, so there is none. To test a term, set uncertainty.terms: true."
)
_HEADINGS = {
    "log_likelihood": "log-lik.",
    "aic": "AIC",
    "aic_weight": "weight",
    "bic": "BIC",
    "bic_weight": "weight",
    "icl": "ICL",
    "elpd_loo": "LOO elpd",
    "elpd_diff": "diff.",
    "elpd_diff_se": "its s.e.",
}


def comparison(rows: list[Json]) -> list[Block]:
    shown = [key for key in _HEADINGS if key in rows[0]]
    cells = [
        [row["fit"], str(row["n_parameters"]), *(fixed(row[key]) for key in shown)] for row in rows
    ]
    notes = [
        f"{row['fit']} has no estimate ({row['status']})."
        for row in rows
        if row["status"] not in USABLE
    ]
    nested = [row for row in rows if row.get("lr_against")]
    notes += [_ratio_note(row) for row in nested if row["lr_statistic"] is not None]
    if any(row["lr_statistic"] is None for row in nested):
        notes.append(_CLUSTERED_COMPARISON)
    notes += _loo_notes(rows)
    table = Table(["", "k", *(_HEADINGS[key] for key in shown)], cells)
    return [
        Text(["Fits of the same data, by BIC"], "title"),
        table,
        *([Text(notes, "findings")] if notes else []),
    ]


def _ratio_note(row: Json) -> str:
    method = row["lr_method"].replace("_", "-")
    if row.get("lr_failed"):
        method += f"; {row['lr_failed']:g} refits failed"
    return (
        f"{row['fit']} against {row['lr_against']}: likelihood ratio {fixed(row['lr_statistic'])}, "
        f"p {_ratio_p_value(row)} ({method})."
    )


def _ratio_p_value(row: Json) -> str:
    p = row["lr_p_value"]
    if p is not None and p < _LEAST_P_VALUE:
        return f"≤ {_LEAST_P_VALUE:g}"
    at_floor = p is not None and row.get("lr_reached") == 0
    return f"{'≤' if at_floor else '='} {brief(p, 2)}"


def _loo_notes(rows: list[Json]) -> list[str]:
    notes = []
    for row in rows:
        if "elpd_loo" in row and row["elpd_loo"] is None:
            notes.append(f"{row['fit']} has no LOO, which needs a posterior that can be trusted.")
        if row.get("pareto_k_high"):
            high = count(row["pareto_k_high"], "row")
            notes.append(f"The LOO of {row['fit']} is unreliable: Pareto k is too high for {high}.")
        if row.get("elpd_diff") is not None and row["elpd_diff_se"] is None:
            notes.append(
                f"The LOO difference of {row['fit']} has no standard error, since its rows cannot "
                "be paired with the best fit's. Fit both to one table."
            )
    return notes
