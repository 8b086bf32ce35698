"""A clustering's classes side by side, in a table short enough for one screen."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pmle.result.document import Block, Table, Text, as_text
from pmle.result.encoding import or_nan
from pmle.result.numbers import ABSENT, brief, percent, to_precision
from pmle.result.schema import ClassProfile, Result

_MOST_CLASSES = 10  # the nine that a usual search goes up to, and noise
_TABLE_LINES = 18  # with the verdict and the rivals, about 40 lines in all
_FEWEST_FEATURES = 2


class _Feature(NamedTuple):
    """A column, or one level of a categorical column."""

    label: str
    cells: list[str]  # by class
    separation: float


def classes(result: Result) -> list[Block]:
    every = result.classes
    if not every:
        return []
    largest = sorted(every, key=lambda own: -own.share)[:_MOST_CLASSES]
    shown = [own for own in every if own in largest]
    sizes = ["size", *(_size(own) for own in shown)]
    features = [*_measurements(shown), *_levels(shown)]

    def table(chosen: Sequence[_Feature]) -> Table:
        rows = [[feature.label, *feature.cells] for feature in features if feature in chosen]
        return Table(["class", *(own.name for own in shown)], [sizes, *rows])

    best = sorted(features, key=lambda feature: -feature.separation)[:_TABLE_LINES]
    while len(best) > _FEWEST_FEATURES and len(as_text([table(best)]).splitlines()) > _TABLE_LINES:
        best.pop()
    keys = ["rows assigned (share)"] if result.has_sample_size else ["share"]
    keys += ["mean (sd)"] * any(own.mean for own in shown)
    keys += ["chance of a level"] * any(own.levels for own in shown)
    note = f"By class: {'; '.join(keys)}."
    if len(shown) < len(every):
        note += f" These are the {len(shown)} largest of {len(every)} classes."
    if len(best) < len(features):
        note += f" Of {len(features)} lines, these {len(best)} differ most between the classes."
    return [table(best), Text([note], "caption")]


def _size(own: ClassProfile) -> str:
    share = percent(own.share)
    return share if own.assigned is None else f"{brief(own.assigned)} ({share})"


def _measurements(shown: Sequence[ClassProfile]) -> Iterator[_Feature]:
    """The least spread sets the digits."""
    for column in dict.fromkeys(column for own in shown for column in own.mean):
        means = [own.mean.get(column) for own in shown]
        spreads = [own.sd.get(column) for own in shown]
        least = min(filter(None, spreads), default=None)
        cells = [
            ABSENT if mean is None else "{} ({})".format(*to_precision([mean, sd], least))
            for mean, sd in zip(means, spreads)
        ]
        variances = [or_nan(sd) ** 2 for sd in spreads]
        yield _Feature(column, cells, _separation(shown, list(map(or_nan, means)), variances))


def _levels(shown: Sequence[ClassProfile]) -> Iterator[_Feature]:
    """Of two levels, the second says all."""
    for column, levels in shown[0].levels.items():
        for level in list(levels)[1:] if len(levels) == 2 else levels:
            chances = [own.levels[column][level] if own.levels else math.nan for own in shown]
            cells = [ABSENT if math.isnan(p) else percent(p) for p in chances]
            variances = [p * (1 - p) for p in chances]
            yield _Feature(f"{column}: {level}", cells, _separation(shown, chances, variances))


def _separation(
    shown: Sequence[ClassProfile], means: Sequence[float], variances: Sequence[float]
) -> float:
    """The part of the variance that lies between the classes: the correlation ratio η²."""
    known = [
        (own.share, mean, variance)
        for own, mean, variance in zip(shown, means, variances)
        if not math.isnan(mean + variance)
    ]
    if not (total := sum(share for share, _, _ in known)):
        return 0.0
    centre = sum(share * mean for share, mean, _ in known) / total
    between = sum(share * (mean - centre) ** 2 for share, mean, _ in known)
    within = sum(share * variance for share, _, variance in known)
    return between / (between + within) if between else 0.0
