"""What each command does. Each returns its exit code."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from pmle import api
from pmle.cli import output
from pmle.errors import PmleError
from pmle.fitted import Fit
from pmle.result.comparison import comparison
from pmle.result.document import Table, as_text
from pmle.result.encoding import plain, to_json
from pmle.result.schema import Result
from pmle.result.summary import since, summarise
from pmle.status import USABLE

if TYPE_CHECKING:
    from pmle.config import Config

_NOT_REPRODUCED, _NO_ESTIMATE = 1, 3  # exit codes
_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def _overrides(options: Namespace) -> dict[str, object]:
    from pmle.config.yaml import parse

    overrides: dict[str, object] = {}
    for setting in options.set:
        key, equals, value = setting.partition("=")
        if not (key and equals):
            raise PmleError(f"--set {setting}: write it as KEY=VALUE, as in model.components=3.")
        overrides[key.strip()] = parse(value, f"--set {key}")[0]
    return overrides


def _config(path: str, options: Namespace) -> "Config":
    from pmle.config import load_config

    config = load_config(path, _overrides(options))
    wants_posterior = getattr(options, "posterior", False) and not config.posterior
    return load_config(config, {"posterior": {}}) if wants_posterior else config


def _exit_code(*fits: Fit) -> int:
    return 0 if all(one.status in USABLE for one in fits) else _NO_ESTIMATE


def _run_folders(configs: list[str], out: str | None) -> list[Path | None]:
    """Where each config's run goes: `out` itself or, with several, a subfolder of it."""
    if not out:
        return [None] * len(configs)
    if len(configs) == 1:
        return [Path(out)]
    names = [Path(config).stem for config in configs]
    if len(set(names)) < len(names):
        raise PmleError(
            "Two configs have the same file name, and would share a run folder. Rename one."
        )
    return [Path(out, name) for name in names]


def fit(options: Namespace) -> int:
    from pmle.runs.replace import check_replaceable

    configs = [_config(path, options) for path in options.configs]
    folders = _run_folders(options.configs, options.out)
    for path in filter(None, folders):
        check_replaceable(path)
    fits: list[Fit] = []
    for config, target in zip(configs, folders):
        fits.append(_fitted(config, options, "\n\n" if fits else ""))
        if options.json and len(fits) == len(configs):
            results = [one.to_dict() for one in fits]
            output.show(to_json(results if len(results) > 1 else results[0]), end="")
        if target:
            fits[-1].save(target)
            output.remark(f"Saved; the report is {target / 'report.html'}")
    return _exit_code(*fits)


def _fitted(config: "Config", options: Namespace, gap: str) -> Fit:
    """Prints the summary, unless JSON is wanted. The MLE does not wait for the posterior."""
    from pmle.fitting.pipeline import run

    shown: list[Result] = []

    def show_estimate(result: Result) -> None:
        shown.append(result)
        output.show(gap + as_text(summarise(result)))

    with config.locating(), api.workers_for(options.jobs, options.scheduler) as workers:
        state = run(config, options.data, workers, None if options.json else show_estimate)
    if shown and (added := since(shown[0], state.result)):
        output.show("\n" + as_text(added))
    elif not (shown or options.json):
        show_estimate(state.result)
    return Fit(state.result, state)


def check(options: Namespace) -> int:
    from pmle.cli.explain import explain

    config = _config(options.config, options)
    with config.locating():
        output.show(as_text(explain(config, options.data)))
    return 0


def init(options: Namespace) -> int:
    from pmle.cli.starter import starter_config

    if options.out and Path(options.out).is_dir():
        options.out = Path(options.out, f"{Path(options.data).name.split('.')[0]}.yaml")
    path = os.path.relpath(options.data, Path(options.out).parent) if options.out else options.data
    config = starter_config(options.data, Path(path).as_posix(), _overrides(options))
    output.write(config, options.out)
    return 0


def show(options: Namespace) -> int:
    saved = api.load(options.run)
    output.show(to_json(saved.to_dict()).rstrip() if options.json else saved)
    return _exit_code(saved) if isinstance(saved, Fit) else 0


def rerun(options: Namespace) -> int:
    found = api.rerun(options.run, options.data, jobs=options.jobs, scheduler=options.scheduler)
    output.show(found)
    return 0 if found else _NOT_REPRODUCED


def compare(options: Namespace) -> int:
    table = api.compare(
        *options.runs,
        simulations=options.simulations,
        jobs=options.jobs,
        scheduler=options.scheduler,
    )
    rows = plain(table.reset_index().to_dict("records"))
    output.show(to_json(rows).rstrip() if options.json else as_text(comparison(rows)))
    return 0


def predict(options: Namespace) -> int:
    from pmle.runs.tables import to_csv

    asked = {name: getattr(options, name) for name in ("quantiles", "above", "below", "source")}
    output.write(to_csv(api.load_fit(options.run).predict(options.data, **asked)), options.out)
    return 0


def simulate(options: Namespace) -> int:
    from pmle.runs.tables import to_csv

    drawn = api.load_fit(options.run).simulate(options.n, seed=options.seed, data=options.data)
    output.write(to_csv(drawn), options.out)
    return 0


def experiment(options: Namespace) -> int:
    config = _config(options.config, options)
    done = api.experiment(
        config,
        options.data,
        out=options.out,
        overrides=_overrides(options),
        jobs=options.jobs,
        scheduler=options.scheduler,
    )
    output.show(to_json(done.to_dict()).rstrip() if options.json else done)
    if options.out:
        output.remark(f"Saved; the report is {Path(options.out, 'report.html')}")
    return 0


def families(options: Namespace) -> int:
    from pmle.families import listing

    output.show(as_text([Table(["family", "parameters", "observations"], listing(), (0, 1, 2))]))
    return 0


def schema(options: Namespace) -> int:
    from pmle.config import Config

    output.show(to_json({"$schema": _SCHEMA_DIALECT, **Config.model_json_schema()}), end="")
    return 0
