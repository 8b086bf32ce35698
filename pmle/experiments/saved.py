"""Opens an experiment's folder, finished or not. It needs neither PyMC nor matplotlib."""

import json
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pmle.errors import PmleError
from pmle.experiments.journal import FITS, Finished, damaged, identity, read_fits, read_header
from pmle.experiments.outcome import Experiment
from pmle.result.encoding import Json
from pmle.runs.folder import EXPERIMENT, MANIFEST, read_json
from pmle.runs.integrity import checksum


class SavedExperiment(NamedTuple):
    path: Path
    header: Json
    manifest: Json  # empty in a folder of the first release
    fits: Finished  # those of its latest grid
    planned: int

    @property
    def altered(self) -> Path | None:
        """A file that has changed since the experiment finished."""
        now = checksums(self.header, self.fits)
        then = self.manifest.get("checksums", {})
        return next(
            (self.path / name for name in now if then.get(name, now[name]) != now[name]), None
        )

    def outcome(self) -> Experiment:
        remarks = list(self.manifest.get("remarks", ()))
        if len(self.fits) < self.planned:
            remarks.append(
                f"Unfinished: {len(self.fits):,} of {self.planned:,} fits are done. The command "
                "that began it resumes it."
            )
        elif not self.manifest and not (self.path / "fits.csv").exists():
            remarks.append("Unfinished. The command that began it resumes it.")
        keys = list(json.loads(next(iter(self.fits)))[0])
        return Experiment.of(self.header["settings"], keys, self.fits.values(), remarks)


def checksums(header: Json, fits: Finished) -> dict[str, str]:
    return {EXPERIMENT: checksum(header), FITS: checksum(fits)}


def open_experiment(path: Path) -> SavedExperiment:
    header, finished = read_header(path), read_fits(path)
    manifest = read_json(path / MANIFEST) if (path / MANIFEST).exists() else {}
    try:
        tasks = _planned(manifest["experiment"]) if manifest else _of_the_latest_keys(finished)
    except (KeyError, TypeError, AttributeError):
        raise damaged(path / MANIFEST) from None
    fits = {task: finished[task] for task in tasks if finished.get(task)}
    if not fits:
        raise PmleError(f"{path}: no fit has finished yet. Resume it with `pmle experiment --out`.")
    return SavedExperiment(path, header, manifest, fits, len(tasks))


def _planned(options: Json) -> list[str]:
    grid, replicates = options["grid"], range(options["replicates"])
    cells = (dict(zip(grid, values)) for values in product(*grid.values()))
    return list(dict.fromkeys(identity(cell, n) for cell in cells for n in replicates))


def _of_the_latest_keys(finished: Finished) -> list[str]:
    """Without a manifest, only the fits say what the grid was. It may have gained a key."""
    keys = {task: list(json.loads(task)[0]) for task in finished}
    latest = next(reversed(keys.values()), None)
    return [task for task in finished if keys[task] == latest]
