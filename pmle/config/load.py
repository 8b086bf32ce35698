"""Loads a config from a path, a dict or a `Config`, with overrides, and explains what is wrong."""

import os
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pmle.config import yaml
from pmle.config.schema import Config, place
from pmle.errors import Key, PmleError, dotted, listed, suggest

type ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]


def load_config(source: ConfigLike, overrides: Mapping[str, Any] | None = None) -> Config:
    """`overrides` maps dotted keys, such as `model.components`, to new values."""
    raw: Any
    file: Path | None = None
    lines: dict[Key, int] = {}
    if isinstance(source, Config):
        if not overrides:
            return source
        raw, (file, lines) = source.to_dict(), source.origin
    elif isinstance(source, Mapping):
        raw = source
    elif isinstance(source, str | os.PathLike):
        file = Path(source)
        raw, lines = yaml.parse(_read(file), str(file))
    else:
        raise PmleError(f"A config is a path, a dict or a Config, not a {type(source).__name__}.")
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
        return Config.model_validate(raw).read_from(file, lines)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the spelling is the cause.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        at, problem = _explain(faults[0], raw)
        raise PmleError(f"{place(at, file, lines)}: {dotted(at)}: {problem}") from None


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(yaml.MAX_BYTES + 1)
    except OSError as error:
        raise PmleError(f"{file}: {error.strerror}. Give the path of a YAML config.") from None


def _plain(value: Any, depth: int = 0) -> Any:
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


def _assign(raw: Any, name: str, value: Any) -> Key:
    at: Key = ()
    for part in name.split("."):
        if at:
            if isinstance(raw, dict) and raw.get(at[-1]) is None:
                raw[at[-1]] = {}
            raw = raw[at[-1]]
        if isinstance(raw, list) and part.isdigit() and int(part) < len(raw):
            at = (*at, int(part))
        elif isinstance(raw, dict):
            at = (*at, part)
        else:
            raise PmleError(
                f"Cannot set {name}: {dotted(at)} has no '{part}'. Set {dotted(at)} as a whole, "
                "or name an item of a list by its position from 0."
            )
    raw[at[-1]] = value
    return at


def _explain(fault: ErrorDetails, raw: Any) -> tuple[Key, str]:
    at: Key = ()
    for part in fault["loc"]:  # pydantic's path also names the members of unions
        places = range(len(raw)) if isinstance(raw, list) else raw if isinstance(raw, dict) else ()
        if part in places:
            at, raw = (*at, part), raw[part]
    given, context = repr(fault["input"])[:80], fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            return at, f"unknown key. {suggest(at[-1], _keys_at(at[:-1]), 'keys here')}"
        case "missing":
            return (*at, fault["loc"][-1]), "this is required. Add it."
        case "literal_error":
            choices = context["expected"].replace(" or ", ", ")[1:-1].split("', '")
            return at, f"{given} is not known. {suggest(fault['input'], choices)}"
        case "value_error":
            return at, str(context["error"])
        case "model_type":
            return at, f"{given} stands where keys belong. The keys are: {listed(_keys_at(at))}."
    wanted = fault["msg"].removeprefix("Input ").removeprefix("List ")
    return at, f"{given} is not valid: it {wanted}."


def _keys_at(at: Key) -> list[str]:
    section: type[BaseModel] = Config
    for part in at:
        if field := section.model_fields.get(str(part)):
            section = next(_sections(field.annotation), section)
    return list(section.model_fields)


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections(argument)
