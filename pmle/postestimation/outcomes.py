"""What a fit expects of a row before its outcome is seen: parameters, mean, quantiles and tails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import ValidationError

from pmle.arrays import Array
from pmle.backend.distribution import Averaged, distribution, natural_values
from pmle.backend.weights import log_weights
from pmle.config.schema import Derived
from pmle.data.rows import Rows
from pmle.errors import PmleError
from pmle.model import Model
from pmle.model.mixing import SHARE, WEIGHT
from pmle.postestimation.limits import Source
from pmle.postestimation.scoring import CLASS, unused_name

type Numbers = float | Sequence[float] | Array
type Columns = Iterator[tuple[str, Array]]


@dataclass(frozen=True)
class Asked:
    quantiles: Sequence[float]
    above: Sequence[float]
    below: Sequence[float]

    @classmethod
    def checked(cls, **options: Numbers | None) -> Self:
        """By the rules of `uncertainty.derived`."""
        lists = {name: np.ravel([] if x is None else x).tolist() for name, x in options.items()}
        try:
            wanted = Derived.model_validate(lists)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            allowed = "numbers between 0 and 1" if name == "quantiles" else "finite numbers"
            given = repr(options[name])[:80]
            raise PmleError(f"{name} cannot be {given}. Give up to 100 {allowed}.") from None
        return cls(wanted.quantiles, wanted.above, wanted.below)

    def __bool__(self) -> bool:
        return bool(self.quantiles or self.above or self.below)


def _label(name: str, *index: str) -> str:
    return f"{name}[{', '.join(index)}]" if index else name


def _with_limits(name: str, index: Sequence[str], numbers: Array) -> Columns:
    for suffix, own in zip(("", "_lower", "_upper"), numbers):
        yield _label(name + suffix, *index), own


def measured_columns(model: Model) -> dict[int, tuple[str, ...]]:
    """The columns of numbers, each with what its labels add."""
    return {
        column: (name,) if len(model.columns) > 1 else ()
        for column, name in enumerate(model.columns)
        if name not in model.levels_by_column
    }


def outcomes(source: Source, asked: Asked, rows: Rows) -> dict[str, Array]:
    """By label, (rows,) or (1,). A parameter whose name is taken gets an underscore."""
    means, tails = dict(_means(source, rows)), dict(_tails(source, asked, rows))
    taken = {*means, *tails, CLASS, "log_density"}
    parameters = {unused_name(label, taken): x for label, x in _parameters(source, rows)}
    weights = dict(_weights(source, rows))
    return weights | means | parameters | {k: x for k, x in tails.items() if k not in means}


def _weights(source: Source, rows: Rows) -> Columns:
    """Under truncation the weights may be beyond any float, so the window's shares stand in."""
    model, name = source.state.model, WEIGHT
    if model.has_shares and not model.mixing.formula:
        name, by_class = SHARE, distribution(model, source.values, rows).marginal(0).shares()
    elif model.mixing.formula or (model.is_mixture and model.univariate):
        by_class = list(np.exp(log_weights(model, source.values, rows)).swapaxes(0, 1))
    else:
        return
    for label, by_draw in zip(model.class_names, by_class):
        yield _label(name, label), by_draw.mean(0)


def _means(source: Source, rows: Rows) -> Columns:
    model = source.state.model
    if level := model.fitted_quantile:
        (component,) = model.univariate
        location = source.parameter(0, component[component.family.location or ""], rows)
        yield from _with_limits("quantile", [f"{level:g}"], location)
    for column, of in measured_columns(model).items():
        yield from _with_limits("mean", of, source.mean(column, rows))


def _parameters(source: Source, rows: Rows) -> Columns:
    model = source.state.model
    for k, component in enumerate(model.univariate):
        index = [model.class_names[k]] if model.is_mixture else []
        for p in component.parameters:
            yield _label(p.name, *index), natural_values(model, k, p, source.values, rows).mean(0)


def _tails(source: Source, asked: Asked, rows: Rows) -> Columns:
    if not asked:
        return
    fitted = distribution(source.state.model, source.values, rows)
    for column, of in measured_columns(source.state.model).items():
        averaged = Averaged(fitted.marginal(column), len(rows))
        for level in asked.quantiles:
            yield _label("quantile", f"{level:.15g}", *of), averaged.quantile(level)
        for y in asked.above:
            yield _label("above", f"{y:.15g}", *of), averaged.above(np.full(1, y))
        for y in asked.below:
            yield _label("below", f"{y:.15g}", *of), averaged.below(np.full(1, y))
