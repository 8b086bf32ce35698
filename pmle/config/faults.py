"""Says in a user's words what is wrong with a config."""

import typing
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pmle.errors import ConfigError, Key, listed, suggest


def explained(error: ValidationError, raw: object, root: type[BaseModel]) -> ConfigError:
    """The first fault that `root` found in the keys `raw`."""
    # A misspelt key also makes the right one missing, and the spelling is the cause.
    faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    return ConfigError(*_explain(faults[0], raw, root))


def _explain(fault: ErrorDetails, raw: object, root: type[BaseModel]) -> tuple[Key, str]:
    at: Key = ()
    for part in fault["loc"]:  # pydantic's path also names the members of unions
        if isinstance(raw, dict) and part in raw:
            at, raw = (*at, part), raw[part]
        elif isinstance(raw, list) and part in range(len(raw)):
            at, raw = (*at, part), raw[int(part)]
    given, context = repr(fault["input"])[:80], fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            return at, f"unknown key. {suggest(at[-1], _keys_at(at[:-1], root), 'keys here')}"
        case "missing":
            return (*at, fault["loc"][-1]), "this is required. Add it."
        case "literal_error":
            choices = context["expected"].replace(" or ", ", ")[1:-1].split("', '")
            return at, f"{given} is not known. {suggest(fault['input'], choices)}"
        case "value_error":
            return at, str(context["error"])
        case "model_type":
            keys = listed(_keys_at(at, root))
            return at, f"{given} stands where keys belong. The keys are: {keys}."
    wanted = fault["msg"].removeprefix("Input ").removeprefix("List ")
    return at, f"{given} is not valid: it {wanted}."


def _keys_at(at: Key, root: type[BaseModel]) -> list[str]:
    sections = [root]
    for part in at:
        fields = [own.model_fields[str(part)] for own in sections if part in own.model_fields]
        sections = [own for field in fields for own in _sections(field.annotation)] or sections
    keys = (field.alias or name for own in sections for name, field in own.model_fields.items())
    return list(dict.fromkeys(keys))


def _sections(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections(argument)
