"""The software that a run was made with."""

import platform
from collections.abc import Mapping
from importlib.metadata import version

from pmle.result.encoding import Json

_PACKAGES = ("pmle", "pymc", "pytensor", "numpy", "scipy", "pandas", "formulaic", "nutpie", "arviz")


def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def environment() -> Json:
    """For a manifest."""
    return {"versions": _versions(), "platform": platform.platform()}


def changed_versions(saved: Mapping[str, str], saved_platform: str) -> list[str]:
    then = {**saved, "the platform": saved_platform}
    now = _versions() | {"the platform": platform.platform()}
    changed = [
        f"{name} {then.get(name)} is now {now[name]}" for name in now if then.get(name) != now[name]
    ]
    return [f"The versions changed: {'; '.join(changed)}."] if changed else []
