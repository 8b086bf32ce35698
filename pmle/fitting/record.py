"""Solutions and intervals -> the result's JSON."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from pmle.arrays import Array
from pmle.errors import Finding
from pmle.model.entry import Entry
from pmle.result.record import FORMAT, Json
from pmle.status import USABLE


def table(entries: Sequence[Entry], columns: Iterable[Array] | None) -> Json:
    """`columns` are the estimates, errors and limits. Without them, only held values show."""
    names = ("estimate", "se", "lower", "upper")
    numbers = (
        zip(*(column.tolist() for column in columns))
        if columns is not None
        else [[None] * 4] * len(entries)
    )
    return {
        entry.label: dict(zip(names, own))
        if entry.fixed is None
        else {**dict.fromkeys(names), "estimate": entry.fixed, "fixed": True}
        for entry, own in zip(entries, numbers)
    }


def criteria(status: str, log_likelihood: float | None, total: float, free: int) -> Json:
    deviance = -2 * log_likelihood if status in USABLE and log_likelihood is not None else None
    return {
        "log_likelihood": log_likelihood,
        "n_observations": int(total) if float(total).is_integer() else total,
        "n_parameters": free,
        "aic": None if deviance is None else deviance + 2 * free,
        "bic": None if deviance is None else deviance + free * math.log(total),
    }


def record(
    name: str | None, status: str, findings: Iterable[Finding], described: Json, **rest: Any
) -> Json:
    first = {
        "format": FORMAT,
        "name": name,
        "status": status,
        "findings": list(findings),
        "model": described,
    }
    return first | rest
