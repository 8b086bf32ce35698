"""Which figures a fit has, and how they reach a screen or a report."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from matplotlib.figure import Figure, FigureBase

from pmle.errors import PmleError, suggest
from pmle.fitting.workings import Workings
from pmle.report import arviz_plots, check_plots, data_plots, inference_plots
from pmle.report.style import png, styled
from pmle.report.view import View
from pmle.status import USABLE

_HALF, _FULL, _HEIGHT = 4.4, 8.8, 3.2  # inches


class Panel(NamedTuple):
    caption: str
    draw: Callable[[FigureBase], None] | None
    size: tuple[float, float] = (_HALF, _HEIGHT)
    own_figure: Callable[[], Figure] | None = None  # ArviZ makes its own


class Picture(NamedTuple):
    kind: str
    caption: str
    png: bytes
    is_wide: bool


def _of_panels(count: int) -> tuple[float, float]:
    return _FULL, 0.6 + 2.1 * (1 if count <= 3 else 2)


def _panels(workings: Workings) -> dict[str, Panel]:
    result, panels = workings.result, {}
    if "groups" in result:
        count = len(inference_plots.by_parameter(result))
        size = (_FULL, 1.6 * _of_panels(count)[1])
        return (
            {
                "groups": Panel(
                    "Estimates by group", partial(inference_plots.groups, result=result), size
                )
            }
            if count
            else {}
        )
    if result["status"] not in USABLE:
        return {}
    view = View(workings)
    spec, roles, columns = view.spec, workings.encoder.roles, len(view.names)
    plain = columns == 1 and not view.is_censored
    small = len(inference_plots.shown_entries(view))
    square = min(_FULL, 3.2 + 1.4 * columns)
    one = (_HALF, _HEIGHT)
    offered: list[tuple[str, str, Any, tuple[float, float], object]] = [
        (
            "pairs",
            "The data, coloured by component",
            data_plots.pairs,
            (_FULL, square),
            columns > 1,
        ),
        (
            "density",
            "The fitted density",
            data_plots.density,
            one,
            plain and not spec.is_discrete and not spec.has_covariates,
        ),
        (
            "regression",
            "The fit along its covariate",
            data_plots.regression,
            one,
            spec.has_covariates and data_plots.lone_covariate(view),
        ),
        ("mass", "The fitted probabilities", data_plots.mass, one, plain and spec.is_discrete),
        (
            "rootogram",
            "Counts hanging from their expected values",
            data_plots.rootogram,
            one,
            plain and spec.is_discrete,
        ),
        (
            "survival",
            "The fitted survival and Kaplan-Meier",
            check_plots.survival,
            one,
            roles.event,
        ),
        ("residuals", "Quantile residuals", check_plots.residuals, one, spec.has_covariates),
        (
            "qq",
            "Quantiles of the data against the fit",
            check_plots.qq,
            one if columns == 1 else _of_panels(columns),
            True,
        ),
        (
            "cdf",
            "The distribution function",
            check_plots.cdf,
            one,
            columns == 1 and not roles.event,
        ),
        (
            "likelihood",
            "The log-likelihood around the estimate",
            inference_plots.likelihood,
            _of_panels(small),
            small,
        ),
        (
            "comparison",
            "MLE against posterior",
            inference_plots.comparison,
            _of_panels(small),
            "posterior" in result,
        ),
    ]
    panels = {
        kind: Panel(caption, partial(draw, view=view), size)
        for kind, caption, draw, size, applies in offered
        if applies
    }
    if "candidates" in result:
        panels["criteria"] = Panel(
            "The candidates", partial(inference_plots.criteria, result=result)
        )
    if "posterior" in result:
        panels["trace"] = Panel(
            "Trace of the chains", None, (_FULL, 0), partial(arviz_plots.trace, view)
        )
    if "posterior" in result and not view.is_censored:
        caption = "Predictive check: the data (dark) among data sets drawn from the posterior"
        panels["predictive"] = Panel(
            caption, None, (_FULL, 0), partial(arviz_plots.predictive, view)
        )
    return panels


def kinds(workings: Workings) -> list[str]:
    return list(_panels(workings))


def _alone(panel: Panel, new_figure: Callable[..., Figure]) -> Figure:
    if panel.own_figure:
        return panel.own_figure()
    assert panel.draw
    figure = new_figure(figsize=panel.size, layout="constrained")
    panel.draw(figure)
    return figure


def for_screen(workings: Workings, kind: str | None) -> Figure:
    from matplotlib import pyplot

    panels = _panels(workings)
    if not panels:
        raise PmleError(
            f"There is nothing to plot: the fit's status is {workings.result['status']}."
        )
    if kind is not None and kind not in panels:
        raise PmleError(f"This fit has no plot '{kind}'. {suggest(kind, panels, 'plots')}")
    with styled():
        if kind is not None:
            return _alone(panels[kind], pyplot.figure)
        halves = [panel for panel in panels.values() if panel.size[0] == _HALF]
        rows = [halves[i : i + 2] for i in range(0, len(halves), 2)]
        rows += [[panel] for panel in panels.values() if panel.size[0] == _FULL and panel.draw]
        heights = [row[0].size[1] for row in rows]
        figure = pyplot.figure(figsize=(_FULL, sum(heights)), layout="constrained")
        cells = figure.add_gridspec(len(rows), 2, height_ratios=heights)
        for i, row in enumerate(rows):
            for j, panel in enumerate(row):
                assert panel.draw
                panel.draw(figure.add_subfigure(cells[i, j] if len(row) > 1 else cells[i, :]))
        return figure


def pictures(workings: Workings) -> list[Picture]:
    found = []
    with styled():
        for kind, panel in _panels(workings).items():
            figure = _alone(panel, Figure)
            found.append(Picture(kind, panel.caption, png(figure), panel.size[0] == _FULL))
            if panel.own_figure:
                from matplotlib import pyplot

                pyplot.close(figure)
    return found
