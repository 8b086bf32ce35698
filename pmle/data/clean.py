"""Cleans a table down to the checked cells that a config uses."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config import formula
from pmle.data.left_out import LeftOut
from pmle.data.readings import used_columns
from pmle.data.roles import Roles
from pmle.errors import Finding
from pmle.io import cells
from pmle.io.amounts import SIGNS
from pmle.io.table import TEXT, Table, cell_text
from pmle.io.totals import find_totals
from pmle.result.schema import Reading


def typed(table: Table, roles: Roles) -> Table:
    """The used columns under the config's names, as floats or factors, with every row."""
    carried = {name: cells.identifiers(table, name) for name in roles.carried}
    table, labelled = used_columns(table, roles), roles.labelled
    columns: dict[str, Array | pd.Series | pd.Categorical] = {}
    changed = bool(carried or roles.signs)
    for name, column in table.frame.items():
        if name in labelled:
            columns[name] = cells.labels(table, name, roles.merged.get(name))
        else:
            mark = roles.marks.get((table.source, name))
            reading = replace(roles.readings.get(name, Reading()), decimal=mark)
            values = cells.numbers(table, name, reading, answers=name != roles.weights)
            is_same = column.dtype == float and np.may_share_memory(values, column.to_numpy())
            columns[name] = column if is_same else values
        changed |= columns[name] is not column
    if roles.signs:
        columns[roles.signs] = cells.censoring_signs(table, roles.observed[0])
    if not changed:
        return table
    return table.with_frame(pd.DataFrame(columns | carried, index=table.frame.index, copy=False))


def as_written(frame: pd.DataFrame, roles: Roles, mark: str | None) -> pd.DataFrame:
    """A typed frame as cells that are read the same again: each limit gets its sign back."""
    if not roles.signs:
        return frame
    name = roles.observed[0]
    signs = frame[roles.signs].map({0.0: "", **{code: sign for sign, code in SIGNS.items()}})
    written = signs + frame[name].map(str).str.replace(".", mark or ".")
    return frame.drop(columns=roles.signs).assign(**{name: written})


def clean(table: Table, roles: Roles) -> tuple[Table, LeftOut]:
    """The checked rows that can be used, and a count of the others."""
    raw, table = table, typed(table, roles)
    totals = find_totals(raw, table, roles.observed, roles.groups)
    if totals.any():
        raw, table = raw.with_frame(raw.frame[~totals]), table.with_frame(table.frame[~totals])
    table, left_out = _without_missing(raw, table, roles)
    left_out.totals = int(totals.sum())
    check_cells(table, roles)
    if roles.weights and not table.frame[roles.weights].all():
        table = table.with_frame(table.frame[table.frame[roles.weights] > 0])
    for offset in roles.exposures:
        if (unexposed := _unexposed(table, offset, roles)).any():
            left_out.unexposed += int(unexposed.sum())
            table = table.with_frame(table.frame[~unexposed])
    if roles.optional:
        gaps = [gap for name in roles.optional if (gap := _gaps(table, name, roles)) is not None]
        left_out.incomplete = int(np.logical_or.reduce(gaps).sum())
    return table, left_out


def _without_missing(raw: Table, table: Table, roles: Roles) -> tuple[Table, LeftOut]:
    """`raw` has the same rows, with the cells as they were read."""
    gaps = {name: _gaps(table, name, roles) for name in table.frame if name not in roles.carried}
    missing = {name: gap for name, gap in gaps.items() if gap is not None}
    if roles.labels not in roles.covariates:
        missing.pop(roles.labels, None)  # an unknown class
    if roles.interval:  # one empty limit means unbounded; only two mean missing
        lower, upper = (missing.pop(name, False) for name in roles.observed)
        if np.any(lower & upper):
            missing[roles.outcomes[0]] = np.asarray(lower & upper)
    optional = [missing.pop(name) for name in roles.optional if name in missing]
    unseen = np.zeros(len(table.frame), bool)
    if len(optional) == len(roles.observed) > 1:
        unseen = np.logical_and.reduce(optional)
    if not (missing or unseen.any()):
        return table, LeftOut()
    dropped = np.logical_or.reduce([unseen, *missing.values()])
    counted = np.flatnonzero(dropped)
    if raw.has_empty_rows:  # a row with no cells at all is no row
        counted = counted[_has_any_cell(raw.frame[dropped])]
    lacking = counted[~unseen[counted]]
    left_out = LeftOut(
        missing=len(lacking),
        by_column=Counter({name: int(gap[lacking].sum()) for name, gap in missing.items()}),
        unseen=len(counted) - len(lacking),
    )
    return table.with_frame(table.frame[~dropped]), left_out


def _has_any_cell(frame: pd.DataFrame) -> Array:
    is_filled = np.zeros(len(frame), bool)
    for _, column in frame.items():
        is_filled |= (column.notna() & (column.astype(TEXT).str.strip() != "")).to_numpy()
    return is_filled


def _unexposed(table: Table, offset: str, roles: Roles) -> Array:
    """Rows with no exposure. They can only have a count of 0, which then says nothing."""
    from pmle.data.design import encoding  # it refuses cells through this module

    columns = table.frame[list(formula.inspect(offset).columns)]
    if columns.select_dtypes(exclude=float).size or not (columns.to_numpy() == 0).any():
        return np.zeros(len(columns), bool)
    _, (values, *_) = encoding(offset, table, {})
    unexposed = values == -np.inf
    name = roles.observed[0]
    problem = (
        f"cannot be counted where the offset {formula.offset_expression(offset)} gives no "
        "exposure. Correct the count or the exposure."
    )
    refuse(table, name, unexposed & (table.frame[name].to_numpy() > 0), problem)
    return unexposed


def _gaps(table: Table, name: str, roles: Roles) -> Array | None:
    column = table.frame[name]
    if column.dtype == float:
        values = column.to_numpy()
        if np.isfinite(values.sum()):
            return None
        if not (roles.interval and name in roles.observed):
            refuse(table, name, np.isinf(values), "is not finite. Correct the cell or empty it.")
    gaps = column.isna().to_numpy()
    return gaps if gaps.any() else None


def refuse(table: Table, name: str, wrong: Array, problem: str) -> None:
    """Raises for the first wrong row, if there is one."""
    if wrong.any():
        position = int(np.argmax(wrong))
        raise table.fault(
            position, name, f"{cell_text(table.frame[name].iloc[position])} {problem}"
        )


def check_cells(table: Table, roles: Roles) -> None:
    frame = table.frame
    if roles.event and not roles.seen:
        wrong = ~np.isin(frame[roles.event], (0, 1))
        refuse(
            table,
            roles.event,
            wrong,
            "is not an event code. Use 1 for seen and 0 for censored, or list data.event.seen.",
        )
    if roles.interval:
        lower, upper = (frame[name].to_numpy() for name in roles.observed)
        wrong = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
        refuse(table, roles.observed[0], wrong, "is above the upper limit. Correct one of them.")
    if roles.weights:
        weights = frame[roles.weights].to_numpy()
        refuse(
            table, roles.weights, weights < 0, "is negative. A weight counts rows: use 0 or more."
        )


def lookalike_findings(table: Table, roles: Roles) -> Iterator[Finding]:
    """Case and punctuation can carry meaning, as in genotypes, so such levels stay apart."""
    for name, dtype in table.frame.dtypes.items():
        if not isinstance(dtype, pd.CategoricalDtype) or name in roles.carried:
            continue
        seen: dict[str, str] = {}
        for level in dtype.categories.tolist():
            plain = unicodedata.normalize("NFKC", level).casefold().strip(" .,;\0")
            if seen.setdefault(plain, level) != level:
                yield Finding(
                    "similar_levels",
                    f"In column '{name}', '{seen[plain]}' and '{level}' are taken as different "
                    "levels. Spell them alike if they are the same.",
                )
                break
