"""Loads a config from a path, a dict or a `Config`, with overrides, and explains what is wrong."""

import os
from collections.abc import Mapping
from pathlib import Path

from pmle.config import yaml
from pmle.config.schema import Config, place
from pmle.errors import ConfigError, Key, PmleError, dotted

type ConfigLike = Config | Mapping[str, object] | str | os.PathLike[str]


def load_config(source: ConfigLike, overrides: Mapping[str, object] | None = None) -> Config:
    """`overrides` maps dotted keys, such as `model.components`, to new values."""
    if isinstance(source, Config):
        if not overrides:
            return source
        return _validated(source.to_dict(), overrides, *source.origin, source.folder)
    if isinstance(source, Mapping):
        return _validated(source, overrides, None, {}, None)
    if isinstance(source, str | os.PathLike):
        return parse_config(read_config(Path(source)), Path(source), overrides)
    raise PmleError(f"A config is a path, a dict or a Config, not a {type(source).__name__}.")


def parse_config(
    text: str | bytes, file: Path, overrides: Mapping[str, object] | None = None
) -> Config:
    raw, lines = yaml.parse(text, str(file))
    return _validated(raw, overrides, file, lines, file.absolute().parent)


def _validated(
    raw: object,
    overrides: Mapping[str, object] | None,
    file: Path | None,
    lines: dict[Key, int],
    folder: Path | None,
) -> Config:
    if not isinstance(raw, Mapping):
        raise PmleError(
            f"{file}: this is not a config, which has the keys data and model. "
            "`pmle init DATA` writes one for a data file."
        )
    raw = _plain(raw)
    for name, value in (overrides or {}).items():
        at = _assign(raw, name, _plain(value))
        lines = {key: line for key, line in lines.items() if key[: len(at)] != at}
    try:
        return Config.model_validate(raw).read_from(file, lines, folder)
    except ConfigError as error:
        raise PmleError(f"{place(error.key, file, lines)}: {error}") from None


def read_config(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(yaml.MAX_BYTES + 1)
    except OSError as error:
        raise PmleError(f"{file}: {error.strerror}. Give the path of a YAML config.") from None


def _plain(value: object, depth: int = 0) -> object:
    """A private copy in built-in types; Python callers pass paths, tuples and arrays too."""
    if depth > yaml.MAX_DEPTH:
        raise PmleError(f"config: values are nested more than {yaml.MAX_DEPTH} deep. Flatten them.")
    if isinstance(value, Mapping):
        return {str(name): _plain(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def key_parts(name: str) -> list[str]:
    """A dot inside brackets belongs to a label, as in `mu[Sepal.Length]`."""
    parts: list[str] = []
    for piece in name.split("."):
        if parts and parts[-1].count("[") > parts[-1].count("]"):
            parts[-1] += f".{piece}"
        else:
            parts.append(piece)
    return parts


def _assign(raw: object, name: str, value: object) -> Key:
    """Sets a dotted key, adding any section on the way to it."""
    at: Key = ()
    parts = key_parts(name)
    for depth, part in enumerate(parts, 1):
        is_last = depth == len(parts)
        if isinstance(raw, dict):
            if is_last or raw.get(part) is None:
                raw[part] = value if is_last else {}
            at, raw = (*at, part), raw[part]
        elif isinstance(raw, list) and part.isdigit() and int(part) < len(raw):
            if is_last:
                raw[int(part)] = value
            at, raw = (*at, int(part)), raw[int(part)]
        else:
            raise PmleError(
                f"Cannot set {name}: {dotted(at)} has no '{part}'. Set {dotted(at)} as a whole, "
                "or name an item of a list by its position from 0."
            )
    return at
