"""Fonts for labels in scripts that Matplotlib's own font lacks."""

from functools import cache

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_REGULAR = 400  # the weight of a font that is neither light nor bold


def legible(figure: Figure) -> Figure:
    """Matplotlib falls back glyph by glyph, but only among the families that it is given."""
    texts = figure.findobj(Text)
    usual = font_manager.get_font(font_manager.findfont(FontProperties()))
    characters = {ord(c) for text in texts for c in text.get_text() if c.isprintable()}
    lacking = frozenset(c for c in characters if not usual.get_char_index(c))
    if lacking:
        for text in texts:
            text.set_fontfamily([*matplotlib.rcParams["font.family"], *_families_with(lacking)])
    return figure


@cache
def _families_with(characters: frozenset[int]) -> list[str]:
    families, lacking = [], set(characters)
    for entry in _system_fonts():
        font = FT2Font(entry.fname)
        if found := {c for c in lacking if font.get_char_index(c)}:
            font_manager.fontManager.addfont(entry.fname)
            families.append(entry.name)
            lacking -= found
        if not lacking:
            break
    return families


@cache
def _system_fonts() -> list[FontEntry]:
    """Plain sans-serif ones first. Matplotlib's own list lacks any that were installed after it."""
    entries = []
    for path in sorted(font_manager.findSystemFonts()):
        try:
            entries.append(font_manager.ttfFontProperty(FT2Font(path)))
        except (OSError, RuntimeError, ValueError):  # damaged, or of bitmaps
            continue
    # A last-resort font has a box for every character.
    usable = [e for e in entries if "lastresort" not in e.name.replace(" ", "").lower()]
    return sorted(
        usable, key=lambda e: (e.style != "normal", e.weight != _REGULAR, "Sans" not in e.name)
    )
