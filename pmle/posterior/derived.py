"""Derived quantities at each draw."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import BLOCK_FLOATS
from pmle.parallel.threads import in_threads
from pmle.uncertainty.population import AVERAGED_ROWS
from pmle.uncertainty.quantities import Quantities

_WIDTH = 2  # about how many floats a quantity works with for each row and draw


def derived_draws(quantities: Quantities, values: Array) -> dict[str, Array]:
    """By label: (..., entries) -> (...). NaN where a draw gives a quantity no value."""
    model, count = quantities.model, values.shape[-1]
    entries = quantities.entries[count:]
    wanted = [e.label for e in entries if e.fixed is None and e not in model.implied_entries]
    if not wanted:
        return {}
    quantities = replace(quantities, of_draws=True)
    flat = values.reshape(-1, count)
    rows = min(len(quantities.dataset.sample), AVERAGED_ROWS) if model.has_covariates else 1
    size = max(BLOCK_FLOATS // (rows * model.count * _WIDTH), 1)
    parts = [flat[start : start + size] for start in range(0, len(flat), size)]
    found = in_threads(lambda part: quantities.of(part)[:, count:], parts)
    columns = np.concatenate(list(found)).T.reshape(len(entries), *values.shape[:-1])
    return {entry.label: column for entry, column in zip(entries, columns) if entry.label in wanted}


def by_name(derived: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
    """`above[5]` is the element `5` of `above`. A label with no index is the element ""."""
    named: dict[str, dict[str, Array]] = {}
    for label, draws in derived.items():
        name, _, element = label.partition("[")
        named.setdefault(name, {})[element.removesuffix("]")] = draws
    return named
