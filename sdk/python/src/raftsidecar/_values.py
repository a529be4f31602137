"""Values to msgpack and back, exactly. docs/class-format.md is the reference."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgpack

from . import _records
from .errors import UnknownType, UnsupportedValue

MAX_SAFE_INTEGER = 2**53 - 1
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
SCALARS = frozenset({type(None), bool, int, float, str, bytes})

_MAX_EXT_DEPTH = 32
_INTEGER, _TUPLE, _SET, _MAP, _RECORD = range(1, 6)
_FROZENSET, _DECIMAL, _DATETIME, _DATE, _TIMEDELTA, _UUID, _ENUM, _COLLECTION = range(16, 24)
_FACTORIES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict, set, deque)}
_HEXADECIMAL = re.compile(rb"-?[0-9a-f]+")
_TOO_DEEP = "it has a cycle, or is nested too deep"
_BAD_DATA = (ValueError, TypeError, ArithmeticError)

# With no hook it runs no Python code, so threads can share it.
_pack_plain = msgpack.Packer(strict_types=True).pack


@dataclasses.dataclass(frozen=True)
class Ext:
    """A msgpack ext value that this SDK does not interpret. It is written back unchanged."""

    code: int
    data: bytes


class Map(dict[Any, Any]):
    """A dict that Node reads as a `Map`, whatever its keys."""


class BigInt(int):
    """An int that Node reads as a `bigint`, however small."""


class Codec:
    """Encodes and decodes values, given the dataclasses, named tuples and enums that may occur."""

    def __init__(self, types: Iterable[type] = ()) -> None:
        self.types: dict[str, type] = {}
        for kind in types:
            if self.types.setdefault(kind.__name__, kind) is not kind:
                raise UnsupportedValue(f"two types are named {kind.__name__}; rename one")

    def encode(self, value: object, name: str = "the value") -> bytes:
        """Raises UnsupportedValue, which gives the place of the fault below `name`."""
        try:
            data: bytes = _pack_plain(value)
        except _BAD_DATA:
            return self.encode_large(value, name)
        return data

    def encode_large(self, value: object, name: str) -> bytes:
        """As encode, but leaves no grown buffer behind."""
        try:
            return self._pack(value, 0)
        except _BAD_DATA as error:
            reason = "it has a lone surrogate" if isinstance(error, UnicodeError) else str(error)
            if reason.startswith("recursion limit"):
                reason = _TOO_DEEP
            raise UnsupportedValue(
                f"{name}{self._place_of_fault(value)} cannot be replicated: {reason}"
            ) from None

    def decode(self, data: bytes) -> Any:
        """Raises UnsupportedValue for invalid data, and UnknownType for a type that it lacks."""
        try:
            return self._unpack(data, 0)
        except _BAD_DATA as error:
            raise UnsupportedValue(f"the data is not a valid value: {error!r}") from None

    def decode_opaque(self, data: bytes) -> Any:
        """Leaves every ext value as an Ext, so it needs no types."""
        try:
            return self._unpack(data, _MAX_EXT_DEPTH)
        except _BAD_DATA as error:
            raise UnsupportedValue(f"the data is not a valid value: {error!r}") from None

    def detach(self, value: Any) -> Any:
        """A copy that shares nothing with the replica's state."""
        if type(value) in SCALARS:
            return value
        try:
            return self._unpack(self._pack(value, 0), 0)
        except _BAD_DATA:
            return copy.deepcopy(value)

    def _pack(self, value: object, depth: int) -> bytes:
        hook = partial(self._to_ext, depth + 1)
        data: bytes = msgpack.Packer(strict_types=True, default=hook, buf_size=256).pack(value)
        return data

    def _to_ext(self, depth: int, value: Any) -> object:
        kind = type(value)
        if kind is Ext:
            if value.code == -1 or not -128 <= value.code <= 127:
                raise ValueError(f"{value.code} is not a free ext code")
            return msgpack.ExtType._make((value.code, value.data))
        if kind is datetime and value.tzinfo is timezone.utc and not value.fold:
            seconds = (value - EPOCH) // timedelta(seconds=1)  # a float would round
            return msgpack.Timestamp(seconds, value.microsecond * 1000)
        if depth > _MAX_EXT_DEPTH:
            raise ValueError(_TOO_DEEP)
        if kind is int or kind is BigInt:
            return msgpack.ExtType(_INTEGER, b"%x" % value)
        if kind is set or kind is frozenset:
            # Sorted, so that a retry from another process has the same bytes.
            members = sorted(self._pack(member, depth) for member in value)
            return msgpack.ExtType(_SET if kind is set else _FROZENSET, join_array(members))
        code, payload = self._payload(value)
        return msgpack.ExtType(code, self._pack(payload, depth))

    def _payload(self, value: Any) -> tuple[int, object]:
        kind = type(value)
        if kind is tuple:
            return _TUPLE, list(value)
        if self.types.get(kind.__name__) is kind:
            if isinstance(value, Enum):
                return _ENUM, [kind.__name__, value.value]
            if _records.is_record(kind):
                return _RECORD, [kind.__name__, _records.fields_of(value)]
        if kind is Map:
            return _MAP, dict(value)
        if kind is Decimal:
            return _DECIMAL, str(value)
        if kind is datetime:
            return _DATETIME, _datetime_payload(value)
        if kind is date:
            return _DATE, value.isoformat()
        if kind is timedelta:
            return _TIMEDELTA, [value.days, value.seconds, value.microseconds]
        if kind is UUID:
            return _UUID, value.bytes
        if kind is deque:
            return _COLLECTION, ["deque", value.maxlen, list(value)]
        if kind is OrderedDict or kind is Counter:
            return _COLLECTION, [kind.__name__, None, dict(value.items())]
        if kind is defaultdict:
            if value.default_factory not in _FACTORIES.values():
                raise TypeError(f"a defaultdict's factory must be one of {', '.join(_FACTORIES)}")
            return _COLLECTION, ["defaultdict", value.default_factory.__name__, dict(value)]
        if _records.is_record(kind) or isinstance(value, Enum):
            raise TypeError(f"{kind.__name__} is not declared; name it in an annotation or types=")
        raise TypeError(f"{kind.__name__} is not a supported type; use plain data or a dataclass")

    def _place_of_fault(self, value: object) -> str:
        place = ""
        for _ in range(12):  # a cycle has no bottom
            for label, child in _records.children(value):
                try:
                    self._pack(child, 0)
                except _BAD_DATA:
                    place, value = place + label, child
                    break
            else:
                break
        return place

    def _unpack(self, data: bytes, depth: int) -> Any:
        hook = partial(self._from_ext, depth + 1)
        try:
            return msgpack.unpackb(data, ext_hook=hook, timestamp=3, strict_map_key=False)
        except TypeError:
            return msgpack.unpackb(
                data,
                ext_hook=hook,
                timestamp=3,
                strict_map_key=False,
                object_pairs_hook=self._map_with_opaque_keys,
            )

    def _map_with_opaque_keys(self, pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        """Node accepts an entry with any ext as a key, so Python must too, hashable or not."""
        result = {}
        for key, value in pairs:
            try:
                result[key] = value
            except TypeError:
                if type(key) in (list, dict):
                    raise ValueError("an array or a map is used as a key") from None
                result[self._unpack(self._pack(key, 0), _MAX_EXT_DEPTH)] = value
        return result

    def _from_ext(self, depth: int, code: int, data: bytes) -> object:
        if depth <= _MAX_EXT_DEPTH:
            if code == _INTEGER and _HEXADECIMAL.fullmatch(data):
                number = int(data, 16)
                return BigInt(number) if abs(number) <= MAX_SAFE_INTEGER else number
            if _TUPLE <= code <= _RECORD or _FROZENSET <= code <= _COLLECTION:
                try:
                    return self._rebuild(code, self._unpack(data, depth))
                except _BAD_DATA:
                    pass  # Node cannot check every payload, so none may make an entry invalid.
        return Ext(code, data)

    def _rebuild(self, code: int, payload: Any) -> object:
        if type(payload) is list:
            return self._rebuild_from_array(code, payload)
        if code == _MAP and type(payload) is dict:
            return Map(payload)
        if code == _UUID and type(payload) is bytes:
            return UUID(bytes=payload)
        if code in (_DECIMAL, _DATE) and type(payload) is str:
            value = Decimal(payload) if code == _DECIMAL else date.fromisoformat(payload)
            if str(value) == payload:  # what else is parsed depends on Python's version
                return value
        raise ValueError("malformed payload")

    def _rebuild_from_array(self, code: int, payload: list[Any]) -> object:
        if code == _TUPLE:
            return tuple(payload)
        if code in (_SET, _FROZENSET):
            return set(payload) if code == _SET else frozenset(payload)
        match payload:
            case [str(name), dict(fields)] if code == _RECORD and set(map(type, fields)) <= {str}:
                return _records.rebuild(self._type_named(name), fields)
            case [str(name), value] if code == _ENUM:
                return _records.member(self._type_named(name), value)
            case [str(text), str() | None as zone, int(fold)] if code == _DATETIME:
                return _rebuild_datetime(text, zone, fold)
            case [int(days), int(seconds), int(microseconds)] if code == _TIMEDELTA:
                return timedelta(days, seconds, microseconds)
            case ["deque", int() | None as limit, list(items)] if code == _COLLECTION:
                return deque(items, limit)
            case ["OrderedDict" | "Counter" as name, None, dict(items)] if code == _COLLECTION:
                return OrderedDict(items) if name == "OrderedDict" else Counter(items)
            case ["defaultdict", str(name), dict(items)] if code == _COLLECTION:
                if name in _FACTORIES:
                    return defaultdict(_FACTORIES[name], items)
        raise ValueError("malformed payload")

    def _type_named(self, name: str) -> type:
        if name not in self.types:
            raise UnknownType(f"the type {name!r} is in no annotation here, nor in types=")
        return self.types[name]


def join_array(encoded: list[bytes]) -> bytes:
    """The msgpack array of values that are already encoded."""
    count = len(encoded)
    if count < 16:
        header = bytes([0x90 + count])
    elif count < 1 << 16:
        header = b"\xdc" + count.to_bytes(2, "big")
    else:
        header = b"\xdd" + count.to_bytes(4, "big")
    return b"".join([header, *encoded])


def _datetime_payload(value: datetime) -> list[object]:
    zone = value.tzinfo
    if type(zone) is ZoneInfo and zone.key:
        return [value.replace(tzinfo=None).isoformat(), zone.key, value.fold]
    if zone is None or (
        type(zone) is timezone and zone.tzname(None) == timezone(zone.utcoffset(None)).tzname(None)
    ):
        return [value.isoformat(), None, value.fold]
    raise TypeError(f"the time zone {zone!r} is neither a ZoneInfo nor an unnamed timezone")


def _rebuild_datetime(text: str, zone: str | None, fold: int) -> datetime:
    value = datetime.fromisoformat(text).replace(fold=fold)
    if value.isoformat() != text:
        raise ValueError("malformed payload")
    try:
        return value if zone is None else value.replace(tzinfo=ZoneInfo(zone))
    except (ZoneInfoNotFoundError, OSError):
        raise UnknownType(f"this host lacks the time zone {zone!r}; install tzdata") from None
