"""An experiment's folder. Each finished fit is written down at once, so that none is repeated."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pmle.errors import PmleError
from pmle.result.encoding import Json, to_json
from pmle.runs.folder import read_json
from pmle.runs.replace import write_whole

KIND = "pmle experiment"
_HEADER, _FITS = "experiment.json", "fits.jsonl"

Finished = dict[str, list[Json]]  # a task's identity -> its rows of the table


@contextmanager
def journal(
    path: Path | None, header: Json
) -> Iterator[tuple[Finished, Callable[[str, list[Json]], object]]]:
    """Yields the fits that are already done, and a function that writes down another."""
    if path is None:
        yield {}, lambda identity, rows: None
        return
    header = {"kind": KIND, "format": 1, **json.loads(json.dumps(header))}
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not any(not item.name.startswith(".") for item in path.iterdir()):
            write_whole(path / _HEADER, to_json(header).encode())
        earlier = read_json(path / _HEADER) if (path / _HEADER).exists() else {}
        if earlier != header:
            changed = [key for key in header if earlier.get(key) != header[key]]
            what = f"an experiment with other {' and '.join(changed)}" if earlier else "other files"
            raise PmleError(f"{path} holds {what}, so it is left as it is. Choose a new folder.")
        with (path / _FITS).open("ab+") as file:
            file.seek(0)
            content = file.read()
            content = content[: content.rfind(b"\n") + 1]  # a kill can tear the last line
            file.truncate(len(content))
            try:
                finished = dict(json.loads(line) for line in content.splitlines())
            except (ValueError, TypeError):
                raise PmleError(
                    f"{path / _FITS}: it is damaged. Remove it to start again."
                ) from None

            def write_down(identity: str, rows: list[Json]) -> None:
                file.write(f"{json.dumps([identity, rows])}\n".encode())
                file.flush()

            yield finished, write_down
    except OSError as error:
        raise PmleError(
            f"{path}: {error.strerror}. Finished fits are kept; put that right and run it again."
        ) from None
