"""The command line: how a command is run, and how its end becomes an exit code."""

import gc
import sys
from collections.abc import Sequence
from typing import NoReturn

from pmle.cli import output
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
        output.remark(f"error: {printable(str(error))}")
        return _BAD_INPUT
    except OSError as error:  # such as a folder on the way that may not be entered
        output.remark(f"error: {printable(str(error))}. Put that right, and run it again.")
        return _BAD_INPUT
    except KeyboardInterrupt:
        output.remark("Interrupted.")
        return _INTERRUPTED


def run() -> NoReturn:
    gc.set_threshold(*_RARE_COLLECTION)
    output.buffer_standard_output()
    code = main()
    gc.freeze()
    sys.exit(code)
