"""A clustering's classes side by side, in a table short enough for one screen."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pmle.result.document import Block, Table, Text, as_text
from pmle.result.encoding import or_nan
from pmle.result.numbers import ABSENT, brief, percent, to_precision
from pmle.result.schema import ClassProfile, Result

_MOST_CLASSES = 10  # the nine that a usual search goes up to, and noise
_NEGLIGIBLE = 1e-4  # of a standard deviation
_TABLE_LINES = 18  # with the verdict and the rivals, about 40 lines in all
_FEWEST_FEATURES = 2  # that stay, even if the table is then too long
_MOST_LEVELS = 5  # of one column: a rating scale


class _Feature(NamedTuple):
    """One column of the data."""

    lines: list[list[str]]  # a label, and then a cell for each class
    separation: float


def classes(result: Result) -> list[Block]:
    every = result.classes
    if not every:
        return []
    largest = sorted(every, key=lambda own: -own.share)[:_MOST_CLASSES]
    shown = [own for own in every if own in largest]
    sizes = [["share", *(percent(own.share) for own in shown)]]
    if result.has_sample_size:
        sizes.insert(0, ["rows", *(brief(own.assigned) for own in shown)])
    features = [*_measurements(shown), *_levels(shown)]

    def table(chosen: Sequence[_Feature]) -> Table:
        rows = [line for feature in features if feature in chosen for line in feature.lines]
        return Table(["class", *(own.name for own in shown)], [*sizes, *rows])

    best = sorted(features, key=lambda feature: -feature.separation)[:_TABLE_LINES]
    while len(best) > _FEWEST_FEATURES and len(as_text([table(best)]).splitlines()) > _TABLE_LINES:
        best.pop()
    keys = ["rows assigned", "expected share"] if result.has_sample_size else ["expected share"]
    if any(own.mean for own in shown):
        keys.append("mean (sd)")
    if any(own.levels for own in shown):
        keys.append("chance of a level")
    note = f"By class: {'; '.join(keys)}."
    if len(shown) < len(every):
        note += f" These are the {len(shown)} largest of {len(every)} classes."
    if len(best) < len(features):
        note += f" Of {len(features)} columns, these {len(best)} differ most between the classes."
    if any(len(levels) > _MOST_LEVELS for levels in shown[0].levels.values()):
        note += f" A column shows the {_MOST_LEVELS} levels that differ most."
    return [table(best), Text([note], "caption")]


def _measurements(shown: Sequence[ClassProfile]) -> Iterator[_Feature]:
    """The least spread sets the digits."""
    for column in dict.fromkeys(column for own in shown for column in own.mean):
        means = [own.mean.get(column) for own in shown]
        spreads = [own.sd.get(column) for own in shown]
        least = min(filter(None, spreads), default=None)
        cells = [
            ABSENT
            if mean is None
            else "{} ({})".format(*to_precision([_without_rounding(mean, sd), sd], least))
            for mean, sd in zip(means, spreads)
        ]
        variances = [or_nan(sd) ** 2 for sd in spreads]
        separation = _separation(shown, list(map(or_nan, means)), variances)
        yield _Feature([[column, *cells]], separation)


def _levels(shown: Sequence[ClassProfile]) -> Iterator[_Feature]:
    """Of two levels, the second says all."""
    for column, levels in shown[0].levels.items():
        lines, separations = {}, {}
        for level in list(levels)[1:] if len(levels) == 2 else levels:
            chances = [own.levels[column][level] if own.levels else math.nan for own in shown]
            cells = [ABSENT if math.isnan(p) else percent(p) for p in chances]
            lines[level] = [f"{column}: {level}", *cells]
            separations[level] = _separation(shown, chances, [p * (1 - p) for p in chances])
        best = sorted(lines, key=lambda level: -separations[level])[:_MOST_LEVELS]
        yield _Feature([lines[level] for level in lines if level in best], separations[best[0]])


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


def _without_rounding(mean: float, sd: float | None) -> float:
    """A mean that is next to nothing against its spread reads better as 0."""
    return 0.0 if sd and abs(mean) < _NEGLIGIBLE * sd else mean
