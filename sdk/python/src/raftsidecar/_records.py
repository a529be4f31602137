"""Takes the user's objects apart into fields, and puts them together again."""

from __future__ import annotations

import dataclasses
import reprlib
from collections import deque
from collections.abc import Iterator
from enum import Enum
from functools import cache
from types import MemberDescriptorType
from typing import Any

from .errors import UnknownType

BUILT_IN_DATA = (dict, list, set, frozenset, tuple, deque, str, bytes, int, float)


def is_record(kind: type) -> bool:
    """Whether its fields are all there is to it: a dataclass or a named tuple."""
    if issubclass(kind, tuple):
        return hasattr(kind, "_fields")
    return dataclasses.is_dataclass(kind) and not issubclass(kind, (*BUILT_IN_DATA, BaseException))


@cache
def _slots(kind: type) -> list[str]:
    return [
        name
        for base in reversed(kind.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and "__slots__" in vars(base)
    ]


def fields_of(value: Any) -> dict[str, Any]:
    """Every attribute that the object itself holds."""
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=True))  # type: ignore[attr-defined]
    kind: type = type(value)
    fields = {name: getattr(value, name) for name in _slots(kind) if hasattr(value, name)}
    fields.update(getattr(value, "__dict__", ()))
    fields.pop("__orig_class__", None)  # typing's note on an instance of a generic class
    return fields


def build(kind: type, fields: dict[str, Any]) -> Any:
    """An instance with these attributes. No constructor or setter runs: they did the first time."""
    instance: Any = object.__new__(kind)
    slots = _slots(kind)
    for name, value in fields.items():
        if name in slots:
            object.__setattr__(instance, name, value)
        elif hasattr(instance, "__dict__"):
            instance.__dict__[name] = value
        else:
            raise UnknownType(f"{kind.__name__} has no slot for the field {name!r}")
    return instance


def rebuild(kind: Any, fields: dict[str, Any]) -> Any:
    """A record from its fields, with defaults for those that older code did not write."""
    if not is_record(kind):
        raise UnknownType(f"{kind.__name__} is not a dataclass or a named tuple here")
    if issubclass(kind, tuple):
        named: Any = kind
        fields = named._field_defaults | fields
        if odd := fields.keys() ^ set(named._fields):
            raise UnknownType(f"{kind.__name__} differs here in the field {min(odd)!r}")
        return named._make(fields[name] for name in named._fields)
    for field in dataclasses.fields(kind):
        if field.name in fields:
            continue
        if field.default_factory is not dataclasses.MISSING:
            fields[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            fields[field.name] = field.default
        elif field.init:
            raise UnknownType(f"{kind.__name__}.{field.name} was not stored; give it a default")
    return build(kind, fields)


def member(kind: type, value: object) -> Enum:
    """The member of an enum that has this value."""
    if not issubclass(kind, Enum):
        raise UnknownType(f"{kind.__name__} is not an enum here")
    try:
        return kind(value)
    except ValueError:
        raise UnknownType(f"{kind.__name__} has no member {reprlib.repr(value)} here") from None


def children(value: object) -> Iterator[tuple[str, object]]:
    """What a value holds, each with the text that leads to it in a message."""
    if is_record(type(value)):
        for name, child in fields_of(value).items():
            yield f".{name}", child
    elif isinstance(value, dict):
        for key, child in value.items():
            yield f" (the key {reprlib.repr(key)})", key
            yield f"[{reprlib.repr(key)}]", child
    elif isinstance(value, (list, tuple, deque)):
        for position, child in enumerate(value):
            yield f"[{position}]", child
    elif isinstance(value, (set, frozenset)):
        for child in value:
            yield " (a member)", child
