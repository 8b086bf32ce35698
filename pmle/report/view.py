"""A fitted model beside its data, in the terms that plots need."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.axis import Axis

from pmle.arrays import Array
from pmle.backend.conditional import given_the_rest, where_seen
from pmle.backend.distribution import (
    Distribution,
    LatentClasses,
    Multivariate,
    Univariate,
    distribution,
)
from pmle.data.rows import Rows, unweighted
from pmle.fitting.classes import scores
from pmle.fitting.state import FitState
from pmle.model.gaussians import Gaussians
from pmle.posterior.prior_groups import prior_values
from pmle.report.separation import Profile
from pmle.report.style import NOISE, as_dates, colour, literal
from pmle.uncertainty.residuals import uniform_residuals

_AVERAGED_ROWS = 300  # behind a curve, which costs a tail probability for each at each point
_DRAWN_ROWS = 5000  # more points would only hide each other


def some_rows(state: FitState, most: int) -> pd.DataFrame:
    """Of the fitted table, at random if it has more."""
    frame = state.observations.table.frame
    return frame if len(frame) <= most else frame.sample(most, random_state=0)


class View:
    """On a large table, plots show the solver's random sample."""

    def __init__(self, state: FitState, chosen: Sequence[int] = ()) -> None:
        self.chosen = list(chosen)  # the columns that were asked for
        self.state, self.model, self.result = state, state.model, state.result
        self.dataset = state.observations.dataset
        self.rows = self.dataset.sample
        self.y, self.weights = self.rows.y[0, 0], self.rows.weights[0]
        self.names = [literal(name) for name in self.model.columns]
        self.is_censored = self.rows.upper is not None
        self.levels = self.model.levels_by_column
        self.numeric = [c for c, name in enumerate(self.model.columns) if name not in self.levels]
        self.class_names = self.model.class_names
        self.class_labels = [
            f"class {name}" if name.isdigit() else literal(name, 24) for name in self.class_names
        ]
        self.colours = [*map(colour, range(self.model.count)), NOISE][: self.model.classes]
        # A formula on the weights alone can be averaged over the rows, which leaves one mixture.
        is_windowed = self.model.has_covariates and self.model.is_truncated
        self.varies_by_row = self.model.plain.has_covariates or is_windowed

    def fitted(self, rows: Rows | None = None) -> Distribution:
        return distribution(self.model, self.state.values[None], rows)

    @cached_property
    def prior_values(self) -> Array | None:
        return prior_values(self.model, self.state.draws, self.state.config.seed)

    @cached_property
    def typical(self) -> Rows:
        """Observations drawn by weight, few enough to scatter. Unweighted small data stay whole."""
        total, weights = self.weights.sum(), self.weights
        if not (weights % 1).any() and total <= _DRAWN_ROWS:
            chosen = np.repeat(np.arange(len(weights)), weights.astype(int))
        else:
            count = int(np.clip(total, min(len(weights), 100), _DRAWN_ROWS))
            # Rows with covariates are in the file's order, whose cycles an even step may follow.
            within = np.random.default_rng(0).random(count) if self.rows.designs else 0.5
            chosen = np.searchsorted(weights.cumsum(), (np.arange(count) + within) / count * total)
        return self.rows.take(chosen).reweighted(np.ones((1, len(chosen))))

    @cached_property
    def memberships(self) -> Array:
        """(classes, typical rows)"""
        return scores(self.model, self.state.values, self.typical)[1]

    @cached_property
    def unaided_memberships(self) -> Array:
        """As they would be if no row's label were known."""
        return scores(self.model, self.state.values, self.typical.unlabelled())[1]

    @property
    def shares(self) -> Array:
        """Each class's part of the rows."""
        return self.memberships.mean(1)

    def marginal(self, column: int) -> Univariate:
        """One column's distribution, unless it `varies_by_row`."""
        if not self.model.mixing.formula:
            return self.fitted().marginal(column)
        by_row = self.fitted(self.typical).marginal(column)
        parts = [replace(p, log_weight=np.log(p.weight.mean(keepdims=True))) for p in by_row.parts]
        return replace(by_row, parts=parts)

    @cached_property
    def components(self) -> Distribution:
        """Without any noise, and with weights that mean nothing."""
        return distribution(self.model.plain, self.model.to_plain(self.state.values[None]))

    @cached_property
    def gaussians(self) -> Gaussians:
        """Weighted by their parts of the rows."""
        assert isinstance(self.components, Multivariate)
        return self.components.mixture.take(0)._replace(w=self.shares[: self.model.count])

    @cached_property
    def filled(self) -> Array:
        """(columns, typical rows), with each empty cell at its expected value."""
        y, values = self.typical.y[0].copy(), self.state.values[None]
        for column, empty in enumerate(np.isnan(y)):
            if empty.any():
                rows = self.typical.take(empty)
                y[column, empty] = given_the_rest(self.model, values, rows, column).mean()[0]
        return y

    @cached_property
    def profiles(self) -> list[Profile]:
        """By column."""
        return [self._profile(column) for column in range(len(self.names))]

    def _profile(self, column: int) -> Profile:
        w = self.shares[: self.model.count]
        if not isinstance(self.components, LatentClasses):
            return Profile(w, self.gaussians.mu[:, [column]], self.gaussians.variances[:, [column]])
        if column not in self.numeric:
            p = self.components.chances(column)[0]
            return Profile(w, p, p * (1 - p))
        # From the rows, since a family may have no mean or variance.
        y = self.typical.y[0, column]
        seen = ~np.isnan(y)
        parts = self.memberships[: len(w), seen]
        parts = parts / parts.sum(1, keepdims=True)
        means = parts @ y[seen, None]
        return Profile(w, means, (parts * (y[seen] - means) ** 2).sum(1, keepdims=True))

    def ranked(self, columns: Iterable[int]) -> list[int]:
        """First those in which the classes differ most."""
        return sorted(columns, key=lambda column: -round(self.profiles[column].share_between, 9))

    def shown_columns(self, most: int) -> tuple[list[int], str]:
        """The columns of numbers to draw, and words for a title that say which they are."""
        count = len(self.numeric)
        if self.chosen or count <= most:
            return list(self.chosen or self.numeric), ""
        if self.model.count == 1:
            return self.numeric[:most], f"; the first {most} of {count} columns"
        best = self.ranked(self.numeric)[:most]
        return sorted(best), f"; the {most} of {count} columns that differ most"

    def densities(self, column: int, at: Array) -> Array:
        """(classes, points): each class's part of a column's density."""
        return np.exp(self.marginal(column).log_joint(unweighted(at[None, None])))[:, 0]

    def seen(self, column: int) -> Array:
        """The typical rows' cells that are not empty."""
        y = self.typical.y[0, column]
        return y[~np.isnan(y)]

    def is_discrete(self, column: int) -> bool:
        parts = self.model.parts
        return parts[column].support.whole if parts else self.model.is_discrete

    def label(self, axis: Axis, column: int, letters: int = 40) -> None:
        """Call it after drawing, when the axis has its range."""
        name = self.model.columns[column]
        axis.set_label_text(literal(name, letters))
        if self.result.model.is_date(name):
            as_dates(axis)

    def below(self, y: Array) -> Array:
        """The fitted P(Y <= y), averaged over the rows' covariates."""
        if not self.varies_by_row:
            return self.marginal(0).below(y[:, None]).mean(1)
        rows = self.typical.take(np.argsort(self.typical.y[0, 0])).thinned(_AVERAGED_ROWS)
        return self.fitted(rows).marginal(0).below(y[:, None]).mean(1)

    def replicates(self, count: int) -> Array:
        """(data sets, columns, typical rows), each drawn under one draw of the posterior."""
        rng, values = np.random.default_rng(0), self.state.draws.values
        values = values.reshape(-1, len(self.model.entries))
        values = values[rng.choice(len(values), min(count, len(values)), replace=False)]
        fitted = distribution(self.model, values, self.typical)
        return fitted.draw(rng, (len(values), len(self.typical)))

    def residuals(self, column: int = 0) -> Array:
        """Quantile residuals of the typical rows: standard normal if the model is right."""
        from scipy.special import ndtri

        fitted, rows = where_seen(self.model, self.state.values[None], self.typical, column)
        rng = np.random.default_rng(0)
        return ndtri(np.clip(uniform_residuals(fitted, rows, column, rng)[0], 1e-15, 1 - 1e-15))

    def span(self, column: int = 0) -> tuple[float, float]:
        """The range to show, less a few values so far out that they would flatten the rest."""
        y = self.typical.y[0, column]
        y = y if self.typical.upper is None else np.r_[y, self.typical.upper[0]]
        y = y[np.isfinite(y)]
        low, high = np.quantile(y, [0.02, 0.98])
        reach = 2 * (high - low) or np.ptp(y) or 1.0
        return max(y.min(), low - reach), min(y.max(), high + reach)

    def note(self, shown: float) -> str:
        """For a title, if the plot shows only some of the observations."""
        if self.result.has_sample_size and shown < 0.99 * self.dataset.total:
            return f" ({shown:,.0f} of {self.dataset.total:,.0f} observations)"
        return ""
