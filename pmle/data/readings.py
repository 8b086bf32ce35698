"""Decides how each column is read, once for all the files and parts of the input."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from pmle.data.roles import Roles
from pmle.errors import ConfigError, listed
from pmle.io.amounts import PERCENT
from pmle.io.clues import Clues, as_levels, level_clues, value_clues
from pmle.io.levels import merged_spellings
from pmle.io.table import Table, find_column
from pmle.result.schema import Reading


@dataclass(frozen=True)
class Survey:
    columns: Mapping[str, Clues]
    files: Mapping[str, Table]  # without their rows

    def __add__(self, other: "Survey") -> "Survey":
        columns = {name: clues + other.columns[name] for name, clues in self.columns.items()}
        return Survey(columns, {**other.files, **self.files})


# Applies a function to every table of the input, as read for these roles, and adds the results.
OverAll = Callable[[Callable[[Table], Survey], Roles], Survey]


def used_columns(table: Table, roles: Roles) -> Table:
    """Under the config's names."""
    present = [str(name) for name in table.frame.columns]
    places = {name: find_column(name, present, table.source) for name in roles.columns}
    if list(places) == present:
        return table
    frame = table.frame.iloc[:, list(places.values())]
    return table.with_frame(frame.set_axis(list(places), axis=1))


def _survey(roles: Roles, table: Table) -> Survey:
    table, labelled, columns = used_columns(table, roles), roles.labelled, {}
    for name, dtype in table.frame.dtypes.items():
        if name in labelled:
            columns[name] = level_clues(table, name)
        elif isinstance(dtype, pd.CategoricalDtype) and name not in roles.numeric:
            columns[name] = as_levels(table)
        else:
            columns[name] = value_clues(table, name)
    return Survey(columns, {table.source: table.with_frame(pd.DataFrame())})


def over(tables: Iterable[Table], term: Callable[[Table], Survey]) -> Survey:
    first, *rest = map(term, tables)
    return sum(rest, first)


def has_lost_spelling(table: Table, roles: Roles) -> bool:
    """Whether a text file's column was read as numbers before it turned out to be a factor."""
    frame = used_columns(table, roles).frame
    return bool(table.delimiter) and any(frame[name].dtype == float for name in roles.factors)


def decided(roles: Roles, over_all: OverAll, is_fitted: bool = False) -> Roles:
    """With a reading for each column. New rows of a fit keep the types in `roles`."""
    survey = over_all(partial(_survey, roles), roles)
    undecided = () if is_fitted else set(roles.columns) - {*roles.numeric, *roles.labelled}
    if factors := [name for name in undecided if _is_factor(survey.columns[name])]:
        roles = replace(roles, factors=(*roles.factors, *sorted(factors)))
        survey = over_all(partial(_survey, roles), roles)  # as written: 01 is now no number
    readings, marks, merged = {}, {}, {}
    for name, clues in survey.columns.items():
        if name in roles.labelled:
            if not is_fitted:
                merged[name] = merged_spellings(list(clues.levels.values()), clues.is_stored)
            continue
        fitted = roles.readings.get(name, Reading()) if is_fitted else None
        reading = _kept(name, survey, fitted) or _reading(name, survey, roles, fitted)
        if reading.kind == "number":
            for source, file in survey.files.items():
                if mark := _mark(name, source, survey, fitted):
                    marks[source, name] = mark
                    if mark == "," or file.dots_may_group or clues.on("groups", source):
                        reading = replace(reading, decimal=mark, delimiter=file.delimiter)
        if reading != Reading():
            readings[name] = reading
    if roles.seen and not is_fitted:
        _check_seen(roles, survey.columns[str(roles.event)])
    return replace(roles, readings=readings, marks=marks, merged=merged)


def _is_factor(clues: Clues) -> bool:
    """One stray word among numbers is a fault, not a factor. Cells like <25 have no say."""
    others = clues.kinds.total() - clues.kinds["limit"]
    return 2 * clues.kinds["levels"] > others or (not others and clues.kinds["limit"] > 0)


def _kept(name: str, survey: Survey, fitted: Reading | None) -> Reading | None:
    """The reading that a saved run's data keep, if all files have it and it suits the fit."""
    kept, *others = {file.readings.get(name) for file in survey.files.values()}
    if others or (kept and fitted and (kept.kind, kept.unit) != (fitted.kind, fitted.unit)):
        return None
    return kept


def _reading(name: str, survey: Survey, roles: Roles, fitted: Reading | None) -> Reading:
    clues = survey.columns[name]
    kind = max(("number", "date", "duration"), key=lambda kind: clues.kinds[kind])
    for cell in clues.on("sign").values():
        if name not in roles.observed:
            raise cell.fault(
                "is a limit, and only the observed column can have those (data.censored_cells). "
                "Write a number there or, for a column of classes, put its name inside C()."
            )
        if not roles.censored_cells:
            raise cell.fault(
                "is a limit and not a number. Set data.censored_cells: true to fit it as a "
                "censored value. Leaving such rows out would bias the fit."
            )
    if fitted and kind not in ("number", fitted.kind):
        raise ConfigError(
            (),
            f"{listed(survey.files)}, column '{name}': it holds {kind}s, and the fit had "
            f"{fitted.kind}s there. Give the same kind of value.",
        )
    if name == roles.event and (words := clues.on("word")):
        raise words[""].fault(
            "is not an event code. Name the values that mean seen, as in data.event: "
            f"{{column: {name}, seen: [...]}}."
        )
    if kind == "number":
        if fitted and fitted.kind != "number" and clues.kinds[fitted.kind]:
            kind = fitted.kind
        else:
            return Reading(unit=_unit(clues, fitted))
    for cell in clues.on("unit").values():
        raise cell.fault(f"is a bare number among {kind}s. Write it like the others.")
    if kind == "date":
        given = next(iter(survey.files.values())).date_order
        return Reading("date", date_order=given or _date_order(clues, fitted))
    clock = clues.on("clock")
    if "long" in clock or {"short", "seconds"} <= set(clock):
        raise clock.get("long", clock["short"]).fault(
            "is ambiguous: it may be hours and minutes, or minutes and seconds. Write all three, "
            "as in 0:45:30."
        )
    return Reading("duration", unit="h:mm" if "short" in clock else "")


def _unit(clues: Clues, fitted: Reading | None) -> str:
    """A bare number may stand among sums of money, but 5 among percentages has two meanings."""
    cells = clues.on("unit")
    units = [unit for unit in cells if unit]
    if len(units) > 1:
        raise cells[units[1]].fault(f"is not in {units[0]}, as others are. Convert to one unit.")
    unit = units[0] if units else ""
    if fitted and unit not in ("", fitted.unit) and (fitted.unit or unit == PERCENT):
        had = fitted.unit or "bare numbers"
        raise cells[unit].fault(
            f"is in {unit}, and the fit had {had} there. Write it as those were."
        )
    is_fitted_share = fitted and fitted.unit == PERCENT and "above 1" in clues.on("size")
    if "" in cells and (unit == PERCENT or is_fitted_share):
        cell = clues.on("size").get("above 1", cells[""])
        raise cell.fault("has no % sign, in a column of percentages. Write it with one.")
    return unit


def _date_order(clues: Clues, fitted: Reading | None) -> str | None:
    cells, against = clues.on("order"), clues.on("not")
    possible = [order for order in cells if order and order not in against]
    if fitted and fitted.date_order in possible:
        return fitted.date_order
    if len(possible) == 1:
        return possible[0]
    if "" not in cells and len(possible) < len(("dmy", "mdy", "ymd")):
        return None  # no date depends on it
    if not possible:
        raise against["dmy"].fault(
            f"cannot have the day first, and '{against['mdy'].text}' cannot have the month first. "
            "Write all dates one way."
        )
    raise next(iter(cells.values())).fault(
        "is ambiguous: no date in the column shows whether the day or the month comes first. Set "
        f"data.date_order to {' or '.join(possible)}."
    )


def _mark(name: str, source: str, survey: Survey, fitted: Reading | None) -> str | None:
    """The decimal mark of a column in one file. A column that the fit does not use has no say."""
    file, clues = survey.files[source], survey.columns[name]
    shown, doubts = clues.on("mark", source), clues.on("doubt", source)
    if file.decimal or not (shown or doubts):
        return file.decimal
    if shown:
        mark = next(iter(shown))  # a later cell with the other mark is refused when it is read
        cell = doubts.get("," if mark == "." else ".")
        # 1,200 beside 12.5 is usual, but beside 1.250 it looks like a change of mark.
        if cell and not clues.on("groups", source) and (mark == "," or "." in doubts):
            raise cell.fault(
                f"is ambiguous beside '{shown[mark].text}': the decimal mark may have changed. "
                "Write all numbers one way, or set data.decimal if this mark groups thousands."
            )
        return mark
    if set(doubts) == {"."} and not file.dots_may_group:
        return "."
    alike = [other for other, table in survey.files.items() if table.delimiter == file.delimiter]
    # The first that has any says: this column elsewhere, the fit, other columns, the dialect.
    marks = {mark for other in alike for mark in clues.on("mark", other)}
    if not marks and fitted and fitted.decimal and fitted.delimiter == file.delimiter:
        marks = {fitted.decimal}
    if not marks:
        marks = {mark for column in survey.columns.values() for mark in column.on("mark", source)}
    if not marks and file.usual_mark and "." not in doubts:
        marks = {file.usual_mark}
    if len(marks) == 1 and len(doubts) == 1:
        return marks.pop()
    raise next(iter(doubts.values())).fault(
        "is ambiguous: its mark may be a decimal mark or may group thousands. Set data.decimal to "
        "',' or '.', whichever is the decimal mark."
    )


def _check_seen(roles: Roles, clues: Clues) -> None:
    levels = sorted(set().union(*clues.levels.values()))
    if levels and not roles.are_seen(levels).any():
        raise ConfigError(
            ("data", "event", "seen"),
            f"no row has {' or '.join(roles.seen)} in '{roles.event}'. Choose among: "
            f"{listed(levels)}.",
        )
