"""The forms that the covariances of a Gaussian mixture can take."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array

_FREEDOM = "IEV"  # identity, equal across components, variable: each contains those before it


@dataclass(frozen=True)
class CovarianceForm:
    """cov[k] = volume × orientation × shape × orientationᵀ (Celeux and Govaert, 1995)."""

    name: str
    code: str  # for volume, shape and orientation
    words: str

    @property
    def is_tied(self) -> bool:
        return "V" not in self.code

    @property
    def is_spherical(self) -> bool:
        return self.code[1] == "I"

    def is_correlated(self, columns: int) -> bool:
        return columns > 1 and self.code[2] != "I"

    def reported_cells(self, columns: int) -> tuple[Array, Array]:
        """The cells of a covariance matrix that have an entry of their own."""
        if self.is_correlated(columns):
            return np.triu_indices(columns)
        return np.diag_indices(1 if self.is_spherical else columns)

    def is_within(self, other: "CovarianceForm", components: int, columns: int) -> bool:
        """Whether `components` covariances of this form can also be of the other."""
        code = self.code.replace("V", "E") if components == 1 else self.code
        aspects = list(zip(code, other.code))[: 1 if columns == 1 else 3]
        return all(_FREEDOM.index(ours) <= _FREEDOM.index(theirs) for ours, theirs in aspects)

    def estimate(self, scatter: Array, sizes: Array) -> Array:
        """The M-step, from each component's scatter (..., K, d, d) and size (..., K)."""
        columns = scatter.shape[-1]
        if self.is_tied:
            scatter, sizes = scatter.sum(-3, keepdims=True), sizes.sum(-1, keepdims=True)
        cov = scatter / sizes[..., None, None]
        if self.is_correlated(columns):
            return cov
        variances = cov.diagonal(0, -2, -1)
        if self.is_spherical:
            variances = variances.mean(-1, keepdims=True)
        return variances[..., None] * np.eye(columns)


FULL = CovarianceForm("full", "VVV", "each with its own covariance")
FORMS = {
    form.name: form
    for form in (
        FULL,
        CovarianceForm("tied", "EEE", "sharing one covariance"),
        CovarianceForm("diag", "VVI", "each with its own variance in each column"),
        CovarianceForm("spherical", "VII", "each with one variance"),
    )
}
