"""Numbers as people write them: with either decimal mark, in groups, and with a unit or a sign."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pmle.arrays import Array

EXPONENT = r"(?:[eE][-+]?\d+)?"
SPELLINGS = {  # by decimal mark
    ".": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}})(?:\.\d*)?|\.\d+){EXPONENT}",
    ",": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){EXPONENT}",
}
PERCENT = "%"
SIGNS = {"<": -2.0, "≤": -1.0, "≥": 1.0, ">": 2.0}  # of a censored cell; 0 is an exact one
_SPACE = "[ \xa0\u202f]"
_GROUPING = "(\\d)[ \xa0\u202f'’](\\d{3})"
_CURRENCY = (
    "(?:[A-Z]{0,2}[$£¥€₹₩₽₺₪₫₱₦฿₴]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|zł|Kč|kr)"
)
_UNIT = rf"^([-+]?){_CURRENCY}{_SPACE}*|{_SPACE}*(?:{_CURRENCY}|%)$"
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y"), "1"),
    **dict.fromkeys(("false", "f", "no", "n"), "0"),
}


@dataclass(frozen=True)
class Amounts:
    """Cells taken apart. `<$1,200` has the sign <, the unit $ and the digits 1,200."""

    digits: pd.Series
    units: pd.Series
    signs: Array

    def are_numbers(self, mark: str) -> Array:
        """For each cell, if this is the decimal mark."""
        return self.digits.str.fullmatch(f"(?:{SPELLINGS[mark]}|[-+]?[iI]nf)").to_numpy(bool)

    def values(self, mark: str) -> Array:
        """NaN where a cell is no number."""
        digits = self.digits.where(self.are_numbers(mark)).str.replace(
            "," if mark == "." else ".", ""
        )
        digits = digits.str.replace(",", ".")
        percent = (self.units == PERCENT).to_numpy()
        if not percent.any():
            return _floats(digits)
        # Moving the exponent gives 0.07 itself for 7%, which a division would miss by a rounding.
        plain = percent & ~digits.str.contains("[eEn]").to_numpy(bool)
        values = _floats(digits.mask(plain, digits + "e-2"))
        return np.where(percent & ~plain, values / 100, values)


def _floats(digits: pd.Series) -> Array:
    return digits.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def plain_numbers(text: pd.Series) -> Array | None:
    """The values, if every cell is a number as programs write it."""
    try:
        _floats(text[:100])  # a failure of the whole column takes as long as a success
        return _floats(text)
    except ValueError:
        return None


def take_apart(text: pd.Series, answers: bool = False) -> Amounts:
    """`answers` also reads yes and no."""
    signs = np.zeros(len(text))
    if not text.str.contains(r"[^-\d.,]").any():
        return Amounts(text, text.str.slice(0, 0), signs)
    amount = text.str.replace("−", "-").str.replace("<=", "≤").str.replace(">=", "≥")
    for sign, code in SIGNS.items():
        signs[amount.str.startswith(sign).to_numpy(bool)] = code
    amount = amount.str.replace(f"^[<≤≥>]{_SPACE}*", "", regex=True)
    # Accountants put a loss in brackets.
    amount = amount.str.replace(rf"^\((.*{_CURRENCY}.*)\)$", r"-\1", regex=True)
    amount = amount.str.replace(rf"^({_CURRENCY}){_SPACE}*\((.*)\)$", r"-\1\2", regex=True)
    digits = amount.str.replace(_UNIT, r"\1", regex=True)
    units = amount.str.replace("[-+\\d.,'’ \xa0\u202f]", "", regex=True).where(digits != amount, "")
    for _ in range(2):  # neighbouring groups share a digit, so one pass takes every other one
        digits = digits.str.replace(_GROUPING, r"\1\2", regex=True)
    if answers and digits.str.isalpha().any():
        for word, digit in TRUTH.items():
            digits = digits.mask(text.str.lower() == word, digit)
    return Amounts(digits, units, signs)
