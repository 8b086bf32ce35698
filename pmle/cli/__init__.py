"""The command line: how a command is run, and how its end becomes an exit code."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from pmle.cli.arguments import make_parser
from pmle.errors import PmleError
from pmle.result.document import printable

_BAD_INPUT = 2
_INTERRUPTED = 130  # as a shell reports SIGINT
# The objects that importing PyMC makes all live to the end, so collecting early is wasted.
_RARE_COLLECTION = (200_000, 50, 50)


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        return options.command(options)
    except PmleError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def run() -> NoReturn:
    gc.set_threshold(*_RARE_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a config or CSV in a pipe must keep its names
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    code = main()
    gc.freeze()
    sys.exit(code)
