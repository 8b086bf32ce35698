"""Records to and from strict JSON. A record's fields are its keys, in their order."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, Self, get_args, get_origin, get_type_hints

Json = dict[str, Any]
_SCALARS = frozenset({str, int, bool, NoneType})
_NUMBER = (int, float)


def optional(default: Any = None, *, beside: str | None = None) -> Any:
    """A field that the JSON leaves out while it has its default.

    With `beside`, it is written whenever that other field is, if only as null.
    """
    metadata = {"default": default, "beside": beside}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Record:
    """Holds built-in types only: a NumPy scalar is converted, and NaN or infinity becomes None."""

    def __post_init__(self) -> None:
        values = vars(self)
        for name, value in values.items():
            if type(value) in _SCALARS:
                continue
            if isinstance(value, float):
                values[name] = float(value) if math.isfinite(value) else None
            elif hasattr(value, "tolist"):
                values[name] = plain(value)

    def written(self) -> Json:
        """The fields that the JSON has, with their values as they are."""
        kind: type = type(self)
        values = vars(self)
        written = {**values}
        for name, default, beside in _optional_fields(kind):
            if values[name] == default and (beside is None or values[beside] is None):
                del written[name]
        return written

    def to_dict(self) -> Json:
        return {name: plain(value) for name, value in self.written().items()}

    @classmethod
    def from_dict(cls, saved: Json) -> Self:
        """Raises TypeError if a key is missing or holds the wrong kind of value."""
        kind: type = cls
        return _reader(kind)(saved)


@cache
def _optional_fields(kind: Any) -> list[tuple[str, object, str | None]]:
    marked: list[Field] = [own for own in fields(kind) if own.metadata]
    return [(own.name, own.metadata["default"], own.metadata["beside"]) for own in marked]


def plain(value: Any) -> Any:
    """A copy in JSON's types, with None for any number that is not valid."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def or_nan(number: float | None) -> float:
    """A record's number, for arithmetic."""
    return math.nan if number is None else number


def _checked(value: Any, kind: type | tuple[type, ...]) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{str(value)[:40]} is not of the kind {kind}")
    return value


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """The function that turns JSON into a value of this annotation."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:  # X | None
        read = _reader(arguments[0])
        return lambda value: None if value is None else read(value)
    if origin is Mapping:  # its items are looked up late, since a result holds results
        return lambda value: {
            key: _reader(arguments[1])(item) for key, item in _checked(value, dict).items()
        }
    if origin is tuple:
        read = _reader(arguments[0])
        return lambda value: tuple(map(read, _checked(value, list)))
    if kind is float or kind in _SCALARS:
        return lambda value: _checked(value, _NUMBER if kind is float else kind)
    readers = {name: _reader(hint) for name, hint in get_type_hints(kind).items()}

    def read_record(value: Any) -> Any:
        given = _checked(value, dict)  # keys that a later release added are passed over
        return kind(**{name: read(given[name]) for name, read in readers.items() if name in given})

    return read_record
