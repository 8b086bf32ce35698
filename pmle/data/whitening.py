"""Makes the terms of a design orthonormal by QR, and finds those that others determine."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.data.design import Design, refuse_non_finite
from pmle.data.rows import Totals
from pmle.io.table import Table

_DEPENDENT = 1e-11  # of a term's own size, the part that earlier terms must leave unexplained
_INVOLVED = 1e-7  # of a dependent term's size, the least that another term must explain


def triangle(design: Design, table: Table, expanded: list[Array] | None = None) -> Totals:
    """A table's share of the design's QR factor, its row count and its largest terms."""
    columns = expanded or design.raw(table)
    raw = np.stack(columns)
    if not np.isfinite(raw.sum()):
        refuse_non_finite(design, columns, table)
    extreme = np.unique(np.r_[raw.argmax(1), raw.argmin(1)]) if raw.size else np.empty(0, int)
    return [np.linalg.qr(raw.T, "r")], raw.shape[1], [raw[:, extreme]]


def whiten(design: Design, sample: Totals, everything: Callable[[], Totals]) -> Design:
    """From the `triangle` of a sample or, should that miss a rare term, of all the rows."""
    for measure in (lambda: sample, everything):
        triangles, count, extremes = measure()
        size = len(design.terms)
        factor = np.linalg.qr(np.vstack([*triangles, np.zeros((size, size))]), "r")
        lengths = np.linalg.norm(factor, axis=0)
        redundant = np.abs(np.diag(factor)) <= _DEPENDENT * lengths
        if not redundant.any():
            basis = np.linalg.inv(factor / lengths) / lengths[:, None] * np.sqrt(count)
            reach = np.abs(basis.T @ np.hstack(extremes)).max(1)
            return replace(design, basis=basis, reach=np.maximum(reach, 1.0))
    first = int(np.argmax(redundant))
    shares = np.linalg.solve(factor[:first, :first], factor[:first, first]) * lengths[:first]
    partners = np.flatnonzero(np.abs(shares) > _INVOLVED * lengths[first])
    return replace(design, dependent=tuple(design.terms[i] for i in (first, *partners)))
