"""What all figures share."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure, FigureBase

from pmle.quiet import quiet

DATA, MODEL, POSTERIOR, BAND = "#9aa7b4", "#c2410c", "#1d5fa8", "#dfe5ec"
INK = "#2b3642"
# Okabe and Ito's seven colours, which survive colour blindness, and then darker ones.
COMPONENTS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#b8ad00",
    "#332288",
    "#882255",
    "#44aa99",
    "#8c613c",
    "#aa4499",
)
NOISE = "#6b7280"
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
_FIRST_DAY, _LAST_DAY = -354_285, 2_567_655  # the years 1000 and 9000, with room for ticks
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


def heading(figure: FigureBase, text: str) -> None:
    figure.suptitle(text, x=0.02, ha="left", fontsize=10)


def as_dates(axis: Axis) -> None:
    """For days since 1970. A heavy tail may reach beyond the calendar, and then keeps its days."""
    low, high = axis.get_view_interval()
    if low > _FIRST_DAY and high < _LAST_DAY:
        locator = AutoDateLocator(minticks=2, maxticks=6)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))


def side_by_side(number: int, count: int, width: float) -> float:
    """The shift of one of `count` marks that share a place, and `width` between them."""
    return width * (number - (count - 1) / 2) / count


def grid_shape(count: int) -> tuple[int, int]:
    """The rows and columns of so many panels: three across, except that four make a square."""
    columns = 2 if count == 4 else min(count, 3)
    return math.ceil(count / 3), columns


def grid(figure: FigureBase, count: int) -> list[Axes]:
    axes = figure.subplots(*grid_shape(count), squeeze=False).ravel()
    for spare in axes[count:]:
        spare.remove()
    return list(axes[:count])


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with styled():
        figure.savefig(image, format="png", dpi=120, metadata={"Software": None})
    return image.getvalue()
