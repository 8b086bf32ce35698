"""Writes an experiment's manifest, tables, plots and report."""

from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from pmle.config import yaml
from pmle.config.schema import Config
from pmle.config.schema import Experiment as Options
from pmle.experiments.journal import (
    FITS,
    FORMAT,
    KIND,
    LATER_FILES,
    Finished,
    read_header,
    write_json,
)
from pmle.experiments.outcome import REFUSED, Experiment
from pmle.experiments.saved import checksums
from pmle.fitting.state import Origin
from pmle.report.page import experiment_page
from pmle.report.style import png
from pmle.result.document import Text
from pmle.result.encoding import Json
from pmle.result.numbers import count
from pmle.runs.folder import CONFIG, EXPERIMENT, MANIFEST
from pmle.runs.integrity import REPORT
from pmle.runs.replace import write_whole
from pmle.runs.tables import to_csv
from pmle.runs.versions import environment

_REPORTED_ROWS = 1000  # of a table
_BARS = "Bars reach 1.96 Monte Carlo errors each way."
_CAPTIONS = {
    "power": f"How often each test rejects. A dashed line marks the nominal size. {_BARS}",
    "summary": f"Bias, RMSE, coverage and the mean width of the intervals. {_BARS}",
    "choices": f"How often each candidate has the lowest BIC. {_BARS}",
}


def begin(path: Path, config: Config, given: Origin | bool, remarks: list[str]) -> Json:
    """The manifest, which is written before any fit so that an unfinished run can be shown.

    `given` says whether data replaced the config's own and, if they are files, which.
    """
    manifest = {
        "kind": KIND,
        "format": FORMAT,
        "seed": config.seed,
        "experiment": (config.experiment or Options()).model_dump(),
        "data": {
            "sha256": read_header(path)["data"],
            "folder": str(config.folder),
            "replaced": bool(given),
            "origin": asdict(given) if isinstance(given, Origin) else None,
        },
        **environment(),
        "remarks": remarks,
        "files": [CONFIG, EXPERIMENT, FITS],
    }
    write_json(path / MANIFEST, manifest)
    write_whole(path / CONFIG, yaml.dump(config.to_dict()).encode())
    return manifest


def finish(path: Path, manifest: Json, config: Config, done: Experiment, fits: Finished) -> None:
    tables = {"fits.csv": done.fits, "summary.csv": done.summary(), "choices.csv": done.choices()}
    for name, table in tables.items():  # first, so that no fault in a plot can lose them
        if len(table):
            write_whole(path / name, to_csv(table).encode())
    images = {
        kind: png(done.draw(Figure(layout="constrained"), kind)) for kind in done.plot_kinds()
    }
    captions = dict(_CAPTIONS)
    if done.summary() is done.fits:  # no truth is known
        captions["summary"] = "The estimates. Bars reach 1.96 standard errors each way."
    blocks = done.blocks(_REPORTED_ROWS)
    if refused := int((done.fits["status"] == REFUSED).sum()):  # a reason may quote a cell
        blocks.append(Text([f"Refused: {count(refused, 'fit')}. fits.csv says why."]))
    pictures = [(captions[kind], image) for kind, image in images.items()]
    page = experiment_page(done.headline(), blocks, pictures, config.to_dict(), manifest)
    files = {f"{kind}.png": image for kind, image in images.items()} | {REPORT: page.encode()}
    for name, content in files.items():
        write_whole(path / name, content)
    names = {*manifest["files"], *files, *(name for name, table in tables.items() if len(table))}
    for outdated in {*LATER_FILES, "summary.png"} - names:  # of an earlier grid
        (path / outdated).unlink(missing_ok=True)
    sums = checksums(read_header(path), fits)
    write_json(path / MANIFEST, manifest | {"files": sorted(names), "checksums": sums})
