"""Where a command's words go. A write that fails is an error, and never a cut-off result."""

import os
import sys
from pathlib import Path
from typing import TextIO

from pmle.errors import PmleError
from pmle.runs.replace import write_whole


def buffer_standard_output() -> None:
    """Unbuffered, as under `python -u`, Python drops the rest of a write that only partly fits."""
    if sys.stdout:
        # A config or CSV in a pipe must keep its names.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout = os.fdopen(
            sys.stdout.fileno(), "w", encoding=encoding, errors="replace", closefd=False
        )


def show(text: object, end: str = "\n") -> None:
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:  # as after `| head`; the run may still have to be saved
        _discard(sys.stdout)
    except OSError as error:
        _discard(sys.stdout)
        raise PmleError(
            f"standard output: {error.strerror}, so it is incomplete. Make room, or send it "
            "elsewhere."
        ) from None


def remark(text: str) -> None:
    """On standard error, if there is one that can be written."""
    try:
        if sys.stderr:
            print(text, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Otherwise Python tries what is left once more as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write(text: str, out: str | Path | None) -> None:
    """To a new file or, without one, to standard output."""
    if out is None:
        show(text, end="")
        return
    if os.path.lexists(Path(out)):
        raise PmleError(f"{out}: File exists. Choose another name for --out.")
    try:
        write_whole(Path(out), text.encode())
    except OSError as error:
        raise PmleError(
            f"{out}: {error.strerror}, so nothing was written. Put that right, or choose "
            "another place for --out."
        ) from None
