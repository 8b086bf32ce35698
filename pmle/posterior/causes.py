"""Why a posterior differs from the MLE. A cause is named only if it is measured to matter."""

import math
from functools import cached_property
from statistics import NormalDist

import numpy as np

from pmle.arrays import Array
from pmle.backend.priors import PriorDensity
from pmle.model.priors import Priors
from pmle.posterior.priors import JointPrior
from pmle.posterior.sampler import Draws
from pmle.result.encoding import or_nan
from pmle.result.schema import Marginal, Result
from pmle.solve.solution import Solution
from pmle.uncertainty.quantities import Quantities
from pmle.uncertainty.wald import square_root

_PART = 0.3  # of a difference, the least that a cause must account for
_DOMINANT = 0.4  # of the posterior's precision: a prior with this share moves its mean at will
_CORRELATED = 0.3  # with a parameter that is cut off at a limit
_SKEWED = 0.06  # (mean - median) / sd; three times its Monte Carlo error at 1,000 draws
_MODE_DISTANCE = 3  # mean - mode is about 3 × (mean - median), by Pearson's rule
_POWERS = (0.99, 1.01)  # of the prior, as in ArviZ
_STEP = 1e-3  # in standard errors, for the slope of a derived quantity
_AVERAGED = "the posterior averages over the other parameters, which the MLE holds at their best"


class Causes:
    """A prior's effect is the change in a moment as the prior is raised to a power.

    That is the moment's covariance with the log-prior (Kallioinen and others, 2024).
    """

    def __init__(
        self,
        solution: Solution,
        result: Result,
        prior: JointPrior,
        draws: Draws,
        quantities: Quantities,
    ) -> None:
        self._solution, self._result, self._prior = solution, result, prior
        self._quantities, self._chains = quantities, len(draws.values)
        self._values = draws.values.reshape(-1, draws.values.shape[-1])
        self._positions = {entry.label: i for i, entry in enumerate(quantities.entries)}
        self._draws = dict(enumerate(self._values.T))
        for label, own in (draws.derived or {}).items():
            self._draws[self._positions[label]] = own.ravel()

    def first_equal(self, label: str) -> int:
        """The first quantity with the same draws, as tied entries have."""
        draws = self._draws[self._positions[label]]
        starts_alike = (j for j, own in self._draws.items() if own[0] == draws[0])
        equal = (j for j in starts_alike if np.array_equal(self._draws[j], draws))
        return next(equal, self._positions[label])

    def prior_sensitivity(self, label: str) -> float | None:
        """As ArviZ's `psense` gives it."""
        from arviz_stats.base import array_stats as stats

        draws = self._draws[self._positions[label]].reshape(self._chains, -1)
        if not (self._scaled_weights and np.isfinite(draws).all() and np.ptp(draws)):
            return None
        return float(stats.power_scale_sense(draws, *self._scaled_weights, *_POWERS))

    @cached_property
    def _scaled_weights(self) -> list[Array]:
        """Of the draws, under each power of the prior. So close to 1, they need no smoothing."""
        log_prior = self._prior.log_density(self._values).reshape(self._chains, -1)
        if not np.ptp(log_prior):
            return []
        return [np.exp((power - 1) * (log_prior - log_prior.mean())) for power in _POWERS]

    def pulls_beyond(self, label: str, post: Marginal, least: float) -> list[str]:
        return [
            f"{name} pulls it {'up' if pull > 0 else 'down'}"
            for name, (pull, _) in self._prior_effects(self._positions[label], post).items()
            if abs(pull) > least
        ]

    def of_shift(self, label: str, post: Marginal, shift: float) -> list[str]:
        """`shift` is that of the mean or, if there is no standard deviation, the median."""
        i = self._positions[label]
        causes = self._limits(i)
        for name, (pull, tightening) in self._prior_effects(i, post).items():
            # A dominant prior has already pulled the mean to itself, so more of it moves nothing.
            if pull / shift > _PART or (tightening > _DOMINANT and pull / shift > -_PART):
                causes.append(f"{name} pulls it {'up' if shift > 0 else 'down'}")
        causes = causes or self._carried_along(i, shift)
        if _MODE_DISTANCE * self._mean_less_median(i, post) / shift > _PART:
            causes.append(f"the posterior is skewed to the {'right' if shift > 0 else 'left'}")
        is_alone = self._solution.model.free_count == 1
        return causes or ["the likelihood is not symmetric" if is_alone else _AVERAGED]

    def _carried_along(self, i: int, shift: float) -> list[str]:
        """Dominant priors on other entries, whose shifts the likelihood passes on to this one."""
        causes = []
        for label, log_prior in self._log_priors.items():
            if not label or (j := self._positions[label]) == i:
                continue
            draws = self._draws[j]
            tightening = -np.mean(((draws - draws.mean()) ** 2 / draws.var() - 1) * log_prior)
            own_shift = draws.mean() - self._solution.estimate.values[j]
            passed_on = own_shift * self._covariance(i, j) / self._covariance(j, j)
            if tightening > _DOMINANT and passed_on / shift > _PART:
                causes.append(f"the prior on {label} pulls it {'up' if shift > 0 else 'down'}")
        return causes

    def of_width(self, label: str, post: Marginal, ratio: float) -> list[str]:
        i, mle = self._positions[label], self._result.quantities[label]
        gap, intervals = math.log(ratio), self._result.intervals
        model_se = np.sqrt(self._covariance(i, i))
        causes = []
        if intervals.method == "bootstrap":
            quantile = NormalDist().inv_cdf((1 + intervals.level) / 2)
            se, source = (or_nan(mle.upper) - or_nan(mle.lower)) / (2 * quantile), "the bootstrap"
        else:
            se, source = or_nan(mle.se), "robust standard errors"
        if np.log(model_se / se) / gap > _PART:
            causes.append(f"the MLE's interval rests on {source} and the posterior on the model")
        if gap < 0:
            causes += self._limits(i)
        for name, (_, tightening) in self._prior_effects(i, post).items():
            if -tightening / 2 / gap > _PART or (gap < 0 and tightening > _DOMINANT):
                causes.append(f"{name} {'narrows' if gap < 0 else 'widens'} it")
        return causes or [self._shape(i, post)]

    def _shape(self, i: int, post: Marginal) -> str:
        """What is left to explain a width. A profile interval assumes no parabola."""
        skew = self._mean_less_median(i, post) / self._with_moments(i, post).std()
        if abs(skew) > _SKEWED:
            return f"the posterior is skewed to the {'right' if skew > 0 else 'left'}"
        if self._result.intervals.method == "profile" and self._solution.model.free_count > 1:
            return _AVERAGED
        return "the log-likelihood is not a parabola"

    def _with_moments(self, i: int, post: Marginal) -> Array:
        """The draws or, if they have no variance, those draws cut back to their interval."""
        if post.sd is not None:
            return self._draws[i]
        draws = np.nan_to_num(self._draws[i], nan=or_nan(post.median))
        return np.clip(draws, or_nan(post.lower), or_nan(post.upper))

    def _mean_less_median(self, i: int, post: Marginal) -> float:
        return self._with_moments(i, post).mean() - or_nan(post.median)

    def _prior_effects(self, i: int, post: Marginal) -> dict[str, tuple[float, float]]:
        """By prior: how far it pulls the entry's mean, and its share of the entry's precision."""
        draws = self._with_moments(i, post)
        deviations = draws - draws.mean()
        squares = deviations**2 / np.mean(deviations**2) - 1
        effects: dict[str, tuple[float, float]] = {}
        for label, log_prior in self._log_priors.items():
            name = "the default prior"
            if label:
                own = i in np.flatnonzero(self._solution.model.sources == self._positions[label])
                name = f"its prior {self._prior.texts[label]}" if own else f"the prior on {label}"
            effects[name] = np.mean(deviations * log_prior), -np.mean(squares * log_prior)
        return effects

    @cached_property
    def _log_priors(self) -> dict[str, Array]:
        """At each draw: of each prior that was given, by its first label, and "" for the rest."""
        records, entries = self._prior.records, self._solution.model.entries
        parts = {own.positions[0]: Priors(scalars=(own,)) for own in records.scalars}
        parts |= {own.positions[0]: Priors(simplexes=(own,)) for own in records.simplexes}
        given = {i: own for i, own in parts.items() if i in self._prior.requests}
        logs = {
            entries[i].label: PriorDensity(own, len(entries))(self._values)
            for i, own in given.items()
        }
        rest = self._prior.log_density(self._values) - sum(logs.values())
        # For a scale the neutral prior is flat in the logarithm.
        for own in records.scalars:
            if own.family == "log_normal" and own.positions[0] not in given:
                rest += np.log(self._values[:, own.positions[0]])
        return {label: log - log.mean() for label, log in (logs | {"": rest}).items()}

    def _limits(self, i: int) -> list[str]:
        """The limits that cut into the likelihood of this entry, or of one that moves with it."""
        entries = self._solution.model.entries
        if i in self._cut_off:
            return ["a limit of its prior or bounds cuts it off"]
        return [
            f"it moves with {entries[j].label} (which a limit cuts off)"
            for j in self._cut_off
            if abs(self._correlation(i, j)) > _CORRELATED
        ][:1]

    def _correlation(self, i: int, j: int) -> float:
        """Under the likelihood alone: a narrow limit leaves the draws no correlation to show."""
        return self._covariance(i, j) / np.sqrt(self._covariance(i, i) * self._covariance(j, j))

    def _covariance(self, i: int, j: int) -> float:
        return float(self._slopes[:, i] @ self._slopes[:, j])

    @cached_property
    def _slopes(self) -> Array:
        """(axes, quantities): each one's change over a standard error along each axis."""
        point = self._solution.estimate
        steps = _STEP * square_root(point.known_covariance).T
        ahead, behind = (
            self._quantities.of(point.objective.values(point.theta + own))
            for own in (steps, -steps)
        )
        return (ahead - behind) / (2 * _STEP)

    @cached_property
    def _cut_off(self) -> list[int]:
        """The entries with a limit inside their range and within 2 standard errors of the MLE."""
        point, entries = self._solution.estimate, self._solution.model.entries
        limits = [(i, entry.bounds) for i, entry in enumerate(entries) if entry.fixed is None]
        limits += self._prior.limits.items()
        return [
            i
            for i, ends in limits
            for end in ends
            if entries[i].range.lower < end < entries[i].range.upper
            and abs(end - point.values[i]) <= 2 * point.standard_errors[i]
        ]
