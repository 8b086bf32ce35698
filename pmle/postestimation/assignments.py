"""The class of each fitted row."""

import pandas as pd

from pmle.errors import PmleError
from pmle.fitting.classes import scores
from pmle.fitting.state import FitState
from pmle.io.table import Table
from pmle.postestimation.scoring import CLASS, memberships, of_fitted_rows
from pmle.result.schema import Result


def class_count(result: Result) -> int:
    """The most that the fit, or any of its groups, has estimated. 0 if it is no mixture."""
    return max((fit.components or 0 for fit in result.fits.values() if fit.is_usable), default=0)


def assignments(state: FitState) -> pd.DataFrame:
    result = state.result
    if not any(fit.components for fit in result.fits.values()):
        raise PmleError(
            "Only a mixture has classes, and this fit is not one. For each row's log-density, "
            "use predict."
        )
    if result.groups and not class_count(result):
        raise PmleError("No group has a mixture with an estimate, so there are no classes.")
    table = of_fitted_rows(state, _assigned)
    # Groups may differ in their classes, so the columns are put in order once all are known.
    probabilities = table.filter(regex=r"^probability\[")
    scored = [CLASS, *probabilities, "uncertainty", "log_density"]
    return table[[*table.columns.difference(scored, sort=False), *scored]]


def _assigned(state: FitState, table: Table) -> pd.DataFrame:
    scored = memberships(
        state, table, *scores(state.model, state.values, state.encoder.rows(table))
    )
    return scored.assign(uncertainty=1 - scored.filter(regex=r"^probability\[").max(axis=1))
