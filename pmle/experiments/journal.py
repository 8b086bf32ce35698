"""An experiment's folder. Each finished fit is written down at once, so that none is repeated."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pmle.errors import PmleError, listed
from pmle.result.encoding import Json
from pmle.runs.folder import CONFIG, EXPERIMENT, MANIFEST, read_json
from pmle.runs.integrity import REPORT
from pmle.runs.replace import write_whole

KIND, FORMAT = "pmle experiment", 1
FITS = "fits.jsonl"
# A folder without a manifest never got these, so any that it has are its owner's.
LATER_FILES = (CONFIG, REPORT, "choices.csv", "choices.png", "power.png")

Finished = dict[str, list[Json]]  # a task's identity -> its rows of the table


def identity(settings: Json, replicate: int) -> str:
    return json.dumps([settings, replicate])


def write_json(file: Path, content: Json) -> None:
    """A config may hold an infinite bound, which strict JSON cannot."""
    write_whole(file, f"{json.dumps(content, indent=2)}\n".encode())


def read_header(path: Path) -> Json:
    """The config's `settings` outside `experiment`, and the hash of the `data`."""
    header = read_json(path / EXPERIMENT)
    if header.get("kind") == KIND and header.get("format") != FORMAT:
        raise PmleError(
            f"{path}: the experiment has format {header.get('format')}, and this pmle reads "
            f"{FORMAT}. Upgrade pmle."
        )
    if header.get("kind") != KIND or not isinstance(header.get("settings"), dict):
        raise damaged(path / EXPERIMENT)
    return header


def damaged(file: Path) -> PmleError:
    return PmleError(f"{file}: it is damaged. Restore it, or run the experiment in a new folder.")


def _whole_lines(content: bytes) -> bytes:
    return content[: content.rfind(b"\n") + 1]  # a kill can tear the last line


def read_fits(path: Path) -> Finished:
    file = path / FITS
    lines = _whole_lines(file.read_bytes()).splitlines() if file.exists() else []
    try:
        finished = dict(map(json.loads, lines))
        is_whole = all(
            len(json.loads(task)) == 2 and all("status" in row for row in rows)
            for task, rows in finished.items()
        )
    except (ValueError, TypeError):
        is_whole = False
    if not is_whole:
        raise PmleError(f"{file}: it is damaged. Remove it to start again.")
    return finished


def claim(path: Path, header: Json, as_today: Callable[[Json], Json]) -> None:
    """Begins a folder, or checks that it holds this experiment.

    `as_today` gives saved settings the keys that configs have gained since.
    """
    header = {"kind": KIND, "format": FORMAT, **json.loads(json.dumps(header))}
    path.mkdir(parents=True, exist_ok=True)
    if not any(not item.name.startswith(".") for item in path.iterdir()):
        write_json(path / EXPERIMENT, header)
        return
    what = "other files"
    if (path / EXPERIMENT).exists():
        earlier = read_header(path)
        earlier["settings"] = json.loads(json.dumps(as_today(earlier["settings"])))
        changed = [key for key in header if earlier.get(key) != header[key]]
        what = f"an experiment with other {' and '.join(changed)}" if changed else ""
    if what:
        raise PmleError(f"{path} holds {what}, so it is left as it is. Choose a new folder.")
    foreign = [name for name in LATER_FILES if (path / name).exists()]
    if foreign and not (path / MANIFEST).exists():
        raise PmleError(
            f"{path} holds {listed(foreign)}, which the experiment would overwrite. Rename or "
            "move that, and run it again."
        )


@contextmanager
def journal(path: Path | None) -> Iterator[tuple[Finished, Callable[[str, list[Json]], object]]]:
    """Yields the fits that are already done, and a function that writes down another."""
    if path is None:
        yield {}, lambda task, rows: None
        return
    finished = read_fits(path)
    with (path / FITS).open("ab+") as file:
        file.seek(0)
        file.truncate(len(_whole_lines(file.read())))

        def write_down(task: str, rows: list[Json]) -> None:
            file.write(f"{json.dumps([task, rows])}\n".encode())
            file.flush()

        yield finished, write_down
