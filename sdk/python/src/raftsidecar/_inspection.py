"""Finds the types that a class uses, and refuses state that a snapshot would not bring back."""

from __future__ import annotations

import dataclasses
import inspect
import math
import sys
import typing
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from types import SimpleNamespace, UnionType
from typing import Any
from uuid import UUID

from . import _records
from ._values import SCALARS, BigInt, Ext, Map
from .errors import UnsupportedValue

_MUTABLE = (dict, list, set, deque, bytearray)
_SUPPORTED = SCALARS | {
    *(list, dict, tuple, set, frozenset, deque, OrderedDict, Counter),
    *(Decimal, datetime, date, timedelta, UUID, Ext, Map, BigInt),
    *(object, Any, UnionType),
}


def declared_types(
    roots: Iterable[type], state: type | None = None, commands: Iterable[Callable[..., Any]] = ()
) -> list[type]:
    """The types that may travel by name: the roots, and all that their annotations lead to.

    For a state class they include those of its commands, and those that its module can see.
    """
    found: dict[type, None] = {}
    for root in roots:
        if not _travels_by_name(root):
            raise UnsupportedValue(
                f"types= takes dataclasses, named tuples, enums and exceptions, not {root!r}"
            )
        _visit(root, None, found)
    if state is None:
        return list(found)
    _visit_fields(state, state.__name__, found)
    for command in commands:
        for hint in _hints(inspect.unwrap(command)).values():
            _visit(hint, None, found)
    names = {kind.__name__ for kind in found}
    for base in state.__mro__[:-1]:
        for kind in list(getattr(sys.modules.get(base.__module__), "__dict__", {}).values()):
            if _travels_by_name(kind) and kind.__name__ not in names:
                nearby: dict[type, None] = {}
                _visit(kind, None, nearby)
                for other in nearby:
                    if other.__name__ not in names:
                        names.add(other.__name__)
                        found[other] = None
    return list(found)


def _travels_by_name(kind: object) -> bool:
    return (
        isinstance(kind, type)
        and typing.get_origin(kind) is None
        and (_records.is_record(kind) or issubclass(kind, (Enum, Exception)))
    )


def _hints(owner: Any) -> dict[str, Any]:
    """Resolves annotations one by one, so that a name for type checkers only hides no other."""
    hints = {}
    for part in reversed(owner.__mro__) if isinstance(owner, type) else [owner]:
        scope = getattr(sys.modules.get(part.__module__), "__dict__", {})
        local = {**vars(part), part.__name__: part} if isinstance(part, type) else {}
        local = {name: kind for name, kind in local.items() if isinstance(kind, type)}
        try:
            annotations = inspect.get_annotations(part)
        except NameError:
            continue
        for name, annotation in annotations.items():
            try:
                holder = SimpleNamespace(__annotations__={name: annotation})
                hints.update(typing.get_type_hints(holder, scope, local))
            except (NameError, TypeError, AttributeError, SyntaxError):
                continue
    return hints


def _visit_fields(kind: type, place: str | None, found: dict[type, None]) -> None:
    for name, hint in _hints(kind).items():
        if typing.get_origin(hint) is not typing.ClassVar:
            _visit(hint, place and f"{place}.{name}", found)


def _visit(hint: Any, place: str | None, found: dict[type, None]) -> None:
    """Collects the named types in a hint. With a place, it refuses a type that is unsupported."""
    kind = typing.get_origin(hint) or hint
    if kind is typing.Literal:
        for choice in typing.get_args(hint):
            _visit(type(choice), None, found)
        return
    if isinstance(kind, type) and kind not in found:
        if _travels_by_name(kind):
            found[kind] = None
            _visit_fields(kind, place if _records.is_record(kind) else None, found)
        elif typing.is_typeddict(kind):
            found[kind] = None
            _visit_fields(kind, place, found)
        elif place and kind is defaultdict:
            raise _changed_by_reading(place)
        elif place and not _may_hold_supported_value(kind):
            raise UnsupportedValue(
                f"{place} cannot be replicated: {kind.__name__} is not a supported type; "
                "use plain data or a dataclass"
            )
    for argument in typing.get_args(hint):
        _visit(argument, place, found)


def _changed_by_reading(place: str) -> UnsupportedValue:
    return UnsupportedValue(
        f"{place} cannot be replicated: reading a defaultdict adds the key on that replica alone; "
        "use a Counter, or a dict with get and setdefault"
    )


def _may_hold_supported_value(kind: type) -> bool:
    if kind in _SUPPORTED or getattr(kind, "_is_protocol", False):
        return True
    if kind.__module__ == abc.__name__:
        return any(issubclass(other, kind) for other in (list, dict, set))
    return kind is not type and any(map(_records.is_record, kind.__subclasses__()))


def check_class(instance: object) -> None:
    """Refuses an instance that keeps state anywhere but in its own attributes."""
    kind = type(instance)
    if isinstance(instance, type):
        raise TypeError(f"replicate takes an instance: pass {instance.__name__}()")
    if isinstance(instance, _records.BUILT_IN_DATA):
        raise UnsupportedValue(
            f"{kind.__name__} cannot be replicated: keep the data in a field of a plain class"
        )
    own = _records.fields_of(instance)
    for base in kind.__mro__:
        for name, value in vars(base).items():
            is_constant = name.isupper() or name.startswith("__")
            if isinstance(value, _MUTABLE) and name not in own and not is_constant:
                raise UnsupportedValue(
                    f"{kind.__name__}.{name} belongs to the class, so a snapshot would miss it; "
                    "set it in __init__, or name it in capitals if it is a constant"
                )


def check_tree(state: object, budget: float = math.inf) -> bool:
    """Refuses a mutable object that is in two places, or that would come back as another type.

    Returns False if it gave up, after `budget` values. With no budget, encode the state first:
    that refuses a cycle of frozen objects, which this would follow for ever.
    """
    seen = {id(state)}
    pending = list(_records.fields_of(state).values())
    while pending:
        value = pending.pop()
        kind = type(value)
        mutable = isinstance(value, _MUTABLE)
        if kind is bytearray or kind is memoryview:
            place = next(_places(state, value))
            raise UnsupportedValue(f"{place} would be restored as bytes; store bytes")
        if kind is defaultdict:
            raise _changed_by_reading(next(_places(state, value)))
        if isinstance(value, dict):
            groups: tuple[Any, ...] = (value, value.values())
        elif mutable or isinstance(value, (tuple, frozenset)):
            groups = (value,)
        elif dataclasses.is_dataclass(kind):
            mutable = not value.__dataclass_params__.frozen
            groups = (_records.fields_of(value).values(),)
        else:
            continue
        if mutable:
            if id(value) in seen:
                first, second = islice(_places(state, value), 2)
                raise UnsupportedValue(
                    f"{first} and {second} are one {kind.__name__}, which a snapshot would "
                    "restore as two; store a copy, or a key that refers to it"
                )
            seen.add(id(value))
        for group in groups:
            budget -= len(group)
            if budget < 0:
                return False
            if not SCALARS.issuperset(map(type, group)):
                pending += [child for child in group if type(child) not in SCALARS]
    return True


def _places(state: object, target: object) -> Iterator[str]:
    root = type(state).__name__
    if target is state:
        yield root
    pending = deque((f"{root}.{name}", value) for name, value in _records.fields_of(state).items())
    while pending:
        place, value = pending.popleft()
        if value is target:
            yield place
        pending.extend((place + label, child) for label, child in _records.children(value))
