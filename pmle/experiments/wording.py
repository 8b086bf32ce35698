"""What an experiment says, in words and tables, for a terminal, a notebook and its report."""

import json
from collections.abc import Callable, Sequence

import pandas as pd

from pmle.config.load import key_parts
from pmle.result.document import Block, Table, Text
from pmle.result.encoding import Json, plain
from pmle.result.numbers import ABSENT, brief, count, fixed, to_precision

_PRIORS = "posterior"  # the section of the config that never touches the MLE
_INDENT = "\N{NO-BREAK SPACE}" * 2  # which a page keeps too


def short_key(key: str) -> str:
    *above, last = key_parts(key)
    return f"prior of {last}" if above == [_PRIORS, "priors"] else last


def setting(value: object) -> str:
    """A grid's value. A prior or a distribution reads as normal(mu=0, sigma=1)."""
    if isinstance(value, float):
        return "none" if pd.isna(value) else f"{value:.15g}"
    try:
        keys = json.loads(value) if isinstance(value, str) and value.startswith("{") else None
    except ValueError:
        keys = None
    if not keys or any(isinstance(own, dict | list) for own in keys.values()):
        return "none" if value is None else str(value)
    values = ", ".join(f"{name}={own}" for name, own in keys.items() if name != "family")
    family = keys.get("family")
    return f"{family}({values})" if family and values else str(family or values)


def settings(row: Json, keys: Sequence[str]) -> str:
    return ", ".join(setting(row[key]) for key in keys)


def is_about_priors(key: str) -> bool:
    return key_parts(key)[0] == _PRIORS


def tests_of_effects(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `performance` that a power study is about, which an intercept's are not."""
    is_intercept = table["parameter"].str.endswith(("[Intercept]", ", Intercept]"))
    return table[table["rejection"].notna() & ~is_intercept]


def by_method(fits: pd.DataFrame) -> pd.DataFrame:
    """The table of fits, with a row for the MLE and one for any posterior."""
    mle = fits.assign(method="mle")
    if "posterior_mean" not in fits:
        return mle
    sampled = fits[fits["posterior_mean"].notna()]
    names = {"estimate": "mean", "se": "sd", "lower": "lower", "upper": "upper"}
    numbers = {name: sampled[f"posterior_{own}"] for name, own in names.items()}
    return pd.concat([mle, sampled.assign(method="posterior", **numbers)], ignore_index=True)


def _named_rows(table: pd.DataFrame, keys: Sequence[str]) -> list[tuple[str, str, Json]]:
    """(parameter, settings, row), by parameter. The MLE stands once for all priors."""
    found: dict[str, dict[tuple[bool, str, object], Json]] = {}
    has_posterior = (table["method"] != "mle").any()
    for row in plain(table.to_dict("records")):
        is_mle = row["method"] == "mle"
        own = [key for key in keys if not (is_mle and is_about_priors(key))]
        words = [settings(row, own)] if own else []
        if has_posterior and (is_mle or not any(map(is_about_priors, keys))):
            words.append("MLE" if is_mle else "posterior")
        place = (not is_mle, ", ".join(words), row.get("replicate"))
        found.setdefault(row["parameter"] or "", {}).setdefault(place, row)
    return [(name, place[1], row) for name, own in found.items() for place, row in own.items()]


def _table(
    rows: Sequence[tuple[str, str, Json]],
    header: Sequence[str],
    cells_of: Callable[[Json], list[str]],
    most: int,
) -> list[Block]:
    """A row has a subject and a case of it. The cases stand indented under their subject."""
    cells, subject = [], None
    for first, second, row in rows[:most]:
        if first and second and first != subject:
            cells.append([first, *[""] * (len(header) - 1)])
        label = f"{_INDENT}{second}" if first and second else first or second
        cells.append([label, *cells_of(row)])
        subject = first
    blocks: list[Block] = [Table(header, cells)]
    if len(rows) > most:
        more = f"{len(rows) - most:,} more rows are in the JSON and the saved table."
        blocks.append(Text([more], "caption"))
    return blocks


def _heading(keys: Sequence[str]) -> str:
    return ", ".join(map(short_key, keys))


def _with_error(row: Json, measure: str) -> str:
    value, error = row[measure], row[f"{measure}_mcse"]
    if value is None:
        return ABSENT
    shown, shown_error = to_precision([value, error], error)
    return f"{shown} ({shown_error})"


def _percent_with_error(row: Json, measure: str) -> str:
    value, error = row[measure], row[f"{measure}_mcse"]
    return ABSENT if value is None else f"{100 * value:.1f} ({fixed(error and 100 * error, 1)})"


def measures(table: pd.DataFrame, keys: Sequence[str], most: int) -> list[Block]:
    """The tables of `performance`."""
    effects = set(tests_of_effects(table)["parameter"])
    rows = sorted(_named_rows(table, keys), key=lambda named: named[0] not in effects)
    first = _heading(keys)
    counts = {"failed": "failed"} | ({"other": "other_model"} if table["other_model"].any() else {})
    is_tested = table["rejection"].notna().any()

    def estimates(row: Json) -> list[str]:
        numbers = [_with_error(row, "bias"), _with_error(row, "rmse")]
        return [*numbers, *(str(row[column]) for column in counts.values())]

    def intervals(row: Json) -> list[str]:
        numbers = [_percent_with_error(row, "coverage"), _with_error(row, "width")]
        return [*numbers, _percent_with_error(row, "rejection")] if is_tested else numbers

    def says_more(row: Json) -> bool:
        return bool(row["bias"] is not None or row["failed"] or row["other_model"])

    header = [first, "coverage %", "width", *(["rejected %"] if is_tested else [])]
    blocks: list[Block] = [Text(["Intervals and tests" if is_tested else "Intervals"], "heading")]
    blocks += _table(rows, header, intervals, most)
    if rows := [(name, case, row) for name, case, row in rows if says_more(row)]:
        blocks.append(Text(["Estimates"], "heading"))
        blocks += _table(rows, [first, "bias", "RMSE", *counts], estimates, most)
    return blocks


def notes_on(table: pd.DataFrame, level: float | None) -> list[str]:
    """What the measures of `performance` mean. `level` is None if the grid varies it."""
    at = "each cell's level" if level is None else f"{100 * level:g}%"
    notes = [f"Monte Carlo errors are in brackets. Intervals are at {at}."]
    tested = table[table["rejection"].notna()]
    if len(tested):
        size = "1 - level" if level is None else f"{1 - level:.10g}"
        notes.append(
            f"Rejected: the test of no effect has p < {size}. That is its power or, where the "
            "truth is 0, its size."
        )
    if (tested["method"] != "mle").any():
        notes.append("A posterior rejects when its interval leaves out 0.")
    if table["other_model"].any():
        notes.append(
            "Other: replicates that chose a candidate without this parameter. Its measures are "
            "conditional on a candidate with it being chosen."
        )
    if table["failed"].any():
        notes.append("Failed: replicates that gave no estimate of it. The measures leave them out.")
    if table["unbounded"].any():
        notes.append("Width leaves out intervals without two limits; `unbounded` counts them.")
    return notes


def chosen(table: pd.DataFrame, keys: Sequence[str], most: int) -> list[Block]:
    """The table of `choices`."""
    rows = [(settings(r, keys), r["candidate"], r) for r in plain(table.to_dict("records"))]
    header = [_heading(keys), "chosen %"]
    return [
        Text(["Chosen by BIC, of all replicates"], "heading"),
        *_table(rows, header, lambda row: [_percent_with_error(row, "chosen")], most),
    ]


def estimates(fits: pd.DataFrame, keys: Sequence[str], most: int) -> list[Block]:
    """Every fit, where no truth is known."""
    table = by_method(fits)
    has_posterior = len(table) > len(fits)

    def cells(row: Json) -> list[str]:
        numbers = [row["estimate"], row["se"], row.get("lower"), row.get("upper")]
        shown = to_precision(numbers, row["se"])
        return shown if has_posterior else [*shown[:2], brief(row["bic"], 6), row["status"]]

    last = ["lower", "upper"] if has_posterior else ["BIC", "status"]
    header = [_heading(keys), "estimate", "error" if has_posterior else "std. error", *last]
    blocks = _table(_named_rows(table, keys), header, cells, most)
    if has_posterior:
        blocks.append(Text(["A posterior's estimate and error are its mean and sd."]))
    return blocks


def doubts(fits: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """Posteriors whose sampler did not pass its checks."""
    if "posterior_trusted" not in fits:
        return []
    doubted = fits[fits["posterior_trusted"] == 0].drop_duplicates([*keys, "replicate"])
    if not len(doubted):
        return []
    return [
        f"{count(len(doubted), 'posterior')} failed the sampler's checks, and may be wrong; see "
        "`posterior_trusted` in the table of fits."
    ]
