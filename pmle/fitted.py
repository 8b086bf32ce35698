"""`Fit`: a result, and what can be done with it. Each method imports only what it needs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmle.result.document import as_html, as_text
from pmle.result.encoding import Json, plain
from pmle.result.summary import summarise
from pmle.result.table import parameter_rows
from pmle.runs.folder import Run

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.figure import Figure

    from pmle.config import Config
    from pmle.fitting.state import FitState
    from pmle.result.schema import Result


class Fit:
    def __init__(self, result: Result, source: FitState | Run | tuple[Fit, str]) -> None:
        """`source` is the state itself, a saved run, or a grouped fit and a group's name."""
        self._result, self._source = result, source

    @cached_property
    def state(self) -> FitState:
        """The model, data and draws behind the result. It is internal, and may change."""
        if isinstance(self._source, Run):
            from pmle.runs.reopen import reopen

            return reopen(self._source)
        if isinstance(self._source, tuple):
            whole, name = self._source
            return whole.state.group(name)
        return self._source

    def __reduce__(self) -> tuple[type[Fit], tuple[Result, FitState]]:
        return Fit, (self._result, self.state)

    @property
    def status(self) -> str:
        return self._result.status

    @property
    def log_likelihood(self) -> float | None:
        return self._result.log_likelihood

    @property
    def aic(self) -> float | None:
        return self._result.aic

    @property
    def bic(self) -> float | None:
        return self._result.bic

    @property
    def findings(self) -> list[Json]:
        return plain(self._result.findings)

    @property
    def parameters(self) -> Json:
        return plain(self._result.parameters)

    @property
    def estimates(self) -> dict[str, float | None]:
        return {label: own.estimate for label, own in self._result.parameters.items()}

    @property
    def config(self) -> Config:
        return self.state.config

    @cached_property
    def groups(self) -> dict[str, Fit]:
        return {name: Fit(own, (self, name)) for name, own in self._result.groups.items()}

    def to_dict(self) -> Json:
        """The whole result, as `pmle fit --json` prints it."""
        return self._result.to_dict()

    def summary(self) -> pd.DataFrame:
        """A row for each parameter and derived quantity, of each group if there are groups."""
        import pandas as pd

        table = pd.DataFrame(list(parameter_rows(self._result)))
        numeric = [name for name in table if name not in ("group", "status", "parameter")]
        table = table.astype(dict.fromkeys(numeric, float))
        return table.set_index(["group", "parameter"] if self._result.groups else "parameter")

    def __repr__(self) -> str:
        return as_text(summarise(self._result))

    def _repr_html_(self) -> str:
        return as_html(summarise(self._result))

    @contextmanager
    def _working(self) -> Iterator[FitState]:
        from pmle.parallel.threads import numerics

        with numerics():
            yield self.state

    def to_datatree(self) -> xarray.DataTree:
        """For ArviZ. Without a posterior, the draws are the MLE's normal approximation."""
        from pmle.posterior.tree import to_datatree

        with self._working() as w:
            return to_datatree(w.model, w.draws, w.rows_if_kept(), w.config.seed)

    def plot(self, kind: str | None = None) -> Figure:
        """An overview, or one of the figures that `plot_kinds` lists."""
        from pmle.report.figures import for_screen

        with self._working() as state:
            return for_screen(state, kind)

    def plot_kinds(self) -> list[str]:
        from pmle.report.figures import kinds

        return kinds(self.state)

    def predict(self, data: Any) -> pd.DataFrame:
        """Each new row's log-density; for a mixture its class, and with covariates its mean."""
        from pmle.postestimation.predict import predict

        with self._working() as state:
            return predict(state, data)

    def simulate(
        self, n: int | None = None, *, seed: int | None = None, data: Any = None
    ) -> pd.DataFrame:
        """Seeded draws. Covariates come from `data`, or else from the fitted rows."""
        from pmle.postestimation.simulate import simulate

        with self._working() as state:
            return simulate(state, n, seed, data)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a run folder with a report. Only an earlier run there is ever replaced."""
        from pmle.runs.save import save

        with self._working() as state:
            return save(state, Path(folder))
