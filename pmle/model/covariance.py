"""The forms that the covariances of a Gaussian mixture can take."""

from dataclasses import dataclass, field, replace

import numpy as np

from pmle.arrays import Array

ALL = "all"
CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE"),
    *("VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
NAMES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
_WORDS = {
    "VVV": "each with its own covariance",
    "EEE": "sharing one covariance",
    "VVI": "each with its own variance in each column",
    "EEI": "sharing one variance in each column",
    "VII": "each with one variance",
    "EII": "sharing one variance",
}
_ASPECTS = ("volume", "shape", "orientation")
_FREEDOM = "IEV"  # identity, equal across components, variable: each contains those before it


@dataclass(frozen=True)
class CovarianceForm:
    """cov[k] = volume × orientation × shape × orientationᵀ (Celeux and Govaert, 1995)."""

    name: str = field(compare=False)  # as the config gives it
    code: str  # for volume, shape and orientation

    @property
    def is_tied(self) -> bool:
        return "V" not in self.code

    @property
    def is_partly_tied(self) -> bool:
        """Whether components share some aspects of their covariances, and differ in others."""
        return "V" in self.code and "E" in self.code

    @property
    def is_spherical(self) -> bool:
        return self.code[1] == "I"

    @property
    def has_axes(self) -> bool:
        """Whether shape and orientation are tied differently, so that the axes must be found."""
        return self.code[2] not in ("I", self.code[1])

    @property
    def words(self) -> str:
        if not self.is_partly_tied:
            return _WORDS[self.code]
        shared, own = (
            " and ".join(name for name, its in zip(_ASPECTS, self.code) if its == letter)
            for letter in "EV"
        )
        uncorrelated = ", without correlations" if self.code[2] == "I" else ""
        return f"sharing one {shared}, each with its own {own}{uncorrelated}"

    def is_correlated(self, columns: int) -> bool:
        return columns > 1 and self.code[2] != "I"

    def reported_cells(self, columns: int) -> tuple[Array, Array]:
        """The cells of a covariance matrix that have an entry of their own."""
        if self.is_correlated(columns):
            return np.triu_indices(columns)
        return np.diag_indices(1 if self.is_spherical else columns)

    def free_count(self, components: int, columns: int) -> int:
        sizes = (1, columns - 1, columns * (columns - 1) // 2)
        copies = {"I": 0, "E": 1, "V": components}
        return sum(size * copies[letter] for size, letter in zip(sizes, self.code))

    def parameter_count(self, components: int, columns: int) -> int:
        """With the weights and the means."""
        return components - 1 + components * columns + self.free_count(components, columns)

    def simplest_code(self, components: int, columns: int) -> str:
        """Forms coincide for one component, and for one column."""
        code = self.code.replace("V", "E") if components == 1 else self.code
        return f"{code[0]}II" if columns == 1 else code

    def suited_to(self, components: int, columns: int) -> "CovarianceForm":
        """Under the same name. It is partly tied only if there is something to tie partly."""
        code = self.simplest_code(components, columns) if self.is_partly_tied else self.code
        return replace(self, code=code)

    def is_within(self, other: "CovarianceForm", components: int, columns: int) -> bool:
        """Whether `components` covariances of this form can also be of the other."""
        aspects = zip(self.simplest_code(components, columns), other.code)
        return all(_FREEDOM.index(ours) <= _FREEDOM.index(theirs) for ours, theirs in aspects)


FORMS = {name: CovarianceForm(name, code) for name, code in (NAMES | {c: c for c in CODES}).items()}
FULL = FORMS["full"]


def forms_named(names: list[str], columns: int) -> list[CovarianceForm]:
    """Each form once. One column has only two."""
    every = CODES if columns > 1 else ("tied", "full")
    each = (own for name in names for own in (every if name == ALL else [name]))
    return list(dict.fromkeys(FORMS[name] for name in each))
