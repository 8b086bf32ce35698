"""Whether a run's files are still those that were saved together."""

import hashlib
import html
import json
import re
from pathlib import Path

from pmle.errors import PmleError

REPORT = "report.html"


class AlteredRunError(PmleError):
    """One of a run's files no longer goes with the others."""

    @classmethod
    def at(cls, file: Path) -> "AlteredRunError":
        return cls(
            f"{file}: it has changed since the run was saved, and no longer goes with the run's "
            "other files. Restore it, or fit again: `pmle fit` takes the run's config.yaml."
        )


def checksum(content: object) -> str:
    """Of bytes, or of a text file's parsed values, so that line ends and comments may change."""
    encoded = content if isinstance(content, bytes) else json.dumps(content, default=str).encode()
    return hashlib.sha256(encoded).hexdigest()


def config_in_report(run: Path) -> bytes | None:
    """A run without checksums has a second copy of its config, at the end of its report."""
    try:
        page = (run / REPORT).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None
    found = re.search(r"The config was:</p>\s*<pre>(.*?)</pre>", page, re.DOTALL)
    return html.unescape(found[1]).encode() if found else None
