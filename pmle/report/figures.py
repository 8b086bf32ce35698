"""Which figures a fit has, and how they reach a screen or a report."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from pmle.errors import PmleError, suggest
from pmle.fitting.state import FitState
from pmle.report import arviz_plots, check_plots, data_plots, inference_plots
from pmle.report.fonts import legible
from pmle.report.style import png, styled
from pmle.report.view import View

_HALF, _FULL, _HEIGHT = 4.4, 8.8, 3.2  # inches


_WITHOUT_DATA = (inference_plots.likelihood, inference_plots.comparison, arviz_plots.trace)
_OF_SAMPLE_SIZE = (
    data_plots.rootogram,
    check_plots.qq,
    inference_plots.criteria,
    inference_plots.likelihood,
)
_CAPTIONS = {
    "levels": "The probability of each level",
    "pairs": "The data, coloured by component",
    "density": "The fitted density",
    "regression": "The fit along its covariate",
    "mass": "The fitted probabilities",
    "rootogram": "Counts hanging from their expected values",
    "survival": "The fitted survival and Kaplan-Meier",
    "residuals": "Quantile residuals",
    "qq": "Quantiles of the data against the fit",
    "cdf": "The distribution function",
    "likelihood": "The log-likelihood around the estimate",
    "comparison": "MLE against posterior",
    "criteria": "The candidates",
    "groups": "Estimates by group",
    "trace": "Trace of the chains",
    "predictive": "Predictive check: the data (dark) among data sets drawn from the posterior",
}


class Panel(NamedTuple):
    draw: Callable[..., Any]  # on a given figure or, with no size, on one that ArviZ makes
    size: tuple[float, float] | None


class Picture(NamedTuple):
    kind: str
    caption: str
    png: bytes
    is_wide: bool


def _of_panels(count: int) -> tuple[float, float]:
    return _FULL, 0.6 + 2.1 * (1 if count <= 3 else 2)


def _panels(state: FitState) -> dict[str, Panel]:
    """Each kind is named after the function that draws it."""
    result = state.result
    if result.groups:
        count = len(inference_plots.by_parameter(result))
        size = (_FULL, 1.6 * _of_panels(count)[1])
        return (
            {"groups": Panel(partial(inference_plots.groups, result=result), size)} if count else {}
        )
    if not result.is_usable:
        return {}
    view = View(state)
    model, event, columns = view.model, state.encoder.roles.event, len(view.names)
    seen, sampled = columns == 1 and not view.is_censored, result.posterior
    shown, half = len(inference_plots.shown_entries(view)), (_HALF, _HEIGHT)
    offered: list[tuple[Callable[..., Any], tuple[float, float] | None, object]] = [
        (data_plots.pairs, (_FULL, min(_FULL, 3.2 + 1.4 * columns)), columns > 1),
        (data_plots.density, half, seen and not model.is_discrete and not model.has_covariates),
        (data_plots.regression, half, model.has_covariates and data_plots.lone_covariate(view)),
        (data_plots.mass, half, seen and model.is_discrete),
        (data_plots.rootogram, half, seen and model.is_discrete),
        (check_plots.survival, half, event),
        (check_plots.residuals, half, model.has_covariates),
        (check_plots.qq, half if columns == 1 else _of_panels(columns), True),
        (check_plots.cdf, half, columns == 1 and not event),
        (inference_plots.criteria, half, result.candidates),
        (inference_plots.likelihood, _of_panels(shown), shown),
        (inference_plots.comparison, _of_panels(shown), sampled and sampled.trusted),
        (arviz_plots.trace, None, sampled),
        (arviz_plots.predictive, None, sampled and not view.is_censored),
    ]
    if not result.has_sample_size:
        offered = [row for row in offered if row[0] not in _OF_SAMPLE_SIZE]
    if model.levels:  # they have no order to plot along
        of_estimates = [row for row in offered if row[0] in _WITHOUT_DATA]
        offered = [(data_plots.levels, half, True), *of_estimates]
    return {
        draw.__name__: Panel(partial(draw, view=view), size) for draw, size, ok in offered if ok
    }


def kinds(state: FitState) -> list[str]:
    return list(_panels(state))


def _alone(panel: Panel, new_figure: Callable[..., Figure]) -> Figure:
    if panel.size is None:
        return legible(panel.draw())
    figure = new_figure(figsize=panel.size, layout="constrained")
    panel.draw(figure)
    return legible(figure)


def for_screen(state: FitState, kind: str | None) -> Figure:
    from matplotlib import pyplot

    panels = _panels(state)
    if not panels:
        raise PmleError(f"There is nothing to plot: the fit's status is {state.result.status}.")
    if kind is not None and kind not in panels:
        raise PmleError(f"This fit has no plot '{kind}'. {suggest(kind, panels, 'plots')}")
    with styled():
        if kind is not None:
            return _alone(panels[kind], pyplot.figure)
        sized = [(draw, size) for draw, size in panels.values() if size]
        halves = [draw for draw, size in sized if size[0] == _HALF]
        rows = [(halves[i : i + 2], _HEIGHT) for i in range(0, len(halves), 2)]
        rows += [([draw], size[1]) for draw, size in sized if size[0] == _FULL]
        heights = [height for _, height in rows]
        figure = pyplot.figure(figsize=(_FULL, sum(heights)), layout="constrained")
        cells = figure.add_gridspec(len(rows), 2, height_ratios=heights)
        for i, (row, _) in enumerate(rows):
            for j, draw in enumerate(row):
                draw(figure.add_subfigure(cells[i, j] if len(row) > 1 else cells[i, :]))
        return legible(figure)


def pictures(state: FitState) -> list[Picture]:
    found = []
    with styled():
        for kind, panel in _panels(state).items():
            figure = _alone(panel, Figure)
            found.append(
                Picture(kind, _CAPTIONS[kind], png(figure), panel.size != (_HALF, _HEIGHT))
            )
            if panel.size is None:
                from matplotlib import pyplot

                pyplot.close(figure)
    return found
