"""What a solver needs to know of a log-density with a kink at its location, such as Laplace's."""

from dataclasses import dataclass, replace

import numpy as np

from pmle.arrays import Array
from pmle.backend.univariate import rowwise
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.backend.univariate.predictors import Predictor
from pmle.backend.univariate.rowwise import Part
from pmle.data.rows import Rows, Totals
from pmle.families.links import IDENTITY

_ROUNDING = 10 * np.finfo(float).eps


def is_on_kink(residuals: Array, rows: Rows, within: Array) -> Array:
    is_near = np.abs(residuals) <= within + _ROUNDING * np.abs(rows.y[:, 0])
    return is_near & rows.exact & (rows.weights > 0)


@dataclass(frozen=True)
class Kinks:
    densities: UnivariateDensities

    @property
    def locations(self) -> dict[int, Predictor]:
        """Component -> the predictor that has a kink."""
        densities = self.densities
        return {
            k: densities.predictors[densities.keys[k, component.family.location or ""]]
            for k, component in enumerate(densities.model.univariate)
            if component.has_kink
        }

    def mask(self, size: int) -> Array:
        """Which of theta's coordinates are those of a location."""
        mask = np.zeros(size, bool)
        for predictor in self.locations.values():
            mask[predictor.place] = True
        return mask

    def _shapes(self, theta: Array, rows: Rows) -> list[Part]:
        """The components, for what does not depend on where their kinks are.

        One row then stands for all, unless another parameter differs between them.
        """
        shifts = [p.parameter for p in self.locations.values() if p.parameter.link is IDENTITY]
        parameters = self.densities.model.parameters
        varying = (p for p in parameters if p.formula or p.offset or p.column)
        are_alike = self.densities.model.has_covariates and all(p in shifts for p in varying)
        return self.densities.parts(theta, rows.take(slice(1)) if are_alike else rows)

    def spreads(self, theta: Array, rows: Rows) -> Array:
        """The narrowest kinked component's standard deviation, in its median row: (batch, 1)"""
        parts, least = self._shapes(theta, rows), np.full((len(theta), 1), np.inf)
        for k in self.locations:
            variance = parts[k].family.moments(**parts[k].values())[1]
            if variance.shape[1] > 1:
                variance = np.median(variance, 1, keepdims=True)
            least = np.minimum(least, variance)
        return np.sqrt(least)

    def spread(self, theta: Array, rows: Rows) -> float:
        """That of the median member."""
        return float(np.median(self.spreads(theta, rows)))

    def is_alone(self, rows: Rows) -> bool:
        """Whether the likelihood is that of the one family, with every row seen exactly."""
        model = self.densities.model
        return model.count == 1 and not model.is_truncated and rows.upper is None

    def quantile_level(self, rows: Rows) -> float | None:
        """The quantile that the location is, if the other parameters have no say in it."""
        component = self.densities.model.univariate[0]
        location = component.family.location
        by_row = any(p.formula or p.column for p in component.parameters if p.name != location)
        if by_row or not self.is_alone(rows) or self.locations[0].parameter.link is not IDENTITY:
            return None
        return component.quantile_level

    def height(self, theta: Array, rows: Rows) -> Array:
        """A lone family's density at its kink: (batch, rows or 1)"""
        (part,) = self._shapes(theta, rows)
        name = part.family.location or ""
        centred = replace(part, inputs={**part.inputs, name: np.zeros((1, 1))})
        return np.exp(rowwise.density(centred, centred.values()[name], 0, None, False).value)

    def rows_on_kink(self, theta: Array, rows: Rows, within: Array) -> Array:
        """(batch, rows). `within` is (batch, 1)."""
        each = [is_on_kink(own, rows, within) for own in self.residuals(theta, rows)]
        return np.logical_or.reduce(each)

    def residuals(self, theta: Array, rows: Rows) -> list[Array]:
        """From each kink: (batch, rows)"""
        locations = self.locations.values()
        return [rows.y[:, 0] - p.parameter.link.inverse(p.at(theta, rows)) for p in locations]

    def declared_information(self, theta: Array, rows: Rows) -> Totals:
        """The expected information that a lone family declares: (batch, size, size)"""
        (part,) = self._shapes(theta, rows)
        assert part.family.kink
        values, by_row = part.values(), {}
        slopes = {n: 1.0 if slot.link is IDENTITY else values[n] for n, slot in part.free.items()}
        for (a, b), information in part.family.kink.information(**values).items():
            if a in slopes and b in slopes:
                by_row[part.free[a].key, part.free[b].key] = information * slopes[a] * slopes[b]
        return (self.densities.information(by_row, theta, rows),)
