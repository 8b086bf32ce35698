"""The class of each fitted row."""

import pandas as pd

from pmle.errors import PmleError
from pmle.fitting.state import FitState
from pmle.postestimation.predict import CLASS, by_group, memberships, with_keys
from pmle.result.schema import Result


def class_count(result: Result) -> int:
    """The most that the fit, or any of its groups, has estimated. 0 if it is no mixture."""
    fits = result.groups.values() or [result]
    return max((fit.components or 0 for fit in fits if fit.is_usable), default=0)


def assignments(state: FitState) -> pd.DataFrame:
    result, observations = state.result, state.observations
    if not any(fit.components for fit in result.groups.values() or [result]):
        raise PmleError(
            "Only a mixture has classes, and this fit is not one. For each row's log-density, "
            "use predict."
        )
    if result.groups and not class_count(result):
        raise PmleError("No group has a mixture with an estimate, so there are no classes.")
    roles, parts = observations.roles, []
    for table, index in observations.indexed_tables():
        if not len(table.frame):
            continue
        scored = by_group(state, table, roles, memberships).reindex(table.frame.index)
        probabilities = scored.filter(regex=r"^probability\[")
        columns = {
            CLASS: scored[CLASS],
            **probabilities,
            "uncertainty": 1 - probabilities.max(axis=1),
            "log_density": scored["log_density"],
        }
        keyed = with_keys(pd.DataFrame(columns), table, (roles.id, *roles.groups))
        parts.append(keyed.set_axis(index))
    return pd.concat(parts)
