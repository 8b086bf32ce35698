"""What all figures share."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from pmle.quiet import quiet

DATA, MODEL, POSTERIOR, BAND = "#9aa7b4", "#c2410c", "#1d5fa8", "#dfe5ec"
INK = "#2b3642"
# Okabe and Ito's colours, which survive colour blindness.
COMPONENTS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#7f7f7f",
    "#b8ad00",
)
_SETTINGS: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.limits": (-4, 6),
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.usetex": False,
}
_LOCK = threading.RLock()  # Matplotlib's settings are global
Z_95 = 1.96  # the half-width of a 95% normal interval, in standard errors


@contextmanager
def styled() -> Iterator[None]:
    """Unlike `rc_context`, this leaves alone what a notebook's backend sets when it first loads."""
    with _LOCK, quiet():
        before: Any = {name: matplotlib.rcParams[name] for name in _SETTINGS}
        matplotlib.rcParams.update(_SETTINGS)
        try:
            yield
        finally:
            matplotlib.rcParams.update(before)


def colour(component: int) -> str:
    return COMPONENTS[component % len(COMPONENTS)]


def literal(text: object, most: int = 40) -> str:
    """Users' text, with no dollar sign left to start a formula."""
    words = str(text) if len(str(text)) <= most else str(text)[: most - 1] + "…"
    return words.replace("$", r"\$")


def grid(figure: FigureBase, count: int, across: int = 3) -> list[Axes]:
    columns = min(count, across) if count != 4 else 2
    axes = figure.subplots(math.ceil(count / columns), columns, squeeze=False).ravel()
    for spare in axes[count:]:
        spare.remove()
    return list(axes[:count])


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with styled():
        figure.savefig(image, format="png", dpi=120, metadata={"Software": None})
    return image.getvalue()
