"""Seeds for tasks, which depend on what a task is and not on when or where it runs."""

import hashlib
import json
from enum import IntEnum


class Stream(IntEnum):
    """Each use of the config's seed has a stream of its own. Saved runs rest on these numbers."""

    BOOTSTRAP = 1
    GOODNESS = 2
    PREDICTIVE = 3
    SIMULATED_DATA = 4
    NORMAL_DRAWS = 5
    SIMULATE = 6
    LIKELIHOOD_RATIO = 7
    PRIOR = 8


def derived_seed(*identity: object) -> int:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1  # a config's seed is below 2**63
