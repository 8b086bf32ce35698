"""Writes a first config for a data file."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.cli.column_kinds import Columns, columns_of, seen
from pmle.config import load_config, yaml
from pmle.config.schema import Config, Except
from pmle.data.measurements import with_observed
from pmle.data.roles import Roles, roles_of
from pmle.data.tables import request_for, with_options
from pmle.errors import ConfigError, PmleError, listed
from pmle.families import CATEGORICAL, FAMILIES, GAUSSIAN_MIXTURE, LATENT_CLASS
from pmle.io import files
from pmle.io.table import Table, find_column
from pmle.result.document import printable
from pmle.result.encoding import Json

_COUNTS_START_BY = 5  # whole numbers that all lie above this are more likely rounded measurements
_LEAST_FOR_MIXTURE = 30  # distinct values of one column, or rows of several
_ROWS_PER_COMPONENT = 10
_MIXTURE_KEYS = {"components", "covariance", "search", "noise"}
_HINTS = {
    "uncertainty": "{intervals: bootstrap}  # a check on the default intervals",
    "goodness": "{}  # goodness-of-fit tests",
    "posterior": "{}  # compare with the Bayesian answer",
}
_WIDTH = 96


class _Search(NamedTuple):
    """What to try on a table of up to this size."""

    rows: float
    columns: float
    components: int
    covariance: str | list[str]


# Timed on real tables, so that a first fit takes well under a minute. A correlated component of
# its own is the costly part in many columns, and the forms with an iterative M-step more so.
_SEARCHES = (
    _Search(500, 5, 6, "all"),
    _Search(5000, 15, 5, ["spherical", "diag", "tied", "full"]),
    _Search(np.inf, np.inf, 3, ["spherical", "diag", "tied"]),
)


@dataclass
class _Proposal:
    data: Json = field(default_factory=dict)
    models: list[Json] = field(default_factory=list)
    remarks: dict[str, list[str]] = field(default_factory=dict)  # above each key of `data`
    is_interval: bool = False

    @property
    def is_censored(self) -> bool:
        return "event" in self.data or "censored_cells" in self.data

    def set(self, key: str, value: object, *remarks: str) -> None:
        self.data[key], self.remarks[key] = value, list(remarks)


def starter_config(path: str, written_as: str, overrides: Mapping[str, object]) -> str:
    """`written_as` is the path as the config will hold it. Each override is kept as it is given."""
    config, given = _given(overrides)
    first = files.find_files(path, Path())[0]
    with config.locating():
        roles = roles_of(config)
        table = _first_rows(first, config, roles)
        proposal = _propose(table, config, roles, given["model"])
    data = {"path": written_as} | proposal.data | given.pop("data", {})
    models = proposal.models or given["model"]
    given.pop("model", None)
    lines = [
        "# Run this with `pmle fit`. `pmle check` says how it is understood, and an editor can",
        "# complete it from the output of `pmle schema`.",
        f"name: {yaml.inline(given.pop('name', first.name))}",
        "data:",
        *_section(data, proposal.remarks),
        *_model_lines(models),
        *(f"{key}: {yaml.inline(value)}" for key, value in given.items()),
        *(
            f"# {key}: {hint}"
            for key, hint in _HINTS.items()
            if key not in given and not (key == "goodness" and _is_clustering(models))
        ),
    ]
    return "\n".join(lines) + "\n"


def _given(overrides: Mapping[str, object]) -> tuple[Config, Json]:
    """A valid config with the overrides, and the keys that they set."""
    config = load_config({"model": {"family": "normal"}}, overrides)
    given = config.model_dump(exclude_unset=True, exclude_none=True)
    if not {"model", "model.family"} & overrides.keys():
        del given["model"]["family"]
        if "columns" in given["model"]:
            given["model"] = {"family": LATENT_CLASS} | given["model"]
        elif _MIXTURE_KEYS & given["model"].keys() or config.data.labels:
            given["model"] = {"family": GAUSSIAN_MIXTURE} | given["model"]
    return config, given


def _first_rows(path: Path, config: Config, roles: Roles) -> Table:
    request = replace(request_for(config, roles), observed=())  # so that every column is read
    if files.is_large([path]):
        first_part = files.split_file(path, request)[0]
        table = next(first_part())
    else:
        table = files.read_file(path, request)
    for name in roles.columns:
        find_column(name, list(table.frame.columns), table.source)
    return with_options(table, config)


def _propose(table: Table, config: Config, roles: Roles, given: Json | list[Json]) -> _Proposal:
    """`given` holds the keys of `model` that were set."""
    if isinstance(config.data.observed, Except):
        roles = with_observed(roles, table, lambda term, _: term(table))
    columns = columns_of(table, (*replace(roles, observed=()).columns, *roles.carried))
    settings, proposal = given if isinstance(given, dict) else given[0], _Proposal()
    family, names = settings.get("family"), list(table.frame.columns)
    observed = [names[find_column(name, names, table.source)] for name in roles.observed]
    if not observed:
        if family == LATENT_CLASS or (not settings and not roles.columns and columns.is_survey):
            family, observed = LATENT_CLASS, _choose_items(columns, proposal)
        elif family == CATEGORICAL:
            observed = _choose_items(columns, _Proposal())[:1]
            proposal.set("observed", observed[0])
        else:
            observed = _choose(columns, proposal, roles, settings)
    is_interval = roles.interval or proposal.is_interval
    is_several = len(observed) > 1 and not is_interval
    if len(observed) == 1 and not roles.by_level:
        _describe_one(observed[0], columns, proposal, roles)
    if isinstance(given, list) or family not in (None, GAUSSIAN_MIXTURE, LATENT_CLASS):
        return proposal
    if not (is_several or settings) and observed[0] in columns.text:
        proposal.models = [{"family": CATEGORICAL}]
    elif is_several or family:
        search = _search(family or GAUSSIAN_MIXTURE, observed, columns)
        if roles.labels:
            del search["components"]  # one for each class
        proposal.models = [search | settings]
    else:
        is_censored = is_interval or roles.event or roles.censored_cells or proposal.is_censored
        proposal.models = _rivals(_values(observed, columns), bool(is_censored), settings)
    return proposal


def _choose(columns: Columns, proposal: _Proposal, roles: Roles, settings: Json) -> list[str]:
    """The observed columns, for a model of numbers."""
    clusters = settings.get("family") == GAUSSIAN_MIXTURE
    is_censored = roles.event or roles.censored_cells
    needs_one = is_censored or "truncated" in settings or (settings and not clusters)
    if not (is_censored or clusters) and (bounds := columns.bounds()):
        proposal.is_interval = True
        remark = "Taken as limits between which each value lies; an empty cell is unbounded."
        proposal.set("observed", dict(zip(("lower", "upper"), bounds)), remark)
        return list(bounds)
    time = columns.time() if roles.event or (columns.event() and not clusters) else None
    measurements = columns.measurements
    has_rows = clusters or len(columns.table.frame) >= _LEAST_FOR_MIXTURE
    if len(measurements) > 1 and has_rows and not (time or needs_one):
        _observe_several(measurements, columns, proposal)
        return measurements
    if not columns.targets and columns.faults:
        raise next(iter(columns.faults.values()))
    if not columns.numeric:
        raise PmleError(f"{columns.table.source}: no column holds numbers. Give a table with one.")
    name = time or [*columns.targets, *columns.numeric][0]
    others = listed(other for other in columns.table.frame.columns if other != name)
    proposal.set("observed", name, *([f"The other columns: {others}."] if others else []))
    return [name]


def _choose_items(columns: Columns, proposal: _Proposal) -> list[str]:
    """The observed columns, for a model of levels."""
    names = [n for n in columns.table.frame if n in (*columns.items, *columns.measurements)]
    if not names:
        raise ConfigError(("data", "observed"), "no column has a few levels. Name what to fit.")
    _observe_several(names, columns, proposal)
    return sorted(names, key=lambda name: name not in columns.items)


def _observe_several(chosen: list[str], columns: Columns, proposal: _Proposal) -> None:
    left_out = {name: reason for name, reason in columns.left_out.items() if name not in chosen}
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    remarks = [f"Left out, {reason}: {listed(names)}." for reason, names in by_reason.items()]
    remarks.append("To rank families for one column, run init with --set data.observed=COLUMN.")
    if (time := columns.time()) and columns.endings:
        event = yaml.inline({"column": columns.endings[0], "seen": ["CODE"]})
        remarks.append(f"If {time} is censored, run init with --set 'data.event={event}'.")
    frame = columns.table.frame
    excepted = [name for name in left_out if name not in columns.text]
    can_except = frame.columns.is_unique and not set(chosen) & set(columns.text)
    is_shorter = can_except and len(excepted) + 2 < len(chosen)
    proposal.set("observed", {"except": excepted} if is_shorter else chosen, *remarks)
    if ids := [name for name in columns.ids if frame[name].is_unique]:
        proposal.set("id", ids[0])


def _describe_one(name: str, columns: Columns, proposal: _Proposal, roles: Roles) -> None:
    """How the observed column was counted and censored."""
    if columns.weights not in (None, name):
        proposal.set("weights", columns.weights, "Taken to say how often each value was seen.")
    if roles.event or roles.censored_cells:
        return
    if name in columns.limits:
        proposal.set("censored_cells", True, "Cells such as <0.1 are taken as censored values.")
    elif (event := columns.event()) and name == columns.time():
        column, codes = event
        remark = (
            f"Taken as seen where this is {codes[0]}, and right-censored elsewhere. Check that."
        )
        proposal.set("event", column if codes == [1] else {"column": column, "seen": codes}, remark)
    elif event and event[0] != name:
        hint = yaml.inline({"column": event[0], "seen": event[1]})
        proposal.remarks.setdefault("observed", []).append(f"If it is censored, add event: {hint}")


def _values(observed: list[str], columns: Columns) -> Array:
    for name in observed:
        if name not in columns.numeric:
            problem = f"'{name}' holds no numbers to fit. Name another column, or set model.family."
            raise columns.faults.get(name) or ConfigError(("data", "observed"), problem)
    return seen(np.concatenate([columns.numeric[name] for name in observed]))


def _families(y: Array, is_censored: bool = False) -> list[str]:
    if is_censored:
        lifetimes = ["exponential", "weibull", "log_normal", "gamma"]
        return lifetimes if y.min() >= 0 else ["normal", "logistic"]
    if np.isin(y, (0, 1)).all():
        return ["bernoulli"]
    if (y == np.floor(y)).all() and 0 <= y.min() <= _COUNTS_START_BY:
        inflated = ["zero_inflated_poisson"] if y.min() == 0 else []
        return ["poisson", "negative_binomial", *inflated]
    positive = ["gamma", "log_normal", "weibull"] if y.min() > 0 else ["student_t"]
    return ["normal", "laplace", *positive]


def _rivals(y: Array, is_censored: bool, settings: Json) -> list[Json]:
    """Each has the `settings`, and so the parameters that they name."""
    families, named = _families(y, is_censored), set(settings.get("parameters", ()))
    models = [{"family": f} | settings for f in families if named <= set(FAMILIES[f].parameters)]
    if not models:
        problem = f"none of {listed(families)} has {listed(named)}. Set model.family too."
        raise ConfigError(("model", "parameters"), problem)
    is_plain = "normal" in families and not (is_censored or settings)
    if is_plain and len(np.unique(y)) >= _LEAST_FOR_MIXTURE:
        models.append({"family": GAUSSIAN_MIXTURE, "components": [2, 3]})
    return models


def _search(family: str, observed: list[str], columns: Columns) -> Json:
    """As wide a search as ends soon."""
    rows = len(columns.table.frame)
    gaps = np.isnan([columns.numeric[name] for name in observed if name in columns.numeric])
    has_gaps = (gaps.any(0) & ~gaps.all(0)).any()  # they slow every step
    searches = _SEARCHES[1:] if has_gaps else _SEARCHES
    search = next(own for own in searches if rows <= own.rows and len(observed) <= own.columns)
    most = int(np.clip(rows // _ROWS_PER_COMPONENT, 2, search.components))
    model: Json = {"family": family, "components": [*range(1, most + 1)]}
    if family == GAUSSIAN_MIXTURE:
        model["covariance"] = search.covariance
    elif measured := [name for name in observed if name in columns.measurements]:
        model["columns"] = {name: _families(_values([name], columns))[0] for name in measured}
    return model


def _is_clustering(models: Json | list[Json]) -> bool:
    return isinstance(models, list) and models[0]["family"] in (GAUSSIAN_MIXTURE, LATENT_CLASS)


def _section(keys: Json, remarks: Mapping[str, list[str]]) -> Iterator[str]:
    for key, value in keys.items():
        for remark in remarks.get(key, ()):
            yield from (f"  # {line}" for line in textwrap.wrap(printable(remark), _WIDTH))
        yield f"  {key}: {yaml.inline(value)}"


def _model_lines(models: Json | list[Json]) -> list[str]:
    if isinstance(models, list) and len(models) > 1:
        title = "model:  # each is fitted, and the best by BIC is reported; see `pmle families`"
        return [title, *(f"  - {yaml.inline(model)}" for model in models)]
    model = models[0] if isinstance(models, list) else models
    is_search = isinstance(model.get("components"), list) and model["family"] != "mixture"
    remark = "each combination is fitted, and the best by BIC is reported; add more if time allows"
    return [f"model:  # {remark}" if is_search else "model:", *_section(model, {})]
