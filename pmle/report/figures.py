"""Which figures a fit has, and how they reach a screen or a report."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

from matplotlib.figure import Figure

from pmle.errors import PmleError, listed, suggest
from pmle.fitting.state import FitState
from pmle.report import (
    arviz_plots,
    candidate_plots,
    check_plots,
    class_plots,
    coefficient_plots,
    count_plots,
    data_plots,
    effect_plots,
    inference_plots,
    prior_plots,
    profile_plots,
    scatter_plots,
)
from pmle.report.coefficients import Coefficients
from pmle.report.covariates import Covariates
from pmle.report.effects import Effects
from pmle.report.fonts import legible
from pmle.report.style import grid_shape, png, styled
from pmle.report.view import View

_HALF, _FULL, _HEIGHT = 4.4, 8.8, 3.2  # inches


_WITHOUT_DATA = (
    inference_plots.likelihood,
    inference_plots.comparison,
    prior_plots.prior,
    arviz_plots.trace,
)
_OF_SAMPLE_SIZE = (
    count_plots.rootogram,
    check_plots.qq,
    candidate_plots.criteria,
    inference_plots.likelihood,
)
_MOST_CHOSEN = 60  # columns
_OF_COLUMNS = ("pairs", "profiles", "qq")  # these take `columns`
_OF_COVARIATES = ("effects", "coefficients")  # and so do these
_LEADING = ("projection", "pairs", "profiles", "density", "regression")
_DETAILS = ("pairs", "qq", "likelihood")  # an overview of classes leaves them out, unless one leads
_CAPTIONS = {
    "levels": "The probability of each level",
    "projection": "The rows along two combinations of the columns, and what goes with each",
    "pairs": "The rows, coloured by their likeliest class",
    "profiles": "What each class is like, column by column",
    "weights": "How the classes' weights change with each covariate",
    "uncertainty": "How sure each row's class is",
    "density": "The fitted density",
    "regression": "The fit along its covariate",
    "effects": "The fit along each covariate",
    "coefficients": "The coefficients",
    "mass": "The fitted probabilities",
    "rootogram": "Counts hanging from their expected values",
    "survival": "The fitted survival and Kaplan-Meier",
    "residuals": "Quantile residuals",
    "qq": "Quantiles of the data against the fit",
    "cdf": "The distribution function",
    "likelihood": "The log-likelihood around the estimate",
    "comparison": "MLE against posterior",
    "prior": "Prior against posterior",
    "criteria": "The candidates",
    "groups": "Estimates by group",
    "trace": "Trace of the chains",
    "predictive": "Predictive check: the data against data sets drawn from the posterior",
}


type Draw = Callable[..., object]


class Panel(NamedTuple):
    draw: Draw  # on a given figure or, with no size, on one that ArviZ makes
    size: tuple[float, float] | None


class Picture(NamedTuple):
    kind: str
    caption: str
    png: bytes
    is_wide: bool


def _of_panels(count: int) -> tuple[float, float]:
    return _FULL, 0.6 + 2.1 * grid_shape(count)[0]


def _panels(state: FitState) -> dict[str, Panel]:
    """The first leads the report: classes or a lone covariate over the data, and else effects."""
    others, of_covariates = _of_data(state), _of_covariates(state)
    leading = {kind: panel for kind, panel in others.items() if kind in _LEADING}
    return leading | of_covariates | others


def _of_covariates(state: FitState, chosen: Sequence[str] = ()) -> dict[str, Panel]:
    covariates, found = Covariates(state, chosen), {}
    if not covariates.names:
        return {}
    effects = Effects(covariates)
    draw = partial(effect_plots.effects, table=effects)
    found["effects"] = Panel(draw, (_FULL, effect_plots.height(effects)))
    table = Coefficients(covariates)
    if table.candidates:
        draw = partial(coefficient_plots.coefficients, table=table)
        found["coefficients"] = Panel(draw, (_FULL, coefficient_plots.height(table)))
    return found


def _of_data(state: FitState, chosen: Sequence[int] = ()) -> dict[str, Panel]:
    """Each kind is named after the function that draws it."""
    result = state.result
    if result.groups:
        count = len(inference_plots.by_parameter(result))
        size = (_FULL, 1.6 * _of_panels(count)[1])
        draw_groups = partial(inference_plots.groups, result=result)
        return {"groups": Panel(draw_groups, size)} if count else {}
    if not result.is_usable:
        return {}
    view = View(state, chosen)
    model, event, sampled = view.model, state.encoder.roles.event, result.posterior
    columns, is_latent = len(view.names), bool(model.parts)
    is_single = columns == len(view.numeric) == 1
    is_multivariate = columns > 1 and not is_latent
    seen, by_row = is_single and not view.is_censored, is_single and model.has_covariates
    shown, half = len(inference_plots.shown_entries(view)), (_HALF, _HEIGHT)
    profiled = is_latent or (is_multivariate and model.count > 1)
    in_qq = len(chosen) or min(len(view.numeric), check_plots.QQ_COLUMNS)
    covariates = len(class_plots.weight_covariates(view))
    curves = len(inference_plots.profiled_entries(view))
    with_priors = len(prior_plots.entries_with_priors(view))
    many_forms = candidate_plots.has_many_forms(result)
    are_counts = seen and model.is_discrete
    replicable = sampled and view.numeric and not view.is_censored
    offered: list[tuple[Draw, tuple[float, float] | None, object]] = [
        (scatter_plots.projection, (_FULL, 5.2), is_multivariate and profiled and columns > 2),
        (
            scatter_plots.pairs,
            (_FULL, 5.6 if (len(chosen) or columns) == 2 else 7.8),
            is_multivariate,
        ),
        (profile_plots.profiles, (_FULL, profiled and profile_plots.height(view)), profiled),
        (data_plots.density, half, seen and not model.is_discrete and not view.varies_by_row),
        (data_plots.regression, half, by_row and data_plots.lone_covariate(view)),
        (data_plots.mass, half, are_counts),
        (count_plots.rootogram, half, are_counts),
        (check_plots.survival, half, event),
        (check_plots.residuals, half, by_row),
        (check_plots.qq, half if columns == 1 else _of_panels(in_qq), in_qq),
        (check_plots.cdf, half, is_single and not event),
        (class_plots.weights, half if covariates == 1 else _of_panels(covariates), covariates),
        (class_plots.uncertainty, half, model.classes > 1),
        (candidate_plots.criteria, (_FULL, 4.2) if many_forms else half, result.candidates),
        (inference_plots.likelihood, _of_panels(curves), shown and not result.intervals.cluster),
        (inference_plots.comparison, _of_panels(shown), sampled and sampled.trusted),
        (prior_plots.prior, _of_panels(with_priors), with_priors),
        (arviz_plots.trace, None, sampled),
        (arviz_plots.predictive, None, replicable and not are_counts),
        (count_plots.predictive, half, replicable and are_counts),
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
        return legible(cast(Figure, panel.draw()))
    figure = new_figure(figsize=panel.size, layout="constrained")
    panel.draw(figure)
    return legible(figure)


def _with_chosen(state: FitState, kind: str | None, columns: Sequence[str]) -> dict[str, Panel]:
    names = [columns] if isinstance(columns, str) else list(dict.fromkeys(map(str, columns)))
    if kind in _OF_COLUMNS:
        return _of_data(state, _positions(state, kind, names))
    if kind not in _OF_COVARIATES:
        kinds = listed((*_OF_COLUMNS, *_OF_COVARIATES))
        raise PmleError(f"`columns` goes with one of these plots: {kinds}.")
    known = Covariates(state).names
    if not known:
        return _panels(state)
    for name in names:
        if name not in known:
            hint = suggest(name, known, "covariates")
            raise PmleError(f"`columns`: no formula has the covariate '{name}'. {hint}")
    if not 1 <= len(names) <= _MOST_CHOSEN:
        raise PmleError(f"`columns`: '{kind}' takes 1 to {_MOST_CHOSEN}, and got {len(names)}.")
    return _of_covariates(state, names)


def _positions(state: FitState, kind: str | None, names: Sequence[str]) -> list[int]:
    observed = state.result.model.observed
    for name in names:
        if name not in observed:
            hint = suggest(name, observed, "observed columns")
            raise PmleError(f"`columns`: the fit has no column '{name}'. {hint}")
        if kind != "profiles" and name in (state.result.model.levels or {}):
            raise PmleError(f"`columns`: '{name}' holds levels, which only 'profiles' can show.")
    least = 2 if kind == "pairs" else 1
    most = scatter_plots.MOST_PAIRED_COLUMNS if kind == "pairs" else _MOST_CHOSEN
    if not least <= len(names) <= most:
        raise PmleError(f"`columns`: '{kind}' takes {least} to {most}, and got {len(names)}.")
    return [observed.index(name) for name in names]


def _overview(panels: dict[str, Panel], new_figure: Callable[..., Figure]) -> Figure:
    """Narrow panels go two to a row."""
    left_out = set(_DETAILS) - {next(iter(panels))} if "profiles" in panels else set()
    sized = [(draw, size) for kind, (draw, size) in panels.items() if size and kind not in left_out]
    rows: list[tuple[list[Draw], float]] = []
    unfilled: list[Draw] = []
    for draw, (width, height) in sized:
        if width == _HALF and len(unfilled) == 1:
            unfilled.append(draw)
        else:
            rows.append(([draw], height))
            unfilled = rows[-1][0] if width == _HALF else unfilled
    heights = [height for _, height in rows]
    figure = new_figure(figsize=(_FULL, sum(heights)), layout="constrained")
    cells = figure.add_gridspec(len(rows), 2, height_ratios=heights)
    for i, (row, _) in enumerate(rows):
        for j, draw in enumerate(row):
            draw(figure.add_subfigure(cells[i, j] if len(row) > 1 else cells[i, :]))
    return legible(figure)


def for_screen(state: FitState, kind: str | None, columns: Sequence[str] | None = None) -> Figure:
    from matplotlib import pyplot

    if columns is not None:
        panels = _with_chosen(state, kind, columns)
    elif kind not in (panels := _of_data(state)):  # `groups` needs no data, which may be gone
        panels = _panels(state)
    if not panels:
        raise PmleError(f"There is nothing to plot: the fit's status is {state.result.status}.")
    if kind is not None and kind not in panels:
        raise PmleError(f"This fit has no plot '{kind}'. {suggest(kind, panels, 'plots')}")
    with styled():
        if kind is None:
            return _overview(panels, pyplot.figure)
        return _alone(panels[kind], pyplot.figure)


def pictures(state: FitState) -> list[Picture]:
    found = []
    with styled():
        for kind, panel in _panels(state).items():
            figure = _alone(panel, Figure)
            is_wide = panel.size != (_HALF, _HEIGHT)
            found.append(Picture(kind, _CAPTIONS[kind], png(figure), is_wide))
            if panel.size is None:
                from matplotlib import pyplot

                pyplot.close(figure)
    return found
