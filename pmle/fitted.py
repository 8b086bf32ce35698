"""`Fit`: a result, and what can be done with it. Each method imports only what it needs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pmle.result.document import as_text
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
    from pmle.postestimation.outcomes import Numbers
    from pmle.result.schema import Result


class Fit:
    """A fitted model, from `pmle.fit` or `pmle.load`.

    Printing it gives the summary. It can be pickled and copied, and the dicts and lists that it
    gives out are copies.

    Examples
    --------
    >>> import pmle
    >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
    >>> fit.status, round(fit.estimates["mu"], 3)
    ('converged', 3.0)
    """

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
        """`converged` or `boundary` if there is an estimate.

        Otherwise `no_maximum`, `not_identified` or `not_converged`, and `findings` says why.
        """
        return self._result.status

    @property
    def log_likelihood(self) -> float | None:
        """At the maximum, with all constants; None if there is no maximum."""
        return self._result.log_likelihood

    @property
    def aic(self) -> float | None:
        """2k - 2 log-likelihood, for k free parameters; None without an estimate."""
        return self._result.aic

    @property
    def bic(self) -> float | None:
        """k ln n - 2 log-likelihood, for n observations; None without an estimate."""
        return self._result.bic

    @property
    def findings(self) -> list[Json]:
        """What to know about this fit: a list of dicts with a `code` and a `message`."""
        return plain(self._result.findings)

    @property
    def parameters(self) -> Json:
        """By label, a dict of `estimate`, `se`, `lower` and `upper`, each None if not valid.

        A formula's coefficient also has a `p_value` and, under a log or logit link, a `ratio`.
        """
        return plain(self._result.parameters)

    @property
    def estimates(self) -> dict[str, float | None]:
        """Each parameter's estimate, by label."""
        return {label: own.estimate for label, own in self._result.parameters.items()}

    @property
    def terms(self) -> Json:
        """With `uncertainty.terms`: by term, a dict of `df`, `statistic`, `p_value` and `test`."""
        return plain(self._result.terms)

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the estimates, by label, from the method that gave `se`.

        Held values are left out, and NaN stands where there is no standard error.
        """
        from pmle.postestimation.arrays import vcov

        with self._working() as state:
            return vcov(state)

    @property
    def config(self) -> Config:
        """The config that was fitted, with overrides and defaults applied."""
        return self.state.config

    @cached_property
    def groups(self) -> dict[str, Fit]:
        """With `data.group_by` or a list of quantiles, each group's own fit by its name."""
        return {name: Fit(own, (self, name)) for name, own in self._result.groups.items()}

    def to_dict(self) -> Json:
        """The whole result, as ``pmle fit --json`` prints it.

        Returns
        -------
        dict
            Of built-in types only, with None for any number that is not valid.

        Examples
        --------
        >>> import pmle
        >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
        >>> fit.to_dict()["n_parameters"]
        2
        """
        return self._result.to_dict()

    def summary(self) -> pd.DataFrame:
        """The table of estimates.

        Returns
        -------
        pandas.DataFrame
            A row for each parameter and derived quantity, of each group if there are groups.

        Examples
        --------
        >>> import pmle
        >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
        >>> list(fit.summary().columns)
        ['estimate', 'se', 'lower', 'upper']
        """
        import pandas as pd

        table = pd.DataFrame(list(parameter_rows(self._result)))
        numeric = [name for name in table if name not in ("group", "status", "parameter")]
        table = table.astype(dict.fromkeys(numeric, float))
        return table.set_index(["group", "parameter"] if self._result.groups else "parameter")

    def __repr__(self) -> str:
        return as_text(summarise(self._result))

    def _repr_html_(self) -> str:
        from pmle.result.markup import as_html

        return as_html(summarise(self._result))

    @contextmanager
    def _working(self) -> Iterator[FitState]:
        from pmle.parallel.threads import numerics

        with numerics():
            yield self.state

    def to_datatree(self) -> xarray.DataTree:
        """The draws, the priors and the data, for ArviZ.

        Returns
        -------
        xarray.DataTree
            Without a posterior, its draws are from the MLE's normal approximation.

        Examples
        --------
        >>> import pmle
        >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
        >>> fit.to_datatree()["posterior"]["mu"].dims
        ('chain', 'draw')
        """
        from pmle.postestimation.datatree import datatree

        with self._working() as state:
            return datatree(state)

    def plot(self, kind: str | None = None, *, columns: Sequence[str] | None = None) -> Figure:
        """Draws the fit.

        Parameters
        ----------
        kind : str, optional
            One of `plot_kinds()`. By default, an overview of them.
        columns : list of str, optional
            The observed columns that `pairs`, `profiles` or `qq` shows. By default, those in
            which the classes differ most. For `effects` and `coefficients`, the covariates.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import pmle
        >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
        >>> fit.plot("qq").savefig("qq.png")
        """
        from pmle.report.figures import for_screen

        with self._working() as state:
            return for_screen(state, kind, columns)

    def plot_kinds(self) -> list[str]:
        """The names of the figures that `plot` can draw for this fit.

        Returns
        -------
        list of str

        Examples
        --------
        >>> import pmle
        >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
        >>> fit.plot_kinds()
        ['density', 'qq', 'cdf', 'likelihood']
        """
        from pmle.report.figures import kinds

        with self._working() as state:
            return kinds(state)

    def to_xarray(self, statistic: str = "estimate") -> xarray.Dataset:
        """The estimates as arrays with named dimensions.

        Parameters
        ----------
        statistic : {"estimate", "se", "lower", "upper"}
            The column of `summary()` to give. NaN stands where it has no number.

        Returns
        -------
        xarray.Dataset
            A variable for each parameter, with the dimensions that it has in `to_datatree()`.
            Groups that have an estimate lie along `group`.

        Examples
        --------
        >>> import pmle
        >>> config = {"model": {"family": "gaussian_mixture", "components": 1}}
        >>> fit = pmle.fit(config, [[1.0, 2.0], [2.0, 1.0], [6.0, 4.0], [3.0, 5.0]])
        >>> fit.to_xarray()["cov"].dims
        ('component', 'column', 'other_column')
        """
        from pmle.postestimation.arrays import to_xarray

        with self._working() as state:
            return to_xarray(state, statistic)

    def assignments(self) -> pd.DataFrame:
        """The class of each row that a mixture was fitted to.

        Returns
        -------
        pandas.DataFrame
            The `data.id` and `data.group_by` columns, the most probable `class`, `probability[k]`,
            `uncertainty` (one minus the largest probability) and `log_density`. Its index is that
            of the fitted DataFrame, or else each row's place in the input, from 0.

        Examples
        --------
        >>> import pmle
        >>> model = {"family": "gaussian_mixture", "components": 2, "covariance": "tied"}
        >>> fit = pmle.fit({"model": model}, [1.2, 9.1, 0.4, 8.3, 1.9, 9.8, 0.8, 8.8])
        >>> fit.assignments()["class"].tolist()
        [0, 1, 0, 1, 0, 1, 0, 1]
        """
        from pmle.postestimation.assignments import assignments

        with self._working() as state:
            return assignments(state)

    def predict(
        self,
        data: object = None,
        *,
        quantiles: Numbers | None = None,
        above: Numbers | None = None,
        below: Numbers | None = None,
        source: str = "mle",
    ) -> pd.DataFrame:
        """What the fit expects of new rows, and how likely their outcomes are.

        Parameters
        ----------
        data : DataFrame, array, dict of columns or path, optional
            With covariates or groups, the observed column may be left out. By default, the
            fitted rows; without covariates, one row, or one for each group.
        quantiles : list of float, optional
            Levels, such as [0.05, 0.95] for a 90% prediction interval.
        above, below : list of float, optional
            Values y, for P(Y > y) and P(Y <= y).
        source : {"mle", "posterior"}
            From the posterior, quantiles, tails and densities are the posterior predictive's.

        Returns
        -------
        pandas.DataFrame
            A row for each input row, empty where it cannot be scored: its id, `log_density`, for a
            mixture `probability[k]` and `class`, `mean` with `mean_lower` and `mean_upper`, each
            parameter, and columns such as `quantile[0.05]` and `above[100]`. A quantile regression
            gives its own `quantile[0.9]`, with `quantile_lower[0.9]` and `quantile_upper[0.9]`.

        Examples
        --------
        >>> import pmle
        >>> fit = pmle.fit({"model": {"family": "poisson"}}, [1, 2, 6])
        >>> fit.predict([3])["log_density"].round(2).tolist()
        [-1.5]
        >>> fit.predict(quantiles=[0.95], below=[0]).round(2)
           mean  mean_lower  mean_upper   mu  quantile[0.95]  below[0]
        0   3.0        1.56        5.77  3.0             6.0      0.05
        """
        from pmle.postestimation.outcomes import Asked
        from pmle.postestimation.predict import predict

        asked = Asked.checked(quantiles=quantiles, above=above, below=below)
        with self._working() as state:
            return predict(state, data, asked, source)

    def impute(self, data: object) -> pd.DataFrame:
        """Fills each empty observed cell with its mean, given the row's other cells.

        A categorical cell gets its likeliest level. A known label and covariates are used too.

        Parameters
        ----------
        data : DataFrame, array, dict of columns or path

        Returns
        -------
        pandas.DataFrame
            A filled copy of a DataFrame; for other input, the columns that the model uses. A row
            that lacks a covariate or its group stays as it is.

        Examples
        --------
        >>> import pmle
        >>> rows = {"x": [0, 1, 2, 3, 4], "y": [0.1, 0.9, 2.2, 2.8, None]}
        >>> fit = pmle.fit({"model": {"family": "gaussian_mixture", "components": 1}}, rows)
        >>> fit.impute(rows)["y"].round(2).tolist()
        [0.1, 0.9, 2.2, 2.8, 3.85]
        """
        from pmle.postestimation.impute import impute

        with self._working() as state:
            return impute(state, data)

    def simulate(
        self, n: int | None = None, *, seed: int | None = None, data: object = None
    ) -> pd.DataFrame:
        """Draws new rows from the fitted model. They are truncated, but not censored.

        Parameters
        ----------
        n : int, optional
            How many. By default as many as were fitted, or one for each row of covariates.
        seed : int, optional
            By default the config's.
        data : DataFrame, dict of columns or path, optional
            The covariates. By default those of the fitted rows.

        Returns
        -------
        pandas.DataFrame
            The covariates, the drawn columns and, for a mixture, the `class` of each draw.

        Examples
        --------
        >>> import pmle
        >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
        >>> fit.simulate(100, seed=1).shape
        (100, 1)
        """
        from pmle.postestimation.simulate import simulate

        with self._working() as state:
            return simulate(state, n, seed, data)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a run: the result, config, data, figures and a report.

        Parameters
        ----------
        folder : path
            A new or empty folder, or an earlier run, which is then replaced.

        Returns
        -------
        pathlib.Path
            The folder, for `pmle.load`.

        Examples
        --------
        >>> import pmle
        >>> fit = pmle.fit({"model": {"family": "normal"}}, [1.0, 2.0, 6.0])
        >>> (fit.save("runs/normal") / "report.html").exists()
        True
        """
        from pmle.runs.save import save

        with self._working() as state:
            return save(state, Path(folder))
