"""A fitted model beside its data, in the terms that plots need."""

from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import Distribution, distribution
from pmle.data.rows import Rows
from pmle.fitting.state import FitState
from pmle.report.style import literal
from pmle.uncertainty.resample import uniform_residuals

_AVERAGED_ROWS = 300
_DRAWN_ROWS = 5000


class View:
    """On a large table, plots show the solver's random sample."""

    def __init__(self, state: FitState) -> None:
        self.state, self.model, self.result = state, state.model, state.result
        self.dataset = state.observations.dataset
        self.rows = self.dataset.sample
        self.y, self.weights = self.rows.y[0, 0], self.rows.weights[0]
        self.names = [literal(name) for name in self.model.columns]
        self.is_censored = self.rows.upper is not None

    def fitted(self, rows: Rows | None = None) -> Distribution:
        return distribution(self.model, self.state.values[None], rows)

    @cached_property
    def typical(self) -> Rows:
        """Observations drawn by weight, few enough to scatter. Unweighted small data stay whole."""
        total, weights = self.weights.sum(), self.weights
        if not (weights % 1).any() and total <= _DRAWN_ROWS:
            chosen = np.repeat(np.arange(len(weights)), weights.astype(int))
        else:
            count = int(np.clip(total, min(len(weights), 100), _DRAWN_ROWS))
            chosen = np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count * total)
        return self.rows.take(chosen).reweighted(np.ones((1, len(chosen))))

    def below(self, y: Array) -> Array:
        """The fitted P(Y <= y), averaged over the rows' covariates."""
        rows = self.typical.thinned(_AVERAGED_ROWS)
        return self.fitted(rows).marginal(0).below(y[:, None]).mean(1)

    def residuals(self, column: int = 0) -> Array:
        """Quantile residuals of the typical rows: standard normal if the model is right."""
        from scipy.special import ndtri

        fitted, rng = self.fitted(self.typical).marginal(column), np.random.default_rng(0)
        return ndtri(
            np.clip(uniform_residuals(fitted, self.typical, column, rng)[0], 1e-15, 1 - 1e-15)
        )

    def span(self, column: int = 0) -> tuple[float, float]:
        """The range to show, less a few values so far out that they would flatten the rest."""
        y = self.typical.y[0, column]
        y = y if self.typical.upper is None else np.r_[y, self.typical.upper[0]]
        y = y[np.isfinite(y)]
        low, high = np.quantile(y, [0.02, 0.98])
        reach = 2 * (high - low) or np.ptp(y) or 1.0
        return max(y.min(), low - reach), min(y.max(), high + reach)

    def note(self, shown: float) -> str:
        return (
            f" ({shown:,.0f} of {self.dataset.total:,.0f} observations)"
            if self.result.has_sample_size and shown < 0.99 * self.dataset.total
            else ""
        )
