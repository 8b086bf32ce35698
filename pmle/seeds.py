"""Seeds for tasks, which depend on what a task is and not on when or where it runs."""

import hashlib
import json


def derived_seed(*identity: object) -> int:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1  # a config's seed is below 2**63
