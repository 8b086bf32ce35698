"""Keeps the data's cells and local paths out of the report, which is passed around."""

import re
from dataclasses import replace

from pmle.result.encoding import Json
from pmle.result.schema import Result

_NUMBER = r"-?(?:inf|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
# Each way in which a message quotes a cell, and what the report says instead.
_QUOTATIONS = (
    (rf"(column '.*?': ){_NUMBER} ", r"\1its value "),
    (rf"(its largest value is ){_NUMBER}", r"\1out of range"),
    (rf"(must lie) from {_NUMBER} to {_NUMBER}", r"\1 within the data"),
    (rf" = {_NUMBER}( \(\d+% of the rows\))", r"\1"),
    (rf"(spike on the rows with )(.*?) = {_NUMBER}", r"\1one value of \2"),
)


def _unquoted(message: str) -> str:
    for pattern, replacement in _QUOTATIONS:
        message = re.sub(pattern, replacement, message)
    return message


def without_cells(result: Result) -> Result:
    """Its findings and its candidates' reasons still name the line and the column."""
    return replace(
        result,
        findings=tuple(f._replace(message=_unquoted(f.message)) for f in result.findings),
        candidates=tuple(
            replace(c, reason=c.reason and _unquoted(c.reason)) for c in result.candidates
        ),
    )


def without_source(config: Json) -> Json:
    data = {key: value for key, value in config["data"].items() if key not in ("path", "values")}
    if "simulate" in data:
        data["simulate"] = {key: own for key, own in data["simulate"].items() if key != "file"}
    return config | {"data": data}
