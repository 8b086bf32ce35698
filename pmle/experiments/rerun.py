"""Repeats a saved experiment's fits, and says whether they reproduce."""

import json
from collections.abc import Iterator
from pathlib import Path

from pmle.errors import PmleError
from pmle.experiments.cells import cell_of, fit_all
from pmle.experiments.run import data_identity, resolved, saved_config
from pmle.experiments.saved import SavedExperiment
from pmle.experiments.wording import settings
from pmle.fitting.state import Origin
from pmle.parallel.workers import Workers
from pmle.result.encoding import Json
from pmle.result.numbers import count
from pmle.runs.integrity import AlteredRunError
from pmle.runs.rerun import Reproduction, differences, judged, slack_of
from pmle.runs.versions import changed_versions
from pmle.status import USABLE

_NOT_COMPARED = ("reason", "fitted", "candidates")  # wording, which a release may change


def rerun(saved: SavedExperiment, data: object, workers: Workers) -> Reproduction:
    if file := saved.altered:
        return Reproduction(False, [str(AlteredRunError.at(file))])
    source = saved.manifest.get("data", {})
    if data is None and source.get("origin"):
        data = Origin(**source["origin"]).files()
    elif data is None and source.get("replaced"):
        raise PmleError(
            f"{saved.path}: its data came from Python or a pipe, and an experiment does not save "
            "them. Give them again, with --data or data=."
        )
    config = saved_config(saved.header["settings"])
    config.read_from(None, {}, Path(source["folder"]) if source else None)
    named = [json.loads(task) for task in saved.fits]
    with config.locating():
        distinct = {json.dumps(own): own for own, _ in named}
        cells = {name: cell_of(config, own, data) for name, own in distinct.items()}
        data = resolved(config, data)
        same_data = data_identity(list(cells.values()), data) == saved.header["data"]
        tasks = [(cells[json.dumps(own)], replicate) for own, replicate in named]
        again = list(fit_all(tasks, data, workers))
    lines = [f"{count(len(tasks), 'fit')} repeated."]
    if not same_data:
        lines.append("The data changed: they have another hash.")
    if saved.manifest:
        lines += changed_versions(saved.manifest["versions"], saved.manifest["platform"])
    found = []
    for (own, replicate), then, now in zip(named, saved.fits.values(), again):
        cell = f"{settings(then[0], list(own))}, " if own else ""
        found += [f"{cell}replicate {replicate}: {text}" for text in _differences(then, now)]
    return judged(same_data, found, again == list(saved.fits.values()), lines)


def _differences(then: list[Json], now: list[Json]) -> Iterator[str]:
    rows = {(row.get("group"), row["parameter"]): row for row in now}
    for row in then:
        held = {name: value for name, value in row.items() if name not in _NOT_COMPARED}
        if row["status"] not in USABLE:  # it has no use for a truth
            held.pop("truth", None)
        again = rows.get((row.get("group"), row["parameter"]), {})
        yield from differences(held, again, row["parameter"] or "", slack_of(row["se"]))
