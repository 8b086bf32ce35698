"""The weights that a truncated mixture's shares imply, where they lack an interval or a value."""

import numpy as np

from pmle.errors import Finding
from pmle.fitting.estimates import estimates
from pmle.result.schema import Estimate
from pmle.uncertainty.quantities import Quantities


def without_intervals(quantities: Quantities) -> dict[str, Estimate]:
    return estimates(quantities.model.implied_entries, [quantities.implied])


def absent_weights(quantities: Quantities) -> list[Finding]:
    if quantities.estimate is None or not np.isnan(quantities.implied).any():
        return []
    cause = "the window lies so far in a tail that a weight is too small for a number to hold"
    if flat := quantities.model.flat_components(quantities.estimate):
        cause = f"component {flat[0]} is flat, and so has no finite total outside the window"
    message = (
        f"The weights w in the whole population are not given, because {cause}. Use share, each "
        "component's part of the window."
    )
    return [Finding("no_weights", message)]
